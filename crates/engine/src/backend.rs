use std::collections::BTreeMap;
use std::sync::Arc;

use tk_ir::{DType, Dim, Graph, Sizes};

use crate::{Address, Device, Options, Result, StreamHandle};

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
}

/// The winning candidate for each timed problem. Keys name the device; both sides are the backend's own text.
pub type TimingCache = BTreeMap<String, String>;

#[derive(Debug, Clone, PartialEq)]
pub struct TensorInfo {
    pub name: String,
    /// As stored.
    pub dtype: DType,
    pub shape: Vec<Dim>,
    pub channels_last: bool,
}

/// One launch, which may hold several layers of the model.
#[derive(Debug, Clone, PartialEq)]
pub struct LayerInfo {
    /// The model's layers, as `a + b + c`.
    pub name: String,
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
    fn load(&self, graph: &Graph, options: &Options, plan: &[u8]) -> Result<Arc<dyn Executable>>;
}

/// A loaded plan: immutable, and shared by its sessions.
pub trait Executable: Send + Sync {
    fn session(self: Arc<Self>, profile: usize) -> Result<Box<dyn Session>>;

    /// The activation memory that a session needs for these sizes.
    fn activation_bytes(&self, profile: usize, sizes: &Sizes) -> usize;
}

/// Says where each output goes. It is asked once per output and run, as soon as the shape is known.
pub trait Outputs {
    fn place(&mut self, output: usize, shape: &[usize]) -> Result<Address>;
}

/// The scratch memory and launch state of one stream of runs.
pub trait Session: Send {
    /// Starts one run. `sizes` comes from [`Graph::bind`], for shapes inside the session's profile.
    /// With `layer_ms`, the layers run one by one, the call waits, and each layer's time is pushed.
    ///
    /// # Safety
    /// Each input and output address holds a row-major tensor of its type and shape on the device,
    /// and stays valid until the stream has passed the run. No output overlaps another tensor. The
    /// session's previous run is on the same stream, or has ended.
    unsafe fn enqueue(
        &mut self,
        sizes: &Sizes,
        inputs: &[Address],
        outputs: &mut dyn Outputs,
        stream: StreamHandle,
        layer_ms: Option<&mut Vec<f32>>,
    ) -> Result<()>;
}
