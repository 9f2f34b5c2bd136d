//! How the steps of an expression differ between the lanes of a run. That decides what is computed once, and which
//! gathers are wide loads.

use tk_ir::{Binary, DType, Expr, ExprId, Scalar};

use crate::codegen::Domain;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Varies {
    /// The same in every lane, and known before the op's result.
    Not,
    /// Lane `l` has `first + (l ^ flip)`, where `first` is a multiple of the lanes from 0 to `end`, which it stays under.
    Counting {
        flip: i64,
        end: Option<i64>,
    },
    ByLane,
}

/// A position along the lanes' axis.
pub fn position(domain: &Domain, axis: usize) -> Varies {
    let starts_evenly = domain.stretch.proves_multiple(domain.lanes as i64) && domain.lanes.is_power_of_two();
    if starts_evenly { Varies::Counting { flip: 0, end: domain.shape[axis].as_const() } } else { Varies::ByLane }
}

/// A step that is computed from others, which vary as `varies` says.
pub fn computed(expr: &Expr, step: &Scalar, varies: &[Varies], lanes: usize) -> Varies {
    if step.operands().iter().all(|id| varies[id.index()] == Varies::Not) {
        return Varies::Not;
    }
    let &Scalar::Binary(op, a, b) = step else { return Varies::ByLane };
    let (Varies::Counting { flip, end }, Some(by)) = (varies[a.index()], natural(expr, b)) else {
        return Varies::ByLane;
    };
    let lanes = lanes as i64;
    match op {
        Binary::Xor if by < lanes => Varies::Counting { flip: flip ^ by, end },
        _ if by % lanes != 0 || by == 0 => Varies::ByLane,
        Binary::Add => Varies::Counting { flip, end: end.map(|end| end + by) },
        Binary::Rem => Varies::Counting { flip, end: Some(by) },
        Binary::Div | Binary::Less => Varies::Not,
        _ => Varies::ByLane,
    }
}

/// A literal position.
fn natural(expr: &Expr, id: ExprId) -> Option<i64> {
    let Scalar::Const(literal) = expr[id] else { return None };
    Some(literal.to_i64()).filter(|value| literal.dtype == DType::I64 && (0..=i32::MAX.into()).contains(value))
}
