"""Measure what TLTA costs: its size beside the paper's Table 9, its hypergraphs, and its memory.

    python benchmarks/tlta.py              # on simulated chips; writes sar_topo/assets/timings/tlta.json
    python benchmarks/tlta.py --data DIR   # times the training step on a data set of your own

GFLOPs are for one 800 px image, at two for each multiply-add of a matrix product or convolution.
The memory is an estimate: the tensors that autograd saves for one image on the CPU, times four,
plus weights, gradients, AdamW's two moments and the running average. It leaves out a GPU's
workspaces, its allocator's slack, the gradients of activations, and what f-LTA recomputes in the
backward pass, by which time the later layers' tensors have been freed.
"""

import argparse
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest.mock import patch

import torch
from timing import machine, save
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from sar_topo.sar.datasets import open_dataset
from sar_topo.sar.images import Scaling
from sar_topo.sar.simulated import write_simulated
from sar_topo.tlta.config import CONFIGS
from sar_topo.tlta.painting import SuperpixelStream
from sar_topo.tlta.proposal_hypergraphs import PGHGC
from sar_topo.tlta.soft_hypergraphs import FAHGC
from sar_topo.training.batches import Pool, View, make_batch
from sar_topo.training.recipes import RECIPES
from sar_topo.training.trainer import Trainer, precision_for

TABLE_9 = {"tlta-base": (38, 138), "tlta-i": (43, 169), "tlta-if": (48, 254), "tlta": (55, 286)}
CPU = torch.device("cpu")


def size(name, images):
    """Millions of parameters, and GFLOPs for one image."""
    model = CONFIGS[name].build().requires_grad_(False)
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        model(images)  # the counter cannot see into the CPU's fused attention
    row = {
        "model": name,
        "parameters_m": round(sum(p.numel() for p in model.parameters()) / 1e6, 2),
        "gflops": round(counter.get_total_flops() / 1e9, 1),
    }
    if name in TABLE_9:
        row["paper_parameters_m"], row["paper_gflops"] = TABLE_9[name]
    return row


def building_share(pool, warm=10, steps=20):
    """CPU time of a `tlta-small` step, and the percentages that build each kind of hypergraph."""
    trainer = Trainer(CONFIGS["tlta-small"].build(), pool, RECIPES["laptop"], CPU)
    for _ in range(warm):
        trainer.step(0.1)
    spent = Counter()

    def timed(owner, method, part):
        work = getattr(owner, method)

        def clocked(*arguments):
            start = time.process_time()
            result = work(*arguments)
            spent[part] += time.process_time() - start
            return result

        return patch.object(owner, method, clocked)

    with (
        timed(SuperpixelStream, "structure", "superpixels_and_sp_hgc"),
        timed(FAHGC, "forward", "fa_hgc"),
        timed(PGHGC, "forward", "pg_hgc"),
    ):
        start = time.process_time()
        for _ in range(steps):
            trainer.step(0.1)
        total = time.process_time() - start
    spent["all"] = spent.total()
    percent = {part: round(100 * seconds / total, 1) for part, seconds in spent.items()}
    return {"step_seconds": round(total / steps, 3), "percent_of_step": percent}


def memory(images, targets, batch=4):
    """An estimate of the gigabytes that `tlta` needs to train in float32, from one image."""
    model, saved = CONFIGS["tlta"].build().to(memory_format=torch.channels_last), {}

    def note(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        model.loss(images, targets)
    weights = {p.data_ptr(): p.nbytes for p in model.parameters()}
    activations = batch * sum(s.nbytes() for at, s in saved.items() if at not in weights) / 1e9
    state = 5 * sum(weights.values()) / 1e9
    parts = {"activations": activations, "weights_and_state": state, "all": activations + state}
    return {"batch": batch, "estimated_gb": {part: round(gb, 2) for part, gb in parts.items()}}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", help="a data set's name or folder; by default, simulated chips")
    data = parser.parse_args().data
    torch.set_num_threads(1)
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        dataset = open_dataset(data or write_simulated(Path(scratch) / "simulated"))
        pool = Pool(dataset.split("train"), Scaling())
        images, targets = make_batch(pool, View("whole", 800, 1), seed=0, first=0)
        results = {
            "data": dataset.name,
            "machine": machine("timm") | {"precision": precision_for(CPU)},
            "tlta_small_step": building_share(pool),
            "tlta_memory_at_800_px": memory(images, targets),
            "sizes_at_800_px": [size(name, images) for name in [*TABLE_9, "tlta-small"]],
        }
    print(save("tlta", results), end="")


if __name__ == "__main__":
    main()
