use tk_ir::{Dim, Origin, Sizes, Symbol, ensure};

use crate::Result;

/// What the host knows about the sizes at one point of a run.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Bindings {
    pub sizes: Sizes,
    /// The symbols whose values only the device knows, with their bounds in this run.
    pub on_device: Vec<Symbol>,
}

impl Clone for Bindings {
    fn clone(&self) -> Self {
        Self { sizes: self.sizes.clone(), on_device: self.on_device.clone() }
    }

    /// Reuses the memory, since runs copy their bindings and must not allocate.
    fn clone_from(&mut self, source: &Self) {
        self.sizes.clone_from(&source.sizes);
        self.on_device.clone_from(&source.on_device);
    }
}

impl From<Sizes> for Bindings {
    fn from(sizes: Sizes) -> Self {
        Self { sizes, on_device: Vec::new() }
    }
}

fn unbound(dim: &Dim) -> crate::Error {
    tk_ir::Error::Invalid(format!("internal error: the size {dim} is used before it is bound")).into()
}

impl Bindings {
    pub fn value(&self, dim: &Dim) -> Result<i64> {
        dim.eval(&self.sizes).ok_or_else(|| unbound(dim))
    }

    /// The value, or if it depends on a count that is still on the device, the most that it can be.
    pub fn capacity(&self, dim: &Dim) -> Result<usize> {
        if let Some(value) = dim.eval(&self.sizes) {
            return Ok(value.max(0) as usize);
        }
        let on_device = |symbol: Symbol| self.on_device.iter().copied().find(|known| known.id == symbol.id);
        let mut is_bounded = true;
        dim.visit_symbols(&mut |symbol| {
            is_bounded &= self.sizes.get(symbol.id).is_some() || on_device(symbol).is_some()
        });
        if !is_bounded {
            return Err(unbound(dim));
        }
        let narrowed = dim.substitute(&|symbol| match self.sizes.get(symbol.id) {
            Some(value) => value.into(),
            None => on_device(symbol).unwrap_or(symbol).into(),
        });
        Ok(narrowed.bounds().1.max(0) as usize)
    }

    /// Writes a concrete shape over `shape`.
    pub fn shape_into(&self, dims: &[Dim], shape: &mut Vec<usize>) -> Result<()> {
        shape.clear();
        for dim in dims {
            shape.push(self.value(dim)?.max(0) as usize);
        }
        Ok(())
    }

    /// `layer` is the one that found the value.
    pub(crate) fn bind(&mut self, symbol: Symbol, value: i64, layer: &Origin) -> Result<()> {
        let Symbol { id, min, max } = symbol;
        ensure!(
            (min..=max).contains(&value),
            "node {layer:?}: a size or position is {value}, but must be {min} to {max}"
        );
        self.sizes.set(id, value);
        Ok(())
    }

    /// Binds the sizes of `dims` that are among `symbols` to those of `shape`, and compares the others.
    pub(crate) fn conform(&mut self, shape: &[usize], dims: &[Dim], symbols: &[Symbol], layer: &Origin) -> Result<()> {
        for (dim, &size) in dims.iter().zip(shape) {
            let varying = dim.as_symbol().filter(|symbol| symbols.iter().any(|other| other.id == symbol.id));
            if let Some(symbol) = varying {
                self.bind(symbol, size as i64, layer)?;
            }
        }
        for (dim, &size) in dims.iter().zip(shape) {
            ensure!(
                self.value(dim)?.max(0) == size as i64,
                "node {layer:?}: a value has the shape {shape:?}, but must have {:?}",
                self.sizes.shape(dims).unwrap_or_default()
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unbound_size_is_an_error_and_a_count_on_the_device_has_a_capacity() {
        let count = Symbol { id: 0, min: 0, max: Symbol::UNBOUNDED };
        let rest = Dim::from(100) - Dim::from(count);
        let mut bindings = Bindings::default();
        assert!(bindings.value(&rest).is_err());
        assert!(bindings.capacity(&rest).is_err());

        bindings.on_device.push(Symbol { max: 30, ..count });
        assert!(bindings.value(&rest).is_err());
        assert_eq!(bindings.capacity(&rest).unwrap(), 100);
        assert_eq!(bindings.capacity(&(Dim::from(count) * 3)).unwrap(), 90);
    }
}
