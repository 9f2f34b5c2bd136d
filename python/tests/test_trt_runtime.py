"""What a program lends to TensorRT's runtime, and refitting."""

import ctypes
import io
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT, execute, model, random

import tensorkiln.trt as trt

X, W, OTHER = random(2, 4), random(4, 4), random(3, 4, 4)[2]
PRODUCT = "g (float[2,4] x) => (float[2,4] y) { [product] a = MatMul(x, w) b = Softmax(a) y = MatMul(b, w) }"


def product(w):
    return np.exp(X @ w) / np.exp(X @ w).sum(1, keepdims=True) @ w


def parsed(*flags):
    builder = trt.Builder(trt.Logger())
    network, config = builder.create_network(), builder.create_builder_config()
    assert trt.OnnxParser(network, builder.logger).parse_from_file(str(model(PRODUCT, w=W)))
    for flag in flags:
        config.set_flag(flag)
    return builder, network, config


def built(builder, network, config):
    return trt.Runtime(builder.logger).deserialize_cuda_engine(builder.build_serialized_network(network, config))


def check(context, expected):
    y = np.full(expected.shape, np.nan, np.float32)
    assert context.execute_v2([X.ctypes.data, y.ctypes.data])
    np.testing.assert_allclose(y, expected, 1e-4, 1e-5)


def test_refit_by_layer_and_role():
    builder = trt.Builder(trt.Logger())
    network, config = builder.create_network(1), builder.create_builder_config()
    config.set_flag(trt.BuilderFlag.REFIT)
    (constant := network.add_constant(W.shape, W)).name = "factors"
    none = trt.MatrixOperation.NONE
    x = network.add_input("x", trt.float32, X.shape)
    network.mark_output(network.add_matrix_multiply(x, none, constant.get_output(0), none).get_output(0))
    engine = built(builder, network, config)
    context, refitter = engine.create_execution_context(), trt.Refitter(engine, builder.logger)
    check(context, X @ W)
    assert [list(side) for side in refitter.get_all()] == [["factors"], [trt.WeightsRole.CONSTANT]]
    assert not refitter.set_weights("factors", trt.WeightsRole.CONSTANT, OTHER[:2])
    assert refitter.set_weights("factors", trt.WeightsRole.CONSTANT, OTHER) and refitter.refit_cuda_engine()
    check(context, X @ OTHER)


def test_a_parsed_weight_is_a_constant_layer_of_its_name():
    engine = built(*parsed(trt.BuilderFlag.REFIT))
    refitter = trt.Refitter(engine, trt.Logger())
    assert [list(side) for side in refitter.get_all()] == [["w"], [trt.WeightsRole.CONSTANT]]
    assert refitter.set_weights("w", trt.WeightsRole.CONSTANT, OTHER) and refitter.refit_cuda_engine()
    check(engine.create_execution_context(), product(OTHER))


def test_refit_from_the_devices_memory():
    engine = built(*parsed(trt.BuilderFlag.REFIT))
    refitter = trt.Refitter(engine, trt.Logger())
    weights = trt.Weights(trt.float32, OTHER.ctypes.data, OTHER.size)
    assert refitter.set_named_weights("w", weights, trt.TensorLocation.DEVICE) and refitter.refit_cuda_engine()
    check(engine.create_execution_context(), product(OTHER))


@pytest.mark.parametrize("stored", [None, "stripped-1.engine"])
def test_a_stripped_engine_is_refitted_from_its_model(stored):
    if stored:
        content = (ROOT / "crates/tensorkiln/tests/engines" / stored).read_bytes()
        engine = trt.Runtime(trt.Logger()).deserialize_cuda_engine(content)
    else:
        engine = built(*parsed(trt.BuilderFlag.STRIP_PLAN, trt.BuilderFlag.REFIT_IDENTICAL))
    assert W.tobytes() not in bytes(engine.serialize())
    refitter = trt.Refitter(engine, trt.Logger())
    assert refitter.get_missing_weights() == ["w"] and not refitter.refit_cuda_engine()
    assert trt.OnnxParserRefitter(refitter, trt.Logger()).refit_from_file(str(model(PRODUCT, w=W)))
    assert refitter.refit_cuda_engine()
    check(engine.create_execution_context(), product(W))


def test_a_parsed_layers_weights_are_read_and_set():
    builder = trt.Builder(trt.Logger())
    network, kernel = builder.create_network(), random(4, 2, 1, 1)
    path = model("g (float[1,2,2,2] x) => (float[1,4,2,2] y) { y = Conv(x, w) }", w=kernel)
    assert trt.OnnxParser(network, builder.logger).parse_from_file(str(path))
    assert (network[0].kernel == kernel.ravel()).all()
    network[0].kernel = -kernel
    engine = built(builder, network, builder.create_builder_config())
    check(engine.create_execution_context(), -kernel[..., 0, 0] @ X)


def test_a_shape_input_has_a_profile(capsys):
    builder = trt.Builder(trt.Logger())
    network, config = builder.create_network(1), builder.create_builder_config()
    shuffle = network.add_shuffle(network.add_input("x", trt.float32, X.shape))
    shuffle.set_input(1, network.add_input("shape", trt.int32, (2,)))
    shuffle.get_output(0).name = "y"
    network.mark_output(shuffle.get_output(0))
    (profile := builder.create_optimization_profile()).set_shape_input("shape", (1, 2), (2, 4), (4, 8))
    config.add_optimization_profile(profile)
    engine = built(builder, network, config)
    assert engine.is_shape_inference_io("shape") and engine.get_tensor_location("shape") == trt.TensorLocation.HOST
    assert list(engine.get_tensor_profile_values("shape", 0)[2]) == [4, 8]
    context, shape, y = engine.create_execution_context(), np.int32([4, 2]), np.empty(8, np.float32)
    for name, array in {"x": X, "shape": shape, "y": y}.items():
        context.set_tensor_address(name, array.ctypes.data)
    assert context.get_tensor_shape("y") == (4, 2) and context.execute_async_v3(0) and (y == X.ravel()).all()
    shape[:] = 8, 1
    assert not context.execute_async_v3(0) and "profile" in capsys.readouterr().out


@pytest.mark.parametrize(("greatest", "shown"), [((4, 2), (4, 2)), ((4, 8), (-1, -1))])
def test_a_shape_input_with_one_value_settles_the_engines_output(greatest, shown):
    builder = trt.Builder(trt.Logger())
    network, config = builder.create_network(), builder.create_builder_config()
    path = model("g (float[2,4] x, int64[2] shape) => (float[H,W] y) { y = Reshape(x, shape) }")
    assert trt.OnnxParser(network, builder.logger).parse_from_file(str(path))
    (profile := builder.create_optimization_profile()).set_shape_input("shape", (4, 2), (4, 2), greatest)
    config.add_optimization_profile(profile)
    assert built(builder, network, config).get_tensor_shape("y") == shown


def test_scratch_memory_comes_from_the_programs_allocator():
    class Allocator(trt.IGpuAllocator):
        held = {}  # noqa: RUF012

        def allocate(self, size, alignment, flags):
            block = ctypes.create_string_buffer(size + alignment)
            self.held[address := -(-ctypes.addressof(block) // alignment) * alignment] = block
            return address

        def deallocate(self, memory):
            return self.held.pop(memory) is not None

    builder, network, config = parsed()
    runtime = trt.Runtime(builder.logger)
    runtime.gpu_allocator = Allocator()
    context = runtime.deserialize_cuda_engine(
        builder.build_serialized_network(network, config)
    ).create_execution_context()
    check(context, product(W))
    assert Allocator.held
    del context
    assert not Allocator.held


def test_a_debug_listener_sees_a_marked_tensor():
    class Listener(trt.IDebugListener):
        def process_debug_tensor(self, addr, location, type, shape, name, stream):
            seen[name] = np.ctypeslib.as_array(ctypes.cast(addr, ctypes.POINTER(ctypes.c_float)), tuple(shape)).copy()

    builder, network, config = parsed()
    assert network.mark_debug(network[0].get_output(0))
    engine, seen = built(builder, network, config), {}
    assert list(engine) == ["x", "y"]
    (context := engine.create_execution_context()).set_debug_listener(Listener())
    check(context, product(W))
    np.testing.assert_allclose(seen["a"], X @ W, 1e-4)


def test_an_engine_goes_through_streams():
    class Stream(trt.IStreamWriter, trt.IStreamReader):
        file = io.BytesIO()
        write, read = file.write, file.read

    builder, network, config = parsed()
    assert builder.build_serialized_network_to_stream(network, config, Stream())
    Stream.file.seek(0)
    check(trt.Runtime(builder.logger).deserialize_cuda_engine(Stream()).create_execution_context(), product(W))


def test_a_lean_runtime_is_this_one(capsys):
    builder, network, config = parsed()
    Path("lean.so").touch()
    lean = trt.Runtime(builder.logger).load_runtime("lean.so")
    assert "The library lean.so has no effect" in capsys.readouterr().out
    engine = lean.deserialize_cuda_engine(builder.build_serialized_network(network, config))
    check(engine.create_execution_context(), product(W))
    assert lean.load_runtime("absent.so") is None and "cannot open absent.so" in capsys.readouterr().out


def four_bit_engine(dtype, shape):
    """It gives its input as floats, and negated in its own type."""
    builder = trt.Builder(trt.Logger())
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    one = network.add_constant((), np.float32([1])).get_output(0)
    floats = network.add_dequantize(network.add_input("x", dtype, shape), one, trt.float32).get_output(0)
    negated = network.add_quantize(network.add_unary(floats, trt.UnaryOperation.NEG).get_output(0), one, dtype)
    for name, tensor in {"floats": floats, "negated": negated.get_output(0)}.items():
        tensor.name = name
        network.mark_output(tensor)
    return builder.build_engine(network, builder.create_builder_config())


@pytest.mark.parametrize(("declared", "shape"), [((3, 3), (3, 3)), ((-1, 2, 3), (2, 2, 3))])
@pytest.mark.parametrize(
    ("dtype", "values", "negate"),
    [
        (trt.int4, [0, 1, 2, 3, 4, 5, 6, 7, -8, -7, -6, -5, -4, -3, -2, -1], lambda codes: -codes % 16),
        (trt.fp4, [0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6], lambda codes: codes ^ 8),
    ],
)
def test_four_bits_go_in_and_out_two_to_a_byte(declared, shape, dtype, values, negate):
    def packed(codes):
        codes = np.append(codes, [0] * (len(codes) % 2))
        return (codes[::2] + 16 * codes[1::2]).astype(np.uint8)

    engine = four_bit_engine(dtype, declared)
    assert engine.get_tensor_dtype("x") == engine.get_tensor_dtype("negated") == dtype
    assert engine.get_tensor_shape("x") == engine.get_tensor_shape("negated") == declared
    context = engine.create_execution_context()
    assert not context.set_input_shape("x", (*shape[:-1], 4)) and context.set_input_shape("x", shape)
    assert context.get_tensor_shape("negated") == shape and context.get_tensor_strides("x")[-2:] == (3, 1)
    codes = np.array([1, 15, 7, 9, 2, 12, 5, 10, 3, 14, 6, 11])[: np.prod(shape)]
    x, floats = packed(codes), np.empty(shape, np.float32)
    negated = np.full(len(x) + 1, 99, np.uint8)
    assert context.get_max_output_size("negated") >= len(x)
    assert context.execute_v2([x.ctypes.data, floats.ctypes.data, negated.ctypes.data])
    assert floats.ravel().tolist() == [values[code] for code in codes]
    assert negated.tolist() == [*packed(negate(codes)), 99]


def test_four_bits_need_whole_bytes_after_a_dynamic_axis(capsys):
    assert four_bit_engine(trt.int4, (-1, 3)) is None
    assert "an even number of elements" in capsys.readouterr().out


def test_an_error_recorder_is_inherited_and_told():
    class Recorder(trt.IErrorRecorder):
        def report_error(self, val, desc):
            errors.append((val, desc))

    builder, errors = trt.Builder(trt.Logger()), []
    builder.error_recorder = Recorder()
    network = builder.create_network()
    assert network.add_input("x", trt.float32, (1,)) and network.add_input("x", trt.float32, (1,)) is None
    [(code, text)] = errors
    assert code == trt.ErrorCodeTRT.INVALID_ARGUMENT and '"x"' in text


def test_a_binding_call_warns_of_wide_indices(capsys):
    builder = trt.Builder(trt.Logger())
    network = builder.create_network()
    trt.OnnxParser(network, builder.logger).parse_from_file(str(model("g (int64[2] x) => (int64[2] y) { y = Neg(x) }")))
    x, y = np.int64([1, 2]), np.int64([0, 0])
    context = built(builder, network, builder.create_builder_config()).create_execution_context()
    assert context.execute_async_v2([x.ctypes.data, y.ctypes.data], 0) and (y == -x).all()
    assert "TENSORKILN_TENSORRT" in capsys.readouterr().out


@pytest.mark.parametrize("method", ["spawn", "forkserver"] if sys.platform == "linux" else ["spawn"])
def test_workers_and_metadata_of_an_unchanged_program(method):
    Path("main.py").write_text(f"""
import importlib.metadata, multiprocessing, subprocess, sys
import tensorrt, tensorrt.plugin
def work():
    return tensorrt.__name__, importlib.metadata.version("tensorrt") == tensorrt.__version__
if __name__ == "__main__":
    subprocess.run([sys.executable, "-c", "import tensorrt_lean"], check=True)
    with multiprocessing.get_context("{method}").Pool(1) as pool:
        print(*work(), *pool.apply(work))
""")
    assert execute(sys.executable, "-m", "tensorkiln.trt", "main.py").stdout.split() == ["tensorkiln.trt", "True"] * 2
