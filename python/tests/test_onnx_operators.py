"""ONNX's own operator tests, generated from the installed onnx package, through the command on the CPU."""

import re
import subprocess
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from conftest import BUILD
from onnx.backend.test.case.node import collect_testcases

#: Training, random and image-decoding operators.
LEFT_OUT = re.compile("training|adagrad|adam|momentum|gradient|bernoulli|random|multinomial|image_decoder")

#: Each must still fail in this way, so that the list stays true. docs/operators.md has the details.
KNOWN_FAILURES = {
    # It counts the overhang of ceil_mode as padding. ONNX Runtime and PyTorch do not.
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": "Not equal to tolerance",
}

#: 16-bit data is rounded at every operator, so it may be off by four of its steps.
LEAST_RTOL = {"float16": 4 * 2**-10, "bfloat16": 4 * 2**-7}
LEAST_ATOL = 1e-5


def has_numeric_tensors_only(graph):
    types = [value.type for value in [*graph.input, *graph.output]]
    return all(kind.HasField("tensor_type") and kind.tensor_type.elem_type != onnx.TensorProto.STRING for kind in types)


with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    CASES = [
        case
        for case in collect_testcases()
        if not LEFT_OUT.search(case.name) and has_numeric_tensors_only(case.model.graph)
    ]


def as_proto(value):
    return value if isinstance(value, onnx.TensorProto) else onnx.numpy_helper.from_array(np.asarray(value))


def command(*arguments):
    done = subprocess.run([BUILD / "tensorkiln", *arguments], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr


def check(case):
    onnx.save(case.model, "model.onnx")
    command("--onnx=model.onnx", "--saveEngine=m.engine", "--skipInference")
    Path("in").mkdir()
    for inputs, outputs in case.data_sets:
        for position, (value, declared) in enumerate(zip(inputs, case.model.graph.input, strict=True)):
            tensor = as_proto(value)
            tensor.name = declared.name
            onnx.save_tensor(tensor, f"in/input_{position}.pb")
        command("run", "m.engine", "--inputs=in", "--outputs=out")
        for position, value in enumerate(outputs):
            expected = onnx.numpy_helper.to_array(as_proto(value))
            found = onnx.numpy_helper.to_array(onnx.load_tensor(f"out/output_{position}.pb"))
            assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
            if "float" in expected.dtype.name:
                rtol = max(case.rtol, LEAST_RTOL.get(expected.dtype.name, 0))
                np.testing.assert_allclose(
                    found.astype(float), expected.astype(float), rtol, max(case.atol, LEAST_ATOL)
                )
            else:
                np.testing.assert_array_equal(found, expected)


def test_the_cases_were_generated():
    assert len(CASES) > 2000 and KNOWN_FAILURES.keys() <= {case.name for case in CASES}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_operator(case):
    if case.name not in KNOWN_FAILURES:
        return check(case)
    with pytest.raises(AssertionError, match=KNOWN_FAILURES[case.name]):
        check(case)
    pytest.xfail("a known failure")
