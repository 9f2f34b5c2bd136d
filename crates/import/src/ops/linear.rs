//! Matrix products.

use tk_ir::{DType, Dim, Op, ReduceKind, Result, ensure};

use super::elementwise::in_floats;
use super::{Operator, one};
use crate::build::{Builder, Ex, Val};
use crate::call::Call;

pub const OPERATORS: &[Operator] = &[
    one("Einsum", "equation", einsum),
    one("Gemm", "alpha beta transA transB", gemm),
    one("GroupedMatMul", "transB", grouped_matmul),
    one("MatMul", "", |b, n| b.matmul(n.input(0)?, n.input(1)?)),
];

fn flipped(b: &mut Builder, n: &Call, position: usize, attribute: &str) -> Result<Val> {
    let x = n.input(position)?;
    if n.flag(attribute, false)? && x.rank() > 1 { b.flip_matrix(x) } else { Ok(x.clone()) }
}

pub fn gemm(b: &mut Builder, n: &Call) -> Result<Val> {
    let left = flipped(b, n, 0, "transA")?;
    let right = flipped(b, n, 1, "transB")?;
    let [_, columns] = right.dims()?;
    let alpha = n.float("alpha", 1.0)?;
    let beta = n.float("beta", 1.0)?;
    let addend = n.optional(2).filter(|_| beta != 0.0);
    let is_row = |addend: &&Val| addend.shape == [columns.clone()] || addend.shape == [Dim::ONE, columns.clone()];
    if let Some(bias) = addend.filter(is_row).filter(|_| alpha == 1.0 && beta == 1.0 && left.rank() > 1) {
        let bias = b.flatten(bias)?;
        return b.add(Op::MatMul, &[&left, &right, &bias]);
    }
    let scaled = |x: &Val, by: f64| if by == 1.0 { x.ex() } else { in_floats(x.ex(), |x| x * by) };
    let product = b.matmul(&left, &right)?;
    b.map(&product.shape, addend.into_iter().fold(scaled(&product, alpha), |sum, addend| sum + scaled(addend, beta)))
}

/// Multiplies every token by every group and picks the chosen ones, which needs no sizes from the data.
fn grouped_matmul(b: &mut Builder, n: &Call) -> Result<Val> {
    let x = n.input(0)?;
    let weights = flipped(b, n, 1, "transB")?;
    let chosen = n.input(2)?;
    let [tokens, picks] = chosen.dims()?;
    let [_, _, columns] = weights.dims()?;
    let [_, _] = x.dims()?;
    let products = b.matmul(x, &weights)?;
    let group = chosen.at(Ex::indices(0..2)).cast(DType::I64);
    let bias = n.optional(3).map(|bias| bias.at([group.clone(), Ex::index(2)]));
    b.map(
        &[tokens, picks, columns],
        bias.into_iter().fold(products.at([group, Ex::index(0), Ex::index(2)]), |x, bias| x + bias),
    )
}

/// A tensor with a label on each axis. Letters are their own codes, and the axes of an ellipsis count
/// from its end, below every letter.
struct Labelled {
    value: Val,
    labels: Vec<u8>,
}

fn labels(term: &str, ellipsis: usize) -> Result<Vec<u8>> {
    let (head, tail, count) = term.split_once("...").map_or((term, "", 0), |(head, tail)| (head, tail, ellipsis));
    ensure!(
        head.bytes().chain(tail.bytes()).all(|byte| byte.is_ascii_alphabetic()),
        "{term:?} is not a list of letters"
    );
    Ok(head.bytes().chain((0..count as u8).rev()).chain(tail.bytes()).collect())
}

impl Labelled {
    /// Takes the diagonal of repeated labels.
    fn new(b: &mut Builder, value: &Val, term: &str) -> Result<Self> {
        let all = labels(term, (value.rank() + 3).saturating_sub(term.len()))?;
        ensure!(all.len() == value.rank(), "{term:?} does not label the axes of {}", **value);
        let first = |label: &u8, among: &[u8]| among.iter().position(|other| other == label).unwrap_or(0);
        let axes: Vec<usize> = (0..all.len()).filter(|&axis| first(&all[axis], &all) == axis).collect();
        let (labels, shape): (Vec<u8>, Vec<Dim>) =
            axes.iter().map(|&axis| (all[axis], value.shape[axis].clone())).unzip();
        let diagonal = value.at(all.iter().map(|label| Ex::index(first(label, &labels))));
        Ok(Self { value: if labels == all { value.clone() } else { b.map(&shape, diagonal)? }, labels })
    }

    fn axes(&self, labels: &[u8]) -> Vec<usize> {
        labels.iter().filter_map(|label| self.labels.iter().position(|own| own == label)).collect()
    }

    fn sizes(&self, labels: &[u8]) -> Vec<Dim> {
        self.axes(labels).into_iter().map(|axis| self.value.shape[axis].clone()).collect()
    }

    fn those(&self, test: impl Fn(&u8) -> bool) -> Vec<u8> {
        self.labels.iter().copied().filter(test).collect()
    }

    /// Sums over the labels that are not in `needed`.
    fn keeping(&self, b: &mut Builder, needed: &[u8]) -> Result<Self> {
        let labels = self.those(|label| needed.contains(label));
        let sum = b.reduce(&self.value, ReduceKind::Sum, self.axes(&self.those(|label| !needed.contains(label))))?;
        Ok(Self { value: b.reshape(&sum, &self.sizes(&labels))?, labels })
    }

    /// As `[batch..., rows, columns]`, where each group of labels has the sizes beside it.
    fn arranged(&self, b: &mut Builder, groups: [(&[u8], &[Dim]); 3]) -> Result<Val> {
        let moved = b.transpose(&self.value, &self.axes(&groups.map(|group| group.0).concat()))?;
        let full = b.expand(&moved, &groups.map(|group| group.1).concat())?;
        b.reshape(&full, &[groups[0].1, &[Dim::product(groups[1].1), Dim::product(groups[2].1)]].concat())
    }

    fn times(&self, b: &mut Builder, other: &Self, needed: &[u8]) -> Result<Self> {
        let left = self.keeping(b, &[needed, &other.labels].concat())?;
        let right = other.keeping(b, &[needed, &self.labels].concat())?;
        let (batch, inner): (Vec<u8>, Vec<u8>) =
            left.those(|label| right.labels.contains(label)).iter().partition(|label| needed.contains(label));
        let rows = left.those(|label| !right.labels.contains(label));
        let columns = right.those(|label| !left.labels.contains(label));
        let batch_sizes = b.broadcast_shapes(&left.sizes(&batch), &right.sizes(&batch))?;
        let inner_sizes = b.broadcast_shapes(&left.sizes(&inner), &right.sizes(&inner))?;
        let row_sizes = left.sizes(&rows);
        let column_sizes = right.sizes(&columns);
        let left = left.arranged(b, [(&batch, &batch_sizes), (&rows, &row_sizes), (&inner, &inner_sizes)])?;
        let right = right.arranged(b, [(&batch, &batch_sizes), (&inner, &inner_sizes), (&columns, &column_sizes)])?;
        let product = if inner.is_empty() { b.each(&left * &right)? } else { b.matmul(&left, &right)? };
        let value = b.reshape(&product, &[batch_sizes, row_sizes, column_sizes].concat())?;
        Ok(Self { value, labels: [batch, rows, columns].concat() })
    }
}

fn einsum(b: &mut Builder, n: &Call) -> Result<Val> {
    let equation = n.needs("equation")?.text("equation")?.unwrap_or_default().replace(' ', "");
    let (terms, result) = equation.split_once("->").map_or((&*equation, None), |(terms, result)| (terms, Some(result)));
    let inputs = n.all_inputs()?;
    ensure!(terms.split(',').count() == inputs.len(), "{equation:?} does not have {} terms", inputs.len());
    let operands = inputs.iter().zip(terms.split(',')).map(|(value, term)| Labelled::new(b, value, term));
    let operands = operands.collect::<Result<Vec<_>>>()?;
    let ellipsis = operands.iter().map(|operand| operand.those(|label| *label < b'A').len()).max().unwrap_or(0);
    let lone = ('A'..='z').filter(|letter| terms.matches(*letter).count() == 1);
    let output = labels(&result.map_or_else(|| "...".chars().chain(lone).collect(), String::from), ellipsis)?;
    let mut product = Labelled { value: operands[0].value.clone(), labels: operands[0].labels.clone() };
    for (position, operand) in operands.iter().enumerate().skip(1) {
        let later = operands[position + 1..].iter().flat_map(|operand| &operand.labels);
        product = product.times(b, operand, &later.chain(&output).copied().collect::<Vec<_>>())?;
    }
    let product = product.keeping(b, &output)?;
    ensure!(product.labels.len() == output.len(), "the result of {equation:?} repeats a label or has a new one");
    b.transpose(&product.value, &product.axes(&output))
}
