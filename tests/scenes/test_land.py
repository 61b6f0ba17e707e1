"""What counts as inland, by the world mask and by a user's polygons."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import shapely
from numpy.testing import assert_array_equal
from pyogrio import raw
from pyproj import Transformer

from sar_topo.detection.land import open_land
from sar_topo.detection.location import from_control_points, from_transform
from sar_topo.files import InputError


def raster(transform, crs, size=(1000, 1500)):
    location = from_transform(transform, crs, size)
    return SimpleNamespace(location=location, height=size[0], width=size[1], product="scene")


PORT = raster([10, 0, 500_000, 0, -10, 5_700_000], 32631)
DOCK = shapely.box(505_000, 5_694_950, 508_000, 5_695_100)  # 150 m wide
TOWN = shapely.box(505_000, 5_600_000, 600_000, 5_800_000) - DOCK
HALVES = [TOWN & shapely.box(x, 0, x + 510_000, 1e7) for x in (0, 510_000)]


def test_the_world_mask_keeps_berths_and_drops_towns():
    benelux = raster([20, 0, 480_000, 0, -20, 5_780_000], 32631, (6000, 7000))
    land = open_land(benelux)
    kept = [(2.8, 51.6), (4.0, 51.965), (4.13, 51.945), (3.19, 51.345), (3.82, 51.35)]
    dropped = [(3.22, 51.2), (4.36, 52.01), (4.66, 51.55)]
    found = land.inland(benelux.location.to_pixels(kept + dropped))
    assert_array_equal(found, [False] * len(kept) + [True] * len(dropped))
    assert land.covers(5500, 6500, 1024, 1024)  # it hangs over the corner
    assert not land.covers(0, 0, 6000, 7000)


def test_the_world_mask_across_180():
    wrangel = raster([0.002, 0, 178, 0, -0.001, 71.7], 4326, (1200, 2500))
    places = [(179.999, 71.2), (-180, 71.2), (-179, 71.25), (180, 70.6)]
    assert_array_equal(open_land(wrangel).inland(wrangel.location.to_pixels(places)), [1, 1, 1, 0])


@pytest.mark.parametrize("suffix", ["geojson", "shp", "gpkg"])
@pytest.mark.parametrize("epsg", [4326, 32631, 3857])
def test_polygons_as_gdal_writes_them(tmp_path, suffix, epsg):
    change = Transformer.from_crs(32631, epsg, always_xy=True).transform
    shapes = shapely.transform(shapely.segmentize(HALVES, 500), change, interleaved=False)
    path = tmp_path / f"côte #1.{suffix}"
    raw.write(path, shapely.to_wkb(shapes), [], [], geometry_type="Polygon", crs=f"EPSG:{epsg}")
    land = open_land(PORT, path)
    points = {
        (100, 100): False,
        (503, 100): False,  # 30 m ashore
        (507, 100): True,
        (700, 497): False,  # in the dock
        (1000, 300): True,  # on the join
        (1499.9, 999.9): True,
    }
    assert_array_equal(land.inland(list(points)), list(points.values()))
    assert land.covers(-50, 900, 400, 900)
    assert not land.covers(300, 600, 400, 400)  # the dock runs into it


def test_polygons_across_180_on_control_points(tmp_path):
    xy = np.array([(x, y) for x in (0, 750, 1500) for y in (0, 1000)])
    location = from_control_points(xy, [179.925, -17] + xy * [1e-4, -1e-4])
    scene = SimpleNamespace(location=location, height=1000, width=1500)
    parts = [(179.98, -18, 180, -16), (-180, -18, -179.96, -16), (-10, -60, 60, 60)]
    island = shapely.MultiPolygon([shapely.box(*part) for part in parts])
    (tmp_path / "a.json").write_text(shapely.to_geojson(island), "utf-16")
    found = open_land(scene, tmp_path / "a.json").inland([(x, 500) for x in (500, 750, 1100, 1200)])
    assert_array_equal(found, [False, True, True, False])


def test_polygons_that_are_twisted_far_away_or_absent(tmp_path):
    path = tmp_path / "a.geojson"
    bow_tie = shapely.Polygon([(2, 50), (4, 53), (4, 50), (2, 53)])
    features = [{"geometry": None}, {"geometry": shapely.Point(3, 51).__geo_interface__}]
    for polygon, inland in (bow_tie, True), (shapely.box(100, 0, 101, 1), False):
        path.write_text(
            json.dumps({"features": [*features, {"geometry": polygon.__geo_interface__}]})
        )
        assert open_land(PORT, path).inland([1400, 100]) == [inland]
    path.write_text('{"type": "FeatureCollection", "features": []}')
    assert not open_land(PORT, path).covers(0, 0, 9, 9)


def test_no_location_or_no_mask_means_no_land():
    chip = SimpleNamespace(location=None, height=9, width=9, product="chip")
    for land in open_land(chip), open_land(PORT, False):
        assert_array_equal(land.inland([[1, 2], [3, 4]]), [False, False])
        assert not land.covers(0, 0, 5, 5)
    with pytest.raises(InputError, match="chip: has no location"):
        open_land(chip, "land.geojson")


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.geojson", "{", "damaged"),
        ("a.geojson", "[1]", "damaged"),
        ("a.geojson", shapely.to_geojson(TOWN), "not in longitude and latitude"),
        ("a.geojson", shapely.to_geojson(shapely.LineString([(0, 0), (1, 1)])), "no polygons"),
        ("a.gpkg", "no database", "damaged"),
        ("a.shp", "", r"needs a\.prj"),
        ("a.kml", "", "must be a .geojson"),
    ],
)
def test_bad_polygons_get_one_line(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=rf"\A.*{name}: .*{cause}.*\Z"):
        open_land(PORT, tmp_path / name)
