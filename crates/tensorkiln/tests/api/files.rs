use std::collections::BTreeMap;

use super::*;

/// Built from the example classifier by the first release of each format version. They must load for good.
const OLD_ENGINES: [&[u8]; 1] = [include_bytes!("../engines/version-1.engine")];

#[test]
fn engines_of_every_format_version_still_run() {
    for bytes in OLD_ENGINES {
        let Kit { builder, runtime, .. } = kit();
        let old = SerializedEngine::from_bytes(bytes.to_vec()).unwrap();
        assert_eq!(old.provenance().metadata["format"], "kept as a test");
        let renewed = builder.retarget(&old, &[], &mut TimingCache::default()).unwrap();
        let got =
            runtime.allow_replan(false).deserialize(&renewed).unwrap().create_context(0).unwrap().run(&[images(3)]);
        assert!(compare(&got.unwrap()[0], &classifier().interpret(&[images(3)]).unwrap()[0]).is_within(1e-5));
    }
}

#[test]
fn timing_caches_of_every_format_version_open_whole() {
    let old = TimingCache::from_bytes(include_bytes!("../engines/version-1.timings")).unwrap();
    assert_eq!(old.len(), 7);
    let winner = b"1.808 us Rows team=32 threads=128";
    assert!(old.to_bytes().windows(winner.len()).any(|bytes| bytes == winner));
}

#[test]
fn equal_builds_with_one_timing_cache_give_equal_bytes() {
    let mut cache = TimingCache::default();
    let mut build = || kit().builder.build_with_cache(&classifier(), &batches(&[(1, 4)]), &mut cache).unwrap();
    assert!(build().as_bytes() == build().as_bytes());
}

#[test]
fn an_engine_that_is_encoded_on_disk_has_the_same_bytes() {
    let (mut file, _) = tk_engine::EngineFile::decode(&OLD_ENGINES[0].into()).unwrap();
    file.plans[0].bytes = (0..(64 << 20) + 3).map(|at| (at % 251) as u8).collect();
    let (bytes, again, checksum) = file.encode_mapped().unwrap();
    assert!(bytes == file.encode().unwrap() && again == file);
    assert_eq!(tk_engine::EngineFile::decode(&bytes).unwrap().1, checksum);
}

#[test]
fn cut_and_bit_flipped_engines_are_refused() {
    let bytes = OLD_ENGINES[0];
    for position in (0..200).chain((200..bytes.len()).step_by(101)).chain([bytes.len() - 1]) {
        assert!(SerializedEngine::from_bytes(bytes[..position].to_vec()).is_err(), "cut at {position}");
        let mut flipped = bytes.to_vec();
        flipped[position] ^= 1 << (position % 8);
        assert!(SerializedEngine::from_bytes(flipped).is_err(), "flipped at {position}");
    }
}

#[test]
fn other_files_are_told_apart_in_plain_words() {
    let mut newer = OLD_ENGINES[0].to_vec();
    newer[8] = 99;
    for (bytes, cause) in [
        (newer, "format version 99"),
        (b"ftrt\0\0\0\0".to_vec(), "built by TensorRT"),
        (std::fs::read(MODEL).unwrap(), "looks like an ONNX model"),
        (OLD_ENGINES[0][..1000].to_vec(), "cut short: 1000 of"),
        (Vec::new(), "empty"),
    ] {
        let message = message(SerializedEngine::from_bytes(bytes));
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn a_damaged_timing_cache_is_rebuilt_and_a_foreign_one_is_kept() {
    let folder = tempfile::tempdir().unwrap();
    let log = kit().log;
    let path = folder.path().join("timings");
    std::fs::write(&path, &TimingCache::default().to_bytes()[..40]).unwrap();
    TimingCache::load(&path, &*log).unwrap().save(&path).unwrap();
    assert!(log.0.lock().unwrap()[0].contains("cut short"));
    assert!(TimingCache::from_bytes(&std::fs::read(&path).unwrap()).is_ok());

    std::fs::write(&path, "someone else's").unwrap();
    assert!(message(TimingCache::load(&path, &*log).unwrap().save(&path)).contains("left as it was"));
    assert_eq!(std::fs::read(&path).unwrap(), b"someone else's");
}

#[test]
fn refit_by_name_changes_that_weight_alone() {
    let Kit { builder, runtime, .. } = kit();
    let engine = builder.build(&classifier(), &batches(&[])).unwrap();
    let refit = |name: &str, weight| builder.refit_weights(&engine, &BTreeMap::from([(name.to_owned(), weight)]));
    let biased = refit("6.bias", Tensor::new([4], vec![0.0, 0.0, 1000.0, 0.0f64])).unwrap();
    let got =
        runtime.allow_replan(false).deserialize(&biased).unwrap().create_context(0).unwrap().run(&[images(1)]).unwrap();
    assert_eq!(got[0].to_f32(), [0.0, 0.0, 1.0, 0.0]);
    assert!(builder.refit(&biased, &classifier()).unwrap().as_bytes() == engine.as_bytes());
    assert!(message(refit("6.bias", Tensor::new([3], vec![0f32; 3]))).contains("the engine's is f32 4"));
    assert!(message(refit("bias", Tensor::scalar(0f32))).contains("no weight named \"bias\""));
}
