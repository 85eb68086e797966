"""What a pretrained net would run on. That decides its features' last digits, and so their identity."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache

from carving.backbones import libraries, runtime
from carving.engines.cards import advice, find_card

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Hardware:
    on_gpu: bool
    has_bfloat16: bool


_assumed: ContextVar[Hardware | None] = ContextVar("hardware", default=None)


@cache
def local() -> Hardware:
    if card := find_card():  # first, since importing PyTorch takes seconds
        libraries.need_pretrained()
        import torch

        from carving.engines.torch import devices

        if not (cause := devices.why_no_gpu()):
            return Hardware(True, devices.has_bfloat16(torch.device("cuda")))
        log.warning("Features are computed on the CPU: %s. %s", cause, advice(card))
    return Hardware(False, runtime.has_bfloat16())


def current() -> Hardware:
    return _assumed.get() or local()


@contextmanager
def assumed(hardware: Hardware) -> Iterator[None]:
    """Backbones that are opened meanwhile are for that hardware, such as a cluster's."""
    before = _assumed.get()
    _assumed.set(hardware)
    try:
        yield
    finally:
        _assumed.set(before)
