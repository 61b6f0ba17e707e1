"""Positions against pyproj and GDAL, on curved grids, in the far north and across 180°."""

import numpy as np
import pytest
import rasterio
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pyproj import Geod
from rasterio import Affine, warp
from rasterio.control import GroundControlPoint

from sar_topo.detection.location import from_control_points
from sar_topo.detection.rasters import open_raster

GEOD = Geod(ellps="WGS84")
SIZE = np.array([25_000, 17_000])
GRID = np.array([(x, y) for y in np.linspace(0, 1, 10) for x in np.linspace(0, 1, 21)]) * SIZE
SHIPS = np.random.default_rng(0).uniform(0, SIZE, (200, 2))


def swath(xy, lon, lat, heading):
    """Fly along a geodesic and look to the right, with a bend of 2 km. Pixels are 10 m."""
    x, y = xy.T
    start = [np.full(len(x), value) for value in (lon, lat, heading)]
    lons, lats, back = GEOD.fwd(*start, 10 * y + 2000 * (2 * x / SIZE[0] - 1) ** 2)
    return np.column_stack(GEOD.fwd(lons, lats, back - 90, 10 * x)[:2])


def apart(a, b):
    return GEOD.inv(*a.T, *b.T)[2]


def located(path, **place):
    with rasterio.open(path, "w", "GTiff", 300, 200, 1, dtype="uint8", **place) as file:
        file.write(np.ones((1, 200, 300), np.uint8))
    with open_raster(path) as raster:
        return raster.location


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.floats(-180, 180), st.floats(-85, 85), st.floats(0, 360), st.booleans())
@example(179.5, 80, 350, False)
@example(179, -17, 0, True)
@example(0, 89.3, 300, False)
def test_control_points_give_places_within_a_pixel(lon, lat, heading, scattered):
    rng = np.random.default_rng(0)
    pixels = rng.permutation(GRID + scattered * rng.uniform(-300, 300, GRID.shape))
    location = from_control_points(pixels, swath(pixels, lon, lat, heading))
    found, true = location.to_lonlat(SHIPS), swath(SHIPS, lon, lat, heading)
    assert apart(found, true).max() < 2
    assert np.abs(found[:, 0]).max() <= 180
    assert_allclose(location.to_pixels(true), SHIPS, atol=0.2)
    assert_allclose(location.metres(SHIPS[1:], SHIPS[:-1]), apart(true[1:], true[:-1]), atol=2)
    assert location.to_lonlat([]).shape == location.to_pixels([]).shape == (0, 2)  # an empty sea


@pytest.mark.parametrize("crs", ["EPSG:4326", rasterio.CRS()])
def test_a_tiff_with_control_points_across_180(tmp_path, crs):
    shrink, places = SIZE / [300, 200], swath(GRID, 179, 70, 10)
    points = np.hstack([GRID / shrink, places])
    gcps = [GroundControlPoint(y, x, lon, lat) for x, y, lon, lat in points]
    found = located(tmp_path / "a.tif", gcps=gcps, crs=crs).to_lonlat(SHIPS / shrink)
    assert apart(found, swath(SHIPS, 179, 70, 10)).max() < 2
    assert found[:, 0].min() < -179 < 179 < found[:, 0].max()


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        ("EPSG:32660", Affine(100, 0, 660_000, 0, -100, 6_000_000)),
        ("EPSG:3413", Affine(30, 20, -600_000, 20, -30, 600_000)),
        ("EPSG:4326", Affine(0.01, 0, 179, 0, -0.01, -16)),
        ("EPSG:3035", Affine(10, 0, 3_900_000, 0, -10, 3_200_000)),  # its axes are north, east
    ],
)
def test_a_projection_agrees_with_gdal(tmp_path, crs, transform):
    location = located(tmp_path / "a.tif", crs=crs, transform=transform)
    xy = SHIPS / SIZE * [300, 200]
    mapped = rasterio.transform.xy(transform, xy[:, 1], xy[:, 0], offset="ul")
    found = location.to_lonlat(xy)
    assert apart(found, np.transpose(warp.transform(crs, "EPSG:4326", *mapped))).max() < 0.01
    assert np.abs(found[:, 0]).max() <= 180
    assert_allclose(location.to_pixels(found), xy, atol=1e-3)
    assert location.to_lonlat([]).shape == location.to_pixels([]).shape == (0, 2)
    assert location.metres([], []).shape == (0,)


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize(
    "place",
    [
        {"transform": Affine.translation(40, 40)},
        {"transform": Affine.translation(4, 4), "crs": "EPSG:4326"},
        {"crs": "EPSG:32631"},
        {"transform": Affine(10, 0, 5e5, 0, -10, 5e6)},
        {"transform": Affine(10, 0, 5e5, 0, -10, 5e6), "crs": "EPSG:4326"},
        {"gcps": [GroundControlPoint(n, n, n, n) for n in range(4)], "crs": "EPSG:4326"},
    ],
)
def test_what_is_no_location(tmp_path, place):
    assert located(tmp_path / "a.tif", **place) is None


def test_real_grids_are_met_and_agree_with_gdals_spline_at_sea(real_data):
    for path in real_data.glob("sentinel1/shrunken/**/*.tiff"):
        with rasterio.open(path) as file, open_raster(path) as raster:
            gcps = file.gcps[0]
        points = np.array([(p.col, p.row, p.x, p.y) for p in gcps])
        assert apart(raster.location.to_lonlat(points[:, :2]), points[:, 2:]).max() < 0.01
        assert_allclose(raster.location.to_pixels(points[:, 2:]), points[:, :2], atol=1e-3)
        if "seychelles" in path.name:
            xy = SHIPS / SIZE * [raster.width, raster.height]
            with rasterio.transform.GCPTransformer(gcps, tps=True) as spline:
                theirs = np.transpose(spline.xy(xy[:, 1], xy[:, 0], offset="ul"))
            assert np.median(apart(raster.location.to_lonlat(xy), theirs)) < 3
