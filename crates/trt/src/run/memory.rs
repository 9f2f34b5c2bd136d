//! Device memory that a context keeps on its user's behalf.

use tensorkiln::{Address, Device, DeviceBuffer, Error, Result, StreamHandle};

use crate::Value;
use crate::table::{ADDRESS, Type};

/// What programs are told that their memory must be aligned to.
pub(super) const ALIGNMENT: usize = 256;

/// A buffer that grows when it must.
#[derive(Default)]
pub(super) struct Buffer(Option<DeviceBuffer>);

impl Buffer {
    pub fn reserve(&mut self, device: &Device, bytes: usize) -> Result<Address> {
        if self.0.as_ref().is_none_or(|buffer| buffer.bytes() < bytes) {
            self.0 = None;
            self.0 = Some(device.allocate(bytes.max(1))?);
        }
        Ok(self.address())
    }

    pub fn address(&self) -> Address {
        self.0.as_ref().map_or(0, DeviceBuffer::address)
    }
}

struct Piece {
    allocator: Value,
    address: Address,
    bytes: usize,
}

impl Piece {
    fn give_back(self, stream: StreamHandle) -> Result<Value> {
        self.allocator.call("deallocate_async", &[self.address.into(), stream.0.into()], Type::Unit)
    }
}

/// Scratch memory from the program's allocator. A run asks for its pieces in order, and finds those of the last run.
#[derive(Default)]
pub(super) struct Pieces(Vec<Piece>);

impl Pieces {
    pub fn take(&mut self, position: usize, bytes: usize, allocator: &Value, stream: StreamHandle) -> Result<Address> {
        if self.0.get(position).is_none_or(|piece| piece.bytes < bytes) {
            self.0.drain(position..).try_for_each(|piece| piece.give_back(stream).map(drop))?;
            let arguments = [bytes.max(1).into(), ALIGNMENT.into(), 0.into(), stream.0.into()];
            let address = allocator.call("allocate_async", &arguments, ADDRESS)?.int() as Address;
            if address == 0 {
                return Err(Error::OutOfMemory { place: "the allocator's", bytes });
            }
            self.0.push(Piece { allocator: allocator.clone(), address, bytes });
        }
        Ok(self.0[position].address)
    }
}

impl Drop for Pieces {
    fn drop(&mut self) {
        // The stream of the last run may be gone.
        self.0.drain(..).for_each(|piece| drop(piece.give_back(StreamHandle::default())));
    }
}
