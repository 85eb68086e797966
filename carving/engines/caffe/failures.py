"""Turning Caffe's dying words into one sentence."""

import re
import signal

FATAL = re.compile(r"^F\d{4,8} [^\]]*\] (.*)", re.MULTILINE)
PROTOBUF_ERROR = re.compile(r"^\[libprotobuf ERROR [^\]]*\] (.*)", re.MULTILINE)
CREATING_LAYER = re.compile(r"\] Creating layer (.*)")
NET_BUILT = "Network initialization done"


def explain_exit(log: str, exit_code: int) -> str:
    """`log` is what Caffe wrote during the request that killed it."""
    unfinished_layers = CREATING_LAYER.findall(log.rpartition(NET_BUILT)[2])
    place = f" in layer {unfinished_layers[-1]!r}" if unfinished_layers else ""
    return f"Caffe stopped{place}: {_cause(log, exit_code).rstrip('. ')}."


def _cause(log: str, exit_code: int) -> str:
    if match := PROTOBUF_ERROR.search(log) or FATAL.search(log):
        cause = " ".join(re.sub(r"\(known types: .*", "", match[1]).split())
        return f"{cause} (try a smaller batch_size)" if "out of memory" in cause else cause
    if exit_code == -signal.SIGKILL:
        return "it was killed, most likely for want of memory (try a smaller batch_size)"
    if exit_code == -signal.SIGFPE:
        return "it divided by zero (look for a stride, group or size of 0)"
    if exit_code < 0:
        return str(signal.strsignal(-exit_code))
    # A Python exception: the traceback's last line.
    return log.strip().rpartition("\n")[2] or f"it exited with status {exit_code}"
