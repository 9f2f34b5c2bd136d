//! Engine files, as they are and with a checksum that fits.
#![no_main]

use tensorkiln_fuzz::resealed;
use tk_engine::EngineFile;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = EngineFile::decode(&bytes.to_vec().into());
    let Ok((file, _)) = EngineFile::decode(&resealed(bytes).into()) else { return };
    for profile in &file.options.profiles {
        let _ = file.graph.check(&profile.symbols(&file.graph).1);
        let _ = file.graph.bind(&profile.inputs.iter().map(|range| &range.opt[..]).collect::<Vec<_>>());
    }
    EngineFile::decode(&file.encode().unwrap().into()).unwrap();
});
