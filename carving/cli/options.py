"""Options that several commands have."""

import argparse

from carving.engines import ENGINE_NAMES


def add_engine_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--engine", choices=ENGINE_NAMES, default="auto", help="what runs the net (default: auto)"
    )
