"""Sentinel-1 products as they are downloaded, unpacked, renamed and broken."""

from zipfile import ZipFile

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

from sar_topo.detection import rasters
from sar_topo.detection.products import is_product, time_in, unpack
from sar_topo.detection.rasters import open_raster
from sar_topo.detection.simulated_scene import SIMULATED_NAME, pack_product, write_scene
from sar_topo.files import InputError


@pytest.fixture(scope="module")
def tiffs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bands")
    return {
        band: write_scene(folder / f"{seed}.tif", 200, 300, 2, seed, coast=False).path
        for seed, band in enumerate(["VV", "VH"])
    }


def test_every_form_of_a_product_reads_alike(tiffs, tmp_path):
    archive = pack_product(tmp_path / "my {scène} #1!.ZIP", tiffs)
    with ZipFile(archive, "a") as opened:
        opened.extractall(tmp_path)
        opened.writestr("__MACOSX/measurement/._s1a-iw-grd-vh.tiff", "")
    safe = tmp_path / f"{SIMULATED_NAME}.SAFE"
    (safe / "manifest.safe").touch()
    forms = [archive, safe, f"{safe}/", safe / "manifest.safe", next(safe.glob("*/*-vh-*"))]
    assert [is_product(form) for form in [*forms, tmp_path]] == [True] * 4 + [False] * 2
    for form in forms:
        with open_raster(form) as raster:
            assert (raster.product, raster.band) == (SIMULATED_NAME, "VH")
            assert (raster.acquired, raster.units) == ("2024-01-01T18:00:00Z", "amplitude")
            assert_array_equal(raster.read(0, 0, 200, 300), tifffile.imread(tiffs["VH"]))
            assert_allclose(raster.location.to_lonlat([225, 100]), [[-12, 46]])


def test_a_band_is_given_or_refused(tiffs, tmp_path):
    dual = pack_product(tmp_path / "dual.zip", tiffs)
    for band in "vv", 1:
        with open_raster(dual, band) as raster:
            assert_array_equal(raster.read(0, 0, 200, 300), tifffile.imread(tiffs["VV"]))
    with open_raster(pack_product(tmp_path / "hh.zip", {"HH": tiffs["VV"]})) as raster:
        assert raster.band == "HH"
    lacking = pack_product(tmp_path / "vh.zip", {"VH": tiffs["VH"]})
    for band, cause in ("VV", "VV image is missing"), (1, "VV image is"), ("HH", "no band 'HH'"):
        with pytest.raises(InputError, match=cause):
            open_raster(lacking, band)


def test_a_hyp3_zip(tmp_path):
    name = "S1A_IW_20180128T161201_DVP_RTC30_G_gpuned_FD6A"
    tifffile.imwrite(tmp_path / "a.tif", np.full((20, 30), 0.25, np.float32))
    with ZipFile(tmp_path / f"{name}.zip", "w") as archive:
        for ending in "VV", "VH", "dem", "ls_map":
            archive.write(tmp_path / "a.tif", f"{name}/{name}_{ending}.tif")
    with open_raster(tmp_path / f"{name}.zip") as raster:
        assert (raster.product, raster.band, raster.read(0, 0, 1, 1)) == (name, "VH", 0.5)


def test_a_time_must_be_one():
    assert time_in("S1A_IW_20221399T000000") is None


def test_broken_zips_get_one_line(tiffs, tmp_path):
    good = pack_product(tmp_path / "good.zip", {"VH": tiffs["VH"]}).read_bytes()
    (tmp_path / "cut.zip").write_bytes(good[: len(good) // 2])
    (tmp_path / "spoilt.zip").write_bytes(good[:30_000] + b"\xff" * 5000 + good[35_000:])
    (tmp_path / "short.tif").write_bytes(tiffs["VH"].read_bytes()[:70_000])
    pack_product(tmp_path / "short.zip", {"VH": tmp_path / "short.tif"})
    (tmp_path / "list.tif").write_text(
        '<VRTDataset rasterXSize="300" rasterYSize="200"><VRTRasterBand band="1" dataType="UInt16">'
        f"<SimpleSource><SourceFilename>{tiffs['VV']}</SourceFilename></SimpleSource>"
        "</VRTRasterBand></VRTDataset>"
    )
    pack_product(tmp_path / "list.zip", {"VH": tmp_path / "list.tif"})
    with ZipFile(tmp_path / "two.zip", "w") as archive:
        for product in "ab":
            archive.write(tiffs["VH"], f"{product}.SAFE/measurement/iw-vh.tiff")
    causes = dict.fromkeys(["cut", "spoilt", "short", "list"], "truncated")
    for name, cause in (causes | {"two": "several scenes", "absent": "no such file"}).items():
        with (
            pytest.raises(InputError, match=rf"\A.*{name}\.zip: .*{cause}.*\Z"),
            open_raster(tmp_path / f"{name}.zip") as raster,
        ):
            raster.read(0, 0, 200, 300)


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("slc/*.SAFE", "SLC"),
        ("slc/*.SAFE/measurement/*", "SLC"),
        ("no-measurement/*.zip", "no pixels"),
        ("dual-pol-metadata/*.SAFE", "no pixels"),
    ],
)
def test_real_products_that_cannot_be_used(real_data, pattern, cause):
    with pytest.raises(InputError, match=cause):
        open_raster(next((real_data / "sentinel1").glob(pattern)))


def test_the_real_anchorage(real_data):
    folder = real_data / "sentinel1/anchorage"
    archive = next(folder.glob("*.zip"))
    targets = np.loadtxt(folder / "bright-targets.csv", delimiter=",", skiprows=1)
    with open_raster(archive) as raster:
        crop = raster.read(4000, 4000, 1000, 1000)
    assert_array_equal(crop, tifffile.imread(folder / "crop-vh.tiff"))
    assert (raster.product, raster.acquired) == (archive.stem, "2022-06-12T17:33:29Z")
    assert_allclose(raster.location.to_pixels(targets[:, 2:4]), targets[:, :2] + 4000, atol=1)


def test_a_zip_is_inflated_once_and_leaves_nothing(tiffs, tmp_path, monkeypatch):
    archive, copies = pack_product(tmp_path / "a.zip", tiffs), []

    def counted(archive, member, target, limit):
        copies.append(target)
        unpack(archive, member, target, limit)

    monkeypatch.setattr(rasters, "unpack", counted)
    with open_raster(archive) as raster:
        assert not copies
        for top in 150, 0, 70:
            assert raster.read(top, 100, 9, 9).all()
    assert [copy.parent.exists() for copy in copies] == [False]
