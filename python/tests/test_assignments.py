"""Scatters that only assign a slice, or fold blocks that tile an image."""

import numpy as np
import onnx
import onnx.parser
import pytest
from conftest import random

import tensorkiln


def run(node, x, updates, **constants):
    """The result, and whether it took a scatter."""
    declared = ", ".join(f"float{list(value.shape)} {name}" for name, value in {"x": x, "u": updates}.items())
    proto = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g ({declared}) => (y) {{ y = {node} }}')
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in constants.items())
    engine = tensorkiln.build(proto.SerializeToString(), backend="cpu")
    inputs = {"x": x, "u": updates}
    return engine.run(inputs)["y"], any(layer.kind == "Scatter" for layer in engine.profile(inputs))


@pytest.mark.parametrize(
    ("positions", "is_slice"),
    [
        ([[1, 2, 3]], True),
        ([[0, 2, 4]], True),
        ([[4]], True),
        ([range(5)], True),
        ([range(5), range(6), [5, 6]], True),
        ([[1, 4], [2], [1, 3, 5]], True),
        ([[0, 1, 3]], False),
        ([[2, 1]], False),
        ([[-2, -1]], False),
        ([[0, 1], [0, 3, 1]], False),
    ],
)
def test_a_slice_is_assigned(positions, is_slice):
    indices = np.stack(np.meshgrid(*positions, indexing="ij"), -1)
    x = random(5, 6, 7)
    updates = 10 + random(*indices.shape[:-1], *x.shape[len(positions) :])
    found, scatters = run("ScatterND(x, i, u)", x, updates, i=indices)
    x[np.ix_(*positions)] = updates
    np.testing.assert_array_equal(found, x)
    assert scatters != is_slice


def test_a_diagonal_is_no_slice():
    x, updates = random(3, 3), 10 + random(3)
    found, _ = run("ScatterND(x, i, u)", x, updates, i=np.int64([[0, 0], [1, 1], [2, 2]]))
    np.fill_diagonal(x, updates)
    np.testing.assert_array_equal(found, x)


def test_blocks_that_tile_an_image_are_only_moved():
    image = random(2, 3, 4, 15)
    columns = image.reshape(2, 3, 2, 2, 5, 3).transpose(0, 1, 3, 5, 2, 4).reshape(2, 18, 10)
    node = "Col2Im<strides=[2, 3]>(x, image, block)"
    found, scatters = run(node, columns, random(1), image=np.int64([4, 15]), block=np.int64([2, 3]))
    np.testing.assert_array_equal(found, image)
    assert not scatters
