//! CUDA streams and events as ONNX Runtime's streams and notifications.

use std::sync::Mutex;

use tensorkiln::{Device, Event, Result, Stream, StreamHandle};

use super::api::{self, Status, SyncStream, guarded};
use crate::foreign::lock;

/// Frees an object that ONNX Runtime hands back.
pub extern "C" fn release<T>(_object: Option<Box<T>>) {}

/// The CUDA stream behind one of ONNX Runtime's. Without one, it is the default stream.
pub fn borrow(device: &Device, stream: Option<&SyncStream>) -> Stream {
    // SAFETY: ONNX Runtime passes streams of this GPU, which outlive the callback that uses the result.
    unsafe { device.borrow_stream(StreamHandle(stream.map_or(0, |stream| api::SyncStream_GetHandle(stream)))) }
}

/// An `OrtSyncStreamImpl`.
#[repr(C)]
pub struct RunStream {
    version: u32,
    release: extern "C" fn(Option<Box<Self>>),
    handle: extern "C" fn(&Self) -> usize,
    create_notification: extern "C" fn(&Self, *mut *mut Notification) -> Status,
    flush: extern "C" fn(&Self) -> Status,
    on_run_end: extern "C" fn(&Self) -> Status,
    optional: [usize; 16],
    stream: Stream,
    device: Device,
}

impl RunStream {
    /// `users` is the stream that the option `user_compute_stream` gave.
    pub fn create(device: &Device, users: Option<usize>) -> Result<*mut Self> {
        extern "C" fn handle(this: &RunStream) -> usize {
            this.stream.handle().0
        }
        extern "C" fn create_notification(this: &RunStream, made: *mut *mut Notification) -> Status {
            // SAFETY: ONNX Runtime gives a place for one pointer.
            guarded(|| Notification::create(this).map(|notification| unsafe { made.write(notification) }))
        }
        extern "C" fn flush(this: &RunStream) -> Status {
            guarded(|| this.stream.synchronize())
        }
        extern "C" fn on_run_end(_: &RunStream) -> Status {
            guarded(|| Ok(()))
        }
        let stream = match users {
            // SAFETY: the user promises a stream of this GPU that outlives the session.
            Some(handle) => unsafe { device.borrow_stream(StreamHandle(handle)) },
            None => device.create_stream()?,
        };
        let version = api::version();
        let device = device.clone();
        let optional = [0; 16];
        let made = Self { version, release, handle, create_notification, flush, on_run_end, optional, stream, device };
        Ok(Box::into_raw(Box::new(made)))
    }
}

/// An `OrtSyncNotificationImpl`.
#[repr(C)]
pub struct Notification {
    version: u32,
    release: extern "C" fn(Option<Box<Self>>),
    activate: extern "C" fn(&Self) -> Status,
    wait_on_device: extern "C" fn(&Self, Option<&SyncStream>) -> Status,
    wait_on_host: extern "C" fn(&Self) -> Status,
    optional: [usize; 16],
    event: Mutex<Event>,
    producer: StreamHandle,
    device: Device,
}

impl Notification {
    fn create(stream: &RunStream) -> Result<*mut Self> {
        extern "C" fn activate(this: &Notification) -> Status {
            // SAFETY: a stream outlives its notifications.
            guarded(|| unsafe { this.device.borrow_stream(this.producer) }.record(&mut lock(&this.event)))
        }
        extern "C" fn wait_on_device(this: &Notification, consumer: Option<&SyncStream>) -> Status {
            guarded(|| borrow(&this.device, consumer).wait_for(&lock(&this.event)))
        }
        extern "C" fn wait_on_host(this: &Notification) -> Status {
            guarded(|| lock(&this.event).wait())
        }
        Ok(Box::into_raw(Box::new(Self {
            version: api::version(),
            release,
            activate,
            wait_on_device,
            wait_on_host,
            optional: [0; 16],
            event: stream.device.create_event(true)?.into(),
            producer: stream.stream.handle(),
            device: stream.device.clone(),
        })))
    }
}
