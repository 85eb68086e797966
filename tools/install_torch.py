"""Install, into this Python, the build of PyTorch that supports the machine's card, or else the CPU build.

It adds timm for the pretrained nets, with the torchvision that timm needs and this PyTorch allows.
"""

import subprocess
import sys
from importlib.util import find_spec

from carving.cli.console import run_reporting_errors
from carving.engines.cards import TORCH_VERSION, TORCHVISION_VERSION, advice, find_card, torch_build
from carving.errors import CarveError

INDEX = "https://download.pytorch.org/whl"
PYPI_BUILD = "cu130"  # what PyPI has, under the plain version number


def attempts(build: str, installed: bool) -> list[list[str]]:
    """pip's arguments: first for the indexes that the user has set up, then for PyTorch's own."""
    exact = f"torch=={TORCH_VERSION}+{build}"
    # A plain version number would be satisfied by any build that is already there.
    usual = f"torch=={TORCH_VERSION}" if build == PYPI_BUILD and not installed else exact
    vision = f"torchvision=={TORCHVISION_VERSION}"
    return [
        [usual, vision, "timm"],
        [exact, f"{vision}+{build}", "timm", "--extra-index-url", f"{INDEX}/{build}"],
    ]


def main() -> None:
    card = find_card()
    build = torch_build(card) or "cpu"
    if card and build == "cpu":
        print(advice(card))
    print(f"Installing PyTorch {TORCH_VERSION}, build {build}", flush=True)
    for arguments in attempts(build, installed=find_spec("torch") is not None):
        done = subprocess.run(
            [sys.executable, "-m", "pip", "install", "--quiet", *arguments], capture_output=True, text=True
        )
        if done.returncode == 0:
            return
    raise CarveError(
        f"pip could not install PyTorch:\n{done.stderr}Try again, or run make with ENGINE=caffe."
    )


if __name__ == "__main__":
    sys.exit(run_reporting_errors(main))
