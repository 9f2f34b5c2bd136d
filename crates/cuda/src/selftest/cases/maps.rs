//! Element-wise ops, gathers and transposes.

use tk_ir::{Binary, DType, Expr, Op, Result, Scalar, Unary};

use super::Cases;
use super::builder::step;

impl Cases {
    pub(super) fn maps(&mut self) -> Result<()> {
        self.add("maps", |c| {
            let x = c.input(&[9, 24]);
            let rows = c.typed_input(DType::I64, &[31, 1], &[], 14.0);
            let expr =
                Expr { steps: vec![Scalar::Input(1), Scalar::Index(1), Scalar::Load(0, vec![step(0), step(1)])] };
            let mut outputs = vec![
                c.add(Op::Map { shape: vec![31.into(), 24.into()], expr }, &[x, rows])?,
                c.transpose(x, &[1, 0])?,
                c.unary(Unary::Tanh, x)?,
            ];
            for (dtype, op) in [
                (DType::I8, Binary::Div),
                (DType::I64, Binary::Rem),
                (DType::F64, Binary::Less),
                (DType::U16, Binary::Shl),
            ] {
                let [a, b] = [100.0, 20.0].map(|scale| c.typed_input(dtype, &[7, 12], &[], scale));
                outputs.push(c.binary(op, a, b)?);
            }
            Ok(outputs)
        })
    }
}
