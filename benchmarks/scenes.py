"""Whole scenes, all simulated: a full-size one, time against area, and SAHI with YOLO11n.

`python benchmarks/scenes.py` writes records/simulated-scene.json and timings/scenes.json under
sar_topo/assets. With `--small` it rehearses on small scenes, and only prints. Every measurement
has a process of its own, whose peak memory is read from Linux's /proc.
"""

import argparse
import json
import re
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

import sar_topo
from sar_topo.detection.rasters import open_raster
from sar_topo.detection.scene_scores import score_scene
from sar_topo.detection.simulated_scene import FULL_SIZE, write_scene
from sar_topo.files import atomic_write
from sar_topo.sar.images import Scaling
from sar_topo.shipped import ASSETS

SHIPS = 760  # in a full-size scene, as in the first of TLTA's Table 14
FLOOR = 0.05  # detections down to this score are ranked for AP
FAINT = 2, 10  # decibels by which a faint ship's deck outshines the sea


def alone(work, *arguments, **options):
    """What `work` returns in a fresh process."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(work, *arguments, **options).result()


def costs(start):
    """The seconds since `start`, and this process's peak memory."""
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    return {"seconds": round(time.perf_counter() - start, 2), "peak_mb": int(peak) * 1024 // 10**6}


def rounded(scores):
    return {key: round(v, 2) if isinstance(v, float) else v for key, v in scores.items()}


def ours(scene, model="mcem-ssdd", min_score=None, **options):
    """From the file to boxes, with the model loaded and run once beforehand."""
    detector = sar_topo.load(model)
    detector.detect(np.ones((512, 512), np.uint8))
    start = time.perf_counter()
    found = detector.detect(scene.path, min_score, **options)
    spent = costs(start)
    sure = {"threshold": detector.threshold, "dropped_on_land": found.facts.dropped_on_land}
    return rounded(score_scene(found, scene.boxes, detector.threshold)) | sure | spent


def to_8_bits(scene):
    """The peer reads 8-bit pictures, so it gets an uncompressed one, made off the clock."""
    path = scene.path.with_suffix(".bmp")
    with open_raster(scene.path) as raster:
        scaled = Scaling(6, 6)(raster.read(0, 0, raster.height, raster.width))
    Image.fromarray((255 * scaled).astype(np.uint8)).save(path)
    return path


def peer(scene, picture):
    """The same for SAHI with YOLO11n: 512-pixel slices, and its defaults otherwise."""
    import yolo  # before the peer, whose network use it turns off

    # isort: split
    from sahi import AutoDetectionModel
    from sahi.predict import get_prediction, get_sliced_prediction

    model = AutoDetectionModel.from_pretrained(
        "ultralytics", model_path=str(yolo.WEIGHTS), image_size=yolo.SIZE, device="cpu"
    )
    get_prediction(np.ones((512, 512, 3), np.uint8), model)
    start = time.perf_counter()
    result = get_sliced_prediction(str(picture), model, 512, 512, verbose=0)
    spent, seen = costs(start), result.object_prediction_list
    boxes, scores = [one.bbox.to_xyxy() for one in seen], [one.score.value for one in seen]
    found = sar_topo.Detections(boxes, scores, np.zeros(len(seen)))
    return rounded(score_scene(found, scene.boxes)) | spent


def open_sea(folder, side, **options):
    """A square of sea with no border, and as many ships to its area as the full-size scene."""
    options = {"ships": round(SHIPS * side**2 / np.prod(FULL_SIZE))} | options
    path = folder / f"sea-{side}-{options['ships']}.tif"
    return write_scene(path, side, side, coast=False, border=False, **options)


def full_size(folder, shrink):
    """Both models on a scene with a coast: by default, and given the scene's exact shoreline."""
    height, width, ships = FULL_SIZE[0] // shrink, FULL_SIZE[1] // shrink, SHIPS // shrink**2
    scene = write_scene(folder / "full.tif", height, width, ships, seed=0)
    models = "mcem-ssdd", "cfar"
    return {
        "simulated": True,
        "scene": {"width": width, "height": height, "ships": ships, "seed": 0},
        "models": {model: alone(ours, scene, model, FLOOR) for model in models},
        "with_shoreline": {m: alone(ours, scene, m, FLOOR, land=scene.coast) for m in models},
    }


def against_area(folder, shrink):
    """Time and memory without the world's land mask, whose fixed cost would hide their growth."""
    sides = [side // shrink for side in (2048, 4096, 8192, 16384)]
    return {side: alone(ours, open_sea(folder, side), land=False) for side in sides}


def against_sahi(folder, shrink, turns):
    """The contenders take turns on one scene; each keeps its median time and its highest peak."""
    side = 8192 // shrink
    scene = open_sea(folder, side)
    picture = to_8_bits(scene)
    contenders = {
        "sar_topo": lambda: alone(ours, scene),
        "sar_topo, no land mask": lambda: alone(ours, scene, land=False),
        "sar_topo, water test off": lambda: alone(ours, scene, skip_water=False),
        "SAHI with YOLO11n": lambda: alone(peer, scene, picture),
    }
    rounds = [{name: run() for name, run in contenders.items()} for _ in range(turns)]
    results = rounds[0]
    for name, result in results.items():
        result["seconds"] = median(one[name]["seconds"] for one in rounds)
        result["peak_mb"] = max(one[name]["peak_mb"] for one in rounds)
    for result in results.values():
        result["speed_up"] = round(results["SAHI with YOLO11n"]["seconds"] / result["seconds"], 1)
    return {"side": side, "turns": turns, "contenders": results}


def faint_ships(folder, shrink):
    """What the water test costs where it is weakest."""
    scene = open_sea(folder, 8192 // shrink, ships=300 // shrink**2, contrast=FAINT)
    return {
        "decibels": FAINT,
        "water test on": alone(ours, scene, land=False),
        "water test off": alone(ours, scene, land=False, skip_water=False),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="rehearse, and save nothing")
    small = parser.parse_args().small
    shrink = 6 if small else 1
    from timing import machine, save  # it imports torch, which the measured processes must not

    sar_topo.load("mcem-ssdd")  # compiled and cached off the clock
    with TemporaryDirectory() as name:
        folder = Path(name)
        record = full_size(folder, shrink) | {"machine": machine("rasterio")}
        print(text := json.dumps(record, indent=1))
        if not small:
            with atomic_write(ASSETS / "records" / "simulated-scene.json") as scratch:
                scratch.write_text(text + "\n")
        print("timing open sea", file=sys.stderr)
        timings = {
            "simulated": True,
            "machine": machine("rasterio", "sahi", "ultralytics"),
            "area": against_area(folder, shrink),
            "sahi": against_sahi(folder, shrink, turns=1 if small else 3),
            "faint": faint_ships(folder, shrink),
        }
    print(json.dumps(timings, indent=1) if small else save("scenes", timings))


if __name__ == "__main__":
    main()
