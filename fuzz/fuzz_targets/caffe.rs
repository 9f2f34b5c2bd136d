//! A deploy file, and after a zero byte its weights or a mean image.
#![no_main]

use tk_import::{Network, Settings, read_caffe_blob};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut parts = bytes.splitn(2, |&byte| byte == 0);
    let deploy = parts.next().unwrap_or_default();
    let weights = parts.next();
    let _ = read_caffe_blob(weights.unwrap_or_default().to_vec().into());
    if let Ok(network) = Network::from_caffe(deploy, weights.map(|weights| weights.to_vec().into())) {
        let _ = network.lower(&Settings::default());
    }
});
