"""Caffe's layers, by the name of their type. The tests check every entry against real Caffe."""

from carving.engines.base import EngineError
from carving.engines.torch.layers import activations, data, losses, reshaping
from carving.engines.torch.layers.accuracy import Accuracy
from carving.engines.torch.layers.base import Context, Layer
from carving.engines.torch.layers.batch_norm import BatchNorm
from carving.engines.torch.layers.convolution import Convolution
from carving.engines.torch.layers.dropout import Dropout
from carving.engines.torch.layers.eltwise import Eltwise
from carving.engines.torch.layers.inner_product import InnerProduct
from carving.engines.torch.layers.lrn import LRN
from carving.engines.torch.layers.pooling import Pooling
from carving.engines.torch.layers.scale import Scale
from carving.formats.caffe_pb2 import LayerParameter

REGISTRY: dict[str, type[Layer]] = {
    layer.__name__: layer
    for layer in (
        Accuracy,
        BatchNorm,
        Convolution,
        Dropout,
        Eltwise,
        InnerProduct,
        LRN,
        Pooling,
        Scale,
        activations.ELU,
        activations.PReLU,
        activations.ReLU,
        activations.Sigmoid,
        activations.Softmax,
        activations.TanH,
        data.Data,
        data.HDF5Data,
        data.Input,
        losses.SigmoidCrossEntropyLoss,
        losses.SoftmaxWithLoss,
        reshaping.Concat,
        reshaping.Flatten,
        reshaping.Reshape,
        reshaping.Slice,
        reshaping.Split,
    )
}


def make_layer(spec: LayerParameter, context: Context) -> Layer:
    if context.own_loss and spec.type == context.own_loss.layer_type:
        return losses.HandedLoss(spec, context)
    if spec.type not in REGISTRY:
        raise EngineError(
            f"Layer {spec.name!r} has the type {spec.type!r}, which the torch engine does not implement "
            f"(it has {', '.join(sorted(REGISTRY))}). Use --engine caffe for other types."
        )
    return REGISTRY[spec.type](spec, context)
