"""Each layer that can be added by hand, against NumPy, with an explicit and an implicit batch."""

import math

import numpy as np
import pytest
from conftest import random
from numpy.lib.stride_tricks import sliding_window_view

import tensorkiln.trt as trt

C, H, W = 4, 5, 6
X, KERNEL, BIAS = random(2, C, H, W), random(6, 2, 3, 3), random(6)
A, E, M = trt.ActivationType, trt.ElementWiseOperation, trt.MatrixOperation


def tuned(layer, **settings):
    for name, value in settings.items():
        assert hasattr(type(layer), name)
        setattr(layer, name, value)
    return layer


def constant(n, array):
    return n.add_constant(array.shape, array).get_output(0)


def largest(n, x):
    return n.add_topk(x, trt.TopKOperation.MAX, 1, 0b100).get_output(1)


def windows(x, size, stride, pad, fill=0.0):
    padded = np.pad(x, [(0, 0), (pad, pad), (pad, pad)], constant_values=fill)
    return sliding_window_view(padded, (size, size), (1, 2))[:, ::stride, ::stride]


def convolve(x):
    patches = windows(x, 3, 2, 1).reshape(2, 2, 3, 3, 3, 3)
    return (
        np.einsum("gchwij,gkcij->gkhw", patches, KERNEL.reshape(2, 3, 2, 3, 3)).reshape(6, 3, 3) + BIAS[:, None, None]
    )


def normalize(x):
    return (x - x.mean((1, 2), keepdims=True)) / np.sqrt(x.var((1, 2), keepdims=True) + 1e-5) * X[0] + X[1]


def lrn(x):
    return x / (2 + 0.5 / 3 * sliding_window_view(np.pad(x**2, [(1, 1), (0, 0), (0, 0)]), 3, 0).sum(-1)) ** 0.75


def activation(kind, expected, **settings):
    return lambda n, x: tuned(n.add_activation(x, kind), **settings), expected


#: How to add the layer to a network of one image, and what it gives for one.
CASES = {
    "convolution": (
        lambda n, x: tuned(
            n.add_convolution_nd(x, 6, (3, 3), KERNEL, BIAS), stride_nd=(2, 2), padding_nd=(1, 1), num_groups=2
        ),
        convolve,
    ),
    "deconvolution": (
        lambda n, x: tuned(
            n.add_deconvolution(x, C, trt.DimsHW(2, 2), np.ones(C * 4, np.float32)), stride=(2, 2), num_groups=C
        ),
        lambda x: x.repeat(2, 1).repeat(2, 2),
    ),
    "max pooling": (
        lambda n, x: tuned(n.add_pooling_nd(x, trt.PoolingType.MAX, (3, 3)), stride_nd=(2, 2), padding_nd=(1, 1)),
        lambda x: windows(x, 3, 2, 1, -np.inf).max((3, 4)),
    ),
    "average pooling": (
        lambda n, x: tuned(n.add_pooling(x, trt.PoolingType.AVERAGE, (3, 3)), padding_mode=trt.PaddingMode.SAME_UPPER),
        lambda x: np.nanmean(windows(x, 3, 1, 1, np.nan), (3, 4)),
    ),
    "fully connected": (
        lambda n, x: n.add_fully_connected(x, 2, trt.Weights(X), BIAS[:2]),
        lambda x: (X.reshape(2, -1) @ x.ravel() + BIAS[:2]).reshape(2, 1, 1),
    ),
    "leaky relu": activation(A.LEAKY_RELU, lambda x: np.where(x > 0, x, 0.1 * x), alpha=0.1),
    "changed activation": (lambda n, x: tuned(n.add_activation(x, A.RELU), type=A.TANH), np.tanh),
    "clip": activation(A.CLIP, lambda x: x.clip(0), alpha=0, beta=math.inf),
    "softplus": activation(A.SOFTPLUS, lambda x: 2 * np.log1p(np.exp(3 * x)), alpha=2, beta=3),
    "scaled tanh": activation(A.SCALED_TANH, lambda x: 2 * np.tanh(3 * x), alpha=2, beta=3),
    "selu": activation(A.SELU, lambda x: 3 * np.where(x > 0, x, 2 * np.expm1(x)), alpha=2, beta=3),
    "gelu": activation(A.GELU_ERF, lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / 2**0.5))),
    "scale": (
        lambda n, x: n.add_scale(x, trt.ScaleMode.CHANNEL, BIAS[:C], BIAS[2:], np.full(C, 2, np.float32)),
        lambda x: (x * BIAS[2:, None, None] + BIAS[:C, None, None]) ** 2,
    ),
    "scale by element": (lambda n, x: n.add_scale(x, trt.ScaleMode.ELEMENTWISE, scale=X[0]), lambda x: x * X[0]),
    "floor division": (
        lambda n, x: n.add_elementwise(x, constant(n, X[1, :, :1]), E.FLOOR_DIV),
        lambda x: np.floor(x / X[1, :, :1]),
    ),
    "unary": (lambda n, x: n.add_unary(x, trt.UnaryOperation.RECIP), lambda x: 1 / x),
    "product": (lambda n, x: n.add_matrix_multiply(x, M.NONE, x, M.TRANSPOSE), lambda x: x @ x.transpose(0, 2, 1)),
    "vector product": (
        lambda n, x: n.add_matrix_multiply(x, M.NONE, constant(n, X[0, :, 0]), M.VECTOR),
        lambda x: np.einsum("chw,cw->ch", x, X[0, :, 0]),
    ),
    "concatenation": (lambda n, x: n.add_concatenation([x, x]), lambda x: np.concatenate([x, x])),
    "concatenation with a constant": (
        lambda n, x: n.add_concatenation([constant(n, X[1]), x]),
        lambda x: np.concatenate([X[1], x]),
    ),
    "softmax": (
        lambda n, x: tuned(n.add_softmax(x), axes=1 << 1),
        lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True),
    ),
    "shuffle": (
        lambda n, x: tuned(n.add_shuffle(x), first_transpose=(1, 0, 2), reshape_dims=(0, -1), second_transpose=(1, 0)),
        lambda x: x.transpose(1, 0, 2).reshape(H, -1).T,
    ),
    "slice": (lambda n, x: n.add_slice(x, (1, 4, 2), (2, 3, 3), (1, -2, 0)), lambda x: x[1:3, ::-2, [2, 2, 2]]),
    "slice outside": (
        lambda n, x: tuned(n.add_slice(x, (0, -2, 0), (C, H + 3, W), (1, 1, 1)), mode=trt.SampleMode.REFLECT),
        lambda x: np.pad(x, [(0, 0), (2, 1), (0, 0)], "reflect"),
    ),
    "resize by scales": (lambda n, x: tuned(n.add_resize(x), scales=[1, 2, 2]), lambda x: x.repeat(2, 1).repeat(2, 2)),
    "resize to a shape": (
        lambda n, x: tuned(
            n.add_resize(x), shape=(C, H, 2 * W - 1), resize_mode=trt.ResizeMode.LINEAR, align_corners=True
        ),
        lambda x: (x.repeat(2, 2)[..., 1:] + x.repeat(2, 2)[..., :-1]) / 2,
    ),
    "reduce": (lambda n, x: n.add_reduce(x, trt.ReduceOperation.AVG, 0b101, False), lambda x: x.mean((0, 2))),
    "top k": (lambda n, x: n.add_topk(x, trt.TopKOperation.MIN, 2, 0b100), lambda x: np.sort(x)[..., :2]),
    "gather": (
        lambda n, x: n.add_gather(x, constant(n, np.int32([[4, 0, 1], [2, 2, 3]])), 1),
        lambda x: x[:, [[4, 0, 1], [2, 2, 3]]],
    ),
    "gather by each image's own indices": (
        lambda n, x: n.add_gather(x, largest(n, x), 2),
        lambda x: x[:, :, x.argmax(2)[..., None]],
    ),
    "gather elements": (
        lambda n, x: tuned(n.add_gather(x, largest(n, x), 2), mode=trt.GatherMode.ELEMENT),
        lambda x: x.max(2, keepdims=True),
    ),
    "gather points": (
        lambda n, x: tuned(n.add_gather(x, constant(n, np.int32([[3, 1], [0, 4]])), 0), mode=trt.GatherMode.ND),
        lambda x: x[[3, 0], [1, 4]],
    ),
    "cast": (lambda n, x: n.add_cast(x, trt.int32), lambda x: x.astype(np.int32)),
    "select": (
        lambda n, x: n.add_select(n.add_elementwise(x, constant(n, X[0]), E.LESS).get_output(0), x, constant(n, X[0])),
        lambda x: np.minimum(x, X[0]),
    ),
    "padding": (
        lambda n, x: n.add_padding_nd(x, (1, 0), (0, -2)),
        lambda x: np.pad(x[..., :-2], [(0, 0), (1, 0), (0, 0)]),
    ),
    "parametric relu": (
        lambda n, x: n.add_parametric_relu(x, constant(n, X[0, :, :1, :1])),
        lambda x: np.where(x > 0, x, x * X[0, :, :1, :1]),
    ),
    "normalization": (lambda n, x: n.add_normalization(x, constant(n, X[0]), constant(n, X[1]), 0b110), normalize),
    "quantization": (
        lambda n, x: n.add_dequantize(n.add_quantize(x, scale := constant(n, np.float32([0.25]))).get_output(0), scale),
        lambda x: np.round(x * 4) / 4,
    ),
    "lrn": (lambda n, x: n.add_lrn(x, 3, 0.5, 0.75, 2.0), lrn),
}


def run(add, x, implicit=False, shape=None):
    builder = trt.Builder(trt.Logger())
    network = builder.create_network()
    result = add(network, network.add_input("x", trt.float32, shape or x.shape[implicit:])).get_output(0)
    network.mark_output(result)
    result.name = "y"
    if implicit:
        builder.max_batch_size = 3
    engine = builder.build_cuda_engine(network)
    context = engine.create_execution_context()
    assert implicit or context.set_input_shape("x", x.shape)
    assert shape or (engine.get_binding_shape("y"), engine.get_binding_dtype("y")) == (result.shape, result.dtype)
    y = np.empty((*x.shape[:implicit], *context.get_tensor_shape("y")), trt.nptype(result.dtype))
    assert context.execute(len(x), [x.ctypes.data, y.ctypes.data])
    return y


@pytest.mark.parametrize("name", CASES)
def test_layer(name):
    add, expected = CASES[name]
    expected = np.stack([expected(x) for x in X])
    np.testing.assert_allclose(run(add, X, implicit=True), expected, 1e-4, 1e-5)
    np.testing.assert_allclose(run(add, X[0]), expected[0], 1e-4, 1e-5)


def test_shapes_as_tensors():
    def add(n, x):
        sizes = n.add_gather(n.add_shape(x).get_output(0), constant(n, np.int32([0])), 0).get_output(0)
        rows = n.add_shuffle(x)
        rows.set_input(1, n.add_concatenation([sizes, constant(n, np.int32([C * H * W]))]).get_output(0))
        assert rows.get_output(0).shape == (-1, C * H * W)
        part = n.add_slice(rows.get_output(0), (0, 3), (), (1, 2))
        part.set_input(2, n.add_concatenation([sizes, constant(n, np.int64([5]))]).get_output(0))
        return n.add_einsum([part.get_output(0)], "ab->ba")

    assert (run(add, X, shape=(-1, C, H, W)) == X.reshape(2, -1)[:, 3:13:2].T).all()


def test_group_normalization():
    scale, bias = BIAS[:C].reshape(1, C, 1, 1), BIAS[2:].reshape(1, C, 1, 1)
    got = run(
        lambda n, x: tuned(n.add_normalization(x, constant(n, scale), constant(n, bias), 0b1100), num_groups=2), X
    )
    groups = X.reshape(2, 2, -1)
    normal = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    np.testing.assert_allclose(got, normal.reshape(X.shape) * scale + bias, 1e-4, 1e-5)


def test_shapes_follow_settings_and_mistakes_name_the_layer(capsys):
    builder = trt.Builder(trt.Logger())
    network = builder.create_network()
    convolution = network.add_convolution_nd(network.add_input("x", trt.float32, (1, 2, 9, 9)), 6, (3, 3), KERNEL)
    last = network.add_activation(convolution.get_output(0), A.RELU).get_output(0)
    assert last.shape == (1, 6, 7, 7) and last.name == "(Unnamed Layer* 1) [Activation]_output"
    convolution.stride_nd = (2, 2)
    assert last.shape == (1, 6, 4, 4)
    convolution.name, convolution.num_groups = "stem", 4
    network.mark_output(last)
    assert builder.build_cuda_engine(network) is None
    assert 'layer "stem": 6 output maps do not make 4 groups' in capsys.readouterr().out
