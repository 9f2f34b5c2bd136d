"""Finds people with a YOLOv8-style detector, then their keypoints with an HRNet-style pose network.

The pose engine takes all of a photograph's people as one batch, whose size changes from call to call.
Usage: detect_then_pose.py DETECTOR.onnx POSE.onnx PHOTO        Needs: pip install pillow
"""

import sys

import numpy as np
from PIL import Image, ImageOps

import tensorkiln

SIDE, POSE_WIDTH, POSE_HEIGHT, MOST_PEOPLE = 640, 192, 256, 16
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def find_people(detector: tensorkiln.Engine, photo: Image.Image) -> list[np.ndarray]:
    """Boxes as left, top, right and bottom, in the photograph's pixels."""
    square = ImageOps.pad(photo, (SIDE, SIDE), color=(114, 114, 114), centering=(0, 0))
    # Each row is a centre, a size and the scores of the classes, of which the first is "person".
    rows = detector(np.asarray(square, np.float32).transpose(2, 0, 1)[None] / 255)[0].T
    rows = rows[np.argsort(-rows[:, 4])]
    rows = rows[(rows[:, 4] > 0.4) & (rows[:, 2:4] > 1).all(1)]
    boxes = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2]) * max(photo.size) / SIDE
    kept: list[np.ndarray] = []
    while len(boxes) and len(kept) < MOST_PEOPLE:
        kept.append(boxes[0])
        shared = (np.minimum(boxes[:, 2:], boxes[0, 2:]) - np.maximum(boxes[:, :2], boxes[0, :2])).clip(0).prod(1)
        areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
        boxes = boxes[shared < 0.5 * (areas + areas[0] - shared)]
    return kept


def main(detector_path: str, pose_path: str, photo_path: str) -> None:
    photo = ImageOps.exif_transpose(Image.open(photo_path)).convert("RGB")
    boxes = find_people(tensorkiln.build(detector_path, fp16=True), photo)
    if not boxes:
        sys.exit("nobody was found")
    crops = [
        photo.transform((POSE_WIDTH, POSE_HEIGHT), Image.Transform.EXTENT, tuple(box), Image.Resampling.BILINEAR)
        for box in boxes
    ]
    batch = (np.stack(crops).astype(np.float32) / 255 - MEAN) / DEVIATION
    for box, heatmaps in zip(boxes, tensorkiln.build(pose_path, fp16=True)(batch.transpose(0, 3, 1, 2)), strict=True):
        rows, columns = np.unravel_index(heatmaps.reshape(len(heatmaps), -1).argmax(1), heatmaps.shape[1:])
        shares = np.stack([(columns + 0.5) / heatmaps.shape[2], (rows + 0.5) / heatmaps.shape[1]], 1)
        print(
            "person at",
            box.astype(int).tolist(),
            "keypoints",
            (box[:2] + shares * (box[2:] - box[:2])).astype(int).tolist(),
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
