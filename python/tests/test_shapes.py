"""An engine takes any shape that its model allows, and refuses the others."""

import itertools
import re

import numpy as np
import pytest
from conftest import command, model, random
from onnx.reference import ReferenceEvaluator

import tensorkiln


def vector_model(body, **weights):
    return model(f"g (float[1,1,N] x) => (float[A,B,C] y) {{ {body} }}", **weights)


def ramp(length):
    return np.arange(length, dtype=np.float32).reshape(1, 1, length)


def pads(before, after):
    return np.array([0, 0, before, 0, 0, after])


@pytest.mark.parametrize(
    ("body", "weights", "shortest", "cause"),
    [
        ("y = Gather<axis=2>(x, i)", {"i": np.array([0, 4])}, 5, "outside its axis"),
        ("y = Gather<axis=2>(x, i)", {"i": np.array([-4, 0])}, 4, "outside its axis"),
        ("y = GatherElements<axis=2>(x, i)", {"i": np.array([[[3, 0]]])}, 4, "outside its axis"),
        ("y = GatherND(x, i)", {"i": np.array([[[[0, 0, 3]]]])}, 4, "outside its axis"),
        ("y = ScatterElements<axis=2>(x, i, u)", {"i": np.array([[[3]]]), "u": ramp(1)}, 4, "outside its axis"),
        ("y = ScatterND(x, i, u)", {"i": np.array([[[[0, 0, 3]]]]), "u": ramp(1)}, 4, "outside its axis"),
        ('y = Pad<mode="reflect">(x, p)', {"p": pads(0, 4)}, 4, "wider than its axis"),
        ('y = Pad<mode="edge">(x, p)', {"p": pads(-3, 5)}, 4, "nothing to pad with"),
        ("y = Conv(x, w)", {"w": ramp(4)}, 4, "smaller than the window"),
        ("y = MaxPool<kernel_shape=[4], strides=[2]>(x)", {}, 4, "smaller than the window"),
        ("y = ConvTranspose<pads=[2, 2]>(x, w)", {"w": ramp(2)}, 4, "remove the whole result"),
    ],
)
def test_an_axis_that_is_too_short_is_refused(body, weights, shortest, cause):
    engine = tensorkiln.build(vector_model(body, **weights))
    assert engine(ramp(shortest)).size
    with pytest.raises(tensorkiln.Error, match=cause):
        engine(ramp(shortest - 1))


def test_an_impossible_expand_is_refused():
    engine = tensorkiln.build(model("g (float[3,4] x, int64[2] shape) => (float[A,B] y) { y = Expand(x, shape) }"))
    assert engine(random(3, 4), [1, 4]).shape == (3, 4)
    with pytest.raises(tensorkiln.Error, match="neither 1 nor"):
        engine(random(3, 4), [5, 4])


def test_constant_slices_of_a_dynamic_axis_agree_with_numpy():
    offsets = [-(2**63), -5, -2, 0, 2, 5, 2**63 - 1]
    cuts = list(itertools.product(offsets, offsets, [1, 2]))
    weights = {
        f"{name}{k}": np.array([value]) for k, cut in enumerate(cuts) for name, value in zip("set", cut, strict=True)
    }
    outputs = ", ".join(f"float[M{k}] y{k}" for k in range(len(cuts)))
    nodes = " ".join(f"y{k} = Slice(x, s{k}, e{k}, axis, t{k})" for k in range(len(cuts)))
    engine = tensorkiln.build(model(f"g (float[N] x) => ({outputs}) {{ {nodes} }}", axis=np.array([0]), **weights))
    for length in range(12):
        x = random(length)
        assert [y.tolist() for y in engine(x)] == [x[slice(*cut)].tolist() for cut in cuts]


def test_a_chain_of_crops_is_one_copy():
    nodes = " ".join(f"x{k + 1} = Slice(x{k}, start, end)" for k in range(200))
    path = model(f"g (float[N] x0) => (float[M] x200) {{ {nodes} }}", start=np.array([1]), end=np.array([-1]))
    tensorkiln.build(path).save("m.engine")
    assert "1 layers" in command("inspect", "m.engine").stdout
    assert tensorkiln.load("m.engine")(np.arange(402, dtype=np.float32)).tolist() == [200, 201]


def test_an_empty_batch_needs_no_flags():
    graph = """g (float[N,3,H,W] x) => (float[N,2] y) {
        a = Conv(x, kernel) b = GlobalAveragePool(a) c = Flatten(b) d = MatMul(c, matrix) y = Softmax(d) }"""
    engine = tensorkiln.build(model(graph, kernel=random(4, 3, 3, 3), matrix=random(4, 2)))
    assert engine(random(0, 3, 5, 5)).shape == (0, 2)


@pytest.mark.parametrize(
    "past",
    [
        "kept = Cast<to=1>(past)",
        "kept = Gather(past, beams)",
        """kept = If(flag) <then_branch = yes () => (float[B,P] a) { a = Identity(past) },
                            else_branch = no () => (float[B,P] b) { b = Neg(past) }>""",
    ],
)
def test_an_empty_cache_needs_no_flags(past):
    graph = f"g (float[B,P] past, float[B,S] x, bool flag) => (float[B,T] y) {{ {past} y = Concat<axis=1>(kept, x) }}"
    engine, x = tensorkiln.build(model(graph, beams=np.array([1, 0]))), random(2, 3)
    assert (engine(random(2, 0), x, np.array(True)) == x).all()


PICKY = {
    "top-k": ("g (float[N,4] x) => (float[5,4] y, int64[5,4] i) { y, i = TopK<axis=0>(x, k) }", {"k": np.array([5])}),
    "second row": ("g (float[N,4] x) => (float[4] y) { y = Gather(x, i) }", {"i": np.array(1)}),
    "pairs": ("g (float[N,4] x) => (float[M,8] y) { y = Reshape(x, shape) }", {"shape": np.array([-1, 8])}),
    "thirds": ("g (float[N,L] x) => (float[N,M,3] y) { y = Reshape(x, shape) }", {"shape": np.array([0, -1, 3])}),
    "mask over a cache": (
        """g (float[B,S] x, float[B,P] past, float[B,T] mask) => (float[B,T] y) {
            all = Concat<axis=1>(past, x) y = Mul(all, mask) }""",
        {},
    ),
}


@pytest.mark.parametrize("name", PICKY)
def test_a_model_that_refuses_ones_needs_no_flags_and_takes_the_suggested_ones(name):
    path = model(PICKY[name][0], **PICKY[name][1])
    quick = "--duration=0", "--warmUp=0"
    command(f"--onnx={path}", *quick)
    command("verify", path)
    flags = re.search(r"--minShapes.*", command("check", path).stdout)[0].split()
    command(f"--onnx={path}", "--saveEngine=m.engine", *quick, *flags)
    for flag in flags:
        command("--loadEngine=m.engine", "--shapes=" + flag.split("=")[1], *quick)


@pytest.mark.parametrize("inverse", [0, 1])
@pytest.mark.parametrize("is_dynamic", [False, True])
def test_fourier_transforms_of_any_length(inverse, is_dynamic):
    def built(length):
        return tensorkiln.build(
            model(f"g (float[2,{length},2] x) => (float[2,M,2] y) {{ y = DFT<inverse={inverse}>(x) }}")
        )

    dynamic = built("N")
    # A quadratic transform of the last length would take 160 GB.
    for length in 1, 2, 3, 64, 509, 512, 513, 1000, 1031, 100_003:
        x = random(2, length, 2)
        y = (dynamic if is_dynamic else built(length))(x) @ [1, 1j]
        expected = (np.fft.ifft if inverse else np.fft.fft)(x @ [1, 1j])
        assert np.abs(y - expected).max() < 1e-5 * np.abs(expected).max(), length


def test_a_signal_shorter_than_a_frame_is_refused():
    graph = 'g (float[1,N,1] x) => (float[1,F,B,2] y) { y = STFT(x, step, "", frame) }'
    engine = tensorkiln.build(model(graph, step=np.array(4), frame=np.array(8)))
    assert engine(random(1, 8, 1)).shape == (1, 1, 5, 2)
    with pytest.raises(tensorkiln.Error, match="shorter than a frame"):
        engine(random(1, 7, 1))


@pytest.mark.parametrize("added", [(8,), (2, 8), (40, 1, 8), (40, 2, 8)])
def test_a_product_on_time_first_takes_its_rows_along_the_time(added):
    x, weights, operand = random(2, 40, 16), random(16, 8), random(*added)
    graph = "t = Transpose<perm=[1,0,2]>(x) p = MatMul(t, w) r = Relu(p) y = Add(r, c)"
    source = model(f"g (float[2,40,16] x) => (float[40,2,8] y) {{ {graph} }}", w=weights, c=operand)
    engine = tensorkiln.build(source, backend="cpu")
    expected = np.maximum(x.swapaxes(0, 1) @ weights, 0) + operand
    np.testing.assert_allclose(engine.run({"x": x})["y"], expected, 1e-5, 1e-5)
    assert "-> f32 2x40x8" in str(engine.profile())


@pytest.mark.parametrize(("mode", "scale", "passes"), [("linear", 2, 1), ("linear", 4.5, 2), ("cubic", 2, 2)])
def test_a_large_resize_takes_one_axis_at_a_time(mode, scale, passes):
    graph = f'g (float[1,3,6,8] x) => (float[1,3,H,W] y) {{ y = Resize<mode="{mode}">(x, , scales) }}'
    source = model(graph, scales=np.float32([1, 1, scale, scale]))
    engine = tensorkiln.build(source, backend="cpu")
    inputs = {"x": random(1, 3, 6, 8)}
    [expected] = ReferenceEvaluator(str(source)).run(None, inputs)
    np.testing.assert_allclose(engine.run(inputs)["y"], expected, 1e-5, 1e-5)
    assert len(engine.profile()) == passes
