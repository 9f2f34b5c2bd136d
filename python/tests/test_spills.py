"""Kernels that need more registers than a thread has."""

from pathlib import Path

import pytest
import stand_in
from conftest import command, model, random
from stand_in import needs_nvrtc

#: A cache entry starts with its checksum.
CHECKSUM_BYTES = 32

pytestmark = needs_nvrtc


@pytest.fixture
def wide_depthwise():
    graph = """g (float[8,96,56,56] x) => (float[8,56,56,96] y) {
        positive = Relu(x)
        smooth = Conv<group=96, pads=[3,3,3,3]>(positive, w, b)
        y = Transpose<perm=[0,2,3,1]>(smooth)
    }"""
    return model(graph, w=random(96, 1, 7, 7), b=random(96))


def spills_in_engine(path, *flags):
    """For each kernel that spilled in the build, whether the engine holds it."""
    command(f"--onnx={path}", "--fp16", "--saveEngine=m.engine", "--skipInference", *flags)
    remarks = [file for file in Path("cache").rglob("*.remarks") if b"spill" in file.read_bytes()]
    engine = Path("m.engine").read_bytes()
    return [file.with_suffix("").read_bytes()[CHECKSUM_BYTES:] in engine for file in remarks]


def test_a_guess_that_spills_gives_way(wide_depthwise):
    held = spills_in_engine(wide_depthwise, "--target=sm_80")
    assert held
    assert not any(held)


def test_a_timed_choice_stays_though_it_spills(wide_depthwise, monkeypatch):
    # On the stand-in all candidates take the same time, so the best guess wins.
    stand_in.install(monkeypatch, gpus=[80])
    assert any(spills_in_engine(wide_depthwise, "--backend=cuda", "--builderOptimizationLevel=1"))
