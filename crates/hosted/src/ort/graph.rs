//! Reads ONNX Runtime's graphs into the importer's form. The C API has no way to serialize one.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::c_int;
use std::ptr::null_mut;

use bytes::Bytes;
use tensorkiln::{DType, Error, Result, Tensor};
use tk_import::{Axis, Block, Input, Network, NetworkLayer};

use super::api::{self, Attribute, Graph, Node, Owned, Value, ValueInfo};
use crate::foreign::{Text, slice};

// The kinds of attribute.
pub const INT: c_int = 1;
const INTS: c_int = 2;
const FLOAT: c_int = 3;
const FLOATS: c_int = 4;
pub const STRING: c_int = 5;
const STRINGS: c_int = 6;
const GRAPH: c_int = 7;
const TENSOR: c_int = 8;

/// An optional input or output that is left out has an empty name.
pub fn names(values: &[Option<&ValueInfo>]) -> Result<Vec<String>> {
    values.iter().map(|value| value.map_or(Ok(String::new()), |value| Ok(value.name()?.read()))).collect()
}

/// The values that a node reads, with those that its subgraphs take from around them.
pub fn reads(node: &Node) -> Result<Vec<&ValueInfo>> {
    Ok(node.inputs()?.into_iter().chain(node.implicit_inputs()?).flatten().collect())
}

/// Whether the graph belongs to an If, a Loop or a Scan. Version 23 names no parent, so there its captures must tell.
pub fn is_body(graph: &Graph) -> Result<bool> {
    for node in graph.nodes()?.into_iter().flatten() {
        for value in reads(node)? {
            if value.is_from_outer_scope()? {
                return Ok(true);
            }
        }
    }
    Ok(graph.parent()?.is_some())
}

fn element_type(number: i32) -> Result<DType> {
    DType::from_number(number).ok_or_else(|| Error::Unsupported("tensors of strings or complex numbers".into()))
}

/// Describes a value that passes between ONNX Runtime and an engine.
pub fn boundary(value: &ValueInfo) -> Result<Input> {
    const TENSOR_TYPE: c_int = 1;
    let name = value.name()?.read();
    let tensor = match value.type_info().ok().flatten() {
        Some(ty) if ty.kind()? == TENSOR_TYPE => ty.tensor_info()?,
        _ => None,
    };
    let tensor = tensor.ok_or_else(|| Error::Unsupported("inputs and outputs that are not tensors".into()))?;
    let dtype = element_type(tensor.element_type()?)?;
    if matches!(dtype, DType::Coded(code) if code.bits() < 8) {
        return Err(Error::Unsupported(format!("inputs and outputs of {dtype}, which ONNX Runtime packs")));
    }
    let sizes = tensor.sizes()?;
    let mut symbols = vec![Text::default(); sizes.len()];
    // SAFETY: the list has the length that is given, and the function is called only in a version that has it.
    let has_rank = unsafe {
        api::GetSymbolicDimensions(tensor, symbols.as_mut_ptr(), symbols.len()).check()?;
        !sizes.is_empty() || (api::version() >= api::KERNELS_VERSION && api::TensorTypeAndShape_HasShape(tensor))
    };
    let axis = |(&size, symbol): (&i64, Text)| size.try_into().map_or_else(|_| Axis::named(symbol.read()), Axis::Fixed);
    Ok(Input { name, dtype, shape: has_rank.then(|| sizes.iter().zip(symbols).map(axis).collect()) })
}

/// Shares the memory of a tensor on the host.
///
/// # Safety
/// The result, and every clone of it, is dropped while the value is alive.
pub unsafe fn borrowed_tensor(value: &Value) -> Result<Tensor> {
    let (number, shape) = value.type_and_shape()?;
    let dtype = element_type(number)?;
    // SAFETY: the tensor has this many bytes, and the caller vouches for their life.
    let bytes = unsafe { slice(value.address()? as *const u8, value.bytes()?) };
    Ok(match dtype {
        DType::Coded(code) if code.bits() < 8 => {
            let codes = tk_import::unpack_codes(bytes, code.bits(), shape.iter().product())?;
            Tensor::from_bytes(dtype, shape, codes)?
        }
        _ => Tensor::from_bytes(dtype, shape, Bytes::from_static(bytes))?,
    })
}

fn copied_tensor(value: &Value) -> Result<Tensor> {
    // SAFETY: it is dropped at the end of this call.
    let borrowed = unsafe { borrowed_tensor(value) }?;
    Ok(Tensor::from_bytes(borrowed.dtype(), borrowed.shape(), tk_ir::memory::copied(borrowed.bytes())?)?)
}

/// The bytes of an attribute's value.
fn contents(attribute: &Attribute, kind: c_int) -> Result<Bytes> {
    let mut length = 0;
    // SAFETY: with no room, the call only gives the length, and reports the lack of room as an error.
    let _ = unsafe { api::ReadOpAttr(attribute, kind, null_mut(), 0, &mut length) }.check();
    let mut words = tk_ir::memory::zeroed::<u64>(length.div_ceil(8))?;
    if length > 0 {
        // SAFETY: there is room for this many bytes, aligned for any number.
        unsafe { api::ReadOpAttr(attribute, kind, words.as_mut_ptr().cast(), length, &mut length) }.check()?;
    }
    Ok(Tensor::new([words.len()], words).bytes().slice(..length))
}

fn attribute(attribute: &Attribute) -> Result<tk_import::Attribute> {
    let kind = attribute.kind()?;
    let numbers = |dtype: DType| -> Result<Tensor> {
        let bytes = contents(attribute, kind)?;
        Ok(Tensor::from_bytes(dtype, [bytes.len() / dtype.size()], bytes)?)
    };
    Ok(match kind {
        INT => numbers(DType::I64)?.to_i64().first().copied().unwrap_or_default().into(),
        INTS => numbers(DType::I64)?.to_i64().into(),
        FLOAT => numbers(DType::F32)?.to_f32().first().copied().unwrap_or_default().into(),
        FLOATS => numbers(DType::F32)?.to_f32().into(),
        STRING => tk_import::Attribute::Text(contents(attribute, kind)?),
        STRINGS => {
            let all = contents(attribute, kind)?;
            let texts = all.split_inclusive(|&byte| byte == 0).map(|text| all.slice_ref(&text[..text.len() - 1]));
            tk_import::Attribute::Texts(texts.collect())
        }
        TENSOR => {
            // SAFETY: the output is a live local.
            let value = Owned::new(|made| unsafe { api::OpAttr_GetTensorAttributeAsOrtValue(attribute, made) })?;
            copied_tensor(&value)?.into()
        }
        _ => tk_import::Attribute::Other(format!("attributes of kind {kind}")),
    })
}

pub fn attributes(node: &Node) -> Result<BTreeMap<String, tk_import::Attribute>> {
    let mut all = BTreeMap::new();
    for one in node.attributes()?.into_iter().flatten() {
        if one.kind()? != GRAPH {
            all.insert(one.name()?.read(), attribute(one)?);
        }
    }
    Ok(all)
}

pub struct Reader {
    opsets: HashMap<String, i64>,
    shares_weights: bool,
}

impl Reader {
    /// A reader whose networks have their own copies of the weights.
    pub fn new(graph: &Graph) -> Result<Self> {
        let count = graph.opset_count()?;
        let mut domains = vec![Text::default(); count];
        let mut versions = vec![0; count];
        // SAFETY: both lists have the length that is given.
        unsafe { api::Graph_GetOperatorSets(graph, domains.as_mut_ptr(), versions.as_mut_ptr(), count) }.check()?;
        Ok(Self { opsets: domains.into_iter().map(Text::read).zip(versions).collect(), shares_weights: false })
    }

    /// # Safety
    /// All that the reader makes is dropped while the graph is alive.
    pub unsafe fn sharing_weights(graph: &Graph) -> Result<Self> {
        Ok(Self { shares_weights: true, ..Self::new(graph)? })
    }

    pub fn weight(&self, value: &ValueInfo) -> Result<Tensor> {
        let tensor = value.initializer()?.ok_or_else(|| Error::Unsupported("a constant with no value".into()))?;
        // SAFETY: the promise of `sharing_weights`.
        if self.shares_weights { unsafe { borrowed_tensor(tensor) } } else { copied_tensor(tensor) }
    }

    pub fn layer(&self, node: &Node) -> Result<NetworkLayer> {
        let count = node.subgraph_count()?;
        let mut subgraphs = vec![None; count];
        let mut subgraph_names = vec![Text::default(); count];
        // SAFETY: both lists have the length that is given, and the graphs live as long as the node.
        unsafe { api::Node_GetSubgraphs(node, subgraphs.as_mut_ptr(), count, subgraph_names.as_mut_ptr()) }.check()?;
        let mut attributes = attributes(node)?;
        for (name, subgraph) in subgraph_names.into_iter().zip(subgraphs.into_iter().flatten()) {
            attributes.insert(name.read(), self.block(subgraph)?.into());
        }
        let domain = node.domain()?.read();
        Ok(NetworkLayer {
            name: node.name()?.read(),
            op_type: node.op_type()?.read(),
            opset: self.opsets.get(&domain).copied().unwrap_or(1),
            domain,
            inputs: names(&node.inputs()?)?,
            outputs: names(&node.outputs()?)?,
            attributes,
        })
    }

    fn block(&self, graph: &Graph) -> Result<Block> {
        let named = |value: &ValueInfo| Ok((value.name()?.read(), self.weight(value)?));
        let weights: BTreeMap<_, _> = graph.initializers()?.into_iter().flatten().map(named).collect::<Result<_>>()?;
        Ok(Block {
            inputs: names(&graph.inputs()?)?.into_iter().filter(|name| !weights.contains_key(name)).collect(),
            weights,
            layers: graph.nodes()?.into_iter().flatten().map(|node| self.layer(node)).collect::<Result<_>>()?,
            outputs: names(&graph.outputs()?)?,
        })
    }

    /// These nodes as a model of their own. What they read from other nodes becomes its inputs.
    pub fn network(&self, nodes: &[&Node], outputs: Vec<String>) -> Result<Network> {
        let layers = nodes.iter().map(|node| self.layer(node)).collect::<Result<Vec<_>>>()?;
        let mut known: HashSet<String> = layers.iter().flat_map(|layer| layer.outputs.iter().cloned()).collect();
        let mut network = Network { layers, outputs, ..Network::default() };
        for node in nodes {
            for value in reads(node)? {
                let name = value.name()?.read();
                if !known.insert(name.clone()) {
                    continue;
                } else if value.is_constant()? {
                    network.weights.insert(name, self.weight(value)?);
                } else {
                    network.inputs.push(boundary(value)?);
                }
            }
        }
        Ok(network)
    }
}
