import numpy as np
import pytest
import torch
from skimage.measure import regionprops
from sklearn.cluster import MeanShift
from torch.testing import assert_close

from sar_topo.hypergraph import Hypergraph
from sar_topo.sar.images import Scaling
from sar_topo.sar.simulator import simulate
from sar_topo.tlta import superpixel_hypergraph as construction
from sar_topo.tlta.cacn import CrossBlock
from sar_topo.tlta.control import shuffle_memberships
from sar_topo.tlta.input_level import InputLevel
from sar_topo.tlta.painting import paint

ROWS = [
    {},
    {"blocks": 0},
    {"superpixels": False},
    {"dcfe": False},
    {"superpixels": False, "dcfe": False},
    {"shuffled": True},
]
each_row = pytest.mark.parametrize("switches", ROWS, ids=str)


@pytest.fixture(scope="module")
def images():
    chips = [Scaling()(simulate(seed, size=(64, 96), ships=2).image) for seed in range(3)]
    return torch.from_numpy(np.stack(chips))[:, None]


def narrow(segment_size=12, blocks=2, **switches):
    torch.manual_seed(0)
    return InputLevel(6, hidden=16, blocks=blocks, segment_size=segment_size, **switches)


def gradients(level, output):
    (output * torch.randn_like(output)).sum().backward()
    return {name: parameter.grad for name, parameter in level.named_parameters()}


def test_descriptors_equal_scikit_images(images):
    labels, descriptors, hg = construction.superpixel_hypergraph(images, 12)
    rows = [
        [r.intensity_mean, r.intensity_std, r.intensity_max, *r.centroid[::-1]]
        for own, image in zip(labels.numpy(), images[:, 0].numpy(), strict=True)
        for r in regionprops(own + 1, image)
    ]
    assert_close(descriptors, torch.tensor(rows).float(), atol=2e-4, rtol=0)
    assert torch.equal(hg.graph[labels], torch.arange(3)[:, None, None].expand_as(labels))


def test_scales_equal_scikit_learns_mean_shift_on_the_last_modes():
    points = torch.randn(40, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    expected, owner, modes = [], np.arange(40), points.numpy()
    for bandwidth in 1.2, 2.5:
        fitted = MeanShift(bandwidth=bandwidth).fit(modes)
        owner, modes = fitted.labels_[owner], fitted.cluster_centers_
        expected += [np.flatnonzero(owner == k).tolist() for k in np.unique(owner)]
    assert sorted(construction.nested_hyperedges(points, [1.2, 2.5]).to_lists()) == sorted(expected)


def test_a_large_scene_is_clustered_in_bands_that_the_next_scale_joins(monkeypatch):
    monkeypatch.setattr(construction, "MAX_POINTS", 4)
    points = torch.tensor([[0.0], [0], [0], [0], [0], [9]])
    edges = construction.nested_hyperedges(points, [1, 2]).to_lists()
    assert sorted(edges[:3]) == [[0, 1, 2, 3], [4], [5]]
    assert sorted(edges[3:]) == [[0, 1, 2, 3, 4], [5]]


def test_painting_by_hand():
    painted = paint(torch.tensor([[1.0, 2], [3, 4]]), torch.tensor([[[0, 1, 1]], [[1, 1, 0]]]))
    assert painted.tolist() == [[[[1, 3, 3]], [[2, 4, 4]]], [[[3, 3, 1]], [[4, 4, 2]]]]


def test_the_shuffle_moves_whole_rows_within_each_graph_and_draws_no_random_number():
    incidence = torch.rand(2, 9, 4, generator=torch.Generator().manual_seed(0))
    incidence[1, 3] = 0
    hg, state = Hypergraph.from_incidence(incidence, torch.arange(4.0) + 1), torch.get_rng_state()
    shuffled = shuffle_memberships(hg)
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(shuffled.weight, hg.weight)
    before, after = hg.to_incidence(), shuffled.to_incidence()
    for rows in slice(9), slice(9, 18):
        assert before[rows].tolist() != after[rows].tolist()
        assert sorted(before[rows].tolist()) == sorted(after[rows].tolist())
    assert not after[12].any()


def test_a_hypergraph_with_no_memberships_can_be_shuffled():
    assert shuffle_memberships(Hypergraph.from_lists([], 3)).index.shape == (2, 0)


@pytest.mark.parametrize(("shut", "unchanged"), [("superpixel_gate", 0), ("pixel_gate", 1)])
def test_each_gate_acts_on_the_other_stream(shut, unchanged):
    torch.manual_seed(0)
    block, streams = CrossBlock(4).eval(), torch.randn(2, 1, 4, 6, 7)
    torch.nn.init.constant_(getattr(block, shut).conv.bias, -100)
    same = [torch.allclose(a, b) for a, b in zip(block(*streams), streams, strict=True)]
    assert same == [unchanged == 0, unchanged == 1]


@each_row
def test_every_parameter_gets_a_gradient(images, switches):
    level = narrow(**switches)
    output = level(images)
    assert output.shape == (3, 12, 16, 24)
    assert [name for name, g in gradients(level, output).items() if g is None or not g.any()] == []


@each_row
def test_evaluation_ignores_the_rest_of_the_batch(images, switches):
    level = narrow(**switches).eval()
    with torch.inference_mode():
        assert_close(level(images), torch.cat([level(image[None]) for image in images]))


def test_the_control_changes_only_who_is_grouped(images):
    level, control = narrow().eval(), narrow(shuffled=True).eval()
    assert_close(level.state_dict(), control.state_dict(), atol=0, rtol=0)
    true, false = (model.superpixels.structure(images) for model in (level, control))
    assert torch.equal(true.labels, false.labels)
    assert torch.equal(true.hypergraph.edge_degree(), false.hypergraph.edge_degree())
    assert (level(images) - control(images)).abs().max() > 0.01


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize(("value", "size", "count"), [(0, 16, 4), (0.4, 16, 4), (1, 64, 1)])
def test_blank_images_give_finite_outputs_and_gradients(value, size, count, shuffled):
    level, blank = narrow(size, shuffled=shuffled), torch.full((1, 1, 32, 32), float(value))
    assert level.superpixels.structure(blank).hypergraph.num_vertices == count
    output = level(blank)
    assert all(t.isfinite().all() for t in [output, *gradients(level, output).values()])


def test_autocast_changes_only_the_rounding(images):
    level = narrow().eval()
    with torch.autocast("cpu", torch.bfloat16):
        rounded, found = level(images), level.superpixels.structure(images)
    assert torch.equal(found.hypergraph.index, level.superpixels.structure(images).hypergraph.index)
    assert_close(rounded.float(), level(images), atol=0.05, rtol=0.05)
    assert all(g.isfinite().all() for g in gradients(level, rounded).values())


def test_no_tensor_is_made_on_the_default_device(images, monkeypatch):
    monkeypatch.setattr(torch, "as_tensor", lambda x: x)  # it would move its input to that device
    level = narrow(shuffled=True).eval()
    with torch.device("meta"):
        output = level(images)
    assert_close(output, level(images))


def test_the_papers_size_adds_about_five_million_parameters():
    with torch.device("meta"):
        level = InputLevel(48, hidden=1280, blocks=5)
    assert sum(p.numel() for p in level.parameters()) == pytest.approx(43e6 - 38e6, rel=0.1)


def test_a_bad_shape_is_named():
    for shape in (1, 3, 32, 32), (1, 1, 30, 32), (1, 32, 32):
        with pytest.raises(ValueError, match="multiples of 4"):
            narrow()(torch.zeros(shape))
