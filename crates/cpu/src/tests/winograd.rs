use tk_engine::Error;
use tk_ir::Window;

use super::convolutions::then_read_as_image;
use super::*;
use crate::kernels::{Choice, Tile};

/// A convolution with an epilogue, as the output of the case.
fn convolution(case: &mut Case, kernel: &[usize], [inputs, outputs]: [usize; 2], side: usize, stride: usize) -> Window {
    let mut each = |range: Range<usize>| kernel.iter().map(|_| case.random.within(range.clone())).collect::<Vec<_>>();
    let dilations = each(0..4).iter().map(|&d| if stride == 1 { d.max(1) } else { 1 }).collect();
    let pads = each(0..3);
    let output = each(side / 2..side);
    let image = each(stride * side / 2..stride * side);
    let window = Window {
        kernel: kernel.to_vec(),
        strides: vec![stride; kernel.len()],
        dilations,
        pads: dims(&pads),
        output: dims(&output),
    };
    let batch = case.random.within(1..3);
    let x = case.input(&[&[batch, inputs], &image[..]].concat());
    // As in a trained model, the sums are of the inputs' size. A clamp would hide the size of larger ones.
    let weights = case.random.tensor(&[&[outputs, inputs], kernel].concat());
    let scaled = weights.to_f32().iter().map(|weight| weight / ((inputs * window.taps()) as f32).sqrt()).collect();
    let weights = case.graph.add_constant("", Tensor::new(weights.shape(), scaled));
    let bias = case.constant(&[outputs]);
    let y = case.add(Op::Conv { window: window.clone(), groups: 1 }, &[x, weights, bias]);
    let y = case.epilogue(y);
    let y = then_read_as_image(case, y);
    case.graph.add_output("y", y);
    window
}

#[test]
fn every_tile_agrees_with_the_interpreter() {
    for seed in 0..60 {
        let mut case = Case::new(seed);
        let kernel = [&[3, 3][..], &[3, 3], &[3, 3], &[1, 3], &[3, 1], &[3]][seed as usize % 6];
        let (channels, side) =
            case.random.pick(&[([8, 16], 40), ([13, 7], 20), ([32, 43], 30), ([70, 83], 14), ([9, 24], 3)]);
        let stride = if kernel == [3, 3] && channels[0] >= 32 { case.random.within(1..3) } else { 1 };
        let window = convolution(&mut case, kernel, channels, side, stride);
        let expected = tk_reference::run(&case.graph, &case.inputs).unwrap();
        let compile = || crate::compile(&case.graph, &options(&case.graph, &case.inputs)).unwrap();
        let layer = compile().layers.into_iter().find(|layer| matches!(layer.kernel.op, Op::Conv { .. })).unwrap();
        let tiles = Tile::candidates(&window, &layer.kernel.inputs[0]);
        assert!(!tiles.is_empty());
        for (machine, tile) in machines().flat_map(|machine| tiles.iter().copied().map(move |tile| (machine, tile))) {
            let program = compile();
            let choice = |op: &Op| if matches!(op, Op::Conv { .. }) { Choice::Winograd(tile) } else { Choice::Direct };
            let choices = program.layers.iter().map(|layer| choice(&layer.kernel.op)).collect();
            let loaded = crate::launcher::load(vec![program], &|_| Ok(Vec::clone(&choices)), machine).unwrap();
            let found = run(&mut loaded.session(0).unwrap(), &case.graph, &case.inputs);
            assert_close(&found[0], &expected[0], &|| format!("{tile} on {machine:?}\n{}", case.graph));
        }
    }
}

#[test]
fn timed_choices_go_to_the_cache_and_the_plan() {
    let mut case = Case::new(0);
    convolution(&mut case, &[3, 3], [32, 32], 40, 1);
    let graph = &case.graph;
    let backend = CpuBackend::new(Some(2));
    let mut timings = TimingCache::new();
    let mut options = options(graph, &case.inputs);
    options.optimization_level = 5;
    backend.plan(graph, &options, &mut timings, &Silent).unwrap();
    assert_eq!(timings.len(), 1);
    for name in ["winograd 2x2", "winograd 4x4"] {
        timings.values_mut().for_each(|winner| *winner = name.into());
        let plan = backend.plan(graph, &options, &mut timings, &Silent).unwrap();
        assert!(backend.describe(graph, &options, &plan, 0).unwrap().iter().any(|layer| layer.tactic.ends_with(name)));
    }
    assert!(matches!(backend.load(graph, &options, b"cpu another"), Err(Error::StalePlan(_))));
}
