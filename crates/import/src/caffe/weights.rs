//! The trained numbers in `.caffemodel` and `.binaryproto` files.

use std::collections::HashMap;

use bytes::Bytes;
use prost::Message;
use tk_ir::{DType, Result, Tensor};

#[derive(Clone, PartialEq, Message)]
struct Net {
    #[prost(message, repeated, tag = "2")]
    old_layers: Vec<OldLayer>,
    #[prost(message, repeated, tag = "100")]
    layers: Vec<Layer>,
}

#[derive(Clone, PartialEq, Message)]
struct OldLayer {
    #[prost(string, tag = "4")]
    name: String,
    #[prost(message, repeated, tag = "6")]
    blobs: Vec<Blob>,
}

#[derive(Clone, PartialEq, Message)]
struct Layer {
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
    #[prost(float, repeated, tag = "5")]
    data: Vec<f32>,
    #[prost(message, optional, tag = "7")]
    shape: Option<Shape>,
    #[prost(double, repeated, tag = "8")]
    double_data: Vec<f64>,
}

#[derive(Clone, PartialEq, Message)]
struct Shape {
    #[prost(int64, repeated, tag = "1")]
    dim: Vec<i64>,
}

impl Blob {
    fn values(self) -> Vec<f32> {
        if self.data.is_empty() { self.double_data.into_iter().map(|value| value as f32).collect() } else { self.data }
    }
}

/// Each layer's blobs, by its name.
pub fn read(bytes: Bytes) -> Result<HashMap<String, Vec<Tensor>>> {
    let net =
        Net::decode(bytes).map_err(|why| invalid!("the weights are not a Caffe model, or are cut short ({why})"))?;
    let old = net.old_layers.into_iter().map(|layer| (layer.name, layer.blobs));
    let layers =
        old.chain(net.layers.into_iter().map(|layer| (layer.name, layer.blobs))).filter(|layer| !layer.1.is_empty());
    let flat = |blobs: Vec<Blob>| {
        blobs.into_iter().map(Blob::values).map(|values| Tensor::new([values.len()], values)).collect()
    };
    Ok(layers.map(|(name, blobs)| (name, flat(blobs))).collect())
}

/// Reads a Caffe `BlobProto`, such as a mean image.
pub fn read_caffe_blob(bytes: Bytes) -> Result<Tensor> {
    let mut blob = Blob::decode(bytes).map_err(|why| invalid!("not a Caffe blob ({why})"))?;
    let old = [blob.num, blob.channels, blob.height, blob.width].map(i64::from);
    let shape = crate::onnx::shape_of(&blob.shape.take().map_or(old.into(), |shape| shape.dim))?;
    Tensor::from_bytes(DType::F32, shape, bytemuck::cast_slice(&blob.values()).to_vec())
}
