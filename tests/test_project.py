"""Rules that hold across the notebooks and the package."""

import ast
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command

from sar_topo.cli import app
from sar_topo.files import InputError
from sar_topo.settings import get_settings

CHECKOUT = Path(__file__).parents[1]
NOTEBOOKS = sorted([*CHECKOUT.glob("nbs/*.ipynb"), *CHECKOUT.glob("nbs/[0-9]*/*.ipynb")])


def cells(notebook, kind):
    every = json.loads(notebook.read_bytes())["cells"]
    return ["".join(cell["source"]) for cell in every if cell["cell_type"] == kind]


def test_imports_have_cells_of_their_own():
    """The site's build runs every cell that imports, without the cells before it."""
    for notebook in NOTEBOOKS:
        for source in cells(notebook, "code"):
            body = ast.parse(source).body
            if any(isinstance(node, ast.Import | ast.ImportFrom) for node in body):
                rest = [n for n in body if not isinstance(n, ast.Import | ast.ImportFrom)]
                allowed = ("if TYPE_CHECKING", "_all_ =")
                assert all(ast.unparse(n).startswith(allowed) for n in rest), (notebook, source)


def test_links_between_notebooks_lead_somewhere():
    links = [
        notebook.parent / target
        for notebook in NOTEBOOKS
        for text in cells(notebook, "markdown")
        for target in re.findall(r"\]\(([\w./]+\.ipynb)", text)
    ]
    assert links
    assert [link for link in links if not link.exists()] == []


def test_a_chapter_imports_only_from_earlier_ones():
    seen = set()
    for notebook in (path for path in NOTEBOOKS if path.parent.name != "nbs"):
        code = "\n".join(cells(notebook, "code"))
        exported = re.findall(r"default_exp (\S+)", code)
        if not any("__init__" in name for name in exported):
            assert set(re.findall(r"(?m)^from sar_topo\.([\w.]+) import", code)) <= seen, notebook
        seen |= {name.removesuffix(".__init__") for name in exported}


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("cli", {"torch", "numpy"}),
        ("sar.checking", {"torch", "matplotlib"}),
        ("training.train, sar_topo.detection.evaluation", {"dhg", "rasterio", "nbdev", "timm"}),
    ],
)
def test_a_module_loads_no_library_that_it_does_not_need(module, unwanted):
    program = f"import sys, sar_topo.{module}; print(*sys.modules)"
    assert not unwanted & set(
        subprocess.check_output([sys.executable, "-c", program], text=True).split()
    )


def test_greek_letters_export_and_import_in_an_ascii_locale(tmp_path):
    (tmp_path / "nbs").mkdir()
    shutil.copy(CHECKOUT / "pyproject.toml", tmp_path)
    notebook = json.loads((CHECKOUT / "nbs/0_basics/01_files.ipynb").read_bytes())
    text = json.dumps(notebook, ensure_ascii=False).replace("A mistake that", "Θ and σ that")
    (tmp_path / "nbs/files.ipynb").write_text(text, "utf-8")
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    subprocess.run(
        [Path(sys.executable).with_name("nbdev-export")], cwd=tmp_path, env=ascii_only, check=True
    )
    program = "from sar_topo.files import InputError as E; print(ascii(E.__doc__[:7]))"
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=ascii_only)
    assert printed.strip().decode() == ascii("Θ and σ")


@pytest.fixture
def write_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("DATA", "RUNS", "PROFILE", "DEVICE"):
        monkeypatch.delenv(f"SAR_TOPO_{name}", raising=False)
    return (tmp_path / "settings.ini").write_bytes


@pytest.mark.parametrize(
    "content",
    [
        b"[sar_topo]\ndata = 100% ships\nprofile = gpu\n",
        b'\xef\xbb\xbf[sar_topo]\r\nData: "100% ships"\r\nprofile=GPU  # fast\r\nruns =\r\n',
    ],
)
def test_settings_as_people_type_them(write_settings, content):
    write_settings(content)
    found = get_settings()
    assert (found.data.name, found.runs.name, found.profile) == ("100% ships", "runs", "gpu")


def test_another_tools_settings_are_ignored(write_settings):
    write_settings(b"[DEFAULT]\nprofile = black\n")
    assert get_settings().profile == "laptop"


@pytest.mark.parametrize("line", [b"profil = gpu", b"profile = quick", b"profile"])
def test_a_wrong_setting_is_named(write_settings, line):
    write_settings(b"[sar_topo]\n" + line)
    with pytest.raises(InputError, match=r"settings\.ini.*profil"):
        get_settings()


def test_every_command_that_a_page_shows_is_one_that_sar_topo_takes():
    shown = [
        line
        for notebook in NOTEBOOKS
        for text in cells(notebook, "markdown")
        for block in re.findall(r"(?ms)^```sh\n(.*?)^```", text)
        for line in re.findall(r"(?m)\bsar-topo (.*)$", block.replace("\\\n", " "))
    ]
    assert len(shown) > 20
    for line in shown:
        command, words = get_command(app), shlex.split(line, comments=True)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context("sar-topo", words)  # parses, and raises on an unknown option
