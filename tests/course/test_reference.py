"""The index of the papers, the errata and the glossary, held to the chapters that they cite."""

import pkgutil
import re

import pytest

from sar_topo.papers.experiments import table_names
from sar_topo.shipped import read_asset

NUMBERED = {  # how many of each the papers have; both number them from 1 with no gap
    "TLTA": {"Eq.": 37, "Algorithm": 2, "Table": 17, "Figure": 19},
    "MCEM": {"Eq.": 19, "Table": 5, "Figure": 9},
}
TABLE_2 = "SPSM CACN CDN-FD DCFE EL-FSA VL-FSA HGCB SP-HGC FA-HGC PG-HGC PP-HGC NP-HGC PPN FFN"


@pytest.fixture(scope="module")
def index(pages):
    return pages["9_reference/01_paper_index"]


@pytest.fixture(scope="module")
def entries(index):
    return [
        (section[:4], kind, int(number), where, names)
        for section in index.sections.values()
        for kind, number, where, names in re.findall(
            r"(?m)^\| (\S+) (\d+) \|(.+)\|(.+)\|$", section
        )
    ]


def cited(text, kind):
    """The numbers that prose such as "Eqs. 1, 4 to 6 and 9" gives to one kind of item."""
    word = r"Eqs?\." if kind == "Eq." else f"{kind}s?"
    lists = " ".join(re.findall(rf"{word} (\d+(?:(?:, | and | to )\d+)*)", text))
    spans = re.findall(r"(\d+)(?: to (\d+))?", lists)
    return {n for first, last in spans for n in range(int(first), int(last or first) + 1)}


def test_reading_a_citation():
    assert cited("Eqs. 1, 4 to 6 and 9, Table 2, and Eq. 12.", "Eq.") == {1, 4, 5, 6, 9, 12}


def test_the_index_has_every_item_once_and_in_order(entries):
    assert [entry[:3] for entry in entries] == [
        (paper, kind, number)
        for paper, counts in NUMBERED.items()
        for kind, count in counts.items()
        for number in range(1, count + 1)
    ]


def test_each_entry_leads_to_a_section_of_a_page_that_cites_it(index, entries, links):
    dead = []
    for paper, kind, number, where, _ in entries:
        ((_, page, anchor),) = links(index, where)
        if not page or anchor not in page.sections or number not in cited(page.text, kind):
            dead.append(f"{paper} {kind} {number}")
    assert dead == []


def test_each_entry_names_something_that_the_package_exports(entries):
    for *item, names in entries:
        assert "`" in names, item
        for name in re.findall(r"`([\w.]+)", names):
            assert "._" not in name and pkgutil.resolve_name(f"sar_topo.{name}") is not None
        for table in re.findall(r'draw\("(.+?)"\)', names):
            assert table == f"{item[0].lower()}-{item[2]}" and table in table_names(())


def test_the_errata_page_has_every_departure_as_it_now_reads(pages):
    def plain(text):
        return re.sub(r"\]\([^)]*\)", "]", text).strip()

    chapters = [page for page in pages.values() if page.name[0] in "1234567"]
    parts = [part for p in chapters for box in p.departures for part in box.strip().split("\n\n")]
    gathered = pages["9_reference/02_errata"].sections
    copies = "\n".join(text for anchor, text in gathered.items() if anchor.startswith("part-"))
    copied = re.findall(r"(?ms)^- (\*\*\w+:\*\*.*?)(?=\n- \*\*|\n\n|\Z)", copies)
    assert [*map(plain, copied)] == [*map(plain, parts)], "run 02_errata again: `make outputs`"


def test_the_errata_page_has_every_note_on_the_tables(pages):
    shown = re.findall(
        r"(?m)^- \[\w+, Table .*?\)\. (.*)", pages["9_reference/02_errata"].generated
    )
    assert shown == [note for notes in read_asset("tables/errata").values() for note in notes]


def test_each_erratum_of_method_links_to_its_box(pages, links):
    errata = pages["9_reference/02_errata"]
    for paper in NUMBERED:
        found = list(links(errata, errata.sections[f"errata-in-{paper.lower()}s-method"]))
        assert found
        for link, page, anchor in found:
            assert "Paper versus us" in page.sections[anchor], link


def test_the_glossary_is_sorted_and_has_the_abbreviations_of_table_2(pages):
    sections = pages["9_reference/03_glossary"].sections.values()
    lists = [re.findall(r"(?m)^\| \[(.+?)\]", text.replace("²", "2")) for text in sections]
    for terms in lists:
        assert terms == sorted(terms, key=str.lower)
    every = [term for terms in lists for term in terms]
    assert len(every) == len(set(every)) and set(TABLE_2.split()) <= set(every)
