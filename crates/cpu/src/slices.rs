//! Runs stretches of layers on a few images of the batch at a time, so that the tensors between them stay in cache.
//!
//! A layer can be sliced if it keeps the positions of its first axis apart, and each of its tensors lies
//! in its buffer image after image. A stretch ends where its weights would no longer stay in cache too.
//! Where the cache holds a slice for each thread, each runs its own and waits for no other.

use std::collections::BTreeMap;
use std::ops::Range;

use tk_engine::arena::{self, Block, Layout};
use tk_engine::plan::Region;
use tk_ir::{Expr, ExprId, Op, Scalar, Sizes};
use tk_passes::{Home, Kernel, View};

use crate::loaded::LoadedProgram;
use crate::strided::{Strided, evaluate};

/// What the tensors of one layer may take for each thread, and what the weights of a stretch may take.
const THREAD_BYTES: usize = 3 << 20;
const WEIGHT_BYTES: usize = 8 << 20;

/// Neighbouring layers that run slice by slice.
pub struct Stretch {
    pub layers: Range<usize>,
    pub batch: usize,
    /// The images of a slice, and those that are left for a last one, on which all threads work together.
    pub images: usize,
    pub rest: usize,
    /// Whether each slice but that last is the task of one thread.
    pub apart: bool,
    /// The buffers that move on with the slice, and those that hold only one; each with the bytes of an image.
    pub moving: Vec<(usize, usize)>,
    pub reused: Vec<(usize, usize)>,
}

/// For each buffer, the bytes of an image, or `None` if all images read the same.
type Roles = BTreeMap<usize, Option<usize>>;

/// For each input of an expression, whether it is read at the output's own image. `None` if images mix.
fn follows_output(expr: &Expr, inputs: &[View], rank: usize) -> Option<Vec<bool>> {
    let is_image = |id: &ExprId| expr[*id] == Scalar::Index(0);
    let mut follows = vec![None; inputs.len()];
    let mut read = |k: usize, own: bool| (*follows[k].get_or_insert(own) == own).then_some(());
    for step in &expr.steps {
        let operands = step.operands();
        let leads = matches!(step, Scalar::Load(..)) && operands.first().is_some_and(is_image);
        // The image's number may serve only as the first coordinate of a load.
        if operands.iter().skip(usize::from(leads)).any(is_image) {
            return None;
        }
        match *step {
            Scalar::Input(k) => read(k, varies(&inputs[k], rank))?,
            Scalar::Load(k, _) => read(k, leads)?,
            _ => {}
        }
    }
    (!is_image(&expr.root())).then(|| follows.into_iter().map(Option::unwrap_or_default).collect())
}

/// Whether a view that broadcasts to this rank differs along the first axis.
fn varies(view: &View, rank: usize) -> bool {
    view.rank() == rank && !view.shape[0].is(1) && !view.strides[0].is(0)
}

/// For each view that the kernel reads, whether a slice takes a part of it. `None` if images mix.
fn sliced_reads(kernel: &Kernel) -> Option<Vec<bool>> {
    let inputs = &kernel.inputs;
    let rank = kernel.outputs.first().map(View::rank).filter(|&rank| rank > 1)?;
    let first = |count: usize| (0..inputs.len()).map(|input| input < count).collect::<Vec<_>>();
    let mut sliced = match &kernel.op {
        Op::Map { expr, .. } => follows_output(expr, inputs, rank)?,
        Op::Conv { .. } | Op::ConvTranspose { .. } | Op::Pool { .. } | Op::BlockMatMul(_) => first(1),
        Op::Softmax { axis: 1.., .. } | Op::Normalize { first_axis: 1.., .. } => first(1),
        Op::Reduce { axes, .. } if !axes.contains(&0) => first(1),
        Op::MatMul => first(if inputs[1].rank() > 2 { 2 } else { 1 }),
        Op::Attention(op) => {
            let scored = follows_output(&op.scores, &[&kernel.outputs[..1], &inputs[3..]].concat(), rank)?;
            [&[true; 3], &scored[1..]].concat()
        }
        _ => return None,
    };
    if let Some(epilogue) = &kernel.epilogue {
        sliced
            .extend(&follows_output(&epilogue.expr, &[&kernel.outputs[..1], &epilogue.operands].concat(), rank)?[1..]);
    }
    Some(sliced)
}

impl Stretch {
    /// One of its kernels, for the first `images` of the batch.
    pub fn narrow(&self, kernel: &Kernel, images: usize, sizes: &Sizes) -> tk_ir::Result<Kernel> {
        let mut narrow = kernel.clone();
        let sliced = sliced_reads(kernel).unwrap_or_default();
        let rows = evaluate(&kernel.outputs[0].shape[0], sizes)? as usize / self.batch * images;
        let operands = narrow.epilogue.iter_mut().flat_map(|epilogue| &mut epilogue.operands);
        let reads = narrow
            .inputs
            .iter_mut()
            .chain(operands)
            .zip(sliced)
            .filter_map(|(view, is_sliced)| is_sliced.then_some(view));
        reads.chain(&mut narrow.outputs).for_each(|view| view.shape[0] = rows.into());
        Ok(narrow)
    }
}

/// Adds the roles, unless a buffer would have two.
fn merge(all: &mut Roles, more: &Roles) -> bool {
    let agree = more.iter().all(|(buffer, role)| all.get(buffer).is_none_or(|known| known == role));
    all.extend(more.iter().filter(|_| agree));
    agree
}

impl LoadedProgram {
    /// `None` if the chain cannot be sliced.
    fn roles(&self, chain: Range<usize>, batch: usize, sizes: &Sizes) -> Option<Roles> {
        let mut roles = Roles::new();
        for layer in &self.program.layers[chain] {
            let kernel = &layer.kernel;
            let sliced = sliced_reads(&layer.kernel).filter(|_| !layer.interpreted)?;
            let rows = evaluate(&kernel.outputs[0].shape[0], sizes).ok()?;
            let slices_packed_weights = self.program.is_prepacked(layer) && sliced[1];
            if rows <= 0 || rows % batch as isize != 0 || slices_packed_weights {
                return None;
            }
            let image_bytes = |view: &View| {
                let len = evaluate(&self.program.buffers[view.buffer.0].len, sizes).ok()?;
                let view = Strided::new(view, sizes).ok()?;
                let reaches =
                    view.shape.iter().zip(&view.strides).skip(1).map(|(&size, stride)| (size as isize - 1) * stride);
                // The lowest and the highest element of the first row, which must not reach into the next.
                let low = view.offset + reaches.clone().map(|reach| reach.min(0)).sum::<isize>();
                let high = view.offset + reaches.map(|reach| reach.max(0)).sum::<isize>();
                let is_apart = view.shape[0] as isize == rows
                    && rows * view.strides[0] == len
                    && low >= 0
                    && high < view.strides[0];
                is_apart.then_some(len as usize / batch * view.dtype.size())
            };
            for (view, is_sliced) in kernel.reads().zip(sliced).chain([(&kernel.outputs[0], true)]) {
                let role = if is_sliced { Some(image_bytes(view)?) } else { None };
                if *roles.entry(view.buffer.0).or_insert(role) != role {
                    return None;
                }
            }
        }
        Some(roles)
    }

    /// The stretches among these layers whose tensors are too large for the cache at these sizes.
    pub fn stretches(&self, layers: Range<usize>, sizes: &Sizes) -> Vec<Stretch> {
        let graph = &self.program.graph;
        let leading = graph.inputs().iter().filter_map(|port| graph.ty(port.value).shape.first()?.eval(sizes));
        let Some(batch) = leading.into_iter().next().filter(|&batch| batch > 1) else { return Vec::new() };
        let batch = batch as usize;
        let users = &self.users;
        let mut stretches = Vec::new();
        let with_roles = |chain: Range<usize>| (self.roles(chain.clone(), batch, sizes), chain);
        let mut chains = self.program.chains(layers).map(with_roles).peekable();
        while let Some((roles, first)) = chains.next() {
            let Some(mut all) = roles else { continue };
            let mut layers = first.clone();
            let mut widest = self.bytes_in_memory(&all, &first);
            while let Some((Some(roles), chain)) = chains.peek()
                && self.packed_bytes[layers.start..chain.end].iter().sum::<usize>() <= WEIGHT_BYTES
                && merge(&mut all, roles)
            {
                layers.end = chain.end;
                widest = widest.max(self.bytes_in_memory(roles, chain));
                chains.next();
            }
            let threads = self.machine.threads;
            let fitting = self.machine.threads * THREAD_BYTES / widest.max(1);
            let apart = threads > 1 && fitting >= threads;
            let images = if apart { fitting / threads } else { fitting.max(1) };
            if layers != first && fitting.max(1) < batch {
                let rest = batch % (images * if apart { threads } else { 1 });
                let is_reused = |&(buffer, _): &(usize, usize)| {
                    self.program.buffers[buffer].home == Home::Arena
                        && users[buffer].iter().all(|user| layers.contains(user))
                };
                let (reused, moving) =
                    all.into_iter().filter_map(|(buffer, role)| Some((buffer, role?))).partition(is_reused);
                stretches.push(Stretch { layers, batch, images, rest, apart, moving, reused });
            }
        }
        stretches
    }

    /// The first and the last chain that use a buffer, each by its first layer.
    fn lifetime(&self, buffer: usize) -> [usize; 2] {
        let users = &self.users[buffer];
        [users[0], users[users.len() - 1]].map(|layer| self.program.chain_start(layer))
    }

    /// Gives a region's activations the lifetimes that chains and slices cause, and shrinks those that hold one slice.
    pub fn adjust_blocks(&self, region: &Region, sizes: &Sizes, blocks: &mut [Block]) {
        let stretches = self.stretches(region.kernels.clone(), sizes);
        let stretch_at = |layer: usize| stretches.iter().find(|stretch| stretch.layers.contains(&layer));
        for (buffer, block) in region.activations.iter().zip(blocks) {
            let [first, last] = self.lifetime(buffer.0);
            if let Some(stretch) = stretch_at(first)
                && let Some((_, image_bytes)) = stretch.reused.iter().find(|reused| reused.0 == buffer.0)
            {
                block.bytes = image_bytes * if stretch.apart { stretch.rest } else { stretch.images };
                block.steps = vec![first, last];
                continue;
            }
            // Every slice passes through all of its stretch.
            block.steps = vec![
                stretch_at(first).map_or(first, |stretch| stretch.layers.start),
                stretch_at(last).map_or(last, |stretch| stretch.layers.end - 1),
            ];
        }
    }

    /// Where a stretch's reused buffers lie in the memory of a thread that runs its slices apart.
    pub fn private_layout(&self, stretch: &Stretch) -> Layout {
        let images = if stretch.apart { stretch.images } else { 0 };
        let block = |&(buffer, bytes): &(usize, usize)| Block {
            bytes: bytes * images,
            steps: self.lifetime(buffer).into(),
            overwrites: None,
        };
        arena::plan(&stretch.reused.iter().map(block).collect::<Vec<_>>())
    }

    /// What a chain reads and writes for one image, without the tensors between its layers.
    fn bytes_in_memory(&self, roles: &Roles, chain: &Range<usize>) -> usize {
        let links = &self.program.layers[chain.start..chain.end - 1];
        let is_link = |buffer: usize| links.iter().any(|layer| layer.kernel.outputs[0].buffer.0 == buffer);
        roles.iter().filter(|(buffer, _)| !is_link(**buffer)).filter_map(|(_, bytes)| *bytes).sum()
    }
}
