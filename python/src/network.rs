use std::path::PathBuf;

use pyo3::prelude::*;
use tensorkiln::network::TensorId;
use tensorkiln::{OnnxParser, ParserError};
use tk_ir::memory;

use crate::{Description, HostArray, Result, describe, dtype, wording};

/// The node's position, name and operator, whether it is only unsupported, and the description.
type Complaint = (Option<usize>, String, String, bool, String);

#[pyclass(module = "tensorkiln._native")]
#[derive(Default)]
pub struct Network(pub tensorkiln::Network);

fn dynamic(shape: Vec<i64>) -> Vec<Option<usize>> {
    shape.into_iter().map(|size| size.try_into().ok()).collect()
}

fn numbers(tensors: &[TensorId]) -> Vec<usize> {
    tensors.iter().map(|tensor| tensor.0).collect()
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

    #[staticmethod]
    fn read_caffe_blob(bytes: &[u8]) -> Result<(Vec<f32>, Vec<usize>)> {
        let blob = tensorkiln::network::read_caffe_blob(memory::copied(bytes)?)?;
        Ok((memory::converted(&blob, tensorkiln::Tensor::to_f32)?, blob.shape().into()))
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

    /// Makes an input a weight, which shares the array's memory.
    fn freeze_input(&mut self, name: &str, weight: HostArray) -> Result<()> {
        Ok(self.0.freeze_input(name, weight.shared()?)?)
    }

    fn mark_output(&mut self, tensor: usize) -> Result<()> {
        Ok(self.0.mark_output(TensorId(tensor))?)
    }

    fn tensor(&self, tensor: usize) -> Result<Description> {
        Ok(describe(&self.0.tensor(TensorId(tensor))?))
    }

    fn tensor_name(&self, tensor: usize) -> Result<&str> {
        Ok(self.0.tensor_name(TensorId(tensor))?)
    }

    fn set_input_shape(&mut self, tensor: usize, shape: Vec<i64>) -> Result<()> {
        Ok(self.0.set_input_shape(TensorId(tensor), &dynamic(shape))?)
    }
}
