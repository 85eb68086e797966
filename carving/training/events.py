"""A run's curves as TensorBoard reads them: `tensorboard --logdir RUN`."""

import time
from contextlib import suppress
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

FOLDER = "tensorboard"


class Events:
    """Each is written at once and in this thread, so a watcher is never behind and a full disk is noticed."""

    def __init__(self, run: Path, first_step: int) -> None:
        (run / FOLDER).mkdir(exist_ok=True)
        self._path = (run / FOLDER / f"events.out.tfevents.{time.time_ns()}.carve").absolute()
        self._writer = RecordWriter(self._path.open("wb"))
        self._write(file_version="brain.Event:2")
        # drops what a crash left beyond it
        self._write(step=first_step, session_log=SessionLog(status=SessionLog.START))

    def add(self, step: int, **values: float) -> None:
        scalars = [
            Summary.Value(tag=name.replace("_", "/", 1), simple_value=value) for name, value in values.items()
        ]
        self._write(step=step, summary=Summary(value=scalars))

    def _write(self, **content: object) -> None:
        try:
            self._writer.write(Event(wall_time=time.time(), **content).SerializeToString())
            self._writer.flush()
        except OSError as error:
            error.filename = str(self._path)
            raise

    def close(self) -> None:
        with suppress(OSError):  # it was raised when the write failed
            self._writer.close()
