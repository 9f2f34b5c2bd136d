//! Cuts a matrix product into tasks.

use std::ops::Range;

use super::gemm::Panels;
use super::micro::MicroKernel;
use crate::stage::{Machine, share};

/// The parts of the rows and of the panels; each pair is a task.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Split {
    pub rows: usize,
    pub columns: usize,
}

impl Split {
    /// A task's rows and panels. With `weights_stay`, neighbouring tasks share their panels rather than their rows.
    #[inline(always)]
    pub fn part(self, task: usize, rows: usize, panels: &Panels, weights_stay: bool) -> (Range<usize>, Range<usize>) {
        let (row_part, column_part) = match weights_stay {
            true => (task % self.rows, task / self.rows),
            false => (task / self.columns, task % self.columns),
        };
        let tile_rows = panels.micro.tile_rows();
        let Range { start, end } = share(rows.div_ceil(tile_rows), self.rows, row_part);
        (start * tile_rows..rows.min(end * tile_rows), share(panels.count, self.columns, column_part))
    }
}

/// Cuts rows into nearly equal blocks of whole tiles, none of more than `most` rows.
#[inline(always)]
pub fn blocks(rows: Range<usize>, most: usize, tile_rows: usize) -> impl Iterator<Item = Range<usize>> {
    let tiles = rows.len().div_ceil(tile_rows);
    let count = tiles.div_ceil(most / tile_rows);
    let shares = (0..count).map(move |block| share(tiles, count, block));
    shares.map(move |own| rows.start + own.start * tile_rows..rows.end.min(rows.start + own.end * tile_rows))
}

#[derive(Clone, Copy)]
pub struct Work<'a> {
    pub rows: usize,
    pub panels: &'a Panels,
    /// How many such products share the threads.
    pub groups: usize,
    /// The words of each row that a task copies before it multiplies, or with BF16, the numbers that it rounds.
    pub copied: usize,
    /// Whether the weights stay in a thread's cache from one task to the next.
    pub resident: bool,
}

impl Work<'_> {
    /// The cycles of one task. Whatever its size it has to bring in its rows and its weights.
    fn cycles(&self, rows: f64, columns: f64, lanes: f64) -> f64 {
        const DISPATCH: f64 = 600.0;
        let depth = self.panels.depth as f64;
        let Panels { micro, steps, .. } = *self.panels;
        let arithmetic = rows * columns * (micro.multiply_adds(steps) + 8.0) / (2.0 * lanes);
        let left = rows
            * match micro {
                MicroKernel::Blocks(_) if micro.encoded_words(steps).is_some() => steps as f64 * (0.5 + 8.0 / lanes),
                MicroKernel::Bf16(_) => self.copied as f64 * (0.1 + 2.5 / lanes),
                _ => 0.1 * depth + self.copied as f64 * 2.5 / lanes,
            };
        // One core draws about a float a cycle from main memory.
        let weights = if self.resident { 0.0 } else { columns * depth };
        DISPATCH + left + arithmetic.max(weights) + 0.15 * weights
    }

    /// For a product whose threads copy the rows only once, if each task has them all. Small tasks then cost little,
    /// and even out threads that run at different speeds.
    pub fn split_keeping_rows(&self, machine: &Machine) -> Split {
        const LEAST_PANELS_PER_THREAD: usize = 4;
        let usual = self.split(machine);
        if usual.rows > 1 || self.panels.count < LEAST_PANELS_PER_THREAD * machine.threads {
            return usual;
        }
        let whole = self.cycles(self.rows as f64, self.panels.padded_columns() as f64, machine.isa.lanes() as f64);
        let most = machine.tasks(whole as usize);
        let even = (usual.columns..=most)
            .rev()
            .find(|&tasks| tasks.is_multiple_of(machine.threads) && self.panels.count.is_multiple_of(tasks));
        Split { rows: 1, columns: even.unwrap_or(usual.columns) }
    }

    /// The split whose last thread ends first, if one thread falls behind by a part of a task.
    pub fn split(&self, machine: &Machine) -> Split {
        const LAG: f64 = 0.25;
        let Self { rows, panels, groups, .. } = *self;
        let lanes = machine.isa.lanes() as f64;
        let tile_rows = panels.micro.tile_rows();
        let tiles = rows.div_ceil(tile_rows);
        let columns = panels.padded_columns();
        let finish = |split: &Split| {
            let usual = self.cycles(rows as f64 / split.rows as f64, columns as f64 / split.columns as f64, lanes);
            let most_rows = rows.min(tiles.div_ceil(split.rows) * tile_rows);
            let most_columns = columns.min(panels.count.div_ceil(split.columns) * panels.width);
            let longest = self.cycles(most_rows as f64, most_columns as f64, lanes);
            let rounds = (groups * split.rows * split.columns).div_ceil(machine.threads);
            usual * (rounds - 1) as f64 + longest * (1.0 + LAG)
        };
        let whole = self.cycles(rows as f64, columns as f64, lanes) * groups as f64;
        let most = machine.tasks(whole as usize).div_ceil(groups);
        let splits = (1..=tiles.min(most))
            .flat_map(|rows| (1..=panels.count.min(most / rows)).map(move |columns| Split { rows, columns }));
        let timed = splits.map(|split| (finish(&split), split));
        timed.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(Split { rows: 1, columns: 1 }, |(_, split)| split)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::Isa;

    fn split(rows: usize, panels: usize, depth: usize, threads: usize) -> Split {
        let isa = Isa::detect()[0];
        let panels = &Panels::new(panels * Panels::new(1, 1, isa).width, depth, isa);
        Work { rows, panels, groups: 1, copied: 0, resident: false }.split(&Machine { isa, threads })
    }

    #[test]
    fn work_is_cut_along_its_long_side_and_evenly() {
        assert_eq!(split(1000, 64, 512, 1), Split { rows: 1, columns: 1 });
        assert_eq!(split(6, 64, 512, 4).rows, 1);
        assert_eq!(split(5000, 1, 512, 4).columns, 1);
        // Nine panels alone would keep seven of eight threads waiting for half of the time.
        assert!(split(196, 9, 512, 8).rows > 1);
    }
}
