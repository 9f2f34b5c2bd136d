//! What runs: procedures of five kinds of instruction, over buffers whose sizes are formulas.
//!
//! A plan is the same for every backend. It names kernels by position, and leaves their code to the backend.

mod bindings;
mod counts;
mod in_place;

use std::collections::BTreeMap;
use std::ops::Range;

use tk_ir::{Dim, Graph, Nested, Op, Origin, Symbol};
use tk_passes::{Buffer, BufferId, Home, Kernel, View};

pub use bindings::Bindings;
pub use counts::expose_counts;
pub use in_place::{coincide, is_plain_copy};

/// The instructions of one graph: a model under one profile, a branch of an `If`, or the body of a `Loop`.
pub struct Procedure {
    /// The backend's number for it.
    pub id: usize,
    /// For its inputs, outputs and checks.
    pub graph: Graph,
    pub buffers: Vec<Buffer>,
    pub instructions: Vec<Instruction>,
    pub regions: Vec<Region>,
    /// For each buffer, the kernels that use it, in ascending order.
    pub users: Vec<Vec<usize>>,
    pub(crate) port_accesses: in_place::PortAccesses,
}

pub enum Instruction {
    Launch(Launch),
    Plugin(Call, tk_ir::Plugin),
    BindSizes(BindSizes),
    /// The first input is the condition, and the first branch runs if it holds.
    If(Control, Box<[Procedure; 2]>),
    Loop(Control, Box<Loop>),
}

/// Kernels that follow each other with no work for the executor between them.
pub struct Launch {
    pub kernels: Range<usize>,
    /// Whether it waits for the device, as a layer does that a GPU leaves to the host.
    pub waits: bool,
}

/// The operands of an instruction, which are row-major.
pub struct Call {
    /// The layer, for messages.
    pub name: Origin,
    pub inputs: Vec<View>,
    pub outputs: Vec<View>,
}

/// Gives symbols the values of an I64 vector.
pub struct BindSizes {
    pub name: Origin,
    pub symbols: Vec<Symbol>,
    pub source: View,
    /// Set if every later kernel reads the one symbol from the device, so that the host need not wait for it.
    /// The symbol never exceeds this.
    pub device_limit: Option<Dim>,
}

/// What `If` and `Loop` have in common.
pub struct Control {
    pub call: Call,
    /// The sizes of results that only running shows.
    pub symbols: Vec<Symbol>,
    /// Whether nothing in it needs the host, so that a device with conditional graphs can run it alone.
    pub is_self_contained: bool,
}

/// The operands are those of [`Op::Loop`].
pub struct Loop {
    pub body: Procedure,
    pub carried: usize,
    /// Whether the body's condition is a constant true, so that only the count ends the loop.
    pub is_counted: bool,
}

/// The buffers that get their memory together: at the start, or when an instruction has bound more sizes.
#[derive(Default)]
pub struct Region {
    pub kernels: Range<usize>,
    pub activations: Vec<BufferId>,
    /// By activation, the position of another that its first kernel may write it over.
    pub(crate) overwrites: Vec<Option<usize>>,
    /// The activations' positions by their bytes. A model repeats few sizes, and new shapes wait for these to be worked out.
    pub(crate) by_bytes: BTreeMap<Dim, Vec<usize>>,
    /// Each with its position among the graph's outputs.
    pub outputs: Vec<(usize, BufferId)>,
}

/// What the planner needs to know about one of a backend's kernels.
pub struct KernelInfo<'a> {
    pub kernel: &'a Kernel,
    /// Whether its launch does more than its op says, as that of two chained layers does.
    pub is_chained: bool,
    /// See [`Launch::waits`].
    pub waits: bool,
    /// See [`BindSizes::device_limit`].
    pub device_limit: Option<Dim>,
    /// An output that may have the address of an input, and that input.
    pub overwrite: Option<[BufferId; 2]>,
}

/// Whether the executor runs this op itself, and no backend has a kernel for it.
pub fn is_instruction(op: &Op) -> bool {
    matches!(op, Op::Plugin(_) | Op::BindSizes { .. } | Op::If(_) | Op::Loop { .. })
}

/// Whether an instruction can take the view as an operand: a plugin or a procedure gets a bare address.
pub fn is_bare_operand(view: &View) -> bool {
    /// The widest access of any kernel.
    const ALIGNMENT: i64 = 16;
    let is_aligned = (&view.offset * view.dtype.size()).proves_multiple(ALIGNMENT);
    view.is_row_major() && view.dtype == view.logical && is_aligned
}

/// The graphs inside an op. A backend compiles each to a procedure.
pub fn bodies(op: &Op) -> impl Iterator<Item = &Graph> {
    let nested = match op {
        Op::If(nested) | Op::Loop { body: nested, .. } => Some(nested),
        _ => None,
    };
    nested.into_iter().flat_map(|nested| &nested.graphs).map(|graph| &**graph)
}

impl Region {
    /// `overwrite` is that of the kernel that uses it first.
    fn add_activation(&mut self, id: BufferId, buffer: &Buffer, overwrite: Option<[BufferId; 2]>) {
        let spent = overwrite.filter(|&[output, _]| output == id).map(|[_, input]| input);
        self.overwrites.push(spent.and_then(|input| self.activations.iter().rposition(|&own| own == input)));
        self.by_bytes.entry(&buffer.len * buffer.dtype.size()).or_default().push(self.activations.len());
        self.activations.push(id);
    }
}

impl Call {
    fn of(kernel: &Kernel) -> Self {
        Self { name: kernel.name.clone(), inputs: kernel.inputs.clone(), outputs: kernel.outputs.clone() }
    }
}

impl Control {
    fn new(kernel: &Kernel, nested: &Nested, callees: &[Procedure]) -> Self {
        Self {
            call: Call::of(kernel),
            symbols: nested.symbols.clone(),
            is_self_contained: nested.symbols.is_empty() && callees.iter().all(Procedure::is_self_contained),
        }
    }
}

impl Instruction {
    /// `callees` gives the procedures of the kernel's [`bodies`].
    fn new(position: usize, info: &KernelInfo, callees: &mut dyn Iterator<Item = Procedure>) -> Self {
        let kernel = info.kernel;
        let mut callee = || callees.next().expect("a backend compiles every body");
        match &kernel.op {
            Op::Plugin(plugin) => Self::Plugin(Call::of(kernel), plugin.clone()),
            Op::BindSizes { symbols } => Self::BindSizes(BindSizes {
                name: kernel.name.clone(),
                symbols: symbols.clone(),
                source: kernel.inputs[0].clone(),
                device_limit: info.device_limit.clone(),
            }),
            Op::If(nested) => {
                let branches = [callee(), callee()];
                Self::If(Control::new(kernel, nested, &branches), Box::new(branches))
            }
            Op::Loop { carried, body: nested } => {
                let body = callee();
                let control = Control::new(kernel, nested, std::slice::from_ref(&body));
                let condition = body.graph.constant(body.graph.outputs()[0].value);
                let is_counted = condition.is_some_and(|condition| condition.bytes()[0] != 0);
                Self::Loop(control, Box::new(Loop { body, carried: *carried, is_counted }))
            }
            _ => Self::Launch(Launch { kernels: position..position + 1, waits: info.waits }),
        }
    }

    pub fn callees(&self) -> &[Procedure] {
        match self {
            Self::If(_, branches) => &branches[..],
            Self::Loop(_, repeated) => std::slice::from_ref(&repeated.body),
            _ => &[],
        }
    }
}

impl Procedure {
    /// `callees` has a procedure for each of the [`bodies`] of each kernel, in order.
    pub fn new(id: usize, graph: &Graph, buffers: &[Buffer], kernels: &[KernelInfo], callees: Vec<Self>) -> Self {
        let mut callees = callees.into_iter();
        let mut instructions = Vec::new();
        let mut regions = vec![Region::default()];
        let mut users = vec![Vec::new(); buffers.len()];
        for (position, info) in kernels.iter().enumerate() {
            let kernel = info.kernel;
            match (instructions.last_mut(), Instruction::new(position, info, &mut callees)) {
                (Some(Instruction::Launch(last)), Instruction::Launch(next)) if !last.waits && !next.waits => {
                    last.kernels.end = next.kernels.end;
                }
                (_, instruction) => instructions.push(instruction),
            }
            let binds_sizes = matches!(kernel.op, Op::BindSizes { .. }) || !kernel.op.binds().is_empty();
            if is_instruction(&kernel.op) && binds_sizes {
                regions.push(Region { kernels: position..position, ..Region::default() });
            }
            let region = regions.last_mut().expect("there is a first region");
            region.kernels.end = position + 1;
            for buffer in kernel.reads().chain(&kernel.outputs).map(|view| view.buffer) {
                let is_first_use = users[buffer.0].is_empty();
                match buffers[buffer.0].home {
                    Home::Arena if is_first_use => region.add_activation(buffer, &buffers[buffer.0], info.overwrite),
                    Home::Output(output) if is_first_use => region.outputs.push((output, buffer)),
                    _ => {}
                }
                if users[buffer.0].last() != Some(&position) {
                    users[buffer.0].push(position);
                }
            }
        }
        let port_accesses = in_place::PortAccesses::new(graph, buffers, kernels);
        Self { id, graph: graph.clone(), buffers: buffers.to_vec(), instructions, regions, users, port_accesses }
    }

    fn is_self_contained(&self) -> bool {
        self.instructions.iter().all(|instruction| match instruction {
            Instruction::Launch(launch) => !launch.waits,
            Instruction::If(control, _) | Instruction::Loop(control, _) => control.is_self_contained,
            Instruction::Plugin(..) | Instruction::BindSizes(_) => false,
        })
    }

    /// The plugins that it and its callees use.
    pub fn plugins(&self) -> Vec<&tk_ir::Plugin> {
        let mut plugins = Vec::new();
        for instruction in &self.instructions {
            if let Instruction::Plugin(_, plugin) = instruction {
                plugins.push(plugin);
            }
            plugins.extend(instruction.callees().iter().flat_map(Self::plugins));
        }
        plugins
    }

    pub(crate) fn buffer_bytes(&self, buffer: BufferId) -> Dim {
        let buffer = &self.buffers[buffer.0];
        &buffer.len * buffer.dtype.size()
    }
}
