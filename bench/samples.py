"""Seeded weights and inputs that are the same on every machine."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from statistics import NormalDist

import numpy as np
import onnx

SEQUENCE = 128
VOCABULARY = 30522

Tensors = dict[str, np.ndarray]


def random_u16(seed: int, shape: Sequence[int]) -> np.ndarray:
    """Raw PCG64 output which, unlike NumPy's distributions, is the same in every release."""
    count = math.prod(shape)
    raw = np.random.PCG64(seed).random_raw((count + 3) // 4)
    return raw.astype("<u8", copy=False).view("<u2")[:count].reshape(tuple(shape))


@cache
def normal_quantiles() -> np.ndarray:
    inverse = NormalDist().inv_cdf
    return np.array([inverse((i + 0.5) / 65536) for i in range(65536)], dtype=np.float32)


def gaussian(seed: int, shape: Sequence[int], scale: float = 1.0) -> np.ndarray:
    """Reproducible float32 samples of N(0, scale^2)."""
    return (normal_quantiles() * np.float32(scale))[random_u16(seed, shape)]


def sample_inputs(model: onnx.ModelProto, batch: int, seed: int = 0) -> Tensors:
    """N(0, 1) images, or random token ids with rows padded by 8, 16, 24, 0, 8, ... positions."""
    sizes = {"batch": batch, "sequence": SEQUENCE}
    lengths = SEQUENCE - 8 * (np.arange(1, batch + 1) % 4)
    mask = (np.arange(SEQUENCE) < lengths[:, None]).astype(np.int64)
    inputs = {}
    for value in model.graph.input:
        shape = [d.dim_value or sizes[d.dim_param] for d in value.type.tensor_type.shape.dim]
        if value.name == "attention_mask":
            inputs[value.name] = mask
        elif value.name == "input_ids":
            inputs[value.name] = (1 + random_u16(seed, shape) % (VOCABULARY - 1)) * mask
        else:
            inputs[value.name] = gaussian(seed, shape)
    return inputs
