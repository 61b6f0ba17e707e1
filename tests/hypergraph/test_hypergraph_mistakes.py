"""Outdated copies, evaluation modes, and the mistakes that a newcomer is likeliest to make."""

from copy import deepcopy

import pytest
import torch
from torch.autograd import grad
from torch.testing import assert_close

from sar_topo.hypergraph import Hypergraph, SpectralConv, spatial_smooth

INDEX = torch.tensor([[0, 1, 2, 2, 3], [0, 0, 0, 1, 1]])
X = torch.tensor([[0.0], [3], [6], [2]])
COPIES = {
    "batch": lambda hg: Hypergraph.batch([hg]),
    "join": lambda hg: Hypergraph.join([hg]),
    "to": lambda hg: hg.to(torch.float64),
    "chain": lambda hg: Hypergraph.batch([Hypergraph.join([hg]).to(torch.float64)]).reweighted(),
}
copies = pytest.mark.parametrize("copy", COPIES.values(), ids=COPIES)


@copies
@pytest.mark.parametrize(("name", "size"), [("weight", 2), ("membership", 5)])
def test_an_outdated_copy_is_refused(copy, name, size):
    learned = torch.nn.Parameter(torch.ones(size))
    hg = Hypergraph(INDEX, 4, **{name: learned})
    copied = copy(hg)
    assert spatial_smooth(X, copied).flatten().tolist() == pytest.approx([3, 3, 3.5, 4])
    spatial_smooth(X, copied).square().sum().backward()
    torch.optim.SGD([learned], 0.01).step()
    for recording in (True, False):
        with torch.set_grad_enabled(recording), pytest.raises(ValueError, match=f"learned {name}"):
            spatial_smooth(X, copied)
    for fresh in (copy(hg), copied.reweighted(**{name: learned}), hg.to("cpu")):
        assert_close(spatial_smooth(X, fresh), spatial_smooth(X, hg))


def test_outdated_views_and_matrices_are_refused():
    w, h = torch.nn.Parameter(torch.ones(4)), torch.nn.Parameter(torch.ones(4, 2))
    built = [Hypergraph.batch([Hypergraph(INDEX, 4, w[:2])]), Hypergraph.from_incidence(h)]
    w.data[0] = h.data[0, 0] = 2
    for hg in built:
        with pytest.raises(ValueError, match="has changed since"):
            spatial_smooth(X, hg)


@pytest.mark.parametrize("value", [-1, torch.nan])
def test_an_edit_before_the_first_call_is_checked(value):
    hg = Hypergraph(INDEX, 4)
    hg.weight[1] = value
    with pytest.raises(ValueError, match=rf"weight\[1\] is {value}"):
        spatial_smooth(X, hg)


@pytest.mark.parametrize(
    "build",
    [
        *COPIES.values(),
        lambda hg: Hypergraph.from_mean_shift(X, [1.0, 2.0]),
        lambda hg: Hypergraph.from_incidence(hg.to_incidence()),
        lambda hg: hg.reweighted([3.0, 1.0]),
    ],
)
def test_what_was_built_in_inference_mode_can_be_trained(build):
    hg = Hypergraph(INDEX, 4, [1.0, 2.0], membership=[1, 1, 0.5, 0.5, 1])
    with torch.inference_mode():
        built = build(hg)
    for name, size in {"weight": built.num_edges, "membership": built.index.shape[1]}.items():
        learned = torch.ones(size, requires_grad=True)
        ys = [spatial_smooth(X, g.reweighted(**{name: learned})) for g in (built, build(hg))]
        assert_close(*(grad(y.square().sum(), learned) for y in ys))


@copies
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_copies_made_in_evaluation_record_no_gradient(copy, mode):
    hg = Hypergraph(INDEX, 4, torch.nn.Parameter(torch.ones(2)))
    with mode():
        assert not copy(hg).weight.requires_grad
    assert copy(hg).weight.requires_grad


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: SpectralConv(1, 2)(X, INDEX), r"not torch.Tensor: use Hypergraph\(index"),
        (lambda: spatial_smooth(X.numpy(), Hypergraph(INDEX, 4)), "tensor, not ndarray"),
        (lambda: Hypergraph(4, [[0, 1, 2], [2, 3]]), r"from_lists\(hyperedges, num_vertices\)"),
        (lambda: Hypergraph.from_lists(4, [[0, 1, 2], [2, 3]]), "hyperedges first"),
        (lambda: SpectralConv(1, 2, True), "activation must be a function or None, not True"),
        (lambda: Hypergraph(INDEX, 4, graph=[0, 0, 0, 1]), "hyperedge 1 has members in more"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()


@pytest.mark.filterwarnings("ignore:Sparse CSR")
@pytest.mark.parametrize(
    "kind", [torch.Tensor.numpy, torch.Tensor.to_sparse, torch.Tensor.to_sparse_csr]
)
def test_other_kinds_of_incidence(kind):
    h = torch.tensor([[1, 0], [1, 0], [0.5, 1], [0, 1]])
    hg = Hypergraph.from_incidence(kind(h), [1, 2])
    assert (hg.vertex_degree().tolist(), hg.index.tolist()) == ([1, 1, 2.5, 2], INDEX.tolist())
    both = Hypergraph.from_incidence(kind(torch.stack([h, 2 * h])), [1, 2])
    assert both.vertex_degree().tolist() == [1, 1, 2.5, 2, 2, 2, 5, 4]


def test_a_batch_size_needs_its_graph():
    assert Hypergraph(INDEX, 4, num_graphs=1).num_graphs == 1
    with pytest.raises(ValueError, match="num_graphs=2 needs graph"):
        Hypergraph(INDEX, 4, num_graphs=2)


@pytest.mark.parametrize(("name", "size"), [("weight", 2), ("membership", 5)])
def test_a_deep_copy_of_a_converted_hypergraph_learns_its_own_parameter(name, size):
    learned = torch.nn.Parameter(torch.arange(1.0, size + 1))
    hg = Hypergraph(INDEX, 4, **{name: learned}).to(torch.float64)
    with torch.no_grad():
        twin, its_own = deepcopy((hg, learned))
    expected, found = (spatial_smooth(X, graph).square().sum() for graph in (hg, twin))
    found.backward()
    assert learned.grad is None and getattr(twin, name).dtype == torch.float64
    assert_close((found, its_own.grad), (expected, *grad(expected, learned)))
    its_own.data += 1
    assert_close(spatial_smooth(X, hg).square().sum(), expected)
    with pytest.raises(ValueError, match="has changed since"):
        spatial_smooth(X, twin)


def test_a_deep_copy_that_would_cut_off_the_gradient_is_refused():
    hg = Hypergraph(INDEX, 4, torch.nn.Parameter(torch.ones(2)))
    assert deepcopy(hg).weight is not hg.weight
    with pytest.raises(ValueError, match="cannot be deep-copied: detach it"):
        deepcopy(Hypergraph.batch([hg, hg]))
