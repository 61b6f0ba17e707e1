"""Train YOLO11n on SSDD from scratch, then `sar-topo train mcem` for a sixth of its time.

Both learn from our training split and are scored once on the test split, by our scorer. The budget
is fixed beforehand, and our time is the whole command's. The recorded figures are for one core:

    export GLIBC_TUNABLES=glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=17179869184
    export GLIBC_TUNABLES=$GLIBC_TUNABLES:glibc.malloc.hugetlb=1
    OMP_NUM_THREADS=1 taskset -c 1 python benchmarks/time_to_accuracy.py

The tunables stop glibc from handing memory back at every step, which costs the peer a fifth.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import yolo
from timing import machine, save

import sar_topo

KEPT = ("AP", "AP50", "inshore_AP", "offshore_AP")


def row(seconds, metrics):
    minutes = {f"{clock}_minutes": round(spent / 60, 1) for clock, spent in seconds.items()}
    return minutes | {name: round(metrics[name], 1) for name in KEPT}


peer = yolo.train()
with TemporaryDirectory() as run:
    command = [Path(sys.executable).with_name("sar-topo"), "train", "mcem", "--data=ssdd"]
    command += [f"--out={run}", "--profile=laptop", f"--minutes={peer['wall'] / 60 / 6:.1f}"]
    start = time.perf_counter()
    subprocess.run(command, check=True)
    ours = {"wall": time.perf_counter() - start, "cpu": sum(os.times()[2:4])}
    record = sar_topo.Run(run).record
    results = {
        "machine": machine("ultralytics") | {"glibc_tunables": os.getenv("GLIBC_TUNABLES")},
        "commit": record["code"]["commit"],
        "yolo11n": row(peer, yolo.evaluate("test")) | {"epochs": yolo.EPOCHS},
        "mcem": row(ours, sar_topo.evaluate(run, "ssdd")) | {"epochs": record["spent"]["epochs"]},
    }
print(save("time_to_accuracy", results))
