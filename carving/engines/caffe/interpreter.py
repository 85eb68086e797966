"""Finding the Python that can import caffe."""

import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import carving
from carving.errors import CarveError


class CaffeMissingError(CarveError):
    pass


@dataclass(frozen=True)
class Interpreter:
    path: Path
    own_build: bool  # the user's, which may have GPU support; otherwise the packaged CPU build

    @property
    def command(self) -> list[str]:
        # Source builds are found through PYTHONPATH, but the packaged one must not pick up other packages.
        return [str(self.path)] if self.own_build else [str(self.path), "-I"]

    @property
    def advice(self) -> str:
        if self.own_build:
            return (
                "Point CAFFE_PYTHON at a Python 3.6+ that imports caffe and numpy (a source build needs its "
                "python/ folder on PYTHONPATH), or unset it to use the packaged Caffe."
            )
        return f"Delete {self.path.parents[1]} and run `make setup`."


def find_interpreter() -> Interpreter:
    if chosen := os.environ.get("CAFFE_PYTHON"):
        found = shutil.which(str(Path(chosen).expanduser()) if chosen.startswith("~") else chosen)
        if not found:
            raise CarveError(
                f"CAFFE_PYTHON is {chosen!r}, which is not a program. "
                "Point it at the python that imports your Caffe, or unset it."
            )
        return Interpreter(Path(found).absolute(), own_build=True)
    for project in (Path(carving.__file__).parents[1], Path(sys.prefix).parent):
        if (packaged := project / ".caffe/bin/python").exists():
            return Interpreter(packaged, own_build=False)
    raise CaffeMissingError(
        "Caffe is not installed. Run `make setup` in the project's folder, "
        "or set CAFFE_PYTHON to a Python that can import caffe."
    )
