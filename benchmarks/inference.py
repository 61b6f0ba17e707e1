"""Time detection on SSDD's chips against YOLO11n, from file to boxes, and each step of our own.

Run on an idle machine, after `benchmarks/yolo.py`: `python benchmarks/inference.py`. It writes
sar_topo/assets/timings/inference.json. Peers are compared on the test split, and steps on the
validation split. A number after the command keeps only that many chips, for a rehearsal.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from statistics import mean, median
from tempfile import TemporaryDirectory

import numpy as np
import torch
import yolo
from timing import machine, save, seconds

import sar_topo
from sar_topo.detection.compiled import Compiled, pack
from sar_topo.detection.export import portable_graph
from sar_topo.detection.int8 import mcem_graph
from sar_topo.detection.runtime import import_runtime, open_session, usable_cores
from sar_topo.sar.images import read_image
from sar_topo.sar.metrics import SCORE_FLOOR, score
from sar_topo.training.weights import load_weights

# Importing OpenVINO sends a usage event, unless its telemetry package cannot be imported.
sys.modules["openvino_telemetry"] = None
import_runtime()
MODEL, CORES, BIN = "mcem-ssdd", usable_cores(), Path(sys.executable).parent
MOST = int(sys.argv[1]) if len(sys.argv) > 1 else None


def race(contenders, paths, turn=8):
    """Mean milliseconds a file, for warm contenders that take turns of a few files."""
    times = {name: [] for name in contenders}
    for start in range(0, len(paths), turn):
        for name, work in contenders.items():
            time.sleep(0.1)  # the last contender's threads spin for a while before they sleep
            work(paths[start - 1])  # wakes this one's
            times[name] += [seconds(work, path) for path in paths[start : start + turn]]
    return {name: round(1000 * mean(spent), 1) for name, spent in times.items()}


def accuracy(samples, found):
    metrics = score(samples, list(found), 0.5)
    return {name: round(metrics.get(name) or 0, 2) for name in ("AP", "inshore_AP")}


def accuracy_of(finder, samples):
    images = (finder.scaling(sample.read()) for sample in samples)
    return accuracy(samples, finder.find_many(images, SCORE_FLOOR))


def peer(weights, threads):
    """A YOLO model as a function of a file or a folder, with torch on `threads` threads."""
    from ultralytics import YOLO

    model = YOLO(weights, task="detect")

    def predict(source, **options):
        torch.set_num_threads(threads)
        return model.predict(source, imgsz=yolo.SIZE, verbose=False, device="cpu", **options)

    predict(np.zeros((320, 480, 3), np.uint8))
    return predict


def peers(folder, paths):
    """YOLO11n in torch and in each runtime, each with its fastest shapes and thread count."""
    from ultralytics import YOLO

    files = {"torch": {"": yolo.WEIGHTS}, "ONNX Runtime": {}, "OpenVINO": {}}
    formats = {
        "ONNX Runtime": {"format": "onnx", "simplify": False},
        "OpenVINO": {"format": "openvino"},
    }
    for runtime, options in formats.items():
        for shapes in "free shapes, ", "square, ":
            copy = shutil.copy(yolo.WEIGHTS, folder / f"{shapes[:4]}.pt")
            files[runtime][shapes] = YOLO(copy).export(
                imgsz=yolo.SIZE, dynamic=shapes != "square, ", **options
            )
    chosen = {}
    for runtime, forms in files.items():
        ways = {
            f"{shapes}torch threads: {threads}": peer(file, threads)
            for shapes, file in forms.items()
            for threads in {1, CORES}
        }
        race(ways, paths)  # lets a runtime prepare for each shape
        ms = race(ways, paths)
        best = min(ms, key=ms.get)
        chosen[f"YOLO11n, {runtime}"] = ways[best], best
    return chosen


def against_peers(folder, samples):
    """A warm chip with its accuracy, and a warm folder."""
    from sar_topo.detection.batch import Batch, Options, detect_each

    paths, detector = [sample.path for sample in samples], sar_topo.load(MODEL, "cpu")
    rivals, chips = peers(folder, paths[:: len(paths) // 4][:4]), folder / "chips"
    chips.mkdir()
    copies = [Path(shutil.copy(path, chips)) for path in paths]
    rows = {"sar_topo": accuracy_of(detector.finder, samples)}
    batch = Batch(detector, Options(device="cpu"))
    folders = {"sar_topo": seconds(lambda: list(detect_each(batch, copies)))}
    for name, (predict, setting) in rivals.items():
        boxes = (predict(path, conf=SCORE_FLOOR)[0].boxes.numpy() for path in paths)
        found = (sar_topo.Detections(b.xyxy, b.conf, b.cls) for b in boxes)
        rows[name] = accuracy(samples, found) | {"setting": setting}
        folders[name] = seconds(lambda predict=predict: predict(chips, conf=0.25))
    works = {"sar_topo": detector.detect} | {name: work for name, (work, _) in rivals.items()}
    for name, ms in race(works, paths).items():
        rows[name]["ms"] = ms
    return {"chip": rows, "folder_seconds": {name: round(s, 2) for name, s in folders.items()}}


def processes(folder, chip):
    """Whole commands, in seconds. Our first `detect`, with an empty cache, is timed apart."""
    environment = os.environ | {"XDG_CACHE_HOME": str(folder / "cache")}

    def run(command, threads=CORES):
        arguments = [str(BIN / command[0]), *map(str, command[1:])]
        settings = environment | {"OMP_NUM_THREADS": str(threads)}
        return seconds(
            lambda: subprocess.run(arguments, check=True, capture_output=True, env=settings)
        )

    theirs = f"model={yolo.WEIGHTS}", f"imgsz={yolo.SIZE}", "device=cpu", f"project={folder}"
    detect = "sar-topo", "detect", chip, "--device", "cpu"
    predict = "yolo", "predict", f"source={chip}", "save=False", *theirs
    first = run(detect)
    cold = {
        "sar_topo": median(run(detect) for _ in range(3)),
        "YOLO11n": min(run(predict, threads) for threads in {1, CORES}),
        "sar_topo, first use": first,
    }
    shutil.copytree(yolo.FOLDER / "images/test", folder / "images/test")
    shutil.copytree(yolo.FOLDER / "labels/test", folder / "labels/test")
    layout = {"path": str(folder), "names": ["ship"], "train": "images/test", "val": "images/test"}
    (folder / "test.yaml").write_text(json.dumps(layout))
    val = "yolo", "val", f"data={folder / 'test.yaml'}", "plots=False", *theirs
    evaluate = "sar-topo", "evaluate", "--model", MODEL, "--data", "ssdd", "--device", "cpu"
    scoring = {"sar_topo": run(evaluate), "YOLO11n": min(run(val, n) for n in {1, CORES})}
    tables = {"cold_seconds": cold, "evaluate_seconds": scoring}
    return {key: {name: round(s, 2) for name, s in row.items()} for key, row in tables.items()}


def operators(graph, scaled):
    """Milliseconds in each of the eight slowest kinds of operator, on one thread."""
    runtime = import_runtime()
    options = runtime.SessionOptions()
    with TemporaryDirectory() as folder:
        options.intra_op_num_threads, options.enable_profiling = 1, True
        options.profile_file_prefix = f"{folder}/profile"
        session = runtime.InferenceSession(graph, options)
        for _ in range(4):
            session.run(None, feed(scaled))
        events = json.loads(Path(session.end_profiling()).read_bytes())
    nodes = [e for e in events if e["name"].endswith("kernel_time")]
    kinds = Counter()
    for node in {e["name"]: e for e in sorted(nodes, key=lambda e: -e["dur"])}.values():
        kinds[node["args"]["op_name"]] += node["dur"] / 1000
    return {kind: round(ms, 2) for kind, ms in kinds.most_common(8)}


def feed(scaled):
    return {"image": scaled[None, None], "min_score": np.array(0.5, np.float32)}


def runtimes(graph, images):
    """The same float32 graph in both runtimes: opening it, new shapes, and shapes already seen."""
    import openvino

    def in_openvino():
        core = openvino.Core()
        return core.compile_model(
            core.read_model(graph), "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
        )

    def in_onnxruntime():
        session = open_session(graph)
        return lambda inputs: session.run(None, inputs)

    table = {}
    for name, opener in ("ONNX Runtime", in_onnxruntime), ("OpenVINO", in_openvino):
        start = time.perf_counter()
        run = opener()
        spent = {"to open": time.perf_counter() - start}
        for visit in "a new shape", "a known shape":
            spent[visit] = mean(seconds(run, feed(scaled)) for scaled in images)
        table[name] = {what: round(1000 * s, 1) for what, s in spent.items()}
    return table


def steps(samples):
    """Each of our steps on top of those before it."""
    torch.set_num_threads(CORES)
    plain, paths = load_weights(MODEL), [sample.path for sample in samples]
    graphs = {
        "as a graph": pack(portable_graph(plain), plain),
        "streamlined": pack(mcem_graph(plain.model, {}), plain),
        "in int8": pack(mcem_graph(plain.model, plain.ranges), plain),
    }
    finders = {"torch, as trained": plain, "fused": sar_topo.load(MODEL, "torch").finder}
    finders |= {name: Compiled(graph) for name, graph in graphs.items()}
    works = {name: lambda path, f=f: f(read_image(path)) for name, f in finders.items()}
    table = {name: {"ms": ms} for name, ms in race(works, paths[::3]).items()}
    for name in "torch, as trained", "streamlined", "in int8":
        table[name] |= accuracy_of(finders[name], samples)
    fast = finders["in int8"]
    spent = seconds(lambda: list(fast.find_many(fast.scaling(read_image(p)) for p in paths[::3])))
    table["a core for each chip"] = {"ms": round(1000 * spent / len(paths[::3]), 1)}
    images = [plain.scaling(sample.read()) for sample in samples]
    shapes = {tuple(-np.array(scaled.shape) // 32): scaled for scaled in images}
    return {
        "steps": table,
        "operators": {name: operators(graphs[name], images[0]) for name in list(graphs)[1:]},
        "runtimes": runtimes(graphs["as a graph"], list(shapes.values())[:8]),
        "sparse": accuracy_of(with_sampled_norm(finders["fused"]), samples),
    }


def with_sampled_norm(predictor, best=64, others=128):
    """What a box branch would give that ran only at the best cells and a sample of the others.

    Its GroupNorm would have only those cells for its statistics. The rest is left dense.
    """
    head, seen = predictor.model.head, {}
    head.scores.register_forward_hook(lambda _, __, logits: seen.update(logits=logits.flatten()))

    def normalise(norm, inputs, _):
        order = seen["logits"].argsort(descending=True)
        count = int((seen["logits"].sigmoid() > 0.05).sum()) + best
        step = len(order[count:]) // others + 1
        weights = torch.zeros(len(order))
        weights[order[:count]], weights[order[count + step // 2 :: step]] = 1, step
        groups = inputs[0].reshape(norm.num_groups, -1, len(order))
        weights /= weights.sum() * groups.shape[1]
        groups = groups - (groups * weights).sum((1, 2), keepdim=True)
        groups = groups / ((groups**2 * weights).sum((1, 2), keepdim=True) + norm.eps).sqrt()
        return (
            groups.reshape(inputs[0].shape) * norm.weight[:, None, None] + norm.bias[:, None, None]
        )

    head.align.norm.register_forward_hook(normalise)
    return predictor


def main():
    dataset = sar_topo.open_dataset("ssdd")
    test, val = dataset.split("test")[:MOST], dataset.split("val")[:MOST]
    results = {"machine": machine("onnxruntime", "openvino", "ultralytics")}
    results |= {"chips": {"test": len(test), "val": len(val)}} | steps(val)
    with TemporaryDirectory() as name:
        results |= against_peers(Path(name), test) | processes(Path(name), test[0].path)
    print(save("inference", results))


if __name__ == "__main__":
    main()
