"""The report, in a real browser with its network off."""

import io
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from sar_topo.detection.results import Findings, save_findings
from sar_topo.detection.sightings import SceneFacts


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    found = [path for name in ("chromium", "google-chrome") if (path := shutil.which(name))]
    if not found:
        pytest.skip("needs chromium")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=found[0])


@pytest.fixture
def show(browser, tmp_path):
    """Open a report, which may raise no error or dialog, and ask for no other file."""
    context, trouble = browser.new_context(offline=True), []
    context.set_default_timeout(120_000)

    def show(many, width=1280, height=800):
        url, page = save_findings(many, tmp_path / "report.html").as_uri(), context.new_page()
        page.set_viewport_size({"width": width, "height": height})
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("dialog", lambda dialog: (trouble.append(dialog), dialog.dismiss()))
        page.on("request", lambda r: r.url.startswith((url, "data:")) or trouble.append(r.url))
        page.goto(url)
        return page

    yield show
    context.close()
    assert trouble == []


def scene(ships, name="scene.zip"):
    """Ships along a diagonal. Number k has length 9 + k m and a thumbnail of grey 10 k, mod 250."""
    k = np.arange(ships)
    corners = np.c_[1000 + 18_000 * k / ships, 1000 + 8000 * k / ships]
    return Findings(
        np.hstack([corners, corners + 20]),
        0.99 - 0.5 * k / ships,
        0 * k,
        image=np.full((50, 100), 0.2),
        name=name,
        facts=SceneFacts(10_000, 20_000, "S1A_X", "2022-06-12T17:33:29Z", "VH", "power", "log", 7),
        positions=corners / 1000 - [10, 0],
        lengths=9 + k,
        thumbnails=np.broadcast_to((10 * k % 250)[:, None, None], (ships, 64, 64)),
    )


def column(page, number):
    return page.locator(f"tbody td:nth-child({number})").all_text_contents()


def centre(element):
    box = element.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def on_screen(page, x, y):
    """Where a pixel of the 20,000 by 10,000 scene is drawn."""
    box = page.locator("#picture").bounding_box()
    return box["x"] + box["width"] * x / 20_000, box["y"] + box["height"] * y / 10_000


def test_sorting_moves_thumbnails_with_their_rows(show):
    page = show([scene(20)])
    assert page.inner_text("h1") == "20 ships"
    for fact in "S1A_X", "2022-06-12T17:33:29Z", "VH, read as power", "log", "7 dropped inland":
        assert fact in page.inner_text("#facts")
    page.click("th >> text=Length")
    assert column(page, 3) == [str(n) for n in range(28, 8, -1)]  # as numbers: 9 comes last
    pixels = Image.open(io.BytesIO(page.screenshot())).convert("L")
    for row in 0, 1, 3, 4, 5:  # from the short last strip, and from the full one before it
        grey = pixels.getpixel(centre(page.locator("tbody img").nth(row)))
        assert grey == pytest.approx(10 * (19 - row), abs=3)
    page.click("th >> text=Length")
    assert column(page, 3)[:2] == ["9", "10"]


def test_the_table_and_the_picture_lead_to_each_other_among_10_000_ships(show):
    page = show([scene(10_000)])
    assert page.locator("tbody tr").count() == 100
    page.mouse.click(*on_screen(page, 10_010, 5010))  # ship 5,000; a screen pixel holds about 17
    length = int(page.inner_text("tr[aria-current] td:nth-child(3)"))
    assert length == pytest.approx(5009, abs=25)
    page.click("#next-page")
    row = page.locator("tbody tr").nth(2)
    row.click()
    k = int(row.locator("td").nth(2).inner_text()) - 9
    where = on_screen(page, 1010 + 1.8 * k, 1010 + 0.8 * k)
    assert centre(page.locator("#ring")) == pytest.approx(where, abs=1)
    assert centre(page.locator("#map")) == pytest.approx(where, abs=1)
    assert f"{k + 9} m" in page.inner_text("#card")


def test_names_stay_text_and_many_images_fit_a_phone(show):
    name = "</script><!--<script><img src=x onerror=alert(1)>&amp;" + "long" * 30
    odd = replace(scene(2, name), classes=(name,))
    odd = replace(odd, facts=replace(odd.facts, product=f"{name}!", band=name))
    chip = Findings([[1, 2, 9, 8]], [1], [0], name="chip.png", facts=SceneFacts(20, 30))
    page = show([odd, chip, scene(0, "empty.zip")], 375, 667)
    assert page.locator("tbody td:last-child").all_text_contents() == ["chip.png", name, name]
    assert f"{name}!" in page.text_content("#facts")
    assert page.locator("option").all_text_contents()[::2] == [f"{name} (2)", "empty.zip (0)"]
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    page.locator("tbody img").first.click()
    assert "no location" in page.inner_text("#facts")


def test_a_report_with_no_ships_says_so(show):
    page = show([scene(0)])
    assert (page.inner_text("h1"), page.locator("tbody tr").count()) == ("Nothing found", 0)
