use std::sync::Arc;

use tk_ir::*;

use super::{decode, encode};

fn passing(types: &[Type], outputs: &[usize]) -> Arc<Graph> {
    let mut graph = Graph::default();
    let inputs: Vec<ValueId> = types.iter().map(|ty| graph.add_input("", ty.clone())).collect();
    outputs.iter().for_each(|&position| graph.add_output("", inputs[position]));
    Arc::new(graph)
}

/// A graph with every op, every kind of step and every kind of size.
fn sample() -> Result<Graph> {
    let mut g = Graph::default();
    let n = Dim::from(g.add_symbol("n", 1, 64));
    let found = g.add_symbol("found", 0, 99);
    let ty = Type::new(DType::F32, [n.clone(), 2.into(), 4.into()]);
    let dims = |sizes: &[i64]| sizes.iter().map(|&x| x.into()).collect();
    let x = g.add_input("x", ty.clone());
    let zeros = |g: &mut Graph, dtype: DType, shape: &[usize]| {
        let data = vec![0; shape.iter().product::<usize>() * dtype.size()];
        g.add_constant("zeros", Tensor::from_bytes(dtype, shape, data).unwrap())
    };
    let [w, boxes, rows, real, gates, state] = [&[2, 2, 1][..], &[1, 1, 4], &[1, 1], &[], &[1, 1, 1, 4], &[1, 1, 1]]
        .map(|shape| zeros(&mut g, DType::F32, shape));
    let [count, list, labels] = [&[][..], &[1], &[1, 1]].map(|shape| zeros(&mut g, DType::I64, shape));
    let [truth, mask] = [&[][..], &[3]].map(|shape| zeros(&mut g, DType::Bool, shape));
    let at = ExprId;
    let steps = vec![
        Scalar::Index(1),
        Scalar::Size((&n * &n - 3).floor_div(5).minimum(&n).maximum(2)),
        Scalar::Binary(Binary::Less, at(0), at(1)),
        Scalar::Load(0, vec![at(0); 3]),
        Scalar::Input(0),
        Scalar::Unary(Unary::Atanh, at(4)),
        Scalar::Const(Literal::float(DType::F32, -0.5)),
        Scalar::Select(at(2), at(5), at(6)),
        Scalar::Cast(DType::BF16, at(7)),
    ];
    let window = Window { kernel: vec![1], strides: vec![2], dilations: vec![3], pads: dims(&[1]), output: dims(&[3]) };
    let nested = |graphs| Nested { graphs, outputs: vec![ty.clone()], symbols: vec![found] };
    let body = passing(&[g.ty(count).clone(), ty.clone(), g.ty(truth).clone()], &[2, 1]);
    let name = "p".into();
    let version = "2".into();
    let namespace = "ns".into();
    let outputs = vec![ty.clone(); 2];
    let nodes = [
        (Op::Map { shape: ty.shape.clone(), expr: Expr { steps } }, vec![x]),
        (Op::BindSizes { symbols: vec![found] }, vec![list]),
        (Op::Reshape { shape: vec![found.into()] }, vec![x]),
        (Op::Transpose { perm: vec![2, 0, 1] }, vec![x]),
        (Op::Slice { starts: dims(&[0, 1, 3]), steps: vec![1, 1, -2], shape: dims(&[1, 1, 2]) }, vec![x]),
        (Op::Expand { shape: dims(&[5, 6]) }, vec![rows]),
        (Op::Concat { axis: 1 }, vec![x, x]),
        (Op::Conv { window: window.clone(), groups: 1 }, vec![x, w]),
        (Op::ConvTranspose { window: window.clone(), groups: 2 }, vec![x, w]),
        (Op::MatMul, vec![rows, rows]),
        (Op::Pool { kind: PoolKind::Max, window: window.clone() }, vec![x]),
        (Op::Pool { kind: PoolKind::Average, window: window.clone() }, vec![x]),
        (Op::Pool { kind: PoolKind::PaddedAverage { pads_after: dims(&[2]) }, window }, vec![x]),
        (Op::Reduce { kind: ReduceKind::ArgMin { last: true }, axes: vec![2] }, vec![x]),
        (Op::Softmax { axis: 1, log: true }, vec![x]),
        (Op::Normalize { first_axis: 2, epsilon: 1e-3, centre: true }, vec![x]),
        (Op::BitCast { dtype: DType::Coded(Code::F8E5M2) }, vec![mask]),
        (Op::Cumulate { kind: CumulateKind::LogSumExp, axis: 2 }, vec![x]),
        (Op::Scatter { combine: None }, vec![rows, list, rows]),
        (Op::Scatter { combine: Some(Binary::Add) }, vec![rows, list, rows]),
        (Op::TopK { k: Dim::ONE, largest: true }, vec![rows]),
        (Op::NonZero { count: found }, vec![mask]),
        (Op::Suppress { limit: n }, vec![boxes, labels, real]),
        (Op::Recurrent { cell: Cell::Lstm, reverse: vec![true] }, vec![gates, boxes, list, state, state]),
        (Op::Seed, vec![]),
        (Op::If(nested(vec![passing(std::slice::from_ref(&ty), &[0]); 2])), vec![truth, x]),
        (Op::Loop { carried: 1, body: nested(vec![body]) }, vec![count, truth, x, truth]),
        (
            Op::Plugin(Plugin { name, version, namespace, state: vec![1, 2].into(), outputs, aliases: [].into() }),
            vec![x],
        ),
        (Op::BindSizes { symbols: vec![found] }, vec![list]),
    ];
    for (op, inputs) in nodes {
        for output in g.add_node(op.kind(), op, &inputs)?.to_vec() {
            g.add_output(format!("y{}", output.0), output);
        }
        zeros(&mut g, DType::U8, &[]);
    }
    Ok(g)
}

fn read(bytes: &[u8], weights: &[Tensor]) -> Result<Graph> {
    decode(bytes, &|position| weights.get(position).map(|weight| weight.bytes().clone()))
}

#[test]
fn every_op_comes_back_equal() {
    let graph = sample().unwrap();
    let (bytes, weights) = encode(&graph);
    assert_eq!(read(&bytes, &weights).unwrap(), graph);
    assert!(read(&bytes, &weights[1..]).is_err());
}

#[test]
fn the_encoding_never_changes() {
    assert_eq!(
        blake3::hash(&encode(&sample().unwrap()).0).to_hex().as_str(),
        "dd01c5bd501d29dd1144e1e12f483c63ee6739551ac2868cb04600879e48982a"
    );
}

#[test]
fn damage_is_refused_or_gives_a_verified_graph() {
    let (bytes, weights) = encode(&sample().unwrap());
    for position in 0..bytes.len() {
        assert!(read(&bytes[..position], &weights).is_err());
        for flip in [0x01, 0x08, 0x7f, 0x80] {
            let mut damaged = bytes.clone();
            damaged[position] ^= flip;
            if let Ok(graph) = read(&damaged, &weights) {
                let (again, weights) = encode(&graph);
                assert!(read(&again, &weights).is_ok());
            }
        }
    }
}
