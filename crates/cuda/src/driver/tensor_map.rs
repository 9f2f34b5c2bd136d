//! Encodes the tensor maps that TMA copies take.

use cudarc::driver::sys::{
    CUtensorMap, CUtensorMapDataType as DataType, CUtensorMapFloatOOBfill, CUtensorMapInterleave,
    CUtensorMapL2promotion, CUtensorMapSwizzle as Swizzle,
};
use tk_engine::{Address, Result};
use tk_ir::Dim;

use super::call;
use crate::launch::{Format, TensorMap, Traversal};

const MOST_AXES: usize = 5;

#[repr(align(128))]
struct Aligned(CUtensorMap);

pub fn encode(map: &TensorMap, base: Address, value: &dyn Fn(&Dim) -> Result<i64>) -> Result<[u64; 16]> {
    // Arrays, since a run must not allocate.
    let numbers = |dims: &[Dim]| -> Result<[i64; MOST_AXES]> {
        let mut numbers = [0; MOST_AXES];
        for (number, dim) in numbers.iter_mut().zip(dims) {
            *number = value(dim)?;
        }
        Ok(numbers)
    };
    assert!(map.sizes.len() <= MOST_AXES && map.strides.len() + 1 == map.sizes.len());
    let sizes = numbers(&map.sizes)?;
    let strides = numbers(&map.strides)?;
    let dtype = match map.format {
        Format::F32 => DataType::CU_TENSOR_MAP_DATA_TYPE_FLOAT32,
        Format::Tf32 => DataType::CU_TENSOR_MAP_DATA_TYPE_TFLOAT32,
        Format::I8 | Format::U8 | Format::E4m3 => DataType::CU_TENSOR_MAP_DATA_TYPE_UINT8,
        Format::F16 => DataType::CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
        Format::Bf16 => DataType::CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
    };
    let swizzle = match map.row_bytes {
        32 => Swizzle::CU_TENSOR_MAP_SWIZZLE_32B,
        64 => Swizzle::CU_TENSOR_MAP_SWIZZLE_64B,
        _ => Swizzle::CU_TENSOR_MAP_SWIZZLE_128B,
    };
    let interleave = CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE;
    let promotion = CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
    let zeros = CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE;
    let rank = map.sizes.len() as u32;
    let row = (map.row_bytes / map.format.size()) as u32;
    let size_list = sizes.as_ptr().cast();
    let stride_list = strides.as_ptr().cast();
    let mut encoded = Aligned(CUtensorMap { opaque: [0; 16] });
    match &map.traversal {
        Traversal::Tiled(outer) => {
            assert!(outer.len() + 1 == map.sizes.len());
            let mut tile = [row; MOST_AXES];
            tile[1..].iter_mut().zip(outer).for_each(|(tile, &size)| *tile = size as u32);
            // SAFETY: the arrays have the lengths that the rank asks for.
            unsafe {
                call!(cuTensorMapEncodeTiled(
                    &mut encoded.0,
                    dtype,
                    rank,
                    base as _,
                    size_list,
                    stride_list,
                    tile.as_ptr(),
                    [1; MOST_AXES].as_ptr(),
                    interleave,
                    swizzle,
                    promotion,
                    zeros
                ))
            }?;
        }
        Traversal::Im2col { lower, upper, steps, pixels } => {
            let corner = |dims: &[Dim]| numbers(dims).map(|corner| corner.map(|at| at as i32));
            let lower = corner(lower)?;
            let upper = corner(upper)?;
            let steps = [1, steps[0], steps[1], steps.get(2).copied().unwrap_or(1), 1].map(|step| step as u32);
            assert!(matches!(rank, 4 | 5));
            // SAFETY: the arrays have at least the lengths that the rank asks for.
            unsafe {
                call!(cuTensorMapEncodeIm2col(
                    &mut encoded.0,
                    dtype,
                    rank,
                    base as _,
                    size_list,
                    stride_list,
                    lower.as_ptr(),
                    upper.as_ptr(),
                    row,
                    *pixels as u32,
                    steps.as_ptr(),
                    interleave,
                    swizzle,
                    promotion,
                    zeros
                ))
            }?;
        }
    }
    // Drivers up to 13.1 set this bit wrongly for tensors under 128 KiB.
    let span = sizes[1..rank as usize].iter().zip(&strides).map(|(size, stride)| (size - 1) * stride).sum::<i64>()
        + sizes[0] * map.format.size() as i64;
    if span < 128 << 10 {
        encoded.0.opaque[1] &= !(1 << 21);
    }
    Ok(encoded.0.opaque)
}
