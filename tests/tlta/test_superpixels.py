import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from skimage import measure, segmentation
from torch.testing import assert_close

from sar_topo.sar.images import Scaling
from sar_topo.sar.simulator import simulate
from sar_topo.tlta.connectivity import components, connect
from sar_topo.tlta.local_kmeans import local_kmeans
from sar_topo.tlta.outlines import borders
from sar_topo.tlta.superpixels import blur, slic

quick = settings(max_examples=40, derandomize=True, deadline=None)
seeds, sides = st.integers(0, 999), st.integers(1, 40)


def chips(count, size=(96, 128)):
    images = [Scaling()(simulate(seed, size=size).image) for seed in range(count)]
    return torch.from_numpy(np.stack(images))[:, None]


def plain_kmeans(image, size, iterations):
    """All pixels against all centres, in float64 and image coordinates, at compactness 0.25."""
    y, x = np.indices(image.shape).reshape(2, -1)
    columns, step = -(-image.shape[1] // size), max(1, size // 8)
    place = np.round((np.arange(size) - (size - 1) / 2) * 128 / size)
    across, down = (t // size * 128 + place[t % size] for t in (x, y))
    points = np.stack([np.round(512 * image.ravel()), across, down], 1)
    labels = y // size * columns + x // size
    k = np.arange(labels.max() + 1)
    near = (abs(y[:, None] // size - k // columns) < 2) & (
        abs(x[:, None] // size - k % columns) < 2
    )
    sampled, centres = (y % size % step == 0) & (x % size % step == 0), np.zeros((len(k), 3))
    for _ in range(iterations):
        for c in np.unique(labels[sampled]):
            centres[c] = points[sampled & (labels == c)].mean(0).round()
        labels = np.where(near, ((points[:, None] - centres) ** 2).sum(2), np.inf).argmin(1)
    return labels.reshape(image.shape)


@quick
@given(seeds, sides, sides, st.sampled_from([4, 7, 16, 25]), st.integers(1, 5), st.booleans())
def test_kmeans_equals_the_plain_algorithm(seed, height, width, size, iterations, saturated):
    image = np.random.default_rng(seed).random((height, width), np.float32)
    image = image.round() if saturated else image  # the largest scores, and many ties
    ours = local_kmeans(torch.from_numpy(image)[None], size, 0.25, iterations)[0]
    assert np.array_equal(ours, plain_kmeans(image, size, iterations))


@quick
@given(seeds, sides, sides, st.integers(1, 4))
def test_pieces_equal_scikit_images(seed, height, width, kinds):
    labels = np.random.default_rng(seed).integers(1, kinds + 1, (3, height, width))
    expected = [measure.label(one, connectivity=1) - 1 for one in labels]
    assert np.array_equal(connect(torch.from_numpy(labels), 1), expected)


@quick
@given(seeds, sides, sides, st.integers(2, 12))
def test_merging_leaves_connected_pieces_of_the_least_size(seed, height, width, min_size):
    labels = np.random.default_rng(seed).integers(1, 3, (2, height, width))
    for before, after in zip(labels, connect(torch.from_numpy(labels), min_size), strict=True):
        areas = np.bincount(measure.label(before, connectivity=1).ravel())[1:]
        assert after.max() == (areas[1:] >= min_size).sum()
        assert (after.flatten().bincount()[1:] >= min_size).all()
        assert np.array_equal(after, measure.label(after.numpy() + 1, connectivity=1) - 1)


def test_a_long_chain_in_any_order_is_one_component():
    chain = torch.randperm(5000, generator=torch.Generator().manual_seed(0))
    assert components(torch.arange(5001), chain[1:], chain[:-1]).tolist() == [0] * 5000 + [5000]


def test_blur_equals_scipys():
    images, bell = chips(2), np.array([1, 4, 6, 4, 1]) / 16
    expected = ndimage.convolve(images[:, 0], np.outer(bell, bell)[None], mode="nearest")
    assert_close(blur(images[:, 0]), torch.from_numpy(expected))


def test_borders_by_hand():
    assert borders(torch.tensor([[3, 3], [3, 1]])).tolist() == [[[1, 1], [2, 1]], [[1, 1], [1, 2]]]


def test_labels_ignore_the_batch_autocast_and_memory_layout():
    images = chips(3)
    labels = slic(images)
    assert torch.equal(labels, torch.cat([slic(image[None]) for image in images]))
    assert torch.equal(labels, slic(images.double().mT.contiguous().mT.requires_grad_()))
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(labels, slic(images))


def test_values_beyond_the_range_count_as_its_ends():
    images = 50 * chips(1) - 5
    assert torch.equal(slic(images), slic(images.clamp(0, 1)))


@pytest.mark.parametrize(
    ("shape", "size", "count"),
    [((1, 1), 25, 1), ((4, 75), 25, 3), ((50, 75), 25, 6), ((9, 9), 10**6, 1), ((3, 4), 1, 12)],
)
def test_a_constant_image_gives_its_cells(shape, size, count):
    assert slic(torch.full((1, 1, *shape), 0.5), size).unique().tolist() == list(range(count))


def test_planted_ships_are_outlined_as_well_as_by_scikit_image():
    rng, (y, x), errors = np.random.default_rng(0), np.indices((150, 200)), []
    for _ in range(4):
        ships = np.zeros(y.shape, bool)
        for row, column in rng.uniform((15, 25), (135, 175), (5, 2)):
            ships |= np.hypot((y - row) / 7, (x - column) / 22) < 1
        image = (np.where(ships, 0.5, 0.06) * rng.rayleigh(size=y.shape)).clip(0, 1)
        theirs = segmentation.slic(
            image, 48, 0.2, sigma=1, channel_axis=None, min_size_factor=1 / 8
        )
        for labels in slic(torch.from_numpy(image)[None, None]).numpy().ravel(), theirs.ravel():
            ship = np.bincount(labels, ships.ravel())
            errors.append(np.minimum(ship, np.bincount(labels) - ship).sum() / ships.sum())
    assert np.mean(errors[::2]) < np.mean(errors[1::2]) + 0.02 < 0.15


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        (torch.zeros(8, 8), {}, r"\(B, 1, H, W\).*\(8, 8\)"),
        (torch.zeros(1, 3, 8, 8), {}, r"\(1, 3, 8, 8\)"),
        (torch.zeros(0, 1, 8, 8), {}, "not empty"),
        (torch.zeros(1, 1, 8, 8, dtype=torch.uint8), {}, "floats"),
        (torch.full((1, 1, 8, 8), torch.nan), {}, "finite"),
        (torch.zeros(1, 1, 8, 8), {"size": 0}, "at least 1"),
        (torch.zeros(1, 1, 8, 8), {"iterations": 0}, "at least 1"),
        (torch.zeros(1, 1, 8, 8), {"compactness": 0}, "at least 0.01"),
    ],
)
def test_bad_input_is_named(images, options, message):
    with pytest.raises(ValueError, match=message):
        slic(images, **options)
