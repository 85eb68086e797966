"""Take back every keyword that `carve predict --xmp` added. Your own keywords stay, and so does whatever you
have changed since."""

import argparse
from pathlib import Path

from carving import api
from carving.cli.console import refuse_unreadable
from carving.cli.xmp import print_keywords, summary


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("photos", type=Path, nargs="+", metavar="PHOTO_OR_FOLDER")
    parser.add_argument("--keywords", metavar="A,B", help="only these, and those below them")
    parser.add_argument("--dry-run", action="store_true", help="only show what would be taken back")


def run(arguments: argparse.Namespace) -> None:
    done = api.untag(arguments.photos, keywords=arguments.keywords, dry_run=arguments.dry_run)
    print_keywords(done.removed)
    if not done.removed:
        print("There is no keyword to take back.")
    elif arguments.dry_run:
        print(f"Would take back {summary(done.removed.values(), 'from')}.\nNothing was written.")
    else:
        print(f"Took back {summary(done.removed.values(), 'from')}.\nHave your photo app read the sidecars.")
    if done.left:
        print("An app has put these into the photo itself, or under another parent. Remove them there:")
        print_keywords(done.left)
    refuse_unreadable(done.unreadable)
