"""Agreement with DHG and PyG, and exchange with both."""

import pickle
import sys
import warnings

import dhg
import pytest
import torch
from torch.autograd import grad
from torch.testing import assert_close

from sar_topo.hypergraph import HGCB, Hypergraph, SpatialConv, spatial_smooth, spectral_smooth

with warnings.catch_warnings(action="ignore"):
    from torch_geometric.data import Batch, Data
    from torch_geometric.data.hypergraph_data import HyperGraphData
    from torch_geometric.loader import DataLoader
    from torch_geometric.nn import HypergraphConv

pytestmark = pytest.mark.filterwarnings("ignore:Sparse (invariant|CSR)")

# Equal hyperedges, empty ones (one of them last), a repeated member and an isolated last vertex.
AWKWARD = ([[1, 2], [], [0, 1, 3], [1, 2], [1, 2], [3, 3, 4], []], 6, [1, 2, 3, 4, 5, 6, 7.5])


def assert_same(a, b):
    assert type(a) is type(b)
    assert (a.num_vertices, a.num_graphs, a.to_lists()) == (
        b.num_vertices,
        b.num_graphs,
        b.to_lists(),
    )
    assert_close((a.weight, a.membership, a.graph), (b.weight, b.membership, b.graph))


def assert_same_with_gradients(ours, theirs, x):
    up = torch.randn_like(ours)
    assert_close((ours, grad(ours, x, up)), (theirs, grad(theirs, x, up)))


def test_equals_dhg_with_unequal_weights():
    lists = [torch.randperm(30)[:size].tolist() for size in range(1, 13)]
    weights, x = (torch.rand(12) + 0.1).tolist(), torch.randn(30, 5, requires_grad=True)
    hg, theirs = Hypergraph.from_lists(lists, 30, weights), dhg.Hypergraph(30, lists, weights)
    assert_same_with_gradients(spectral_smooth(x, hg), theirs.smoothing_with_HGNN(x), x)
    assert_same_with_gradients(spatial_smooth(x, hg), theirs.v2v(x, aggr="mean"), x)


@pytest.mark.parametrize("c_out", [2, 8])
def test_equals_pyg_with_unit_weights(c_out):
    hg, x = Hypergraph.from_lists(*AWKWARD[:2]), torch.randn(6, 5, requires_grad=True)
    ours, theirs = SpatialConv(5, c_out, activation=None), HypergraphConv(5, c_out, bias=False)
    theirs.lin.weight = ours.theta.weight
    assert_same_with_gradients(ours(x, hg), theirs(x, hg.index), [x, ours.theta.weight])


def test_dhg_keeps_every_hyperedge():
    hg, x = Hypergraph.from_lists(*AWKWARD), torch.randn(6, 2)
    theirs = hg.to_dhg()
    assert_same(Hypergraph.from_dhg(theirs), hg)
    assert_close(theirs.v2v(x), spatial_smooth(x, hg))
    assert_close(theirs.smoothing_with_HGNN(x), spectral_smooth(x, hg))
    bare = Hypergraph.from_lists([], 3)
    assert_same(Hypergraph.from_dhg(bare.to_dhg()), bare)


def test_dhg_groups_and_vertex_weights():
    theirs, x = dhg.Hypergraph(4, [[0, 1], [1, 2]], [2.0, 3.0]), torch.randn(4, 2)
    theirs.add_hyperedges([[0, 1], [2, 3]], [5.0, 1.0], group_name="more")
    assert_close(spatial_smooth(x, Hypergraph.from_dhg(theirs)), theirs.v2v(x))
    more = Hypergraph.from_dhg(theirs, "more")
    assert_close(spectral_smooth(x, more), theirs.smoothing_with_HGNN_of_group("more", x))
    with pytest.raises(ValueError, match="no group 'less'"):
        Hypergraph.from_dhg(theirs, "less")
    with pytest.warns(UserWarning, match="vertex weights are left out"):
        Hypergraph.from_dhg(dhg.Hypergraph(2, [[0, 1]], v_weight=[1.0, 2.0]))


def test_what_dhg_cannot_hold_is_refused(random_hypergraph, monkeypatch):
    with pytest.raises(ValueError, match="soft memberships"):
        random_hypergraph(soft=True).to_dhg()
    with pytest.raises(ValueError, match="no vertices"):
        random_hypergraph(0, 0).to_dhg()
    monkeypatch.setitem(sys.modules, "dhg", None)
    with pytest.raises(ImportError, match=r'pip install "sar_topo\[dhg\]"'):
        random_hypergraph().to_dhg()


@pytest.fixture
def assorted(random_hypergraph):
    return [
        Hypergraph.from_lists(*AWKWARD),
        Hypergraph.from_lists([[0], [0, 1], [1]], 3),  # as many hyperedges as vertices
        Hypergraph.from_lists([], 2),
        random_hypergraph(3, 7, soft=True),
        Hypergraph.from_lists([], 0),
    ]


def test_pyg_round_trips(assorted):
    for hg in [*assorted, Hypergraph.batch(assorted)]:
        back = Hypergraph.from_pyg(pickle.loads(pickle.dumps(hg.to_pyg())))
        assert_same(back, hg)
        assert_close(back.index, hg.index)


def test_a_pyg_data_loader_pipeline(assorted):
    examples, block = [hg.to_pyg(x=torch.randn(hg.num_vertices, 4)) for hg in assorted], HGCB(4)
    alone = torch.cat([block(data.x, hg) for data, hg in zip(examples, assorted, strict=True)])
    for size in (2, 5):
        loaded = list(DataLoader(examples, batch_size=size))
        assert_close(torch.cat([block(b.x, Hypergraph.from_pyg(b)) for b in loaded]), alone)
    assert_same(Hypergraph.from_pyg(loaded[0]), Hypergraph.batch(assorted))
    assert_same(Hypergraph.from_pyg(loaded[0][3]), assorted[3])


@pytest.mark.parametrize(("kind", "prefix"), [(Data, "hyperedge"), (HyperGraphData, "edge")])
def test_pygs_own_classes(kind, prefix, assorted):
    parts = assorted[:2] * 2
    examples = [
        kind(
            x=torch.ones(hg.num_vertices, 1),
            **{f"{prefix}_index": hg.index, f"{prefix}_weight": hg.weight},
        )
        for hg in parts
    ]
    assert_same(Hypergraph.from_pyg(examples[1]), parts[1])
    assert_same(Hypergraph.from_pyg(Batch.from_data_list(examples)), Hypergraph.batch(parts))


def test_ambiguous_pyg_data_is_refused():
    index = torch.tensor([[0, 1], [1, 0]])
    with pytest.raises(ValueError, match="no hyperedge_index"):
        Hypergraph.from_pyg(Data(edge_index=index, num_nodes=2))
    with pytest.raises(ValueError, match="vertex count is unknown"):
        Hypergraph.from_pyg(Data(hyperedge_index=index))


INDEX = torch.tensor([[0, 1, 2, 2, 3], [0, 0, 0, 1, 1]])
TWICE = [[0, 1, 2], [2, 3], [4, 5, 6], [6, 7]]
classes = pytest.mark.parametrize(
    ("kind", "key"), [(Data, "hyperedge_index"), (HyperGraphData, "edge_index")]
)


def twice(kind, key, **more):
    return Batch.from_data_list([kind(x=torch.ones(4, 1), **{key: INDEX}, **more)] * 2)


@classes
@pytest.mark.parametrize("name", ["edge_weight", "hyperedge_weight"])
def test_amounts_set_after_collation_are_read(kind, key, name):
    data, w = twice(kind, key), torch.tensor([1.0, 2, 3, 4], requires_grad=True)
    data[name], data.membership = w, torch.full((10,), 0.5, requires_grad=True)
    hg = Hypergraph.from_pyg(data)
    assert hg.to_lists() == TWICE
    assert hg.vertex_degree().tolist() == [0.5, 0.5, 1.5, 1, 1.5, 1.5, 3.5, 2]
    for_w, for_h = grad(hg.vertex_degree().sum(), [w, data.membership])
    assert (for_w.tolist(), for_h.tolist()) == ([1.5, 1, 1.5, 1], [1, 1, 1, 2, 2, 3, 3, 3, 4, 4])
    data[name] = torch.ones(6)
    with pytest.raises(ValueError, match=f"{name} must have one value for each of 4"):
        Hypergraph.from_pyg(data)


@classes
def test_an_index_set_after_collation_is_read(kind, key):
    data = twice(kind, key)
    for lists in (TWICE, [[0, 1], [2, 3], [4, 7]], [[4, 5, 6], [6, 7], [0, 1, 2], [2, 3]]):
        data[key] = Hypergraph.from_lists(lists, 8).index
        hg = Hypergraph.from_pyg(data)
        assert (hg.to_lists(), hg.graph.tolist()) == (lists, [0] * 4 + [1] * 4)
    data = twice(kind, key, hyperedge_weight=torch.ones(3))
    data[key] = data[key][:, ::2]
    with pytest.raises(ValueError, match=f"{key} does not fit hyperedge_weight"):
        Hypergraph.from_pyg(data)


def test_which_weights_pyg_data_means():
    data = Data(hyperedge_index=INDEX, edge_weight=torch.tensor([3.0, 4]), num_nodes=4)
    assert Hypergraph.from_pyg(data).weight.tolist() == [3, 4]
    data.edge_index = torch.tensor([[0, 1], [1, 0]])
    assert Hypergraph.from_pyg(data).weight.tolist() == [1, 1]
    with pytest.raises(ValueError, match="both hyperedge_weight and edge_weight"):
        Hypergraph.from_pyg(Hypergraph(INDEX, 4).to_pyg(hyperedge_weight=torch.ones(2)))


@pytest.mark.parametrize("subset", [[3, 2, 0], [True, False, True, True]])
@pytest.mark.parametrize("weight", [[1.0, 2], [1.0, 2, 3, 4]])
def test_subgraph_slices_every_amount(subset, weight):
    h, x, subset = [0.25, 0.5, 0.75, 1, 2], torch.arange(4.0)[:, None], torch.tensor(subset)
    hg = Hypergraph(INDEX, 4, weight, membership=h)
    data = hg.to_pyg(x=x).subgraph(subset)
    part = Hypergraph.from_pyg(data)
    assert_close((data.x, part.to_incidence()), (x[subset], hg.to_incidence()[subset, :2]))
    assert_close(data.edge_index, HyperGraphData(x, INDEX).subgraph(subset).edge_index)
    last = Hypergraph.from_pyg(hg.to_pyg().subgraph(torch.tensor([2, 3])))
    assert (last.to_incidence().tolist(), last.weight.tolist()) == ([[1], [2]], [2])


def test_a_data_loader_refuses_a_batch_among_its_examples():
    hg = Hypergraph(INDEX, 4)
    one, two = hg.to_pyg(), Hypergraph.batch([hg, hg]).to_pyg()
    for examples in ([two], [two, two], [one, two], [two, one]):
        with pytest.raises(ValueError, match="already a batch"):
            list(DataLoader(examples, batch_size=2))


def test_dhgs_objects_in_place_of_ours():
    theirs = dhg.Hypergraph(4, [[0, 1, 2], [2, 3]])
    assert Hypergraph.from_incidence(theirs.H, [1, 2]).vertex_degree().tolist() == [1, 1, 3, 2]
    with pytest.raises(TypeError, match=r"not dhg\..*from_dhg"):
        spatial_smooth(torch.ones(4), theirs)
