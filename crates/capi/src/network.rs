//! Networks, their layers and their tensors.

use std::ffi::c_char;
use std::path::Path;

use api::network::{LayerDef, LayerOp, TensorId};
use api::plugin::foreign::{Shape, Type, dtype};
use api::{OnnxParser, Result, Tensor, TensorFormat};
use tk_ir::memory;

use crate::{Array, LAST_BLOB, Text, boxed, dynamic_sizes, free, guarded, invalid, lend, to_shape, to_type};

#[derive(Default)]
pub struct Network {
    pub inner: api::Network,
    parser: OnnxParser,
}

impl Network {
    fn layer(&self, layer: usize) -> Result<&LayerDef> {
        self.inner.layers().get(layer).ok_or_else(|| invalid(format!("there is no layer {layer}")))
    }

    pub fn add(&mut self, op: LayerOp, inputs: &[i64]) -> Result<i64> {
        Ok(self.inner.add_layer(op, &inputs.iter().map(optional).collect::<Vec<_>>())? as i64)
    }
}

fn id(tensor: i64) -> TensorId {
    TensorId(tensor as usize)
}

fn optional(tensor: &i64) -> Option<TensorId> {
    (*tensor >= 0).then(|| id(*tensor))
}

fn number(tensor: Option<&TensorId>) -> Result<i64> {
    Ok(tensor.ok_or_else(|| invalid("there is no tensor at that position"))?.0 as i64)
}

fn layer_op(json: Text) -> Result<LayerOp> {
    serde_json::from_str(json.get()?).map_err(invalid)
}

pub fn vector(element: i32, data: Array<u8>, count: usize) -> Result<Tensor> {
    let dtype = dtype(element)?;
    let bytes = count.checked_mul(dtype.size()).ok_or_else(|| invalid(format!("{count} is not a count of weights")))?;
    Ok(Tensor::from_bytes(dtype, [count], memory::copied(data.get(bytes)?)?)?)
}

/// The tensors and layers of a network are numbers.
#[unsafe(no_mangle)]
extern "C" fn tk_network_create() -> Option<Box<Network>> {
    guarded(|| boxed(Network::default()))
}

#[unsafe(no_mangle)]
extern "C" fn tk_network_free(network: Option<Box<Network>>) {
    guarded(|| free(network))
}

/// `path`, which may be NULL, locates weights in other files.
#[unsafe(no_mangle)]
extern "C" fn tk_network_parse_onnx(network: &mut Network, data: Array<u8>, size: usize, path: Text) -> bool {
    guarded(|| {
        network
            .parser
            .parse(&mut network.inner, memory::copied(data.get(size)?)?, path.optional()?.map(Path::new))
            .map(|()| true)
    })
}

#[unsafe(no_mangle)]
extern "C" fn tk_network_parse_onnx_file(network: &mut Network, path: Text) -> bool {
    guarded(|| network.parser.parse_file(&mut network.inner, path.get()?).map(|()| true))
}

/// One of the last parse's errors, or NULL past the end.
#[unsafe(no_mangle)]
extern "C" fn tk_network_parser_error(
    network: &Network,
    index: usize,
    node: &mut i64,
    unsupported: &mut bool,
) -> *const c_char {
    guarded(|| {
        let Some(error) = network.parser.errors().get(index) else { return Ok(std::ptr::null()) };
        *node = error.node.map_or(-1, |node| node as i64);
        *unsupported = error.unsupported;
        Ok(lend(&error.to_string()))
    })
}

/// The name, or the operator, of that error's node.
#[unsafe(no_mangle)]
extern "C" fn tk_network_parser_error_node(network: &Network, index: usize, op_type: bool) -> *const c_char {
    guarded(|| {
        let error = network.parser.errors().get(index).ok_or_else(|| invalid(format!("there is no error {index}")))?;
        Ok(lend(if op_type { &error.node_operator } else { &error.node_name }))
    })
}

/// With NULL weights they are made up, for timing. The outputs are the blobs that nothing reads.
#[unsafe(no_mangle)]
extern "C" fn tk_network_parse_caffe(
    network: &mut Network,
    deploy: Array<u8>,
    deploy_size: usize,
    weights: Array<u8>,
    size: usize,
) -> bool {
    guarded(|| {
        let weights = (!weights.0.is_null()).then(|| weights.get(size)).transpose()?;
        network.inner.parse_caffe(deploy.get(deploy_size)?, weights.map(memory::copied).transpose()?).map(|()| true)
    })
}

/// The values of a .binaryproto, which last until the thread's next call.
#[unsafe(no_mangle)]
extern "C" fn tk_read_caffe_blob(data: Array<u8>, size: usize, shape: &mut Shape) -> *const f32 {
    guarded(|| {
        let blob = api::network::read_caffe_blob(memory::copied(data.get(size)?)?)?;
        *shape = to_shape(blob.shape())?;
        let values = memory::converted(&blob, Tensor::to_f32)?;
        Ok(LAST_BLOB.with_borrow_mut(|last| {
            *last = values;
            last.as_ptr()
        }))
    })
}

#[unsafe(no_mangle)]
extern "C" fn tk_network_find_tensor(network: &Network, name: Text) -> i64 {
    guarded(|| number(network.inner.find_tensor(name.get()?).as_ref()))
}

#[unsafe(no_mangle)]
extern "C" fn tk_supports_operator(op_type: Text) -> bool {
    guarded(|| Ok(OnnxParser::supports_operator(op_type.get()?)))
}

#[unsafe(no_mangle)]
extern "C" fn tk_network_name(network: &Network) -> *const c_char {
    guarded(|| Ok(lend(network.inner.name())))
}

#[unsafe(no_mangle)]
extern "C" fn tk_network_set_name(network: &mut Network, name: Text) -> bool {
    guarded(|| {
        network.inner.set_name(name.get()?);
        Ok(true)
    })
}

#[unsafe(no_mangle)]
extern "C" fn tk_network_input(network: &Network, index: usize) -> i64 {
    guarded(|| number(network.inner.input_ids().get(index)))
}

#[unsafe(no_mangle)]
extern "C" fn tk_network_output(network: &Network, index: usize) -> i64 {
    guarded(|| number(network.inner.output_ids().get(index)))
}

#[unsafe(no_mangle)]
extern "C" fn tk_network_add_input(network: &mut Network, name: Text, ty: &Type) -> i64 {
    guarded(|| number(Some(&network.inner.add_input(name.get()?, dtype(ty.dtype)?, &dynamic_sizes(&ty.shape)?)?)))
}

/// Copies the data.
#[unsafe(no_mangle)]
extern "C" fn tk_network_add_weight(network: &mut Network, element: i32, data: Array<u8>, count: usize) -> i64 {
    guarded(|| number(Some(&network.inner.add_weight(vector(element, data, count)?))))
}

/// `op` is Rust's LayerOp as JSON, such as {"op":"Unary","kind":0}. An input of -1 is left out.
#[unsafe(no_mangle)]
extern "C" fn tk_network_add_layer(network: &mut Network, op: Text, inputs: Array<i64>, count: usize) -> i64 {
    guarded(|| network.add(layer_op(op)?, inputs.get(count)?))
}

#[unsafe(no_mangle)]
extern "C" fn tk_network_mark_output(network: &mut Network, tensor: i64, marked: bool) -> bool {
    guarded(|| {
        if marked {
            network.inner.mark_output(id(tensor))?
        } else {
            network.inner.unmark_output(id(tensor))
        }
        Ok(true)
    })
}

#[unsafe(no_mangle)]
extern "C" fn tk_network_layer_count(network: &Network) -> i64 {
    guarded(|| Ok(network.inner.layers().len() as i64))
}

#[unsafe(no_mangle)]
extern "C" fn tk_layer_name(network: &Network, layer: usize) -> *const c_char {
    guarded(|| Ok(lend(&network.layer(layer)?.name)))
}

/// The number of an nvinfer1::LayerType.
#[unsafe(no_mangle)]
extern "C" fn tk_layer_kind(network: &Network, layer: usize) -> i64 {
    guarded(|| Ok(network.layer(layer)?.op.layer_type().into()))
}

#[unsafe(no_mangle)]
extern "C" fn tk_layer_input_count(network: &Network, layer: usize) -> i64 {
    guarded(|| Ok(network.layer(layer)?.inputs.len() as i64))
}

#[unsafe(no_mangle)]
extern "C" fn tk_layer_input(network: &Network, layer: usize, index: usize) -> i64 {
    guarded(|| number(network.layer(layer)?.inputs.get(index).and_then(Option::as_ref)))
}

#[unsafe(no_mangle)]
extern "C" fn tk_layer_output(network: &Network, layer: usize, index: usize) -> i64 {
    guarded(|| number(network.layer(layer)?.outputs().get(index)))
}

#[unsafe(no_mangle)]
extern "C" fn tk_layer_set_name(network: &mut Network, layer: usize, name: Text) -> bool {
    guarded(|| {
        network.inner.layer_mut(layer)?.name = name.get()?.into();
        Ok(true)
    })
}

#[unsafe(no_mangle)]
extern "C" fn tk_layer_set_op(network: &mut Network, layer: usize, op: Text) -> bool {
    guarded(|| {
        network.inner.layer_mut(layer)?.op = layer_op(op)?;
        Ok(true)
    })
}

#[unsafe(no_mangle)]
extern "C" fn tk_layer_set_input(network: &mut Network, layer: usize, index: u16, tensor: i64) -> bool {
    guarded(|| {
        let inputs = &mut network.inner.layer_mut(layer)?.inputs;
        let index = usize::from(index);
        inputs.resize(inputs.len().max(index + 1), None);
        inputs[index] = optional(&tensor);
        Ok(true)
    })
}

/// TK_F32 keeps the layer in FP32, a 16-bit float keeps it out of INT8, and 0 leaves it to the builder.
#[unsafe(no_mangle)]
extern "C" fn tk_layer_set_precision(network: &mut Network, layer: usize, element: i32) -> bool {
    guarded(|| {
        network.inner.layer_mut(layer)?.precision = (element != 0).then(|| dtype(element)).transpose()?;
        Ok(true)
    })
}

/// A parsed layer's setting, by its name in the JSON of a layer. A number is a list of one.
#[unsafe(no_mangle)]
extern "C" fn tk_layer_parsed_setting(network: &Network, layer: usize, name: Text, values: &mut Shape) -> bool {
    guarded(|| {
        *values = Shape::new(network.inner.parsed_setting(layer, name.get()?)?.into_iter())?;
        Ok(true)
    })
}

#[unsafe(no_mangle)]
extern "C" fn tk_tensor_name(network: &Network, tensor: i64) -> *const c_char {
    guarded(|| Ok(lend(network.inner.tensor_name(id(tensor))?)))
}

#[unsafe(no_mangle)]
extern "C" fn tk_tensor_type(network: &Network, tensor: i64, ty: &mut Type) -> bool {
    guarded(|| {
        *ty = to_type(&network.inner.tensor(id(tensor))?)?;
        Ok(true)
    })
}

#[unsafe(no_mangle)]
extern "C" fn tk_tensor_set_name(network: &mut Network, tensor: i64, name: Text) -> bool {
    guarded(|| network.inner.set_tensor_name(id(tensor), name.get()?).map(|()| true))
}

/// The type that it has as an input or output.
#[unsafe(no_mangle)]
extern "C" fn tk_tensor_set_element_type(network: &mut Network, tensor: i64, element: i32) -> bool {
    guarded(|| network.inner.set_tensor_type(id(tensor), dtype(element)?).map(|()| true))
}

/// The formats that it may have as an input or output: bit n is the nvinfer1::TensorFormat of number n.
#[unsafe(no_mangle)]
extern "C" fn tk_tensor_set_formats(network: &mut Network, tensor: i64, mask: u32) -> bool {
    guarded(|| network.inner.set_tensor_format(id(tensor), TensorFormat::best_of(mask)?).map(|()| true))
}

/// For inputs.
#[unsafe(no_mangle)]
extern "C" fn tk_tensor_set_shape(network: &mut Network, tensor: i64, shape: &Shape) -> bool {
    guarded(|| network.inner.set_input_shape(id(tensor), &dynamic_sizes(shape)?).map(|()| true))
}
