//! Files as they come: tensors of every type, external data, and things that are not models.

use std::path::Path;

use tk_import::{Axis, Network, read_tensor, write_tensor};
use tk_ir::{Code, DType, Tensor};

fn field(tag: u8, payload: impl AsRef<[u8]>) -> Vec<u8> {
    let mut bytes = vec![tag << 3 | 2];
    let payload = payload.as_ref();
    prost::encode_length_delimiter(payload.len(), &mut bytes).unwrap();
    [&bytes, payload].concat()
}

#[test]
fn tensors_of_every_type_come_back() {
    for dtype in (0..64).filter_map(DType::from_number) {
        let bytes: Vec<u8> = (0..5 * dtype.size()).map(|at| at as u8 % 2).collect();
        let tensor = Tensor::from_bytes(dtype, [5, 1], bytes).unwrap();
        assert_eq!(read_tensor(write_tensor("t", &tensor).into()).unwrap(), ("t".into(), tensor));
    }
    let nibbles = Tensor::from_bytes(DType::Coded(Code::U4), [3], vec![1, 2, 15]).unwrap();
    assert!(write_tensor("", &nibbles).ends_with(&[0x21, 0x0f]));
}

/// A model whose weight `w`, of two bytes, lies at offset 1 of another file.
fn external(location: &str, model: Option<&Path>) -> Result<Vec<i64>, String> {
    let entry = |key: &str, value: &str| field(13, [field(1, key), field(2, value)].concat());
    let weight = [vec![8, 2, 16, 2, 112, 1], field(8, "w"), entry("location", location), entry("offset", "1")].concat();
    let network = Network::from_onnx(field(7, field(5, weight)).into(), model);
    network.map(|network| network.weights["w"].to_i64()).map_err(|why| why.to_string())
}

#[test]
fn external_data_comes_from_the_models_folder_alone() {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("model");
    let outside = root.path().join("outside.bin");
    std::fs::create_dir(&folder).unwrap();
    for (path, bytes) in
        [(folder.join("data.bin"), &[7, 8, 9][..]), (folder.join("short.bin"), &[7, 8]), (outside.clone(), &[1, 2, 3])]
    {
        std::fs::write(path, bytes).unwrap();
    }
    let beside = |location: &str| external(location, Some(&folder.join("model.onnx")));
    assert_eq!(beside("./data.bin"), Ok(vec![8, 9]));
    assert!(beside("short.bin").unwrap_err().contains("is cut short"));
    assert!(beside("missing.bin").unwrap_err().contains("missing.bin"));
    assert!(beside("../outside.bin").unwrap_err().contains("outside the model's folder"));
    assert!(beside(outside.to_str().unwrap()).unwrap_err().contains("outside the model's folder"));
    assert!(external("data.bin", None).unwrap_err().contains("give the model's path"));
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(&outside, folder.join("link.bin")).unwrap();
        assert!(beside("link.bin").unwrap_err().contains("a link that leaves"));
    }
}

#[test]
fn unknown_sizes_and_weights_listed_as_inputs_are_understood() {
    let dims = [[&[8][..], &[0xff; 9], &[1]].concat(), field(2, "?"), Vec::new(), field(2, "n"), vec![8, 3]]
        .map(|dim| field(1, dim));
    let input = |name: &str| {
        field(11, [field(1, name), field(2, field(1, [vec![8, 1], field(2, dims.concat())].concat()))].concat())
    };
    let graph = [input("x"), input("w"), field(5, write_tensor("w", &Tensor::scalar(1f32)))].concat();
    let inputs = Network::from_onnx(field(7, graph).into(), None).unwrap().inputs;
    let dynamic = |name: &str| Axis::Dynamic(name.into());
    assert_eq!(inputs.len(), 1);
    assert_eq!(inputs[0].shape, Some(vec![dynamic(""), dynamic(""), dynamic(""), dynamic("n"), Axis::Fixed(3)]));
}

#[test]
fn other_files_are_told_apart() {
    let refusal = |bytes: &'static [u8]| Network::from_onnx(bytes.into(), None).unwrap_err().to_string();
    assert_eq!(refusal(b""), "the model is empty");
    assert!(refusal(b"version https://git-lfs.github.com/spec/v1\n").contains("git lfs pull"));
    assert!(refusal(b"<!DOCTYPE html>").starts_with("not an ONNX model"));
}

#[test]
fn too_many_nodes_are_refused_before_they_are_read() {
    let refusal = Network::from_onnx(field(7, field(1, "").repeat(2_000_001)).into(), None).unwrap_err();
    assert_eq!(refusal.to_string(), "unsupported: more than 2000000 nodes");
}
