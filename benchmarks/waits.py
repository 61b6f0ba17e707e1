"""Time the rest of what a user waits for: commands, a large data set, CFAR and each notebook.

    python benchmarks/waits.py              # on an idle machine; writes timings/waits.json
    python benchmarks/waits.py --notebooks  # writes timings/notebooks.json

All inputs are simulated. Commands are whole processes, with their models already in the cache.
"""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image
from timing import machine, save, seconds

import sar_topo
from sar_topo.detection.simulated_scene import write_scene
from sar_topo.sar.images import Scaling

BIN, NOTEBOOKS = Path(sys.executable).parent, Path(__file__).parents[1] / "nbs"


def usual(work, turns=3):
    """The median seconds of some calls, after one that fills the caches."""
    work()
    return round(median(seconds(work) for _ in range(turns)), 3)


def process(program, *arguments, **options):
    command = [BIN / program, *arguments]
    return partial(subprocess.run, command, check=True, capture_output=True, **options)


def write_chip(path, size):
    pixels = Scaling()(sar_topo.simulate(11, size=size, ships=5).image)
    Image.fromarray((255 * pixels).astype(np.uint8)).save(path, quality=95)
    return path


def write_data_set(folder, images, chip):
    """A COCO folder in which every image is a link to one of a few copies of `chip`."""
    (folder / "images").mkdir(parents=True)
    names = [f"{number}.jpg" for number in range(images)]
    for number, name in enumerate(names):
        if number % 1000 == 0:  # file systems limit the links to one file
            (original := folder / "images" / name).write_bytes(chip.read_bytes())
        else:
            os.link(original, folder / "images" / name)
    ship = {"category_id": 1, "bbox": [10, 10, 30, 20]}
    labels = {
        "images": [
            {"id": n, "file_name": name, "width": 480, "height": 320}
            for n, name in enumerate(names)
        ],
        "annotations": [ship | {"id": n, "image_id": n} for n in range(images)],
        "categories": [{"id": 1, "name": "ship"}],
    }
    (folder / "test.json").write_text(json.dumps(labels))
    return folder


def commands(folder, chip):
    product = write_scene(folder / "product.zip", 4096, 4096, ships=30).path
    works = {
        "python -c 'import sar_topo'": process("python", "-c", "import sar_topo"),
        "sar-topo --help": process("sar-topo", "--help"),
        "sar-topo detect chip.jpg": process("sar-topo", "detect", chip),
        "the same with tlta-small-ssdd": process(
            "sar-topo", "detect", chip, "--model=tlta-small-ssdd"
        ),
        "sar-topo detect product.zip, 4,096 px with a coast": process(
            "sar-topo", "detect", product, f"--out={folder / 'ships.geojson'}"
        ),
        "sar-topo demo": process("sar-topo", "demo", f"--out={folder / 'demo.png'}"),
    }
    return {name: usual(work) for name, work in works.items()}


def calls(folder, chip):
    images = {"a chip": chip, "2,048 px": write_chip(folder / "large.jpg", (2048, 2048))}
    spent = {
        f"detect with {model}, {size}": usual(partial(sar_topo.load(model).detect, image))
        for model in ("mcem-ssdd", "tlta-small-ssdd", "cfar")
        for size, image in images.items()
    }
    for count in 1000, 100_000:
        data = write_data_set(folder / str(count), count, chip)
        spent[f"open_dataset, {count:,} images"] = usual(
            lambda data=data: sar_topo.open_dataset(data).split("test"), turns=1
        )
    return spent


def notebook_seconds(path):
    """The processor's time for a notebook, on one thread in a process of its own."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("SAR_TOPO")}
    settings = kept | {"SAR_TOPO_PROFILE": "smoke", "OMP_NUM_THREADS": "1"}
    before = sum(os.times()[2:4])
    process("nbdev-test", "--n-workers=0", path, env=settings)()
    return round(sum(os.times()[2:4]) - before, 1)


def notebooks():
    paths = sorted([*NOTEBOOKS.glob("*.ipynb"), *NOTEBOOKS.glob("[0-9]*/*.ipynb")])
    names = (path.relative_to(NOTEBOOKS).with_suffix("").as_posix() for path in paths)
    return dict(zip(names, map(notebook_seconds, paths), strict=True))


if __name__ == "__main__":
    if "--notebooks" in sys.argv:
        print(save("notebooks", {"machine": machine() | {"threads": 1}, "seconds": notebooks()}))
    else:
        with TemporaryDirectory() as name:
            chip = write_chip(Path(name) / "chip.jpg", (320, 480))
            tables = {"commands": commands(Path(name), chip), "calls": calls(Path(name), chip)}
        print(save("waits", {"machine": machine("onnxruntime")} | tables))
