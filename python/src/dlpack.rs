//! GPU tensors in and out of DLPack capsules, in the versioned form and in the one before it.

use std::ffi::c_void;
use std::sync::Arc;

use dlpark::ffi::{DLDataType, DLDataTypeCode, DLDevice, DLDeviceType, DLManagedTensor, DLManagedTensorVersioned};
use dlpark::metadata::Dynamic;
use dlpark::python::{ImportedDlpack, from_dlpack};
use dlpark::{DlpackFlags, Managed, ManagedTensorBase};
use pyo3::prelude::*;
use tensorkiln::Address;

use crate::recycle::Lease;
use crate::{Result, refusal};

/// Another library's tensor, which is released when this is dropped.
#[pyclass(module = "tensorkiln._native", frozen)]
pub struct Borrowed {
    _tensor: ImportedDlpack,
    #[pyo3(get)]
    address: Address,
    /// DLPack's type code, and the bits of one element.
    #[pyo3(get)]
    kind: (u8, u32),
    #[pyo3(get)]
    shape: Vec<i64>,
    #[pyo3(get)]
    row_major: bool,
    #[pyo3(get)]
    read_only: bool,
}

/// The stride of an axis of size 1 means nothing, and libraries give it any value.
fn is_row_major(shape: &[i64], strides: &[i64]) -> bool {
    let mut dense_stride = 1;
    for (&size, &stride) in shape.iter().zip(strides).rev() {
        if size != 1 && stride != dense_stride {
            return shape.contains(&0);
        }
        dense_stride *= size;
    }
    true
}

#[pymethods]
impl Borrowed {
    #[new]
    fn new(capsule: Bound<PyAny>) -> Result<Self> {
        let imported = from_dlpack(capsule.as_borrowed(), None, None)?;
        let tensor = imported.validate().map_err(refusal)?;
        let dtype = tensor.dtype();
        Ok(Self {
            address: tensor.data_ptr() as Address + tensor.byte_offset(),
            kind: (dtype.code.0, u32::from(dtype.bits) * u32::from(dtype.lanes)),
            shape: tensor.shape().to_vec(),
            row_major: tensor.strides().is_none_or(|strides| is_row_major(tensor.shape(), strides)),
            read_only: imported.flags().contains(DlpackFlags::READ_ONLY),
            _tensor: imported,
        })
    }
}

/// GPU memory that lives as long as this object or any tensor exported from it.
#[pyclass(module = "tensorkiln._native", frozen)]
pub struct Buffer {
    memory: Arc<Lease>,
    ordinal: usize,
}

impl Buffer {
    pub fn new(memory: Lease, ordinal: usize) -> Self {
        Self { memory: memory.into(), ordinal }
    }

    fn export<Form: ManagedTensorBase>(&self, dtype: DLDataType, shape: Vec<i64>) -> Result<Managed<Form>> {
        let mut tensor = Dynamic::compact(shape).initialize_as::<Form>(self.memory.clone()).map_err(refusal)?;
        tensor.set_data(self.address() as *mut c_void);
        tensor.set_device(DLDevice { device_type: DLDeviceType::CUDA, device_id: self.ordinal as i32 });
        tensor.set_dtype(dtype);
        // SAFETY: the tensor keeps the memory alive, and the package gives the type and shape that it was made for.
        Ok(unsafe { tensor.finish() })
    }
}

#[pymethods]
impl Buffer {
    #[getter]
    fn address(&self) -> Address {
        self.memory.address()
    }

    /// `kind` is DLPack's type code, and the bits of one element.
    fn capsule<'py>(
        &self,
        py: Python<'py>,
        kind: (u8, u8),
        shape: Vec<i64>,
        versioned: bool,
    ) -> Result<Bound<'py, PyAny>> {
        let (code, bits) = kind;
        let dtype = DLDataType { code: DLDataTypeCode(code), bits, lanes: 1 };
        Ok(match versioned {
            true => self.export::<DLManagedTensorVersioned>(dtype, shape)?.into_pyobject(py)?,
            false => self.export::<DLManagedTensor>(dtype, shape)?.into_pyobject(py)?,
        })
    }
}
