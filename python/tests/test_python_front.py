"""BF16 arrays, the layer profile, and messages in Python's terms."""

import re

import ml_dtypes
import numpy as np
import pytest
from conftest import IMAGES, MODEL, ROOT, model

import tensorkiln


def test_bfloat16_arrays_and_lists_go_in_and_out():
    engine = tensorkiln.build(model("g(bfloat16[n] x) => (bfloat16[n] y) { y = Add(x, x) }"))
    x = np.array([1.5, -3e30], ml_dtypes.bfloat16)
    for result in (engine(x), engine([1.5, -3e30]), engine.run({"x": x}, out={"y": np.empty_like(x)})["y"]):
        assert result.dtype == x.dtype and result.tobytes() == (x + x).tobytes()


def test_a_profile_has_a_row_for_each_layer_at_the_given_shapes():
    engine = tensorkiln.build(MODEL)
    one, four = engine.profile(), engine.profile({"image": IMAGES}, runs=3)
    assert [layer.name for layer in one] == [layer.name for layer in four]
    assert sum(layer.ms for layer in four) > 0
    assert max(layer.flops for layer in four) == 4 * max(layer.flops for layer in one)
    assert "3 iterations" in str(four) and all(layer.name in str(four) for layer in four)
    with pytest.raises(tensorkiln.Error, match="must be f32"):
        engine.profile({"image": IMAGES.astype("d")})


def test_messages_name_arguments():
    engine = tensorkiln.build(MODEL, shapes={"image": [(2, 1, 28, 28), (2, 1, 28, 28), (3, 1, 28, 28)]})
    engine.save("model.engine")
    mistakes = {
        "larger max in shapes=": lambda: engine(IMAGES),
        "smaller min in shapes=": lambda: engine(IMAGES[:1]),
        "with shapes=": lambda: engine(IMAGES[:2, :, :9]),
        "tensorkiln.load": lambda: tensorkiln.build("model.engine"),
        "tensorkiln.build": lambda: tensorkiln.load(MODEL),
    }
    for advice, mistake in mistakes.items():
        with pytest.raises(tensorkiln.Error, match=advice):
            mistake()


def test_every_reworded_phrase_is_still_in_a_message():
    sources = "".join(path.read_text() for path in ROOT.glob("crates/*/src/**/*.rs") if "hosted" not in path.parts)
    phrases = re.findall(r'^\s+\("([^"]+)", "', (ROOT / "python/src/wording.rs").read_text(), re.MULTILINE)
    assert phrases and [phrase for phrase in phrases if phrase not in sources] == []
