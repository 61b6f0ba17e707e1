"""Time MCEM's training step, beside the plain ways of doing two parts of it.

Run on an idle machine: `python benchmarks/mcem.py`. It writes timings/mcem.json. The images are
simulated chips of 480 x 320, which is about the size of SSDD's.
"""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch
from timing import machine, save, warm_medians
from torchvision.ops import deform_conv2d

import sar_topo
from sar_topo.mcem import MCEMConfig
from sar_topo.sar.images import Scaling
from sar_topo.sar.simulated import write_simulated
from sar_topo.training.batches import Pool
from sar_topo.training.recipes import recipe_for
from sar_topo.training.trainer import Trainer, precision_for

CPU = torch.device("cpu")
Work = dict[str, Callable[[], object]]


def plain_newton_schulz(matrix: torch.Tensor) -> torch.Tensor:
    """Muon's iteration as it is usually written, with ten products along the long side."""
    if matrix.shape[0] > matrix.shape[1]:
        return plain_newton_schulz(matrix.T).T
    x = matrix / matrix.norm().clamp_min(1e-7)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


def torchvision_dcn(x, offsets, mask, weight):
    return deform_conv2d(x, offsets, weight, padding=1, mask=mask)


def training(folder: Path) -> Work:
    """One step of the laptop recipe, and the same with each of our two shortcuts undone."""
    data = sar_topo.open_dataset(write_simulated(folder / "data", size=(320, 480)))
    pool = Pool(data.split("train"), Scaling())
    trainer = Trainer(MCEMConfig().build(), pool, recipe_for("laptop"), CPU)

    def step() -> object:
        return trainer.step(0.5)

    plain_muon = patch("sar_topo.training.muon.orthogonalise", plain_newton_schulz)
    plain_dcn = patch.object(trainer.model.head.align, "convolve", torchvision_dcn)
    return {
        "a training step": step,
        "with Muon's plain iteration": plain_muon(step),
        "with torchvision's deformable convolution": plain_dcn(step),
    }


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        ms = warm_medians(training(Path(name)), 11)
    where = machine("torchvision") | {"precision": precision_for(CPU)}
    print(save("mcem", {"machine": where, "ms": ms}))
