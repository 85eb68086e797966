"""Draw synthetic landscapes with several attributes each, give each training image one label, carve
alexnet-mini on them, score it and write its report. Nothing is downloaded."""

import argparse
import shlex
from pathlib import Path

from carving.cli.eval import print_scores
from carving.cli.options import add_engine_option
from carving.data.prep import PrepOptions
from carving.data.prep_sources import prepare_sources
from carving.data.synthetic import TRUTH, write_scenes
from carving.engines import open_engine
from carving.errors import CarveError
from carving.files import write_text
from carving.models.evaluation import evaluate, evaluate_frequencies
from carving.report import write_report
from carving.training.driver import train
from carving.training.net_folder import NetFolder
from carving.training.settings import TrainOptions

COUNTS = {"train": 1024, "val": 128, "test": 256}
OPTIONS = TrainOptions(net="alexnet-mini", epochs=14, carve_start=8, carve_every=2)
MARKER = "SYNTHETIC.txt"
NOTICE = (
    "These images are synthetic. Their scores show that the toolkit works, not how it does on photographs."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, default=Path("runs/demo"), metavar="DIR", help="(default: runs/demo)"
    )
    add_engine_option(parser)


def run(arguments: argparse.Namespace) -> None:
    out: Path = arguments.out
    if out.exists() and not (out / MARKER).exists() and (out.is_file() or any(out.iterdir())):
        raise CarveError(f"{out} exists and is not a demo folder. Choose another --out.")
    with open_engine(arguments.engine) as engine:
        write_text(out / MARKER, NOTICE + "\n")
        print(f"Drawing {sum(COUNTS.values())} synthetic landscapes in {out / 'images'}", flush=True)
        tables = write_scenes(out.absolute() / "images", COUNTS)
        data = prepare_sources(tables, out / "data", PrepOptions(NetFolder(OPTIONS.net).image_size))
        trained = train(data, out / "run", OPTIONS, engine)
        scores = evaluate(trained.tagger(engine), data, "test")
        page = write_report(trained.path, truth=out / "images" / TRUTH, engine=engine)

    guessed = evaluate_frequencies(data, "test")
    print()
    print_scores(scores, "synthetic test images")
    print(f"Label frequencies alone score {guessed.precision_at_k:.3f} and {guessed.map:.3f}.\n\n{NOTICE}")
    print(f"The report is {page}")
    print("Next:", shlex.join(["carve", "predict", str(trained.path), str(out / "images/test/0000.png")]))
