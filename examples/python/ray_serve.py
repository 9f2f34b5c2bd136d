"""A batching HTTP endpoint with Ray Serve on two replicas, checked against a local call.

Needs: pip install 'ray[serve]'
"""

import json
import os
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"

import numpy as np
import ray
from ray import serve
from starlette.requests import Request

import tensorkiln

FOLDER = Path(__file__).parents[1] / "shapes"


@serve.deployment(num_replicas=2, max_ongoing_requests=32)
class Classifier:
    def __init__(self, engine: tensorkiln.Engine) -> None:
        self.engine = engine

    @serve.batch(max_batch_size=16, batch_wait_timeout_s=0.01)
    async def classify(self, images: list[np.ndarray]) -> list[list[float]]:
        return list(self.engine(np.stack(images)).tolist())

    async def __call__(self, request: Request) -> list[float]:
        # Shaped here, so that one bad request does not fail its whole batch.
        return await self.classify(np.array(await request.json(), np.float32).reshape(1, 28, 28))


def ask(image: np.ndarray) -> list[float]:
    with urllib.request.urlopen("http://127.0.0.1:8000", json.dumps(image.tolist()).encode()) as reply:
        return list(json.load(reply))


def main() -> None:
    ray.init(num_cpus=4, include_dashboard=False)
    engine = tensorkiln.build(FOLDER / "shapes.onnx", backend="cpu", cpu_threads=1)
    serve.run(Classifier.bind(engine))
    images = np.load(FOLDER / "images.npy").repeat(16, 0)
    with ThreadPoolExecutor(16) as clients:
        np.testing.assert_allclose(list(clients.map(ask, images)), engine(images), atol=1e-5)
    print(f"{len(images)} replies match a local call")
    serve.shutdown()


if __name__ == "__main__":
    main()
