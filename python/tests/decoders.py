"""Small decoders in each layout that exporters write. All have the same weights, and compute `scores`."""

import json
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

LAYERS, HIDDEN, HEADS, KV_HEADS, FFN, VOCABULARY, POSITIONS = 2, 256, 8, 2, 320, 301, 1200
WIDTH, BLOCK = HIDDEN // HEADS, 32
LAYOUTS = ["plain", "cast", "no_positions", "merged", "grouped", "int4", "scatter"]
#: Their caches are of open size, of `FIXED_ROOM` rows, and circular.
SCATTERING, FIXED_ROOM = ("scatter", "fixed", "ring"), 24

_random = np.random.default_rng(0)


def _matrix(depth, columns):
    """Weights that four bits hold exactly: their codes, scales and values."""
    codes = _random.integers(0, 16, (columns, depth // BLOCK, BLOCK), np.uint8)
    scales = (_random.uniform(0.5, 1.5, (*codes.shape[:2], 1)) / (4.6 * depth**0.5)).astype("e").astype("f")
    scales *= _random.choice(np.array([-1, 1], "f"), scales.shape)
    return codes, scales, ((codes - np.float32(8)) * scales).reshape(columns, depth).T


_SHAPES = {"q": HIDDEN, "k": KV_HEADS * WIDTH, "v": KV_HEADS * WIDTH, "o": HIDDEN, "gate": FFN, "up": FFN}
WEIGHTS = {f"{n}.{name}": _matrix(HIDDEN, columns) for n in range(LAYERS) for name, columns in _SHAPES.items()}
WEIGHTS |= {f"{n}.down": _matrix(FFN, HIDDEN) for n in range(LAYERS)} | {"head": _matrix(HIDDEN, VOCABULARY)}
EMBEDDING = 0.3 * _random.standard_normal((VOCABULARY, HIDDEN), np.float32)
ANGLES = np.outer(np.arange(POSITIONS), 1e4 ** -(np.arange(0, WIDTH, 2) / WIDTH))
#: Sharper attention makes a token depend on the positions and on which keys are hidden.
SCALE = 3 * WIDTH**-0.5


def scores(tokens, encoded=None):
    """The scores after each of the tokens, in FP64. `encoded` is an encoder's output, for the layout "encoder"."""
    count = len(tokens)
    cos, sin = np.cos(ANGLES[:count]), np.sin(ANGLES[:count])

    def norm(x):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5)

    def rotate(x):
        low, high = np.split(x, 2, -1)
        return np.concatenate([low * cos - high * sin, high * cos + low * sin], -1)

    x = EMBEDDING[tokens].astype(np.float64)
    if encoded is not None:
        keys = encoded @ WEIGHTS["0.o"][2]
        shares = np.exp(x @ keys.T)
        x = x + (shares / shares.sum(-1, keepdims=True)) @ keys
    for n in range(LAYERS):
        q, k, v = ((norm(x) @ WEIGHTS[f"{n}.{name}"][2]).reshape(count, -1, WIDTH).swapaxes(0, 1) for name in "qkv")
        k, v = (np.repeat(heads, HEADS // KV_HEADS, 0) for heads in (rotate(k), v))
        shares = np.tril(np.exp(rotate(q) @ k.swapaxes(1, 2) * SCALE))
        mixed = (shares / shares.sum(-1, keepdims=True)) @ v
        x = x + mixed.swapaxes(0, 1).reshape(count, HIDDEN) @ WEIGHTS[f"{n}.o"][2]
        gate, up = (norm(x) @ WEIGHTS[f"{n}.{name}"][2] for name in ("gate", "up"))
        x = x + (gate / (1 + np.exp(-gate)) * up) @ WEIGHTS[f"{n}.down"][2]
    return norm(x) @ WEIGHTS["head"][2]


def shortfall(prompt, made, encoded=None):
    """How far the worst of the new tokens scores under the best one."""
    after = scores([*prompt, *made[:-1]], encoded)[-len(made) :]
    return (after.max(1) - after[np.arange(len(made)), made]).max()


CACHES = [f"{n}.{kind}" for n in range(LAYERS) for kind in ("key", "value")]


class Writer:
    def __init__(self, layout):
        self.layout, self.nodes, self.constants, self.count = layout, [], {}, 0

    def constant(self, value, name=None):
        name = name or f"constant{len(self.constants)}"
        self.constants[name] = onnx.numpy_helper.from_array(np.ascontiguousarray(value).reshape(np.shape(value)), name)
        return name

    def op(self, kind, *inputs, outputs=1, **attributes):
        self.count += 1
        names = [f"t{self.count}.{k}" for k in range(outputs)]
        inputs = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.nodes.append(helper.make_node(kind, inputs, names, **attributes))
        return names[0] if outputs == 1 else names

    def product(self, x, name):
        codes, scales, values = WEIGHTS[name]
        if self.layout != "int4":
            return self.op("MatMul", x, self.constant(values, name))
        sizes = {"K": values.shape[0], "N": values.shape[1], "bits": 4, "block_size": BLOCK}
        packed = codes[..., ::2] | codes[..., 1::2] << 4
        return self.op("MatMulNBits", x, packed, scales.ravel(), domain="com.microsoft", **sizes)

    def norm(self, x):
        mean = self.op("ReduceMean", self.op("Mul", x, x), [-1])
        return self.op("Div", x, self.op("Sqrt", self.op("Add", mean, np.float32(1e-5))))

    def size(self, x, axis):
        return self.op("Gather", self.op("Shape", x), axis)

    def plain_attention(self, n, q, k, v, has_past):
        total = self.size("attention_mask", 1)
        queries = self.op("Range", self.size("past_key_values.0.key", 2) if has_past else 0, total, 1)
        causal = self.op("LessOrEqual", self.op("Range", 0, total, 1), self.op("Unsqueeze", queries, [1]))
        real = self.op("Unsqueeze", self.op("Cast", "attention_mask", to=TensorProto.BOOL), [1, 2])
        mask = self.op("Where", self.op("And", causal, real), np.float32(0), np.finfo("f").min)
        positions = self.op("Unsqueeze", queries, [0]) if self.layout == "no_positions" else "position_ids"
        tables = (np.tile(wave(ANGLES), 2).astype("f") for wave in (np.cos, np.sin))
        cos, sin = (self.op("Unsqueeze", self.op("Gather", table, positions), [1]) for table in tables)

        def rotated(x):
            low, high = (self.op("Slice", x, [start], [start + WIDTH // 2], [3]) for start in (0, WIDTH // 2))
            turned = self.op("Concat", self.op("Neg", high), low, axis=3)
            return self.op("Add", self.op("Mul", x, cos), self.op("Mul", turned, sin))

        def repeated(x):
            copies = self.op("Expand", self.op("Unsqueeze", x, [2]), [1, 1, HEADS // KV_HEADS, 1, 1])
            return self.op("Reshape", copies, [0, HEADS, -1, WIDTH])

        def cast(x, to):
            return self.op("Cast", x, to=to) if self.layout == "cast" else x

        def joined(kind, x):
            past = f"past_key_values.{n}.{kind}"
            return self.op("Concat", cast(past, TensorProto.FLOAT), x, axis=2) if has_past else x

        q, k, v = (self.op("Transpose", self.op("Reshape", x, [0, 0, -1, WIDTH]), perm=[0, 2, 1, 3]) for x in (q, k, v))
        k, v = joined("key", rotated(k)), joined("value", v)
        products = self.op("MatMul", rotated(q), self.op("Transpose", repeated(k), perm=[0, 1, 3, 2]))
        shares = self.op("Softmax", self.op("Add", self.op("Mul", products, np.float32(SCALE)), mask), axis=-1)
        mixed = self.op("Transpose", self.op("MatMul", shares, repeated(v)), perm=[0, 2, 1, 3])
        return self.op("Reshape", mixed, [0, 0, -1]), cast(k, TensorProto.DOUBLE), cast(v, TensorProto.DOUBLE)

    def grouped_attention(self, n, q, k, v, has_past):
        last = self.op("Sub", self.op("ReduceSum", "attention_mask", [1], keepdims=0), 1)
        lengths = (self.op("Cast", x, to=TensorProto.INT32) for x in (last, self.size("attention_mask", 1)))
        tables = (wave(ANGLES).astype("f") for wave in (np.cos, np.sin))
        pasts = (f"past_key_values.{n}.{kind}" for kind in ("key", "value"))
        settings = {"num_heads": HEADS, "kv_num_heads": KV_HEADS, "do_rotary": 1, "scale": SCALE}
        inputs = q, k, v, *pasts, *lengths, *tables
        return self.op("GroupQueryAttention", *inputs, outputs=3, domain="com.microsoft", **settings)

    def scattered_attention(self, n, q, k, v, has_past):
        tables = [wave(ANGLES).astype("f") for wave in (np.cos, np.sin)]
        q, k, v = (self.op("Transpose", self.op("Reshape", x, [0, 0, -1, WIDTH]), perm=[0, 2, 1, 3]) for x in (q, k, v))
        q, k = (self.op("RotaryEmbedding", x, *tables, "position_ids") for x in (q, k))
        mode = "circular" if self.layout == "ring" else "linear"
        k = self.op("TensorScatter", f"past_key_values.{n}.key", k, "write_indices", mode=mode)
        v = self.op("TensorScatter", f"past_key_values.{n}.value", v, "write_indices", mode=mode)
        mixed = self.op("Attention", q, k, v, "", "", "", "nonpad_kv_seqlen", is_causal=1, scale=SCALE)
        return self.op("Reshape", self.op("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, -1]), k, v

    def cross_attention(self, x, has_past):
        """As Optimum writes it, the branch that reads the encoder's cache gives back an empty one."""
        keys = "past_key_values.0.encoder.key" if has_past else self.product("encoder_hidden_states", "0.o")
        split = self.op("Transpose", self.op("Reshape", keys, [0, -1, HEADS, WIDTH]), perm=[0, 2, 3, 1])
        shares = self.op("Softmax", self.op("MatMul", x, self.op("Reshape", split, [0, HIDDEN, -1])), axis=-1)
        present = self.op("Identity", np.zeros((0, 1, HIDDEN), "f")) if has_past else keys
        return self.op("Add", x, self.op("MatMul", shares, keys)), [present]

    def layers(self, has_past):
        """The logits, and then the caches."""
        attention = self.grouped_attention if self.layout in ("grouped", "int4") else self.plain_attention
        attention = self.scattered_attention if self.layout in SCATTERING else attention
        x, presents = self.op("Gather", self.constant(EMBEDDING, "embedding"), "input_ids"), []
        x, encoder_caches = self.cross_attention(x, has_past) if self.layout == "encoder" else (x, [])
        for n in range(LAYERS):
            normed = self.norm(x)
            mixed, *caches = attention(n, *(self.product(normed, f"{n}.{name}") for name in "qkv"), has_past)
            presents += caches
            x = self.op("Add", x, self.product(mixed, f"{n}.o"))
            normed = self.norm(x)
            gate, up = (self.product(normed, f"{n}.{name}") for name in ("gate", "up"))
            gated = self.op("Mul", self.op("Mul", gate, self.op("Sigmoid", gate)), up)
            x = self.op("Add", x, self.product(gated, f"{n}.down"))
        return [self.product(self.norm(x), "head"), *presents, *encoder_caches]

    def branch(self, has_past):
        outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in self.layers(has_past)]
        nodes, self.nodes = self.nodes, []
        return helper.make_graph(nodes, "branch", [], outputs)


def write(layout, folder=".", **config):
    """Saves FOLDER/model.onnx, and beside it a config.json if there are settings."""
    writer, info = Writer(layout), helper.make_tensor_value_info
    lengths = {"input_ids": "tokens", "attention_mask": "total"}
    if layout in ("plain", "cast", "merged", "encoder", *SCATTERING):
        lengths["position_ids"] = "tokens"
    inputs = [info(name, TensorProto.INT64, ["batch", length]) for name, length in lengths.items()]
    if layout in SCATTERING:
        inputs += [info(name, TensorProto.INT64, ["batch"]) for name in ("write_indices", "nonpad_kv_seqlen")]
    past = FIXED_ROOM if layout == "fixed" else "past"
    cache_type = TensorProto.DOUBLE if layout == "cast" else TensorProto.FLOAT
    width = "width" if layout == "int4" else WIDTH
    inputs += [info(f"past_key_values.{name}", cache_type, ["batch", KV_HEADS, past, width]) for name in CACHES]
    caches = [*CACHES, "0.encoder.key"] if layout == "encoder" else CACHES
    if layout == "encoder":
        names = "encoder_hidden_states", "past_key_values.0.encoder.key"
        inputs += [info(name, TensorProto.FLOAT, ["batch", "encoded", HIDDEN]) for name in names]
    if layout in ("merged", "encoder"):
        inputs.append(info("use_cache_branch", TensorProto.BOOL, [1]))
        branches = {"then_branch": writer.branch(True), "else_branch": writer.branch(False)}
        results = writer.op("If", "use_cache_branch", outputs=1 + len(caches), **branches)
    else:
        results = writer.layers(True)
    outputs = [info("logits", TensorProto.FLOAT, None), *(info(f"present.{n}", cache_type, None) for n in caches)]
    writer.nodes += [helper.make_node("Identity", [x], [port.name]) for x, port in zip(results, outputs, strict=True)]
    graph = helper.make_graph(writer.nodes, layout, inputs, outputs, writer.constants.values())
    opsets = [helper.make_opsetid("", 24 if layout in SCATTERING else 18), helper.make_opsetid("com.microsoft", 1)]
    Path(folder).mkdir(parents=True, exist_ok=True)
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), Path(folder, "model.onnx"))
    if config:
        Path(folder, "config.json").write_text(json.dumps(config))
    return Path(folder, "model.onnx")
