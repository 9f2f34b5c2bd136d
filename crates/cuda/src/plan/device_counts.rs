//! Lets kernels read a count, such as that of a `NonZero`, from the GPU's memory, so that the host need not wait for it.
//!
//! Such a kernel is launched with enough blocks for the largest count. It gets a new entry point, which works out the
//! sizes that depend on the count, ends the blocks that have no work, and calls the family's `run` as usual.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use tk_ir::{Atom, Dim, Op, Symbol};
use tk_passes::{Kernel, Program};

use crate::compiler;
use crate::launch::{Launch, Pointer};

/// Where a source's entry point is named. The rest is replaced, and a prefetch there is done without.
const ENTRY_NAME: &str = "layer(const GRID_CONSTANT Args a)";
const ENTRY_START: &str = "extern \"C\" __global__";

/// A count that stays on the GPU.
pub struct DeviceCount {
    /// The position of the kernel that binds it.
    pub binder: usize,
    /// It never exceeds this.
    pub limit: Dim,
    address: Pointer,
}

/// By symbol.
pub type DeviceCounts = BTreeMap<u32, DeviceCount>;

/// Whether the launch still works if it has more blocks than it needs, and finds its sizes on the GPU.
fn is_adaptable(launch: &Launch) -> bool {
    // Every kernel includes `common.cuh`, which needs the grid's size only to walk backward.
    let includes = launch.source.lines().filter_map(|line| line.strip_prefix("#include \"")?.strip_suffix('"'));
    let mut templates = includes.filter(|&name| name != "common.cuh").filter_map(compiler::template);
    let reads_grid_size = launch.source.contains("BACKWARD = true") || templates.any(|text| text.contains("gridDim"));
    launch.source.contains(ENTRY_NAME) && launch.maps.is_empty() && launch.cluster == 1 && !reads_grid_size
}

/// The symbols in the op and the views of a kernel.
fn kernel_symbols(kernel: &Kernel) -> BTreeSet<u32> {
    let symbols = RefCell::new(BTreeSet::new());
    let note = |dim: &Dim| {
        dim.visit_symbols(&mut |symbol| _ = symbols.borrow_mut().insert(symbol.id));
        dim.clone()
    };
    kernel.op.map_dims(&note);
    kernel.epilogue.iter().for_each(|epilogue| _ = epilogue.expr.map_dims(&note));
    for view in kernel.reads().chain(&kernel.outputs) {
        view.shape.iter().chain(&view.strides).chain([&view.offset]).for_each(|dim| _ = note(dim));
    }
    symbols.into_inner()
}

/// The counts that nothing on the host needs. `launches` are by point and kernel.
pub fn find(program: &Program, launches: &[Vec<Option<Launch>>]) -> DeviceCounts {
    let mut counts = DeviceCounts::new();
    for (position, kernel) in program.kernels.iter().enumerate() {
        // The kernel that follows binds the count.
        if let Op::NonZero { count } = kernel.op {
            let limit = kernel.inputs[0].shape[0].clone();
            counts.insert(count.id, DeviceCount { binder: position + 1, limit, address: (&kernel.outputs[0]).into() });
        }
    }
    if counts.is_empty() {
        return counts;
    }
    let mut needed_on_host = |symbol: Symbol| _ = counts.remove(&symbol.id);
    for check in program.graph.checks() {
        check.left.visit_symbols(&mut needed_on_host);
        check.right.visit_symbols(&mut needed_on_host);
    }
    for (kernel, launch) in launches.iter().flat_map(|launches| program.kernels.iter().zip(launches)) {
        let needed = match launch {
            Some(launch) if launch.stages().into_iter().all(is_adaptable) => continue,
            Some(launch) => launch.symbols(),
            None => kernel_symbols(kernel),
        };
        needed.iter().for_each(|symbol| _ = counts.remove(symbol));
    }
    counts
}

/// A size as C++, in which symbol number `N` is the variable `sizeN`.
fn formula(dim: &Dim) -> String {
    let call = |function: &str, pair: &(Dim, Dim)| format!("{function}({}, {})", formula(&pair.0), formula(&pair.1));
    let mut text = format!("{}ll", dim.constant_term());
    for term in dim.terms() {
        text += &format!(" + {}ll", term.coefficient);
        for factor in &term.factors {
            text += " * ";
            text += &match factor {
                Atom::Symbol(symbol) => format!("size{}", symbol.id),
                Atom::Div(pair) => call("floor_of_quotient", pair),
                Atom::Min(pair) => call("min", pair),
                Atom::Max(pair) => call("max", pair),
            };
        }
    }
    text
}

/// Makes the layer read those of `counts` that it uses from the GPU.
pub fn adapt(launch: &mut Launch, counts: &DeviceCounts) {
    if !launch.symbols().iter().any(|symbol| counts.contains_key(symbol)) {
        return;
    }
    if let Some(before) = &mut launch.before {
        // The host can no longer skip the earlier launches of a layer that has no work.
        before.blocks = &before.blocks * launch.blocks.minimum(1);
        adapt(before, counts);
    }
    let is_late = |dim: &Dim| counts.keys().any(|&symbol| dim.mentions(symbol));
    let mut used = BTreeMap::new();
    let mut late_formula = |dim: &Dim| {
        dim.visit_symbols(&mut |symbol| _ = used.insert(symbol.id, symbol));
        formula(dim)
    };

    // The host passes zero for each offset and size that it cannot know.
    let mut corrections = format!("  if (blockIdx.x >= {}) return;\n", late_formula(&launch.blocks));
    let offsets = launch.pointers.iter_mut().map(|pointer| match pointer {
        Pointer::Buffer(_, offset) => Some(offset),
        Pointer::Packed(_) | Pointer::Mailbox => None,
    });
    for (word, dim) in offsets.chain(launch.sizes.iter_mut().map(Some)).enumerate() {
        if let Some(dim) = dim.filter(|dim| is_late(dim)) {
            corrections += &format!("  given.words[{word}] += {};\n", late_formula(&std::mem::take(dim)));
        }
    }

    // The argument gains the counts' addresses at its front, and the other symbols' values at its end.
    let words = launch.pointers.len() + launch.sizes.len();
    let mut addresses = Vec::new();
    let mut variables = String::new();
    for (id, symbol) in used {
        let value = if let Some(count) = counts.get(&id) {
            addresses.push(count.address.clone());
            format!("*given.counts[{}]", addresses.len() - 1)
        } else {
            launch.sizes.push(symbol.into());
            format!("given.words[{}]", launch.pointers.len() + launch.sizes.len() - 1)
        };
        variables += &format!("  const i64 size{id} = {value};\n");
    }
    let count_field =
        if addresses.is_empty() { String::new() } else { format!("const i64* counts[{}]; ", addresses.len()) };
    let declarations = format!(
        "#include \"device_counts.cuh\"\nstruct Given {{ {count_field}i64 words[{}]; }};\n\
         static_assert(sizeof(Args) == {words} * sizeof(i64), \"the arguments are plain words\");\n",
        launch.pointers.len() + launch.sizes.len()
    );
    launch.pointers.splice(0..0, addresses);

    let source = &mut launch.source;
    source.truncate(source.rfind(ENTRY_NAME).expect("a source has an entry point"));
    source.insert_str(source.rfind(ENTRY_START).expect("a source has an entry point"), &declarations);
    *source += &format!(
        "layer(Given given) {{\n  let_dependents_start();\n  wait_for_inputs();\n{variables}{corrections}  \
         run(from_words<Args>(given.words));\n}}\n"
    );
}
