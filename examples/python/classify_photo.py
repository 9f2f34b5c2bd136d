"""Names what a photograph shows, with any ImageNet classifier that takes 224x224 images.

Usage: classify_photo.py MODEL.onnx PHOTO [LABELS.txt]        Needs: pip install pillow
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import tensorkiln

MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def main(model: str, photo: str, labels: str | None = None) -> None:
    engine = tensorkiln.build(model, fp16=True)
    upright = ImageOps.exif_transpose(Image.open(photo)).convert("RGB")
    pixels = np.asarray(ImageOps.fit(upright, (256, 256)).crop((16, 16, 240, 240)), np.float32) / 255
    scores = engine(((pixels - MEAN) / DEVIATION).transpose(2, 0, 1)[None]).ravel()
    names = Path(labels).read_text().splitlines() if labels else [f"class {k}" for k in range(len(scores))]
    for best in np.argsort(-scores)[:5]:
        print(f"{scores[best]:8.3f}  {names[best]}")


if __name__ == "__main__":
    main(*sys.argv[1:])
