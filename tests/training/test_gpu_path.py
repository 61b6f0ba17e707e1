"""What a GPU needs of a step, checked without one."""

import multiprocessing
import sys
from contextlib import nullcontext
from dataclasses import replace

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close

from sar_topo.mcem.model import ABLATIONS, MCEMConfig
from sar_topo.sar.datasets import open_dataset
from sar_topo.sar.images import Scaling
from sar_topo.sar.simulated import write_simulated
from sar_topo.training.batches import Pool, View, make_batch
from sar_topo.training.feeding import Feed
from sar_topo.training.models import MODELS
from sar_topo.training.recipes import fast_recipe
from sar_topo.training.trainer import Trainer

CPU, RECIPE = torch.device("cpu"), fast_recipe(epochs=1, batch=2, size=64)
NARROW = MCEMConfig(width=4)
FAMILIES = [NARROW, MODELS["tlta-small"], MODELS["faster-rcnn-small"], MODELS["fcos-small"]]


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    folder = write_simulated(tmp_path_factory.mktemp("data") / "chips", 5, 1, size=(96, 128))
    return Pool(open_dataset(folder).split("train"), Scaling())


class NoBlockingCopies(TorchFunctionMode):
    """A copy to a GPU waits for it too, unless it is told not to."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if function in (torch.tensor, torch.as_tensor, torch.Tensor.new_tensor):
            assert not result.is_meta, "a tensor was copied from the host"
        if function is torch.Tensor.to and result.device != args[0].device:
            assert kwargs["non_blocking"]
        return result


@pytest.mark.parametrize("config", [NARROW, replace(ABLATIONS["base"], width=4, cpca=True)])
def test_an_mcem_step_never_waits_for_its_device(pool, config, monkeypatch):
    """A meta tensor has no values, so reading one raises, as does mixing it with the CPU's."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # it has none for meta
    trainer = Trainer(config.build(2), pool, RECIPE, torch.device("meta"))
    with NoBlockingCopies():
        terms = trainer.step(0.1)
    assert {term.device.type for term in terms.values()} == {"meta"}
    assert all(weight.grad.is_meta for weight in trainer.model.parameters())


class MetaByDefault(TorchFunctionMode):
    """Like `torch.device("meta")`, but `as_tensor` leaves a tensor where it is."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        stays = function is torch.as_tensor and torch.is_tensor(args[0])
        with nullcontext() if stays else torch.device("meta"):
            return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("config", FAMILIES[:2], ids=["mcem", "tlta"])
def test_no_tensor_is_made_on_the_default_device(pool, config):
    """The model is on the CPU and the default is not, as it is the other way round on a GPU."""
    model, (images, targets) = config.build(1), make_batch(pool, RECIPE.view, 0, 0)
    with MetaByDefault():
        loss = sum(model.loss(images, targets).values())
        (found,) = model.eval().predict(images[:1], 0.001)
    assert loss.isfinite() and {tensor.device for tensor in found.values()} == {CPU}


@pytest.mark.parametrize("config", FAMILIES, ids=lambda config: type(config).__name__)
def test_bfloat16_steps_stay_finite(pool, config, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    trainer = Trainer(config.build(1), pool, replace(RECIPE, muon_rate=None), CPU)
    terms = [term for progress in (0.1, 0.9) for term in trainer.step(progress).values()]
    assert trainer.mixed and all(t.isfinite() and t.dtype == torch.float32 for t in terms)


@pytest.mark.slow
def test_mcem_compiles_as_one_graph_and_keeps_its_names(pool):
    model, batch = NARROW.build(), make_batch(pool, RECIPE.view, 0, 0)
    plain, names = model.loss(*batch), list(model.state_dict())
    model.compile(backend="eager", fullgraph=True, dynamic=False)
    assert_close(model.loss(*batch), plain)
    assert list(model.state_dict()) == names


@pytest.mark.skipif(sys.platform != "linux", reason="workers are the default on Linux alone")
@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*use of fork")
def test_workers_make_the_same_batches_and_leave_when_done(pool):
    views = View("packed", 64, 4, turns=True), View("mosaic", 32, 2)
    others = set(multiprocessing.active_children())
    feed = Feed(pool, seed=3, device=CPU, workers=2)
    asked = [(views, 0, 0), (views, 1, 4), (views, 2, 6), (views[1:], 3, 10), (views, 9, 70)]
    for shown, step, first in asked:
        expected = make_batch(pool, shown[step % len(shown)], 3, first)
        assert_close(feed.batch(shown, step, first), expected, rtol=0, atol=0)
        assert len(set(multiprocessing.active_children()) - others) == 2
    del feed
    assert set(multiprocessing.active_children()) <= others


def test_a_pool_keeps_to_its_memory_and_gives_the_same_pixels(pool):
    small = Pool(pool.samples, Scaling(), memory=2.5 * 96 * 128 * 2)
    assert_close(*(make_batch(each, View("whole", 32, 4), 0, 0) for each in (small, pool)))
    assert len(small.kept) == 2
