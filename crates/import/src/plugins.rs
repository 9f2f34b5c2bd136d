//! Operators that users supply, and the nodes that surround a call of one.

use std::collections::{BTreeMap, BTreeSet};

use tk_ir::{DType, Dim, Op, Plugin, Result, Symbol, Type, ensure};

use crate::build::{Builder, Val};
use crate::{Attribute, NetworkLayer};

/// The attribute that lists a node's shape inputs. A plugin works out its outputs' shapes from their values, and does
/// not get them in a run.
pub const SHAPE_INPUTS: &str = "tensorrt_plugin_shape_input_indices";

/// Plugins win over everything but the standard operators.
pub trait Plugins {
    fn handles(&self, layer: &NetworkLayer) -> bool;
    /// `inputs` leaves out the shape inputs, and those that the layer does not name.
    fn create(&self, layer: &NetworkLayer, inputs: &[Type], shape_inputs: &[Vec<Dim>]) -> Result<PluginUse>;
}

/// A plugin as it has been set up for one layer.
pub struct PluginUse {
    pub name: String,
    pub version: String,
    pub state: Vec<u8>,
    /// The types that it takes its inputs in.
    pub input_types: Vec<DType>,
    pub outputs: PluginOutputs,
}

/// What a plugin says of its outputs.
#[derive(Debug, Default)]
pub struct PluginOutputs {
    pub types: Vec<Type>,
    pub size_tensors: Vec<SizeTensor>,
    /// By output: the input that the plugin changes in place to make it.
    pub aliases: BTreeMap<usize, usize>,
}

/// An output that holds a size of other outputs. Those have room for `most`, and are written without gaps.
#[derive(Debug, Clone)]
pub struct SizeTensor {
    pub output: usize,
    pub most: Dim,
}

impl SizeTensor {
    /// Counted from the top, so that it is none of the graph's.
    fn symbol_id(&self) -> u32 {
        u32::MAX - self.output as u32
    }

    /// What stands for the size in [`PluginOutputs::types`].
    pub fn size(&self) -> Dim {
        Symbol { id: self.symbol_id(), min: 0, max: self.most.bounds().1.clamp(0, Symbol::UNBOUNDED) }.into()
    }
}

impl PluginOutputs {
    /// The outputs' types with one of `sizes` in the place of each size tensor.
    fn types_given(&self, sizes: &[Dim]) -> Vec<Type> {
        let replace = |symbol: Symbol| {
            let declared = self.size_tensors.iter().position(|tensor| tensor.symbol_id() == symbol.id);
            declared.map_or_else(|| symbol.into(), |position| sizes[position].clone())
        };
        self.types.iter().map(|ty| ty.map_dims(&|size| size.substitute(&replace))).collect()
    }

    fn check_size_tensors(&self) -> Result<()> {
        for SizeTensor { output, most } in &self.size_tensors {
            let is_count = |ty: &Type| ty.rank() == 0 && matches!(ty.dtype, DType::I32 | DType::I64);
            ensure!(
                self.types.get(*output).is_some_and(is_count),
                "the plugin declares output {output} a size tensor, so it must be an INT32 or INT64 with no axes"
            );
            ensure!(
                self.size_tensors.iter().all(|other| !most.mentions(other.symbol_id())),
                "the upper bound of the size tensor at output {output} depends on a size tensor"
            );
        }
        Ok(())
    }
}

fn shape_input_positions(layer: &NetworkLayer, count: usize) -> Result<BTreeSet<usize>> {
    let listed = match layer.attributes.get(SHAPE_INPUTS) {
        None => return Ok(BTreeSet::new()),
        Some(Attribute::Ints(listed)) => listed,
        Some(_) => return Err(invalid!("{SHAPE_INPUTS} must be a list of integers")),
    };
    let count = count as i64;
    let position = |&index: &i64| {
        ensure!((-count..count).contains(&index), "{SHAPE_INPUTS} has {index}, but there are {count} inputs");
        Ok(index.rem_euclid(count) as usize)
    };
    listed.iter().map(position).collect()
}

fn check_aliases(b: &mut Builder, aliases: &BTreeMap<usize, usize>, inputs: &[Val], outputs: &[Type]) -> Result<()> {
    let mut taken = BTreeSet::new();
    for (&output, &input) in aliases {
        let pair = format!("the plugin's output {output} aliases input {input}");
        let (Some(from), Some(to)) = (inputs.get(input), outputs.get(output)) else {
            return Err(invalid!("{pair}, but it has {} inputs and {} outputs", inputs.len(), outputs.len()));
        };
        ensure!(taken.insert(input), "{pair}, and so does another");
        ensure!(from.dtype == to.dtype && from.rank() == to.rank(), "{pair}, but is {to} where that is {}", **from);
        for (input_size, output_size) in from.shape.iter().zip(&to.shape) {
            b.require(output_size, input_size, &format!("{pair}, but their shapes differ"))?;
        }
    }
    Ok(())
}

/// Reads the size tensors, and cuts each output down to the part that the plugin wrote.
fn trim(b: &mut Builder, described: &PluginOutputs, outputs: Vec<Val>) -> Result<Vec<Val>> {
    let mut sizes = Vec::new();
    for tensor in &described.size_tensors {
        let size = b.read_within(&outputs[tensor.output], 0, tensor.size().bounds().1)?.remove(0);
        b.require_le(&size, &tensor.most, "the plugin's size tensor is over its upper bound")?;
        sizes.push(size.minimum(&tensor.most));
    }
    let cut = |(output, written): (Val, Type)| {
        if output.shape == written.shape {
            return Ok(output);
        }
        let room = b.flatten(&output)?;
        let elements = b.narrow(&room, 0, 0, written.elements())?;
        b.reshape(&elements, &written.shape)
    };
    outputs.into_iter().zip(described.types_given(&sizes)).map(cut).collect()
}

/// Converts the inputs to the types that the plugin takes. An output of a type that only those brought goes back.
pub(crate) fn call(b: &mut Builder, plugins: &dyn Plugins, layer: &NetworkLayer, given: &[&Val]) -> Result<Vec<Val>> {
    let shape_positions = shape_input_positions(layer, given.len())?;
    let mut inputs = Vec::new();
    let mut shape_inputs = Vec::new();
    for (position, &value) in given.iter().enumerate() {
        if shape_positions.contains(&position) {
            let is_shape = value.rank() <= 1 && matches!(value.dtype, DType::I32 | DType::I64);
            ensure!(is_shape, "a shape input must be an INT32 or INT64 scalar or vector, not {}", **value);
            shape_inputs.push(b.read_offsets(value)?);
        } else {
            inputs.push(value);
        }
    }
    let types: Vec<Type> = inputs.iter().map(|input| Type::clone(input)).collect();
    let PluginUse { name, version, state, input_types, outputs: mut described } =
        plugins.create(layer, &types, &shape_inputs)?;
    described.check_size_tensors()?;
    if !shape_inputs.is_empty() {
        for size in described.types.iter_mut().flat_map(|ty| &mut ty.shape) {
            if size.bounds().0 < 0 {
                b.require_le(&Dim::ZERO, &*size, "a shape input gives the plugin's output a negative size")?;
                *size = size.maximum(0);
            }
        }
    }

    let converted =
        inputs.iter().zip(&input_types).map(|(input, &dtype)| b.cast(input, dtype)).collect::<Result<Vec<_>>>()?;
    let limits: Vec<Dim> = described.size_tensors.iter().map(|tensor| tensor.most.maximum(0)).collect();
    let outputs = described.types_given(&limits);
    let aliases = described.aliases.clone();
    check_aliases(b, &aliases, &converted, &outputs)?;
    let plugin = Plugin { name, version, namespace: String::new(), state: state.into(), outputs, aliases };
    let outputs = b.add_many(Op::Plugin(plugin), &converted.iter().collect::<Vec<_>>())?;
    let own_type = |dtype| match input_types.iter().position(|&other| other == dtype) {
        Some(source) if inputs.iter().all(|input| input.dtype != dtype) => inputs[source].dtype,
        _ => dtype,
    };
    trim(b, &described, outputs)?.iter().map(|output| b.cast(output, own_type(output.dtype))).collect()
}
