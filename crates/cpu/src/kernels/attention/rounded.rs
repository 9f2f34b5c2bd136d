//! The two products of attention in BF16. The scores, the softmax and the sums stay FP32.

use std::ops::Range;

use crate::kernels::bf16::numbers::{Numbers, pad};
use crate::kernels::gemm::{Panels, Rows, Strip, odd_lines};
use crate::kernels::lookahead::Lookahead;
use crate::simd::{Half, MAX_LANES, Vector, each_vector, transpose};

/// The words from one rounded row to the next.
#[inline(always)]
pub fn pitch(panels: &Panels) -> usize {
    odd_lines(panels.depth + MAX_LANES)
}

/// # Safety
/// The rows are valid, and those of `to` are [`pitch`] apart.
#[inline(always)]
unsafe fn round_rows<V: Vector>(from: Rows, [rows, steps]: [usize; 2], to: Rows) {
    for row in 0..rows {
        Numbers::floats(from.at(row, 0)).round::<V>(to.at(row, 0).cast(), steps);
        pad(to.at(row, 0).cast(), steps);
    }
}

/// Packs keys, each of which is a column.
///
/// # Safety
/// The instruction set multiplies BF16, `to` has room for the panels, and `spare` for one panel's columns as rows.
#[inline(always)]
pub unsafe fn pack_keys<V: Vector>(keys: Rows, panels: &Panels, to: *mut f32, spare: *mut f32) {
    let rounded = Rows::new(spare, pitch(panels));
    for panel in 0..panels.count {
        let own = panels.columns_of(panel..panel + 1);
        round_rows::<V>(keys.from(own.start, 0), [own.len(), panels.steps], rounded);
        let words = to.add(panels.offset(panel) + panels.pitch(panel));
        transpose(spare, rounded.stride, words, panels.pitch(panel) as isize, [own.len(), panels.depth]);
    }
}

/// Packs values, each of which is a step of the depth.
///
/// # Safety
/// `to` has room for the panels.
#[inline(always)]
pub unsafe fn pack_values<V: Vector>(values: Rows, panels: &Panels, to: *mut f32) {
    for panel in 0..panels.count {
        let own = panels.columns_of(panel..panel + 1);
        let words = Rows::new(to.add(panels.offset(panel) + panels.pitch(panel)), panels.pitch(panel));
        for word in 0..panels.depth {
            each_vector!(V, own.len(), |at, count| {
                let mut pair = [V::splat(0.0); 2];
                for half in 0..2 {
                    if 2 * word + half < panels.steps {
                        let value = V::load_up_to(values.at(2 * word + half, own.start + at), count);
                        pair[half] = value.round_to(Half::BF16);
                    }
                }
                pair[0].bit_field(16, 0xffff).add_words(pair[1]).store(words.at(word, at));
            });
        }
    }
}

/// The product of some rows with some panels, over a part of the depth. The rows are cleared just before that part.
///
/// # Safety
/// The micro-kernel has begun, `spare` has room for the rounded rows, and both it and the output for whole tiles.
#[inline(always)]
pub unsafe fn multiply<V: Vector>(
    (left, rows): (Rows, usize),
    (packed, panels): (*const f32, &Panels),
    (own, depth): (Range<usize>, Range<usize>),
    output: Rows,
    spare: *mut f32,
) {
    let micro = panels.micro;
    let first = depth.start - depth.start % micro.step_multiple();
    if first < depth.start {
        (0..rows).for_each(|row| left.at(row, first).write_bytes(0, depth.start - first));
    }
    let rounded = Rows::new(spare, pitch(panels));
    round_rows::<V>(left.from(0, first), [rows, depth.end - first], rounded);
    for panel in own {
        let columns = panels.columns_of(panel..panel + 1);
        let weights = packed.add(panels.offset(panel) + (1 + first / 2) * panels.pitch(panel));
        let words = micro.weight_words(depth.end - first);
        let strip = Strip::bare(rounded, words, weights, columns.len(), output.from(0, columns.start));
        micro.sum_bf16::<V>(&strip, rows, &mut Lookahead::idle(weights), || {});
    }
}
