//! Runs of elements widened to `f64` or `i64`, so that each op is written twice at most.

use half::{bf16, f16};
use tk_ir::{DType, Element, Result, Tensor, memory};

use crate::walk;

/// Booleans are 0 or 1, and a U64 keeps its bits.
#[derive(Clone)]
pub enum Column {
    Float(Vec<f64>),
    Integer(Vec<i64>),
}

/// Which elements of a tensor to read.
#[derive(Clone, Copy)]
pub enum Pick<'a> {
    Run { start: usize, length: usize },
    At(&'a [i64]),
}

fn pick<T: Element, R>(tensor: &Tensor, which: Pick, widen: impl Fn(T) -> R) -> Vec<R> {
    let data = tensor.as_slice::<T>().unwrap_or_default();
    match which {
        Pick::Run { start, length } => data[start..start + length].iter().map(|&x| widen(x)).collect(),
        Pick::At(offsets) => offsets.iter().map(|&offset| widen(data[offset as usize])).collect(),
    }
}

impl Column {
    pub fn read(tensor: &Tensor, which: Pick) -> Self {
        match tensor.dtype() {
            DType::Bool => Self::Integer(pick(tensor, which, |x: u8| i64::from(x != 0))),
            DType::I8 => Self::Integer(pick::<i8, _>(tensor, which, i64::from)),
            DType::I16 => Self::Integer(pick::<i16, _>(tensor, which, i64::from)),
            DType::I32 => Self::Integer(pick::<i32, _>(tensor, which, i64::from)),
            DType::I64 => Self::Integer(pick(tensor, which, |x: i64| x)),
            DType::U8 | DType::Coded(_) => Self::Integer(pick::<u8, _>(tensor, which, i64::from)),
            DType::U16 => Self::Integer(pick::<u16, _>(tensor, which, i64::from)),
            DType::U32 => Self::Integer(pick::<u32, _>(tensor, which, i64::from)),
            DType::U64 => Self::Integer(pick(tensor, which, |x: u64| x as i64)),
            DType::F16 => Self::Float(pick(tensor, which, f16::to_f64)),
            DType::BF16 => Self::Float(pick(tensor, which, bf16::to_f64)),
            DType::F32 => Self::Float(pick::<f32, _>(tensor, which, f64::from)),
            DType::F64 => Self::Float(pick(tensor, which, |x: f64| x)),
        }
    }

    pub fn whole(tensor: &Tensor) -> Result<Self> {
        Ok(match tensor.dtype() {
            DType::Bool => {
                Self::Integer(memory::collect(tensor.len(), tensor.bytes().iter().map(|&x| i64::from(x != 0)))?)
            }
            dtype if dtype.is_float() => Self::Float(f64::all(tensor)?),
            _ => Self::Integer(i64::all(tensor)?),
        })
    }

    pub fn floats(&self) -> &[f64] {
        if let Self::Float(values) = self { values } else { &[] }
    }

    pub fn integers(&self) -> &[i64] {
        if let Self::Integer(values) = self { values } else { &[] }
    }

    /// Narrows to `dtype` and writes into `bytes`, which has room for exactly these elements.
    pub fn write(&self, dtype: DType, bytes: &mut [u8]) {
        fn put<W: Copy, T: Element>(values: &[W], bytes: &mut [u8], narrow: impl Fn(W) -> T) {
            bytemuck::cast_slice_mut::<u8, T>(bytes).iter_mut().zip(values).for_each(|(to, &x)| *to = narrow(x));
        }
        match dtype {
            DType::Bool => put(self.integers(), bytes, |x| u8::from(x != 0)),
            DType::I8 | DType::U8 | DType::Coded(_) => put(self.integers(), bytes, |x| x as u8),
            DType::I16 | DType::U16 => put(self.integers(), bytes, |x| x as u16),
            DType::I32 | DType::U32 => put(self.integers(), bytes, |x| x as u32),
            DType::I64 | DType::U64 => put(self.integers(), bytes, |x| x),
            DType::F16 => put(self.floats(), bytes, f16::from_f64),
            DType::BF16 => put(self.floats(), bytes, |x| bf16::from_f32(x as f32)),
            DType::F32 => put(self.floats(), bytes, |x| x as f32),
            DType::F64 => put(self.floats(), bytes, |x| x),
        }
    }

    pub fn into_tensor(self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        build(dtype, shape, |bytes| {
            self.write(dtype, bytes);
            Ok(())
        })
    }
}

/// A tensor whose aligned, zeroed bytes `fill` writes. It is not called for an empty tensor.
pub fn build(dtype: DType, shape: &[usize], fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Tensor> {
    let length = walk::count(shape)? * dtype.size();
    let mut words = memory::zeroed::<u64>(length.div_ceil(8))?;
    if length > 0 {
        fill(&mut bytemuck::cast_slice_mut(&mut words)[..length])?;
    }
    Tensor::from_bytes(dtype, shape, Tensor::new([words.len()], words).bytes().slice(..length))
}

/// The arithmetic that `f64` and wrapping `i64` share.
pub trait Number: Copy + Default + PartialOrd {
    const ONE: Self;
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn per(self, count: usize) -> Self;
    fn all(tensor: &Tensor) -> Result<Vec<Self>>;
    fn column(values: Vec<Self>) -> Column;
}

impl Number for f64 {
    const ONE: Self = 1.0;

    fn plus(self, other: Self) -> Self {
        self + other
    }

    fn times(self, other: Self) -> Self {
        self * other
    }

    fn per(self, count: usize) -> Self {
        self / count as f64
    }

    fn all(tensor: &Tensor) -> Result<Vec<Self>> {
        memory::converted(tensor, Tensor::to_f64)
    }

    fn column(values: Vec<Self>) -> Column {
        Column::Float(values)
    }
}

impl Number for i64 {
    const ONE: Self = 1;

    fn plus(self, other: Self) -> Self {
        self.wrapping_add(other)
    }

    fn times(self, other: Self) -> Self {
        self.wrapping_mul(other)
    }

    fn per(self, count: usize) -> Self {
        self.checked_div(count as i64).unwrap_or(0)
    }

    fn all(tensor: &Tensor) -> Result<Vec<Self>> {
        memory::converted(tensor, Tensor::to_i64)
    }

    fn column(values: Vec<Self>) -> Column {
        Column::Integer(values)
    }
}

/// The least and the greatest value of an integer type, with a U64 as its bits.
pub fn integer_limits(dtype: DType) -> (i64, i64) {
    let spare = 64 - 8 * dtype.size();
    match dtype {
        DType::Bool => (0, 1),
        _ if dtype.is_signed_integer() => (i64::MIN >> spare, i64::MAX >> spare),
        _ => (0, (u64::MAX >> spare) as i64),
    }
}

/// XOR with this makes the signed order of widened integers the order of `dtype`.
pub fn order_flip(dtype: DType) -> i64 {
    if dtype == DType::U64 { i64::MIN } else { 0 }
}
