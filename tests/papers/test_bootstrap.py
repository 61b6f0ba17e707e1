"""Matches and the bootstrap, against pycocotools."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sar_topo.papers.bootstrap import bootstrap, measure
from sar_topo.papers.matches import Matches, match
from sar_topo.sar.detections import Detections
from sar_topo.sar.metrics import score
from sar_topo.sar.samples import Sample

METRICS = ["AP", "AP50", "AP75", "APs", "APm", "APl", "VOC_AP50", "precision", "recall", "F1"]
CLASSES = ("ship", "car", "unseen")


def crowded(seed, ties, images=6, guesses=14):
    """Boxes on a coarse grid, so that equal IoUs and areas on COCO's borders are common."""
    rng = np.random.default_rng(seed)

    def boxes(count):
        corners = 8 * rng.integers(0, 3, (count, 2))
        sides = rng.choice([24, 32, 40, 96, 104], (count, 1)) + 8 * rng.integers(0, 2, (count, 2))
        return np.hstack([corners, corners + sides]).astype(np.float32)

    samples, found = [], []
    for n in range(images):
        ships, count = boxes(rng.integers(n == 0, 5)), rng.integers(0, guesses)
        areas = np.prod(ships[:, 2:] - ships[:, :2], 1) * 0.6 if n % 2 else None
        scene = ("inshore", "offshore")[n % 2]
        samples.append(
            Sample(Path(f"{n}.png"), ships, rng.integers(0, 2, len(ships)), areas, scene)
        )
        scores = rng.random(count).round(1 if ties else 7)
        found.append(Detections(boxes(count), scores, rng.integers(0, 3, count), CLASSES))
    return samples, found


def assert_same(ours, theirs):
    assert np.isnan(ours) if theirs is None else ours == pytest.approx(theirs, abs=1e-9)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.booleans())
def test_every_metric_survives_packing(seed, ties):
    samples, found = crowded(seed, ties)
    matches = Matches.unpack(match(samples, found, 0.5).pack())
    expected = score(samples, found, 0.5)
    for metric in METRICS:
        assert_same(measure(matches, metric, np.ones((1, 6)))[0], expected[metric])


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.lists(st.integers(0, 5), max_size=8))
def test_weights_equal_repeated_images(seed, picks):
    (samples, found), picks = crowded(seed, ties=False), [0, *picks]
    matches, weights = match(samples, found, 0.5), np.bincount(picks, minlength=6)[None] * 1.0
    expected = score([samples[n] for n in picks], [found[n] for n in picks], 0.5)
    for metric in METRICS:
        assert_same(measure(matches, metric, weights)[0], expected[metric])


def test_coco_reads_only_a_hundred_detections_of_a_class():
    ship = np.array([[0, 0, 20, 20]], np.float32)
    guesses = np.vstack([np.tile(ship + 50, (100, 1)), ship])
    samples = [Sample(Path("a.png"), ship, np.zeros(1, int))]
    found = [Detections(guesses, np.linspace(0.9, 0.1, 101), np.zeros(101, int))]
    matches = match(samples, found, 0.5)
    assert bootstrap(matches, "AP50").value == score(samples, found, 0.5)["AP50"] == 0
    assert bootstrap(matches, "VOC_AP50").value == pytest.approx(100 / 101)


def test_subsets_and_images_left_out():
    samples, found = crowded(3, ties=True, images=12)
    matches, expected = match(samples, found, 0.5), score(samples, found, 0.5)
    for metric in ("inshore_AP", "offshore_VOC_AP50", "inshore_F1"):
        assert_same(bootstrap(matches, metric).value, expected[metric])
    gap = expected["inshore_AP50"] - expected["offshore_AP50"]
    assert_same(bootstrap(matches, "gap_AP50").value, gap)
    without = bootstrap(matches, "AP", frozenset({"0.png", "1.png"}))
    assert_same(without.value, score(samples[2:], found[2:], 0.5)["AP"])


def test_no_detections_and_no_scenes():
    samples = [Sample(Path("a.png"), np.array([[0.0, 0, 9, 9]]), np.zeros(1, int))]
    nothing = [Detections(np.zeros((0, 4)), np.zeros(0), np.zeros(0, int))]
    matches = Matches.unpack(match(samples, nothing, 0.5).pack())
    shown = [str(bootstrap(matches, name)) for name in ("AP", "F1", "APl", "inshore_recall")]
    assert shown == ["0.0 [0.0, 0.0]", "0.0 [0.0, 0.0]", "-", "-"]


def test_the_interval_of_a_share_is_the_binomial_one():
    box = np.array([[0.0, 0, 9, 9]])
    samples = [Sample(Path(f"{n}.png"), box, np.zeros(1, int)) for n in range(400)]
    found = [Detections(box + 50 * (n % 2), np.ones(1), np.zeros(1, int)) for n in range(400)]
    low, high = bootstrap(match(samples, found, 0.5), "recall").interval
    assert (low, high) == pytest.approx((50 - 1.96 * 2.5, 50 + 1.96 * 2.5), abs=0.6)
