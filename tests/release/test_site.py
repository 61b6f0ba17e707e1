"""The built site, read as files and in Chromium with no network. `make test-site` runs this."""

import re
import threading
from functools import partial
from html.parser import HTMLParser
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from shutil import which
from urllib.parse import unquote, urlsplit

import pytest
from nbdev.doclinks import nbpath2html
from playwright.sync_api import sync_playwright

pytestmark = pytest.mark.release
CHECKOUT = Path(__file__).parents[2]
SITE = CHECKOUT / "docs"
SOURCES = ["*.ipynb", "[0-9]*/*.ipynb", "api/*.qmd"]
IN_ORDER = sorted(
    path.relative_to(CHECKOUT / "nbs")
    for pattern in SOURCES
    for path in (CHECKOUT / "nbs").glob(pattern)
)
PAGES = [  # nbdev takes the number off a notebook's name
    (nbpath2html(path) if path.suffix == ".ipynb" else path.with_suffix(".html")).as_posix()
    for path in IN_ORDER
]


class Page(HTMLParser):
    def __init__(self, name):
        super().__init__()
        self.ids, self.links, self.sidebar = set(), [], []
        self.feed((SITE / name).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.ids.add(attributes.get("id"))
        self.links += [attributes[key] for key in ("href", "src") if attributes.get(key)]
        if "sidebar-link" in attributes.get("class", "") and attributes.get("href"):
            self.sidebar.append(attributes["href"].removeprefix("./"))


@pytest.fixture(scope="module")
def pages():
    return {(SITE / name).resolve(): Page(name) for name in PAGES}


def test_no_link_is_dead(pages):
    dead = []
    for path, page in pages.items():
        for link in (link for link in map(urlsplit, page.links) if not link.scheme):
            target = (path.parent / unquote(link.path)).resolve() if link.path else path
            target = target / "index.html" if target.is_dir() else target
            anchors = pages[target].ids if target in pages else set()
            found = target.is_file() and target.suffix != ".ipynb"
            if not found or (link.fragment and unquote(link.fragment) not in anchors):
                dead.append(f"{path.relative_to(SITE)}: {link.geturl()}")
    assert dead == []


def test_the_sidebar_has_every_page_and_the_parts_in_reading_order(pages):
    sidebar = pages[SITE / "index.html"].sidebar
    assert sorted(set(sidebar)) == sorted(PAGES)
    in_sidebar, in_course = ([n for n in x if re.match("[1-7]_", n)] for x in (sidebar, PAGES))
    assert in_sidebar == in_course


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def visit():
    """Opens a page on a phone-sized screen; gives the tab and what went wrong in it."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=SITE))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    home, errors = f"http://127.0.0.1:{server.server_port}/", []
    with sync_playwright() as playwright:
        path = which("chromium") or which("chromium-browser") or which("google-chrome")
        browser = playwright.chromium.launch(executable_path=path)
        tab = browser.new_page(viewport={"width": 375, "height": 800})
        tab.route(lambda url: not url.startswith(home), lambda route: route.abort())
        tab.on("pageerror", lambda error: errors.append(str(error)))
        tab.on("console", lambda line: line.type == "error" and errors.append(str(line.location)))

        def open_page(name):
            errors.clear()
            tab.goto(home + name)
            return tab, errors

        yield open_page
        browser.close()
    server.shutdown()


PROSE = """() => {
  const main = document.querySelector("main").cloneNode(true);
  main.querySelectorAll("pre, code, annotation, script, style").forEach(node => node.remove());
  return main.textContent;
}"""


@pytest.mark.parametrize("name", PAGES)
def test_a_page_reads_on_a_phone_with_no_network(visit, name):
    tab, errors = visit(name)
    assert errors == []
    assert re.findall(r".{0,30}(?:\$|\\[a-z]{2,}|:::|\*\*|\]\().{0,30}", tab.evaluate(PROSE)) == []
    assert tab.evaluate("document.documentElement.scrollWidth") <= 375
    assert tab.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


def test_search_finds_a_chapter_with_no_network(visit):
    tab, errors = visit("index.html")
    tab.evaluate("window.quartoOpenSearch()")
    tab.fill(".aa-Input", "speckle")
    tab.wait_for_selector(".search-result-link[href*='1_sar/']")
    assert errors == []
