//! Branches and loops. A body is drafted apart, and what it reads from outside becomes its inputs.

use std::collections::HashSet;
use std::sync::Arc;

use tk_ir::{DType, Dim, Error, Graph, Nested, Op, Result, Symbol, Type};

use super::{Builder, Draft, Ex, Val};

/// A loop of known length is spelled out, so that backends run it, if that takes no more nodes than this.
const MOST_UNROLLED_WORK: usize = 2048;

/// What one round of a loop gives.
pub struct Round<T> {
    /// Whether to go on; `None` for always.
    pub more: Option<Val>,
    pub carried: Vec<T>,
    pub stacked: Vec<Val>,
}

/// Takes the round's number and the carried values.
pub type Body<'a, T> = &'a dyn Fn(&mut Builder, &Val, &[T]) -> Result<Round<T>>;

/// The last carried values, and the stacked ones.
pub type Outcome<T> = (Vec<T>, Vec<Val>);

/// The error of branches that cannot be joined where they end, though they may be further on.
pub fn ranks_differ() -> Error {
    unsupported!("a result whose number of axes depends on the branch taken")
}

fn is_true(condition: Option<&Val>) -> bool {
    condition.is_none_or(|condition| condition.number().is_some_and(|truth| truth != 0.0))
}

/// Whether the size names no symbol from `first` on.
fn is_outer(size: &Dim, first: usize) -> bool {
    let mut outer = true;
    size.visit_symbols(&mut |symbol| outer &= (symbol.id as usize) < first);
    outer
}

impl Val {
    /// Whether nothing that is known of it is lost when it leaves a branch drafted since `mark`.
    pub fn may_leave_a_branch(&self, mark: usize) -> bool {
        self.tensor().is_none() && !self.holds_sizes() && self.shape.iter().all(|size| is_outer(size, mark))
    }
}

impl Builder {
    /// Adds the nodes of `f` to another draft.
    pub fn inside<T>(&mut self, draft: &mut Draft, f: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        std::mem::swap(&mut self.draft, draft);
        let result = f(self);
        std::mem::swap(&mut self.draft, draft);
        result
    }

    /// Makes the nodes of another draft part of this one.
    pub fn adopt(&mut self, draft: Draft) {
        self.draft.steps.extend(draft.steps);
        self.draft.checks.extend(draft.checks);
    }

    /// Symbols made from now on belong to the bodies drafted from now on.
    pub fn mark(&self) -> usize {
        self.symbols.len()
    }

    /// Moves work on weights alone out of a body, so that it is done once.
    fn hoist(&mut self, draft: &mut Draft) {
        let mut derived = HashSet::new();
        self.draft.steps.extend(draft.steps.extract_if(.., |step| {
            let is_fixed = |input: &Val| input.tensor().is_some() || derived.contains(input);
            let moves = step.op.is_pure() && step.op.is_static() && step.inputs.iter().all(is_fixed);
            derived.extend(step.outputs.iter().filter(|_| moves).cloned());
            moves
        }));
    }

    /// The graphs of the bodies, and the outer values that each takes after `parameters`.
    fn enclose(
        &mut self,
        parameters: &[Val],
        mut bodies: Vec<(Draft, Vec<Val>)>,
    ) -> Result<(Vec<Arc<Graph>>, Vec<Val>)> {
        let mut known: HashSet<Val> = parameters.iter().cloned().collect();
        let mut captured: Vec<Val> = Vec::new();
        for (draft, outputs) in &mut bodies {
            self.hoist(draft);
            let steps = draft.live(outputs.iter());
            known.extend(steps.iter().flat_map(|step| &step.outputs).cloned());
            let read = steps.iter().flat_map(|step| &step.inputs).chain(outputs.iter());
            captured.extend(read.filter(|&value| known.insert(value.clone())).cloned());
        }
        let ports = |values: &[Val]| values.iter().map(|value| (String::new(), value.clone())).collect::<Vec<_>>();
        let inputs = ports(&[parameters, &captured].concat());
        let graphs =
            bodies.iter().map(|(draft, outputs)| draft.write(Graph::default(), &inputs, &ports(outputs)).map(Arc::new));
        Ok((graphs.collect::<Result<_>>()?, captured))
    }

    fn varying_size(&mut self, symbols: &mut Vec<Symbol>) -> Dim {
        symbols.push(self.found_size(0, Symbol::UNBOUNDED));
        symbols[symbols.len() - 1].into()
    }

    /// The results of the first branch if the condition holds, and of the second if not.
    pub fn join(&mut self, condition: &Val, mark: usize, branches: [(Draft, Vec<Val>); 2]) -> Result<Vec<Val>> {
        let mut outputs = Vec::new();
        let mut symbols = Vec::new();
        for (yes, no) in branches[0].1.iter().zip(&branches[1].1) {
            if yes.rank() != no.rank() {
                return Err(ranks_differ());
            }
            let size = |(a, b): (&Dim, &Dim)| {
                if a == b && is_outer(a, mark) { a.clone() } else { self.varying_size(&mut symbols) }
            };
            outputs.push(Type::new(yes.dtype, yes.shape.iter().zip(&no.shape).map(size)));
        }
        let (graphs, captured) = self.enclose(&[], branches.into())?;
        let condition = self.reshape(condition, &[])?;
        self.add_many(
            Op::If(Nested { graphs, outputs, symbols }),
            &[&condition].into_iter().chain(&captured).collect::<Vec<_>>(),
        )
    }

    fn round<T>(&mut self, body: Body<T>, number: &Val, carried: &[T]) -> Result<Round<T>> {
        self.rounds.push(number.clone());
        let round = body(self, number, carried);
        self.rounds.pop();
        round
    }

    /// Spells the rounds out, if their number is known and small.
    pub fn unroll<T: Clone>(
        &mut self,
        count: &Val,
        start: Option<&Val>,
        carried: &[T],
        body: Body<T>,
    ) -> Result<Option<Outcome<T>>> {
        let Some(count) = count.number().filter(|&count| count >= 1.0 && is_true(start)) else { return Ok(None) };
        let mut draft = Draft::default();
        let mut carried = carried.to_vec();
        let mut stacks = Vec::new();
        let before = self.work;
        for number in 0..count as usize {
            let round = self.inside(&mut draft, |b| {
                b.spend().and_then(|()| b.round(body, &Val::scalar(DType::I64, number as f64), &carried))
            })?;
            let expected = (self.work - before).div_ceil(number + 1).saturating_mul(count as usize);
            if !is_true(round.more.as_ref()) || (count > 1.0 && expected > MOST_UNROLLED_WORK) {
                return Ok(None);
            }
            stacks.resize(round.stacked.len(), Vec::new());
            stacks.iter_mut().zip(round.stacked).for_each(|(stack, value)| stack.push(value));
            carried = round.carried;
        }
        self.adopt(draft);
        Ok(Some((carried, stacks.iter().map(|stack| self.stack(stack, 0)).collect::<Result<_>>()?)))
    }

    /// A loop as one node. The body is drafted again until it is known which sizes change between rounds.
    pub fn looped(
        &mut self,
        count: &Val,
        start: Option<&Val>,
        carried: &[Val],
        body: Body<Val>,
    ) -> Result<Outcome<Val>> {
        let mark = self.mark();
        let number = Val::new(Type { dtype: DType::I64, shape: Vec::new() });
        let mut outputs: Vec<Type> = carried.iter().map(|value| Type::clone(value)).collect();
        let mut symbols = Vec::new();
        let (mut draft, parameters, round) = loop {
            let mut draft = Draft::default();
            let parameters: Vec<Val> = outputs.iter().cloned().map(Val::new).collect();
            let round = self.inside(&mut draft, |b| b.round(body, &number, &parameters))?;
            let settled = symbols.len();
            for (ty, next) in outputs.iter_mut().zip(&round.carried) {
                if (ty.dtype, ty.rank()) != (next.dtype, next.rank()) {
                    return Err(unsupported!("a carried value that changes from {ty} to {}", **next));
                }
                for (size, next) in ty.shape.iter_mut().zip(&next.shape) {
                    if size != next && is_outer(size, mark) {
                        *size = self.varying_size(&mut symbols);
                    }
                }
            }
            if symbols.len() == settled {
                break (draft, parameters, round);
            }
        };
        let known = count.element(0).and_then(|count| count.whole().map(|count| count.maximum(0)));
        let known = known
            .filter(|count| is_true(start) && is_true(round.more.as_ref()) && count.bounds().0 <= Symbol::UNBOUNDED);
        let rounds = known.filter(|_| !round.stacked.is_empty());
        let rounds = rounds.or_else(|| round.stacked.first().map(|_| self.varying_size(&mut symbols)));
        for value in &round.stacked {
            let sizes = value
                .shape
                .iter()
                .map(|size| if is_outer(size, mark) { size.clone() } else { self.varying_size(&mut symbols) });
            outputs.push(Type::new(value.dtype, rounds.iter().cloned().chain(sizes)));
        }
        let always = Val::scalar(DType::Bool, 1.0);
        let more = self.inside(&mut draft, |b| b.reshape(round.more.as_ref().unwrap_or(&always), &[]))?;
        let results = [vec![more], round.carried, round.stacked].concat();
        let (graphs, captured) = self.enclose(&[vec![number], parameters].concat(), vec![(draft, results)])?;
        let limits = [self.reshape(count, &[])?, self.reshape(start.unwrap_or(&always), &[])?];
        let op = Op::Loop { carried: carried.len(), body: Nested { graphs, outputs, symbols } };
        let mut results = self.add_many(op, &limits.iter().chain(carried).chain(&captured).collect::<Vec<_>>())?;
        let stacked = results.split_off(carried.len());
        Ok((results, stacked))
    }

    /// Runs a body a number of times that follows from shapes.
    pub fn repeat(
        &mut self,
        count: &Dim,
        carried: &[Val],
        body: impl Fn(&mut Self, &Val, &[Val]) -> Result<Outcome<Val>>,
    ) -> Result<Outcome<Val>> {
        let count = self.map(&[], Ex::size(count))?;
        let body: Body<Val> = &|b, number, carried| {
            body(b, number, carried).map(|(carried, stacked)| Round { more: None, carried, stacked })
        };
        match self.unroll(&count, None, carried, body)? {
            Some(outcome) => Ok(outcome),
            None => self.looped(&count, None, carried, body),
        }
    }
}
