"""The peer, Ultralytics YOLO11n: SSDD in its layout, its training from scratch, and its scores.

`python benchmarks/yolo.py` trains it under the runs folder, where the other benchmarks find it.
"""

import json
import os
import shutil
import time

import numpy as np

import sar_topo
from sar_topo.sar.images import image_size
from sar_topo.sar.metrics import SCORE_FLOOR, score
from sar_topo.settings import get_settings

FOLDER = get_settings().runs.absolute() / "yolo11n"
DATA, WEIGHTS = FOLDER / "ssdd.yaml", FOLDER / "train" / "weights" / "best.pt"
SIZE, EPOCHS = 512, 20

# The peer keeps its settings beside its run, and makes no network call.
FOLDER.mkdir(parents=True, exist_ok=True)
os.environ |= {"YOLO_CONFIG_DIR": str(FOLDER), "YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false"}


def lay_out(dataset):
    """Copy our three splits into the peer's layout, and give it a font so that it fetches none."""
    from matplotlib.font_manager import findfont
    from ultralytics.utils import USER_CONFIG_DIR

    shutil.copy(findfont("DejaVu Sans"), USER_CONFIG_DIR / "Arial.ttf")
    splits = {split: f"images/{split}" for split in ("train", "val", "test")}
    for split in splits:
        images, labels = FOLDER / "images" / split, FOLDER / "labels" / split
        images.mkdir(parents=True, exist_ok=True)
        labels.mkdir(parents=True, exist_ok=True)
        for sample in dataset.split(split):
            shutil.copyfile(sample.path, images / sample.path.name)
            first, last = np.hsplit(sample.boxes / (image_size(sample.path)[::-1] * 2), 2)
            rows = np.c_[sample.labels, (first + last) / 2, last - first]
            np.savetxt(labels / f"{sample.path.stem}.txt", rows, "%g")
    DATA.write_text(json.dumps({"path": str(FOLDER), "names": dataset.classes} | splits))


def train():
    """Train once, with the peer's defaults less its plots and each epoch's validation.

    Returns the seconds from the call to the weights, by the clock and on the processor.
    """
    from ultralytics import YOLO

    times = FOLDER / "seconds.json"
    if not times.exists():
        lay_out(sar_topo.open_dataset("ssdd"))
        wall, cpu = time.perf_counter(), time.process_time()
        YOLO("yolo11n.yaml").train(
            data=DATA,
            epochs=EPOCHS,
            imgsz=SIZE,
            device="cpu",
            pretrained=False,
            cache="ram",
            val=False,
            plots=False,
            project=FOLDER,
            exist_ok=True,
        )
        spent = {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}
        times.write_text(json.dumps(spent))
    return json.loads(times.read_text())


def evaluate(split):
    """The peer's metrics on a split of SSDD, by our scorer."""
    from ultralytics import YOLO

    model, samples = YOLO(WEIGHTS), sar_topo.open_dataset("ssdd").split(split)
    results = [model(s.path, imgsz=SIZE, conf=SCORE_FLOOR, verbose=False)[0] for s in samples]
    boxes = [result.boxes.numpy() for result in results]
    return score(samples, [sar_topo.Detections(b.xyxy, b.conf, b.cls) for b in boxes], 0.25)


if __name__ == "__main__":
    print(train())
