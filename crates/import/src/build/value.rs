use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::rc::Rc;

use tk_ir::{DType, Dim, Element, Result, Tensor, Type, ensure};

use super::{Ex, Ratio};

/// A tensor of the graph being built, with what is known of its elements. Clones are the same tensor.
#[derive(Clone)]
pub struct Val(Rc<(Type, Known)>);

enum Known {
    Nothing,
    Constant { name: String, tensor: Tensor },
    Sizes(Vec<Option<Ratio>>),
}

impl Val {
    pub fn new(ty: Type) -> Self {
        Self(Rc::new((ty, Known::Nothing)))
    }

    pub(super) fn holding(ty: Type, contents: Vec<Option<Ratio>>) -> Self {
        Self(Rc::new((ty, Known::Sizes(contents))))
    }

    pub fn weight(name: &str, tensor: Tensor) -> Self {
        let ty = Type::new(tensor.dtype(), tensor.shape().iter().copied());
        Self(Rc::new((ty, Known::Constant { name: name.into(), tensor })))
    }

    pub fn list<T: Element>(values: Vec<T>) -> Self {
        Tensor::new([values.len()], values).into()
    }

    pub fn scalar(dtype: DType, value: f64) -> Self {
        tk_reference::scalar(dtype, value).into()
    }

    pub fn tensor(&self) -> Option<&Tensor> {
        if let Known::Constant { tensor, .. } = &self.0.1 { Some(tensor) } else { None }
    }

    pub(super) fn name(&self) -> &str {
        if let Known::Constant { name, .. } = &self.0.1 { name } else { "" }
    }

    pub(super) fn holds_sizes(&self) -> bool {
        matches!(self.0.1, Known::Sizes(_))
    }

    /// The element at a row-major position, as a tensor, if this is a constant.
    fn constant_at(&self, position: usize) -> Option<Tensor> {
        let tensor = self.tensor().filter(|tensor| position < tensor.len())?;
        let size = self.dtype.size();
        Tensor::from_bytes(self.dtype, [], tensor.bytes().slice(position * size..(position + 1) * size)).ok()
    }

    /// The element at a row-major position, if it is known exactly.
    pub fn element(&self, position: usize) -> Option<Ratio> {
        match &self.0.1 {
            Known::Sizes(contents) => contents.get(position)?.clone(),
            _ if self.dtype.is_float() => Ratio::from_f64(self.constant_at(position)?.to_f64()[0]),
            _ => Some(Dim::from(self.constant_at(position)?.to_i64()[0]).into()),
        }
    }

    /// The value of a constant with one element.
    pub fn number(&self) -> Option<f64> {
        self.tensor().filter(|tensor| tensor.len() == 1).map(|tensor| tensor.to_f64()[0])
    }

    /// The sizes, if there are exactly `RANK`.
    pub fn dims<const RANK: usize>(&self) -> Result<[Dim; RANK]> {
        ensure!(self.rank() == RANK, "an input is {}, but must have {RANK} axes", **self);
        Ok(std::array::from_fn(|axis| self.shape[axis].clone()))
    }

    pub fn of_rank_from(&self, least: usize) -> Result<&Self> {
        ensure!(self.rank() >= least, "an input is {}, but must have at least {least} axes", **self);
        Ok(self)
    }

    /// The shape with another size on one axis.
    pub fn resized(&self, axis: usize, size: impl Into<Dim>) -> Vec<Dim> {
        let mut shape = self.shape.clone();
        shape[axis] = size.into();
        shape
    }

    /// The element at the output's position, with broadcasting.
    pub fn ex(&self) -> Ex {
        Ex::input(self)
    }

    /// The element at these coordinates, each clamped into its axis.
    pub fn at(&self, coordinates: impl IntoIterator<Item = Ex>) -> Ex {
        Ex::load(self, coordinates.into_iter().collect())
    }

    /// The element at the output's position, except along one axis.
    pub fn along(&self, axis: usize, coordinate: Ex) -> Ex {
        self.at((0..self.rank()).map(|other| if other == axis { coordinate.clone() } else { Ex::index(other) }))
    }

    /// The element at a position of a vector, or the only one of any tensor.
    pub fn item(&self, position: usize) -> Ex {
        match self.constant_at(position) {
            Some(tensor) => Val::from(tensor).ex(),
            None => self.at(vec![Ex::int(position as i64); self.rank()]),
        }
    }
}

impl From<Tensor> for Val {
    fn from(tensor: Tensor) -> Self {
        Self::weight("", tensor)
    }
}

impl Deref for Val {
    type Target = Type;
    fn deref(&self) -> &Type {
        &self.0.0
    }
}

impl PartialEq for Val {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Val {}

impl Hash for Val {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Rc::as_ptr(&self.0).hash(state);
    }
}
