//! Runs of steps on one running value, which stays in registers from the first step to the last.

use tk_ir::{Binary, DType, Unary};

use super::compile::{Action, Instruction};
use super::lanes::{Class, Lanes, Target};
use crate::simd::Vector;
use crate::simd::math::Group;

/// The vectors that take each step together, which spreads the cost of choosing it and hides its latency.
const VECTORS: usize = 4;

/// Operands are the numbers of earlier instructions.
#[derive(Clone, Copy)]
pub enum Link {
    /// The running value is the left operand.
    Binary(Binary, usize),
    /// Rounding, `erf` or `tanh`.
    Unary(Unary),
    /// The cast of a float that is in range to a code.
    Truncate,
}

impl Link {
    pub fn operand(&self) -> Option<usize> {
        if let Self::Binary(_, operand) = *self { Some(operand) } else { None }
    }
}

/// The ways to read an instruction as a link after another value.
fn as_links(instruction: &Instruction, all: &[Instruction]) -> Vec<(usize, Link)> {
    let is_float = |value: usize| all[value].class == Class::Single && all[value].dtype.is_float();
    match instruction.action {
        _ if instruction.class != Class::Single || !instruction.wide => Vec::new(),
        Action::Binary(op @ (Binary::Add | Binary::Mul | Binary::Min | Binary::Max), a, b) if is_float(a) => {
            let commutes = matches!(op, Binary::Add | Binary::Mul);
            [(a, Link::Binary(op, b)), (b, Link::Binary(op, a))].into_iter().take(1 + usize::from(commutes)).collect()
        }
        Action::Binary(op @ (Binary::Sub | Binary::Div), a, b) if is_float(a) => vec![(a, Link::Binary(op, b))],
        Action::Unary(op @ (Unary::Round | Unary::Erf | Unary::Tanh), a) => vec![(a, Link::Unary(op))],
        Action::Cast(a) if is_float(a) && matches!(instruction.dtype, DType::I8 | DType::U8) => {
            vec![(a, Link::Truncate)]
        }
        _ => Vec::new(),
    }
}

/// Joins each instruction to the one before it, if nothing else reads that one and both vary alike.
pub fn form_chains(instructions: &mut [Instruction]) {
    let mut readers = vec![0; instructions.len()];
    instructions.iter().flat_map(|instruction| instruction.action.operands()).for_each(|operand| readers[operand] += 1);
    for position in 0..instructions.len() {
        let joined = as_links(&instructions[position], instructions).into_iter().find_map(|(before, link)| {
            let earlier = &instructions[before];
            (readers[before] == 1 && earlier.wide && earlier.tall == instructions[position].tall).then_some(())?;
            let (first, mut links) = match &earlier.action {
                Action::Chain(first, links) => (*first, links.clone()),
                _ => as_links(earlier, instructions).first().map(|&(first, link)| (first, vec![link]))?,
            };
            links.push(link);
            Some(Action::Chain(first, links))
        });
        if let Some(chain) = joined {
            instructions[position].action = chain;
        }
    }
}

/// # Safety
/// `values` has the lanes of the operands, which cover the target.
#[inline(always)]
pub unsafe fn run<V: Vector>(first: usize, links: &[Link], values: *const Lanes, to: Target) {
    V::outlined(
        #[inline(always)]
        || {
            let mut operands = links.iter().filter_map(Link::operand).chain([first]);
            let flat = to.flattened(&[]);
            let to =
                if operands.all(|operand| to.flattened(&[*values.add(operand)]).rows == flat.rows) { flat } else { to };
            for row in 0..to.rows {
                let mut column = 0;
                while column + VECTORS * V::LANES <= to.columns {
                    advance::<V, VECTORS>(first, links, values, to, [row, column], V::LANES);
                    column += VECTORS * V::LANES;
                }
                while column + 2 * V::LANES <= to.columns {
                    advance::<V, 2>(first, links, values, to, [row, column], V::LANES);
                    column += 2 * V::LANES;
                }
                while column < to.columns {
                    advance::<V, 1>(first, links, values, to, [row, column], to.columns - column);
                    column += V::LANES;
                }
            }
        },
    );
}

/// Takes `N` vectors of `count` floats each through all links.
#[inline(always)]
unsafe fn advance<V: Vector, const N: usize>(
    first: usize,
    links: &[Link],
    values: *const Lanes,
    to: Target,
    [row, column]: [usize; 2],
    count: usize,
) {
    let mut running = [V::splat(0.0); N];
    macro_rules! each {
        (|$x:ident| $body:expr) => {
            for v in 0..N {
                let $x = running[v];
                running[v] = $body;
            }
        };
        ($operand:expr, |$x:ident, $y:ident| $body:expr) => {{
            let operand = *values.add($operand);
            let start = operand.at::<f32>(row, column);
            if operand.column_mask == 0 {
                let $y = V::load(start);
                each!(|$x| $body)
            } else {
                for v in 0..N {
                    let $x = running[v];
                    let $y = V::load_up_to(start.add(v * V::LANES), count);
                    running[v] = $body;
                }
            }
        }};
    }
    each!(first, |_x, y| y);
    for link in links {
        match *link {
            Link::Binary(Binary::Add, operand) => each!(operand, |x, y| x + y),
            Link::Binary(Binary::Sub, operand) => each!(operand, |x, y| x - y),
            Link::Binary(Binary::Mul, operand) => each!(operand, |x, y| x * y),
            Link::Binary(Binary::Div, operand) => each!(operand, |x, y| x / y),
            Link::Binary(Binary::Min, operand) => each!(operand, |x, y| x.minimum(y)),
            Link::Binary(_, operand) => each!(operand, |x, y| x.maximum(y)),
            Link::Unary(Unary::Erf) => running = Group(running).erf().0,
            Link::Unary(Unary::Tanh) => running = Group(running).tanh().0,
            Link::Unary(_) => each!(|x| x.round()),
            Link::Truncate => each!(|x| super::arithmetic::to_code(x)),
        }
    }
    for v in 0..N {
        running[v].store_up_to(to.lanes.at(row, column + v * V::LANES), count);
    }
}
