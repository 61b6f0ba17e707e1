"""The form that every chapter keeps. A page that is no lesson says so, and is excused."""

import re
from itertools import pairwise

SOLUTION = '::: {.callout-tip title="Solution" collapse="true"}'


def opening(chapter):
    """The cells up to the second heading."""
    headings = 0
    for cell in chapter.cells:
        if cell["cell_type"] == "markdown":
            headings += len(re.findall(r"(?m)^## ", cell["source"]))
        yield cell
        if headings > 1:
            return


def test_it_has_a_title_and_a_summary(chapter):
    assert re.fullmatch(r"# .+\n\n> .{1,100}", chapter.prose[0])


def test_it_names_its_prerequisites(chapter):
    assert any(text.startswith("**Before this:** ") for text in chapter.prose[1:2])


def test_its_prerequisites_come_earlier(chapter, links):
    named = links(chapter, "".join(re.findall(r"Before this:(.*?)(?:\. |\n|$)", chapter.text)))
    assert [link for link, page, _ in named if page and page.name >= chapter.name] == []


def test_it_opens_with_a_question(chapter):
    prose = [cell["source"] for cell in opening(chapter) if cell["cell_type"] == "markdown"]
    assert re.search(r"\*\*\S[^\n]*\?\*\*", "\n".join(prose)), "no **bold question?**"


def test_it_opens_with_a_picture(chapter):
    assert any(cell["pictured"] for cell in opening(chapter))


def test_every_picture_has_a_caption(chapter):
    bare = [
        cell["source"][:60]
        for cell, after in pairwise(chapter.cells)
        if cell["pictured"] and not re.match(r"\*[^*]", after["source"])
    ]
    assert bare == []


def test_it_has_exercises_with_folded_solutions(lesson):
    _, *exercises = re.split(r"(?m)^\*\*(?:Exercise )?\d\.\*\*", lesson.sections["exercises"])
    assert len(exercises) >= 2
    assert [text[:60] for text in exercises if text.count(SOLUTION) != 1] == []


def test_its_solutions_are_tested(lesson):
    last = max(i for i, cell in enumerate(lesson.cells) if SOLUTION in cell["source"])
    check = lesson.cells[last + 1]["source"]
    assert check.startswith("#| hide") and re.search(r"assert|test_fail", check)


def test_it_closes_with_what_it_exported(lesson):
    exports = any("#| default_exp" in source for source in lesson.code)
    assert "what-we-exported" in lesson.sections or not exports


def test_a_departure_has_its_four_parts(page):
    for box in page.departures:
        parts = re.findall(r"(?:^|\n\n)\*\*(\w+):\*\*", box)
        assert parts == ["Paper", "Us", "Why", "Effect"], box


def test_links_reach_their_sections(page, links):
    found = links(page, page.text + page.generated)
    assert [link for link, to, anchor in found if not to or anchor not in to.sections] == []


def test_saved_outputs_need_no_widget_and_hold_no_error(page):
    kinds = {kind for cell in page.cells for data in cell["shown"] for kind in data}
    assert not any("widget" in kind for kind in kinds), "run `make outputs`"
    assert all(o["output_type"] != "error" for c in page.cells for o in c.get("outputs", []))


def test_diagrams_and_sliders_are_saved_as_pictures(page):
    drawn = [c for c in page.cells if re.search(r"(?m)^(draw_diagram|play)\(", c["source"])]
    assert all(cell["pictured"] for cell in drawn if cell["cell_type"] == "code")


def test_it_keeps_to_the_notation(chapter):
    """The spellings that nbs/9_reference/04_notation.ipynb rules out."""
    maths = " ".join(re.findall(r"\$+([^$]+)\$", chapter.text))
    assert not re.findall(r"\^\{?T\b|\^\{?\\mathsf", maths), r"a transpose is ^\top"
    assert not re.findall(r"\\Vert|\\oplus", maths), r"concatenation is ©; a norm is \lVert \rVert"
    everything = "\n".join([chapter.text, *chapter.code])
    assert not re.findall(r"\((?:B, )?(?:N, E|E, [NC])\)", everything), "M counts hyperedges"
    assert not re.findall(r"\b(?:Eqn?s? \d|Equations? \d|Eqs?\. \(\d|Figs?\.)", chapter.text)
