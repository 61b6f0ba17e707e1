"""GeoTIFFs, pictures and arrays: bands, units, gaps, windows and bad input."""

import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import rasterio
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from sar_topo.detection import rasters, windows
from sar_topo.detection.rasters import open_raster
from sar_topo.files import InputError
from sar_topo.sar.images import read_image
from sar_topo.sar.simulator import simulate

RNG = np.random.default_rng(0)
SEA = np.sqrt(RNG.gamma(4.4, 0.004 / 4.4, (150, 210))).astype(np.float32)
SEA[70:76, 100:120] *= 30
BORDER = np.arange(210) < 20 + np.arange(150)[:, None] // 4
UTM = {"crs": "EPSG:32631", "transform": rasterio.Affine(10, 0, 500_000, 0, -10, 5_700_000)}
STORED = {"amplitude": SEA, "power": SEA**2, "decibels": 20 * np.log10(SEA)}


def save(path, *bands, names=None, edit=None, **options):
    height, width = bands[0].shape
    options = {"dtype": bands[0].dtype, **UTM, **options}
    with rasterio.open(path, "w", "GTiff", width, height, len(bands), **options) as file:
        if names:
            file.descriptions = names
        if edit:
            edit(file)
        file.write(np.stack(bands))
    return path


def whole(source, **options):
    with open_raster(source, **options) as raster:
        return raster.read(0, 0, raster.height, raster.width), raster


@pytest.mark.parametrize("units", STORED)
@pytest.mark.parametrize(
    ("fill", "nodata"), [(0, None), (np.nan, None), (-9999, None), (-50, -50), (-3.4e38, -3.4e38)]
)
def test_units_and_borders_are_found_unaided(tmp_path, units, fill, nodata):
    stored = np.where(BORDER, np.float32(fill), STORED[units])
    tifffile.imwrite(tmp_path / "plain.tif", stored)
    sources = [save(tmp_path / "map.tif", stored, nodata=nodata)]
    for source in sources + [stored, stored[None], tmp_path / "plain.tif"] * (nodata is None):
        pixels, raster = whole(source)
        assert raster.units == units
        assert_allclose(pixels, SEA * ~BORDER, rtol=1e-5)


@pytest.mark.parametrize("gain", [1, 1 / 613.7])
@pytest.mark.parametrize("cut", [np.s_[:], np.s_[:256, 744:]])
def test_the_real_crop_reads_alike_in_all_units(real_data, tmp_path, gain, cut):
    counts = tifffile.imread(real_data / "sentinel1/anchorage/crop-vh.tiff")[cut]
    amplitude = (gain * counts).astype(np.float32)
    ways = {"amplitude": amplitude, "power": amplitude**2, "decibels": 20 * np.log10(amplitude)}
    for units, stored in ways.items():
        assert_allclose(read_image(stored), amplitude, rtol=1e-5)
        for source in stored, save(tmp_path / "crop.tif", stored):
            pixels, raster = whole(source)
            assert raster.units == units
            assert_allclose(pixels, amplitude, rtol=1e-5)


def test_real_decibel_exports(real_data):
    for path, band in zip(
        sorted(real_data.glob("sentinel1/land-db/*")), ["band 1", "VV"], strict=True
    ):
        pixels, raster = whole(path)
        with rasterio.open(path) as file:
            assert_allclose(pixels, (10 ** (file.read(1, masked=True) / 20)).filled(0), rtol=1e-5)
        assert (raster.band, raster.units) == (band, "decibels")


@pytest.mark.parametrize("seed", range(12))
def test_float_amplitudes_for_training_are_left_alone(seed):
    image = simulate(seed, (128, 160), coast=seed % 2 == 0).image
    for stored in image, image / 1000, 40 * image, 4 * image + 10:
        assert_array_equal(read_image(stored), stored)


@pytest.mark.parametrize("looks", [1, 2, 4.4])
@pytest.mark.parametrize("sea", [0.005, 0.02, 3.0])
@pytest.mark.parametrize("decibels", [14, 18, 30])
def test_power_with_one_faint_or_bright_ship_is_read_as_power(looks, sea, decibels):
    power = sea * np.random.default_rng(0).gamma(looks, 1 / looks, (256, 256))
    power[100:106, 80:110] = sea * 10 ** (decibels / 10)
    for stored in power, np.sqrt(power):
        assert_allclose(read_image(stored), np.sqrt(power), rtol=1e-5)


def test_real_chips_as_floats_are_left_alone(real_data):
    for path in sorted(real_data.glob("ssdd/JPEGImages/*"))[::40]:
        grey = Image.fromarray(read_image(path))
        for stored in np.asarray(grey) / 255, np.asarray(grey.resize((300, 200), 2)):
            assert_array_equal(read_image(stored), stored)


def test_unclear_units_get_a_message_and_the_flag_settles_them():
    smooth = np.random.default_rng(0).normal(5, 0.1, (100, 100))
    smooth[50, 50] = 20_000
    with pytest.raises(InputError, match="--units"):
        open_raster(smooth)
    assert_allclose(whole(smooth, units="power")[0], np.sqrt(smooth), rtol=1e-6)
    with pytest.raises(InputError, match="not 'dB'"):
        open_raster(smooth, units="dB")
    with pytest.raises(InputError, match="mostly negative"):
        open_raster(STORED["decibels"], units="power")
    with pytest.raises(InputError, match="too bright"):
        open_raster(np.full((9, 9), 200, np.uint8), units="decibels")


def test_units_are_settled_once_from_a_bounded_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(windows, "SAMPLE_PIXELS", 210 * 32 * 5)
    stored = np.vstack([STORED["decibels"]] * 4)
    stored[200:260] += 40  # all positive
    with open_raster(save(tmp_path / "a.tif", stored)) as raster:
        assert_allclose(raster.read(200, 0, 60, 210), 10 ** (stored[200:260] / 20), rtol=1e-5)
    stored[:40] = stored[100:] = np.nan  # data only between the sampled strips
    assert whole(save(tmp_path / "b.tif", stored))[1].units == "decibels"


def test_earth_engine_bands(tmp_path):
    levels = STORED["decibels"].astype(np.float64)
    bands = np.full_like(levels, 38), levels + 20, levels
    path = save(tmp_path / "a.tif", *bands, names=["angle", "VV", "VH"], tiled=True, compress="lzw")
    for band, label, gain in (None, "VH", 1), ("vv", "VV", 10), (2, "VV", 10), ("3", "VH", 1):
        pixels, raster = whole(path, band=band)
        assert raster.band == label
        assert_allclose(pixels, gain * SEA, rtol=1e-5)
    for band in "HH", 0, 4, "":
        with pytest.raises(InputError, match=r"no band .*2 \(VV\), 3 \(VH\)"):
            open_raster(path, band=band)


@pytest.mark.parametrize("units", STORED)
def test_hyp3_names(tmp_path, units):
    name = f"S1A_IW_20180128T161201_DVP_RTC30_G_g{units[0]}uned_FD6A_VV.tif"
    path = save(tmp_path / name, np.full((20, 30), 0.25, np.float32), nodata=0)
    raster = whole(path)[1]
    assert (raster.units, raster.band, raster.acquired) == (units, "VV", "2018-01-28T16:12:01Z")
    with pytest.raises(InputError, match="no band 'VH'"):
        open_raster(path, band="VH")


def save_as_snap(path, bands, described, tie_points=(0, 0, 0, 3, 51, 0)):
    """Big-endian, one strip to a band, and names in a DIMAP document."""
    infos = "".join(
        f"<Spectral_Band_Info><BAND_NAME>{name}</BAND_NAME><PHYSICAL_UNIT>{unit}</PHYSICAL_UNIT>"
        "<NO_DATA_VALUE_USED>true</NO_DATA_VALUE_USED><NO_DATA_VALUE>7.0</NO_DATA_VALUE>"
        "</Spectral_Band_Info>"
        for name, unit in described
    )
    document = (
        '<?xml version="1.0" encoding="ISO-8859-1"?><Dimap_Document><Dataset_Id><DATASET_NAME>'
        f"S1B_IW_GRDH_1SDV_20200102T030405_Cal</DATASET_NAME></Dataset_Id>{infos}</Dimap_Document>"
    )
    tags = [
        (65000, "s", 0, document),
        (33550, "d", 3, (1e-4, 1e-4, 0)),
        (33922, "d", len(tie_points), tuple(tie_points)),
        (34735, "H", 12, (1, 1, 0, 2, 1024, 0, 1, 2, 2048, 0, 1, 4326)),
    ]
    layout = {"planarconfig": "separate", "photometric": "minisblack", "byteorder": ">"}
    tifffile.imwrite(path, bands, rowsperstrip=bands.shape[1], extratags=tags, **layout)
    return path


def test_snap_names_units_fill_and_tie_points(tmp_path):
    bands = np.where(BORDER, np.float32(7), np.float32([9, 4])[:, None, None])
    described = [("Sigma0_VV", "intensity"), ("Sigma0_VH", "intensity")]
    points = [(x, y, 0, 3 + y / 1e4, 51 + x / 1e4, 0) for y in (0, 150) for x in (0, 100, 210)]
    pixels, raster = whole(save_as_snap(tmp_path / "a.tif", bands, described, np.ravel(points)))
    assert_array_equal(pixels, 2 * ~BORDER)
    assert (raster.band, raster.units, raster.acquired) == ("VH", "power", "2020-01-02T03:04:05Z")
    assert_allclose(raster.location.to_lonlat([100, 50]), [[3.005, 51.01]], atol=1e-6)
    with pytest.raises(InputError, match="SLC"):
        open_raster(save_as_snap(tmp_path / "b.tif", bands, [("i_VV", "real"), ("q_VV", "")]))


def test_decibels_under_a_name_that_says_power(tmp_path):
    path = save(tmp_path / "a.tif", STORED["decibels"], names=["Sigma0_VV"])
    assert_allclose(whole(path)[0], SEA, rtol=1e-5)


def test_scaled_integers_and_masks(tmp_path):
    def edit(file):
        file.scales, file.offsets = [0.01], [-50]
        file.write_mask(~BORDER)

    stored = np.round(100 * (STORED["decibels"] + 50)).astype(np.uint16)
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True):
        path = save(tmp_path / "a.tif", stored, edit=edit)
    assert_allclose(whole(path)[0], SEA * ~BORDER, rtol=1e-3)
    assert_array_equal(whole(np.ma.masked_array(SEA, BORDER))[0], SEA * ~BORDER)


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "P"])
def test_eight_bit_images_read_as_chips_do(tmp_path, monkeypatch, mode):
    colours = np.random.default_rng(0).integers(0, 256, (70, 90, 4), np.uint8)
    colours[..., 3] = 255 * (colours[..., 3] > 50)
    picture = Image.fromarray(colours)
    picture = picture if mode == "RGBA" else picture.convert("RGB").convert(mode)
    paths = [tmp_path / name for name in ("a.png", "a.tif", "a.jpg", "a.bmp")]
    for path in paths[: 2 if mode == "RGBA" or mode == "P" else 4]:
        picture.save(path)
        assert_array_equal(whole(path)[0], read_image(path))
    assert_array_equal(whole(picture)[0], read_image(picture))
    monkeypatch.setattr(rasters, "MAX_IMAGE_PIXELS", 0)  # as if they were too large to hold
    monkeypatch.setattr(rasters, "_CHIP_PIXELS", 0)
    for path in paths[:2]:
        assert_array_equal(whole(path)[0], read_image(path))
    if paths[2].exists():
        assert np.abs(whole(paths[2])[0] - read_image(paths[2])).mean() < 1


def test_chips_need_no_rasterio(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", SEA)
    Image.new("L", (9, 9), 5).save(tmp_path / "a.jpg")
    program = (
        "import sys, numpy\nfrom sar_topo.detection.land import open_land\n"
        "from sar_topo.detection.rasters import open_raster\n"
        "for source in 'a.tif', 'a.jpg', numpy.ones((9, 9)): open_land(open_raster(source))\n"
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert not {"rasterio", "scipy", "shapely", "pyproj", "torch"} & set(loaded.split())


@pytest.fixture(scope="module", params=[{"blockysize": 1}, {"tiled": True, "compress": "deflate"}])
def opened(request, tmp_path_factory):
    counts = np.random.default_rng(0).integers(1, 2**16, (1300, 300), np.uint16)
    path = save(tmp_path_factory.mktemp("windows") / "a.tif", counts, **request.param)
    with open_raster(path) as raster:
        yield raster, np.pad(counts, 2000)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(-300, 1400), st.integers(-300, 400), st.integers(0, 1500), st.integers(0, 500))
def test_any_window_is_a_slice(opened, top, left, height, width):
    raster, padded = opened
    expected = padded[top + 2000 :, left + 2000 :][:height, :width]
    assert_array_equal(raster.read(top, left, height, width), expected)


def test_threads_share_a_raster(opened):
    raster, padded = opened
    tops = [0, 1200, 600, 100, 1100] * 4
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda top: raster.read(top, 0, 90, 50), tops))
    assert_array_equal(found, [padded[top + 2000 :, 2000:][:90, :50] for top in tops])


def test_memory_does_not_follow_the_height(tmp_path):
    peaks = []
    for height in 2048, 8192:
        path = save(tmp_path / "a.tif", np.ones((height, 512), np.uint16))
        tracemalloc.start()
        with open_raster(path) as raster:
            for top in range(0, height, 256):
                raster.read(top, 0, 256, 256)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


def test_files_beside_a_tiff_are_not_read(tmp_path):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False):
        path = save(tmp_path / "a.tif", SEA, edit=lambda file: file.write_mask(~BORDER))
    (tmp_path / "a.tif.aux.xml").write_text(
        '<PAMDataset><PAMRasterBand band="1"><Scale>5</Scale></PAMRasterBand></PAMDataset>'
    )
    with rasterio.open(path) as file:
        assert file.scales == (5,)
        assert not file.read_masks(1).all()
    assert_array_equal(whole(path)[0], SEA)


def test_bad_rasters_get_one_line(tmp_path):
    save(tmp_path / "zeros.tif", np.zeros((99, 99), np.uint16))
    save(tmp_path / "filled.tif", np.full((99, 99), -99, np.float32), nodata=-99)
    tifffile.imwrite(tmp_path / "nan.tif", np.full((99, 99), np.nan))
    save(tmp_path / "complex.tif", SEA.astype(np.complex64))
    (tmp_path / "cut.tif").write_bytes(save(tmp_path / "a.tif", SEA).read_bytes()[:-999])
    (tmp_path / "text.tif").write_text("<VRTDataset/>")
    huge = {"dtype": "uint8", "tiled": True, "blockxsize": 4096, "blockysize": 4096}
    rasterio.open(
        tmp_path / "huge.tif", "w", "GTiff", 70_000, 70_000, 1, sparse_ok=True, **huge, **UTM
    ).close()
    causes = {
        "zeros": "all nodata",
        "filled": "all nodata",
        "nan": "all nodata",
        "complex": "SLC",
        "cut": "truncated",
        "text": "not a PNG, TIFF",
        "huge": "over the limit",
        "absent": "no such file",
    }
    for name, cause in causes.items():
        with pytest.raises(InputError, match=rf"\A.*{name}\.tif: .*{cause}.*\Z"):
            open_raster(tmp_path / f"{name}.tif")


def test_a_black_chip_is_an_image():
    assert not whole(np.zeros((9, 9), np.uint8))[0].any()
