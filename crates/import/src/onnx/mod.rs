//! Reads ONNX files into a [`Network`].

mod proto;
mod tensor;

use std::collections::BTreeMap;
use std::path::Path;

use bytes::Bytes;
use prost::Message;
use tk_ir::{Error, Result, Tensor, ensure};

use tensor::Folder;
pub(crate) use tensor::{element_type, shape_of};
pub use tensor::{read_tensor, unpack_codes, write_tensor};

use crate::limits::{MOST_NODES, at_most, check_file_size};
use crate::order::{order, reads};
use crate::problem::within;
use crate::{Attribute, Axis, Block, Function, Input, Network, NetworkLayer};

/// What exporters call a size that they know nothing about. Two axes with such a name need not agree.
const NO_NAMES: [&str; 5] = ["?", "-1", "None", "N/A", "dynamic"];

/// The number of the element type of strings.
const STRINGS: i32 = 8;

impl Axis {
    /// A dynamic axis, by what a model calls it.
    pub fn named(name: String) -> Self {
        Self::Dynamic(if NO_NAMES.contains(&name.as_str()) { String::new() } else { name })
    }
}

impl Network {
    /// Reads a model, sharing the weights' memory with `bytes` where they are aligned. Weights in other
    /// files are looked for beside `path`, the model's own. [`Network::problems`] lists unknown operators.
    pub fn from_onnx(bytes: Bytes, path: Option<&Path>) -> Result<Self> {
        Self::from_mapped_onnx(bytes, path, |_| ())
    }

    /// [`Network::from_onnx`], calling `release` on each weight's bytes once they are read, so that those
    /// that had to be copied are not in memory twice.
    pub fn from_mapped_onnx(bytes: Bytes, path: Option<&Path>, release: fn(&[u8])) -> Result<Self> {
        ensure!(!bytes.is_empty(), "the model is empty");
        let is_pointer = bytes.starts_with(b"version https://git-lfs");
        ensure!(!is_pointer, "this is a Git LFS pointer, not the model itself; run `git lfs pull`");
        check_file_size(bytes.len() as u64)?;
        let census = proto::Census::decode(bytes.clone()).ok().and_then(|model| model.graph);
        at_most(census.map_or(0, |graph| graph.node.len()), MOST_NODES, "nodes")?;
        let model = proto::Model::decode(bytes)
            .map_err(|why| invalid!("not an ONNX model, or one that is cut short or damaged ({why})"))?;
        let mut graph = model.graph.ok_or_else(|| invalid!("not an ONNX model: it holds no graph"))?;
        let folder = path.and_then(Path::parent).map(|folder| Path::new(".").join(folder));
        let folder = folder.map(|path| Folder { path, files_read: Default::default() });
        let reader = Reader { folder: folder.as_ref(), opsets: &model.opset_import, release };
        let name = std::mem::take(&mut graph.name);
        let declared = std::mem::take(&mut graph.input);
        let Block { weights, layers, outputs, .. } = reader.block(graph)?;
        // Old files list their weights among the inputs too.
        let inputs = declared.into_iter().filter(|input| !weights.contains_key(&input.name));
        let inputs: Vec<_> = inputs.filter(|input| !is_unread_text(input, &layers, &outputs)).collect();
        Ok(Self {
            name,
            inputs: inputs.into_iter().map(input).collect::<Result<_>>()?,
            weights,
            layers,
            outputs,
            functions: model.functions.into_iter().map(|function| reader.function(function)).collect::<Result<_>>()?,
            metadata: model.metadata_props.into_iter().map(|entry| (entry.key, entry.value)).collect(),
            producer: format!("{} {}", model.producer_name, model.producer_version).trim().into(),
            data_files: folder.map(|folder| folder.files_read.into_inner()).unwrap_or_default(),
            keeps_weights: false,
        })
    }
}

/// Whether this input holds strings that no output needs.
fn is_unread_text(input: &proto::ValueInfo, layers: &[NetworkLayer], outputs: &[String]) -> bool {
    let ty = input.ty.as_ref().and_then(|ty| ty.tensor_type.as_ref());
    let is_unread = |needed: Vec<usize>| needed.iter().all(|&at| !reads(&layers[at]).contains(&input.name.as_str()));
    ty.is_some_and(|ty| ty.elem_type == STRINGS)
        && !outputs.contains(&input.name)
        && order(layers, Some(outputs)).is_ok_and(is_unread)
}

fn input(info: proto::ValueInfo) -> Result<Input> {
    let context = |error| within(error, &format!("input {:?}", info.name));
    let mut ty = info.ty.unwrap_or_default();
    if let Some(optional) = ty.optional_type {
        ty = *optional.elem_type.unwrap_or_default();
    }
    let ty = ty.tensor_type.ok_or_else(|| context(unsupported!("inputs that are not dense tensors")))?;
    let axis = |dim: proto::Dimension| match dim.dim_value.and_then(|size| usize::try_from(size).ok()) {
        Some(size) => Axis::Fixed(size),
        None => Axis::named(dim.dim_param),
    };
    let dtype = element_type(ty.elem_type.into()).map_err(context)?;
    Ok(Input { name: info.name, dtype, shape: ty.shape.map(|shape| shape.dim.into_iter().map(axis).collect()) })
}

fn short_domain(domain: &str) -> &str {
    if domain == "ai.onnx" { "" } else { domain }
}

fn overloaded(name: String, overload: &str) -> String {
    if overload.is_empty() { name } else { format!("{name}:{overload}") }
}

struct Reader<'a> {
    folder: Option<&'a Folder>,
    opsets: &'a [proto::Opset],
    release: fn(&[u8]),
}

impl Reader<'_> {
    fn block(&self, graph: proto::Graph) -> Result<Block> {
        let mut weights = BTreeMap::new();
        let mut keep = |name: String, weight: Result<Tensor>| -> Result<()> {
            let weight = weight.map_err(|error| within(error, &format!("weight {name:?}")))?;
            weights.insert(name, weight);
            Ok(())
        };
        let (texts, numbers): (Vec<_>, Vec<_>) =
            graph.initializer.into_iter().partition(|weight| weight.data_type == STRINGS);
        for weight in numbers {
            let raw = weight.raw_data.clone().unwrap_or_default();
            keep(weight.name.clone(), tensor::dense(weight, self.folder))?;
            (self.release)(&raw);
        }
        for weight in graph.sparse_initializer {
            let name = weight.values.as_ref().map(|values| values.name.clone()).unwrap_or_default();
            keep(name, tensor::sparse(weight, self.folder))?;
        }
        let names = |values: Vec<proto::ValueInfo>| values.into_iter().map(|value| value.name);
        let inputs = names(graph.input).filter(|name| !weights.contains_key(name)).collect();
        // Strings become constants that are refused only if an output needs them.
        let refused = |weight: proto::Tensor| {
            let mut constant = NetworkLayer::new("Constant", &[], &[&weight.name]);
            constant.attributes.insert("value".into(), Attribute::Other("tensors of strings".into()));
            constant
        };
        let layers = self.layers(graph.node)?.into_iter().chain(texts.into_iter().map(refused)).collect();
        Ok(Block { inputs, weights, layers, outputs: names(graph.output).collect() })
    }

    fn function(&self, function: proto::Function) -> Result<Function> {
        let opsets = [&function.opset_import, self.opsets].concat();
        let layers = Reader { opsets: &opsets, ..*self }.layers(function.node)?;
        let defaults = self.attributes(function.attribute_proto)?.into_iter().map(|(name, value)| (name, Some(value)));
        Ok(Function {
            domain: short_domain(&function.domain).into(),
            name: overloaded(function.name, &function.overload),
            attributes: function.attribute.into_iter().map(|name| (name, None)).chain(defaults).collect(),
            body: Block { inputs: function.input, weights: BTreeMap::new(), layers, outputs: function.output },
        })
    }

    fn layers(&self, nodes: Vec<proto::Node>) -> Result<Vec<NetworkLayer>> {
        let layer = |node: proto::Node| {
            let domain = short_domain(&node.domain);
            let opset = self.opsets.iter().find(|opset| short_domain(&opset.domain) == domain);
            ensure!(opset.is_some() || !domain.is_empty(), "the model names no operator set; it may be cut short");
            let mut layer = NetworkLayer {
                name: node.name,
                op_type: overloaded(node.op_type, &node.overload),
                domain: domain.into(),
                opset: opset.map_or(1, |opset| opset.version),
                inputs: node.input,
                outputs: node.output,
                attributes: BTreeMap::new(),
            };
            let context = |error| within(error, &format!("node {:?} ({})", layer.label(), layer.op_type));
            layer.attributes = self.attributes(node.attribute).map_err(context)?;
            Ok(layer)
        };
        nodes.into_iter().map(layer).collect()
    }

    fn attributes(&self, attributes: Vec<proto::Attribute>) -> Result<BTreeMap<String, Attribute>> {
        attributes.into_iter().map(|attribute| Ok((attribute.name.clone(), self.attribute(attribute)?))).collect()
    }

    fn attribute(&self, attribute: proto::Attribute) -> Result<Attribute> {
        let stored = |tensor: Result<Tensor>| match tensor {
            Err(Error::Unsupported(what)) => Ok(Attribute::Other(what)),
            tensor => tensor.map(Attribute::Tensor),
        };
        Ok(match attribute.kind {
            _ if !attribute.ref_attr_name.is_empty() => Attribute::Reference(attribute.ref_attr_name),
            1 => Attribute::Float(attribute.f.unwrap_or_default()),
            2 => Attribute::Int(attribute.i.unwrap_or_default()),
            3 => Attribute::Text(attribute.s.unwrap_or_default()),
            4 => stored(tensor::dense(attribute.t.unwrap_or_default(), self.folder))?,
            5 => Attribute::Block(self.block(attribute.g.unwrap_or_default())?),
            6 => Attribute::Floats(attribute.floats),
            7 => Attribute::Ints(attribute.ints),
            8 => Attribute::Texts(attribute.strings),
            11 => stored(tensor::sparse(attribute.sparse_tensor.unwrap_or_default(), self.folder))?,
            kind => Attribute::Other(format!("attributes of type {kind}")),
        })
    }
}
