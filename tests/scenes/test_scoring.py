"""A scene's score, from each kind of label file."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sar_topo.detection.results import Findings
from sar_topo.detection.scene_scores import score_scene
from sar_topo.detection.sightings import SceneFacts
from sar_topo.files import InputError
from sar_topo.sar.detections import Detections
from sar_topo.sar.metrics import mark_hits

# A hit, its duplicate, a second hit and a false alarm, and one ship missed; all across 180°.
TRUTH = [[0, 0, 10, 10], [50, 0, 60, 10], [90, 0, 99, 10]]
PLACES = [[179.9999, 70.0], [179.9, 70.0], [179.8, 70.0]]
FOUND = Findings(
    np.array([[0, 0, 10, 10], [1, 0, 10, 10], [50, 0, 60, 12], [20, 20, 30, 30]]),
    np.array([0.9, 0.8, 0.7, 0.6]),
    np.zeros(4),
    name="scene.tif",
    facts=SceneFacts(40, 100),
    positions=np.array([[-179.9999, 70], [179.9999, 70], [179.9025, 70], [179.8028, 70]]),
)
BY_HAND = {"true_positives": 2, "false_positives": 2, "misses": 1, "F1": 400 / 7}


def voc(width=100):
    sides = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    objects = "".join(f"<object><bndbox>{sides.format(*box)}</bndbox></object>" for box in TRUTH)
    size = f"<size><width>{width}</width><height>40</height></size>"
    return f"<annotation>{size}{objects}</annotation>"


def coco(*names):
    boxes = [[x, y, u - x, v - y] for x, y, u, v in TRUTH]
    return json.dumps(
        {
            "type": "instances",
            "images": [{"id": n, "file_name": name} for n, name in enumerate(names, 1)],
            "categories": [{"id": 1, "name": "vessel"}],
            "annotations": [{"image_id": len(names), "category_id": 1, "bbox": b} for b in boxes],
        }
    )


def geojson(kind, shapes):
    features = [{"type": "Feature", "geometry": {"type": kind, "coordinates": s}} for s in shapes]
    return json.dumps({"type": "FeatureCollection", "features": features})


SQUARE = 0.002 * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1], [-1, -1]])
FILES = {
    "voc.XML": voc(),
    "one.json": coco("another name.jpg"),
    "two.json": coco("other.tif", "C:\\scenes\\scene.jpg"),
    "points.geojson": geojson("Point", PLACES),
    "with-heights.json": "\ufeff" + geojson("Point", [[*place, 0] for place in PLACES]),
    "multi.geojson": geojson("MultiPoint", [PLACES]),
    "polygons.geojson": geojson("Polygon", [[(SQUARE + place).tolist()] for place in PLACES]),
}


@pytest.mark.parametrize("name", FILES)
def test_every_kind_of_label_gives_the_score_worked_by_hand(name, tmp_path):
    (tmp_path / name).write_text(FILES[name], "utf-8")
    scores = score_scene(FOUND, tmp_path / name)
    assert {key: scores[key] for key in BY_HAND} == pytest.approx(BY_HAND)
    assert scores["VOC_AP50"] == pytest.approx(500 / 9)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(0, 999), st.integers(0, 40), st.integers(0, 40))
def test_hits_are_those_of_the_chip_metric(seed, count, total):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 25, (count + total, 2))
    boxes = np.c_[corners, corners + rng.uniform(8, 14, corners.shape)]
    found = Detections(boxes[:count], rng.random(count), np.zeros(count))
    hits = mark_hits(found, boxes[count:])[found.scores >= 0.3]
    scores = score_scene(found, boxes[count:], 0.3)
    assert (scores["true_positives"], scores["detections"]) == (hits.sum(), len(hits))


def test_no_labels_and_no_detections_are_scored(tmp_path):
    (tmp_path / "none.geojson").write_text(geojson("Point", []))
    (tmp_path / "some.geojson").write_text(geojson("Point", PLACES))
    assert score_scene(FOUND, tmp_path / "none.geojson")["false_positives"] == 4
    assert score_scene(FOUND.select(np.zeros(4, bool)), tmp_path / "some.geojson")["misses"] == 3


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.xml", voc(width=200), "does not fit scene.tif .*200 x 40"),
        ("a.json", coco("a.tif", "b.tif"), "2 images, and 0 of them"),
        ("a.json", "[1, 2]", "0 images"),
        ("a.txt", "0 0.5 0.5 0.1 0.1", "cannot be read as VOC"),
        ("a.geojson", geojson("Point", [[500_000, 5_700_000]]), "use EPSG:4326"),
        ("a.geojson", geojson("LineString", [PLACES]), "neither a point nor a polygon"),
        ("a.geojson", geojson("Polygon", [[PLACES[:1]]]), "cannot be read as GeoJSON"),
    ],
)
def test_wrong_labels_are_named_with_the_cause(name, content, cause, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        score_scene(FOUND, tmp_path / name)


def test_places_need_a_located_scene(tmp_path):
    (tmp_path / "a.geojson").write_text(geojson("Point", PLACES))
    with pytest.raises(InputError, match="has no location"):
        score_scene(Findings.of(FOUND), tmp_path / "a.geojson")
