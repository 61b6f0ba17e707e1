"""Each output, read back by the tools that users have."""

import csv
import json
import os
import tracemalloc
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from pycocotools.coco import COCO

from sar_topo.detection.geojson import bounds
from sar_topo.detection.overview import MAX_SHEET
from sar_topo.detection.results import FORMATS, Findings, check_output, save_findings
from sar_topo.detection.sightings import SceneFacts, cut_thumbnails
from sar_topo.detection.tables import image_ids
from sar_topo.files import InputError
from sar_topo.sar.detections import Detections

BOXES = np.array([[10.123456, 20, 40, 35.7], [1, 2, 8, 9]], np.float32)
FACTS = SceneFacts(50, 70, "S1A_X", "2022-06-12T17:33:29Z", "VH", "power", "linear", 7)


def two(name="000012.jpg", classes=("ship", "boat"), **changes):
    """Two ships on either side of 180 degrees."""
    fields = {"facts": FACTS, "positions": [[179.99, -17], [180.01, -16.5]], "lengths": [310, 70]}
    image = np.zeros((50, 70))
    return Findings(BOXES, [0.9, 0.123456789], [0, 1], classes, image, name, **fields | changes)


def nothing(name=""):
    return Findings.of(Detections([], [], [], name=name))


def amber(path):
    with Image.open(path) as picture:
        red, _, blue = np.asarray(picture.convert("RGB")).astype(int).transpose(2, 0, 1)
    return red > blue + 100


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_sorting_and_selecting_move_every_array():
    thumbnails = np.stack([np.full((64, 64), grey) for grey in (1, 2)])
    found = replace(two(thumbnails=thumbnails), scores=[0.1, 0.8])
    for best in found, found.select(found.scores > 0.5):
        row = best.boxes[0, 0], best.positions[0, 1], best.lengths[0], best.thumbnails[0, 0, 0]
        assert row == (1, -16.5, 70, 2)


@pytest.mark.parametrize(
    "wrong", [{"positions": [[1, 2]]}, {"lengths": [1, np.nan]}, {"thumbnails": np.ones((2, 8, 8))}]
)
def test_arrays_that_disagree_are_refused(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        two(**wrong)


def test_a_long_ship_fits_its_thumbnail():
    image = np.zeros((300, 400))
    image[95:105, 100:300] = 1  # 200 pixels in a square of 250 become 51 in 64
    (thumbnail,) = cut_thumbnails(image, np.array([[100, 95, 300, 105]]))
    assert np.flatnonzero(thumbnail[32] > 127)[[0, -1]].tolist() == [6, 57]


def test_gdal_reads_the_geojson_across_180_degrees(tmp_path):
    from pyogrio.raw import read
    from shapely import from_wkb, get_coordinates

    path = save_findings([two("港.zip"), two().select([1])], tmp_path / "a.GeoJSON")
    about, _, points, columns = read(path, datetime_as_string=True)
    table = dict(zip(about["fields"], (column.tolist() for column in columns), strict=True))
    assert (about["crs"], about["geometry_type"]) == ("EPSG:4326", "Point")
    assert_allclose(get_coordinates(from_wkb(points)), [[179.99, -17], *[[-179.99, -16.5]] * 2])
    assert (table["score"], table["length_m"]) == ([0.9, 0.1235, 0.1235], [310, 70, 70])
    assert table["file"] == ["港.zip", "港.zip", "000012.jpg"]
    assert {name: table[name][0] for name in FACTS.provenance()} == {
        "product": "S1A_X",
        "acquired": "2022-06-12T17:33:29Z",
        "band": "VH",
        "units": "power",
        "scaling": "linear",
        "dropped_on_land": 7,
    }


def test_an_empty_sea_is_an_empty_map_that_says_where_it_looked(tmp_path):
    from pyogrio import read_info

    facts = replace(FACTS, footprint=np.array([[179, 1], [-179, 2], [-179.5, 3]]))
    path = two(facts=facts).select([]).save(tmp_path / "a.geojson")
    assert read_info(path)["features"] == 0
    (scene,) = json.loads(path.read_text())["scenes"]
    assert (scene["bounds"], scene["dropped_on_land"]) == ([179, 1, -179, 3], 7)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(-179, 179), st.integers(1, 170), st.permutations([0, 0.3, 0.5, 1]))
def test_bounds_take_the_short_way_from_any_corner(west, span, steps):
    longitudes = (west + span * np.array(steps) + 180) % 360 - 180
    left, _, right, _ = bounds(np.c_[longitudes, steps])
    assert (left, (right - left) % 360) == (west, span)
    assert abs(right) <= 180


def test_pycocotools_reads_back_exactly_what_was_found(tmp_path):
    path = save_findings([two(), nothing("13.jpg")], tmp_path / "new/a.JSON")
    truth = COCO()
    truth.dataset = {"info": {}, "images": [{"id": 12}, {"id": 13}], "categories": []}
    truth.createIndex()
    rows = truth.loadRes(str(path)).imgToAnns[12]
    corners = [[x, y, x + w, y + h] for x, y, w, h in (row["bbox"] for row in rows)]
    assert_array_equal(corners, BOXES)
    assert_array_equal([row["score"] for row in rows], two().scores)
    assert [(row["file_name"], row["category_id"]) for row in rows] == [
        ("000012.jpg", 0),
        ("000012.jpg", 1),
    ]
    assert len(json.loads(path.read_text())) == 2


def test_different_files_never_share_an_id():
    assert image_ids(["007.jpg", "a.b.png", "².png", "-3.png"]) == [7, "a.b", "²", "-3"]
    clashing = ["7.jpg", "07.jpg", "x/a.png", "y/a.png"]
    assert image_ids(clashing) == clashing
    assert image_ids(["", ""]) == [0, 1]
    with pytest.raises(InputError, match=r"a\.png: 2 images have this name"):
        image_ids(["a.png", "b.png", "a.png"])


def test_the_table_has_places_and_facts_and_leaves_blank_what_it_lacks(tmp_path):
    chip = Findings.of(Detections(BOXES[:1], [0.5], [0]))
    path = save_findings([two(), chip], tmp_path / "a.csv")
    assert path.read_bytes().startswith(b"\xef\xbb\xbffile,")
    _, boat, plain = read_csv(path)
    assert " ".join(boat.values()) == (
        "000012.jpg boat 0.1235 1.0 2.0 8.0 9.0 -179.99 -16.5 70.0"
        " S1A_X 2022-06-12T17:33:29Z VH power linear 7"
    )
    assert [plain[name] for name in ("x1", "longitude", "length_m")] == ["10.1", "", ""]


def test_the_table_keeps_names_as_text(tmp_path):
    formulas = ["=1+1.png", "+a.png", "-a.png", "@a.png", "\t=a.png"]
    plain = ['a,"b";c.png', "港 é.png", "two\nlines.png"]
    names = [*formulas, *plain, "a;=1"]
    many = [two(n, (n, "boat"), facts=replace(FACTS, product=n, band=n)) for n in names]
    rows = read_csv(save_findings(many, tmp_path / "a.csv"))[::2]
    for column in "file", "class", "product", "band":
        assert [row[column] for row in rows] == [f"'{n}" for n in formulas] + plain + ["a;'=1"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["$\\nonsense{$港\udcff.png", "long" * 60])
def test_any_name_saves_quietly_in_every_format_and_again(tmp_path, name):
    found = two(name, (name, "boat"), facts=replace(FACTS, product=name, band=name))
    for suffix, kind in FORMATS.items():
        assert kind.maker(found.save(tmp_path / f"a{suffix}")) == "us"
        assert check_output(tmp_path / f"a{suffix}") is kind
    assert amber(tmp_path / "a.png").any()


def test_a_contact_sheet_has_a_tile_for_each_image(tmp_path):
    opened = plt.get_fignums()
    many = [two(), nothing(), Findings.of(Detections(BOXES, [1, 1], [0, 0]))]
    drawn = amber(save_findings(many, tmp_path / "a.PNG"))
    tiles = [tile.any() for row in np.array_split(drawn, 2) for tile in np.array_split(row, 2, 1)]
    assert tiles == [True, False, True, False]
    assert plt.get_fignums() == opened


def test_a_boat_of_five_pixels_shows_in_its_place_on_a_whole_scene(tmp_path):
    found = Findings(
        [[18_750, 4000, 18_755, 4005]],
        [0.9],
        [0],
        image=np.zeros((160, 250)),
        facts=SceneFacts(16_000, 25_000),
    )
    drawn = amber(found.save(tmp_path / "a.png"))
    rows, columns = np.nonzero(drawn)
    assert np.ptp(rows) >= 10 and np.ptp(columns) >= 10
    assert columns.mean() / drawn.shape[1] == pytest.approx(0.75, abs=0.01)


def test_a_scene_is_framed_where_it_has_data():
    overview = np.zeros((5, 7))
    overview[1:3, 0:4] = 0.2
    figure = replace(two(), image=overview).plot()
    assert (figure.axes[0].get_xlim(), figure.axes[0].get_ylim()) == ((0, 40), (30, 10))
    plt.close(figure)


@pytest.mark.parametrize(
    ("name", "count", "cause"),
    [
        ("a.xlsx", 1, r"\.geojson .*\.csv .*\.html"),
        ("a", 1, "unknown format"),
        ("a.png", MAX_SHEET + 1, f"1 to {MAX_SHEET} images"),
        ("a.png", 0, "not 0"),
        ("a.html", 2001, "1 to 2,000 images"),
        ("folder.json", 1, "is a folder"),
        ("file/a.json", 1, "not a writable folder"),
        ("n" * 300 + ".json", 1, "cannot be written"),
    ],
)
def test_bad_outputs_are_refused_before_and_at_saving(tmp_path, name, count, cause):
    (tmp_path / "folder.json").mkdir()
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=cause):
        check_output(tmp_path / name, count)
    with pytest.raises(InputError, match=cause):
        save_findings([two()] * count, tmp_path / name)
    assert {path.name for path in tmp_path.iterdir()} == {"folder.json", "file"}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("coco.json", b'\xef\xbb\xbf {\r\n "images": [], "annotations": []}'),
        ("coco.json", '{"images": []}'.encode("utf-16")),
        ("list.json", b'[{"id": 1, "label": "ship"}]'),
        ("ships.geojson", b'{"type": "FeatureCollection", "features": []}'),
        ("ships.csv", b"lon;lat\r\n3;51\r\n"),
        ("chip.png", b"\x89PNG\r\n\x1a\n"),
        ("index.html", b"<!doctype html>"),
    ],
)
def test_other_peoples_files_are_not_replaced(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match="would be overwritten"):
        two().save(tmp_path / name)
    assert (tmp_path / name).read_bytes() == content


def test_an_output_with_no_ships_is_replaced(tmp_path):
    for suffix in ".json", ".csv", ".geojson":
        empty = two().select([]).save(tmp_path / f"a{suffix}").stat().st_size
        assert two().save(tmp_path / f"a{suffix}").stat().st_size > empty


def test_a_failure_leaves_the_old_file(tmp_path, monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    path = two().save(tmp_path / "a.geojson")
    old = path.read_bytes()
    with pytest.raises(InputError, match=r"chip\.png: has no location"):
        save_findings([two("other"), nothing("chip.png")], path)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(InputError, match="No space left"):
        two("other").save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [old]


@pytest.mark.parametrize("suffix", [".csv", ".geojson", ".html", ".json"])
def test_writers_hold_one_image_at_a_time(tmp_path, suffix):
    def many():
        for number in range(40):
            yield replace(two(f"{number}.tif"), image=np.zeros((256, 256)))  # 0.5 MB each

    two().save(tmp_path / f"warm{suffix}")
    tracemalloc.start()
    save_findings(many(), tmp_path / f"a{suffix}")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4e6
