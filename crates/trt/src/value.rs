//! What passes between a front and the table's functions.

use std::any::Any;
use std::sync::Arc;

use bytes::Bytes;
use tensorkiln::{DType, Result, Tensor};
use tk_ir::{Code, ensure, memory};

use crate::Object;
use crate::enums::{self, Enum};
use crate::table::Type;

/// An object of the user's that the library calls, such as a logger. Methods have their names in Python.
pub trait Callback: Any + Send + Sync {
    fn call(&self, method: &str, arguments: &[Value], result: Type) -> Result<Value>;
}

/// An array in the caller's memory.
#[derive(Clone)]
pub struct Weights {
    dtype: DType,
    address: usize,
    count: usize,
    keeper: Option<Arc<dyn Any + Send + Sync>>,
}

/// Whether TensorRT packs two elements of this type into a byte.
pub(crate) fn is_packed(dtype: DType) -> bool {
    matches!(dtype, DType::Coded(Code::I4 | Code::F4E2M1))
}

impl Weights {
    /// `data_type` is a number of TensorRT's `DataType`.
    ///
    /// # Safety
    /// The address is null, or holds `count` elements for as long as `keeper` lives or, without one, as TensorRT's API
    /// requires of that argument. It is the host's, unless the call says that it is the GPU's.
    pub unsafe fn borrowed(
        data_type: i64,
        address: usize,
        count: usize,
        keeper: Option<Arc<dyn Any + Send + Sync>>,
    ) -> Result<Self> {
        Ok(Self { dtype: enums::dtype(data_type)?, address, count, keeper })
    }

    /// [`Weights::borrowed`] for a buffer of bytes.
    ///
    /// # Safety
    /// As there.
    pub unsafe fn buffer(address: usize, count: usize, keeper: Option<Arc<dyn Any + Send + Sync>>) -> Self {
        Self { dtype: DType::U8, address, count, keeper }
    }

    /// A type and a count with no values.
    pub(crate) fn prototype(dtype: DType, count: usize) -> Self {
        Self { dtype, address: 0, count, keeper: None }
    }

    pub(crate) fn of(tensor: &Tensor) -> Result<Self> {
        enums::data_type(tensor.dtype())?;
        ensure!(!is_packed(tensor.dtype()), "weights of four bits cannot be read back");
        let keeper = Arc::new(tensor.clone());
        Ok(Self {
            dtype: keeper.dtype(),
            address: keeper.bytes().as_ptr().addr(),
            count: keeper.len(),
            keeper: Some(keeper),
        })
    }

    pub fn data_type(&self) -> i64 {
        enums::data_type(self.dtype).map_or(0, |value| value.int())
    }

    pub fn address(&self) -> usize {
        self.address
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn keeper(&self) -> Option<&(dyn Any + Send + Sync)> {
        self.keeper.as_deref()
    }

    pub(crate) fn is_same_array(&self, other: &Self) -> bool {
        (self.dtype, self.address, self.count) == (other.dtype, other.address, other.count)
    }

    pub(crate) fn byte_count(&self) -> Result<usize> {
        let bytes = if is_packed(self.dtype) {
            Some(self.count.div_ceil(2))
        } else {
            self.count.checked_mul(self.dtype.size())
        };
        bytes
            .filter(|&bytes| bytes < tensorkiln::UNBOUNDED)
            .ok_or_else(|| invalid!("{} is not a count", self.count as i64))
    }

    pub(crate) fn bytes(&self) -> Result<&[u8]> {
        let length = self.byte_count()?;
        ensure!(length == 0 || self.address != 0, "an array of {} elements is null", self.count);
        // SAFETY: the constructor's promise.
        Ok(if length == 0 { &[] } else { unsafe { std::slice::from_raw_parts(self.address as *const u8, length) } })
    }

    /// A copy of the values, as a vector.
    pub(crate) fn to_tensor(&self) -> Result<Tensor> {
        self.tensor_from(memory::copied(self.bytes()?)?)
    }

    pub(crate) fn tensor_from(&self, mut bytes: Vec<u8>) -> Result<Tensor> {
        if is_packed(self.dtype) {
            bytes = memory::collect(self.count, bytes.iter().flat_map(|byte| [byte & 15, byte >> 4]).take(self.count))?;
        }
        Ok(Tensor::from_bytes(self.dtype, [self.count], bytes)?)
    }
}

#[derive(Clone, Default)]
pub enum Value {
    #[default]
    None,
    Bool(bool),
    /// Also an address, a stream or an event.
    Int(i64),
    Float(f64),
    Text(String),
    Enum(&'static Enum, i64),
    /// Also a shape or a permutation.
    Ints(Vec<i64>),
    List(Vec<Value>),
    Weights(Weights),
    Bytes(Bytes),
    Object(Object),
    Callback(Arc<dyn Callback>),
}

/// A value of another kind reads as zero or empty: the table has checked the kinds of all arguments.
impl Value {
    pub fn is_none(&self) -> bool {
        matches!(self, Self::None)
    }

    pub fn int(&self) -> i64 {
        match *self {
            Self::Bool(value) => value.into(),
            Self::Int(value) | Self::Enum(_, value) => value,
            Self::Float(value) => value as i64,
            _ => 0,
        }
    }

    pub(crate) fn given(&self) -> Option<&Self> {
        (!self.is_none()).then_some(self)
    }

    pub(crate) fn is_true(&self) -> bool {
        self.int() != 0
    }

    pub fn float(&self) -> f64 {
        if let Self::Float(value) = *self { value } else { self.int() as f64 }
    }

    pub(crate) fn text(&self) -> &str {
        if let Self::Text(text) = self { text } else { "" }
    }

    /// The name of an enumerator.
    pub(crate) fn choice(&self) -> &'static str {
        if let Self::Enum(choices, number) = self { choices.name_of(*number).unwrap_or_default() } else { "" }
    }

    pub(crate) fn dtype(&self) -> Result<DType> {
        enums::dtype(self.int())
    }

    pub(crate) fn ints(&self) -> &[i64] {
        if let Self::Ints(values) = self { values } else { &[] }
    }

    pub(crate) fn list(&self) -> &[Value] {
        if let Self::List(values) = self { values } else { &[] }
    }

    pub(crate) fn weights(&self) -> Weights {
        if let Self::Weights(weights) = self { weights.clone() } else { Weights::prototype(DType::F32, 0) }
    }

    pub(crate) fn bytes(&self) -> Result<&[u8]> {
        if let Self::Weights(weights) = self { weights.bytes() } else { Ok(&[]) }
    }

    pub(crate) fn object(&self) -> Result<&Object> {
        if let Self::Object(object) = self { Ok(object) } else { Err(invalid!("an object is null")) }
    }

    /// Calls a method, if this is a callback.
    pub(crate) fn call(&self, method: &str, arguments: &[Value], result: Type) -> Result<Value> {
        if let Self::Callback(callback) = self { callback.call(method, arguments, result) } else { Ok(Self::None) }
    }

    /// A shape whose sizes are all known.
    pub(crate) fn real_shape(&self) -> Result<Vec<usize>> {
        let sizes: Option<_> = self.dynamic_shape().into_iter().collect();
        sizes.ok_or_else(|| invalid!("{:?} is not a real shape", self.ints()))
    }

    pub(crate) fn dynamic_shape(&self) -> Vec<Option<usize>> {
        self.ints().iter().map(|&size| size.try_into().ok()).collect()
    }

    pub(crate) fn shape<T: Copy + Into<Option<usize>>>(sizes: &[T]) -> Self {
        Self::Ints(sizes.iter().map(|&size| size.into().map_or(-1, |size| size as i64)).collect())
    }

    pub(crate) fn list_of(values: impl IntoIterator<Item = impl Into<Value>>) -> Self {
        Self::List(values.into_iter().map(Into::into).collect())
    }

    /// For the plain kinds that settings have.
    pub(crate) fn equals(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Text(a), Self::Text(b)) => a == b,
            (Self::List(a), _) => a.is_empty() && other.list().is_empty(),
            (Self::Callback(_) | Self::Object(_), _) => false,
            _ => self.float() == other.float(),
        }
    }
}

macro_rules! values_from {
    ($($rust:ty => |$value:pat_param| $made:expr),* $(,)?) => { $(impl From<$rust> for Value {
        fn from($value: $rust) -> Self {
            $made
        }
    })* };
}

values_from! {
    () => |()| Self::None,
    bool => |value| Self::Bool(value),
    i32 => |value| Self::Int(value.into()),
    i64 => |value| Self::Int(value),
    u64 => |value| Self::Int(value as i64),
    usize => |value| Self::Int(value as i64),
    f64 => |value| Self::Float(value),
    &str => |value| Self::Text(value.into()),
    &String => |value| Self::Text(value.clone()),
    String => |value| Self::Text(value),
    Vec<i64> => |value| Self::Ints(value),
    Weights => |value| Self::Weights(value),
    Bytes => |value| Self::Bytes(value),
    Object => |value| Self::Object(value),
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::None, Into::into)
    }
}

/// A function's result.
pub(crate) fn ok(value: impl Into<Value>) -> Result<Value> {
    Ok(value.into())
}
