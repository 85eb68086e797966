"""The child process that runs worker.py."""

import os
import subprocess
import tempfile
from contextlib import suppress
from typing import Any

from carving.cores import CoreKeeper, has_every_core
from carving.engines.base import EngineError
from carving.engines.caffe import worker
from carving.engines.caffe.failures import explain_exit
from carving.engines.caffe.interpreter import Interpreter
from carving.process import thread_settings


class WorkerProcess:
    """Starts the worker when it is needed, and again after an abort or a Ctrl-C has ended it."""

    def __init__(self, interpreter: Interpreter, gpu: bool) -> None:
        self._interpreter, self._gpu = interpreter, gpu
        self.model: object = None  # the key of the one that it holds
        self._process: subprocess.Popen[bytes] | None = None
        self.caffe_version = self._start()

    def _start(self) -> str:
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - lives as long as the process
        self._process = subprocess.Popen(
            [*self._interpreter.command, worker.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            # Only the INFO lines say which layer was being built when Caffe aborted.
            env=os.environ | thread_settings(os.environ) | {"GLOG_minloglevel": "0", "GLOG_logtostderr": "1"},
        )
        self._cores = CoreKeeper(self._process.pid) if has_every_core() and not self._gpu else None
        return str(self.call("start", gpu=self._gpu)["version"])

    def call(self, method: str, **arguments: Any) -> worker.Message:
        if not method.startswith("forward"):
            self.model = None
        if not self._process:
            self._start()
        if self._cores:
            self._cores.look()
        try:
            return self._exchange({"method": method, **arguments})
        except BaseException:
            self.close()  # a reply may still be on its way, and would answer the wrong request
            raise

    def _exchange(self, request: worker.Message) -> worker.Message:
        process = self._process
        assert process and process.stdin and process.stdout  # noqa: PT018
        try:
            worker.send(process.stdin, request)
            reply = worker.receive(process.stdout)
        except (EOFError, BrokenPipeError):
            exit_code = process.wait()
            self._log.seek(0)
            raise EngineError(explain_exit(self._log.read().decode(errors="replace"), exit_code)) from None
        except ValueError:  # not JSON
            raise EngineError("It printed something else where the worker's reply belongs.") from None
        self._log.seek(0)  # the worker shares this position
        self._log.truncate()
        return reply

    def close(self) -> None:
        """Kills the worker at once: it holds nothing that is not on the disk or can be computed again."""
        process, self._process, self.model = self._process, None, None
        if process:
            process.kill()
            with suppress(BrokenPipeError), process:  # closes the pipes and waits
                self._log.close()
