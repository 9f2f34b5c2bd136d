use super::*;
use crate::CudaVersion;
use crate::codegen::Tail;
use crate::nvrtc::{Nvrtc, OLDEST_FOR_8_BITS};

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
    compiles(&targets, &["network", "attention masked", "conv uint8 fp16", "4 bits in blocks of 32"]);
    compiles(&targets, &["experts of 32 odd rows", "experts in FP8"]);
    compiles(&targets[..2], &["conv separable", "conv uint8 bottleneck", "conv bottlenecks", "conv prologues"]);
    compiles(&[targets[1], targets[3], targets[5]], &["fp8 convolutions"]);
    compiles(&[("sm_100", FP16, 3), ("sm_120", FP16, 3)], &["conv 3x3 residual", "conv 1x1 deep", "conv uint8 fp16"]);
    compiles(&[("sm_90", TF32, 1), ("sm_90", BF16, 1), ("sm_80", TF32, 1)], &["conv 3x3 residual", "attention masked"]);
}

/// What a source turns on or off in its template, as pairs of the template and a setting.
fn switches(source: &str) -> Vec<(String, String)> {
    let template = source.lines().rfind(|line| line.starts_with("#include")).unwrap();
    let constants = source.lines().filter_map(|line| line.strip_prefix("constexpr int ")?.strip_suffix(';'));
    let is_switch = |setting: &&str| setting.ends_with(" = 0") || setting.ends_with(" = 1") || setting.contains("KIND");
    let settings = constants.flat_map(|list| list.split(", ")).filter(is_switch);
    let definitions = source.lines().filter(|line| line.starts_with("#define "));
    // The two types are one setting: INT8 and FP8 operands are both bytes, and differ in the type of their sum.
    let is_type = |line: &&str| line.starts_with("using Operand ") || line.starts_with("using Sum ");
    let types: String = source.lines().filter(is_type).collect();
    settings.chain(definitions).chain([types.as_str()]).map(|setting| (template.into(), setting.into())).collect()
}

/// Few of the cases' sources that between them have every setting of every switch.
fn sources_with_every_switch(cases: &[Case], targets: &[(Arch, Mode, usize)]) -> Vec<String> {
    let mut sources = Vec::new();
    for trial in trials(cases, targets, "").unwrap() {
        let mut lowered = lower(trial.case, trial.mode, trial.arch).unwrap();
        lowered.adopt(&trial.choices).unwrap();
        sources.extend(lowered.sources(&trial.choices).unwrap().into_iter().map(|source| (switches(&source), source)));
    }
    let mut chosen = vec![service::SOURCE.to_string()];
    while let Some((covered, source)) = sources.iter().max_by_key(|(switches, _)| switches.len()).cloned() {
        chosen.push(source);
        sources.iter_mut().for_each(|(switches, _)| switches.retain(|switch| !covered.contains(switch)));
        sources.retain(|(switches, _)| !switches.is_empty());
    }
    chosen
}

/// scripts/test runs this with each NVRTC that we support, so it compiles far less than the tests above.
#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_every_switch_of_every_family() {
    let (version, _) = crate::nvrtc_version(None).unwrap();
    let has_hopper = Nvrtc::for_target(Arch::parse("sm_90").unwrap()).is_ok();
    assert_eq!(has_hopper, version >= CudaVersion::new(12, 1));
    let cases = cases::all().unwrap();
    let newest = Arch::parse(if has_hopper { "sm_90" } else { "sm_80" }).unwrap();
    let oldest = Arch::parse(if version.major == 12 { "sm_50" } else { "sm_75" }).unwrap();

    let mut for_newest = sources_with_every_switch(&cases, &[(newest, FP16, 2), (newest, TF32, 1), (newest, FP32, 1)]);
    if has_hopper && version < OLDEST_FOR_8_BITS {
        let needs_int8_wgmma = |source: &mut String| source.contains(".u8.s8");
        let refused: Vec<String> = for_newest.extract_if(.., needs_int8_wgmma).collect();
        let refusal = compile_all(newest, &refused).unwrap_err().to_string();
        assert!(refusal.contains("INT8 on this GPU needs NVRTC 12.4"), "{refusal}");
        for_newest.retain(|source| !source.contains("using Operand = u8;\nusing Sum = float;"));
    }
    compile_all(newest, &for_newest).unwrap();
    let networks: Vec<Case> = cases.into_iter().filter(|case| case.name.contains("network")).collect();
    compile_all(oldest, &sources_with_every_switch(&networks, &[(oldest, FP16, 1)])).unwrap();
}

fn compile_all(arch: Arch, sources: &[String]) -> Result<()> {
    println!("{} sources for {}", sources.len(), arch.name());
    let warnings = Warnings(Default::default());
    compiler::compile(arch, sources.iter().map(String::as_str), "", &warnings)?;
    assert_eq!(warnings.0.into_inner().unwrap(), Vec::<String>::new());
    Ok(())
}

#[test]
fn no_template_has_a_pragma_right_after_if_constexpr() {
    for (name, text) in compiler::TEMPLATES {
        for statement in text.split("if constexpr ").skip(1).filter(|rest| rest.starts_with('(')) {
            let mut depth = 0;
            let ends_condition = |letter| {
                depth += i32::from(letter == '(') - i32::from(letter == ')');
                depth == 0
            };
            let (condition, body) = statement.split_once(ends_condition).unwrap();
            assert!(!body.trim_start().starts_with("UNROLL"), "{name} needs braces after `if constexpr {condition})`");
        }
    }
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
                    .filter(|tactic| !matches!(tactic, Tactic::Host | Tactic::Instruction))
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
    let outcome = selftest(0, "", 0, false, &mut |line| println!("{line}")).unwrap();
    assert_eq!(outcome.failures, 0);
}

#[test]
fn fp8_weights_and_quantized_experts_stay_packed() {
    let cases = cases::all().unwrap();
    for (name, products) in [("FP8 weights in blocks", 3), ("experts in FP8", 2), ("experts in 4 bits", 2)] {
        let case = cases.iter().find(|case| case.name == format!("decoding {name}")).unwrap();
        for mode in [FP16, BF16, TF32] {
            let lowered = lower(case, mode, Arch::parse("sm_90").unwrap()).unwrap();
            let packed = lowered.program.kernels.iter().filter(|kernel| kernel.op.blocks().is_some());
            assert_eq!(packed.count(), products, "{name} in {}", mode.name);
        }
    }
}

#[test]
fn each_kind_of_chain_is_tried() {
    let cases = cases::all().unwrap();
    let targets = [(Arch::parse("sm_90").unwrap(), FP16, 2)];
    let kinds = [
        ("sm_90", "bottlenecks", "Wgmma"),
        ("sm_90", "uint8 bottleneck", "Wgmma"),
        ("sm_90", "pooled", "Stem"),
        ("sm_90", "separable", "Separable"),
        ("sm_90", "prologues", "Tiled"),
        ("sm_80", "bottlenecks", "Tiled"),
        ("sm_75", "uint8 bottleneck", "Tiled"),
    ];
    for (target, name, family) in kinds {
        let trial = &trials(&cases, &[(Arch::parse(target).unwrap(), FP16, 2)], name).unwrap()[0];
        let mut lowered = lower(trial.case, trial.mode, trial.arch).unwrap();
        lowered.adopt(&trial.choices).unwrap();
        let mut chained = trial.choices.tactics[0].iter().enumerate().filter(|(at, _)| lowered.chain(*at).is_some());
        assert!(chained.any(|(_, tactic)| tactic.to_string().starts_with(family)), "{name}");
    }
    let norms = trials(&cases, &[(targets[0].0, FP32, 1)], "residuals and norms").unwrap();
    assert_eq!(norms[0].choices.chains.len(), 2);
    let reductions = trials(&cases, &[(targets[0].0, FP32, 1)], "reductions of maps").unwrap();
    // The fourth map is an output too, and its rows are too long to be held in registers.
    assert_eq!(reductions[0].choices.chains.len(), 3);
}

#[test]
fn a_norm_is_tried_inside_each_family_of_products() {
    let cases = cases::all().unwrap();
    let kinds = [("sm_90", "wide", "Wgmma"), ("sm_90", "of many rows", "Wgmma"), ("sm_80", "narrow", "Tiled")];
    for (target, rows, family) in kinds {
        let name = format!("products and norms {rows}");
        let ends_with_norm = |trial: &Trial| {
            let mut lowered = lower(trial.case, trial.mode, trial.arch).unwrap();
            lowered.adopt(&trial.choices).unwrap();
            let is_norm = |chain: &crate::families::Chain| matches!(chain.parts[1].op, tk_ir::Op::Normalize { .. });
            let mut tactics = trial.choices.tactics[0].iter().enumerate();
            tactics.any(|(at, tactic)| lowered.chain(at).is_some_and(is_norm) && tactic.to_string().starts_with(family))
        };
        let trials = trials(&cases, &[(Arch::parse(target).unwrap(), FP16, 6)], &name).unwrap();
        assert!(trials.iter().any(ends_with_norm), "{name}");
    }
}

#[test]
fn the_rotary_cases_rotate_in_their_products() {
    let cases = cases::all().unwrap();
    let rotary: Vec<&Case> = cases.iter().filter(|case| case.name.contains("rotary positions")).collect();
    assert_eq!(rotary.len(), 2);
    let rotates = |kernel: &tk_passes::Kernel| kernel.op == tk_ir::Op::MatMul && Tail::of(kernel).swaps_neighbours();
    for case in rotary {
        for mode in [FP16, BF16, TF32] {
            let lowered = lower(case, mode, Arch::parse("sm_90").unwrap()).unwrap();
            assert!(lowered.program.kernels.iter().any(rotates), "{} in {}", case.name, mode.name);
        }
    }
}

#[test]
fn deep_products_of_two_activations_run_on_wgmma() {
    let cases = cases::all().unwrap();
    let trials = trials(&cases, &[(Arch::parse("sm_90").unwrap(), FP16, 1)], "product of activations").unwrap();
    assert_eq!(trials[0].choices.tactics[0].iter().filter(|tactic| matches!(tactic, Tactic::Wgmma(_))).count(), 3);
}

#[test]
fn the_workspace_limit_rules_out_tactics_or_names_the_layer() {
    let cases = cases::all().unwrap();
    let limited = |name: &str, workspace_limit| {
        let case = cases.iter().find(|case| case.name == name).unwrap();
        let mut options = Options::untuned(Precision::FP16, Vec::new());
        options.workspace_limit = workspace_limit;
        Lowered::new(&case.graph, &options, &profile_of(case), Arch::parse("sm_80").unwrap()).unwrap()
    };
    let splits_k = |lowered: &Lowered| {
        let kernels = lowered.program.kernels.iter();
        let mut tactics = kernels.flat_map(|kernel| families::candidates(kernel, &lowered.setting(0)));
        tactics.any(|tactic| matches!(tactic, Tactic::Tiled(_)) && !tactic.to_string().ends_with("split=1"))
    };
    assert!(splits_k(&limited("product of long rows", None)));
    let without_scratch = limited("product of long rows", Some(1));
    assert!(!splits_k(&without_scratch));
    assert!(without_scratch.over_workspace.is_empty());

    let needs = limited("selection", Some(1)).over_workspace;
    let most = needs.iter().map(|(_, bytes)| *bytes).max().unwrap();
    assert!(!limited("selection", Some(most - 1)).over_workspace.is_empty());
    assert!(limited("selection", Some(most)).over_workspace.is_empty());
}
