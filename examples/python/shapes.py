"""Builds the example classifier, and names the four drawings that come with it."""

from pathlib import Path

import numpy as np

import tensorkiln

CLASSES = ("circle", "square", "triangle", "cross")
FOLDER = Path(__file__).parents[1] / "shapes"

engine = tensorkiln.build(FOLDER / "shapes.onnx", fp16=True)
for scores in engine(np.load(FOLDER / "images.npy")):
    print(f"{CLASSES[scores.argmax()]} {scores.max():.1%}")
