//! `TensorProto` in all its encodings.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;
use prost::Message;
use tk_ir::{DType, Result, Symbol, Tensor, ensure, memory};

use super::proto;
use crate::limits::MOST_SPARSE_BYTES;

const EXTERNAL: i32 = 1;
// The tags of the typed fields.
const FLOAT_DATA: u32 = 4;
const INT32_DATA: u32 = 5;
const INT64_DATA: u32 = 7;
const DOUBLE_DATA: u32 = 10;
const UINT64_DATA: u32 = 11;

/// The model's folder, which holds its external weights.
pub struct Folder {
    pub path: PathBuf,
    pub files_read: RefCell<BTreeSet<PathBuf>>,
}

/// Reads a serialized `TensorProto`, as in ONNX's `.pb` test files, and returns it with its name.
pub fn read_tensor(bytes: Bytes) -> Result<(String, Tensor)> {
    let proto = proto::Tensor::decode(bytes).map_err(|why| invalid!("not an ONNX tensor: {why}"))?;
    Ok((proto.name.clone(), dense(proto, None)?))
}

/// Serializes a tensor as a `TensorProto`.
pub fn write_tensor(name: &str, tensor: &Tensor) -> Vec<u8> {
    let data = match tensor.dtype() {
        DType::Coded(code) => pack(tensor.bytes(), code.bits()).into(),
        _ => tensor.bytes().clone(),
    };
    let dims = tensor.shape().iter().map(|&size| size as i64).collect();
    let data_type = tensor.dtype().number();
    proto::Tensor { name: name.into(), dims, data_type, raw_data: Some(data), ..Default::default() }.encode_to_vec()
}

pub fn element_type(number: i64) -> Result<DType> {
    i32::try_from(number).ok().and_then(DType::from_number).ok_or_else(|| match number {
        ..=0 => invalid!("the element type is not given"),
        8 => unsupported!("tensors of strings"),
        14 | 15 => unsupported!("tensors of complex numbers"),
        _ => unsupported!("element type {number}"),
    })
}

pub fn shape_of(dims: &[i64]) -> Result<Vec<usize>> {
    let span = dims.iter().try_fold(1i64, |span, &size| span.checked_mul(size.max(1)).filter(|_| size >= 0));
    ensure!(span.is_some_and(|span| span <= Symbol::UNBOUNDED), "{dims:?} is not a possible shape");
    Ok(dims.iter().map(|&size| size as usize).collect())
}

pub fn dense(proto: proto::Tensor, folder: Option<&Folder>) -> Result<Tensor> {
    let dtype = element_type(proto.data_type.into())?;
    let shape = shape_of(&proto.dims)?;
    let typed = proto.typed_data.unwrap_or_default();
    let raw = match proto.data_location {
        EXTERNAL => Some(external(&proto.external_data, folder, dtype, &shape)?),
        _ => proto.raw_data.filter(|data| !data.is_empty()),
    };
    // Of the formats under 8 bits, only the 6-bit ones are not packed in the typed field.
    let packed = raw.is_some() || bits(dtype) != 6;
    let data = match (raw, dtype) {
        (Some(raw), _) => raw,
        (None, DType::F32) => typed.fixed(FLOAT_DATA)?,
        (None, DType::F64) => typed.fixed(DOUBLE_DATA)?,
        (None, DType::I64) => typed.varints(INT64_DATA, dtype.size())?,
        (None, DType::U32 | DType::U64) => typed.varints(UINT64_DATA, dtype.size())?,
        (None, _) => typed.varints(INT32_DATA, dtype.size())?,
    };
    let data = match dtype {
        DType::Coded(code) if packed && code.bits() < 8 => {
            ensure!(data.len() == stored_bytes(dtype, &shape), "{} bytes do not make {dtype}{shape:?}", data.len());
            unpack_codes(&data, code.bits(), shape.iter().product())?.into()
        }
        DType::Bool => memory::collect(data.len(), data.iter().map(|&byte| u8::from(byte != 0)))?.into(),
        _ => data,
    };
    Tensor::from_bytes(dtype, shape, data)
}

pub fn sparse(proto: proto::SparseTensor, folder: Option<&Folder>) -> Result<Tensor> {
    let values = dense(proto.values.unwrap_or_default(), folder)?;
    let indices = dense(proto.indices.unwrap_or_default(), folder)?;
    let shape = shape_of(&proto.dims)?;
    let size = values.dtype().size();
    let count = shape.iter().product::<usize>();
    if count * size > MOST_SPARSE_BYTES {
        return Err(unsupported!("a sparse tensor of more than {MOST_SPARSE_BYTES} bytes when dense"));
    }
    let axes = if indices.shape().len() == 2 { shape.clone() } else { vec![count] };
    ensure!(indices.len() == values.len() * axes.len(), "the sparse indices do not match the values");
    let mut data = memory::zeroed::<u8>(count * size)?;
    let indices = memory::converted(&indices, Tensor::to_i64)?;
    for (position, value) in indices.chunks(axes.len().max(1)).zip(values.bytes().chunks(size)) {
        let inside = position.iter().zip(&axes).all(|(&at, &size)| (0..size as i64).contains(&at));
        ensure!(inside, "the sparse index {position:?} is outside {shape:?}");
        let offset = position.iter().zip(&axes).fold(0, |offset, (&at, size)| offset * size + at as usize);
        data[offset * size..][..size].copy_from_slice(value);
    }
    Tensor::from_bytes(values.dtype(), shape, data)
}

fn bits(dtype: DType) -> usize {
    if let DType::Coded(code) = dtype { code.bits() } else { 8 * dtype.size() }
}

fn stored_bytes(dtype: DType, shape: &[usize]) -> usize {
    (shape.iter().product::<usize>() * bits(dtype)).div_ceil(8)
}

fn pack(codes: &[u8], bits: usize) -> Vec<u8> {
    let mut bytes = vec![0; (codes.len() * bits).div_ceil(8)];
    for (start, &code) in (0..).step_by(bits).zip(codes) {
        let parts = ((u16::from(code) & ((1 << bits) - 1)) << (start % 8)).to_le_bytes();
        bytes[start / 8..].iter_mut().zip(parts).for_each(|(byte, part)| *byte |= part);
    }
    bytes
}

/// One byte for each of `count` codes of fewer than 8 bits.
pub fn unpack_codes(bytes: &[u8], bits: usize, count: usize) -> Result<Vec<u8>> {
    let code = |start: usize| {
        let pair = u16::from_le_bytes([bytes[start / 8], bytes.get(start / 8 + 1).copied().unwrap_or(0)]);
        ((pair >> (start % 8)) & ((1 << bits) - 1)) as u8
    };
    memory::collect(count, (0..count).map(|position| code(position * bits)))
}

fn external(entries: &[proto::Entry], folder: Option<&Folder>, dtype: DType, shape: &[usize]) -> Result<Bytes> {
    let entry = |key: &str| entries.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str());
    let number = |key: &str, default: u64| match entry(key) {
        Some(text) => text.parse().map_err(|_| invalid!("its {key} {text:?} is not a number")),
        None => Ok(default),
    };
    let location = Path::new(entry("location").unwrap_or_default());
    let needed = stored_bytes(dtype, shape) as u64;
    let offset = number("offset", 0)?;
    let length = number("length", needed)?;
    ensure!(length == needed, "{length} bytes of data do not make a {dtype}{shape:?} tensor");
    let Some(folder) = folder else {
        return Err(invalid!("its data is in the file {location:?}; give the model's path to find it"));
    };
    let path = folder.path.join(location);
    let unreadable = |why: std::io::Error| invalid!("cannot read its data from {path:?}: {why}");
    let relative = location.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    ensure!(relative, "its data file {location:?} is outside the model's folder");
    let real = path.canonicalize().map_err(unreadable)?;
    let inside = real.starts_with(folder.path.canonicalize().map_err(unreadable)?);
    ensure!(inside, "its data file {path:?} is a link that leaves the model's folder; copy the file there");
    ensure!(real.is_file(), "its data file {path:?} is not a plain file");
    let file = File::open(&real).map_err(unreadable)?;
    folder.files_read.borrow_mut().insert(real);
    let available = file.metadata().map_err(unreadable)?.len();
    ensure!(offset.saturating_add(length) <= available, "its data file {path:?} is cut short at {available} bytes");
    memory::read(&file, offset, length as usize).map_err(|why| match why.kind() {
        ErrorKind::OutOfMemory => tk_ir::Error::OutOfMemory(length as usize),
        _ => unreadable(why),
    })
}
