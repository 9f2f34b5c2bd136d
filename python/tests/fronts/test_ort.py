"""The execution provider, on the CPU. `test_ort_gpu.py` has its GPU side."""

import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import BUILD, IMAGES, MODEL, execute, model, random
from onnxruntime.quantization import write_calibration_table
from onnxruntime.quantization.calibrate import CalibrationMethod, TensorData, TensorsData

import tensorkiln.ort

NAME = tensorkiln.ort.get_ep_name()
WEIGHT = random(8, 8)
PRODUCT = "g(float[n,8] x) => (float[n,8] y) { t = MatMul(x, w) y = Softmax(t) }"
AROUND_STRINGS = """g(float[n,8] x) => (float[n,8] y) {
    t = MatMul(x, w) s = Cast<to=8>(t) u = Cast<to=1>(s) v = Add(u, t) y = MatMul(v, w) }"""


def session(path, entries=None, **provider_options):
    tensorkiln.ort.register()
    options = onnxruntime.SessionOptions()
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == NAME]
    options.add_provider_for_devices(devices[:1], {name: str(value) for name, value in provider_options.items()})
    options.enable_profiling = True
    options.log_severity_level = 1
    for key, value in (entries or {}).items():
        options.add_session_config_entry(key, value)
    return onnxruntime.InferenceSession(path, options)


def agree(ours, path, tolerance=1e-4, **inputs):
    expected = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, inputs)
    for got, wanted in zip(ours.run(None, inputs), expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance, equal_nan=False, strict=True)


def placement(ours):
    """How many parts the provider ran, and the operators that others ran."""
    events = [event["args"] for event in json.loads(Path(ours.end_profiling()).read_text())]
    nodes = {(event["provider"], event["op_name"]) for event in events if "provider" in event}
    return sum(provider == NAME for provider, _ in nodes), {op for provider, op in nodes if provider != NAME}


def test_changing_shapes_cost_two_builds_and_the_next_session_none(capfd):
    path = model(PRODUCT, w=WEIGHT)
    for cached in (0, 2):
        ours = session(path, trt_engine_cache_enable=True, trt_engine_cache_path="kept", trt_engine_cache_prefix="m")
        for rows in (1, 1, 5, 8, 0):
            agree(ours, path, x=WEIGHT[:rows])
        log = capfd.readouterr().err
        assert (log.count("Building an engine"), log.count("cached plan")) == (2, cached)
        assert placement(ours) == (1, set())
    assert len(list(Path("kept").glob("m_*.plan"))) == 2


def test_a_cached_plan_never_brings_old_weights():
    for weight in (WEIGHT, -2 * WEIGHT):
        path = model(PRODUCT, w=weight)
        agree(session(path), path, x=WEIGHT)


def test_what_is_unsupported_is_left_and_named(capfd):
    path = model(AROUND_STRINGS, w=WEIGHT)
    agree(ours := session(path), path, x=WEIGHT)
    assert placement(ours) == (2, {"Cast"})
    assert re.search("Leaving the Cast node .* strings", capfd.readouterr().err)


def test_options_leave_nodes_to_others():
    path = model("g(float[n,8] x) => (float[n,8] y) { a = Sin(x) b = Cos(a) c = Softmax(b) y = Add(a, c) }")
    agree(ours := session(path, trt_op_types_to_exclude="Erf, Softmax", trt_min_subgraph_size=2), path, x=WEIGHT)
    assert placement(ours) == (1, {"Softmax", "Add"})


BRANCHES = """g(bool c, float[n,8] x) => (float[n,8] y) {{ t = Sin(x) y = If(c) <
    then_branch = a() => (float[n,8] p) {{ p = MatMul(t, w) }},
    else_branch = b() => (float[n,8] q) {{ {} q = MatMul(u, w) }} > }}"""


@pytest.mark.parametrize(("other", "left"), [("u = Neg(t)", set()), ("s = Cast<to=8>(t) u = Cast<to=1>(s)", {"If"})])
def test_control_flow_is_taken_whole_or_entered(other, left):
    path = model(BRANCHES.format(other), w=WEIGHT)
    ours = session(path)
    for condition in (True, False):
        agree(ours, path, c=np.array(condition), x=WEIGHT)
    assert placement(ours)[1] - {"Cast", "MatMul"} == left


def test_sizes_from_data_unknown_ranks_and_attributes_of_every_kind():
    graph = """g(float[] x, int64[2] shape) => (int64[?,?] found, float[?,?] filled, float[] leaky) {
        found = NonZero(x) filled = ConstantOfShape<value = float[1] {2.5}>(shape)
        turned = Einsum<equation = "...ij->...ji">(x) leaky = LeakyRelu<alpha = 0.3>(turned) }"""
    ours = session(path := model(graph))
    for x in (WEIGHT, WEIGHT.clip(0)[:3], random(2, 3, 4)):
        agree(ours, path, x=x, shape=np.array(x.shape[:2]))
    assert placement(ours) == (1, set())


def test_profiles_bound_the_shapes(capfd):
    path = model(PRODUCT, w=WEIGHT)
    shapes = {"min": "x:1x8,x:6x8", "opt": "x:2x8,x:6x8", "max": "x:3x8, x:7x8"}
    ours = session(path, **{f"trt_profile_{bound}_shapes": value for bound, value in shapes.items()})
    for rows in (3, 7):
        agree(ours, path, x=WEIGHT[:rows])
    assert "Building an engine" not in capfd.readouterr().err
    with pytest.raises(Exception, match="larger trt_profile_max_shapes"):
        ours.run(None, {"x": WEIGHT})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trt_fp16_enable": "maybe"}, "trt_fp16_enable must be true or false"),
        ({"trt_profile_min_shapes": "x:1x8"}, "must name the same inputs"),
        ({"trt_profile_min_shapes": "x=1,8"}, "not of the form"),
        ({"trt_int8_enable": 1, "trt_int8_calibration_table_name": "model.onnx"}, "not a FlatBuffers table"),
    ],
)
def test_bad_options_are_named(options, message, capfd):
    try:
        session(model(PRODUCT, w=WEIGHT), **options)
        said = capfd.readouterr().out  # The Python package may print the error, and go on with the CPU.
    except Exception as error:
        said = str(error)
    assert message in said


def test_idle_options_are_named(capfd):
    session(model(PRODUCT, w=WEIGHT), trt_dla_enable=True, trt_cuda_graph_enable=True, trt_fp16_enable=False)
    assert re.search(r"no effect: trt_dla_enable\b(?!,)", capfd.readouterr().err)


def test_onnx_runtime_s_calibration_table_quantizes():
    path = model("g(float[4,32] x) => (float[4,32] y) { y = MatMul(x, w) }", w=random(32, 32))
    bounds = TensorData(lowest=np.array(-1, "f"), highest=np.array(1, "f"))
    write_calibration_table(TensorsData(CalibrationMethod.MinMax, {"x": bounds}))
    ours = session(path, trt_int8_enable=True, trt_int8_calibration_table_name="calibration.flatbuffers")
    x = 3 * random(4, 32)
    # Only a quantized layer clips its input to the range.
    np.testing.assert_allclose(ours.run(None, {"x": x})[0], x.clip(-1, 1) @ random(32, 32), atol=0.3)


@pytest.mark.parametrize("embeds", ["0", "1"])
def test_a_context_model_loads_with_no_build(embeds, capfd):
    path = model(AROUND_STRINGS, w=WEIGHT)
    Path("out").mkdir()
    session(path, {"ep.context_enable": "1", "ep.context_file_path": "out/m.onnx", "ep.context_embed_mode": embeds})
    assert [node.op_type for node in onnx.load("out/m.onnx").graph.node].count("EPContext") == 2
    assert len(list(Path("out").glob("*.engine"))) == (0 if embeds == "1" else 2)
    capfd.readouterr()
    agree(session(Path("out").rename("moved") / "m.onnx"), path, x=WEIGHT[:3])
    assert not re.search("Building an engine|cached plan", capfd.readouterr().err)


def test_a_context_model_reads_no_file_outside_its_folder():
    attributes = f'ep_cache_context = "../x.engine", embed_mode = 0, source = "{NAME}"'
    graph = f"g(float[2] x) => (float[2] y) {{ y = com.microsoft.EPContext<{attributes}>(x) }}"
    proto = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18, "com.microsoft": 1]> {graph}')
    onnx.save(proto, "context.onnx")
    with pytest.raises(Exception, match="outside the model's folder"):
        session("context.onnx")


def test_threads_share_a_session():
    ours = session(MODEL, cpu_threads=1)
    assert ours.get_providers()[0] == NAME
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda turn: agree(ours, MODEL, image=IMAGES[: 1 + turn % 4]), range(64)))


def test_the_c_library_is_the_provider_too():
    program = f"""
import numpy, onnxruntime
onnxruntime.register_execution_provider_library("ours", {str(BUILD / "libtensorkiln.so")!r})
options = onnxruntime.SessionOptions()
options.add_provider_for_devices([d for d in onnxruntime.get_ep_devices() if d.ep_name == {NAME!r}], {{}})
options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
session = onnxruntime.InferenceSession({str(MODEL)!r}, options)
print(session.run(None, {{"image": numpy.load({str(MODEL.with_name("images.npy"))!r})}})[0].argmax(1))"""
    assert "[0 1 2 3]" in execute(sys.executable, "-c", program).stdout
