"""Time sar_topo's SLIC beside scikit-image's, and score both on SSDD's ship polygons.

    python benchmarks/superpixels.py SSDD_FOLDER    # writes timings/superpixels.json

The folder holds JPEGImages/ and coco/train.json, with polygons. Our defaults were chosen on every
32nd training image, and those scored here are others. scikit-image is asked for as many segments
as we return, at our compactness and smoothing. It runs with its own defaults otherwise, and again
"matched" to our number of iterations and our smallest piece. It uses one thread in any case.

Boundary recall is the share of the ships' outline pixels within one pixel of a superpixel's
outline. Undersegmentation error adds up the lesser of each superpixel's ship and background
pixels, and divides by the ships' area; over the whole image's area it would always be near zero.
Both are means over images. Outline density shows whether recall was bought with longer outlines.
"""

import argparse
import json
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw
from scipy.ndimage import binary_dilation
from skimage import segmentation
from timing import machine, save, warm_medians

from sar_topo.sar.images import Scaling, read_image
from sar_topo.tlta.superpixel_hypergraph import superpixel_hypergraph
from sar_topo.tlta.superpixels import slic

SCORED = slice(10, None, 20)  # never a multiple of 32
PEERS = {"scikit-image": {}, "scikit-image, matched": {"max_num_iter": 5, "min_size_factor": 1 / 8}}


def scenes(folder):
    """Each scored image, scaled, with a map that numbers its ships from 1."""
    coco = json.loads((folder / "coco" / "train.json").read_bytes())
    for entry in coco["images"][SCORED]:
        image = Scaling()(read_image(folder / "JPEGImages" / entry["file_name"]))
        ships = Image.new("I", image.shape[::-1])
        own = [a for a in coco["annotations"] if a["image_id"] == entry["id"]]
        for number, annotation in enumerate(own, 1):
            for polygon in annotation["segmentation"]:
                ImageDraw.Draw(ships).polygon(polygon, fill=number)
        yield image, np.asarray(ships)


def contenders(image):
    """Calls that each give the labels of an `(H, W)` array."""

    def ours():
        return slic(torch.from_numpy(image)[None, None])[0].numpy()

    shared = {"n_segments": ours().max() + 1, "compactness": 0.2, "sigma": 1, "start_label": 0}
    peer = partial(segmentation.slic, image, channel_axis=None, **shared)
    return {"ours": ours} | {name: partial(peer, **options) for name, options in PEERS.items()}


def quality(labels, ships):
    truth, found = (segmentation.find_boundaries(x, mode="inner") for x in (ships, labels + 1))
    area, ship = np.bincount(labels.ravel()), np.bincount(labels.ravel(), ships.ravel() > 0)
    return {
        "segments": len(area),
        "boundary_recall_percent": 100 * binary_dilation(found, np.ones((3, 3)))[truth].mean(),
        "undersegmentation_percent": 100 * np.minimum(ship, area - ship).sum() / ship.sum(),
        "outline_density_percent": 100 * found.mean(),
    }


def mean_quality(pairs):
    scores = {}
    for image, ships in pairs:
        for name, work in contenders(image).items():
            scores.setdefault(name, []).append(quality(work(), ships))
    return {
        name: {key: round(float(np.mean([row[key] for row in rows])), 1) for key in rows[0]}
        for name, rows in scores.items()
    }


def mosaic(images, side):
    """A square image, `side` px wide, of the top left 200 px of each of `images` in turn."""
    count = -(-side // 200)
    tiles = [image[:200, :200] for image in images if min(image.shape) >= 200]
    return np.block([tiles[row * count :][:count] for row in range(count)])[:side, :side].copy()


def speed(images):
    calls = contenders(mosaic(images, 800))
    ms = warm_medians(calls)
    batch = torch.from_numpy(np.stack([mosaic(images[4 * k :], 256) for k in range(4)]))[:, None]
    steps = {"superpixels": slic, "with their hypergraph": superpixel_hypergraph}
    return {
        "800_px": {
            "segments": {name: int(work().max()) + 1 for name, work in calls.items()},
            "ms": ms,
            "speed_up": {name: round(ms[name] / ms["ours"], 1) for name in PEERS},
        },
        "four_of_256_px": {
            "ms": warm_medians({name: partial(f, batch) for name, f in steps.items()})
        },
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("ssdd", type=Path, help="the folder with JPEGImages/ and coco/train.json")
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    if not (options.ssdd / "coco" / "train.json").is_file():
        parser.error(f"{options.ssdd}: has no coco/train.json, which must hold the ships' polygons")
    torch.set_num_threads(options.threads)
    results, pairs = {"machine": machine("numpy", "scikit-image")}, list(scenes(options.ssdd))
    results["speed"] = speed([image for image, _ in pairs])
    results["quality"] = {"images": len(pairs)} | mean_quality(pairs)
    print(save("superpixels", results), end="")


if __name__ == "__main__":
    main()
