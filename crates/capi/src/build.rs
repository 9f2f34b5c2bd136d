use std::ffi::c_char;

use api::plugin::foreign::{Shape, Type, dtype};
use api::{
    Builder, BuilderConfig, Calibration, Device, DeviceOptions, IoTensor, SerializedEngine, StreamHandle, Tensor,
    TimingCache,
};

use crate::network::{Network, vector};
use crate::{
    Array, LAST_BYTES, Logger, Text, boxed, export, free, invalid, lend, logging, real_sizes, to_shape, to_type,
};

#[repr(C)]
struct Format {
    number: i32,
    channel_axis: i32,
    vector_size: i32,
}

#[repr(C)]
struct Field {
    name: Text,
    element: i32,
    data: *const u8,
    count: usize,
}

fn tensor_at(serialized: &SerializedEngine, index: usize) -> api::Result<&IoTensor> {
    let tensor = serialized.inputs().iter().chain(serialized.outputs()).nth(index);
    tensor.ok_or_else(|| invalid(format!("there is no tensor {index}")))
}

export! {
    fn tk_device_open(backend: Text, ordinal: i32, logger: Option<&Logger>) -> Option<Box<Device>> {
        let mut options = DeviceOptions::current();
        options.backend = backend.optional()?.map(str::parse).transpose()?;
        options.ordinal = ordinal.try_into().unwrap_or(options.ordinal);
        boxed(Device::open(&options, &*logging(logger))?)
    }

    fn tk_device_free(device: Option<Box<Device>>) -> () {
        free(device)
    }

    fn tk_device_target(device: &Device) -> *const c_char {
        Ok(lend(&device.info().target))
    }

    fn tk_device_synchronize(device: &Device, stream: usize) -> bool {
        // SAFETY: the header requires a live stream.
        unsafe { device.borrow_stream(StreamHandle(stream)) }.synchronize().map(|()| true)
    }

    fn tk_config_create() -> Option<Box<BuilderConfig>> {
        boxed(BuilderConfig::default())
    }

    fn tk_config_free(config: Option<Box<BuilderConfig>>) -> () {
        free(config)
    }

    fn tk_config_set(config: &mut BuilderConfig, name: Text, value: i64) -> bool {
        match name.get()? {
            "tf32" => config.precision.tf32 = value != 0,
            "fp16" => config.precision.fp16 = value != 0,
            "bf16" => config.precision.bf16 = value != 0,
            "int8" => config.int8 = (value != 0).then(|| config.int8.take().unwrap_or_default()),
            "calibration_method" => {
                let method = [Calibration::MinMax, Calibration::Percentile, Calibration::Entropy].get(value as usize);
                config.int8.get_or_insert_default().method = *method.ok_or_else(|| invalid("there is no such method"))?;
            }
            "cublas" => config.cublas = value != 0,
            "host_fallback" => config.host_fallback = value != 0,
            "ampere_plus" => config.ampere_plus = value != 0,
            "optimization_level" => config.optimization_level = value.try_into().unwrap_or(u8::MAX),
            "workspace_limit" => config.workspace_limit = value.try_into().ok(),
            "max_aux_streams" => config.max_aux_streams = value.try_into().ok(),
            "implicit_batch" => config.implicit_batch = value.try_into().ok().filter(|&batch| batch > 0),
            other => return Err(invalid(format!("there is no setting named {other:?}"))),
        }
        Ok(true)
    }

    fn tk_config_add_target(config: &mut BuilderConfig, target: Text) -> bool {
        config.targets.push(target.get()?.into());
        Ok(true)
    }

    fn tk_config_set_shape(config: &mut BuilderConfig, profile: u16, input: Text, shapes: &[Shape; 3]) -> bool {
        let [min, opt, max] = shapes.each_ref().map(real_sizes);
        let profile = usize::from(profile);
        config.profiles.resize(config.profiles.len().max(profile + 1), Default::default());
        config.profiles[profile].set_shape(input.get()?, &min?, &opt?, &max?).map(|()| true)
    }

    fn tk_config_set_range(config: &mut BuilderConfig, tensor: Text, magnitude: f32) -> bool {
        config.int8.get_or_insert_default().ranges.insert(tensor.get()?.into(), magnitude);
        Ok(true)
    }

    fn tk_config_read_calibration_cache(config: &mut BuilderConfig, text: Text) -> bool {
        config.int8.get_or_insert_default().read_cache(text.get()?).map(|()| true)
    }

    fn tk_config_add_calibration_batch(
        config: &mut BuilderConfig, device: &Device, types: Array<Type>, addresses: Array<usize>, count: usize
    ) -> bool {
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
    }

    fn tk_calibrate(device: &Device, network: &Network, config: &BuilderConfig, logger: Option<&Logger>) -> *const c_char {
        Ok(lend(&Builder::new(device, logging(logger)).calibrate(&network.inner, config)?))
    }

    fn tk_timing_cache_create(data: Array<u8>, size: usize) -> Option<Box<TimingCache>> {
        boxed(TimingCache::from_bytes(data.get(size)?)?)
    }

    fn tk_timing_cache_free(cache: Option<Box<TimingCache>>) -> () {
        free(cache)
    }

    fn tk_timing_cache_merge(cache: &mut TimingCache, other: &TimingCache) -> bool {
        cache.merge(other);
        Ok(true)
    }

    fn tk_timing_cache_bytes(cache: &TimingCache, size: &mut usize) -> *const u8 {
        Ok(LAST_BYTES.with_borrow_mut(|last| {
            *last = cache.to_bytes();
            *size = last.len();
            last.as_ptr()
        }))
    }

    fn tk_build(device: &Device, network: &Network, config: &BuilderConfig, cache: Option<&mut TimingCache>, logger: Option<&Logger>) -> Option<Box<SerializedEngine>> {
        let builder = Builder::new(device, logging(logger));
        boxed(builder.build_with_cache(&network.inner, config, cache.unwrap_or(&mut TimingCache::default()))?)
    }

    fn tk_serialized_from_bytes(data: Array<u8>, size: usize) -> Option<Box<SerializedEngine>> {
        boxed(SerializedEngine::from_bytes(tk_ir::memory::copied(data.get(size)?)?)?)
    }

    fn tk_serialized_open(path: Text) -> Option<Box<SerializedEngine>> {
        boxed(SerializedEngine::open(path.get()?)?)
    }

    fn tk_serialized_free(serialized: Option<Box<SerializedEngine>>) -> () {
        free(serialized)
    }

    fn tk_serialized_save(serialized: &SerializedEngine, path: Text) -> bool {
        serialized.save(path.get()?).map(|()| true)
    }

    fn tk_serialized_bytes(serialized: &SerializedEngine, size: &mut usize) -> *const u8 {
        *size = serialized.as_bytes().len();
        Ok(serialized.as_bytes().as_ptr())
    }

    fn tk_serialized_name(serialized: &SerializedEngine) -> *const c_char {
        Ok(lend(&serialized.provenance().name))
    }

    fn tk_serialized_count(serialized: &SerializedEngine, what: Text) -> i64 {
        Ok(match what.get()? {
            "inputs" => serialized.inputs().len(),
            "outputs" => serialized.outputs().len(),
            "profiles" => serialized.options().profiles.len(),
            "implicit_batch" => serialized.provenance().implicit_batch as usize,
            other => return Err(invalid(format!("there is no count named {other:?}"))),
        } as i64)
    }

    fn tk_serialized_tensor(serialized: &SerializedEngine, index: usize, ty: &mut Type) -> *const c_char {
        let tensor = tensor_at(serialized, index)?;
        *ty = to_type(tensor)?;
        Ok(lend(&tensor.name))
    }

    fn tk_serialized_format(serialized: &SerializedEngine, index: usize, layout: &mut Format) -> bool {
        let IoTensor { format, shape, .. } = tensor_at(serialized, index)?;
        let axis = format.channel_axis(shape.len()).map_or(-1, |axis| axis as i32);
        *layout = Format { number: *format as i32, channel_axis: axis, vector_size: format.vector_size() as i32 };
        Ok(true)
    }

    fn tk_serialized_weight(serialized: &SerializedEngine, index: usize) -> *const c_char {
        let mut names = serialized.weights().map(|weight| weight.0).filter(|name| !name.is_empty());
        Ok(names.nth(index).map_or(std::ptr::null(), lend))
    }

    fn tk_refit(device: &Device, serialized: &SerializedEngine, weights: Array<Field>, count: usize) -> Option<Box<SerializedEngine>> {
        let named = |field: &Field| Ok((field.name.get()?.into(), vector(field.element, Array(field.data), field.count)?));
        let weights = weights.get(count)?.iter().map(named).collect::<api::Result<_>>()?;
        boxed(Builder::new(device, logging(None)).refit_weights(serialized, &weights)?)
    }

    fn tk_serialized_profile(serialized: &SerializedEngine, profile: usize, input: usize, shapes: &mut [Shape; 3]) -> bool {
        let range = serialized.profile(profile)?.get(input).ok_or_else(|| invalid("only inputs have profile shapes"))?;
        let max: Vec<_> = range.max.iter().map(|&size| (size != api::UNBOUNDED).then_some(size)).collect();
        *shapes = [to_shape(&range.min)?, to_shape(&range.opt)?, to_shape(&max)?];
        Ok(true)
    }
}
