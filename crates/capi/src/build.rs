//! Devices, settings, timing caches and building.

use std::ffi::{c_char, c_void};

use api::plugin::foreign::{Shape, Type, dtype};
use api::{
    Builder, BuilderConfig, Calibration, Device, DeviceOptions, SerializedEngine, StreamHandle, Tensor, TimingCache,
};

use crate::network::Network;
use crate::{Array, LAST_BYTES, Logger, Text, boxed, free, guarded, invalid, lend, logging, real_sizes};

/// A negative value stands for none.
fn optional_count(value: i64) -> api::Result<Option<u32>> {
    let count = (value >= 0).then(|| u32::try_from(value)).transpose();
    count.map_err(|_| invalid(format!("{value} is too large for that setting")))
}

/// `backend` is "auto", "cuda", "cpu", or NULL for TENSORKILN_BACKEND. Ordinal -1 is the thread's current GPU. On
/// the CPU, device addresses are host pointers and streams are ignored. A GPU works in the thread's CUDA context if
/// that is on it, and otherwise in the primary context.
#[unsafe(no_mangle)]
extern "C" fn tk_device_open(backend: Text, ordinal: i32, logger: Option<&Logger>) -> Option<Box<Device>> {
    guarded(|| {
        let mut options = DeviceOptions::current();
        options.backend = backend.optional()?.map(str::parse).transpose()?;
        options.ordinal = ordinal.try_into().unwrap_or(options.ordinal);
        boxed(Device::open(&options, &*logging(logger))?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn tk_device_free(device: Option<Box<Device>>) {
    guarded(|| free(device))
}

#[unsafe(no_mangle)]
extern "C" fn tk_device_target(device: &Device) -> *const c_char {
    guarded(|| Ok(lend(&device.info().target)))
}

#[unsafe(no_mangle)]
extern "C" fn tk_device_synchronize(device: &Device, stream: *mut c_void) -> bool {
    guarded(|| {
        // SAFETY: the header requires a live stream.
        unsafe { device.borrow_stream(StreamHandle(stream as usize)) }.synchronize().map(|()| true)
    })
}

#[unsafe(no_mangle)]
extern "C" fn tk_config_create() -> Option<Box<BuilderConfig>> {
    guarded(|| boxed(BuilderConfig::default()))
}

#[unsafe(no_mangle)]
extern "C" fn tk_config_free(config: Option<Box<BuilderConfig>>) {
    guarded(|| free(config))
}

/// The settings are tf32, fp16, bf16, int8, cublas, host_fallback and ampere_plus (0 or 1), optimization_level,
/// calibration_method (0 min-max, 1 percentile, 2 entropy), and workspace_limit, max_aux_streams and implicit_batch
/// (-1 for none).
#[unsafe(no_mangle)]
extern "C" fn tk_config_set(config: &mut BuilderConfig, name: Text, value: i64) -> bool {
    guarded(|| {
        match name.get()? {
            "tf32" => config.precision.tf32 = value != 0,
            "fp16" => config.precision.fp16 = value != 0,
            "bf16" => config.precision.bf16 = value != 0,
            "int8" => config.int8 = (value != 0).then(|| config.int8.take().unwrap_or_default()),
            "calibration_method" => {
                let method = [Calibration::MinMax, Calibration::Percentile, Calibration::Entropy].get(value as usize);
                config.int8.get_or_insert_default().method =
                    *method.ok_or_else(|| invalid("there is no such method"))?;
            }
            "cublas" => config.cublas = value != 0,
            "host_fallback" => config.host_fallback = value != 0,
            "ampere_plus" => config.ampere_plus = value != 0,
            "optimization_level" => config.optimization_level = value.try_into().unwrap_or(u8::MAX),
            "workspace_limit" => config.workspace_limit = value.try_into().ok(),
            "max_aux_streams" => config.max_aux_streams = optional_count(value)?,
            "implicit_batch" => config.implicit_batch = optional_count(value)?.filter(|&batch| batch > 0),
            other => return Err(invalid(format!("there is no setting named {other:?}"))),
        }
        Ok(true)
    })
}

#[unsafe(no_mangle)]
extern "C" fn tk_config_add_target(config: &mut BuilderConfig, target: Text) -> bool {
    guarded(|| {
        config.targets.push(target.get()?.into());
        Ok(true)
    })
}

/// `shapes` holds three: the smallest, the tuned and the largest.
#[unsafe(no_mangle)]
extern "C" fn tk_config_set_shape(config: &mut BuilderConfig, profile: u16, input: Text, shapes: Array<Shape>) -> bool {
    guarded(|| {
        let shapes = shapes.get(3)?;
        let [min, opt, max] = [0, 1, 2].map(|position| real_sizes(&shapes[position]));
        let profile = usize::from(profile);
        config.profiles.resize(config.profiles.len().max(profile + 1), Default::default());
        config.profiles[profile].set_shape(input.get()?, &min?, &opt?, &max?).map(|()| true)
    })
}

/// Turns INT8 on.
#[unsafe(no_mangle)]
extern "C" fn tk_config_set_range(config: &mut BuilderConfig, tensor: Text, magnitude: f32) -> bool {
    guarded(|| {
        config.int8.get_or_insert_default().ranges.insert(tensor.get()?.into(), magnitude);
        Ok(true)
    })
}

/// Turns INT8 on.
#[unsafe(no_mangle)]
extern "C" fn tk_config_read_calibration_cache(config: &mut BuilderConfig, text: Text) -> bool {
    guarded(|| config.int8.get_or_insert_default().read_cache(text.get()?).map(|()| true))
}

/// Turns INT8 on. A batch is one tensor in device memory for each input, and is copied.
#[unsafe(no_mangle)]
extern "C" fn tk_config_add_calibration_batch(
    config: &mut BuilderConfig,
    device: &Device,
    types: Array<Type>,
    addresses: Array<usize>,
    count: usize,
) -> bool {
    guarded(|| {
        let read = |(ty, &address): (&Type, &usize)| {
            let dtype = dtype(ty.dtype)?;
            let shape = real_sizes(&ty.shape)?;
            let bytes = shape.iter().fold(dtype.size(), |bytes, &size| bytes.saturating_mul(size));
            // SAFETY: the header requires a tensor of this type at the address.
            Ok(Tensor::from_bytes(dtype, shape, unsafe { device.read(address as u64, bytes) }?)?)
        };
        let batch = types.get(count)?.iter().zip(addresses.get(count)?).map(read).collect::<api::Result<_>>()?;
        config.int8.get_or_insert_default().batches.push(batch);
        Ok(true)
    })
}

/// The text of the calibration cache that the batches give.
#[unsafe(no_mangle)]
extern "C" fn tk_calibrate(
    device: &Device,
    network: &Network,
    config: &BuilderConfig,
    logger: Option<&Logger>,
) -> *const c_char {
    guarded(|| Ok(lend(&Builder::new(device, logging(logger)).calibrate(&network.inner, config)?)))
}

#[unsafe(no_mangle)]
extern "C" fn tk_timing_cache_create(data: Array<u8>, size: usize) -> Option<Box<TimingCache>> {
    guarded(|| boxed(TimingCache::from_bytes(data.get(size)?)?))
}

#[unsafe(no_mangle)]
extern "C" fn tk_timing_cache_free(cache: Option<Box<TimingCache>>) {
    guarded(|| free(cache))
}

/// The two must differ.
#[unsafe(no_mangle)]
extern "C" fn tk_timing_cache_merge(cache: &mut TimingCache, other: &TimingCache) -> bool {
    guarded(|| {
        cache.merge(other);
        Ok(true)
    })
}

/// The bytes last until the thread's next call.
#[unsafe(no_mangle)]
extern "C" fn tk_timing_cache_bytes(cache: &TimingCache, size: &mut usize) -> *const c_void {
    guarded(|| {
        Ok(LAST_BYTES.with_borrow_mut(|last| {
            *last = cache.to_bytes();
            *size = last.len();
            last.as_ptr().cast()
        }))
    })
}

/// `cache` may be NULL.
#[unsafe(no_mangle)]
extern "C" fn tk_build(
    device: &Device,
    network: &Network,
    config: &BuilderConfig,
    cache: Option<&mut TimingCache>,
    logger: Option<&Logger>,
) -> Option<Box<SerializedEngine>> {
    guarded(|| {
        let builder = Builder::new(device, logging(logger));
        boxed(builder.build_with_cache(&network.inner, config, cache.unwrap_or(&mut TimingCache::default()))?)
    })
}
