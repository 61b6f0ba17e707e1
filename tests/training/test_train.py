"""Whole runs: resuming, refusing, failing, and fine-tuning."""

import json
import subprocess
import sys
import time
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

import sar_topo
from sar_topo.files import InputError
from sar_topo.mcem.model import MCEM, MCEMConfig
from sar_topo.sar.simulated import write_simulated
from sar_topo.training.batches import View
from sar_topo.training.loop import STRETCHES
from sar_topo.training.recipes import PAPER, RECIPES
from sar_topo.training.runs import RunBusy
from sar_topo.training.trainer import Trainer
from sar_topo.training.weights import load_weights

NARROW = MCEMConfig(width=4)


@pytest.fixture(scope="module")
def chips(tmp_path_factory):
    return write_simulated(tmp_path_factory.mktemp("data") / "chips", 9, 2, size=(96, 128))


def train(chips, out, model=NARROW, **changes):
    options = {"epochs": 1, "profile": "smoke", "progress": False, "device": "cpu"} | changes
    return sar_topo.train(model, chips, out=out, **options)


def weights(run):
    return load_file(run.folder / "weights.safetensors")


@pytest.fixture(scope="module")
def straight(chips, tmp_path_factory):
    return train(chips, tmp_path_factory.mktemp("runs") / "straight", epochs=4)


def test_a_killed_run_resumes_to_equal_weights(chips, straight, tmp_path):
    """The child checkpoints after two epochs, and is killed while it writes the next checkpoint."""
    program = f"""
import itertools, pathlib, time, torch, sar_topo
from sar_topo.mcem.model import MCEMConfig
time.monotonic = itertools.count(step=100.0).__next__  # every step is due a checkpoint
torch.set_num_threads({torch.get_num_threads()})
save = torch.save
def stall(state, file):
    if state["canvases"] <= 16:
        return save(state, file)
    file.write(b"half a checkpoint")
    print("now", flush=True)
    time.sleep(600)
torch.save = stall
sar_topo.train(MCEMConfig(width=4), {str(chips)!r}, out={str(tmp_path)!r}, epochs=4,
               profile="smoke", progress=False, device="cpu")
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as child:
        try:
            assert child.stdout.readline().strip() == b"now"
            with pytest.raises(RunBusy, match="another process"):
                train(chips, tmp_path, epochs=4)
        finally:
            child.kill()
    assert torch.load(tmp_path / "checkpoint.pt")["canvases"] == 16
    resumed = train(chips, tmp_path, epochs=4)
    torch.testing.assert_close(weights(resumed), weights(straight), rtol=0, atol=0)
    assert resumed.record["curves"]["loss"] == straight.record["curves"]["loss"]
    assert not list(tmp_path.glob(".partial*"))


def test_a_paused_run_keeps_its_plan_and_its_weights(chips, straight, tmp_path, monkeypatch):
    """It also takes a GPU's long stretches, which must change nothing."""
    monkeypatch.setitem(STRETCHES, "cpu", 4)
    for steps, finished in (4, False), (8, False), (9, True):
        run = train(chips, tmp_path, epochs=4, stop_after=0)
        assert (torch.load(tmp_path / "checkpoint.pt")["steps"], run.finished) == (steps, finished)
    assert (tmp_path / "plan.json").read_text() == (straight.folder / "plan.json").read_text()
    torch.testing.assert_close(weights(run), weights(straight), rtol=0, atol=0)


@pytest.mark.parametrize("lost", ["record.json", "weights.safetensors"])
def test_a_spent_run_restores_a_lost_result_without_training(chips, tmp_path, monkeypatch, lost):
    first = weights(train(chips, tmp_path))
    (tmp_path / lost).unlink()
    monkeypatch.delattr(Trainer, "step")
    torch.testing.assert_close(weights(train(chips, tmp_path)), first, rtol=0, atol=0)


def test_the_record_describes_the_run_and_names_no_path(chips, straight):
    record = straight.record
    assert record["spent"]["steps"] == 9  # 32 canvases: six steps of 4, then 4, 2 and 4
    assert (record["data"]["train"]["images"], record["data"]["val"]["images"]) == (8, 1)
    assert record["metrics"]["val"]["threshold"] == load_weights(straight).threshold
    assert chips.parent.name not in json.dumps(record)
    assert (straight.folder / "curves.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("change", "word"),
    [
        ({"seed": 1}, "seed"),
        ({"epochs": 5}, "budget"),
        ({"profile": "laptop"}, "recipe"),
        ({"model": replace(NARROW, dhm=False)}, "model"),
    ],
)
def test_another_plan_never_overwrites_a_run(chips, straight, change, word):
    before = {file: file.read_bytes() for file in straight.folder.iterdir()}
    with pytest.raises(InputError, match=f"differs in {word}"):
        train(chips, straight.folder, **{"epochs": 4} | change)
    assert {file: file.read_bytes() for file in straight.folder.iterdir()} == before


def test_other_data_never_overwrites_a_run(straight, tmp_path):
    other = write_simulated(tmp_path / "chips", 9, 2, seed=1, size=(96, 128))
    with pytest.raises(InputError, match="differs in data"):
        train(other, straight.folder, epochs=4)


def test_a_folder_of_other_files_is_left_alone(chips, tmp_path):
    (tmp_path / "thesis.txt").write_text("chapter one")
    with pytest.raises(InputError, match="is not a run"):
        train(chips, tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["thesis.txt"]


def test_runs_with_no_folder_are_named_after_their_plans(chips, tmp_path, monkeypatch):
    monkeypatch.setenv("SAR_TOPO_RUNS", str(tmp_path))
    first, again, other = (train(chips, None, epochs=0.5, seed=seed) for seed in (0, 0, 1))
    assert first == again != other
    assert sorted(tmp_path.iterdir()) == sorted([first.folder, other.folder])


def test_a_loss_that_is_not_finite_keeps_the_last_good_checkpoint(chips, tmp_path, monkeypatch):
    factors, loss = iter([1.0, torch.nan]), MCEM.loss

    def failing(self, images, targets):
        factor = next(factors)
        return {name: term * factor for name, term in loss(self, images, targets).items()}

    monkeypatch.setattr(MCEM, "loss", failing)
    with pytest.raises(FloatingPointError, match="step 2"):
        train(chips, tmp_path)
    state = torch.load(tmp_path / "checkpoint.pt")
    assert state["steps"] == 1
    assert all(tensor.isfinite().all() for tensor in state["model"].values())
    assert not (tmp_path / "record.json").exists()


def test_a_gradient_that_is_not_finite_is_found_inside_a_stretch(chips, tmp_path, monkeypatch):
    offsets, loss = iter([1.0] * 4 + [0.0, 1.0]), MCEM.loss

    def steep(self, images, targets):  # a square root is finite at 0, and its slope is not
        zero = 0 * self.backbone.stem.norm.bias.sum()
        return loss(self, images, targets) | {"root": (zero + next(offsets)).sqrt()}

    monkeypatch.setattr(MCEM, "loss", steep)
    monkeypatch.setitem(STRETCHES, "cpu", 3)
    with pytest.raises(FloatingPointError, match="step 5"):
        train(chips, tmp_path, epochs=4)
    assert torch.load(tmp_path / "checkpoint.pt")["steps"] == 3


@pytest.mark.parametrize("damage", ["cut", "flip", "empty"])
def test_a_damaged_checkpoint_is_named(chips, tmp_path, damage):
    train(chips, tmp_path, epochs=0.5)
    (tmp_path / "record.json").unlink()
    content = bytearray((tmp_path / "checkpoint.pt").read_bytes())
    middle = len(content) // 2
    content[middle : middle + 999] = bytes(255 - byte for byte in content[middle : middle + 999])
    (tmp_path / "checkpoint.pt").write_bytes(content[: {"cut": middle, "empty": 0}.get(damage)])
    with pytest.raises(InputError, match=r"checkpoint\.pt: is damaged"):
        train(chips, tmp_path, epochs=0.5)


def test_training_carries_on_with_no_detections(chips, tmp_path, monkeypatch):
    predict = MCEM.predict
    monkeypatch.setattr(MCEM, "predict", lambda self, images, _: predict(self, images, 2.0))
    scores = train(chips, tmp_path).record["metrics"]["val"]
    assert (scores["AP"], scores["recall"], scores["threshold"]) == (0, 0, 0.5)


def test_a_budget_in_minutes_follows_the_clock(chips, tmp_path, monkeypatch):
    clock, step, seen = [0.0], Trainer.step, []

    def slow(self, progress):
        clock[0] += 15
        seen.append(progress)
        return step(self, progress)

    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(Trainer, "step", slow)
    assert train(chips, tmp_path, epochs=None, minutes=1).record["spent"]["minutes"] == 1
    assert seen == [0, 0.25, 0.5, 0.75]


def test_the_papers_recipe_runs_and_its_size_is_stored(chips, tmp_path):
    views = {"view": View("mosaic", 64, 2), "closing_views": (View("whole", 64, 2),)}
    run = train(chips, tmp_path, recipe=replace(PAPER, size=64, closing=0.5, **views))
    assert load_weights(run).size == 64
    assert {row["inside"] for row in run.record["curves"]["loss"]} == {0}


def test_bfloat16_training_stays_finite_and_rounds_no_label(chips, tmp_path, monkeypatch):
    seen, loss = set(), MCEM.loss

    def watched(self, images, targets):
        seen.add((targets[0]["boxes"].dtype, self.backbone.stem(images).dtype))
        return loss(self, images, targets)

    monkeypatch.setattr(MCEM, "loss", watched)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    run = train(chips, tmp_path)
    assert run.record["hardware"]["precision"] == "bf16-mixed"
    assert seen == {(torch.float32, torch.bfloat16)}
    assert all(tensor.isfinite().all() for tensor in weights(run).values())


def test_fine_tuning_starts_from_the_weights_even_with_other_classes(straight):
    from sar_topo.training.train import starting_point

    predictor, origin = starting_point(straight, ("tanker", "tug"))
    state = predictor.model.state_dict()
    changed = {name for name, old in weights(straight).items() if not torch.equal(old, state[name])}
    assert changed == {"head.scores.weight", "head.scores.bias"}
    assert origin is not None


def test_fine_tuning_takes_a_fifth_of_a_profiles_rates_and_all_of_a_given_recipes(
    chips, straight, tmp_path
):
    for name, recipe, rates in ("a", None, [4e-4, 1.2e-3]), ("b", RECIPES["smoke"], [2e-3, 6e-3]):
        train(chips, tmp_path / name, straight, recipe=recipe, stop_after=0)
        used = json.loads((tmp_path / name / "plan.json").read_text())["recipe"]
        assert [used["adamw_rate"], used["muon_rate"]] == pytest.approx(rates)
    assert load_weights(straight).ranges


def test_training_leaves_the_callers_random_numbers_alone(chips, tmp_path):
    before = torch.get_rng_state()
    train(chips, tmp_path, epochs=0.5)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"epochs": 0}, "epochs must be"),
        ({"minutes": float("nan")}, "minutes must be"),
        ({"stop_after": float("nan")}, "stop_after must be"),
        ({"workers": -1}, "workers must be"),
        ({"seed": -1}, "seed must be"),
        ({"profile": "fast"}, "unknown profile"),
        ({"device": "tpu"}, "not available"),
        ({"model": torch.nn.ReLU()}, "cannot train a ReLU"),
        ({"model": "yolo"}, "yolo: no such model"),
    ],
)
def test_a_bad_argument_is_refused_before_a_folder_is_made(chips, tmp_path, change, words):
    with pytest.raises(InputError, match=words):
        train(chips, tmp_path / "run", **change)
    assert not (tmp_path / "run").exists()
