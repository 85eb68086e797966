"""Install, into this Python, the build of PyTorch that supports the machine's card, or else the CPU build.

The pretrained nets need torchvision, which only imports beside the build of PyTorch that it was made for.
So the two are always installed as a pair.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from carving.cli.console import run_reporting_errors
from carving.engines.cards import TORCH_VERSION, TORCHVISION_VERSION, advice, find_card, torch_build
from carving.errors import CarveError

INDEX = "https://download.pytorch.org/whl"
PYPI_BUILD = "cu130"  # what PyPI has, under the plain version numbers. It also runs on a CPU.
PRETRAINED = ["timm", "transformers>=5.17"]


def attempts(build: str) -> list[list[str]]:
    """pip's arguments, in the order to try them."""
    # With == in the place of ===, any build of that version would do.
    pypi = [f"torch==={TORCH_VERSION}", f"torchvision==={TORCHVISION_VERSION}"]
    own = [f"torch=={TORCH_VERSION}+{build}", f"torchvision=={TORCHVISION_VERSION}+{build}"]
    own += ["--extra-index-url", f"{INDEX}/{build}"]
    return {PYPI_BUILD: [pypi, own], "cpu": [own, pypi]}.get(build, [own])


def install(build: str) -> None:
    print(f"Installing PyTorch {TORCH_VERSION}, build {build}", flush=True)
    for arguments in attempts(build):
        command = [sys.executable, "-m", "pip", "install", "--quiet", *arguments, *PRETRAINED]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode == 0:
            return
    raise CarveError(
        f"pip could not install PyTorch:\n{done.stderr}Try again, or run make with ENGINE=caffe."
    )


def ensure(named: str | None, stamp: Path | None) -> None:
    """The stamp has three lines: the packages, the installed build, and the one that the card then needed."""
    card = find_card()
    needed = torch_build(card)
    packages = " ".join([TORCH_VERSION, TORCHVISION_VERSION, *PRETRAINED])
    lines = stamp.read_text().splitlines() if stamp and stamp.exists() else []
    old_packages, old_build, old_need = lines if len(lines) == 3 else ("", "", "")
    # A build stays, also one chosen by name, until a card needs another. Hiding the card changes nothing.
    kept = old_build if needed in (None, old_need) else None
    build = named or kept or needed or "cpu"
    if (packages, build) != (old_packages, old_build):
        if card and not needed:
            print(advice(card))
        install(build)
    if stamp:
        stamp.write_text(f"{packages}\n{build}\n{needed or old_need or 'cpu'}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", nargs="?", help="such as cpu or cu126 (default: the one for the card)")
    parser.add_argument(
        "--stamp", type=Path, help="a file that notes the build, so that it is installed once"
    )
    arguments = parser.parse_args()
    ensure(arguments.build, arguments.stamp)


if __name__ == "__main__":
    sys.exit(run_reporting_errors(main))
