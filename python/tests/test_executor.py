"""Control flow, counts, state and in-place outputs through host arrays, on each backend that is present."""

import _thread
import json
import threading

import numpy as np
import onnx
import pytest
import run_models as models
from conftest import model, random
from run_models import build, close
from stand_in import has_real_gpu

import tensorkiln
import tensorkiln.trt as trt

#: On the GPU, the first run launches kernels one by one, the second makes graphs, and the third replays them.
RUNS = 3


@pytest.fixture(params=["cpu", "cuda"])
def backend(request):
    if request.param == "cuda" and not has_real_gpu():
        pytest.skip("needs a GPU")
    return request.param


def test_sizes_that_change_and_come_back(backend):
    engine = models.mlp(backend)
    for rows in [1, 1, 300, 2, 300, 0, 1, *range(40), *list(range(3, 14)) * 3, 5000, 2, 2]:
        close(engine(random(rows, 64)), models.mlp_answer(random(rows, 64)))


def test_branches(backend):
    engine = models.branches(backend)
    for rows in (3, 200):
        for flag in [True, False] * RUNS:
            close(engine(random(rows, 64), np.array(flag)), models.branches_answer(random(rows, 64), flag))


def test_a_loop_with_a_branch_inside(backend):
    engine = models.recurrence(backend)
    for rounds in (7, 0, 70):
        for run in range(RUNS):
            first = random(1, 64) + run
            for got, want in zip(
                engine(random(rounds, 64), first), models.recurrence_answer(random(rounds, 64), first), strict=True
            ):
                close(got, want)


def test_a_loop_that_ends_by_its_condition(backend):
    engine = models.counter(backend)
    for limit in (3, 500, 0, 65, 1):
        assert engine(np.float32(limit)) == limit


@pytest.mark.parametrize("earlier_runs", [0, RUNS])
def test_ctrl_c_stops_a_loop_that_never_ends(backend, earlier_runs):
    engine = models.counter(backend)
    for _ in range(earlier_runs):
        engine(np.float32(2))
    threading.Timer(0.3, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        engine(np.float32("inf"))
    assert engine(np.float32(200)) == 200


def test_counts(backend):
    detector = models.detector(backend)
    for count in (5, 5, 5, 0, 50, 1):
        boxes, logits, found = models.detections(count)
        close(detector(boxes, logits), found)
    masked_sum = models.masked_sum(backend)
    for x in (
        random(3000),
        -random(3000),
        np.full(3000, -1, np.float32),
        np.ones(3000, np.float32),
        random(7),
        random(0),
    ):
        close(masked_sum(x), models.masked_sum_answer(x))


@pytest.mark.parametrize("heads", [1, 2])
def test_a_cache_grows_for_1000_steps(backend, heads):
    stream = models.decoder(backend, heads).stateful({"present": "past"})
    tokens = random(1000, 64)
    outputs = [stream(token[None]) for token in tokens]
    for steps in (1, 2, 3, 100, 1000):
        close(outputs[steps - 1], models.decoder_answer(tokens[:steps], heads)[0])
    close(stream.state()["past"], models.decoder_answer(tokens, heads)[1])

    stream.reset()
    close(stream(tokens[:1]), outputs[0])
    stream.reset({"past": models.decoder_answer(tokens[:99], heads)[1]})
    close(stream(tokens[99:100]), outputs[99])


def test_a_cache_that_outgrows_its_profile_says_so(backend):
    stream = models.decoder(backend, most=64).stateful({"present": "past"})
    for _ in range(65):
        stream(random(1, 64))
    with pytest.raises(tensorkiln.Error, match='"past" is 2x65x32, but profile 0 ends at 2x64x32'):
        stream(random(1, 64))


def test_states_of_fixed_shape_take_their_size_from_the_other_inputs(backend):
    stream = models.accumulator(backend)
    for rows in (3, 700):
        inputs = [random(rows, 64) + step for step in range(5)]
        for steps, x in enumerate(inputs, 1):
            close(stream(x), models.accumulator_answer(inputs[:steps]))
        stream.reset()


def test_states_that_cannot_work_are_refused():
    engine = models.decoder("cpu")
    for states, reason in [
        ({"absent": "past"}, 'no output named "absent"'),
        ({"present": "y"}, '"y" is an output'),
        ({"y": "past"}, "cannot feed"),
    ]:
        with pytest.raises(tensorkiln.Error, match=reason):
            engine.stateful(states)


def test_out_takes_the_callers_arrays_and_may_be_an_input(backend):
    engine = models.mlp(backend)
    x = random(300, 64)
    y = np.full_like(x, np.nan)
    assert engine.run({"x": x}, out={"y": y})["y"] is y
    close(y, models.mlp_answer(x))

    flip = build("g (float[N, N] x) => (float[N, N] y) { y = Transpose(x) }", backend)
    square = random(500, 500)
    flip.run({"x": square}, out={"y": square})
    assert (square == random(500, 500).T).all()

    for wrong, reason in [(y[:7], r"is \(300, 64\), but its array"), (y.astype(float), "float64"), (y[::-1], "dense")]:
        with pytest.raises(tensorkiln.Error, match=reason):
            engine.run({"x": x}, out={"y": wrong})
    with pytest.raises(TypeError, match="`out` has"):
        engine.run({"x": x}, out={"z": y})


def test_profiles_and_branches_share_their_weights(backend):
    once = models.mlp(backend, {"x": (64, 64)})._native.weight_bytes()
    assert once >= models.W.nbytes + models.V.nbytes
    assert models.mlp(backend, [{"x": (64, 64)}, {"x": (65, 64)}, {"x": (66, 64)}])._native.weight_bytes() < 1.1 * once
    assert models.branches(backend)._native.weight_bytes() < 1.1 * once


def test_two_engines_share_the_callers_scratch():
    logger = trt.Logger(trt.Logger.INTERNAL_ERROR)
    engines = [
        trt.Runtime(logger).deserialize_cuda_engine(bytes(models.mlp("cpu", {"x": (rows, 64)}))) for rows in (40, 90)
    ]
    scratch = np.zeros(max(engine.device_memory_size for engine in engines), np.uint8)
    for engine, rows in zip(engines, (40, 90), strict=True):
        context = engine.create_execution_context_without_device_memory()
        x = random(rows, 64)
        y = np.empty_like(x)
        context.set_device_memory(scratch.ctypes.data, 16)
        assert not context.execute_v2([x.ctypes.data, y.ctypes.data])
        scratch[:] = 0
        context.device_memory = scratch.ctypes.data
        assert context.execute_v2([x.ctypes.data, y.ctypes.data])
        close(y, models.mlp_answer(x))
        close(scratch.view(np.float32)[: x.size].reshape(x.shape), np.maximum(x @ models.W, 0))


class Doubled(tensorkiln.Plugin):
    def run(self, inputs, outputs, stream):
        if isinstance(inputs[0], np.ndarray):
            outputs[0][...] = 2 * inputs[0]
            return
        torch = pytest.importorskip("torch")
        with torch.cuda.stream(torch.cuda.ExternalStream(stream)):
            torch.mul(torch.as_tensor(inputs[0], device="cuda"), 2, out=torch.as_tensor(outputs[0], device="cuda"))


def test_a_plugin_runs_after_a_nonzero(backend):
    graph = """g (float[N] x) => (float[1, K] y) {
        zero = Constant<value = float {0}>()
        positive = Greater(x, zero)
        positions = NonZero(positive)
        picked = Gather(x, positions)
        twice = custom.Doubled(picked)
        y = Neg(twice)
    }"""
    engine = build(graph, backend)
    for x in (random(100), -random(100), random(7)):
        close(engine(x), -2 * x[x > 0][None])


def test_a_plugin_runs_inside_a_loop(backend):
    graph = """g (int64 rounds, float[5] x) => (float[5] y) {
        y = Loop(rounds, , x) <body = b (int64 i, bool go, float[5] now) => (bool more, float[5] next) {
            more = Identity(go)
            twice = custom.Doubled(now)
            next = Add(twice, x)
        }>
    }"""
    engine = build(graph, backend)
    for rounds in (3, 0, 6):
        close(engine(np.int64(rounds), random(5)), (2 ** (rounds + 1) - 1) * random(5))


def test_a_layer_whose_name_has_a_plus_stays_one_layer():
    proto = onnx.load(model("g (float[4, 64] x) => (float[4, 64] y) { t = MatMul(x, w) y = Relu(t) }", w=models.W))
    proto.graph.node[0].name = "left + right"
    proto.graph.node[1].name = "relu"
    engine = tensorkiln.load(bytes(tensorkiln.build(proto)))
    (layer,) = json.loads(engine._native.create_context(0).layers())
    assert layer["Metadata"] == "[ONNX Layer: left + right][ONNX Layer: relu]"
