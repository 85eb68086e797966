"""The machine's NVIDIA cards, and the build of PyTorch that supports one. Nothing here imports PyTorch."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from carving.engines.installs import add_packages, change_build

LAST_DRIVER_BEFORE_TURING = 580  # later ones do not see Maxwell, Pascal or Volta cards
PCI_DEVICES = Path("/sys/bus/pci/devices")
NVIDIA_VENDOR, DISPLAY_CLASS = "0x10de", "0x03"


@dataclass(frozen=True)
class Card:
    name: str
    capability: float  # 0 if the driver is too old to tell
    driver: int
    uuid: str


def find_card() -> Card | None:
    """The card that both engines would use: CUDA's first, among those that CUDA_VISIBLE_DEVICES shows."""
    if _cards_are_hidden():
        return None
    cards = _listed_cards()
    if os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        # nvidia-smi lists by slot, but CUDA puts the card that it guesses to be fastest first.
        cards.sort(key=lambda card: -card.capability)
    chosen = _first_visible()
    if chosen.isdigit():
        cards = cards[int(chosen) :]
    elif not chosen.startswith("MIG-"):  # a slice of a card, whose own id does not tell of which
        cards = [card for card in cards if card.uuid.startswith(chosen)]
    return cards[0] if cards else None


def visible_cards() -> list[str]:
    """As CUDA_VISIBLE_DEVICES names them. CUDA stops reading that at the first entry that names no card."""
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if chosen is None:
        return [str(number) for number in range(len(_listed_cards()))]
    return list(takewhile(re.compile(r"\d+$|GPU-|MIG-").match, map(str.strip, chosen.split(","))))


def driver_fault() -> str | None:
    """What nvidia-smi says when there is a card that it cannot reach, as after an update without a reboot."""
    if _cards_are_hidden() or not shutil.which("nvidia-smi") or not _card_on_the_bus():
        return None
    worked, said = _query("name")
    return None if worked else said[0].rstrip(".") if said else "nvidia-smi fails"


def _first_visible() -> str:
    return os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()


def _cards_are_hidden() -> bool:
    """CUDA stops reading the list at the first entry that names no card, such as "" or -1."""
    chosen = _first_visible()
    return not (chosen.isdigit() or chosen.startswith(("GPU-", "MIG-")))


def _card_on_the_bus() -> bool:
    return any(
        (device / "vendor").read_text().strip() == NVIDIA_VENDOR
        and (device / "class").read_text().startswith(DISPLAY_CLASS)
        for device in PCI_DEVICES.glob("*")
    )


def _listed_cards() -> list[Card]:
    worked, lines = _query("name,driver_version,uuid")
    _, capabilities = _query("compute_cap")  # by itself, since an old driver refuses this field
    cards = []
    for line, capability in zip(lines if worked else [], capabilities + [""] * len(lines), strict=False):
        if match := re.fullmatch(r"(.+), (\d+)\.[\d.]+, (.+)", line):
            number = float(capability) if capability[:1].isdigit() else 0
            cards.append(Card(match[1], number, int(match[2]), match[3]))
    return cards


def _query(fields: str) -> tuple[bool, list[str]]:
    """Whether nvidia-smi worked, and its lines: one for each card, or its complaint."""
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
    try:
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    except OSError:
        return False, []
    return done.returncode == 0, done.stdout.strip().splitlines()


def torch_build(card: Card | None) -> str | None:
    """PyTorch's name for the build that can use the card; None if there is no such build."""
    # Every TITAN gets cu126, so that a machine with several kinds can use each.
    if card and card.capability >= 8 and card.driver >= 580:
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
        return f"The {card.name} needs PyTorch's {build} build: run `{change_build(build)}`."
    # A driver that cannot tell the capability may have a card of any age.
    last = LAST_DRIVER_BEFORE_TURING
    newest = (
        "or newer"
        if card.capability >= 7.5
        else "and no newer, since later ones drop the cards before Turing"
    )
    too_old = "" if card.capability else f" A card from before Maxwell is itself too old: {own_build}."
    return (
        f"The {card.name} has driver {card.driver}, too old for PyTorch. Install driver {last} {newest}. "
        f"Then run `carve doctor`.{too_old}"
    )


def install_advice(*packages: str) -> str:
    """How to get them into this Python, with a PyTorch that can use the card."""
    return f"Run `{add_packages(torch_build(find_card()), *packages)}`."
