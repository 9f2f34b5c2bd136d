"""How often a trained ViT-B/16 in FP8 gives FP32's top class, on crops of photographs.

It downloads google/vit-base-patch16-224. The photographs come with scikit-image and scikit-learn. Where there is no
GPU with FP8, the same roundings are computed in wider floats.
"""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

import numpy as np
import skimage.data
import torch
from PIL import Image
from sklearn.datasets import load_sample_images
from speed import HERE, output_of
from transformers import ViTForImageClassification

BATCH = 8
SIDE = 224


def photographs() -> list[Image.Image]:
    data = skimage.data
    arrays = [data.astronaut(), data.chelsea(), data.coffee(), data.rocket(), data.camera()]
    arrays += [data.stereo_motorcycle()[0], *load_sample_images().images]
    return [Image.fromarray(array).convert("RGB") for array in arrays]


def crops(count: int, seed: int) -> np.ndarray:
    """Squares of at least half of a photograph's shorter side, scaled as the model was trained."""
    chance = np.random.default_rng(seed)
    photos = photographs()
    found = []
    for number in range(count):
        photo = photos[number % len(photos)]
        side = int(min(photo.size) * chance.uniform(0.5, 1))
        left, top = (int(chance.integers(size - side + 1)) for size in photo.size)
        found.append(photo.resize((SIDE, SIDE), Image.Resampling.BILINEAR, (left, top, left + side, top + side)))
    return np.array(found, np.float32).transpose(0, 3, 1, 2) / 127.5 - 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=1024, help="of the crops that are scored")
    parser.add_argument("--command", type=Path, default=HERE.parent / "target/release/tensorkiln")
    args, build_flags = parser.parse_known_args()
    vit = ViTForImageClassification.from_pretrained("google/vit-base-patch16-224").eval()
    images = np.ascontiguousarray(crops(args.count, 1))
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        model, engine, samples, given, made = (Path(scratch, name) for name in ("m.onnx", "m", "c", "x.npy", "y.npy"))
        example = (torch.zeros(1, 3, SIDE, SIDE),)
        torch.onnx.export(vit, example, str(model), input_names=["x"], dynamic_axes={"x": [0]}, dynamo=False)
        samples.mkdir()
        for number, batch in enumerate(np.split(crops(4 * BATCH, 0), 4)):
            np.save(samples / f"{number}.npy", np.ascontiguousarray(batch))
        # At level 0 nothing is timed, so no layer goes back to floats for its speed.
        flags = ["--fp8", "--fp16", f"--calibData={samples}", "--builderOptimizationLevel=0", "--skipInference"]
        output_of(args.command, f"--onnx={model}", f"--saveEngine={engine}", *flags, *build_flags)
        np.save(given, images)
        output_of(args.command, "run", engine, f"--inputs={given}", f"--outputs={made}")
        logits = np.load(made)
        expected = torch.cat([vit(batch)[0] for batch in torch.from_numpy(images).split(BATCH)]).numpy()
    same = logits.argmax(1) == expected.argmax(1)
    error = np.linalg.norm(logits - expected) / np.linalg.norm(expected)
    print(f"the same top class for {same.sum()} of {len(same)} crops ({same.mean():.1%}); relative error {error:.3f}")
    runner_up, top = np.sort(expected[~same])[:, -2:].T
    print(f"where it differs, FP32's two best logits are apart by {np.sort(top - runner_up).round(2)}")


if __name__ == "__main__":
    main()
