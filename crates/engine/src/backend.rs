use std::collections::BTreeMap;
use std::sync::Arc;

use tk_ir::{DType, Dim, Graph, Op, Origin, Sizes};
use tk_passes::{Buffer, Home, View};

use crate::{Device, Executable, Options, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    InternalError,
    Error,
    Warning,
    Info,
    Verbose,
}

/// Hears how a build goes.
pub trait Observer: Sync {
    fn log(&self, severity: Severity, message: &str);
    /// Fails with [`crate::Error::Cancelled`] to stop the build.
    fn progress(&self, phase: &str, done: usize, total: usize) -> Result<()>;
    fn timed(&self, _race: crate::Race) {}
}

/// The winning candidate for each timed problem. Keys are the backend's own text and name the device, and entries
/// are the text of a [`crate::Winner`].
pub type TimingCache = BTreeMap<String, String>;

#[derive(Debug, Clone, PartialEq)]
pub struct TensorInfo {
    pub name: String,
    /// As stored.
    pub dtype: DType,
    pub shape: Vec<Dim>,
    pub channels_last: bool,
}

impl TensorInfo {
    pub fn of(view: &View, graph: &Graph, buffers: &[Buffer]) -> Self {
        let name = match buffers[view.buffer.0].home {
            Home::Input(position) => graph.inputs()[position].name.clone(),
            Home::Output(position) => graph.outputs()[position].name.clone(),
            Home::Constant(_) => format!("constant {}", view.buffer.0),
            Home::Arena => format!("activation {}", view.buffer.0),
        };
        let channels_last = view.is_channels_last() && !view.is_row_major();
        Self { name, dtype: view.dtype, shape: view.shape.clone(), channels_last }
    }
}

/// One launch, which may hold several layers of the model.
#[derive(Debug, Clone, PartialEq)]
pub struct LayerInfo {
    pub name: Origin,
    pub kind: String,
    /// The kernel and its tuned configuration.
    pub tactic: String,
    pub inputs: Vec<TensorInfo>,
    pub outputs: Vec<TensorInfo>,
    pub flops: Dim,
    /// Each operand read once and each result written once.
    pub bytes: Dim,
    /// The device's ceiling for this layer's kind of arithmetic, per second, where known.
    pub peak_flops: Option<f64>,
    /// Whether a GPU plan runs it on the host.
    pub on_host: bool,
}

impl LayerInfo {
    /// What stands for the tactic of a layer that the executor runs itself.
    pub fn instruction_tactic(op: &Op) -> String {
        match op {
            Op::Plugin(plugin) => format!("{} {}", plugin.name, plugin.version),
            Op::BindSizes { .. } => "sizes".into(),
            _ => "compiled bodies".into(),
        }
    }
}

/// One of several graphs that are planned together and share their weights, as the steps of a decoder are.
#[derive(Clone)]
pub struct Entry {
    /// Its symbols have their bounds already.
    pub graph: Graph,
    /// The sizes to tune for, the smallest first. Never empty.
    pub points: Vec<Sizes>,
}

/// Makes and loads plans for one target. Both start from the stored graph and run the passes themselves.
pub trait Backend: Send + Sync {
    /// `cpu`, or such as `sm_90`.
    fn target(&self) -> String;

    /// The device, unless the backend only builds for one that is absent.
    fn device(&self) -> Option<Arc<dyn Device>>;

    /// Tunes and compiles. The bytes are the backend's own, and hold no weights.
    fn plan(
        &self,
        graph: &Graph,
        options: &Options,
        timings: &mut TimingCache,
        observer: &dyn Observer,
    ) -> Result<Vec<u8>>;

    /// Describes the layers of a plan without loading it.
    fn describe(&self, graph: &Graph, options: &Options, plan: &[u8], profile: usize) -> Result<Vec<LayerInfo>>;

    /// Derives the packed weights and loads the code, or fails with [`crate::Error::StalePlan`].
    fn load(&self, graph: &Graph, options: &Options, plan: &[u8]) -> Result<Arc<Executable>>;

    /// As [`Backend::plan`], with the entries in place of the graph and the profiles of the options.
    fn plan_entries(
        &self,
        entries: &[Entry],
        options: &Options,
        timings: &mut TimingCache,
        observer: &dyn Observer,
    ) -> Result<Vec<u8>>;

    /// As [`Backend::load`]. Each entry is a profile of the result.
    fn load_entries(&self, entries: &[Entry], options: &Options, plan: &[u8]) -> Result<Arc<Executable>>;
}
