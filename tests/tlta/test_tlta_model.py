"""The whole detector: its configurations, its contract, awkward inputs and its size."""

import json
import subprocess
import sys
from dataclasses import asdict, replace

import numpy as np
import pytest
import timm
import torch
from torch.testing import assert_close

import sar_topo
from sar_topo.files import InputError
from sar_topo.sar.datasets import open_dataset
from sar_topo.sar.images import Scaling
from sar_topo.sar.metrics import mark_hits, score
from sar_topo.sar.simulated import write_simulated
from sar_topo.sar.simulator import simulate
from sar_topo.tlta import model as model_module
from sar_topo.tlta.config import ABLATIONS, CONFIGS, SMALL, TLTAConfig
from sar_topo.tlta.denoising import add_noise
from sar_topo.training.batches import Pool, View
from sar_topo.training.models import MODELS
from sar_topo.training.predictor import Predictor
from sar_topo.training.recipes import RECIPES
from sar_topo.training.trainer import Trainer
from sar_topo.training.weights import load_weights, save_weights

TINY = replace(SMALL, widths=(32,) * 4, depths=(2, 1, 1, 1), query_width=32, region_side=3)
ROWS = {"full": TINY} | {row: replace(TINY, **changes) for row, changes in ABLATIONS.items()}


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def batch(ships=(3, 1), size=(64, 96)):
    chips = [simulate(seed, size, count, False, length=20) for seed, count in enumerate(ships)]
    images = torch.stack([torch.from_numpy(Scaling()(chip.image))[None] for chip in chips])
    boxes = [torch.from_numpy(chip.boxes) for chip in chips]
    return images, [{"boxes": b, "labels": torch.zeros(len(b)).long()} for b in boxes]


def stirred(config, classes=1):
    """A model with no weight left at zero, and scores on both sides of one half."""
    model = config.build(classes)
    with torch.no_grad():
        for parameter in model.parameters():
            if not parameter.any():
                parameter.normal_(std=0.05)
        model.proposer.ppn.scores.weight.mul_(4)
        logits = model(batch()[0])[1][0].logits.amax(2)
        model.proposer.ppn.scores.bias.sub_(logits[:, 8].mean())
    return model


def check_output(found, classes=1):
    for one in found:
        boxes, scores, labels = one["boxes"], one["scores"], one["labels"]
        assert boxes.shape == (len(scores), 4) and boxes.isfinite().all()
        assert (boxes[:, 2:] >= boxes[:, :2]).all() and (scores.diff() <= 0).all()
        assert ((scores >= 0) & (scores <= 1)).all() and ((labels >= 0) & (labels < classes)).all()


@pytest.mark.parametrize("row", ROWS)
def test_every_parameter_gets_a_gradient(row):
    model = stirred(ROWS[row])
    sum(model.loss(*batch()).values()).backward()
    assert [n for n, p in model.named_parameters() if p.grad is None or not p.grad.any()] == []
    assert all(p.grad.isfinite().all() for p in model.parameters())


def test_no_two_rows_are_the_same_model():
    shapes = [
        tuple((name, p.shape) for name, p in config.build().named_parameters())
        for config in ROWS.values()
    ]
    assert len(set(shapes)) == len(ROWS) - 1
    plain, control = stirred(TINY).eval(), ROWS["shuffled"].build().eval()
    control.load_state_dict(plain.state_dict())  # the control alone has the full model's weights
    assert sum(getattr(module, "shuffled", False) for module in control.modules()) == 1 + 4 + 1
    images, _ = batch()
    assert not torch.allclose(plain(images)[0].logits, control(images)[0].logits, atol=1e-4)


def test_no_module_gives_all_vertices_the_same_output():
    model, spreads = stirred(TINY), {}
    vertex_axis = {"FAHGC": 2, "SoftHGCB": 1, "VLFSA": 1, "ELFSA": 1, "Embed": 1, "Layer": 1}
    vertex_axis |= {"HGCB": 0, "SpectralConv": 0, "SpatialConv": 0, "ProposalLevel": 1}

    def note(module, _, output):
        kind = type(module).__name__
        spread = output.std(vertex_axis[kind]).mean() / output.abs().mean()
        spreads[kind] = min(spread.item(), spreads.get(kind, 9))

    for module in model.modules():
        if type(module).__name__ in vertex_axis:
            module.register_forward_hook(note)
    model(batch(ships=(3,))[0])
    assert spreads.keys() == vertex_axis.keys() and min(spreads.values()) > 0.01


@pytest.mark.parametrize("row", ["full", "shuffled"])
@torch.no_grad()
def test_evaluation_depends_on_neither_labels_nor_the_rest_of_the_batch(row):
    model, (images, targets) = stirred(ROWS[row]).eval(), batch()
    close = {"atol": 2e-3, "rtol": 1e-3}
    together = model.predict(images, 0.01)
    assert all(len(found["boxes"]) > 5 for found in together)
    for image, found in zip(images, together, strict=True):
        assert_close(model.predict(image[None], 0.01)[0], found, **close)
    plain = model(images)[1][-1]
    for labels in (targets, targets[::-1]):
        told = model(images, add_noise(labels, 2))[1][-1]
        assert_close([x[:, : plain.boxes.shape[1]] for x in told], list(plain), **close)


@pytest.mark.parametrize(
    "case", ["black", "white", "no ship", "one superpixel", "no positive", "no negative", "mute"]
)
def test_awkward_batches_give_finite_losses_and_valid_output(case):
    model = stirred(replace(TINY, segment_size=256) if case == "one superpixel" else TINY)
    images, targets = batch((0, 0) if case == "no ship" else (3, 0))
    if case in ("black", "white"):
        images = torch.full_like(images, case == "white")
    if bias := {"no positive": -6, "no negative": 30, "mute": -60}.get(case):
        model.proposer.ppn.scores.bias.data.fill_(bias)
        assert ((model(images)[1][0].logits > 0) == (bias > 0)).all()
    if case == "one superpixel":
        assert model.proposer.stem.superpixels.structure(images).hypergraph.num_vertices == 2
    loss = sum(model.loss(images, targets).values())
    loss.backward()
    assert loss.isfinite() and all(p.grad.isfinite().all() for p in model.parameters())
    check_output(model.eval().predict(images, 0.0))


@pytest.mark.parametrize("size", [(1, 1), (33, 70), (7, 300)])
def test_any_size_and_several_classes(size):
    found = stirred(TINY, classes=3).eval().predict(torch.rand(2, 1, *size), 0.001)
    assert len(found) == 2 and len(found[0]["boxes"])
    check_output(found, classes=3)


def test_an_untrained_decoder_changes_no_detection():
    model, (images, _) = TINY.build().eval(), batch()
    found = model.predict(images, 0.001)
    assert len(found[0]["boxes"])
    assert_close(found, model.proposer.predict(images, 0.001))


def test_mixed_precision_leaves_boxes_in_float32():
    model, (images, targets) = stirred(TINY), batch()
    with torch.autocast("cpu", torch.bfloat16):
        terms, (found, _) = model.loss(images, targets), model.predict(images, 0.01)
    assert all(term.dtype == torch.float32 and term.isfinite() for term in terms.values())
    assert found["boxes"].dtype == torch.float32


def test_diverged_weights_give_a_loss_that_the_trainer_can_refuse():
    model = stirred(TINY)
    model.proposer.backbone.position_gain.data.fill_(torch.nan)
    assert sum(model.loss(*batch()).values()).isnan()


def test_configurations_survive_json():
    for config in CONFIGS.values():
        again = TLTAConfig(**json.loads(json.dumps(asdict(config))))
        assert again == config and hash(again) == hash(config)
    assert len(set(CONFIGS.values())) == len(CONFIGS)


@pytest.mark.parametrize(
    "change",
    [
        {"pathways": 3},
        {"fusion": "sum"},
        {"widths": (32, 64)},
        {"query_width": 50},
        {"depths": (2, 2, 10**6, 2)},
        {"queries": 0.5},
        {"imagenet": True},
    ],
)
def test_a_configuration_that_cannot_be_built_is_named(change):
    with pytest.raises(ValueError, match=f"(?i){next(iter(change))}"):
        replace(SMALL, **change)


def test_the_configuration_loads_neither_timm_nor_torch():
    program = "import sys, sar_topo.tlta.config; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"timm", "torch"} & set(loaded)


@pytest.mark.parametrize(
    ("name", "millions"), [("tlta-base", 38), ("tlta-i", 43), ("tlta-if", 48), ("tlta", 55)]
)
def test_each_step_is_within_a_tenth_of_table_9(name, millions):
    with torch.device("meta"):
        count = sum(p.numel() for p in CONFIGS[name].build().parameters())
    assert count / 1e6 == pytest.approx(millions, rel=0.1)


def test_imagenet_weights_fit_and_a_failed_download_is_one_line(monkeypatch):
    create = timm.create_model
    with torch.device("meta"):
        model = CONFIGS["tlta-imagenet"].build()
        theirs = create("swin_tiny_patch4_window7_224").layers.state_dict()
    ours = model.proposer.backbone.stages.state_dict()
    assert {k: t.shape for k, t in ours.items()} == {k: t.shape for k, t in theirs.items()}

    def offline(*_, **__):
        raise OSError("no\nnetwork")

    monkeypatch.setattr(timm, "create_model", offline)
    with pytest.raises(InputError, match=r"swin_tiny.*\(no network\)"):
        model.loss(*batch())


def test_imagenet_is_fetched_once_for_a_fresh_model_and_never_for_a_loaded_one(
    monkeypatch, tmp_path
):
    fetched = []
    monkeypatch.setattr(model_module, "load_imagenet", fetched.append)
    monkeypatch.setattr("sar_topo.tlta.architecture._check", lambda _: None)  # to allow a tiny one
    monkeypatch.setitem(MODELS, "tiny", TINY)
    config = replace(TINY, imagenet=True)
    model = config.build()
    save_weights(Predictor(model, config), tmp_path / "w.safetensors")
    loaded = load_weights(tmp_path / "w.safetensors")
    loaded.model.loss(*batch())
    assert loaded.config == config and fetched == []
    model.loss(*batch())
    model.loss(*batch())
    assert fetched == [model.proposer.backbone]


def test_it_trains_loads_and_detects_like_any_model(monkeypatch, tmp_path):
    monkeypatch.setitem(MODELS, "TLTAConfig", TINY)
    data = write_simulated(tmp_path / "data", train=8, test=1, size=(64, 96))
    run = sar_topo.train(
        TINY, data, out=tmp_path / "run", epochs=1, profile="smoke", progress=False
    )
    assert len(sar_topo.load(run).detect(simulate(0, (50, 70), 1).image, min_score=0.001).boxes)


@pytest.mark.slow
def test_the_small_model_overfits_eight_chips(tmp_path):
    samples = open_dataset(write_simulated(tmp_path, train=12, size=(96, 128))).split("train")[:8]
    recipe = replace(RECIPES["laptop"], view=View("whole", 128, 4), closing=0.0, warmup=0.05)
    trainer = Trainer(SMALL.build(), Pool(samples, Scaling()), recipe, torch.device("cpu"))
    for step in range(250):
        trainer.step(step / 250)
    found = [Predictor(trainer.average, SMALL)(sample.read(), 0.001) for sample in samples]
    metrics = score(samples, found, 0.5)
    assert len(samples) == 8 and metrics["AP50"] > 95 and metrics["AP"] > 75


@pytest.mark.slow
def test_the_paper_sized_model_takes_a_step_at_800_pixels(tmp_path):
    samples = open_dataset(write_simulated(tmp_path, train=8)).split("train")
    recipe = replace(RECIPES["paper"], view=View("whole", 800, 1), size=800)
    model = CONFIGS["tlta"].build()
    before = model.proposer.stem.stem[0].weight.detach().clone()
    terms = Trainer(model, Pool(samples, Scaling()), recipe, torch.device("cpu")).step(0.1)
    assert terms["denoise_l1"] > 0 and not torch.equal(before, model.proposer.stem.stem[0].weight)


def test_trained_feature_levels_tell_cells_apart():
    """Random weights cannot show a collapse that only training brings about."""
    predictor, messages = load_weights("tlta-small-ssdd"), []
    for level in predictor.model.proposer.backbone.after:
        level.spread.register_forward_hook(lambda _, __, output: messages.append(output))
    predictor(simulate(3, size=(224, 320), ships=6, coast=True).image)
    spreads = [message.std(1).mean() / message.mean() for message in messages]
    assert len(spreads) == 4 and min(spreads) > 0.02


def test_a_small_chip_can_give_more_boxes_than_a_training_canvas_has_queries():
    pixels = np.random.default_rng(0).rayleigh(20, (256, 256))
    corners = [(x, y) for x in range(8, 256, 32) for y in range(12, 256, 32)]
    for x, y in corners:
        pixels[y : y + 6, x : x + 14] = 900
    ships = np.array([[x, y, x + 14, y + 6] for x, y in corners])
    assert mark_hits(load_weights("tlta-small-ssdd")(pixels, 0.01), ships).sum() > 48
