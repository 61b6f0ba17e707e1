"""What each process of test_teams.py runs, and the model that it trains."""

import json
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import torch
from torch import nn

from sar_topo.files import InputError
from sar_topo.mcem.decoding import decode, suppress
from sar_topo.mcem.loss import loss_terms
from sar_topo.mcem.model import MCEMConfig
from sar_topo.training import loop
from sar_topo.training.recipes import fast_recipe
from sar_topo.training.teams import launched
from sar_topo.training.train import train
from sar_topo.training.trainer import Trainer
from sar_topo.training.weights import checksum


class Plain(nn.Module):
    """No BatchNorm, and a loss that is a mean over images."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(1, 16, 8, 8), nn.Tanh(), nn.Conv2d(16, 5, 3, 1, 1))

    def forward(self, images):
        return decode([self.layers(images)], strides=(8,))

    def loss(self, images, targets):
        each = [loss_terms(self(i[None]), [t]) for i, t in zip(images, targets, strict=True)]
        return {name: sum(terms[name] for terms in each) / len(each) for name in each[0]}

    def predict(self, images, min_score):
        cells = self(images)
        return [suppress(cells.boxes[0], cells.logits[0].sigmoid(), min_score)]


@dataclass(frozen=True)
class PlainConfig:
    def build(self, num_classes):
        return Plain()


def run(top, name, model=None, **changes):
    options = {"epochs": 1, "recipe": fast_recipe(1, 4, size=64), "device": "cpu"} | changes
    with patch("torch.cpu.get_capabilities", dict):  # float32
        return train(
            model or PlainConfig(), top / "chips", out=top / name, progress=False, **options
        )


def watch(owner, name):
    return patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


def refusal(top, name, **changes):
    try:
        run(top, name, **changes)
    except InputError as error:
        return f"{type(error).__name__}: {error}"


def main(top, rank):
    seen = {}
    with watch(Plain, "predict") as predict, watch(Path, "replace") as replace:
        run(top, "shared")
    seen["scored"] = [call.args[1].sum().item() for call in predict.call_args_list]
    seen["written"] = sorted({call.args[1].name for call in replace.call_args_list})

    seen["paused"] = not run(top, "resumed", stop_after=60 * rank).finished
    run(top, "resumed")
    run(top, "begun-alone")

    with watch(Trainer, "step") as step, patch.object(loop, "time", wraps=time) as clock:
        clock.monotonic = lambda: step.call_count * (15, 50)[rank]  # the second clock races
        run(top, "timed", MCEMConfig(width=2), epochs=None, minutes=1)
    trainer = step.call_args.args[0]
    seen["progress"] = [call.args[1] for call in step.call_args_list]
    seen["state"] = [
        checksum({k: t.contiguous() for k, t in m.state_dict().items()})
        for m in (trainer.model, trainer.average)
    ]

    loss = Plain.loss
    with patch.object(Plain, "loss", lambda *a: loss(*a) | {"bad": torch.tensor(1.0) / (1 - rank)}):
        try:
            run(top, "diverged")
        except FloatingPointError as error:
            seen["diverged"] = str(error)

    seen["refusals"] = [
        refusal(top, "shared", seed=1),
        refusal(top, "never", seed=rank),
        refusal(top, "never", recipe=fast_recipe(1, 6)),
        refusal(top, "held"),
    ]
    seen["apart"] = run(top, f"apart-{rank}", seed=rank, together=False).record["hardware"]
    (top / f"seen-{rank}.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    main(Path(sys.argv[1]), launched().rank)
