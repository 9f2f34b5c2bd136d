//! Lays out a region's activations. A layout has capacities, and serves all the sizes that fit them.

use std::sync::Arc;

use tk_ir::Symbol;

use crate::Result;
use crate::arena::{self, Block, Layout};
use crate::plan::{Bindings, Procedure, Region};
use crate::queue::Kernels;

/// For how many sets of sizes a region remembers its placement.
const REMEMBERED_SIZES: usize = 16;
/// An arena up to this size is given room for a whole profile at once, or else for twice the present sizes.
const SMALL_ARENA_BYTES: usize = 32 << 20;
/// An arena up to this size gets a quarter more than it needs when it grows. A larger one gets nothing more.
const LARGE_ARENA_BYTES: usize = 1 << 30;

/// How much room a layout leaves for larger sizes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Headroom {
    /// None, because the caller has sized the memory.
    None,
    /// Enough that growing sizes seldom need a new layout.
    #[default]
    Some,
    /// The profile's largest sizes, where it has any, so that no later run allocates.
    WholeProfile,
}

/// Where a region's buffers lie, for one set of sizes.
pub struct Placement {
    bindings: Bindings,
    /// In the order of [`Region::activations`].
    pub layout: Arc<Layout>,
    /// In the order of [`Region::outputs`].
    pub outputs: Vec<OutputSize>,
    /// By graph input.
    pub input_bytes: Vec<usize>,
}

pub struct OutputSize {
    pub shape: Vec<usize>,
    pub bytes: usize,
    /// If false, the shape is only the largest that a count on the device allows.
    pub is_exact: bool,
}

/// The placements of one region.
#[derive(Default)]
pub struct Placements {
    /// The latest first.
    recent: Vec<Placement>,
    /// The newest layout, with the blocks that it has room for.
    roomiest: Option<(Vec<Block>, Arc<Layout>)>,
    headroom: Headroom,
    /// Those of the latest new sizes.
    blocks: Vec<Block>,
}

/// A region with what lays it out.
#[derive(Clone, Copy)]
pub struct Planner<'a> {
    pub kernels: &'a dyn Kernels,
    pub procedure: &'a Procedure,
    pub region: &'a Region,
}

impl Planner<'_> {
    /// Writes the activations' blocks over `blocks`, whose memory it reuses.
    fn blocks_into(&self, bindings: &Bindings, blocks: &mut Vec<Block>) -> Result<()> {
        let Region { activations, overwrites, by_bytes, .. } = self.region;
        blocks.resize_with(activations.len(), Block::default);
        for ((block, buffer), &overwrites) in blocks.iter_mut().zip(activations).zip(overwrites) {
            block.steps.clone_from(&self.procedure.users[buffer.0]);
            block.overwrites = overwrites;
        }
        for (bytes, positions) in by_bytes {
            let bytes = bindings.capacity(bytes)?;
            positions.iter().for_each(|&position| blocks[position].bytes = bytes);
        }
        self.kernels.adjust_blocks(self.procedure.id, self.region, &bindings.sizes, blocks);
        Ok(())
    }

    fn lay_out(&self, blocks: &[Block]) -> Layout {
        arena::plan_concurrent(blocks, |earlier, later| self.kernels.ends_before(self.procedure.id, earlier, later))
    }

    /// The bytes that these sizes need, with no headroom.
    pub fn bytes(&self, bindings: &Bindings) -> Result<usize> {
        let mut blocks = Vec::new();
        self.blocks_into(bindings, &mut blocks).map(|()| self.lay_out(&blocks).bytes)
    }

    /// The most that each block can need, or [`Symbol::UNBOUNDED`] or more.
    fn limits(&self) -> Vec<usize> {
        let limit = |&buffer| self.procedure.buffer_bytes(buffer).bounds().1.max(0) as usize;
        self.region.activations.iter().map(limit).collect()
    }

    /// Enlarges the blocks, and lays them out. `before` are those of the layout that they outgrew.
    fn lay_out_roomily(&self, blocks: &mut Vec<Block>, before: Option<&[Block]>, headroom: Headroom) -> Layout {
        let exact = self.lay_out(blocks);
        let limits = self.limits();
        let is_fixed = blocks.iter().zip(&limits).all(|(block, &limit)| block.bytes >= limit);
        if headroom == Headroom::None || is_fixed {
            return exact;
        }
        if limits.iter().all(|&limit| limit < Symbol::UNBOUNDED as usize) {
            let at_limit = |(block, &limit): (&Block, &usize)| Block { bytes: limit.max(block.bytes), ..block.clone() };
            let largest: Vec<Block> = blocks.iter().zip(&limits).map(at_limit).collect();
            let layout = self.lay_out(&largest);
            let allowed = if headroom == Headroom::WholeProfile { LARGE_ARENA_BYTES } else { SMALL_ARENA_BYTES };
            if layout.bytes <= allowed {
                *blocks = largest;
                return layout;
            }
        }
        let Some(before) = before.filter(|_| exact.bytes <= LARGE_ARENA_BYTES) else { return exact };
        for ((block, before), limit) in blocks.iter_mut().zip(before).zip(limits) {
            let extra = if exact.bytes <= SMALL_ARENA_BYTES { block.bytes } else { block.bytes / 4 };
            block.bytes = (block.bytes + extra).min(limit).max(block.bytes).max(before.bytes);
        }
        self.lay_out(blocks)
    }

    fn output_size(&self, output: usize, bindings: &Bindings) -> Result<OutputSize> {
        let graph = &self.procedure.graph;
        let ty = graph.ty(graph.outputs()[output].value);
        let shape = ty.shape.iter().map(|dim| bindings.capacity(dim)).collect::<Result<Vec<_>>>()?;
        let bytes = shape.iter().fold(ty.dtype.size(), |bytes, &size| bytes.saturating_mul(size));
        let is_exact = ty.shape.iter().all(|dim| dim.eval(&bindings.sizes).is_some());
        Ok(OutputSize { shape, bytes, is_exact })
    }

    fn input_bytes(&self, bindings: &Bindings) -> Result<Vec<usize>> {
        let graph = &self.procedure.graph;
        let bytes = |port: &tk_ir::Port| {
            let ty = graph.ty(port.value);
            ty.shape.iter().try_fold(ty.dtype.size(), |bytes, dim| Ok(bytes.saturating_mul(bindings.capacity(dim)?)))
        };
        graph.inputs().iter().map(bytes).collect()
    }
}

impl Placements {
    /// The placement for these sizes. Sizes that are new must pass the graph's checks.
    pub fn get(&mut self, planner: Planner, bindings: &Bindings, headroom: Headroom) -> Result<&Placement> {
        if headroom != self.headroom {
            *self = Self { headroom, ..Self::default() };
        }
        match self.recent.iter().position(|placement| placement.bindings == *bindings) {
            Some(known) => self.recent[..=known].rotate_right(1),
            None => {
                let placement = self.place(planner, bindings)?;
                self.recent.truncate(REMEMBERED_SIZES - 1);
                self.recent.insert(0, placement);
            }
        }
        Ok(&self.recent[0])
    }

    fn place(&mut self, planner: Planner, bindings: &Bindings) -> Result<Placement> {
        planner.procedure.graph.check(&bindings.sizes)?;
        planner.blocks_into(bindings, &mut self.blocks)?;
        let fits = |(needed, room): (&Block, &Block)| needed.bytes <= room.bytes && needed.steps == room.steps;
        let layout = match &self.roomiest {
            Some((room, layout)) if self.headroom != Headroom::None && self.blocks.iter().zip(room).all(fits) => {
                layout.clone()
            }
            outgrown => {
                let mut blocks = self.blocks.clone();
                let before = outgrown.as_ref().map(|(blocks, _)| &blocks[..]);
                let layout = Arc::new(planner.lay_out_roomily(&mut blocks, before, self.headroom));
                self.roomiest = Some((blocks, layout.clone()));
                layout
            }
        };
        let outputs = planner.region.outputs.iter().map(|&(output, _)| planner.output_size(output, bindings));
        Ok(Placement {
            bindings: bindings.clone(),
            layout,
            outputs: outputs.collect::<Result<_>>()?,
            input_bytes: planner.input_bytes(bindings)?,
        })
    }
}
