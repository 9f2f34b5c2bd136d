//! The generated part of a kernel: named constants, the argument struct, addressing and the epilogue.
//!
//! No name from a model ever enters generated source.

mod domain;
mod expression;
mod source;
mod tail;

pub use domain::{Domain, access_width, coalesce};
pub(crate) use source::emit;
pub use source::{Form, Grid, Source};
pub use tail::Tail;

use tk_ir::DType;

pub const WARP_SIZE: usize = 32;
/// The widest load or store of one thread.
pub const VECTOR_BYTES: usize = 16;

/// The C++ type in memory.
pub fn stored_type(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool | DType::U8 | DType::Coded(_) => "u8",
        DType::I8 => "i8",
        DType::I16 => "i16",
        DType::I32 => "i32",
        DType::I64 => "i64",
        DType::U16 => "u16",
        DType::U32 => "u32",
        DType::U64 => "u64",
        DType::F16 => "half",
        DType::BF16 => "bf16",
        DType::F32 => "float",
        DType::F64 => "double",
    }
}

/// The C++ type in registers.
pub fn value_type(dtype: DType) -> &'static str {
    if matches!(dtype, DType::F16 | DType::BF16) { "float" } else { stored_type(dtype) }
}

/// `a op b` for two values of `dtype`.
pub fn combination(op: tk_ir::Binary, dtype: DType, a: &str, b: &str) -> String {
    expression::binary(op, dtype, value_type(dtype), a, b)
}

/// Whether a number is like a scale: one whose value changes neither a kernel's code nor its speed.
pub fn is_fraction(value: f64) -> bool {
    value.is_finite() && (2.0 * value).fract() != 0.0
}

/// A float as source text, exactly.
pub fn float_literal(value: f32) -> String {
    if value.is_finite() { format!("({value:e}f)") } else { format!("__uint_as_float({:#x}u)", value.to_bits()) }
}

/// Defines `Value`, and its extremes `lowest()` and `highest()`.
pub fn define_value(source: &mut Source, dtype: DType) {
    let bits = 8 * dtype.size();
    let (lowest, highest) = match dtype {
        DType::Bool => ("0".into(), "1".into()),
        _ if dtype.is_float() => ("-infinity()".into(), "infinity()".into()),
        _ if dtype.is_signed_integer() => (format!("1ull << {}", bits - 1), format!("(1ull << {}) - 1", bits - 1)),
        _ => ("0".to_string(), "~0ull".to_string()),
    };
    emit!(source, "using Value = {};", value_type(dtype));
    emit!(
        source,
        "DEVICE Value lowest() {{ return Value({lowest}); }}\nDEVICE Value highest() {{ return Value({highest}); }}"
    );
}
