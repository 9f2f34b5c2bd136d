use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use tk_ir::Window;

use super::*;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        System.alloc(layout)
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        System.dealloc(pointer, layout);
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Convolutions of three kinds and a softmax, on a batch of any size.
fn model() -> Case {
    let mut case = Case::new(0);
    let batch = Dim::from(case.graph.add_symbol("batch", 1, 8));
    let mut x = case.graph.add_input("x", Type::new(DType::F32, [batch, 32.into(), 20.into(), 20.into()]));
    for (kernel, groups) in [(3, 1), (3, 32), (1, 1)] {
        let ones = vec![1; 2];
        let pads = dims(&[kernel / 2; 2]);
        let output = dims(&[20, 20]);
        let window = Window { kernel: vec![kernel; 2], strides: ones.clone(), dilations: ones, pads, output };
        let weights = case.constant(&[32, 32 / groups, kernel, kernel]);
        x = case.add(Op::Conv { window, groups }, &[x, weights]);
        x = case.map(&[x], |s| s.unary(Unary::Tanh, s.input(0)));
    }
    let y = case.add(Op::Softmax { axis: 1, log: false }, &[x]);
    case.graph.add_output("y", y);
    case.inputs.push(case.random.tensor(&[2, 32, 20, 20]));
    case
}

struct Fixed(Vec<f32>);
impl Outputs for Fixed {
    fn place(&mut self, _: usize, _: &[usize]) -> Result<Address> {
        Ok(self.0.as_mut_ptr() as Address)
    }
}

#[test]
fn runs_at_known_sizes_allocate_nothing() {
    let Case { graph, inputs, .. } = model();
    let loaded = CpuBackend::new(Some(1)).load(&graph, &options(&graph, &inputs), &[]).unwrap();
    let mut session = loaded.session(0).unwrap();
    let mut output = Fixed(vec![0.0; inputs[0].len()]);
    let sizes = [1, 2].map(|batch| graph.bind(&[&[batch, 32, 20, 20]]).unwrap());
    let allocations = [0, 1, 0, 1].map(|which| {
        let before = ALLOCATIONS.get();
        let input = inputs[0].bytes().as_ptr() as Address;
        // SAFETY: the input and the output have room for the larger batch.
        unsafe { session.enqueue(&sizes[which], &[input], &mut output, Default::default(), Default::default()) }
            .unwrap();
        ALLOCATIONS.get() - before
    });
    assert!(allocations.map(|count| count > 0) == [true, true, false, false], "{allocations:?}");
}

#[test]
fn random_graphs_agree_with_the_interpreter() {
    let seeds = std::env::var("TENSORKILN_SEEDS").map_or(60, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let (graph, inputs) = tk_reference::random::graph(seed);
        let expected = tk_reference::run(&graph, &inputs).unwrap();
        for machine in machines() {
            let loaded = CpuBackend::on(machine).load(&graph, &options(&graph, &inputs), &[]).unwrap();
            for (found, expected) in run(&mut loaded.session(0).unwrap(), &graph, &inputs).iter().zip(&expected) {
                let difference = tk_reference::compare::compare_above(found, expected, tk_reference::random::MAGNITUDE);
                assert!(difference.is_within(2e-5), "seed {seed} has {difference} on {machine:?}\n{graph}");
            }
        }
    }
}

#[test]
fn concurrent_sessions_repeat_their_results_bit_for_bit() {
    let Case { graph, inputs, .. } = model();
    let loaded = CpuBackend::new(Some(3)).load(&graph, &options(&graph, &inputs), &[]).unwrap();
    let alone = run(&mut loaded.clone().session(0).unwrap(), &graph, &inputs);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let mut session = loaded.clone().session(0).unwrap();
                (0..10).for_each(|_| assert!(run(&mut session, &graph, &inputs) == alone));
            });
        }
    });
}

/// The interpreter allocates for every node, so this also shows that the body is compiled.
#[test]
fn a_steady_loop_allocates_nothing() {
    let row = Type::new(DType::F32, [4]);
    let mut body = Case::new(0);
    body.graph.add_input("round", Type::new(DType::I64, [0; 0]));
    let now = body.graph.add_input("now", row.clone());
    let next = body.map(&[now], |s| s.with(Binary::Mul, s.input(0), 0.5));
    let always = body.graph.add_constant("", tk_reference::scalar(DType::Bool, 1.0));
    body.graph.add_output("more", always);
    body.graph.add_output("next", next);

    let mut case = Case::new(0);
    let rounds = case.given(Tensor::scalar(5i64));
    let starts = case.given(tk_reference::scalar(DType::Bool, 1.0));
    let first = case.given(Tensor::new([4], vec![32f32; 4]));
    let body = tk_ir::Nested { graphs: vec![body.graph.into()], outputs: vec![row], symbols: Vec::new() };
    let last = case.add(Op::Loop { carried: 1, body }, &[rounds, starts, first]);
    case.graph.add_output("last", last);

    let Case { graph, inputs, .. } = case;
    let loaded = CpuBackend::new(Some(1)).load(&graph, &options(&graph, &inputs), &[]).unwrap();
    let mut session = loaded.session(0).unwrap();
    let addresses: Vec<Address> = inputs.iter().map(|input| input.bytes().as_ptr() as Address).collect();
    let mut output = Fixed(vec![0.0; 4]);
    let allocations = [(); 2].map(|()| {
        let before = ALLOCATIONS.get();
        // SAFETY: the inputs are the graph's, and the output has room.
        unsafe {
            session.enqueue(&Default::default(), &addresses, &mut output, Default::default(), Default::default())
        }
        .unwrap();
        ALLOCATIONS.get() - before
    });
    assert_eq!(output.0, [1.0; 4]);
    assert!(allocations[0] > 0 && allocations[1] == 0, "{allocations:?}");
}

#[test]
fn only_outputs_that_spoil_no_read_are_updated_in_place() {
    let mut case = Case::new(0);
    let length = Dim::from(case.graph.add_symbol("length", 0, 100));
    let token = case.input(&[2, 2]);
    let cache = |case: &mut Case, shape: [Dim; 2], axis: usize| {
        case.inputs.push(case.random.tensor(&[2, 2]));
        let past = case.graph.add_input(format!("past {axis}"), Type::new(DType::F32, shape));
        case.add(Op::Concat { axis }, &[past, token])
    };
    let appended = cache(&mut case, [length.clone(), 2.into()], 0);
    let interleaved = cache(&mut case, [2.into(), length.clone()], 1);
    let [a, b, c] = [(); 3].map(|()| case.input(&[2, 2]));
    let scaled = case.map(&[a], |s| s.with(Binary::Mul, s.input(0), 2.0));
    let transposed = case.add(Op::Transpose { perm: vec![1, 0] }, &[b]);
    let read_twice = case.map(&[c], |s| s.with(Binary::Mul, s.input(0), 2.0));
    let read_later = case.add(Op::Softmax { axis: 0, log: false }, &[c]);
    for (position, value) in [appended, interleaved, scaled, transposed, read_twice, read_later].into_iter().enumerate()
    {
        case.graph.add_output(format!("output {position}"), value);
    }
    let loaded = CpuBackend::new(Some(1)).load(&case.graph, &options(&case.graph, &case.inputs), &[]).unwrap();
    let in_place = [0, 1, 2, 3, 4].map(|output| loaded.updates_in_place(0, 1 + output, output));
    assert_eq!(in_place, [true, false, true, false, false]);
}

#[test]
fn a_layer_that_is_kept_across_sizes_still_sees_those_in_its_expression() {
    let mut case = Case::new(0);
    let length = Dim::from(case.graph.add_symbol("length", 0, 100));
    let fixed = case.input(&[5]);
    let growing = case.graph.add_input("growing", Type::new(DType::F32, [length.clone()]));
    let shifted =
        case.map(&[fixed], |s| s.binary(Binary::Add, s.input(0), s.cast(DType::F32, s.push(Scalar::Size(length)))));
    let doubled = case.map(&[growing], |s| s.with(Binary::Mul, s.input(0), 2.0));
    case.graph.add_output("shifted", shifted);
    case.graph.add_output("doubled", doubled);
    check_runs(&case.graph, &[3, 70, 0, 3].map(|length| vec![case.random.tensor(&[5]), case.random.tensor(&[length])]));
}
