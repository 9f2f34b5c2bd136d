//! Chains of views, and the maps around them.

use tk_ir::{DType, Op, Tensor};

use super::{EXACT, HALF, Model, tokens};

impl Model {
    pub fn sizes(self, name: &str, sizes: &[i64]) -> Self {
        self.constant(name, Tensor::new([sizes.len()], sizes.to_vec()))
    }

    pub fn copies(&self, outputs: &str) -> usize {
        let kernels = self.program(outputs, &EXACT).kernels;
        kernels.iter().filter(|kernel| matches!(&kernel.op, Op::Map { expr, .. } if expr.is_identity())).count()
    }
}

#[test]
fn axes_that_are_split_again_are_never_joined() {
    let model = Model::new(&[2, 6, 4, 10], 1.0).sizes("joined", &[8, 6, 10]).sizes("first", &[4]).sizes("end", &[8]);
    let joined = model.layers("t = Transpose x perm=0,2,1,3; j = Reshape t joined");
    let reading = |shape: &[i64]| joined.clone().sizes("shape", shape).layers("s = Reshape j shape; y = Softmax s");
    assert_eq!(reading(&[2, 2, 2, 6, 10]).copies("y"), 0);
    assert_eq!(reading(&[4, 2, 6, 10]).copies("y"), 1);
    assert_eq!(reading(&[12, 4, 10]).copies("y"), 1);

    assert_eq!(joined.clone().layers("s = Slice j first end; y = Softmax s").copies("y"), 0);
    assert_eq!(joined.sizes("first", &[3]).layers("s = Slice j first end; y = Softmax s").copies("y"), 1);
}

#[test]
fn maps_merge_across_a_transpose() {
    let model = tokens(1.0).weights("gain", &[16]).layers("n = LayerNormalization x gain; t = Transpose n perm=0,2,1");
    assert_eq!(model.layers("s = Sigmoid t; y = Mul s t").kernels("y"), "Normalize+");
}

#[test]
fn a_rotary_embedding_of_pairs_is_one_map() {
    let model = tokens(1.0).weights("cos sin", &[5, 16]).sizes("whole", &[2, 5, 16]).sizes("last", &[-1]);
    let model = model.sizes("zero", &[0]).sizes("one", &[1]).sizes("two", &[2]).sizes("end", &[16]);
    let model = model.sizes("pairs", &[2, 5, 8, 2]).layers("p = Reshape x pairs");
    let turned = |first: &str, second: &str| {
        let turn = format!("n = Neg {first}; c = Concat n {second} axis=-1; r = Reshape c whole");
        let parts = "even = Slice p zero one last; odd = Slice p one two last; \
                     e = Slice x zero end last two; o = Slice x one end last two; \
                     stepped_even = Unsqueeze e last; stepped_odd = Unsqueeze o last";
        let rotated = model.clone().layers(parts).layers(&turn).layers("a = Mul x cos; b = Mul r sin; y = Add a b");
        rotated.program("y", &EXACT).kernels.len()
    };
    assert_eq!(turned("odd", "even"), 1);
    assert_eq!(turned("stepped_odd", "stepped_even"), 1);
    assert_eq!(turned("even", "odd"), 3);
}

#[test]
fn the_rows_that_a_product_reads_are_aligned() {
    let model = tokens(1.0).weights("up", &[16, 20]).weights("down", &[20, 16]);
    let program = model.layers("h = MatMul x up; r = Relu h; y = MatMul r down").program("y", &HALF);
    assert_eq!(program.kernels[1].inputs[0].strides[1], 24.into());
}

#[test]
fn a_power_that_saturates_lets_16_bits_through() {
    let stored = |function: &str| {
        let model = tokens(1.0).layers(&format!("h = MatMul x wq; c = Mul h h; t = {function} c; g = Mul h t"));
        model.layers("m = ReduceMean g axes=1; y = MatMul m wk").stored("y", "g", &HALF)
    };
    assert_eq!(stored("Tanh"), DType::F16);
    assert_eq!(stored("Abs"), DType::F32);
}

#[test]
fn random_chains_of_views_keep_their_meaning() {
    for seed in 0..400 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut shape: Vec<i64> = (0..3).map(|_| [1, 2, 4, 6, 12][random.usize(..5)]).collect();
        let mut model =
            Model::new(&shape.iter().map(|&size| size as usize).collect::<Vec<_>>(), 1.0).layers("v0 = Neg x");
        for link in 1..=7 {
            let [before, after] = [link - 1, link].map(|link| format!("v{link}"));
            let layer = match random.usize(..5) {
                0 | 1 => {
                    let mut perm: Vec<usize> = (0..shape.len()).collect();
                    random.shuffle(&mut perm);
                    shape = perm.iter().map(|&axis| shape[axis]).collect();
                    let perm: Vec<String> = perm.iter().map(usize::to_string).collect();
                    format!("Transpose {before} perm={}", perm.join(","))
                }
                2 => {
                    let starts: Vec<i64> = shape.iter().map(|size| size / 2 * random.i64(0..2)).collect();
                    model = model.sizes(&format!("starts{link}"), &starts).sizes(&format!("ends{link}"), &shape);
                    shape.iter_mut().zip(starts).for_each(|(size, start)| *size -= start);
                    format!("Slice {before} starts{link} ends{link}")
                }
                _ => {
                    let mut rest: i64 = shape.iter().product();
                    shape = vec![1; random.usize(2..5)];
                    for factor in [2, 3] {
                        while rest % factor == 0 {
                            let axis = random.usize(..shape.len());
                            shape[axis] *= factor;
                            rest /= factor;
                        }
                    }
                    shape[0] *= rest;
                    model = model.sizes(&format!("shape{link}"), &shape);
                    format!("Reshape {before} shape{link}")
                }
            };
            model = model.layers(&format!("{after} = {layer}"));
        }
        // `program` compares the outputs with the interpreter's.
        assert!(model.layers("y = CumSum v7 axis").constant("axis", Tensor::scalar(0i64)).copies("y v4") <= 4);
    }
}
