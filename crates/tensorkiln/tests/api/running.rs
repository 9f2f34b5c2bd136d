use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ops::ControlFlow;

use super::*;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: it passes everything on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn engine(config: &BuilderConfig) -> Engine {
    let Kit { builder, runtime, .. } = kit();
    runtime.deserialize(&builder.build(&classifier(), config).unwrap()).unwrap()
}

#[test]
fn each_of_many_profiles_is_right_at_both_ends() {
    let ranges: Vec<_> = (0..10).map(|k| (2 * k + 1, 2 * k + 2)).collect();
    let engine = engine(&batches(&ranges));
    for (profile, batch) in [(0, 1), (0, 2), (9, 19), (9, 20)] {
        let inputs = [images(batch)];
        assert_eq!(engine.profile_for(&inputs), profile);
        let got = engine.create_context(profile).unwrap().run(&inputs).unwrap();
        assert!(compare(&got[0], &classifier().interpret(&inputs).unwrap()[0]).is_within(1e-5));
    }
}

#[test]
fn a_profile_of_one_shape_makes_the_engine_static() {
    assert_eq!(engine(&batches(&[(3, 3)])).outputs()[0].shape, [Some(3), Some(4)]);
    assert_eq!(engine(&batches(&[])).outputs()[0].shape, [None, Some(4)]);
}

#[test]
fn wrong_inputs_name_the_tensor_and_the_way_out() {
    let mut context = engine(&batches(&[(2, 8)])).create_context(0).unwrap();
    for (input, cause) in [
        (images(9), "\"image\" is 9x1x28x28, but profile 0 ends at 8x1x28x28; build with larger --maxShapes"),
        (images(1), "starts at 2x1x28x28"),
        (images(2).reshaped([2, 28, 28]).unwrap(), "the engine takes -1x1x28x28"),
        (Tensor::new([2, 1, 28, 28], vec![0f64; 1568]), "\"image\" is f64, but must be f32"),
    ] {
        let message = message(context.run(&[input]));
        assert!(message.contains(cause), "{message}");
    }
    assert!(message(context.set_input_shape("picture", &[2])).contains("it has \"image\", \"probabilities\""));
    // SAFETY: it fails before anything is read.
    let enqueue = |context: &mut Context| message(unsafe { context.enqueue(StreamHandle::default()) });
    assert!(enqueue(&mut context).contains("set its shape"));
    context.set_input_shape("image", &[2, 1, 28, 28]).unwrap();
    assert!(enqueue(&mut context).contains("has no address"));
}

#[test]
fn a_steady_enqueue_allocates_nothing() {
    let input = images(4);
    let mut output = vec![0f32; 16];
    let mut context = engine(&batches(&[(1, 8)])).create_context(0).unwrap();
    let counts = [(); 3].map(|()| {
        let before = ALLOCATIONS.get();
        context.set_input_shape("image", input.shape()).unwrap();
        context.set_tensor_address("image", input.bytes().as_ptr() as Address).unwrap();
        context.set_tensor_address("probabilities", output.as_mut_ptr() as Address).unwrap();
        // SAFETY: both tensors have their shapes' sizes, and the CPU is done when the call returns.
        unsafe { context.enqueue(StreamHandle::default()) }.unwrap();
        ALLOCATIONS.get() - before
    });
    assert_eq!(counts[2], 0);
    assert_eq!(context.run(&[input]).unwrap()[0].to_f32(), output);
}

#[test]
fn eight_threads_with_changing_shapes_give_the_bits_of_one() {
    let engine = engine(&batches(&[(1, 8)]));
    let all = |first: usize| {
        let mut context = engine.create_context(0).unwrap();
        let mut results: Vec<_> = (first..first + 8).map(|k| context.run(&[images(k % 8 + 1)]).unwrap()).collect();
        results.rotate_right(first);
        results
    };
    let expected = all(0);
    std::thread::scope(|scope| {
        for first in 0..8 {
            let all = &all;
            let expected = &expected;
            scope.spawn(move || assert_eq!(all(first), *expected));
        }
    });
}

#[test]
fn a_logger_cancels_a_build() {
    struct Impatient;
    impl Logger for Impatient {
        fn log(&self, _: Severity, _: &str) {}
        fn progress(&self, _: &str, _: usize, _: usize) -> ControlFlow<()> {
            ControlFlow::Break(())
        }
    }
    let builder = Builder::new(engine(&batches(&[])).device(), Arc::new(Impatient));
    assert!(matches!(builder.build(&classifier(), &batches(&[])), Err(Error::Cancelled)));
}

#[test]
fn a_run_takes_its_scratch_from_the_allocator() {
    let input = images(3);
    let mut context = engine(&batches(&[(3, 3)])).create_context(0).unwrap();
    let mut output = vec![0f32; 12];
    context.set_tensor_address("image", input.bytes().as_ptr() as Address).unwrap();
    context.set_tensor_address("probabilities", output.as_mut_ptr() as Address).unwrap();
    let mut blocks = Vec::new();
    let mut allocate = |bytes: usize| {
        blocks.push(vec![0u128; bytes.div_ceil(16)]);
        Ok(blocks.last_mut().unwrap().as_mut_ptr() as Address)
    };
    let mut options = RunOptions::default();
    options.scratch_allocator = Some(&mut allocate);
    // SAFETY: the tensors and the blocks have room, and outlive the run.
    unsafe { context.enqueue_with(StreamHandle::default(), options) }.unwrap();
    assert_eq!(size_of_val(&blocks[0][..]), context.activation_bytes().unwrap());
    assert!(blocks[0].iter().any(|&word| word != 0));
    assert_eq!(output, context.run(&[input]).unwrap()[0].to_f32());
}
