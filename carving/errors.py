"""The error that users see."""

from collections.abc import Iterable


class CarveError(Exception):
    """A problem that the user can mend. The message names the file, the cause and what to do."""

    def __reduce__(self) -> tuple[object, ...]:
        """For the way back from a worker. By default, a subclass would get its message as its arguments."""
        return _with_message, (type(self), self.args), vars(self)


def _with_message(kind: type[CarveError], message: tuple[object, ...]) -> CarveError:
    return kind.__new__(kind, *message)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def indented(lines: Iterable[object]) -> str:
    return "\n".join(f"  {line}" for line in lines)


def some_of(names: Iterable[object], most: int = 12) -> str:
    """For a message, which must stay short however many names there are."""
    every = [str(name)[:60] for name in names]
    shown = (name if name.isprintable() else ascii(name) for name in every[:most])
    return ", ".join(shown) + (f" and {len(every) - most:,} more" if len(every) > most else "")
