"""Small models with control flow, counts and state, each with NumPy's answer, for the tests of the executor."""

import numpy as np
from conftest import model, random

import tensorkiln

WIDTH = 64
W = random(WIDTH, WIDTH) / 8
V = random(WIDTH, WIDTH + 1)[:, 1:] / 8


def build(graph, backend, shapes=(), **weights):
    return tensorkiln.build(model(graph, **weights), backend=backend, shapes=shapes, tf32=False, optimization_level=0)


def close(got, want):
    got = got.cpu().numpy() if hasattr(got, "cpu") else got
    assert got.shape == np.shape(want)
    np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-3, equal_nan=False)


def mlp(backend, shapes=()):
    graph = "g (float[N, 64] x) => (float[N, 64] y) { t = MatMul(x, w) u = Relu(t) y = MatMul(u, v) }"
    return build(graph, backend, shapes, w=W, v=V)


def mlp_answer(x):
    return np.maximum(x @ W, 0) @ V


def branches(backend):
    """Both branches use the same weights."""
    graph = """g (float[N, 64] x, bool flag) => (float[N, 64] y) {
        z = If(flag) <
            then_branch = a () => (float[N, 64] p) { t = MatMul(x, w) u = Relu(t) p = MatMul(u, v) },
            else_branch = b () => (float[N, 64] q) { r = MatMul(x, v) s = Tanh(r) q = MatMul(s, w) }>
        y = Add(z, x)
    }"""
    return build(graph, backend, w=W, v=V)


def branches_answer(x, flag):
    return x + (mlp_answer(x) if flag else np.tanh(x @ V) @ W)


def recurrence(backend):
    """A Loop with an If inside. Each round gives a row of `sums`."""
    graph = """g (float[T, 64] steps, float[1, 64] first) => (float[1, 64] last, float[T, 1, 1] sums) {
        shape = Shape(steps)
        zero = Constant<value = int64 {0}>()
        rounds = Gather(shape, zero)
        last, sums = Loop(rounds, , first) <body = b (int64 i, bool go, float[1, 64] h)
            => (bool more, float[1, 64] next, float[1, 1] sum) {
            more = Identity(go)
            step = Gather(steps, i)
            product = MatMul(h, w)
            mixed = Add(product, step)
            sum = ReduceSum(mixed)
            limit = Constant<value = float {0}>()
            positive = Greater(sum, limit)
            next = If(positive) <
                then_branch = p () => (float[1, 64] up) { up = Tanh(mixed) },
                else_branch = n () => (float[1, 64] down) { down = Sigmoid(mixed) }>
        }>
    }"""
    return build(graph, backend, w=W)


def recurrence_answer(steps, state):
    sums = np.zeros((len(steps), 1, 1), np.float32)
    for position, step in enumerate(steps):
        mixed = state @ W + step
        sums[position] = mixed.sum()
        state = np.tanh(mixed) if mixed.sum() > 0 else 1 / (1 + np.exp(-mixed))
    return state, sums


def counter(backend):
    """Adds one until it reaches `limit`, which it never does if that is infinite."""
    graph = """g (float limit) => (float count) {
        start = Constant<value = float {0}>()
        go = Less(start, limit)
        count = Loop(, go, start) <body = b (int64 i, bool on, float now) => (bool more, float next) {
            one = Constant<value = float {1}>()
            next = Add(now, one)
            more = Less(next, limit)
        }>
    }"""
    return build(graph, backend)


def detector(backend):
    """NMS as YOLO's exporters write it. Each row of the output is a kept box and its score."""
    graph = """g (float[1, 200, 4] boxes, float[1, 1, 200] logits) => (float[K, 5] found) {
        scores = Sigmoid(logits)
        most = Constant<value = int64[1] {50}>()
        overlap = Constant<value = float[1] {0.5}>()
        least = Constant<value = float[1] {0.6}>()
        selected = NonMaxSuppression(boxes, scores, most, overlap, least)
        two = Constant<value = int64 {2}>()
        zero = Constant<value = int64 {0}>()
        which = Gather<axis = 1>(selected, two)
        image = Gather(boxes, zero)
        kept = Gather(image, which)
        flat = Constant<value = int64[2] {200, 1}>()
        column = Reshape(scores, flat)
        kept_scores = Gather(column, which)
        found = Concat<axis = 1>(kept, kept_scores)
    }"""
    return build(graph, backend)


def detections(count):
    """Inputs in which this many boxes survive, and the output."""
    corner = np.arange(200, dtype=np.float32)[:, None] // 2 * 10
    boxes = corner + np.float32([0, 0, 5, 5])
    logits = np.where(np.arange(200) < 2 * count, np.linspace(4, 1, 200), -5).astype(np.float32)
    found = np.concatenate([boxes, 1 / (1 + np.exp(-logits[:, None]))], axis=1)[: 2 * count : 2]
    return boxes[None], logits[None, None], found


def masked_sum(backend):
    """The count of a NonZero shapes tensors inside, but no output."""
    graph = """g (float[N] x) => (float[1] y) {
        zero = Constant<value = float {0}>()
        positive = Greater(x, zero)
        positions = NonZero(positive)
        picked = Gather(x, positions)
        roots = Sqrt(picked)
        axes = Constant<value = int64[1] {1}>()
        y = ReduceSum<keepdims = 0>(roots, axes)
    }"""
    return build(graph, backend)


def masked_sum_answer(x):
    return np.sqrt(x[x > 0]).sum(keepdims=True)


def decoder(backend, heads=2, most=1024):
    """One step of attention over a cache that grows. With one head, the old entries need not move."""
    graph = f"""g (float[1, 64] x, float[{heads}, T, {64 // heads}] past)
        => (float[1, 64] y, float[{heads}, U, {64 // heads}] present) {{
        projected = MatMul(x, w)
        split = Constant<value = int64[3] {{{heads}, 1, -1}}>()
        token = Reshape(projected, split)
        present = Concat<axis = 1>(past, token)
        keys = Transpose<perm = [0, 2, 1]>(present)
        scores = MatMul(token, keys)
        weights = Softmax(scores)
        mixed = MatMul(weights, present)
        joined = Constant<value = int64[2] {{1, 64}}>()
        flat = Reshape(mixed, joined)
        y = MatMul(flat, v)
    }}"""
    shapes = {"past": [(heads, length, 64 // heads) for length in (0, 64, most)]}
    return build(graph, backend, shapes, w=W / 4, v=V)


def decoder_answer(tokens, heads=2):
    """The last step's output and cache."""
    cache = (tokens @ (W / 4)).reshape(len(tokens), heads, -1).transpose(1, 0, 2)
    scores = cache[:, -1:] @ cache.transpose(0, 2, 1)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return (weights / weights.sum(-1, keepdims=True) @ cache).reshape(1, WIDTH) @ V, cache


def accumulator(backend):
    """A state of fixed shape that can be updated in place, and one that cannot."""
    graph = """g (float[N, 64] x, float[N, 64] total, float[N, 64] hidden)
        => (float[N, 64] y, float[N, 64] new_total, float[N, 64] new_hidden) {
        new_total = Add(total, x)
        product = MatMul(hidden, w)
        new_hidden = Add(product, x)
        y = Mul(new_total, new_hidden)
    }"""
    return build(graph, backend, w=W / 2).stateful({"new_total": "total", "new_hidden": "hidden"})


def accumulator_answer(inputs):
    hidden = np.zeros_like(inputs[0])
    for x in inputs:
        hidden = hidden @ (W / 2) + x
    return sum(inputs) * hidden


def head_on_kept_rows(backend):
    """Many kinds of layer, and a second count, on the rows that a first count picks."""
    graph = """g (float[40, 64] x) => (float[1, 64] pooled, float[1, 1] image, float[1] few, float[1, 64] tail) {
        zero = Constant<value = int64 {0}>()
        first = Constant<value = int64[1] {0}>()
        end = Constant<value = int64[1] {1000}>()
        limit = Constant<value = float {0}>()
        column = Gather<axis = 1>(x, zero)
        is_kept = Greater(column, limit)
        rows = Compress<axis = 0>(x, is_kept)

        product = MatMul(rows, w)
        normal = LayerNormalization(product, gain)
        running = CumSum(normal, zero)
        shares = Softmax<axis = 0>(running)
        mixed = Mul(shares, rows)
        pooled = ReduceSum(mixed, first)

        shape = Constant<value = int64[4] {-1, 4, 4, 4}>()
        images = Reshape(rows, shape)
        features = Conv<pads = [1, 1, 1, 1]>(images, filters)
        peaks = MaxPool<kernel_shape = [2, 2]>(features)
        total = ReduceSum<keepdims = 0>(peaks)
        square = Constant<value = int64[2] {1, 1}>()
        image = Reshape(total, square)

        three = Constant<value = int64[1] {3}>()
        best, places = TopK(rows, three)
        high = Constant<value = float {2}>()
        is_high = Greater(best, high)
        line = Constant<value = int64[1] {-1}>()
        flags = Reshape(is_high, line)
        highs = Compress(best, flags)
        few = ReduceSum(highs, first)

        back = Constant<value = int64[1] {-2}>()
        last = Slice(rows, back, end, first)
        tail = ReduceSum(last, first)
    }"""
    return build(graph, backend, w=W, gain=random(WIDTH), filters=random(8, 4, 3, 3))
