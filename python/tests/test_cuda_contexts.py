"""Being a guest in the caller's CUDA context."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from conftest import model, random
from stand_in import needs_nvrtc, on_real_gpu, on_stand_in

import tensorkiln
import tensorkiln.trt as trt

X = random(4, 64)
W = random(64, 64)


def build(**options):
    path = model("g (float[4, 64] x) => (float[4, 64] y) { y = MatMul(x, w) }", w=W)
    return tensorkiln.build(path, **{"optimization_level": 0, **options})


class Log(trt.ILogger):
    def __init__(self):
        super().__init__()
        self.text = ""

    def log(self, severity, message):
        self.text += message + "\n"


def deserialize(data, log=None):
    return trt.Runtime(log or Log()).deserialize_cuda_engine(data).create_execution_context()


def own_context(cuda, gpu=0):
    """What `import pycuda.autoinit` does."""
    cuda("cuInit", 0)
    return cuda.get("cuCtxCreate_v2", 0, gpu)


def primary_context(cuda, gpu):
    """What `cudaSetDevice` does."""
    cuda("cuInit", 0)
    context = cuda.get("cuDevicePrimaryCtxRetain", gpu)
    cuda("cuCtxSetCurrent", context)
    return context


def allocate_bindings(cuda):
    return [cuda.get("cuMemAlloc_v2", X.nbytes) for _ in "xy"]


def run_on_new_stream(cuda, context):
    stream = cuda.get("cuStreamCreate", 0)
    bindings = allocate_bindings(cuda)
    graph_launches = cuda.calls("cuGraphLaunch")
    for _ in range(3):
        assert context.execute_async_v2(bindings, stream)
    assert cuda.calls("cuGraphLaunch") > graph_launches


@needs_nvrtc
@on_stand_in()
def test_works_in_a_context_that_the_caller_made(cuda):
    mine = own_context(cuda)
    context = deserialize(bytes(build(optimization_level=1)))
    run_on_new_stream(cuda, context)
    assert cuda.get("cuCtxGetCurrent") == mine
    del context
    assert cuda.get("cuCtxGetCurrent") == mine
    assert cuda.live("module") == 0
    assert cuda.calls("cuDevicePrimaryCtxRetain") == 0


@needs_nvrtc
@on_stand_in()
def test_each_context_gets_its_own_device(cuda):
    data = bytes(build())
    for make_current in (own_context, own_context, primary_context):
        make_current(cuda, 0)
        run_on_new_stream(cuda, deserialize(data))


@needs_nvrtc
@on_stand_in()
def test_a_run_is_ordered_with_the_default_stream_of_a_later_context(cuda):
    def waits_in_a_run():
        bindings = allocate_bindings(cuda)
        before = cuda.calls("cuStreamSynchronize")
        assert context.execute_async_v2(bindings, 0)
        return cuda.calls("cuStreamSynchronize") - before

    context = deserialize(bytes(build()))
    primary_context(cuda, 0)
    assert waits_in_a_run() == 0
    own_context(cuda)
    assert waits_in_a_run() == 2


@needs_nvrtc
@on_stand_in()
def test_a_destroyed_context_is_not_taken_for_the_next_with_its_handle(cuda):
    first = own_context(cuda)
    stale = build()
    stale(X)
    cuda("cuCtxDestroy_v2", first)
    assert own_context(cuda) == first
    run_on_new_stream(cuda, deserialize(bytes(stale)))
    with pytest.raises(tensorkiln.Error, match="destroyed or reset"):
        stale(X)
    frees = cuda.calls("cuMemFree_v2")
    del stale
    assert cuda.calls("cuMemFree_v2") == frees


@needs_nvrtc
@on_stand_in()
def test_engines_load_again_after_a_device_reset(cuda):
    stale = build()
    cuda("cuDevicePrimaryCtxReset_v2", 0)
    with pytest.raises(tensorkiln.Error, match="destroyed or reset"):
        stale(X)
    assert tensorkiln.load(bytes(stale))(X).shape == X.shape


@needs_nvrtc
@on_stand_in()
def test_an_engine_keeps_the_primary_context_alive(cuda):
    primary_context(cuda, 0)
    engine = build()
    cuda("cuDevicePrimaryCtxRelease_v2", 0)
    assert engine(X).shape == X.shape


@needs_nvrtc
@on_stand_in(gpus=(90, 90))
def test_an_engine_on_another_gpu_leaves_the_caller_where_it_was(cuda):
    mine = primary_context(cuda, 0)
    engine = build(device=1)
    for _ in range(3):
        engine(X)
        assert cuda.get("cuCtxGetCurrent") == mine
    del engine
    assert cuda.get("cuCtxGetCurrent") == mine
    assert cuda.live("memory") == 0


@needs_nvrtc
@on_stand_in(gpus=(90, 80))
def test_the_default_gpu_is_the_callers(cuda):
    own_context(cuda, 1)
    assert build().target == "sm_80"


@needs_nvrtc
@on_stand_in()
def test_a_thread_with_no_context_can_run_and_still_has_none(cuda):
    own_context(cuda)
    engine = build()

    def run():
        engine(X)
        return cuda.get("cuCtxGetCurrent")

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(run).result() == 0


@needs_nvrtc
@on_stand_in(gpus=(90, 90))
def test_only_memory_that_the_gpu_reaches_is_accepted(cuda):
    other = primary_context(cuda, 1)
    elsewhere = cuda.get("cuMemAlloc_v2", X.nbytes)
    managed = cuda.get("cuMemAllocManaged", X.nbytes, 1)
    pinned = cuda.get("cuMemHostAlloc", X.nbytes, 0)
    host = ctypes.create_string_buffer(X.nbytes + 16)
    primary_context(cuda, 0)
    log = Log()
    context = deserialize(bytes(build()), log)
    here, output = allocate_bindings(cuda)

    for address in (here, managed, pinned):
        assert context.execute_v2([address, output])
    for address in (elsewhere, (ctypes.addressof(host) + 15) // 16 * 16):
        log.text = ""
        assert not context.execute_v2([address, output])
        assert "not in this GPU's memory" in log.text
    cuda("cuCtxEnablePeerAccess", other, 0)
    assert context.execute_v2([elsewhere, output])


def check_result(engine):
    np.testing.assert_allclose(engine(X), X @ W, atol=5e-2)


@on_real_gpu
def test_gpu_contexts_come_and_go(cuda):
    for _ in range(3):
        mine = own_context(cuda)
        engine = build()
        check_result(engine)
        assert cuda.get("cuCtxGetCurrent") == mine
        cuda("cuCtxDestroy_v2", mine)
        with pytest.raises(tensorkiln.Error, match="destroyed or reset"):
            engine(X)


@on_real_gpu
def test_gpu_primary_context_is_released_and_reset(cuda):
    # A primary context stays current after its last holder has let go.
    primary_context(cuda, 0)
    cuda("cuDevicePrimaryCtxRelease_v2", 0)
    stale = build()
    check_result(stale)
    cuda("cuDevicePrimaryCtxReset_v2", 0)
    with pytest.raises(tensorkiln.Error, match="destroyed or reset"):
        stale(X)
    check_result(tensorkiln.load(bytes(stale)))
    with pytest.raises(tensorkiln.Error, match="destroyed or reset"):
        stale(X)


@on_real_gpu
def test_gpu_context_is_made_after_the_engine(cuda):
    context = deserialize(bytes(build()))
    own_context(cuda)
    source, result = allocate_bindings(cuda)
    y = np.empty_like(X)
    for x in (X, -X, 2 * X):
        cuda("cuMemcpyHtoDAsync_v2", source, x.ctypes.data, x.nbytes, 0)
        assert context.execute_async_v2([source, result], 0)
        cuda("cuMemcpyDtoH_v2", y.ctypes.data, result, y.nbytes)
        np.testing.assert_allclose(y, x @ W, atol=1e-1)
