use std::ffi::{c_char, c_void};

use api::plugin::foreign::{Shape, c_text};
use api::{Address, Context, Device, Engine, RunOptions, Runtime, SerializedEngine, StreamHandle};

use crate::{Logger, Text, boxed, export, free, invalid, lend, logging, real_sizes, to_shape};

#[repr(C)]
#[derive(Clone, Copy)]
struct Callbacks {
    user: *mut c_void,
    allocate: Option<extern "C" fn(*mut c_void, usize, &Shape, usize) -> usize>,
    layer_time: Option<extern "C" fn(*mut c_void, *const c_char, f32)>,
}

export! {
    fn tk_engine_load(device: &Device, serialized: &SerializedEngine, replan: bool, logger: Option<&Logger>) -> Option<Box<Engine>> {
        boxed(Runtime::new(device, logging(logger)).allow_replan(replan).deserialize(serialized)?)
    }

    fn tk_engine_free(engine: Option<Box<Engine>>) -> () {
        free(engine)
    }

    fn tk_engine_activation_bytes(engine: &Engine, profile: usize) -> i64 {
        Ok(engine.activation_bytes(profile)? as i64)
    }

    fn tk_context_create(engine: &Engine, profile: usize) -> Option<Box<Context>> {
        boxed(engine.create_context(profile)?)
    }

    fn tk_context_free(context: Option<Box<Context>>) -> () {
        free(context)
    }

    fn tk_context_set_input_shape(context: &mut Context, name: Text, shape: &Shape) -> bool {
        context.set_input_shape(name.get()?, &real_sizes(shape)?).map(|()| true)
    }

    fn tk_context_tensor_shape(context: &mut Context, name: Text, shape: &mut Shape) -> bool {
        *shape = to_shape(&context.tensor_shape(name.get()?)?)?;
        Ok(true)
    }

    fn tk_context_tensor_strides(context: &mut Context, name: Text, strides: &mut Shape) -> bool {
        *strides = to_shape(&context.tensor_strides(name.get()?)?)?;
        Ok(true)
    }

    fn tk_context_max_output_bytes(context: &mut Context, name: Text) -> i64 {
        let bytes = context.max_output_bytes(name.get()?)?;
        Ok(bytes.ok_or_else(|| invalid("the output's size has no bound; give it an allocator"))? as i64)
    }

    fn tk_context_activation_bytes(context: &mut Context) -> i64 {
        Ok(context.activation_bytes()? as i64)
    }

    fn tk_context_set_address(context: &mut Context, name: Text, address: usize) -> bool {
        context.set_tensor_address(name.get()?, address as Address).map(|()| true)
    }

    fn tk_context_layer(context: &mut Context, index: i64) -> *const c_char {
        let layers: Vec<_> = context.layers()?.iter().map(api::Layer::to_json).collect();
        let chosen = if index < 0 { Some(layers.into()) } else { layers.into_iter().nth(index as usize) };
        Ok(lend(&chosen.ok_or_else(|| invalid(format!("there is no layer {index}")))?.to_string()))
    }

    fn tk_context_layer_count(context: &mut Context) -> i64 {
        Ok(context.layers()?.len() as i64)
    }

    fn tk_context_enqueue(context: &mut Context, stream: usize, callbacks: Option<&Callbacks>) -> bool {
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
        unsafe { context.enqueue_with(StreamHandle(stream), options) }?;
        if let Some(report) = layer_time {
            context.layers()?.iter().zip(times).for_each(|(layer, ms)| report(user, c_text(&layer.name).as_ptr(), ms));
        }
        Ok(true)
    }
}
