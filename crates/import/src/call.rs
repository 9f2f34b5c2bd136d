//! A layer as its operator sees it: inputs and typed attributes.

use tk_ir::{DType, Result, Tensor, ensure};

use crate::build::Val;
use crate::onnx::element_type;
use crate::scope::{Item, Scope};
use crate::{Attribute, Block, NetworkLayer};

/// Counts and lengths in attributes stay below this, so that their products do not overflow.
const MOST_COUNT: i64 = i32::MAX as i64;

pub struct Call<'a> {
    pub layer: &'a NetworkLayer,
    pub items: Vec<Item>,
    pub scope: &'a Scope<'a>,
}

/// An axis counted from the front.
pub fn axis_of(axis: i64, rank: usize) -> Result<usize> {
    let rank = rank as i64;
    ensure!((-rank..rank).contains(&axis), "there is no axis {axis} among {rank}");
    Ok(axis.rem_euclid(rank) as usize)
}

pub fn distinct_axes(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let found = axes.iter().map(|&axis| axis_of(axis, rank)).collect::<Result<Vec<_>>>()?;
    ensure!((0..found.len()).all(|at| !found[..at].contains(&found[at])), "the axes {axes:?} repeat");
    Ok(found)
}

impl Call<'_> {
    pub fn opset(&self) -> i64 {
        self.layer.opset
    }

    pub fn item(&self, position: usize) -> &Item {
        self.items.get(position).unwrap_or(&Item::Absent)
    }

    pub fn block(&self, name: &str) -> Result<&Block> {
        let block = self
            .attribute(name, "a graph", |value| if let Attribute::Block(block) = value { Some(block) } else { None })?;
        block.ok_or_else(|| invalid!("the attribute {name:?} is missing"))
    }

    pub fn optional(&self, position: usize) -> Option<&Val> {
        if let Some(Item::Tensor(value)) = self.items.get(position) { Some(value) } else { None }
    }

    /// An optional input, which exporters also leave out by making it empty.
    pub fn filled(&self, position: usize) -> Option<&Val> {
        self.optional(position).filter(|value| !value.elements().is(0))
    }

    pub fn input(&self, position: usize) -> Result<&Val> {
        self.optional(position).ok_or_else(|| invalid!("input {position} must be given, and be a tensor"))
    }

    /// The first `N` inputs.
    pub fn inputs<const N: usize>(&self) -> Result<[&Val; N]> {
        let first = (0..N).map(|position| self.input(position)).collect::<Result<Vec<_>>>()?;
        Ok(std::array::from_fn(|position| first[position]))
    }

    /// All inputs, of which there must be one at least.
    pub fn all_inputs(&self) -> Result<Vec<Val>> {
        (0..self.items.len().max(1)).map(|position| self.input(position).cloned()).collect()
    }

    /// Whether the layer names this output.
    pub fn wants(&self, output: usize) -> bool {
        self.layer.outputs.get(output).is_some_and(|name| !name.is_empty())
    }

    pub fn has(&self, name: &str) -> bool {
        self.layer.attributes.contains_key(name)
    }

    pub fn attribute<'s, T>(
        &'s self,
        name: &str,
        kind: &str,
        read: impl FnOnce(&'s Attribute) -> Option<T>,
    ) -> Result<Option<T>> {
        match self.layer.attributes.get(name) {
            Some(Attribute::Other(what)) => Err(unsupported!("{what}, in the attribute {name:?}")),
            Some(value) => read(value).map(Some).ok_or_else(|| invalid!("the attribute {name:?} must be {kind}")),
            None => Ok(None),
        }
    }

    /// Fails if an attribute is missing, so that its default is never used.
    pub fn needs(&self, names: &str) -> Result<&Self> {
        let missing = names.split(' ').find(|name| !self.has(name));
        missing.map_or(Ok(self), |name| Err(invalid!("the attribute {name:?} is missing")))
    }

    pub fn ints(&self, name: &str) -> Result<Option<Vec<i64>>> {
        self.attribute(name, "integers", |value| match value {
            Attribute::Ints(values) => Some(values.clone()),
            Attribute::Int(value) => Some(vec![*value]),
            _ => None,
        })
    }

    pub fn int(&self, name: &str, default: i64) -> Result<i64> {
        match self.ints(name)?.as_deref() {
            None => Ok(default),
            Some(&[value]) => Ok(value),
            Some(_) => Err(invalid!("the attribute {name:?} must be one integer")),
        }
    }

    pub fn flag(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name, default.into())? != 0)
    }

    /// `length` positive integers, which are all `default` if the attribute is missing or empty.
    pub fn counts(&self, name: &str, length: usize, default: i64) -> Result<Vec<usize>> {
        let values = self.ints(name)?.filter(|values| !values.is_empty()).unwrap_or_else(|| vec![default; length]);
        ensure!(values.len() == length, "the attribute {name:?} is {values:?}, but must have {length} values");
        let least = default.min(1);
        let range = default.min(1)..=MOST_COUNT;
        ensure!(values.iter().all(|value| range.contains(value)), "{name} is {values:?}, but must be {least} or more");
        Ok(values.into_iter().map(|value| value as usize).collect())
    }

    /// A positive integer, or zero too if that is the default.
    pub fn count(&self, name: &str, default: i64) -> Result<usize> {
        Ok(self.counts(name, 1, default)?[0])
    }

    /// A positive integer that must be given.
    pub fn given_count(&self, name: &str) -> Result<usize> {
        self.needs(name)?.count(name, 1)
    }

    pub fn axis(&self, name: &str, default: i64, rank: usize) -> Result<usize> {
        axis_of(self.int(name, default)?, rank)
    }

    pub fn floats(&self, name: &str) -> Result<Option<Vec<f32>>> {
        self.attribute(name, "numbers", |value| match value {
            Attribute::Floats(values) => Some(values.clone()),
            Attribute::Float(value) => Some(vec![*value]),
            Attribute::Int(value) => Some(vec![*value as f32]),
            Attribute::Tensor(tensor) => Some(tensor.to_f32()),
            _ => None,
        })
    }

    pub fn float(&self, name: &str, default: f32) -> Result<f64> {
        match self.floats(name)?.as_deref() {
            None => Ok(default.into()),
            Some(&[value]) => Ok(value.into()),
            Some(_) => Err(invalid!("the attribute {name:?} must be one number")),
        }
    }

    pub fn optional_float(&self, name: &str) -> Result<Option<f64>> {
        self.has(name).then(|| self.float(name, 0.0)).transpose()
    }

    pub fn text(&self, name: &str) -> Result<Option<&str>> {
        self.attribute(
            name,
            "text",
            |value| if let Attribute::Text(text) = value { str::from_utf8(text).ok() } else { None },
        )
    }

    /// One of the words in `options`, the first of which is the default.
    pub fn choice(&self, name: &str, options: &'static str) -> Result<&'static str> {
        let given = self.text(name)?.filter(|text| !text.is_empty());
        let found = options.split(' ').find(|option| given.is_none_or(|given| given == *option));
        found.ok_or_else(|| unsupported!("{name}={:?}; the choices are: {options}", given.unwrap_or_default()))
    }

    pub fn tensor(&self, name: &str) -> Result<Option<&Tensor>> {
        self.attribute(
            name,
            "a tensor",
            |value| if let Attribute::Tensor(tensor) = value { Some(tensor) } else { None },
        )
    }

    pub fn dtype(&self, name: &str, default: DType) -> Result<DType> {
        match self.int(name, 0)? {
            0 => Ok(default),
            number => element_type(number),
        }
    }

    /// Integers that older operator sets give as an attribute, and newer ones as an input.
    pub fn list(&self, name: &str, position: usize) -> Result<Option<Val>> {
        Ok(self.ints(name)?.map(Val::list).or_else(|| self.optional(position).cloned()))
    }

    pub fn given_list(&self, name: &str, position: usize) -> Result<Val> {
        self.list(name, position)?.ok_or_else(|| invalid!("{name} must be given"))
    }

    /// Refuses an attribute that has another value than the one that is implemented.
    pub fn only(&self, name: &str, value: i64) -> Result<()> {
        let given = self.int(name, value)?;
        if given == value { Ok(()) } else { Err(unsupported!("{name}={given}")) }
    }
}
