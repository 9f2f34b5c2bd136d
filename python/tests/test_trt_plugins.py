"""Plugins written for TensorRT's Python classes. Each repeats its input's rows."""

import ctypes

import numpy as np
import pytest
from conftest import model, random
from numpy.typing import NDArray

import tensorkiln
import tensorkiln.trt as trt

X = random(3, 2)


def view(address, dims):
    return np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(ctypes.c_float)), tuple(dims))


def repeated(shape, times, builder):
    shape, op = trt.DimsExprs(shape), trt.DimensionOperation
    rows = builder.operation(op.PROD, shape[0], builder.constant(2 * times))
    shape[0] = builder.operation(op.MAX, builder.operation(op.CEIL_DIV, rows, builder.constant(2)), builder.constant(1))
    return shape


class Second(trt.IPluginV2DynamicExt):
    def __init__(self, times):
        trt.IPluginV2DynamicExt.__init__(self)
        self.plugin_type, self.plugin_version, self.num_outputs, self.times = "Second", "1", 1, times

    def get_output_datatype(self, index, input_types):
        return input_types[0]

    def get_output_dimensions(self, output_index, inputs, expr_builder):
        return repeated(inputs[0], self.times, expr_builder)

    def supports_format_combination(self, pos, in_out, num_inputs):
        return in_out[pos].type == trt.float32 and in_out[pos].format == trt.TensorFormat.LINEAR

    def get_workspace_size(self, input_desc, output_desc):
        return 4 * trt.volume(output_desc[0].dims)

    def serialize(self):
        return str(self.times)

    def enqueue(self, input_desc, output_desc, inputs, outputs, workspace, stream):
        scratch = view(workspace, output_desc[0].dims)
        scratch[...] = view(inputs[0], input_desc[0].dims).repeat(self.times, 0)
        view(outputs[0], output_desc[0].dims)[...] = scratch


class Mixed(Second):
    """Copies its second input, which must be FP16, while its first must be FP32."""

    def get_output_datatype(self, index, input_types):
        return input_types[1]

    def supports_format_combination(self, pos, in_out, num_inputs):
        return in_out[pos].type == (trt.float16 if pos else trt.float32)

    def enqueue(self, input_desc, output_desc, inputs, outputs, workspace, stream):
        ctypes.memmove(outputs[0], inputs[1], 2 * trt.volume(output_desc[0].dims))


class Third(trt.IPluginV3, trt.IPluginV3OneCore, trt.IPluginV3OneBuild, trt.IPluginV3OneRuntime):
    def __init__(self, times):
        self.plugin_name, self.plugin_version, self.num_outputs, self.times = "Third", "1", 1, times

    def get_output_data_types(self, input_types):
        return input_types

    def get_output_shapes(self, inputs, shape_inputs, expr_builder):
        return [repeated(inputs[0], self.times, expr_builder)]

    def supports_format_combination(self, pos, in_out, num_inputs):
        return in_out[pos].desc.type == trt.float32

    def get_valid_tactics(self):
        return [7]

    def set_tactic(self, tactic):
        self.tactic = tactic

    def attach_to_context(self, context):
        return self.clone()

    def get_fields_to_serialize(self):
        return trt.PluginFieldCollection([trt.PluginField("times", np.array(self.times), trt.PluginFieldType.INT32)])

    def enqueue(self, input_desc, output_desc, inputs, outputs, workspace, stream):
        assert self.tactic == 7
        view(outputs[0], output_desc[0].dims)[...] = view(inputs[0], input_desc[0].dims).repeat(self.times, 0)


class SecondCreator(trt.IPluginCreator):
    name, plugin_version = "Second", "1"
    field_names = trt.PluginFieldCollection([trt.PluginField("times", np.array([]), trt.PluginFieldType.INT32)])

    def create_plugin(self, name, fields):
        assert fields[0].data.dtype == np.int32
        return Second(int(fields[0].data[0]))

    def deserialize_plugin(self, name, data):
        return Second(int(data.decode()))


class ThirdCreator(trt.IPluginCreatorV3One):
    name, plugin_version, field_names = "Third", "1", SecondCreator.field_names

    def create_plugin(self, name, fields, phase):
        return Third(int(fields[0].data[0]))


@pytest.fixture(scope="module")
def registry():
    registry = trt.get_plugin_registry()
    assert registry.register_creator(SecondCreator(), "") and registry.register_creator(ThirdCreator(), "")
    return registry


def test_they_serve_onnx_nodes(registry):
    graph = (
        'g (float[N,2] x) => (float[M,2] y) { a = custom.Second<a="first", times=2>(x) y = custom.Third<times=3>(a) }'
    )
    engine = tensorkiln.load(bytes(tensorkiln.build(model(graph))))
    assert all((engine(x) == x.repeat(6, 0)).all() for x in (X, X[:1]))
    with pytest.raises(tensorkiln.Error, match="does not take row-major tensors of the network's types"):
        tensorkiln.build(model(graph.replace("float", "int32")))


def test_floats_are_converted_for_a_plugin_that_refuses_them(registry):
    class MixedCreator(SecondCreator):
        name = "Mixed"
        create_plugin = deserialize_plugin = staticmethod(lambda *_: Mixed(1))

    assert registry.register_creator(MixedCreator(), "")
    path = model("g (float[3,2] a, float[3,2] b) => (float[3,2] y) { c = custom.Mixed(a, b) y = Add(c, a) }")
    assert (tensorkiln.build(path, fp16=True)(X, -X) == X - X.astype(np.float16)).all()
    with pytest.raises(tensorkiln.UnsupportedError, match="if it needs FP16, permit that"):
        tensorkiln.build(path)
    path = model("g (float16[3,2] x) => (float16[6,2] y) { y = custom.Second<times=2>(x) }")
    doubled = tensorkiln.build(path)(halves := X.astype(np.float16))
    assert doubled.dtype == np.float16 and (doubled == halves.repeat(2, 0)).all()


def test_they_are_added_by_hand(registry):
    fields = trt.PluginFieldCollection([trt.PluginField("times", np.int32([2]), trt.PluginFieldType.INT32)])
    builder = trt.Builder(trt.Logger())
    network = builder.create_network()
    x = network.add_input("x", trt.float32, X.shape)
    x = network.add_plugin_v2([x], registry.get_plugin_creator("Second", "1").create_plugin("a", fields)).get_output(0)
    third = registry.get_creator("Third", "1").create_plugin("b", fields, trt.TensorRTPhase.BUILD)
    network.mark_output(y := network.add_plugin_v3([x], [], third).get_output(0))
    assert y.shape == (12, 2)
    engine = tensorkiln.load(builder.build_serialized_network(network, builder.create_builder_config()))
    assert (engine(X) == X.repeat(4, 0)).all()


def test_a_missing_creator_is_named(registry, capsys):
    assert registry.get_plugin_creator("Absent", "1") is None
    assert "'Absent'" in capsys.readouterr().out


def test_a_plugin_of_decorated_functions():
    @trt.plugin.register("example::Stack")
    def describe(x: trt.plugin.TensorDesc, factors: NDArray[np.float32]) -> trt.plugin.TensorDesc:
        return trt.plugin.from_shape_expr((x.shape_expr[0] * len(factors), x.shape_expr[1]), x.dtype)

    @trt.plugin.autotune("example::Stack")
    def tune(x, outputs):
        return [trt.plugin.AutoTuneCombination("FP32|FP16, FP32|FP16", "LINEAR", [7, 8])]

    @trt.plugin.impl("example::Stack")
    def compute(x, factors, outputs, stream, tactic):
        rows = view(x.data_ptr, x.shape)
        view(outputs[0].data_ptr, outputs[0].shape)[...] = np.concatenate([rows * f + tactic for f in factors])

    builder = trt.Builder(trt.Logger())
    network = builder.create_network(1)
    x = network.add_input("x", trt.float32, (-1, 2))
    network.mark_output(network.add_plugin(trt.plugin.op.example.Stack(x, factors=np.float32([2, 3]))).get_output(0))
    engine = tensorkiln.load(builder.build_serialized_network(network, builder.create_builder_config()))
    np.testing.assert_allclose(engine(X), np.concatenate([X * 2, X * 3]) + 7)
