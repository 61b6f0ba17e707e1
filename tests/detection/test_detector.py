"""The shipped detector, through Python."""

import subprocess
import sys

import numpy as np
import pytest
import tifffile
from PIL import Image

import sar_topo
from sar_topo.detection.simulated_scene import write_scene
from sar_topo.files import InputError
from sar_topo.sar.boxes import box_iou
from sar_topo.sar.metrics import mark_hits


@pytest.fixture(scope="module")
def detector():
    return sar_topo.load("mcem-ssdd")


def sea_with_ship(size, box, seed=0):
    """Four-look speckle near 80, with a ship near 3,000, as 16-bit numbers."""
    rng, (x1, y1, x2, y2) = np.random.default_rng(seed), box
    level = np.full(size, 80.0)
    level[y1:y2, x1:x2] = 3000
    return (level * np.sqrt(rng.gamma(4, 1 / 4, size))).astype(np.uint16)


def test_a_16_bit_ship_is_found(detector, tmp_path):
    tifffile.imwrite(tmp_path / "x.tif", sea_with_ship((300, 400), (200, 120, 240, 132)))
    found = detector.detect(tmp_path / "x.tif")
    assert len(found) == 1
    assert box_iou(found.boxes, [[200, 120, 240, 132]]) > 0.6


@pytest.mark.parametrize("side", [100, 1000, 4096])
def test_a_small_ship_is_found_whatever_the_images_size(detector, side):
    found = detector.detect(sea_with_ship((side, side), (50, 60, 62, 66)))
    assert len(found) == 1
    np.testing.assert_allclose(found.boxes.reshape(2, 2).mean(0), [56, 63], atol=2)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("box", [(700, 300, 712, 304), (333, 555, 337, 567)])
def test_a_thin_ship_in_a_scene_is_not_left_between_the_models_cells(detector, box, seed):
    assert len(detector.detect(sea_with_ship((900, 1000), box, seed))) == 1


def test_the_same_pixels_in_any_container_give_the_same_ships(detector, tmp_path):
    chip = sar_topo.simulate(1, ships=3, coast=False)
    pixels = (30 * chip.image).clip(0, 255).astype(np.uint8)
    expected = detector.detect(pixels)
    assert mark_hits(expected, chip.boxes).sum() >= 2
    Image.fromarray(pixels).save(tmp_path / "grey.png")
    Image.fromarray(pixels).save(tmp_path / "grey.tif")
    Image.fromarray(pixels).convert("RGB").save(tmp_path / "rgb.png")
    for source in [*tmp_path.iterdir(), pixels / 255, pixels.astype(np.uint16) * 257]:
        np.testing.assert_allclose(detector.detect(source).boxes, expected.boxes, atol=0.01)


@pytest.mark.parametrize("size", [(1, 1), (3, 700), (333, 257)])
@pytest.mark.parametrize("level", [0, 80, 255])
def test_a_blank_image_has_no_ships(detector, size, level):
    assert detector.detect(np.full(size, level, np.uint8)).boxes.shape == (0, 4)


@pytest.mark.parametrize("seed", range(4))
def test_empty_sea_has_no_ships(detector, seed):
    assert len(detector.detect(sar_topo.simulate(seed, ships=0, coast=False).image)) == 0


def test_a_chip_is_shown_whole_as_in_training(detector, tmp_path):
    pixels = (30 * sar_topo.simulate(2, (700, 1000), 6, True).image).clip(0, 255).astype(np.uint8)
    Image.fromarray(pixels).save(tmp_path / "x.png")
    found, expected = detector.detect(tmp_path / "x.png", 0.05), detector.finder(pixels, 0.05)
    assert len(found) > 0
    np.testing.assert_array_equal(found.boxes, expected.boxes)
    np.testing.assert_array_equal(detector.read_chip(tmp_path / "x.png")[0], expected.image)


def test_a_located_chip_keeps_its_location(detector, tmp_path):
    scene = write_scene(tmp_path / "x.tif", 200, 300, ships=3, coast=False, contrast=(20, 26))
    found = detector.detect(scene.path, land=False)
    assert len(found) > 0
    np.testing.assert_allclose(found.positions, [[-12, 46]] * len(found), atol=0.05)
    assert detector.read_chip(scene.path) is None


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_a_picture_loads_none_of_the_scene_libraries(detector, tmp_path, suffix):
    path = tmp_path / f"x{suffix}"
    Image.fromarray((sea_with_ship((99, 99), (20, 20, 50, 30)) // 16).astype(np.uint8)).save(path)
    detector.detect(path)  # the compiled model is cached from here on
    program = "import sys, sar_topo; sar_topo.load(device='cpu').detect(sys.argv[1])"
    loaded = subprocess.check_output(
        [sys.executable, "-c", f"{program}; print(*sys.modules)", path], text=True
    )
    assert not {"rasterio", "scipy", "shapely", "torch", "matplotlib"} & set(loaded.split())


def test_cfar_is_evaluated_like_any_model():
    scores = sar_topo.evaluate("cfar", "simulated", progress=False)
    assert scores["offshore_F1"] > max(scores["inshore_F1"], 30)


@pytest.mark.parametrize("min_score", [-0.1, 50, float("nan")])
def test_a_threshold_out_of_range_is_refused(detector, min_score):
    with pytest.raises(InputError, match="from 0 to 1"):
        detector.detect(np.ones((8, 8)), min_score)
