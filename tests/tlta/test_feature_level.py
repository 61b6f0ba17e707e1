"""Swin's stages, the soft hypergraph, and attention at the level of vertices and hyperedges."""

import pytest
import timm
import torch
from torch import nn
from torch.testing import assert_close

from sar_topo.hypergraph import HGCB, Hypergraph
from sar_topo.tlta.feature_level import ELFSA, VLFSA, FeatureLevel
from sar_topo.tlta.soft_hypergraphs import FAHGC, SoftHGCB
from sar_topo.tlta.swin import Swin, swin_stage


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def test_the_stages_equal_those_of_timms_own_model():
    depths = (2, 2, 2, 2)
    theirs = timm.models.SwinTransformer(
        img_size=128, embed_dim=32, depths=depths, num_heads=(1, 2, 4, 8), window_size=2
    ).eval()
    ours = Swin((32, 64, 128, 256), depths, 2, 4, [nn.Identity()] * 4)
    ours.stages.load_state_dict(theirs.layers.state_dict())
    x = torch.randn(1, 32, 32, 32)
    assert_close(ours(x)[-1].movedim(1, -1), theirs.layers(x.movedim(1, -1)))


def test_memberships_follow_equations_26_and_27():
    construct, x = FAHGC(6, edges=3, bottleneck=4), torch.randn(2, 5, 6)
    for image, log_h in zip(x, construct(x), strict=True):
        offsets = construct.offsets(torch.cat([image.mean(0), image.max(0).values]))
        scores = construct.query(image) @ (construct.prototypes + offsets.view(3, 6)).T / 6**0.5
        scores = scores - scores.mean(1, keepdim=True)  # our contrast, on (N, M)
        scores = scores / (scores.var(0, correction=0) + 1e-5).sqrt()
        assert_close(log_h.exp().T, scores.exp() / scores.exp().sum(0))


def test_the_dense_block_equals_the_sparse_one_in_values_and_gradients():
    dense, sparse = SoftHGCB(6), HGCB(6)
    sparse.load_state_dict(dense.state_dict())
    x = torch.randn(2, 7, 6, requires_grad=True)
    logits = (2 * torch.randn(2, 3, 7)).requires_grad_()
    ours = dense(x, logits.log_softmax(2))
    theirs = sparse(x.flatten(0, 1), Hypergraph.from_incidence(logits.softmax(2).mT)).view_as(x)
    assert_close(ours, theirs)
    assert_close(*(torch.autograd.grad(y.square().sum(), (x, logits)) for y in (ours, theirs)))


def test_a_vertex_that_is_in_no_hyperedge_to_speak_of_stays_finite():
    logits = torch.tensor([[[0.0, -500, 0], [0, -600, 1]]], requires_grad=True)
    y = SoftHGCB(4)(torch.randn(1, 3, 4), logits.log_softmax(2))
    y.sum().backward()
    assert y.isfinite().all() and logits.grad.isfinite().all()


def test_on_hard_hyperedges_the_attentions_are_equations_28_to_30():
    members, x = [[0, 1, 2], [2, 3]], torch.randn(4, 5)
    log_h = Hypergraph.from_lists(members, 4).to_incidence().T.log()[None]
    gather, spread = VLFSA(5), ELFSA(5)
    mixed = gather.mix(x)
    alphas = [gather.score(mixed[m].relu()).softmax(0) for m in members]
    edges = torch.stack([(a * mixed[m]).sum(0) for a, m in zip(alphas, members, strict=True)])
    assert_close(gather(x[None], log_h)[0], edges.relu())
    sent = spread.mix(edges.relu())
    shared = (spread.score(sent.relu()).softmax(0) * sent).sum(0)
    expected = torch.stack([sent[0], sent[0], shared, sent[1]]).relu()
    assert_close(spread(edges.relu()[None], log_h)[0], expected)


@pytest.mark.parametrize(("vl_fsa", "el_fsa"), [(False, False), (True, False), (True, True)])
def test_the_level_starts_as_the_identity_and_does_not_collapse(vl_fsa, el_fsa):
    level, x = FeatureLevel(12, 16, vl_fsa=vl_fsa, el_fsa=el_fsa), torch.randn(2, 4, 5, 12)
    assert torch.equal(level(x), x)
    nn.init.normal_(level.leave.weight)
    assert ((level(x) - x).flatten(1, 2).std(1).mean(1) > 1e-3).all()


def test_recomputing_on_a_large_grid_changes_no_gradient(monkeypatch):
    level, x = FeatureLevel(12, 16), torch.randn(2, 4, 5, 12, requires_grad=True)
    nn.init.normal_(level.leave.weight)
    calls, inputs = [], [x, *level.parameters()]
    level.construct.register_forward_hook(lambda *_: calls.append(1))
    kept = torch.autograd.grad(level(x).square().sum(), inputs)
    monkeypatch.setattr("sar_topo.tlta.feature_level.RECOMPUTE", 1)
    assert_close(torch.autograd.grad(level(x).square().sum(), inputs), kept)
    assert len(calls) == 1 + 2


def test_the_control_changes_the_result_and_is_repeatable():
    plain, control = FeatureLevel(12, 16), FeatureLevel(12, 16, shuffled=True)
    nn.init.normal_(plain.leave.weight)
    control.load_state_dict(plain.state_dict())
    x = torch.randn(2, 4, 5, 12)
    assert not torch.allclose(control(x), plain(x), atol=1e-3)
    assert_close(control(x)[1:], control(x[1:]))


@pytest.mark.parametrize(("window", "rows", "columns"), [(4, 1, 1), (4, 3, 2), (7, 2, 5)])
def test_the_shift_mask_is_timms(window, rows, columns):
    block = swin_stage(None, 32, 2, window, 1).blocks[1]
    x = torch.zeros(1, rows * window, columns * window, 32)
    assert torch.equal(block.get_attn_mask(x), super(type(block), block).get_attn_mask(x))
