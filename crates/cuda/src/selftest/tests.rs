use super::*;

fn compiles(targets: &[(&str, Mode, usize)], filters: &[&str]) {
    let cases = cases::all().unwrap();
    let targets: Vec<_> = targets.iter().map(|&(name, mode, most)| (Arch::parse(name).unwrap(), mode, most)).collect();
    for filter in filters {
        let trials = trials(&cases, &targets, filter).unwrap();
        assert!(!trials.is_empty(), "{filter}");
        let failures: Vec<String> = trials
            .par_iter()
            .filter_map(|trial| trial.build().err().map(|error| format!("{}: {error}", trial.name)))
            .collect();
        assert!(failures.is_empty(), "{}", failures.join("\n"));
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_every_case_for_hopper() {
    compiles(&[("sm_90", FP16, 2), ("sm_90", FP32, 1)], &[""]);
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_every_family_for_every_target() {
    let targets = ["sm_75", "sm_80", "sm_86", "sm_89", "sm_100", "sm_120", "compute_80"].map(|name| (name, FP16, 1));
    compiles(&targets, &["network", "attention masked", "conv uint8 fp16"]);
    compiles(&targets[..2], &["conv separable", "conv uint8 bottleneck"]);
    compiles(&[("sm_90", TF32, 1), ("sm_90", BF16, 1), ("sm_80", TF32, 1)], &["conv 3x3 residual", "attention masked"]);
}

#[test]
fn candidates_respect_each_target_s_shared_memory() {
    let cases = cases::all().unwrap();
    for (name, mode) in [("sm_50", FP32), ("sm_75", FP16), ("sm_86", TF32), ("sm_90", FP16), ("sm_120", FP16)] {
        let arch = Arch::parse(name).unwrap();
        for case in &cases {
            let lowered = lower(case, mode, arch).unwrap();
            for kernel in &lowered.program.kernels {
                for tactic in families::candidates(kernel, &lowered.setting(0))
                    .iter()
                    .step_by(7)
                    .filter(|tactic| !matches!(tactic, Tactic::Host | Tactic::Nested))
                {
                    let launch =
                        families::emit(kernel, tactic, &lowered.setting(0), lowered.setting(0).general_source())
                            .unwrap();
                    assert!(launch.shared_bytes <= arch.shared_per_block(), "{} on {name}: {tactic}", case.name);
                }
            }
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_agrees_with_the_interpreter() {
    let outcome = selftest(0, "", 0, &mut |line| println!("{line}")).unwrap();
    assert_eq!(outcome.failures, 0);
}

#[test]
fn each_kind_of_chain_is_tried() {
    let cases = cases::all().unwrap();
    let targets = [(Arch::parse("sm_90").unwrap(), FP16, 2)];
    let kinds =
        [("bottlenecks", "Wgmma"), ("uint8 bottleneck", "Wgmma"), ("pooled", "Stem"), ("separable", "Separable")];
    for (name, family) in kinds {
        let trial = &trials(&cases, &targets, name).unwrap()[0];
        let mut lowered = lower(trial.case, trial.mode, trial.arch).unwrap();
        lowered.adopt(&trial.choices).unwrap();
        let mut chained = trial.choices.tactics[0].iter().enumerate().filter(|(at, _)| lowered.chain(*at).is_some());
        assert!(chained.any(|(_, tactic)| tactic.to_string().starts_with(family)), "{name}");
    }
    let norms = trials(&cases, &[(targets[0].0, FP32, 1)], "residuals and norms").unwrap();
    assert_eq!(norms[0].choices.chains.len(), 2);
}
