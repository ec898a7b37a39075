import io

import numpy as np
import pytest

from tests.report.examples import example
from tramscan.errors import InputError
from tramscan.report.plots import path_figure


def test_the_figure_shows_the_recorded_numbers():
    results = example()
    levels, running = path_figure(results, candidates=["site", "age"]).axes
    recorded = results.paths.query("candidate == 'age'")
    line = max(running.lines, key=lambda line: len(line.get_xdata()))
    np.testing.assert_array_equal(line.get_xydata()[1:], recorded[["share", "path"]])
    band = running.patches[0]
    assert (band.get_y(), band.get_height()) == (-1.33, 2.66)
    assert [bar.get_width() for bar in levels.containers[0]] == [-3.5, 0.4, 4]
    assert [label.get_text() for label in levels.get_yticklabels()] == ["south", "east", "north"]


def test_names_are_not_mathematics_when_the_user_saves_it():
    figure = path_figure(example(decorate="$\\{}$"))
    figure.savefig(io.BytesIO(), format="png")
    assert len(figure.axes) == 5
    assert figure.texts[0].get_text() == "$\\age$"


def test_unknown_names():
    results = example(outcomes=("death", "pain"))
    with pytest.raises(InputError, match="'death', 'pain'"):
        path_figure(results)
    with pytest.raises(KeyError, match="Did you mean 'pain'"):
        path_figure(results, "pian")
    with pytest.raises(KeyError, match="no path for 'x5'"):
        path_figure(results, "pain", ["x5"])
