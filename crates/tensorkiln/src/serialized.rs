//! An engine as bytes, and all that can be known of it with no device.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use tk_engine::{EngineFile, FormatError, map_file_unless, write_atomically};
use tk_ir::{Dim, Graph, Port, Sizes, Source, Symbol};

use crate::decoder;
use crate::device::{CPU, backend_for};
use crate::error::name_list;
use crate::shape_search::nearest_valid;
use crate::{DType, Error, Layer, Options, Profile, Provenance, Result, ShapeRange, Tensor, TensorFormat};

/// An input or output of an engine.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct IoTensor {
    pub name: String,
    pub dtype: DType,
    /// `None` on an axis whose size varies between runs.
    pub shape: Vec<Option<usize>>,
    /// How it lies in device memory. Shapes and host tensors are the same in every format.
    pub format: TensorFormat,
}

impl IoTensor {
    pub(crate) fn all(graph: &Graph, ports: &[Port]) -> Vec<Self> {
        let describe = |Port { name, value }: &Port| {
            let ty = graph.ty(*value);
            let shape = ty.shape.iter().map(Dim::as_usize).collect();
            Self { name: name.clone(), dtype: ty.dtype, shape, format: TensorFormat::Linear }
        };
        ports.iter().map(describe).collect()
    }
}

/// The upper bound, in a [`ShapeRange`], of an axis that takes any size.
pub const UNBOUNDED: usize = Symbol::UNBOUNDED as usize;

/// A checked engine file in memory. Clones share it.
#[derive(Clone)]
pub struct SerializedEngine(Arc<Contents>);

struct Contents {
    bytes: Bytes,
    file: EngineFile,
    checksum: [u8; 32],
    inputs: Vec<IoTensor>,
    outputs: Vec<IoTensor>,
    /// The file's, but with the shapes that users see in the profiles.
    options: Options,
}

/// Says what a file that is no engine of ours looks like.
fn explain(error: FormatError, bytes: &[u8]) -> String {
    // Ultralytics puts a length and its JSON metadata in front of the engine.
    let prefixed = bytes.get(4) == Some(&b'{');
    match (error, bytes) {
        (FormatError::Foreign, [b'f' | b'p', b't', b'r', b't', ..]) => {
            "it was built by TensorRT, whose engines only TensorRT can run; build it again from its ONNX model".into()
        }
        (FormatError::Foreign, [0x08, ..]) => "it looks like an ONNX model; build an engine from it with --onnx".into(),
        (FormatError::Foreign, _) if prefixed => "it starts with a program's own JSON header; skip that first".into(),
        (FormatError::Foreign, [0x89, b'T', b'K', b'E', ..]) => {
            "its line endings were changed; write and copy engines in binary mode".into()
        }
        (error @ (FormatError::Truncated { .. } | FormatError::Damaged(_)), _) => {
            format!("{error}; copy or build it again")
        }
        (error, _) => error.to_string(),
    }
}

impl SerializedEngine {
    fn decode(bytes: Bytes, what: &dyn std::fmt::Display) -> Result<Self> {
        let (file, checksum) = EngineFile::decode(&bytes)
            .map_err(|error| Error::Invalid(format!("cannot load {what}: {}", explain(error, &bytes))))?;
        Self::new(bytes, file, checksum)
    }

    fn new(bytes: Bytes, file: EngineFile, checksum: [u8; 32]) -> Result<Self> {
        let shown = |tensor: IoTensor| match file.provenance.formats.get(&tensor.name) {
            Some(&format) => tensor.in_format(format),
            None => Ok(tensor),
        };
        let all = |ports| IoTensor::all(&file.graph, ports).into_iter().map(shown).collect::<Result<Vec<_>>>();
        let inputs = all(file.graph.inputs())?;
        let outputs = all(file.graph.outputs())?;
        let mut options = file.options.clone();
        for Profile { inputs: ranges } in &mut options.profiles {
            for (input, ShapeRange { min, opt, max }) in inputs.iter().zip(ranges) {
                [min, opt, max].into_iter().for_each(|shape| input.restore_shape(shape));
            }
        }
        Ok(Self(Arc::new(Contents { bytes, file, checksum, inputs, outputs, options })))
    }

    pub(crate) fn encode(file: &EngineFile) -> Result<Self> {
        // The CPU packs a copy of the weights in the same memory, so the engine's own should not stay there.
        if file.plans.iter().all(|plan| plan.target.ends_with(CPU)) {
            let (bytes, file, checksum) = file.encode_mapped()?;
            return Self::new(bytes, file, checksum);
        }
        Self::from_bytes(file.encode()?)
    }

    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self> {
        Self::decode(bytes.into(), &"the engine")
    }

    /// Keeps a private copy of the file, which may then be changed or removed.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bytes = map_file_unless(path, |start| matches!(EngineFile::decode(start), Err(FormatError::Foreign)));
        Self::decode(bytes.map_err(Error::file("read", path))?, &path.display())
    }

    /// Writes beside `path` and renames, so that a failure leaves an existing file as it was.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        write_atomically(path, self.as_bytes()).map_err(Error::file("write", path))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0.bytes
    }

    pub(crate) fn file(&self) -> &EngineFile {
        &self.0.file
    }

    pub(crate) fn checksum(&self) -> &[u8; 32] {
        &self.0.checksum
    }

    pub fn inputs(&self) -> &[IoTensor] {
        &self.0.inputs
    }

    pub fn outputs(&self) -> &[IoTensor] {
        &self.0.outputs
    }

    pub fn provenance(&self) -> &Provenance {
        &self.file().provenance
    }

    /// The choices that it was built with, and its profiles.
    pub fn options(&self) -> &Options {
        &self.0.options
    }

    /// The range of each input in one profile.
    pub fn profile(&self, profile: usize) -> Result<&[ShapeRange]> {
        let profiles = &self.options().profiles;
        let missing = || Error::Invalid(format!("there is no profile {profile}: the engine has {}", profiles.len()));
        Ok(&profiles.get(profile).ok_or_else(missing)?.inputs)
    }

    /// The first profile that holds the shapes of these inputs, or else 0.
    pub fn profile_for(&self, inputs: &[Tensor]) -> usize {
        self.options().profiles.iter().position(|profile| profile.holds(inputs.iter().map(Tensor::shape))).unwrap_or(0)
    }

    /// Shapes for all inputs that the model accepts, if any are found. Those that are `given` stay, and the others
    /// are as near to `wanted` as can be.
    #[doc(hidden)]
    pub fn nearest_shapes(&self, profile: usize, wanted: &[Vec<usize>], given: &[bool]) -> Option<Vec<Vec<usize>>> {
        let EngineFile { graph, options, .. } = self.file();
        let (symbols, _) = options.profiles.get(profile)?.symbols(graph);
        let dims = |input: usize| &graph.ty(graph.inputs()[input].value).shape;
        let mut sizes = Sizes::default();
        let mut free = Vec::new();
        let mut order: Vec<usize> = (0..wanted.len()).collect();
        order.sort_by_key(|&input| !given[input]);
        for input in order {
            (wanted[input].len() == self.inputs()[input].shape.len()).then_some(())?;
            for (dim, size) in dims(input).iter().zip(self.inputs()[input].stored_shape(&wanted[input])) {
                if let Some(Symbol { id, .. }) = dim.as_symbol().filter(|symbol| sizes.get(symbol.id).is_none()) {
                    sizes.set(id, size as i64);
                    free.extend(symbols.iter().find(|symbol| symbol.id == id && !given[input]));
                }
            }
        }
        let sizes = nearest_valid(graph, &sizes, &free)?;
        let shape = |input: usize| {
            let mut shape = sizes.shape(dims(input))?;
            self.inputs()[input].restore_shape(&mut shape);
            Some(if given[input] { wanted[input].clone() } else { shape })
        };
        (0..wanted.len()).map(shape).collect()
    }

    /// Whether the first axis of every input and output is one size that varies, as a batch is.
    #[doc(hidden)]
    pub fn has_batch_axis(&self) -> bool {
        let graph = &self.file().graph;
        let first_axis = |port: &Port| graph.ty(port.value).shape.first();
        let batch_symbols: Option<Vec<_>> = graph.inputs().iter().map(|port| first_axis(port)?.as_symbol()).collect();
        let Some(batch_symbols) = batch_symbols.filter(|symbols| !symbols.is_empty()) else { return false };
        let gives_as_many = |rows: i64| {
            let mut sizes = Sizes::default();
            batch_symbols.iter().for_each(|symbol| sizes.set(symbol.id, rows));
            graph.outputs().iter().all(|port| first_axis(port).and_then(|size| size.eval(&sizes)) == Some(rows))
        };
        gives_as_many(2) && gives_as_many(7)
    }

    /// The sizes that a profile was tuned for.
    pub(crate) fn tuned_sizes(&self, profile: usize) -> Result<Sizes> {
        self.profile(profile)?;
        Ok(self.file().options.profiles[profile].symbols(&self.file().graph).1)
    }

    /// The targets that it holds a plan for: `cpu`, or such as `sm_90`.
    pub fn targets(&self) -> Vec<&str> {
        let all = self.file().plans.iter().map(|plan| plan.target.as_str());
        all.filter(|target| !target.starts_with(decoder::plan::TARGET_PREFIX)).collect()
    }

    /// The weights as stored. Those that the builder derived have an empty name.
    pub fn weights(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        let graph = &self.file().graph;
        graph.values().filter_map(|value| match graph.source(value) {
            Source::Constant { name, tensor } => Some((name.as_str(), tensor)),
            _ => None,
        })
    }

    /// The fused layers of one target's plan, at the shapes that the profile was tuned for.
    pub fn layers(&self, target: &str, profile: usize) -> Result<Vec<Layer>> {
        let EngineFile { graph, options, plans, .. } = self.file();
        let Some(plan) = plans.iter().find(|plan| plan.target == target) else {
            let targets = name_list(self.targets());
            return Err(Error::Invalid(format!("the engine has no plan for {target:?}, only for {targets}")));
        };
        let sizes = self.tuned_sizes(profile)?;
        let layers = backend_for(target, None)?.describe(graph, options, &plan.bytes, profile)?;
        Ok(Layer::all(layers, &sizes))
    }
}
