//! A loaded plan, and the sessions that run it.

mod host;
mod nested;
mod replay;
mod session;
mod stepwise;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use tk_engine::{Address, Error, Executable, Result, Session};
use tk_ir::Sizes;
use tk_passes::BufferId;

use crate::compiler::{self, Images};
use crate::driver::{Bound, Code, Gpu, Module, Stream, has_cublas};
use crate::launch::{Launch, Pointer};
use crate::plan::{Lowered, Plan, ProfilePlan, stale};
use crate::schedule::Schedule;
use crate::service::{self, Service};
use crate::weights::Weights;

/// Loads each image once.
pub struct Modules {
    gpu: Arc<Gpu>,
    loaded: HashMap<String, Module>,
}

impl Modules {
    pub fn new(gpu: &Arc<Gpu>) -> Self {
        Self { gpu: gpu.clone(), loaded: HashMap::new() }
    }

    fn code(&mut self, launch: &Launch, images: &Images) -> Result<Code> {
        if let Some(product) = launch.library {
            return has_cublas()
                .then_some(Code::Library(product))
                .ok_or_else(|| Error::StalePlan("it uses cuBLASLt, which is not installed here".into()));
        }
        let module = match self.loaded.entry(compiler::key(&launch.source)) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let module = Module::load(&self.gpu, images.get(entry.key()).ok_or_else(stale)?)?;
                entry.insert(module)
            }
        };
        module.function(c"layer", launch.shared_bytes).map(Code::Own)
    }
}

/// A launch whose code and weights are on the GPU.
pub struct Step {
    launch: Launch,
    code: Code,
    /// By [`Launch::memory`].
    constants: Vec<Option<Address>>,
    before: Option<Box<Step>>,
}

impl Step {
    pub fn new(mut launch: Launch, weights: &Weights, modules: &mut Modules, images: &Images) -> Result<Self> {
        let code = modules.code(&launch, images)?;
        launch.source = String::new();
        let before = launch.before.take().map(|before| Self::new(*before, weights, modules, images)).transpose()?;
        let constants = launch.memory().map(|pointer| weights.base(pointer)).collect();
        Ok(Self { constants, launch, code, before: before.map(Box::new) })
    }

    pub fn is_library(&self) -> bool {
        self.launch.library.is_some()
    }

    /// `base` says where a buffer that is not a constant starts.
    pub fn bind(&self, sizes: &Sizes, base: impl Fn(BufferId) -> Address) -> Result<Option<Bound>> {
        self.bind_stages(sizes, &base)
    }

    fn bind_stages(&self, sizes: &Sizes, base: &dyn Fn(BufferId) -> Address) -> Result<Option<Bound>> {
        let addresses = self.launch.memory().zip(&self.constants).map(|(pointer, &constant)| match pointer {
            Pointer::Buffer(buffer, offset) => {
                constant.unwrap_or_else(|| base(*buffer)).wrapping_add_signed(offset.eval(sizes).unwrap_or(0))
            }
            Pointer::Packed(_) => constant.expect("every packing was derived"),
        });
        let Some(bound) = Bound::new(&self.launch, self.code, &addresses.collect::<Vec<_>>(), sizes)? else {
            return Ok(None);
        };
        let before = self.before.as_ref().map_or(Ok(None), |before| before.bind_stages(sizes, base))?;
        Ok(Some(bound.after(before)))
    }
}

struct LoadedProfile {
    lowered: Lowered,
    schedule: Schedule,
    /// For each point, its [`Lowered::work`] and each kernel's step; `None` launches nothing itself.
    variants: Vec<(f64, Vec<Option<Step>>)>,
    /// How many kernels come before the first that waits for the GPU.
    unbroken: usize,
    /// By kernel.
    nested: HashMap<usize, Vec<LoadedProfile>>,
    weights: Weights,
}

struct Loader<'a> {
    images: &'a Images,
    service: Service,
    modules: Modules,
    stream: Stream,
}

impl LoadedProfile {
    fn new(mut lowered: Lowered, choices: &ProfilePlan, loader: &mut Loader) -> Result<Self> {
        let launches = lowered.launches(choices)?;
        let mut nested = HashMap::<_, Vec<_>>::new();
        for (position, (kernel, inner)) in std::mem::take(&mut lowered.nested).into_iter().enumerate() {
            nested.entry(kernel).or_default().push(Self::new(
                inner,
                choices.nested.get(position).ok_or_else(stale)?,
                loader,
            )?);
        }
        let Loader { images, service, modules, stream } = loader;
        // A stale plan shows here, before any of its launches can run.
        let stages = || launches.iter().flatten().flatten().flat_map(Launch::stages);
        stages().try_for_each(|launch| modules.code(launch, images).map(drop))?;
        let kernels = &lowered.program.kernels;
        let controls = kernels.iter().enumerate().filter(|(position, _)| nested.contains_key(position));
        let controls: Vec<Pointer> = controls.flat_map(|(_, kernel)| kernel.reads().map(Pointer::from)).collect();
        let pointers = stages().flat_map(Launch::memory).chain(&controls);
        let weights = Weights::derive(&lowered.program, pointers, service, stream)?;
        let unbroken = kernels
            .iter()
            .zip(&launches[0])
            .take_while(|(kernel, launch)| launch.is_some() && kernel.op.binds().is_empty())
            .count();
        let mut variants = Vec::new();
        for (point, launches) in lowered.points.iter().zip(launches) {
            let steps = launches
                .into_iter()
                .map(|launch| launch.map(|launch| Step::new(launch, &weights, modules, images)).transpose());
            variants.push((lowered.work(point), steps.collect::<Result<_>>()?));
        }
        Ok(Self {
            schedule: Schedule::new(&lowered.program, choices.lanes),
            lowered,
            variants,
            unbroken,
            nested,
            weights,
        })
    }

    fn steps(&self, sizes: &Sizes) -> &[Option<Step>] {
        let work = if self.variants.len() > 1 { self.lowered.work(sizes) } else { 0.0 };
        let nearest = self.variants.iter().min_by(|a, b| (a.0 - work).abs().total_cmp(&(b.0 - work).abs()));
        &nearest.expect("there is always the opt point").1
    }
}

pub struct Loaded {
    gpu: Arc<Gpu>,
    profiles: Vec<LoadedProfile>,
    _modules: Modules,
}

impl Loaded {
    pub fn new(gpu: &Arc<Gpu>, lowered: Vec<Lowered>, plan: &Plan) -> Result<Self> {
        let service = Service::load(gpu, plan.images.get(&compiler::key(service::SOURCE)).ok_or_else(stale)?)?;
        let mut loader =
            Loader { images: &plan.images, service, modules: Modules::new(gpu), stream: Stream::new(gpu)? };
        let load = |(position, lowered)| {
            LoadedProfile::new(lowered, plan.profiles.get(position).ok_or_else(stale)?, &mut loader)
        };
        let profiles = lowered.into_iter().enumerate().map(load).collect::<Result<_>>()?;
        Ok(Self { gpu: gpu.clone(), profiles, _modules: loader.modules })
    }
}

impl Executable for Loaded {
    fn session(self: Arc<Self>, profile: usize) -> Result<Box<dyn Session>> {
        Ok(Box::new(session::GpuSession::new(self, profile)))
    }

    fn activation_bytes(&self, profile: usize, sizes: &Sizes) -> usize {
        let LoadedProfile { lowered, schedule, .. } = &self.profiles[profile];
        schedule.arena(&lowered.program, sizes).bytes
    }
}
