"""The importer's small models, which hold their peers' outputs, on each backend that is present."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from conftest import ROOT, command
from stand_in import has_real_gpu

MODELS = sorted((ROOT / "crates/import/tests/models").glob("*.onnx"))
#: As a share of an output's peak. A model states its own where its peer only approximates the operator.
TOLERANCE = 1e-4


def compare(found, expected, tolerance):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind == "f":
        peak = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * peak)
    else:
        np.testing.assert_array_equal(found, expected)


def test_the_models_were_found():
    assert len(MODELS) > 90


@pytest.mark.parametrize("backend", ["cpu", "cuda"])
@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_model(path, backend):
    if backend == "cuda" and not has_real_gpu():
        pytest.skip("needs a GPU")
    model = onnx.load(path)
    held = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    tolerance = float({entry.key: entry.value for entry in model.metadata_props}.get("tolerance", TOLERANCE))
    runs = {name.split("/")[0] for name in held if "/" in name}
    assert runs
    command(f"--onnx={path}", f"--backend={backend}", "--noTF32", "--saveEngine=m.engine", "--skipInference")
    Path("in").mkdir()
    for run in sorted(runs):
        for position, port in enumerate(model.graph.input):
            onnx.save_tensor(
                onnx.numpy_helper.from_array(held[f"{run}/{port.name}"], port.name), f"in/input_{position}.pb"
            )
        command("run", "m.engine", f"--backend={backend}", "--inputs=in", "--outputs=out")
        for position, port in enumerate(model.graph.output):
            found = onnx.numpy_helper.to_array(onnx.load_tensor(f"out/output_{position}.pb"))
            compare(found, held[f"{run}/{port.name}"], tolerance)
