//! Products whose rows each choose a matrix.

use tk_ir::Blocks;

use super::*;

/// The codes, the scales and perhaps the zero points of a stack `[matrices, columns, depth]`.
fn packed_stack(random: &mut Random, [matrices, columns, depth]: [usize; 3], blocks: Blocks) -> Vec<Tensor> {
    let shape = [matrices, columns, depth * blocks.bits / 8];
    let codes = Tensor::new(shape, (0..shape.iter().product()).map(|_| random.0.u8(..)).collect());
    let per_block = [matrices, columns, depth / blocks.block];
    let scales: Vec<f32> = random.tensor(&per_block).to_f32().iter().map(|x| x / blocks.middle() as f32).collect();
    let zeros = scales.iter().map(|_| random.within(0..1 << blocks.bits) as f32).collect();
    let all = [codes, Tensor::new(per_block, scales), Tensor::new(per_block, zeros)];
    all[..random.within(2..4)].to_vec()
}

#[test]
fn routed_products_of_every_form() {
    for seed in 0..90 {
        let mut case = if seed % 4 == 0 { Case::new(seed) } else { Case::coarse(seed) };
        let tokens = [1, 2, 7, 0, 150, 19, 1][seed as usize % 7];
        let slots = case.random.pick(&[1, 2, 8]);
        let matrices = case.random.pick(&[1, 3, 20]);
        let columns = case.random.pick(&[1, 31, 150]);
        let blocks =
            (seed % 3 == 0).then(|| Blocks { bits: case.random.pick(&[4, 8]), block: 16, rounds_input: false });
        let depth = case.random.pick(if blocks.is_some() { &[16, 48, 816] } else { &[1, 37, 801] });
        let shape = [matrices, columns, depth];
        let stack = match blocks {
            Some(blocks) => packed_stack(&mut case.random, shape, blocks),
            None if seed % 3 == 1 => vec![case.random.tensor(&shape)],
            None => vec![tk_reference::cast(&case.random.tensor(&shape), DType::F16).unwrap()],
        };
        let x = if seed % 2 == 0 {
            let x = case.input(&[tokens, 1, depth]);
            case.add(Op::Expand { shape: dims(&[tokens, slots, depth]) }, &[x])
        } else {
            case.permuted_input(&[tokens, slots, depth])
        };
        let mut inputs = vec![x];
        for tensor in stack {
            inputs.push(if seed % 5 == 0 { case.given(tensor) } else { case.graph.add_constant("", tensor) });
        }
        // Some lie outside the stack.
        let choices = (0..tokens * slots).map(|_| case.random.0.i64(-1..=matrices as i64)).collect();
        inputs.push(case.given(Tensor::new([tokens, slots], choices)));
        let y = case.add(Op::RoutedMatMul(blocks), &inputs);
        let y = case.epilogue(y);
        case.graph.add_output("y", y);
        let layers =
            CpuBackend::new(Some(1)).describe(&case.graph, &options(&case.graph, &case.inputs), &[], 0).unwrap();
        let has_packed_layer = layers.iter().any(|layer| layer.tactic.contains("-bit blocks"));
        assert!(tokens == 0 || has_packed_layer == blocks.is_some(), "{layers:?}");
        case.check_compiled();
    }
}
