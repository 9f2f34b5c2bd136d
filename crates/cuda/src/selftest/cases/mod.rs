//! The graphs of the self-test.

mod attention;
mod builder;
mod convolutions;
mod decoding;
mod dedicated;
mod fp8;
mod maps;
mod rows;

use std::sync::OnceLock;

use fastrand::Rng;
use tk_ir::{Binary, DType, Graph, Op, Result, Tensor, Unary, ValueId};

pub struct Case {
    pub name: String,
    pub graph: Graph,
    pub inputs: Vec<Tensor>,
    /// For [`tk_reference::compare::compare_above`].
    pub floor: f64,
    /// What the graph's own roundings need, if that is more than a precision's tolerance.
    pub tolerance: f64,
    /// Whether its tactics are those of a decoder, which share their weights.
    pub shares_weights: bool,
    expected: OnceLock<Result<Vec<Tensor>>>,
    rng: Rng,
}

impl Case {
    pub fn expected(&self) -> Result<&[Tensor]> {
        self.expected.get_or_init(|| tk_reference::run(&self.graph, &self.inputs)).as_deref().map_err(Clone::clone)
    }

    /// Whether the precision flags can change it.
    pub fn multiplies(&self) -> bool {
        self.graph.nodes().iter().any(|node| {
            matches!(
                node.op,
                Op::Conv { .. }
                    | Op::ConvTranspose { .. }
                    | Op::MatMul
                    | Op::BlockMatMul(_)
                    | Op::RoutedMatMul(_)
                    | Op::Attention { .. }
            )
        })
    }
}

#[derive(Default)]
struct Cases(Vec<Case>);

impl Cases {
    fn add(&mut self, name: &str, build: impl FnOnce(&mut Case) -> Result<Vec<ValueId>>) -> Result<()> {
        let mut case = Case {
            name: name.into(),
            graph: Graph::default(),
            inputs: Vec::new(),
            floor: 0.0,
            tolerance: 0.0,
            shares_weights: false,
            expected: OnceLock::new(),
            rng: Rng::with_seed(1),
        };
        build(&mut case)?
            .into_iter()
            .enumerate()
            .for_each(|(position, value)| case.graph.add_output(format!("output{position}"), value));
        self.0.push(case);
        Ok(())
    }

    fn products(&mut self) -> Result<()> {
        for (name, rows, depth, columns) in [("product one row", 1, 1000, 333), ("product many tiles", 4500, 200, 584)]
        {
            self.add(name, |c| {
                let x = c.input(&[rows, depth]);
                let y = c.dense(x, columns)?;
                let y = c.unary(Unary::Erf, y)?;
                Ok(vec![c.dense(y, 8)?])
            })?;
        }
        self.add("product deep", |c| {
            let x = c.input(&[700, 2000]);
            let y = c.dense(x, 328)?;
            let residual = c.input(&[700, 328]);
            Ok(vec![c.binary(Binary::Add, y, residual)?])
        })?;
        self.add("product of padded rows", |c| {
            let x = c.input(&[150, 90]);
            let y = c.dense(x, 180)?;
            let y = c.dense(y, 45)?;
            Ok(vec![c.dense(y, 8)?])
        })?;
        self.add("product gated", |c| {
            let x = c.input(&[150, 1000]);
            let gate = c.narrow_dense(x, 352)?;
            let up = c.narrow_dense(x, 352)?;
            let gate = c.unary(Unary::Sigmoid, gate)?;
            let gated = c.binary(Binary::Mul, gate, up)?;
            let scale = c.weights(&[352], 1);
            let gated = c.binary(Binary::Mul, gated, scale)?;
            Ok(vec![c.dense(gated, 8)?])
        })?;
        self.add("product of long rows", |c| {
            let inputs = [c.input(&[3, 20, 3001]), c.input(&[3, 3001, 17])];
            Ok(vec![c.add(Op::MatMul, &inputs)?])
        })?;
        self.add("product of wide weights", |c| {
            let x = c.input(&[140, 1040]);
            Ok(vec![c.dense(x, 5200)?])
        })?;
        self.add("product of activations", |c| {
            let a = c.typed_input(DType::F32, &[2, 3, 150, 264], &[2], 0.25);
            let a = c.unary(Unary::Abs, a)?;
            let by_column = c.input(&[2, 1, 72, 264]);
            let by_column = c.unary(Unary::Neg, by_column)?;
            let by_column = c.add(Op::Expand { shape: [2, 3, 72, 264].map(Into::into).into() }, &[by_column])?;
            let by_column = c.transpose(by_column, &[0, 1, 3, 2])?;
            let by_row = c.input(&[2, 3, 264, 200]);
            let by_row = c.unary(Unary::Neg, by_row)?;
            let single = c.input(&[264, 80]);
            let single = c.unary(Unary::Neg, single)?;
            [by_column, by_row, single].into_iter().map(|b| c.add(Op::MatMul, &[a, b])).collect()
        })?;
        self.add("product batched", |c| {
            let inputs = [c.input(&[2, 3, 37, 50]), c.input(&[2, 3, 50, 21])];
            Ok(vec![c.add(Op::MatMul, &inputs)?])
        })?;
        Ok(())
    }
}

/// A random graph's values stay near 1, but it may end in the mean of a norm, which is nothing but rounding.
const RANDOM_FLOOR: f64 = 0.05;

pub fn random(count: u64) -> Vec<Case> {
    let case = |seed| {
        let (graph, inputs) = tk_reference::random::graph(seed);
        Case {
            name: format!("random graph {seed}"),
            graph,
            inputs,
            floor: RANDOM_FLOOR,
            tolerance: 0.0,
            shares_weights: false,
            expected: OnceLock::new(),
            rng: Rng::with_seed(seed),
        }
    };
    (0..count).map(case).collect()
}

/// The first is the one that takes the faults.
pub fn all() -> Result<Vec<Case>> {
    let mut cases = Cases::default();
    cases.add("softmax of small shares", |c| {
        let x = c.input(&[super::faults::ROWS, 1000]);
        Ok(vec![c.add(Op::Softmax { axis: 1, log: false }, &[x])?])
    })?;
    cases.convolutions()?;
    cases.products()?;
    cases.fp8()?;
    cases.attention()?;
    cases.decoding()?;
    cases.pools()?;
    cases.rows()?;
    cases.dedicated()?;
    cases.direct_products()?;
    cases.maps()?;
    Ok(cases.0)
}

/// Small models of the usual kinds, for timing.
pub fn models() -> Result<Vec<Case>> {
    let mut cases = Cases::default();
    cases.add("4 bottlenecks on 8 maps of 28x28", |c| {
        let mut x = c.input(&[8, 512, 28, 28]);
        for _ in 0..4 {
            let mut y = x;
            for (filters, geometry) in [(128, builder::POINT), (128, builder::SQUARE), (512, builder::POINT)] {
                y = c.conv(y, filters, geometry)?;
                y = c.relu(y)?;
            }
            x = c.binary(Binary::Add, x, y)?;
        }
        Ok(vec![x])
    })?;
    cases.add("a feed-forward block on 4,096 tokens", |c| {
        Ok(vec![c.feed_forward(&[1, 4096, 1024], 4096, &Case::dense)?])
    })?;
    cases
        .add("a feed-forward block on one token", |c| Ok(vec![c.feed_forward(&[1, 1, 2048], 8192, &Case::dense)?]))?;
    cases.long_attention()?;
    Ok(cases.0)
}
