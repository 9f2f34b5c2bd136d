//! Convolutions and pools.

use tk_ir::{Binary, DType, Dim, Op, PoolKind, ReduceKind, Result, Unary};

use super::Cases;
use super::builder::{Geometry, HALVING, POINT, SQUARE, taps};

/// A case that is one convolution.
struct SingleLayer {
    name: &'static str,
    input: &'static [usize],
    filters: usize,
    geometry: Geometry<'static>,
    groups: usize,
    is_transposed: bool,
}

const fn single(
    name: &'static str,
    input: &'static [usize],
    filters: usize,
    geometry: Geometry<'static>,
) -> SingleLayer {
    SingleLayer { name, input, filters, geometry, groups: 1, is_transposed: false }
}

impl SingleLayer {
    const fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    const fn transposed(self) -> Self {
        Self { is_transposed: true, ..self }
    }
}

const SINGLE_LAYERS: &[SingleLayer] = &[
    single("conv 1x1 deep", &[1, 520, 7, 7], 72, POINT),
    single("conv 3x3 narrow", &[2, 16, 19, 21], 16, SQUARE),
    single("conv 3x3 many tiles", &[5, 32, 90, 101], 32, SQUARE),
    single("conv 3x3 strided odd", &[2, 58, 15, 14], 29, HALVING),
    single("conv 1x1 strided", &[2, 64, 14, 13], 128, &[taps(1).strided(2), taps(1).strided(2)]),
    single("conv 3x1 dilated", &[1, 128, 17, 20], 80, &[taps(3).dilated(2), taps(1)]),
    single("conv stem 7x7", &[2, 3, 45, 38], 64, &[taps(7).strided(2), taps(7).strided(2)]),
    single("conv stem 3x3", &[1, 3, 33, 70], 13, HALVING),
    single("conv stem grey", &[2, 1, 21, 30], 32, &[taps(5), taps(3).dilated(2)]),
    single("conv 1-D", &[3, 40, 77], 24, &[taps(5)]),
    single("conv 1-D long", &[2, 32, 1500], 32, &[taps(11).dilated(3)]),
    single("conv 1-D depthwise", &[2, 40, 333], 40, &[taps(31)]).groups(40),
    single("conv 3-D", &[1, 16, 5, 6, 7], 20, &[taps(3), taps(2).strided(2), taps(3).dilated(2)]),
    single("conv grouped", &[2, 36, 9, 8], 30, SQUARE).groups(3),
    single("conv 3-D dense", &[2, 32, 7, 18, 19], 40, &[taps(3); 3]),
    single("conv 3-D strided", &[2, 24, 9, 10, 11], 32, &[taps(3).strided(2); 3]),
    single("conv 3-D transposed", &[1, 16, 3, 9, 5], 16, &[taps(4).strided(2); 3]).transposed(),
    single("conv grouped narrow", &[2, 96, 19, 17], 96, SQUARE).groups(24),
    single("conv grouped wide", &[2, 120, 15, 14], 216, HALVING).groups(3),
    single("conv grouped pointwise", &[2, 96, 9, 7], 48, POINT).groups(2),
    single("conv depthwise multiplied", &[1, 24, 12, 15], 48, SQUARE).groups(24),
    single("conv depthwise", &[2, 40, 13, 11], 40, SQUARE).groups(40),
    single("conv depthwise 5x5 odd", &[1, 58, 12, 15], 58, &[taps(5).strided(2), taps(5).strided(2)]).groups(58),
    single("conv transposed", &[2, 32, 9, 11], 20, HALVING).transposed(),
    single("conv transposed odd", &[2, 16, 7, 5], 9, &[taps(2).strided(2), taps(4).strided(3)]).transposed(),
    single("conv transposed grouped", &[1, 12, 5, 6], 6, &[taps(4).strided(3), taps(2).strided(2).dilated(2)])
        .groups(2)
        .transposed(),
];

impl Cases {
    pub(super) fn convolutions(&mut self) -> Result<()> {
        for layer in SINGLE_LAYERS {
            self.add(layer.name, |c| {
                let x = c.input(layer.input);
                Ok(vec![c.convolve(x, layer.filters, layer.geometry, layer.groups, layer.is_transposed)?])
            })?;
        }
        self.add("conv transposed inside", |c| {
            let x = c.input(&[2, 32, 9, 11]);
            let x = c.convolve(x, 20, HALVING, 1, true)?;
            Ok(vec![c.conv(x, 8, SQUARE)?])
        })?;
        self.add("conv upsampled", |c| {
            let x = c.input(&[2, 40, 11, 9]);
            let x = c.upsample(x, [2, 2])?;
            let x = c.conv(x, 48, SQUARE)?;
            let x = c.relu(x)?;
            let x = c.upsample(x, [1, 3])?;
            let x = c.conv(x, 32, &[taps(3), taps(5)])?;
            Ok(vec![c.conv(x, 8, POINT)?])
        })?;
        self.add("conv dense block", |c| {
            let x = c.input(&[1, 16, 13, 15]);
            let mut parts = vec![c.conv(x, 32, SQUARE)?];
            for _ in 0..4 {
                let all = c.add(Op::Concat { axis: 1 }, &parts)?;
                parts.push(c.conv(all, 16, SQUARE)?);
            }
            Ok(vec![parts[4]])
        })?;
        self.add("conv group norms", |c| {
            let mut x = c.typed_input(DType::F32, &[2, 16, 37, 41], &[0, 2], 1.0);
            for (channels, groups) in [(60, 6), (64, 16), (24, 24), (40, 1)] {
                x = c.conv(x, channels, POINT)?;
                x = c.group_norm(x, groups)?;
            }
            Ok(vec![x])
        })?;
        self.add("conv 3x3 residual", |c| {
            let x = c.typed_input(DType::F32, &[2, 128, 15, 17], &[0, 2, 3], 1.0);
            let y = c.conv(x, 128, SQUARE)?;
            let y = c.relu(y)?;
            let z = c.conv(y, 128, SQUARE)?;
            let z = c.binary(Binary::Add, z, y)?;
            Ok(vec![c.conv(z, 17, POINT)?])
        })?;
        self.add("conv bottlenecks", |c| {
            let x = c.input(&[3, 24, 50, 47]);
            let x = c.conv(x, 160, HALVING)?;
            let y = c.conv(x, 40, POINT)?;
            let y = c.conv(y, 40, SQUARE)?;
            let y = c.relu(y)?;
            let y = c.conv(y, 160, POINT)?;
            let y = c.binary(Binary::Add, y, x)?;
            Ok(vec![c.conv(y, 8, SQUARE)?])
        })?;
        self.add("conv prologues", |c| {
            let x = c.typed_input(DType::F32, &[2, 16, 13, 15], &[3], 1.0);
            let x = c.conv(x, 72, SQUARE)?;
            let mut outputs = Vec::new();
            for (filters, geometry) in [(40, POINT), (24, SQUARE), (16, &[taps(1), taps(7).dilated(3)])] {
                // The shift shows whether padding stays zero.
                let shift = c.weights(&[72, 1, 1], 1);
                let shifted = c.binary(Binary::Add, x, shift)?;
                let activated = c.relu(shifted)?;
                outputs.push(c.conv(activated, filters, geometry)?);
            }
            let gates = c.input(&[2, 72, 1, 1]);
            let gated = c.binary(Binary::Mul, x, gates)?;
            outputs.push(c.conv(gated, 200, POINT)?);
            let rows = c.input(&[3, 50, 136]);
            outputs.push(c.dense(rows, 48)?);
            Ok(outputs)
        })?;
        for (name, dtype) in [("conv uint8", DType::U8), ("conv int8", DType::I8)] {
            self.add(name, |c| {
                let mut codes = c.typed_input(dtype, &[2, 144, 13, 18], &[], 127.0);
                for (filters, geometry) in [(64, SQUARE), (272, POINT), (40, HALVING)] {
                    codes = c.integer_conv(codes, filters, geometry, None)?;
                }
                Ok(vec![codes])
            })?;
            self.add(&format!("{name} bottleneck"), |c| {
                let x = c.typed_input(dtype, &[3, 32, 70, 67], &[], 127.0);
                let x = c.integer_conv(x, 224, POINT, None)?;
                let y = c.integer_conv(x, 40, POINT, None)?;
                let y = c.integer_conv(y, 48, SQUARE, None)?;
                let y = c.integer_conv(y, 224, POINT, Some(x))?;
                let y = c.pool(y, PoolKind::Max, HALVING)?;
                Ok(vec![c.integer_conv(y, 24, POINT, None)?])
            })?;
        }
        self.add("conv stem pooled", |c| {
            let x = c.typed_input(DType::F32, &[3, 3, 150, 171], &[0, 3], 1.0);
            let x = c.conv(x, 72, &[taps(7).strided(2), taps(5).strided(2)])?;
            let x = c.pool(x, PoolKind::Max, &[taps(3).strided(2), taps(2).strided(2)])?;
            let x = c.unary(Unary::Tanh, x)?;
            Ok(vec![c.conv(x, 8, HALVING)?])
        })?;
        self.add("conv separable", |c| {
            let x = c.typed_input(DType::F32, &[3, 24, 61, 75], &[0, 2], 1.0);
            let x = c.conv(x, 24, SQUARE)?;
            let x = c.pool(x, PoolKind::Average, SQUARE)?;
            let x = c.conv(x, 88, POINT)?;
            let y = c.convolve(x, 88, SQUARE, 88, false)?;
            let y = c.relu(y)?;
            let y = c.conv(y, 88, POINT)?;
            let y = c.binary(Binary::Add, y, x)?;
            let y = c.convolve(y, 88, &[taps(5).strided(2), taps(3).strided(2)], 88, false)?;
            Ok(vec![c.conv(y, 21, POINT)?])
        })?;
        self.add("conv with run-time weights", |c| {
            let inputs = [c.input(&[2, 6, 7, 5]), c.input(&[6, 3, 3, 3]), c.input(&[6])];
            let [forward, backward] = [false, true].map(|transposed| c.window(inputs[0], HALVING, transposed));
            Ok(vec![
                c.add(Op::Conv { window: forward, groups: 2 }, &inputs)?,
                c.add(Op::ConvTranspose { window: backward, groups: 2 }, &inputs)?,
            ])
        })?;
        self.add("network", |c| {
            let x = c.input(&[2, 3, 40, 36]);
            let x = c.conv(x, 24, HALVING)?;
            let x = c.pool(x, PoolKind::Max, HALVING)?;
            let left = c.conv(x, 58, POINT)?;
            let right = c.conv(x, 58, SQUARE)?;
            let x = c.add(Op::Concat { axis: 1 }, &[left, right])?;
            let x = c.reshape(x, &[2, 2, 58, 10, 9])?;
            let x = c.transpose(x, &[0, 2, 1, 3, 4])?;
            let x = c.reshape(x, &[2, 116, 10, 9])?;
            let left = c.channels(x, 0, 58)?;
            let right = c.channels(x, 58, 58)?;
            let right = c.conv(right, 58, POINT)?;
            let right = c.convolve(right, 58, SQUARE, 58, false)?;
            let right = c.conv(right, 58, POINT)?;
            let right = c.unary(Unary::Sigmoid, right)?;
            let x = c.add(Op::Concat { axis: 1 }, &[left, right])?;
            let x = c.add(Op::Reduce { kind: ReduceKind::Mean, axes: vec![2, 3] }, &[x])?;
            let x = c.reshape(x, &[2, 116])?;
            let x = c.dense(x, 10)?;
            Ok(vec![c.add(Op::Softmax { axis: 1, log: false }, &[x])?])
        })
    }

    pub(super) fn pools(&mut self) -> Result<()> {
        self.add("pools", |c| {
            let x = c.input(&[2, 20, 13, 12]);
            let volume = c.input(&[1, 3, 5, 6, 7]);
            let padded = PoolKind::PaddedAverage { pads_after: vec![Dim::ONE; 2] };
            let large = c.pool(x, PoolKind::Average, &[taps(9).strided(2), taps(9)])?;
            Ok(vec![
                c.pool(x, PoolKind::Max, &[taps(3).dilated(2), taps(5)])?,
                c.pool(x, padded, HALVING)?,
                large,
                c.pool(volume, PoolKind::Max, &[taps(2).strided(2); 3])?,
            ])
        })
    }

    pub(super) fn direct_products(&mut self) -> Result<()> {
        self.add("integers and doubles", |c| {
            let matrices = [[2, 9, 30], [2, 30, 7]].map(|shape| c.typed_input(DType::I32, &shape, &[], 200.0));
            let operands =
                [&[2, 4, 6, 5][..], &[4, 2, 3, 3], &[4]].map(|shape| c.typed_input(DType::F64, shape, &[], 1.0));
            let [forward, backward] = [false, true].map(|transposed| c.window(operands[0], HALVING, transposed));
            let transposed = c.add(Op::ConvTranspose { window: backward, groups: 2 }, &operands)?;
            Ok(vec![
                c.add(Op::MatMul, &matrices)?,
                c.add(Op::Conv { window: forward, groups: 2 }, &operands)?,
                transposed,
            ])
        })
    }
}
