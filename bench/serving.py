"""Loads a real Triton server on loopback: the gain from batching, and then a soak that watches memory.

The soak has 64 clients over HTTP and gRPC, on a text encoder and on the example classifier. It checks every answer
against ONNX Runtime's, mixes in malformed requests, and reloads a model in each of its ten periods.
"""

from __future__ import annotations

import argparse
import os
import random
import re
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
from tritonclient.utils import InferenceServerException

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "python/tests/fronts"))
from triton_server import Server  # noqa: E402

CLIENTS = 64
PERIODS = 10
WIDTH = 1024
BATCHED = "max_batch_size: 32 dynamic_batching { max_queue_delay_microseconds: 500 }"
#: The inputs, the name of an output, and its right value.
Case = tuple[dict[str, Any], str, Any]


def cases(model: Path, inputs: list[dict[str, Any]]) -> list[Case]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    return [(arrays, session.get_outputs()[0].name, session.run(None, arrays)[0]) for arrays in inputs]


def sentence(tokens: int, seed: int) -> dict[str, Any]:
    ids = np.random.default_rng(seed).integers(1000, 20000, (1, tokens))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def write_perceptron(path: Path) -> Path:
    """A small model of one row for each request, which reads all its weights for little arithmetic."""
    layers = " ".join(f"p{n} = MatMul(h{n}, w{n}) h{n + 1} = Relu(p{n})" for n in range(4))
    graph = f"g(float[n,{WIDTH}] h0) => (float[n,{WIDTH}] h4) {{ {layers} }}"
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> {graph}')
    weights = np.random.default_rng(0).standard_normal((4, WIDTH, WIDTH), np.float32) / WIDTH**0.5
    model.graph.initializer.extend(onnx.numpy_helper.from_array(weight, f"w{n}") for n, weight in enumerate(weights))
    onnx.save(model, path)
    return path


def compare_batching(server: Server, name: str, file: Path, arrays: dict[str, Any], settings: str) -> None:
    configs = {f"{name}_alone": "max_batch_size: 1", f"{name}_batched": BATCHED}
    for model, config in configs.items():
        server.load(model, file, f"{config} {settings}")
    rounds = [[throughput(server, model, arrays, 2) for model in configs] for _ in range(3)]
    alone, batched = map(max, zip(*rounds, strict=True))
    print(f"{name}: {alone:.0f} requests/s one by one, {batched:.0f} in batches: {batched / alone:.2f}x", flush=True)
    for model in configs:
        server.client().raw.unload_model(model)


def throughput(server: Server, model: str, arrays: dict[str, Any], seconds: float) -> float:
    """Requests a second, with one from each client always under way."""
    client = server.client()
    inputs = client.inputs(arrays)
    room = threading.Semaphore(CLIENTS)
    errors = []

    def done(result: Any, error: Any) -> None:
        errors.append(error)
        room.release()

    start = time.perf_counter()
    while room.acquire() and time.perf_counter() < start + seconds:
        client.raw.async_infer(model, inputs, done)
    for _ in range(CLIENTS - 1):
        room.acquire()
    if any(errors):
        sys.exit(str(next(filter(None, errors))))
    return len(errors) / (time.perf_counter() - start)


def talk(server: Server, number: int, work: dict[str, list[Case]], stop: threading.Event) -> tuple[int, int]:
    """The counts of right answers and of refusals."""
    client = server.client("http" if number % 2 else "grpc")
    chance = random.Random(number)
    answered = refused = 0
    while not stop.is_set():
        model = chance.choice(list(work))
        arrays, output, expected = chance.choice(work[model])
        if chance.random() < 0.1:
            name, array = next(iter(arrays.items()))
            try:
                client.infer(model, arrays | {name: chance.choice([array[..., :-1], array.astype("d"), array[0]])})
            except InferenceServerException:
                refused += 1
                continue
            raise AssertionError(f"{model} answered a malformed request")
        got = client.infer(model, arrays).as_numpy(output)
        assert np.linalg.norm(got - expected) <= 5e-3 * np.linalg.norm(expected), f"{model} gave a wrong answer"
        answered += 1
    client.raw.close()
    return answered, refused


def resident_mib(server: Server) -> int:
    return int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[0]) // 1024


def soak(server: Server, files: dict[str, Path], work: dict[str, list[Case]], seconds: float) -> None:
    stop = threading.Event()
    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(talk, server, number, work, stop) for number in range(CLIENTS)]
        try:
            for period in range(PERIODS):
                name = list(files)[period % len(files)]
                server.load(name, files[name], BATCHED)
                time.sleep(seconds / PERIODS)
                print(f"period {period + 1}: {resident_mib(server)} MiB resident", flush=True)
        finally:
            stop.set()
    answered, refused = map(sum, zip(*(client.result() for client in clients), strict=True))
    print(f"{answered} right answers, {refused} malformed requests refused, {PERIODS} reloads")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("encoder", type=Path, help="a BERT-like ONNX model, such as all-MiniLM-L6-v2")
    parser.add_argument("--library", type=Path, default=ROOT / "target/release/libtensorkiln.so")
    parser.add_argument("--cpu-threads", type=int, help="for the throughput on a CPU, whose cores the client needs too")
    parser.add_argument("--minutes", type=float, default=10, help="of the soak")
    args = parser.parse_args()
    if "TRITONSERVER" not in os.environ:
        parser.error("set TRITONSERVER to the server's program")
    files = {"encoder": args.encoder, "classifier": ROOT / "examples/shapes/shapes.onnx"}
    images = np.load(ROOT / "examples/shapes/images.npy")
    work = {
        "encoder": cases(files["encoder"], [sentence(8 * (1 + seed % 3), seed) for seed in range(24)]),
        "classifier": cases(files["classifier"], [{"image": images[first:]} for first in range(len(images))]),
    }
    with tempfile.TemporaryDirectory() as folder, Server(folder, args.library) as server:
        threads = f'parameters {{ key: "cpu_threads" value {{ string_value: "{args.cpu_threads or ""}" }} }}'
        perceptron = write_perceptron(Path(folder, "perceptron.onnx"))
        compare_batching(server, "perceptron", perceptron, {"h0": np.ones((1, WIDTH), np.float32)}, threads)
        compare_batching(server, "encoder", args.encoder, sentence(8, 0), threads)
        if args.minutes:
            for name, file in files.items():
                server.load(name, file, BATCHED)
            soak(server, files, work, 60 * args.minutes)


if __name__ == "__main__":
    main()
