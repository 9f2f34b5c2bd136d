"""Writes ONNX test folders for whole models of unusual kinds, with ONNX Runtime's outputs.

Usage: architectures.py FOLDER    It needs torchvision, silero-vad and huggingface_hub.
"""

import io
import json
import sys
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
import torchvision
from huggingface_hub import hf_hub_download

RNG = np.random.default_rng(0)


def noise(*shape):
    return RNG.normal(0, 0.3, shape).astype(np.float32)


def exported(module, inputs, axes):
    file = io.BytesIO()
    names = list(inputs)
    torch.onnx.export(module, tuple(inputs.values()), file, input_names=names, dynamic_axes=axes, dynamo=False)
    return file.getvalue()


def voice_activity():
    """Silero VAD: nested branches on the sample rate and on shapes, and an LSTM."""
    path = distribution("silero-vad").locate_file("silero_vad/data/silero_vad.onnx")
    runs = [(1, 576, 16000), (3, 288, 8000)]
    return path.read_bytes(), [dict(input=noise(n, t), state=noise(2, n, 128), sr=np.array(sr)) for n, t, sr in runs]


def text_to_speech():
    """Piper's VITS: the length of the sound depends on the data. Its noise is scaled to zero."""
    path = hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    scales = np.array([0, 1, 0], np.float32)
    runs = [dict(input=RNG.integers(1, 100, (1, n)), input_lengths=np.array([n]), scales=scales) for n in (9, 14)]
    return Path(path).read_bytes(), runs


def mask_rcnn():
    """torchvision's Mask R-CNN with random weights: NMS, RoiAlign, scatter and a loop that pastes masks."""
    torch.manual_seed(0)
    backbone = torchvision.models.detection.backbone_utils.resnet_fpn_backbone(backbone_name="resnet18", weights=None)
    limits = dict(rpn_post_nms_top_n_test=20, box_detections_per_img=3)
    model = torchvision.models.detection.MaskRCNN(backbone, num_classes=3, min_size=96, max_size=128, **limits).eval()
    onnx_model = exported(model, dict(images=[torch.rand(3, 80, 100)]), dict(images={1: "height", 2: "width"}))
    return onnx_model, [dict(images=RNG.random((3, *size), np.float32)) for size in [(80, 100), (110, 70)]]


def main():
    for make in [voice_activity, text_to_speech, mask_rcnn]:
        (model, runs), folder = make(), Path(sys.argv[1], make.__name__)
        session = onnxruntime.InferenceSession(model)
        for run, inputs in enumerate(runs):
            (data := folder / f"test_data_set_{run}").mkdir(parents=True, exist_ok=True)
            outputs = zip((output.name for output in session.get_outputs()), session.run(None, inputs), strict=True)
            for role, values in [("input", inputs.items()), ("output", outputs)]:
                for position, (name, value) in enumerate(values):
                    onnx.save_tensor(onnx.numpy_helper.from_array(value, name), data / f"{role}_{position}.pb")
        (folder / "model.onnx").write_bytes(model)
        (folder / "case.json").write_text(json.dumps({"rel_l2": 1e-3}))


if __name__ == "__main__":
    main()
