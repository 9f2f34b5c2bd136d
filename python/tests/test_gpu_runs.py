"""Runs on a real GPU beside PyTorch: stream captures, several streams, and the caller's memory."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import run_models as models
from conftest import random
from run_models import build, close
from stand_in import Cuda, has_real_gpu

import tensorkiln
import tensorkiln.trt as trt

if not has_real_gpu():
    pytest.skip("needs a GPU", allow_module_level=True)
torch = pytest.importorskip("torch")

#: About half a second.
LONG_SLEEP_CYCLES = 1_000_000_000


@pytest.fixture(autouse=True)
def on_cuda(isolated, monkeypatch):
    monkeypatch.setenv("TENSORKILN_BACKEND", "cuda")


def gpu(array):
    return torch.tensor(array, device="cuda")


def capture(call):
    """PyTorch's usual recipe: warm up on one stream, and capture on another."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        call()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = call()
    return graph, result


def trt_context(engine):
    return trt.Runtime(trt.Logger()).deserialize_cuda_engine(bytes(engine)).create_execution_context()


def enqueue(context, **tensors):
    for name, tensor in tensors.items():
        assert context.set_tensor_address(name, tensor.data_ptr())
    assert context.execute_async_v3(torch.cuda.current_stream().cuda_stream)


def returns_while_the_gpu_is_busy(call, stream):
    with torch.cuda.stream(stream):
        torch.cuda._sleep(LONG_SLEEP_CYCLES)
    call()
    return not stream.query()


def test_the_usual_capture_recipe_with_work_before_and_after():
    engine = models.mlp("cuda")
    x = gpu(random(8, 64))
    graph, y = capture(lambda: engine(x * 2) + 1)
    for shift in range(3):
        x.copy_(gpu(random(8, 64) + shift))
        graph.replay()
        close(y, models.mlp_answer(2 * (random(8, 64) + shift)) + 1)


def test_a_captured_graph_keeps_its_memory_when_the_context_grows():
    context = trt_context(models.mlp("cuda"))
    x = gpu(random(16384, 64))
    y = torch.zeros_like(x)
    assert context.set_input_shape("x", x.shape)
    graph, _ = capture(lambda: enqueue(context, x=x, y=y))
    large = torch.zeros(2_000_000, 64, device="cuda")
    assert context.set_input_shape("x", large.shape)
    enqueue(context, x=large, y=torch.empty_like(large))
    torch.cuda.synchronize()

    # These would get the old arena's address if it had been freed.
    cuda = Cuda()
    copy = np.empty(x.nbytes, np.uint8)
    others = [cuda.get("cuMemAlloc_v2", copy.nbytes) for _ in range(16)]
    for address in others:
        cuda("cuMemsetD8_v2", address, 0, copy.nbytes)
    y.zero_()
    graph.replay()
    close(y, models.mlp_answer(random(16384, 64)))
    for address in others:
        cuda("cuMemcpyDtoH_v2", copy.ctypes.data, address, copy.nbytes)
        cuda("cuMemFree_v2", address)
        assert not copy.any()


def test_a_detector_with_nms_runs_in_a_capture():
    context = trt_context(models.detector("cuda"))
    boxes, logits = (gpu(array) for array in models.detections(3)[:2])
    room = torch.zeros(context.get_max_output_size("found") // 4, device="cuda")
    graph, _ = capture(lambda: enqueue(context, boxes=boxes, logits=logits, found=room))
    for count in (7, 0, 50, 1):
        _, new_logits, found = models.detections(count)
        logits.copy_(gpu(new_logits))
        room.fill_(-1)
        graph.replay()
        torch.cuda.synchronize()
        assert tuple(context.get_tensor_shape("found")) == (count, 5)
        close(room[: found.size].view(count, 5), found)
        assert (room[found.size :] == -1).all()


def test_a_shape_that_depends_on_data_is_not_returned_from_a_capture():
    engine = models.detector("cuda")
    boxes, logits = (gpu(array) for array in models.detections(3)[:2])
    with pytest.raises(tensorkiln.Error, match="cannot be returned from a capture"):
        capture(lambda: engine(boxes, logits))


def test_a_count_inside_a_model_runs_in_a_capture():
    engine = models.masked_sum("cuda")
    x = gpu(random(3000))
    graph, y = capture(lambda: engine(x))
    for values in (-random(3000), np.full(3000, -1, np.float32), np.ones(3000, np.float32)):
        x.copy_(gpu(values))
        graph.replay()
        close(y, models.masked_sum_answer(values))


def test_every_kind_of_layer_follows_a_count_in_a_capture():
    on_cpu = models.head_on_kept_rows("cpu")
    engine = models.head_on_kept_rows("cuda")
    x = gpu(random(40, 64))
    graph, outputs = capture(lambda: engine(x))
    for kept in (40, 0, 1, 23):
        values = random(40, 64)
        values[:, 0] = np.where(np.arange(40) * 7 % 40 < kept, 1, -1)
        x.copy_(gpu(values))
        graph.replay()
        for replayed, direct, want in zip(outputs, engine(x), on_cpu(values), strict=True):
            close(replayed, want)
            close(direct, want)


def test_branches_run_in_a_capture():
    engine = models.branches("cuda")
    x = gpu(random(30, 64))
    flag = gpu(True)
    graph, y = capture(lambda: engine(x, flag))
    for value in (False, True, False):
        flag.fill_(value)
        graph.replay()
        close(y, models.branches_answer(random(30, 64), value))


def test_loops_run_in_a_capture():
    engine = models.recurrence("cuda")
    steps = gpu(random(20, 64))
    first = gpu(random(1, 64))
    graph, outputs = capture(lambda: engine(steps, first))
    for shift in (0, 1):
        first.copy_(gpu(random(1, 64) + shift))
        graph.replay()
        for got, want in zip(outputs, models.recurrence_answer(random(20, 64), random(1, 64) + shift), strict=True):
            close(got, want)


def test_a_state_advances_with_each_replay():
    stream = models.accumulator("cuda")
    x = gpu(random(3, 64))
    graph, y = capture(lambda: stream(x))
    for steps in (2, 3, 4):
        graph.replay()
        close(y, models.accumulator_answer([random(3, 64)] * steps))


@pytest.mark.parametrize("name", ["branches", "counter", "masked_sum"])
def test_steady_runs_with_control_flow_do_not_wait(name):
    engine = getattr(models, name)("cuda")
    given = {"branches": (random(3, 64), True), "counter": (np.float32(9),), "masked_sum": (random(500),)}[name]
    inputs = {tensor.name: gpu(value) for tensor, value in zip(engine.inputs, given, strict=True)}
    out = engine.run(inputs)
    (first,) = (tensor.clone() for tensor in out.values())
    for _ in range(3):
        engine.run(inputs, out=out)
    (last,) = out.values()
    last.zero_()
    assert returns_while_the_gpu_is_busy(lambda: engine.run(inputs, out=out), torch.cuda.current_stream())
    assert torch.equal(last, first)


def test_outputs_replace_inputs():
    for body, answer in [("y = Transpose(x)", np.transpose), ("y = Neg(x)", np.negative)]:
        engine = build(f"g (float[N, N] x) => (float[N, N] y) {{ {body} }}", "cuda")
        x = gpu(random(2000, 2000))
        for _ in range(3):
            engine.run({"x": x}, out={"y": x})
        close(x, answer(random(2000, 2000)))


def test_dlpack_calls_do_not_wait_for_other_streams():
    engine = models.mlp("cuda")
    own = torch.cuda.Stream()
    inputs = [gpu(random(rows, 64)) for rows in (8, 8, 8, 8, 5000, 50000, 8)]
    engine.run({"x": inputs[0]}, stream=own.cuda_stream)
    torch.cuda.synchronize()

    def calls():
        for x in inputs:
            engine.run({"x": x}, stream=own.cuda_stream)

    assert returns_while_the_gpu_is_busy(calls, torch.cuda.Stream())


def test_threads_on_the_per_thread_default_stream_share_no_memory():
    per_thread_stream = 2
    cuda = Cuda()
    engine = models.mlp("cuda")
    # A DeviceArray takes any stream, which PyTorch's tensors do not.
    identity = build("g (float[N, 64] x) => (float[N, 64] y) { y = Identity(x) }", "cuda")
    inputs = [identity.run({"x": gpu(random(rows, 64))}, stream=0)["y"] for rows in (200_000, 190_000)]
    wanted = [torch.from_dlpack(engine(x)).clone() for x in inputs]
    context = cuda.get("cuCtxGetCurrent")

    def call(x, gate):
        cuda("cuCtxSetCurrent", context)
        cuda("cuStreamWaitEvent", per_thread_stream, gate.cuda_event, 0)
        return engine.run({"x": x}, stream=per_thread_stream)["y"]

    side = torch.cuda.Stream()
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        for _ in range(10):
            # Both runs start when this ends.
            with torch.cuda.stream(side):
                torch.cuda._sleep(50_000_000)
            gate = side.record_event()
            results = [pool.submit(call, x, gate).result() for pool, x in zip((first, second), inputs, strict=True)]
            assert all(torch.equal(torch.from_dlpack(got), want) for got, want in zip(results, wanted, strict=True))
