//! Tensors in ONNX's .pb files and NumPy's .npy and .npz files.

use std::io::{Cursor, Read, Write};
use std::path::{Path, PathBuf};

use npyz::{Endianness, NpyHeader, Order};
use tensorkiln::{DType, Error, IoTensor, Result, Tensor};
use tk_ir::ensure;

use crate::files::{self, Files};

/// A tensor and the name that it was stored under, which may be empty.
pub type Named = (String, Tensor);

const NUMPY_TYPES: [(&str, DType); 12] = [
    ("b1", DType::Bool),
    ("i1", DType::I8),
    ("i2", DType::I16),
    ("i4", DType::I32),
    ("i8", DType::I64),
    ("u1", DType::U8),
    ("u2", DType::U16),
    ("u4", DType::U32),
    ("u8", DType::U64),
    ("f2", DType::F16),
    ("f4", DType::F32),
    ("f8", DType::F64),
];

pub fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}

pub fn is_tensor_file(path: &Path) -> bool {
    ["pb", "npy", "npz"].iter().any(|extension| has_extension(path, extension))
}

fn invalid(error: impl std::fmt::Display) -> Error {
    Error::Invalid(error.to_string())
}

fn decode_npy(mut bytes: &[u8]) -> Result<Tensor> {
    let header =
        NpyHeader::from_reader(&mut bytes).map_err(|why| invalid(format!("it is not a NumPy array: {why}")))?;
    let refusal = || invalid(format!("its type {} is not a plain number type", header.dtype().descr()));
    let npyz::DType::Plain(code) = header.dtype() else { return Err(refusal()) };
    let dtype = NUMPY_TYPES.iter().find(|entry| entry.0 == &code.to_string()[1..]).ok_or_else(refusal)?.1;
    let mut data = bytes.to_vec();
    if code.endianness() == Endianness::Big {
        data.chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
    }
    let shape: Vec<usize> = header.shape().iter().map(|&size| size as usize).collect();
    let tensor = Tensor::from_bytes(dtype, shape.clone(), data)?;
    if header.order() == Order::C {
        return Ok(tensor);
    }
    let column_major = |mut position: usize| {
        let offset = shape.iter().rev().fold(0, |offset, &size| {
            let index = position % size;
            position /= size;
            offset * size + index
        });
        &tensor.bytes()[offset * dtype.size()..][..dtype.size()]
    };
    Ok(Tensor::from_bytes(dtype, shape.clone(), (0..tensor.len()).flat_map(column_major).copied().collect::<Vec<_>>())?)
}

/// NumPy has no BF16, so that is widened to FP32.
fn encode_npy(tensor: &Tensor) -> Vec<u8> {
    let Some((code, _)) = NUMPY_TYPES.iter().find(|entry| entry.1 == tensor.dtype()) else {
        return encode_npy(&Tensor::new(tensor.shape(), tensor.to_f32()));
    };
    let shape: String = tensor.shape().iter().map(|size| format!("{size},")).collect();
    let header = format!("{{'descr': '<{code}', 'fortran_order': False, 'shape': ({shape})}}");
    let length = (header.len() + 11).next_multiple_of(64) - 10;
    let header = format!("{header:<0$}\n", length - 1);
    [b"\x93NUMPY\x01\x00", &(length as u16).to_le_bytes()[..], header.as_bytes(), tensor.bytes()].concat()
}

fn decode_npz(bytes: Vec<u8>) -> Result<Vec<Named>> {
    let mut archive = zip::ZipArchive::new(Cursor::new(bytes)).map_err(invalid)?;
    let count = archive.len();
    let one = |position| {
        let mut entry = archive.by_index(position).map_err(invalid)?;
        let mut bytes = Vec::new();
        entry.read_to_end(&mut bytes).map_err(invalid)?;
        let name = String::from_utf8_lossy(entry.name_raw());
        let tensor = decode_npy(&bytes).map_err(|why| invalid(format!("{name}: {why}")))?;
        Ok((name.strip_suffix(".npy").unwrap_or(&name).to_owned(), tensor))
    };
    (0..count).map(one).collect()
}

pub fn read(path: &Path) -> Result<Vec<Named>> {
    let bytes = std::fs::read(path).map_err(Error::file("read", path))?;
    let tensors = if has_extension(path, "npz") {
        decode_npz(bytes)
    } else if has_extension(path, "npy") {
        decode_npy(&bytes).map(|tensor| vec![(String::new(), tensor)])
    } else if has_extension(path, "pb") {
        tk_import::read_tensor(bytes.into()).map(|named| vec![named]).map_err(Error::from)
    } else {
        Err(invalid("tensors come from .npy, .npz and .pb files"))
    };
    tensors.map_err(|error| match error {
        Error::Unsupported(why) => Error::Unsupported(format!("{}: {why}", path.display())),
        other => invalid(format!("cannot read {}: {other}", path.display())),
    })
}

pub fn read_one(path: &Path) -> Result<Named> {
    let mut tensors = read(path)?;
    ensure!(tensors.len() == 1, "{} holds {} tensors, where one is needed", path.display(), tensors.len());
    Ok(tensors.remove(0))
}

/// The tensor files of a folder, in order, less hidden ones such as macOS leaves.
pub fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = std::fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = entries.map_err(Error::file("read", folder))?;
    files.retain(|file| is_tensor_file(file) && !stem(file).starts_with('.'));
    files.sort();
    Ok(files)
}

pub fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

/// An .npz archive by name, one .npy file, or a folder of `output_K` files with this extension.
pub fn write(files: &Files, path: &Path, extension: &str, outputs: &[IoTensor], tensors: &[Tensor]) -> Result<()> {
    let write_file =
        |path: &Path, bytes: Vec<u8>| files.will_write(path, "outputs").and_then(|()| files::write_file(path, bytes));
    if has_extension(path, "npz") {
        let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
        let options = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
        for (output, tensor) in outputs.iter().zip(tensors) {
            let large = tensor.bytes().len() >= 1 << 30;
            archive.start_file(format!("{}.npy", output.name), options.large_file(large)).map_err(invalid)?;
            archive.write_all(&encode_npy(tensor)).map_err(invalid)?;
        }
        return write_file(path, archive.finish().map_err(invalid)?.into_inner());
    } else if has_extension(path, "npy") {
        ensure!(
            tensors.len() == 1,
            "{} outputs do not fit one .npy file; name an .npz file or a folder",
            tensors.len()
        );
        return write_file(path, encode_npy(&tensors[0]));
    }
    let member = |position: usize| path.join(format!("output_{position}.{extension}"));
    (0..outputs.len()).try_for_each(|position| files.will_write(&member(position), "outputs"))?;
    std::fs::create_dir_all(path).map_err(Error::file("create", path))?;
    for (position, (output, tensor)) in outputs.iter().zip(tensors).enumerate() {
        let bytes = if extension == "pb" { tk_import::write_tensor(&output.name, tensor) } else { encode_npy(tensor) };
        write_file(&member(position), bytes)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn column_major_big_endian_arrays_are_put_in_order() {
        let header = "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }\n";
        let data = [1i16, 4, 2, 5, 3, 6].map(i16::to_be_bytes).concat();
        let file = [b"\x93NUMPY\x01\x00", &[header.len() as u8, 0][..], header.as_bytes(), &data].concat();
        assert_eq!(decode_npy(&file).unwrap(), Tensor::new([2, 3], vec![1i16, 2, 3, 4, 5, 6]));
    }

    #[test]
    fn scalars_and_empty_arrays_survive_the_round_trip() {
        for tensor in [Tensor::scalar(2.5f32), Tensor::new([0, 3], Vec::<i64>::new()), Tensor::new([2], vec![7u8, 9])] {
            assert_eq!(decode_npy(&encode_npy(&tensor)).unwrap(), tensor);
        }
    }
}
