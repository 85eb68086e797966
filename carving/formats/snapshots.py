"""A solver's snapshot: the weights (.caffemodel) and the state that training resumes from (.solverstate)."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from google.protobuf.message import DecodeError

from carving.arrays import Floats
from carving.errors import CarveError
from carving.files import move_into_place, write_pieces
from carving.formats.blobs import blob_pieces, blob_to_array, field_pieces
from carving.formats.caffe_pb2 import SolverState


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

    @property
    def files(self) -> tuple[Path, ...]:
        return self.weights, self.state

    @property
    def unfinished(self) -> "Snapshot":
        """Where Caffe, which does not write atomically, may write this snapshot."""
        return Snapshot(self.folder, f"{self.prefix}_partial", self.iteration)

    def read_state(self) -> tuple[int, list[Floats]]:
        """current_step and the history. Caffe itself would resume from a cut file, with the wrong rate."""
        try:
            state = SolverState.FromString(self.state.read_bytes())
        except DecodeError:
            state = SolverState()
        if state.iter != self.iteration or not state.HasField("current_step"):
            raise CarveError(
                f"{self.state} is truncated or damaged. Restore it, or train into another --out."
            )
        return state.current_step, [blob_to_array(blob) for blob in state.history]

    def write_state(self, current_step: int, history: Sequence[Floats]) -> None:
        pieces = [SolverState(iter=self.iteration).SerializeToString(), self._weights_field()]
        blobs = [field_pieces(SolverState.HISTORY_FIELD_NUMBER, blob_pieces(blob)) for blob in history]
        last = SolverState(current_step=current_step).SerializeToString()
        write_pieces(self.state, [*pieces, *(piece for blob in blobs for piece in blob), last])

    def finish(self) -> None:
        """Moves what Caffe wrote to `unfinished` here."""
        written = self.unfinished
        # The state names its weights. When a field occurs twice protobuf keeps the last, so appending the
        # new name saves rewriting a file as large as the net.
        with written.state.open("ab") as file:
            file.write(self._weights_field())
        move_into_place(written.weights, self.weights)
        move_into_place(written.state, self.state)

    def _weights_field(self) -> bytes:
        return SolverState(learned_net=str(self.weights.relative_to(self.folder))).SerializeToString()
