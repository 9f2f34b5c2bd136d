//! The same bytes as a timing cache, an entry of the cache folder, each backend's plan and a calibration cache.
#![no_main]

use std::sync::LazyLock;

use tensorkiln_fuzz::resealed;
use tk_cpu::CpuBackend;
use tk_cuda::CudaBackend;
use tk_engine::{Backend, CacheEntry, EngineFile, decode_timings, encode_timings};
use tk_passes::quantize::{Calibration, read_cache, write_cache};

static ENGINE: LazyLock<EngineFile> = LazyLock::new(|| {
    EngineFile::decode(&include_bytes!("../../crates/tensorkiln/tests/engines/version-1.engine").to_vec().into())
        .unwrap()
        .0
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = decode_timings(bytes);
    if let Ok(timings) = decode_timings(&resealed(bytes)) {
        assert_eq!(decode_timings(&encode_timings(&timings)), Ok(timings));
    }
    if let Ok(Ok(ranges)) = str::from_utf8(bytes).map(read_cache) {
        write_cache(&ranges, Calibration::MinMax);
    }
    let entry = CacheEntry(tk_engine::cache_dir().unwrap().join("fuzzed"));
    std::fs::write(&entry.0, bytes).unwrap();
    assert!(entry.read().is_none_or(|contents| bytes.ends_with(&contents)));
    let _ = CudaBackend::for_target("sm_90").unwrap().describe(&ENGINE.graph, &ENGINE.options, bytes, 0);
    if bytes.starts_with(b"cpu") {
        let _ = CpuBackend::new(Some(1)).describe(&ENGINE.graph, &ENGINE.options, bytes, 0);
    }
});
