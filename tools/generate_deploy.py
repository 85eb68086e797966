"""Write a net folder's deploy.prototxt from its train_val.prototxt, for use with stock Caffe.

`carve train` does not read that file: it derives its own, so that a net is edited in one place.
"""

import argparse
import sys

from carving.cli.console import run_reporting_errors
from carving.files import write_text
from carving.formats.prototxt import as_text
from carving.methods import SIGMOID
from carving.nets.folder import DEPLOY, NetFolder
from carving.nets.resolve import deploy_net

HEADER = "# Derived from train_val.prototxt by tools/generate_deploy.py. Edit that file, not this one.\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("net", metavar="NAME|FOLDER")
    net = NetFolder(parser.parse_args().net)
    crop = net.wiring.transform.crop_size or net.image_size
    write_text(net.path / DEPLOY, HEADER + as_text(deploy_net(net.wiring, SIGMOID, crop)))
    print(f"Wrote {net.path / DEPLOY}")


if __name__ == "__main__":
    sys.exit(run_reporting_errors(main))
