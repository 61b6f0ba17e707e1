"""Make a finished run into shipped weights, and score them on the test split in float32.

`python benchmarks/ship.py RUN NAME DATA` writes NAME's weights and record under sar_topo/assets.
"""

import sys
from dataclasses import replace
from pathlib import Path

import sar_topo
from sar_topo.training.runs import write_json
from sar_topo.training.weights import load_weights, save_weights

folder, name, data = sys.argv[1:]
assets, record = Path(sar_topo.__file__).parent / "assets", sar_topo.Run(Path(folder)).record
save_weights(load_weights(folder), assets / "weights" / f"{name}.safetensors", half=True)
metrics, shipped = record["metrics"], load_weights(name)
metrics["test"] = sar_topo.evaluate(name, data, "test", device="torch")
if proposer := getattr(shipped.model, "proposer", None):  # does TLTA's decoder help?
    alone = sar_topo.Detector(replace(shipped, model=proposer))
    metrics |= {f"{s}, proposals alone": sar_topo.evaluate(alone, data, s) for s in ("val", "test")}
write_json(assets / "records" / f"{name}.json", record)
for split, scores in metrics.items():
    print(f"{name}, {split}: AP {scores['AP']:.1f}")
