"""The commands that put PyTorch and other packages into the Python that is running."""

import re
import shlex
import sys
from importlib.metadata import distributions
from pathlib import Path

TORCH_VERSION, TORCHVISION_VERSION = "2.13.0", "0.28.0"
INDEX = "https://download.pytorch.org/whl"
PYPI_BUILD = "cu130"  # what PyPI has, under the plain version numbers. It also runs on a CPU.
PRETRAINED = ["openvino>=2026.0", "timm>=1.0.20", "transformers>=5.17", "sentencepiece>=0.2"]
CHECKOUT = Path(__file__).resolve().parents[2]
# Not every nvidia-*: some, such as nvidia-ml-py, are no part of PyTorch.
OF_A_BUILD = re.compile(
    r"torch|torchvision|cuda-(toolkit|bindings)|nvidia-(cublas|cuda-(cupti|nvrtc|runtime)|cudnn|cufft|cufile"
    r"|curand|cusolver|cusparse|cusparselt|nccl|nvjitlink|nvshmem|nvtx)(-cu\d+)?"
)


def installed_build() -> dict[str, str]:
    """Versions by package. Two builds' libraries have other names and the same files, so pip keeps both."""
    found = {(one.name or "").lower().replace("_", "-"): one for one in distributions()}
    return {name: found[name].version for name in sorted(found) if OF_A_BUILD.fullmatch(name)}


def torch_arguments(build: str | None) -> list[str]:
    """For `pip install`. None is PyPI's build."""
    if not build:  # with == in the place of ===, any build of that version would do
        return [f"torch==={TORCH_VERSION}", f"torchvision==={TORCHVISION_VERSION}"]
    pair = [f"torch=={TORCH_VERSION}+{build}", f"torchvision=={TORCHVISION_VERSION}+{build}"]
    return [*pair, "--extra-index-url", f"{INDEX}/{build}"]


def pip(*arguments: str) -> list[str]:
    return [sys.executable, "-m", "pip", *arguments]


def is_made_by_make() -> bool:
    return (CHECKOUT / "Makefile").is_file() and Path(sys.prefix).resolve() == (CHECKOUT / ".venv").resolve()


def _make(*words: str) -> str:
    return shlex.join(["make", *([] if Path.cwd() == CHECKOUT else ["-C", str(CHECKOUT)]), "setup", *words])


def change_build(build: str) -> str:
    """The shell command that leaves this Python with that build of PyTorch, and nothing of another."""
    if is_made_by_make():
        return _make(f"TORCH_BUILD={build}")
    removal = [pip("uninstall", "--yes", *old)] if (old := installed_build()) else []
    return " && ".join(map(shlex.join, [*removal, pip("install", *torch_arguments(build))]))


def add_packages(build: str | None, *packages: str) -> str:
    """The shell command that adds them and PyTorch: `build`, if a card needs one and there is none yet."""
    if is_made_by_make():
        return _make()
    if version := installed_build().get("torch"):  # it stays, and torchvision must be of the same build
        _, _, own = version.partition("+")
        index = ["--extra-index-url", f"{INDEX}/{own}"] if own else []
        return shlex.join(pip("install", *packages, f"torch==={version}", "torchvision", *index))
    return shlex.join(pip("install", *packages, *torch_arguments(None if build == PYPI_BUILD else build)))
