"""Starts the real Triton server, which TRITONSERVER names, on loopback. `bench/serving.py` uses this too."""

import gc
import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import np_to_triton_dtype

LOOPBACK = "127.0.0.1"


def _free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for _ in range(count)]


class Server:
    """A server with an empty repository. The library is installed under its own name and under TensorRT's."""

    def __init__(self, folder, library, *flags):
        self.models = Path(folder, "models")
        self.models.mkdir()
        for name in ("tensorkiln", "tensorrt"):
            Path(folder, "backends", name).mkdir(parents=True)
            Path(folder, "backends", name, f"libtriton_{name}.so").symlink_to(Path(library).resolve())
        self._ports = dict(zip(("http", "grpc"), _free_ports(2), strict=True))
        line = [
            os.environ["TRITONSERVER"],
            f"--model-repository={self.models}",
            f"--backend-directory={folder}/backends",
        ]
        line += ["--model-control-mode=explicit", "--allow-metrics=false", "--exit-timeout-secs=5", *flags]
        for protocol, port in self._ports.items():
            line += [f"--{protocol}-address={LOOPBACK}", f"--{protocol}-port={port}"]
        self.log = Path(folder, "server.log")
        with self.log.open("w") as log:
            self.process = subprocess.Popen(line, stdout=log, stderr=log)

    def __enter__(self):
        for _ in range(600):
            if self.process.poll() is not None:
                break
            if "Started HTTPService" in self.log.read_text(errors="replace"):
                return self
            time.sleep(0.1)
        self.process.kill()
        raise RuntimeError(f"Triton did not start:\n{self.log.read_text(errors='replace')[-3000:]}")

    def __exit__(self, *_):
        # The server waits for open connections, and a client closes its own when it is collected.
        gc.collect()
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(30)
        self.process.kill()
        assert self.process.wait() == 0, self.log.read_text(errors="replace")[-3000:]

    def client(self, protocol="grpc"):
        return Client(getattr(tritonclient, protocol), f"{LOOPBACK}:{self._ports[protocol]}")

    def load(self, name, file, config="", backend="tensorkiln"):
        """Copies the file or folder into the repository, and loads or reloads the model."""
        version = self.models / name / "1"
        version.mkdir(parents=True, exist_ok=True)
        if Path(file).is_dir():
            shutil.copytree(file, version, dirs_exist_ok=True)
        else:
            shutil.copy(file, version / f"model{Path(file).suffix}")
        (version.parent / "config.pbtxt").write_text((f'backend: "{backend}"\n' if backend else "") + config)
        self.client().raw.load_model(name)

    def statistics(self, name):
        return self.client("http").raw.get_inference_statistics(name)["model_stats"][0]


class Client:
    def __init__(self, module, address):
        self.module = module
        self.raw = module.InferenceServerClient(address)

    def inputs(self, arrays):
        inputs = []
        for name, array in arrays.items():
            inputs.append(self.module.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype)))
            inputs[-1].set_data_from_numpy(np.ascontiguousarray(array))
        return inputs

    def infer(self, model, arrays, **options):
        return self.raw.infer(model, self.inputs(arrays), **options)
