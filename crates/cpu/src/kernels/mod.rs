//! From a legal kernel and its sizes to stages.

mod append;
mod attention;
mod bf16;
mod channelwise;
mod convolution;
mod finish;
mod gemm;
pub mod integer;
mod lookahead;
mod micro;
mod pack;
mod product;
mod recurrent;
mod reduce;
mod routed;
mod rowwise;
pub mod scalar;
mod sliding;
mod split;
mod winograd;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;

use tk_ir::{DType, Dim, Error, Expr, Op, PoolKind, Result, Sizes};
use tk_passes::{Kernel, View};

use crate::map::Map;
use crate::simd::{Half, Isa};
use crate::stage::{Lines, Machine, Place, Stage};
use crate::strided::{Strided, evaluate_all};
use append::Append;
use attention::Attention;
pub use attention::plain_mask;
use bf16::Bf16Product;
pub use bf16::Patch;
use channelwise::{Channelwise, Combine};
use convolution::Convolution;
pub use finish::in_registers;
use finish::{Destination, Finish};
use gemm::Panels;
use integer::{CodeProduct, CodeWindows, CodeWinograd, Coding, PackCodes};
use micro::{BlockForm, PackHalves};
pub use micro::{LARGEST_SMALL_CODE, MicroKernel};
use pack::Pack;
use product::{Left, Product, Right};
use recurrent::Recurrent;
use reduce::Reduce;
use rowwise::{Function, Rowwise};
pub use sliding::AXES;
use sliding::{Line, Sliding, spatial};
pub use winograd::Tile;
use winograd::Winograd;

/// How a convolution, a product or attention is computed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Choice {
    #[default]
    Direct,
    /// Only for weights that are packed once.
    Winograd(Tile),
    /// Direct, with both operands rounded to BF16.
    Bf16,
    /// Direct, for weights that allow [`MicroKernel::SmallQuads`]. A plan does not tell it apart, since a refit may
    /// change the weights.
    SmallCodes,
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Direct | Self::SmallCodes => f.write_str("direct"),
            Self::Winograd(tile) => tile.fmt(f),
            Self::Bf16 => f.write_str("bf16"),
        }
    }
}

impl Choice {
    /// For attention, or a kernel that [`has_weights`].
    pub fn micro_kernel(self, kernel: &Kernel, isa: Isa) -> MicroKernel {
        match (self, kernel.op.blocks()) {
            (_, Some(blocks)) => MicroKernel::Blocks(BlockForm::new(
                blocks,
                kernel.op.weights(&kernel.inputs).len() > 2,
                Half::of(kernel.inputs[2].dtype),
                isa,
            )),
            (Self::Bf16, _) => MicroKernel::Bf16(isa.tiles()),
            (Self::SmallCodes, _) => MicroKernel::SmallQuads,
            _ if matches!(kernel.op, Op::Attention(_)) => MicroKernel::Floats,
            _ => MicroKernel::exact(kernel.inputs[0].dtype, kernel.inputs[1].dtype, isa),
        }
    }
}

#[derive(Default)]
pub struct Stages {
    pub stages: Vec<Stage>,
    /// The floats of [`Place::Shared`] that they use.
    pub shared: usize,
}

impl Stages {
    fn packing(packs: impl IntoIterator<Item = Pack>, coding: Option<Coding>, machine: &Machine) -> Self {
        let mut all = Self::default();
        for pack in packs.into_iter().filter(|pack| pack.end() > pack.start) {
            all.shared = pack.end();
            all.stages.push(match (coding, pack.panels.micro) {
                (Some(coding), _) => machine.stage(PackCodes { pack, coding, tile: None }),
                (None, MicroKernel::Floats) => machine.stage(pack),
                (None, _) => PackHalves(pack).stage(),
            });
        }
        all
    }
}

/// Whether the op's inputs after the first are weights, with their bias or scales, which [`pack`] rearranges.
pub fn has_weights(op: &Op) -> bool {
    matches!(op, Op::Conv { .. } | Op::ConvTranspose { .. } | Op::MatMul | Op::BlockMatMul(_) | Op::RoutedMatMul(_))
}

/// The inputs that [`pack`] rearranges.
pub fn packed_inputs(kernel: &Kernel) -> Range<usize> {
    match kernel.op {
        Op::Recurrent { .. } => 1..2,
        Op::RoutedMatMul(_) => 1..kernel.inputs.len() - 1,
        _ if has_weights(&kernel.op) => 1..kernel.inputs.len(),
        _ => 0..0,
    }
}

fn concrete(views: &[View], sizes: &Sizes) -> Result<Vec<Strided>> {
    views.iter().map(|view| Strided::new(view, sizes)).collect()
}

fn convolution<'a>(
    op: &'a Op,
    weights: &'a Strided,
    coding: Option<Coding>,
    micro: MicroKernel,
    machine: &'a Machine,
) -> Option<Convolution<'a>> {
    let (Op::Conv { window, groups } | Op::ConvTranspose { window, groups }) = op else { return None };
    Some(Convolution {
        window,
        groups: *groups,
        transposed: matches!(op, Op::ConvTranspose { .. }),
        weights,
        coding,
        micro,
        machine,
    })
}

fn matrix_pack(weights: &Strided, bias: Option<&Strided>, micro: MicroKernel, machine: &Machine) -> Pack {
    let depth = weights.rank() - 2;
    let column = weights.rank() - 1;
    Pack {
        weights: weights.clone(),
        matrices: weights.walk(0..depth),
        taps: vec![0],
        channels: weights.shape[depth],
        channel_stride: weights.strides[depth],
        column_stride: weights.strides[column],
        bias: bias.cloned(),
        panels: micro.panels(weights.shape[column], weights.shape[depth], machine.isa),
        start: 0,
        machine: *machine,
    }
}

fn block_panels(form: BlockForm, codes: &Strided, machine: &Machine) -> Panels {
    MicroKernel::Blocks(form).panels(codes.shape[0], codes.shape[1] * 8 / form.bits, machine.isa)
}

/// The stages that write a kernel's packed weights to [`Place::Shared`].
pub fn pack(kernel: &Kernel, choice: Choice, sizes: &Sizes, machine: &Machine) -> Result<Stages> {
    let weights = concrete(&kernel.inputs[packed_inputs(kernel)], sizes)?;
    if let Op::Recurrent { cell, .. } = kernel.op {
        return Ok(Stages::packing([recurrent::pack(cell, &weights[0], machine)], None, machine));
    }
    let micro = choice.micro_kernel(kernel, machine.isa);
    let coding = Coding::new(kernel.inputs[0].dtype, micro);
    if let Op::RoutedMatMul(_) = kernel.op {
        return Ok(routed::pack(&weights, micro, machine));
    }
    if let MicroKernel::Blocks(form) = micro {
        let panels = block_panels(form, &weights[0], machine);
        return Ok(Stages { stages: vec![form.pack(weights, panels, 0, machine)], shared: panels.floats() });
    }
    Ok(match (convolution(&kernel.op, &weights[0], coding, micro, machine), choice, coding) {
        (Some(convolution), Choice::Winograd(tile), Some(coding)) => {
            convolution.pack_transformed(tile.height(), coding)
        }
        (_, Choice::Winograd(tile), _) => tile.pack(&weights[0], weights.get(1), machine),
        (Some(convolution), ..) => convolution.pack(weights.get(1)),
        (None, ..) => Stages::packing([matrix_pack(&weights[0], weights.get(1), micro, machine)], coding, machine),
    })
}

/// The stages of a kernel. Without the address of its `packed` weights, it packs them in each run.
/// `picks` are those of the kernel's layer.
pub fn specialize(
    (kernel, picks): (&Kernel, &[usize]),
    choice: Choice,
    packed: Option<usize>,
    sizes: &Sizes,
    machine: &Machine,
) -> Result<Stages> {
    let mut inputs = concrete(&kernel.inputs, sizes)?;
    let outputs = concrete(&kernel.outputs, sizes)?;
    if outputs.iter().all(|output| output.elements() == 0) && !matches!(kernel.op, Op::Append(_)) {
        return Ok(Stages::default());
    }
    let output = outputs[0].clone();
    let packing = || if packed.is_some() { Ok(Stages::default()) } else { pack(kernel, choice, sizes, machine) };
    let place = packed.map_or(Place::Shared, Place::Fixed);
    match kernel.op {
        Op::Recurrent { cell, ref reverse } => {
            let Stages { mut stages, shared } = packing()?;
            let (stage, shared) = Recurrent::stage((cell, reverse), &inputs, outputs, place, shared, machine);
            stages.push(stage);
            return Ok(Stages { stages, shared });
        }
        Op::RoutedMatMul(_) => {
            let mut all = packing()?;
            let micro = choice.micro_kernel(kernel, machine.isa);
            routed::add_stages(&mut all, &inputs, output, (place, micro), sizes, machine)?;
            return Ok(all);
        }
        Op::Append(ref op) => {
            let routine = Append::new(op, &inputs, &kernel.outputs[0], sizes, machine)?;
            return Ok(Stages {
                stages: routine.map(|routine| machine.stage(routine)).into_iter().collect(),
                shared: 0,
            });
        }
        Op::Reduce { kind, ref axes } if inputs[0].dtype == DType::F32 => {
            return Ok(Reduce::stages(kind, axes, inputs.remove(0), output, machine));
        }
        ref op if inputs.first().is_some_and(|first| scalar::has_kernel(op, first.dtype)) => {
            return Ok(Stages { stages: scalar::stages(kernel, inputs, output, sizes, machine)?, shared: 0 });
        }
        _ => {}
    }
    let (expr, operands) = match &kernel.epilogue {
        Some(epilogue) => (epilogue.expr.clone(), concrete(&epilogue.operands, sizes)?),
        None => (Expr::identity(), Vec::new()),
    };
    let destination = Destination { output, expr, operands };
    if let Op::Attention(op) = &kernel.op {
        let micro = choice.micro_kernel(kernel, machine.isa);
        let routine = Attention::new(op, micro, &inputs, destination.output, sizes, machine)?;
        return Ok(Stages { stages: vec![machine.stage(routine)], shared: 0 });
    }
    if !has_weights(&kernel.op) {
        return Ok(Stages { stages: vec![unweighted(&kernel.op, inputs, destination, sizes, machine)?], shared: 0 });
    }
    let micro = choice.micro_kernel(kernel, machine.isa);
    let coding = Coding::new(inputs[0].dtype, micro);
    if let (Choice::Winograd(tile), Some(packed), Op::Conv { window, .. }) =
        (choice, packed.map(Place::Fixed), &kernel.op)
    {
        let Some(coding) = coding else {
            return Winograd::stages((tile, window), &inputs[0], packed, &destination, sizes, machine);
        };
        let routine =
            CodeWinograd::new((tile.height(), window), (&inputs[0], coding), packed, &destination, sizes, machine)?;
        return Ok(Stages { stages: vec![machine.stage(routine)], shared: 0 });
    }
    let mut all = packing()?;
    if let Some(convolution) = convolution(&kernel.op, &inputs[1], coding, micro, machine) {
        all.stages.extend(convolution.compute((&inputs[0], picks), place, &destination, sizes)?.stages);
    } else {
        let (panels, matrices) = match micro {
            MicroKernel::Blocks(form) => (block_panels(form, &inputs[1], machine), 1),
            _ => {
                let Pack { panels, matrices, .. } = matrix_pack(&inputs[1], None, micro, machine);
                (panels, matrices.count())
            }
        };
        let last = inputs[0].rank() - 1;
        let rows_per_matrix = if matrices > 1 { inputs[0].shape[last - 1] } else { usize::MAX };
        let left = Left::Matrix(inputs[0].clone(), inputs[0].rows(last), inputs[0].strides[last]);
        let right = Right { place, start: 0, panels, groups: 1, rows_per_matrix };
        all.stages.push(match coding {
            Some(coding) => {
                machine.stage(CodeProduct::new((left, coding), right, (&destination, last), sizes, machine)?)
            }
            None if choice == Choice::Bf16 => {
                machine.stage(Bf16Product::new((left, &[]), right, (&destination, last), sizes, machine)?)
            }
            None => machine.stage(Product::new(left, right, Finish::new(&destination, last, sizes)?, machine)),
        });
    }
    Ok(all)
}

/// The symbols that [`specialize`] builds into a kernel's stages. These read the sizes in expressions, and the length
/// of a cache that they append to, in each run.
pub fn specialized_symbols(kernel: &Kernel) -> Vec<u32> {
    let found = RefCell::new(BTreeSet::new());
    let note = |dim: &Dim| {
        dim.substitute(&|symbol| {
            found.borrow_mut().insert(symbol.id);
            symbol.into()
        })
    };
    let mut views: Vec<View> = kernel.reads().chain(&kernel.outputs).cloned().collect();
    match &kernel.op {
        Op::Map { .. } => {}
        Op::Append(op) => views.last_mut().expect("the cache is last").shape.clone_from(&op.shape),
        op => drop(op.map_dims(&note)),
    }
    let dims = views.iter().flat_map(|view| view.shape.iter().chain(&view.strides).chain([&view.offset]));
    dims.filter(|dim| dim.as_const().is_none()).for_each(|dim| drop(note(dim)));
    found.into_inner().into_iter().collect()
}

/// The stages of a `Map` over images that a chain runs.
pub fn chained_map(kernel: &Kernel, expr: &Expr, sizes: &Sizes, machine: &Machine) -> Result<Vec<Stage>> {
    let inputs = concrete(&kernel.inputs, sizes)?;
    let output = Strided::new(&kernel.outputs[0], sizes)?;
    let map = (output.elements() > 0).then(|| Map::new(expr, &inputs, &output, Some(1), sizes, machine)).transpose()?;
    Ok(map.map(|map| machine.stage(map).writing(Lines::all(&output.shape))).into_iter().collect())
}

fn unweighted(op: &Op, mut inputs: Vec<Strided>, to: Destination, sizes: &Sizes, machine: &Machine) -> Result<Stage> {
    let rowwise = |function: Function, input: Strided, axes: &[usize]| {
        let column = axes.iter().rfind(|&&axis| input.shape[axis] > 1).unwrap_or(&axes[0]);
        Ok(machine.stage(Rowwise::new(
            function,
            input.clone(),
            axes,
            Finish::by_formula(&to, *column, sizes)?,
            machine,
        )))
    };
    Ok(match *op {
        Op::Map { ref expr, .. } => machine.stage(Map::new(expr, &inputs, &to.output, None, sizes, machine)?),
        Op::Pool { ref window, .. } if integer::is_byte(inputs[0].dtype) => {
            let sliding = Sliding::new(&inputs[0], Line::all(window, sizes)?);
            machine.stage(CodeWindows::new(sliding, None, &to, sizes, machine)?)
        }
        Op::Pool { ref kind, ref window } => {
            let sliding = Sliding::new(&inputs[0], Line::all(window, sizes)?);
            let counted = |before: [isize; AXES], after: [isize; AXES]| {
                Combine::Average(std::array::from_fn(|axis| -before[axis]..sliding.size[axis] as isize + after[axis]))
            };
            let combine = match kind {
                PoolKind::Max => Combine::Max,
                PoolKind::Average => counted([0; AXES], [0; AXES]),
                PoolKind::PaddedAverage { pads_after } => counted(
                    spatial(&evaluate_all(&window.pads, sizes)?, 0),
                    spatial(&evaluate_all(pads_after, sizes)?, 0),
                ),
            };
            machine
                .stage(Channelwise::new(sliding, combine, Finish::new(&to, 1, sizes)?, machine))
                .writing(Lines::all(&to.output.shape))
        }
        Op::Softmax { axis, log } => return rowwise(Function::Softmax { log }, inputs.remove(0), &[axis]),
        Op::Normalize { first_axis, epsilon, centre } => {
            let axes: Vec<usize> = (first_axis..to.output.rank()).collect();
            return rowwise(Function::Normalize { epsilon, centre }, inputs.remove(0), &axes);
        }
        _ => return Err(Error::Unsupported(format!("the CPU has no kernel for {}", op.kind()))),
    })
}
