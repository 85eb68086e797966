"""Embedding TrueType fonts is a third of a report's time, so only the one whose files are read has them."""

import pytest

from carving.report import drawing

REAL_STYLE = drawing.STYLE


@pytest.fixture(scope="session", autouse=True)
def quick_figures():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(drawing, "STYLE", REAL_STYLE | {"pdf.fonttype": 3})
        yield
