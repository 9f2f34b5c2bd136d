//! LSTM and GRU layers. Each step multiplies the state by packed weights, a panel of units at a time, and updates those
//! units while their gates are in cache.
//!
//! Directions and rows of the batch never meet, so a task takes some through all steps. Where those are fewer than the
//! threads and a step is long enough, the units are shared out too, and the threads meet after each step.

use std::ops::Range;

use tk_ir::Cell;

use super::gemm::{Panels, Rows, Strip, TILE_ROWS};
use super::lookahead::Lookahead;
use super::pack::Pack;
use super::split::blocks;
use crate::simd::math::Group;
use crate::simd::{Vector, copy};
use crate::stage::{Frame, Machine, Place, Routine, Stage, share};
use crate::strided::Strided;

const BLOCK_ROWS: usize = 8 * TILE_ROWS;
/// A thread's part of a step must take this long to be worth meeting the others after it.
const LEAST_STEP_CYCLES: usize = 4000;

fn gate_count(cell: Cell) -> usize {
    if cell == Cell::Lstm { 4 } else { 3 }
}

/// Packs `[directions, hidden, gates * hidden]` as one square matrix for each gate of each direction.
pub fn pack(cell: Cell, weights: &Strided, machine: &Machine) -> Pack {
    let hidden = weights.shape[1];
    let by_gate = Strided {
        shape: vec![weights.shape[0], gate_count(cell)],
        strides: vec![weights.strides[0], hidden as isize * weights.strides[2]],
        ..weights.clone()
    };
    Pack {
        weights: weights.clone(),
        matrices: by_gate.walk(0..2),
        taps: vec![0],
        channels: hidden,
        channel_stride: weights.strides[1],
        column_stride: weights.strides[2],
        bias: None,
        panels: Panels::new(hidden, hidden, machine.isa),
        start: 0,
        machine: *machine,
    }
}

/// The operands are those of [`tk_ir::Op::Recurrent`]. All but the weights are dense along their last axis.
pub struct Recurrent {
    cell: Cell,
    reverse: Vec<bool>,
    gates: Strided,
    lengths: Strided,
    first_state: Strided,
    /// An LSTM's first cell, or a GRU's bias.
    extra: Strided,
    outputs: Vec<Strided>,
    /// The state alternates between this and the last state's output.
    spare_state: Strided,
    packed: Place,
    panels: Panels,
    row_parts: usize,
    column_parts: usize,
}

/// The rows of one direction of a `[directions, batch, hidden]` view.
#[inline(always)]
fn rows_of(view: &Strided, direction: usize, frame: &Frame) -> Rows {
    Rows { start: view.floats(frame).wrapping_offset(direction as isize * view.strides[0]), stride: view.strides[1] }
}

/// One row of a `[steps, directions, batch, width]` view.
#[inline(always)]
fn row_at(view: &Strided, at: [usize; 3], frame: &Frame) -> *mut f32 {
    view.floats(frame).wrapping_offset((0..3).map(|axis| at[axis] as isize * view.strides[axis]).sum())
}

/// Goes forwards and backwards in turn, so that each step starts with the weights that the cache still holds.
#[inline(always)]
fn in_turn(step: usize, range: Range<usize>, position: usize) -> usize {
    if step.is_multiple_of(2) { range.start + position } else { range.end - 1 - position }
}

impl Recurrent {
    /// The stage, and the end of what it uses of [`Place::Shared`] from `shared_start` on. No state is empty.
    pub fn stage(
        (cell, reverse): (Cell, &[bool]),
        inputs: &[Strided],
        outputs: Vec<Strided>,
        packed: Place,
        shared_start: usize,
        machine: &Machine,
    ) -> (Stage, usize) {
        let [directions, batch, hidden] = [0, 1, 2].map(|axis| inputs[3].shape[axis]);
        let panels = Panels::new(hidden, hidden, machine.isa);
        let row_parts = machine.threads.div_ceil(directions).min(batch.div_ceil(TILE_ROWS));
        let step_cycles = gate_count(cell) * panels.floats() / machine.isa.lanes() * (batch / row_parts).max(2);
        let column_parts = (machine.threads / (directions * row_parts)).min(panels.count);
        let spare_state = Strided {
            place: Place::Shared,
            offset: shared_start as isize,
            strides: vec![(batch * hidden) as isize, hidden as isize, 1],
            ..inputs[3].clone()
        };
        let shared_end = shared_start + spare_state.elements();
        let routine = Self {
            cell,
            reverse: reverse.to_vec(),
            gates: inputs[0].clone(),
            lengths: inputs[2].clone(),
            first_state: inputs[3].clone(),
            extra: inputs[4].clone(),
            outputs,
            spare_state,
            packed,
            panels,
            row_parts,
            column_parts: column_parts.min(step_cycles / LEAST_STEP_CYCLES).max(1),
        };
        let rounds = if routine.column_parts > 1 { routine.steps() } else { 1 };
        (machine.stage(routine).repeated(rounds), shared_end)
    }

    /// An empty sequence takes one step, which only hands the states on.
    fn steps(&self) -> usize {
        self.gates.shape[0].max(1)
    }

    /// The state before a step. The one after the last step is an output.
    #[inline(always)]
    fn state(&self, step: usize) -> &Strided {
        match step {
            0 => &self.first_state,
            _ if (self.steps() - step).is_multiple_of(2) => &self.outputs[1],
            _ => &self.spare_state,
        }
    }

    /// Takes one panel of units in some rows through a step.
    #[inline(always)]
    unsafe fn advance<V: Vector>(
        &self,
        step: usize,
        direction: usize,
        rows: Range<usize>,
        panel: usize,
        frame: &Frame,
    ) {
        let panels = &self.panels;
        let gates = gate_count(self.cell);
        let units = panels.columns_of(panel..panel + 1);
        let pitch = panels.pitch(panel);
        let before = rows_of(self.state(step), direction, frame);
        let recalled = Rows::new(frame.scratch, gates * pitch);
        for gate in (0..gates).map(|gate| in_turn(step, 0..gates, gate)) {
            let matrix = frame.floats(self.packed).add((direction * gates + gate) * panels.floats());
            let weights = matrix.add(panels.offset(panel) + pitch);
            Strip::bare(before.from(rows.start, 0), panels.depth, weights, pitch, recalled.from(0, gate * pitch))
                .multiply::<V, false>(rows.len(), &mut Lookahead::idle(weights));
        }
        let after = rows_of(self.state(step + 1), direction, frame);
        for row in rows.clone() {
            let lengths = frame.address(self.lengths.place).cast::<i64>();
            let length = *lengths.offset(self.lengths.offset + row as isize * self.lengths.strides[0]);
            let length = length.clamp(0, self.gates.shape[0] as i64) as usize;
            let time = if self.reverse[direction] && step < length { length - 1 - step } else { step };
            let history = row_at(&self.outputs[0], [time, direction, row], frame).wrapping_add(units.start);
            let extra = match self.cell {
                Cell::Lstm => rows_of(&self.outputs[2], direction, frame).at(row, units.start),
                Cell::Gru => rows_of(&self.extra, direction, frame).at(0, units.start),
            };
            if self.cell == Cell::Lstm && step == 0 {
                copy::<V>(rows_of(&self.extra, direction, frame).at(row, units.start), extra, units.len());
            }
            let state = [before, after].map(|state| state.at(row, units.start));
            if step >= length {
                copy::<V>(state[0], state[1], units.len());
                if step < self.gates.shape[0] {
                    history.write_bytes(0, units.len());
                }
                continue;
            }
            let given = row_at(&self.gates, [time, direction, row], frame).add(units.start);
            let given = Rows::new(given, panels.columns);
            let recalled = Rows::new(recalled.at(row - rows.start, 0), pitch);
            V::outlined(
                #[inline(always)]
                || update::<V>(self.cell, [given, recalled], state, extra, units.len()),
            );
            copy::<V>(state[1], history, units.len());
        }
    }
}

/// One step of some units, as [`Cell`] defines it. `given` and `recalled` have a row for each gate.
#[inline(always)]
unsafe fn update<V: Vector>(
    cell: Cell,
    [given, recalled]: [Rows; 2],
    [before, after]: [*mut f32; 2],
    extra: *mut f32,
    units: usize,
) {
    for unit in (0..units).step_by(V::LANES) {
        let count = units - unit;
        macro_rules! sum {
            ($gate:literal) => {
                V::load_up_to(given.at($gate, unit), count) + V::load(recalled.at($gate, unit))
            };
        }
        let own_extra = V::load_up_to(extra.add(unit), count);
        let state = match cell {
            Cell::Lstm => {
                let [input, output, forget] = Group::splat(1.0).times_sigmoid(Group([sum!(0), sum!(1), sum!(2)])).0;
                let memory = forget.mul_add(own_extra, input * Group([sum!(3)]).tanh().0[0]);
                memory.store_up_to(extra.add(unit), count);
                output * Group([memory]).tanh().0[0]
            }
            Cell::Gru => {
                let [keep, reset] = Group::splat(1.0).times_sigmoid(Group([sum!(0), sum!(1)])).0;
                let memory = V::load(recalled.at(2, unit)) + own_extra;
                let [candidate] = Group([reset.mul_add(memory, V::load_up_to(given.at(2, unit), count))]).tanh().0;
                keep.mul_add(V::load_up_to(before.add(unit), count) - candidate, candidate)
            }
        };
        state.store_up_to(after.add(unit), count);
    }
}

impl Routine for Recurrent {
    fn tasks(&self) -> usize {
        self.reverse.len() * self.row_parts * self.column_parts
    }

    fn scratch(&self) -> usize {
        // The last panel may be a vector wider than the others.
        BLOCK_ROWS * gate_count(self.cell) * 2 * self.panels.width
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, task: usize, frame: &Frame) {
        let round = task / self.tasks();
        let task = task % self.tasks();
        let own = share(self.panels.count, self.column_parts, task % self.column_parts);
        let rows = share(self.first_state.shape[1], self.row_parts, task / self.column_parts % self.row_parts);
        let direction = task / self.column_parts / self.row_parts;
        for step in if self.column_parts > 1 { round..round + 1 } else { 0..self.steps() } {
            for position in 0..own.len() {
                let panel = in_turn(step, own.clone(), position);
                for block in blocks(rows.clone(), BLOCK_ROWS, TILE_ROWS) {
                    self.advance::<V>(step, direction, block, panel, frame);
                }
            }
        }
    }
}
