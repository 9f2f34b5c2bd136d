//! Products whose rows each choose a matrix of a stack, as in a mixture of experts.
//!
//! The rows are sorted by their choice and copied together. Each chosen matrix then takes its rows in one ordinary
//! product, and the results go back to their places.

use std::ops::Range;

use tk_ir::{DType, Expr, Result, Sizes};

use super::finish::{Destination, Finish};
use super::gemm::{Panels, odd_lines};
use super::micro::MicroKernel;
use super::product::{Left, Product, Right};
use super::{Stages, block_panels, matrix_pack};
use crate::simd::{MAX_LANES, Vector, copy};
use crate::stage::{Frame, Machine, Place, Routine, Stage, share};
use crate::strided::{Strided, Walk};

/// Reading a matrix from memory takes about as long as multiplying it by this many rows.
const READING_ROWS: usize = 4;

/// The stages that pack one matrix after another. `stacks` are the floats, or the codes, scales and zero points.
pub fn pack(stacks: &[Strided], micro: MicroKernel, machine: &Machine) -> Stages {
    let MicroKernel::Blocks(form) = micro else {
        let mut transposed = stacks[0].clone();
        transposed.shape.swap(1, 2);
        transposed.strides.swap(1, 2);
        return Stages::packing([matrix_pack(&transposed, None, micro, machine)], None, machine);
    };
    let mut all = Stages::default();
    for matrix in 0..stacks[0].shape[0] as isize {
        let part = |stack: &Strided| Strided {
            offset: stack.offset + matrix * stack.strides[0],
            shape: stack.shape[1..].to_vec(),
            strides: stack.strides[1..].to_vec(),
            ..stack.clone()
        };
        let weights: Vec<Strided> = stacks.iter().map(part).collect();
        let panels = block_panels(form, &weights[0], machine);
        all.stages.push(form.pack(weights, panels, all.shared, machine));
        all.shared += panels.floats();
    }
    all
}

/// The rows in the order of their choices. It lies in [`Place::Shared`].
#[derive(Clone, Copy)]
struct Order {
    /// In floats.
    start: usize,
    matrices: usize,
    rows: usize,
}

impl Order {
    fn floats(self) -> usize {
        ((self.matrices + self.rows) * size_of::<usize>()).div_ceil(size_of::<f32>())
    }

    /// Its table: where the rows of each matrix end, and then the row at each place.
    #[inline(always)]
    fn table(self, frame: &Frame) -> *mut [usize] {
        let first = frame.floats(Place::Shared).wrapping_add(self.start);
        std::ptr::slice_from_raw_parts_mut(first.cast(), self.matrices + self.rows)
    }

    /// The two parts of the table.
    ///
    /// # Safety
    /// [`Order::sort`] has ended in this run.
    #[inline(always)]
    unsafe fn read<'a>(self, frame: &Frame<'a>) -> (&'a [usize], &'a [usize]) {
        (*self.table(frame)).split_at(self.matrices)
    }

    /// A counting sort.
    ///
    /// # Safety
    /// The frame holds the choices and the table, which no other thread uses meanwhile.
    unsafe fn sort(self, choices: &Strided, walk: &Walk, frame: &Frame) {
        let choice_of = |row: usize| {
            let choice = *choices.start::<i64>(frame).offset(walk.offset(row));
            choice.clamp(0, self.matrices as i64 - 1) as usize
        };
        let (next_places, rows) = (*self.table(frame)).split_at_mut(self.matrices);
        next_places.fill(0);
        (0..self.rows).for_each(|row| next_places[choice_of(row)] += 1);
        let mut taken = 0;
        for count in next_places.iter_mut() {
            taken += std::mem::replace(count, taken);
        }
        for row in 0..self.rows {
            let place = &mut next_places[choice_of(row)];
            rows[*place] = row;
            *place += 1;
        }
    }
}

/// Adds the stages that compute the product to those that pack its matrices at `packed`.
pub fn add_stages(
    all: &mut Stages,
    inputs: &[Strided],
    output: Strided,
    (packed, micro): (Place, MicroKernel),
    sizes: &Sizes,
    machine: &Machine,
) -> Result<()> {
    let input = inputs[0].clone();
    let choices = inputs[inputs.len() - 1].clone();
    let &[tokens, slots, depth] = &input.shape[..] else { unreachable!("the graph checks the rank") };
    let rows = tokens * slots;
    let columns = output.shape[2];
    let order = Order { start: all.shared, matrices: inputs[1].shape[0], rows };
    all.shared += order.floats().next_multiple_of(MAX_LANES);
    let [sorted_input, sorted_output] = [depth, columns].map(|width| {
        let pitch = odd_lines(width);
        let offset = all.shared as isize;
        all.shared += rows * pitch;
        Strided {
            place: Place::Shared,
            dtype: DType::F32,
            offset,
            shape: vec![rows, width],
            strides: vec![pitch as isize, 1],
        }
    });

    let walk = choices.walk(0..2);
    // SAFETY: only the methods of `Stage` call it, whose callers vouch for the frame. It is a single task.
    all.stages.push(Stage::new(1, 0, move |_, frame| unsafe { order.sort(&choices, &walk, frame) }));

    let left = Left::Matrix(sorted_input.clone(), sorted_input.rows(1), 1);
    let tasks = machine.tasks(rows * depth / MAX_LANES);
    let walk = input.rows(2);
    // SAFETY: likewise. The rows are sorted by now, and each task writes its own places.
    all.stages.push(Stage::new(tasks, 0, move |task, frame| unsafe {
        let (_, row_at) = order.read(frame);
        for place in share(rows, tasks, task) {
            let to = sorted_input.floats(frame).offset(place as isize * sorted_input.strides[0]);
            to.copy_from_nonoverlapping(input.floats(frame).wrapping_offset(walk.offset(row_at[place])), depth);
        }
    }));

    let panels = micro.panels(columns, depth, machine.isa);
    // A token seldom chooses one matrix twice.
    let right = Right { place: packed, start: 0, panels, groups: 1, rows_per_matrix: tokens };
    let destination = Destination { output: sorted_output.clone(), expr: Expr::identity(), operands: Vec::new() };
    let product = Product::new(left, right, Finish::new(&destination, 1, sizes)?, machine);
    let most_work = rows + READING_ROWS * rows.min(order.matrices);
    let tasks = machine.tasks(most_work * columns * depth / (2 * machine.isa.lanes()));
    let output_rows = output.rows(2);
    all.stages.push(machine.stage(Routed { order, product, panels, sorted_output, output, output_rows, tasks }));
    Ok(())
}

struct Routed {
    order: Order,
    product: Product,
    panels: Panels,
    sorted_output: Strided,
    output: Strided,
    output_rows: Walk,
    tasks: usize,
}

/// Each matrix that was chosen, with the places of its rows.
#[inline(always)]
fn groups(ends: &[usize]) -> impl Iterator<Item = (usize, Range<usize>)> {
    let starts = [&0].into_iter().chain(ends);
    starts.zip(ends).map(|(&start, &end)| start..end).enumerate().filter(|(_, places)| !places.is_empty())
}

impl Routine for Routed {
    fn tasks(&self) -> usize {
        self.tasks
    }

    fn scratch(&self) -> usize {
        self.product.scratch()
    }

    /// The panels of the chosen matrices make one list, which the tasks cut into parts of equal cost.
    #[inline(always)]
    unsafe fn run<V: Vector>(&self, task: usize, frame: &Frame) {
        let (ends, row_at) = self.order.read(frame);
        let panel_cost = |places: &Range<usize>| places.len() + READING_ROWS;
        let total_cost: usize = groups(ends).map(|(_, places)| panel_cost(&places) * self.panels.count).sum();
        let own = share(total_cost, self.tasks, task);
        let mut cost_before = 0;
        for (matrix, places) in groups(ends) {
            let panel_at = |cost: usize| cost.saturating_sub(cost_before).div_ceil(panel_cost(&places));
            let panels = panel_at(own.start)..panel_at(own.end).min(self.panels.count);
            cost_before += panel_cost(&places) * self.panels.count;
            if panels.is_empty() {
                continue;
            }
            self.product.multiply::<V>((0, matrix), places.clone(), panels.clone(), frame);
            let columns = self.panels.columns_of(panels);
            for place in places {
                let from = self.sorted_output.floats(frame).offset(place as isize * self.sorted_output.strides[0]);
                let to = self.output.floats(frame).offset(self.output_rows.offset(row_at[place]));
                copy::<V>(from.add(columns.start), to.add(columns.start), columns.len());
            }
        }
    }
}
