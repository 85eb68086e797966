"""The report of a run, a comparison or an annotator: figures, and the HTML page that shows them."""

import logging
from pathlib import Path

from carving.errors import CarveError
from carving.folders import ANNOTATOR, COMPARISON, REPORT, RUN
from carving.report.annotator import annotator_page
from carving.report.comparison_page import comparison_page
from carving.report.page import write_page
from carving.report.run_page import run_page
from carving.report.scored_run import Inputs

log = logging.getLogger(__name__)


def write_report(folder: Path, out: Path | None, inputs: Inputs) -> Path:
    """Writes index.html and figures/ into `out`, by default `folder`/report, and returns the page's path."""
    out = out or folder / "report"
    REPORT.check_free(out)  # before the slow part
    if COMPARISON.holds(folder):
        page = comparison_page(folder, inputs)
    elif RUN.holds(folder):
        page = run_page(folder, inputs)
    elif ANNOTATOR.holds(folder):
        page = annotator_page(folder)
    else:
        cause = (
            f"it has no {RUN.manifest} or {COMPARISON.manifest}" if folder.exists() else "it does not exist"
        )
        raise CarveError(
            f"{folder} is not a run, a comparison or an annotator: {cause}. "
            "Name the --out folder of `carve train`, `carve compare` or `carve annotate train`."
        )
    for notice in page.notices:
        log.warning("%s", notice)
    return write_page(out, page)
