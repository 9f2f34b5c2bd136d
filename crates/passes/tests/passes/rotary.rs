//! Rotary embeddings as the epilogue of the product before them.

use tk_ir::{DType, Op};

use super::{HALF, Model};

const SEPARATE: &str = "pq = MatMul x wq; pk = MatMul x wk; pv = MatMul x wv";
const JOINED: &str = "m = MatMul x w; p = Add m bias; pv = Slice p zero c32 last; pq = Slice p c32 c64 last; \
                      pk = Slice p c64 c96 last";

/// Heads `q`, `k` and `v` of these projections.
fn heads(projections: &str) -> Model {
    let model = Model::new(&[2, 5, 16], 1.0).weights("wq wk wv", &[16, 32]).weights("w", &[16, 96]);
    let model = model.weights("bias", &[96]).weights("cos sin other", &[5, 16]).weights("by_head", &[2, 5, 16]);
    let sizes = [("last", -1), ("zero", 0), ("c8", 8), ("c16", 16), ("c32", 32), ("c64", 64), ("c96", 96)];
    let model = sizes.into_iter().fold(model, |model, (name, size)| model.sizes(name, &[size]));
    let split = |name: &str| format!("s{name} = Reshape p{name} split; {name} = Transpose s{name} perm=0,2,1,3");
    model.sizes("split", &[2, 5, 2, 16]).layers(projections).layers(&["q", "k", "v"].map(split).join(";"))
}

/// `rq` or `rk`, as transformers spells it. `last` is the operator that joins the two terms.
fn rotated(x: &str, cos: &str, last: &str) -> String {
    format!(
        "l{x} = Slice {x} zero c8 last; h{x} = Slice {x} c8 c16 last; n{x} = Neg h{x}; \
         t{x} = Concat n{x} l{x} axis=-1; a{x} = Mul {x} {cos}; b{x} = Mul t{x} sin; r{x} = {last} a{x} b{x}"
    )
}

fn attend(model: Model) -> Model {
    model.layers("kt = Transpose rk perm=0,1,3,2; s = MatMul rq kt; e = Softmax s; y = MatMul e v")
}

fn with_halves(projections: &str, cosines: [&str; 2], last: &str) -> Model {
    attend(heads(projections).layers(&rotated("q", cosines[0], last)).layers(&rotated("k", cosines[1], last)))
}

#[test]
fn a_rotation_of_halves_ends_the_product() {
    for projections in [SEPARATE, JOINED] {
        let model = with_halves(projections, ["cos", "cos"], "Add");
        assert_eq!(model.kernels("y"), "MatMul+ Attention");
        let kernels = model.program("y", &HALF).kernels;
        let product = kernels.iter().find(|kernel| kernel.op == Op::MatMul).unwrap();
        assert!(product.reads().skip(product.inputs.len()).all(|table| table.dtype == DType::F16));
    }
}

#[test]
fn the_rotary_operator_ends_the_product_in_both_of_its_forms() {
    for interleaved in [0, 1] {
        let mut model = heads(SEPARATE).weights("cosines sines", &[2, 5, 8]);
        for x in ["q", "k"] {
            model = model.layers(&format!("r{x} = RotaryEmbedding {x} cosines sines interleaved={interleaved}"));
            model.0.layers.last_mut().unwrap().opset = 23;
        }
        assert_eq!(attend(model).kernels("y"), "MatMul+ Attention");
    }
}

#[test]
fn later_layers_read_the_values_from_the_joined_product() {
    let model = with_halves(JOINED, ["cos", "cos"], "Add").layers("mean = ReduceMean v axes=2");
    assert_eq!(model.kernels("y mean"), "MatMul+ Attention Reduce");
}

#[test]
fn other_rotations_stay_maps() {
    let maps = |model: Model, outputs: &str| model.kernels(outputs).matches("Map").count();
    assert_eq!(maps(with_halves(SEPARATE, ["cos", "cos"], "Add"), "y rk"), 2);
    assert_eq!(maps(with_halves(SEPARATE, ["cos", "cos"], "Add"), "y pv"), 2);
    assert_eq!(maps(with_halves(SEPARATE, ["cos", "other"], "Add"), "y"), 2);
    assert_eq!(maps(with_halves(SEPARATE, ["by_head", "by_head"], "Add"), "y"), 2);
    assert_eq!(maps(with_halves(SEPARATE, ["cos", "cos"], "Max"), "y"), 2);
    assert_eq!(maps(with_halves(SEPARATE, ["cos", "cos"], "Mul"), "y"), 2);
}
