"""Turns the cases of the scripts beside this one into small models that hold a peer's outputs.

A model keeps its data as unused weights named `RUN/TENSOR`. Given a folder as its argument, a script writes ONNX test
folders there instead.
"""

import json
import re
import sys
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

#: Small constants that any case may name.
VECTORS = dict(zero=[0], one=[1], two=[2], minus=[-1], far=[2**63 - 1], back=[-(2**63)], two_each=[2, 2, 2])
DOMAINS = {"com.microsoft": 1, "TRT": 1, "trt": 1, "mmdeploy": 1, "mmcv": 1, "ai.onnx.ml": 3}


@dataclass
class Case:
    text: str
    runs: list
    opset: int
    peer: object
    like: str | None
    weights: dict
    tolerance: float | None
    domains: dict


CASES = {}


def case(name, text, *runs, opset=21, peer=None, like=None, weights=None, tolerance=None, domains=None):
    """Each run gives sizes for the named axes, and values for the inputs that are not to be random.

    `weights` names the inputs that become constants, each with its value, or with None for a random one.
    The peer is ONNX Runtime on the same graph, or on the body `like`, unless `peer` is a function of the inputs.
    """
    CASES[name] = Case(text, list(runs) or [{}], opset, peer, like, weights or {}, tolerance, DOMAINS | (domains or {}))


def parsed(name, text, case):
    used = {domain: version for domain, version in case.domains.items() if f"{domain}." in text}
    domains = ", ".join(f'"{domain}" : {version}' for domain, version in {"": case.opset, **used}.items())
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{domains}]> {name} {text}")
    words = [word for word in VECTORS if re.search(rf"\b{word}\b", text)]
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.array(VECTORS[word]), word) for word in words)
    return model


def value_of(info, given, rng):
    dtype = onnx.helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type)
    shape = [given.get(dim.dim_param, dim.dim_value) for dim in info.type.tensor_type.shape.dim]
    is_float = "float" in dtype.name
    drawn = rng.normal(size=shape) if is_float else rng.integers(0, 2 if dtype.kind == "b" else 256, shape)
    chosen = given.get(info.name)
    if callable(chosen):
        chosen = chosen(drawn)
    return np.array(drawn if chosen is None else chosen, dtype)


def with_weights(model, weights):
    inputs = [info for info in model.graph.input if info.name not in weights]
    model.graph.ClearField("input")
    model.graph.input.extend(inputs)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in weights.items())
    return model


def generate(name, case):
    """The model, and the inputs and outputs of each run."""
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    model = parsed(name, case.text, case)
    order = [info.name for info in model.graph.input]
    weights = {info.name: value_of(info, case.weights, rng) for info in model.graph.input if info.name in case.weights}
    twin = with_weights(model, weights)
    if case.like:
        signature = case.text.split("{\n")[0]
        twin = with_weights(parsed(name, f"{signature} {{ {case.like} }}", case), weights)
    runs = []
    for given in case.runs:
        inputs = {info.name: value_of(info, given, rng) for info in model.graph.input}
        if case.peer:
            results = case.peer(*({**inputs, **weights}[tensor] for tensor in order))
        else:
            results = onnxruntime.InferenceSession(twin.SerializeToString()).run(None, inputs)
        runs.append((inputs, dict(zip((output.name for output in model.graph.output), results, strict=True))))
    return model, runs


def write_folder(folder, model, runs, tolerance):
    for number, run in enumerate(runs):
        data = folder / f"test_data_set_{number}"
        data.mkdir(parents=True, exist_ok=True)
        for role, tensors in zip(["input", "output"], run, strict=True):
            for position, (name, value) in enumerate(tensors.items()):
                onnx.save_tensor(onnx.numpy_helper.from_array(np.array(value), name), data / f"{role}_{position}.pb")
    limits = dict(rel_l2=tolerance) if tolerance else dict(rtol=1e-3, atol=1e-4)
    (folder / "case.json").write_text(json.dumps(limits))
    onnx.save(model, folder / "model.onnx")


def write_model(path, model, runs, tolerance):
    for number, (inputs, outputs) in enumerate(runs):
        for name, value in {**inputs, **outputs}.items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(value), f"{number}/{name}"))
    if tolerance:
        onnx.helper.set_model_props(model, dict(tolerance=str(tolerance)))
    onnx.save(model, path)


def main():
    onnxruntime.set_default_logger_severity(3)
    for name, case in CASES.items():
        model, runs = generate(name, case)
        if len(sys.argv) > 1:
            write_folder(Path(sys.argv[1], name), model, runs, case.tolerance)
        else:
            write_model(Path(__file__).parent.parent / "models" / f"{name}.onnx", model, runs, case.tolerance)
