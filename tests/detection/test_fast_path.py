"""The compiled detector and the exported file, against the float32 model in torch."""

import json
import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import sar_topo
from sar_topo.cli import main
from sar_topo.detection import finders
from sar_topo.detection.cache import cache_place, read_graph, write_graph
from sar_topo.detection.compiled import Compiled, pack
from sar_topo.detection.int8 import mcem_graph
from sar_topo.detection.streamlining import streamline
from sar_topo.mcem.fusion import fuse
from sar_topo.mcem.model import ABLATIONS, MCEMConfig
from sar_topo.sar.boxes import box_iou
from sar_topo.sar.simulated import write_simulated
from sar_topo.training.predictor import Predictor
from sar_topo.training.weights import find_weights, load_weights, save_weights


@pytest.fixture(scope="module")
def plain():
    return load_weights("mcem-ssdd")


@pytest.fixture(scope="module")
def fast():
    return finders.open_finder("mcem-ssdd", "cpu")


@pytest.fixture(scope="module")
def image():
    return sar_topo.simulate(3, size=(150, 210), ships=3, coast=False).image


def operators(finder):
    return {node.op_type for node in onnx.load_from_string(finder.graph).graph.node}


def assert_same_ships(found, expected):
    assert len(expected) > 0 and len(found) == len(expected)
    assert box_iou(found.boxes, expected.boxes).max(axis=0).min() > 0.85


@pytest.mark.parametrize("config", [*ABLATIONS.values(), MCEMConfig(cpca=True)])
def test_streamlining_changes_no_output(config):
    torch.manual_seed(0)
    model, images = replace(config, width=4).build(2), torch.rand(2, 1, 50, 70)
    with torch.no_grad():
        model(images)  # moves BatchNorm's statistics
        ours, expected = streamline(fuse(model))(images), model.eval()(images)
    torch.testing.assert_close(ours, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize(("seed", "size"), [(0, (97, 333)), (1, (256, 256)), (2, (401, 130))])
def test_the_default_is_int8_and_finds_torchs_ships(plain, fast, seed, size):
    pixels = sar_topo.simulate(seed, size=size, ships=3, coast=False).image
    expected, found = plain(pixels, 0.4), fast(pixels, 0.3)
    overlaps = box_iou(found.boxes, expected.boxes)
    assert "QLinearConv" in operators(fast) and overlaps.max(axis=0).min() > 0.85
    np.testing.assert_allclose(found.scores[overlaps.argmax(axis=0)], expected.scores, atol=0.08)


def test_weights_that_a_user_trains_run_in_int8_too(tmp_path, image):
    data = write_simulated(tmp_path / "chips", train=4, test=1, size=(96, 96))
    run = sar_topo.train("mcem-ssdd", data, out=tmp_path / "run", profile="smoke", progress=False)
    finder = sar_topo.load(run, "cpu").finder
    assert "QLinearConv" in operators(finder)
    assert_same_ships(finder(image, 0.45), load_weights(run)(image, 0.45))


def test_ranges_that_do_not_fit_are_caught_and_floats_are_used(plain, image, tmp_path, caplog):
    narrow = {name: [end / 20 for end in ends] for name, ends in plain.ranges.items()}
    save_weights(replace(plain, ranges=narrow), path := tmp_path / "narrow.safetensors")
    finder = finders.open_finder(path, "cpu")
    assert "QLinearConv" not in operators(finder) and "disagrees with torch" in caplog.text
    np.testing.assert_allclose(finder(image).boxes, plain(image).boxes, atol=0.01)


def test_a_runtime_that_cannot_start_leaves_torchs_answer(plain, image, monkeypatch, caplog):
    def refuse(*_):
        raise ImportError("no runtime for this processor")

    monkeypatch.setattr("sar_topo.detection.cache.import_runtime", refuse)
    found = sar_topo.load("mcem-ssdd", "cpu").detect(image)
    np.testing.assert_allclose(found.boxes, plain(image).boxes, atol=0.01)
    assert "no runtime for this processor" in caplog.text


def test_a_runtime_that_fails_on_an_image_leaves_torchs_answer(plain, fast, image, caplog):
    finder = finders.open_finder("mcem-ssdd", "cpu")
    finder.session = None
    for _ in range(2):
        np.testing.assert_allclose(finder(image).boxes, plain(image).boxes, atol=0.01)
    assert [record.levelno for record in caplog.records] == [logging.WARNING]


def test_a_damaged_cache_is_made_again(image):
    fast = finders.open_finder("mcem-ssdd", "cpu")
    place = cache_place(find_weights("mcem-ssdd"))
    content = bytearray(place.read_bytes())
    content[len(content) // 2] ^= 0xFF
    place.write_bytes(content)
    again = finders.open_finder("mcem-ssdd", "cpu")
    np.testing.assert_array_equal(again(image).scores, fast(image).scores)
    assert read_graph(place) == again.graph


def test_the_cache_follows_the_files_content_and_keeps_the_newest(tmp_path):
    (weights := tmp_path / "weights").write_bytes(b"first")
    before = cache_place(weights)
    weights.write_bytes(b"other")
    assert cache_place(weights) != before
    for number in range(5):
        write_graph(b"graph", tmp_path / "cache" / f"{number}.graph", most=3)
    assert len(list((tmp_path / "cache").iterdir())) == 3
    write_graph(b"graph", weights / "under a file.graph")  # cannot be written, and does no harm
    assert weights.read_bytes() == b"other"


def test_a_graph_keeps_classes_apart(plain):
    torch.manual_seed(0)
    config = MCEMConfig(width=4)
    three = Predictor(config.build(3).eval(), config, ("a", "b", "c"))
    torch.nn.init.normal_(three.model.head.scores.weight, std=3)
    scaled = np.random.default_rng(0).random((64, 90), np.float32)
    found = Compiled(pack(mcem_graph(three.model, {}), three)).find(scaled, 0.1)
    expected = three.find(scaled, 0.1)
    assert len(set(expected.labels)) > 1 and found.classes == three.classes
    np.testing.assert_array_equal(found.labels, expected.labels)
    np.testing.assert_allclose(found.boxes, expected.boxes, atol=0.01)


def test_an_exported_file_gives_torchs_boxes_at_any_size(plain, tmp_path):
    path = tmp_path / "x.onnx"
    assert main(["export", "--model", "mcem-ssdd", "--out", str(path)]) == 0
    onnx.checker.check_model(path)
    assert {opset.domain for opset in onnx.load(path).opset_import} == {""}
    session = onnxruntime.InferenceSession(path)
    scaling = json.loads(session.get_modelmeta().custom_metadata_map["scaling"])
    assert scaling == {"low": plain.scaling.low, "high": plain.scaling.high}
    for size in (64, 64), (131, 300), (333, 97):
        scaled = plain.scaling(sar_topo.simulate(1, size=size, ships=2, coast=False).image)
        feed = {"image": scaled[None, None], "min_score": np.array(0.2, np.float32)}
        for ours, theirs in zip(session.run(None, feed), plain.predict(scaled, 0.2), strict=True):
            assert len(theirs) > 0
            np.testing.assert_allclose(ours, theirs, atol=1e-3)


@pytest.mark.parametrize(
    ("model", "out", "words"),
    [("mcem-ssdd", "x.pt", "must end in .onnx"), ("cfar", "x.onnx", "cfar")],
)
def test_a_wrong_export_gives_one_line_and_no_file(model, out, words, tmp_path, capsys):
    assert main(["export", "--model", model, "--out", str(tmp_path / out)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line and list(Path(tmp_path).iterdir()) == []


def test_the_anchorage_loses_no_ship_to_int8(real_data):
    crop = real_data / "sentinel1" / "anchorage" / "crop-vh.tiff"
    found, expected = (sar_topo.load(device=device).detect(crop) for device in ("cpu", "torch"))
    assert len(expected) >= 16
    assert box_iou(found.boxes, expected.boxes).max(axis=0).min() > 0.7
