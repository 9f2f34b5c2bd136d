//! A plugin execution provider for ONNX Runtime. This file is its factory, which lists the devices.
//!
//! Each object that ONNX Runtime calls starts with the header's table of functions. Zeros follow it, which stand for
//! the optional functions, those of later versions included. Our own fields come last.

mod api;
mod copies;
mod ep_context;
mod graph;
mod memory;
mod part;
mod partition;
mod provider;
mod streams;

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_char};
use std::ptr::null_mut;
use std::sync::{Arc, LazyLock, Mutex};

use tensorkiln::{BackendKind, Device, DeviceOptions, Error, Logger, Result};
use tk_ir::ensure;

use crate::foreign::{c_text, lock, slice};
use crate::options::{BuildOptions, Given};
use api::{EpDevice, HardwareDevice, Log, MemoryDevice, MemoryInfo, Owned, Pairs, SessionLogger, SessionOptions};
use api::{Status, guarded};
use copies::Transfer;
use memory::{Allocator, CPU, GPU, Gpu, NVIDIA, Place};
use provider::{Provider, Session};
use streams::RunStream;

const NAME: &CStr = c"TensorkilnExecutionProvider";
/// What comes before the name of a provider's option in the session's entries.
const OPTION_PREFIX: &str = "ep.tensorkilnexecutionprovider.";

type CreateProvider = extern "C" fn(
    &Factory,
    *const &HardwareDevice,
    *const &Pairs,
    usize,
    &SessionOptions,
    &'static Log,
    &mut *mut Provider,
) -> Status;

/// An `OrtEpFactory`.
#[repr(C)]
pub struct Factory {
    version: u32,
    name: extern "C" fn(&Self) -> *const c_char,
    vendor: extern "C" fn(&Self) -> *const c_char,
    list_devices: extern "C" fn(&Self, *const &HardwareDevice, usize, *mut *mut EpDevice, usize, &mut usize) -> Status,
    create_provider: CreateProvider,
    release_provider: extern "C" fn(&Self, Option<Box<Provider>>),
    vendor_id: extern "C" fn(&Self) -> u32,
    release: extern "C" fn(&Self) -> *const c_char,
    validate_compatibility: usize,
    create_allocator: extern "C" fn(&Self, Option<&MemoryInfo>, Option<&Pairs>, &mut *mut Allocator) -> Status,
    release_allocator: extern "C" fn(&Self, Option<Box<Allocator>>),
    create_transfer: extern "C" fn(&Self, &mut *mut Transfer) -> Status,
    has_streams: extern "C" fn(&Self) -> bool,
    create_stream: extern "C" fn(&Self, &MemoryDevice, Option<&Pairs>, &mut *mut RunStream) -> Status,
    optional: [usize; 32],
    /// ONNX Runtime's own list of GPUs is not in CUDA's order, and may be empty in a container, so we declare ours.
    gpus: Vec<(Arc<Gpu>, Owned<HardwareDevice>)>,
    /// The devices of sessions whose tensors are on the host, by GPU number and CPU threads. They share threads.
    host_devices: Mutex<HashMap<(usize, Option<usize>), Device>>,
}

/// The GPUs, unless the backend is the CPU or ONNX Runtime is too old to keep tensors on them.
fn open_gpus(logger: &dyn Logger) -> Result<Vec<(Arc<Gpu>, Owned<HardwareDevice>)>> {
    let first = Device::open(&DeviceOptions::default(), logger)?;
    if first.is_cpu() || api::version() < api::KERNELS_VERSION {
        return Ok(Vec::new());
    }
    let open = |ordinal: usize| {
        let mut options = DeviceOptions::default();
        options.backend = Some(BackendKind::Cuda);
        options.ordinal = ordinal;
        Device::open(&options, logger).ok()
    };
    let declare = |(ordinal, device): (usize, Device)| {
        let metadata = Pairs::of(&[("Description", &device.info().name), ("cuda_device_id", &ordinal.to_string())])?;
        // SAFETY: the name and the metadata are copied.
        let hardware = Owned::new(|made| unsafe {
            api::CreateHardwareDevice(GPU, NVIDIA, ordinal as u32, c"NVIDIA".as_ptr(), &metadata, made)
        })?;
        Ok((Arc::new(Gpu::new(device, ordinal)?), hardware))
    };
    std::iter::once(first).chain((1..).map_while(open)).enumerate().map(declare).collect()
}

impl Factory {
    fn gpu_at(&self, place: Place) -> Option<&Arc<Gpu>> {
        self.gpus.iter().map(|(gpu, _)| gpu).find(|gpu| place == Place::Gpu(gpu.ordinal))
    }

    fn offer(&self, hardware: &HardwareDevice, gpu: Option<&Gpu>) -> Result<*mut EpDevice> {
        let ordinal = gpu.map(|gpu| gpu.ordinal.to_string());
        let facts = Pairs::of(ordinal.as_deref().map(|ordinal| ("device_id", ordinal)).as_slice())?;
        let mut offered = null_mut();
        // SAFETY: the pairs are copied, and the factory outlives its devices, as do the hardware and the memory's info.
        unsafe {
            api::CreateEpDevice((&raw const *self).cast(), hardware, &facts, &facts, &mut offered).check()?;
            gpu.map_or(Ok(()), |gpu| api::EpDevice_AddAllocatorInfo(offered, &gpu.memory).check())?;
        }
        Ok(offered)
    }

    fn host_device(&self, ordinal: usize, given: &mut Given, logger: &dyn Logger) -> Result<Device> {
        let mut options = DeviceOptions::default();
        options.ordinal = ordinal;
        options.cpu_threads = given.number("cpu_threads")?;
        let key = (ordinal, options.cpu_threads);
        let mut devices = lock(&self.host_devices);
        let device = devices.get(&key).cloned().map_or_else(|| Device::open(&options, logger), Ok)?;
        Ok(devices.entry(key).or_insert(device).clone())
    }

    fn provider(&self, devices: &[&HardwareDevice], options: &SessionOptions, log: &'static Log) -> Result<Provider> {
        let [hardware] = devices else {
            return Err(Error::Invalid(format!("a session takes one device, but {} were given", devices.len())));
        };
        // SAFETY: the output is a live local.
        let entries = Owned::new(|made| unsafe { api::GetSessionOptionsConfigEntries(options, made) })?;
        let ours = |(key, value): (String, String)| Some((key.strip_prefix(OPTION_PREFIX)?.to_owned(), value));
        let mut given = Given(entries.entries().into_iter().filter_map(ours).collect());
        let logger = Arc::new(SessionLogger(log));
        let gpu = self.gpus.iter().find(|(_, own)| std::ptr::eq(&**own, *hardware)).map(|(gpu, _)| gpu.clone());
        let ordinal = given.number("device_id")?;
        let device = match &gpu {
            Some(gpu) => {
                let chosen = gpu.ordinal;
                let advice = "choose among get_ep_devices() by the device_id in their metadata";
                ensure!(
                    ordinal.is_none_or(|id| id == chosen),
                    "device_id is not that of the chosen GPU, {chosen}; {advice}"
                );
                gpu.device.clone()
            }
            None => self.host_device(ordinal.unwrap_or(0), &mut given, &*logger)?,
        };
        let session = Session { device, gpu, logger: logger.clone(), options: BuildOptions::read(&mut given)? };
        let provider = Provider::new(session, &mut given, ep_context::Settings::read(&entries))?;
        given.warn_of_unread(&*logger);
        Ok(provider)
    }
}

extern "C" fn name(_: &Factory) -> *const c_char {
    NAME.as_ptr()
}

extern "C" fn vendor(_: &Factory) -> *const c_char {
    c"tensorkiln".as_ptr()
}

/// We have no PCI vendor's number.
extern "C" fn vendor_id(_: &Factory) -> u32 {
    0
}

extern "C" fn release(_: &Factory) -> *const c_char {
    static RELEASE: LazyLock<CString> = LazyLock::new(|| c_text(tensorkiln::VERSION));
    RELEASE.as_ptr()
}

extern "C" fn list_devices(
    this: &Factory,
    found: *const &HardwareDevice,
    found_count: usize,
    offers: *mut *mut EpDevice,
    room: usize,
    count: &mut usize,
) -> Status {
    // SAFETY: `found` has this many devices, and `offers` has room for `room`.
    guarded(|| unsafe {
        let cpu = slice(found, found_count).iter().find(|device| api::HardwareDevice_Type(device) == CPU);
        let cpu = cpu.filter(|_| this.gpus.is_empty()).map(|&cpu| (cpu, None));
        let gpus = this.gpus.iter().map(|(gpu, hardware)| (&**hardware, Some(&**gpu)));
        *count = 0;
        for (hardware, gpu) in gpus.chain(cpu).take(room) {
            offers.add(*count).write(this.offer(hardware, gpu)?);
            *count += 1;
        }
        Ok(())
    })
}

extern "C" fn create_provider(
    this: &Factory,
    devices: *const &HardwareDevice,
    _metadata: *const &Pairs,
    count: usize,
    options: &SessionOptions,
    log: &'static Log,
    made: &mut *mut Provider,
) -> Status {
    // SAFETY: the array has this many devices.
    let devices = unsafe { slice(devices, count) };
    guarded(|| this.provider(devices, options, log).map(|provider| *made = Box::into_raw(Box::new(provider))))
}

extern "C" fn release_child<T>(_: &Factory, _child: Option<Box<T>>) {}

extern "C" fn create_allocator(
    this: &Factory,
    memory: Option<&MemoryInfo>,
    _options: Option<&Pairs>,
    made: &mut *mut Allocator,
) -> Status {
    // SAFETY: it only reads the object.
    let gpu = memory.and_then(|memory| this.gpu_at(Place::of(unsafe { api::MemoryInfo_GetMemoryDevice(memory) })));
    *made = gpu.map_or(null_mut(), |gpu| Box::into_raw(Box::new(Allocator::new(gpu.clone()))));
    guarded(|| Ok(()))
}

extern "C" fn create_transfer(this: &Factory, made: &mut *mut Transfer) -> Status {
    let gpus: Vec<_> = this.gpus.iter().map(|(gpu, _)| gpu.clone()).collect();
    *made = if gpus.is_empty() { null_mut() } else { Box::into_raw(Box::new(Transfer::new(gpus))) };
    guarded(|| Ok(()))
}

extern "C" fn has_streams(this: &Factory) -> bool {
    !this.gpus.is_empty()
}

extern "C" fn create_stream(
    this: &Factory,
    memory: &MemoryDevice,
    _: Option<&Pairs>,
    made: &mut *mut RunStream,
) -> Status {
    guarded(|| {
        *made = this.gpu_at(Place::of(memory)).map_or(Ok(null_mut()), |gpu| RunStream::create(&gpu.device, None))?;
        Ok(())
    })
}

/// What ONNX Runtime calls when the library is registered.
#[unsafe(no_mangle)]
extern "C" fn CreateEpFactories(
    _registered_name: *const c_char,
    base: &api::Base,
    log: &'static Log,
    first_factory: &mut *mut Factory,
    _room: usize,
    count: &mut usize,
) -> Status {
    guarded(|| {
        api::connect(base)?;
        *first_factory = Box::into_raw(Box::new(Factory {
            version: api::version(),
            name,
            vendor,
            list_devices,
            create_provider,
            release_provider: release_child,
            vendor_id,
            release,
            validate_compatibility: 0,
            create_allocator,
            release_allocator: release_child,
            create_transfer,
            has_streams,
            create_stream,
            optional: [0; 32],
            gpus: open_gpus(&SessionLogger(log))?,
            host_devices: Mutex::default(),
        }));
        *count = 1;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ReleaseEpFactory(factory: Option<Box<Factory>>) -> Status {
    guarded(|| {
        drop(factory);
        Ok(())
    })
}
