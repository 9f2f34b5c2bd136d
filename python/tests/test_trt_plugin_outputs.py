"""Plugins whose outputs depend on data or on a shape input, or are inputs changed in place."""

import ctypes

import numpy as np
import pytest
from conftest import model, random

import tensorkiln
import tensorkiln.trt as trt

X = random(3, 4)


def view(address, dims, dtype=np.float32):
    count = int(np.prod(tuple(dims)))
    memory = (ctypes.c_char * (count * np.dtype(dtype).itemsize)).from_address(address)
    return np.frombuffer(memory, dtype).reshape(tuple(dims))


class Base(trt.IPluginV3, trt.IPluginV3OneCore, trt.IPluginV3OneBuildV2, trt.IPluginV3OneRuntime):
    plugin_version, num_outputs = "1", 1

    def __init_subclass__(cls):
        creator = trt.IPluginCreatorV3One()
        creator.name = cls.plugin_name = cls.__name__
        creator.plugin_version, creator.create_plugin = "1", lambda *_: cls()
        trt.get_plugin_registry().register_creator(creator)

    def get_output_data_types(self, input_types):
        return input_types

    def get_output_shapes(self, inputs, shape_inputs, builder):
        return inputs

    def supports_format_combination(self, pos, in_out, num_inputs):
        return True

    def attach_to_context(self, context):
        return self.clone()


class Positives(Base):
    """The positive elements, and below them their doubles."""

    num_outputs, count_type, excess = 2, trt.int32, 0

    def get_output_data_types(self, input_types):
        return [trt.float32, self.count_type]

    def get_output_shapes(self, inputs, shape_inputs, builder):
        most = builder.operation(trt.DimensionOperation.PROD, *inputs[0])
        count = builder.declare_size_tensor(1, most, most)
        assert count.is_size_tensor() and not most.is_size_tensor()
        return [trt.DimsExprs([builder.constant(2), count]), trt.DimsExprs(0)]

    def enqueue(self, input_desc, output_desc, inputs, outputs, workspace, stream):
        x = view(inputs[0], input_desc[0].dims)
        assert output_desc[0].dims == (2, x.size)
        kept = x[x > 0]
        view(outputs[0], (2, kept.size))[...] = kept, 2 * kept
        view(outputs[1], (), np.int32)[...] = kept.size + self.excess


class Resize(Base):
    def get_output_shapes(self, inputs, shape_inputs, builder):
        assert len(inputs) == 1
        return shape_inputs

    def enqueue(self, input_desc, output_desc, inputs, outputs, workspace, stream):
        shape = tuple(output_desc[0].dims)
        view(outputs[0], shape)[...] = np.resize(view(inputs[0], input_desc[0].dims), shape)


class MarkFirstRow(Base):
    def get_aliased_input(self, output_index):
        return 0

    def enqueue(self, input_desc, output_desc, inputs, outputs, workspace, stream):
        assert inputs[0] == outputs[0]
        view(inputs[0], input_desc[0].dims)[0] += 10


MARKED = X + np.float32([[10], [0], [0]])


def build(graph, **weights):
    return tensorkiln.load(bytes(tensorkiln.build(model(graph, **weights))))


def by_hand(add_layers, shape=X.shape):
    builder = trt.Builder(trt.Logger())
    network = builder.create_network(1)
    for output in add_layers(network, network.add_input("x", trt.float32, shape)):
        network.mark_output(output)
    return builder.build_serialized_network(network, builder.create_builder_config())


def test_a_size_tensor_sizes_an_output_and_the_layers_after_it():
    engine = build("g (float[N,4] x) => (float[2,K] y, int32 n) { a, n = custom.Positives(x) y = Neg(a) }")
    for x in (X, X[:1], -abs(X), abs(X)):
        y, count = engine(x)
        np.testing.assert_array_equal(y, [-x[x > 0], -2 * x[x > 0]])
        assert count == (x > 0).sum()


def test_a_size_tensor_is_checked(monkeypatch):
    graph = "g (float[N,4] x) => (float[2,K] y) { y, n = custom.Positives(x) }"
    monkeypatch.setattr(Positives, "excess", 1)
    with pytest.raises(tensorkiln.Error, match="over its upper bound"):
        build(graph)(abs(X))
    monkeypatch.setattr(Positives, "count_type", trt.float32)
    with pytest.raises(tensorkiln.Error, match="must be an INT32 or INT64 with no axes"):
        build(graph)


def test_a_nodes_shape_input():
    graph = """g (int64[2] shape, float[3,4] x) => (float[H,W] y) {
        y = custom.Resize<tensorrt_plugin_shape_input_indices=[0]>(shape, x)
    }"""
    engine = build(graph)
    for shape in ((5, 3), (1, 2)):
        np.testing.assert_array_equal(engine(np.int64(shape), X), np.resize(X, shape))
    with pytest.raises(tensorkiln.Error, match="negative size"):
        engine(np.int64([-1, 2]), X)
    with pytest.raises(tensorkiln.Error, match="has 2, but there are 2 inputs"):
        build(graph.replace("=[0]", "=[2]"))
    with pytest.raises(tensorkiln.Error, match="must be an INT32 or INT64 scalar or vector"):
        build(graph.replace("=[0]", "=[-1]"))


def test_a_shape_input_by_hand_is_known_before_the_run():
    def add_layers(network, x):
        y = network.add_plugin_v3([x], [network.add_input("shape", trt.int32, (2,))], Resize()).get_output(0)
        y.name = "y"
        return [y]

    engine = trt.Runtime(trt.Logger()).deserialize_cuda_engine(by_hand(add_layers))
    assert engine.is_shape_inference_io("shape")
    context, shape, y = engine.create_execution_context(), np.int32([2, 7]), np.empty((2, 7), np.float32)
    for name, array in {"x": X, "shape": shape, "y": y}.items():
        context.set_tensor_address(name, array.ctypes.data)
    assert context.get_tensor_shape("y") == (2, 7) and context.execute_async_v3(0)
    np.testing.assert_array_equal(y, np.resize(X, (2, 7)))


def test_an_aliased_output_starts_as_its_input_and_spares_other_readers():
    engine = build("g (float[N,4] x) => (float[N,4] y, float[N,4] z) { y = custom.MarkFirstRow(x) z = Sub(y, x) }")
    x = X.copy()
    y, z = engine(x)
    assert (y == MARKED).all() and (z == MARKED - X).all() and (x == X).all()


def test_an_aliased_output_must_be_like_its_input(monkeypatch):
    monkeypatch.setattr(MarkFirstRow, "get_output_shapes", lambda _, inputs, *others: [inputs[0][::-1]])
    with pytest.raises(tensorkiln.Error, match="aliases input 0, but their shapes differ"):
        build("g (float[3,4] x) => (float[4,3] y) { y = custom.MarkFirstRow(x) }")


def test_decorated_functions_alias_and_declare_sizes():
    Desc = trt.plugin.TensorDesc

    @trt.plugin.register("outputs::Double")
    def describe_double(x: trt.plugin.TensorDesc) -> trt.plugin.TensorDesc:
        return x.aliased()

    @trt.plugin.impl("outputs::Double")
    def double(x, outputs, stream):
        view(x.data_ptr, x.shape)[...] *= 2

    @trt.plugin.register("outputs::Large")
    def describe_large(x: trt.plugin.TensorDesc) -> tuple[Desc, Desc]:
        count = trt.plugin.size_tensor(1, x.shape_expr.numel())
        count.dtype = trt.int64
        return count, trt.plugin.from_shape_expr((count.expr(),), x.dtype)

    @trt.plugin.impl("outputs::Large")
    def large(x, outputs, stream):
        values = view(x.data_ptr, x.shape)
        kept = values[values > 1]
        view(outputs[0].data_ptr, (), np.int64)[...] = kept.size
        view(outputs[1].data_ptr, kept.shape)[...] = kept

    def add_layers(network, x):
        doubled = network.add_plugin(trt.plugin.op.outputs.Double(x)).get_output(0)
        return [network.add_plugin(trt.plugin.op.outputs.Large(doubled)).get_output(1)]

    np.testing.assert_array_equal(tensorkiln.load(by_hand(add_layers, (-1, 4)))(X), 2 * X[X > 0.5])


def test_a_plugin_that_is_only_compiled_ahead_of_time_fails_by_name():
    @trt.plugin.register("outputs::Early")
    def describe(x: trt.plugin.TensorDesc) -> trt.plugin.TensorDesc:
        return x.like()

    @trt.plugin.aot_impl("outputs::Early")
    def precompile(x, outputs, tactic) -> tuple[str, str, trt.plugin.KernelLaunchParams, trt.plugin.SymExprs]:
        pytest.fail("it is never called")

    with pytest.raises(tensorkiln.UnsupportedError, match="ahead of time"):
        by_hand(lambda network, x: [network.add_plugin(trt.plugin.op.outputs.Early(x))])


def test_a_plugin_of_the_quick_interfaces():
    class Quick(trt.IPluginV3, trt.IPluginV3QuickCore, trt.IPluginV3QuickBuild, trt.IPluginV3QuickRuntime):
        plugin_name, plugin_version = "Quick", "1"

        def get_num_outputs(self):
            return 1

        def get_output_data_types(self, input_types, ranks):
            assert ranks == [2]
            return input_types

        def get_output_shapes(self, inputs, shape_inputs, builder):
            return inputs

        def get_supported_format_combinations(self, in_out, num_inputs):
            return [trt.PluginTensorDesc(type=dtype) for dtype in (trt.float16, trt.int32, trt.float32, trt.float32)]

        def get_valid_tactics(self):
            return [5]

        def set_tactic(self, tactic):
            self.tactic = tactic

        def enqueue(self, input_desc, output_desc, inputs, outputs, in_strides, out_strides, stream):
            assert in_strides == out_strides == [(4, 1)]
            view(outputs[0], output_desc[0].dims)[...] = view(inputs[0], input_desc[0].dims) * self.tactic

    class Creator(trt.IPluginCreatorV3Quick):
        name, plugin_version, plugin_namespace = "Quick", "1", "space"

        def create_plugin(self, name, namespace, fields, phase, request):
            assert (name, namespace, request) == ("Quick", "space", trt.QuickPluginCreationRequest.PREFER_JIT)
            return Quick()

    trt.get_plugin_registry().register_creator(Creator())
    engine = by_hand(lambda network, x: [network.add_plugin(lambda request: ([x], [], Quick())).get_output(0)])
    assert (tensorkiln.load(engine)(X) == 5 * X).all()
    # It takes no two FP16 tensors, so they are converted.
    halves = X.astype(np.float16)
    y = build("g (float16[3,4] x) => (float16[3,4] y) { y = custom.Quick(x) }")(halves)
    assert (y == (5 * halves.astype(np.float32)).astype(np.float16)).all()
