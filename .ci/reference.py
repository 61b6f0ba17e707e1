"""Write the site's API and command-line reference into nbs/api, from the package itself."""

import ast
import re
import shutil
from pathlib import Path

import griffe
import typer

from sar_topo.cli import app

PAGES = Path("nbs/api")
PARTS = {
    "sar": "Images, boxes, data sets, metrics and CFAR",
    "hypergraph": "Hypergraphs and their convolutions",
    "mcem": "The MCEM detector",
    "tlta": "The TLTA detector",
    "training": "Batches, recipes, runs and weights",
    "detection": "Detectors, scenes, maps and export",
    "papers": "The papers' tables and our records",
}


def prose(text):
    """A docstring's words as Markdown: code stays code, and no other sign has a meaning."""
    pieces = re.split(r"(`[^`]+`)", text)
    pieces[::2] = [re.sub(r"([\\*_<>@$|^~\[\]])", r"\\\1", piece) for piece in pieces[::2]]
    return "".join(pieces)


def describe(item):
    """The docstring, with its arguments, results and errors as lists."""
    blocks = []
    for section in item.docstring.parse("google", warnings=False) if item.docstring else []:
        if section.kind.value == "text":
            blocks.append(prose(section.value))
        elif section.kind.value == "admonition":
            blocks.append(f"**{section.title}.** {prose(section.value.description)}")
        elif section.kind.value == "returns":
            blocks.append("**Returns.** " + prose(" ".join(x.description for x in section.value)))
        else:
            rows = [(getattr(x, "name", x.annotation), x.description) for x in section.value]
            blocks.append(f"**{section.kind.value.capitalize()}**")
            blocks.append("\n".join(f"- `{a}`: {prose(' '.join(b.split()))}" for a, b in rows))
    return "\n\n".join(blocks)


def declaration(item):
    """What the source says before the body. A class keeps its fields and their comments."""
    if item.is_attribute:
        return item.source if len(item.lines) < 8 else f"{item.lines[0]} ..."
    if item.is_function:
        body = ast.parse(item.source).body[0].body[0]
        return "\n".join(item.source.splitlines()[: max(1, body.lineno - 1)]).removesuffix(":")
    start = [line for line in item.lines if line.startswith("class ")][:1]
    inside = [
        declaration(member)
        for name, member in item.members.items()
        if (name == "__init__" and member.lineno)
        or (member.is_attribute and "class-attribute" in member.labels)
        or (member.is_attribute and member.source.startswith(f"{name}:"))
    ]
    return "\n    ".join(start + [line for text in inside for line in text.splitlines()])


def entry(item, level, title):
    """One name: its heading, declaration and docstring, then a class's public methods."""
    code = "" if "property" in item.labels else f"```python\n{declaration(item)}\n```"
    blocks = [f"{'#' * level} `{title}` {{#{item.path}}}", code, describe(item)]
    for name, member in item.members.items() if item.is_class else []:
        if member.docstring and (name == "__call__" or not name.startswith("_")):
            blocks.append(entry(member, level + 1, f"{item.name}.{name}"))
    return "\n\n".join(blocks)


def module_section(module):
    """A module's summary, its chapter, and each name that it defines."""
    chapter = re.search(r"File to edit: [./]*nbs/(\S+\.ipynb)", module.source)[1]
    names = [module[str(name)] for name in module.exports or [] if name in module.members]
    entries = [entry(item, 3, item.name) for item in sorted(names, key=lambda x: x.lineno)]
    lead = f"{describe(module)} [Read the chapter](../{chapter})."
    return "\n\n".join([f"## `{module.path.removeprefix('sar_topo.')}`", lead, *entries])


def command_sections(command, context):
    """The `--help` of a command and of each command under it."""
    yield f"## `{context.command_path}`\n\n```text\n{command.get_help(context)}\n```"
    for name, child in getattr(command, "commands", {}).items():
        yield from command_sections(child, child.context_class(child, context, name))


def write(name, title, subtitle, sections):
    header = f'---\ntitle: "{title}"\ndescription: "{subtitle}"\ntoc-depth: 2\n---'
    (PAGES / f"{name}.qmd").write_text("\n\n".join([header, *sections]) + "\n", "utf-8")


shutil.rmtree(PAGES, ignore_errors=True)
PAGES.mkdir()
package = griffe.load("sar_topo", search_paths=["."], allow_inspection=False)
for number, (part, subtitle) in enumerate(PARTS.items(), 1):
    modules = [m for m in package[part].modules.values() if not m.is_alias]
    modules.sort(key=lambda module: re.search(r"File to edit: (\S+)", module.source)[1])
    write(f"{number}_{part}", f"sar_topo.{part}", subtitle, map(module_section, modules))

public = [package[str(name)].final_target for name in package.exports]
entries = [entry(item, 2, item.name) for item in sorted(public, key=lambda x: x.is_class)]
write("0_sar_topo", "sar_topo", "The names that most programs need", entries)

top = typer.main.get_command(app)
context = top.context_class(top, info_name="sar-topo", terminal_width=88, **top.context_settings)
guide = "[The command line](../8_interfaces/04_cli.ipynb) has examples and exit statuses."
write("cli", "Every option", "The help of each command", [guide, *command_sections(top, context)])
