"""torchvision's detectors through our loop, and each paper's own recipe."""

from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

import sar_topo
from sar_topo.sar.simulated import write_simulated
from sar_topo.training.models import MODELS
from sar_topo.training.recipes import PAPER, RECIPES, fast_recipe, make_optimisers, recipe_for
from sar_topo.training.weights import load_weights

SMALL = ["faster-rcnn-small", "fcos-small"]


@pytest.mark.parametrize("name", SMALL)
def test_a_baseline_trains_loads_and_detects(name, tmp_path):
    chips = write_simulated(tmp_path / "chips", 3, 1, size=(96, 96))
    recipe = replace(fast_recipe(1, 2, size=64), muon_rate=None)
    run = sar_topo.train(name, chips, out=tmp_path / "run", recipe=recipe, progress=False)
    assert load_weights(run).config == MODELS[name]
    found = sar_topo.load(run).detect(sar_topo.simulate(0, size=(70, 101)).image, 0.001)
    assert len(found) and set(found.labels) == {0} and (found.boxes <= [101, 70] * 2).all()


@pytest.mark.parametrize("name", SMALL)
def test_bfloat16_rounds_no_anchor(name):
    """With the last layers' weights at zero, nothing that bfloat16 computes reaches a box."""
    torch.manual_seed(0)
    model, images = MODELS[name].build(2).eval(), torch.rand(1, 1, 32, 1100)
    for layer, weight in model.named_parameters():
        if any(word in layer for word in ("bbox_", "cls_logits", "cls_score")):
            torch.nn.init.constant_(weight, 0.0 if weight.ndim > 1 else 0.375)
    with torch.no_grad():
        exact = model.predict(images, 0.01)
        with torch.autocast("cpu", torch.bfloat16):
            assert_close(model.predict(images, 0.01), exact)
    assert exact[0]["boxes"].max() > 300


@pytest.mark.parametrize(("name", "millions"), [("faster-rcnn", 41), ("fcos", 31)])
def test_the_large_forms_have_resnet_50s_size(name, millions):
    with torch.device("meta"):
        model = MODELS[name].build(1)
    assert round(sum(weight.numel() for weight in model.parameters()) / 1e6) == millions


@pytest.mark.parametrize(
    ("data", "size", "batch"), [("ssdd", 800, 4), ("HRSID_JPG", 1024, 2), ("mine", 800, 4)]
)
def test_tlta_gets_its_papers_sizes(data, size, batch):
    recipe = recipe_for("paper", MODELS["tlta-base"], data)
    shown = {(v.layout, v.size, v.batch) for p in (0, 0.99) for v in recipe.views_at(p)}
    assert shown == {("whole", size, batch)} and (recipe.size, recipe.epochs) == (size, 320)
    assert recipe_for("paper", MODELS["mcem"], data) == PAPER
    assert recipe_for("gpu", MODELS["tlta"], data) == RECIPES["gpu"]


def test_tltas_first_update_by_hand():
    layer = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.constant_(layer.weight, 2.0)
    layer.weight.grad = torch.ones(1, 1)
    (optimiser,) = make_optimisers(layer, recipe_for("paper", MODELS["tlta"]))
    optimiser.step()
    assert layer.weight.item() == pytest.approx(2 - 0.04 * (1 + 0.99) * (1 + 0.005 * 2))
