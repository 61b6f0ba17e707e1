"""Time sar_topo.hypergraph beside DHG, PyG and scikit-learn, and measure peak memory.

    python benchmarks/hypergraph.py            # writes sar_topo/assets/timings/hypergraph.json
    python benchmarks/hypergraph.py --quick    # small sizes only; writes nothing

Contenders must agree with us before they are timed. They then take turns, and each time is the
median of its turns. "usual" is the speed-up over a peer's documented calls, and "best" is the
speed-up over the fastest use of any peer that we found.
"""

import argparse
import resource
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import torch
from sklearn.cluster import MeanShift
from threadpoolctl import threadpool_limits
from timing import machine, medians, save

from sar_topo.hypergraph import Hypergraph, find_modes, spatial_smooth, spectral_smooth

with warnings.catch_warnings(action="ignore"):
    import dhg
    from torch_geometric.nn import HypergraphConv

warnings.filterwarnings("ignore", "Sparse (invariant|CSR)")
CHANNELS, K = 128, 10
LIBRARIES = ["numpy", "scipy", "dhg", "torch-geometric", "scikit-learn"]


def race(work, size, contenders, usual, agreement=1.0):
    """One row of results. At least `agreement` of each peer's output rows must equal ours."""
    ours = contenders["ours"]()  # these first calls also warm every cache
    for name, contender in contenders.items():
        for a, b in zip(ours, contender(), strict=True):
            same = torch.isclose(a, b, rtol=1e-3, atol=1e-4).all(-1).double().mean()
            if same < agreement:
                raise AssertionError(f"{work}, {size}: {name} agrees on only {same:.2%} of rows")
    ms = medians(contenders)
    row = {"work": work, "size": size, "ms": {name: float(f"{t:.4g}") for name, t in ms.items()}}
    ratios = " " * 14
    if peers := {name: t / ms["ours"] for name, t in ms.items() if name != "ours"}:
        row["usual"] = round(min(peers[name] for name in usual), 2)
        row["best"] = round(min(peers.values()), 2)
        ratios = f"{row['usual']:6.1f}x{row['best']:6.1f}x"
    timings = ", ".join(f"{name} {t:g}" for name, t in row["ms"].items())
    print(f"{work:42}{size:7}{ratios}  {timings}", flush=True)
    return row


def forward(smooth, x):
    with torch.no_grad():
        return (smooth(x),)


def with_backward(smooth, x, upstream):
    y = smooth(x)
    return y, *torch.autograd.grad(y, x, upstream)


def features(size, channels=CHANNELS):
    return torch.randn(size, channels, requires_grad=True), torch.randn(size, channels)


def rescaled(spatial, root):
    """Eq. 9 from Eq. 16. PyG has no other way, and it spares DHG a vertex-by-vertex product."""
    return lambda x: root * spatial(x / root)


def fixed_hypergraph(size):
    """Smoothing on a hypergraph that is already built. Weights are ones, so that PyG agrees."""
    hg = Hypergraph.from_knn(torch.randn(size, 5), K)
    theirs = dhg.Hypergraph(size, hg.to_lists(), merge_op="sum")
    layer = HypergraphConv(CHANNELS, CHANNELS, bias=False)
    layer.lin = torch.nn.Identity()
    pyg = partial(layer, hyperedge_index=hg.index, hyperedge_weight=hg.weight, num_edges=size)
    root, (x, upstream) = hg.vertex_degree().sqrt()[:, None], features(size)
    forms = {
        "spectral": {
            "ours": partial(spectral_smooth, hg=hg),
            "DHG": theirs.smoothing_with_HGNN,
            "DHG tuned": rescaled(theirs.v2v, root),
            "PyG": rescaled(pyg, root),
        },
        "spatial": {"ours": partial(spatial_smooth, hg=hg), "DHG": theirs.v2v, "PyG": pyg},
    }
    passes = {"forward": forward, "with backward": partial(with_backward, upstream=upstream)}
    for form, smooths in forms.items():
        for label, run in passes.items():
            contenders = {name: partial(run, smooth, x) for name, smooth in smooths.items()}
            yield race(f"{form}, {label}", size, contenders, usual=["DHG", "PyG"])


def our_step(build, x):
    hg = build()
    return spectral_smooth(x, hg) + spatial_smooth(x, hg)


def dhg_step(neighbours, x):
    """One DHG hypergraph for each image. Equal hyperedges must add up to give Eq. 2."""
    results = []
    for lists, rows in zip(tables := neighbours(), x.chunk(len(tables)), strict=True):
        g = dhg.Hypergraph(len(lists), lists.tolist(), merge_op="sum")
        results.append(g.smoothing_with_HGNN(rows) + g.v2v(rows))
    return torch.cat(results) if len(results) > 1 else results[0]


def tuned_dhg_step(neighbours, x):
    """All the images in one DHG hypergraph, and both forms through `v2v`."""
    tables = neighbours()
    tables = tables + tables.shape[1] * torch.arange(len(tables))[:, None, None]
    g = dhg.Hypergraph(len(x), tables.flatten(0, 1).tolist(), merge_op="sum")
    return rescaled(g.v2v, g.D_v.values().sqrt()[:, None])(x) + g.v2v(x)


def training_step(work, size, build, neighbours, channels=CHANNELS, agreement=1.0):
    """Build a hypergraph, apply both forms, and go backward."""
    steps, (x, upstream) = {"ours": partial(our_step, build)}, features(size, channels)
    if neighbours:
        steps["DHG"] = partial(dhg_step, neighbours)
        steps["DHG tuned"] = partial(tuned_dhg_step, neighbours)
    contenders = {name: partial(with_backward, step, x, upstream) for name, step in steps.items()}
    return race(work, size, contenders, usual=["DHG"], agreement=agreement)


def given_neighbours(size):
    index = Hypergraph.from_knn(torch.randn(size, 5), K).index
    build, tables = partial(Hypergraph, index, size), index[0].view(1, size, K)
    return training_step("build and convolve, neighbours given", size, build, lambda: tables)


def dhg_search(points, k):
    """What `dhg.Hypergraph.from_feature_kNN` computes, which would then average its twins."""
    return torch.cdist(points, points).topk(k, largest=False).indices


def with_search(size, dim, images=1, k=K, channels=CHANNELS):
    points = torch.randn(images, size, dim)
    work = f"search, build and convolve, {dim}-D" + (f", {images} sets" if images > 1 else "")
    fits = size <= 25_600  # DHG's search holds a matrix of 4 × size² bytes
    search = partial(dhg_search, points, k) if fits else None
    build = partial(Hypergraph.from_knn, points, k)
    # DHG's float32 search can pick the wrong one of two neighbours that nearly tie.
    return training_step(work, images * size, build, search, channels, agreement=0.95)


def mean_shift(size, threads):
    """Seeding from bins is faster, but gives the same clusters only when they are far apart."""
    centres = 8 * torch.cat([torch.eye(5), -torch.eye(5)])
    clusters = centres.repeat(size // 10, 1) + 0.5 * torch.randn(size, 5)
    for work, x, bandwidth, tuned in [
        ("mean shift, ten clusters", clusters.double(), 2.5, {"bin_seeding": True}),
        ("mean shift, one cloud", torch.randn(size, 5).double(), 1.0, {"n_jobs": threads}),
    ]:

        def ours(x=x, bandwidth=bandwidth):
            modes, labels = find_modes(x, bandwidth)
            return (modes[labels],)

        def theirs(x=x, bandwidth=bandwidth, **options):
            fitted = MeanShift(bandwidth=bandwidth, **options).fit(x.numpy())
            return (torch.from_numpy(fitted.cluster_centers_[fitted.labels_]),)

        contenders = {"ours": ours, "sklearn": theirs, "sklearn tuned": partial(theirs, **tuned)}
        yield race(work, size, contenders, usual=["sklearn"])


def peak_memory(name, sizes, threads):
    """In a fresh process, the MB by which each size in turn lifts the peak resident memory."""
    torch.set_num_threads(threads)
    peaks = []
    for size in [300, *sizes]:
        points, (x, upstream) = torch.randn(1, size, 16), features(size)
        if name == "DHG":
            y = tuned_dhg_step(partial(dhg_search, points, 8), x)
        else:
            hg = Hypergraph.from_knn(points, 8)
            if name == "ours, learned memberships":
                hg = hg.reweighted(membership=torch.rand(8 * size, requires_grad=True))
            y = spectral_smooth(x, hg) + spatial_smooth(x, hg)
        y.backward(upstream)
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    unit = 1e6 if sys.platform == "darwin" else 1e6 / 1024
    return [round((peak - peaks[0]) / unit) for peak in peaks[1:]]


def memory(sizes, threads):
    print(f"Peak MB to search 16-D points, build, convolve and go backward, at {sizes} vertices")
    peaks = {}
    for name in ["ours", "ours, learned memberships", "DHG"]:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            peaks[name] = pool.submit(peak_memory, name, sizes, threads).result()
        print(f"{name:42}{peaks[name]}", flush=True)
    return {"sizes": sizes, "peak_mb": peaks}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="small sizes only; writes nothing")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    threadpool_limits(options.threads)
    torch.manual_seed(0)
    start, sizes = time.perf_counter(), [100, 1000] + [10_000, 100_000] * (not options.quick)
    results = {"machine": machine(*LIBRARIES), "channels": CHANNELS, "k": K}
    if not options.quick:  # first, because a child inherits its parent's peak
        results["memory"] = memory([3200, 6400, 12_800, 25_600], options.threads)

    print(f"\n{'work':42}{'size':>7}{'usual':>7}{'best':>7}  milliseconds")
    floor = partial(with_backward, torch.neg, *features(100))
    rows = [race("negation, with backward: autograd's cost", 100, {"ours": floor}, usual=[])]
    rows += [row for size in sizes for row in fixed_hypergraph(size)]
    rows += [given_neighbours(size) for size in sizes]
    rows += [with_search(size, 5) for size in sizes]
    rows += [with_search(size, 128) for size in sizes[:3]]
    rows += [with_search(n, d, images=4, k=5, channels=d) for n, d in [(100, 96), (300, 256)]]
    rows += mean_shift(200 if options.quick else 1000, options.threads)
    print(f"\n{time.perf_counter() - start:.0f} s with {options.threads} thread(s)")
    if not options.quick:
        save("hypergraph", results | {"timings": rows})


if __name__ == "__main__":
    main()
