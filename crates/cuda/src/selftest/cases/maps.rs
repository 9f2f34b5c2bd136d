//! Element-wise ops, gathers and transposes.

use tk_ir::{Binary, DType, Expr, Literal, Op, Result, Scalar, Unary};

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
        })?;
        self.add("gathers along a row", |c| {
            let x = c.input(&[5, 48]);
            let mut outputs = Vec::new();
            // Neighbours stay together in the first of each pair, and the last passes the row's end.
            for steps in [
                &[(Binary::Add, 24), (Binary::Rem, 48)][..],
                &[(Binary::Add, 6), (Binary::Rem, 48)],
                &[(Binary::Xor, 1)],
                &[(Binary::Xor, 9)],
                &[(Binary::Div, 8)],
                &[(Binary::Div, 3)],
                &[(Binary::Add, 8)],
            ] {
                let mut expr = Expr::default();
                let [row, column] = [0, 1].map(|axis| expr.push(Scalar::Index(axis)));
                let column = steps.iter().fold(column, |column, &(op, by)| {
                    let by = expr.push(Scalar::Const(Literal::integer(DType::I64, by)));
                    expr.push(Scalar::Binary(op, column, by))
                });
                expr.push(Scalar::Load(0, vec![row, column]));
                outputs.push(c.add(Op::Map { shape: c.shape(x), expr }, &[x])?);
            }
            Ok(outputs)
        })
    }
}
