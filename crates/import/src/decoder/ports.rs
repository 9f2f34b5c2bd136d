//! Which of a decoder's inputs and outputs is which. Exporters agree on the names of all but the caches.

use tk_ir::{Graph, Port, Result};

use super::caches::past_of;

/// The first is that of a decoder that takes the encoder's tokens too.
const TOKEN_NAMES: [&str; 4] = ["decoder_input_ids", "input_ids", "tokens", "ids"];

/// Whether a decoder's tokens may have this name.
pub fn takes_tokens(input: &str) -> bool {
    TOKEN_NAMES.contains(&input)
}

/// Positions among the model's inputs and outputs.
pub struct Ports {
    pub tokens: usize,
    pub mask: Option<usize>,
    /// `[batch, length]`.
    pub positions: Option<usize>,
    /// `[length]`.
    pub cache_positions: Option<usize>,
    /// `[batch]`: where `TensorScatter` writes, and how many keys `Attention` then sees.
    pub write_starts: Option<usize>,
    pub key_counts: Option<usize>,
    /// Chooses a merged decoder's branch.
    pub branch_flag: Option<usize>,
    /// How many of the last positions to score.
    pub scored_count: Option<usize>,
    pub logits: usize,
    /// Each input that an output feeds in the next step, with that output.
    pub states: Vec<[usize; 2]>,
}

/// What is left of a state's name without its tense: `0.key` of both `past_key_values.0.key` and `present.0.key`.
fn stem<'a>(name: &'a str, tense: &str) -> Option<&'a str> {
    let rest = name.strip_prefix(tense)?;
    Some(rest.strip_prefix("_key_values").unwrap_or(rest).trim_start_matches(['.', '_']))
}

impl Ports {
    pub fn find(graph: &Graph) -> Result<Self> {
        let named = |ports: &[Port], names: &[&str]| {
            names.iter().find_map(|name| ports.iter().position(|port| port.name == *name))
        };
        let input = |names: &[&str]| named(graph.inputs(), names);
        let input_type = |input: usize| graph.ty(graph.inputs()[input].value);

        let own_tokens = input(&TOKEN_NAMES[..1]);
        let tokens = input(&TOKEN_NAMES);
        let tokens = tokens.filter(|&tokens| input_type(tokens).dtype.is_integer() && input_type(tokens).rank() == 2);
        let tokens = tokens.ok_or_else(|| invalid!("it has no input named input_ids that takes rows of tokens"))?;
        // Beside the decoder's own tokens, the plain mask is the encoder's.
        let mask = input(&["decoder_attention_mask"]).or(input(&["attention_mask"]).filter(|_| own_tokens.is_none()));

        let is_logits =
            |port: &Port| graph.ty(port.value).dtype.is_float() && matches!(graph.ty(port.value).rank(), 2 | 3);
        let logits = named(graph.outputs(), &["logits"])
            .or(Some(0))
            .filter(|&output| graph.outputs().get(output).is_some_and(is_logits));
        let logits = logits.ok_or_else(|| invalid!("it has no output named logits that scores each token"))?;

        let by_name = |output: &Port| {
            let own = stem(&output.name, "present")?;
            graph.inputs().iter().position(|input| stem(&input.name, "past") == Some(own))
        };
        let pair =
            |(output, port): (usize, &Port)| Some([past_of(graph, port.value).or_else(|| by_name(port))?, output]);
        let states: Vec<[usize; 2]> = graph.outputs().iter().enumerate().filter_map(pair).collect();
        if states.is_empty() {
            return Err(invalid!(
                "it has no KV cache; export it with one, such as with the task text-generation-with-past"
            ));
        }
        let is_fed = |input: usize| states.iter().any(|state| state[0] == input);
        if let Some((_, port)) =
            graph.inputs().iter().enumerate().find(|(input, port)| port.name.starts_with("past") && !is_fed(*input))
        {
            return Err(invalid!("no output feeds its input {:?}; use the merged decoder", port.name));
        }
        Ok(Self {
            tokens,
            mask: mask.filter(|&mask| input_type(mask).rank() == 2),
            positions: input(&["position_ids"]).filter(|&positions| input_type(positions).rank() == 2),
            cache_positions: input(&["cache_position"]).filter(|&positions| input_type(positions).rank() == 1),
            write_starts: input(&["write_indices"]).filter(|&starts| input_type(starts).rank() == 1),
            key_counts: input(&["nonpad_kv_seqlen"]).filter(|&counts| input_type(counts).rank() == 1),
            branch_flag: input(&["use_cache_branch"]),
            scored_count: input(&["num_logits_to_keep", "logits_to_keep"]),
            logits,
            states,
        })
    }
}
