"""TensorRT's Python API, called as its best-known clients call it."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import CAFFE, IMAGES, MODEL, ROOT, execute, model, random

import tensorkiln
import tensorkiln.trt as trt


class Log(trt.ILogger):
    def __init__(self):
        trt.ILogger.__init__(self)
        self.lines = []

    def log(self, severity, msg):
        if severity <= trt.Logger.WARNING:
            self.lines.append(msg)


def parsed(log, path=MODEL):
    builder = trt.Builder(log)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH))
    assert trt.OnnxParser(network, log).parse_from_file(str(path))
    return builder, network, builder.create_builder_config()


def classifier(log, *largest):
    builder, network, config = parsed(log)
    for batch in largest:
        profile = builder.create_optimization_profile()
        profile.set_shape(network.get_input(0).name, min=(1, 1, 28, 28), opt=(2, 1, 28, 28), max=(batch, 1, 28, 28))
        config.add_optimization_profile(profile)
    with trt.Runtime(log) as runtime:
        return runtime.deserialize_cuda_engine(builder.build_serialized_network(network, config))


def test_running_by_name():
    engine = classifier(log := Log(), 8)
    assert [(name, engine.get_tensor_mode(name), engine.get_tensor_shape(name)) for name in engine] == [
        ("image", trt.TensorIOMode.INPUT, (-1, 1, 28, 28)),
        ("probabilities", trt.TensorIOMode.OUTPUT, (-1, 4)),
    ]
    assert engine.get_tensor_profile_shape("image", 0)[2] == (8, 1, 28, 28)
    context = engine.create_execution_context()
    assert not log.lines
    assert context.infer_shapes() == ["image"] and not context.execute_async_v3(0)
    assert not context.set_input_shape("image", (9, 1, 28, 28)) and "profile 0 ends at" in log.lines[-1]
    assert context.set_input_shape("image", IMAGES.shape)
    out = np.empty(context.get_tensor_shape("probabilities"), trt.nptype(engine.get_tensor_dtype("probabilities")))
    context.set_tensor_address("image", IMAGES.ctypes.data)
    context.set_tensor_address("probabilities", out.ctypes.data)
    assert context.execute_async_v3(stream_handle=0)
    assert out.argmax(1).tolist() == [0, 1, 2, 3]


def test_running_by_binding_in_a_second_profile():
    engine = classifier(Log(), 2, 8)
    assert (engine.num_bindings, engine.get_binding_index("image [profile 1]"), engine.get_binding_index("x")) == (
        4,
        2,
        -1,
    )
    assert engine.binding_is_input(2) and engine.get_profile_shape(1, 2)[2] == (8, 1, 28, 28)
    with engine.create_execution_context() as context:
        context.active_optimization_profile = 1
        assert context.set_binding_shape(2, IMAGES.shape) and context.all_binding_shapes_specified
        out = np.empty(trt.volume(context.get_binding_shape(3)), np.float32)
        assert context.execute_async_v2(bindings=[0, 0, IMAGES.ctypes.data, out.ctypes.data], stream_handle=0)
    assert out.reshape(4, 4).argmax(1).tolist() == [0, 1, 2, 3]


def test_allocators_profilers_and_the_inspector():
    class Allocator(trt.IOutputAllocator):
        def reallocate_output(self, tensor_name, memory, size, alignment):
            self.memory = np.empty(size // 8, np.int64)
            return self.memory.ctypes.data

        def notify_shape(self, tensor_name, shape):
            self.shape = shape

    class Times(trt.IProfiler, dict):
        def report_layer_time(self, layer_name, ms):
            self[layer_name] = ms

    builder, network, config = parsed(Log(), model("g (float[4] x) => (int64[1,N] y) { y = NonZero(x) }"))
    engine, allocator, x = builder.build_engine(network, config), Allocator(), np.float32([0, 1, 0, 2])
    context = engine.create_execution_context()
    assert (context.get_tensor_shape("y"), context.get_max_output_size("y")) == ((1, -1), 32)
    context.set_output_allocator("y", allocator)
    context.profiler = Times()
    assert context.execute_v2([x.ctypes.data, 0])
    assert (allocator.shape, allocator.memory.tolist()) == ((1, 2), [1, 3])
    described = json.loads(engine.create_engine_inspector().get_engine_information(trt.LayerInformationFormat.JSON))
    assert [layer["Name"] for layer in described["Layers"]] == list(context.profiler)


def test_a_calibrator_gives_batches_once_and_then_its_cache():
    class Calibrator(trt.IInt8Calibrator):
        def __init__(self):
            trt.IInt8Calibrator.__init__(self)
            self.batches, self.cache = [IMAGES[:2], IMAGES[2:]], None

        def get_algorithm(self):
            return trt.CalibrationAlgoType.MINMAX_CALIBRATION

        def get_batch(self, names):
            return [self.batches.pop().ctypes.data] if self.batches else None

        def read_calibration_cache(self):
            return self.cache

        def write_calibration_cache(self, cache):
            self.cache = bytes(cache)

    builder, network, config = parsed(log := Log())
    profile = builder.create_optimization_profile()
    profile.set_shape("image", (1, 1, 28, 28), (2, 1, 28, 28), (4, 1, 28, 28))
    config.add_optimization_profile(profile), config.set_calibration_profile(profile)
    config.set_timing_cache(config.create_timing_cache(b""), ignore_mismatch=False)
    floats = builder.build_serialized_network(network, config)
    config.set_flag(trt.BuilderFlag.INT8)
    config.int8_calibrator = Calibrator()
    first, second = (builder.build_serialized_network(network, config) for _ in range(2))
    assert config.int8_calibrator.cache.startswith(b"TRT-") and not log.lines
    assert first == second and len(first) < len(floats)
    assert tensorkiln.load(first)(IMAGES).argmax(1).tolist() == [0, 1, 2, 3]


def test_settings_that_do_nothing_say_so():
    builder, network, config = parsed(log := Log())
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, 1 << 20)
    config.set_flag(trt.BuilderFlag.FP16), config.set_flag(trt.BuilderFlag.SPARSE_WEIGHTS)
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    config.set_timing_cache(config.create_timing_cache(b""), ignore_mismatch=False)
    assert builder.build_serialized_network(network, config).nbytes > 0
    assert [line.split(" has no effect")[0] for line in log.lines] == ["BuilderFlag.SPARSE_WEIGHTS"]
    config.algorithm_selector = object()
    assert log.lines[-1].startswith("IBuilderConfig.algorithm_selector has no effect")


def test_failures_are_logged_and_returned():
    builder = trt.Builder(log := Log())
    parser = trt.OnnxParser(network := builder.create_network(), log)
    assert not parser.parse(model("g (float[2] x) => (float[2] z) { y = custom.A(x) z = custom.B(y) }").read_bytes())
    assert [(parser.get_error(i).node(), parser.get_error(i).node_operator()) for i in range(parser.num_errors)] == [
        (0, "A"),
        (1, "B"),
    ]
    assert builder.build_serialized_network(network, builder.create_builder_config()) is None
    assert trt.Runtime(log).deserialize_cuda_engine(b"ftrt" + bytes(100)) is None and "TensorRT" in log.lines[-1]


def test_a_parsed_network_can_be_changed_and_extended():
    builder, network, config = parsed(Log())
    assert network[0].type == trt.LayerType.CONVOLUTION and network[0].get_output(0).shape == (-1, 8, 28, 28)
    scores, image = network.get_output(0), network.get_input(0)
    best = network.add_topk(scores, trt.TopKOperation.MAX, 1, 1 << 1).get_output(1)
    network.unmark_output(scores), network.mark_output(best)
    best.name, image.name, image.shape, image.dtype = "probabilities", "x", (4, 1, 28, 28), trt.float16
    engine, x, out = builder.build_engine(network, config), IMAGES.astype(np.float16), np.empty(4, np.int32)
    assert list(engine) == ["x", "probabilities"]
    assert engine.create_execution_context().execute_v2([x.ctypes.data, out.ctypes.data])
    assert out.tolist() == [0, 1, 2, 3]


def test_parsed_layers_show_their_settings():
    graph = "g (float[1,2,8,8] x) => (float[1,6,4,4] y) { a = Conv<strides=[2,2], pads=[1,1,0,0]>(x, w) y = Pow(a, a) }"
    _, (convolution, power), _ = parsed(Log(), model(graph, w=random(6, 2, 3, 3)))
    convolution.__class__, power.__class__ = trt.IConvolutionLayer, trt.IElementWiseLayer
    assert (convolution.num_output_maps, convolution.kernel_size_nd, convolution.stride_nd) == (6, (3, 3), (2, 2))
    assert (convolution.pre_padding, convolution.post_padding, convolution.num_groups) == ((1, 1), (0, 0), 1)
    assert power.op == trt.ElementWiseOperation.POW
    with pytest.raises(tensorkiln.UnsupportedError, match="parsed layer"):
        convolution.stride_nd = (1, 1)


@pytest.mark.parametrize(("format", "axis", "vector"), [("HWC", -1, 1), ("HWC8", 1, 8), ("CHW2", 1, 2)])
def test_formats_are_described_by_strides_in_vectors(format, axis, vector):
    builder, network, config = parsed(Log(), model("g (float[N,3,4,5] x) => (float[N,3,4,5] y) { y = Neg(x) }"))
    network.get_output(0).allowed_formats = 1 << trt.TensorFormat[format]
    engine, x = builder.build_engine(network, config), random(2, 3, 4, 5)
    assert (engine.get_tensor_format("y").name, engine.get_tensor_shape("y")) == (format, (-1, 3, 4, 5))
    assert (engine.get_tensor_vectorized_dim("y"), engine.get_tensor_components_per_element("y")) == (axis, vector)
    context = engine.create_execution_context()
    assert context.set_input_shape("x", x.shape)
    y = np.empty(context.get_max_output_size("y") // 4, np.float32)
    assert context.execute_v2([x.ctypes.data, y.ctypes.data])
    (n, c, h, w), strides = np.indices(x.shape), context.get_tensor_strides("y")
    assert (y[np.tensordot(list(strides), [n, c // vector, h, w], 1) * vector + c % vector] == -x).all()


def test_caffe_with_an_implicit_batch():
    with trt.Builder(Log()) as builder, builder.create_network() as network, trt.CaffeParser() as parser:
        builder.max_batch_size = 4
        network.mark_output(parser.parse(deploy=CAFFE, model=None, network=network, dtype=trt.float32).find("pool"))
        engine = builder.build_cuda_engine(network)
    assert [engine.get_binding_shape(name) for name in engine] == [(2, 4, 4), (2, 1, 1)]
    x, y = random(3, 2, 4, 4), np.empty((3, 2), np.float32)
    assert engine.create_execution_context().execute_async(3, [x.ctypes.data, y.ctypes.data], 0)
    assert (y == x.max((2, 3))).all()


def test_refit_reaches_existing_contexts():
    builder, network, config = parsed(
        log := Log(), model("g (float[1,8] x) => (float[1,8] y) { y = MatMul(x, w) }", w=random(8, 8))
    )
    engine, x, y = builder.build_engine(network, config), random(1, 8), np.empty((1, 8), np.float32)
    context, refitter = engine.create_execution_context(), trt.Refitter(engine, log)
    assert refitter.set_named_weights("w", trt.Weights(np.eye(8, dtype=np.float32))) and refitter.refit_cuda_engine()
    assert context.execute_v2([x.ctypes.data, y.ctypes.data]) and (x == y).all()


def test_import_tensorrt_is_answered(monkeypatch):
    Path("program.py").write_text(
        "import sys, tensorrt as trt\nprint(trt.__version__, hasattr(trt.ICudaEngine, 'num_bindings'), sys.argv[1:])"
    )
    assert execute(sys.executable, "-m", "tensorkiln.trt", "program.py", "-x").stdout == "10.3.0 True ['-x']\n"
    monkeypatch.setenv("TENSORKILN_TENSORRT_VERSION", "10.7.0")
    monkeypatch.setenv("PYTHONPATH", f"{ROOT}/python/alias", prepend=":")
    assert execute(sys.executable, "program.py").stdout == "10.7.0 False []\n"


def test_a_device_for_each_layer_as_torch2trt_sets_it():
    builder, network, config = parsed(log := Log())
    for layer in network:
        config.set_device_type(layer, trt.DeviceType.GPU)
    assert builder.build_serialized_network(network, config)
    assert not config.can_run_on_DLA(network[0])
    config.set_device_type(network[0], trt.DeviceType.DLA)
    assert config.get_device_type(network[0]) == trt.DeviceType.DLA
    assert builder.build_serialized_network(network, config) is None
    assert "no DLA backend" in log.lines[-1]


def test_an_identity_casts_until_its_type_is_reset():
    network = trt.Builder(Log()).create_network(1)
    layer = network.add_identity(network.add_input("x", trt.float32, (2,)))
    layer.set_output_type(0, trt.int32)
    assert layer.get_output(0).dtype == trt.int32
    layer.reset_output_type(0)
    assert layer.get_output(0).dtype == trt.float32
