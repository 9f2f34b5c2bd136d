"""Cases for the operators that ONNX Runtime's quantizers write. Usage: quantizers.py [FOLDER]"""

import numpy as np
from writing import case, main


def small(values):
    return 0.01 + np.abs(values) / 50


def seven_bits(codes):
    """ONNX Runtime's products saturate on some processors unless the weights leave a bit free."""
    return codes % 128 - 64


for kind, low, high in [("uint8", 113, 131), ("int8", -15, 3)]:
    scales = f"float s = {{0.0213}}, float t = {{0.0371}}, {kind} z = {{{low}}}, {kind} u = {{{high}}}"
    case(
        f"qlinear_elementwise_{kind}",
        f"""({kind}[n,3,4] x, {kind}[3,1] y, bool[n,3,4] keep) => (a, b, c, d, e, f, g) <{scales}> {{
        a = com.microsoft.QLinearAdd(x, s, z, y, t, u, t, z) b = com.microsoft.QLinearMul(x, s, z, y, t, u, t, u)
        c = com.microsoft.QLinearLeakyRelu<alpha=0.2>(x, s, z, t, u) d = com.microsoft.QLinearSigmoid(x, t, u, s, z)
        e = com.microsoft.QLinearConcat<axis=-2>(t, u, x, s, z, a, t, u, c, t, z)
        f = com.microsoft.QLinearWhere(keep, x, s, z, a, t, u, t, z)
        g = com.microsoft.QLinearLeakyRelu(x, t, u, s, z) }}""",
        dict(n=2),
    )
    case(
        f"qlinear_pools_{kind}",
        f"""({kind}[n,4,5,3] x) => (a, b, c, d, e, f, g) <{scales}, float p = {{0.00390625}}> {{
        a = com.microsoft.QLinearAveragePool<kernel_shape=[2,2], strides=[2,1], ceil_mode=1>(x, s, z, t, u)
        b = com.microsoft.QLinearAveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1,
            channels_last=1>(x, s, z, t, u)
        c = com.microsoft.QLinearGlobalAveragePool(x, t, z, s, u)
        d = com.microsoft.QLinearGlobalAveragePool<channels_last=1>(x, t, z, s, u)
        e = com.microsoft.NhwcMaxPool<kernel_shape=[2,3], auto_pad="SAME_UPPER">(x)
        f = com.microsoft.QLinearSoftmax<opset=13, axis=1>(x, s, z, p, u)
        g = com.microsoft.QLinearSoftmax<opset=11, axis=2>(x, s, z, p, u) }}""",
        dict(n=2),
    )
case(
    "qlinear_mean",
    """(uint8[2,4,5] x) => (y) <float s = {0.02}, float t = {0.013}, uint8 z = {120}> {
    y = com.microsoft.QLinearReduceMean<axes=[1], keepdims=0>(x, s, z, t, z) }""",
    like="r = DequantizeLinear(x, s, z) m = ReduceMean<keepdims=0>(r, one) y = QuantizeLinear(m, t, z)",
)
case(
    "qlinear_products",
    """(uint8[n,12] x, uint8[n,4,5,2] image, int8[12,6] w, uint8[6,12] v, float[6] ws, uint8[6] vz, int32[6] bias,
    int8[6,2,3,3] k) => (a, b, c, d)
    <float s = {0.02}, float t = {0.41}, uint8 z = {120}, int8 none = {0}> {
    a = com.microsoft.QGemm(x, s, z, w, s, none, bias, t, z)
    b = com.microsoft.QGemm<transB=1, alpha=0.5>(x, s, z, v, ws, vz, bias)
    xt = Transpose(x) c = com.microsoft.QGemm<transA=1>(xt, s, z, w, s, none)
    d = com.microsoft.QLinearConv<channels_last=1, pads=[1,0,1,0]>(image, s, z, k, ws, none, t, z, bias) }""",
    dict(n=3),
    weights=dict(w=seven_bits, v=None, ws=small, vz=None, bias=None, k=seven_bits),
)
case(
    "dynamic_products",
    """(float[n,3,12] x, int16[2,3] short, int8[12,6] w, uint8[12,6] v, float[6] ws, uint8[6] vz, float[6] bias)
    => (a, b, c, d, e) <float s = {0.02}> {
    a = com.microsoft.DynamicQuantizeMatMul(x, w, s) b = com.microsoft.DynamicQuantizeMatMul(x, v, ws, vz, bias)
    q, qs, qz = DynamicQuantizeLinear(x)
    c = com.microsoft.MatMulIntegerToFloat(q, v, qs, ws, qz, vz, bias)
    d = com.microsoft.MatMulIntegerToFloat(q, w, qs, s)
    t = Transpose(short) e = com.microsoft.MatMulInteger16(short, t) }""",
    dict(n=2),
    weights=dict(w=seven_bits, v=None, ws=small, vz=None, bias=None),
)
case(
    "quantized_attention",
    """(float[n,3,8] x, int32[n] lengths, float[2,n,2,2,4] past, int8[8,24] w, float[24] ws, int8[24] wz,
    float[24] bias) => (a, b, present) <float s = {0.01}> {
    q, qs, qz = DynamicQuantizeLinear(x)
    a = com.microsoft.QAttention<num_heads=2, scale=0.3>(q, w, bias, qs, ws, lengths, qz, wz)
    b, present = com.microsoft.QAttention<num_heads=2, unidirectional=1>(q, w, bias, qs, s, , qz, , past) }""",
    dict(n=2, lengths=[3, 2]),
    weights=dict(w=seven_bits, ws=small, wz=lambda codes: codes % 5, bias=None),
)
case(
    "quantized_embedding",
    """(int32[2,3] ids, int32[2,3] kinds, int32[2,3] mask, uint8[5,8] words, uint8[4,8] places, uint8[2,8] segments,
    uint8[8] gamma, uint8[8] beta) => (a, count, b, nothing)
    <float s = {0.02}, float t = {0.03}, uint8 z = {120}, uint8 u = {131}> {
    a, count = com.microsoft.QEmbedLayerNormalization<epsilon=0.01>(ids, kinds, words, places, segments, gamma, beta,
        mask, s, t, s, t, s, z, u, u, z, u)
    b, nothing = com.microsoft.QEmbedLayerNormalization(ids, , words, places, , gamma, beta, ,
        s, t, , t, s, z, u, , z, u) }""",
    dict(ids=[[4, 0, 2], [1, 3, 3]], kinds=[[0, 0, 1], [0, 1, 1]], mask=[[1, 1, 1], [1, 1, 0]]),
    weights=dict.fromkeys(["words", "places", "segments", "gamma", "beta"]),
)
case(
    "dynamic_lstm",
    """(float[t,2,6] x, int32[2] lengths, float[2,2,4] h, int8[2,6,16] w, int8[2,4,16] r, float[2,32] bias,
    float[2,12] peep, float[2,16] each, int8[2,16] zeros) => (a, ah, ac, b)
    <float[2] s = {0.01, 0.02}, int8[2] z = {3, -2}> {
    a, ah, ac = com.microsoft.DynamicQuantizeLSTM<hidden_size=4, direction="bidirectional">(x, w, r, bias, lengths,
        h, h, , s, z, each, zeros)
    b = com.microsoft.DynamicQuantizeLSTM<hidden_size=4, direction="bidirectional", clip=2.0>(x, w, r, , , , , peep,
        each, zeros, s, z) }""",
    dict(t=3, lengths=[3, 2], h=np.tanh),
    weights=dict(w=seven_bits, r=seven_bits, bias=None, peep=None, each=lambda x: small(x) / 2, zeros=np.zeros_like),
    # ONNX Runtime also rounds the state to 8 bits at each step.
    tolerance=0.02,
)
case(
    "block_products",
    """(float[n,40] x, uint8[5,3,8] w4, uint8[5,3,16] w8, uint8[5,3,4] w2, float[5,3] s, uint8[5,2] z4, float[5,3] zf,
    int32[40] groups, float[5] bias, uint8[100] codes, float[13] peaks) => (a, b, c, d, e, f, g) {
    a = com.microsoft.MatMulNBits<K=40, N=5, bits=4, block_size=16, weight_prepacked=0>(x, w4, s, z4, , bias)
    b = com.microsoft.MatMulNBits<K=40, N=5, bits=4, block_size=16>(x, w4, s, , groups)
    c = com.microsoft.MatMulNBits<K=40, N=5, bits=4, block_size=16>(x, w4, s, zf, groups)
    d = com.microsoft.MatMulNBits<K=40, N=5, bits=8, block_size=16>(x, w8, s)
    e = com.microsoft.MatMulNBits<K=40, N=5, bits=2, block_size=16>(x, w2, s)
    f = com.microsoft.MatMulBnb4<K=40, N=5, block_size=16, quant_type=0>(x, codes, peaks)
    g = com.microsoft.MatMulBnb4<K=40, N=5, block_size=16, quant_type=1>(x, codes, peaks) }""",
    dict(n=2),
    weights=dict.fromkeys(["w4", "w8", "w2", "z4", "zf", "bias", "codes", "peaks"])
    | dict(s=small, groups=lambda values: values % 3),
)
# ONNX Runtime's CPU kernels drop packed zero points beside g_idx, and depart from the definition of transB=0.
case(
    "block_products_by_definition",
    """(float[32,32] x, float[2,2] row, uint8[2,2,8] w, float[2,2] s, uint8[2,1] z, int32[32] groups, uint8[32] codes,
    float[4] peaks) => (a, b) <float[2,2] unpacked = {3, 12, 9, 0}> {
    a = com.microsoft.MatMulNBits<K=32, N=2, block_size=16>(x, w, s, z, groups)
    b = com.microsoft.MatMulBnb4<K=32, N=2, block_size=16, quant_type=1, transB=0>(row, codes, peaks) }""",
    weights=dict.fromkeys(["w", "s", "codes", "peaks"])
    | dict(x=np.eye(32), z=[[0xC3], [0x09]], groups=lambda values: values % 2),
    like="""a = com.microsoft.MatMulNBits<K=32, N=2, block_size=16>(x, w, s, unpacked, groups)
    matrix = com.microsoft.MatMulBnb4<K=32, N=2, block_size=16, quant_type=1>(x, codes, peaks)
    b = Gemm<transB=1>(row, matrix)""",
)
case(
    "block_gathers",
    """(int64[2,2] ids, int4[4,40] signed, uint4[4,40] unsigned, uint8[4,24] bytes, float[4,3] s, uint4[4,3] z,
    uint8[4,2] packed, float[4,2] t, float[1,40] down) => (a, b, c, d, e, f, g) {
    a = com.microsoft.GatherBlockQuantized<block_size=16>(signed, ids, s)
    b = com.microsoft.GatherBlockQuantized<block_size=16>(unsigned, ids, s)
    c = com.microsoft.GatherBlockQuantized<block_size=16, gather_axis=1>(unsigned, ids, s, z)
    d = com.microsoft.GatherBlockQuantized<block_size=16>(bytes, ids, s, packed)
    e = com.microsoft.GatherBlockQuantized<block_size=16, bits=8>(bytes, ids, t)
    f = com.microsoft.GatherBlockQuantized<block_size=32, bits=2>(bytes, ids, s)
    g = com.microsoft.GatherBlockQuantized<block_size=16, quantize_axis=0>(signed, ids, down) }""",
    dict(ids=[[3, -1], [0, 1]]),
    dict(ids=[[2, 77], [-4, 1]]),
    weights=dict.fromkeys(["signed", "unsigned", "bytes", "s", "z", "packed", "t", "down"]),
)

if __name__ == "__main__":
    main()
