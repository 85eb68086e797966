"""For each layer type, a function from a random generator to a case for comparing the engines."""

from dataclasses import dataclass

import numpy as np


@dataclass
class Case:
    text: str  # the layer's own fields
    bottoms: list  # arrays
    tops: int = 1
    phase: str = "TRAIN"
    differentiable: int = 99  # how many of the bottoms get a gradient


def pick(rng, *options):
    return options[rng.integers(len(options))]


def values(rng, *shape):
    return rng.normal(size=shape).astype(np.float32)


def image(rng, channels=None, smallest=3):
    return values(
        rng, rng.integers(1, 4), channels or rng.integers(2, 8), *rng.integers(smallest, smallest + 7, 2)
    )


def blob(rng):
    return pick(rng, image(rng), values(rng, 3, 5), values(rng, 2, 3, 4))


def with_ties(rng, x):
    return pick(rng, x, np.round(x))


def window(rng, per_axis):
    """kernel, stride and pad, in one of Caffe's spellings."""
    kernel = rng.integers(2, 5, 2)
    sizes = {
        "kernel_size": kernel,
        "stride": rng.integers(1, kernel + 1),
        "pad": rng.integers(0, kernel),
    }
    spelling = pick(
        rng, "{name}: {h}", "{short}_h: {h} {short}_w: {w}", *["{name}: {h} {name}: {w}"] * per_axis
    )
    return " ".join(
        spelling.format(name=name, short=name.split("_")[0], h=h, w=w) for name, (h, w) in sizes.items()
    )


FILLERS = 'weight_filler { type: "xavier" } bias_filler { value: 1 }'


def convolution(rng):
    group = pick(rng, 1, 2, 3)
    dilation = pick(rng, "", "dilation: 2", "dilation: 1 dilation: 2")
    options = f"group: {group} bias_term: {pick(rng, 'true', 'false')} {dilation} {window(rng, True)}"
    x = image(rng, group * rng.integers(1, 4), smallest=7)
    bottoms = pick(rng, [x], [x], [x, values(rng, *x.shape)])
    text = (
        f"convolution_param {{ num_output: {group * rng.integers(1, 4)} {options} {FILLERS} engine: CAFFE }}"
    )
    return Case(text, bottoms, tops=len(bottoms))


def inner_product(rng):
    options = pick(rng, "", "axis: -1", "transpose: true", "bias_term: false", "axis: 0")
    return Case(
        f"inner_product_param {{ num_output: {rng.integers(1, 7)} {options} {FILLERS} }}", [blob(rng)]
    )


def pooling(rng):
    geometry = "global_pooling: true" if rng.random() < 0.15 else window(rng, False)
    text = f"pooling_param {{ pool: {pick(rng, 'MAX', 'AVE')} {geometry} engine: CAFFE }}"
    return Case(text, [with_ties(rng, image(rng, smallest=4))])


def lrn(rng):
    numbers = (
        f"local_size: {pick(rng, 1, 3, 5)} alpha: {pick(rng, 1e-4, 0.5, 2)} beta: {pick(rng, 0.75, 0.4)}"
    )
    region = pick(rng, "ACROSS_CHANNELS", "WITHIN_CHANNEL")
    text = f"lrn_param {{ {numbers} k: {pick(rng, 1, 2)} norm_region: {region} engine: CAFFE }}"
    return Case(pick(rng, text, text, text, ""), [3 * image(rng, smallest=5)])


def activation(*texts):
    return lambda rng: Case(pick(rng, "", *texts), [with_ties(rng, 2 * blob(rng))])


def batch_norm(rng):
    options = pick(
        rng, "", "use_global_stats: true", "use_global_stats: false", "moving_average_fraction: 0.7"
    )
    x = pick(rng, image(rng), image(rng), values(rng, 6, 3), values(rng, 1, 4))
    text = f"batch_norm_param {{ {options} eps: {pick(rng, 1e-5, 0.1)} }}"
    return Case(text, [2 * x + 1], phase=pick(rng, "TRAIN", "TEST"))


def scale(rng):
    x, bias = image(rng), pick(rng, "", "bias_term: true bias_filler { value: 2 }")
    if rng.random() < 0.3:
        axis, end = pick(rng, (0, 2), (1, 2), (1, 4))
        return Case(f"scale_param {{ axis: {axis} {bias} }}", [x, values(rng, *x.shape[axis:end])])
    axes = pick(rng, "", "axis: 0", "axis: -2 num_axes: 2", "num_axes: -1", "num_axes: 0")
    return Case(f"scale_param {{ {axes} {bias} filler {{ value: 3 }} }}", [x])


def eltwise(rng):
    shape, count = blob(rng).shape, rng.integers(2, 5)
    coefficients = " ".join(f"coeff: {value:.2f}" for value in values(rng, count))
    options = pick(rng, "", coefficients, "operation: PROD stable_prod_grad: true", "operation: MAX")
    return Case(f"eltwise_param {{ {options} }}", [np.round(values(rng, *shape) * 2) for _ in range(count)])


def concat(rng):
    axis, options = pick(rng, (1, ""), (0, "axis: 0"), (3, "axis: -1"), (2, "concat_dim: 2"))
    x = image(rng)
    others = [
        values(rng, *x.shape[:axis], size, *x.shape[axis + 1 :])
        for size in rng.integers(1, 4, pick(rng, 0, 1, 2))
    ]
    return Case(f"concat_param {{ {options} }}", [x, *others])


def slice_(rng):
    axis = pick(rng, "", "axis: -1", "slice_dim: 0")
    points, tops = pick(rng, ("", 2), ("", 3), ("slice_point: 1", 2), ("slice_point: 2 slice_point: 5", 3))
    return Case(f"slice_param {{ {axis} {points} }}", [values(rng, 6, 12, 2, 6)], tops)


def reshape(rng):
    options = pick(
        rng,
        "shape { dim: 0 dim: -1 }",
        "shape { dim: -1 dim: 0 dim: 1 }",
        "shape { dim: -1 } axis: 1 num_axes: 2",
        "shape { dim: 1 } axis: -1",
        "shape { dim: 1 dim: 1 } axis: -3 num_axes: 0",
    )
    return Case(f"reshape_param {{ {options} }}", [image(rng)])


def loss_options(rng, ignored):
    modes = [f"normalization: {mode}" for mode in ("FULL", "VALID", "BATCH_SIZE", "NONE")]
    mode = pick(rng, "", "normalize: true", "normalize: false", *modes)
    ignore, weight = pick(rng, "", f"ignore_label: {ignored}"), pick(rng, "", "loss_weight: 0.3")
    return f"loss_param {{ {mode} {ignore} }} {weight}"


def sigmoid_loss(rng):
    x, options = pick(rng, 1, 50) * blob(rng), loss_options(rng, -1)
    targets = np.where(rng.random(x.shape) < 0.3 * ("ignore" in options), -1, rng.random(x.shape))
    return Case(options, [x, targets.astype(np.float32)], differentiable=1)


def classification(rng):
    x = blob(rng)
    axis = pick(rng, 1, -1)
    return x, rng.integers(x.shape[axis], size=np.delete(x.shape, axis)).astype(np.float32), axis


def softmax_loss(rng):
    x, labels, axis = classification(rng)
    text = f"{loss_options(rng, 1)} softmax_param {{ axis: {axis} engine: CAFFE }}"
    return Case(text, [pick(rng, 1, 1, 100) * x, labels], differentiable=1)


def accuracy(rng):
    x, labels, axis = classification(rng)
    labels.flat[0] = 0
    text = f"accuracy_param {{ axis: {axis} top_k: {pick(rng, 1, 2)} {pick(rng, '', 'ignore_label: 1')} }}"
    return Case(text, [with_ties(rng, x), labels], tops=pick(rng, 1, 2), differentiable=0)


def bias(rng):
    x = image(rng)
    if rng.random() < 0.3:
        axis, end = pick(rng, (0, 2), (1, 2), (1, 4), (2, 2))
        return Case(f"bias_param {{ axis: {axis} }}", [x, values(rng, *x.shape[axis:end])])
    axes = pick(rng, "", "axis: 0", "axis: -2 num_axes: 2", "num_axes: -1", "num_axes: 0")
    return Case(f"bias_param {{ {axes} filler {{ value: 3 }} }}", [x])


def of_positives(*texts):
    return lambda rng: Case(pick(rng, "", *texts), [np.abs(blob(rng)) + np.float32(0.1)])


def power(rng):
    if rng.random() < 0.5:
        return of_positives("power_param { power: 0.5 }", "power_param { power: -1.5 scale: 2 shift: 1 }")(
            rng
        )
    texts = ["power: 2 shift: -1", "scale: -3 shift: 2", "power: 0", "power: 2 scale: 0 shift: 3"]
    return activation(*(f"power_param {{ {text} }}" for text in texts))(rng)


def crop(rng):
    options = pick(rng, "", "offset: 2", "offset: 1 offset: 2", "axis: -1 offset: 1", "axis: 1 offset: 1")
    like = values(rng, *rng.integers(1, 5, 4))
    return Case(f"crop_param {{ {options} }}", [values(rng, 2, 5, 6, 7), like], differentiable=1)


def mvn(rng):
    options = pick(rng, "", "normalize_variance: false", "across_channels: true", "eps: 0.5")
    x = 2 * pick(rng, image(rng), values(rng, 2, 3, 4)) + 1
    if "eps" in options:
        x[0, 0] = 0  # as after a ReLU that never fires
    return Case(f"mvn_param {{ {options} }}", [x])


def reduction(rng):
    operation, axis = pick(rng, "SUM", "ASUM", "SUMSQ", "MEAN"), pick(rng, "", "axis: 1", "axis: -1")
    text = f"reduction_param {{ operation: {operation} {axis} {pick(rng, '', 'coeff: -0.5')} }}"
    return Case(text, [with_ties(rng, blob(rng) + 1)])


def arg_max(rng):
    options = f"{pick(rng, '', '', 'axis: 1', 'axis: -1')} {pick(rng, '', 'out_max_val: true')}"
    text = f"argmax_param {{ {options} top_k: {pick(rng, 1, 2)} }}"
    return Case(text, [with_ties(rng, blob(rng))], differentiable=0)


def spp(rng):
    options = f"pyramid_height: {pick(rng, 1, 2, 3)} pool: {pick(rng, 'MAX', 'AVE')} engine: CAFFE"
    return Case(f"spp_param {{ {options} }}", [with_ties(rng, image(rng, smallest=7))])


def euclidean_loss(rng):
    x = blob(rng)
    other = values(rng, *pick(rng, x.shape, (len(x), x[0].size)))
    return Case(pick(rng, "", "loss_weight: 0.3"), [x, other])


def hinge_loss(rng):
    x = with_ties(rng, blob(rng))
    labels = rng.integers(x[0].size, size=len(x)).astype(np.float32)
    return Case(pick(rng, "", "hinge_loss_param { norm: L2 }"), [x, labels], differentiable=1)


def threshold(rng):
    text = pick(rng, "", "threshold_param { threshold: 1 }")
    return Case(text, [with_ties(rng, blob(rng))], differentiable=0)


CASES = {
    "AbsVal": activation(),
    "Accuracy": accuracy,
    "ArgMax": arg_max,
    "BNLL": lambda rng: Case("", [pick(rng, 1, 60) * blob(rng)]),
    "BatchNorm": batch_norm,
    "Bias": bias,
    "Concat": concat,
    "Convolution": convolution,
    "Crop": crop,
    "Deconvolution": convolution,
    "Dropout": lambda rng: Case("dropout_param { dropout_ratio: 0.3 }", [blob(rng)], phase="TEST"),
    "ELU": activation("elu_param { alpha: 0.3 }"),
    "Eltwise": eltwise,
    "EuclideanLoss": euclidean_loss,
    "Exp": activation("exp_param { base: 2 scale: 0.5 shift: -1 }", "exp_param { scale: -1 shift: 1 }"),
    "Flatten": activation("flatten_param { axis: 0 end_axis: 1 }", "flatten_param { axis: -1 }"),
    "HingeLoss": hinge_loss,
    "InnerProduct": inner_product,
    "LRN": lrn,
    "Log": of_positives("log_param { base: 10 scale: 0.5 shift: 2 }", "log_param { scale: 3 }"),
    "MVN": mvn,
    "PReLU": activation("prelu_param { channel_shared: true filler { value: 1 } }"),
    "Pooling": pooling,
    "Power": power,
    "ReLU": activation("relu_param { negative_slope: 0.1 engine: CAFFE }"),
    "Reduction": reduction,
    "Reshape": reshape,
    "SPP": spp,
    "Scale": scale,
    "Sigmoid": activation("sigmoid_param { engine: CAFFE }"),
    "SigmoidCrossEntropyLoss": sigmoid_loss,
    "Slice": slice_,
    "Softmax": activation("softmax_param { axis: -1 engine: CAFFE }"),
    "SoftmaxWithLoss": softmax_loss,
    "Split": lambda rng: Case("", [blob(rng)], tops=pick(rng, 1, 2, 3)),
    "TanH": activation("tanh_param { engine: CAFFE }"),
    "Threshold": threshold,
    "Tile": lambda rng: Case(
        f"tile_param {{ {pick(rng, '', 'axis: 0', 'axis: -1')} tiles: {pick(rng, 1, 3)} }}", [blob(rng)]
    ),
}
