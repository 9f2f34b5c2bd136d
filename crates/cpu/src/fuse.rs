//! Fusions that only the CPU wants, both to spare memory traffic.
//!
//! A chain of image layers runs a few lines at a time, so that the large tensors between them never
//! leave the cache; and a layer that adds a residual for the last time writes over it.

use std::ops::Range;

use tk_ir::{DType, Op, Scalar, Sizes};
use tk_passes::{BufferId, Home, View};

use crate::kernels::integer::{is_byte, reads_codes};
use crate::kernels::{self, Tile};
use crate::legalize::{CpuLayer, CpuProgram};
use crate::storage::views_mut;

/// A smaller tensor stays near enough without a chain.
const CHAINED_BYTES: usize = 1 << 20;
/// A chain passes over its weights once for every few lines, so they must stay in cache too.
const CHAINED_WEIGHTS: usize = 48 << 10;
const CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];
pub const MOST_LINKS: usize = 4;

impl CpuProgram {
    /// The layers that run as one, most of them alone.
    pub fn chains(&self, layers: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let mut start = layers.start;
        let lasts = layers.filter(|&position| !self.layers[position].feeds_next);
        lasts.map(move |last| std::mem::replace(&mut start, last + 1)..last + 1)
    }

    /// The first layer of the chain that this one is in.
    pub fn chain_start(&self, layer: usize) -> usize {
        self.layers[..layer].iter().rposition(|layer| !layer.feeds_next).map_or(0, |last| last + 1)
    }

    /// For each buffer, the layer of each of its views, in ascending order.
    pub fn users(&self) -> Vec<Vec<usize>> {
        let mut users = vec![Vec::new(); self.buffers.len()];
        for (position, CpuLayer { kernel, .. }) in self.layers.iter().enumerate() {
            kernel.reads().chain(&kernel.outputs).for_each(|view| users[view.buffer.0].push(position));
        }
        users
    }

    fn can_chain(&self, layer: &CpuLayer) -> bool {
        let kernel = &layer.kernel;
        let is_image = |view: &View| view.rank() == 4;
        let has_few_weights =
            || kernel.inputs[1].elements().as_usize().is_some_and(|weights| weights <= CHAINED_WEIGHTS);
        !layer.interpreted
            && kernel.outputs.first().is_some_and(is_image)
            && match &kernel.op {
                // A step to or from codes, or a copy to another layout.
                Op::Map { expr, .. } if kernel.reads().chain(&kernel.outputs).any(|view| is_byte(view.dtype)) => {
                    let is_aligned = kernel.inputs.first().is_some_and(|input| input.shape == kernel.outputs[0].shape);
                    let is_positional = expr.steps.iter().any(|step| matches!(step, Scalar::Load(..)));
                    is_aligned
                        && !is_positional
                        && kernel.outputs[0].is_channels_last()
                        && kernel.inputs[0].is_channels_last()
                }
                Op::Map { expr, .. } => expr.is_identity() && !kernel.outputs[0].is_channels_last(),
                _ if reads_codes(kernel) => false,
                Op::Conv { window, groups: 1 } if !Tile::candidates(window, &kernel.inputs[0]).is_empty() => false,
                Op::Conv { .. } | Op::ConvTranspose { .. } => self.is_prepacked(layer) && has_few_weights(),
                Op::Pool { .. } => true,
                _ => false,
            }
    }

    /// The bytes of the tensor between a layer and the next, if it could be kept as a band of lines.
    fn link_bytes(&self, position: usize, users: &[Vec<usize>], sizes: &Sizes) -> Option<usize> {
        let first = &self.layers[position];
        let second = &self.layers[position + 1];
        let view = first.kernel.outputs.first()?;
        let links = self.can_chain(first)
            && self.can_chain(second)
            && !matches!(second.kernel.op, Op::ConvTranspose { .. })
            && second.kernel.inputs.first() == Some(view)
            && second.kernel.outputs[0].shape[0] == view.shape[0]
            && users[view.buffer.0].len() == 2
            && self.buffers[view.buffer.0].home == Home::Arena
            && view.dtype == DType::F32
            && view.offset.is(0)
            && view.merged_stride(CHANNELS_LAST.into_iter()).is_some_and(|stride| stride.is(1));
        usize::try_from(view.elements().eval(sizes).filter(|_| links)?).ok()?.checked_mul(size_of::<f32>())
    }

    /// Links the largest tensors first.
    pub fn form_chains(&mut self) {
        let sizes = &self.tuning_sizes;
        let users = self.users();
        let links =
            (1..self.layers.len()).filter_map(|next| Some((self.link_bytes(next - 1, &users, sizes)?, next - 1)));
        let mut links: Vec<_> = links.filter(|(bytes, _)| *bytes >= CHAINED_BYTES).collect();
        links.sort_by_key(|&(bytes, _)| std::cmp::Reverse(bytes));
        // Neighbouring tasks both compute the lines where windows overlap, so one such window is enough.
        let overlaps = |layer: &&CpuLayer| match &layer.kernel.op {
            Op::Conv { window, .. } | Op::Pool { window, .. } => {
                (window.kernel[0] - 1) * window.dilations[0] >= window.strides[0]
            }
            _ => false,
        };
        for (_, position) in links {
            self.layers[position].feeds_next = true;
            let start = self.chain_start(position);
            let chain = self.chains(start..self.layers.len()).next().unwrap_or_default();
            self.layers[position].feeds_next =
                chain.len() <= MOST_LINKS && self.layers[chain].iter().skip(1).filter(overlaps).count() <= 1;
        }
    }

    /// The buffer of a residual that a chain's last layer may write over.
    fn spent_residual(&self, chain: &Range<usize>, users: &[Vec<usize>]) -> Option<BufferId> {
        let CpuLayer { kernel, interpreted: false, .. } = &self.layers[chain.end - 1] else { return None };
        let epilogue = kernel.epilogue.as_ref()?;
        let output = &kernel.outputs[0];
        let (_, Some(operand)) = kernels::in_registers(&epilogue.expr)? else { return None };
        let residual = &epilogue.operands[operand];
        let from = residual.buffer.0;
        let to = output.buffer.0;
        let in_place = kernels::has_weights(&kernel.op)
            && self.buffers[from].home == Home::Arena
            && self.buffers[from] == self.buffers[to]
            && (View { buffer: output.buffer, ..residual.clone() }) == *output
            && users[from].iter().rev().take_while(|&&user| user >= chain.start).count() == 1
            && users[to].iter().take_while(|&&user| user < chain.end).count() == 1;
        in_place.then_some(residual.buffer)
    }

    pub fn overwrite_residuals(&mut self) {
        let mut users = self.users();
        for chain in self.chains(0..self.layers.len()).collect::<Vec<_>>() {
            let Some(residual) = self.spent_residual(&chain, &users) else { continue };
            let output = self.layers[chain.end - 1].kernel.outputs[0].buffer;
            for user in std::mem::take(&mut users[output.0]) {
                let views = views_mut(&mut self.layers[user].kernel);
                views.filter(|view| view.buffer == output).for_each(|view| view.buffer = residual);
                users[residual.0].push(user);
            }
        }
    }
}
