//! Reductions, softmax and norms whose rows stay within a block (`rows.cuh`).

use serde::{Deserialize, Serialize};
use tk_ir::{Dim, Expr, Op, ReduceKind, Scalar};
use tk_passes::{Kernel, View};

use super::{Chain, Setting, ranked};
use crate::codegen::{Domain, Grid, Source, Tail, coalesce, define_value, emit, float_literal, stored_type};
use crate::launch::Launch;

/// The most elements of a row that one thread keeps in registers.
const CACHED_ELEMENTS: usize = 64;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Config {
    team: usize,
    threads: usize,
}

/// The axes along which a row lies. Those of a group norm leave out the channels of a group.
pub fn reduced_axes(kernel: &Kernel) -> Option<Vec<usize>> {
    let rank = kernel.inputs.first()?.rank();
    match &kernel.op {
        Op::Reduce { axes, .. } => Some(axes.clone()),
        Op::Softmax { axis, .. } => Some(vec![*axis]),
        Op::Normalize { first_axis, .. } => Some((*first_axis..rank).collect()),
        Op::GroupNormalize { .. } => Some((2..rank).collect()),
        _ => None,
    }
}

/// As in `summaries.cuh`.
enum Kind {
    Sum,
    Mean,
    Product,
    Max,
    Min,
    ArgMax,
    ArgMin,
    Softmax,
    LogSoftmax,
    Normalize,
    RmsNormalize,
}

/// Declares what `summaries.cuh` needs.
pub fn declare_kind(kernel: &Kernel, source: &mut Source) -> Option<()> {
    let (kind, last, epsilon) = match kernel.op {
        Op::Reduce { kind: ReduceKind::Sum, .. } => (Kind::Sum, false, 0.0),
        Op::Reduce { kind: ReduceKind::Mean, .. } => (Kind::Mean, false, 0.0),
        Op::Reduce { kind: ReduceKind::Product, .. } => (Kind::Product, false, 0.0),
        Op::Reduce { kind: ReduceKind::Max, .. } => (Kind::Max, false, 0.0),
        Op::Reduce { kind: ReduceKind::Min, .. } => (Kind::Min, false, 0.0),
        Op::Reduce { kind: ReduceKind::ArgMax { last }, .. } => (Kind::ArgMax, last, 0.0),
        Op::Reduce { kind: ReduceKind::ArgMin { last }, .. } => (Kind::ArgMin, last, 0.0),
        Op::Softmax { log: false, .. } => (Kind::Softmax, false, 0.0),
        Op::Softmax { log: true, .. } => (Kind::LogSoftmax, false, 0.0),
        Op::Normalize { centre: false, epsilon, .. } => (Kind::RmsNormalize, false, epsilon),
        Op::Normalize { epsilon, .. } | Op::GroupNormalize { epsilon, .. } => (Kind::Normalize, false, epsilon),
        _ => return None,
    };
    source.constants([("KIND", kind as usize), ("LAST", last.into())]);
    define_value(source, kernel.inputs[0].logical);
    emit!(source, "using Input = {};", stored_type(kernel.inputs[0].dtype));
    emit!(source, "DEVICE float epsilon() {{ return {}; }}", float_literal(epsilon));
    Some(())
}

/// Declares `read`, which loads the run at a place.
pub fn declare_read(input: &View, domain: &Domain, source: &mut Source) {
    source.pointer("input", input.dtype, input);
    let offset = domain.offset(source, input);
    emit!(source, "DEVICE Lanes<Input, V> read(const Args& a, const Place& p) {{");
    emit!(source, "  return load<V, V>(a.input + {offset}, 1, p.count);\n}}");
}

struct BlockRows {
    input: View,
    tail: Tail,
    /// In a chain, the map that makes the input.
    maker: Option<Tail>,
    /// In a chain, the map that reads the result.
    follower: Option<Tail>,
    /// The groups that count rows come first, then those within a row.
    domain: Domain,
    row_groups: usize,
    along: bool,
}

impl BlockRows {
    fn of(Parts { kernel, maker, follower }: Parts) -> Self {
        let maker = maker.map(Tail::of);
        let follower = follower.and_then(|map| {
            Some(Tail::after(kernel.outputs[0].logical, requantization(map)?, &[], map.outputs[0].clone()))
        });
        let shape = &kernel.inputs[0].shape;
        let tail = Tail::of(kernel);
        let reduced = reduced_axes(kernel).unwrap_or_default();
        let input = kernel.inputs[0].broadcast_to(shape);
        let tails = || [&tail].into_iter().chain(&maker).chain(&follower);
        let views: Vec<View> = tails().flat_map(|tail| tail.views(shape)).chain([input.clone()]).collect();
        let order = input.axis_order();
        let pinned = tails().flat_map(Tail::pinned_axes).collect::<Vec<_>>();
        let along = order.last().is_none_or(|innermost| reduced.contains(innermost));
        let [mut groups, mut within] = [false, true].map(|inside| {
            coalesce(order.iter().copied().filter(|axis| reduced.contains(axis) == inside), &views, &pinned)
        });
        [&mut groups, &mut within].into_iter().filter(|part| part.is_empty()).for_each(|part| part.push(Vec::new()));
        let row_groups = groups.len();
        groups.append(&mut within);
        let mut domain = Domain::new(shape, groups, 8);
        if !along {
            domain.lane_group = row_groups - 1;
            domain.stretch = domain.size(domain.lane_group);
        }
        domain.lanes = domain.width(&input);
        Self { input, tail, maker, follower, domain, row_groups, along }
    }

    fn rows(&self) -> Dim {
        self.domain.steps(0..self.row_groups)
    }

    /// The runs that each member of a team keeps in registers, or zero if they are too many.
    fn cached(&self, team: usize) -> usize {
        let share = self.items().bounds().1.max(1).unsigned_abs().div_ceil(team as u64) as usize;
        if share.saturating_mul(self.domain.lanes) <= CACHED_ELEMENTS { share } else { 0 }
    }

    /// The runs in a row.
    fn items(&self) -> Dim {
        self.domain.steps(self.row_groups..self.domain.groups.len())
    }
}

/// The kernel over rows, and in a chain the map before it or the one after it.
#[derive(Clone, Copy)]
struct Parts<'a> {
    kernel: &'a Kernel,
    maker: Option<&'a Kernel>,
    follower: Option<&'a Kernel>,
}

impl<'a> Parts<'a> {
    fn of(kernel: &'a Kernel, setting: &Setting<'a>) -> Self {
        match setting.chain {
            Some(Chain { parts: [map, rows], .. }) if matches!(map.op, Op::Map { .. }) => {
                Self { kernel: rows, maker: Some(map), follower: None }
            }
            Some(Chain { parts: [rows, map], .. }) => Self { kernel: rows, maker: None, follower: Some(map) },
            None => Self { kernel, maker: None, follower: None },
        }
    }
}

/// The expression of a map that makes 8-bit codes of its one input.
fn requantization(map: &Kernel) -> Option<&Expr> {
    let (Op::Map { shape, expr }, [input]) = (&map.op, &map.inputs[..]) else { return None };
    let is_in_step = input.shape == *shape && !expr.steps.iter().any(|step| matches!(step, Scalar::Load(..)));
    (is_in_step && map.outputs[0].dtype.size() == 1).then_some(expr)
}

/// A kernel over rows can compute a map as it reads. A norm can also store its result a second time, as codes.
pub fn can_chain(first: &Kernel, second: &Kernel) -> bool {
    match (&first.op, &second.op) {
        (Op::Map { .. }, Op::Normalize { .. } | Op::Softmax { .. } | Op::Reduce { .. }) => true,
        (Op::Normalize { .. }, _) => requantization(second).is_some(),
        _ => false,
    }
}

pub fn candidates(kernel: &Kernel, setting: &Setting) -> Vec<Config> {
    let parts = Parts::of(kernel, setting);
    let layout = BlockRows::of(parts);
    let rows = setting.size(&layout.rows());
    let items = setting.size(&layout.items()).max(1);
    let largest = if layout.along { 512 } else { 128 };
    let teams = (0..10).map(|power| 1usize << power).filter(|&team| team <= items.next_power_of_two().min(largest));
    // A reduction reads each element once, so it need not keep what a map makes.
    let reads_once =
        matches!(parts.kernel.op, Op::Reduce { .. }) && setting.chain.is_some_and(|chain| !chain.keeps_input);
    let teams = teams.filter(|&team| layout.maker.is_none() || reads_once || layout.cached(team) > 0);
    let estimate = |team: usize| {
        let share = items.div_ceil(team);
        let threads = if layout.along { team.max(128) } else { (team * 4).max(128) };
        let waves = ((rows * team) as f64 / (setting.arch.multiprocessors * 1024) as f64).max(1.0);
        let scattered = if layout.along && team < items.min(8) { 4.0 } else { 1.0 };
        let exchange = team.ilog2() as f64 * 0.5 + if team > 32 || (!layout.along && team > 1) { 2.0 } else { 0.0 };
        (waves * (share as f64 * scattered + exchange + 2.0), Config { team, threads })
    };
    ranked(teams.map(estimate).collect()).into_iter().take(4).collect()
}

pub fn emit(kernel: &Kernel, config: &Config, setting: &Setting, mut source: Source) -> Option<Launch> {
    let parts = Parts::of(kernel, setting);
    let kernel = parts.kernel;
    declare_kind(kernel, &mut source)?;
    let layout = BlockRows::of(parts);
    let BlockRows { input, tail, maker, follower, domain, row_groups, along } = &layout;
    source.constants([("ALONG", usize::from(*along))]);
    source.constants([("V", domain.lanes), ("TEAM", config.team), ("CACHED", layout.cached(config.team))]);
    let length = layout.items() * if *along { domain.lanes } else { 1 };
    source.sizes([("rows", layout.rows()), ("items", layout.items()), ("length", length)]);

    domain.declare(&mut source);
    let spread = domain.spread(&mut source, "row", 0..*row_groups)
        + &domain.spread(&mut source, "item", *row_groups..domain.groups.len());
    emit!(
        source,
        "DEVICE Place locate(const Args& a, idx row, idx item) {{\n  Place p;\n{spread}  p.count = V;\n  return p;\n}}"
    );
    if maker.is_none() {
        declare_read(input, domain, &mut source);
    }
    let single = *along && matches!(kernel.op, Op::Reduce { .. });
    tail.emit(&mut source, &Domain { lanes: if single { 1 } else { domain.lanes }, ..domain.clone() });
    if let Some(map) = maker.as_ref().or(follower.as_ref()) {
        source.line(if maker.is_some() { "#define HAS_MAKER" } else { "#define HAS_FOLLOWER" });
        source.begin_next();
        source.constants([("KEEPS_INPUT", usize::from(setting.chain?.keeps_input))]);
        map.emit(&mut source, domain);
    }
    Some(source.finish("rows", Grid::new(layout.rows().ceil_div(config.threads / config.team), config.threads)))
}
