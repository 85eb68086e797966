"""Progress: a bar on a terminal, and a line now and then in a log, which a bar would litter."""

import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Self, TypeVar

from tqdm import tqdm

log = logging.getLogger(__name__)

T = TypeVar("T")

LINE_SECONDS = 30

_check: ContextVar[Callable[[], None]] = ContextVar("check", default=lambda: None)


@contextmanager
def watched(check: Callable[[], None]) -> Iterator[None]:
    """Calls `check` at each step of any progress in the block. It can stop the work by raising."""
    token = _check.set(check)
    try:
        yield
    finally:
        _check.reset(token)


class Progress:
    def __init__(self, description: str, total: int | None, unit: str = "images", done: int = 0) -> None:
        self._description, self._total, self._unit, self._done = description, total, unit, done
        self._last_line = time.monotonic()
        self._bar = tqdm(
            desc=description,
            total=total,
            initial=done,
            unit=f" {unit}",
            unit_scale=unit == "bytes",
            leave=False,
            dynamic_ncols=True,
            disable=None if sys.stderr else True,
        )

    def update(self, count: int = 1) -> None:
        _check.get()()
        self._done += count
        self._bar.update(count)
        if self._bar.disable and time.monotonic() - self._last_line >= LINE_SECONDS:
            self._last_line = time.monotonic()
            total = f" of {self._total:,}" if self._total else ""
            log.info("%s: %s%s %s", self._description, f"{self._done:,}", total, self._unit)

    def over(self, items: Iterable[T]) -> Iterator[T]:
        for item in items:
            yield item
            self.update()

    def note(self, text: str) -> None:
        self._bar.set_postfix_str(text, refresh=False)

    def close(self) -> None:
        self._bar.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
