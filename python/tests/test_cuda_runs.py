"""What runs ask of the CUDA driver, counted by the stand-in: allocations, graphs and waits."""

import ctypes

import numpy as np
import run_models as models
from conftest import random
from stand_in import needs_nvrtc, on_stand_in
from test_dlpack import CUDA, Foreign, allocate

import tensorkiln.trt as trt

pytestmark = needs_nvrtc

ALLOCATIONS = "cuMemAlloc_v2"
INSTANTIATIONS = "cuGraphInstantiateWithFlags"
LAUNCHES = "cuLaunchKernelEx"
NOT_SUPPORTED = 801


def trt_context(cuda, engine):
    """A context whose tensors all have 16 MiB."""
    cuda("cuCtxSetCurrent", cuda.get("cuDevicePrimaryCtxRetain", 0))
    context = trt.Runtime(trt.Logger()).deserialize_cuda_engine(bytes(engine)).create_execution_context()
    for name in context.engine:
        context.set_tensor_address(name, cuda.get("cuMemAlloc_v2", 16 << 20))
    return context


def capture(cuda, context):
    """The stand-in counts any wait in a capture as a misuse."""
    stream = cuda.get("cuStreamCreate", 0)
    cuda("cuStreamBeginCapture_v2", stream, 0)
    assert context.execute_async_v3(stream)
    cuda("cuStreamEndCapture", stream, ctypes.byref(ctypes.c_uint64()))


@on_stand_in()
def test_a_growing_cache_allocates_only_in_its_first_step(cuda):
    for heads in (1, 2):
        engine = models.decoder("cuda", heads)
        stream = engine.stateful({"present": "past"})
        instantiations = cuda.calls(INSTANTIATIONS)
        stream(random(1, 64))
        allocations = cuda.calls(ALLOCATIONS)
        launches = cuda.calls(LAUNCHES)
        for _ in range(999):
            stream(random(1, 64))
        assert stream.state()["past"].shape[1] == 1000
        assert cuda.calls(ALLOCATIONS) == allocations
        assert 1 <= cuda.calls(INSTANTIATIONS) - instantiations <= 8
        assert cuda.calls(LAUNCHES) - launches < 100


@on_stand_in()
def test_many_shapes_share_a_few_graphs_and_arenas(cuda):
    context = trt_context(cuda, models.mlp("cuda"))
    allocations = cuda.calls(ALLOCATIONS)
    repeating, returning = np.repeat(np.arange(1, 20000, 37), 3), np.tile(np.arange(1, 13), 3)
    for rows in (*repeating, *returning):
        assert context.set_input_shape("x", (rows, 64)) and context.execute_async_v3(0)
    assert cuda.calls(INSTANTIATIONS) <= 8
    assert cuda.calls(ALLOCATIONS) - allocations <= 15
    assert cuda.calls(LAUNCHES) < 20


@on_stand_in()
def test_contexts_and_profiles_share_the_weights(cuda):
    engine = models.mlp("cuda", [{"x": (rows, 64)} for rows in (64, 65, 66)])
    weights = models.W.nbytes + models.V.nbytes
    assert weights <= cuda.live_bytes() < 1.1 * weights
    contexts = [engine._native.create_context(profile) for profile in (0, 1, 2, 0)]
    assert len(contexts) == 4 and cuda.live_bytes() < 1.1 * weights


@on_stand_in()
def test_memory_that_a_capture_uses_is_never_freed(cuda):
    graph = "g (float[N, 1] x) => (float[N, 1] y) { t = MatMul(x, w) u = Relu(t) y = MatMul(u, v) }"
    context = trt_context(cuda, models.build(graph, "cuda", w=random(1, 64), v=random(64, 1)))
    # These need more than a context would keep of outgrown memory anyway.
    rows = 1_200_000
    assert context.set_input_shape("x", (rows, 1))
    capture(cuda, context)
    frees = cuda.calls("cuMemFree_v2")
    assert context.set_input_shape("x", (rows + 1000, 1)) and context.execute_async_v3(0)
    assert cuda.calls("cuMemFree_v2") == frees
    assert context.set_input_shape("x", (2 * rows, 1)) and context.execute_async_v3(0)
    assert cuda.calls("cuMemFree_v2") == frees + 1


@on_stand_in()
def test_counts_branches_and_loops_are_captured(cuda):
    capture(cuda, trt_context(cuda, models.detector("cuda")))
    capture(cuda, trt_context(cuda, models.head_on_kept_rows("cuda")))
    assert cuda.calls("cuGraphAddNode") == 0
    context = trt_context(cuda, models.recurrence("cuda"))
    assert context.set_input_shape("steps", (5, 64))
    capture(cuda, context)
    # The loop, and one node for each branch.
    assert cuda.calls("cuGraphAddNode") == 3


@on_stand_in(fail={"cuGraphAddNode": NOT_SUPPORTED})
def test_the_host_reads_conditions_if_the_driver_refuses_a_conditional_node(cuda):
    engine = models.branches("cuda")
    for _ in range(4):
        engine(random(3, 64), np.array(True))
    assert cuda.calls("cuGraphAddNode") == 1


@on_stand_in()
def test_steady_branches_do_not_wait(cuda):
    context = trt_context(cuda, models.branches("cuda"))
    assert context.set_input_shape("x", (3, 64))
    for _ in range(3):
        assert context.execute_async_v3(0)
    waits = cuda.calls("cuStreamSynchronize")
    assert context.execute_async_v3(0)
    assert cuda.calls("cuStreamSynchronize") == waits


@on_stand_in()
def test_dlpack_calls_on_many_streams_neither_allocate_nor_free(cuda):
    x = Foreign(allocate(cuda, "cuMemAlloc_v2"), (CUDA, 0))
    graph = "g (float[4, 8] x) => (float[4, 8] y) { t = MatMul(x, w) u = Relu(t) y = MatMul(u, w) }"
    engine = models.build(graph, "cuda", w=random(8, 8))
    engine.run({"x": x}, stream=cuda.get("cuStreamCreate", 0))
    before = cuda.calls(ALLOCATIONS), cuda.calls("cuMemFree_v2")
    for _ in range(50):
        engine.run({"x": x}, stream=cuda.get("cuStreamCreate", 0))
    assert (cuda.calls(ALLOCATIONS), cuda.calls("cuMemFree_v2")) == before
