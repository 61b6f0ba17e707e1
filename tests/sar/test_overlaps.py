"""Chips cut from one scene: which overlap, and that no split of ours parts them."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from sar_topo.files import InputError
from sar_topo.sar.checking import check_dataset
from sar_topo.sar.datasets import open_dataset
from sar_topo.sar.overlaps import overlapping_pairs, window_of
from sar_topo.sar.samples import fingerprint
from sar_topo.shipped import read_asset

offsets = st.integers(0, 300)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(["a", "b_1"]), offsets, offsets, st.integers(64, 130))))
def test_pairs_are_those_whose_painted_pixels_meet(chips):
    names = [f"{scene}_{y}_{y + side}_{x}_{x + side}" for scene, y, x, side in chips]
    painted = np.zeros((len(chips), 2, 430, 430), bool)
    for canvas, (scene, y, x, side) in zip(painted, chips, strict=True):
        canvas[int(scene == "a"), y : y + side, x : x + side] = True
    pairs = combinations(range(len(chips)), 2)
    meeting = [[a, b] for a, b in pairs if (painted[a] & painted[b]).any()]
    assert sorted(overlapping_pairs(names).tolist()) == meeting


@pytest.mark.parametrize("name", ["000001", "cam_01_45_10_55", "a_2020_01_15_10", "a_1_2_3_4"])
def test_other_numbers_in_a_name_are_no_window(name):
    assert window_of(name) is None


def write_rows(root, lengths, test_every=0):
    """A YOLO set with a row of overlapping chips for each scene."""
    rng = np.random.default_rng(0)
    for scene, length in enumerate(lengths):
        for n in range(length):
            split = "test" if test_every and n % test_every == 1 else "train"
            stem = f"P{scene}_0_64_{48 * n}_{48 * n + 64}"
            for kind in ("images", "labels"):
                (root / kind / split).mkdir(parents=True, exist_ok=True)
            pixels = rng.integers(1, 255, (64, 64), dtype=np.uint8)
            Image.fromarray(pixels).save(root / "images" / split / f"{stem}.png")
            (root / "labels" / split / f"{stem}.txt").write_text("0 0.5 0.5 0.2 0.2\n")
    return root


def scenes(samples):
    return {sample.path.stem.split("_")[0] for sample in samples}


def test_validation_shares_no_pixels_with_training(tmp_path):
    data = open_dataset(write_rows(tmp_path, [3] * 10))
    assert len(data.split("val")) == 3
    assert not scenes(data.split("val")) & scenes(data.split("train"))


@pytest.mark.parametrize("lengths", [(9, 1, 1), (1, 9, 1), (1, 1, 9)])
def test_a_scene_with_most_of_the_chips_is_trained_on(tmp_path, lengths):
    assert len(open_dataset(write_rows(tmp_path, lengths)).split("train")) == 10


def test_a_leak_is_reported_and_a_split_by_scene_has_none(tmp_path):
    write_rows(tmp_path, [4] * 6, test_every=4)
    assert sum("is in test, and shares" in line for line in check_dataset(tmp_path).problems) == 6
    data = open_dataset(f"{tmp_path}:by-scene")
    assert not scenes(data.split("test")) & scenes(data.split("train") + data.split("val"))
    assert (len(data.split("test")), len(data.split("all"))) == (12, 24)
    assert check_dataset(data).problems == []


def test_one_scene_cannot_be_split_by_scene(tmp_path):
    with pytest.raises(InputError, match="two or more scenes"):
        open_dataset(f"{write_rows(tmp_path, [4])}:by-scene")


def test_ssdds_validation_split_is_the_one_that_chose_the_shipped_weights(real_data):
    recorded = read_asset("records/mcem-ssdd")["data"]["val"]["fingerprint"]
    assert fingerprint(open_dataset(real_data / "ssdd").split("val")) == recorded


def test_the_audits_copies_are_the_test_files_whose_bytes_are_in_train(real_data):
    files = sorted((real_data / "ssdd" / "JPEGImages").iterdir())
    test = [path for path in files if path.stem[-1] in "19"]  # SSDD's official rule
    trained = {path.read_bytes() for path in files if path not in test}
    copies = [path.name for path in test if path.read_bytes() in trained]
    assert read_asset("records/audit")["ssdd"]["copies"] == copies
