"""Takes an ExportedProgram to ONNX in memory. Weights stay in their tensors, outside the model's bytes."""

from __future__ import annotations

import logging
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import onnx_ir
import torch
from torch import Tensor
from torch.export import ExportedProgram

from .. import _native
from .._calls import as_array
from .._common import Config, host_array
from .._engine import read_onnx

#: The first with attention as one node.
OPSET = 23
_PRODUCTS = frozenset(["Attention", "Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul"])


def operators_in(text: str) -> list[str]:
    """The names of the PyTorch operators that a message mentions, such as "add" for aten.add.Tensor."""
    return re.findall(r"\b(?:aten|prims)(?:\.|::)(\w+)", text)


@contextmanager
def _as_unsupported() -> Iterator[None]:
    try:
        yield
    except torch.onnx.OnnxExporterError as error:
        causes: list[BaseException] = [error]
        while causes[-1].__cause__ is not None:
            causes.append(causes[-1].__cause__)
        # The outermost message is general advice. The next names the node, and the last says what is wrong with it.
        names = [name for cause in causes[1:] for name in operators_in(str(cause))]
        subject = f"aten.{names[0]}" if names else "this"
        reason = str(causes[-1]).partition("\n")[0]
        raise _native.UnsupportedError(f"unsupported: PyTorch cannot export {subject} to ONNX: {reason}") from error


@contextmanager
def _without_torchvision_warnings() -> Iterator[None]:
    """Each export would otherwise say four times that torchvision is not installed."""

    def is_news(record: logging.LogRecord) -> bool:
        return "torchvision is not installed" not in record.getMessage()

    registry_logger = logging.getLogger("torch.onnx._internal.exporter._registration")
    registry_logger.addFilter(is_news)
    try:
        yield
    finally:
        registry_logger.removeFilter(is_news)


def _check_is_pure(program: ExportedProgram) -> None:
    signature = program.graph_signature
    changed = {**signature.user_inputs_to_mutate, **signature.buffers_to_mutate, **signature.parameters_to_mutate}
    for node in program.graph.nodes:
        if node.name in changed:
            writer = node.args[0] if node.name.startswith("getitem") else node
            advice = "an engine cannot; is the module in training mode?"
            raise _native.UnsupportedError(
                f"unsupported: {writer.target} writes to {changed[node.name]}, which {advice}"
            )


def _source(node: Any) -> str:
    """The PyTorch operator that an ONNX node came from."""
    names = operators_in(node.metadata_props.get("pkg.torch.onnx.fx_node", ""))
    return f"aten.{names[0]}" if names else str(node.op_type)


def _cast_mixed_results(graph: Any) -> None:
    """PyTorch lets a norm have FP32 weights and a 16-bit input and result. The importer would give the wider type."""
    for node in list(graph):
        types = {value.dtype for value in node.inputs if value is not None and value.dtype is not None}
        result = node.outputs[0]
        if len([dtype for dtype in types if dtype.is_floating_point()]) > 1 and result.dtype is not None:
            cast = onnx_ir.node("Cast", [None], {"to": int(result.dtype)}, name=f"{node.name} cast")
            narrow = cast.outputs[0]
            narrow.type = result.type
            narrow.name = result.name
            result.name = f"{narrow.name} (wide)"
            onnx_ir.convenience.replace_all_uses_with(result, narrow, replace_graph_outputs=True)
            cast.replace_input_with(0, result)
            graph.insert_after(node, cast)


def to_onnx(program: ExportedProgram, refused_ops: Collection[str] = (), **names: Sequence[str]) -> Any:
    """An `onnx_ir.Model`. It must hold none of `refused_ops`. `names` are the exporter's input and output names."""
    with _as_unsupported(), _without_torchvision_warnings():
        # The exporter's optimizer copies the weights, and does nothing that our passes do not.
        exported = torch.onnx.export(program, opset_version=OPSET, optimize=False, verbose=False, **names)
    _check_is_pure(exported.exported_program)
    for node in exported.model.graph.all_nodes():
        if node.op_type in refused_ops:
            raise _native.UnsupportedError(f"unsupported: {_source(node)} draws random numbers")
        # With this, the builder's messages and the layer table say which operator is meant.
        node.name = f"{node.name.removeprefix('node_')} [{_source(node)}]"
        node.metadata_props.clear()
    _cast_mixed_results(exported.model.graph)
    return exported.model


def take_weights(model: Any) -> dict[str, Tensor]:
    """Makes the initializers that are PyTorch's tensors inputs of the model, and returns the tensors."""
    weights = {}
    for name, value in list(model.graph.initializers.items()):
        tensor = getattr(value.const_value, "raw", None)
        if isinstance(tensor, Tensor) and value not in model.graph.outputs:
            weights[name] = tensor
            model.graph.initializers.pop(name)
            value.const_value = None
            model.graph.inputs.append(value)
    return weights


def serialize(model: Any) -> bytes:
    return bytes(onnx_ir.serde.serialize_model(model).SerializeToString())


def product_type(model: Any) -> str:
    """The type of the model's convolutions and products, if they all have the same, such as "FLOAT16"."""
    operands = [node.inputs[0] for node in model.graph.all_nodes() if node.op_type in _PRODUCTS]
    types = {operand.dtype.name for operand in operands if operand.dtype is not None}
    return types.pop() if len(types) == 1 else ""


def follow_precision(config: Config, products: str) -> None:
    """A model that is 16-bit throughout gets the plan of `fp16` or `bf16`. One that mixes types keeps each."""
    config.fp16 |= products == "FLOAT16" and not config.bf16
    config.bf16 |= products == "BFLOAT16" and not config.fp16


def to_network(model: bytes, weights: Mapping[str, Tensor]) -> _native.Network:
    """The network shares the memory of each weight that is dense and on the CPU."""
    network = read_onnx(model)
    for name, weight in weights.items():
        real = torch.view_as_real(weight.resolve_conj()) if weight.is_complex() else weight
        try:
            array = host_array(as_array(real))
        except TypeError:
            raise _native.UnsupportedError(
                f"unsupported: the weight {name} of {weight.dtype}, {weight.layout}"
            ) from None
        network.freeze_input(name, array)
    return network
