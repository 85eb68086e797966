"""The child process that runs worker.py."""

import os
import subprocess
import tempfile
from contextlib import suppress
from typing import Any

from carving.engines.base import EngineError
from carving.engines.caffe import worker
from carving.engines.caffe.failures import explain_exit
from carving.engines.caffe.interpreter import Interpreter


class WorkerProcess:
    def __init__(self, interpreter: Interpreter) -> None:
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - lives as long as the process
        self._process = subprocess.Popen(
            [*interpreter.command, worker.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            # Only the INFO lines say which layer was being built when Caffe aborted.
            env=os.environ | {"GLOG_minloglevel": "0", "GLOG_logtostderr": "1"},
        )

    def call(self, method: str, **arguments: Any) -> worker.Message:
        assert self._process.stdin
        assert self._process.stdout
        try:
            worker.send(self._process.stdin, {"method": method, **arguments})
            reply = worker.receive(self._process.stdout)
        except (EOFError, BrokenPipeError):
            exit_code = self._process.wait()
            self._log.seek(0)
            raise EngineError(explain_exit(self._log.read().decode(errors="replace"), exit_code)) from None
        except ValueError:  # not JSON: some other program
            raise EngineError("It did not answer as a Python interpreter would.") from None
        self._log.seek(0)  # the worker shares this position
        self._log.truncate()
        return reply

    def close(self) -> None:
        """Kills the worker at once: it holds nothing that is not on the disk or can be computed again."""
        self._process.kill()
        with suppress(BrokenPipeError), self._process:  # closes the pipes and waits
            self._log.close()
