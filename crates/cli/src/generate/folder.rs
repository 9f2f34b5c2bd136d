//! A model's folder, as the hub or an exporter leaves it, and the engines that are kept for it.

use std::path::{Path, PathBuf};

use serde_json::Value;
use tensorkiln::{Device, Engine, Error, Result, SerializedEngine};
use tk_ir::ensure;

use crate::tensor_files::has_extension;
use crate::{Call, build};

/// The decoder that is taken where a folder has several.
const USUAL_DECODERS: [&str; 2] = ["decoder_model_merged.onnx", "model.onnx"];
/// The flags that change an engine.
const BUILD_FLAGS: [&str; 5] = ["fp16", "bf16", "noTF32", "weightBits", "builderOptimizationLevel"];

pub struct Folder {
    root: PathBuf,
    pub decoder: PathBuf,
}

fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = std::fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = entries.map_err(Error::file("read", folder))?;
    files.sort();
    Ok(files)
}

fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn find_decoder(root: &Path) -> Result<PathBuf> {
    let mut models = files_in(root)?;
    models.extend(files_in(&root.join("onnx")).unwrap_or_default());
    models.retain(|path| has_extension(path, "onnx") && path.is_file());
    let usual = USUAL_DECODERS.iter().find_map(|usual| models.iter().find(|path| name(path) == *usual));
    match (usual, &models[..]) {
        (Some(model), _) | (None, [model]) => Ok(model.clone()),
        (None, []) => Err(Error::Invalid(format!(
            "{} holds no ONNX file; `optimum-cli export onnx --task text-generation-with-past` makes one",
            root.display()
        ))),
        _ => {
            let names = models.iter().map(|path| name(path)).collect::<Vec<_>>().join(", ");
            Err(Error::Invalid(format!("{} holds {names}; choose one with --onnx", root.display())))
        }
    }
}

impl Folder {
    /// The operand is the folder, or a model in it.
    pub fn named_by(call: &Call) -> Result<Self> {
        let operand = call.args.operand();
        let operand = std::path::absolute(&operand).map_err(Error::file("read", &operand))?;
        let is_model = operand.is_file();
        ensure!(
            !is_model || !call.args.has("onnx"),
            "--onnx chooses a model in a folder, but {} is a file",
            operand.display()
        );
        let mut root = operand.clone();
        if is_model {
            root.pop();
        }
        if root.ends_with("onnx") && !root.join("tokenizer.json").exists() {
            root.pop();
        }
        let decoder = match call.args.path("onnx") {
            _ if is_model => operand,
            Some(given) => [root.join(&given), root.join("onnx").join(&given)]
                .into_iter()
                .find(|path| path.is_file())
                .unwrap_or(given),
            None => find_decoder(&root)?,
        };
        Ok(Self { root, decoder })
    }

    /// The encoder whose name matches the decoder's, as `encoder_model_q4.onnx` does `decoder_model_merged_q4.onnx`.
    pub fn encoder(&self) -> Option<PathBuf> {
        let suffix = name(&self.decoder).strip_prefix("decoder_model_merged")?.to_owned();
        Some(self.decoder.with_file_name(format!("encoder_model{suffix}"))).filter(|path| path.is_file())
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.root.join(file)
    }

    /// `None` if there is no such file.
    pub fn text(&self, file: &str) -> Result<Option<String>> {
        let path = self.path(file);
        let text = path.exists().then(|| std::fs::read_to_string(&path).map_err(Error::file("read", &path)));
        Ok(text.transpose()?.map(|text| text.trim_start_matches('\u{feff}').to_owned()))
    }

    /// Null if there is no such file.
    pub fn json(&self, file: &str) -> Result<Value> {
        let not_json = |error| Error::Invalid(format!("{} is not JSON: {error}", self.path(file).display()));
        self.text(file)?.map_or(Ok(Value::Null), |text| serde_json::from_str(&text).map_err(not_json))
    }

    /// Changes when the model, its weights or its settings do.
    fn stamp(&self, model: &Path) -> Result<String> {
        let mut files = files_in(&self.root)?;
        files.extend(files_in(
            std::path::absolute(model).map_err(Error::file("read", model))?.parent().unwrap_or(&self.root),
        )?);
        let describe = |path: &PathBuf| {
            let found = path.metadata().ok().filter(|found| found.is_file())?;
            Some(format!("{path:?} {} {:?}\n", found.len(), found.modified().ok()))
        };
        Ok(tk_engine::hash(files.iter().filter_map(describe).collect::<String>().as_bytes()).to_hex().to_string())
    }

    /// The engine that an earlier call kept in the cache folder, or else a new one, which is kept in its place.
    pub fn engine(&self, call: &Call, device: &Device, model: &Path) -> Result<Engine> {
        const STAMP_KEY: &str = "tensorkiln.source";
        let flags = BUILD_FLAGS.map(|flag| call.args.value(flag));
        let identity = format!(
            "{:?} {flags:?} {}",
            model.canonicalize().map_err(Error::file("read", model))?,
            device.info().target
        );
        let place = tk_engine::cache_dir()
            .map(|folder| folder.join("engines").join(&tk_engine::hash(identity.as_bytes()).to_hex()[..32]));
        let stamp = self.stamp(model)?;
        let kept = place.as_ref().and_then(|place| SerializedEngine::open(place).ok());
        if let Some(kept) = kept.filter(|kept| kept.provenance().metadata.get(STAMP_KEY) == Some(&stamp)) {
            return call.runtime(device).deserialize(&kept);
        }
        call.console.info(format!("Building an engine for {}", model.display()));
        let network = build::onnx(call, model)?;
        let mut config = build::config_on(device, call, &network)?;
        config.metadata.insert(STAMP_KEY.into(), stamp);
        let built = call.builder(device).build(&network, &config)?;
        call.console.clear_progress();
        match place.map(|place| built.save(&place).map(|()| place)) {
            Some(Ok(place)) => call.console.info(format!("The engine is kept in {}", place.display())),
            Some(Err(error)) => call.console.warn(format!("The engine was not kept: {error}")),
            None => call.console.warn("The engine was not kept: set TENSORKILN_CACHE to a folder"),
        }
        call.runtime(device).deserialize(&built)
    }
}
