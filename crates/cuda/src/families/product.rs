//! A convolution, transposed convolution or matrix product seen as one implicit GEMM.

use std::sync::Arc;

use tk_ir::{DType, Dim, Op, Window};
use tk_passes::{Kernel, View};

use super::Setting;
use crate::codegen::{Domain, Source, Tail, coalesce, emit, stored_type};
use crate::launch::{Format, Packing, Pointer};

/// No tile is wider than this, so a bias with this much padding needs no bounds check.
const WIDEST_TILE: usize = 256;

/// In a gated product, this many columns of each half take turns. A thread then has both halves of its results.
pub const GATE_COLUMNS: usize = 32;

/// A transposed convolution as an ordinary one: each of its results is a block of output pixels, one
/// for each phase of the strides, and its columns are `[phase][channel]`.
#[derive(Clone)]
struct Phases {
    /// The channels of one phase, padded so that no run straddles two.
    pitch: usize,
    /// 2 where the output's pixels are neighbours in memory. The columns are then `[pair of phases][channel][phase]`,
    /// and a run is two pixels of one channel.
    together: usize,
    /// For each spatial axis, phase and tap of the ordinary convolution, the tap of the original.
    taps: Vec<Vec<Vec<Option<usize>>>>,
}

/// How far each phase's own, smaller window lies inside the one that serves all phases.
pub struct PhaseShifts {
    /// The columns of one phase.
    pub columns: usize,
    /// By spatial axis and phase.
    pub by_axis: Vec<Vec<usize>>,
}

impl Phases {
    /// The phase and channel of a column.
    fn split(&self, column: usize) -> (usize, usize) {
        let place = column / self.together;
        (place / self.pitch * self.together + column % self.together, place % self.pitch)
    }
}

#[derive(Clone)]
pub struct Product<'a> {
    pub kernel: &'a Kernel,
    pub setting: &'a Setting<'a>,
    pub tail: Tail,
    pub format: Format,
    pub tensor_cores: bool,
    /// The groups of a convolution, or the leading axes of a product of two activations.
    pub batch: Dim,
    pub rows: Dim,
    pub columns: Dim,
    /// The length of K for one tap.
    pub channels: Dim,
    /// `None` where the rows of A are plain.
    pub window: Option<Window>,
    /// Whether `window` is that of a transposed convolution.
    pub scatters: bool,
    pub batch_axes: Vec<usize>,
    pub row_axes: Vec<usize>,
    /// The axis of K in A, and of the columns in the output.
    pub channel_axis: usize,
    /// Whether the weights are packed at load.
    pub packed: bool,
    phases: Option<Phases>,
    /// Whether B's columns can be permuted, so that a thread's results are a wide run.
    permutes_columns: bool,
    /// Whether no tile reaches past the last column.
    has_whole_tiles: bool,
}

pub struct PackedMatrix {
    pub pointer: Pointer,
    /// The elements from row to row.
    pub pitch: usize,
    pub lanes: usize,
}

/// The row of a B tile that holds a column, for runs of `lanes`. See `fragments.cuh`.
pub fn slot_of_column(column: usize, lanes: usize) -> usize {
    slot_in_fragment(column, lanes, 2)
}

/// Where a column lies if a quad's threads take turns with `together` of their `lanes` columns.
pub fn slot_in_fragment(column: usize, lanes: usize, together: usize) -> usize {
    let run = column / (4 * lanes);
    let turn = column % lanes / together;
    let thread = column / lanes % 4;
    run * 4 * lanes + (turn * 4 + thread) * together + column % together
}

/// `len` numbers that hold the `channels` values from each first start at its second.
pub fn packed_bias(
    bias: Option<&View>,
    setting: &Setting,
    format: Format,
    (channels, len): (usize, usize),
    starts: &[[usize; 2]],
) -> Pointer {
    let source = bias.and_then(|bias| setting.constant(bias));
    let (offset, run_stride) =
        bias.map_or((0, 0), |bias| (bias.offset.constant_term(), bias.strides[0].constant_term()));
    let runs =
        starts.iter().filter(|_| source.is_some()).map(|&[from, to]| [offset + from as i64 * run_stride, to as i64]);
    Pointer::Packed(Arc::new(Packing { source, format, len, runs: runs.collect(), run_length: channels, run_stride }))
}

fn as_phases(window: &Window, channels: usize, output: &View) -> Option<(Window, Phases)> {
    let mut plain = window.clone();
    let mut taps = Vec::new();
    for axis in 0..window.kernel.len() {
        let stride = window.strides[axis] as i64;
        let pad = window.pads[axis].as_const()?;
        // Tap k reaches output `q * stride + phase` from input `q + shift`.
        let shift = |phase: i64, k: usize| {
            Some(phase + pad - (k * window.dilations[axis]) as i64).filter(|at| at % stride == 0).map(|at| at / stride)
        };
        let shifts = || (0..stride).flat_map(|phase| (0..window.kernel[axis]).filter_map(move |k| shift(phase, k)));
        let low = shifts().min()?;
        let high = shifts().max()?;
        let original = |phase: i64| {
            (low..=high).map(|at| (0..window.kernel[axis]).find(|&k| shift(phase, k) == Some(at))).collect()
        };
        taps.push((0..stride).map(original).collect());
        plain.kernel[axis] = (high - low + 1) as usize;
        plain.strides[axis] = 1;
        plain.dilations[axis] = 1;
        plain.pads[axis] = (-low).into();
        plain.output[axis] = window.output[axis].ceil_div(stride);
    }
    let in_pairs = !output.is_unit(1) && output.is_unit(output.rank() - 1) && window.strides.last()?.is_multiple_of(2);
    let (together, multiple) = if in_pairs { (2, 4) } else { (1, (16 / output.dtype.size()).max(8)) };
    Some((plain, Phases { pitch: channels.next_multiple_of(multiple), together, taps }))
}

impl<'a> Product<'a> {
    pub fn of(kernel: &'a Kernel, setting: &'a Setting<'a>) -> Option<Self> {
        let (mut window, mut batch) = match &kernel.op {
            Op::Conv { window, groups } | Op::ConvTranspose { window, groups } => {
                (Some(window.clone()), Dim::from(*groups))
            }
            Op::MatMul => (None, Dim::ONE),
            _ => return None,
        };
        let (format, tensor_cores) = setting.arithmetic(kernel)?;
        kernel.inputs.iter().all(|view| Format::of_operand(view.dtype).is_some()).then_some(())?;
        let input = &kernel.inputs[0];
        let weights = &kernel.inputs[1];
        let mut tail = Tail::of(kernel);
        let rank = input.rank();
        let shape = &kernel.outputs[0].shape;
        let batch_axes: Vec<usize> =
            if window.is_none() && weights.rank() > 2 { (0..rank - 2).collect() } else { Vec::new() };
        let channel_axis = if window.is_some() { 1 } else { rank - 1 };
        let row_axes: Vec<usize> = (batch_axes.len()..rank).filter(|&axis| axis != channel_axis).collect();
        let channels = input.shape[channel_axis].floor_div(&batch);
        let mut columns = shape[channel_axis].floor_div(&batch) * (1 + usize::from(kernel.is_gated()));
        let mut rows = Dim::product(row_axes.iter().map(|&axis| &shape[axis]));
        batch = batch * Dim::product(&shape[..batch_axes.len()]);
        let fixed = columns.as_const().is_some() && channels.as_const().is_some();
        let packed = setting.constant(weights).is_some() && batch_axes.is_empty() && fixed;
        if let Some(bias) = kernel.inputs.get(2).filter(|bias| !packed || setting.constant(bias).is_none()) {
            tail.add_first(bias, channel_axis);
        }

        let mut scatters = matches!(kernel.op, Op::ConvTranspose { .. });
        let mut phases = None;
        if let Some((plain, found)) = window
            .as_ref()
            .filter(|_| scatters && packed)
            .and_then(|window| as_phases(window, columns.as_usize()?, &tail.output))
        {
            columns = (found.pitch * found.taps.iter().map(Vec::len).product::<usize>()).into();
            rows = &shape[0] * Dim::product(&plain.output);
            window = Some(plain);
            phases = Some(found);
            scatters = false;
        }
        if phases.as_ref().is_none_or(|phases| phases.together == 1) {
            tail.share_columns();
        }
        let pointwise = |window: &Window| {
            let unit = window.taps() == 1 && window.strides.iter().all(|&stride| stride == 1);
            unit && window.pads.iter().all(|pad| pad.is(0)) && window.output == input.shape[2..]
        };
        let window = window.filter(|window| !pointwise(window));
        Some(Self {
            kernel,
            setting,
            tail,
            format,
            tensor_cores,
            batch,
            rows,
            columns,
            channels,
            window,
            scatters,
            batch_axes,
            row_axes,
            channel_axis,
            packed,
            phases,
            permutes_columns: true,
            has_whole_tiles: false,
        })
    }

    /// The same product for a kernel that takes B as it lies.
    pub fn with_columns_in_order(&self) -> Self {
        Self { permutes_columns: false, ..self.clone() }
    }

    /// The same product for a kernel whose tiles have this many columns.
    pub fn in_tiles_of(&self, columns: usize) -> Self {
        Self { has_whole_tiles: self.columns.proves_multiple(columns as i64), ..self.clone() }
    }

    /// The same transposed convolution with a window that leaves out each phase's unused taps, if that is smaller.
    pub fn with_shifted_phases(&self) -> Option<(Self, PhaseShifts)> {
        let mut shifted = self.clone();
        let phases = shifted.phases.as_mut().filter(|phases| phases.together == 1)?;
        let window = shifted.window.as_mut()?;
        let mut by_axis = Vec::new();
        for (by_phase, size) in phases.taps.iter_mut().zip(&mut window.kernel) {
            let first_used = |taps: &Vec<Option<usize>>| taps.iter().position(Option::is_some).unwrap_or(0);
            let span =
                |taps: &Vec<Option<usize>>| taps.iter().rposition(Option::is_some).unwrap_or(0) + 1 - first_used(taps);
            let widest = by_phase.iter().map(span).max()?;
            let shifts: Vec<usize> = by_phase.iter().map(|taps| first_used(taps).min(*size - widest)).collect();
            for (taps, &shift) in by_phase.iter_mut().zip(&shifts) {
                *taps = taps[shift..shift + widest].to_vec();
            }
            *size = widest;
            by_axis.push(shifts);
        }
        let shifts = PhaseShifts { columns: phases.pitch, by_axis };
        (shifted.taps() < self.taps()).then_some((shifted, shifts))
    }

    pub fn input(&self) -> &View {
        &self.kernel.inputs[0]
    }

    /// What the columns of a warp's tile must be a multiple of.
    pub fn column_multiple(&self) -> usize {
        if self.kernel.is_gated() { 2 * GATE_COLUMNS } else { 1 }
    }

    /// The column of the weights that the product's `column` stands for.
    fn weight_column(&self, column: usize) -> usize {
        if !self.kernel.is_gated() {
            return column;
        }
        let half = column / GATE_COLUMNS % 2 * (self.columns.constant_term() as usize / 2);
        half + column / (2 * GATE_COLUMNS) * GATE_COLUMNS + column % GATE_COLUMNS
    }

    pub fn has_phases(&self) -> bool {
        self.phases.is_some()
    }

    pub fn taps(&self) -> usize {
        self.window.as_ref().map_or(1, Window::taps)
    }

    /// The axes of the weights that count K's channels and the columns.
    pub fn weight_axes(&self) -> (usize, usize) {
        let rank = self.kernel.inputs[1].rank();
        match self.kernel.op {
            Op::Conv { .. } => (1, 0),
            Op::ConvTranspose { .. } => (0, 1),
            _ => (rank - 2, rank - 1),
        }
    }

    /// The stride of the weights from group to group.
    pub fn weight_group_stride(&self) -> Dim {
        let weights = &self.kernel.inputs[1];
        if self.kernel.op == Op::MatMul {
            Dim::ZERO
        } else {
            weights.shape[0].floor_div(&self.batch) * &weights.strides[0]
        }
    }

    /// The output channels of one group.
    fn own_columns(&self) -> Dim {
        let all = &self.tail.output.shape[self.channel_axis];
        if self.kernel.op == Op::MatMul { all.clone() } else { all.floor_div(&self.batch) }
    }

    /// Packs constant weights. `place(group, column, tap)` says where that run of channels goes.
    pub fn pack(&self, len: usize, place: impl Fn(usize, usize, usize) -> usize) -> Pointer {
        let weights = &self.kernel.inputs[1];
        let (k_axis, column_axis) = self.weight_axes();
        let number = |dim: &Dim| dim.constant_term() as usize;
        let stride = |axis: usize| weights.strides[axis].constant_term();
        let own_columns = number(&self.own_columns());
        let group_stride = self.weight_group_stride().constant_term();
        let spatial = if self.kernel.op == Op::MatMul { 0 } else { weights.rank() - 2 };
        let start = |column: usize, mut tap: usize| {
            let (mut phase, channel) =
                self.phases.as_ref().map_or((0, self.weight_column(column)), |phases| phases.split(column));
            let mut offset = weights.offset.constant_term() + channel as i64 * stride(column_axis);
            for axis in (0..spatial).rev() {
                let size = self.window.as_ref().map_or(1, |window| window.kernel[axis]);
                let mut own = tap % size;
                if let Some(by_phase) = self.phases.as_ref().map(|phases| &phases.taps[axis]) {
                    own = by_phase[phase % by_phase.len()][own]?;
                    phase /= by_phase.len();
                }
                offset += own as i64 * stride(axis + 2);
                tap /= size;
            }
            (self.phases.is_none() || channel < own_columns).then_some(offset)
        };
        let mut runs = Vec::new();
        for (group, column) in
            (0..number(&self.batch)).flat_map(|group| (0..number(&self.columns)).map(move |column| (group, column)))
        {
            let run = |tap: usize| {
                Some([start(column, tap)? + group as i64 * group_stride, place(group, column, tap) as i64])
            };
            runs.extend((0..self.taps()).filter_map(run));
        }
        let source = self.setting.constant(weights);
        let run_length = number(&self.channels);
        Pointer::Packed(Arc::new(Packing {
            source,
            format: if self.format == Format::U8 { Format::I8 } else { self.format },
            len,
            runs,
            run_length,
            run_stride: stride(k_axis),
        }))
    }

    /// A matrix of weights in the one form that all families can read, so that the tactics for few and for many rows
    /// share a copy. Its rows are in the order of `fragments.cuh`, for runs of `lanes` columns.
    pub fn pack_matrix(&self) -> PackedMatrix {
        let [columns, depth] = [&self.columns, &self.channels].map(|size| size.constant_term() as usize);
        // These are the forms of the family that takes many rows.
        let (lanes, pitch_bytes, slots) = match self.widest_lanes() {
            lanes if self.setting.arch.has_wgmma() => (lanes, 32, columns.next_multiple_of(4 * lanes)),
            _ => (2, 128, columns),
        };
        let pitch = depth.next_multiple_of(pitch_bytes / self.format.size());
        let pointer = self.pack(slots * pitch, |_, column, _| slot_of_column(column, lanes) * pitch);
        PackedMatrix { pointer, pitch, lanes }
    }

    /// Whether every tactic should read [`Self::pack_matrix`].
    pub fn shares_matrix(&self) -> bool {
        self.setting.shares_weights && self.packed && self.kernel.op == Op::MatMul
    }

    pub fn widest_lanes(&self) -> usize {
        self.lanes(WIDEST_TILE)
    }

    /// The widest run of columns for a thread whose warp has `columns` of them.
    pub fn lanes(&self, columns: usize) -> usize {
        let output = &self.tail.output;
        let widest = if output.is_unit(self.channel_axis) && self.permutes_columns {
            (16 / output.dtype.size()).max(2)
        } else {
            2
        };
        let widest = if self.kernel.is_gated() { widest.min(GATE_COLUMNS / 4) } else { widest };
        widest.min(1 << (columns / 4).trailing_zeros())
    }

    fn declare_bias(&self, source: &mut Source) {
        let (own, groups) = if self.packed {
            (self.own_columns().constant_term() as usize, self.batch.constant_term() as usize)
        } else {
            (0, 0)
        };
        let columns = if self.packed { self.columns.constant_term() as usize } else { 0 };
        let pitch = (columns + WIDEST_TILE).next_multiple_of(8);
        let (step, together) = self
            .phases
            .as_ref()
            .map_or((columns.max(1), 1), |phases| (phases.pitch * phases.together, phases.together));
        let firsts = || (0..columns).filter(|column| column % step < together);
        let starts = (0..groups).flat_map(|group| firsts().map(move |first| [group * own, group * pitch + first]));
        let (own, starts): (usize, Vec<[usize; 2]>) = match self.kernel.is_gated() {
            true => (
                GATE_COLUMNS,
                (0..columns).step_by(GATE_COLUMNS).map(|first| [self.weight_column(first), first]).collect(),
            ),
            false => (own, starts.collect()),
        };
        let bias =
            packed_bias(self.kernel.inputs.get(2), self.setting, Format::F32, (own, pitch * groups.max(1)), &starts);
        let spread = (together > 1).then(|| bias.in_pieces(1, |first, channel| first + channel * together)).flatten();
        source.pointer("bias", DType::F32, spread.unwrap_or(bias));
        source.sizes([("bias_pitch", pitch)]);
    }

    /// The same results in FP32, on their way through the epilogue of a later kernel that keeps their shape.
    pub fn ending_as(&self, later: &Kernel) -> Self {
        let mut tail = Tail::of(later);
        tail.share_columns();
        Self { tail, format: Format::F32, ..self.clone() }
    }

    /// Declares what `fragments.cuh` needs: the bias, `locate` and the tail, for runs of `lanes` columns.
    pub fn declare_results(&self, source: &mut Source, lanes: usize) {
        self.declare_sizes(source, lanes);
        self.declare_bias(source);
        self.declare_tail(source, lanes);
    }

    /// The same without the bias, for results that another product has summed.
    pub fn declare_ending(&self, source: &mut Source, lanes: usize) {
        self.declare_sizes(source, lanes);
        self.declare_tail(source, lanes);
    }

    fn declare_sizes(&self, source: &mut Source, lanes: usize) {
        source.constants([("V", lanes), ("GATE_COLUMNS", if self.kernel.is_gated() { GATE_COLUMNS } else { 0 })]);
        source.sizes([("rows", &self.rows), ("columns", &self.columns)]);
    }

    fn declare_tail(&self, source: &mut Source, lanes: usize) {
        emit!(
            source,
            "using Operand = {};\nusing Sum = {};",
            stored_type(self.format.dtype()),
            stored_type(self.format.sum_type())
        );
        let shape = &self.tail.output.shape;
        let views = self.tail.views(shape);
        let pinned = self.tail.pinned_axes();
        let mut groups = coalesce(self.batch_axes.iter().copied(), &views, &pinned);
        let batch_groups = groups.len();
        match self.phases {
            Some(_) => groups.extend(self.row_axes.iter().map(|&axis| vec![axis])),
            None => groups.extend(coalesce(self.row_axes.iter().copied(), &views, &pinned)),
        }
        groups.push(vec![self.channel_axis]);
        let channel_group = groups.len() - 1;
        let together = self.phases.as_ref().map_or(1, |phases| phases.together);
        let mut domain = Domain { stretch: self.own_columns(), ..Domain::new(shape, groups, lanes) };
        if together > 1 {
            domain.lane_group = channel_group - 1;
            domain.stretch = domain.size(domain.lane_group);
        }
        domain.declare(source);
        emit!(source, "DEVICE Place locate(const Args& a, idx batch, idx row, idx column) {{");
        let is_inside = if self.has_whole_tiles && !source.is_general() { "true" } else { "column < a.columns()" };
        emit!(source, "  Place p;\n  bool inside = row < a.rows() && {is_inside};");
        if self.kernel.is_gated() {
            emit!(source, "  column = column / (2 * GATE_COLUMNS) * GATE_COLUMNS + column % GATE_COLUMNS;");
        }
        if let Some(phases) = &self.phases {
            emit!(
                source,
                "  idx phase = column / {together};\n  column = take_digit(phase, {});\n  phase *= {together};",
                source.size(phases.pitch)
            );
            for (axis, stride) in phases.taps.iter().map(Vec::len).enumerate().rev() {
                let at = format!("p.at[{}]", axis + 1);
                let size = &shape[axis + 2];
                emit!(
                    source,
                    "  {at} = take_digit(row, {}) * {stride} + take_digit(phase, {stride});",
                    source.size(size.ceil_div(stride))
                );
                emit!(source, "  inside &= {at} < {};", source.size(size));
            }
            emit!(source, "  p.at[0] = row;\n  inside &= column < {};", source.size(self.own_columns()));
        } else {
            let spread = domain.spread(source, "batch", 0..batch_groups)
                + &domain.spread(source, "row", batch_groups..domain.lane_group);
            source.line(&spread);
        }
        let first = if self.kernel.op == Op::MatMul || self.batch.is(1) {
            "0".into()
        } else {
            format!("batch * {}", source.size(self.own_columns()))
        };
        emit!(source, "  p.at[{channel_group}] = {first} + column;");
        let run_start = if together > 1 { format!("p.at[{}]", domain.lane_group) } else { "column".into() };
        emit!(source, "  p.count = inside ? {} : 0;\n  return p;\n}}", domain.count(source, &run_start));
        self.tail.emit(source, &domain);
    }
}
