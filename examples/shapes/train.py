"""Trains the example classifier on drawings that it generates, and writes shapes.onnx and images.npy.

Needs: pip install torch onnx numpy
"""

from pathlib import Path

import numpy as np
import torch
from torch import nn

CLASSES = ("circle", "square", "triangle", "cross")
SIDE = 28


def draw(labels: torch.Tensor) -> torch.Tensor:
    """One noisy image for each label, with a random place, size and turn."""
    count = len(labels)

    def uniform(low: float, high: float) -> torch.Tensor:
        return torch.empty(count, 1, 1).uniform_(low, high)

    axis = torch.linspace(-1, 1, SIDE)
    dx, dy = axis[None, None, :] - uniform(-0.25, 0.25), axis[None, :, None] - uniform(-0.25, 0.25)
    angle, radius = uniform(0, 2 * torch.pi), uniform(0.45, 0.7)
    x, y = (dx * angle.cos() + dy * angle.sin()) / radius, (dy * angle.cos() - dx * angle.sin()) / radius
    far, near = torch.maximum(x.abs(), y.abs()), torch.minimum(x.abs(), y.abs())
    # Each figure is where its measure is below 1.
    measures = [x.hypot(y), far * 1.3, torch.maximum(-2 * y, y + 3**0.5 * x.abs()), torch.maximum(far, near * 3.5)]
    measure = torch.stack(measures)[labels, torch.arange(count)]
    return (torch.sigmoid((1 - measure) * 20) + 0.1 * torch.randn(count, SIDE, SIDE)).unsqueeze(1)


def block(inputs: int, outputs: int, stride: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())


def main() -> None:
    torch.manual_seed(0)
    body = [block(1, 8, 1), nn.MaxPool2d(2), block(8, 16, 2), block(16, 32, 1)]
    model = nn.Sequential(*body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, len(CLASSES)))
    steps = 800
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=steps)
    for _ in range(steps):
        labels = torch.randint(len(CLASSES), (64,))
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(draw(labels)), labels).backward()
        optimizer.step()
        schedule.step()

    classifier = model.append(nn.Softmax(1)).eval()
    labels = torch.randint(len(CLASSES), (2000,))
    print(f"accuracy on new drawings: {(classifier(draw(labels)).argmax(1) == labels).float().mean():.1%}")
    folder, images = Path(__file__).parent, draw(torch.arange(len(CLASSES)))
    np.save(folder / "images.npy", images.numpy())
    torch.onnx.export(
        classifier,
        (images,),
        folder / "shapes.onnx",
        input_names=["image"],
        output_names=["probabilities"],
        dynamic_axes={"image": {0: "batch"}, "probabilities": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    main()
