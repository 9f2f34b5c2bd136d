"""Batch inference with Ray Data on two workers, checked against a local call.   Needs: pip install 'ray[data]'

An engine pickles. A worker whose device differs from the driver's plans it again; `targets=` spares that.
"""

import os
from pathlib import Path

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"

import numpy as np
import ray

import tensorkiln

FOLDER = Path(__file__).parents[1] / "shapes"


class Classify:
    def __init__(self, engine: tensorkiln.Engine) -> None:
        self.engine = engine

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {"id": batch["id"], **self.engine.run({"image": batch["image"]})}


def main() -> None:
    ray.init(num_cpus=4, include_dashboard=False)
    engine = tensorkiln.build(FOLDER / "shapes.onnx", backend="cpu", cpu_threads=1)
    images = np.load(FOLDER / "images.npy").repeat(64, 0)
    images += np.random.default_rng(0).normal(0, 0.1, images.shape).astype(np.float32)
    dataset = ray.data.from_items([{"id": k, "image": image} for k, image in enumerate(images)], override_num_blocks=8)
    workers = ray.data.ActorPoolStrategy(size=2)
    rows = dataset.map_batches(Classify, fn_constructor_args=(engine,), batch_size=32, compute=workers).take_all()
    scores = np.stack([row["probabilities"] for row in sorted(rows, key=lambda row: row["id"])])
    np.testing.assert_allclose(scores, engine(images), atol=1e-5)
    print(f"{len(rows)} results match a local call")


if __name__ == "__main__":
    main()
