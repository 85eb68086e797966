"""Runs a `carve` command again and again, with SIGKILL at seeded random moments.

    python -m tests.killer KILLS FOLDER WORD...

Run 0 is undisturbed. Each later one is killed and resumed until it finishes. A moment is a random step (a
file opened for writing, renamed or removed, or a message to Caffe) plus a short delay, to land inside writes.
"""

import ctypes
import os
import random
import signal
import sys
import threading
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from carving.backbones import cache
from carving.cli import main
from carving.engines.caffe.process import WorkerProcess

STEPS = {"os.rename", "os.remove", "os.mkdir", "shutil.copyfile", "call to Caffe"}
PR_SET_CHILD_SUBREAPER = 36
PATIENCE = 60  # seconds for an orphan to end


def run_child(words, out, kill_at, delay, counter):
    os.environ["CARVING_CACHE"] = f"{out}-cache"
    cache.SHARD_SECONDS = 0
    call, steps = WorkerProcess.call, 0

    def audited_call(self, request, **arguments):
        if request != "step":
            sys.audit("call to Caffe")
        return call(self, request, **arguments)

    def count(event, arguments):
        nonlocal steps
        if event in STEPS or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
            steps += 1
            if steps == kill_at:
                if not delay:
                    os.kill(os.getpid(), signal.SIGKILL)
                threading.Timer(delay, os.kill, (os.getpid(), signal.SIGKILL)).start()

    WorkerProcess.call = audited_call
    sys.addaudithook(count)
    status = main([*words, "--out", str(out)])
    os.write(counter, str(steps).encode())
    os._exit(status)


def attempt(words, out, kill_at=0, delay=0):
    """The number of steps that it took, or None if it was killed."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        run_child(words, out, kill_at, delay, writer)
    os.close(writer)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    signal.alarm(PATIENCE)  # ends this program with a failure if a Caffe process lives on
    with suppress(ChildProcessError):
        while True:
            os.wait()
    signal.alarm(0)
    assert status in (0, -signal.SIGKILL), f"{out} could not be resumed"
    with os.fdopen(reader) as counted:
        return None if status else int(counted.read())


def kill_often(kills, folder, words):
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)  # orphans become this process's children
    import_module(f"carving.cli.{words[0]}")
    if "torch" in words:
        import_module("carving.engines.torch.engine")
        import_module("torch._dynamo")  # which each child would import for its first net
    steps, rng, number = attempt(words, folder / "0"), random.Random(0), 1
    while kills:
        delay = rng.choice([0, rng.uniform(0, 0.002)])
        if attempt(words, folder / str(number), rng.randint(1, steps // 2), delay) is None:
            kills -= 1
        else:
            number += 1
    attempt(words, folder / str(number))


if __name__ == "__main__":
    kill_often(int(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
