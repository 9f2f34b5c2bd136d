//! Engines as bytes: their files, their tensors and their weights.

use std::ffi::{c_char, c_void};

use api::plugin::foreign::{ForeignField, Shape, Type};
use api::{Builder, Device, IoTensor, SerializedEngine};

use crate::network::vector;
use crate::{Array, Text, boxed, free, guarded, invalid, lend, logging, to_shape, to_type};

/// How a tensor lies in device memory: an nvinfer1::TensorFormat, of which 0 is row-major and has the axis -1.
#[repr(C)]
struct Format {
    number: i32,
    channel_axis: i32,
    vector_size: i32,
}

fn tensor_at(serialized: &SerializedEngine, index: usize) -> api::Result<&IoTensor> {
    let tensor = serialized.inputs().iter().chain(serialized.outputs()).nth(index);
    tensor.ok_or_else(|| invalid(format!("there is no tensor {index}")))
}

#[unsafe(no_mangle)]
extern "C" fn tk_serialized_from_bytes(data: Array<u8>, size: usize) -> Option<Box<SerializedEngine>> {
    guarded(|| boxed(SerializedEngine::from_bytes(tk_ir::memory::copied(data.get(size)?)?)?))
}

/// Keeps a private copy of the file, which may then be changed or removed.
#[unsafe(no_mangle)]
extern "C" fn tk_serialized_open(path: Text) -> Option<Box<SerializedEngine>> {
    guarded(|| boxed(SerializedEngine::open(path.get()?)?))
}

#[unsafe(no_mangle)]
extern "C" fn tk_serialized_free(serialized: Option<Box<SerializedEngine>>) {
    guarded(|| free(serialized))
}

#[unsafe(no_mangle)]
extern "C" fn tk_serialized_save(serialized: &SerializedEngine, path: Text) -> bool {
    guarded(|| serialized.save(path.get()?).map(|()| true))
}

/// The bytes last as long as the object.
#[unsafe(no_mangle)]
extern "C" fn tk_serialized_bytes(serialized: &SerializedEngine, size: &mut usize) -> *const c_void {
    guarded(|| {
        *size = serialized.as_bytes().len();
        Ok(serialized.as_bytes().as_ptr().cast())
    })
}

#[unsafe(no_mangle)]
extern "C" fn tk_serialized_name(serialized: &SerializedEngine) -> *const c_char {
    guarded(|| Ok(lend(&serialized.provenance().name)))
}

/// `what` is inputs, outputs, profiles or implicit_batch.
#[unsafe(no_mangle)]
extern "C" fn tk_serialized_count(serialized: &SerializedEngine, what: Text) -> i64 {
    guarded(|| {
        Ok(match what.get()? {
            "inputs" => serialized.inputs().len(),
            "outputs" => serialized.outputs().len(),
            "profiles" => serialized.options().profiles.len(),
            "implicit_batch" => serialized.provenance().implicit_batch as usize,
            other => return Err(invalid(format!("there is no count named {other:?}"))),
        } as i64)
    })
}

/// The name and type of an input, or after them an output.
#[unsafe(no_mangle)]
extern "C" fn tk_serialized_tensor(serialized: &SerializedEngine, index: usize, ty: &mut Type) -> *const c_char {
    guarded(|| {
        let tensor = tensor_at(serialized, index)?;
        *ty = to_type(tensor)?;
        Ok(lend(&tensor.name))
    })
}

#[unsafe(no_mangle)]
extern "C" fn tk_serialized_format(serialized: &SerializedEngine, index: usize, tensor_format: &mut Format) -> bool {
    guarded(|| {
        let IoTensor { format, shape, .. } = tensor_at(serialized, index)?;
        let axis = format.channel_axis(shape.len()).map_or(-1, |axis| axis as i32);
        *tensor_format =
            Format { number: *format as i32, channel_axis: axis, vector_size: format.vector_size() as i32 };
        Ok(true)
    })
}

/// The name of a weight that can be replaced, or NULL past the end.
#[unsafe(no_mangle)]
extern "C" fn tk_serialized_weight(serialized: &SerializedEngine, index: usize) -> *const c_char {
    guarded(|| {
        let mut names = serialized.weights().map(|weight| weight.0).filter(|name| !name.is_empty());
        Ok(names.nth(index).map_or(std::ptr::null(), lend))
    })
}

/// A copy of the engine with these weights replaced. Nothing is tuned again.
#[unsafe(no_mangle)]
extern "C" fn tk_refit(
    device: &Device,
    serialized: &SerializedEngine,
    weights: Array<ForeignField>,
    count: usize,
) -> Option<Box<SerializedEngine>> {
    guarded(|| {
        let named = |field: &ForeignField| {
            Ok((Text(field.name).get()?.into(), vector(field.dtype, Array(field.data.cast()), field.count)?))
        };
        let weights = weights.get(count)?.iter().map(named).collect::<api::Result<_>>()?;
        boxed(Builder::new(device, logging(None)).refit_weights(serialized, &weights)?)
    })
}

/// Writes three shapes: the smallest, the tuned and the largest, which has -1 on an axis that takes any size.
#[unsafe(no_mangle)]
extern "C" fn tk_serialized_profile(
    serialized: &SerializedEngine,
    profile: usize,
    input: usize,
    shapes: *mut Shape,
) -> bool {
    guarded(|| {
        let range =
            serialized.profile(profile)?.get(input).ok_or_else(|| invalid("only inputs have profile shapes"))?;
        let max: Vec<_> = range.max.iter().map(|&size| (size != api::UNBOUNDED).then_some(size)).collect();
        let all = [to_shape(&range.min)?, to_shape(&range.opt)?, to_shape(&max)?];
        // SAFETY: the header requires room for three.
        unsafe { shapes.cast::<[Shape; 3]>().write(all) };
        Ok(true)
    })
}
