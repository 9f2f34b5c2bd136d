//! cuBLASLt, for users who ask the tuner to try it. It is loaded when first needed.

use std::ffi::{c_int, c_void};
use std::ptr::{from_ref, null_mut};
use std::sync::OnceLock;

use libloading::Library;
use tk_engine::{Error, Result};

use super::Stream;
use crate::launch::{Format, LibraryProduct};
use crate::libraries::places;

const NAMES: [&str; 2] =
    if cfg!(windows) { ["cublasLt64_13.dll", "cublasLt64_12.dll"] } else { ["libcublasLt.so.13", "libcublasLt.so.12"] };

// From cublasLt.h, cublas_api.h and library_types.h.
const COMPUTE_32F: c_int = 68;
const COMPUTE_32F_FAST_TF32: c_int = 77;
const DESC_TRANSA: c_int = 3;
const DESC_EPILOGUE: c_int = 7;
const DESC_BIAS_POINTER: c_int = 8;
const OP_T: u32 = 1;
const EPILOGUE_BIAS: u32 = 4;
const PREF_MIN_ALIGNMENTS: [c_int; 4] = [5, 6, 7, 8];

fn data_type(format: Format) -> c_int {
    match format {
        Format::F16 => 2,
        Format::Bf16 => 14,
        _ => 0,
    }
}

type Object = *mut c_void;

fn library() -> Option<&'static Library> {
    static LOADED: OnceLock<Option<Library>> = OnceLock::new();
    // SAFETY: the file is cuBLASLt, whose initializers have no preconditions.
    LOADED.get_or_init(|| places(NAMES, "cublas").iter().find_map(|path| unsafe { Library::new(path) }.ok())).as_ref()
}

pub fn has_cublas() -> bool {
    library().is_some()
}

/// Calls a function of the library with arguments of the stated types, and checks its status.
macro_rules! lt {
    ($name:expr, $($argument:expr => $ty:ty),+) => {{
        let function = library().and_then(|library| library.get::<unsafe extern "C" fn($($ty),+) -> c_int>($name).ok());
        match function.map(|function| function($($argument),+)) {
            Some(0) => Ok(()),
            status => Err(Error::Device(format!("cuBLASLt: {} failed with status {status:?}", $name))),
        }
    }};
}

/// An object of the library, with the name of its destructor.
pub struct Owned(Object, &'static str);

// SAFETY: the library lets any thread use and destroy its objects.
unsafe impl Send for Owned {}
// SAFETY: only the handle is shared, and threads may share it as long as none reconfigures it.
unsafe impl Sync for Owned {}

impl Drop for Owned {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: the object is ours, and each destructor takes just it.
            _ = unsafe { lt!(self.1, self.0 => Object) };
        }
    }
}

/// `words` are the addresses of the rows, the weights, the bias and the result, then the rows, columns
/// and depth, then the pitches of the rows, the weights and the result.
///
/// # Safety
/// The memory is that large, aligned to 16 bytes, and live until the product has run.
pub unsafe fn multiply(product: LibraryProduct, words: &[u64], stream: &Stream) -> Result<()> {
    let &[rows_at, weights_at, bias_at, result_at, rows, columns, depth, row_pitch, weight_pitch, result_pitch, ..] =
        words
    else {
        unreachable!("the family writes ten words")
    };
    let [mut operation, mut preference] = ["cublasLtMatmulDescDestroy", "cublasLtMatmulPreferenceDestroy"]
        .map(|destructor| Owned(null_mut(), destructor));
    // SAFETY: the signatures are the header's, each attribute has the size that goes with it, and the
    // heuristic's result is 96 bytes that start with the algorithm. The caller vouches for the memory.
    unsafe {
        let layout = |format: Format, height: u64, width: u64, pitch: u64| {
            let mut layout = Owned(null_mut(), "cublasLtMatrixLayoutDestroy");
            lt!("cublasLtMatrixLayoutCreate", &mut layout.0 => *mut Object, data_type(format) => c_int, height => u64, width => u64, pitch => u64).map(|()| layout)
        };
        let set = |function: &str, object: &Owned, attribute: c_int, value: &[u8]| lt!(function, object.0 => Object, attribute => c_int, value.as_ptr() => *const u8, value.len() => usize);
        let compute = if product.operands == Format::Tf32 { COMPUTE_32F_FAST_TF32 } else { COMPUTE_32F };
        // One handle serves the GPU, since making or destroying one would end a stream capture.
        let handle = stream.gpu.cublas.get_or_init(|| {
            let mut handle = Owned(null_mut(), "cublasLtDestroy");
            lt!("cublasLtCreate", &mut handle.0 => *mut Object).map(|()| handle).ok()
        });
        let handle = handle.as_ref().ok_or_else(|| Error::Device("cuBLASLt could not start".into()))?;
        lt!("cublasLtMatmulDescCreate", &mut operation.0 => *mut Object, compute => c_int, data_type(Format::F32) => c_int)?;
        lt!("cublasLtMatmulPreferenceCreate", &mut preference.0 => *mut Object)?;
        for (attribute, value) in [
            (DESC_TRANSA, &OP_T.to_ne_bytes()[..]),
            (DESC_EPILOGUE, &EPILOGUE_BIAS.to_ne_bytes()),
            (DESC_BIAS_POINTER, &bias_at.to_ne_bytes()),
        ] {
            set("cublasLtMatmulDescSetAttribute", &operation, attribute, value)?;
        }
        PREF_MIN_ALIGNMENTS.iter().try_for_each(|&attribute| {
            set("cublasLtMatmulPreferenceSetAttribute", &preference, attribute, &16u32.to_ne_bytes())
        })?;
        // The library is column-major, so it computes the transposed result: weights first.
        let a = layout(product.operands, depth, columns, weight_pitch)?;
        let b = layout(product.operands, depth, rows, row_pitch)?;
        let d = layout(product.result, columns, rows, result_pitch)?;
        let mut best = [0u64; 12];
        let mut found = 0;
        lt!("cublasLtMatmulAlgoGetHeuristic", handle.0 => Object, operation.0 => Object, a.0 => Object, b.0 => Object, d.0 => Object,
            d.0 => Object, preference.0 => Object, 1 => c_int, best.as_mut_ptr() => *mut u64, &mut found => *mut c_int)?;
        lt!("cublasLtMatmul", handle.0 => Object, operation.0 => Object, from_ref(&1f32) => *const f32, weights_at => u64, a.0 => Object,
            rows_at => u64, b.0 => Object, from_ref(&0f32) => *const f32, result_at => u64, d.0 => Object, result_at => u64, d.0 => Object,
            best.as_ptr() => *const u64, 0 => u64, 0 => usize, stream.handle.0 => usize)
    }
}
