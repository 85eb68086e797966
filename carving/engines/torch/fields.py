"""A field that the torch engine does not implement is an error, never ignored."""

from collections.abc import Collection

from google.protobuf.message import Message

from carving.engines.base import EngineError


def unimplemented(owner: str, what: str) -> EngineError:
    return EngineError(
        f"{owner} has {what}, which the torch engine does not implement. Use --engine caffe for it."
    )


def check_fields(message: Message, implemented: Collection[str], owner: str, prefix: str = "") -> None:
    """A field that is written out at its default value changes nothing, and passes."""
    for field, value in message.ListFields():
        if field.name not in implemented and value != field.default_value:
            raise unimplemented(owner, f"the field {prefix}{field.name}")
