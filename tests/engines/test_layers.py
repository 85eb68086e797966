"""Every layer of the torch engine against real Caffe, on seeded random shapes and settings."""

import zlib

import numpy as np
import pytest
import torch
from google.protobuf import text_format

from carving.engines.base import EngineError
from carving.engines.torch.layers import REGISTRY, inner_product, lrn, winograd
from carving.engines.torch.layers.base import Context
from carving.engines.torch.layers.data import Source
from carving.engines.torch.net import Net
from carving.formats.caffe_pb2 import TEST, TRAIN, NetParameter, Phase
from carving.formats.prototxt import write_prototxt
from tests.engines.layer_cases import CASES
from tests.support import assert_close, pycaffe

# Silence has no top to compare. It is in a net that both engines train.
COMPUTING = sorted({name for name, layer in REGISTRY.items() if not issubclass(layer, Source)} - {"Silence"})
SEEDS = range(40)

REFERENCE = """
for name, phase, tops, differentiable, is_loss in {jobs!r}:
    rng, found = np.random.RandomState(0), dict(np.load(name + ".npz"))
    net = caffe.Net(name + ".prototxt", phase)
    blobs = list(net.params.get("it", []))
    for index, blob in enumerate(blobs):
        blob.data[...] = found["blob%d" % index] = rng.uniform(0.5, 2, blob.data.shape) * (
            1 if "BatchNorm" in name else rng.choice([-1, 1], blob.data.shape))
    for bottom in net.inputs:
        net.blobs[bottom].data[...] = found[bottom]
    net.forward()
    for top in tops:
        found[top] = net.blobs[top].data.copy()
        if not is_loss:
            net.blobs[top].diff[...] = rng.normal(size=found[top].shape)
        found["d" + top] = net.blobs[top].diff.copy()
    if differentiable:
        net.backward()
    found.update(("d" + bottom, net.blobs[bottom].diff) for bottom in net.inputs)
    for index, blob in enumerate(blobs):
        found["dblob%d" % index], found["after%d" % index] = blob.diff, blob.data
    np.savez(name + ".npz", **found)
result = None
"""


def parse(text):
    return text_format.Parse(text, NetParameter())


def one_layer(kind, text, shapes, tops=1):
    net = parse(f'layer {{ name: "in" type: "Input" }} layer {{ name: "it" type: "{kind}" {text} }}')
    for index, shape in enumerate(shapes):
        net.layer[0].input_param.shape.add(dim=shape)
        net.layer[0].top.append(f"x{index}")
    net.layer[1].bottom.extend(net.layer[0].top)
    net.layer[1].top.extend(f"y{index}" for index in range(tops))
    return net


def build(spec, phase=TRAIN):
    return Net(spec, Context(phase, torch.Generator().manual_seed(0)))


def draw(kind, seed):
    case = CASES[kind](np.random.default_rng([zlib.crc32(kind.encode()), seed]))
    return case, one_layer(kind, case.text, [x.shape for x in case.bottoms], case.tops)


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    folder, jobs = tmp_path_factory.mktemp("layers"), []
    for kind in COMPUTING:
        for seed in SEEDS:
            case, net = draw(kind, seed)
            net.force_backward = True
            write_prototxt(folder / f"{kind}{seed}.prototxt", net)
            np.savez(folder / f"{kind}{seed}.npz", **dict(zip(net.layer[0].top, case.bottoms, strict=True)))
            phase, tops = Phase.Value(case.phase), list(net.layer[1].top)
            jobs.append((f"{kind}{seed}", phase, tops, case.differentiable, REGISTRY[kind].is_loss))
    pycaffe(REFERENCE.format(jobs=jobs), folder)
    return folder


@pytest.mark.parametrize("kind", COMPUTING)
def test_outputs_and_gradients_equal_caffes(reference, kind, monkeypatch):
    monkeypatch.setattr(lrn, "CPU_CHUNK", 25)
    monkeypatch.setattr(inner_product, "LARGE_PRODUCT", 200)
    for seed in SEEDS:
        case, spec = draw(kind, seed)
        caffe = np.load(reference / f"{kind}{seed}.npz")
        net = build(spec, Phase.Value(case.phase))
        blobs = [torch.tensor(caffe[name]).float() for name in caffe if name.startswith("blob")]
        assert [tuple(blob.shape) for blob in blobs] == net.shapes.get("it", [])
        net.load({"it": blobs})
        layer = net.layers[1]
        inputs = {
            name: net.placed(torch.tensor(caffe[name]), caffe[name].shape) for name in spec.layer[0].top
        }
        leaves = dict(list(inputs.items())[: case.differentiable])
        leaves |= {f"blob{index}": blob for index, blob in enumerate(layer.blobs) if layer.learns}
        for leaf in leaves.values():
            leaf.requires_grad_()

        tops, loss = net.forward(inputs, keep=list(spec.layer[1].top))
        ours = tops | {f"after{index}": blob for index, blob in enumerate(layer.blobs)}
        if leaves:
            if not layer.is_loss:
                loss = sum((top * torch.tensor(caffe["d" + name])).sum() for name, top in tops.items())
            loss.backward()
            ours |= {"d" + name: leaf.grad for name, leaf in leaves.items()}
        for name, value in ours.items():
            assert_close(value.detach().numpy(), caffe[name], what=f"{name}, seed {seed}: {case.text}")


@pytest.mark.parametrize("kind", COMPUTING)
def test_the_cases_use_every_field_that_a_layer_claims(kind):
    used = {
        (section, field.name)
        for seed in SEEDS
        for section in REGISTRY[kind].fields
        for field, _ in getattr(draw(kind, seed)[1].layer[1], section).ListFields()
    }
    assert used == {
        (section, name) for section, names in REGISTRY[kind].fields.items() for name in names.split()
    }


@pytest.mark.parametrize("kind", COMPUTING)
def test_bfloat16_stays_near_float32(kind):
    for seed in SEEDS[:8]:
        case, spec = draw(kind, seed)
        results = []
        for dtype in (torch.float32, torch.bfloat16):
            net = build(spec, Phase.Value(case.phase))
            net.load({})
            inputs = {f"x{i}": torch.tensor(x).bfloat16().float() for i, x in enumerate(case.bottoms)}
            leaves = {
                name: inputs[name].to(dtype).requires_grad_() for name in list(inputs)[: case.differentiable]
            }
            top = net.forward(inputs | leaves, keep=["y0"])[0]["y0"].float()
            if leaves:
                top.sum().backward()
            results.append(top.detach().numpy())
        assert_close(results[1], results[0], tolerance=0.03, what=case.text)


@pytest.mark.parametrize("beta", [0.75, 0.6])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.025)])
def test_lrn_holds_each_value_across_chunks_at_alexnets_magnitudes(beta, dtype, tolerance):
    shape = (2, 96, 55, 55)
    net = build(one_layer("LRN", f"lrn_param {{ local_size: 5 alpha: 1e-4 beta: {beta} }}", [shape]))
    x = (1000 * torch.rand(shape, generator=torch.Generator().manual_seed(0))).to(dtype)
    y = net.forward({"x0": x}, keep=["y0"])[0]["y0"]
    expected = torch.nn.functional.local_response_norm(x.double(), 5, 1e-4, beta)
    torch.testing.assert_close(y.double(), expected, rtol=tolerance, atol=0)


@pytest.mark.parametrize(
    ("shape", "text"),
    [
        ((3, 96, 27, 27), "num_output: 256 kernel_size: 5 pad: 2 group: 2"),  # AlexNet's conv2
        ((8, 64, 13, 13), "num_output: 48 kernel_size: 3 pad: 1"),
        ((9, 48, 13, 22), "num_output: 50 kernel_size: 3 pad_h: 2 pad_w: 0 bias_term: false"),
    ],
)
def test_a_tiled_convolution_equals_the_sums_in_float64(shape, text, monkeypatch):
    monkeypatch.setattr(winograd, "SUITS_THE_CPU", True)
    fillers = 'weight_filler { type: "gaussian" } bias_filler { type: "gaussian" }'
    net = build(one_layer("Convolution", f"convolution_param {{ {text} {fillers} }}", [shape]))
    net.load({})
    rng, layer, results = torch.Generator().manual_seed(0), net.layers[1], []
    given = [net.placed(torch.rand(shape, generator=rng), shape), *layer.blobs]
    for dtype in (torch.float64, torch.float32):
        x, *layer.blobs = leaves = [one.to(dtype).requires_grad_() for one in given]
        top = net.forward({"x0": x}, keep=["y0"])[0]["y0"]
        top += 1  # as a ReLU may, in place
        weights = torch.randn(top.shape, generator=rng.manual_seed(1)).to(dtype)
        results.append([top.detach(), *torch.autograd.grad(top, leaves, weights)])
        monkeypatch.setattr(layer, "_convolve", None)  # so float32 must take the tiles
    for exact, ours in zip(*results, strict=True):
        assert_close(ours, exact, tolerance=2e-5)


def test_dropout_drops_its_share_and_keeps_the_mean():
    net = build(one_layer("Dropout", "dropout_param { dropout_ratio: 0.2 }", [(100, 1000)]))
    x = torch.ones(100, 1000, requires_grad=True)
    y = net.forward({"x0": x}, keep=["y0"])[0]["y0"]
    y.sum().backward()
    assert y.unique().tolist() == pytest.approx([0, 1.25])
    assert (y == 0).float().mean() == pytest.approx(0.2, abs=0.005)
    assert torch.equal(x.grad, y)


FILLERS = [
    "",
    "value: 0.3",
    'type: "uniform" min: -1 max: 3',
    'type: "gaussian"',
    'type: "gaussian" mean: 2 std: 0.1',
    'type: "gaussian" sparse: 100',
    'type: "positive_unitball"',
    *(
        f'type: "{kind}" variance_norm: {norm}'
        for kind in ("xavier", "msra")
        for norm in ("FAN_IN", "FAN_OUT", "AVERAGE")
    ),
]


def test_fillers_draw_from_caffes_distributions(tmp_path):
    quantiles = np.linspace(0.01, 0.99, 50)
    specs = [
        one_layer(
            "Convolution",
            f"convolution_param {{ num_output: 400 group: 2 kernel_size: 3 weight_filler {{ {filler} }} }}",
            [(1, 120, 3, 3)],
        )
        for filler in FILLERS
    ]
    for index, spec in enumerate(specs):
        write_prototxt(tmp_path / str(index), spec)
    script = f"""
caffe.set_random_seed(0)
nets = [caffe.Net(str(index), caffe.TEST) for index in range({len(specs)})]
result = [np.quantile(net.params["it"][0].data, {quantiles.tolist()}).tolist() for net in nets]
"""
    for filler, spec, expected in zip(FILLERS, specs, pycaffe(script, tmp_path), strict=True):
        net = build(spec)
        net.load({})
        assert_close(np.quantile(net.weights["it"][0], quantiles), expected, tolerance=0.025, what=filler)


def test_the_bilinear_filler_is_caffes(tmp_path):
    text = (
        'convolution_param {{ num_output: 2 group: 2 kernel_size: {} weight_filler {{ type: "bilinear" }} }}'
    )
    specs = [one_layer("Deconvolution", text.format(size), [(1, 2, 3, 3)]) for size in range(1, 9)]
    for index, spec in enumerate(specs):
        write_prototxt(tmp_path / str(index), spec)
    script = 'result = [caffe.Net(str(i), caffe.TEST).params["it"][0].data.tolist() for i in range(8)]'
    for spec, expected in zip(specs, pycaffe(script, tmp_path), strict=True):
        net = build(spec)
        net.load({})
        assert_close(net.weights["it"][0], expected)


@pytest.mark.parametrize(
    ("kind", "text", "message"),
    [
        ("LSTM", "", "the type 'LSTM'"),
        ("ArgMax", "argmax_param { axis: 1 top_k: 4 }", "top_k must be from 1 to 3"),
        ("Log", "log_param { base: 0 }", "base must be above zero"),
        ("SPP", "spp_param { pyramid_height: 4 }", "kernel larger than its pad"),
        ("Tile", "", "tiles must be above zero"),
        ("Python", 'python_param { module: "os" }', "the type 'Python'"),
        ("Convolution", "convolution_param { axis: 2 }", "the field convolution_param.axis"),
        ("Convolution", "convolution_param { num_output: 2 kernel_size: 1 group: 2 }", "group 2 must divide"),
        ("Convolution", "convolution_param { num_output: 2 kernel_size: 9 }", "cannot be built"),
        ("ReLU", "pooling_param { pad: 1 }", "the field pooling_param"),
        ("ReLU", "param { lr_mult: 1 }", "1 `param` entries for 0 blobs"),
        ("ReLU", 'bottom: "other"', "reads the blob 'other'"),
        ("Pooling", "pooling_param { pool: STOCHASTIC kernel_size: 2 }", "STOCHASTIC"),
        ("Pooling", "pooling_param { kernel_size: 3 pad: 3 }", "kernel larger than its pad"),
        ("Pooling", "pooling_param { kernel_size: 1 stride: 2 }", "outside the image"),
        ("Pooling", 'pooling_param { kernel_size: 2 } top: "mask"', "2 tops"),
        ("BatchNorm", "param { lr_mult: 1 }", "lr_mult: 0"),
        ("PReLU", 'prelu_param { filler { type: "bilinear" } }', "needs square filters"),
        ("PReLU", 'prelu_param { filler { type: "other" } }', "filler of the type 'other'"),
    ],
)
def test_what_is_not_implemented_is_named(kind, text, message):
    with pytest.raises(EngineError, match=f"Layer 'it' .*{message}"):
        build(one_layer(kind, text, [(1, 3, 6, 6)]), TEST).load({})
