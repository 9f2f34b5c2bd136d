//! Rewrites, fusion, precision and layout: from the graph to kernels over strided views.
//!
//! The passes are deterministic, since a backend runs them again when it loads a plan. They never
//! compute on large weights: a folded weight is a small subgraph, which [`Constants`] evaluates.
#![forbid(unsafe_code)]

mod constants;
mod lower;
mod precision;
mod program;
pub mod quantize;
mod ranges;
mod rewrite;
mod rules;
mod simulate;
mod view;

pub use constants::Constants;
pub use program::{Buffer, BufferId, Epilogue, Home, Kernel, Program, Target};
pub use ranges::{Overflow, overflowing_layers};
pub use simulate::simulate;
pub use view::View;

use rewrite::{Rewriter, rewrite};
use tk_ir::{DType, Graph, Result, Symbol};

/// The graph that an engine stores: without dead nodes, and with the weights of convolutions and
/// products in `narrow` wherever that type holds them well. The weights of `fp32_layers` stay as they are.
pub fn prepare_for_storage(graph: &Graph, narrow: Option<DType>, fp32_layers: &[String]) -> Result<Graph> {
    let graph = rewrite::prune(graph)?;
    match narrow {
        Some(narrow) => precision::narrow_weights(&graph, narrow, fp32_layers),
        None => Ok(graph),
    }
}

/// Rewrites the graph for `target`, with the bounds of `symbols` in place of their own.
pub fn optimize(graph: &Graph, symbols: &[Symbol], target: &dyn Target) -> Result<Graph> {
    let mut graph = rewrite::specialize(graph, symbols)?;
    graph = rules::sink_weights(&graph)?;
    graph = rewrite(&graph, rules::simplify)?;
    if graph.values().any(|value| matches!(graph.ty(value).dtype, DType::I8 | DType::U8)) {
        graph = rewrite(&graph, |rewriter, node| rules::sign_weights(rewriter, node, target))?;
    }
    if graph.values().any(|value| graph.ty(value).dtype == DType::I8) {
        graph = rewrite(&graph, rules::integers::drop_zero_point)?;
        graph = rewrite(&graph, rules::integers::quantize_early)?;
        graph = rewrite(&graph, |rewriter, node| rules::integers::multiply_codes(rewriter, node, target))?;
    }
    graph = rewrite(&graph, rules::shorten_views)?;
    graph = rewrite(&graph, rules::fuse_norm)?;
    graph = rewrite(&graph, rules::split_before_concat)?;
    graph = rewrite(&graph, rules::map_before_concat)?;
    graph = rewrite(&graph, rules::fold_affine)?;
    graph = rewrite(&graph, rules::patches_as_product)?;
    graph = rewrite(&graph, |rewriter, node| rules::fuse_attention(rewriter, node, target))?;
    graph = rules::merge_maps(&graph)?;
    graph = rewrite(&graph, rules::map_before_reshape)?;
    if target.channel_alignment() > 1 || target.picks_channels() {
        graph = rules::fold_channels(&graph, target.picks_channels())?;
    }
    graph = rewrite(&graph, rules::stack_before_shuffle)?;
    rules::merge_siblings(&graph, target)
}

/// [`optimize`], then fusion of epilogues, precision and layout.
pub fn compile(graph: &Graph, symbols: &[Symbol], target: &dyn Target) -> Result<Program> {
    lower::lower(optimize(graph, symbols, target)?, target)
}
