"""Writes weights and an input for `caffe/deploy.prototxt`, and the outputs of OpenCV 4's dnn module for them."""

import re
from pathlib import Path

import cv2
import numpy as np
import onnx

FOLDER = Path(__file__).parent.parent / "caffe"
BLOBS = {
    "conv1": [(6, 3, 3, 3), (6,)],
    "bn": [(6,), (6,), (1,)],
    "scale": [(6,), (6,)],
    "left": [(6, 3, 1, 3)],
    "slopes": [(6,)],
    "up": [(4, 2, 2, 2), (2,)],
    "fc": [(5, 12 * 3 * 3), (5,)],
}


def varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number // 128)


def field(tag, payload):
    return varint(tag << 3 | 2) + varint(len(payload)) + payload


def main():
    rng, deploy = np.random.default_rng(0), (FOLDER / "deploy.prototxt").read_text()
    model = b""
    for name, shapes in BLOBS.items():
        layer = field(1, name.encode()) + field(2, re.search(rf'name: "{name}" type: "(\w+)"', deploy)[1].encode())
        for shape in shapes:
            values = rng.uniform(0.5, 2, shape) if name == "bn" else rng.normal(0, 0.4, shape)
            layer += field(
                7, field(7, field(1, b"".join(map(varint, shape)))) + field(5, values.astype("<f4").tobytes())
            )
        model += field(100, layer)
    (FOLDER / "weights.caffemodel").write_bytes(model)
    net = cv2.dnn.readNetFromCaffe(str(FOLDER / "deploy.prototxt"), str(FOLDER / "weights.caffemodel"))
    image = rng.normal(size=(2, 3, 12, 11)).astype(np.float32)
    net.setInput(image)
    for name, value in [("data", image), *zip(["rest", "prob"], net.forward(["rest", "prob"]), strict=True)]:
        onnx.save_tensor(onnx.numpy_helper.from_array(value, name), FOLDER / f"{name}.pb")


if __name__ == "__main__":
    main()
