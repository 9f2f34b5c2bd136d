//! Chooses and sets up the routines of a direct convolution, transposed or not.

use tk_ir::{Result, Sizes, Window};

use super::Stages;
use super::bf16::Bf16Product;
use super::channelwise::{Channelwise, Combine};
use super::finish::{Destination, Finish};
use super::gemm::Panels;
use super::integer::{CodeProduct, CodeWindows, CodeWinograd, Coding};
use super::micro::MicroKernel;
use super::pack::Pack;
use super::product::{Left, Product, Right};
use super::sliding::{AXES, Line, Sliding, combinations, spatial};
use crate::stage::{Lines, Machine, Place};
use crate::strided::Strided;

pub struct Convolution<'a> {
    pub window: &'a Window,
    pub groups: usize,
    pub transposed: bool,
    pub weights: &'a Strided,
    /// For an input of codes. The weights are codes too then, unless it is depthwise.
    pub coding: Option<Coding>,
    /// A depthwise convolution needs none.
    pub micro: MicroKernel,
    pub machine: &'a Machine,
}

/// The outputs of a transposed convolution whose padded positions leave the same remainders by the
/// strides. They meet the same taps, and so are an ordinary convolution. An ordinary one is one phase.
struct Phase {
    remainders: [usize; AXES],
    taps: [Vec<usize>; AXES],
}

impl Convolution<'_> {
    fn phases(&self) -> Vec<Phase> {
        let kernel = spatial(&self.window.kernel, 1);
        let dilations = spatial(&self.window.dilations, 1);
        let periods = if self.transposed { spatial(&self.window.strides, 1) } else { [1; AXES] };
        let remainders = periods.map(|period| (0..period).collect::<Vec<_>>());
        let phase = |remainders: [usize; AXES]| {
            let taps = |axis: usize| {
                (0..kernel[axis]).filter(move |tap| tap * dilations[axis] % periods[axis] == remainders[axis])
            };
            Phase { remainders, taps: std::array::from_fn(|axis| taps(axis).collect()) }
        };
        combinations(remainders.each_ref().map(Vec::as_slice)).into_iter().map(phase).collect()
    }

    /// The input and output channels of a group.
    fn channels(&self) -> (usize, usize) {
        let outer = self.weights.shape[0] / self.groups;
        let inner = self.weights.shape[1];
        if self.transposed { (outer, inner) } else { (inner, outer) }
    }

    fn is_depthwise(&self) -> bool {
        self.groups > 1 && self.channels() == (1, 1)
    }

    /// How each phase's weights are packed, one after another.
    fn packs(&self, bias: Option<&Strided>) -> Vec<(Phase, Pack)> {
        let weights = self.weights;
        let isa = self.machine.isa;
        let (inputs, outputs) = self.channels();
        let strides = spatial(&weights.strides[2..], 0);
        let mut start = 0;
        let pack = |phase: Phase| {
            let offset = |tap: [usize; AXES]| tap.iter().zip(strides).map(|(&at, stride)| at as isize * stride).sum();
            let taps: Vec<isize> =
                combinations(phase.taps.each_ref().map(Vec::as_slice)).into_iter().map(offset).collect();
            let mut groups = weights.clone();
            groups.subsample(0, 0, weights.shape[0] / self.groups, if self.is_depthwise() { 1 } else { self.groups });
            let (panels, column_axis) = match self.is_depthwise() {
                true => (Panels::single(self.groups, taps.len(), isa), 0),
                false => (self.micro.panels(outputs, taps.len() * inputs, isa), usize::from(self.transposed)),
            };
            let pack = Pack {
                weights: weights.clone(),
                matrices: groups.walk([0]),
                taps,
                channels: inputs,
                channel_stride: weights.strides[1 - column_axis],
                column_stride: weights.strides[column_axis],
                bias: bias.cloned(),
                panels,
                start,
                machine: *self.machine,
            };
            start = pack.end();
            (phase, pack)
        };
        self.phases().into_iter().map(pack).collect()
    }

    pub fn pack(&self, bias: Option<&Strided>) -> Stages {
        let coding = self.coding.filter(|_| !self.is_depthwise());
        Stages::packing(self.packs(bias).into_iter().map(|(_, pack)| pack), coding, self.machine)
    }

    /// Packs codes for Winograd's tile of this side.
    pub fn pack_transformed(&self, side: usize, coding: Coding) -> Stages {
        let routine = CodeWinograd::pack(side, self.packs(None).remove(0).1, coding);
        Stages { shared: routine.pack.end(), stages: vec![self.machine.stage(routine)] }
    }

    pub fn compute(
        &self,
        (input, picks): (&Strided, &[usize]),
        packed: Place,
        destination: &Destination,
        sizes: &Sizes,
    ) -> Result<Stages> {
        let mut stages = Stages::default();
        for (phase, Pack { panels, start, .. }) in self.packs(None) {
            let mut lines = Line::all(self.window, sizes)?;
            let mut destination = destination.clone();
            let mut written = Lines::all(&destination.output.shape);
            if self.transposed {
                for (axis, line) in lines.iter_mut().enumerate().skip(AXES - self.window.kernel.len()) {
                    let period = line.step;
                    let pad = -line.taps[0];
                    let first = (phase.remainders[axis] as isize - pad).rem_euclid(period as isize);
                    let output = line.output.saturating_sub(first as usize).div_ceil(period);
                    destination.subsample(axis + input.rank() - AXES, first as usize, period, output);
                    let taps = phase.taps[axis].iter().map(|&tap| (first - line.taps[tap]) / period as isize).collect();
                    *line = Line { output, step: 1, taps };
                    match axis {
                        1 => written = Lines { first: first as usize, period, count: output, ..written },
                        _ => written.width = output,
                    }
                }
            }
            if destination.output.elements() == 0 {
                continue;
            }
            let sliding = Sliding::new(input, lines);
            let machine = self.machine;
            let pitch = panels.pitch(0);
            let right = Right { place: packed, start, panels, groups: self.groups, rows_per_matrix: usize::MAX };
            let finish = || Finish::new(&destination, 1, sizes);
            let stage = match (self.coding, self.is_depthwise()) {
                (None, true) => {
                    let combine = Combine::Weighted { place: packed, start, pitch };
                    machine.stage(Channelwise::new(sliding, combine, finish()?, machine))
                }
                (None, false) if matches!(self.micro, MicroKernel::Bf16(_)) => {
                    let left = (left_operand(sliding), picks);
                    machine.stage(Bf16Product::new(left, right, (&destination, 1), sizes, machine)?)
                }
                (None, false) => {
                    machine.stage(Product::new(left_operand(sliding), right, finish()?, machine).picking(picks))
                }
                (Some(_), true) => machine.stage(CodeWindows::new(
                    sliding,
                    Some((packed, start, pitch)),
                    &destination,
                    sizes,
                    machine,
                )?),
                (Some(coding), false) => machine.stage(CodeProduct::new(
                    (left_operand(sliding), coding),
                    right,
                    (&destination, 1),
                    sizes,
                    machine,
                )?),
            };
            stages.stages.push(stage.writing(written));
        }
        Ok(stages)
    }
}

/// A pointwise convolution of a dense image is a plain matrix product.
fn left_operand(sliding: Sliding) -> Left {
    let whole = |(line, size): (&Line, usize)| line.taps == [0] && line.step == 1 && line.output == size;
    let rows = sliding.input.rows(1);
    if sliding.lines.iter().zip(sliding.size).all(whole) && rows.run >= sliding.size.iter().product() {
        let stride = sliding.input.strides[1];
        return Left::Matrix(sliding.input, rows, stride);
    }
    Left::Image(Box::new(sliding))
}
