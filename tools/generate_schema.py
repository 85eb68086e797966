"""Regenerate Caffe's protobuf schema in carving/formats/ from the installed Caffe.

Caffe's own caffe_pb2.py does not import under a current protobuf, but the descriptor inside it loads. This
script stores that descriptor and writes type stubs for it. Run it with CAFFE_PYTHON set to teach the toolkit
the layers and fields of your own fork.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from google.protobuf.compiler.plugin_pb2 import CodeGeneratorRequest, CodeGeneratorResponse
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from carving import formats
from carving.cli.console import run_reporting_errors
from carving.engines.caffe.interpreter import find_interpreter
from carving.errors import CarveError
from carving.files import write_bytes, write_text

PRINT_DESCRIPTOR = (
    "import sys; from caffe.proto import caffe_pb2; "
    "sys.stdout.buffer.write(caffe_pb2.DESCRIPTOR.serialized_pb)"
)
NOTICE = "# Written by tools/generate_schema.py. Derived from Caffe's caffe.proto: see CAFFE_LICENSE.\n"


def installed_descriptor() -> bytes:
    result = subprocess.run([*find_interpreter().command, "-c", PRINT_DESCRIPTOR], stdout=subprocess.PIPE)
    if result.returncode:
        raise CarveError("Caffe's schema could not be read. `carve doctor` says what is wrong.")
    return result.stdout


def type_stubs(descriptor: bytes) -> str:
    """Runs mypy-protobuf the way protoc would: a request on stdin, the files on stdout."""
    file = FileDescriptorProto.FromString(descriptor)
    request = CodeGeneratorRequest(file_to_generate=[file.name], proto_file=[file], parameter="quiet")
    reply = subprocess.check_output(
        [sys.executable, "-m", "mypy_protobuf.main"], input=request.SerializeToString()
    )
    return NOTICE + CodeGeneratorResponse.FromString(reply).file[0].content


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path(formats.__file__).parent, help="folder to write to")
    out = parser.parse_args().out
    descriptor = installed_descriptor()
    write_bytes(out / "caffe.desc", descriptor)
    write_text(out / "caffe_pb2.pyi", type_stubs(descriptor))
    print(f"Wrote caffe.desc and caffe_pb2.pyi to {out}")


if __name__ == "__main__":
    sys.exit(run_reporting_errors(main))
