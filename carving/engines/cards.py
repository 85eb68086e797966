"""The machine's NVIDIA card, and the build of PyTorch that supports it. Nothing here imports PyTorch."""

import subprocess
from dataclasses import dataclass

TORCH_VERSION, TORCHVISION_VERSION = "2.13.0", "0.28.0"


@dataclass(frozen=True)
class Card:
    name: str
    capability: float  # 0 if the driver is too old to tell
    driver: int


def find_card() -> Card | None:
    """The first card, as the driver lists it."""
    listed = _query("name,driver_version")
    if not listed:
        return None
    name, _, driver = listed.rpartition(", ")
    capability = _query("compute_cap")
    return Card(name, float(capability) if capability[:1].isdigit() else 0, int(driver.split(".")[0]))


def _query(fields: str) -> str:
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader", "--id=0"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return ""


def torch_build(card: Card | None) -> str | None:
    """PyTorch's name for the build that can use the card; None if there is no such build."""
    if card and card.capability >= 7.5 and card.driver >= 580:
        return "cu130"
    if card and card.capability >= 5.0 and card.driver >= 525:
        return "cu129" if card.capability >= 10 else "cu126"
    return None


def advice(card: Card) -> str:
    """What to do when PyTorch cannot use this card."""
    own_build = "set CAFFE_PYTHON to the Python of a CUDA build of Caffe"
    if 0 < card.capability < 5:
        return f"The {card.name} (compute capability {card.capability}) is too old for PyTorch: {own_build}."
    if build := torch_build(card):
        return f"The {card.name} needs PyTorch's {build} build: run `python tools/install_torch.py`."
    return (
        f"The {card.name} has driver {card.driver}, too old for PyTorch. Update the driver and run "
        f"`python tools/install_torch.py`. A card from before Maxwell is itself too old: {own_build}."
    )
