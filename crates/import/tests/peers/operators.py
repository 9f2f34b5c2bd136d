"""Cases for what ONNX's own operator tests leave out: symbolic sizes, control flow, sequences, and the
nodes of ONNX Runtime and TensorRT.

Usage: operators.py [FOLDER]
"""

import numpy as np
import torch
import torchvision
from writing import case, main

# Sizes and broadcasting
case(
    "broadcast_sizes_that_may_be_one",
    """(float[a,3] x, float[b,3] y, float[c,1] z) => (o, m) {
    s = Add(x, y) t = Mul(s, z) o = Sub(t, x) u = Unsqueeze(x, one) v = Unsqueeze(y, two) m = MatMul(u, v) }""",
    dict(a=1, b=4, c=1),
    dict(a=4, b=1, c=4),
    dict(a=1, b=1, c=2),
)
case(
    "slices_of_symbolic_axes",
    """(float[n,m] x) => (a, b, c, d, e) {
    s = Shape<start=1>(x) h = Div(s, two) g = Neg(h)
    a = Slice(x, h, far, one) b = Slice(x, minus, back, zero, minus) c = Slice(x, one, g, one, two)
    d = Slice(x, two, one, zero) e = Slice(x, h, zero, one, minus) }""",
    dict(n=1, m=2),
    dict(n=3, m=7),
)
case(
    "sizes_through_floats",
    """(float[1,1,h,w] x) => (a, b, c, r) <float[4] k = {1, 1, 0.7, 1.5}, float three = {3}> {
    s = Shape(x) f = Cast<to=1>(s) q = Div(f, three) u = Ceil(q) i = Cast<to=7>(u)
    a = Resize<mode="linear">(x, , , i) b = Resize<mode="nearest">(x, , k)
    p = Mul(f, k) c = Cast<to=7>(p) n = ReduceProd<keepdims=0>(f) z = Sub(three, three) r = Range(z, n, three) }""",
    dict(h=10, w=3),
    dict(h=4, w=7),
)
case(
    "shapes_from_data",
    """(float[2,6] x, int64[3] s, int64[1] axis) => (a, b, c, d) {
    a = Reshape(x, s) b = ReduceSum<keepdims=0>(a, axis) c = Unsqueeze(b, axis) d = Tile(c, two_each) }""",
    dict(s=[0, -1, 2], axis=[-1]),
    dict(s=[3, 4, 1], axis=[0]),
)
case(
    "windows_on_symbolic_images",
    """(float[n,2,h,w] x, float[2,2,3,2] k) => (a, b, c, d, i, e) {
    a = Conv<auto_pad="SAME_LOWER", strides=[2,3]>(x, k)
    b = ConvTranspose<strides=[2,2], output_padding=[1,0], pads=[1,0,0,1]>(x, k)
    c = AveragePool<kernel_shape=[3,2], strides=[2,2], pads=[1,1,1,1], ceil_mode=1, count_include_pad=1>(x)
    d, i = MaxPool<kernel_shape=[2,2], strides=[2,3], ceil_mode=1>(x) e = LpPool<kernel_shape=[2,2], p=3>(x) }""",
    dict(n=1, h=2, w=3),
    dict(n=2, h=5, w=6),
)
case(
    "pads_that_crop",
    """(float[n,5] x) => (a, b, c) <int64[4] p = {1, -1, 0, 2}> {
    a = Pad(x, p) b = Pad<mode="reflect">(x, p) c = Pad<mode="edge">(x, p) }""",
    dict(n=3),
)
case(
    "resize_modes_on_symbolic_images",
    """(float[1,1,h,w] x, int64[4] s) => (a, b, c, d, e) {
    a = Resize<mode="cubic", exclude_outside=1, cubic_coeff_a=-0.5>(x, , , s)
    b = Resize<mode="linear", antialias=1>(x, , , s)
    c = Resize<coordinate_transformation_mode="align_corners", nearest_mode="ceil">(x, , , s)
    d = Resize<mode="linear", coordinate_transformation_mode="pytorch_half_pixel">(x, , , s)
    e = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, , , s) }""",
    dict(h=4, w=7, s=[1, 1, 7, 3]),
    dict(h=5, w=2, s=[1, 1, 1, 4]),
)
case(
    "old_resize_and_softmax",
    """(float[1,2,h,4] x) => (a, b, c) <float[4] up = {1, 1, 1.5, 2}, float[4] down = {1, 1, 1, 0.6}> {
    a = Resize<mode="linear">(x, up) b = Resize(x, down) c = Softmax<axis=2>(x) }""",
    dict(h=3),
    opset=10,
)
case(
    "einsum_forms",
    """(float[n,3,3] x, float[1,3,4] y, float[4] z) => (a, b, c) {
    a = Einsum<equation="...ii,...ij,j->...j">(x, y, z) b = Einsum<equation="bij,k">(x, z)
    c = Einsum<equation="bij,cjk->kbic">(x, y) }""",
    dict(n=2),
)
case(
    "large_integers",
    """(int64[4] x, int64[4] y, uint64[2] u) => (a, b, c, d) {
    a = Mod(x, y) b = Div(x, y) c = Mod<fmod=1>(y, x) v = Div(u, u) d = Max(u, v) }""",
    dict(x=[2**52 - 3, -7, 2**31, 5], y=[37, 2, -3, -5], u=[2**63 + 9, 3]),
)
case(
    "sixteen_bit_sums",
    """(float16[2,4] x) => (y) <float p = {2}> {
    q = CastLike(p, x) s = Pow(x, q) m = ReduceMean(s, minus) r = Sqrt(m) y = Div(x, r) }""",
    dict(x=[[300, -900, 2000, 4], [1, 2, 3, 4]]),
    peer=lambda x: [(x / np.sqrt(np.mean(x.astype(np.float32) ** 2, -1, keepdims=True))).astype(np.float16)],
)

# Selection
case(
    "selection_of_some_and_none",
    """(float[3,n] x, bool[3,n] keep, float[n,2] w) => (a, b, c, u, i, j, k) {
    z = NonZero(keep) t = Transpose(z) a = GatherND(x, t) f = Reshape(keep, minus) b = Compress(x, f)
    r = ArgMax<axis=0, keepdims=0>(x) c = Gather(w, r) u, i, j, k = Unique<sorted=0>(r) }""",
    dict(n=4),
    dict(n=3, keep=np.zeros((3, 3))),
)
case(
    "top_k_from_data",
    """(float[2,n,2] x, int64[1] k) => (v, i, d) {
    v, i = TopK<axis=1, largest=0>(x, k) t = Transpose<perm=[0,2,1]>(x) s = MatMul(t, x) d = Det(s) }""",
    dict(n=5, k=[3]),
    dict(n=2, k=[0]),
)
case(
    "scatter_duplicates",
    """(float[3,2] x, int64[n,2] i, float[n,2] u) => (a, b) {
    a = ScatterElements<reduction="add">(x, i, u)
    j = Slice(i, zero, one, one) b = ScatterND<reduction="max">(x, j, u) }""",
    dict(n=4, i=[[0, 1], [0, -1], [2, 1], [0, 0]]),
)
case(
    "suppression",
    """(float[2,n,4] b, float[2,3,n] s, float[1] least) => (y) <float[1] overlap = {0.1}> {
    y = NonMaxSuppression(b, s, far, overlap, least) }""",
    dict(n=9, least=[0]),
    dict(n=2, least=[9]),
)
case(
    "regions",
    """(float[2,2,6,7] x, float[r,4] boxes, int64[r] images, float[2,5] old) => (a, b, c) {
    a = RoiAlign<output_height=2, output_width=2, spatial_scale=0.5>(x, boxes, images)
    b = RoiAlign<sampling_ratio=2, output_width=3, coordinate_transformation_mode="output_half_pixel">(x, boxes, images)
    c = MaxRoiPool<pooled_shape=[2,3], spatial_scale=0.5>(x, old) }""",
    dict(r=2, boxes=[[0, 1, 13, 9], [3, 3, 5, 20]], images=[1, 0], old=[[1, 1, 2, 12, 9], [0, 5, 5, 6, 30]]),
)
case(
    "grid_samples_outside",
    """(float[1,2,3,w] x, float[1,2,4,2] g) => (a, b, c) {
    a = GridSample<padding_mode="reflection">(x, g) b = GridSample<mode="nearest", padding_mode="border">(x, g)
    c = GridSample<mode="cubic", align_corners=1>(x, g) }""",
    dict(w=4),
)

# Control flow
case(
    "branches_of_different_rank",
    """(float[2,c,3] x) => (y) {
    s = Shape<start=1, end=2>(x) q = Equal(s, one)
    z = If(q) <then_branch = t () => (a) { a = Squeeze(x, one) }, else_branch = e () => (b) { b = Identity(x) }>
    p = Softmax<axis=1>(z) f = Flatten(p) y = Relu(f) }""",
    dict(c=1),
    dict(c=3),
)
case(
    "loop_that_grows_until_done",
    """(float[n] x, float limit) => (y, sums) {
    m = ReduceL1<keepdims=0>(x) go = Less(m, limit)
    y, sums = Loop(, go, x) <body = b (int64 i, bool c, float[] v) => (bool more, float[] w, float total) {
        w = Concat<axis=0>(v, x) total = ReduceL1<keepdims=0>(w) more = Less(total, limit) }> }""",
    dict(n=2, x=[1, -2], limit=10),
    dict(n=3, limit=0),
)
case(
    "nested_loops_and_branches",
    """(float[n,2] x, int64 count) => (y) <int64 half = {2}> {
    y = Loop(count, , x) <body = b (int64 i, bool c, float[] v) => (bool d, float[] w) {
        d = Identity(c) odd = Mod(i, half) q = Cast<to=9>(odd)
        w = If(q) <then_branch = t () => (float[] a) { a = Slice(v, one, far, zero) },
            else_branch = e () => (float[] l) {
                l = Loop(i, , v) <body = k (int64 j, bool f, float[] u) => (bool g, float[] z) {
                    g = Identity(f) z = Add(u, u) }> }> }> }""",
    dict(n=4, count=5),
    dict(n=1, count=0),
)
case(
    "scan_backward_along_columns",
    """(float[2] s, float[2,n] x) => (last, all) {
    last, all = Scan(s, x) <num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1], scan_output_axes=[-1],
        body = b (float[2] a, float[2] v) => (float[2] c, float[2] o) { t = Tanh(a) c = Add(t, v) o = Neg(c) }> }""",
    dict(n=4),
)
case(
    "sequence_built_in_a_loop",
    """(float[2,n] x, int64 count, int64 at) => (a, b, c, length) {
    e = SequenceEmpty<dtype=1>()
    s = Loop(count, , e) <body = k (int64 i, bool f, seq(float[]) q) => (bool g, seq(float[]) r) {
        g = Identity(f) j = Reshape(i, one) end = Add(j, one) p = Slice(x, zero, end, one) r = SequenceInsert(q, p) }>
    a = ConcatFromSequence<axis=1>(s) b = SequenceAt(s, at) t = SequenceErase(s, at) u = SequenceInsert(t, x, at)
    c = ConcatFromSequence<axis=-1>(u) length = SequenceLength(t) }""",
    dict(n=4, count=3, at=1),
    dict(n=2, count=4, at=-2),
)
case(
    "sequences_split_and_mapped",
    """(float[2,n,3] x, float[3] y) => (a, b, c) <int64 pair = {2}> {
    s = SplitToSequence<axis=1, keepdims=0>(x)
    t = SequenceMap(s, y) <body = k (float[] u, float[] v) => (float[] w) { w = Mul(u, v) }>
    a = ConcatFromSequence<axis=2, new_axis=1>(t) p = SplitToSequence<axis=1>(x, pair) b = SequenceAt(p, pair)
    f = SplitToSequence<axis=2>(x) g = SequenceErase(f) c = ConcatFromSequence<axis=0>(g) }""",
    dict(n=5),
)
case(
    "optional_from_a_branch",
    """(float[n] x, bool q) => (y) {
    o = If(q) <then_branch = t () => (optional(float[n]) a) { a = Optional(x) },
        else_branch = e () => (optional(float[n]) b) { b = Optional<type=float[n]>() }>
    has = OptionalHasElement(o)
    y = If(has) <then_branch = u () => (float[] c) { c = OptionalGetElement(o) },
        else_branch = v () => (float[] d) { d = Neg(x) }> }""",
    dict(n=2, q=True),
    dict(n=3, q=False),
)

# Recurrent layers and signals
RAGGED = dict(t=4, n=3, lengths=[4, 2, 1]), dict(t=1, n=1, lengths=[1])
case(
    "lstm_ragged",
    """(float[t,n,2] x, float[2,12,2] w, float[2,12,3] r, float[2,24] b, int32[n] lengths, float[2,n,3] h,
        float[2,9] p) => (y, yh, yc, z, zh, zc) {
    y, yh, yc = LSTM<hidden_size=3, direction="bidirectional">(x, w, r, b, lengths, h, h)
    z, zh, zc = LSTM<hidden_size=3, direction="bidirectional", clip=0.9, activation_alpha=[0.3, 0.2],
        activation_beta=[0.4], activations=["HardSigmoid", "Tanh", "Softsign", "Sigmoid", "LeakyRelu", "Tanh"]
        >(x, w, r, b, lengths, h, h, p) }""",
    *RAGGED,
)
case(
    "gru_and_rnn_ragged",
    """(float[t,n,2] x, float[1,9,2] w, float[1,9,3] r, float[1,18] b, int32[n] lengths, float[1,3,2] u,
        float[1,3,3] v) => (y, yh, z, zh, p) {
    y, yh = GRU<hidden_size=3, direction="reverse", linear_before_reset=1>(x, w, r, b, lengths)
    z, zh = GRU<hidden_size=3>(x, w, r, b, lengths) p = RNN<hidden_size=3, activations=["Relu"]>(x, u, v) }""",
    *RAGGED,
)


def fourier(x, s, w):
    signal, frames = x.astype(float) @ [1, 1j], np.lib.stride_tricks.sliding_window_view(s[..., 0], 12, 1)[:, ::25]
    spectra = np.fft.ifft(signal), np.fft.fft(signal, 132), np.fft.rfft(frames * w)
    return [np.stack([z.real, z.imag], -1).astype(np.float32) for z in spectra]


case(
    "fourier_lengths",
    """(float[1,n,2] x, float[1,70,1] s, float[12] w) => (a, b, c) <int64 long = {132}, int64 step = {25}> {
    a = DFT<inverse=1>(x) b = DFT(x, long) c = STFT(s, step, w) }""",
    dict(n=6),
    peer=fourier,
)

# ONNX Runtime's nodes
PADDED = dict(mask=[[1, 1, 1], [1, 1, 0]], lengths=[3, 1])
case(
    "fused_attention",
    """(float[2,s,4] x, float[4,12] w, float[12] b, int32[2,s] mask, int32[2] lengths, float[2,2,2,2,2] past,
        float[1,2,s,s] bias) => (y, z, u, present) {
    y = com.microsoft.Attention<num_heads=2>(x, w, b, mask, , bias)
    z = com.microsoft.Attention<num_heads=1, qkv_hidden_sizes=[5,5,2], scale=0.3>(x, w, b, lengths)
    u, present = com.microsoft.Attention<num_heads=2, unidirectional=1>(x, w, b, , past) }""",
    dict(s=3, **PADDED),
)
case(
    "fused_multi_head_attention",
    """(float[2,2,4] q, float[2,s,4] k, float[2,s,4] v, float[12] b, int32[2,s] mask, int32[2] lengths,
        float[2,2,1,2] past) => (y, z, u, keys, values) {
    y = com.microsoft.MultiHeadAttention<num_heads=2>(q, k, v, b, mask)
    z = com.microsoft.MultiHeadAttention<num_heads=2>(q, k, v, , lengths)
    u, keys, values = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>(k, k, v, b, , , past, past) }""",
    dict(s=3, **PADDED),
)
case(
    "fused_norms",
    """(int32[2,s] ids, int32[2,s] mask, float[5,4] words, float[4,4] places, float[2,4] kinds, float[4] g,
        float[4] b) => (e, n, y, sum, z, r) {
    e, n = com.microsoft.EmbedLayerNormalization(ids, mask, words, places, kinds, g, b, mask)
    y, , , sum = com.microsoft.SkipLayerNormalization<epsilon=0.001>(e, e, g, b, g)
    z = com.microsoft.SkipSimplifiedLayerNormalization(y, e, g, b) r = SimplifiedLayerNormalization(z, g) }""",
    dict(s=3, ids=[[4, 0, 2], [1, 1, 3]], mask=PADDED["mask"]),
)
case(
    "fused_activations_and_products",
    """(float[2,n,4] x, float[4] b, float[1,2,3,3] i, float[2,2,1,1] k) => (a, c, d, e, m, f) {
    a = com.microsoft.BiasGelu(x, b) c = com.microsoft.FastGelu(x, b) d = com.microsoft.QuickGelu(x)
    e = com.microsoft.Gelu(x) m = com.microsoft.FusedMatMul<transB=1, transBatchA=1, transBatchB=1, alpha=0.5>(x, x)
    f = com.microsoft.FusedConv<activation="Clip", activation_params=[-0.5, 1.0]>(i, k) }""",
    dict(n=3),
)
case(
    "quantized_products",
    """(float[n,32] x, uint8[3,2,8] w, float[3,2] s, uint8[3,1] z, uint8[32,2] v, uint8[2] vz) => (a, b, c) {
    a = com.microsoft.MatMulNBits<K=32, N=3, bits=4, block_size=16>(x, w, s, z)
    q, scale, zp = DynamicQuantizeLinear(x) b = MatMulInteger(q, v, zp, vz) c = DequantizeLinear(q, scale, zp) }""",
    dict(n=2),
)


# TensorRT's plugins
def detections(boxes, scores, least, overlap, rows, no_class):
    """Class 0 is the background."""
    counts, found = np.zeros((len(boxes), 1), np.int32), np.zeros((len(boxes), rows, 6), np.float32)
    found[..., 5] = no_class
    for image, (corners, score) in enumerate(zip(torch.tensor(boxes), torch.tensor(scores), strict=True)):
        which, label = torch.nonzero((score > least) & (torch.arange(score.shape[1]) > 0), as_tuple=True)
        kept = torchvision.ops.batched_nms(corners[which], score[which, label], label, overlap)[:rows]
        counts[image] = len(kept)
        found[image, : len(kept)] = torch.column_stack([corners[which], score[which, label], label])[kept]
    return [counts, found[..., :4], found[..., 4], found[..., 5]]


def efficient_nms(boxes, scores):
    corners = torchvision.ops.box_convert(torch.tensor(boxes), "cxcywh", "xyxy").numpy()
    *rest, classes = detections(corners, 1 / (1 + np.exp(-scores)), 0.6, 0.3, 5, 0)
    return [*rest, classes.astype(np.int32)]


def deformable_attention(value, sizes, starts, places, weights):
    total = 0
    for level, ((height, width), start) in enumerate(zip(sizes, starts, strict=True)):
        image = torch.tensor(value[0, start : start + height * width]).permute(1, 2, 0).unflatten(2, (height, width))
        grid = torch.tensor(places[0, :, :, level]).transpose(0, 1) * 2 - 1
        samples = torch.nn.functional.grid_sample(image, grid, align_corners=False).numpy()
        total = total + np.einsum("hdqp,qhp->qhd", samples, weights[0, :, :, level])
    return [total[None]]


CENTRES = np.random.default_rng(0).uniform(0.3, 0.7, (2, 8, 4))
case(
    "efficient_nms",
    """(float[2,n,4] b, float[2,n,3] s) => (count, boxes, scores, classes) {
    count, boxes, scores, classes = TRT.EfficientNMS_TRT<score_threshold=0.6, iou_threshold=0.3, max_output_boxes=5,
        background_class=0, score_activation=1, box_coding=1, plugin_version="1">(b, s) }""",
    dict(n=8, b=CENTRES),
    dict(n=1, b=CENTRES[:, :1]),
    peer=efficient_nms,
)
case(
    "batched_nms",
    """(float[2,8,1,4] b, float[2,8,3] s) => (count, boxes, scores, classes) {
    count, boxes, scores, classes = BatchedNMSDynamic_TRT<shareLocation=1, backgroundLabelId=0, numClasses=3, topK=8,
        keepTopK=4, scoreThreshold=0.1, iouThreshold=0.4>(b, s) }""",
    dict(b=np.add(CENTRES, [-0.25, -0.25, 0.25, 0.25])[:, :, None]),
    peer=lambda b, s: detections(b[:, :, 0], s, 0.1, 0.4, 4, -1),
)
case(
    "modulated_deformable_conv",
    """(float[1,4,4,3] x, float[1,16,3,4] o, float[1,8,3,4] m, float[2,2,2,2] w, float[2] b) => (y) {
    y = TRT.ModulatedDeformConv2d<stride=[2,1], padding=[1,1], dilation=[1,1], group=2,
        deformable_group=2>(x, o, m, w, b) }""",
    peer=lambda x, o, m, w, b: [
        torchvision.ops.deform_conv2d(*map(torch.tensor, (x, o, w, b)), (2, 1), 1, mask=torch.tensor(m)).numpy()
    ],
)
case(
    "deformable_attention",
    """(float[1,8,2,3] v, int32[2,2] sizes, int32[2] starts, float[1,2,2,2,2,2] p, float[1,2,2,2,2] w) => (y) {
    y = TRT.MultiscaleDeformableAttnPlugin_TRT(v, sizes, starts, p, w) }""",
    dict(sizes=[[2, 3], [1, 2]], starts=[0, 6], p=np.random.default_rng(1).uniform(-0.1, 1.1, (1, 2, 2, 2, 2, 2))),
    peer=deformable_attention,
)
case(
    "instance_norm_plugin",
    """(float[1,2,3,n] x) => (y) {
    y = InstanceNormalization_TRT<epsilon=0.00001, scales=[2.0, 3.0], bias=[0.5, -1.0], relu=1, alpha=0.1>(x) }""",
    dict(n=2),
    peer=lambda x: [
        torch.nn.functional.leaky_relu(
            torch.nn.functional.instance_norm(
                torch.tensor(x), None, None, torch.tensor([2.0, 3]), torch.tensor([0.5, -1])
            ),
            0.1,
        ).numpy()
    ],
)

if __name__ == "__main__":
    main()
