//! Shape flags, one on each line, through the whole command as far as a built engine.
#![no_main]

const FLAGS: [&str; 7] = ["shapes", "minShapes", "optShapes", "maxShapes", "profile", "batch", "maxBatch"];
const MODEL: &str = concat!("--onnx=", env!("CARGO_MANIFEST_DIR"), "/shapes.onnx");

libfuzzer_sys::fuzz_target!(|text: &str| {
    // A wide space starts another flag, which might name a file to write.
    if text.contains(['\u{a0}', '\u{3000}']) {
        return;
    }
    let flag = |line: &str| {
        let mut rest = line.chars();
        Some(format!("--{}={}", FLAGS[rest.next()? as usize % FLAGS.len()], rest.as_str()))
    };
    let fixed = ["tensorkiln", MODEL, "--backend=cpu", "--cpuThreads=1", "--skipInference", "--heuristic"];
    let line = fixed.into_iter().map(String::from).chain(text.lines().filter_map(flag));
    tensorkiln_cli::main(line.map(Into::into).collect());
});
