"""Trained weights, in all three generations of the format."""

from pathlib import Path

from google.protobuf.message import DecodeError

from carving.arrays import Floats
from carving.errors import CarveError
from carving.files import write_pieces
from carving.formats.blobs import Pieces, blob_pieces, blob_to_array, field_pieces
from carving.formats.caffe_pb2 import LayerParameter, NetParameter

Weights = dict[str, list[Floats]]  # layer name -> its blobs
Shapes = dict[str, list[tuple[int, ...]]]  # layer name -> the shapes of its blobs

MAX_BYTES = 2**31 - 1  # protobuf's limit


def read_caffemodel(path: Path) -> Weights:
    """The layers that have blobs. Old files give every blob four axes."""
    if path.stat().st_size > MAX_BYTES:
        raise CarveError(f"{path} is over 2 GB, which no caffemodel can be. Name the .caffemodel file.")
    content = path.read_bytes()
    try:
        net = NetParameter.FromString(content)
        stored = [(layer.name, layer.blobs) for layer in net.layer]
        stored += [(old.name or old.layer.name, old.blobs or old.layer.blobs) for old in net.layers]
        weights = {name: [blob_to_array(blob) for blob in blobs] for name, blobs in stored if blobs}
    except (DecodeError, ValueError):
        raise CarveError(f"{path} {_what_it_is(path, content, parses=False)}") from None
    if not weights:
        raise CarveError(f"{path} {_what_it_is(path, content, parses=True)}")
    return weights


def write_caffemodel(path: Path, net: NetParameter, weights: Weights) -> None:
    """The layers of `net` that `weights` names, each with its blobs."""
    pieces: Pieces = [NetParameter(name=net.name).SerializeToString()]
    for name, spec in {layer.name: layer for layer in net.layer if layer.name in weights}.items():
        layer: Pieces = [spec.SerializeToString()]
        for blob in weights[name]:
            layer += field_pieces(LayerParameter.BLOBS_FIELD_NUMBER, blob_pieces(blob))
        pieces += field_pieces(NetParameter.LAYER_FIELD_NUMBER, layer)
    write_pieces(path, pieces)


def _what_it_is(path: Path, content: bytes, parses: bool) -> str:
    start = content[:512].removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not content:
        return "is empty. Download or copy it again."
    if start.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the weights. Run `git lfs pull` in its repository."
    if start.startswith(b"<") and b"html" in start:
        return "is an HTML page, not a caffemodel. Download the file itself, not the page that links to it."
    if start.startswith((b"pk\x03\x04", b"\x1f\x8b")):
        return "is a zip or gzip archive, not a caffemodel. Unpack it first."
    if start.startswith(b"\x89hdf"):
        return "is an HDF5 file. Save the weights as binaryproto, with pycaffe's net.save()."
    if path.suffix in (".solverstate", ".prototxt", ".binaryproto"):
        return f"is a {path.suffix} file, which has no weights. Name the .caffemodel."
    if parses:
        return "holds no weights. Name a trained .caffemodel."
    return "is truncated or damaged: it ends before its data does. Download or copy it again."


def fits(stored: list[Floats], shapes: list[tuple[int, ...]]) -> bool:
    """Old files pad a shape with ones on the left: (1, 1, M, N) holds (M, N)."""
    return len(stored) == len(shapes) and all(
        blob.shape in (shape, (1,) * (4 - len(shape)) + shape)
        for blob, shape in zip(stored, shapes, strict=True)
    )
