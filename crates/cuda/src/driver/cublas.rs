//! cuBLASLt, for users who ask the tuner to try it. It is loaded when first needed.
//!
//! cudarc supplies the constants and types. Its loader cannot look in Python's packages, or across major versions.

use std::ffi::{c_int, c_void};
use std::ptr::{from_ref, null_mut};
use std::sync::OnceLock;

use cudarc::cublas::sys::cublasOperation_t as Operation;
use cudarc::cublaslt::sys::{
    cublasComputeType_t as ComputeType, cublasLtEpilogue_t as Epilogue, cublasLtMatmulAlgo_t as Algorithm,
    cublasLtMatmulDescAttributes_t as Attribute, cublasLtMatmulHeuristicResult_t as HeuristicResult,
    cublasLtMatmulPreferenceAttributes_t as Preference, cudaDataType_t as DataType,
};
use libloading::Library;
use tk_engine::{Address, Error, Result};

use super::{Gpu, Stream, driver_version};
use crate::launch::{Format, LibraryProduct};
use crate::libraries::places;

const NAMES: [&str; 2] =
    if cfg!(windows) { ["cublasLt64_13.dll", "cublasLt64_12.dll"] } else { ["libcublasLt.so.13", "libcublasLt.so.12"] };

/// What we promise of every matrix's address, in bytes.
const ALIGNMENT: u32 = 16;

type Object = *mut c_void;

fn library() -> Option<&'static Library> {
    static LOADED: OnceLock<Option<Library>> = OnceLock::new();
    let load = || {
        let [_, name_of_12] = NAMES;
        let needs_12 = driver_version().is_some_and(|driver| driver.major == 12);
        let mut fitting = places(NAMES, "cublas").into_iter().filter(|path| !needs_12 || path.ends_with(name_of_12));
        // SAFETY: the file is cuBLASLt, whose initializers have no preconditions.
        fitting.find_map(|path| unsafe { Library::new(&path) }.ok())
    };
    LOADED.get_or_init(load).as_ref()
}

pub fn has_cublas() -> bool {
    library().is_some()
}

/// Calls a function of the library with arguments of the stated types, and checks its status.
macro_rules! lt {
    ($name:expr, $($argument:expr => $ty:ty),+ $(,)?) => {{
        let function = library().and_then(|library| library.get::<unsafe extern "C" fn($($ty),+) -> c_int>($name).ok());
        match function.map(|function| function($($argument),+)) {
            Some(0) => Ok(()),
            status => Err(Error::Device(format!("cuBLASLt: {} failed with status {status:?}", $name))),
        }
    }};
}

/// An object of the library.
pub struct Owned {
    object: Object,
    destructor: &'static str,
}

// SAFETY: the library lets any thread use and destroy its objects.
unsafe impl Send for Owned {}
// SAFETY: only the handle is shared, and threads may share it as long as none reconfigures it.
unsafe impl Sync for Owned {}

impl Owned {
    fn new(destructor: &'static str, create: impl FnOnce(*mut Object) -> Result<()>) -> Result<Self> {
        let mut object = null_mut();
        create(&mut object).map(|()| Self { object, destructor })
    }

    /// # Safety
    /// `setter` is the function that sets this kind of object's attributes, and the attribute is a `T`.
    unsafe fn set<T>(&self, setter: &str, attribute: c_int, value: T) -> Result<()> {
        // SAFETY: the caller vouches for the function, which copies the value.
        unsafe { lt!(setter, self.object => Object, attribute => c_int, &value => *const T, size_of::<T>() => usize) }
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the object is ours, and each destructor takes just it.
        _ = unsafe { lt!(self.destructor, self.object => Object) };
    }
}

/// One handle serves the GPU, since making or destroying one would end a stream capture.
fn handle(gpu: &Gpu) -> Result<&Owned> {
    // SAFETY: the signature is the header's.
    let create = |handle| unsafe { lt!("cublasLtCreate", handle => *mut Object) };
    let handle = gpu.cublas.get_or_init(|| Owned::new("cublasLtDestroy", create).ok());
    handle.as_ref().ok_or_else(|| Error::Device("cuBLASLt could not start".into()))
}

/// Describes a column-major matrix.
fn layout(format: Format, height: u64, width: u64, pitch: u64) -> Result<Owned> {
    let data_type = match format {
        Format::F16 => DataType::CUDA_R_16F,
        Format::Bf16 => DataType::CUDA_R_16BF,
        _ => DataType::CUDA_R_32F,
    };
    // SAFETY: the signature is the header's.
    Owned::new("cublasLtMatrixLayoutDestroy", |layout| unsafe {
        lt!("cublasLtMatrixLayoutCreate",
            layout => *mut Object, data_type => DataType, height => u64, width => u64, pitch => u64)
    })
}

/// Describes a GEMM that transposes its first operand and adds a bias.
fn operation(operands: Format, bias: Address) -> Result<Owned> {
    const SETTER: &str = "cublasLtMatmulDescSetAttribute";
    let compute = match operands {
        Format::Tf32 => ComputeType::CUBLAS_COMPUTE_32F_FAST_TF32,
        _ => ComputeType::CUBLAS_COMPUTE_32F,
    };
    // SAFETY: the signature is the header's, and each attribute has the type that goes with it.
    unsafe {
        let operation = Owned::new("cublasLtMatmulDescDestroy", |operation| {
            lt!("cublasLtMatmulDescCreate",
                operation => *mut Object, compute => ComputeType, DataType::CUDA_R_32F => DataType)
        })?;
        operation.set(SETTER, Attribute::CUBLASLT_MATMUL_DESC_TRANSA as c_int, Operation::CUBLAS_OP_T)?;
        operation.set(SETTER, Attribute::CUBLASLT_MATMUL_DESC_EPILOGUE as c_int, Epilogue::CUBLASLT_EPILOGUE_BIAS)?;
        operation.set(SETTER, Attribute::CUBLASLT_MATMUL_DESC_BIAS_POINTER as c_int, bias)?;
        Ok(operation)
    }
}

/// Limits the heuristic to kernels that can do with [`ALIGNMENT`].
fn preference() -> Result<Owned> {
    let alignments = [
        Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
        Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
        Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
    ];
    // SAFETY: the signature is the header's, and each of these attributes is a `u32`.
    unsafe {
        let create = |preference| lt!("cublasLtMatmulPreferenceCreate", preference => *mut Object);
        let preference = Owned::new("cublasLtMatmulPreferenceDestroy", create)?;
        for attribute in alignments {
            preference.set("cublasLtMatmulPreferenceSetAttribute", attribute as c_int, ALIGNMENT)?;
        }
        Ok(preference)
    }
}

/// `words` are the addresses of the rows, the weights, the bias and the result, then the rows, columns
/// and depth, then the pitches of the rows, the weights and the result.
///
/// # Safety
/// The memory is that large, aligned to [`ALIGNMENT`], and live until the product has run.
pub unsafe fn multiply(product: LibraryProduct, words: &[u64], stream: &Stream) -> Result<()> {
    let &[rows_at, weights_at, bias_at, result_at, rows, columns, depth, row_pitch, weight_pitch, result_pitch, ..] =
        words
    else {
        unreachable!("the family writes ten words")
    };
    let handle = handle(&stream.gpu)?;
    let operation = operation(product.operands, bias_at)?;
    let preference = preference()?;
    // The library is column-major, so it computes the transposed result: weights first.
    let weights_layout = layout(product.operands, depth, columns, weight_pitch)?;
    let rows_layout = layout(product.operands, depth, rows, row_pitch)?;
    let result_layout = layout(product.result, columns, rows, result_pitch)?;
    let mut found = 0;
    // SAFETY: the signatures are the header's, and zeros are a valid result. The caller vouches for the memory.
    unsafe {
        let mut best: HeuristicResult = std::mem::zeroed();
        lt!("cublasLtMatmulAlgoGetHeuristic",
            handle.object => Object, operation.object => Object,
            weights_layout.object => Object, rows_layout.object => Object,
            result_layout.object => Object, result_layout.object => Object,
            preference.object => Object,
            1 => c_int, &mut best => *mut HeuristicResult, &mut found => *mut c_int,
        )?;
        lt!("cublasLtMatmul",
            handle.object => Object, operation.object => Object,
            // D = 1 * A * B + 0 * C, where C is D.
            from_ref(&1f32) => *const f32,
            weights_at => Address, weights_layout.object => Object,
            rows_at => Address, rows_layout.object => Object,
            from_ref(&0f32) => *const f32,
            result_at => Address, result_layout.object => Object,
            result_at => Address, result_layout.object => Object,
            &best.algo => *const Algorithm,
            // There is no workspace.
            0 => Address, 0 => usize,
            stream.handle.0 => usize,
        )
    }
}
