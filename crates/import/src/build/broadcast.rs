//! Broadcasting between sizes that may be symbolic, and the `Map`s that need it.

use std::collections::BTreeSet;

use tk_ir::{Atom, DType, Dim, Op, Result, Scalar, ensure};

use super::{Builder, Ex, Val};

fn symbols(size: &Dim) -> BTreeSet<u32> {
    let mut ids = BTreeSet::new();
    size.visit_symbols(&mut |symbol| ids.extend([symbol.id]));
    ids
}

/// Whether it takes one size from another, as the length of a range from a cache's end to a mask's does.
fn is_difference(size: &Dim) -> bool {
    let has_sign = |sign: i64| size.terms().iter().any(|term| term.coefficient.signum() == sign);
    let is_of_symbols = size.terms().iter().flat_map(|term| &term.factors).all(|atom| matches!(atom, Atom::Symbol(_)));
    match size.terms() {
        [term] => matches!(&term.factors[..], [Atom::Max(pair)] if is_difference(&pair.0) || is_difference(&pair.1)),
        _ => is_of_symbols && has_sign(1) && has_sign(-1),
    }
}

impl Builder {
    /// Whether `size` may be 1 in a run where `full` is not. Two formulas of the same symbols, differences, or the
    /// sizes of strided layers, are taken to be meant as equal, and a run where they differ is refused.
    fn may_repeat(&self, size: &Dim, full: &Dim) -> bool {
        let (low, high) = size.bounds();
        let is_strided = size.terms().iter().flat_map(|term| &term.factors).any(|atom| matches!(atom, Atom::Div(_)));
        let is_listed = |size: &Dim, full: &Dim| self.repeating.iter().any(|pair| pair.0 == *size && pair.1 == *full);
        if is_difference(size)
            || is_difference(full)
            || is_listed(full, size)
            || (self.equates_sizes && !is_listed(size, full))
        {
            return false;
        }
        let is_member = self.unions.get(full).is_some_and(|members| members.contains(size));
        size != full && (low..=high).contains(&1) && (is_member || (!is_strided && symbols(size) != symbols(full)))
    }

    fn broadcast_size(&mut self, a: &Dim, b: &Dim) -> Dim {
        match (self.may_repeat(a, b), self.may_repeat(b, a)) {
            _ if a.is(1) || b.is(1) => if a.is(1) { b } else { a }.clone(),
            (true, true) => {
                let members = |size: &Dim| self.unions.get(size).cloned().unwrap_or_else(|| [size.clone()].into());
                let members: BTreeSet<Dim> = &members(a) | &members(b);
                let greatest = members.iter().fold(Dim::ONE, |greatest, size| greatest.maximum(size));
                let union = greatest * members.iter().fold(Dim::ONE, |least, size| least.minimum(size));
                self.unions.insert(union.clone(), members);
                union
            }
            (true, false) => b.clone(),
            (false, true) => a.clone(),
            (false, false) => {
                std::cmp::min_by_key(a, b, |size| (size.as_const().is_none(), size.as_symbol().is_none())).clone()
            }
        }
    }

    pub fn broadcast_shapes(&mut self, a: &[Dim], b: &[Dim]) -> Result<Vec<Dim>> {
        let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
        let mut shape = long.to_vec();
        for (full, size) in shape.iter_mut().rev().zip(short.iter().rev()) {
            let clash = full.as_const().zip(size.as_const()).is_some_and(|(a, b)| a != b && a != 1 && b != 1);
            ensure!(!clash, "the shapes {a:?} and {b:?} do not broadcast");
            *full = self.broadcast_size(full, size);
        }
        Ok(shape)
    }

    /// Repeats the axes whose size is 1 only in some runs. A `Map` does the rest.
    fn fit(&mut self, value: &Val, shape: &[Dim]) -> Result<Val> {
        ensure!(value.rank() <= shape.len(), "{} does not broadcast to {shape:?}", **value);
        let sizes = value.shape.iter().zip(&shape[shape.len() - value.rank()..]);
        let fitted = sizes.map(|(size, full)| if !size.is(1) && self.may_repeat(size, full) { full } else { size });
        let fitted: Vec<Dim> = fitted.cloned().collect();
        self.expand(value, &fitted)
    }

    /// Repeats the value to a shape of the same or a higher rank.
    pub fn expand(&mut self, value: &Val, shape: &[Dim]) -> Result<Val> {
        let value = self.with_rank(value, shape.len())?;
        if value.shape == shape {
            return Ok(value);
        }
        self.add(Op::Expand { shape: shape.to_vec() }, &[&value])
    }

    /// Evaluates the expression at each position of a shape.
    pub fn map(&mut self, shape: &[Dim], ex: Ex) -> Result<Val> {
        let (expr, mut inputs) = ex.emit();
        for step in &expr.steps {
            if let Scalar::Input(k) = step {
                inputs[*k] = self.fit(&inputs[*k], shape)?;
            }
        }
        if expr.is_identity() && inputs[0].shape == shape {
            return Ok(inputs.remove(0));
        }
        self.add(Op::Map { shape: shape.to_vec(), expr }, &inputs.iter().collect::<Vec<_>>())
    }

    /// Evaluates the expression over the shape that its operands broadcast to.
    pub fn each(&mut self, ex: Ex) -> Result<Val> {
        let mut shape = Vec::new();
        for input in ex.broadcast_inputs() {
            shape = self.broadcast_shapes(&shape, &input.shape)?;
        }
        self.map(&shape, ex)
    }

    pub fn cast(&mut self, value: &Val, dtype: DType) -> Result<Val> {
        if value.dtype == dtype { Ok(value.clone()) } else { self.each(value.ex().cast(dtype)) }
    }

    /// A cast that [`Builder::unrounded`] can see through.
    pub fn rounded(&mut self, wide: Val, dtype: DType) -> Result<Val> {
        let narrow = self.cast(&wide, dtype)?;
        self.originals.insert(narrow.clone(), wide);
        Ok(narrow)
    }

    pub fn is_rounded(&self, value: &Val) -> bool {
        self.originals.contains_key(value)
    }

    pub fn unrounded(&mut self, value: &Val) -> Result<Val> {
        self.originals.get(value).cloned().map_or_else(|| self.widen(value), Ok)
    }

    /// As F32, unless it is F64.
    pub fn widen(&mut self, value: &Val) -> Result<Val> {
        self.cast(value, value.ex().wide().dtype())
    }
}
