//! The rewrites. Each leaves the graph's meaning as it is.

mod affine;
mod attention;
mod blocks;
mod channels;
mod decoding;
mod exact_sums;
mod formulas;
mod fp8_weights;
mod gates;
mod group_norms;
mod growing_concats;
pub mod integers;
mod maps;
mod maps_through_views;
mod needed_rows;
mod nested;
mod norms;
mod pads;
mod patches;
mod pointwise;
mod rolls;
mod rotary;
mod rotary_products;
mod routes;
mod separable;
mod siblings;
mod simplify;
mod splits;
mod upsampling;
mod view_chains;
mod views;
mod weight_zeros;
mod wide_groups;

pub use affine::fold_affine;
pub use attention::{BandFinder, fuse_attention, inline_score_operands, read_wide_heads};
pub use blocks::{add_bias, widen_blocks};
pub use channels::fold_channels;
pub use decoding::{append_map, stack_grouped_heads};
pub use exact_sums::sum_in_floats;
pub use formulas::inline_formulas;
pub use fp8_weights::keep_fp8_weights;
pub use gates::{gated_halves, join_gates};
pub use group_norms::fuse_group_norm;
pub use growing_concats::extend_concat;
pub use maps::{is_loaded, map_before_concat, map_before_reshape, merge_maps};
pub use maps_through_views::map_before_views;
pub use needed_rows::compute_needed_rows;
pub use nested::sink_weights;
pub use norms::fuse_norm;
pub use pads::absorb_pad;
pub use patches::patches_as_product;
pub use pointwise::{convolve_before_upsampling, join_summed};
pub use rolls::gather_rolls;
pub use rotary::gather_turned;
pub use rotary_products::{fold_rotary, loads_only_neighbours};
pub use routes::{may_gather_matrices, route_product};
pub use separable::{may_blend_rows, separate_axes};
pub use siblings::merge_siblings;
pub use simplify::{simplify, stack_before_shuffle};
pub use splits::split_before_concat;
pub use upsampling::absorb_upsampling;
pub use view_chains::join_axes_last;
pub use views::shorten_views;
pub use weight_zeros::sign_weights;
pub use wide_groups::widen_groups;

use tk_ir::{Binary, ExprId, Literal, Node, Op, Scalar, ValueId};

/// An operand of a `Map` that is a single operation.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Operand {
    Value(ValueId),
    Literal(Literal),
}

/// The operands of the node's last step, if each is an input or a literal.
fn plain_operands(node: &Node) -> Option<(&Scalar, Vec<Operand>)> {
    let Op::Map { expr, .. } = &node.op else { return None };
    let operand = |id: ExprId| match &expr[id] {
        Scalar::Input(k) => Some(Operand::Value(node.inputs[*k])),
        Scalar::Const(literal) => Some(Operand::Literal(*literal)),
        _ => None,
    };
    let root = &expr[expr.root()];
    Some((root, root.operands().into_iter().map(operand).collect::<Option<_>>()?))
}

/// `value op other`, in each order that the operation allows.
fn binary_forms(node: &Node) -> Vec<(Binary, ValueId, Operand)> {
    let Some((&Scalar::Binary(op, ..), operands)) = plain_operands(node) else { return Vec::new() };
    let orders = [(operands[0], operands[1]), (operands[1], operands[0])];
    let allowed = orders.into_iter().take(if matches!(op, Binary::Add | Binary::Mul) { 2 } else { 1 });
    allowed
        .filter_map(|pair| if let (Operand::Value(value), other) = pair { Some((op, value, other)) } else { None })
        .collect()
}
