"""Cases for ONNX Runtime's decoder operators. Usage: decoders.py [FOLDER]"""

import numpy as np
from writing import case, main

GROUPED = "com.microsoft.GroupQueryAttention"
HEADS = "num_heads=2, kv_num_heads=1"
STEP = """float[b,s,32] q, float[b,s,16] k, float[b,s,16] v, float[b,1,p,16] pk, float[b,1,p,16] pv, int32[b] last,
    int32 total"""
TABLES = dict(cos=np.cos, sin=np.sin)
PROMPT = dict(b=2, s=3, p=0, last=[2, 2], total=3)
TOKEN = dict(b=2, s=1, p=4, last=[4, 2], total=5)
CHUNK = dict(b=1, s=2, p=3, last=[4], total=5)
BUFFER = dict(b=2, s=1, p=6, last=[3, 1], total=4)

case(
    "grouped_attention",
    f"""({STEP}, float[8,8] cos, float[8,8] sin, float[2] sinks) => (a, ak, av, c, ck, d, e) {{
    a, ak, av = {GROUPED}<{HEADS}, do_rotary=1>(q, k, v, pk, pv, last, total, cos, sin)
    all = Concat<axis=2>(q, k, v)
    c, ck, cv = {GROUPED}<{HEADS}, do_rotary=1, rotary_interleaved=1, scale=0.4, local_window_size=2>(all, , , pk, pv,
        last, total, cos, sin)
    d, dk, dv = {GROUPED}<{HEADS}, softcap=1.5, smooth_softmax=1>(q, k, v, pk, pv, last, total)
    e, ek, ev = {GROUPED}<{HEADS}>(q, k, v, pk, pv, last, total, , , , , sinks) }}""",
    PROMPT,
    TOKEN,
    CHUNK,
    BUFFER,
    weights=TABLES | dict(sinks=None),
)
case(
    "grouped_attention_extras",
    f"""({STEP}, int64[b,s] ids, float[1,2,s,t] bias, float[8,8] cos, float[8,8] sin) => (a, c, cqk, d, dqk, e) {{
    a, ak, av = {GROUPED}<{HEADS}, do_rotary=1, softcap=1.5>(q, k, v, pk, pv, last, total, cos, sin, ids, bias)
    c, ck, cv, cqk = {GROUPED}<{HEADS}, qk_output=1, softcap=1.5>(q, k, v, pk, pv, last, total, , , , bias)
    d, dk, dv, dqk = {GROUPED}<{HEADS}, qk_output=2>(q, k, v, pk, pv, last, total)
    e, ek, ev = {GROUPED}<{HEADS}, causal=0>(q, k, v, pk, pv, last, total) }}""",
    PROMPT | dict(t=3, ids=[[1, 2, 3], [0, 4, 2]]),
    TOKEN | dict(t=5, last=[4, 4], ids=[[7], [1]]),
    CHUNK | dict(t=5, ids=[[5, 2]]),
    weights=TABLES,
)
case(
    "grouped_attention_padded",
    f"""({STEP}, int32[b] counts, float[b,s,1] real) => (a) {{
    y, yk, yv = {GROUPED}<{HEADS}>(q, k, v, pk, pv, last, total, , , , , , , , , , counts) a = Mul(y, real) }}""",
    dict(b=2, s=2, p=6, last=[3, 1], total=6, counts=[2, 1], real=[[[1], [1]], [[1], [0]]]),
)
case(
    "grouped_attention_sliding_cache",
    f"""({STEP}, bool[p,1] kept) => (a, keys) <float nothing = {{0}}> {{
    a, ak, av = {GROUPED}<{HEADS}, local_window_size=3, sliding_window_cache=1>(q, k, v, pk, pv, last, total)
    keys = Where(kept, ak, nothing) }}""",
    dict(b=1, s=5, p=3, last=[4], total=5, kept=np.ones_like),
    dict(b=2, s=1, p=4, last=[6, 2], total=7, kept=[[1], [1], [1], [0]]),
    dict(b=1, s=2, p=4, last=[7], total=8, kept=np.ones_like),
)
case(
    "grouped_attention_norms",
    f"""({STEP}, float[16] qn, float[16] kn) => (a, ak)
    <int64[4] split = {{0, 0, -1, 16}}, int64[3] join = {{0, 0, -1}}> {{
    a, ak, av = {GROUPED}<{HEADS}, qk_norm_epsilon=0.1, k_norm_epsilon=0.3>(q, k, v, pk, pv, last, total, , , , , , , ,
        qn, kn) }}""",
    CHUNK,
    like=f"""heads = Reshape(q, split) normed = SimplifiedLayerNormalization<epsilon=0.1>(heads, qn)
    nq = Reshape(normed, join) nk = SimplifiedLayerNormalization<epsilon=0.3>(k, kn)
    a, ak, av = {GROUPED}<{HEADS}>(nq, nk, v, pk, pv, last, total)""",
)
for bits, kind, width in [(8, "int8", 16), (4, "uint8", 8)]:
    case(
        f"grouped_attention_cache_of_{bits}_bits",
        f"""({STEP.replace("float[b,1,p,16]", f"{kind}[b,1,p,{width}]")}, float[1,1,1,16] each) => (a, ak, av) {{
        a, ak, av = {GROUPED}<{HEADS}, k_quant_type="PER_CHANNEL", v_quant_type="PER_CHANNEL",
            kv_cache_bit_width={bits}>(q, k, v, pk, pv, last, total, , , , , , each, each) }}""",
        PROMPT,
        CHUNK,
        weights=dict(each=lambda values, bits=bits: (2 + np.abs(values)) / 2 ** (bits - 1)),
    )
case(
    "rotary_embeddings",
    """(float[b,3,16] x, float[b,2,3,8] heads, int64[b,3] ids, int64[1] first, float[9,4] cos, float[9,4] sin,
    float[9,2] short) => (a, c, d, e) {
    a = com.microsoft.RotaryEmbedding(x, ids, cos, sin)
    c = com.microsoft.RotaryEmbedding<interleaved=1, scale=1.0>(heads, first, cos, sin)
    d = com.microsoft.RotaryEmbedding<num_heads=2, rotary_embedding_dim=4>(x, first, short, short)
    e = com.microsoft.RotaryEmbedding<num_heads=2, rotary_embedding_dim=4, interleaved=1>(heads, ids, short,
        short) }""",
    dict(b=2, ids=[[0, 5, 2], [8, 1, 1]], first=[4]),
    weights=TABLES | dict(short=None),
)
case(
    "attention_on_shared_buffers",
    """(float[4,1,8] q, float[4,1,8] k, float[4,1,8] v, float[4,2,5,4] pk, float[4,2,5,4] pv, int32[1] used,
    int32[2,2,5] beams, float[24] bias, float[4,2,3,4] cross)
    => (a, c, d, e, float[4,2,1,6] qk) <int32[1] width = {2}> {
    a, ak, av = com.microsoft.MultiHeadAttention<num_heads=2>(q, k, v, bias, , , pk, pv, used, beams)
    c, ck, cv = com.microsoft.DecoderMaskedMultiHeadAttention<num_heads=2, past_present_share_buffer=1>(q, k, v, , ,
        pk, pv, used, width, beams)
    d = com.microsoft.DecoderMaskedMultiHeadAttention<num_heads=2>(q, cross, cross)
    e, ek, ev, qk = com.microsoft.MultiHeadAttention<num_heads=2>(q, k, v, , , , pk, pv) }""",
    dict(used=[3], beams=lambda values: values % 2),
)


def rotary_attention(x, weights, bias, past, used, square):
    """GPT-NeoX's attention on a buffer, as ONNX Runtime's CUDA kernel takes it."""
    start = used[0]
    end = start + x.shape[1]
    q, k, v = (x @ weights + bias).reshape(1, -1, 3, 2, 8).transpose(2, 0, 3, 1, 4)
    angles = np.arange(start, end)[:, None] / 1e4 ** (np.arange(2) / 2)
    for part in q, k:
        turned = (part[..., :2] + 1j * part[..., 2:4]) * np.exp(1j * angles)
        part[..., :4] = np.concatenate([turned.real, turned.imag], -1)
    present = past.copy()
    present[:, :, :, start:end] = k, v
    scores = q @ present[0, :, :, :end].swapaxes(2, 3) / 8**0.5
    shares = np.exp(scores) * square[:, :, start:end, :end]
    y = shares / shares.sum(-1, keepdims=True) @ present[1, :, :, :end]
    return [y.swapaxes(1, 2).reshape(1, -1, 16).astype(np.float32), present]


case(
    "attention_with_rotary",
    """(float[1,2,4] x, float[4,48] w, float[48] bias, float[2,1,2,6,8] past, int32[1] used, int32[1,1,6,6] square)
    => (y, present) {
    y, present = com.microsoft.Attention<num_heads=2, do_rotary=1, rotary_embedding_dim=4,
        past_present_share_buffer=1>(x, w, bias, square, past, , used) }""",
    dict(used=[3], square=np.tril(np.ones((1, 1, 6, 6)))),
    peer=rotary_attention,
)

case(
    "hybrid_layers",
    """(float[1,t,8] q, float[1,t,8] v, float[1,2,4,4] state, float[1,t,2] decay, float[1,t,2] rate, float[1,3,t] x,
    float[3,1,3] w, float[1,3,2] past) => (a, after, c, present) {
    a, after = com.microsoft.LinearAttention<q_num_heads=2, kv_num_heads=2>(q, q, v, state, decay, rate)
    c, present = com.microsoft.CausalConvWithState<activation="silu", ndim=1>(x, w, , past) }""",
    dict(t=3, q=lambda values: values / 2, decay=lambda values: -abs(values), rate=np.cos),
)

SWIGLU = 'activation_type="swiglu", swiglu_fusion=1'
#: Without `router_weights`, ONNX Runtime's QMoE normalizes on the CPU whether it is asked to or not.
NORMALIZED = f"{SWIGLU}, normalize_routing_weights=1"
case(
    "experts",
    f"""(float[n,8] x, float[n,4] logits, float[4,6,8] w1, float[4,6] b1, float[4,8,6] w2, float[4,8] b2,
    float[4,8,3] narrow) => (a, b, c, d, e) {{
    a = com.microsoft.MoE<k=1>(x, logits, w1, b1, w2, b2)
    b = com.microsoft.MoE<k=2, activation_type="gelu">(x, logits, w1, , w2)
    c = com.microsoft.MoE<k=3, activation_type="silu", normalize_routing_weights=1>(x, logits, w1, b1, w2)
    d = com.microsoft.MoE<k=2, activation_type="identity">(x, logits, w1, , w2, b2)
    e = com.microsoft.MoE<k=2, {SWIGLU}, activation_alpha=1.7, activation_beta=1.0, swiglu_limit=2.0>(x, logits,
        w1, b1, narrow, b2) }}""",
    dict(n=5),
    weights=dict.fromkeys(["w1", "b1", "w2", "b2", "narrow"]),
)


def sparse_mixture(x, logits, w1, w2, w3):
    """Phi-3.5-MoE's layer, token by token. It is given twice, for the two ways to store its weights."""
    y = np.zeros_like(x)
    for token, (row, scores) in enumerate(zip(x, logits.copy(), strict=True)):
        for _ in range(2):
            best = scores.argmax()
            near = [s for s in scores if s > -np.inf and (scores[best] - s) / max(abs(s), scores[best]) <= 0.02]
            gate = w1[best] @ row
            hidden = gate / (1 + np.exp(-gate)) * (w3[best] @ row)
            y[token] += w2[best] @ hidden / np.exp(np.array(near) - scores[best]).sum()
            scores[best] = -np.inf
    return [y, y]


case(
    "experts_with_gates",
    """(float[3,8] x, float[3,4] logits, float[4,6,8] w1, float[4,8,6] w2, float[4,6,8] w3) => (a, b) {
    a = com.microsoft.MoE<k=2, activation_type="silu", use_sparse_mixer=1>(x, logits, w1, , w2, , w3)
    both = Concat<axis=1>(w1, w3)
    b = com.microsoft.MoE<k=2, activation_type="swiglu", swiglu_fusion=2, use_sparse_mixer=1>(x, logits, both, ,
        w2) }""",
    dict(logits=[[1, 1.01, 0.995, -1], [3, 1, 2, 0], [-1, -2, -1.01, -1.02]]),
    weights=dict.fromkeys(["w1", "w2", "w3"]),
    peer=sparse_mixture,
)
case(
    "quantized_experts",
    f"""(float[1,n,32] x, float[n,3] logits, float[n,3] given, uint8[3,32,16] w1, float[3,32] s1, float[3,32] b1,
    uint8[3,32,8] w2, float[3,32] s2, float[3,32,2] t1, float[3,32,1] t2, uint8[3,32,1] z, uint8[3,32,32] v1)
    => (a, b, c, d, e) {{
    a = com.microsoft.QMoE<k=2, {NORMALIZED}>(x, logits, w1, s1, b1, w2, s2, b1)
    b = com.microsoft.QMoE<k=2, {NORMALIZED}, block_size=16>(x, logits, w1, t1, , w2, t2, , , , , z, z)
    c = com.microsoft.QMoE<k=2, {NORMALIZED}, expert_weight_bits=8>(x, logits, v1, s1, , w1, s2)
    d = com.microsoft.QMoE<k=2, {SWIGLU}>(x, logits, w1, s1, , w2, s2, , , , , , , , given)
    e = com.microsoft.QMoE<k=2, {NORMALIZED}>(x, logits, w1, s1, , w2, s2, , , , , , , ,
        given) }}""",
    dict(n=3, given=np.abs),
    weights=dict.fromkeys(["w1", "b1", "w2", "z", "v1"])
    | dict.fromkeys(["s1", "s2", "t1", "t2"], lambda values: np.abs(values) / 50),
)

if __name__ == "__main__":
    main()
