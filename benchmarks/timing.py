"""What the benchmarks share: a fair clock, a description of the machine, and the results folder."""

import json
import os
import platform
import time
from importlib.metadata import version
from statistics import median

import torch

from sar_topo.shipped import ASSETS
from sar_topo.training.records import describe_hardware

RESULTS = ASSETS / "timings"


def seconds(work, *arguments):
    """The time of one call, by the clock."""
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def medians(contenders, turns=9, seconds=2.5):
    """Milliseconds a call, for warm functions that take turns of at least 20 ms.

    A slow contender gets three turns, and then more until it has used its `seconds`.
    """
    times = {name: [] for name in contenders}
    spent = dict.fromkeys(contenders, 0.0)
    for turn in range(turns):
        for name, work in contenders.items():
            calls, elapsed, start = 0, 0.0, time.perf_counter()
            while (turn < 3 or spent[name] < seconds) and elapsed < 0.02:
                work()
                calls, elapsed = calls + 1, time.perf_counter() - start
            if calls:
                times[name].append(1000 * elapsed / calls)
                spent[name] += elapsed
    return {name: median(values) for name, values in times.items()}


def warm_medians(contenders, turns=9, seconds=12):
    """`medians` to a tenth of a millisecond, after one call of each to warm it up."""
    for work in contenders.values():
        work()
    return {name: round(ms, 1) for name, ms in medians(contenders, turns, seconds).items()}


def machine(*libraries):
    """The processor, its threads, and the versions of Python, torch and `libraries`."""
    versions = {name: version(name) for name in ("torch", *libraries)}
    return describe_hardware(torch.device("cpu")) | {
        "instructions": torch.backends.cpu.get_cpu_capability(),
        "cores": os.cpu_count(),
        "versions": {"python": platform.python_version()} | versions,
    }


def save(name, results):
    """Write sar_topo/assets/timings/NAME.json, and return its text."""
    (RESULTS / f"{name}.json").write_text(text := json.dumps(results, indent=1) + "\n")
    return text
