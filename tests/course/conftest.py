"""The notebooks, read as a student's browser reads them."""

import json
import re
from pathlib import Path

import pytest

NBS = Path(__file__).parents[2] / "nbs"
REFERENCE = "**Reference page: skip it on a first read.**"


class Page:
    def __init__(self, path):
        self.path, self.name = path, path.relative_to(NBS).with_suffix("").as_posix()
        self.cells = json.loads(path.read_bytes())["cells"]
        for cell in self.cells:
            cell["source"] = "".join(cell["source"])
            cell["shown"] = [output.get("data", {}) for output in cell.get("outputs", [])]
            cell["pictured"] = any(k.startswith("image/") for d in cell["shown"] for k in d)
        self.prose = [c["source"] for c in self.cells if c["cell_type"] == "markdown"]
        self.code = [c["source"] for c in self.cells if c["cell_type"] == "code"]
        self.text = "\n\n".join(self.prose)
        shown = ("".join(d.get("text/markdown", "")) for c in self.cells for d in c["shown"])
        self.generated = "\n\n".join(shown)
        self.is_reference = f"\n{REFERENCE}" in "\n".join(self.prose[:2])
        self.has_sliders = any("\nplay(" in source for source in self.code)
        self.is_overview = path.stem == "00_index"

    @property
    def sections(self):
        """The text under each heading, by the anchor that Pandoc gives it; "" is the opening."""
        text = re.sub(r"(?ms)^```.*?^```", "", f"{self.text}\n\n{self.generated}")
        opening, *rest = re.split(r"(?m)^#{2,} (.+)$", text)
        found = {"": opening}
        for heading, body in zip(rest[::2], rest[1::2], strict=True):
            words = re.sub(r"[^\w\s.-]|(?<=\])\(.*?\)", "", heading).lower().split()
            found.setdefault(re.sub(r"^[\W\d_]+", "", "-".join(words)), f"{heading}\n{body}")
        return found

    @property
    def departures(self):
        return re.findall(r'(?ms)^:::[^\n]*title="Paper versus us"[^\n]*\n(.*?)^:::', self.text)


PAGES = {path.resolve(): Page(path) for path in sorted(NBS.glob("[0-9]*/*.ipynb"))}
PAGES |= {path.resolve(): Page(path) for path in sorted(NBS.glob("*.ipynb"))}
CHAPTERS = [page for page in PAGES.values() if page.name[0] in "123456"]
GROUPS = {
    "page": list(PAGES.values()),
    "playable": [page for page in PAGES.values() if page.has_sliders],
    "chapter": [page for page in CHAPTERS if not page.is_reference],
    "lesson": [page for page in CHAPTERS if not (page.is_reference or page.is_overview)],
}


def pytest_generate_tests(metafunc):
    """A test that takes an argument named in GROUPS runs once for each page of that group."""
    for argument in GROUPS.keys() & metafunc.fixturenames:
        metafunc.parametrize(argument, GROUPS[argument], ids=lambda page: page.name)


@pytest.fixture(scope="session")
def pages():
    return {page.name: page for page in PAGES.values()}


@pytest.fixture(scope="session")
def links():
    """For a page and some of its text: each link, the page that it names or None, its anchor."""

    def follow(page, text):
        for target, anchor in re.findall(r"\]\(([\w./-]+\.ipynb|(?=#))#?([^)\s]*)\)", text):
            path = page.path.parent / target if target else page.path
            yield f"{target}#{anchor}", PAGES.get(path.resolve()), anchor

    return follow
