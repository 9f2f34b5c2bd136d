//! Evaluates an expression one step at a time over chunks of output positions.

use half::{bf16, f16};
use tk_ir::{Binary, DType, Expr, Result, Scalar, Sizes, Tensor, Unary, ensure, fp8};

use crate::column::{Column, Pick, build, order_flip};
use crate::walk::{self, Walk};

const CHUNK: usize = 1024;

pub fn map(expr: &Expr, inputs: &[&Tensor], shape: &[usize], sizes: &Sizes) -> Result<Tensor> {
    let dtypes = expr.dtypes(&inputs.iter().map(|input| input.dtype()).collect::<Vec<_>>());
    let dtype = dtypes[expr.root().index()];
    let total = walk::count(shape)?;
    let mut walks = expr.steps.iter().map(|step| walk_of(step, inputs, shape)).collect::<Result<Vec<_>>>()?;
    build(dtype, shape, |bytes| {
        for (chunk, bytes) in bytes.chunks_mut(CHUNK * dtype.size()).enumerate() {
            let length = bytes.len() / dtype.size();
            let mut columns: Vec<Column> = Vec::with_capacity(dtypes.len());
            for ((step, walk), &dtype) in expr.steps.iter().zip(&mut walks).zip(&dtypes) {
                let mut offsets = || walk.as_mut().map_or_else(Vec::new, |walk| walk.take(length));
                columns.push(match step {
                    Scalar::Input(k) if inputs[*k].len() == total => {
                        Column::read(inputs[*k], Pick::Run { start: chunk * CHUNK, length })
                    }
                    Scalar::Input(k) => Column::read(inputs[*k], Pick::At(&offsets())),
                    Scalar::Index(_) => Column::Integer(offsets()),
                    Scalar::Load(k, at) => load(inputs[*k], at.iter().map(|id| columns[id.index()].integers()), length),
                    Scalar::Size(dim) => {
                        Column::Integer(crate::signed(std::slice::from_ref(dim), sizes)?.repeat(length))
                    }
                    Scalar::Const(literal) if dtype.is_float() => Column::Float(vec![literal.to_f64(); length]),
                    Scalar::Const(literal) => Column::Integer(vec![literal.to_i64(); length]),
                    Scalar::Unary(op, a) => settle(unary(*op, &columns[a.index()], dtype), dtype),
                    Scalar::Binary(op, a, b) => {
                        settle(binary(*op, &columns[a.index()], &columns[b.index()], dtypes[a.index()]), dtype)
                    }
                    Scalar::Select(condition, a, b) => {
                        select(columns[condition.index()].integers(), &columns[a.index()], &columns[b.index()])
                    }
                    Scalar::Cast(_, a) => settle(cast(&columns[a.index()], dtypes[a.index()], dtype), dtype),
                });
            }
            columns[expr.root().index()].write(dtype, bytes);
        }
        Ok(())
    })
}

fn walk_of(step: &Scalar, inputs: &[&Tensor], shape: &[usize]) -> Result<Option<Walk>> {
    let strides = match step {
        Scalar::Input(k) => {
            let own = inputs[*k].shape();
            let fits = own.iter().rev().zip(shape.iter().rev()).all(|(size, full)| size == full || *size == 1);
            ensure!(fits && own.len() <= shape.len(), "{own:?} does not broadcast to {shape:?}");
            walk::broadcast_strides(own, shape.len())
        }
        Scalar::Index(axis) => (0..shape.len()).map(|other| i64::from(other == *axis)).collect(),
        _ => return Ok(None),
    };
    Ok(Some(Walk::new(shape, &strides, 0)))
}

fn load<'a>(input: &Tensor, coordinates: impl Iterator<Item = &'a [i64]>, length: usize) -> Column {
    let mut offsets = vec![0; length];
    if input.is_empty() {
        return if input.dtype().is_float() { Column::Float(vec![0.0; length]) } else { Column::Integer(offsets) };
    }
    for (coordinate, &size) in coordinates.zip(input.shape()) {
        let size = size as i64;
        offsets.iter_mut().zip(coordinate).for_each(|(offset, &at)| *offset = *offset * size + at.clamp(0, size - 1));
    }
    Column::read(input, Pick::At(&offsets))
}

/// Rounds or wraps a wide result to what its type holds inside an expression.
fn settle(mut column: Column, dtype: DType) -> Column {
    let spare = 64 - 8 * dtype.size();
    match &mut column {
        _ if spare == 0 || dtype == DType::Bool => {}
        Column::Float(values) => values.iter_mut().for_each(|x| *x = f64::from(*x as f32)),
        Column::Integer(values) if dtype.is_signed_integer() => {
            values.iter_mut().for_each(|x| *x = *x << spare >> spare)
        }
        Column::Integer(values) => values.iter_mut().for_each(|x| *x &= (u64::MAX >> spare) as i64),
    }
    column
}

fn each<A: Copy, R>(a: &[A], f: impl Fn(A) -> R) -> Vec<R> {
    a.iter().map(|&x| f(x)).collect()
}

fn pairs<A: Copy, R>(a: &[A], b: &[A], f: impl Fn(A, A) -> R) -> Vec<R> {
    a.iter().zip(b).map(|(&x, &y)| f(x, y)).collect()
}

fn select(condition: &[i64], a: &Column, b: &Column) -> Column {
    fn choose<T: Copy>(condition: &[i64], a: &[T], b: &[T]) -> Vec<T> {
        condition.iter().zip(a.iter().zip(b)).map(|(&holds, (&x, &y))| if holds != 0 { x } else { y }).collect()
    }
    match a {
        Column::Float(a) => Column::Float(choose(condition, a, b.floats())),
        Column::Integer(a) => Column::Integer(choose(condition, a, b.integers())),
    }
}

fn cast(column: &Column, from: DType, to: DType) -> Column {
    match (column, to) {
        (Column::Float(a), fp8::E4M3) => Column::Integer(each(a, |x| fp8::encode(x as f32).into())),
        (Column::Integer(a), DType::F32) if from == fp8::E4M3 => {
            Column::Float(each(a, |x| fp8::decode(x as u8).into()))
        }
        (Column::Float(a), DType::Bool) => Column::Integer(each(a, |x| i64::from(x != 0.0))),
        (Column::Float(a), DType::F16) => Column::Float(each(a, |x| f16::from_f64(x).to_f64())),
        (Column::Float(a), DType::BF16) => Column::Float(each(a, |x| bf16::from_f32(x as f32).to_f64())),
        (Column::Float(_), DType::F32 | DType::F64) => column.clone(),
        (Column::Float(a), DType::U64) => Column::Integer(each(a, |x| x as u64 as i64)),
        (Column::Float(a), _) => Column::Integer(each(a, |x| x as i64)),
        (Column::Integer(a), DType::Bool) => Column::Integer(each(a, |x| i64::from(x != 0))),
        (Column::Integer(_), _) if !to.is_float() => column.clone(),
        (Column::Integer(a), _) => {
            let floats = if from == DType::U64 { each(a, |x| x as u64 as f64) } else { each(a, |x| x as f64) };
            cast(&Column::Float(floats), DType::F64, to)
        }
    }
}

fn unary(op: Unary, column: &Column, dtype: DType) -> Column {
    let a = match column {
        Column::Float(a) => a,
        Column::Integer(a) => {
            return Column::Integer(match op {
                Unary::Neg => each(a, i64::wrapping_neg),
                Unary::Abs if dtype.is_signed_integer() => each(a, i64::wrapping_abs),
                Unary::Sign if dtype.is_signed_integer() => each(a, i64::signum),
                Unary::Sign => each(a, |x| i64::from(x != 0)),
                Unary::Not if dtype == DType::Bool => each(a, |x| x ^ 1),
                Unary::Not => each(a, |x| !x),
                _ => a.clone(),
            });
        }
    };
    let function: fn(f64) -> f64 = match op {
        Unary::IsNan => return Column::Integer(each(a, |x| i64::from(x.is_nan()))),
        Unary::Not => |x| x,
        Unary::Neg => |x| -x,
        Unary::Abs => f64::abs,
        Unary::Sign => |x| if x == 0.0 { 0.0 } else { x.signum() },
        Unary::Floor => f64::floor,
        Unary::Ceil => f64::ceil,
        Unary::Round => f64::round_ties_even,
        Unary::Sqrt => f64::sqrt,
        Unary::Exp => f64::exp,
        Unary::Expm1 => f64::exp_m1,
        Unary::Log => f64::ln,
        Unary::Log1p => f64::ln_1p,
        Unary::Erf => libm::erf,
        Unary::Sigmoid => |x| 1.0 / (1.0 + (-x).exp()),
        Unary::Sin => f64::sin,
        Unary::Cos => f64::cos,
        Unary::Tan => f64::tan,
        Unary::Asin => f64::asin,
        Unary::Acos => f64::acos,
        Unary::Atan => f64::atan,
        Unary::Sinh => f64::sinh,
        Unary::Cosh => f64::cosh,
        Unary::Tanh => f64::tanh,
        Unary::Asinh => libm::asinh,
        Unary::Acosh => libm::acosh,
        Unary::Atanh => libm::atanh,
    };
    Column::Float(each(a, function))
}

fn binary(op: Binary, a: &Column, b: &Column, dtype: DType) -> Column {
    let Column::Float(a) = a else { return Column::Integer(integer_binary(op, a.integers(), b.integers(), dtype)) };
    let b = b.floats();
    Column::Float(match op {
        Binary::Equal => return Column::Integer(pairs(a, b, |x, y| i64::from(x == y))),
        Binary::Less => return Column::Integer(pairs(a, b, |x, y| i64::from(x < y))),
        Binary::LessEqual => return Column::Integer(pairs(a, b, |x, y| i64::from(x <= y))),
        Binary::Add => pairs(a, b, |x, y| x + y),
        Binary::Sub => pairs(a, b, |x, y| x - y),
        Binary::Mul => pairs(a, b, |x, y| x * y),
        Binary::Div => pairs(a, b, |x, y| x / y),
        Binary::Rem => pairs(a, b, |x, y| x % y),
        Binary::Pow => pairs(a, b, f64::powf),
        Binary::Min => pairs(a, b, |x, y| if x < y || x.is_nan() { x } else { y }),
        Binary::Max => pairs(a, b, |x, y| if x > y || x.is_nan() { x } else { y }),
        Binary::And | Binary::Or | Binary::Xor | Binary::Shl | Binary::Shr => a.clone(),
    })
}

fn integer_binary(op: Binary, a: &[i64], b: &[i64], dtype: DType) -> Vec<i64> {
    let flip = order_flip(dtype);
    let signed = dtype.is_signed_integer();
    let bits = 8 * dtype.size() as u64;
    match op {
        Binary::Add => pairs(a, b, i64::wrapping_add),
        Binary::Sub => pairs(a, b, i64::wrapping_sub),
        Binary::Mul => pairs(a, b, i64::wrapping_mul),
        Binary::Div if signed => pairs(a, b, |x, y| if y == 0 { 0 } else { x.wrapping_div(y) }),
        Binary::Div => pairs(a, b, |x, y| (x as u64).checked_div(y as u64).unwrap_or(0) as i64),
        Binary::Rem if signed => pairs(a, b, |x, y| x.checked_rem(y).unwrap_or(0)),
        Binary::Rem => pairs(a, b, |x, y| (x as u64).checked_rem(y as u64).unwrap_or(0) as i64),
        Binary::Pow => {
            pairs(a, b, |x, y| if signed && y < 0 && x.unsigned_abs() != 1 { 0 } else { power(x, y as u64) })
        }
        Binary::Min => pairs(a, b, |x, y| (x ^ flip).min(y ^ flip) ^ flip),
        Binary::Max => pairs(a, b, |x, y| (x ^ flip).max(y ^ flip) ^ flip),
        Binary::And => pairs(a, b, |x, y| x & y),
        Binary::Or => pairs(a, b, |x, y| x | y),
        Binary::Xor => pairs(a, b, |x, y| x ^ y),
        Binary::Shl => pairs(a, b, |x, y| if (y as u64) < bits { x << y } else { 0 }),
        Binary::Shr if signed => pairs(a, b, |x, y| x >> (y as u64).min(63)),
        Binary::Shr => pairs(a, b, |x, y| if (y as u64) < bits { (x as u64 >> y) as i64 } else { 0 }),
        Binary::Equal => pairs(a, b, |x, y| i64::from(x == y)),
        Binary::Less => pairs(a, b, |x, y| i64::from(x ^ flip < y ^ flip)),
        Binary::LessEqual => pairs(a, b, |x, y| i64::from(x ^ flip <= y ^ flip)),
    }
}

fn power(mut base: i64, mut exponent: u64) -> i64 {
    let mut result = 1i64;
    while exponent > 0 {
        result = if exponent & 1 == 1 { result.wrapping_mul(base) } else { result };
        base = base.wrapping_mul(base);
        exponent >>= 1;
    }
    result
}
