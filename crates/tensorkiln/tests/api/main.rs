//! The public API, on the CPU backend.

mod files;
mod formats;
mod plugins;
mod running;

use std::sync::{Arc, Mutex};

use tensorkiln::*;
use tk_reference::compare::compare;

const MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/shapes/shapes.onnx");

/// Keeps the warnings.
#[derive(Default)]
struct Log(Mutex<Vec<String>>);

impl Logger for Log {
    fn log(&self, severity: Severity, message: &str) {
        if severity <= Severity::Warning {
            self.0.lock().unwrap().push(message.into());
        }
    }
}

struct Kit {
    builder: Builder,
    runtime: Runtime,
    log: Arc<Log>,
}

fn kit() -> Kit {
    let log = Arc::new(Log::default());
    let mut options = DeviceOptions::default();
    options.backend = Some(BackendKind::Cpu);
    let device = Device::open(&options, &*log).unwrap();
    Kit { builder: Builder::new(&device, log.clone()), runtime: Runtime::new(&device, log.clone()), log }
}

fn classifier() -> Network {
    Network::from_onnx_file(MODEL).unwrap()
}

/// A profile of the classifier for each range of batch sizes.
fn batches(ranges: &[(usize, usize)]) -> BuilderConfig {
    let mut config = BuilderConfig::default();
    for &(least, most) in ranges {
        let mut profile = OptimizationProfile::default();
        profile.set_shape("image", &[least, 1, 28, 28], &[least, 1, 28, 28], &[most, 1, 28, 28]).unwrap();
        config.profiles.push(profile);
    }
    config
}

fn images(batch: usize) -> Tensor {
    Tensor::new([batch, 1, 28, 28], (0..batch * 784).map(|i| (i as f32 * 0.37).sin()).collect())
}

fn message<T>(result: Result<T>) -> String {
    result.err().expect("it should have failed").to_string()
}
