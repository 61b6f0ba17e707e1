"""`Detections`: its checks and its pictures."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from IPython.core.formatters import DisplayFormatter
from numpy.testing import assert_array_equal

from sar_topo.sar.detections import Detections

BOXES = np.array([[10.123456, 20, 40, 35.7], [1, 2, 8, 9]], np.float32)


def two():
    return Detections(BOXES, [0.9, 0.123456789], [0, 1], ("ship", "boat"), np.zeros((50, 70)))


def test_rows_are_sorted_together_and_described():
    found = Detections(BOXES, [0.2, 0.8], [0, 1], ("ship", "boat"), name="a.png")
    assert_array_equal(found.boxes, BOXES[::-1])
    assert_array_equal(found.labels, [1, 0])
    assert repr(found) == "<Detections a.png: 1 boat, 1 ship, scores 0.20 to 0.80>"
    assert repr(Detections([], [], [])) == "<Detections nothing found>"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((BOXES, [0.5], [0, 0]), "must be .N, 4."),
        ((BOXES.T, [0.5] * 4, [0] * 4), "must be .N, 4."),
        ((BOXES, [0.5, np.nan], [0, 0]), "finite"),
        (([[10, 20, 5, 5]], [0.5], [0]), "x1 <= x2"),
        ((BOXES, [0.5, 0.4], [0, 1]), "indices"),
        ((BOXES, [0.5, 0.4], [0, -1]), "indices"),
        (([], [], [], ("ship",), np.zeros((4, 5, 3))), "image"),
    ],
)
def test_arrays_that_disagree_are_refused(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        Detections(*arguments)


def test_plot_draws_both_kinds_of_box_and_returns_the_figure():
    figure = two().plot(truth=[[0, 0, 5, 5]] * 3)
    (ax,) = figure.axes
    assert [len(boxes.get_paths()) for boxes in ax.collections] == [3, 2]
    assert [text.get_text() for text in ax.texts] == ["ship 0.90", "boat 0.12"]
    assert two().plot(ax=ax) is figure
    plt.close(figure)


def test_a_notebook_shows_each_picture_once():
    shown, _ = DisplayFormatter().format(two())
    assert shown["image/png"].startswith(b"\x89PNG")
    figure = two().plot()
    assert plt.fignum_exists(figure.number)  # so it appears at the end of the cell
    DisplayFormatter().format(figure)
    assert not plt.fignum_exists(figure.number)  # unless it was the cell's result


def test_selecting_keeps_rows_together():
    boat = two().select(np.array([False, True]))
    assert (boat.boxes.tolist(), boat.summary()) == ([[1, 2, 8, 9]], "1 boat")
