//! Runs ONNX test folders through the interpreter, with no backend in between.
//!
//! Usage: `cases [--print] FOLDER...`. Each folder holds `model.onnx`, `test_data_set_N/{input,output}_K.pb`
//! and perhaps a `case.json` with `rtol`, `atol` or `rel_l2`. `deploy.prototxt` and
//! `weights.caffemodel` may stand for the model. `--print` shows the graphs instead.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use tk_import::{Network, Settings, read_tensor};
use tk_ir::{DType, Tensor};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn tensors(folder: &Path, role: &str) -> Result<Vec<(String, Tensor)>> {
    let paths = (0..).map(|position| folder.join(format!("{role}_{position}.pb"))).take_while(|path| path.exists());
    paths.map(|path| Ok(read_tensor(std::fs::read(path)?.into())?)).collect()
}

fn compare(got: &Tensor, want: &Tensor, settings: &serde_json::Value) -> Result<()> {
    let a = got.to_f64();
    let b = want.to_f64();
    let pairs = || a.iter().zip(&b);
    let rounding = match want.dtype() {
        DType::F16 => 2f64.powi(-8),
        DType::BF16 => 2f64.powi(-5),
        _ => 0.0,
    };
    let rtol = settings["rtol"].as_f64().unwrap_or(1e-3).max(rounding);
    let atol = settings["atol"].as_f64().unwrap_or(1e-6);
    let close = |(x, y): (&f64, &f64)| {
        x == y || (x.is_nan() && y.is_nan()) || (y.is_finite() && (x - y).abs() <= atol + rtol * y.abs())
    };
    let error = (pairs().map(|(x, y)| (x - y).powi(2)).sum::<f64>() / b.iter().map(|y| y * y).sum::<f64>()).sqrt();
    let agrees = match settings["rel_l2"].as_f64() {
        _ if (got.dtype(), got.shape()) != (want.dtype(), want.shape()) => false,
        _ if !want.dtype().is_float() => got == want,
        Some(most) => error <= most,
        None => pairs().all(close),
    };
    let first = pairs().enumerate().find(|(_, pair)| !close(*pair));
    if agrees {
        Ok(())
    } else {
        Err(format!("got {got:?}, want {want:?}; error {error:.1e}, first at {first:?}").into())
    }
}

fn run(case: &Path, print: bool) -> Result<()> {
    let path = case.join("model.onnx");
    let network = match std::fs::read(case.join("deploy.prototxt")) {
        Ok(deploy) => Network::from_caffe(&deploy, Some(std::fs::read(case.join("weights.caffemodel"))?.into()))?,
        Err(_) => Network::from_onnx(std::fs::read(&path)?.into(), Some(&path))?,
    };
    let graph = network.lower(&Settings::default())?;
    if print {
        println!("{graph}{:#?}", graph.checks());
        return Ok(());
    }
    let settings =
        std::fs::read(case.join("case.json")).map_or(Ok(Default::default()), |text| serde_json::from_slice(&text))?;
    for data in (0..).map(|number| case.join(format!("test_data_set_{number}"))).take_while(|path| path.exists()) {
        let given = tensors(&data, "input")?;
        let named = |name: &String| given.iter().find(|input| input.0 == *name).map(|input| input.1.clone());
        let inputs: Vec<Tensor> = graph.inputs().iter().filter_map(|port| named(&port.name)).collect();
        for (got, (name, want)) in tk_reference::run(&graph, &inputs)?.iter().zip(tensors(&data, "output")?) {
            compare(got, &want, &settings).map_err(|why| format!("WRONG {name}: {why}"))?;
        }
    }
    Ok(())
}

fn main() -> ExitCode {
    let (flags, cases): (Vec<PathBuf>, Vec<PathBuf>) =
        std::env::args_os().skip(1).map(PathBuf::from).partition(|path| path == Path::new("--print"));
    let mut passed = 0;
    for case in &cases {
        match run(case, !flags.is_empty()) {
            Ok(()) => passed += 1,
            Err(why) => println!("{}: {}", case.display(), why.to_string().replace('\n', "; ")),
        }
    }
    println!("{passed} of {} pass", cases.len());
    ExitCode::from(u8::from(passed < cases.len()))
}
