//! The numeric preprocessing of `ai.onnx.ml`.

use tk_ir::{DType, ReduceKind, Result, Tensor, ensure};

use super::{ML, Operator, one};
use crate::build::{Builder, Ex, Val};
use crate::call::Call;

pub const OPERATORS: &[Operator] = &[
    one("FeatureVectorizer", "inputdimensions", vectorize).of(ML),
    one("Imputer", "imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64", impute)
        .of(ML),
    one(
        "LabelEncoder",
        "default_float default_int64 default_string default_tensor keys_floats keys_int64s keys_tensor values_floats \
         values_int64s values_tensor",
        encode_labels,
    )
    .of(ML),
    one("Normalizer", "norm", normalize).of(ML),
    one("OneHotEncoder", "cats_int64s zeros", |b, n| {
        let x = n.needs("cats_int64s")?.input(0)?;
        let categories = Val::list(n.ints("cats_int64s")?.unwrap_or_default());
        let x = b.insert_axis(x, x.rank())?;
        b.each(x.ex().cast(DType::I64).equals(&categories).cast(DType::F32))
    })
    .of(ML),
    // An engine has no maps. The scores stay a matrix, with a column for each class in the order of the labels.
    one("ZipMap", "classlabels_int64s classlabels_strings", |b, n| b.with_rank(n.input(0)?, 2)).of(ML),
];

/// Each input is cut, or filled with zeros, to its own width.
fn vectorize(b: &mut Builder, n: &Call) -> Result<Val> {
    let inputs = n.all_inputs()?;
    let widths = n.needs("inputdimensions")?.counts("inputdimensions", inputs.len(), 1)?;
    let mut parts = Vec::new();
    for (input, width) in inputs.iter().zip(widths) {
        let rows = b.with_rank(input, input.rank().max(2)).and_then(|rows| b.as_matrix(&rows, 1))?;
        let value = Ex::index(1).lt(&rows.shape[1]).select(rows.along(1, Ex::index(1)).cast(DType::F32), 0);
        parts.push(b.map(&rows.resized(1, width), value)?);
    }
    b.concat(&parts, 1)
}

/// Equality, where NaN equals itself.
fn is_same(x: &Ex, other: &Ex) -> Ex {
    if x.dtype().is_float() { x.equals(other) | (x.is_nan() & other.is_nan()) } else { x.equals(other) }
}

fn impute(b: &mut Builder, n: &Call) -> Result<Val> {
    let x = n.input(0)?;
    let (replaced, imputed) = if x.dtype.is_float() {
        let imputed = n.needs("imputed_value_floats")?.floats("imputed_value_floats")?.unwrap_or_default();
        (x.ex().same(n.float("replaced_value_float", 0.0)?), Val::list(imputed))
    } else {
        let imputed = n.needs("imputed_value_int64s")?.ints("imputed_value_int64s")?.unwrap_or_default();
        (x.ex().same(n.int("replaced_value_int64", 0)?), Val::list(imputed))
    };
    b.map(&x.shape, is_same(&x.ex(), &replaced).select(imputed.ex().cast(x.dtype), x))
}

fn normalize(b: &mut Builder, n: &Call) -> Result<Val> {
    let x = b.cast(n.input(0)?.of_rank_from(1)?, DType::F32)?;
    let norm = n.choice("norm", "MAX L1 L2")?;
    let (terms, kind) = match norm {
        "MAX" => (x.clone(), ReduceKind::Max),
        "L1" => (b.each(x.ex().abs())?, ReduceKind::Sum),
        _ => (b.each(x.ex().square())?, ReduceKind::Sum),
    };
    let total = b.reduce(&terms, kind, [x.rank() - 1])?.ex();
    let size = if norm == "L2" { total.sqrt() } else { total };
    b.each(size.equals(0).select(&x, &x / &size))
}

/// The keys or the values of a `LabelEncoder`, from whichever attribute holds them.
fn entries(n: &Call, role: &str) -> Result<Tensor> {
    let floats = n.floats(&format!("{role}_floats"))?.map(|values| Tensor::new([values.len()], values));
    let integers = n.ints(&format!("{role}_int64s"))?.map(|values| Tensor::new([values.len()], values));
    let tensor = n.tensor(&format!("{role}_tensor"))?.cloned().or(floats).or(integers);
    let tensor = tensor.ok_or_else(|| invalid!("it has no numeric {role}"))?;
    tensor.reshaped([tensor.len()])
}

/// A binary search through the sorted keys. Of equal keys, the last counts.
fn encode_labels(b: &mut Builder, n: &Call) -> Result<Val> {
    let x = n.input(0)?;
    let keys = entries(n, "keys")?;
    let values = Val::from(entries(n, "values")?);
    ensure!(!keys.is_empty() && values.elements() == keys.len().into(), "the keys and the values differ in number");
    let default = match n.tensor("default_tensor")? {
        Some(default) => Val::from(default.clone()).item(0).cast(values.dtype),
        None if values.dtype.is_float() => values.ex().same(n.float("default_float", -0.0)?),
        None => values.ex().same(n.int("default_int64", -1)?),
    };
    let count = keys.len() as i64;
    let keys = b.cast(&keys.into(), x.dtype)?;
    let order = super::select::top_k(b, &keys, 0, count.into(), false)?;
    let keys = b.each(keys.at([order.ex()]))?;
    // NaN sorts last.
    let is_last = if x.dtype.is_float() { x.ex().is_nan() } else { Ex::truth(false) };
    let mut found = Ex::int(0);
    for step in (0..=count.ilog2()).rev().map(|bit| 1i64 << bit) {
        let next = (&found + step).min(count - 1);
        found = (keys.at([next.clone()]).le(x) | &is_last).select(next, found);
    }
    let value = values.at([order.at([found.clone()])]);
    b.map(&x.shape, is_same(&x.ex(), &keys.at([found])).select(value, default))
}
