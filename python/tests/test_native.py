import logging
import mmap
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from conftest import IMAGES, MODEL, ROOT, execute, model, random

import tensorkiln


def test_build_save_load_pickle_and_call():
    built = tensorkiln.build(
        MODEL, shapes={"image": [(1, 1, 28, 28), (2, 1, 28, 28), (4, 1, 28, 28)]}, metadata={"a": "b"}
    )
    built.save("m.engine")
    assert built.inputs == [("image", "float32", (-1, 1, 28, 28))]
    for engine in (tensorkiln.load("m.engine"), tensorkiln.load(bytes(built)), pickle.loads(pickle.dumps(built))):
        assert engine(IMAGES).argmax(1).tolist() == [0, 1, 2, 3]
        assert engine.metadata == {"a": "b"}


def test_any_layout_of_an_array_gives_the_same_result():
    class OnlyDLPack:
        __dlpack__, __dlpack_device__ = IMAGES.__dlpack__, IMAGES.__dlpack_device__

    engine = tensorkiln.build(onnx.load(MODEL))
    for images in (np.asfortranarray(IMAGES), IMAGES.astype(">f4"), IMAGES.tolist(), OnlyDLPack()):
        assert (engine(image=images) == engine(IMAGES)).all()
    assert engine(IMAGES).flags.writeable


def test_scalars_and_outputs_whose_size_depends_on_data():
    engine = tensorkiln.build(
        model("g (float[N] x, float t) => (int64[1,M] at, bool[N] is) { is = Greater(x, t) at = NonZero(is) }")
    )
    assert engine([1, 5, 7], 2.0)[0].tolist() == [[1, 2]]
    assert engine.run({"x": [1, 5], "t": np.float32(9)})["at"].shape == (1, 0)


def test_int8_from_samples():
    engine = tensorkiln.build(MODEL, int8=True, samples=[{"image": IMAGES}])
    assert engine(IMAGES).argmax(1).tolist() == [0, 1, 2, 3]
    assert len(bytes(engine)) < len(bytes(tensorkiln.build(MODEL)))


def test_threads_share_an_engine_and_its_profiles():
    engine = tensorkiln.build(MODEL, shapes=[{"image": (batch, 1, 28, 28)} for batch in (1, 2, 3, 4)])
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda k: engine(IMAGES[: k % 4 + 1]).argmax(1).tolist(), range(32)))
    assert results == [list(range(k % 4 + 1)) for k in range(32)]


def test_errors_are_exceptions_that_name_the_cause():
    with pytest.raises(FileNotFoundError, match="absent"):
        tensorkiln.load("absent.engine")
    with pytest.raises(tensorkiln.UnsupportedError, match="Unheard"):
        tensorkiln.build(model("g (float[2] x) => (float[2] y) { y = custom.Unheard(x) }").read_bytes())
    engine = tensorkiln.build(MODEL)
    with pytest.raises(tensorkiln.Error, match='"image" is f64, but must be f32'):
        engine(IMAGES.astype(float))
    with pytest.raises(TypeError, match="image"):
        engine(picture=IMAGES)
    with pytest.raises(TypeError, match=r"\['image'\] must come in a dict by name, not as ndarray"):
        engine.run(IMAGES)


def test_an_interrupt_stops_a_build(caplog):
    class Interrupt(logging.Handler):
        def emit(self, record):
            if "Planning" in record.getMessage():
                raise KeyboardInterrupt

    caplog.set_level(logging.DEBUG, "tensorkiln")
    logging.getLogger("tensorkiln").addHandler(handler := Interrupt())
    try:
        with pytest.raises(KeyboardInterrupt):
            tensorkiln.build(MODEL)
    finally:
        logging.getLogger("tensorkiln").removeHandler(handler)


def test_an_interrupt_stops_the_search_for_int8_layers(monkeypatch, caplog):
    phases = []

    def progress(self, phase, done, total):
        phases.append(phase)
        if "INT8" in phase:
            raise KeyboardInterrupt
        return True

    monkeypatch.setattr("tensorkiln._engine._Logging.progress", progress)
    caplog.set_level(logging.INFO, "tensorkiln")
    with pytest.raises(KeyboardInterrupt):
        tensorkiln.build(MODEL, int8=True, max_error=0.0, samples=[{"image": IMAGES}] * 3)
    assert len(phases) == 1 and "quantized" not in caplog.text


def test_a_python_plugin_serves_a_custom_node():
    class Tile(tensorkiln.Plugin, name="TileRows"):
        def __init__(self, times, label):
            assert label == "text"
            self.times = times

        def outputs(self, x):
            return [tensorkiln.TensorType(x.dtype, (x.shape[0] * self.times, x.shape[1]))]

        def run(self, inputs, outputs, stream):
            if len(inputs[0]) == 5:
                raise ValueError("five rows")
            outputs[0][...] = np.tile(inputs[0], (self.times, 1))

    graph = (
        'g (float[N,3] x) => (float[M,3] y) { a = Relu(x) b = custom.TileRows<times=2, label="text">(a) y = Neg(b) }'
    )
    engine = tensorkiln.load(bytes(tensorkiln.build(model(graph))))
    for rows in (1, 4):
        assert (engine(random(rows, 3)) == -np.tile(random(rows, 3).clip(0), (2, 1))).all()
    with pytest.raises(tensorkiln.Error, match="five rows"):
        engine(random(5, 3))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_hundred_rounds_leave_memory_flat():
    path, pages = model("g (float[1,1024] x) => (float[1,1024] y) { y = MatMul(x, w) }", w=random(1024, 1024)), []
    for _ in range(100):
        tensorkiln.load(bytes(tensorkiln.build(path)))(random(1, 1024))
        pages.append(int(Path("/proc/self/statm").read_text().split()[1]))
    # Losing one copy of the weights each round would add 320 MiB.
    assert (pages[-1] - pages[19]) * mmap.PAGESIZE < 64 << 20


def test_the_package_runs_the_command_and_the_example():
    assert "Output probabilities" in execute(sys.executable, "-m", "tensorkiln", "check", MODEL).stdout
    assert execute(sys.executable, ROOT / "examples/python/shapes.py").stdout.split()[::2] == [
        "circle",
        "square",
        "triangle",
        "cross",
    ]


@pytest.mark.parametrize(
    ("kind", "valid", "invalid"),
    [
        ("int8", [-128, 127], [1, 200]),
        ("uint8", [0, 255], [1, -1]),
        ("int64", [0, 2**63 - 1], [0, 2**70]),
        ("bool", [True, False], [0, 2]),
        ("float16", [float("inf"), 65504], [0, 1e6]),
    ],
)
def test_lists_are_converted_only_if_their_values_fit(kind, valid, invalid):
    engine = tensorkiln.build(model(f"g ({kind}[2] x) => ({kind}[2] y) {{ y = Identity(x) }}"))
    assert engine(valid).tolist() == valid
    with pytest.raises(OverflowError):
        engine(invalid)


def test_a_key_that_a_mask_replaces_may_hold_nan():
    graph = """g (float[1,4,16] q, float[1,16,6] k, float[1,6,16] v, bool[6] keep) => (float[1,4,16] y) {
        scores = MatMul(q, k) masked = Where(keep, scores, fill) weights = Softmax(masked) y = MatMul(weights, v) }"""
    engine = tensorkiln.build(model(graph, fill=np.array(-np.inf, np.float32)))
    q, k, v = random(1, 4, 16), random(1, 16, 6), random(1, 6, 16)
    k[..., 5] = np.nan
    shares = np.exp(q @ k[..., :5])
    expected = shares / shares.sum(2, keepdims=True) @ v[:, :5]
    np.testing.assert_allclose(engine(q, k, v, np.arange(6) < 5), expected, atol=1e-5)
    assert np.isnan(engine(q, k, v, np.arange(6) > 0)).all()
