//! The candidates for one kernel, and its entry in the timing cache.

use tk_engine::{Result, TimingCache, Winner};
use tk_ir::{Expr, Literal, Scalar};
use tk_passes::{Home, Kernel, View};

use crate::codegen::is_fraction;
use crate::families::{self, Setting, Tactic};
use crate::launch::Launch;

/// A kernel that moves less takes as long as a launch, whatever its tactic.
const FEWEST_TIMED_BYTES: usize = 16 << 10;

/// The choice of a tactic. Kernels that differ only in where their tensors lie share one.
pub struct Contest<'a> {
    /// In the timing cache.
    pub key: String,
    pub kernel: &'a Kernel,
    pub setting: Setting<'a>,
    /// Best guess first. After timing, only the winner is left, and behind it any runners-up. A chain may have none at
    /// some sizes.
    pub candidates: Vec<Tactic>,
    /// The winner's time, if it was ever measured.
    pub microseconds: Option<f32>,
    pub needs_timing: bool,
    /// How many of the program's layers share it.
    pub layers: usize,
}

/// Everything that a kernel's speed and its candidates depend on. Stored timing caches hold hashes of this text.
fn signature(kernel: &Kernel, setting: &Setting) -> String {
    let describe = |view: &View| {
        let constant = matches!(setting.buffers[view.buffer.0].home, Home::Constant(_));
        let alignment = (0..4).rev().find(|power| view.offset.proves_multiple(1 << power));
        let shape: Vec<usize> = view.shape.iter().map(|size| setting.size(size)).collect();
        format!(
            "{} {} {constant} {alignment:?} {shape:?} {:?} {:?}",
            view.dtype, view.logical, view.shape, view.strides
        )
    };
    let views: Vec<String> = kernel.reads().chain(&kernel.outputs).map(describe).collect();
    let any_scale = |step: &Scalar| match step {
        Scalar::Const(literal) if is_fraction(literal.to_f64()) => Scalar::Const(Literal::float(literal.dtype, 0.1)),
        step => step.clone(),
    };
    let epilogue =
        kernel.epilogue.as_ref().map(|epilogue| Expr { steps: epilogue.expr.steps.iter().map(any_scale).collect() });
    format!(
        "{:?} {:?} {epilogue:?} {views:?} {}",
        kernel.op,
        setting.arithmetic(kernel),
        setting.needs_long_positions(kernel)
    )
}

impl<'a> Contest<'a> {
    pub fn new(kernel: &'a Kernel, setting: Setting<'a>) -> Self {
        let parts = setting.chain.iter().flat_map(|chain| &chain.parts);
        let text: String = [kernel].into_iter().chain(parts).map(|kernel| signature(kernel, &setting)).collect();
        let library = if setting.cublas { "+cublas" } else { "" };
        let key = format!(
            "{}x{}{library}/{}",
            setting.arch.name(),
            setting.arch.multiprocessors,
            &blake3::hash(text.as_bytes()).to_hex()[..24]
        );
        Self { key, kernel, setting, candidates: Vec::new(), microseconds: None, needs_timing: false, layers: 0 }
    }

    /// Keeps the cached choice, or else the `most` best guesses. A chain and its parts are timed even with one candidate.
    pub fn enumerate(&mut self, timings: &TimingCache, most: usize, is_in_chain: bool) -> Result<()> {
        self.candidates = families::candidates(self.kernel, &self.setting);
        let cached = match timings.get(&self.key).map(|entry| Winner::read(entry)) {
            Some(winner) => winner.find(&self.kernel.name, &self.candidates)?.zip(winner.microseconds),
            None => None,
        };
        let worth_timing = self.setting.size(&self.kernel.flops()) > 0
            && self.setting.size(&self.kernel.bytes()) >= FEWEST_TIMED_BYTES;
        match cached {
            Some((candidate, time)) => self.settle(&[candidate], time),
            // Most chains lose to their parts, so they get a smaller share of the build.
            None if worth_timing => {
                let share = if self.setting.chain.is_some() { most.div_ceil(2) } else { most };
                self.candidates.truncate(if families::is_hopeless_chain(&self.setting) { 1 } else { share });
                self.needs_timing = most > 1 && self.candidates.len() > usize::from(!is_in_chain);
            }
            None => self.candidates.truncate(1),
        }
        Ok(())
    }

    pub fn launches(&self) -> Vec<Launch> {
        let launch = |tactic| families::emit(self.kernel, tactic, &self.setting, self.setting.general_source());
        self.candidates.iter().map(|tactic| launch(tactic).expect("a candidate can be emitted")).collect()
    }

    /// Roughly the clocks of all its layers, before any is timed.
    pub fn weight(&self) -> f64 {
        const LAUNCH_CLOCKS: usize = 3000;
        const BYTES_PER_CLOCK_AND_SM: usize = 12;
        let arch = self.setting.arch;
        let operand_bytes = self.setting.arithmetic(self.kernel).filter(|own| own.1).map(|(format, _)| format.size());
        let computing = self.setting.size(&self.kernel.flops()) / arch.typical_flops_per_clock(operand_bytes);
        let moving = self.setting.size(&self.kernel.bytes()) / BYTES_PER_CLOCK_AND_SM;
        self.layers as f64 * (LAUNCH_CLOCKS + computing.max(moving) / arch.multiprocessors) as f64
    }

    /// Keeps these candidates, of which the first is the winner.
    pub fn settle(&mut self, candidates: &[usize], microseconds: f32) {
        self.candidates = candidates.iter().map(|&candidate| self.candidates[candidate].clone()).collect();
        self.microseconds = Some(microseconds);
    }

    /// Makes this candidate the winner for good. The time stays, so that a build from the cache chooses the same chains.
    pub fn crown(&mut self, candidate: usize) {
        self.candidates = vec![self.candidates.swap_remove(candidate)];
    }

    pub fn cache_entry(&self) -> Option<(String, String)> {
        Some((self.key.clone(), Winner::timed(&self.candidates[0], self.microseconds?).to_string()))
    }
}
