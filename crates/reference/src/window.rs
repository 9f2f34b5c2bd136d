//! Convolutions and pools of any rank.

use tk_ir::{PoolKind, Result, Sizes, Tensor, Window, memory};

use crate::column::{Column, Number, integer_limits};
use crate::linear::add_product;
use crate::{concrete, movement, reduce, signed, walk};

/// The most elements of unfolded input that a convolution holds at once.
const UNFOLDED: usize = 1 << 20;

/// Where the taps of a window fall when it slides over `image` to the positions of `places`.
struct Taps<'a> {
    window: &'a Window,
    pads: Vec<i64>,
    image: &'a [usize],
    places: &'a [usize],
}

impl Taps<'_> {
    /// Calls `visit` with the offset in the image of each tap of a place, or `None` in the padding.
    fn of(&self, place: usize, mut visit: impl FnMut(usize, Option<usize>)) {
        let Window { kernel, strides, dilations, .. } = self.window;
        for tap in 0..self.window.taps() {
            let mut place_left = place;
            let mut tap_left = tap;
            let mut offset = 0;
            let mut stride = 1;
            let mut inside = true;
            for axis in (0..kernel.len()).rev() {
                let reach = place_left % self.places[axis] * strides[axis] + tap_left % kernel[axis] * dilations[axis];
                let at = reach as i64 - self.pads[axis];
                inside &= (0..self.image[axis] as i64).contains(&at);
                offset += if inside { at as usize * stride } else { 0 };
                place_left /= self.places[axis];
                tap_left /= kernel[axis];
                stride *= self.image[axis];
            }
            visit(tap, inside.then_some(offset));
        }
    }

    /// The offsets for a run of places, as `[tap, place]`, with `usize::MAX` in the padding.
    fn table(&self, first: usize, count: usize) -> Result<Vec<usize>> {
        let mut table = memory::zeroed(self.window.taps() * count)?;
        for place in 0..count {
            self.of(first + place, |tap, offset| table[tap * count + place] = offset.unwrap_or(usize::MAX));
        }
        Ok(table)
    }
}

pub fn conv(inputs: &[&Tensor], window: &Window, groups: usize, transposed: bool, sizes: &Sizes) -> Result<Tensor> {
    let conv = if inputs[0].dtype().is_float() { conv_as::<f64> } else { conv_as::<i64> };
    conv(inputs, window, groups, transposed, sizes)
}

fn conv_as<T: Number>(
    inputs: &[&Tensor],
    window: &Window,
    groups: usize,
    transposed: bool,
    sizes: &Sizes,
) -> Result<Tensor> {
    let given = inputs[0].shape();
    let filter = inputs[1].shape();
    let spatial = concrete(&window.output, sizes)?;
    let channels = if transposed { filter[1] * groups } else { filter[0] };
    let shape = [&[given[0], channels], &spatial[..]].concat();
    let x = T::all(inputs[0])?;
    let mut y = walk::filled(&shape, T::default())?;
    let x_area: usize = given[2..].iter().product();
    let y_area: usize = spatial.iter().product();
    if let Some(bias) = inputs.get(2) {
        y.chunks_mut(y_area.max(1)).zip(T::all(bias)?.iter().cycle()).for_each(|(plane, &bias)| plane.fill(bias));
    }
    if x.is_empty() || y.is_empty() {
        return T::column(y).into_tensor(inputs[0].dtype(), &shape);
    }
    let x_depth = given[1] / groups;
    let y_depth = channels / groups;
    let (image, places) = if transposed { (&spatial[..], &given[2..]) } else { (&given[2..], &spatial[..]) };
    let taps = Taps { window, pads: signed(&window.pads, sizes)?, image, places };
    let area = places.iter().product::<usize>();
    let unfolded_rows = filter[1] * window.taps();
    let weights = match transposed {
        true => T::all(&movement::transpose(&inputs[1].reshaped([groups, x_depth, unfolded_rows])?, &[0, 2, 1])?)?,
        false => T::all(inputs[1])?,
    };
    let run = (UNFOLDED / unfolded_rows).max(1);
    for first in (0..area).step_by(run) {
        let count = run.min(area - first);
        let table = taps.table(first, count)?;
        let parts = x.chunks(x_depth * x_area).zip(y.chunks_mut(y_depth * y_area));
        for ((x, y), weights) in parts.zip(weights.chunks(weights.len() / groups).cycle()) {
            if transposed {
                let part = x.chunks(area).flat_map(|plane| &plane[first..first + count]).copied();
                let part = memory::collect(x_depth * count, part)?;
                let mut spread = walk::filled(&[unfolded_rows, count], T::default())?;
                add_product(weights, &part, &mut spread, x_depth, count);
                for (plane, spread) in y.chunks_mut(y_area).zip(spread.chunks(table.len())) {
                    for (&offset, &value) in table.iter().zip(spread).filter(|(offset, _)| **offset != usize::MAX) {
                        plane[offset] = plane[offset].plus(value);
                    }
                }
            } else {
                let mut unfolded = memory::reserve(unfolded_rows * count)?;
                for plane in x.chunks(x_area) {
                    unfolded.extend(table.iter().map(|&offset| plane.get(offset).copied().unwrap_or_default()));
                }
                let mut sums = walk::filled(&[y_depth, count], T::default())?;
                add_product(weights, &unfolded, &mut sums, unfolded_rows, count);
                for (plane, sums) in y.chunks_mut(area).zip(sums.chunks(count)) {
                    plane[first..].iter_mut().zip(sums).for_each(|(y, &sum)| *y = y.plus(sum));
                }
            }
        }
    }
    T::column(y).into_tensor(inputs[0].dtype(), &shape)
}

pub fn pool(input: &Tensor, kind: &PoolKind, window: &Window, sizes: &Sizes) -> Result<Tensor> {
    match input.dtype().is_float() {
        true => pool_as(input, kind, window, sizes, f64::NEG_INFINITY),
        false => pool_as(input, kind, window, sizes, integer_limits(input.dtype()).0),
    }
}

fn pool_as<T: Number>(input: &Tensor, kind: &PoolKind, window: &Window, sizes: &Sizes, lowest: T) -> Result<Tensor> {
    let image = &input.shape()[2..];
    let places = concrete(&window.output, sizes)?;
    let pads = signed(&window.pads, sizes)?;
    let padded = match kind {
        PoolKind::PaddedAverage { pads_after } => {
            let both = image.iter().zip(&pads).zip(signed(pads_after, sizes)?);
            Some(
                both.map(|((&size, before), after)| (size as i64 + before + after).max(0) as usize).collect::<Vec<_>>(),
            )
        }
        _ => None,
    };
    let padded = padded.as_ref().map(|image| Taps { window, pads: vec![0; pads.len()], image, places: &places });
    let taps = Taps { window, pads, image, places: &places };
    let shape = [&input.shape()[..2], &places[..]].concat();
    let x = T::all(input)?;
    let mut y = walk::filled(&shape, T::default())?;
    let x_area: usize = image.iter().product();
    let y_area: usize = places.iter().product();
    for place in 0..y_area {
        let mut offsets = Vec::new();
        taps.of(place, |_, offset| offsets.extend(offset));
        let mut divisor = if padded.is_some() { 0 } else { offsets.len() };
        padded.iter().for_each(|padded| padded.of(place, |_, offset| divisor += usize::from(offset.is_some())));
        for plane in 0..shape[0] * shape[1] {
            let values = offsets.iter().map(|offset| x[plane * x_area + offset]);
            y[plane * y_area + place] = match kind {
                PoolKind::Max => values.fold(lowest, |best, x| if reduce::beats(x, best, true) { x } else { best }),
                _ => values.fold(T::default(), T::plus).per(divisor),
            };
        }
    }
    Column::into_tensor(T::column(y), input.dtype(), &shape)
}
