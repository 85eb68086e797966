"""The cards that can be shared out among workers."""

import os
import re
from itertools import takewhile

from carving.engines.cards import _listed_cards


def visible_cards() -> list[str]:
    """As CUDA_VISIBLE_DEVICES names them. CUDA stops reading that at the first entry that names no card."""
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if chosen is None:
        return [str(number) for number in range(len(_listed_cards()))]
    return list(takewhile(re.compile(r"\d+$|GPU-|MIG-").match, map(str.strip, chosen.split(","))))
