//! A layer whose code and weights are on the GPU, and which only lacks its sizes and its tensors' addresses.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use rayon::prelude::*;
use tk_engine::plan::Bindings;
use tk_engine::{Address, Error, Result, thread_pool};
use tk_ir::Sizes;
use tk_passes::BufferId;

use crate::compiler::{self, Images};
use crate::driver::{Bound, Code, FixedMap, Gpu, Module, has_cublas};
use crate::geometry::{Evaluations, Geometries, GeometryId};
use crate::launch::{Launch, Pointer};
use crate::mailbox::Mailboxes;
use crate::plan::stale;
use crate::weights::Weights;

/// How a cubin starts.
const ELF_MAGIC: &[u8] = b"\x7fELF";

/// Loads each image once, and numbers the geometries of the launches.
pub struct Modules {
    gpu: Arc<Gpu>,
    loaded: HashMap<String, Module>,
    geometries: Geometries,
}

impl Modules {
    pub fn new(gpu: &Arc<Gpu>, images: &Images) -> Result<Self> {
        let mut modules = Self { gpu: gpu.clone(), loaded: HashMap::new(), geometries: Geometries::default() };
        modules.preload(images).map(|()| modules)
    }

    /// The driver compiles PTX as it loads it, so those images load now, on all cores. One that fails is tried again
    /// when a launch needs it, which reports the error.
    pub fn preload(&mut self, images: &Images) -> Result<()> {
        let gpu = &self.gpu;
        let ptx: Vec<_> = images.iter().filter(|(_, image)| !image.starts_with(ELF_MAGIC)).collect();
        if !ptx.is_empty() {
            let load = |(key, image): (&String, &Vec<u8>)| Some((key.clone(), Module::load(gpu, image).ok()?));
            let loaded: Vec<_> = thread_pool()?.install(|| ptx.into_par_iter().filter_map(load).collect());
            self.loaded.extend(loaded);
        }
        Ok(())
    }

    pub fn code(&mut self, launch: &Launch, images: &Images) -> Result<Code> {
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

struct LoadedKernel {
    launch: Launch,
    code: Code,
    geometry: GeometryId,
    /// By [`Launch::memory`].
    constants: Vec<Option<Address>>,
    fixed_maps: Vec<FixedMap>,
}

/// Room for the launches of one layer at a time. It serves the layers of one [`Modules`].
#[derive(Default)]
pub struct Binder {
    bound: Bound,
    evaluations: Evaluations,
}

pub struct LoadedLayer {
    /// In the order in which they run.
    kernels: Vec<LoadedKernel>,
    /// The symbols and the buffers that its launches depend on, without the constants.
    pub symbols: Vec<u32>,
    pub buffers: Vec<BufferId>,
    /// If it is a plain copy, its source and destination. It has no work when the two share their memory.
    pub copies: Option<[BufferId; 2]>,
    /// See [`tk_engine::plan::KernelInfo::overwrite`].
    pub overwrite: Option<[BufferId; 2]>,
    /// In the schedule. It decides which mailbox the layer has.
    pub lane: usize,
}

impl LoadedLayer {
    pub fn new(launch: Launch, weights: &Weights, modules: &mut Modules, images: &Images) -> Result<Self> {
        let symbols = launch.symbols().into_iter().collect();
        let mut kernels = Vec::new();
        let mut buffers = Vec::new();
        let mut next = Some(launch);
        while let Some(mut launch) = next {
            next = launch.before.take().map(|before| *before);
            let code = modules.code(&launch, images)?;
            launch.source = String::new();
            let constants: Vec<_> = launch.memory().map(|pointer| weights.base(pointer)).collect();
            for (pointer, constant) in launch.memory().zip(&constants) {
                if let (Pointer::Buffer(buffer, _), None) = (pointer, constant) {
                    buffers.push(*buffer);
                }
            }
            let fixed_maps = launch.maps.iter().map(FixedMap::of).collect();
            let geometry = modules.geometries.id_of(&launch);
            kernels.insert(0, LoadedKernel { launch, code, geometry, constants, fixed_maps });
        }
        Ok(Self { kernels, symbols, buffers, copies: None, overwrite: None, lane: 0 })
    }

    pub fn is_library(&self) -> bool {
        self.kernels.iter().any(|kernel| kernel.launch.library.is_some())
    }

    /// Its lane, if it needs that lane's mailbox.
    pub fn mailbox(&self) -> Option<usize> {
        self.kernels.iter().any(|kernel| kernel.launch.has_mailbox()).then_some(self.lane)
    }

    fn copies_onto_itself(&self, base: impl Fn(BufferId) -> Address) -> bool {
        self.copies.is_some_and(|[from, to]| base(from) == base(to))
    }

    /// How many of its kernels have work. They are the last ones, since a kernel only serves those after it.
    pub fn busy_kernels(&self, bindings: &Bindings, base: impl Fn(BufferId) -> Address) -> Result<usize> {
        if self.copies_onto_itself(base) {
            return Ok(0);
        }
        for (busy, kernel) in self.kernels.iter().rev().enumerate() {
            if bindings.capacity(&kernel.launch.blocks)? == 0 {
                return Ok(busy);
            }
        }
        Ok(self.kernels.len())
    }

    /// The layer's launches. `base` says where a buffer that is not a constant starts. The caller has entered the GPU's
    /// context.
    pub fn bind_into<'a>(
        &self,
        binder: &'a mut Binder,
        bindings: &Bindings,
        mailboxes: &Mailboxes,
        base: impl Fn(BufferId) -> Address,
    ) -> Result<&'a Bound> {
        let Binder { bound, evaluations } = binder;
        bound.clear();
        let mut idle = if self.copies_onto_itself(&base) { self.kernels.len() } else { 0 };
        for (position, kernel) in self.kernels.iter().enumerate() {
            if evaluations.of(kernel.geometry, &kernel.launch, bindings)?.blocks == 0 {
                idle = idle.max(position + 1);
            }
        }
        for LoadedKernel { launch, code, geometry, constants, fixed_maps } in &self.kernels[idle..] {
            let addresses = launch.memory().zip(constants).map(|(pointer, &constant)| match pointer {
                Pointer::Buffer(buffer, _) => constant.unwrap_or_else(|| base(*buffer)),
                Pointer::Packed(_) => constant.expect("every packing was derived"),
                Pointer::Mailbox => mailboxes.address(self.lane),
            });
            let geometry = evaluations.of(*geometry, launch, bindings)?;
            bound.push((launch, *code), addresses, fixed_maps, (geometry, bindings))?;
        }
        Ok(bound)
    }

    /// As [`LoadedLayer::bind_into`]. Gives `None` if there is nothing to do.
    pub fn bind(
        &self,
        sizes: &Sizes,
        mailboxes: &Mailboxes,
        base: impl Fn(BufferId) -> Address,
    ) -> Result<Option<Bound>> {
        let mut binder = Binder::default();
        self.bind_into(&mut binder, &sizes.clone().into(), mailboxes, base)?;
        Ok((!binder.bound.is_empty()).then_some(binder.bound))
    }
}
