import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close
from torchvision.ops import box_iou

from sar_topo.mcem.assignment import assign_aligned, assign_inside
from sar_topo.mcem.decoding import decode

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)
corner = st.integers(0, 120) | st.floats(0, 120, width=32)
side = st.sampled_from([0.01, 1, 8, 16, 32]) | st.floats(0.5, 128, width=32)
ship = st.builds(lambda x, y, w, h: [x, y, x + w, y + h], corner, corner, side, side)


def taught(matches):
    return matches.weights.nonzero()[:, 0]


def assign(ships, seed=0, spread=2):
    """Both assignments of `ships` on a 128 px image, under random predictions."""
    torch.manual_seed(seed)
    cells = decode([spread * torch.randn(1, 5, n, n) for n in (16, 8, 4)])
    ships = torch.tensor(ships, dtype=torch.float32)
    scores = cells.logits[0].sigmoid().T.expand(len(ships), -1)
    aligned = assign_aligned(cells.boxes[0], scores, cells.centres, ships)
    return cells, aligned, assign_inside(cells.centres, cells.strides, ships)


@seeded
@given(ship, st.integers(0, 99), st.sampled_from([0, 2, 50]))
def test_a_lone_ship_gets_one_to_ten_cells(box, seed, spread):
    cells, aligned, _ = assign([box], seed, spread)
    assert 1 <= len(taught(aligned)) <= 10
    best = box_iou(torch.tensor([box]), cells.boxes[0, taught(aligned)]).max()
    assert_close(aligned.weights.max(), best.clamp_min(1e-3))


@seeded
@given(st.lists(ship, min_size=1, max_size=6), st.booleans(), st.integers(0, 99))
def test_every_weight_is_a_fraction(boxes, twin, seed):
    _, aligned, inside = assign(boxes + boxes[:1] * twin, seed)
    for matches in aligned, inside:
        assert ((matches.weights >= 0) & (matches.weights <= 1)).all()  # false for NaN


@seeded
@given(st.lists(ship, min_size=1, max_size=6))
def test_inside_cells_lie_inside_and_weigh_one_for_each_ship(boxes):
    cells, _, inside = assign(boxes)
    for index in inside.ships[taught(inside)].unique().tolist():
        x1, y1, x2, y2 = boxes[index]
        mine = (inside.ships == index) & (inside.weights > 0)
        assert all(x1 <= x <= x2 and y1 <= y <= y2 for x, y in cells.centres[mine].tolist())
        assert inside.weights[mine].sum().item() == pytest.approx(1, abs=1e-5)


@seeded
@given(st.lists(ship, min_size=1, max_size=4), st.integers(0, 99))
def test_padding_changes_nothing(boxes, seed):
    _, *plain = assign(boxes, seed)
    _, *padded = assign([*boxes, [0, 0, 0, 0]], seed)
    for ours, theirs in zip(padded, plain, strict=True):
        assert_close(ours.weights, theirs.weights)
        assert torch.equal(ours.ships[taught(ours)], theirs.ships[taught(theirs)])


def test_a_box_between_the_centres_of_stride_8_gets_a_cell():
    cells = decode([torch.zeros(1, 5, 4, 4)], strides=(8,))
    ships = torch.tensor([[5.0, 5, 11, 11]])
    matches = assign_aligned(cells.boxes[0], torch.full((1, 16), 0.01), cells.centres, ships)
    assert len(taught(matches)) == 1
    assert set(cells.centres[taught(matches)[0]].tolist()) <= {4, 12}


def test_a_cell_midway_between_two_ships_learns_one_of_them():
    cells, _, inside = assign([[0, 8, 24, 16], [16, 8, 40, 16]])
    assert cells.centres[taught(inside)].tolist().count([20, 12]) == 1


@pytest.mark.parametrize(
    ("length", "strides"), [(10, {8}), (31, {8}), (32, {8, 16}), (80, {8, 16, 32}), (120, {16, 32})]
)
def test_a_ship_is_learned_on_the_levels_that_fit_it(length, strides):
    cells, _, inside = assign([[0, 0, length, min(length, 30)]])
    assert set(cells.strides[taught(inside)].tolist()) == strides
