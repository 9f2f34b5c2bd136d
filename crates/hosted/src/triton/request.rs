//! Reading a request, and answering it.

use std::ffi::{CStr, c_int};
use std::ptr::{null, null_mut};

use tensorkiln::{Address, DType, Error, IoTensor, Result, shape_text};
use tk_ir::ensure;

use super::api::{self, GPU_MEMORY, HOST_MEMORY, Status, data_type};
use crate::foreign::{Text, c_text, slice};

/// The name and type of an input or output.
#[derive(Clone, Copy)]
pub struct Port<'a> {
    pub name: &'a str,
    pub dtype: DType,
}

impl<'a> From<&'a IoTensor> for Port<'a> {
    fn from(tensor: &'a IoTensor) -> Self {
        Self { name: &tensor.name, dtype: tensor.dtype }
    }
}

/// A range of memory that Triton lends.
#[derive(Clone, Copy)]
pub struct Buffer {
    pub address: Address,
    pub bytes: usize,
    /// The GPU that holds it, unless the host does.
    pub gpu: Option<usize>,
}

impl Buffer {
    /// `ask` takes the wanted kind of memory and GPU, and changes them to those that it gave.
    fn given(
        bytes: usize,
        wanted_gpu: Option<usize>,
        ask: impl FnOnce(&mut Address, &mut u64, &mut c_int, &mut i64) -> Status,
    ) -> Result<Self> {
        let mut address = 0;
        let mut bytes = bytes as u64;
        let mut memory = if wanted_gpu.is_some() { GPU_MEMORY } else { HOST_MEMORY };
        let mut ordinal = wanted_gpu.unwrap_or(0) as i64;
        ask(&mut address, &mut bytes, &mut memory, &mut ordinal).check()?;
        ensure!(address != 0 || bytes == 0, "Triton gave no memory for a tensor of {bytes} bytes");
        Ok(Self { address, bytes: bytes as usize, gpu: (memory == GPU_MEMORY).then_some(ordinal as usize) })
    }
}

/// An input of one request. Its bytes may be in several buffers.
pub struct Input {
    pub shape: Vec<usize>,
    pub buffers: Vec<Buffer>,
}

/// The moments of Triton's statistics: when work on a batch began, and when its engine started and ended.
#[derive(Clone, Copy)]
pub struct Times {
    pub start: u64,
    pub compute_start: u64,
    pub compute_end: u64,
}

impl api::Instance {
    /// Counts a batch that ends now.
    pub fn report_batch(&self, rows: usize, Times { start, compute_start, compute_end }: Times) {
        let end = api::now();
        // SAFETY: it takes the instance and numbers.
        drop(unsafe {
            api::TRITONBACKEND_ModelInstanceReportBatchStatistics(
                self,
                rows as u64,
                start,
                compute_start,
                compute_end,
                end,
            )
        });
    }
}

/// A request that we own. Dropping it gives it back, with an error if it has had no last answer.
pub struct Request<'a> {
    pub raw: &'a api::Request,
    instance: &'a api::Instance,
    is_answered: bool,
}

impl<'a> Request<'a> {
    pub fn new(raw: &'a api::Request, instance: &'a api::Instance) -> Self {
        Self { raw, instance, is_answered: false }
    }

    pub fn starts_sequence(&self) -> Result<bool> {
        const SEQUENCE_START: u32 = 1;
        Ok(self.raw.flags()? & SEQUENCE_START != 0)
    }

    pub fn input(&self, tensor: Port, wanted_gpu: Option<usize>) -> Result<Input> {
        let name = tensor.name;
        let mut input = null();
        let mut number = 0;
        let mut sizes = null();
        let mut rank = 0;
        let mut count = 0;
        // SAFETY: the outputs are live locals, and the shape lives as long as the request.
        let sizes = unsafe {
            api::TRITONBACKEND_RequestInput(self.raw, c_text(name).as_ptr(), &mut input).check()?;
            let unread = &mut Text::default();
            api::TRITONBACKEND_InputProperties(input, unread, &mut number, &mut sizes, &mut rank, &mut 0, &mut count)
                .check()?;
            slice(sizes, rank as usize)
        };
        let (own_number, own_type) = data_type(tensor.dtype)?;
        ensure!(number == own_number, "input {name:?} must be {own_type}");
        ensure!(sizes.iter().all(|&size| size >= 0), "input {name:?} has the shape {sizes:?}");
        let shape: Vec<usize> = sizes.iter().map(|&size| size as usize).collect();
        let buffer = |position| {
            // SAFETY: the outputs are live locals.
            Buffer::given(0, wanted_gpu, |address, bytes, memory, ordinal| unsafe {
                api::TRITONBACKEND_InputBuffer(input, position, address, bytes, memory, ordinal)
            })
        };
        let buffers = (0..count).map(buffer).collect::<Result<Vec<_>>>()?;
        let bytes: usize = buffers.iter().map(|buffer| buffer.bytes).sum();
        let needed = shape.iter().try_fold(tensor.dtype.size(), |bytes, &size| bytes.checked_mul(size));
        ensure!(
            needed == Some(bytes),
            "input {name:?} has {bytes} bytes, which do not make {} {}",
            tensor.dtype,
            shape_text(&shape)
        );
        Ok(Input { shape, buffers })
    }

    pub fn input_names(&self) -> Result<Vec<String>> {
        api::names(self.raw, self.raw.input_count()?, api::TRITONBACKEND_RequestInputName)
    }

    pub fn wanted_outputs(&self) -> Result<Vec<String>> {
        api::names(self.raw, self.raw.output_count()?, api::TRITONBACKEND_RequestOutputName)
    }

    /// Room for the next value of a sequence's state, which [`State::update`] puts in force.
    pub fn new_state(&self, tensor: Port, shape: &[usize], gpu: Option<usize>) -> Result<(State, Buffer)> {
        let mut state = null_mut();
        let name = c_text(tensor.name);
        let (number, _) = data_type(tensor.dtype)?;
        // SAFETY: the name and the shape are copied, and the sizes read the same as signed numbers.
        unsafe {
            let rank = shape.len() as u32;
            api::TRITONBACKEND_StateNew(&mut state, self.raw, name.as_ptr(), number, shape.as_ptr().cast(), rank)
                .check()?;
            let buffer = Buffer::given(byte_size(tensor, shape), gpu, |address, bytes, memory, ordinal| {
                api::TRITONBACKEND_StateBuffer(state, address, *bytes, memory, ordinal)
            });
            Ok((State(state), buffer?))
        }
    }

    pub fn new_response(&self) -> Result<Response> {
        let mut response = null_mut();
        // SAFETY: the output is a live local.
        unsafe { api::TRITONBACKEND_ResponseNew(&mut response, self.raw) }.check().map(|()| Response(response))
    }

    /// Sends the last answer, which is an error or a response, and counts the request.
    pub fn finish(&mut self, answer: Result<Response, &Error>, times: Times) {
        self.is_answered = true;
        let end = api::now();
        // A client that has its answer finds it in the statistics.
        let Times { start, compute_start, compute_end } = times;
        // SAFETY: the request is ours until it is dropped.
        drop(unsafe {
            api::TRITONBACKEND_ModelInstanceReportStatistics(
                self.instance,
                self.raw,
                answer.is_ok(),
                start,
                compute_start,
                compute_end,
                end,
            )
        });
        // Nobody is left to tell if an answer cannot be sent.
        let _ = match answer {
            Ok(response) => response.send(true, &Status::OK),
            Err(error) => self.new_response().and_then(|response| response.send(true, &Status::of(error))),
        };
    }

    pub fn fail(&mut self, error: &Error) {
        let now = api::now();
        self.finish(Err(error), Times { start: now, compute_start: now, compute_end: now });
    }
}

impl Drop for Request<'_> {
    fn drop(&mut self) {
        const RELEASE_ALL: u32 = 1;
        if !self.is_answered {
            self.fail(&Error::Device("internal error: tensorkiln gave no answer, which is a bug".into()));
        }
        // SAFETY: the request is ours, and is not used again.
        drop(unsafe { api::TRITONBACKEND_RequestRelease(self.raw, RELEASE_ALL) });
    }
}

pub fn byte_size(tensor: Port, shape: &[usize]) -> usize {
    shape.iter().fold(tensor.dtype.size(), |bytes, &size| bytes.saturating_mul(size))
}

pub struct State(*mut api::State);

impl State {
    /// # Safety
    /// Its request is alive.
    pub unsafe fn update(&self) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { api::TRITONBACKEND_StateUpdate(self.0) }.check()
    }
}

/// A response that has not been sent.
pub struct Response(*mut api::Response);

impl Response {
    /// Adds an output, and gives the memory to fill.
    pub fn add(&self, tensor: Port, shape: &[usize], gpu: Option<usize>) -> Result<Buffer> {
        let mut output = null_mut();
        let name = c_text(tensor.name);
        let (number, _) = data_type(tensor.dtype)?;
        // SAFETY: the name and the shape are copied, and the sizes read the same as signed numbers.
        unsafe {
            let rank = shape.len() as u32;
            api::TRITONBACKEND_ResponseOutput(self.0, &mut output, name.as_ptr(), number, shape.as_ptr().cast(), rank)
                .check()?;
            Buffer::given(byte_size(tensor, shape), gpu, |address, bytes, memory, ordinal| {
                api::TRITONBACKEND_OutputBuffer(output, address, *bytes, memory, ordinal)
            })
        }
    }

    pub fn set_parameter(&self, name: &CStr, value: &CStr) -> Result<()> {
        // SAFETY: both strings are copied.
        unsafe { api::TRITONBACKEND_ResponseSetStringParameter(self.0, name.as_ptr(), value.as_ptr()) }.check()
    }

    pub fn send(self, is_last: bool, error: &Status) -> Result<()> {
        let response = std::mem::ManuallyDrop::new(self).0;
        // SAFETY: Triton takes the response over, and only reads the error.
        unsafe { api::TRITONBACKEND_ResponseSend(response, is_last.into(), error.as_ptr()) }.check()
    }
}

impl Drop for Response {
    fn drop(&mut self) {
        // SAFETY: it was not sent, so it is still ours.
        drop(unsafe { api::TRITONBACKEND_ResponseDelete(self.0) });
    }
}
