"""The report of a run, a comparison or an annotator."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from carving.annotate import is_annotator
from carving.compare import results
from carving.engines import open_scoring_engine
from carving.engines.base import Engine
from carving.errors import CarveError
from carving.report.annotator import annotator_page
from carving.report.blocks import Page
from carving.report.comparison_page import comparison_page
from carving.report.folder import check_report_folder
from carving.report.page import write_page
from carving.report.run_page import run_page
from carving.report.scored_run import Inputs
from carving.training import run_folder

log = logging.getLogger(__name__)

DEFAULT_NAME = "report"


def write_report(
    folder: Path | str,
    out: Path | str | None = None,
    *,
    data: Path | str | None = None,
    truth: Path | str | None = None,
    engine: Engine | str = "auto",
) -> Path:
    """Writes index.html and figures/ into `out`, by default `folder`/report, and returns the page's path.

    `data` is the data folder, if it has moved. `truth` lists every label of the training images. `engine` is
    an engine's name, or an open engine, which stays open.
    """
    folder = Path(folder)
    make_page = _page_maker(folder)
    out = Path(out) if out else folder / DEFAULT_NAME
    check_report_folder(out)  # before the slow part
    with ExitStack() as opened:
        if isinstance(engine, str):
            engine = opened.enter_context(open_scoring_engine(engine))
        page = make_page(folder, Inputs(engine, Path(data) if data else None, Path(truth) if truth else None))
    for notice in page.notices:
        log.warning("%s", notice)
    return write_page(out, page)


def _page_maker(folder: Path) -> Callable[[Path, Inputs], Page]:
    if (folder / results.MANIFEST).is_file():
        return comparison_page
    if (folder / run_folder.MANIFEST).is_file():
        return run_page
    if is_annotator(folder):
        return lambda path, _: annotator_page(path)
    cause = (
        f"it has no {run_folder.MANIFEST} or {results.MANIFEST}" if folder.exists() else "it does not exist"
    )
    raise CarveError(
        f"{folder} is not a run, a comparison or an annotator: {cause}. "
        "Name the --out folder of `carve train`, `carve compare` or `carve annotate train`."
    )
