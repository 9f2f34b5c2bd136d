//! Lowers a layer as another built-in operator, for the many that differ from one only in name or layout.

use tk_ir::Result;

use crate::build::{Builder, Val};
use crate::call::Call;
use crate::scope::{Item, Scope};
use crate::{Attribute, NEWEST_OPSET, NetworkLayer};

pub struct Alias<'a> {
    layer: NetworkLayer,
    scope: &'a Scope<'a>,
}

impl<'a> Call<'a> {
    /// This layer, with its attributes and outputs, as the operator `name` of the newest operator set.
    pub fn alias(&self, name: &str) -> Alias<'a> {
        let layer =
            NetworkLayer { op_type: name.into(), domain: String::new(), opset: NEWEST_OPSET, ..self.layer.clone() };
        Alias { layer, scope: self.scope }
    }
}

impl Alias<'_> {
    pub fn opset(mut self, opset: i64) -> Self {
        self.layer.opset = opset;
        self
    }

    pub fn with(mut self, name: &str, value: Attribute) -> Self {
        self.layer.attributes.insert(name.into(), value);
        self
    }

    pub fn renaming(mut self, from: &str, to: &str) -> Self {
        if let Some(value) = self.layer.attributes.remove(from) {
            self.layer.attributes.insert(to.into(), value);
        }
        self
    }

    pub fn outputs<'v>(&self, b: &mut Builder, inputs: impl IntoIterator<Item = Option<&'v Val>>) -> Result<Vec<Val>> {
        let name = &self.layer.op_type;
        let operator = super::find("", name).ok_or_else(|| unsupported!("the operator {name:?}"))?;
        let items = inputs.into_iter().map(|input| input.cloned().map_or(Item::Absent, Item::Tensor)).collect();
        Item::tensors(&operator.lower(b, Call { layer: &self.layer, items, scope: self.scope })?)
    }

    /// The first output.
    pub fn lower<'v>(&self, b: &mut Builder, inputs: impl IntoIterator<Item = &'v Val>) -> Result<Val> {
        Ok(self.outputs(b, inputs.into_iter().map(Some))?.remove(0))
    }
}

/// Applies `f`, which takes and gives images with their channels first, to one that may have them last.
pub fn channels_first(
    b: &mut Builder,
    x: &Val,
    are_last: bool,
    f: impl FnOnce(&mut Builder, &Val) -> Result<Val>,
) -> Result<Val> {
    if !are_last {
        return f(b, x);
    }
    let last = x.of_rank_from(3)?.rank() - 1;
    let x = b.move_axis(x, last, 1)?;
    let y = f(b, &x)?;
    b.move_axis(&y, 1, last)
}
