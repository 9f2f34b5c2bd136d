"""DLPack in both directions, against the stand-in driver, whose device memory NumPy can describe."""

import ctypes

import numpy as np
import pytest
from conftest import model
from stand_in import needs_nvrtc, on_stand_in

import tensorkiln
from tensorkiln import _native

CUDA = 2
CUDA_MANAGED = 13
SHAPE = (4, 8)


def build(**options):
    return tensorkiln.build(model("g (float[4, 8] x) => (float[4, 8] y) { y = Relu(x) }"), **options)


class Foreign:
    """Another library's tensor."""

    def __init__(self, address, device):
        self.array = np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(ctypes.c_float)), SHAPE)
        self.device = device

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, *, stream=None, **options):
        return self.array.__dlpack__(**options)


class Unversioned(Foreign):
    def __dlpack__(self, *, stream=None):
        return self.array.__dlpack__()


def allocate(cuda, function, *flags):
    cuda("cuInit", 0)
    cuda("cuCtxSetCurrent", cuda.get("cuDevicePrimaryCtxRetain", 0))
    return cuda.get(function, 4 * SHAPE[0] * SHAPE[1], *flags)


@needs_nvrtc
@on_stand_in(gpus=(90, 90))
def test_managed_memory_is_read_in_place_by_any_gpu_and_by_the_cpu(cuda):
    managed = Foreign(allocate(cuda, "cuMemAllocManaged", 1), (CUDA_MANAGED, 0))
    managed.array[:] = 3
    engine = build(device=1)
    uploads = cuda.calls("cuMemcpyHtoDAsync_v2")
    assert engine(managed).__dlpack_device__() == (CUDA, 1)
    assert cuda.calls("cuMemcpyHtoDAsync_v2") == uploads
    np.testing.assert_array_equal(build(backend="cpu")(managed), managed.array)


@needs_nvrtc
@on_stand_in()
def test_both_forms_of_capsule_go_in_and_come_out(cuda):
    address = allocate(cuda, "cuMemAlloc_v2")
    engine = build()
    assert engine(Unversioned(address, (CUDA, 0))).shape == SHAPE
    # Only the versioned form can describe a read-only tensor.
    frozen = Foreign(address, (CUDA, 0))
    frozen.array.flags.writeable = False
    output = engine(frozen)
    assert '"dltensor"' in repr(output.__dlpack__())
    capsule = output.__dlpack__(max_version=(1, 0))
    assert '"dltensor_versioned"' in repr(capsule)

    borrowed = _native.Borrowed(capsule)
    assert (borrowed.shape, borrowed.kind, borrowed.row_major) == (list(SHAPE), (2, 32), True)
    del engine, output, capsule
    allocations = cuda.live("memory")
    del borrowed
    assert cuda.live("memory") == allocations - 1


@pytest.mark.parametrize(
    ("shape", "strides", "is_row_major"),
    [
        ((2, 1, 3), (3, 77, 1), True),
        ((2, 3), (1, 2), False),
        ((2, 3), (4, 1), False),
        ((0, 3), (1, 2), True),
        ((), (), True),
    ],
)
def test_which_strides_are_row_major(shape, strides, is_row_major):
    array = np.lib.stride_tricks.as_strided(np.zeros(100, np.uint8), shape, strides)
    assert _native.Borrowed(array.__dlpack__()).row_major == is_row_major
