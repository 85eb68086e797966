"""What a worker keeps from one job to the next, such as a model."""

from collections.abc import Callable, Hashable
from contextlib import ExitStack
from typing import Any, TypeVar

T = TypeVar("T")

MOST_KEPT = 6  # a command that was killed cannot say that it needs its own no more

_kept: dict[Hashable, tuple[Any, ExitStack]] = {}  # the last used comes last


def kept(key: Hashable, make: Callable[[ExitStack], T]) -> T:
    """It is made the first time. The stack closes what it needs when it is dropped."""
    if key not in _kept:
        forget(but=MOST_KEPT - 1)
        with ExitStack() as stack:
            _kept[key] = make(stack), stack.pop_all()
    _kept[key] = _kept.pop(key)
    found: T = _kept[key][0]
    return found


def forget(but: int = 0) -> None:
    while len(_kept) > but:
        _kept.pop(next(iter(_kept)))[1].close()
