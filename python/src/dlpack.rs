//! GPU tensors in and out of DLPack capsules, in the unversioned form that every library accepts.

use std::ffi::{CStr, c_void};
use std::sync::Arc;

use pyo3::ffi::{PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_New, PyObject};
use pyo3::prelude::*;
use tensorkiln::{Address, DeviceBuffer};

use crate::{Result, refusal};

const UNCONSUMED: &CStr = c"dltensor";
const CUDA: i32 = 2;

/// `DLManagedTensor`, with its nested structs written out.
#[repr(C)]
struct Managed {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
    manager: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Managed)>,
}

/// Another library's tensor. The capsule is never marked as consumed, so dropping it releases the tensor.
#[pyclass(module = "tensorkiln._native", frozen)]
pub struct Borrowed {
    _capsule: Py<PyAny>,
    #[pyo3(get)]
    address: Address,
    /// DLPack's type code, and the bits of one element.
    #[pyo3(get)]
    kind: (u8, u32),
    #[pyo3(get)]
    shape: Vec<i64>,
    #[pyo3(get)]
    row_major: bool,
}

#[pymethods]
impl Borrowed {
    #[new]
    fn new(capsule: Bound<PyAny>) -> Result<Self> {
        // SAFETY: the call checks its argument, and a capsule of this name holds a live `DLManagedTensor`.
        let tensor = unsafe { PyCapsule_GetPointer(capsule.as_ptr(), UNCONSUMED.as_ptr()).cast::<Managed>().as_ref() };
        let tensor = tensor.ok_or_else(|| PyErr::fetch(capsule.py()))?;
        let rank = usize::try_from(tensor.rank).map_err(refusal)?;
        let list = |list: *const i64| match list.is_null() {
            true => &[][..],
            // SAFETY: a list that is not null has one entry for each axis.
            false => unsafe { std::slice::from_raw_parts(list, rank) },
        };
        let shape = list(tensor.shape);
        let mut dense = 1;
        let steps_densely = |(&size, &stride): (&i64, &i64)| std::mem::replace(&mut dense, stride * size) == stride;
        let moving = shape.iter().zip(list(tensor.strides)).filter(|(size, _)| **size != 1);
        Ok(Self {
            address: tensor.data as Address + tensor.byte_offset,
            kind: (tensor.code, u32::from(tensor.bits) * u32::from(tensor.lanes)),
            row_major: shape.contains(&0) || moving.rev().all(steps_densely),
            shape: shape.to_vec(),
            _capsule: capsule.unbind(),
        })
    }
}

/// GPU memory that lives as long as this object or any tensor exported from it.
#[pyclass(module = "tensorkiln._native", frozen)]
pub struct Buffer {
    memory: Arc<DeviceBuffer>,
    ordinal: usize,
}

#[repr(C)]
struct Exported {
    managed: Managed,
    _shape: Vec<i64>,
    _memory: Arc<DeviceBuffer>,
}

unsafe extern "C" fn release(managed: *mut Managed) {
    // SAFETY: it is the first field of a boxed `Exported`, and DLPack calls a deleter once.
    drop(unsafe { Box::from_raw(managed.cast::<Exported>()) });
}

unsafe extern "C" fn release_if_unconsumed(capsule: *mut PyObject) {
    // SAFETY: Python passes the dying capsule. One that still has its first name still owns the tensor.
    unsafe {
        if PyCapsule_IsValid(capsule, UNCONSUMED.as_ptr()) == 1 {
            release(PyCapsule_GetPointer(capsule, UNCONSUMED.as_ptr()).cast());
        }
    }
}

impl Buffer {
    pub fn new(memory: DeviceBuffer, ordinal: usize) -> Self {
        Self { memory: memory.into(), ordinal }
    }
}

#[pymethods]
impl Buffer {
    #[getter]
    fn address(&self) -> Address {
        self.memory.address()
    }

    fn capsule<'py>(&self, py: Python<'py>, kind: (u8, u8), shape: Vec<i64>) -> PyResult<Bound<'py, PyAny>> {
        let managed = Managed {
            data: self.address() as *mut c_void,
            device_type: CUDA,
            device_id: self.ordinal as i32,
            rank: shape.len() as i32,
            code: kind.0,
            bits: kind.1,
            lanes: 1,
            shape: shape.as_ptr(),
            strides: std::ptr::null(),
            byte_offset: 0,
            manager: std::ptr::null_mut(),
            deleter: Some(release),
        };
        let exported = Box::into_raw(Box::new(Exported { managed, _shape: shape, _memory: self.memory.clone() }));
        // SAFETY: the name is static, the capsule takes over the box, and the call returns a new reference or null.
        unsafe {
            Bound::from_owned_ptr_or_err(
                py,
                PyCapsule_New(exported.cast(), UNCONSUMED.as_ptr(), Some(release_if_unconsumed)),
            )
        }
    }
}
