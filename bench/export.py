"""Writes the benchmark models to DIR/NAME.onnx, with inputs and ONNX Runtime's outputs in DIR/NAME.bN."""

from __future__ import annotations

import argparse
import io
from pathlib import Path

import onnx
import onnxruntime
import torch
from calibrate import Calibrator
from models import MODELS, Spec
from samples import sample_inputs

DYNAMO_SUFFIX = "_dynamo"
DYNAMO_OPSET = 20
NAMES = [*MODELS, "bert_base" + DYNAMO_SUFFIX, "vit_b16" + DYNAMO_SUFFIX]
#: See `Calibrator`. Global pooling averages the input away, and fixed anchors dominate
#: YOLO's output, so those models get more.
CENTRING = {
    "resnet50": 0.8,
    "resnet152": 0.7,
    "mobilenet_v2": 0.8,
    "yolov8n": 0.7,
    "bert_base": 0.1,
}
DEFAULT_CENTRING = 0.2


def export_torchscript(spec: Spec) -> onnx.ModelProto:
    buffer = io.BytesIO()
    torch.onnx.export(
        spec.build(),
        spec.inputs(2),
        buffer,
        input_names=spec.input_names,
        output_names=spec.output_names,
        dynamic_axes=spec.dynamic_axes,
        opset_version=spec.opset,
        dynamo=False,
    )
    return onnx.load_from_string(buffer.getvalue())


def export_dynamo(spec: Spec) -> onnx.ModelProto:
    program = torch.onnx.export(
        spec.build(),
        spec.inputs(2),  # torch.export specialises axes of size 1.
        input_names=spec.input_names,
        output_names=spec.output_names,
        dynamic_shapes=tuple(spec.dynamic_axes[name] for name in spec.input_names),
        opset_version=DYNAMO_OPSET,
        dynamo=True,
        verbose=False,
    )
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # Stack traces: large, and full of local paths.
    return model


def export(name: str) -> onnx.ModelProto:
    spec = MODELS[name.removesuffix(DYNAMO_SUFFIX)]
    return export_dynamo(spec) if name.endswith(DYNAMO_SUFFIX) else export_torchscript(spec)


def write_samples(model: onnx.ModelProto, path: Path, batch: int) -> None:
    inputs = sample_inputs(model, batch)
    results = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, inputs)
    outputs = {output.name: result for output, result in zip(model.graph.output, results, strict=True)}
    folder = path.with_suffix(f".b{batch}")
    folder.mkdir(exist_ok=True)
    for role, tensors in (("input", inputs), ("output", outputs)):
        for position, (name, value) in enumerate(tensors.items()):
            onnx.save_tensor(onnx.numpy_helper.from_array(value, name), folder / f"{role}_{position}.pb")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dir", type=Path)
    parser.add_argument("--models", nargs="+", choices=NAMES, default=list(MODELS))
    parser.add_argument("--batches", nargs="+", type=int, default=[1])
    args = parser.parse_args()
    args.dir.mkdir(parents=True, exist_ok=True)
    for name in args.models:
        model, path = export(name), args.dir / f"{name}.onnx"
        Calibrator(model, CENTRING.get(name.removesuffix(DYNAMO_SUFFIX), DEFAULT_CENTRING)).run()
        onnx.save(model, path)
        for batch in args.batches:
            write_samples(model, path, batch)
        print(path, flush=True)


if __name__ == "__main__":
    main()
