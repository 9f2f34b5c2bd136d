//! Filling a network from a Caffe model.

use tk_ir::ensure;

use super::Network;
use crate::{Result, Tensor};

impl Network {
    /// Reads a deploy `.prototxt` and its `.caffemodel` into an empty network. With no weights they
    /// are made up, for timing. Tensors have their blobs' names and a dynamic batch axis, and the
    /// outputs are the blobs that nothing reads.
    pub fn parse_caffe(&mut self, deploy: &[u8], weights: Option<Vec<u8>>) -> Result<()> {
        ensure!(self.tensors.is_empty(), "a model is parsed into an empty network only");
        let weights = weights.map(bytes::Bytes::from);
        self.adopt(tk_import::Network::from_caffe(deploy, weights.clone())?);
        self.source = weights;
        self.is_caffe = true;
        Ok(())
    }
}

/// Reads a Caffe `.binaryproto`, such as a mean image.
pub fn read_caffe_blob(bytes: Vec<u8>) -> Result<Tensor> {
    Ok(tk_import::read_caffe_blob(bytes.into())?)
}
