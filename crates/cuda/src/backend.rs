use std::sync::Arc;

use tk_engine::{
    Backend, Device, Entry, Error, Executable, LayerInfo, Observer, Options, Result, Severity, TimingCache,
};
use tk_ir::Graph;

use crate::arch::{Arch, Code};
use crate::driver::{Entered, Gpu, has_cublas};
use crate::nvrtc::Nvrtc;
use crate::plan::{Lowered, Plan, stale};
use crate::{run, tuner};

pub struct CudaBackend {
    arch: Arch,
    gpu: Option<Arc<Gpu>>,
}

/// What a plan is made for.
#[derive(Clone, Copy)]
enum Model<'a> {
    /// Under each of the options' profiles.
    Graph(&'a Graph),
    Entries(&'a [Entry]),
}

impl CudaBackend {
    /// `TENSORKILN_CUDA_ARCH=compute_80` makes the GPU use an older generation's kernels, through PTX. With `sm_80`
    /// they are the very kernels that such a card would get.
    pub fn open(ordinal: usize) -> Result<Self> {
        let gpu = Gpu::open(ordinal)?;
        let own = Self { arch: gpu.arch, gpu: Some(gpu) };
        std::env::var("TENSORKILN_CUDA_ARCH").ok().map(|name| own.with_target(&name)).unwrap_or(Ok(own))
    }

    /// Builds for a GPU that need not be present, such as `sm_90`, or as PTX for `compute_80` and later.
    pub fn for_target(name: &str) -> Result<Self> {
        Ok(Self { arch: Arch::parse(name)?, gpu: None })
    }

    /// Makes the GPU's context current until the result is dropped, for foreign code such as a plugin.
    pub fn enter(&self) -> Result<Option<Entered>> {
        self.gpu.as_deref().map(Gpu::enter).transpose()
    }

    /// The same, for a run in one of the caller's streams.
    pub fn enter_for(&self, stream: tk_engine::StreamHandle) -> Result<Option<Entered>> {
        self.gpu.as_ref().map(|gpu| gpu.enter_for(stream)).transpose()
    }

    /// Whether the caller has destroyed or reset the GPU's context.
    pub fn is_lost(&self) -> bool {
        self.gpu.as_deref().is_some_and(Gpu::is_lost)
    }

    pub fn is_device_memory(&self, address: tk_engine::Address) -> bool {
        self.gpu.as_ref().is_some_and(|gpu| gpu.is_device_memory(address))
    }

    /// The layers that a plan would run on the host. It needs neither a GPU nor NVRTC.
    pub fn host_layers(&self, graph: &Graph, options: &Options) -> Result<Vec<String>> {
        let layers = Lowered::new(graph, options, &options.profiles[0], self.arch)?.host_layers();
        Ok(layers.into_iter().map(|(name, _)| name).collect())
    }

    /// The same GPU with the kernels of another target, such as the PTX of `compute_80`.
    pub fn with_target(&self, name: &str) -> Result<Self> {
        let mut arch = Arch { multiprocessors: self.arch.multiprocessors, ..Arch::parse(name)? };
        if arch.code == Code::Native && self.gpu.as_ref().is_some_and(|gpu| gpu.arch.version != arch.version) {
            arch.code = Code::StandIn;
        }
        Ok(Self { arch, gpu: self.gpu.clone() })
    }

    /// The GPU of a backend that was opened on one, and its target.
    pub(crate) fn into_parts(self) -> (Arc<Gpu>, Arch) {
        (self.gpu.expect("it was opened on a GPU"), self.arch)
    }

    fn lower(&self, model: Model, options: &Options, multiprocessors: usize) -> Result<Vec<Lowered>> {
        let arch = Arch { multiprocessors, ..self.arch };
        match model {
            Model::Graph(graph) => {
                options.profiles.iter().map(|profile| Lowered::new(graph, options, profile, arch)).collect()
            }
            Model::Entries(entries) => entries.iter().map(|entry| Lowered::of_entry(entry, options, arch)).collect(),
        }
    }

    fn plan_model(
        &self,
        model: Model,
        options: &Options,
        timings: &mut TimingCache,
        observer: &dyn Observer,
    ) -> Result<Vec<u8>> {
        if self.gpu.is_some() {
            Nvrtc::for_this_machine(self.arch)?;
        }
        let mut profiles = Vec::new();
        let mut without_library = options.clone();
        without_library.cublas = false;
        let missing = options.cublas && !(self.gpu.is_some() && has_cublas());
        if missing {
            observer.log(
                Severity::Warning,
                "cuBLASLt is not tried: it needs the library, which was not found, and the GPU",
            );
        }
        let options = if missing { &without_library } else { options };
        for mut lowered in self.lower(model, options, self.arch.multiprocessors)? {
            report_host_layers(&lowered, options, observer)?;
            for (layer, bytes) in &lowered.over_workspace {
                let message =
                    format!("no tactic of layer {layer:?} fits the workspace limit; the smallest takes {bytes} bytes");
                observer.log(Severity::Warning, &message);
            }
            let plan = tuner::tune(&lowered, self.gpu.as_ref(), options, timings, observer)?;
            lowered.adopt(&plan)?;
            profiles.push((lowered, plan));
        }
        let images = tuner::compile_without_spills(self.arch, &mut profiles, timings, observer)?;
        let profiles = profiles.into_iter().map(|(_, plan)| plan).collect();
        Ok(Plan { multiprocessors: self.arch.multiprocessors, profiles, images }.encode())
    }

    fn load_model(&self, model: Model, options: &Options, plan: &[u8]) -> Result<Arc<Executable>> {
        let gpu = self.gpu.as_ref().ok_or_else(|| Error::Device(format!("no {} GPU is open", self.arch.name())))?;
        let plan = Plan::decode(plan)?;
        let mut profiles = self.lower(model, options, plan.multiprocessors)?;
        profiles.iter_mut().zip(&plan.profiles).try_for_each(|(lowered, plan)| lowered.adopt(plan))?;
        run::load(gpu, profiles, &plan)
    }
}

fn report_host_layers(lowered: &Lowered, options: &Options, observer: &dyn Observer) -> Result<()> {
    let names: Vec<String> = lowered.host_layers().iter().map(|(name, kind)| format!("{name:?} ({kind})")).collect();
    if names.is_empty() {
        return Ok(());
    }
    let message = format!("these layers have no GPU kernel and run on the host: {}", names.join(", "));
    if !options.host_fallback {
        return Err(tk_ir::Error::Unsupported(format!("{message}; allow the host fallback to build them")).into());
    }
    observer.log(Severity::Warning, &message);
    Ok(())
}

impl Backend for CudaBackend {
    fn target(&self) -> String {
        self.arch.name()
    }

    fn device(&self) -> Option<Arc<dyn Device>> {
        Some(self.gpu.clone()?)
    }

    fn plan(
        &self,
        graph: &Graph,
        options: &Options,
        timings: &mut TimingCache,
        observer: &dyn Observer,
    ) -> Result<Vec<u8>> {
        self.plan_model(Model::Graph(graph), options, timings, observer)
    }

    fn plan_entries(
        &self,
        entries: &[Entry],
        options: &Options,
        timings: &mut TimingCache,
        observer: &dyn Observer,
    ) -> Result<Vec<u8>> {
        self.plan_model(Model::Entries(entries), options, timings, observer)
    }

    fn describe(&self, graph: &Graph, options: &Options, plan: &[u8], profile: usize) -> Result<Vec<LayerInfo>> {
        let plan = Plan::decode(plan)?;
        let mut lowered = Lowered::new(
            graph,
            options,
            &options.profiles[profile],
            Arch { multiprocessors: plan.multiprocessors, ..self.arch },
        )?;
        lowered.adopt(plan.profiles.get(profile).ok_or_else(stale)?)?;
        let tactics = plan.profiles.get(profile).and_then(|plan| plan.tactics.first());
        let tactics = tactics.filter(|tactics| tactics.len() == lowered.program.kernels.len()).ok_or_else(stale)?;
        Ok(lowered.describe(tactics, self.gpu.as_deref()))
    }

    fn load(&self, graph: &Graph, options: &Options, plan: &[u8]) -> Result<Arc<Executable>> {
        self.load_model(Model::Graph(graph), options, plan)
    }

    fn load_entries(&self, entries: &[Entry], options: &Options, plan: &[u8]) -> Result<Arc<Executable>> {
        self.load_model(Model::Entries(entries), options, plan)
    }
}
