//! Finds the activations that exporters spell out, and that have a shorter form when their result is rounded to 16 bits.

use tk_ir::{Binary, DType, Expr, ExprId, Scalar, Unary};

/// A literal may differ by this share from the number that it stands for.
const ROUNDING: f64 = 1e-6;

fn literal(expr: &Expr, id: ExprId) -> Option<f64> {
    let Scalar::Const(literal) = expr[id] else { return None };
    (literal.dtype == DType::F32).then(|| literal.to_f64())
}

fn is_about(value: f64, wanted: f64) -> bool {
    (value / wanted - 1.0).abs() < ROUNDING
}

/// The `x` of `1 + function(x)`.
fn one_plus(expr: &Expr, id: ExprId, function: Unary) -> Option<ExprId> {
    let Scalar::Binary(Binary::Add, a, b) = expr[id] else { return None };
    let (_, called) = [(a, b), (b, a)].into_iter().find(|&(one, _)| literal(expr, one) == Some(1.0))?;
    let Scalar::Unary(op, x) = expr[called] else { return None };
    (op == function).then_some(x)
}

/// The step as another times a literal, which is 1 if it has none.
fn scaled(expr: &Expr, id: ExprId) -> (ExprId, f64) {
    let Scalar::Binary(op, a, b) = expr[id] else { return (id, 1.0) };
    match (op, literal(expr, a), literal(expr, b)) {
        (Binary::Mul, _, Some(factor)) => (a, factor),
        (Binary::Mul, Some(factor), _) => (b, factor),
        (Binary::Div, _, Some(divisor)) => (a, divisor.recip()),
        _ => (id, 1.0),
    }
}

/// The `x` of `x * (1 + erf(x / sqrt(2))) / 2`, in any order.
fn gelu(expr: &Expr, id: ExprId) -> Option<ExprId> {
    let (product, outer) = scaled(expr, id);
    let Scalar::Binary(Binary::Mul, a, b) = expr[product] else { return None };
    [(a, b), (b, a)].into_iter().find_map(|(linear, gate)| {
        let (gate, of_gate) = scaled(expr, gate);
        let (x, inner) = scaled(expr, one_plus(expr, gate, Unary::Erf)?);
        let (base, of_linear) = if linear == x { (x, 1.0) } else { scaled(expr, linear) };
        let is_gelu = is_about(inner, std::f64::consts::FRAC_1_SQRT_2) && is_about(outer * of_gate * of_linear, 0.5);
        (is_gelu && base == x).then_some(x)
    })
}

/// The function in `scalar.cuh` that computes this step, and its argument.
pub fn quick_form(expr: &Expr, id: ExprId) -> Option<(&'static str, ExprId)> {
    let tanh = || Some(("quick_one_plus_tanh", one_plus(expr, id, Unary::Tanh)?));
    gelu(expr, id).map(|x| ("quick_gelu", x)).or_else(tanh)
}

#[cfg(test)]
mod tests {
    use tk_ir::Literal;

    use super::*;

    /// `(x * first) * (1 + erf(x / divisor)) * last`
    fn finds_gelu(first: f64, divisor: f64, last: f64) -> bool {
        let mut expr = Expr::default();
        let x = expr.push(Scalar::Input(0));
        let with = |expr: &mut Expr, op: Binary, id: ExprId, value: f64| {
            let literal = expr.push(Scalar::Const(Literal::float(DType::F32, value)));
            expr.push(Scalar::Binary(op, id, literal))
        };
        let linear = if first == 1.0 { x } else { with(&mut expr, Binary::Mul, x, first) };
        let inner = with(&mut expr, Binary::Div, x, divisor);
        let erf = expr.push(Scalar::Unary(Unary::Erf, inner));
        let gate = with(&mut expr, Binary::Add, erf, 1.0);
        let product = expr.push(Scalar::Binary(Binary::Mul, linear, gate));
        let root = if last == 1.0 { product } else { with(&mut expr, Binary::Mul, product, last) };
        quick_form(&expr, root) == Some(("quick_gelu", x))
    }

    #[test]
    fn gelu_is_found_wherever_its_half_stands_and_only_with_its_own_numbers() {
        let root = std::f64::consts::SQRT_2;
        assert!(finds_gelu(1.0, root, 0.5));
        assert!(finds_gelu(0.5, root, 1.0));
        assert!(!finds_gelu(0.5, root, 0.5));
        assert!(!finds_gelu(1.0, 1.4, 0.5));
    }
}
