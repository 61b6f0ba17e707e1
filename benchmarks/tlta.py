"""Measure what TLTA costs: its size beside the paper's Table 9, its speed, and its memory.

    python benchmarks/tlta.py              # simulated chips; writes timings/tlta.json
    python benchmarks/tlta.py --data DIR   # times training and detection on your own data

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
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from timing import machine, save
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from sar_topo.detection.runtime import open_session
from sar_topo.detection.tlta_graph import tlta_graph
from sar_topo.mcem.fusion import fuse
from sar_topo.sar.datasets import open_dataset
from sar_topo.sar.images import Scaling
from sar_topo.sar.simulated import write_simulated
from sar_topo.tlta import model as whole
from sar_topo.tlta import superpixel_hypergraph
from sar_topo.tlta.config import CONFIGS
from sar_topo.tlta.painting import SuperpixelStream
from sar_topo.tlta.proposal_hypergraphs import PGHGC
from sar_topo.tlta.soft_hypergraphs import FAHGC
from sar_topo.training.batches import Pool, View, make_batch
from sar_topo.training.recipes import RECIPES
from sar_topo.training.trainer import Trainer, precision_for
from sar_topo.training.weights import load_weights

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


@contextmanager
def clocked(parts):
    """A counter of the CPU seconds spent in each of `parts`, {name: (owner, function's name)}."""
    spent = Counter()

    def timed(part, work):
        def call(*arguments):
            start = time.process_time()
            result = work(*arguments)
            spent[part] += time.process_time() - start
            return result

        return call

    with ExitStack() as patches:
        for part, (owner, name) in parts.items():
            patches.enter_context(patch.object(owner, name, timed(part, getattr(owner, name))))
        yield spent


def building_share(pool, warm=10, steps=20):
    """CPU time of a `tlta-small` step, and the percentages that build each kind of hypergraph."""
    trainer = Trainer(CONFIGS["tlta-small"].build(), pool, RECIPES["laptop"], CPU)
    for _ in range(warm):
        trainer.step(0.1)
    parts = {
        "superpixels_and_sp_hgc": (SuperpixelStream, "structure"),
        "fa_hgc": (FAHGC, "forward"),
        "pg_hgc": (PGHGC, "forward"),
    }
    with clocked(parts) as spent:
        start = time.process_time()
        for _ in range(steps):
            trainer.step(0.1)
        total = time.process_time() - start
    spent["all"] = spent.total()
    percent = {part: round(100 * seconds / total, 1) for part, seconds in spent.items()}
    return {"step_seconds": round(total / steps, 3), "percent_of_step": percent}


def per_chip(work, chips):
    """CPU milliseconds for each of `chips`, and what `work` gave for them."""
    start = time.process_time()
    found = [work(chip) for chip in chips]
    return round(1000 * (time.process_time() - start) / len(chips), 1), found


def inference(model, chips, min_score):
    """From scaled pixels to boxes, warm, on one thread: torch, by parts, and the ONNX graph."""
    start = time.process_time()
    graph = tlta_graph(model).SerializeToString()
    exporting = time.process_time() - start
    session, fused = open_session(graph, threads=1), fuse(model)
    fused.to(memory_format=torch.channels_last)

    @torch.inference_mode()
    def in_torch(chip):
        return fused.predict(torch.from_numpy(chip), min_score)[0]["boxes"].numpy()

    def in_onnx(chip):
        return session.run(None, {"image": chip, "min_score": np.array(min_score, np.float32)})[0]

    in_torch(chips[0]), in_onnx(chips[0])
    parts = {
        "slic": (superpixel_hypergraph, "slic"),
        "sp_hgc": (superpixel_hypergraph, "nested_hyperedges"),
        "swin_and_f_lta": (fused.proposer.backbone, "forward"),
        "ppn": (fused.proposer.ppn, "forward"),
        "select": (whole, "select"),
        "proposal_level": (fused.proposal_level, "forward"),
        "decoder": (fused.decoder, "forward"),
    }
    with clocked(parts) as spent:
        torch_ms, expected = per_chip(in_torch, chips)
    onnx_ms, found = per_chip(in_onnx, chips)
    pairs = zip(found, expected, strict=True)
    same = [  # in any order, since an untrained model's scores all but tie
        a.shape == b.shape and np.allclose(np.sort(a, 0), np.sort(b, 0), rtol=0, atol=0.01)
        for a, b in pairs
    ]
    return {
        "chips": len(chips),
        "chips_with_the_same_boxes": sum(same),  # to a hundredth of a pixel
        "torch_ms": torch_ms,
        "onnx_ms": onnx_ms,
        "torch_ms_by_part": {part: round(1000 * s / len(chips), 1) for part, s in spent.items()},
        "export_seconds": round(exporting, 1),
    }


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
        shipped = load_weights("tlta-small-ssdd")
        chips = [shipped.scaling(s.read())[None, None] for s in dataset.split("test")[:48]]
        results = {
            "data": dataset.name,
            "machine": machine("timm", "onnxruntime") | {"precision": precision_for(CPU)},
            "tlta_small_step": building_share(pool),
            "tlta_small_inference": inference(shipped.model, chips, shipped.threshold),
            "tlta_inference_untrained": inference(CONFIGS["tlta"].build().eval(), chips[:3], 0.005),
            "tlta_memory_at_800_px": memory(images, targets),
            "sizes_at_800_px": [size(name, images) for name in [*TABLE_9, "tlta-small"]],
        }
    print(save("tlta", results), end="")


if __name__ == "__main__":
    main()
