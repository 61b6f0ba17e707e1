"""Made-up tests and records, so that the tables can be checked with no training."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

from sar_topo.papers import queue, records
from sar_topo.papers.matches import match
from sar_topo.sar.detections import Detections
from sar_topo.sar.samples import Sample
from sar_topo.training.models import MODELS

CPU = {"cpu": "Some CPU", "threads": 2, "gpu": None}


@pytest.fixture
def shelves(tmp_path, monkeypatch):
    """An empty package and an empty runs folder, on the laptop profile; gives the package's."""
    for module in (records, queue):
        monkeypatch.setattr(module, "SHIPPED_ROWS", tmp_path / "shipped")
    for name in ("runs", "data"):
        monkeypatch.setenv(f"SAR_TOPO_{name.upper()}", str(tmp_path / name))
    monkeypatch.setenv("SAR_TOPO_PROFILE", "laptop")
    return tmp_path / "shipped"


def made_up_run(row, found_share=0.8, **changes):
    """A row's record for a detector that finds exactly the first `found_share` of 60 ships."""
    samples, found = [], []
    for n in range(60):
        box = np.array([[0, 0, 1, 1]], np.float32) * (20, 50, 120)[n % 3]
        scene = "offshore" if n % 4 else "inshore"
        samples.append(Sample(Path(f"{n}.png"), box, np.zeros(1, int), scene=scene))
        count = int(n < round(60 * found_share))
        found.append(Detections(box[:count], np.full(count, 0.9 - n / 200), np.zeros(count, int)))
    config = MODELS[row.model]
    return {
        "kind": "run",
        "name": row.name,
        "profile": row.profile,
        "model_name": row.model,
        "model": {"architecture": type(config).__name__, "starts_from": None} | asdict(config),
        "data": {"name": row.data, "test": {"images": 60, "fingerprint": "abc"}},
        "recipe": asdict(row.recipe),
        "budget": {"epochs": row.epochs, "minutes": None},
        "seed": row.seed,
        "hardware": CPU,
        "spent": {"minutes": 30.0, "cpu_minutes": 8.0, "epochs": row.epochs},
        "metrics": {"val": {"AP": 50.0}},
        "curves": {
            "loss": [{"epoch": 1, "giou": 3.0}, {"epoch": 2, "giou": 3 - found_share}],
            "validation": [{"epoch": 2, "AP": 100 * found_share}],
        },
        "matches": match(samples, found, 0.5).pack(),
    } | changes


@pytest.fixture
def run_record():
    return made_up_run
