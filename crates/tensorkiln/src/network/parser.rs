//! Filling a network from an ONNX model.

use std::collections::HashMap;
use std::fmt;
use std::path::Path;

use bytes::Bytes;
use tk_import::{Problem, Problems};
use tk_ir::ensure;

use super::{LayerDef, LayerOp, Network, ParsedOp, TensorId};
use crate::decoder::folder::FolderSettings;
use crate::{Error, Result, Tensor};

/// One reason why a model was refused.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ParserError {
    /// The node's position in the model, if a node is at fault.
    pub node: Option<usize>,
    pub node_name: String,
    pub node_operator: String,
    /// Whether the model is valid, and only beyond tensorkiln.
    pub unsupported: bool,
    pub description: String,
}

impl fmt::Display for ParserError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.node.is_some() {
            write!(f, "node {:?} ({}): ", self.node_name, self.node_operator)?;
        }
        f.write_str(&self.description)
    }
}

/// Reads ONNX models, and keeps a list of everything that was wrong with the last one.
#[derive(Debug, Default)]
pub struct OnnxParser {
    errors: Vec<ParserError>,
}

impl OnnxParser {
    /// Whether some version of a standard operator is understood.
    pub fn supports_operator(op_type: &str) -> bool {
        tk_import::supports_operator(op_type)
    }

    /// `path` is where the model came from; weights in other files are looked for beside it.
    pub fn parse(&mut self, network: &mut Network, model: Vec<u8>, path: Option<&Path>) -> Result<()> {
        self.parse_bytes(network, Ok(model.into()), path)
    }

    /// Keeps a private copy of the file, which may then be changed or removed.
    pub fn parse_file(&mut self, network: &mut Network, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        self.parse_bytes(network, read_model(path), Some(path))
    }

    pub fn errors(&self) -> &[ParserError] {
        &self.errors
    }

    fn parse_bytes(&mut self, network: &mut Network, bytes: Result<Bytes>, path: Option<&Path>) -> Result<()> {
        self.errors.clear();
        let result = bytes.and_then(|bytes| self.fill(network, bytes, path));
        if let Err(error) = &result
            && self.errors.is_empty()
        {
            let unsupported = matches!(error, Error::Unsupported(_));
            let description = error.to_string();
            self.errors.push(ParserError {
                node: None,
                node_name: String::new(),
                node_operator: String::new(),
                unsupported,
                description,
            });
        }
        result
    }

    fn fill(&mut self, network: &mut Network, bytes: Bytes, path: Option<&Path>) -> Result<()> {
        ensure!(network.tensors.is_empty(), "a model is parsed into an empty network only");
        let named = |why| path.map_or(String::new(), |path| format!("{}: ", path.display())) + why;
        ensure!(
            !bytes.starts_with(b"\x89TKE"),
            "{}",
            named("this is an engine, not an ONNX model; load it with --loadEngine")
        );
        let model = tk_import::Network::from_mapped_onnx(bytes.clone(), path, tk_engine::release_mapped);
        let mut model = model.map_err(|error| match &error {
            tk_ir::Error::Invalid(why) => {
                Error::Invalid(path.map_or(why.clone(), |path| format!("{}: {why}", path.display())))
            }
            _ => error.into(),
        })?;
        if model.outputs.len() > 1 && model.inputs.iter().any(|input| tk_import::decoder::takes_tokens(&input.name)) {
            model.metadata.extend(path.and_then(FolderSettings::beside).map(|settings| settings.to_metadata()));
        }
        let problems = model.problems(Some(&network.plugins()));
        self.errors.extend(problems.iter().cloned().map(|Problem { index, name, op_type, error }| ParserError {
            node: index,
            node_name: name,
            node_operator: op_type,
            unsupported: matches!(error, tk_ir::Error::Unsupported(_)),
            description: error.to_string(),
        }));
        network.adopt(model);
        // Weights that were not aligned have been copied.
        tk_engine::release_mapped(&bytes);
        network.source = Some(bytes);
        if problems.is_empty() { Ok(()) } else { Err(Problems(problems).into()) }
    }
}

fn read_model(path: &Path) -> Result<Bytes> {
    tk_import::check_file_size(path.metadata().map_err(Error::file("read", path))?.len())?;
    tk_engine::map_file(path).map_err(Error::file("read", path))
}

impl Network {
    /// The files that the parsed model's external weights came from.
    #[doc(hidden)]
    pub fn data_files(&self) -> impl Iterator<Item = &Path> {
        self.model.data_files.iter().map(AsRef::as_ref)
    }

    /// Parses a model with an [`OnnxParser`]. The error lists all unsupported operators.
    pub fn from_onnx_file(path: impl AsRef<Path>) -> Result<Self> {
        let mut network = Self::default();
        OnnxParser::default().parse_file(&mut network, path)?;
        Ok(network)
    }

    /// A model that a front has read from another framework's graph.
    #[doc(hidden)]
    pub fn from_imported(model: tk_import::Network) -> Self {
        let mut network = Self::default();
        network.adopt(model);
        network
    }

    /// Makes an input a weight. It shares the tensor's memory, so this is how a model of any size comes from memory.
    #[doc(hidden)]
    pub fn freeze_input(&mut self, name: &str, weight: Tensor) -> Result<()> {
        let position = self.input_ids.iter().position(|id| self.tensors[id.0].name == name);
        let position = position.ok_or_else(|| Error::Invalid(format!("the network has no input named {name:?}")))?;
        self.input_ids.remove(position);
        let input = self.model.inputs.remove(position);
        self.model.weights.insert(input.name, weight);
        // No model file has these weights.
        self.source = None;
        self.forget_types(0);
        Ok(())
    }

    pub(super) fn adopt(&mut self, mut model: tk_import::Network) {
        let mut ids: HashMap<String, TensorId> = HashMap::new();
        let mut id = |network: &mut Self, key: &String| {
            *ids.entry(key.clone()).or_insert_with(|| network.new_tensor(key.clone(), key.clone()))
        };
        self.input_ids = model.inputs.iter().map(|input| id(self, &input.name)).collect();
        for key in model.weights.keys() {
            id(self, key);
        }
        for layer in std::mem::take(&mut model.layers) {
            let mut present =
                |keys: &[String]| keys.iter().map(|key| (!key.is_empty()).then(|| id(self, key))).collect::<Vec<_>>();
            let inputs = present(&layer.inputs);
            let outputs = present(&layer.outputs).into_iter().flatten().collect();
            let name = layer.label();
            let op = LayerOp::Parsed(ParsedOp(layer.into()));
            self.layers.push(LayerDef { name, op, inputs, precision: None, outputs });
        }
        self.output_ids = std::mem::take(&mut model.outputs).iter().map(|key| id(self, key)).collect();
        self.model = model;
        self.forget_types(0);
    }
}
