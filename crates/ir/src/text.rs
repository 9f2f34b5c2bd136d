//! The deterministic text form of sizes, expressions and graphs.

use std::fmt::{self, Debug, Display, Formatter};

use crate::{Atom, Dim, Expr, Graph, Scalar, Source, Type};

impl Display for Atom {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Symbol(symbol) => write!(f, "s{}", symbol.id),
            Self::Div(pair) => write!(f, "floor_div({}, {})", pair.0, pair.1),
            Self::Min(pair) => write!(f, "min({}, {})", pair.0, pair.1),
            Self::Max(pair) => write!(f, "max({}, {})", pair.0, pair.1),
        }
    }
}

impl Display for Dim {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut parts = Vec::new();
        for term in self.terms() {
            let coefficient = (term.coefficient != 1).then(|| term.coefficient.to_string());
            parts.push(
                coefficient.into_iter().chain(term.factors.iter().map(Atom::to_string)).collect::<Vec<_>>().join("*"),
            );
        }
        if parts.is_empty() || self.constant_term() != 0 {
            parts.push(self.constant_term().to_string());
        }
        f.write_str(&parts.join("+").replace("+-", "-"))
    }
}

impl Debug for Dim {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl Display for Type {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}

impl Debug for Expr {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (position, step) in self.steps.iter().enumerate() {
            f.write_str(if position == 0 { "" } else { "; " })?;
            match step {
                Scalar::Input(k) => write!(f, "in{k}"),
                Scalar::Load(k, _) => write!(f, "load in{k}"),
                Scalar::Index(axis) => write!(f, "index {axis}"),
                Scalar::Size(dim) => write!(f, "size {dim}"),
                Scalar::Const(literal) if literal.dtype.is_float() => {
                    write!(f, "{:?}{}", literal.to_f64(), literal.dtype)
                }
                Scalar::Const(literal) => write!(f, "{}{}", literal.to_i64(), literal.dtype),
                Scalar::Unary(op, _) => write!(f, "{op:?}"),
                Scalar::Binary(op, ..) => write!(f, "{op:?}"),
                Scalar::Select(..) => write!(f, "Select"),
                Scalar::Cast(dtype, _) => write!(f, "{dtype}"),
            }?;
            step.operands().iter().try_for_each(|id| write!(f, " ${}", id.0))?;
        }
        Ok(())
    }
}

impl Display for Graph {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for value in self.values() {
            match self.source(value) {
                Source::Input(k) => {
                    writeln!(f, "%{}: {} = input {:?}", value.0, self.ty(value), self.inputs()[*k].name)?
                }
                Source::Constant { name, tensor } => writeln!(f, "%{} = constant {name:?} {tensor:?}", value.0)?,
                Source::Node(_) => {}
            }
        }
        for node in self.nodes() {
            node.outputs.iter().try_for_each(|&value| write!(f, "%{}: {} ", value.0, self.ty(value)))?;
            write!(f, "= {:?}", node.op)?;
            node.inputs.iter().try_for_each(|value| write!(f, " %{}", value.0))?;
            writeln!(f)?;
        }
        self.outputs().iter().try_for_each(|port| writeln!(f, "output {:?} %{}", port.name, port.value.0))
    }
}

impl Debug for Graph {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{{\n{self}}}")
    }
}
