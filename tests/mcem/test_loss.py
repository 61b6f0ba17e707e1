import math

import pytest
import torch
from torch.testing import assert_close
from torchvision.ops import sigmoid_focal_loss

from sar_topo.mcem.assignment import Matches
from sar_topo.mcem.decoding import Cells, decode
from sar_topo.mcem.loss import focal_loss, giou_loss, loss_terms, varifocal_loss


def test_focal_on_hard_targets_equals_torchvision():
    torch.manual_seed(0)
    logits, targets = 4 * torch.randn(50, requires_grad=True), torch.randint(2, (50,)).float()
    ours, theirs = focal_loss(logits, targets), sigmoid_focal_loss(logits, targets, alpha=-1)
    assert_close(ours, theirs)
    assert_close(*(torch.autograd.grad(loss.sum(), logits) for loss in (ours, theirs)))


@pytest.mark.parametrize("q", [0, 0.3, 1])
@pytest.mark.parametrize("p", [0.01, 0.3, 0.9])
def test_score_losses_equal_their_formulas(p, q):
    entropy = -q * math.log(p) - (1 - q) * math.log(1 - p)
    pair = torch.tensor(p, dtype=torch.float64).logit(), torch.tensor(q, dtype=torch.float64)
    assert focal_loss(*pair).item() == pytest.approx((p - q) ** 2 * entropy)
    assert varifocal_loss(*pair).item() == pytest.approx((q or 0.75 * p**2) * entropy)


def test_score_losses_stay_finite_on_extreme_logits():
    logits = torch.tensor([-1e4, 1e4, -1e4, 1e4], requires_grad=True)
    targets = torch.tensor([0, 0, 0.7, 0.7])
    total = (focal_loss(logits, targets) + varifocal_loss(logits, targets)).sum()
    assert total.isfinite()
    assert torch.autograd.grad(total, logits)[0].isfinite().all()


def test_giou_equals_counting_pixels():
    torch.manual_seed(0)
    corners = torch.randint(0, 12, (2, 30, 2))
    boxes, ships = torch.cat([corners, corners + torch.randint(1, 12, (2, 30, 2))], dim=-1)
    matches = Matches(torch.randint(30, (30,)), torch.rand(30))
    expected = 0
    for cell, (ship, weight) in enumerate(zip(*matches, strict=True)):
        a, b = (
            {(x, y) for x in range(x1, x2) for y in range(y1, y2)}
            for x1, y1, x2, y2 in (boxes[cell].tolist(), ships[ship].tolist())
        )
        hull = math.prod(max(axis) - min(axis) + 1 for axis in zip(*a | b, strict=True))
        expected += weight * (1 - len(a & b) / len(a | b) + (hull - len(a | b)) / hull)
    assert_close(giou_loss(boxes.float(), ships.float(), matches), expected)


def test_the_terms_of_two_cells_by_hand():
    # The first cell covers 3/4 of a ship of class 1; the second lies on sea. All scores are 1/2.
    boxes = torch.tensor([[[0.0, 0, 8, 6], [8, 0, 16, 8]]])
    centres, strides = torch.tensor([[4.0, 4], [12, 4]]), torch.tensor([8.0, 8])
    logits = torch.zeros(1, 2, 2, requires_grad=True)
    target = {"boxes": torch.tensor([[0.0, 0, 8, 8]]), "labels": torch.tensor([1])}
    terms = loss_terms(Cells(boxes, logits, centres, strides), [target])
    assert {name: term.item() for name, term in terms.items()} == pytest.approx(
        {
            "giou": 0.75 * 0.25,
            "focal": (0.25**2 + 3 * 0.5**2) * math.log(2),
            "varifocal": (0.75 + 3 * 0.75 * 0.5**2) * math.log(2),
            "inside": 0.25,
        }
    )
    (slope,) = torch.autograd.grad(terms["focal"], logits)
    assert (slope[0] < 0).tolist() == [[False, True], [False, False]]  # only that score rises


def test_the_order_of_images_and_of_ships_does_not_matter():
    torch.manual_seed(0)
    levels = [torch.randn(2, 6, n, n) for n in (8, 4, 2)]
    ships = {"boxes": torch.tensor([[3.0, 5, 40, 22], [25, 9, 60, 61]]), "labels": torch.arange(2)}
    sea = {name: value[:0] for name, value in ships.items()}
    swapped = {name: value.flip(0) for name, value in ships.items()}
    assert_close(
        loss_terms(decode(levels), [ships, sea]),
        loss_terms(decode([level.flip(0) for level in levels]), [sea, swapped]),
    )
