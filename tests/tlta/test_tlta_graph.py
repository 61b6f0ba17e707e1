"""The export: each swapped piece against what it replaces, and the graph against torch."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from sar_topo.detection.dense_hypergraphs import DenseProposalLevel
from sar_topo.detection.looped_mean_shift import looped_modes, nested_incidence
from sar_topo.detection.rewrites import Rewrites
from sar_topo.detection.runtime import open_session
from sar_topo.detection.tlta_graph import TraceableTLTA, tlta_graph
from sar_topo.sar.images import Scaling, read_image
from sar_topo.sar.simulator import simulate
from sar_topo.tlta import superpixel_hypergraph
from sar_topo.tlta.config import ABLATIONS, CONFIGS, SMALL
from sar_topo.tlta.control import fixed_permutation
from sar_topo.tlta.proposal_hypergraphs import ProposalLevel
from sar_topo.tlta.proposals import clamp_size
from sar_topo.tlta.superpixel_hypergraph import describe, nested_hyperedges, standardise
from sar_topo.tlta.superpixels import slic
from sar_topo.training.weights import load_weights

quick = settings(derandomize=True, deadline=None, max_examples=20)


@pytest.fixture(autouse=True)
def _seeded_and_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def chip(size, seed=1):
    return torch.from_numpy(Scaling()(simulate(seed, size, 4, coast=True).image))[None, None]


def lively(config):
    """A model of two classes whose decoder moves boxes, with proposals in both pathways."""
    model = config.build(2).eval()
    for parameter in model.parameters():
        parameter += 0.05 * torch.randn_like(parameter) * (not parameter.any())
    scores = model.proposer.ppn.scores
    logits = model.proposer(chip((70, 90)))[1].logits - scores.bias
    scores.weight /= logits.std()
    scores.bias.fill_(-0.85 - (logits / logits.std()).flatten().topk(20).values[-1])
    return model


def runner(model):
    """`model`'s graph, checked, as a function like `TraceableTLTA`."""
    graph = tlta_graph(model)
    onnx.checker.check_model(graph)
    session = open_session(graph.SerializeToString())

    def run(image, min_score):
        feed = {"image": image.numpy(), "min_score": min_score.numpy()}
        return [torch.from_numpy(x) for x in session.run(["boxes", "scores", "labels"], feed)]

    return run


def assert_same_boxes(run, model, image, min_score=0.05):
    """Gives their number. Two boxes whose scores are all but equal may come in either order."""
    boxes, scores, labels = run(image, torch.tensor(min_score))
    (expected,) = model.predict(image, min_score)
    assert_close(scores, expected["scores"], atol=1e-3, rtol=0)
    if len(boxes):
        ours = torch.cat([boxes, labels[:, None]], 1)
        theirs = torch.cat([expected["boxes"], expected["labels"][:, None]], 1)
        apart = torch.cdist(ours, theirs, p=torch.inf)
        assert apart.amin(0).max() < 0.02 and apart.amin(1).max() < 0.02
    return len(boxes)


@quick
@given(st.integers(0, 99), st.integers(0, 99), st.integers(0, 99))
def test_a_size_is_clamped_as_by_min_and_max(size, low, high):
    assert clamp_size(size, low, high) == min(high, max(low, size))


@pytest.mark.parametrize("count", [0, 1, 2, 3, 17, 1000, 520 * 520])
def test_the_rewritten_shuffle_is_torchs(count):
    with Rewrites():
        found = fixed_permutation(count, torch.device("cpu"))
    assert torch.equal(found, torch.randperm(count, generator=torch.manual_seed(0)))


def test_rewritten_calls_give_what_torchs_give():
    x, index = torch.randn(7, 6), torch.tensor([3, 0, 3, 5, 3, 0, 6])
    attention, bias = nn.MultiheadAttention(6, 2, batch_first=True), torch.randn(2, 4, 7)
    attention.in_proj_bias.normal_()

    def calls():
        return [
            F.embedding_bag(index[:6].view(3, 2), x, mode="sum", per_sample_weights=x[:3, :2]),
            attention(x[None, :4], x[None], 2 * x[None], attn_mask=bias, need_weights=False)[0],
            F.layer_norm(x.mT, [7]),
            F.layer_norm(x, [6], x[0], x[1]),
            torch.std_mean(x, 0, correction=0),
            torch.tensor([(index[0], index[1]), (4, 5)]),
            [index.bincount(), index.index_select(0, index.int()), x.index_add(0, index, x)],
            [torch.cat(x.split(2)), x.split([2, 4], dim=1), x[None].movedim(0, -1)],
            [x.expm1(), (3 * x).frac(), (index - 4) // 3],
        ]

    with Rewrites():
        rewritten = calls()
    assert_close(rewritten, calls())


@pytest.mark.parametrize(("pathways", "shuffled"), [(2, False), (1, False), (2, True)])
@pytest.mark.parametrize("positives", [0, 1, 3, 9, 20])
def test_the_dense_proposal_level_equals_the_sparse_one(pathways, shuffled, positives):
    level, regions = ProposalLevel(3, 8, 5, pathways, shuffled), torch.randn(1, 20, 3, 8)
    regions[:, 13:] = regions[:, 13:14]
    logits = torch.where(torch.randperm(20) < positives, 2.0, -3.0).view(1, 20, 1)
    assert_close(DenseProposalLevel(level)(regions, logits), level(regions, logits))


@pytest.mark.parametrize("seed", range(6))
def test_looped_mean_shift_gives_the_same_hyperedges_where_padding_makes_ties(seed):
    image = F.pad(chip((130, 200), seed), (0, 24, 0, 30)) * (seed > 0)
    points = standardise(describe(image[0, 0], slic(image)[0]))
    assert torch.equal(nested_incidence(points), nested_hyperedges(points).to_incidence())


def test_looped_mean_shift_takes_the_same_bands(monkeypatch):
    monkeypatch.setattr(superpixel_hypergraph, "MAX_POINTS", 40)
    points = torch.randn(100, 3)
    assert_close(looped_modes(points, 0.75, 40), superpixel_hypergraph._modes(points, 0.75))


@pytest.mark.parametrize("row", ABLATIONS)
def test_the_swaps_change_no_box_of_any_row(row):
    model = lively(CONFIGS[f"tlta-small-{row}"])
    assert assert_same_boxes(TraceableTLTA(model), model, chip((70, 90)), 0.1) > 3


@pytest.fixture(scope="module")
def shipped():
    model = load_weights("tlta-small-ssdd").model
    return runner(model), model


@pytest.mark.parametrize("size", [(64, 64), (130, 200), (333, 97), (545, 530)])
def test_the_shipped_graph_gives_torchs_boxes_at_any_size(shipped, size):
    assert assert_same_boxes(*shipped, chip(size)) > 0


@pytest.mark.parametrize(("size", "value"), [((1, 1), 0.5), ((7, 300), 1.0), ((96, 96), 0.0)])
def test_the_shipped_graph_takes_blank_images(shipped, size, value):
    assert assert_same_boxes(*shipped, torch.full((1, 1, *size), value), 0.5) == 0


def test_exporting_leaves_the_model_as_it_was(shipped):
    assert_close(shipped[1].state_dict(), load_weights("tlta-small-ssdd").model.state_dict())
    assert all(parameter.requires_grad for parameter in shipped[1].parameters())


def test_the_shipped_graph_gives_torchs_boxes_on_real_chips(shipped, real_data):
    files = sorted((real_data / "ssdd/JPEGImages").glob("*.jpg"))[::300]
    images = [torch.from_numpy(Scaling()(read_image(file)))[None, None] for file in files]
    assert np.all([assert_same_boxes(*shipped, image, 0.3) for image in images])


OTHERS = {row: CONFIGS[f"tlta-small-{row}"] for row in ABLATIONS} | {
    "few queries, large superpixels": replace(SMALL, queries=3, segment_size=100, window=7),
    "paper-sized": CONFIGS["tlta"],
}


@pytest.mark.slow
@pytest.mark.parametrize("row", OTHERS)
def test_every_other_row_exports(row):
    model = lively(OTHERS[row])
    run = runner(model)
    for size in (70, 90), (161, 120):
        assert assert_same_boxes(run, model, chip(size), 0.1) > 1
