"""The simulated scene is laid out as a product is, and its labels are true."""

import tracemalloc

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

from sar_topo.detection.land import open_land
from sar_topo.detection.rasters import open_raster
from sar_topo.detection.simulated_scene import FULL_SIZE, write_scene
from sar_topo.files import InputError


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    return write_scene(tmp_path_factory.mktemp("scene") / "a.tif", 900, 1800, 45)


def test_it_is_stored_as_esa_stores_it(scene):
    with tifffile.TiffFile(scene.path) as file:
        page = file.pages[0]
        assert (page.dtype, page.compression, page.rowsperstrip) == (np.uint16, 1, 1)
        assert len(page.tags["ModelTiepointTag"].value) == 6 * 210
        assert page.offset < page.dataoffsets[0]
        pixels = page.asarray()
    assert not pixels[:, :18].any()
    assert not pixels[:, -17:].any()
    assert pixels[:, 36:-36].all()
    seam = np.median(pixels[:, 601:611]) / np.median(pixels[:, 590:600])
    assert_allclose(seam, 10 ** (1.5 / 20), atol=0.05)


def test_ships_are_afloat_and_the_coast_is_the_masks(scene):
    with open_raster(scene.path) as raster:
        pixels = raster.read(0, 0, 900, 1800)
    drawn, mapped = open_land(raster, scene.coast), open_land(raster)
    centres = (scene.boxes[:, :2] + scene.boxes[:, 2:]) / 2
    assert not (drawn.inland(centres) | mapped.inland(centres)).any()
    assert scene.moored.sum() == 3
    assert_array_equal(drawn.inland(centres + np.array([25, 0])), scene.moored)
    y, x = np.mgrid[5:900:10, 45:1760:10].reshape(2, -1)
    ashore, inland = (land.inland(np.column_stack([x, y])) for land in (drawn, mapped))
    assert 0.02 < inland.mean() < ashore.mean() < 0.3
    assert ashore[inland].all()
    assert np.median(pixels[y, x][ashore]) > 1.6 * np.median(pixels[y, x][~ashore])
    assert_allclose(raster.location.metres([[0, 0]] * 2, np.eye(2)), 10, rtol=1e-3)


def test_the_boxes_hold_what_is_bright(tmp_path):
    made = write_scene(tmp_path / "a.tif", 500, 700, 20, 1, False, False, contrast=(14, 16))
    pixels = tifffile.imread(made.path)
    boxed = np.zeros(pixels.shape, bool)
    for x1, y1, x2, y2 in made.boxes.round().astype(int):
        assert pixels[y1:y2, x1:x2].max() > 140
        assert not boxed[y1:y2, x1:x2].any()
        boxed[y1:y2, x1:x2] = True
    assert boxed[pixels > 140].mean() > 0.9
    assert pixels.all()
    assert made.coast is None


def test_a_seed_fixes_the_scene(tmp_path):
    made = [
        write_scene(tmp_path / "a.tif", 64, 99, 0, n, False).path.read_bytes() for n in (1, 1, 2)
    ]
    assert made[0] == made[1] != made[2]


def test_memory_does_not_follow_the_height(tmp_path):
    peaks = []
    for height in 256, 2048:
        tracemalloc.start()
        write_scene(tmp_path / "a.tif", height, 2048, 0, coast=False)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.1 * peaks[0]


@pytest.mark.parametrize(
    ("asked", "cause"), [((9, 99, 0), "from 64"), ((64, 64, 99), "room"), ((64, 64, -1), "from 0")]
)
def test_an_impossible_scene_leaves_no_file(tmp_path, asked, cause):
    with pytest.raises(InputError, match=cause):
        write_scene(tmp_path / "a.tif", *asked, coast=False)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_full_size_scene_loses_no_ship_to_the_mask(tmp_path):
    made = write_scene(tmp_path / "a.tif", *FULL_SIZE, 760)
    with open_raster(made.path) as raster:
        land = open_land(raster)
    made.path.unlink()
    assert made.moored.sum() == 38
    assert not land.inland((made.boxes[:, :2] + made.boxes[:, 2:]) / 2).any()
