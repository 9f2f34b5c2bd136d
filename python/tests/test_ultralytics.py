"""The calls of Ultralytics' exporter and of its backend, which choose their path by the version that they are told.

The version is read at import, so the test runs this file as a program.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import IMAGES, MODEL, execute

import tensorkiln.trt as trt

IS_OLD = int(trt.__version__.split(".")[0]) < 10


class Calibrator(trt.IInt8Calibrator):
    def __init__(self):
        trt.IInt8Calibrator.__init__(self)
        self.batches = iter([IMAGES])

    def get_algorithm(self):
        return trt.CalibrationAlgoType.MINMAX_CALIBRATION

    def get_batch_size(self):
        return 4

    def get_batch(self, names):
        return next(([batch.ctypes.data] for batch in self.batches), None)


def export(precision, floats=()):
    logger = trt.Logger(trt.Logger.INFO)
    logger.min_severity = trt.Logger.Severity.VERBOSE
    builder = trt.Builder(logger)
    config = builder.create_builder_config()
    if IS_OLD:
        config.max_workspace_size = 1 << 30
    else:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, 1 << 30)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH) if IS_OLD else 0)
    assert trt.OnnxParser(network, logger).parse_from_file(str(MODEL))
    image = network.get_input(0)
    assert f"{image.name} {image.shape} {image.dtype}" == "image (-1, 1, 28, 28) DataType.FLOAT"
    profile = builder.create_optimization_profile()
    profile.set_shape(image.name, min=(1, 1, 28, 28), opt=IMAGES.shape, max=(8, 1, 28, 28))
    config.add_optimization_profile(profile)
    if precision == 8 and builder.platform_has_fast_int8:
        config.set_flag(trt.BuilderFlag.INT8)
        config.profiling_verbosity, config.int8_calibrator = trt.ProfilingVerbosity.DETAILED, Calibrator()
        if IS_OLD:
            config.set_calibration_profile(profile)
    elif builder.platform_has_fast_fp16:
        config.set_flag(trt.BuilderFlag.FP16)
    for layer in map(network.get_layer, range(network.num_layers)):
        if layer.type in floats:
            layer.precision = trt.float16
            layer.set_output_type(0, trt.float16)
            config.set_flag(trt.BuilderFlag.OBEY_PRECISION_CONSTRAINTS)
    if not IS_OLD:
        return builder.build_serialized_network(network, config)
    with builder.build_engine(network, config) as engine:
        return engine.serialize()


def predict(path):
    with open(path, "rb") as file, trt.Runtime(trt.Logger()) as runtime:
        assert json.loads(file.read(int.from_bytes(file.read(4), "little"))) == {"batch": 4}
        engine = runtime.deserialize_cuda_engine(file.read())
    context, buffers = engine.create_execution_context(), {}
    if hasattr(engine, "num_bindings"):
        for i in range(engine.num_bindings):
            if engine.binding_is_input(i) and -1 in tuple(engine.get_binding_shape(i)):
                assert context.set_binding_shape(i, tuple(engine.get_profile_shape(0, i)[1]))
            dtype = trt.nptype(engine.get_binding_dtype(i))
            buffers[engine.get_binding_name(i)] = np.empty(tuple(context.get_binding_shape(i)), dtype)
        assert context.set_binding_shape(engine.get_binding_index("image"), IMAGES.shape)
    else:
        for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
            if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT and -1 in tuple(engine.get_tensor_shape(name)):
                assert context.set_input_shape(name, tuple(engine.get_tensor_profile_shape(name, 0)[2]))
            buffers[name] = np.empty(tuple(context.get_tensor_shape(name)), trt.nptype(engine.get_tensor_dtype(name)))
        assert context.set_input_shape("image", IMAGES.shape)
    buffers["image"] = IMAGES
    assert context.execute_v2([buffer.ctypes.data for buffer in buffers.values()])
    return buffers["probabilities"][:4].argmax(1).tolist()


@pytest.mark.parametrize("version", ["8.6.1", "", "10.7.0"])
def test_export_and_predict(version, monkeypatch):
    monkeypatch.setenv("TENSORKILN_TENSORRT_VERSION", version)
    out = execute(sys.executable, __file__).stdout
    assert out.count("predicted [0, 1, 2, 3]") == 2 and "[W]" not in out and "[E]" not in out


def test_layers_in_half_precision_stay_out_of_int8(capsys):
    export(8)
    assert "layers quantized" in capsys.readouterr().out
    export(8, floats=(trt.LayerType.CONVOLUTION, trt.LayerType.MATRIX_MULTIPLY))
    assert "layers quantized" not in capsys.readouterr().out


if __name__ == "__main__":
    for precision in (16, 8):
        header = json.dumps({"batch": 4}).encode()
        Path("model.engine").write_bytes(len(header).to_bytes(4, "little") + header + export(precision))
        print("predicted", predict("model.engine"))
