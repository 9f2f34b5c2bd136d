use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use api::network::{LayerDef, LayerOp, TensorId};
use api::plugin::PluginOp;
use api::plugin::foreign::{ForeignCreator, ForeignPlugin, Shape, Type, c_text, dtype};
use api::{OnnxParser, Result, Tensor, TensorFormat};
use tk_ir::memory;

use crate::{Array, LAST_BLOB, Text, boxed, dynamic_sizes, export, free, invalid, lend, to_shape, to_type};

#[derive(Default)]
pub struct Network {
    pub inner: api::Network,
    parser: OnnxParser,
}

impl Network {
    fn layer(&self, layer: usize) -> Result<&LayerDef> {
        self.inner.layers().get(layer).ok_or_else(|| invalid(format!("there is no layer {layer}")))
    }

    fn add(&mut self, op: LayerOp, inputs: &[i64]) -> Result<i64> {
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

pub fn vector(type_number: i32, data: Array<u8>, count: usize) -> Result<Tensor> {
    let dtype = dtype(type_number)?;
    let bytes = count.checked_mul(dtype.size()).ok_or_else(|| invalid(format!("{count} is not a count of weights")))?;
    Ok(Tensor::from_bytes(dtype, [count], memory::copied(data.get(bytes)?)?)?)
}

/// By name and version. All three are leaked, since callers keep the pointers.
static CREATORS: Mutex<BTreeMap<[&CStr; 2], &ForeignCreator>> = Mutex::new(BTreeMap::new());

export! {
    fn tk_network_create() -> Option<Box<Network>> {
        boxed(Network::default())
    }

    fn tk_network_free(network: Option<Box<Network>>) -> () {
        free(network)
    }

    fn tk_network_parse_onnx(network: &mut Network, data: Array<u8>, size: usize, path: Text) -> bool {
        network.parser.parse(&mut network.inner, memory::copied(data.get(size)?)?, path.optional()?.map(Path::new)).map(|()| true)
    }

    fn tk_network_parse_onnx_file(network: &mut Network, path: Text) -> bool {
        network.parser.parse_file(&mut network.inner, path.get()?).map(|()| true)
    }

    fn tk_network_parser_error(network: &Network, index: usize, node: &mut i64, unsupported: &mut bool) -> *const c_char {
        let Some(error) = network.parser.errors().get(index) else { return Ok(std::ptr::null()) };
        *node = error.node.map_or(-1, |node| node as i64);
        *unsupported = error.unsupported;
        Ok(lend(&error.to_string()))
    }

    fn tk_network_parser_error_node(network: &Network, index: usize, op_type: bool) -> *const c_char {
        let error = network.parser.errors().get(index).ok_or_else(|| invalid(format!("there is no error {index}")))?;
        Ok(lend(if op_type { &error.node_operator } else { &error.node_name }))
    }

    fn tk_network_parse_caffe(network: &mut Network, deploy: Array<u8>, deploy_size: usize, weights: Array<u8>, size: usize) -> bool {
        let weights = (!weights.0.is_null()).then(|| weights.get(size)).transpose()?;
        network.inner.parse_caffe(deploy.get(deploy_size)?, weights.map(memory::copied).transpose()?).map(|()| true)
    }

    fn tk_read_caffe_blob(data: Array<u8>, size: usize, shape: &mut Shape) -> *const f32 {
        let blob = api::network::read_caffe_blob(memory::copied(data.get(size)?)?)?;
        *shape = to_shape(blob.shape())?;
        let values = memory::converted(&blob, Tensor::to_f32)?;
        Ok(LAST_BLOB.with_borrow_mut(|last| {
            *last = values;
            last.as_ptr()
        }))
    }

    fn tk_network_find_tensor(network: &Network, name: Text) -> i64 {
        number(network.inner.find_tensor(name.get()?).as_ref())
    }

    fn tk_supports_operator(op_type: Text) -> bool {
        Ok(OnnxParser::supports_operator(op_type.get()?))
    }

    fn tk_network_name(network: &Network) -> *const c_char {
        Ok(lend(network.inner.name()))
    }

    fn tk_network_set_name(network: &mut Network, name: Text) -> bool {
        network.inner.set_name(name.get()?);
        Ok(true)
    }

    fn tk_network_input(network: &Network, index: usize) -> i64 {
        number(network.inner.input_ids().get(index))
    }

    fn tk_network_output(network: &Network, index: usize) -> i64 {
        number(network.inner.output_ids().get(index))
    }

    fn tk_network_add_input(network: &mut Network, name: Text, ty: &Type) -> i64 {
        number(Some(&network.inner.add_input(name.get()?, dtype(ty.dtype)?, &dynamic_sizes(&ty.shape)?)?))
    }

    fn tk_network_add_weight(network: &mut Network, type_number: i32, data: Array<u8>, count: usize) -> i64 {
        number(Some(&network.inner.add_weight(vector(type_number, data, count)?)))
    }

    fn tk_network_add_layer(network: &mut Network, op: Text, inputs: Array<i64>, count: usize) -> i64 {
        network.add(layer_op(op)?, inputs.get(count)?)
    }

    fn tk_network_add_plugin(network: &mut Network, name: Text, version: Text, plugin: ForeignPlugin, batch_axis: bool, inputs: Array<i64>, count: usize) -> i64 {
        let op = PluginOp::new(name.get()?, version.get()?, plugin.output_count, Box::new(plugin));
        network.add(LayerOp::Plugin(if batch_axis { op.with_batch_axis() } else { op }), inputs.get(count)?)
    }

    fn tk_network_mark_output(network: &mut Network, tensor: i64, marked: bool) -> bool {
        if marked { network.inner.mark_output(id(tensor))? } else { network.inner.unmark_output(id(tensor)) }
        Ok(true)
    }

    fn tk_network_layer_count(network: &Network) -> i64 {
        Ok(network.inner.layers().len() as i64)
    }

    fn tk_layer_name(network: &Network, layer: usize) -> *const c_char {
        Ok(lend(&network.layer(layer)?.name))
    }

    fn tk_layer_kind(network: &Network, layer: usize) -> i64 {
        Ok(network.layer(layer)?.op.layer_type().into())
    }

    fn tk_layer_input_count(network: &Network, layer: usize) -> i64 {
        Ok(network.layer(layer)?.inputs.len() as i64)
    }

    fn tk_layer_input(network: &Network, layer: usize, index: usize) -> i64 {
        number(network.layer(layer)?.inputs.get(index).and_then(Option::as_ref))
    }

    fn tk_layer_output(network: &Network, layer: usize, index: usize) -> i64 {
        number(network.layer(layer)?.outputs().get(index))
    }

    fn tk_layer_set_name(network: &mut Network, layer: usize, name: Text) -> bool {
        network.inner.layer_mut(layer)?.name = name.get()?.into();
        Ok(true)
    }

    fn tk_layer_set_op(network: &mut Network, layer: usize, op: Text) -> bool {
        network.inner.layer_mut(layer)?.op = layer_op(op)?;
        Ok(true)
    }

    fn tk_layer_set_input(network: &mut Network, layer: usize, index: u16, tensor: i64) -> bool {
        let inputs = &mut network.inner.layer_mut(layer)?.inputs;
        let index = usize::from(index);
        inputs.resize(inputs.len().max(index + 1), None);
        inputs[index] = optional(&tensor);
        Ok(true)
    }

    fn tk_layer_set_precision(network: &mut Network, layer: usize, type_number: i32) -> bool {
        network.inner.layer_mut(layer)?.precision = (type_number != 0).then(|| dtype(type_number)).transpose()?;
        Ok(true)
    }

    fn tk_layer_parsed_setting(network: &Network, layer: usize, name: Text, values: &mut Shape) -> bool {
        *values = Shape::new(network.inner.parsed_setting(layer, name.get()?)?.into_iter())?;
        Ok(true)
    }

    fn tk_tensor_name(network: &Network, tensor: i64) -> *const c_char {
        Ok(lend(network.inner.tensor_name(id(tensor))?))
    }

    fn tk_tensor_type(network: &Network, tensor: i64, ty: &mut Type) -> bool {
        *ty = to_type(&network.inner.tensor(id(tensor))?)?;
        Ok(true)
    }

    fn tk_tensor_set_name(network: &mut Network, tensor: i64, name: Text) -> bool {
        network.inner.set_tensor_name(id(tensor), name.get()?).map(|()| true)
    }

    fn tk_tensor_set_element_type(network: &mut Network, tensor: i64, type_number: i32) -> bool {
        network.inner.set_tensor_type(id(tensor), dtype(type_number)?).map(|()| true)
    }

    fn tk_tensor_set_formats(network: &mut Network, tensor: i64, mask: u32) -> bool {
        network.inner.set_tensor_format(id(tensor), TensorFormat::best_of(mask)?).map(|()| true)
    }

    fn tk_tensor_set_shape(network: &mut Network, tensor: i64, shape: &Shape) -> bool {
        network.inner.set_input_shape(id(tensor), &dynamic_sizes(shape)?).map(|()| true)
    }

    fn tk_plugin_creator_register(name: Text, version: Text, creator: ForeignCreator) -> bool {
        let name = name.get()?;
        let version = version.get()?;
        api::plugin::register(name, version, Arc::new(creator));
        let key = [name, version].map(|text| &*Box::leak(c_text(text).into_boxed_c_str()));
        CREATORS.lock().unwrap_or_else(PoisonError::into_inner).insert(key, Box::leak(creator.into()));
        Ok(true)
    }

    fn tk_plugin_creator_find(name: Text, version: Text) -> Option<&'static ForeignCreator> {
        let name = c_text(name.get()?);
        let version = c_text(version.get()?);
        let creators = CREATORS.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(creators.iter().find(|entry| *entry.0 == [&*name, &*version]).map(|entry| *entry.1))
    }

    fn tk_plugin_creator_at(index: usize, name: &mut *const c_char, version: &mut *const c_char) -> Option<&'static ForeignCreator> {
        let creators = CREATORS.lock().unwrap_or_else(PoisonError::into_inner);
        let Some((key, creator)) = creators.iter().nth(index) else { return Ok(None) };
        [*name, *version] = key.map(CStr::as_ptr);
        Ok(Some(*creator))
    }

    fn tk_plugin_load_library(path: Text) -> bool {
        // SAFETY: the caller chose to run this library.
        unsafe { api::plugin::load_library(path.get()?) }.map(|()| true)
    }
}
