//! The trained numbers in `.caffemodel` and `.binaryproto` files.

use std::collections::HashMap;

use bytes::Bytes;
use prost::Message;
use tk_ir::{DType, Result, Tensor};

use crate::numbers::Numbers;

// The tags of a blob's values.
const FLOATS: u32 = 5;
const DOUBLES: u32 = 8;

#[derive(Clone, PartialEq, Message)]
struct Net {
    #[prost(message, repeated, tag = "2")]
    old_layers: Vec<OldLayer>,
    #[prost(message, repeated, tag = "100")]
    layers: Vec<LayerParameter>,
}

#[derive(Clone, PartialEq, Message)]
struct OldLayer {
    #[prost(string, tag = "4")]
    name: String,
    #[prost(message, repeated, tag = "6")]
    blobs: Vec<Blob>,
}

#[derive(Clone, PartialEq, Message)]
struct LayerParameter {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, repeated, tag = "7")]
    blobs: Vec<Blob>,
}

#[derive(Clone, PartialEq, Message)]
struct Blob {
    #[prost(int32, tag = "1")]
    num: i32,
    #[prost(int32, tag = "2")]
    channels: i32,
    #[prost(int32, tag = "3")]
    height: i32,
    #[prost(int32, tag = "4")]
    width: i32,
    #[prost(oneof = "Numbers", tags = "5, 8")]
    data: Option<Numbers>,
    #[prost(message, optional, tag = "7")]
    shape: Option<Shape>,
}

#[derive(Clone, PartialEq, Message)]
struct Shape {
    #[prost(int64, repeated, tag = "1")]
    dim: Vec<i64>,
}

impl Blob {
    fn values(self) -> Result<Tensor> {
        let data = self.data.unwrap_or_default();
        let floats = data.fixed(FLOATS)?;
        let doubles = data.fixed(DOUBLES)?;
        let (dtype, bytes) = if floats.is_empty() { (DType::F64, doubles) } else { (DType::F32, floats) };
        tk_reference::cast(&Tensor::from_bytes(dtype, [bytes.len() / dtype.size()], bytes)?, DType::F32)
    }
}

/// Each layer's blobs, by its name.
pub fn read(bytes: Bytes) -> Result<HashMap<String, Vec<Tensor>>> {
    let net =
        Net::decode(bytes).map_err(|why| invalid!("the weights are not a Caffe model, or are cut short ({why})"))?;
    let old = net.old_layers.into_iter().map(|layer| (layer.name, layer.blobs));
    let layers =
        old.chain(net.layers.into_iter().map(|layer| (layer.name, layer.blobs))).filter(|layer| !layer.1.is_empty());
    layers.map(|(name, blobs)| Ok((name, blobs.into_iter().map(Blob::values).collect::<Result<_>>()?))).collect()
}

/// Reads a Caffe `BlobProto`, such as a mean image.
pub fn read_caffe_blob(bytes: Bytes) -> Result<Tensor> {
    let mut blob = Blob::decode(bytes).map_err(|why| invalid!("not a Caffe blob ({why})"))?;
    let old = [blob.num, blob.channels, blob.height, blob.width].map(i64::from);
    let shape = crate::onnx::shape_of(&blob.shape.take().map_or(old.into(), |shape| shape.dim))?;
    blob.values()?.reshaped(shape)
}
