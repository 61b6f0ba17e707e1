"""The shipped weights on whole scenes, simulated and real."""

import csv

import numpy as np
import pytest
import tifffile

import sar_topo
from sar_topo.detection.rasters import open_raster
from sar_topo.detection.scene_scores import score_scene
from sar_topo.detection.seams import centres
from sar_topo.detection.simulated_scene import write_scene
from sar_topo.sar.boxes import box_iou


@pytest.fixture(scope="module")
def detector():
    return sar_topo.load("mcem-ssdd")


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    path = tmp_path_factory.mktemp("scene") / "coast.zip"
    return write_scene(path, 700, 2400, ships=16, seed=2, contrast=(16, 26))


@pytest.fixture(scope="module")
def found(detector, scene):
    return detector.detect(scene.path, land=scene.coast)


def test_the_ships_of_a_product_are_found_placed_and_measured(found, scene):
    assert score_scene(found, scene.boxes)["F1"] > 80
    overlaps = box_iou(found.boxes, scene.boxes)
    hit, ship = np.nonzero(overlaps >= 0.5)
    assert np.median(np.abs(found.lengths[hit] - scene.lengths[ship])) < 25
    with open_raster(scene.path) as raster:
        pixels = raster.location.to_pixels(found.positions[hit])
    np.testing.assert_allclose(pixels, centres(scene.boxes[ship]), atol=5)
    assert (found.thumbnails[:, 28:36, 28:36].max(axis=(1, 2)) > 200).all()


def test_a_scene_says_what_it_is(found):
    facts = found.facts
    assert (found.name, facts.band, facts.units) == ("coast.zip", "VH", "amplitude")
    assert facts.acquired.startswith("2024-01-01T18:00")
    assert (found.size, found.image.shape) == ((700, 2400), (350, 1200))
    outline = np.array(facts.footprint)
    assert ((found.positions > outline.min(0)) & (found.positions < outline.max(0))).all()


def test_what_is_inland_is_dropped_and_counted(scene):
    cfar = sar_topo.load("cfar")
    every, afloat = cfar.detect(scene.path, land=False), cfar.detect(scene.path, land=scene.coast)
    assert every.facts.dropped_on_land == 0 < afloat.facts.dropped_on_land
    assert afloat.facts.dropped_on_land <= len(every) - len(afloat)
    hits = [score_scene(some, scene.boxes)["true_positives"] for some in (every, afloat)]
    assert hits[0] == hits[1] >= 10
    assert every.facts.inland == 0 and 0.1 < afloat.facts.inland < 0.4  # about a quarter is land
    assert afloat.method().endswith(f"inland ({afloat.facts.inland:.0%} of the area)")


@pytest.mark.parametrize("skip_water", [True, False])
def test_shifting_a_scene_shifts_its_ships_and_nothing_else(detector, scene, skip_water):
    with open_raster(scene.path) as raster:
        sea = raster.read(0, 100, 400, 900)
    first, second = (
        detector.detect(np.pad(sea, [(y, 1200 - y), (x, 900 - x)]), skip_water=skip_water)
        for x, y in [(0, 0), (613, 835)]
    )
    assert len(first) >= 2
    np.testing.assert_allclose(second.boxes, first.boxes + np.array([613, 835] * 2), atol=1e-3)
    np.testing.assert_array_equal(second.scores, first.scores)


@pytest.mark.parametrize("model", ["mcem-ssdd", "cfar"])
def test_drift_seams_and_borders_make_no_ships(model, tmp_path):
    empty = write_scene(tmp_path / "empty.tif", 400, 4200, ships=0, coast=False)
    assert len(sar_topo.load(model).detect(empty.path, land=False, skip_water=False)) == 0


def test_two_ships_side_by_side_are_two(detector):
    scene = np.sqrt(np.random.default_rng(0).gamma(4, 80**2 / 4, (900, 1200))).astype(np.uint16)
    ships = np.array([[1005, 500, 1045, 510], [1005, 512, 1045, 522]])
    for x1, y1, x2, y2 in ships:
        scene[y1:y2, x1:x2] *= 30
    assert score_scene(sar_topo.load("cfar").detect(scene), ships)["F1"] == 100
    # The weights tell them apart, but score one of the two close to their threshold.
    assert score_scene(detector.detect(scene, 0.5), ships)["recall"] == 100


@pytest.fixture(scope="module")
def anchorage(real_data):
    """Its folder, and the rows of its 16 large ships."""
    folder = real_data / "sentinel1" / "anchorage"
    rows = csv.DictReader((folder / "bright-targets.csv").read_text().splitlines())
    return folder, [row for row in rows if int(row["pixels_over_110"]) > 100]


def test_the_anchorage_zip_gives_all_its_ships(detector, anchorage):
    folder, ships = anchorage
    found = detector.detect(next(folder.glob("*.zip")))
    places = np.array([(float(ship["lon"]), float(ship["lat"])) for ship in ships])
    metres = (found.positions[:, None] - places) * [111_320 * np.cos(np.radians(51.4)), 111_250]
    assert len(ships) == 16 <= len(found) <= 22
    assert np.linalg.norm(metres, axis=2).min(axis=0).max() < 100


def test_the_anchorage_crop_gives_the_same_ships_in_any_unit(detector, anchorage, tmp_path):
    folder, ships = anchorage
    expected = detector.detect(folder / "crop-vh.tiff")
    places = np.array([(int(ship["crop_col"]), int(ship["crop_row"])) for ship in ships])
    assert np.linalg.norm(centres(expected.boxes)[:, None] - places, axis=2).min(axis=0).max() < 10
    power = (tifffile.imread(folder / "crop-vh.tiff") / np.float32(600)) ** 2
    for units, values in [("power", power), ("decibels", 10 * np.log10(power))]:
        tifffile.imwrite(tmp_path / "crop.tif", values)
        found = detector.detect(tmp_path / "crop.tif")
        assert (found.facts.units, len(found)) == (units, len(expected))
        assert box_iou(found.boxes, expected.boxes).max(axis=0).min() > 0.9
