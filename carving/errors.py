"""The error that users see."""

from collections.abc import Iterable


class CarveError(Exception):
    """A problem that the user can mend. The message names the file, the cause and what to do."""


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def indented(lines: Iterable[object]) -> str:
    return "\n".join(f"  {line}" for line in lines)
