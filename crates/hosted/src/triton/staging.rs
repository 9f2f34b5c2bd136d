//! Joins the requests' buffers into the tensors of a batch, and hands out the results, wherever each side lies.

use std::collections::HashMap;

use tensorkiln::{Address, Device, DeviceBuffer, PinnedBuffer, Result, Severity, StderrLogger, Stream};

use super::model::Place;
use super::request::Buffer;
use crate::foreign::slice;

/// The memory of one of the engine's tensors.
#[derive(Default)]
pub struct Slot {
    device: Option<DeviceBuffer>,
    /// For a GPU. Many small copies on the host and one over the bus are quicker than many over the bus.
    pinned: Option<PinnedBuffer>,
    bytes: usize,
    is_downloaded: bool,
}

impl Slot {
    /// Makes room for a new value. No work on the old one is under way.
    pub fn reserve(&mut self, bytes: usize, device: &Device) -> Result<Address> {
        if self.device.as_ref().is_none_or(|present| present.bytes() < bytes) {
            *self = Self::default();
            // Growing by a quarter at least, it seldom has to.
            self.device = Some(device.allocate(bytes.saturating_add(bytes / 4))?);
        }
        self.bytes = bytes;
        self.is_downloaded = false;
        Ok(self.address())
    }

    fn address(&self) -> Address {
        self.device.as_ref().map_or(0, DeviceBuffer::address)
    }

    fn pinned(&mut self, device: &Device) -> Result<&mut [u8]> {
        let room = self.device.as_ref().map_or(0, DeviceBuffer::bytes);
        let pinned = self.pinned.take().map_or_else(|| device.allocate_pinned(room), Ok)?;
        Ok(&mut self.pinned.insert(pinned)[..self.bytes])
    }
}

/// Copies for one instance. The stream comes first, since dropping it waits for its work.
pub struct Copier {
    pub stream: Stream,
    pub device: Device,
    /// For copies between the host and a GPU's memory that a client shares.
    other_gpus: HashMap<usize, Stream>,
}

/// # Safety
/// The buffer is on the host, and outlives `'a`.
unsafe fn host_bytes<'a>(buffer: Buffer) -> &'a [u8] {
    // SAFETY: the caller's promise.
    unsafe { slice(buffer.address as *const u8, buffer.bytes) }
}

/// # Safety
/// The range is on the host, is not empty, and nothing else uses it during `'a`.
unsafe fn host_room<'a>(address: Address, bytes: usize) -> &'a mut [u8] {
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts_mut(address as *mut u8, bytes) }
}

impl Copier {
    pub fn new(device: &Device) -> Result<Self> {
        Ok(Self { stream: device.create_stream()?, device: device.clone(), other_gpus: HashMap::new() })
    }

    /// Does a copy on a stream of that GPU, and waits.
    fn through_gpu(&mut self, ordinal: usize, copy: impl FnOnce(&Stream) -> Result<()>) -> Result<()> {
        let open = || Place::Gpu(ordinal).open(None, &StderrLogger(Severity::Error))?.create_stream();
        let stream = self.other_gpus.remove(&ordinal).map_or_else(open, Ok)?;
        let stream = self.other_gpus.entry(ordinal).or_insert(stream);
        copy(stream).and(stream.synchronize())
    }

    /// The contents of a small input, on the host.
    ///
    /// # Safety
    /// The buffers are valid.
    pub unsafe fn read(&mut self, buffers: &[Buffer]) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for &buffer in buffers {
            let start = bytes.len();
            bytes.resize(start + buffer.bytes, 0);
            // SAFETY: the buffer is where Triton said, and the copy ends before its room can move.
            unsafe {
                match buffer.gpu {
                    None => bytes[start..].copy_from_slice(host_bytes(buffer)),
                    Some(gpu) => {
                        self.through_gpu(gpu, |stream| stream.download(&mut bytes[start..], buffer.address))?
                    }
                }
            }
        }
        Ok(bytes)
    }

    /// Fills a buffer from the host.
    ///
    /// # Safety
    /// The buffer is valid, and has room for `bytes`, which are not empty.
    pub unsafe fn write(&mut self, to: Buffer, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise, and the buffer is where Triton said.
        unsafe {
            match to.gpu {
                None => host_room(to.address, bytes.len()).copy_from_slice(bytes),
                Some(gpu) => self.through_gpu(gpu, |stream| stream.upload(to.address, bytes))?,
            }
        }
        Ok(())
    }

    /// Starts to join the buffers on the device, and gives the result's address.
    ///
    /// # Safety
    /// The buffers stay valid, and the slot untouched, until the stream has passed the work that reads the result.
    pub unsafe fn gather(&mut self, buffers: &[Buffer], slot: &mut Slot) -> Result<Address> {
        const ALIGNMENT: Address = 16;
        let on_cpu = self.device.is_cpu();
        if let [only] = buffers
            && on_cpu
            && only.gpu.is_none()
            && only.address.is_multiple_of(ALIGNMENT)
        {
            return Ok(only.address);
        }
        // On a GPU even one buffer is copied, since a run is quickest when its addresses stay the same.
        let start = slot.reserve(buffers.iter().map(|buffer| buffer.bytes).sum(), &self.device)?;
        let is_pinned = !on_cpu && buffers.iter().all(|buffer| buffer.gpu.is_none());
        let mut offset = 0;
        for &buffer in buffers.iter().filter(|buffer| buffer.bytes > 0) {
            let to = start + offset as Address;
            // SAFETY: the slot has room for all the buffers, each of which is where Triton said.
            unsafe {
                match buffer.gpu {
                    None if is_pinned => {
                        slot.pinned(&self.device)?[offset..][..buffer.bytes].copy_from_slice(host_bytes(buffer))
                    }
                    None => self.stream.upload(to, host_bytes(buffer))?,
                    Some(gpu) if on_cpu => {
                        self.through_gpu(gpu, |stream| stream.download(host_room(to, buffer.bytes), buffer.address))?
                    }
                    Some(_) => self.stream.copy(to, buffer.address, buffer.bytes)?,
                }
            }
            offset += buffer.bytes;
        }
        if is_pinned {
            // SAFETY: both sides are the slot's, and have this size.
            unsafe { self.stream.upload(start, slot.pinned(&self.device)?) }?;
        }
        Ok(start)
    }

    /// Starts to fill the buffer from this offset in the slot.
    ///
    /// # Safety
    /// The slot holds that range, and both stay valid until the stream has passed the copy.
    pub unsafe fn scatter(&mut self, to: Buffer, slot: &mut Slot, offset: usize) -> Result<()> {
        if to.bytes == 0 {
            return Ok(());
        }
        let start = slot.address();
        let from = start + offset as Address;
        let on_cpu = self.device.is_cpu();
        // SAFETY: the caller's promise, and the buffer is where Triton said.
        unsafe {
            match to.gpu {
                _ if on_cpu => self.write(to, slice(from as *const u8, to.bytes)),
                None => {
                    if !slot.is_downloaded {
                        self.stream.download(slot.pinned(&self.device)?, start).and(self.stream.synchronize())?;
                        slot.is_downloaded = true;
                    }
                    host_room(to.address, to.bytes).copy_from_slice(&slot.pinned(&self.device)?[offset..][..to.bytes]);
                    Ok(())
                }
                Some(_) => self.stream.copy(to.address, from, to.bytes),
            }
        }
    }
}
