"""A tagger as one ONNX file, which is checked against the tagger before it is kept."""

import copy
import json
import logging
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

import carving
from carving.arrays import Pixels
from carving.backbones.hardware import Hardware
from carving.backbones.libraries import onnxruntime
from carving.data.images import resize
from carving.engines.cards import install_advice
from carving.errors import CarveError, counted
from carving.formats.caffemodel import MAX_BYTES
from carving.models.feature_tagger import FeatureTagger
from carving.models.tagger import Tagger
from carving.outputs import Output

log = logging.getLogger(__name__)

PACKAGES = ("torch", "onnx", "onnxscript", "onnxruntime")
GRAPH_BYTES = 2**24  # room for all that is not weights
CHECKED_PHOTOS = 16
SAMPLE_PHOTOS = ("astronaut", "chelsea", "coffee", "rocket")  # that come with scikit-image
# The most that a score may differ, and the mean. In int8, one last digit can change how later layers round.
TOLERANCES, INT8_TOLERANCES = (0.01, 0.001), (0.2, 0.01)


def need_exporter() -> None:
    if missing := [name for name in PACKAGES if not find_spec(name)]:
        raise CarveError(f"Exporting needs {', '.join(missing)}. {install_advice(*PACKAGES[1:])}")


def export_onnx(tagger: Tagger, out: Output, pictures: Iterable[Pixels] = ()) -> None:
    """It is checked on the first of the `pictures`, or else on a few sample photos."""
    import torch

    from carving.models.graphs import TaggerGraph

    is_int8 = False
    if isinstance(tagger, FeatureTagger):  # as the file computes, whatever this machine has
        tagger = copy.copy(tagger)
        tagger.backbone = tagger.backbone.on(Hardware(on_gpu=False, has_bfloat16=False))
        is_int8 = tagger.backbone.precision == "int8"
    graph, free = TaggerGraph(tagger).eval(), torch.export.Dim.DYNAMIC
    _check_size(sum(tensor.nbytes for tensor in graph.state_dict().values()))
    photos = _photos(pictures, *tagger.image_size)
    log.info("Tracing the model.")
    try:
        with _quiet(), torch.no_grad():
            program = torch.onnx.export(
                graph,
                (torch.from_numpy(photos[[0, 0], 2:, 3:].copy()),),
                input_names=["images"],
                output_names=["scores", "answers"],
                dynamic_shapes=[{0: free, 1: free, 2: free}],
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0][:300]
        raise CarveError(
            f"PyTorch cannot export this model ({cause}). Use api.open_model in its place."
        ) from None
    assert program
    model = program.model
    # Again, now with the head and the constants.
    _check_size(
        sum(
            value.const_value.nbytes
            for value in model.graph.initializers.values()
            if value.const_value is not None
        )
    )
    program.rename_axes(
        {
            axis.value: name
            for axis, name in zip(model.graph.inputs[0].shape, ("images", "height", "width"), strict=False)
        }
    )
    for node in model.graph.all_nodes():
        node.metadata_props.clear()  # tracebacks, with this machine's paths
    model.graph.metadata_props.clear()
    model.producer_name, model.producer_version = "deep-carving", carving.__version__
    model.metadata_props.update(
        attributes=json.dumps(tagger.attributes),
        thresholds=json.dumps(list(tagger.decider.thresholds.values()) if tagger.decider else []),
    )
    with out.replacing() as path:
        path.write_bytes(program.model_proto.SerializeToString())
        if not out.is_stream:
            _check(path, photos, tagger, INT8_TOLERANCES if is_int8 else TOLERANCES)


def _check_size(weight_bytes: int) -> None:
    if weight_bytes > MAX_BYTES - GRAPH_BYTES:
        raise CarveError(
            f"This model's weights take {weight_bytes / 2**30:.1f} GB, and one ONNX file holds under 2 GB. "
            "Train with a smaller --net, or use api.open_model in its place."
        )


def _photos(pictures: Iterable[Pixels], height: int, width: int) -> np.ndarray:
    """(photos, height, width, 3) in RGB, at a size that the file has to change."""
    if not (chosen := list(islice(pictures, CHECKED_PHOTOS))):
        samples = import_module("skimage.data")
        chosen = [getattr(samples, name)().transpose(2, 0, 1)[::-1] for name in SAMPLE_PHOTOS]
    return np.stack([resize(one, height + 23, width + 31)[::-1].transpose(1, 2, 0) for one in chosen])


def _check(path: Path, photos: np.ndarray, tagger: Tagger, tolerances: tuple[float, float]) -> None:
    try:
        session = onnxruntime().InferenceSession(path)
        scores, answers = session.run(None, {"images": np.ascontiguousarray(photos)})
    except Exception as error:  # its errors have no common class
        raise CarveError(
            f"onnxruntime cannot run this model ({error}). Use api.open_model in its place."
        ) from None
    expected = tagger.outputs([tagger.load(Image.fromarray(one)) for one in photos], len(photos))
    gaps, differing = np.abs(scores - expected.scores), int((answers != tagger.decide(expected)).sum())
    found = (
        f"On {counted(len(photos), 'photo')}, the file's scores are within {gaps.max():.4f} of the run's, "
        f"and {differing} of its {answers.size} answers differ."
    )
    # Only a score that is next to its threshold, or to another in its group, may change an answer.
    may_differ = 2 + answers.size * 2 * tolerances[1]
    if not (gaps.max() <= tolerances[0] and gaps.mean() <= tolerances[1] and differing <= may_differ):
        raise CarveError(f"{found} That is too far, so it is not kept. Use api.open_model in its place.")
    log.info("%s", found)


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter's notes are for PyTorch's developers."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
