//! Products with matrices that are gathered from a stack.

use super::Model;

/// Six tokens, each of which chooses one of four matrices. `row` and `column` are the tokens as matrices.
fn routed(product: &str) -> String {
    let model = Model::new(&[6, 16], 1.0).weights("router", &[16, 4]).weights("wide", &[4, 16, 24]);
    let model = model.weights("tall", &[4, 24, 16]).weights("bias", &[24]).weights("three", &[3, 1]);
    let model = model.constant("one", tk_ir::Tensor::new([1], vec![1i64])).layers(
        "logits = MatMul x router; chosen = ArgMax logits axis=1 keepdims=0; \
         w = Gather wide chosen; t = Gather tall chosen; row = Unsqueeze x one; column = Transpose row perm=0,2,1",
    );
    model.layers(product).kernels("y")
}

#[test]
fn a_vector_is_multiplied_by_its_matrix_in_the_stack() {
    for product in [
        "y = MatMul row w",
        "y = MatMul t column",
        "s = Transpose t perm=0,2,1; y = MatMul row s",
        "s = Transpose w perm=0,2,1; y = MatMul s column",
        "p = MatMul row w; y = Add p bias",
    ] {
        assert!(routed(product).contains("RoutedMatMul"), "{product}");
    }
}

#[test]
fn other_products_read_gathered_matrices() {
    for product in [
        "rows = Mul row three; y = MatMul rows w",
        "s = Transpose t perm=1,0,2; u = Transpose x; y = MatMul s u",
        "s = Gather wide chosen axis=2; y = MatMul x s",
    ] {
        assert!(!routed(product).contains("RoutedMatMul"), "{product}");
    }
}
