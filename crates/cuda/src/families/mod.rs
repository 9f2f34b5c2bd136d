//! The kernel families. Each lists its candidates for a problem, best guess first, and writes the source for one.

mod attention;
mod dedicated;
mod direct;
mod library;
mod map;
mod norm_after;
mod product;
mod routes;
mod rows;
mod separable;
mod skinny;
mod split_rows;
mod stem;
mod tiled;
mod wgmma;
mod window;

use serde::{Deserialize, Serialize};
use tk_ir::{DType, Dim, Op, Sizes, ValueId, fp8};
use tk_passes::{Buffer, Home, Kernel, View};

use crate::arch::Arch;
use crate::codegen::{Form, Source, Tail};
use crate::launch::{Format, Launch, SHORT_POSITIONS};
use attention::Projected;
pub use attention::value_parts;
pub use dedicated::handles as has_dedicated_kernel;
use norm_after::Norm;
pub use product::GATE_COLUMNS;
use product::Product;
pub use skinny::{reads_routed, row_stride as skinny_row_stride, takes_blocks};
use tiled::Partner;
use wgmma::Follower;

/// The least that a launch of its own costs.
const LAUNCH_CLOCKS: f64 = 1500.0;
/// The same for a norm, whose threads wait for memory and then for each other.
const NORM_LAUNCH_CLOCKS: f64 = 2500.0;

/// Up to this many rows, `Skinny` is the best guess for a product.
const SKINNY_FIRST_ROWS: usize = 8;

/// Two kernels that one launch runs, with the tensor between them kept on the chip.
#[derive(Clone)]
pub struct Chain {
    pub parts: [Kernel; 2],
    /// Whether others read the first's result too, so that it must be stored.
    pub keeps_input: bool,
    /// What the pair reads and writes, for scheduling and memory.
    pub whole: Kernel,
}

/// What a kernel's source depends on, besides the kernel.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub arch: Arch,
    pub tf32: bool,
    pub cublas: bool,
    /// If the kernel stands for a chain.
    pub chain: Option<&'a Chain>,
    pub buffers: &'a [Buffer],
    /// The sizes to choose for. Every symbol is bound.
    pub sizes: &'a Sizes,
    /// The profile's largest sizes, which decide how many bits positions have.
    pub largest: &'a Sizes,
    /// Whether runs with much more work than `sizes` get tactics of their own.
    pub has_larger_point: bool,
    /// Whether its tactics must keep one copy of a matrix with those for other sizes, as a decoder's do.
    pub shares_weights: bool,
}

impl<'a> Setting<'a> {
    pub fn with_chain(self, chain: Option<&'a Chain>) -> Self {
        Self { chain, ..self }
    }

    pub fn general_source(&self) -> Source {
        Source::new(Form::General)
    }

    /// What the kernel's positions count up to. A broadcast view is longer than its buffer, and a slice shorter.
    fn extents(&self, kernel: &Kernel) -> Vec<Dim> {
        let parts = self.chain.map_or(std::slice::from_ref(kernel), |chain| &chain.parts);
        let of_view = |view: &View| [view.elements(), self.buffers[view.buffer.0].len.clone()];
        // An append finds its place in 64 bits, so its launch does not change as the cache grows.
        if let Op::Append(op) = &kernel.op {
            return kernel.reads().flat_map(of_view).chain([Dim::product(&op.shape)]).collect();
        }
        parts.iter().flat_map(|part| part.reads().chain(&part.outputs)).flat_map(of_view).collect()
    }

    pub fn needs_long_positions(&self, kernel: &Kernel) -> bool {
        self.extents(kernel)
            .iter()
            .any(|extent| extent.eval(self.largest).is_some_and(|extent| extent > SHORT_POSITIONS))
    }

    pub fn size(&self, dim: &Dim) -> usize {
        dim.eval(self.sizes).unwrap_or(1).max(0) as usize
    }

    fn constant(&self, view: &View) -> Option<ValueId> {
        let fixed = view.shape.iter().chain(&view.strides).chain([&view.offset]).all(|dim| dim.as_const().is_some());
        match self.buffers[view.buffer.0].home {
            Home::Constant(value) if fixed && Format::of_operand(view.dtype).is_some() => Some(value),
            _ => None,
        }
    }

    /// The format of the kernel's operands, and whether tensor cores multiply them.
    pub fn arithmetic(&self, kernel: &Kernel) -> Option<(Format, bool)> {
        if matches!(kernel.math, DType::I8 | fp8::E4M3) && kernel.inputs[0].logical == DType::F32 {
            return Some((Format::of_operand(kernel.inputs[0].dtype)?, true));
        }
        Some(match Format::of(kernel.math)? {
            Format::F32 if self.tf32 => (Format::Tf32, true),
            Format::F16 => (Format::F16, self.arch.has_fp16_mma()),
            Format::Bf16 => (Format::Bf16, self.arch.has_tf32()),
            format => (format, false),
        })
    }
}

/// A family with its configuration.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Tactic {
    /// The interpreter, on the host.
    Host,
    /// The executor runs it: a plugin, the binding of sizes, or an `If` or a `Loop`, whose graphs have plans of their own.
    Instruction,
    BitCast,
    /// The one kernel of an op such as top-k, NMS or LSTM. Engines and timing caches store it under this name.
    #[serde(rename = "Dense")]
    Dedicated,
    Direct,
    CublasLt,
    Map(map::Config),
    Window(window::Config),
    Rows(rows::Config),
    SplitRows(split_rows::Config),
    Separable(separable::Config),
    Skinny(skinny::Config),
    Stem(stem::Config),
    Tiled(tiled::Config),
    Wgmma(wgmma::Config),
    /// The same kernel with mma.sync in the place of wgmma.
    Tma(wgmma::Config),
    Attention(attention::Config),
    /// Attention in a chain with the product that makes its heads.
    Projected(attention::ProjectedConfig),
}

impl Tactic {
    pub fn uses_tensor_cores(&self, kernel: &Kernel, setting: &Setting) -> bool {
        let product = matches!(
            self,
            Self::CublasLt
                | Self::Separable(_)
                | Self::Skinny(_)
                | Self::Stem(_)
                | Self::Tiled(_)
                | Self::Wgmma(_)
                | Self::Tma(_)
                | Self::Attention(_)
                | Self::Projected(_)
        );
        product && setting.arithmetic(kernel).is_some_and(|(_, tensor_cores)| tensor_cores)
    }
}

/// The ways to run the setting's chain as one launch. There may be none.
fn chain_candidates(chain: &Chain, setting: &Setting) -> Vec<Tactic> {
    let Chain { parts: [first, second], keeps_input, whole } = chain;
    if let Op::Attention(_) = second.op {
        return Projected::of(chain, setting).map_or(Vec::new(), |own| wrap(own.candidates(), Tactic::Projected));
    }
    match (Product::of(first, setting), Product::of(second, setting)) {
        _ if rows::can_chain(first, second) => wrap(rows::candidates(whole, setting), Tactic::Rows),
        (_, Some(second)) if window::applies(first, setting) && !keeps_input => {
            wrap(separable::candidates(first, &second), Tactic::Separable)
        }
        (Some(first), Some(second)) if wgmma::can_chain(&first, &second) => {
            wrap(wgmma::candidates(&first, Follower::Second(&second)), Tactic::Wgmma)
        }
        (Some(first), Some(second)) if tiled::can_chain(&first, &second) => {
            wrap(tiled::candidates(&first, Partner::Second(&second)), Tactic::Tiled)
        }
        (_, Some(second)) if tiled::takes_prologue(first, &second) && !keeps_input => {
            wrap(tiled::candidates(&second, Partner::Prologue(first)), Tactic::Tiled)
        }
        (Some(first), None) => match Norm::after(&first, second) {
            Some(norm) if setting.arch.has_wgmma() => {
                wrap(wgmma::candidates(&first, Follower::Norm(&norm)), Tactic::Wgmma)
            }
            Some(norm) => wrap(tiled::candidates(&first, Partner::Norm(&norm)), Tactic::Tiled),
            None if !keeps_input => wrap(stem::candidates(&first, Some(second)), Tactic::Stem),
            None => Vec::new(),
        },
        _ => Vec::new(),
    }
}

pub fn can_run(chain: &Chain, setting: &Setting) -> bool {
    let [first, second] = &chain.parts;
    let setting = setting.with_chain(Some(chain));
    // A wgmma chain always has candidates, and they take long to list.
    let products = Product::of(first, &setting).zip(Product::of(second, &setting));
    products.is_some_and(|(first, second)| wgmma::can_chain(&first, &second))
        || !chain_candidates(chain, &setting).is_empty()
}

/// The clocks of a product and of the product, norm or attention after it, apart and as a chain, by the cost model.
fn product_clocks(chain: &Chain, setting: &Setting) -> Option<(f64, f64)> {
    /// What one SM moves for a norm of its own.
    const NORM_BYTES_PER_CLOCK: f64 = 28.0;
    let estimate = |product: &Product, follower: Follower, partner: Partner| match setting.arch.has_wgmma() {
        true => wgmma::estimate(product, follower),
        false => Some(tiled::estimate(product, partner)? + LAUNCH_CLOCKS),
    };
    let [first, second] = &chain.parts;
    let chained = setting.with_chain(Some(chain));
    let apart = setting.with_chain(None);
    let alone = |kernel| estimate(&Product::of(kernel, &apart)?, Follower::Nothing, Partner::Nothing);
    let product = Product::of(first, &chained)?;
    if let Some(projected) = Projected::of(chain, &chained) {
        return Some((alone(first)? + LAUNCH_CLOCKS + projected.attention_estimate()?, projected.estimate()?));
    }
    if let Some(norm) = Norm::after(&product, second) {
        let moving = setting.size(&second.bytes()) as f64 / NORM_BYTES_PER_CLOCK / setting.arch.multiprocessors as f64;
        let together = estimate(&product, Follower::Norm(&norm), Partner::Norm(&norm))?;
        return Some((alone(first)? + NORM_LAUNCH_CLOCKS + moving, together));
    }
    let next = Product::of(second, &chained)?;
    let together = estimate(&product, Follower::Second(&next), Partner::Second(&next))?;
    Some((alone(first)? + alone(second)?, together))
}

/// Whether the setting's chain is so sure to lose to its parts that one candidate is enough to show it.
pub fn is_hopeless_chain(setting: &Setting) -> bool {
    const CLEAR_LOSS: f64 = 1.15;
    let clocks = setting.chain.and_then(|chain| product_clocks(chain, setting));
    clocks.is_some_and(|(apart, together)| together > CLEAR_LOSS * apart)
}

/// The clocks that a chain saves, by the cost models, if it is likely to save any.
pub fn estimated_saving(chain: &Chain, setting: &Setting) -> Option<f64> {
    /// The models of products are rough, so a chain must be under this share of its parts.
    const CLEAR_WIN: f64 = 0.95;
    let [first, second] = &chain.parts;
    let chained = setting.with_chain(Some(chain));
    match (chain_candidates(chain, &chained).first()?, Product::of(second, &chained)) {
        // Only timing shows whether a prologue gains: no model of a map goes with those of products.
        (Tactic::Wgmma(_) | Tactic::Tiled(_) | Tactic::Projected(_), _) => {
            let (apart, together) = product_clocks(chain, setting)?;
            Some(CLEAR_WIN * apart - together).filter(|&saving| saving > 0.0)
        }
        (Tactic::Separable(_), second) => (separable::repeats(first, &second?)? <= 2).then_some(LAUNCH_CLOCKS),
        (Tactic::Rows(_), _) if split_rows::is_likely_faster(second, setting) => None,
        _ => Some(LAUNCH_CLOCKS),
    }
}

fn wrap<T>(configs: Vec<T>, tactic: fn(T) -> Tactic) -> Vec<Tactic> {
    configs.into_iter().map(tactic).collect()
}

/// The temporary memory that a kernel takes as its last output.
pub struct Scratch {
    pub bytes: Dim,
    /// Whether the kernel has tactics that do without.
    pub is_optional: bool,
}

pub fn scratch(kernel: &Kernel, arch: Arch) -> Option<Scratch> {
    let needed = dedicated::scratch_bytes(kernel)
        .or_else(|| routes::Routes::of(kernel)?.scratch_bytes())
        .map(|bytes| Scratch { bytes, is_optional: false });
    let optional = || {
        split_rows::scratch_bytes(kernel)
            .or_else(|| tiled::scratch_bytes(kernel, arch))
            .or_else(|| attention::scratch_bytes(kernel, arch))
    };
    needed.or_else(|| optional().map(|bytes| Scratch { bytes, is_optional: true }))
}

/// Never empty.
pub fn candidates(kernel: &Kernel, setting: &Setting) -> Vec<Tactic> {
    if let Some(chain) = setting.chain {
        return chain_candidates(chain, setting);
    }
    let found = match &kernel.op {
        Op::Map { .. } | Op::Append(_) => wrap(map::candidates(kernel, setting), Tactic::Map),
        Op::BlockMatMul(_) | Op::RoutedMatMul(_) => wrap(skinny::candidates(kernel, setting), Tactic::Skinny),
        Op::Reduce { .. } | Op::Softmax { .. } | Op::Normalize { .. } => {
            let within_blocks = wrap(rows::candidates(kernel, setting), Tactic::Rows);
            let split = wrap(split_rows::candidates(kernel, setting), Tactic::SplitRows);
            match split_rows::is_likely_faster(kernel, setting) {
                true => split.into_iter().chain(within_blocks.into_iter().take(1)).collect(),
                false => within_blocks.into_iter().chain(split.into_iter().take(3)).collect(),
            }
        }
        Op::GroupNormalize { .. } => wrap(split_rows::candidates(kernel, setting), Tactic::SplitRows),
        Op::Attention { .. } => wrap(attention::candidates(kernel, setting), Tactic::Attention),
        op if tk_engine::plan::is_instruction(op) => vec![Tactic::Instruction],
        Op::BitCast { .. } => vec![Tactic::BitCast],
        op if dedicated::handles(op) => emit(kernel, &Tactic::Dedicated, setting, setting.general_source())
            .iter()
            .map(|_| Tactic::Dedicated)
            .collect(),
        _ if window::applies(kernel, setting) => wrap(window::candidates(kernel, setting), Tactic::Window),
        _ => Product::of(kernel, setting).map_or(Vec::new(), |product| {
            let mut skinny = wrap(skinny::candidates(kernel, setting), Tactic::Skinny);
            if !skinny.is_empty() && skinny::is_sure_to_win(kernel, setting) && !setting.cublas {
                return skinny;
            }
            skinny.truncate(3);
            let with_tma = wgmma::candidates(&product, Follower::Nothing);
            let mut tiled = wrap(tiled::candidates(&product, Partner::Nothing), Tactic::Tiled);
            let mut fast = Vec::new();
            if setting.arch.has_wgmma() {
                fast = wrap(with_tma, Tactic::Wgmma);
            } else {
                // No such card has been measured, so the two families take turns.
                for (rank, config) in with_tma.into_iter().enumerate() {
                    tiled.insert((2 * rank + 1).min(tiled.len()), Tactic::Tma(config));
                }
            }
            fast.splice(0..0, wrap(stem::candidates(&product, None), Tactic::Stem));
            // The general family gets an early place: it wins on small layers, and checks the others.
            let early = if fast.is_empty() { tiled.len() } else { tiled.len().min(1) };
            let place = fast.len().min(6);
            fast.splice(place..place, tiled[..early].iter().cloned());
            fast.extend_from_slice(&tiled[early..]);
            let place = fast.len().min(usize::from(setting.size(&product.rows) > SKINNY_FIRST_ROWS));
            fast.splice(place..place, skinny);
            if setting.cublas && library::emit(&product).is_some() {
                fast.insert(1.min(fast.len()), Tactic::CublasLt);
            }
            fast
        }),
    };
    let multiplies = matches!(kernel.op, Op::Conv { .. } | Op::ConvTranspose { .. } | Op::MatMul);
    // A thread of the direct family has one result.
    let is_direct = || multiplies && !Tail::of(kernel).swaps_neighbours();
    if found.is_empty() { vec![if is_direct() { Tactic::Direct } else { Tactic::Host }] } else { found }
}

/// `None` for a tactic that launches nothing itself, or is not among the kernel's candidates.
pub fn emit(kernel: &Kernel, tactic: &Tactic, setting: &Setting, source: Source) -> Option<Launch> {
    let long = setting.needs_long_positions(kernel);
    let mut launch = emit_family(kernel, tactic, setting, source.with_long_positions(long))?;
    launch.extents = setting.extents(kernel);
    launch.extents.retain(|extent| !long && extent.bounds().1 > SHORT_POSITIONS);
    launch.extents.sort();
    launch.extents.dedup();
    Some(launch)
}

fn emit_family(kernel: &Kernel, tactic: &Tactic, setting: &Setting, source: Source) -> Option<Launch> {
    let (first, second) = setting.chain.map_or((kernel, None), |chain| (&chain.parts[0], Some(&chain.parts[1])));
    match tactic {
        Tactic::Host | Tactic::Instruction => None,
        Tactic::BitCast => map::emit_bit_cast(kernel, setting, source),
        Tactic::Dedicated => dedicated::emit(kernel, setting, source),
        Tactic::Direct => direct::emit(kernel, source),
        Tactic::Map(config) => map::emit(kernel, config, source),
        Tactic::Window(config) => window::emit(kernel, config, setting, source),
        Tactic::Rows(config) => rows::emit(kernel, config, setting, source),
        Tactic::SplitRows(config) => split_rows::emit(kernel, config, source),
        Tactic::Skinny(config) => skinny::emit(kernel, config, setting, source),
        Tactic::Tiled(config) => {
            match (Product::of(first, setting), second.and_then(|own| Product::of(own, setting))) {
                (Some(first), Some(second)) => tiled::emit(&first, Partner::Second(&second), config, source),
                (None, Some(second)) => tiled::emit(&second, Partner::Prologue(first), config, source),
                (first, None) => {
                    let first = first?;
                    let norm = second.and_then(|second| Norm::after(&first, second));
                    tiled::emit(&first, norm.as_ref().map_or(Partner::Nothing, Partner::Norm), config, source)
                }
            }
        }
        Tactic::Separable(config) => separable::emit(first, &Product::of(second?, setting)?, config, source),
        Tactic::Stem(config) => stem::emit(&Product::of(first, setting)?, second, config, source),
        Tactic::Wgmma(config) | Tactic::Tma(config) => {
            let first = Product::of(first, setting)?;
            let emit = |follower: Follower| wgmma::emit(&first, follower, config, source);
            match second.map(|second| (second, Product::of(second, setting))) {
                None => emit(Follower::Nothing),
                Some((_, Some(second))) => emit(Follower::Second(&second)),
                Some((kernel, None)) => emit(Follower::Norm(&Norm::after(&first, kernel)?)),
            }
        }
        Tactic::CublasLt => library::emit(&Product::of(kernel, setting)?),
        Tactic::Attention(config) => attention::emit(kernel, config, setting, source),
        Tactic::Projected(config) => Some(Projected::of(setting.chain?, setting)?.emit(config, source)),
    }
}

/// Sorts by estimate, lowest first.
fn ranked<T>(mut estimates: Vec<(f64, T)>) -> Vec<T> {
    estimates.sort_by(|a, b| a.0.total_cmp(&b.0));
    estimates.into_iter().map(|(_, config)| config).collect()
}

impl std::fmt::Display for Tactic {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let text = serde_json::to_string(self).map_err(|_| std::fmt::Error)?;
        let words = text
            .replace(",\"next\":null", "")
            .replace(":{", " ")
            .replace(',', " ")
            .replace(':', "=")
            .replace(['{', '}', '"'], "");
        let shown =
            words.split(' ').filter(|word| !word.ends_with("=false")).map(|word| word.trim_end_matches("=true"));
        f.write_str(&shown.collect::<Vec<_>>().join(" "))
    }
}
