"""A solver's snapshot: the weights (.caffemodel) and the state that training resumes from (.solverstate)."""

from dataclasses import dataclass
from pathlib import Path

from google.protobuf.message import DecodeError

from carving.errors import CarveError
from carving.files import move_into_place
from carving.formats.caffe_pb2 import SolverState
from carving.formats.caffemodel import read_caffemodel


@dataclass(frozen=True)
class Snapshot:
    folder: Path  # Caffe's working directory
    prefix: str  # the solver's snapshot_prefix, relative to the folder
    iteration: int

    @property
    def weights(self) -> Path:
        return self.folder / f"{self.prefix}_iter_{self.iteration}.caffemodel"

    @property
    def state(self) -> Path:
        return self.weights.with_suffix(".solverstate")

    def check_whole(self) -> None:
        """Caffe would resume from a state that is cut near its end, and then use the wrong rate."""
        read_caffemodel(self.weights)
        try:
            state = SolverState.FromString(self.state.read_bytes())
        except DecodeError:
            state = SolverState()
        if state.iter != self.iteration or not state.HasField("current_step"):
            raise CarveError(
                f"{self.state} is truncated or damaged. Restore it, or train into another --out."
            )

    def move_to(self, other: "Snapshot") -> None:
        # The state names its weights. When a field occurs twice protobuf keeps the last, so appending the
        # new name saves rewriting a file as large as the net.
        renamed = SolverState(learned_net=str(other.weights.relative_to(other.folder)))
        with self.state.open("ab") as file:
            file.write(renamed.SerializeToString())
        other.weights.parent.mkdir(exist_ok=True)
        move_into_place(self.weights, other.weights)
        move_into_place(self.state, other.state)
