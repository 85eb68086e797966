"""Caffe's layers, by the name of their type. The tests check every entry against real Caffe."""

from carving.engines.base import EngineError
from carving.engines.torch.layers import activations, data, elementwise, losses, reductions, reshaping
from carving.engines.torch.layers.accuracy import Accuracy
from carving.engines.torch.layers.base import Context, Layer
from carving.engines.torch.layers.batch_norm import BatchNorm
from carving.engines.torch.layers.convolution import Convolution, Deconvolution
from carving.engines.torch.layers.dropout import Dropout
from carving.engines.torch.layers.eltwise import Eltwise
from carving.engines.torch.layers.inner_product import InnerProduct
from carving.engines.torch.layers.lrn import LRN
from carving.engines.torch.layers.pooling import SPP, Pooling
from carving.engines.torch.layers.scale import Bias, Scale
from carving.formats.caffe_pb2 import LayerParameter

REGISTRY: dict[str, type[Layer]] = {
    layer.__name__: layer
    for layer in (
        Accuracy,
        BatchNorm,
        Bias,
        Convolution,
        Deconvolution,
        Dropout,
        Eltwise,
        InnerProduct,
        LRN,
        Pooling,
        SPP,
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
        elementwise.AbsVal,
        elementwise.BNLL,
        elementwise.Exp,
        elementwise.Log,
        elementwise.Power,
        elementwise.Threshold,
        losses.EuclideanLoss,
        losses.HingeLoss,
        losses.SigmoidCrossEntropyLoss,
        losses.SoftmaxWithLoss,
        reductions.ArgMax,
        reductions.MVN,
        reductions.Reduction,
        reshaping.Concat,
        reshaping.Crop,
        reshaping.Flatten,
        reshaping.Reshape,
        reshaping.Silence,
        reshaping.Slice,
        reshaping.Split,
        reshaping.Tile,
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
