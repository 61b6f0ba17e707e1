"""Time each output format on a full-size scene with 10 and with 10,000 simulated ships.

    python benchmarks/outputs.py

With playwright and chromium installed, it also times opening and sorting the report.
"""

import shutil
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
from timing import machine, save, warm_medians

from sar_topo.detection.results import FORMATS, Findings
from sar_topo.detection.sightings import SceneFacts, cut_thumbnails
from sar_topo.sar.images import Scaling
from sar_topo.sar.simulator import simulate

HEIGHT, WIDTH = 16_786, 25_650
PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def scene(ships):
    """Findings whose pictures hold speckle, which is what makes them slow to compress."""
    rng, chip = np.random.default_rng(0), simulate(0, size=(335, 512), ships=12, coast=True)
    scaled = Scaling()(chip.image)
    corners = rng.uniform(0, [WIDTH - 40, HEIGHT - 40], (ships, 2))
    sides = rng.uniform(4, 40, (ships, 2))
    return Findings(
        np.hstack([corners, corners + sides]),
        rng.uniform(0.3, 1, ships),
        np.zeros(ships, int),
        image=np.tile(scaled, (4, 4)),
        name="simulated.zip",
        facts=SceneFacts(HEIGHT, WIDTH, "simulated", "2024-05-01T06:00:00Z", "VH"),
        positions=corners * [1.4e-4, -0.9e-4] + [1, 52],
        lengths=10 * np.hypot(*sides.T),
        thumbnails=rng.choice(cut_thumbnails(scaled, chip.boxes), ships),
    )


def in_browser(report):
    """Median milliseconds to open the report, and to sort it by length, each until painted."""
    if not (find_spec("playwright") and (chromium := shutil.which("chromium"))):
        return None
    from playwright.sync_api import sync_playwright

    times = {"open_ms": [], "sort_ms": []}
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium)
        for _ in range(3):
            page = browser.new_page()
            steps = partial(page.goto, report.as_uri()), partial(page.click, "th >> text=Length")
            for spent, step in zip(times.values(), steps, strict=True):
                start = time.perf_counter()
                step(), page.evaluate(PAINTED)
                spent.append(1000 * (time.perf_counter() - start))
            page.close()
        return {name: round(median(ms)) for name, ms in times.items()} | {
            "chromium": browser.version
        }


def measure(ships):
    with TemporaryDirectory() as folder:
        found = scene(ships)
        paths = {suffix[1:]: Path(folder, f"ships{suffix}") for suffix in FORMATS}
        writers = {name: partial(found.save, path) for name, path in paths.items()}
        return {
            "ships": ships,
            "write_ms": warm_medians(writers, turns=5, seconds=1),
            "kilobytes": {name: round(p.stat().st_size / 1000) for name, p in paths.items()},
            "report": in_browser(paths["html"]),
        }


if __name__ == "__main__":
    cases = [measure(ships) for ships in (10, 10_000)]
    print(save("outputs", {"machine": machine("matplotlib", "pillow"), "cases": cases}))
