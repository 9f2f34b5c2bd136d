//! How the rows of a routed product are grouped by the matrix that they chose (`routed.cuh`, `group_rows.cuh`).

use tk_ir::{DType, Dim, Op};
use tk_passes::{Kernel, View};

use crate::codegen::{Grid, Source, WARP_SIZE};
use crate::launch::Launch;

/// No tile has more rows.
pub const MOST_TILE_ROWS: usize = 32;
const GROUPING_THREADS: usize = 1024;

pub struct Routes<'a> {
    kernel: &'a Kernel,
    choices: &'a View,
    pub matrices: &'a Dim,
}

impl<'a> Routes<'a> {
    pub fn of(kernel: &'a Kernel) -> Option<Self> {
        let choices = kernel.inputs.last().filter(|_| matches!(kernel.op, Op::RoutedMatMul(_)))?;
        Some(Self { kernel, choices, matrices: &kernel.inputs[1].shape[0] })
    }

    /// Whether the rows can be too many for the product's blocks to group them themselves.
    fn may_need_sorting(&self) -> bool {
        self.choices.elements().bounds().1 > WARP_SIZE as i64
    }

    /// Enough tiles for any choices: each matrix may leave one nearly empty. It never falls as the rows grow.
    pub fn row_tiles(&self, tile_rows: usize) -> Dim {
        let rows = self.choices.elements();
        let when_sorted = (&rows + self.matrices * (tile_rows - 1)).floor_div(tile_rows);
        when_sorted.maximum(WARP_SIZE).minimum(rows)
    }

    /// The rows of each tile, and a counter for each matrix.
    pub fn scratch_bytes(&self) -> Option<Dim> {
        let places = self.choices.elements() + (self.matrices + WARP_SIZE) * MOST_TILE_ROWS;
        self.may_need_sorting().then(|| (places + self.matrices) * size_of::<i32>())
    }

    /// Declares what `routes.cuh` needs, and the sorted tiles.
    pub fn declare(&self, source: &mut Source) {
        source.sizes([("matrices", self.matrices)]);
        source.pointer("choices", DType::I64, self.choices);
        // Without scratch memory the pointer is never used.
        source.pointer("tiles", DType::I32, self.kernel.outputs.get(1).unwrap_or(self.choices));
    }

    /// The launch before the product's. It has no block while the rows are few.
    pub fn sorting(&self, tile_rows: usize, mut source: Source) -> Option<Launch> {
        self.may_need_sorting().then_some(())?;
        let rows = self.choices.elements();
        source.constants([("ROWS", tile_rows)]);
        source.sizes([("rows", &rows), ("row_tiles", &self.row_tiles(tile_rows))]);
        self.declare(&mut source);
        let blocks = (rows - WARP_SIZE).maximum(0).minimum(1);
        Some(source.finish("group_rows", Grid::new(blocks, GROUPING_THREADS)))
    }
}
