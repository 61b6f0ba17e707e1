"""Spots, windows and seams, with a finder whose answers are known exactly."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from sar_topo.detection.framing import MARGIN, NUDGE, cover, gather, windows_around
from sar_topo.detection.land import Land
from sar_topo.detection.rasters import open_raster
from sar_topo.detection.scenes import detect_scene
from sar_topo.detection.seams import points_in_boxes
from sar_topo.detection.survey import survey
from sar_topo.sar.images import Scaling
from sar_topo.sar.simulator import simulate
from sar_topo.training.finder import Finder

quick = settings(derandomize=True, deadline=None, max_examples=15)


class White(Finder):
    """Boxes every white patch, and counts the pixels that it is shown."""

    classes, scaling, size, threshold, shown = ("ship",), Scaling(), None, 0.5, 0

    def predict(self, seen, min_score):
        self.shown += seen.size
        patches = ndimage.find_objects(ndimage.label(seen > 0.9)[0])
        boxes = np.array([(x.start, y.start, x.stop, y.stop) for y, x in patches]).reshape(-1, 4)
        return boxes, np.ones(len(boxes)), np.zeros(len(boxes), int)


def paint(size, boxes):
    scene = np.full(size, 5, np.uint8)
    for x1, y1, x2, y2 in boxes:
        scene[y1:y2, x1:x2] = 250
    return scene


def detect(pixels, finder=None, **options):
    with open_raster(pixels) as raster:
        return detect_scene(finder or White(), raster, Land(), 0.5, **options)


@quick
@given(st.integers(330, 1040), st.integers(0, 460), st.booleans())
def test_a_ship_across_a_seam_and_two_neighbours_are_three_boxes(x, y, skip_water):
    ships = np.array([[0, 0, 70, 9], [20, 30, 32, 35], [20, 37, 32, 42]]) + np.array([x, y, x, y])
    ships = [[0, 0, 6, 4], *ships.tolist()]  # the first pins the grid, so its seams cross the rest
    assert sorted(detect(paint((520, 1150), ships), skip_water=skip_water).boxes.tolist()) == ships


@pytest.mark.parametrize("length", [100, 430, 900])
@pytest.mark.parametrize("skip_water", [True, False])
def test_a_ship_longer_than_a_window_is_one_box(length, skip_water):
    ships = [[0, 0, 6, 4], [380, 100, 380 + length, 112]]
    assert sorted(detect(paint((200, 1400), ships), skip_water=skip_water).boxes.tolist()) == ships


def test_ships_in_all_four_corners_are_kept():
    ships = [[0, 0, 12, 5], [0, 295, 12, 300], [1088, 0, 1100, 5], [1088, 295, 1100, 300]]
    assert sorted(detect(paint((300, 1100), ships)).boxes.tolist()) == ships


def test_empty_water_and_gaps_are_never_shown_to_the_model():
    scene, on, off = paint((400, 3000), [[100, 100, 112, 105]]), White(), White()
    scene[:, 1000:] = 0
    facts = detect(scene, on).facts
    assert (on.shown, facts.tiles, facts.tiles_skipped) == (128**2, 3, 2)
    detect(scene, off, skip_water=False)
    assert 400 * 1000 < off.shown <= 2 * 4 * 512**2


def test_a_model_that_resizes_still_sees_the_scenes_own_scale():
    finder = White()
    finder.size = 320
    found = detect(paint((400, 900), [[100, 100, 112, 105]]), finder)
    assert (finder.shown, found.boxes.tolist()) == (320**2, [[100, 100, 112, 105]])


@pytest.mark.parametrize("tile", [97, 256])
def test_spots_and_overview_do_not_depend_on_the_tiles(tile):
    with open_raster(np.tile(simulate(2, (200, 700), coast=True).image, 3)) as raster:
        whole, tiled = survey(raster, Land(), tile=4096), survey(raster, Land(), tile=tile)
    assert len(whole.spots) > 100
    assert sorted(tiled.spots.tolist()) == sorted(whole.spots.tolist())
    assert whole.overview.shape == (100, 1050)
    np.testing.assert_array_equal(tiled.overview, whole.overview)


@quick
@given(st.integers(0, 999), st.integers(1, 900))
def test_every_spot_lies_deep_in_a_window_that_moves_with_it(seed, count):
    spots = np.random.default_rng(seed).integers(0, [1500, 900], (count, 2))
    for boxes in gather(spots), cover(900, 1500, spots):
        windows = windows_around(boxes)
        depths = np.minimum(spots[:, None] - windows[:, :2], windows[:, 2:] - spots[:, None])
        assert depths.min(axis=2).max(axis=1).min() >= MARGIN - NUDGE
        assert (windows[:, 2:] - windows[:, :2]).max() <= 512
    np.testing.assert_array_equal(gather(spots + seed), gather(spots) + seed)


@quick
@given(st.integers(0, 999), st.integers(0, 30), st.integers(0, 30))
def test_points_in_boxes_equals_trying_every_pair(seed, point_count, box_count):
    rng = np.random.default_rng(seed)
    points = rng.integers(0, 20, (point_count, 2))
    boxes = np.sort(rng.integers(0, 20, (box_count, 2, 2)), axis=1).reshape(-1, 4)
    inside = ((points[:, None] >= boxes[:, :2]) & (points[:, None] <= boxes[:, 2:])).all(axis=2)
    assert sorted(points_in_boxes(points, boxes).tolist()) == np.argwhere(inside).tolist()


def test_memory_does_not_follow_the_area():
    peaks = []
    for side in 2048, 8192:
        scene = paint((side, side), [[100, 100, 112, 105]])
        tracemalloc.start()
        assert len(detect(scene)) == 1
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 2 * peaks[0]
