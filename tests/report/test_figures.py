import matplotlib
import numpy as np
import pytest

from carving.report.drawing import as_files, label, new_figure, paper_style
from carving.report.figures.attributes import co_occurrence
from carving.report.figures.filters import GAP, ZOOM, filter_grid
from tests.report.conftest import AWKWARD_NAMES


def test_co_occurrence_divides_by_the_rows_attribute():
    labels = np.array([[1, 1, 0], [1, 0, 0], [1, 0, 0], [1, 0, 0]], bool)
    np.testing.assert_array_equal(co_occurrence(labels), [[1, 0.25, 0], [1, 1, 0], [np.nan] * 3])


def test_filters_turn_from_bgr_to_rgb_and_zero_is_grey():
    filters = np.zeros((2, 3, 2, 2))
    filters[0, 0, 0, 1] = 0.01  # blue, at the top right
    grid = filter_grid(filters)
    assert grid[0, ZOOM].tolist() == [0.5, 0.5, 1]
    assert grid[ZOOM, 0].tolist() == grid[0, 2 * ZOOM + GAP].tolist() == [0.5] * 3
    assert filter_grid(filters[:, :1])[0, ZOOM].tolist() == [1] * 3


@pytest.mark.filterwarnings("error")  # matplotlib only warns of a missing glyph
def test_any_name_is_drawn_as_text_whatever_the_users_settings():
    names = [*AWKWARD_NAMES.values(), "bell\a", "\udcff", "\U0010fffd", "x" * 500 + "1", "x" * 500 + "2"]
    with matplotlib.rc_context({"text.usetex": True}):
        with paper_style():
            figure = new_figure(3)
            axes = figure.subplots()
            for name in names:
                axes.plot([], label=label(name))
            shown = [text.get_text() for text in axes.legend().texts]
            as_files(figure)
        assert matplotlib.rcParams["text.usetex"]
    assert len(set(shown)) == len(names)
    assert {r"$\nonsense{$", "bell<0007>"} <= set(shown)
