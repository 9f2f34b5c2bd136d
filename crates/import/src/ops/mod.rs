//! The operators. Each module lists its own, with the attributes that they honour.

mod alias;
mod assignment;
mod attention;
mod blocks;
mod contrib;
mod control;
mod detection;
mod elementwise;
mod encoders;
mod experts;
mod features;
mod fft;
mod fused;
mod fused_attention;
mod group_query;
mod indexing;
mod linear;
mod modelopt;
mod movement;
mod normalize;
mod numbers;
mod openmmlab;
mod pillars;
mod predictors;
mod preprocessing;
mod qlinear;
mod quantize;
mod random;
mod recurrent;
mod reduce;
mod regions;
mod resize;
mod retired;
mod rotary;
mod sampling;
mod select;
mod sequence;
mod signal;
mod trees;
mod window;

use std::collections::HashMap;
use std::sync::LazyLock;

use tk_ir::{DType, Result};

pub use control::{branch, branch_name};
pub use sequence::Sequence;

use crate::build::{Builder, Val};
use crate::call::Call;
use crate::scope::Item;

/// The domain of operators that files carry under many domains.
const ANY: &str = "*";
const MICROSOFT: &str = "com.microsoft";
const ML: &str = "ai.onnx.ml";

enum Lowering {
    One(fn(&mut Builder, &Call) -> Result<Val>),
    Many(fn(&mut Builder, &Call) -> Result<Vec<Val>>),
    /// For operators that take or give more than tensors.
    Items(fn(&mut Builder, &Call) -> Result<Vec<Item>>),
}

pub struct Operator {
    domain: &'static str,
    name: &'static str,
    /// Separated by spaces, and of all versions together.
    attributes: &'static str,
    lowering: Lowering,
}

const fn one(name: &'static str, attributes: &'static str, lower: fn(&mut Builder, &Call) -> Result<Val>) -> Operator {
    Operator { domain: "", name, attributes, lowering: Lowering::One(lower) }
}

const fn many(
    name: &'static str,
    attributes: &'static str,
    lower: fn(&mut Builder, &Call) -> Result<Vec<Val>>,
) -> Operator {
    Operator { domain: "", name, attributes, lowering: Lowering::Many(lower) }
}

const fn items(
    name: &'static str,
    attributes: &'static str,
    lower: fn(&mut Builder, &Call) -> Result<Vec<Item>>,
) -> Operator {
    Operator { domain: "", name, attributes, lowering: Lowering::Items(lower) }
}

impl Operator {
    const fn of(self, domain: &'static str) -> Self {
        Self { domain, ..self }
    }

    pub fn lower(&self, b: &mut Builder, call: Call) -> Result<Vec<Item>> {
        match self.lowering {
            Lowering::One(lower) if self.works_wide(b, &call) => {
                let narrow = call.input(0)?.dtype;
                let mut call = call;
                for item in &mut call.items {
                    if let Item::Tensor(value) = item
                        && value.dtype == narrow
                    {
                        *value = b.unrounded(value)?;
                    }
                }
                let wide = lower(b, &call)?;
                Ok(vec![Item::Tensor(b.rounded(wide, narrow)?)])
            }
            Lowering::One(lower) => Ok(vec![Item::Tensor(lower(b, &call)?)]),
            Lowering::Many(lower) => Ok(lower(b, &call)?.into_iter().map(Item::Tensor).collect()),
            Lowering::Items(lower) => lower(b, &call),
        }
    }

    /// A 16-bit model's powers and sums, and the arithmetic on them, are kept in F32. So a norm or a
    /// softmax that is spelled out neither overflows nor loses its small terms.
    fn works_wide(&self, b: &Builder, call: &Call) -> bool {
        let follows =
            || (0..call.items.len()).filter_map(|position| call.optional(position)).any(|input| b.is_rounded(input));
        call.optional(0).is_some_and(|first| matches!(first.dtype, DType::F16 | DType::BF16))
            && match self.name {
                "Exp" | "Pow" | "ReduceL1" | "ReduceL2" | "ReduceMean" | "ReduceSum" | "ReduceSumSquare" => true,
                "Abs" | "Add" | "Clip" | "Div" | "Log" | "Log1p" | "Max" | "Min" | "Mul" | "Neg" | "Reciprocal"
                | "Sqrt" | "Sub" => follows(),
                _ => false,
            }
    }

    pub fn is_standard(&self) -> bool {
        self.domain.is_empty()
    }

    pub fn takes(&self, attribute: &str) -> bool {
        let selects_plugin = self.domain == ANY && matches!(attribute, "plugin_version" | "plugin_namespace");
        selects_plugin || self.attributes.split_whitespace().any(|name| name == attribute)
    }
}

const GROUPS: &[&[Operator]] = &[
    attention::OPERATORS,
    blocks::OPERATORS,
    contrib::OPERATORS,
    control::OPERATORS,
    detection::OPERATORS,
    elementwise::OPERATORS,
    encoders::OPERATORS,
    experts::OPERATORS,
    features::OPERATORS,
    fused::OPERATORS,
    fused_attention::OPERATORS,
    group_query::OPERATORS,
    indexing::OPERATORS,
    linear::OPERATORS,
    modelopt::OPERATORS,
    movement::OPERATORS,
    normalize::OPERATORS,
    numbers::OPERATORS,
    openmmlab::OPERATORS,
    pillars::OPERATORS,
    predictors::OPERATORS,
    preprocessing::OPERATORS,
    qlinear::OPERATORS,
    quantize::OPERATORS,
    random::OPERATORS,
    recurrent::OPERATORS,
    reduce::OPERATORS,
    regions::OPERATORS,
    resize::OPERATORS,
    retired::OPERATORS,
    rotary::OPERATORS,
    sampling::OPERATORS,
    select::OPERATORS,
    sequence::OPERATORS,
    signal::OPERATORS,
    trees::OPERATORS,
    window::OPERATORS,
];

fn all() -> impl Iterator<Item = &'static Operator> {
    GROUPS.iter().copied().flatten()
}

pub fn find(domain: &str, name: &str) -> Option<&'static Operator> {
    static TABLE: LazyLock<HashMap<(&str, &str), &Operator>> =
        LazyLock::new(|| all().map(|operator| ((operator.domain, operator.name), operator)).collect());
    TABLE.get(&(domain, name)).or_else(|| TABLE.get(&(ANY, name))).copied()
}

/// Whether an operator of this name, in any domain, is built in.
pub fn supports_operator(name: &str) -> bool {
    all().any(|operator| operator.name == name)
}

#[cfg(test)]
mod tests {
    fn host_work(name: &str) -> &'static str {
        match name {
            "AveragePool" | "LpPool" | "MaxPool" => "with more than 3 spatial axes",
            "GRU" | "LSTM" => "when [very wide](cuda.md)",
            "SVMClassifier" => "the condition, if it gives probabilities",
            "RemovePadding" => "the count",
            "If" | "Loop" | "Scan" | "SequenceMap" => "the condition",
            "Compress" | "NonMaxSuppression" | "NonZero" | "Unique" => "the count",
            "Bernoulli" | "Multinomial" => "a new seed",
            _ if name.starts_with("Random") => "a new seed",
            _ => "",
        }
    }

    #[test]
    fn the_docs_list_every_operator() {
        let mut operators: Vec<_> = super::all().collect();
        operators.sort_by_key(|operator| (operator.domain, operator.name));
        assert!(operators.windows(2).all(|pair| (pair[0].domain, pair[0].name) != (pair[1].domain, pair[1].name)));
        let rows = operators.iter().map(|super::Operator { domain, name, attributes, .. }| {
            let domain = if domain.is_empty() { "ai.onnx" } else { domain };
            format!("| `{name}` | {domain} | {attributes} | {} |\n", host_work(name))
        });
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/operators.md");
        let rule = "|---|---|---|---|\n";
        let page = std::fs::read_to_string(path).unwrap();
        let expected = format!("{}{rule}{}", page.split_once(rule).unwrap().0, rows.collect::<String>());
        if std::env::var_os("TENSORKILN_BLESS").is_some() {
            return std::fs::write(path, expected).unwrap();
        }
        assert!(page == expected, "the table is stale; run this test with TENSORKILN_BLESS=1");
    }
}
