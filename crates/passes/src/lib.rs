//! Rewrites, fusion, precision and layout: from the graph to kernels over strided views.
//!
//! The passes are deterministic, since a backend runs them again when it loads a plan. They never
//! compute on large weights: a folded weight is a small subgraph, which [`Constants`] evaluates.
#![forbid(unsafe_code)]

mod block_weights;
mod constants;
pub mod dump;
mod lower;
mod magnitudes;
mod precision;
mod program;
pub mod quantize;
mod ranges;
mod rewrite;
mod rules;
mod simulate;
mod text;
pub mod trace;
mod view;

pub use block_weights::{WeightError, quantize_weights};
pub use constants::Constants;
pub use program::{Buffer, BufferId, Epilogue, Home, Kernel, Program, Target};
pub use ranges::{Overflow, overflowing_layers};
pub use simulate::simulate;
pub use view::View;

use rewrite::{Rewriter, rewrite};
use text::NamedGraph;
use tk_ir::{DType, Graph, Op, Result, Symbol, fp8};

/// The graph that an engine stores: without dead nodes, and with the weights of convolutions and
/// products in `narrow` wherever that type holds them well. The weights of `fp32_layers` stay as they are.
pub fn prepare_for_storage(graph: &Graph, narrow: Option<DType>, fp32_layers: &[String]) -> Result<Graph> {
    let graph = rewrite::prune(graph)?;
    match narrow {
        Some(narrow) => precision::narrow_weights(&graph, narrow, fp32_layers),
        None => Ok(graph),
    }
}

fn has(graph: &Graph, is_wanted: fn(&Op) -> bool) -> bool {
    graph.nodes().iter().any(|node| is_wanted(&node.op))
}

/// Adds a pass's result to the trace.
fn pass(name: &'static str, result: Result<Graph>) -> Result<Graph> {
    result.inspect(|graph| trace::end_pass(name, NamedGraph(graph)))
}

/// Rewrites the graph for `target`, with the bounds of `symbols` in place of their own.
pub fn optimize(graph: &Graph, symbols: &[Symbol], target: &dyn Target) -> Result<Graph> {
    trace::end_pass("stored", NamedGraph(graph));
    let mut graph = pass("specialize", rewrite::specialize(graph, symbols))?;
    graph = pass("sink_weights", rules::sink_weights(&graph))?;
    if has(&graph, |op| op.blocks().is_some()) {
        graph = pass("widen_blocks", rewrite(&graph, |rewriter, node| rules::widen_blocks(rewriter, node, target)))?;
    }
    if graph.values().any(|value| graph.ty(value).dtype == fp8::E4M3) {
        graph = pass(
            "keep_fp8_weights",
            rewrite(&graph, |rewriter, node| rules::keep_fp8_weights(rewriter, node, target)),
        )?;
    }
    graph = pass("simplify", rewrite(&graph, rules::simplify))?;
    if has(&graph, rules::may_gather_matrices) {
        graph = pass("route_product", rewrite(&graph, rules::route_product))?;
    }
    graph = pass("absorb_pad", rewrite(&graph, rules::absorb_pad))?;
    if graph.values().any(|value| matches!(graph.ty(value).dtype, DType::I8 | DType::U8)) {
        if target.sums_integers_in_floats() {
            graph =
                pass("sum_in_floats", rewrite(&graph, |rewriter, node| rules::sum_in_floats(rewriter, node, target)))?;
        }
        graph = pass("sign_weights", rewrite(&graph, |rewriter, node| rules::sign_weights(rewriter, node, target)))?;
    }
    if graph.values().any(|value| matches!(graph.ty(value).dtype, DType::I8 | fp8::E4M3)) {
        graph = pass("drop_zero_point", rewrite(&graph, rules::integers::drop_zero_point))?;
        graph = pass("quantize_early", rewrite(&graph, rules::integers::quantize_early))?;
        graph = pass(
            "multiply_codes",
            rewrite(&graph, |rewriter, node| rules::integers::multiply_codes(rewriter, node, target)),
        )?;
    }
    graph = pass("shorten_views", rewrite(&graph, rules::shorten_views))?;
    graph = pass("fuse_norm", rewrite(&graph, rules::fuse_norm))?;
    if target.prefers_tensor_core_forms() {
        graph = pass("fuse_group_norm", rewrite(&graph, rules::fuse_group_norm))?;
    }
    if target.launches_are_costly() {
        graph = pass("gather_turned", rewrite(&graph, rules::gather_turned))?;
    }
    graph = pass("split_before_concat", rewrite(&graph, rules::split_before_concat))?;
    graph = pass("map_before_concat", rewrite(&graph, rules::map_before_concat))?;
    graph = pass("fold_affine", rewrite(&graph, rules::fold_affine))?;
    if target.prefers_tensor_core_forms() {
        graph = pass("join_summed", rewrite(&graph, |rewriter, node| rules::join_summed(rewriter, node, target)))?;
        graph = pass(
            "convolve_before_upsampling",
            rewrite(&graph, |rewriter, node| rules::convolve_before_upsampling(rewriter, node, target)),
        )?;
        graph = pass("absorb_upsampling", rewrite(&graph, rules::absorb_upsampling))?;
        graph = pass("widen_groups", rewrite(&graph, rules::widen_groups))?;
    }
    graph = pass("patches_as_product", rewrite(&graph, rules::patches_as_product))?;
    let bands = rules::BandFinder::default();
    graph = pass(
        "fuse_attention",
        rewrite(&graph, |rewriter, node| rules::fuse_attention(rewriter, node, target, &bands)),
    )?;
    let has_attention = has(&graph, |op| matches!(op, Op::Attention(_)));
    if has_attention {
        graph = pass("read_wide_heads", rewrite(&graph, rules::read_wide_heads))?;
    }
    if has(&graph, |op| matches!(op, Op::Slice { .. })) {
        graph = pass("compute_needed_rows", rules::compute_needed_rows(&graph))?;
    }
    if has_attention {
        graph = pass("stack_grouped_heads", rewrite(&graph, rules::stack_grouped_heads))?;
    }
    if target.prefers_tensor_core_forms() {
        graph = pass("gather_rolls", rewrite(&graph, rules::gather_rolls))?;
    }
    if !target.launches_are_costly() && has(&graph, rules::may_blend_rows) {
        graph = pass("separate_axes", rewrite(&graph, rules::separate_axes))?;
    }
    graph = pass("merge_maps", rules::merge_maps(&graph))?;
    graph = pass("map_before_reshape", rewrite(&graph, rules::map_before_reshape))?;
    if target.prefers_tensor_core_forms() {
        graph = pass(
            "map_before_views",
            rewrite(&graph, |rewriter, node| rules::map_before_views(rewriter, node, target)),
        )?;
        graph = pass("merge_moved_maps", rules::merge_maps(&graph))?;
    }
    if target.channel_alignment() > 1 || target.picks_channels() {
        graph = pass("fold_channels", rules::fold_channels(&graph, target.picks_channels()))?;
    }
    graph = pass("stack_before_shuffle", rewrite(&graph, rules::stack_before_shuffle))?;
    graph = pass("extend_concat", rewrite(&graph, rules::extend_concat))?;
    graph = pass("join_gates", rewrite(&graph, |rewriter, node| rules::join_gates(rewriter, node, target)))?;
    if has_attention && target.swaps_neighbours() {
        graph = pass("fold_rotary", rewrite(&graph, |rewriter, node| rules::fold_rotary(rewriter, node, target)))?;
    }
    if target.launches_are_costly() {
        graph = pass("inline_formulas", rewrite(&graph, rules::inline_formulas))?;
    }
    if has_attention && target.keeps_attention_structure() {
        graph = pass("inline_score_operands", rewrite(&graph, rules::inline_score_operands))?;
    }
    if target.launches_are_costly() && has(&graph, |op| matches!(op, Op::Append(_))) {
        graph = pass("append_map", rewrite(&graph, rules::append_map))?;
    }
    graph = pass("merge_siblings", rules::merge_siblings(&graph, target))?;
    pass("join_axes_last", rewrite(&graph, rules::join_axes_last))
}

/// [`optimize`], then fusion of epilogues, precision and layout.
pub fn compile(graph: &Graph, symbols: &[Symbol], target: &dyn Target) -> Result<Program> {
    let run = || {
        let program = lower::lower(optimize(graph, symbols, target)?, target)?;
        trace::end_pass("lower", &program);
        Ok(program)
    };
    if !dump::is_wanted() {
        return run();
    }
    // The passes before a failing one are dumped too.
    let (program, passes) = trace::record(run);
    dump::write_passes(&passes)?;
    program
}
