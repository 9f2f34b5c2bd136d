//! Spreads kernels over a few lanes that run side by side, and says which must wait for which.

use tk_passes::Program;

#[derive(Default)]
pub struct Schedule {
    /// For each kernel, the earlier ones that it waits for. None of these waits follows from the others.
    waits: Vec<Vec<usize>>,
    /// By kernel.
    lanes: Vec<usize>,
    /// For each kernel and lane, one past the last kernel of that lane that has surely ended before it starts.
    clocks: Vec<Vec<usize>>,
    /// For each kernel, the length of the longest row of waits before it.
    depths: Vec<usize>,
    /// The last kernel of each lane.
    tails: Vec<usize>,
}

impl Schedule {
    pub fn new(program: &Program, most_lanes: usize) -> Self {
        let mut schedule = Self::default();
        let mut writers = vec![Vec::new(); program.buffers.len()];
        for (position, kernel) in program.kernels.iter().enumerate() {
            // Each element is written once, so a kernel needs only the writers of what it reads.
            let needed = kernel.reads().flat_map(|view| &writers[view.buffer.0]).copied().collect();
            schedule.push(needed, most_lanes.max(1));
            kernel.outputs.iter().for_each(|view| writers[view.buffer.0].push(position));
        }
        schedule
    }

    /// A lane that ends with a needed kernel; or else one that will be idle, a new one, or the shortest.
    fn choose_lane(&self, needed: &[usize], most_lanes: usize) -> usize {
        let lanes = || 0..self.tails.len();
        let depth = |lane: &usize| self.depths[self.tails[*lane]];
        let continued = lanes().filter(|&lane| needed.contains(&self.tails[lane])).max_by_key(depth);
        let idle = || lanes().find(|&lane| needed.iter().any(|&kernel| self.ends_before(self.tails[lane], kernel)));
        let new = (self.tails.len() < most_lanes).then_some(self.tails.len());
        continued.or_else(idle).or(new).or_else(|| lanes().min_by_key(depth)).unwrap_or(0)
    }

    fn push(&mut self, mut needed: Vec<usize>, most_lanes: usize) {
        let lane = self.choose_lane(&needed, most_lanes);
        needed.extend(self.tails.get(lane));
        needed.sort_unstable();
        let mut clock = vec![0; most_lanes];
        let mut waits = Vec::new();
        for &kernel in needed.iter().rev() {
            if clock[self.lanes[kernel]] <= kernel {
                waits.push(kernel);
                clock.iter_mut().zip(&self.clocks[kernel]).for_each(|(own, other)| *own = (*own).max(*other));
                clock[self.lanes[kernel]] = kernel + 1;
            }
        }
        self.depths.push(needed.iter().map(|&kernel| self.depths[kernel] + 1).max().unwrap_or(0));
        self.tails.resize(self.tails.len().max(lane + 1), 0);
        self.tails[lane] = self.lanes.len();
        self.lanes.push(lane);
        self.clocks.push(clock);
        self.waits.push(waits);
    }

    pub fn lane(&self, kernel: usize) -> usize {
        self.lanes[kernel]
    }

    pub fn waits_for(&self, kernel: usize) -> &[usize] {
        &self.waits[kernel]
    }

    pub fn ends_before(&self, earlier: usize, later: usize) -> bool {
        self.clocks[later][self.lanes[earlier]] > earlier
    }
}
