//! Spreads kernels over a few lanes that run side by side, and says which must wait for which.

use tk_engine::arena::{self, Block, Layout};
use tk_ir::Sizes;
use tk_passes::{Home, Program};

pub struct Schedule {
    /// A kernel, and a later one that waits for it. No edge follows from others.
    pub edges: Vec<(usize, usize)>,
    lanes: Vec<usize>,
    /// For each kernel and lane, one past the last kernel of that lane that has surely ended before it starts.
    clocks: Vec<Vec<usize>>,
    /// The kernels that use each buffer.
    users: Vec<Vec<usize>>,
}

impl Schedule {
    pub fn new(program: &Program, most_lanes: usize) -> Self {
        let buffers = vec![Vec::new(); program.buffers.len()];
        let mut this = Self { edges: Vec::new(), lanes: Vec::new(), clocks: Vec::new(), users: buffers.clone() };
        let mut writers = buffers;
        let mut tails = Vec::<usize>::new();
        let mut depths = Vec::<usize>::new();
        for (position, kernel) in program.kernels.iter().enumerate() {
            // Each element is written once, so a kernel waits only for the writers of what it reads.
            let mut waits: Vec<usize> = kernel.reads().flat_map(|view| &writers[view.buffer.0]).copied().collect();
            let continued =
                (0..tails.len()).filter(|&lane| waits.contains(&tails[lane])).max_by_key(|&lane| depths[tails[lane]]);
            let idle = || (0..tails.len()).find(|&lane| waits.iter().any(|&wait| this.ends_before(tails[lane], wait)));
            let fresh = (tails.len() < most_lanes.max(1)).then_some(tails.len());
            let lane = continued
                .or_else(idle)
                .or(fresh)
                .or_else(|| (0..tails.len()).min_by_key(|&lane| depths[tails[lane]]))
                .unwrap_or(0);
            waits.extend(tails.get(lane));
            waits.sort_unstable();
            let mut clock = vec![0; most_lanes.max(1)];
            for &wait in waits.iter().rev() {
                if clock[this.lanes[wait]] <= wait {
                    this.edges.push((wait, position));
                    clock.iter_mut().zip(&this.clocks[wait]).for_each(|(own, other)| *own = (*own).max(*other));
                    clock[this.lanes[wait]] = wait + 1;
                }
            }
            depths.push(waits.iter().map(|&wait| depths[wait] + 1).max().unwrap_or(0));
            tails.resize(tails.len().max(lane + 1), 0);
            tails[lane] = position;
            this.lanes.push(lane);
            this.clocks.push(clock);
            kernel.outputs.iter().for_each(|view| writers[view.buffer.0].push(position));
            kernel.reads().chain(&kernel.outputs).for_each(|view| this.users[view.buffer.0].push(position));
        }
        this
    }

    fn ends_before(&self, earlier: usize, later: usize) -> bool {
        self.clocks[later][self.lanes[earlier]] > earlier
    }

    /// The arena for these sizes. Buffers whose size is not known yet get no room.
    pub fn arena(&self, program: &Program, sizes: &Sizes) -> Layout {
        let blocks = program.buffers.iter().zip(&self.users).map(|(buffer, users)| {
            let len = buffer.len.eval(sizes).filter(|_| buffer.home == Home::Arena).unwrap_or(0);
            Block { bytes: (len.max(0) as usize).saturating_mul(buffer.dtype.size()), steps: users.clone() }
        });
        arena::plan_concurrent(&blocks.collect::<Vec<_>>(), |earlier, later| self.ends_before(earlier, later))
    }
}
