use std::fmt;
use std::ops::Range;

use bytemuck::Pod;
use bytes::Bytes;
use half::{bf16, f16};

use crate::{DType, Result, ensure, memory};

/// A Rust type that tensors hold. Booleans and codes are read as `u8`.
pub trait Element: Pod + Send + Sync {
    const DTYPE: DType;
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident),*) => { $(impl Element for $rust { const DTYPE: DType = DType::$dtype; })* };
}
elements!(i8 => I8, i16 => I16, i32 => I32, i64 => I64, u8 => U8, u16 => U16, u32 => U32, u64 => U64);
elements!(f16 => F16, bf16 => BF16, f32 => F32, f64 => F64);

/// Immutable, row-major host data, aligned for its element type. Cloning shares the data.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Tensor {
    dtype: DType,
    shape: Vec<usize>,
    data: Bytes,
}

struct Owner<T>(Vec<T>);

impl<T: Pod> AsRef<[u8]> for Owner<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

impl Tensor {
    /// # Panics
    /// If the shape does not hold exactly `values`.
    pub fn new<T: Element>(shape: impl Into<Vec<usize>>, values: Vec<T>) -> Self {
        let shape = shape.into();
        assert_eq!(shape.iter().product::<usize>(), values.len(), "values do not fill the shape {shape:?}");
        Self { dtype: T::DTYPE, shape, data: Bytes::from_owner(Owner(values)) }
    }

    pub fn scalar<T: Element>(value: T) -> Self {
        Self::new([], vec![value])
    }

    /// Shares little-endian `data` if it is aligned, and copies it otherwise.
    pub fn from_bytes(dtype: DType, shape: impl Into<Vec<usize>>, data: impl Into<Bytes>) -> Result<Self> {
        let shape: Vec<usize> = shape.into();
        let mut data: Bytes = data.into();
        let needed = shape.iter().try_fold(dtype.size(), |bytes, &size| bytes.checked_mul(size));
        ensure!(needed == Some(data.len()), "{} bytes of data do not make a {dtype}{shape:?} tensor", data.len());
        if !data.as_ptr().addr().is_multiple_of(dtype.size()) {
            let mut words = memory::zeroed::<u64>(data.len().div_ceil(8))?;
            bytemuck::cast_slice_mut(&mut words)[..data.len()].copy_from_slice(&data);
            data = Bytes::from_owner(Owner(words)).slice(..data.len());
        }
        Ok(Self { dtype, shape, data })
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn len(&self) -> usize {
        self.data.len() / self.dtype.size()
    }

    pub fn is_empty(&self) -> bool {
        self.data.is_empty()
    }

    pub fn bytes(&self) -> &Bytes {
        &self.data
    }

    /// The elements, if they are of type `T`.
    pub fn as_slice<T: Element>(&self) -> Option<&[T]> {
        let is_byte = matches!(self.dtype, DType::Bool | DType::Coded(_));
        let matches = self.dtype == T::DTYPE || (is_byte && T::DTYPE == DType::U8);
        matches.then(|| if self.is_empty() { &[][..] } else { bytemuck::cast_slice(&self.data) })
    }

    pub fn reshaped(&self, shape: impl Into<Vec<usize>>) -> Result<Self> {
        Self::from_bytes(self.dtype, shape, self.data.clone())
    }

    pub(crate) fn piece(&self, elements: Range<usize>) -> Self {
        let data = self.data.slice(elements.start * self.dtype.size()..elements.end * self.dtype.size());
        Self { dtype: self.dtype, shape: vec![elements.len()], data }
    }

    /// The elements as `f32`, rounded where they do not fit.
    pub fn to_f32(&self) -> Vec<f32> {
        self.convert(|x| x as f32, |x| x as f32)
    }

    pub fn to_f64(&self) -> Vec<f64> {
        self.convert(|x| x, |x| x as f64)
    }

    /// The elements as `i64`; floats are truncated.
    pub fn to_i64(&self) -> Vec<i64> {
        self.convert(|x| x as i64, |x| x as i64)
    }

    fn convert<R>(&self, float: impl Fn(f64) -> R, integer: impl Fn(i128) -> R) -> Vec<R> {
        macro_rules! each {
            ($rust:ty, $convert:expr) => {
                self.as_slice::<$rust>().unwrap_or_default().iter().map(|&x| $convert(x.into())).collect()
            };
        }
        match self.dtype {
            DType::Bool | DType::U8 | DType::Coded(_) => each!(u8, integer),
            DType::I8 => each!(i8, integer),
            DType::I16 => each!(i16, integer),
            DType::I32 => each!(i32, integer),
            DType::I64 => each!(i64, integer),
            DType::U16 => each!(u16, integer),
            DType::U32 => each!(u32, integer),
            DType::U64 => each!(u64, integer),
            DType::F16 => each!(f16, float),
            DType::BF16 => each!(bf16, float),
            DType::F32 => each!(f32, float),
            DType::F64 => each!(f64, float),
        }
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)?;
        match (self.len() <= 8, self.dtype.is_float()) {
            (true, true) => write!(f, " {:?}", self.to_f64()),
            (true, false) => write!(f, " {:?}", self.to_i64()),
            (false, _) => Ok(()),
        }
    }
}
