"""CFAR: its statistics against SciPy's, and its false alarms against its setting."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, signal, stats

from sar_topo.files import InputError
from sar_topo.sar.cfar import excess, group_pixels
from sar_topo.sar.clutter import data_quantiles, k_levels
from sar_topo.sar.guard_window import ring_sum
from sar_topo.sar.radar import observe, sea_texture
from sar_topo.sar.simulator import simulate

quick = settings(derandomize=True, deadline=None, max_examples=25)


@pytest.mark.parametrize(("looks", "order"), [(1, 2), (4.4, 8), (10, 300)])
def test_levels_agree_with_numerical_integration(looks, order):
    level = k_levels(looks, order, 1e-6)
    texture = stats.gamma(order, scale=1 / order)
    waves = np.linspace(1e-3, texture.isf(1e-13), 4000)
    tails = stats.gamma.sf(level / waves, looks, scale=1 / looks) * texture.pdf(waves)
    assert integrate.trapezoid(tails, waves) == pytest.approx(1e-6, rel=0.03)


@quick
@given(st.lists(st.integers(0, 5), min_size=1, max_size=20))
def test_quantiles_leave_out_zeros(values):
    present = sorted(value for value in values if value) or [0]
    expected = [present[0], present[len(present) // 2], present[-1]]
    assert data_quantiles(np.array(values), [0, 0.5, 1]).tolist() == expected


@quick
@given(st.integers(1, 12), st.integers(1, 12), st.integers(0, 3), st.integers(1, 4))
def test_ring_sums_equal_a_convolution(height, width, guard, thickness):
    image = np.random.default_rng(0).random((height, width))
    ring = np.pad(np.zeros((2 * guard + 1,) * 2), thickness, constant_values=1)
    expected = signal.convolve2d(image, ring, "same")
    np.testing.assert_allclose(ring_sum(image, guard, guard + thickness), expected, atol=1e-10)


@pytest.mark.parametrize(("looks", "order"), [(1, 1e4), (4, 1e4), (1, 3), (4, 4), (2, 15)])
def test_the_false_alarm_rate_is_the_one_that_was_set(looks, order):
    rng = np.random.default_rng(0)
    backscatter = sea_texture(rng, (900, 1000), order, 3) * np.geomspace(3, 1, 1000)
    sea = observe(rng, backscatter, looks, cell=1.5, taper=0.5)
    sea[:300, :170] = 0
    for rate, factor in (1e-2, 1.15), (1e-3, 1.3), (1e-4, 1.8):
        measured = (excess(sea, rate) > 1).sum() / np.count_nonzero(sea)
        assert rate / factor < measured < rate * factor


def test_ships_at_sea_are_found_in_any_unit():
    chip = simulate(5, ships=4, coast=False, length=30)
    for unit in 1e-25, 1, 1e25:
        found = group_pixels(excess(chip.image * np.float32(unit)))
        boxes = np.array(sorted(found.boxes[found.scores >= 0.5].tolist()))
        np.testing.assert_allclose(boxes, sorted(chip.boxes.tolist()), atol=9)


@pytest.mark.parametrize("size", [(1, 1), (3, 700), (90, 90)])
@pytest.mark.parametrize("level", [0, 80])
def test_a_blank_image_has_no_ships(size, level):
    assert len(group_pixels(excess(np.full(size, level, np.float32)))) == 0


@pytest.mark.parametrize("step", [(0, 1), (1, 0), (1, 1), (1, -1)])
@pytest.mark.parametrize(("gap", "count"), [(0, 1), (1, 1), (2, 2)])
def test_a_gap_of_two_pixels_parts_two_ships(step, gap, count):
    excesses = np.zeros((9, 9))
    excesses[4, 4] = excesses[*(4 + (gap + 1) * np.array(step))] = 5
    assert len(group_pixels(excesses)) == count


@pytest.mark.parametrize("rate", [0, 0.5, float("nan")])
def test_a_rate_out_of_range_is_refused(rate):
    with pytest.raises(InputError, match="false alarm rate"):
        excess(np.ones((9, 9)), rate)
