//! Runs a formula's instructions tile by tile.

use std::ops::Range;

use half::{bf16, f16};
use tk_ir::{Binary, DType};

use super::compile::{Access, Action, Axis, Coordinate, Formula, Instruction, Lookup, MAX_RANK};
use super::lanes::{Class, Lanes, Target};
use super::{TILE, arithmetic, chain};
use crate::simd::{Half, MAX_LANES, Vector, copy, each_vector, transpose};
use crate::stage::Frame;
use crate::strided::is_byte;

/// Names the element type in memory and the lane type of a dtype in a class, and the conversions between them.
macro_rules! with_conversions {
    ($dtype:expr, |$stored:ident, $widen:pat_param, $narrow:pat_param| $body:expr) => {
        with_conversions!(@ $dtype, $stored, $widen, $narrow, $body,
            (DType::I8, Class::Single) => i8, f32, f32::from, |x| x as i8;
            (DType::U8, Class::Single) => u8, f32, f32::from, |x| x as u8;
            (DType::Bool, _) => u8, f32, |x| f32::from(u8::from(x != 0)), |x| u8::from(x != 0.0);
            (DType::F16, _) => f16, f32, f16::to_f32, f16::from_f32;
            (DType::BF16, _) => bf16, f32, bf16::to_f32, bf16::from_f32;
            (DType::F32, _) => f32, f32, |x| x, |x| x;
            (DType::I8, _) => i8, i64, i64::from, |x| x as i8;
            (DType::I16, _) => i16, i64, i64::from, |x| x as i16;
            (DType::I32, _) => i32, i64, i64::from, |x| x as i32;
            (DType::U8 | DType::Coded(_), _) => u8, i64, i64::from, |x| x as u8;
            (DType::U16, _) => u16, i64, i64::from, |x| x as u16;
            (DType::U32, _) => u32, i64, i64::from, |x| x as u32;
            _ => u64, u64, |x| x, |x| x)
    };
    (@ $dtype:expr, $stored:ident, $widen:pat_param, $narrow:pat_param, $body:expr,
        $($case:pat => $memory:ty, $lane:ty, $up:expr, $down:expr);*) => {
        match $dtype {
            $($case => {
                type $stored = $memory;
                let ($widen, $narrow) = conversions::<$memory, $lane>($up, $down);
                $body
            })*
        }
    };
}

#[inline(always)]
fn conversions<M, L>(up: impl Fn(M) -> L, down: impl Fn(L) -> M) -> (impl Fn(M) -> L, impl Fn(L) -> M) {
    (up, down)
}

struct Tile<'a> {
    frame: &'a Frame<'a>,
    /// The positions on the outer axes.
    outer: [usize; MAX_RANK],
    row: usize,
    rows: usize,
    column: usize,
    columns: usize,
    /// The result of each instruction so far.
    values: *mut Lanes,
}

impl Formula {
    /// Computes a block of the output.
    ///
    /// # Safety
    /// The block lies inside the output, and the frame is as [`crate::stage::Routine::run`] needs it.
    pub unsafe fn apply<V: Vector>(&self, rows: Range<usize>, columns: Range<usize>, frame: &Frame) {
        V::outlined(
            #[inline(always)]
            || {
                let values = frame.scratch.add(self.spare + 2 * TILE).cast();
                let mut tile = Tile { frame, outer: [0; MAX_RANK], row: 0, rows: 0, column: 0, columns: 0, values };
                let pitch = columns.len().clamp(1, self.tile_columns).next_multiple_of(MAX_LANES);
                let mut row = rows.start;
                while row < rows.end {
                    let mut rest = row / self.run;
                    for (position, size) in tile.outer.iter_mut().zip(&self.outer) {
                        *position = rest % size;
                        rest /= size;
                    }
                    tile.row = row % self.run;
                    tile.rows = (TILE / pitch).min(self.run - tile.row).min(rows.end - row);
                    for column in columns.clone().step_by(pitch) {
                        tile.column = column;
                        tile.columns = pitch.min(columns.end - column);
                        self.evaluate::<V>(&tile);
                    }
                    row += tile.rows;
                }
            },
        );
    }

    #[inline(always)]
    unsafe fn evaluate<V: Vector>(&self, tile: &Tile) {
        let root = self.instructions.len() - 1;
        let output = tile.locate(&self.output);
        for (position, instruction) in self.instructions.iter().enumerate() {
            let Instruction { ref action, dtype, class, wide, tall, register } = *instruction;
            let (columns, pitch) = match (wide, class) {
                (true, _) => (tile.columns, tile.columns.next_multiple_of(V::LANES)),
                (false, Class::Single) => (V::LANES, V::LANES),
                (false, _) => (1, 1),
            };
            let own = Lanes {
                start: tile.frame.scratch.add(register).cast(),
                row_stride: if tall { pitch as isize } else { 0 },
                column_mask: if wide { usize::MAX } else { 0 },
            };
            let lanes = if self.direct && position == root { output } else { own };
            let mut to = Target { lanes, rows: if tall { tile.rows } else { 1 }, columns };
            let class_of = |operand: usize| self.instructions[operand].class;
            let value = |operand: usize| *tile.values.add(operand);
            match *action {
                Action::Nothing => continue,
                Action::Constant(ref repeated) => to.lanes.start = repeated.0.as_ptr().cast_mut().cast(),
                Action::Read(ref access) if access.column_stride == 1 && is_lane_type(dtype) => {
                    to.lanes = tile.locate(access);
                }
                Action::Read(ref access) => read::<V>(access, class, tile.locate(access), to),
                Action::Size(ref size) => to.fill(|_, _| size.eval(tile.frame.sizes).unwrap_or(0)),
                Action::Index(Axis::Column) => to.fill(|_, column| (tile.column + column) as i64),
                Action::Index(Axis::Row) => to.fill(|row, _| (tile.row + row) as i64),
                Action::Index(Axis::Outer(axis)) => to.fill(|_, _| tile.outer[axis] as i64),
                Action::Load(ref lookup) => {
                    tile.load::<V>(lookup, (dtype, class), tile.frame.scratch.add(self.spare).cast(), to)
                }
                Action::Unary(op, a) => arithmetic::unary::<V>(op, class_of(a), value(a), to),
                Action::Binary(Binary::Shr, a, b) if dtype == DType::U64 => {
                    arithmetic::shift_unsigned_right(value(a), value(b), to)
                }
                Action::Binary(op, a, b) => arithmetic::binary::<V>(op, class_of(a), value(a), value(b), to),
                Action::Chain(first, ref links) => chain::run::<V>(first, links, tile.values, to),
                Action::TimesSigmoid(a, b) => arithmetic::times_sigmoid::<V>(value(a), value(b), to),
                Action::Select(condition, a, b) => {
                    arithmetic::select::<V>(class, value(condition), value(a), value(b), to);
                }
                Action::Cast(a) => {
                    arithmetic::cast::<V>((self.instructions[a].dtype, class_of(a)), (dtype, class), value(a), to)
                }
            }
            let may_overflow = matches!(action, Action::Unary(..) | Action::Binary(..) | Action::Cast(_));
            if class == Class::Integer && dtype.size() < size_of::<i64>() && may_overflow {
                arithmetic::wrap(dtype, to);
            }
            tile.values.add(position).write(to.lanes);
        }
        if !self.direct {
            let to = Target { lanes: output, rows: tile.rows, columns: tile.columns };
            write::<V>(&self.output, self.instructions[root].class, *tile.values.add(root), to);
        }
    }
}

fn is_lane_type(dtype: DType) -> bool {
    matches!(dtype, DType::F32 | DType::F64 | DType::I64)
}

/// # Safety
/// For every method: the tile lies inside the output, and the values that it names have been computed.
impl Tile<'_> {
    /// The tile's first element in a view, and the stride of its rows.
    #[inline(always)]
    unsafe fn locate(&self, access: &Access) -> Lanes {
        let outer = access.outer_strides.iter().zip(&self.outer).map(|(stride, &at)| stride * at as isize);
        let inner = self.row as isize * access.row_stride + self.column as isize * access.column_stride;
        let bytes = (access.offset + inner + outer.sum::<isize>()) * access.dtype.size() as isize;
        let start = self.frame.address(access.place).wrapping_offset(bytes);
        Lanes { start, row_stride: access.row_stride, column_mask: usize::MAX }
    }

    /// The offset of the coordinates that are the same all along a row.
    #[inline(always)]
    unsafe fn row_offset(&self, coordinates: &[Coordinate], row: usize) -> isize {
        coordinates.iter().map(|at| at.offset(*(*self.values.add(at.value)).at(row, 0))).sum()
    }

    /// Writes the offset of each column's element from the start of its row.
    #[inline(always)]
    unsafe fn column_offsets(&self, lookup: &Lookup, shift: i64, row: usize, offsets: &mut [isize]) {
        offsets.iter_mut().zip(0..).for_each(|(offset, column)| *offset = column * lookup.column_stride);
        if let Some(at) = &lookup.shifted {
            offsets.iter_mut().zip(0..).for_each(|(offset, column)| *offset += at.offset(shift.wrapping_add(column)));
        }
        for at in &lookup.wide {
            let positions = std::slice::from_raw_parts((*self.values.add(at.value)).at(row, 0), offsets.len());
            offsets.iter_mut().zip(positions).for_each(|(offset, &position)| *offset += at.offset(position));
        }
    }

    #[inline(always)]
    unsafe fn load<V: Vector>(&self, lookup: &Lookup, held: (DType, Class), offsets: *mut isize, to: Target) {
        let (dtype, class) = held;
        let base = self.frame.address(lookup.place);
        let first = lookup.offset + self.column as isize * lookup.column_stride;
        let step = lookup.column_stride + lookup.shifted.as_ref().map_or(0, |at| at.stride);
        let is_dense = class == Class::Single && dtype != DType::Bool && step == 1 && lookup.wide.is_empty();
        let offsets = std::slice::from_raw_parts_mut(offsets, to.columns);
        let mut offsets_shift = None;
        for row in 0..to.rows {
            let start = first + self.row_offset(&lookup.narrow, row);
            let (shift, is_inside) = lookup.shifted.as_ref().map_or((0, true), |at| {
                let shift = (*(*self.values.add(at.value)).at::<i64>(row, 0)).wrapping_add(self.column as i64);
                (shift, (0..=at.last + 1 - to.columns as i64).contains(&shift))
            });
            if is_dense && is_inside {
                let start = start + lookup.shifted.as_ref().map_or(0, |at| at.offset(shift));
                let from = base.wrapping_offset(start * dtype.size() as isize);
                read_row::<V>(from, dtype, to.lanes.at(row, 0), to.columns);
                continue;
            }
            if offsets_shift.replace(shift) != Some(shift) || lookup.scattered {
                self.column_offsets(lookup, shift, row, offsets);
            }
            gather_row(held, base, start, offsets.as_ptr(), row, to);
        }
    }
}

impl Coordinate {
    #[inline(always)]
    fn offset(&self, position: i64) -> isize {
        position.max(0).min(self.last) as isize * self.stride
    }
}

unsafe fn gather_row(
    held: (DType, Class),
    base: *const u8,
    start: isize,
    offsets: *const isize,
    row: usize,
    to: Target,
) {
    with_conversions!(held, |Stored, widen, _| {
        let from = base.cast::<Stored>().wrapping_offset(start);
        let row = to.lanes.row_stride * row as isize;
        for column in 0..to.columns {
            let value = widen(*from.wrapping_offset(*offsets.add(column)));
            write_lane(to.lanes.start, row + column as isize, value);
        }
    });
}

#[inline(always)]
unsafe fn write_lane<T>(start: *mut u8, index: isize, value: T) {
    start.cast::<T>().offset(index).write(value);
}

/// Widens a dense run of floats or codes.
#[inline(always)]
unsafe fn read_row<V: Vector>(from: *const u8, dtype: DType, to: *mut f32, length: usize) {
    let halves = from.cast::<u16>();
    match Half::of(dtype) {
        Some(half) => each_vector!(V, length, |at, count| {
            V::load_narrow_up_to(halves.add(at), half, count).store_up_to(to.add(at), count);
        }),
        None if is_byte(dtype) => each_vector!(V, length, |at, count| {
            V::load_codes_up_to(from.add(at), dtype == DType::I8, count).store_up_to(to.add(at), count);
        }),
        None => copy::<V>(from.cast(), to, length),
    }
}

#[inline(always)]
unsafe fn read<V: Vector>(access: &Access, class: Class, from: Lanes, to: Target) {
    let step = access.column_stride;
    match access.dtype {
        DType::F32 if step == 0 => {
            for row in 0..to.rows {
                V::splat(*from.at(row, 0)).store(to.lanes.at(row, 0));
            }
        }
        DType::F32 if access.row_stride == 1 => {
            transpose(from.start.cast(), step, to.lanes.start.cast(), to.lanes.row_stride, [to.columns, to.rows]);
        }
        DType::I8 | DType::U8 | DType::F16 | DType::BF16 if class == Class::Single && step == 1 => {
            for row in 0..to.rows {
                let start = from.start.offset(row as isize * from.row_stride * access.dtype.size() as isize);
                read_row::<V>(start, access.dtype, to.lanes.at(row, 0), to.columns);
            }
        }
        dtype => read_converting((dtype, class), from, step, to),
    }
}

unsafe fn read_converting(held: (DType, Class), from: Lanes, step: isize, to: Target) {
    with_conversions!(held, |Stored, widen, _| {
        to.fill(|row, column| widen(*from.at::<Stored>(row, 0).offset(column as isize * step)));
    });
}

#[inline(always)]
unsafe fn write<V: Vector>(access: &Access, class: Class, from: Lanes, to: Target) {
    let step = access.column_stride;
    match access.dtype {
        DType::F32 if step == 1 => to.vectors::<V, 1>(
            [from],
            #[inline(always)]
            |[x]| x,
        ),
        DType::F32 if access.row_stride == 1 && from.column_mask != 0 => {
            transpose(from.start.cast(), from.row_stride, to.lanes.start.cast(), step, [to.rows, to.columns]);
        }
        DType::F32 if from.column_mask != 0 => {
            for row in 0..to.rows {
                let values = std::slice::from_raw_parts(from.at::<f32>(row, 0), to.columns);
                let start = to.lanes.at::<f32>(row, 0);
                values.iter().enumerate().for_each(|(column, &value)| *start.offset(column as isize * step) = value);
            }
        }
        DType::I8 | DType::U8 if class == Class::Single && step == 1 => {
            for row in 0..to.rows {
                each_vector!(V, to.columns, |column, count| {
                    V::load_up_to(from.at(row, column), count).store_codes_up_to(to.lanes.at(row, column), count);
                });
            }
        }
        DType::F16 | DType::BF16 if step == 1 => {
            let half = if access.dtype == DType::F16 { Half::F16 } else { Half::BF16 };
            for row in 0..to.rows {
                each_vector!(V, to.columns, |column, count| {
                    V::load_up_to(from.at(row, column), count).store_narrow_up_to(
                        to.lanes.at(row, column),
                        half,
                        count,
                    );
                });
            }
        }
        dtype => write_converting((dtype, class), from, step, to),
    }
}

unsafe fn write_converting(held: (DType, Class), from: Lanes, step: isize, to: Target) {
    with_conversions!(held, |Stored, _, narrow| {
        for row in 0..to.rows {
            let start = to.lanes.at::<Stored>(row, 0);
            for column in 0..to.columns {
                *start.offset(column as isize * step) = narrow(*from.at(row, column));
            }
        }
    });
}
