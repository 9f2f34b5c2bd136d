//! Loaded code, and launches with every address and size filled in.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::{Arc, OnceLock};

use cudarc::driver::sys::{self, CUfunction_attribute, CUlaunchAttributeID};
use tk_engine::plan::Bindings;
use tk_engine::{Address, Result};

use super::{Gpu, Stream, call, call_in, cublas, tensor_map};
use crate::geometry::{EncodedMap, Evaluated, TENSOR_MAP_WORDS};
use crate::launch::{Launch, LibraryProduct, Pointer, TensorMap};

/// Valid while its [`Module`] lives.
#[derive(Clone, Copy)]
pub struct Function(usize);

pub struct Module {
    gpu: Arc<Gpu>,
    handle: usize,
}

impl Module {
    /// The image is a cubin or NUL-terminated PTX that NVRTC made.
    pub fn load(gpu: &Arc<Gpu>, image: &[u8]) -> Result<Self> {
        let mut handle = null_mut();
        // SAFETY: an image describes its own length, and is trusted like the rest of a plan.
        unsafe { call_in!(gpu, cuModuleLoadData(&mut handle, image.as_ptr().cast())) }?;
        Ok(Self { gpu: gpu.clone(), handle: handle as usize })
    }

    /// A kernel that may be launched with up to `shared_bytes` of dynamic shared memory.
    pub fn function(&self, name: &CStr, shared_bytes: usize) -> Result<Function> {
        let _entered = self.gpu.enter()?;
        let mut function = null_mut();
        let mut allowed = 0;
        let limit = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the module is live, and the outputs are locals.
        unsafe {
            call!(cuModuleGetFunction(&mut function, self.handle as _, name.as_ptr()))?;
            call!(cuFuncGetAttribute(&mut allowed, limit, function))?;
            if shared_bytes > allowed as usize {
                call!(cuFuncSetAttribute(function, limit, shared_bytes as i32))?;
            }
        }
        Ok(Function(function as usize))
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: the module is ours.
        _ = unsafe { call_in!(self.gpu, cuModuleUnload(self.handle as _)) };
    }
}

#[derive(Clone, Copy)]
pub enum Code {
    Own(Function),
    Library(LibraryProduct),
}

/// Keeps the encoding of a tensor map that is the same in every run, as that of packed weights is.
pub struct FixedMap(Option<OnceLock<EncodedMap>>);

impl FixedMap {
    pub fn of(map: &TensorMap) -> Self {
        let has_one_shape = map.sizes.iter().chain(&map.strides).all(|dim| dim.as_const().is_some());
        Self((has_one_shape && matches!(map.base, Pointer::Packed(_))).then(OnceLock::new))
    }
}

/// One kernel, ready to launch.
pub(super) struct BoundKernel {
    code: Code,
    grid: [u32; 3],
    threads: u32,
    shared_bytes: u32,
    /// The kernel's one argument, padded as a struct with tensor maps is.
    words: Vec<u64>,
}

/// The kernels of one layer, ready to launch. It can be filled again and again without allocating.
#[derive(Default)]
pub struct Bound {
    kernels: Vec<BoundKernel>,
    /// The arguments' memory, from kernels that were cleared.
    spare_words: Vec<Vec<u64>>,
}

impl Bound {
    /// A launch with plain words as its argument.
    pub fn plain(function: Function, blocks: u32, threads: u32, words: &[u64]) -> Self {
        let code = Code::Own(function);
        let kernel = BoundKernel { code, grid: [blocks, 1, 1], threads, shared_bytes: 0, words: words.to_vec() };
        Self { kernels: vec![kernel], spare_words: Vec::new() }
    }

    pub fn clear(&mut self) {
        self.spare_words.extend(self.kernels.drain(..).map(|kernel| kernel.words));
    }

    pub fn is_empty(&self) -> bool {
        self.kernels.is_empty()
    }

    /// Adds a kernel after the others. `addresses` go with [`Launch::memory`], and `fixed_maps` with its maps.
    /// `geometry` is the launch's, at these bindings.
    pub fn push(
        &mut self,
        (launch, code): (&Launch, Code),
        addresses: impl Iterator<Item = Address>,
        fixed_maps: &[FixedMap],
        (geometry, bindings): (&mut Evaluated, &Bindings),
    ) -> Result<()> {
        let mut words = self.spare_words.pop().unwrap_or_default();
        words.clear();
        let mut addresses = addresses.zip(&geometry.offsets).map(|(start, &offset)| start.wrapping_add_signed(offset));
        let maps = launch.maps.iter().zip(fixed_maps).zip(&mut geometry.maps);
        for (((map, fixed), latest), base) in maps.zip(&mut addresses) {
            let encoded = match (fixed.0.as_ref().and_then(OnceLock::get), &*latest) {
                (Some(encoded), _) => *encoded,
                (None, Some((address, encoded))) if *address == base => *encoded,
                _ => latest.insert((base, tensor_map::encode(map, base, &|dim| bindings.value(dim))?)).1,
            };
            fixed.0.as_ref().inspect(|kept| _ = kept.get_or_init(|| encoded));
            words.extend(encoded);
        }
        words.extend(addresses);
        words.extend(geometry.sizes.iter().map(|&size| size as u64));
        words.resize(words.len().next_multiple_of(TENSOR_MAP_WORDS), 0);
        self.kernels.push(BoundKernel {
            code,
            grid: [geometry.blocks, 1, launch.cluster as u32],
            threads: launch.threads as u32,
            shared_bytes: launch.shared_bytes as u32,
            words,
        });
        Ok(())
    }

    pub(super) fn kernels(&self) -> &[BoundKernel] {
        &self.kernels
    }

    /// With `early`, each kernel may start before the one ahead of it in the stream has ended.
    ///
    /// # Safety
    /// The functions' modules and all memory that the kernels use stay live until they have run.
    pub unsafe fn launch(&self, stream: &Stream, early: bool) -> Result<()> {
        // SAFETY: the same promise.
        unsafe { self.launch_in(&stream.gpu.enter()?, stream, early) }
    }

    /// # Safety
    /// As for [`Bound::launch`], and the context that was entered is the stream's.
    pub unsafe fn launch_in(&self, _: &super::Entered, stream: &Stream, early: bool) -> Result<()> {
        // SAFETY: the same promise.
        self.kernels.iter().try_for_each(|kernel| unsafe { kernel.launch(stream, early) })
    }
}

impl BoundKernel {
    pub fn is_library(&self) -> bool {
        matches!(self.code, Code::Library(_))
    }

    /// Calls `use_node` with this launch as a graph node, which is valid for that call alone.
    pub(super) fn as_node<T>(&self, use_node: impl FnOnce(&sys::CUDA_KERNEL_NODE_PARAMS) -> T) -> T {
        let mut argument = self.words.as_ptr() as *mut c_void;
        use_node(&sys::CUDA_KERNEL_NODE_PARAMS {
            func: if let Code::Own(function) = self.code { function.0 as _ } else { null_mut() },
            gridDimX: self.grid[0],
            gridDimY: self.grid[1],
            gridDimZ: self.grid[2],
            blockDimX: self.threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: self.shared_bytes,
            kernelParams: &mut argument,
            extra: null_mut(),
            kern: null_mut(),
            ctx: null_mut(),
        })
    }

    /// # Safety
    /// As for [`Bound::launch`], and the caller has entered the GPU's context.
    pub unsafe fn launch(&self, stream: &Stream, early: bool) -> Result<()> {
        if let Code::Library(product) = self.code {
            // SAFETY: the caller vouches for the memory.
            return unsafe { cublas::multiply(product, &self.words, stream) };
        }
        let mut attribute = sys::CUlaunchAttribute {
            id: CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
            pad: [0; 4],
            value: sys::CUlaunchAttributeValue { programmaticStreamSerializationAllowed: 1 },
        };
        self.as_node(|node| {
            let config = sys::CUlaunchConfig {
                gridDimX: node.gridDimX,
                gridDimY: node.gridDimY,
                gridDimZ: node.gridDimZ,
                blockDimX: node.blockDimX,
                blockDimY: 1,
                blockDimZ: 1,
                sharedMemBytes: node.sharedMemBytes,
                hStream: stream.handle.0 as _,
                attrs: &mut attribute,
                numAttrs: early.into(),
            };
            // SAFETY: the caller vouches for the kernel, and the driver copies the argument before it returns.
            unsafe { call!(cuLaunchKernelEx(&config, node.func, node.kernelParams, null_mut())) }
        })
    }
}
