use std::path::PathBuf;

use pyo3::prelude::*;
use tensorkiln::network::{LayerOp, TensorId};
use tensorkiln::{OnnxParser, ParserError, TensorFormat};
use tk_ir::memory;

use crate::plugin::Instance;
use crate::{Description, HostArray, Result, describe, dtype, refusal, wording};

/// The node's position, name and operator, whether it is only unsupported, and the description.
type Complaint = (Option<usize>, String, String, bool, String);

/// A name, a number of TensorRT's `LayerType`, the inputs and the outputs.
type LayerFacts = (String, u8, Vec<Option<usize>>, Vec<usize>);

#[pyclass(module = "tensorkiln._native")]
#[derive(Default)]
pub struct Network(pub tensorkiln::Network);

fn dynamic(shape: Vec<i64>) -> Vec<Option<usize>> {
    shape.into_iter().map(|size| size.try_into().ok()).collect()
}

fn ids(tensors: Vec<Option<usize>>) -> Vec<Option<TensorId>> {
    tensors.into_iter().map(|tensor| tensor.map(TensorId)).collect()
}

fn numbers(tensors: &[TensorId]) -> Vec<usize> {
    tensors.iter().map(|tensor| tensor.0).collect()
}

fn layer_op(json: &str) -> Result<LayerOp> {
    serde_json::from_str(json).map_err(refusal)
}

#[pymethods]
impl Network {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    #[staticmethod]
    fn from_file(py: Python, path: PathBuf) -> Result<Self> {
        Ok(Self(py.detach(|| tensorkiln::Network::from_onnx_file(path))?))
    }

    #[staticmethod]
    fn supports_operator(op_type: &str) -> bool {
        OnnxParser::supports_operator(op_type)
    }

    /// Parses `model`, or without one the file at `path`, and returns what was wrong.
    fn parse(&mut self, py: Python, model: Option<HostArray>, path: Option<PathBuf>) -> Result<Vec<Complaint>> {
        let mut parser = OnnxParser::default();
        let model = model.map(|model| memory::copied(model.as_ref())).transpose()?;
        let _ = py.detach(|| match model {
            Some(model) => parser.parse(&mut self.0, model, path.as_deref()),
            None => parser.parse_file(&mut self.0, path.unwrap_or_default()),
        });
        let complaint = |ParserError { node, node_name, node_operator, unsupported, description, .. }| {
            (node, node_name, node_operator, unsupported, wording::for_python(&description))
        };
        Ok(parser.errors().iter().cloned().map(complaint).collect())
    }

    fn parse_caffe(&mut self, py: Python, deploy: &[u8], weights: Option<&[u8]>) -> Result<()> {
        let weights = weights.map(memory::copied).transpose()?;
        Ok(py.detach(|| self.0.parse_caffe(deploy, weights))?)
    }

    #[staticmethod]
    fn read_caffe_blob(bytes: &[u8]) -> Result<(Vec<f32>, Vec<usize>)> {
        let blob = tensorkiln::network::read_caffe_blob(memory::copied(bytes)?)?;
        Ok((memory::converted(&blob, tensorkiln::Tensor::to_f32)?, blob.shape().into()))
    }

    fn find_tensor(&self, name: &str) -> Option<usize> {
        Some(self.0.find_tensor(name)?.0)
    }

    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    #[setter]
    fn set_name(&mut self, name: &str) {
        self.0.set_name(name);
    }

    fn inputs(&self) -> Vec<usize> {
        numbers(self.0.input_ids())
    }

    fn outputs(&self) -> Vec<usize> {
        numbers(self.0.output_ids())
    }

    fn add_input(&mut self, name: &str, type_number: i32, shape: Vec<i64>) -> Result<usize> {
        Ok(self.0.add_input(name, dtype(type_number)?, &dynamic(shape))?.0)
    }

    fn add_weight(&mut self, weight: HostArray) -> Result<usize> {
        Ok(self.0.add_weight(weight.copied()?).0)
    }

    /// Makes an input a weight, which shares the array's memory.
    fn freeze_input(&mut self, name: &str, weight: HostArray) -> Result<()> {
        Ok(self.0.freeze_input(name, weight.shared()?)?)
    }

    fn add_layer(&mut self, op: &str, inputs: Vec<Option<usize>>) -> Result<usize> {
        Ok(self.0.add_layer(layer_op(op)?, &ids(inputs))?)
    }

    fn add_plugin(&mut self, plugin: &Instance, batch_axis: bool, inputs: Vec<Option<usize>>) -> Result<usize> {
        let op = if batch_axis { plugin.op.clone().with_batch_axis() } else { plugin.op.clone() };
        Ok(self.0.add_layer(LayerOp::Plugin(op), &ids(inputs))?)
    }

    fn parsed_setting(&self, position: usize, name: &str) -> Result<Vec<i64>> {
        Ok(self.0.parsed_setting(position, name)?)
    }

    fn layer_count(&self) -> usize {
        self.0.layers().len()
    }

    fn layer(&self, position: usize) -> Result<LayerFacts> {
        let layer = self.0.layers().get(position).ok_or_else(|| refusal(format!("there is no layer {position}")))?;
        let inputs = layer.inputs.iter().map(|input| input.map(|input| input.0)).collect();
        Ok((layer.name.clone(), layer.op.layer_type(), inputs, numbers(layer.outputs())))
    }

    #[pyo3(signature = (position, *, op=None, inputs=None, name=None, precision=None))]
    fn change_layer(
        &mut self,
        position: usize,
        op: Option<&str>,
        inputs: Option<Vec<Option<usize>>>,
        name: Option<String>,
        precision: Option<i32>,
    ) -> Result<()> {
        let layer = self.0.layer_mut(position)?;
        if let Some(op) = op {
            layer.op = layer_op(op)?;
        }
        if let Some(inputs) = inputs {
            layer.inputs = ids(inputs);
        }
        if let Some(name) = name {
            layer.name = name;
        }
        if let Some(number) = precision {
            layer.precision = (number != 0).then(|| dtype(number)).transpose()?;
        }
        Ok(())
    }

    fn mark_output(&mut self, tensor: usize) -> Result<()> {
        Ok(self.0.mark_output(TensorId(tensor))?)
    }

    fn unmark_output(&mut self, tensor: usize) {
        self.0.unmark_output(TensorId(tensor));
    }

    fn tensor(&self, tensor: usize) -> Result<Description> {
        Ok(describe(&self.0.tensor(TensorId(tensor))?))
    }

    fn tensor_name(&self, tensor: usize) -> Result<&str> {
        Ok(self.0.tensor_name(TensorId(tensor))?)
    }

    fn set_tensor_name(&mut self, tensor: usize, name: &str) -> Result<()> {
        Ok(self.0.set_tensor_name(TensorId(tensor), name)?)
    }

    fn set_tensor_type(&mut self, tensor: usize, type_number: i32) -> Result<()> {
        Ok(self.0.set_tensor_type(TensorId(tensor), dtype(type_number)?)?)
    }

    fn set_tensor_formats(&mut self, tensor: usize, mask: u32) -> Result<()> {
        Ok(self.0.set_tensor_format(TensorId(tensor), TensorFormat::best_of(mask)?)?)
    }

    fn set_input_shape(&mut self, tensor: usize, shape: Vec<i64>) -> Result<()> {
        Ok(self.0.set_input_shape(TensorId(tensor), &dynamic(shape))?)
    }
}
