//! Protobuf's repeated numbers, left in the file until they are needed. Prost would decode them into vectors that abort
//! when memory runs out.

use bytes::{Buf, BufMut, Bytes};
use prost::DecodeError;
use prost::encoding::{self, DecodeContext, WireType};
use tk_ir::{Result, memory};

/// The runs of some repeated fields, each with its tag and in the packed encoding. It poses as a `oneof` of the fields.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Numbers(Vec<(u32, Bytes)>);

impl Numbers {
    pub fn merge(
        field: &mut Option<Self>,
        tag: u32,
        wire_type: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        let mut word = 0;
        let mut run = Bytes::new();
        match wire_type {
            WireType::ThirtyTwoBit => {
                let mut half = 0;
                encoding::fixed32::merge(wire_type, &mut half, buffer, context)?;
                run = Bytes::copy_from_slice(&half.to_le_bytes());
            }
            WireType::SixtyFourBit => {
                encoding::fixed64::merge(wire_type, &mut word, buffer, context)?;
                run = Bytes::copy_from_slice(&word.to_le_bytes());
            }
            WireType::Varint => {
                let mut bytes = Vec::new();
                encoding::encode_varint(encoding::decode_varint(buffer)?, &mut bytes);
                run = bytes.into();
            }
            _ => encoding::bytes::merge(wire_type, &mut run, buffer, context)?,
        }
        field.get_or_insert_default().0.push((tag, run));
        Ok(())
    }

    pub fn encode(&self, buffer: &mut impl BufMut) {
        self.0.iter().for_each(|(tag, run)| encoding::bytes::encode(*tag, run, buffer));
    }

    pub fn encoded_len(&self) -> usize {
        self.0.iter().map(|(tag, run)| encoding::bytes::encoded_len(*tag, run)).sum()
    }

    fn runs(&self, tag: u32) -> impl Iterator<Item = &Bytes> {
        self.0.iter().filter(move |run| run.0 == tag).map(|run| &run.1)
    }

    /// The little-endian bytes of a field of floats or doubles.
    pub fn fixed(&self, tag: u32) -> Result<Bytes> {
        if let [(only, run)] = &self.0[..]
            && *only == tag
        {
            return Ok(run.clone());
        }
        Ok(memory::collect(self.runs(tag).map(Bytes::len).sum(), self.runs(tag).flatten().copied())?.into())
    }

    /// The low `size` bytes of each integer of a field.
    pub fn varints(&self, tag: u32, size: usize) -> Result<Bytes> {
        let count = self.runs(tag).flatten().filter(|&&byte| byte < 0x80).count();
        let mut bytes = memory::reserve(count * size)?;
        for mut run in self.runs(tag).map(|run| &run[..]) {
            while !run.is_empty() {
                let word = encoding::decode_varint(&mut run).map_err(|why| invalid!("its data is damaged: {why}"))?;
                bytes.extend_from_slice(&word.to_le_bytes()[..size]);
            }
        }
        Ok(bytes.into())
    }
}

#[cfg(test)]
mod tests {
    use crate::onnx::read_tensor;

    #[test]
    fn packed_and_single_numbers_mix() {
        let read = |fields: &[&[u8]]| read_tensor(fields.concat().into()).map(|named| named.1.to_f64());
        let one = 1f32.to_le_bytes();
        let two = 2f32.to_le_bytes();
        assert_eq!(read(&[b"\x08\x03\x10\x01\x22\x08", &one, &two, b"\x25", &one]).unwrap(), [1.0, 2.0, 1.0]);
        assert_eq!(read(&[b"\x08\x01\x10\x0b\x51", &0.5f64.to_le_bytes()]).unwrap(), [0.5]);
        let minus_one = b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01";
        assert_eq!(read(&[b"\x08\x03\x10\x05\x2a\x03\x07\xac\x02\x28", minus_one]).unwrap(), [7.0, 300.0, -1.0]);
        assert!(read(&[b"\x08\x01\x10\x07\x3a\x02\x01\x80"]).is_err());
    }
}
