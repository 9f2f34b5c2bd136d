//! Custom operators. A plugin is matched to an ONNX node by name, stored in the engine by name and
//! state, and run on the engine's stream between the fused parts of the network.

#[doc(hidden)]
pub mod foreign;
mod instances;
mod types;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use tk_import::plugins::{PluginUse, SHAPE_INPUTS};
use tk_import::{Attribute, NetworkLayer};

pub(crate) use instances::Creators;
#[doc(hidden)]
pub use tk_import::plugins::{PluginOutputs, SizeTensor};
/// A size, which may be a formula over the network's dynamic sizes.
pub use tk_ir::Dim as Size;
/// An element type and a shape of [`Size`]s.
pub use tk_ir::Type as TensorType;

use crate::{Address, DType, Error, Result, StreamHandle, Tensor};

/// A row-major input or output of a plugin in one run.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PluginTensor {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub address: Address,
    /// Whether the engine runs on the CPU, so that the address is a host pointer.
    pub on_host: bool,
}

/// An attribute of an ONNX node.
#[derive(Debug, Clone, PartialEq)]
pub enum Field {
    /// A scalar, a list or a tensor. Integers are I64 and floats F32, unless a tensor says otherwise.
    Numbers(Tensor),
    Text(Vec<u8>),
}

/// One use of a custom operator. Each context has an instance of its own.
pub trait Plugin: Send {
    /// The outputs' types, for inputs of these types. After [`Error::Unsupported`], other float types are offered.
    fn outputs(&mut self, inputs: &[TensorType]) -> Result<Vec<TensorType>>;

    /// [`Plugin::outputs`] with what TensorRT's third interface adds. `shape_inputs` has the values of each.
    #[doc(hidden)]
    fn describe(&mut self, inputs: &[TensorType], shape_inputs: &[Vec<Size>]) -> Result<PluginOutputs> {
        tk_ir::ensure!(shape_inputs.is_empty(), "only an IPluginV3 takes shape inputs");
        Ok(PluginOutputs { types: self.outputs(inputs)?, ..Default::default() })
    }

    /// All that [`PluginCreator::restore`] needs. It is asked for after [`Plugin::outputs`].
    fn state(&mut self) -> Result<Vec<u8>>;

    /// Called before the first run and when shapes change, with no addresses yet. Returns the bytes of workspace needed.
    fn prepare(&mut self, _inputs: &[PluginTensor], _outputs: &[PluginTensor]) -> Result<usize> {
        Ok(0)
    }

    /// Puts the work on the stream, or on the CPU backend does it.
    ///
    /// # Safety
    /// The tensors are as last prepared, and they and the workspace are valid in the stream's order.
    unsafe fn enqueue(
        &mut self,
        inputs: &[PluginTensor],
        outputs: &[PluginTensor],
        workspace: Address,
        stream: StreamHandle,
    ) -> Result<()>;
}

pub trait PluginCreator: Send + Sync {
    /// For a node with these attributes.
    fn create(&self, layer: &str, fields: &BTreeMap<String, Field>) -> Result<Box<dyn Plugin>>;

    /// For an engine that holds this state.
    fn restore(&self, layer: &str, state: &[u8]) -> Result<Box<dyn Plugin>>;
}

type Registry = BTreeMap<(String, String), Arc<dyn PluginCreator>>;
static REGISTRY: Mutex<Registry> = Mutex::new(BTreeMap::new());

/// Makes the creator serve, in this process, the nodes whose operator is `name` and whose attribute
/// `plugin_version`, which defaults to "1", is `version`. Standard ONNX operators are never replaced.
pub fn register(name: &str, version: &str, creator: Arc<dyn PluginCreator>) {
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner).insert((name.into(), version.into()), creator);
}

/// Undoes [`register`] for later builds and loads. False if there was no such creator.
#[doc(hidden)]
pub fn deregister(name: &str, version: &str) -> bool {
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner).remove(&(name.into(), version.into())).is_some()
}

/// Loads, for good, a library of C or C++ plugins that was built against tensorkiln's headers.
///
/// # Safety
/// The library's code runs in this process, and must be sound.
pub unsafe fn load_library(path: impl AsRef<Path>) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { foreign::load_library(path.as_ref()) }
}

fn find(name: &str, version: &str) -> Option<Arc<dyn PluginCreator>> {
    let known = REGISTRY.lock().unwrap_or_else(PoisonError::into_inner).get(&(name.into(), version.into())).cloned();
    known.or_else(|| Some(Arc::new(foreign::find_in_library(name, version)?)))
}

/// A plugin that was added to a network by hand.
#[derive(Clone)]
pub struct PluginOp {
    pub(crate) name: String,
    version: String,
    pub(crate) outputs: usize,
    pub(crate) wants_batch_axis: bool,
    pub(crate) shape_inputs: usize,
    plugin: Arc<Mutex<Box<dyn Plugin>>>,
}

impl PluginOp {
    /// The engine needs a creator of this name and version when it loads.
    pub fn new(name: &str, version: &str, outputs: usize, plugin: Box<dyn Plugin>) -> Self {
        Self {
            name: name.into(),
            version: version.into(),
            outputs,
            wants_batch_axis: false,
            shape_inputs: 0,
            plugin: Arc::new(plugin.into()),
        }
    }

    /// For a network whose tensors do not show their batch axis: the plugin always sees one in front.
    pub fn with_batch_axis(self) -> Self {
        Self { wants_batch_axis: true, ..self }
    }

    /// Makes the layer's last `count` inputs shape inputs.
    #[doc(hidden)]
    pub fn with_shape_inputs(self, count: usize) -> Self {
        Self { shape_inputs: count, ..self }
    }

    /// Tells instances apart, in the attribute [`INSTANCE`] of the node that stands for one.
    pub(crate) fn identity(&self) -> i64 {
        Arc::as_ptr(&self.plugin).addr() as i64
    }
}

impl PartialEq for PluginOp {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl std::fmt::Debug for PluginOp {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}", self.name)
    }
}

pub(crate) const INSTANCE: &str = "tensorkiln_instance";

/// The registry and a network's own instances, as the importer asks for them.
pub(crate) struct Lowering<'a> {
    pub instances: Vec<&'a PluginOp>,
    /// The types that a plugin's floats may be converted to.
    pub floats: Vec<DType>,
}

fn version_of(layer: &NetworkLayer) -> String {
    match layer.attributes.get("plugin_version") {
        Some(Attribute::Text(version)) => String::from_utf8_lossy(version).into_owned(),
        _ => "1".into(),
    }
}

fn fields(layer: &NetworkLayer) -> Result<BTreeMap<String, Field>> {
    let own = layer
        .attributes
        .iter()
        .filter(|(name, _)| !matches!(name.as_str(), "plugin_version" | "plugin_namespace" | SHAPE_INPUTS));
    let field = |(name, attribute): (&String, &Attribute)| {
        let field = match attribute.clone() {
            Attribute::Int(value) => Field::Numbers(Tensor::scalar(value)),
            Attribute::Float(value) => Field::Numbers(Tensor::scalar(value)),
            Attribute::Ints(values) => Field::Numbers(Tensor::new([values.len()], values)),
            Attribute::Floats(values) => Field::Numbers(Tensor::new([values.len()], values)),
            Attribute::Tensor(tensor) => Field::Numbers(tensor),
            Attribute::Text(text) => Field::Text(text.into()),
            _ => return Err(Error::Unsupported(format!("the attribute {name:?}: plugins take numbers and text"))),
        };
        Ok((name.clone(), field))
    };
    own.map(field).collect()
}

impl Lowering<'_> {
    fn instance(&self, layer: &NetworkLayer) -> Option<&PluginOp> {
        self.instances.iter().copied().find(|op| layer.attributes.get(INSTANCE) == Some(&Attribute::Int(op.identity())))
    }

    fn lower(&self, layer: &NetworkLayer, inputs: &[TensorType], shape_inputs: &[Vec<Size>]) -> Result<PluginUse> {
        let stored = |name: &str, version: &str, plugin: &mut dyn Plugin| {
            let (input_types, outputs) = types::agree(plugin, inputs, shape_inputs, &self.floats)?;
            Ok(PluginUse { name: name.into(), version: version.into(), state: plugin.state()?, input_types, outputs })
        };
        if let Some(op) = self.instance(layer) {
            return stored(&op.name, &op.version, &mut **op.plugin.lock().unwrap_or_else(PoisonError::into_inner));
        }
        let version = version_of(layer);
        stored(
            &layer.op_type,
            &version,
            &mut *creator(&layer.op_type, &version)?.create(&layer.label(), &fields(layer)?)?,
        )
    }
}

fn creator(name: &str, version: &str) -> Result<Arc<dyn PluginCreator>> {
    let advice = "register it first, or load its library with --plugins=LIB";
    find(name, version)
        .ok_or_else(|| Error::Invalid(format!("the plugin {name:?}, version {version:?}, is missing; {advice}")))
}

impl tk_import::Plugins for Lowering<'_> {
    fn handles(&self, layer: &NetworkLayer) -> bool {
        self.instance(layer).is_some() || find(&layer.op_type, &version_of(layer)).is_some()
    }

    fn create(
        &self,
        layer: &NetworkLayer,
        inputs: &[TensorType],
        shape_inputs: &[Vec<Size>],
    ) -> tk_ir::Result<PluginUse> {
        self.lower(layer, inputs, shape_inputs).map_err(Error::into_model_error)
    }
}
