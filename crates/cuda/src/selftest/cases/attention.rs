//! Attention, spelled out as exporters do.

use tk_ir::{Binary, DType, Dim, Expr, Literal, Op, Result, Scalar, Tensor, Unary, ValueId};

use super::builder::step;
use super::{Case, Cases};

#[derive(Clone, Copy)]
enum Masking {
    Nothing,
    /// A tensor of this many rows is added.
    Added(usize),
    /// A random tensor of booleans hides keys.
    Filled,
    /// A query sees the keys from this many back up to its own place. The last query's place is the last key's.
    Window(i64),
    /// A bias for each head, one for each pair of images, and a soft cap.
    BiasedAndCapped,
    /// As a window, but with a finite mask that also hides the first keys, and so some rows whole.
    Padded(i64),
    /// The keys are a grid with rows of this length, and a bias is the sum of one by row and one by column.
    Grid(usize),
}

struct AttentionCase {
    name: &'static str,
    /// Of queries, and of keys.
    heads: [usize; 2],
    queries: usize,
    keys: usize,
    width: usize,
    masking: Masking,
}

const BATCH: usize = 2;
const ALL_KEYS: i64 = 1 << 20;
const CASES: [AttentionCase; 16] = [
    AttentionCase { name: "attention", heads: [3, 3], queries: 197, keys: 197, width: 64, masking: Masking::Nothing },
    AttentionCase {
        name: "attention masked",
        heads: [3, 3],
        queries: 21,
        keys: 70,
        width: 40,
        masking: Masking::Added(1),
    },
    AttentionCase {
        name: "attention wide",
        heads: [3, 3],
        queries: 150,
        keys: 523,
        width: 104,
        masking: Masking::Added(150),
    },
    AttentionCase {
        name: "attention filled",
        heads: [2, 1],
        queries: 33,
        keys: 141,
        width: 32,
        masking: Masking::Filled,
    },
    AttentionCase {
        name: "attention causal",
        heads: [4, 2],
        queries: 601,
        keys: 650,
        width: 128,
        masking: Masking::Window(ALL_KEYS),
    },
    AttentionCase {
        name: "attention window",
        heads: [1, 1],
        queries: 700,
        keys: 700,
        width: 80,
        masking: Masking::Window(150),
    },
    AttentionCase {
        name: "attention many heads",
        heads: [140, 70],
        queries: 140,
        keys: 140,
        width: 8,
        masking: Masking::Window(ALL_KEYS),
    },
    AttentionCase {
        name: "attention biased",
        heads: [3, 3],
        queries: 49,
        keys: 49,
        width: 32,
        masking: Masking::BiasedAndCapped,
    },
    AttentionCase {
        name: "attention 160",
        heads: [2, 2],
        queries: 140,
        keys: 200,
        width: 160,
        masking: Masking::Nothing,
    },
    AttentionCase {
        name: "attention 512",
        heads: [1, 1],
        queries: 130,
        keys: 150,
        width: 512,
        masking: Masking::Nothing,
    },
    AttentionCase {
        name: "attention padded",
        heads: [2, 1],
        queries: 520,
        keys: 520,
        width: 24,
        masking: Masking::Padded(90),
    },
    AttentionCase {
        name: "attention on a grid",
        heads: [2, 2],
        queries: 70,
        keys: 140,
        width: 32,
        masking: Masking::Grid(14),
    },
    AttentionCase { name: "attention 30", heads: [2, 2], queries: 64, keys: 65, width: 30, masking: Masking::Nothing },
    AttentionCase {
        name: "decoding attention",
        heads: [8, 2],
        queries: 1,
        keys: 301,
        width: 64,
        masking: Masking::BiasedAndCapped,
    },
    AttentionCase {
        name: "decoding attention long",
        heads: [6, 2],
        queries: 1,
        keys: 5003,
        width: 128,
        masking: Masking::Added(1),
    },
    AttentionCase {
        name: "decoding attention window",
        heads: [2, 2],
        queries: 5,
        keys: 2000,
        width: 40,
        masking: Masking::Window(200),
    },
];

const fn self_attention(
    name: &'static str,
    heads: usize,
    tokens: usize,
    width: usize,
    masking: Masking,
) -> AttentionCase {
    AttentionCase { name, heads: [heads; 2], queries: tokens, keys: tokens, width, masking }
}

/// Each with the channels of the tokens.
const PROJECTED: [(AttentionCase, usize); 4] = [
    (self_attention("attention projected", 3, 128, 64, Masking::Added(1)), 328),
    (self_attention("attention projected causal", 2, 77, 48, Masking::Window(ALL_KEYS)), 72),
    (self_attention("attention projected biased", 3, 49, 32, Masking::BiasedAndCapped), 136),
    (self_attention("attention projected many heads", 340, 10, 16, Masking::Nothing), 200),
];

impl Case {
    /// Keys or values, with each head repeated for its group of queries.
    fn shared_heads(&mut self, layer: &AttentionCase) -> Result<ValueId> {
        let [all, few] = layer.heads;
        let own = self.typed_input(DType::F32, &[BATCH, few, 1, layer.keys, layer.width], &[], 0.7);
        let shape = [BATCH, few, all / few, layer.keys, layer.width].map(Into::into).into();
        let repeated = self.add(Op::Expand { shape }, &[own])?;
        self.reshape(repeated, &[BATCH, all, layer.keys, layer.width])
    }

    /// `heads * cosines + concat(-high, low) * sines`, of the halves of each head.
    fn rotated(&mut self, heads: ValueId, [cosines, sines]: [ValueId; 2]) -> Result<ValueId> {
        let mut shape = self.shape(heads);
        shape[3] = shape[3].floor_div(2);
        let mut half = |start: Dim| {
            let starts = vec![Dim::ZERO, Dim::ZERO, Dim::ZERO, start];
            self.add(Op::Slice { starts, steps: vec![1; 4], shape: shape.clone() }, &[heads])
        };
        let [low, high] = [half(Dim::ZERO)?, half(shape[3].clone())?];
        let negated = self.unary(Unary::Neg, high)?;
        let turned = self.add(Op::Concat { axis: 3 }, &[negated, low])?;
        let first = self.binary(Binary::Mul, heads, cosines)?;
        let second = self.binary(Binary::Mul, turned, sines)?;
        self.binary(Binary::Add, first, second)
    }

    /// Whether each query sees each key.
    fn sees_keys(&mut self, layer: &AttentionCase, back: i64) -> Result<ValueId> {
        let past = (layer.keys - layer.queries) as i64;
        let mut expr = Expr::default();
        let [query, key] = [0, 1].map(|axis| expr.push(Scalar::Index(axis)));
        let [low, high] =
            [past - back, past].map(|limit| expr.push(Scalar::Const(Literal::integer(DType::I64, limit))));
        let distance = expr.push(Scalar::Binary(Binary::Sub, key, query));
        let is_earlier = expr.push(Scalar::Binary(Binary::LessEqual, distance, high));
        if back < ALL_KEYS {
            let is_recent = expr.push(Scalar::Binary(Binary::LessEqual, low, distance));
            expr.push(Scalar::Binary(Binary::And, is_earlier, is_recent));
        }
        let expr = expr.rooted_at(if back < ALL_KEYS { expr.root() } else { is_earlier });
        self.add(Op::Map { shape: vec![layer.queries.into(), layer.keys.into()], expr }, &[])
    }

    fn add_mask(&mut self, scores: ValueId, is_seen: ValueId, fill: f32) -> Result<ValueId> {
        let [seen, hidden] = [0.0, fill].map(|entry| Scalar::Const(Literal::float(DType::F32, entry.into())));
        let mask =
            self.map(&[is_seen], vec![Scalar::Input(0), seen, hidden, Scalar::Select(step(0), step(1), step(2))])?;
        self.binary(Binary::Add, scores, mask)
    }

    fn attend(&mut self, [queries, keys, values]: [ValueId; 3], layer: &AttentionCase) -> Result<ValueId> {
        let keys = self.transpose(keys, &[0, 1, 3, 2])?;
        let scores = self.add(Op::MatMul, &[queries, keys])?;
        let scores = self.masked(scores, layer)?;
        let weights = self.add(Op::Softmax { axis: 3, log: false }, &[scores])?;
        let attended = self.add(Op::MatMul, &[weights, values])?;
        // An output is stored in FP32, and the input of another layer in 16 bits.
        if layer.keys.is_multiple_of(2) { Ok(attended) } else { self.dense(attended, 8) }
    }

    fn masked(&mut self, scores: ValueId, layer: &AttentionCase) -> Result<ValueId> {
        let shape = [BATCH, layer.heads[0], layer.queries, layer.keys];
        match layer.masking {
            Masking::Nothing => Ok(scores),
            Masking::Added(rows) => {
                let mask = self.input(&[BATCH, 1, rows, layer.keys]);
                self.binary(Binary::Add, scores, mask)
            }
            Masking::Filled => {
                let [a, b] = [(); 2].map(|()| self.input(&[layer.queries, layer.keys]));
                let is_kept = self.binary(Binary::Less, a, b)?;
                let fill = Scalar::Const(Literal::float(DType::F32, f32::MIN.into()));
                let select = Scalar::Select(step(1), step(0), step(2));
                self.map(&[scores, is_kept], vec![Scalar::Input(0), Scalar::Input(1), fill, select])
            }
            Masking::Window(back) => {
                let is_seen = self.sees_keys(layer, back)?;
                self.add_mask(scores, is_seen, f32::NEG_INFINITY)
            }
            Masking::Padded(back) => {
                let is_real = (0..layer.keys).map(|key| f32::from(key >= layer.keys / 4)).collect();
                let is_real = self.graph.add_constant("", Tensor::new([layer.keys], is_real));
                let limit = self.typed_input(DType::F32, &[1], &[], 0.4);
                let limit = self.unary(Unary::Sigmoid, limit)?;
                let test = Expr {
                    steps: vec![Scalar::Input(0), Scalar::Input(1), Scalar::Binary(Binary::Less, step(0), step(1))],
                };
                let is_real = self.add(Op::Map { shape: vec![layer.keys.into()], expr: test }, &[limit, is_real])?;
                let is_near = self.sees_keys(layer, back)?;
                let is_seen = self.binary(Binary::And, is_near, is_real)?;
                self.add_mask(scores, is_seen, f32::MIN)
            }
            Masking::Grid(columns) => {
                let grid = [BATCH * shape[1], layer.queries, layer.keys / columns, columns];
                let by_row = self.input(&[grid[0], grid[1], grid[2], 1]);
                let by_column = self.input(&[grid[0], grid[1], 1, grid[3]]);
                let sum = Expr {
                    steps: vec![Scalar::Input(0), Scalar::Input(1), Scalar::Binary(Binary::Add, step(0), step(1))],
                };
                let bias = self.add(Op::Map { shape: grid.map(Into::into).into(), expr: sum }, &[by_row, by_column])?;
                let bias = self.reshape(bias, &shape)?;
                self.binary(Binary::Add, scores, bias)
            }
            Masking::BiasedAndCapped => {
                let by_head = self.weights(&shape[1..], 1);
                let scores = self.binary(Binary::Add, scores, by_head)?;
                let scores = self.reshape(scores, &[1, BATCH, shape[1], shape[2], shape[3]])?;
                let by_image = self.weights(&[BATCH, 1, layer.queries, layer.keys], 1);
                let scores = self.binary(Binary::Add, scores, by_image)?;
                let scores = self.reshape(scores, &shape)?;
                self.unary(Unary::Tanh, scores)
            }
        }
    }
}

impl Cases {
    pub fn attention(&mut self) -> Result<()> {
        CASES.iter().try_for_each(|layer| self.add_attention(layer))?;
        PROJECTED.iter().try_for_each(|(layer, depth)| self.add_projected(layer, *depth))?;
        self.add_rotary("attention with rotary positions", 150, 64)?;
        self.add_rotary("attention with a few rotary positions", 3, 24)
    }

    /// One product makes the queries, keys and values from tokens of `depth` channels. An odd number of tokens lies
    /// sequence-first, as in PyTorch's `MultiheadAttention`.
    fn add_projected(&mut self, layer: &AttentionCase, depth: usize) -> Result<()> {
        let (outer, to_heads) = match layer.keys % 2 {
            0 => ([BATCH, layer.keys], [0, 2, 1, 3]),
            _ => ([layer.keys, BATCH], [1, 2, 0, 3]),
        };
        self.add(layer.name, |c| {
            let x = c.typed_input(DType::F32, &[outer[0], outer[1], depth], &[], 1.0);
            let mut project = || {
                let columns = c.narrow_dense(x, layer.heads[0] * layer.width)?;
                let heads = c.reshape(columns, &[outer[0], outer[1], layer.heads[0], layer.width])?;
                c.transpose(heads, &to_heads)
            };
            let [queries, keys, values] = [project()?, project()?, project()?];
            Ok(vec![c.attend([queries, keys, values], layer)?])
        })
    }

    /// The product that makes the heads also rotates them.
    fn add_rotary(&mut self, name: &'static str, tokens: usize, width: usize) -> Result<()> {
        const HEADS: usize = 3;
        self.add(name, |c| {
            let x = c.typed_input(DType::F32, &[BATCH, tokens, 136], &[], 0.7);
            let tables = [(); 2].map(|()| c.typed_input(DType::F32, &[BATCH, 1, tokens, width], &[], 0.7));
            let mut project = || {
                let columns = c.narrow_dense(x, HEADS * width)?;
                let heads = c.reshape(columns, &[BATCH, tokens, HEADS, width])?;
                c.transpose(heads, &[0, 2, 1, 3])
            };
            let [queries, keys, values] = [project()?, project()?, project()?];
            let queries = c.rotated(queries, tables)?;
            let keys = c.rotated(keys, tables)?;
            let keys = c.transpose(keys, &[0, 1, 3, 2])?;
            let scores = c.add(Op::MatMul, &[queries, keys])?;
            let weights = c.add(Op::Softmax { axis: 3, log: false }, &[scores])?;
            Ok(vec![c.add(Op::MatMul, &[weights, values])?])
        })
    }

    pub fn long_attention(&mut self) -> Result<()> {
        let name = "attention of 32 heads on 2,048 tokens";
        self.add_attention(&AttentionCase {
            name,
            heads: [16, 16],
            queries: 2048,
            keys: 2048,
            width: 64,
            masking: Masking::Nothing,
        })
    }

    fn add_attention(&mut self, layer: &AttentionCase) -> Result<()> {
        self.add(layer.name, |c| {
            // Scores of about the same spread for every width.
            let reach = 5.6 / (layer.width as f32).sqrt();
            let queries = c.typed_input(DType::F32, &[BATCH, layer.heads[0], layer.queries, layer.width], &[], reach);
            let keys = c.shared_heads(layer)?;
            let values = c.shared_heads(layer)?;
            Ok(vec![c.attend([queries, keys, values], layer)?])
        })
    }
}
