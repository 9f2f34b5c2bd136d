//! A backend for Triton Inference Server. Triton does the protocols and the scheduling; this file is its entry points.

mod api;
mod config;
mod generation;
mod model;
mod request;
mod runner;
mod staging;

use std::sync::Arc;

use tensorkiln::{Error, Result};

use crate::foreign::{caught, slice};
use api::{Status, guarded};
use generation::Generator;
use model::{Model, Place};
use request::Request;
use runner::Runner;

enum Instance {
    Runner(Box<Runner>),
    Generator(Box<Generator>),
}

impl Instance {
    fn new(raw: &api::Instance, model: Arc<Model>) -> Result<Self> {
        Ok(if model.config.is_decoupled() {
            Self::Generator(Generator::new(&model.engine_at(Place::of(raw)?)?, &model.config)?.into())
        } else {
            Self::Runner(Runner::new(raw, model)?.into())
        })
    }
}

#[unsafe(no_mangle)]
extern "C" fn TRITONBACKEND_Initialize(backend: &api::Backend) -> Status {
    guarded(|| {
        let libraries = backend.setting("plugins")?.unwrap_or_default();
        // SAFETY: whoever started the server asked for these libraries' code to run.
        libraries
            .split(';')
            .filter(|path| !path.is_empty())
            .try_for_each(|path| unsafe { tensorkiln::plugin::load_library(path) })
    })
}

#[unsafe(no_mangle)]
extern "C" fn TRITONBACKEND_ModelInitialize(raw: &api::Model) -> Status {
    guarded(|| {
        let model = Arc::into_raw(Arc::new(Model::load(raw)?));
        // SAFETY: Triton only keeps the pointer.
        unsafe { api::TRITONBACKEND_ModelSetState(raw, model.cast_mut().cast()) }.check()
    })
}

#[unsafe(no_mangle)]
extern "C" fn TRITONBACKEND_ModelFinalize(raw: &api::Model) -> Status {
    guarded(|| {
        let model = raw.state()?.cast::<Model>();
        if !model.is_null() {
            // SAFETY: this is the count that `ModelInitialize` left with Triton.
            drop(unsafe { Arc::from_raw(model) });
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn TRITONBACKEND_ModelInstanceInitialize(raw: &api::Instance) -> Status {
    guarded(|| {
        let model = raw.model()?.ok_or_else(|| Error::Invalid("the instance has no model".into()))?.state()?;
        // SAFETY: instances are made only of a model that `ModelInitialize` loaded, and Triton only keeps the pointer.
        unsafe {
            Arc::increment_strong_count(model.cast::<Model>());
            let instance = Box::new(Instance::new(raw, Arc::from_raw(model.cast()))?);
            api::TRITONBACKEND_ModelInstanceSetState(raw, Box::into_raw(instance).cast()).check()
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn TRITONBACKEND_ModelInstanceFinalize(raw: &api::Instance) -> Status {
    guarded(|| {
        let instance = raw.state()?.cast::<Instance>();
        if !instance.is_null() {
            // SAFETY: this is the box that `ModelInstanceInitialize` left with Triton.
            drop(unsafe { Box::from_raw(instance) });
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn TRITONBACKEND_ModelInstanceExecute(
    raw: &api::Instance,
    requests: *const &api::Request,
    count: u32,
) -> Status {
    guarded(|| {
        // SAFETY: Triton calls an instance from one thread at a time, with an array of this length.
        let (instance, requests) = unsafe { (&mut *raw.state()?.cast::<Instance>(), slice(requests, count as usize)) };
        // From here on the requests are ours, and an error would make Triton release them a second time.
        let requests = requests.iter().map(|request| Request::new(request, raw)).collect();
        let _ = caught(|| {
            match instance {
                Instance::Runner(runner) => runner.execute(raw, requests),
                Instance::Generator(generator) => generator.execute(raw, requests),
            }
            Ok(())
        });
        Ok(())
    })
}
