//! The host as a device: addresses are pointers, and all work is done by the time that a call returns.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use tk_engine::{Address, Device, DeviceInfo, Error, EventHandle, Result, StreamHandle};

use crate::stage::Machine;

pub const TARGET: &str = "cpu";

/// Each allocation starts with a header of this size, which holds its layout.
const ALIGNMENT: usize = 256;

pub struct Host(DeviceInfo);

/// The value of a `key: value` line in a file that Linux keeps about the machine.
fn system_fact(path: &str, key: &str) -> Option<String> {
    use std::io::BufRead;
    let mut lines = std::io::BufReader::new(std::fs::File::open(path).ok()?).lines().map_while(Result::ok);
    lines.find_map(|line| Some(line.strip_prefix(key)?.split_once(':')?.1.trim().to_owned()))
}

impl Host {
    pub fn new(machine: Machine) -> Self {
        let model = system_fact("/proc/cpuinfo", "model name").unwrap_or_else(|| std::env::consts::ARCH.into());
        let kilobytes =
            system_fact("/proc/meminfo", "MemTotal").and_then(|text| text.strip_suffix(" kB")?.parse().ok());
        let name = format!("{model} ({})", machine.isa.name());
        Self(DeviceInfo::new(name, TARGET.into(), machine.threads, kilobytes.unwrap_or(0u64) * 1024))
    }
}

type Event = Mutex<Instant>;

unsafe fn moment<'a>(event: EventHandle) -> std::sync::MutexGuard<'a, Instant> {
    (*(event.0 as *const Event)).lock().unwrap_or_else(PoisonError::into_inner)
}

impl Device for Host {
    fn info(&self) -> &DeviceInfo {
        &self.0
    }

    fn allocate(&self, bytes: usize) -> Result<Address> {
        Ok(self.allocate_pinned(bytes)? as Address)
    }

    unsafe fn free(&self, address: Address) {
        self.free_pinned(address as *mut u8);
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<*mut u8> {
        let refusal = || Error::OutOfMemory { place: "host", bytes };
        let layout = Layout::from_size_align(bytes.saturating_add(ALIGNMENT), ALIGNMENT).map_err(|_| refusal())?;
        // SAFETY: the layout is not empty, and its first bytes have room for the header.
        unsafe {
            let block = std::ptr::NonNull::new(System.alloc_zeroed(layout)).ok_or_else(refusal)?;
            block.cast().write(layout);
            Ok(block.as_ptr().add(ALIGNMENT))
        }
    }

    unsafe fn free_pinned(&self, pointer: *mut u8) {
        let block = pointer.sub(ALIGNMENT);
        System.dealloc(block, block.cast::<Layout>().read());
    }

    unsafe fn upload(&self, to: Address, from: *const u8, bytes: usize, _: StreamHandle) -> Result<()> {
        (to as *mut u8).copy_from(from, bytes);
        Ok(())
    }

    unsafe fn download(&self, to: *mut u8, from: Address, bytes: usize, _: StreamHandle) -> Result<()> {
        to.copy_from(from as *const u8, bytes);
        Ok(())
    }

    unsafe fn clear(&self, address: Address, bytes: usize, _: StreamHandle) -> Result<()> {
        (address as *mut u8).write_bytes(0, bytes);
        Ok(())
    }

    fn create_stream(&self) -> Result<StreamHandle> {
        Ok(StreamHandle::default())
    }

    unsafe fn destroy_stream(&self, _: StreamHandle) {}

    unsafe fn synchronize(&self, _: StreamHandle) -> Result<()> {
        Ok(())
    }

    fn create_event(&self, _spin: bool) -> Result<EventHandle> {
        Ok(EventHandle(Box::into_raw(Box::new(Event::new(Instant::now()))) as usize))
    }

    unsafe fn destroy_event(&self, event: EventHandle) {
        drop(Box::from_raw(event.0 as *mut Event));
    }

    unsafe fn record(&self, event: EventHandle, _: StreamHandle) -> Result<()> {
        *moment(event) = Instant::now();
        Ok(())
    }

    unsafe fn wait_in_stream(&self, _: StreamHandle, _: EventHandle) -> Result<()> {
        Ok(())
    }

    unsafe fn wait(&self, _: EventHandle) -> Result<()> {
        Ok(())
    }

    unsafe fn elapsed_ms(&self, start: EventHandle, end: EventHandle) -> Result<f32> {
        let start = *moment(start);
        Ok(moment(end).saturating_duration_since(start).as_secs_f32() * 1e3)
    }
}
