//! Compares the backend with the interpreter, on each instruction set that this processor has.

mod bf16;
mod blocks;
mod chains;
mod convolutions;
mod differential;
mod integers;
mod maps;
mod narrow;
mod routed;
mod rows;
mod selection;
mod sessions;
mod shuffles;
mod slices;
mod winograd;

use std::ops::Range;

use tk_engine::{
    Address, Backend, Observer, Options, Outputs, Profile, Result, Session, Severity, ShapeRange, TimingCache,
};
use tk_ir::{Binary, DType, Dim, Expr, ExprId, Graph, Literal, Op, Scalar, Tensor, Type, Unary, ValueId};

use crate::CpuBackend;
use crate::simd::Isa;
use crate::stage::Machine;

/// A generator, and the type whose numbers its tensors hold.
pub struct Random(fastrand::Rng, DType);

impl Random {
    fn within(&mut self, range: Range<usize>) -> usize {
        self.0.usize(range)
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.within(0..choices.len())].clone()
    }

    /// Uniform between -2 and 2.
    fn tensor(&mut self, shape: &[usize]) -> Tensor {
        let values = (0..shape.iter().product()).map(|_| 4.0 * self.0.f32() - 2.0);
        let rounded = tk_reference::cast(&Tensor::new(shape, values.collect()), self.1).unwrap();
        tk_reference::cast(&rounded, DType::F32).unwrap()
    }
}

/// A graph under construction, with data for its inputs.
pub struct Case {
    graph: Graph,
    inputs: Vec<Tensor>,
    random: Random,
}

fn dims(shape: &[usize]) -> Vec<Dim> {
    shape.iter().map(|&size| size.into()).collect()
}

/// Builds the steps of an expression.
#[derive(Default)]
pub struct Steps(std::cell::RefCell<Expr>);

impl Steps {
    fn push(&self, step: Scalar) -> ExprId {
        self.0.borrow_mut().push(step)
    }

    fn input(&self, k: usize) -> ExprId {
        self.push(Scalar::Input(k))
    }

    fn number(&self, dtype: DType, value: f64) -> ExprId {
        self.push(Scalar::Const(Literal::float(dtype, value)))
    }

    fn unary(&self, op: Unary, a: ExprId) -> ExprId {
        self.push(Scalar::Unary(op, a))
    }

    fn binary(&self, op: Binary, a: ExprId, b: ExprId) -> ExprId {
        self.push(Scalar::Binary(op, a, b))
    }

    fn with(&self, op: Binary, a: ExprId, value: f64) -> ExprId {
        self.binary(op, a, self.number(DType::F32, value))
    }

    fn cast(&self, dtype: DType, a: ExprId) -> ExprId {
        self.push(Scalar::Cast(dtype, a))
    }
}

impl Case {
    fn new(seed: u64) -> Self {
        let random = Random(fastrand::Rng::with_seed(seed), DType::F32);
        Self { graph: Graph::default(), inputs: Vec::new(), random }
    }

    /// A case whose random numbers BF16 holds.
    fn coarse(seed: u64) -> Self {
        let mut case = Self::new(seed);
        case.random.1 = DType::BF16;
        case
    }

    fn given(&mut self, tensor: Tensor) -> ValueId {
        let ty = Type::new(tensor.dtype(), dims(tensor.shape()));
        self.inputs.push(tensor);
        self.graph.add_input(format!("input {}", self.inputs.len()), ty)
    }

    fn input(&mut self, shape: &[usize]) -> ValueId {
        let tensor = self.random.tensor(shape);
        self.given(tensor)
    }

    /// An input whose axes lie in memory in a random order.
    fn permuted_input(&mut self, shape: &[usize]) -> ValueId {
        let mut perm: Vec<usize> = (0..shape.len()).collect();
        self.random.0.shuffle(&mut perm);
        let mut stored = shape.to_vec();
        perm.iter().zip(shape).for_each(|(&axis, &size)| stored[axis] = size);
        let stored = self.input(&stored);
        self.add(Op::Transpose { perm }, &[stored])
    }

    fn constant(&mut self, shape: &[usize]) -> ValueId {
        self.graph.add_constant("", self.random.tensor(shape))
    }

    fn add(&mut self, op: Op, inputs: &[ValueId]) -> ValueId {
        self.graph.add(format!("node {}", self.graph.nodes().len()), op, inputs).unwrap()
    }

    fn shape(&self, value: ValueId) -> Vec<usize> {
        self.graph.ty(value).shape.iter().map(|size| size.as_usize().unwrap()).collect()
    }

    fn map_over(&mut self, shape: Vec<Dim>, inputs: &[ValueId], build: impl FnOnce(&Steps) -> ExprId) -> ValueId {
        let steps = Steps::default();
        let root = build(&steps);
        self.add(Op::Map { shape, expr: steps.0.into_inner().rooted_at(root) }, inputs)
    }

    fn map(&mut self, inputs: &[ValueId], build: impl FnOnce(&Steps) -> ExprId) -> ValueId {
        self.map_over(self.graph.ty(inputs[0]).shape.clone(), inputs, build)
    }

    /// One of the epilogues that kernels treat differently, or none.
    fn epilogue(&mut self, x: ValueId) -> ValueId {
        let shape = self.shape(x);
        let kind = self.random.within(0..8);
        let other = if kind == 6 { self.input(&shape[shape.len() - 1..]) } else { self.permuted_input(&shape) };
        self.map(&[x, other], |s| {
            let x = s.input(0);
            let other = s.input(1);
            match kind {
                0 => x,
                1 => s.with(Binary::Max, x, 0.0),
                2 => s.with(Binary::Min, s.with(Binary::Max, s.binary(Binary::Add, other, x), -1.0), 6.0),
                3 => s.push(Scalar::Select(s.with(Binary::Less, x, 0.0), s.with(Binary::Mul, x, 0.125), x)),
                4 => s.binary(Binary::Add, other, s.binary(Binary::Mul, x, s.unary(Unary::Sigmoid, x))),
                5 => s.binary(Binary::Sub, x, s.cast(DType::F32, s.push(Scalar::Index(shape.len() - 1)))),
                _ => s.binary(Binary::Add, x, other),
            }
        })
    }

    fn check(mut self, output: ValueId) {
        self.graph.add_output("output", output);
        check_runs(&self.graph, &[self.inputs]);
    }

    /// Checks the graph's outputs, and that the interpreter has no part in them.
    fn check_compiled(self) {
        let program = crate::compile(&self.graph, &options(&self.graph, &self.inputs)).unwrap();
        assert!(program.layers.iter().all(|layer| !layer.interpreted), "{}", self.graph);
        check_runs(&self.graph, &[self.inputs]);
    }
}

pub struct Silent;

impl Observer for Silent {
    fn log(&self, _: Severity, _: &str) {}

    fn progress(&self, _: &str, _: usize, _: usize) -> Result<()> {
        Ok(())
    }
}

/// Outputs with a guard after each, and with NaN wherever nothing is written.
struct Placed(Vec<(Vec<usize>, Vec<u64>)>);

impl Outputs for Placed {
    fn place(&mut self, output: usize, shape: &[usize]) -> Result<Address> {
        self.0[output] = (shape.to_vec(), vec![u64::MAX; shape.iter().product::<usize>() + 16]);
        Ok(self.0[output].1.as_mut_ptr() as Address)
    }
}

pub fn options(graph: &Graph, inputs: &[Tensor]) -> Options {
    let range = |(port, tensor): (&tk_ir::Port, &Tensor)| {
        let (min, max) =
            graph.ty(port.value).shape.iter().map(Dim::bounds).map(|(a, b)| (a as usize, b as usize)).unzip();
        ShapeRange { min, opt: tensor.shape().to_vec(), max }
    };
    let profile = Profile { inputs: graph.inputs().iter().zip(inputs).map(range).collect() };
    Options::untuned(Default::default(), vec![profile])
}

pub fn run(session: &mut Session, graph: &Graph, inputs: &[Tensor]) -> Vec<Tensor> {
    let sizes = graph.bind(&inputs.iter().map(Tensor::shape).collect::<Vec<_>>()).unwrap();
    let addresses: Vec<Address> = inputs.iter().map(|input| input.bytes().as_ptr() as Address).collect();
    let mut placed = Placed(vec![Default::default(); graph.outputs().len()]);
    // SAFETY: the inputs outlive the run, and `Placed` gives each output room for its widest type.
    unsafe { session.enqueue(&sizes, &addresses, &mut placed, Default::default(), Default::default()) }.unwrap();
    let tensor = |((shape, words), port): ((Vec<usize>, Vec<u64>), &tk_ir::Port)| {
        let dtype = graph.ty(port.value).dtype;
        let mut bytes = words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
        let guard = bytes.split_off(shape.iter().product::<usize>() * dtype.size());
        assert!(guard.iter().all(|&byte| byte == u8::MAX), "wrote past the end of an output");
        Tensor::from_bytes(dtype, shape, bytes).unwrap()
    };
    placed.0.into_iter().zip(graph.outputs()).map(tensor).collect()
}

/// The inputs are about 1 in size, and so are the rounding errors' causes where an output cancels.
pub fn assert_close(found: &Tensor, expected: &Tensor, context: &dyn Fn() -> String) {
    let tolerance = if found.dtype().size() == 2 { 2e-3 } else { 1e-5 };
    let difference = tk_reference::compare::compare_above(found, expected, 1.0);
    assert!(difference.is_within(tolerance), "{difference} in {}", context());
}

pub fn machines() -> impl Iterator<Item = Machine> {
    Isa::detect().into_iter().flat_map(|isa| [1, 3].map(|threads| Machine { isa, threads }))
}

/// [`machines`], and one with an emulation of AMX.
pub fn machines_with_tiles() -> impl Iterator<Item = Machine> {
    machines().chain(Isa::with_emulated_tiles().map(|isa| Machine { isa, threads: 2 }))
}

pub fn tactics(case: &Case, options: &Options, isa: Isa) -> Vec<String> {
    let layers = CpuBackend::on(Machine { isa, threads: 1 }).describe(&case.graph, options, &[], 0).unwrap();
    layers.into_iter().map(|layer| layer.tactic).collect()
}

/// Runs one session on each set of inputs in turn.
pub fn check_runs(graph: &Graph, runs: &[Vec<Tensor>]) {
    let expected: Vec<_> = runs.iter().map(|inputs| tk_reference::run(graph, inputs).unwrap()).collect();
    for machine in machines() {
        let backend = CpuBackend::on(machine);
        let options = options(graph, &runs[0]);
        let plan = backend.plan(graph, &options, &mut TimingCache::new(), &Silent).unwrap();
        let mut session = backend.load(graph, &options, &plan).unwrap().session(0).unwrap();
        for (inputs, expected) in runs.iter().zip(&expected) {
            for (found, expected) in run(&mut session, graph, inputs).iter().zip(expected) {
                assert_close(found, expected, &|| format!("{machine:?}\n{graph}"));
            }
        }
    }
}
