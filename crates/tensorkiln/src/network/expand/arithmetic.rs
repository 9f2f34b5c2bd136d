//! Activations, element-wise layers and matrix products.

use tk_import::Attribute;
use tk_ir::ensure;

use super::{Expansion, Operand};
use crate::Result;
use crate::network::ops::*;

impl Expansion {
    pub(super) fn activation(
        &mut self,
        kind: Activation,
        alpha: Option<f32>,
        beta: Option<f32>,
        x: &Operand,
    ) -> String {
        let usual = kind.usual_parameters();
        let alpha = alpha.unwrap_or(usual.0);
        let beta = beta.unwrap_or(usual.1);
        let a = ("alpha", Attribute::from(alpha));
        let b = ("beta", Attribute::from(beta));
        let name = format!("{kind:?}");
        match kind {
            Activation::Relu | Activation::Sigmoid | Activation::Tanh | Activation::Softsign => {
                self.op(&name, &[&x.key])
            }
            Activation::LeakyRelu | Activation::Elu | Activation::ThresholdedRelu => {
                self.op_with(&name, &[&x.key], &[a])
            }
            Activation::HardSigmoid => self.op_with(&name, &[&x.key], &[a, b]),
            Activation::Selu => self.op_with(&name, &[&x.key], &[a, ("gamma", b.1)]),
            Activation::GeluErf => self.op("Gelu", &[&x.key]),
            Activation::GeluTanh => self.op_with("Gelu", &[&x.key], &[("approximate", "tanh".into())]),
            Activation::Clip | Activation::Softplus | Activation::ScaledTanh => {
                let alpha = self.scalar(alpha, x.dtype);
                let beta = self.scalar(beta, x.dtype);
                if kind == Activation::Clip {
                    return self.op("Clip", &[&x.key, &alpha, &beta]);
                }
                let scaled = self.op("Mul", &[&x.key, &beta]);
                let curved = self.op(name.trim_start_matches("Scaled"), &[&scaled]);
                self.op("Mul", &[&curved, &alpha])
            }
        }
    }

    pub(super) fn element_wise(&mut self, kind: ElementWise, a: &Operand, b: &Operand) -> Result<String> {
        ensure!(
            a.shape.len() == b.shape.len(),
            "its inputs have {} and {} axes, which must agree",
            a.shape.len(),
            b.shape.len()
        );
        let [a, b] = &self.alike(a, b);
        Ok(match kind {
            ElementWise::Sum => self.op("Add", &[&a.key, &b.key]),
            ElementWise::Prod => self.op("Mul", &[&a.key, &b.key]),
            ElementWise::FloorDiv if a.dtype.is_float() => {
                let quotient = self.op("Div", &[&a.key, &b.key]);
                self.op("Floor", &[&quotient])
            }
            ElementWise::FloorDiv => {
                let rest = self.op("Mod", &[&a.key, &b.key]);
                let multiple = self.op("Sub", &[&a.key, &rest]);
                self.op("Div", &[&multiple, &b.key])
            }
            _ => self.op(&format!("{kind:?}"), &[&a.key, &b.key]),
        })
    }

    /// Two floats, or two integers, in the wider of their types.
    pub(super) fn alike(&mut self, a: &Operand, b: &Operand) -> [Operand; 2] {
        let mixes = (a.dtype.is_float() && b.dtype.is_float()) || (a.dtype.is_integer() && b.dtype.is_integer());
        [a, b].map(|operand| {
            let dtype =
                if mixes { std::cmp::max_by_key(a.dtype, b.dtype, |dtype| dtype.size()) } else { operand.dtype };
            let key = if dtype == operand.dtype { operand.key.clone() } else { self.cast(&operand.key, dtype) };
            Operand { key, dtype, shape: operand.shape.clone(), value: None }
        })
    }

    pub(super) fn matrix_multiply(
        &mut self,
        operands: [Operand; 2],
        operations: [MatrixOperation; 2],
    ) -> Result<String> {
        let mut factors = Vec::new();
        let mut dropped = Vec::new();
        for (side, (Operand { key, shape, .. }, operation)) in operands.into_iter().zip(operations).enumerate() {
            let rank = shape.len() as i64;
            let vector_axis = side as i64 - 2;
            ensure!(
                rank >= 2 || operation == MatrixOperation::Vector,
                "input {side} has {rank} axes, but is not marked as a vector"
            );
            factors.push(match operation {
                MatrixOperation::None => key,
                MatrixOperation::Transpose => {
                    self.transpose(key, &Some((0..rank - 2).chain([rank - 1, rank - 2]).collect()), shape.len())
                }
                MatrixOperation::Vector => {
                    dropped.push(vector_axis);
                    self.listed("Unsqueeze", &key, [vector_axis])
                }
            });
        }
        let product = self.op("MatMul", &[&factors[0], &factors[1]]);
        Ok(if dropped.is_empty() { product } else { self.listed("Squeeze", &product, dropped) })
    }
}
