//! Compiles the chosen kernels, and replaces the guesses that spill registers, which no cost model foresees.
//! A choice that was timed stays, since its time includes its spills.

use std::collections::BTreeMap;

use tk_engine::{Observer, Result, Severity, TimingCache};

use super::contest::Contest;
use crate::arch::Arch;
use crate::compiler::{self, Images};
use crate::launch::Launch;
use crate::nvrtc::Compiled;
use crate::plan::{Lowered, ProfilePlan};
use crate::{families, service};

/// The ranks of the candidates that a layer tries in turn. If all of them spill, it goes back to its best guess.
const RANKS_TRIED: [usize; 6] = [1, 2, 3, 4, 5, 0];

struct Kernels<'a> {
    arch: Arch,
    /// By [`compiler::key`].
    compiled: BTreeMap<String, Compiled>,
    timings: &'a TimingCache,
    observer: &'a dyn Observer,
}

impl Kernels<'_> {
    /// Compiles what the plans still lack, and drops what they no longer use.
    fn update(&mut self, profiles: &[(Lowered, ProfilePlan)]) -> Result<()> {
        let mut sources = vec![service::SOURCE.to_string()];
        for (lowered, plan) in profiles {
            sources.extend(lowered.sources(plan)?);
        }
        let sources: BTreeMap<String, &str> = sources.iter().map(|source| (compiler::key(source), &**source)).collect();
        self.compiled.retain(|key, _| sources.contains_key(key));
        let missing = sources.iter().filter(|(key, _)| !self.compiled.contains_key(*key)).map(|(_, &source)| source);
        let compiled = compiler::compile_with_remarks(self.arch, missing, "Compiling kernels", self.observer)?;
        self.compiled.extend(compiled);
        Ok(())
    }

    fn spills(&self, launch: &Launch) -> bool {
        let mut sources = launch.stages().into_iter().filter_map(Launch::own_source);
        sources.any(|source| self.compiled[&compiler::key(source)].spills())
    }

    /// Gives the candidate of this rank to each untimed layer that spills, and tells whether any got one.
    fn replace_guesses(&self, lowered: &Lowered, plan: &mut ProfilePlan, rank: usize) -> Result<bool> {
        let mut is_changed = false;
        for (point, launches) in lowered.emit(plan)?.launches.iter().enumerate() {
            let spilling = (0..launches.len()).filter(|&at| launches[at].as_ref().is_some_and(|own| self.spills(own)));
            for position in spilling {
                let kernel = &lowered.program.kernels[position];
                let setting = lowered.setting(point).with_chain(lowered.chain(position));
                if self.timings.contains_key(&Contest::new(kernel, setting).key) {
                    continue;
                }
                let tactic = &mut plan.tactics[point][position];
                let mut candidates = families::candidates(kernel, &setting);
                let next = candidates.swap_remove(if rank < candidates.len() { rank } else { 0 });
                if next != *tactic {
                    let message = format!("{}: {tactic} spills registers, and gives way to {next}", kernel.name);
                    self.observer.log(Severity::Verbose, &message);
                    *tactic = next;
                    is_changed = true;
                }
            }
        }
        for ((_, inner), plan) in lowered.nested.iter().zip(&mut plan.nested) {
            is_changed |= self.replace_guesses(inner, plan, rank)?;
        }
        Ok(is_changed)
    }
}

/// Each profile has adopted its plan.
pub fn compile_without_spills(
    arch: Arch,
    profiles: &mut [(Lowered, ProfilePlan)],
    timings: &TimingCache,
    observer: &dyn Observer,
) -> Result<Images> {
    let mut kernels = Kernels { arch, compiled: BTreeMap::new(), timings, observer };
    kernels.update(profiles)?;
    for rank in RANKS_TRIED {
        if !kernels.compiled.values().any(Compiled::spills) {
            break;
        }
        let mut is_changed = false;
        for (lowered, plan) in profiles.iter_mut() {
            is_changed |= kernels.replace_guesses(lowered, plan, rank)?;
        }
        if !is_changed {
            break;
        }
        kernels.update(profiles)?;
    }
    Ok(kernels.compiled.into_iter().map(|(key, compiled)| (key, compiled.image)).collect())
}
