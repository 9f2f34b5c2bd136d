"""The layers that take several tensors, make shapes or hold other layers, against NumPy."""

import ml_dtypes
import numpy as np
import pytest
from conftest import random

import tensorkiln
import tensorkiln.trt as trt

X = random(2, 3, 4)
E = trt.ElementWiseOperation


class Network:
    """Takes arrays where the API takes tensors: float ones become inputs, and others constants."""

    def __init__(self):
        self.builder = trt.Builder(trt.Logger())
        self.api, self.inputs = self.builder.create_network(1), {}

    def tensor(self, value):
        if isinstance(value, (trt.ILayer, trt.IAttention)):
            return value.get_output(0)
        if not isinstance(value, (np.ndarray, np.generic)):
            return value
        if value.dtype != np.float32:
            return self.api.add_constant(value.shape, np.ascontiguousarray(value)).get_output(0)
        self.inputs[name := f"x{len(self.inputs)}"] = value
        return self.api.add_input(name, trt.float32, value.shape)

    def __getattr__(self, name):
        def add(*arguments, **settings):
            layer = getattr(self.api, f"add_{name}")(*map(self.tensor, arguments))
            for setting, value in settings.items():
                assert hasattr(type(layer), setting)
                setattr(layer, setting, self.tensor(value))
            return layer

        return add

    def run(self, *outputs):
        for output in outputs:
            self.api.mark_output(self.tensor(output))
        engine = self.builder.build_serialized_network(self.api, self.builder.create_builder_config())
        return tensorkiln.load(engine)(**self.inputs)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


LENGTHS = np.int32([[1, 4, 2], [3, 3, 1]])[..., None]
Q, K, V = random(3, 1, 2, 4, 8)
ANGLES = random(1, 4, 4)
CASES = {
    "linspace": (
        lambda n: n.fill((4,), trt.FillOperation.LINSPACE, alpha=2.0, beta=0.5),
        [2, 2.5, 3, 3.5],
    ),
    "scatter": (
        lambda n: n.scatter(X[0], np.int32([[2, 0]]), np.float32([7]), trt.ScatterMode.ND),
        np.where(np.arange(12).reshape(3, 4) == 8, 7, X[0]),
    ),
    "one hot": (lambda n: n.one_hot(np.int32([2, 0]), np.float32([0, 5]), np.int32(3), -1), [[0, 0, 5], [5, 0, 0]]),
    "non-zero": (lambda n: n.non_zero(X.clip(0)), np.nonzero(X > 0)),
    "cumulative": (
        lambda n: n.cumulative(X, np.int32(2), trt.CumulativeOperation.SUM, True, True),
        X[..., ::-1].cumsum(2)[..., ::-1] - X,
    ),
    "squeeze": (lambda n: n.squeeze(n.unsqueeze(X, np.int32([0, 2])), np.int32([0])), X[:, None]),
    "reverse sequence": (
        lambda n: n.reverse_sequence(X, np.int32([2, 3]), batch_axis=0, sequence_axis=1),
        [X[0, [1, 0, 2]], X[1, ::-1]],
    ),
    "ragged softmax": (
        lambda n: n.ragged_softmax(X, LENGTHS),
        softmax(np.where(np.arange(4) < LENGTHS, X, -np.inf)),
    ),
    "grid sample": (
        lambda n: n.grid_sample(X[None], np.float32([[[[-1, -1], [1, 0]]]]), align_corners=True),
        X[:, [0, 1], [0, 3]][None, :, None],
    ),
    "suppression": (
        lambda n: n.nms(
            np.float32([[[0, 0, 1, 1], [0, 0, 1, 0.9], [2, 2, 3, 3]]]), np.float32([[[0.5], [0.7], [0.9]]]), np.int32(5)
        ),
        [[0, 0, 2], [0, 0, 1]],
    ),
    "slice of some axes": (lambda n: n.slice(X, (1,), (2,), (2,), axes=(2,)), X[..., 1::2]),
    "wrapping slice": (
        lambda n: n.slice(X, (0, 0, 2), (2, 3, 5), (1, 1, 1), mode=trt.SampleMode.WRAP),
        X[..., [2, 3, 0, 1, 2]],
    ),
    "gather in each row": (
        lambda n: n.gather(X, np.int32([[2], [0]]), 1, num_elementwise_dims=1),
        [X[0, 2:], X[1, :1]],
    ),
    "causal attention": (
        lambda n: n.attention(Q, K, V, trt.AttentionNormalizationOp.SOFTMAX, True),
        softmax(np.where(np.tri(4), Q @ K.swapaxes(2, 3), -np.inf)) @ V,
    ),
    "rotary embedding": (
        lambda n: n.rotary_embedding(Q, np.cos(ANGLES), np.sin(ANGLES), True, 0),
        (Q.view(np.complex64) * np.exp(1j * ANGLES).astype(np.complex64)).view(np.float32),
    ),
    "cache update": (
        lambda n: n.kv_cache_update(K, V[:, :, :2].copy(), np.int32([1]), trt.KVCacheMode.LINEAR),
        np.concatenate([K[:, :, :1], V[:, :, :2], K[:, :, 3:]], 2),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_layer(name):
    add, expected = CASES[name]
    network = Network()
    np.testing.assert_allclose(network.run(add(network)), np.float32(expected), 1e-4, 1e-5)


def test_a_loop_scans_rows_and_keeps_a_total():
    n = Network()
    loop = n.api.add_loop()
    loop.add_trip_limit(n.tensor(np.int32(3)), trt.TripLimit.COUNT)
    total = loop.add_recurrence(n.tensor(np.zeros((2, 4), np.float32)))
    following = n.tensor(n.elementwise(total, loop.add_iterator(n.tensor(X), 1), E.SUM))
    total.set_input(1, following)
    every = loop.add_loop_output(following, trt.LoopOutput.REVERSE, 1)
    every.set_input(1, n.tensor(np.int32(3)))
    last, sums = n.run(loop.add_loop_output(total.get_output(0), trt.LoopOutput.LAST_VALUE), every)
    np.testing.assert_allclose(last, X.sum(1), 1e-5)
    np.testing.assert_allclose(sums, X.cumsum(1)[:, ::-1], 1e-5)


def test_a_loop_runs_while_a_condition_holds():
    n = Network()
    loop = n.api.add_loop()
    value = loop.add_recurrence(n.tensor(np.float32(3)))
    loop.add_trip_limit(n.tensor(n.elementwise(value, np.float32(50), E.LESS)), trt.TripLimit.WHILE)
    value.set_input(1, n.tensor(n.elementwise(value, value, E.SUM)))
    assert n.run(loop.add_loop_output(value.get_output(0), trt.LoopOutput.LAST_VALUE)) == 96


@pytest.mark.parametrize("sign", [1, -1])
def test_a_conditional_takes_one_branch(sign):
    n = Network()
    choice = n.api.add_if_conditional()
    choice.set_condition(n.tensor(n.elementwise(np.float32(sign), np.float32(0), E.GREATER)))
    x = choice.add_input(n.tensor(X))
    branches = n.unary(x, trt.UnaryOperation.EXP), n.unary(x, trt.UnaryOperation.NEG)
    np.testing.assert_allclose(n.run(choice.add_output(*map(n.tensor, branches))), np.exp(X) if sign > 0 else -X, 1e-5)


def test_a_false_assertion_fails_the_build(capsys):
    n = Network()
    x = n.tensor(X)
    n.assertion(n.elementwise(n.shape(x), np.int64([2, 3, 5]), E.EQUAL), "five columns")
    n.api.mark_output(n.tensor(n.identity(x)))
    assert n.builder.build_serialized_network(n.api, n.builder.create_builder_config()) is None
    assert "five columns" in capsys.readouterr().out


def test_a_long_short_term_memory():
    n, (w, r), b = Network(), random(2, 4, 4, 4), random(4, 4)
    layer = n.rnn_v2(X, 1, 4, 3, trt.RNNOperation.LSTM)
    for i, gate in enumerate(trt.RNNGateType[name] for name in ("INPUT", "FORGET", "CELL", "OUTPUT")):
        for is_w, weights in [(True, w), (False, r)]:
            layer.set_weights_for_gate(0, gate, is_w, weights[i])
            layer.set_bias_for_gate(0, gate, is_w, b[i])
    hidden, cell, steps = np.zeros((2, 4)), np.zeros((2, 4)), []
    for x in X.swapaxes(0, 1):
        i, f, c, o = x @ w.swapaxes(1, 2) + hidden @ r.swapaxes(1, 2) + 2 * b[:, None]
        cell = sigmoid(f) * cell + sigmoid(i) * np.tanh(c)
        steps.append(hidden := sigmoid(o) * np.tanh(cell))
    np.testing.assert_allclose(n.run(layer), np.stack(steps, 1), 1e-4, 1e-5)


@pytest.mark.parametrize("last", [0, -1, 5])
def test_a_mixture_of_experts(last):
    n, (gate, up, down), chosen = Network(), random(3, 5, 4, 4), np.int32([[[0, 4], [2, 1], [3, last]]] * 2)
    layer = n.moe(X, chosen, scores := random(2, 3, 2))
    layer.set_gated_weights(*map(n.tensor, (gate, up, down)), trt.MoEActType.SILU)
    scores, chosen = np.where(chosen == chosen % 5, scores, 0), chosen % 5
    gates, ups = (np.einsum("bti,btkij->btkj", X, weights[chosen]) for weights in (gate, up))
    expected = np.einsum("btk,btki,btkij->btj", scores, gates * sigmoid(gates) * ups, down[chosen])
    np.testing.assert_allclose(n.run(layer), expected, 1e-4, 1e-4)


def test_efficient_suppression_by_its_creator():
    fields = {
        "score_threshold": np.float32([0.6]),
        "iou_threshold": np.float32([0.5]),
        "max_output_boxes": np.int32([3]),
    }
    creator = trt.get_plugin_registry().get_plugin_creator("EfficientNMS_TRT", "1")
    plugin = creator.create_plugin(
        "nms", trt.PluginFieldCollection(trt.PluginField(*field) for field in fields.items())
    )
    n, boxes = Network(), np.float32([[[0, 0, 1, 1], [0, 0, 1, 0.9], [2, 2, 3, 3]]])
    layer = n.api.add_plugin_v2([n.tensor(boxes), n.tensor(np.float32([[[0.7], [0.8], [0.9]]]))], plugin)
    count, kept = n.run(layer.get_output(0), layer.get_output(1))
    assert count.item() == 2 and (kept[0, :2] == boxes[0, [2, 1]]).all()


@pytest.mark.parametrize("rounding", ["none", "static", "blocks"])
def test_experts_with_biases_and_rounded_activations(rounding):
    def through_fp8(values, unit):
        return (values / unit).astype(ml_dtypes.float8_e4m3fn).astype(np.float32) * unit

    n, (gate, up, down), biases = Network(), random(3, 5, 4, 4), random(3, 5, 4)
    chosen, scores = np.int32([[[0, 4], [2, 1], [3, 0]]] * 2), random(2, 3, 2)
    layer = n.moe(X, chosen, scores)
    layer.set_gated_weights(*map(n.tensor, (gate, up, down)), trt.MoEActType.SILU)
    layer.set_gated_biases(*map(n.tensor, biases))
    gates = np.einsum("bti,btkij->btkj", X, gate[chosen]) + biases[0][chosen]
    inner = gates * sigmoid(gates) * (np.einsum("bti,btkij->btkj", X, up[chosen]) + biases[1][chosen])
    scale = np.array(0.5, np.float32)
    if rounding == "static":
        layer.set_quantization_static(n.tensor(scale), trt.DataType.FP8)
        inner = through_fp8(inner, scale)
    elif rounding == "blocks":
        layer.set_quantization_dynamic_dbl_q(n.tensor(scale), trt.DataType.FP8, (1, 1, 1, 2), trt.DataType.FLOAT)
        pairs = inner.reshape(2, 3, 2, 2, 2)
        inner = through_fp8(pairs, np.abs(pairs).max(-1, keepdims=True) / 448).reshape(inner.shape)
    results = np.einsum("btki,btkij->btkj", inner, down[chosen]) + biases[2][chosen]
    np.testing.assert_allclose(n.run(layer), np.einsum("btk,btkj->btj", scores, results), 1e-4, 1e-4)
