//! Loading and running engines.

use std::ffi::{c_char, c_void};

use api::plugin::foreign::{Shape, c_text};
use api::{Address, Context, Device, Engine, RunOptions, Runtime, SerializedEngine, StreamHandle};

use crate::{Logger, Text, boxed, free, guarded, invalid, lend, logging, real_sizes, to_shape};

/// Either may be NULL, and neither may use the context. `allocate` gives an output's address once its shape is
/// known, or NULL for the address that was set. With `layer_time`, the layers run one by one and the call waits.
#[repr(C)]
#[derive(Clone, Copy)]
struct Callbacks {
    user: *mut c_void,
    allocate: Option<extern "C" fn(user: *mut c_void, output: usize, shape: &Shape, bytes: usize) -> *mut c_void>,
    layer_time: Option<extern "C" fn(user: *mut c_void, layer: *const c_char, ms: f32)>,
}

/// With `replan`, an engine that has no plan for the device is planned again.
#[unsafe(no_mangle)]
extern "C" fn tk_engine_load(
    device: &Device,
    serialized: &SerializedEngine,
    replan: bool,
    logger: Option<&Logger>,
) -> Option<Box<Engine>> {
    guarded(|| boxed(Runtime::new(device, logging(logger)).allow_replan(replan).deserialize(serialized)?))
}

#[unsafe(no_mangle)]
extern "C" fn tk_engine_free(engine: Option<Box<Engine>>) {
    guarded(|| free(engine))
}

#[unsafe(no_mangle)]
extern "C" fn tk_engine_activation_bytes(engine: &Engine, profile: usize) -> i64 {
    guarded(|| Ok(engine.activation_bytes(profile)? as i64))
}

#[unsafe(no_mangle)]
extern "C" fn tk_context_create(engine: &Engine, profile: usize) -> Option<Box<Context>> {
    guarded(|| boxed(engine.create_context(profile)?))
}

#[unsafe(no_mangle)]
extern "C" fn tk_context_free(context: Option<Box<Context>>) {
    guarded(|| free(context))
}

#[unsafe(no_mangle)]
extern "C" fn tk_context_set_input_shape(context: &mut Context, name: Text, shape: &Shape) -> bool {
    guarded(|| context.set_input_shape(name.get()?, &real_sizes(shape)?).map(|()| true))
}

#[unsafe(no_mangle)]
extern "C" fn tk_context_tensor_shape(context: &mut Context, name: Text, shape: &mut Shape) -> bool {
    guarded(|| {
        *shape = to_shape(&context.tensor_shape(name.get()?)?)?;
        Ok(true)
    })
}

/// In the vectors of the tensor's format.
#[unsafe(no_mangle)]
extern "C" fn tk_context_tensor_strides(context: &mut Context, name: Text, strides: &mut Shape) -> bool {
    guarded(|| {
        *strides = to_shape(&context.tensor_strides(name.get()?)?)?;
        Ok(true)
    })
}

#[unsafe(no_mangle)]
extern "C" fn tk_context_max_output_bytes(context: &mut Context, name: Text) -> i64 {
    guarded(|| {
        let bytes = context.max_output_bytes(name.get()?)?;
        Ok(bytes.ok_or_else(|| invalid("the output's size has no bound; give it an allocator"))? as i64)
    })
}

#[unsafe(no_mangle)]
extern "C" fn tk_context_activation_bytes(context: &mut Context) -> i64 {
    guarded(|| Ok(context.activation_bytes()? as i64))
}

/// Device memory in the tensor's format; on a GPU, aligned to 16 bytes. An output may have an input's address, and then
/// replaces it.
#[unsafe(no_mangle)]
extern "C" fn tk_context_set_address(context: &mut Context, name: Text, address: *const c_void) -> bool {
    guarded(|| context.set_tensor_address(name.get()?, address as Address).map(|()| true))
}

/// Later runs keep their activations in this block of device memory, which contexts that never run at once may share.
/// It is aligned to 16 bytes, and as large as the engine's or the context's `activation_bytes`. NULL goes back to the
/// context's own memory.
#[unsafe(no_mangle)]
extern "C" fn tk_context_set_scratch(context: &mut Context, address: *mut c_void, bytes: usize) -> bool {
    let block = (!address.is_null()).then_some((address as Address, bytes));
    // SAFETY: the header passes the contract on to the caller.
    guarded(|| unsafe { context.set_scratch(block) }.map(|()| true))
}

/// Makes an output the value of an input in the next run. The context keeps it, and neither tensor takes an address.
/// It starts as zeros; setting the input's shape starts it over with that shape.
#[unsafe(no_mangle)]
extern "C" fn tk_context_add_state(context: &mut Context, output: Text, input: Text) -> bool {
    guarded(|| context.add_state(output.get()?, input.get()?).map(|()| true))
}

/// Makes the next run start from zeros in every state.
#[unsafe(no_mangle)]
extern "C" fn tk_context_reset_states(context: &mut Context) {
    guarded(|| {
        context.reset_states();
        Ok(())
    })
}

/// One fused layer as JSON, or for -1 a list of all.
#[unsafe(no_mangle)]
extern "C" fn tk_context_layer(context: &mut Context, index: i64) -> *const c_char {
    guarded(|| {
        let layers: Vec<_> = context.layers()?.iter().map(api::Layer::to_json).collect();
        let chosen = if index < 0 { Some(layers.into()) } else { layers.into_iter().nth(index as usize) };
        Ok(lend(&chosen.ok_or_else(|| invalid(format!("there is no layer {index}")))?.to_string()))
    })
}

#[unsafe(no_mangle)]
extern "C" fn tk_context_layer_count(context: &mut Context) -> i64 {
    guarded(|| Ok(context.layers()?.len() as i64))
}

/// Starts a run on a cudaStream_t. Until the stream has passed it, the tensors and the context stay alive, and the
/// context runs on no other stream. `callbacks` may be NULL.
#[unsafe(no_mangle)]
extern "C" fn tk_context_enqueue(context: &mut Context, stream: *mut c_void, callbacks: Option<&Callbacks>) -> bool {
    guarded(|| {
        let none = Callbacks { user: std::ptr::null_mut(), allocate: None, layer_time: None };
        let Callbacks { user, allocate, layer_time } = callbacks.copied().unwrap_or(none);
        let mut allocator = |output: usize, shape: &[usize], bytes: usize| {
            let Some(allocate) = allocate else { return Ok(None) };
            Ok(Some(allocate(user, output, &to_shape(shape)?, bytes) as Address).filter(|&address| address != 0))
        };
        let mut times = Vec::new();
        let mut options = RunOptions::default();
        options.allocator = Some(&mut allocator);
        options.layer_ms = layer_time.map(|_| &mut times);
        // SAFETY: the header passes the contract on to the caller.
        unsafe { context.enqueue_with(StreamHandle(stream as usize), options) }?;
        if let Some(report) = layer_time {
            context.layers()?.iter().zip(times).for_each(|(layer, ms)| report(user, c_text(&layer.name).as_ptr(), ms));
        }
        Ok(true)
    })
}
