//! Reductions, softmax and normalization (`rows.cuh`).

use serde::{Deserialize, Serialize};
use tk_ir::{Dim, Op, ReduceKind};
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

struct Problem {
    input: View,
    tail: Tail,
    /// In a chain, the map that makes the input.
    maker: Option<Tail>,
    /// The groups that count rows come first, then those within a row.
    domain: Domain,
    row_groups: usize,
    along: bool,
}

impl Problem {
    fn of(kernel: &Kernel, maker: Option<&Kernel>) -> Self {
        let maker = maker.map(Tail::of);
        let shape = &kernel.inputs[0].shape;
        let tail = Tail::of(kernel);
        let reduced: Vec<usize> = match &kernel.op {
            Op::Reduce { axes, .. } => axes.clone(),
            Op::Softmax { axis, .. } => vec![*axis],
            Op::Normalize { first_axis, .. } => (*first_axis..shape.len()).collect(),
            _ => Vec::new(),
        };
        let input = kernel.inputs[0].broadcast_to(shape);
        let tails = || [&tail].into_iter().chain(&maker);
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
            (domain.lane_group, domain.stretch) = (row_groups - 1, domain.size(row_groups - 1));
        }
        domain.lanes = domain.width(&input);
        Self { input, tail, maker, domain, row_groups, along }
    }

    fn count(&self, groups: std::ops::Range<usize>) -> Dim {
        let steps = |group: usize| {
            self.domain.size(group).floor_div(if group == self.domain.lane_group { self.domain.lanes } else { 1 })
        };
        groups.fold(Dim::ONE, |count, group| count * steps(group))
    }

    fn rows(&self) -> Dim {
        self.count(0..self.row_groups)
    }

    /// The runs that each member of a team keeps in registers, or zero if they are too many.
    fn cached(&self, team: usize) -> usize {
        let share = self.items().bounds().1.max(1).unsigned_abs().div_ceil(team as u64) as usize;
        if share.saturating_mul(self.domain.lanes) <= CACHED_ELEMENTS { share } else { 0 }
    }

    /// The runs in a row.
    fn items(&self) -> Dim {
        self.count(self.row_groups..self.domain.groups.len())
    }
}

/// The kernel over rows, and in a chain the map before it.
fn parts<'a>(kernel: &'a Kernel, setting: &Setting<'a>) -> (&'a Kernel, Option<&'a Kernel>) {
    setting.chain.map_or((kernel, None), |Chain { parts, .. }| (&parts[1], Some(&parts[0])))
}

pub fn candidates(kernel: &Kernel, setting: &Setting) -> Vec<Config> {
    let (kernel, maker) = parts(kernel, setting);
    let problem = Problem::of(kernel, maker);
    let rows = setting.size(&problem.rows());
    let items = setting.size(&problem.items()).max(1);
    let largest = if problem.along { 512 } else { 128 };
    let teams = (0..10).map(|power| 1usize << power).filter(|&team| team <= items.next_power_of_two().min(largest));
    let teams = teams.filter(|&team| maker.is_none() || problem.cached(team) > 0);
    let estimate = |team: usize| {
        let share = items.div_ceil(team);
        let threads = if problem.along { team.max(128) } else { (team * 4).max(128) };
        let waves = ((rows * team) as f64 / (setting.arch.multiprocessors * 1024) as f64).max(1.0);
        let scattered = if problem.along && team < items.min(8) { 4.0 } else { 1.0 };
        let exchange = team.ilog2() as f64 * 0.5 + if team > 32 || (!problem.along && team > 1) { 2.0 } else { 0.0 };
        (waves * (share as f64 * scattered + exchange + 2.0), Config { team, threads })
    };
    ranked(teams.map(estimate).collect()).into_iter().take(4).collect()
}

pub fn emit(kernel: &Kernel, config: &Config, setting: &Setting, mut source: Source) -> Option<Launch> {
    let (kernel, maker) = parts(kernel, setting);
    let (kind, last, epsilon) = match kernel.op {
        Op::Reduce { kind: ReduceKind::Sum, .. } => (0, false, 0.0),
        Op::Reduce { kind: ReduceKind::Mean, .. } => (1, false, 0.0),
        Op::Reduce { kind: ReduceKind::Product, .. } => (2, false, 0.0),
        Op::Reduce { kind: ReduceKind::Max, .. } => (3, false, 0.0),
        Op::Reduce { kind: ReduceKind::Min, .. } => (4, false, 0.0),
        Op::Reduce { kind: ReduceKind::ArgMax { last }, .. } => (5, last, 0.0),
        Op::Reduce { kind: ReduceKind::ArgMin { last }, .. } => (6, last, 0.0),
        Op::Softmax { log, .. } => (7 + usize::from(log), false, 0.0),
        Op::Normalize { centre, epsilon, .. } => (10 - usize::from(centre), false, epsilon),
        _ => return None,
    };
    let problem = Problem::of(kernel, maker);
    let Problem { input, tail, maker, domain, row_groups, along } = &problem;
    source.constants([("KIND", kind), ("LAST", last.into()), ("ALONG", usize::from(*along))]);
    source.constants([("V", domain.lanes), ("TEAM", config.team), ("CACHED", problem.cached(config.team))]);
    let length = problem.items() * if *along { domain.lanes } else { 1 };
    source.sizes([("rows", problem.rows()), ("items", problem.items()), ("length", length)]);

    define_value(&mut source, input.logical);
    domain.declare(&mut source);
    emit!(
        source,
        "using Input = {};\nDEVICE float epsilon() {{ return {}; }}",
        stored_type(input.dtype),
        float_literal(epsilon)
    );
    let spread = domain.spread(&mut source, "row", 0..*row_groups)
        + &domain.spread(&mut source, "item", *row_groups..domain.groups.len());
    emit!(
        source,
        "DEVICE Place locate(const Args& a, idx row, idx item) {{\n  Place p;\n{spread}  p.count = V;\n  return p;\n}}"
    );
    if maker.is_none() {
        source.pointer("input", input.dtype, input);
        let offset = domain.offset(&mut source, input);
        emit!(
            source,
            "DEVICE Lanes<Input, V> read(const Args& a, const Place& p) {{ return load<V, V>(a.input + {offset}, 1, p.count); }}"
        );
    }
    let single = *along && matches!(kernel.op, Op::Reduce { .. });
    tail.emit(&mut source, &Domain { lanes: if single { 1 } else { domain.lanes }, ..domain.clone() });
    if let Some(maker) = maker {
        source.begin_next();
        source.constants([("KEEPS_INPUT", usize::from(setting.chain?.keeps_input))]);
        maker.emit(&mut source, domain);
    }
    Some(source.finish("rows", Grid::new(problem.rows().ceil_div(config.threads / config.team), config.threads)))
}
