"""Cases for what ONNX Runtime's optimizers and export helpers write, and for ONNX's retired operators.

Where ONNX Runtime has no CPU kernel, the peer is the graph that the operator stands for, or NumPy.

Usage: optimizers.py [FOLDER]
"""

import numpy as np
from writing import case, main


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def single(*arrays):
    return [np.asarray(array, np.float32) for array in arrays]


case(
    "diffusion_operators",
    """(float[n,3,3,4] x, float[4,2,3,2] w, float[4,4,1,1] point, float[4] bias, float[4] gamma, float[n,4] skip)
    => (a, b, c, s, d) {
    a = com.microsoft.NhwcConv<group=2, pads=[1,1,0,1], strides=[2,1]>(x, w, bias)
    b = com.microsoft.NhwcFusedConv<activation="Relu">(x, point, bias, x)
    c, s = com.microsoft.SkipGroupNorm<groups=2, activation=1>(x, gamma, bias, skip, gamma)
    first = Transpose<perm=[0,3,1,2]>(x)
    d = com.microsoft.SkipGroupNorm<groups=2, activation=0, channels_last=0>(first, gamma, bias, first) }""",
    dict(n=2),
    like="""first = Transpose<perm=[0,3,1,2]>(x) k = Transpose<perm=[0,3,1,2]>(w)
    p = Conv<group=2, pads=[1,1,0,1], strides=[2,1]>(first, k, bias) a = Transpose<perm=[0,2,3,1]>(p)
    q = Conv(first, point, bias) r = Add(q, first) t = Relu(r) b = Transpose<perm=[0,2,3,1]>(t)
    row = Unsqueeze(skip, one) cell = Unsqueeze(row, one) s = Sum(x, cell, gamma) u = Transpose<perm=[0,3,1,2]>(s)
    v = GroupNormalization<num_groups=2>(u, gamma, bias) g = Sigmoid(v) h = Mul(v, g) c = Transpose<perm=[0,2,3,1]>(h)
    twice = Add(first, first) d = GroupNormalization<num_groups=2>(twice, gamma, bias)""",
)
case(
    "fused_products_and_biases",
    """(float[2,3,4] x, float[4,4] w, float[4] bias, float[2,1,4] inner, float[3,4] outer, float8e4m3fn[3,4] codes)
    => (a, b, c, d, e, f, g, h) <float s = {0.5}> {
    a = com.microsoft.GemmFastGelu(x, w, bias)
    b = com.microsoft.FusedGemm<alpha=0.5, activation="Selu", activation_gamma=2.0>(outer, w, bias)
    c = com.microsoft.FusedMatMulActivation<transB=1, activation="Softmax", activation_axis=1>(x, w)
    d = com.microsoft.BiasSoftmax<axis=2, is_inner_broadcast=1>(x, inner)
    e = com.microsoft.BiasSoftmax<axis=2, is_inner_broadcast=0>(x, outer)
    f = com.microsoft.BiasDropout(x, bias, x) g = com.microsoft.TransposeMatMul<transB=1>(x, w)
    h = com.microsoft.GemmFloat8<transB=1, activation="RELU">(codes, codes, , s, s) }""",
    weights=dict(codes=None),
    like="""p = MatMul(x, w) a = com.microsoft.FastGelu(p, bias) q = Gemm<alpha=0.5>(outer, w, bias)
    b = Selu<gamma=2.0>(q) t = Transpose(w) g = MatMul(x, t) c = Softmax<axis=1>(g) i = Add(x, inner) d = Softmax(i)
    o = Add(x, outer) e = Softmax(o) f = Sum(x, bias, x) real = DequantizeLinear(codes, s)
    square = Gemm<transB=1>(real, real) h = Relu(square)""",
)
case(
    "contrib_operators",
    """(float[n,m,m] x, float[3,2] p, float[4,2] q, int64[5] k, int32 axis) => (a, b, c, d, e, f, g, u, places, counts)
    <int64[4] pads = {0, 1, 1, 0}, int64 start = {2}, int64 limit = {5}> {
    a = com.microsoft.Inverse(x) b = com.microsoft.CDist(p, q) c = com.microsoft.CDist<metric="euclidean">(p, q)
    d = com.microsoft.UnfoldTensor<dim=0, size=2, step=2>(q) e = com.microsoft.Pad<mode="edge">(p, pads)
    r = com.microsoft.Range(start, limit) f = com.microsoft.ExpandDims(r, axis) g = com.microsoft.Trilu<upper=0>(x)
    v = Cast<to=1>(k) u, places, counts = com.microsoft.Unique(v) }""",
    dict(n=2, m=3, k=[3, 1, 3, 0, 1], axis=-1),
    tolerance=1e-4,
)


def spectra(x, y):
    def parts(z):
        return np.stack([z.real, z.imag], -1)

    spectrum = np.fft.rfft(x)
    other = y[..., 0] + 1j * y[..., 1]
    products = [parts(spectrum * other), parts(spectrum * other.conj())]
    return single(parts(spectrum), parts(np.fft.rfft2(x)), x, np.fft.irfft(other), *products)


case(
    "real_fourier_transforms",
    """(float[n,3,6] x, float[3,4,2] y) => (a, b, c, d, e, f) {
    a = com.microsoft.Rfft(x) b = com.microsoft.Rfft<signal_ndim=2>(x) c = com.microsoft.Irfft<signal_ndim=2>(b)
    d = com.microsoft.Irfft<signal_ndim=1>(y) e = com.microsoft.ComplexMul(a, y)
    f = com.microsoft.ComplexMulConj(a, y) }""",
    dict(n=2),
    peer=spectra,
)
case(
    "transposed_convolution_with_pads_from_data",
    """(float[1,2,3,3] x, float[2,1,3,2] w, int64[4] pads, float[1] bias) => (y) {
    y = com.microsoft.ConvTransposeWithDynamicPads<strides=[2,2], output_padding=[1,0]>(x, w, pads, bias) }""",
    dict(pads=[1, 0, 2, 1]),
)
case(
    "crops",
    """(float[2,2,4,5] x, float[3,4] boxes, int32[3] images) => (a, b) <int32[2] s = {3, 4}, int32[2] t = {1, 2}> {
    a = com.microsoft.CropAndResize<extrapolation_value=7.0>(x, boxes, images, s)
    b = com.microsoft.CropAndResize<mode="nearest">(x, boxes, images, t) }""",
    dict(boxes=[[0, 0, 1, 1], [0.1, 0.9, 0.7, 0.2], [-0.2, 0.3, 0.8, 1.3]], images=[1, 0, 1]),
)
case(
    "packed_sequences",
    """(float[b,s,8] x, int32[b] lengths, float[8,24] w, float[24] bias, float[1,2,s,s] extra, float[b,s,1] real)
    => (a, c, d) <int64[4] split = {-1, 2, 1, 4}> {
    tokens, offsets, starts, longest = com.microsoft.RemovePadding(x, lengths)
    p = com.microsoft.PackedAttention<num_heads=2>(tokens, w, bias, offsets, starts, extra)
    a = com.microsoft.RestorePadding(p, offsets)
    q = com.microsoft.PackedMultiHeadAttention<num_heads=2, scale=0.3>(tokens, p, tokens, bias, offsets, starts)
    c = com.microsoft.RestorePadding(q, offsets)
    heads = Reshape(tokens, split) all = Concat<axis=2>(heads, heads, heads)
    r = com.microsoft.PackedMultiHeadAttention<num_heads=2>(all, , , , offsets, starts)
    d = com.microsoft.RestorePadding(r, offsets) }""",
    dict(b=2, s=3, lengths=[2, 3], real=[[[1], [1], [0]], [[1], [1], [1]]]),
    weights=dict(w=lambda values: values / 3, bias=None),
    like="""p = com.microsoft.Attention<num_heads=2>(x, w, bias, lengths, , extra) a = Mul(p, real)
    q = com.microsoft.MultiHeadAttention<num_heads=2, scale=0.3>(x, p, x, bias, lengths) c = Mul(q, real)
    r = com.microsoft.MultiHeadAttention<num_heads=2>(x, x, x, , lengths) d = Mul(r, real)""",
)


def position_biases(table, queries, query_bias, weights, bias, strengths):
    """T5's buckets, and WavLM's gates."""

    def buckets(distance, count):
        exact = count // 2
        far = exact + np.log(np.maximum(distance, 1) / exact) / np.log(9 / exact) * (count - exact)
        return np.where(distance < exact, distance, np.minimum(far.astype(int), count - 1))

    ahead = np.arange(11) - np.arange(11)[:, None]
    by_head = table.reshape(1, 2, 8)
    both_ways = by_head[:, :, (ahead > 0) * 4 + buckets(abs(ahead), 4)]
    heads = (queries + query_bias).reshape(1, 11, 2, 2).swapaxes(1, 2)
    gates = 1 / (1 + np.exp(-(heads @ weights + bias).reshape(1, 2, 11, 2, 3).sum(-1)))
    gated = (gates[..., :1] * (gates[..., 1:] * strengths - 1) + 2) * both_ways
    return single(both_ways, by_head[:, :, buckets(np.maximum(-ahead, 0), 8)], gated)


case(
    "relative_position_biases",
    """(float[8,2] table, float[1,s,4] q, float[4] qb, float[2,6] w, float[6] bias, float[1,2,1,1] eco) => (a, b, c) {
    s = Shape<start=1, end=2>(q)
    a = com.microsoft.RelativePositionBias<max_distance=9, is_bidirectional=1>(table, s, s)
    b = com.microsoft.RelativePositionBias<max_distance=9>(table, s, s)
    c = com.microsoft.GatedRelativePositionBias<num_heads=2>(q, qb, a, w, bias, eco) }""",
    dict(s=11),
    peer=position_biases,
)


def longformer(x, weights, bias, mask, global_weights, global_bias, flags):
    y = np.zeros_like(x)
    for token in np.flatnonzero(mask[0] >= 0):
        projected = x[0] @ global_weights + global_bias if flags[0, token] else x[0] @ weights + bias
        q, k, v = projected.reshape(-1, 3, 2, 2).transpose(1, 2, 0, 3)
        seen = ((abs(np.arange(8) - token) <= 2) | (flags[0] + flags[0, token] > 0)) & (mask[0] >= 0)
        y[0, token] = (softmax(q[:, [token]] @ k[:, seen].swapaxes(1, 2) / 2**0.5) @ v[:, seen]).ravel()
    return [y]


case(
    "longformer_attention",
    """(float[1,8,4] x, float[4,12] w, float[12] b, float[1,8] mask, float[4,12] gw, float[12] gb, int32[1,8] flags)
    => (y) { y = com.microsoft.LongformerAttention<num_heads=2, window=2>(x, w, b, mask, gw, gb, flags) }""",
    dict(mask=[[0] * 7 + [-1e4]], flags=[[1, 1] + [0] * 6]),
    peer=longformer,
)
case(
    "retired_operators",
    """(float[2,2,h,5] x) => (a, b, c, d, e, f) {
    a = Crop<border=[1,2,0,1]>(x) b = Crop<border=[2,1,0,0], scale=[2,3]>(x) c = Scale<scale=1.5>(x)
    d = DynamicSlice(x, one, minus, two) e = MeanVarianceNormalization<across_channels=1>(x)
    f = MeanVarianceNormalization<normalize_variance=0>(x) }""",
    dict(h=4),
    opset=8,
)


def caffe2_operators(state, gates, lengths, time):
    update = 1 / (1 + np.exp(-gates[..., 2:4]))
    following = state * update + np.tanh(gates[..., 4:]) * (1 - update)
    running = (time < lengths)[:, None]
    filled = [np.full((1, 3, 2, 2), 1.5), [[1, 2], [3, 4]]]
    return single(np.where(running, following, state), following * running, *filled)


case(
    "retired_caffe2_operators",
    """(float[1,3,2] h, float[1,3,6] gates, int32[3] lengths, int32 t) => (a, b, c, d) {
    a = GRUUnit(h, gates, lengths, t) b = GRUUnit<drop_states=1>(h, gates, lengths, t)
    c = ConstantFill<value=1.5, extra_shape=[2]>(h) d = GivenTensorFill<shape=[2,2], values=[1.0,2.0,3.0,4.0]>() }""",
    dict(lengths=[1, 2, 3], t=1),
    opset=8,
    peer=caffe2_operators,
)
case(
    "batch_statistics",
    """(float[n,2,3] x, float[2] s, float[2] b, float[2] m, float[2] v) => (y, mean, variance) {
    y, mean, variance = BatchNormalization<training_mode=1, momentum=0.7, epsilon=0.1>(x, s, b, m, v) }""",
    dict(n=3, v=np.abs),
)

if __name__ == "__main__":
    main()
