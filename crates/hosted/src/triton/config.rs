//! A model's `config.pbtxt`, which arrives as JSON: completing it from the engine, and checking it against that.

use serde_json::{Value, json};
use tensorkiln::{Error, IoTensor, Result, SerializedEngine, TensorFormat, UNBOUNDED, shape_text};
use tk_ir::ensure;

use super::api::data_type;
use crate::options::Given;

pub struct Config(pub Value);

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Protobuf's JSON may hold a 64-bit number as a string.
fn integer(value: &Value) -> Option<i64> {
    value.as_i64().or_else(|| value.as_str()?.parse().ok())
}

/// The shape that the engine sees for a declared tensor, without the batch. `None` is a size that varies.
pub fn declared_shape(entry: &Value) -> Vec<Option<usize>> {
    let sizes = entry.get("reshape").map_or(&entry["dims"], |reshape| &reshape["shape"]);
    list(sizes).iter().map(|size| integer(size)?.try_into().ok()).collect()
}

fn has_shape(entry: &Value) -> bool {
    !list(&entry["dims"]).is_empty()
}

impl Config {
    /// Zero for a model that takes no batches.
    pub fn max_batch(&self) -> usize {
        integer(&self.0["max_batch_size"]).unwrap_or(0) as usize
    }

    /// Whether the model generates tokens, with a response for each.
    pub fn is_decoupled(&self) -> bool {
        self.0["model_transaction_policy"]["decoupled"] == true
    }

    /// The batch size to tune for.
    pub fn usual_batch(&self) -> usize {
        let preferred = list(&self.0["dynamic_batching"]["preferred_batch_size"]).iter().filter_map(integer).max();
        preferred.map_or(self.max_batch(), |rows| rows as usize)
    }

    /// `role` is "input" or "output".
    pub fn entry(&self, role: &str, name: &str) -> Option<&Value> {
        list(&self.0[role]).iter().find(|entry| entry["name"] == name)
    }

    /// The state whose `role` has this name.
    pub fn state(&self, role: &str, name: &str) -> Option<&Value> {
        list(&self.0["sequence_batching"]["state"]).iter().find(|state| state[format!("{role}_name")] == name)
    }

    /// Whether the sequence batcher, and not the client, gives or takes the tensor.
    fn is_schedulers(&self, role: &str, name: &str) -> bool {
        let mut controls = list(&self.0["sequence_batching"]["control_input"]).iter();
        self.state(role, name).is_some() || controls.any(|control| control["name"] == name)
    }

    /// The model's `parameters`, and those of a "tensorrt" accelerator, as ONNX Runtime's backend reads them.
    pub fn options(&self) -> Result<Given> {
        let mut given = Given::default();
        let accelerators = list(&self.0["optimization"]["execution_accelerators"]["gpu_execution_accelerator"]);
        let accelerator = accelerators.iter().find(|accelerator| accelerator["name"] == "tensorrt");
        let all = [accelerator.map_or(&Value::Null, |accelerator| &accelerator["parameters"]), &self.0["parameters"]];
        for (name, value) in all.into_iter().filter_map(Value::as_object).flatten() {
            let text = value.as_str().or(value["string_value"].as_str()).unwrap_or_default();
            let name = if name == "max_workspace_size_bytes" { "trt_max_workspace_size" } else { name };
            given.0.insert(name.into(), text.into());
        }
        match given.text("precision_mode").map(|mode| mode.to_lowercase()).as_deref() {
            None | Some("fp32") => {}
            Some(mode @ ("fp16" | "bf16" | "int8")) => drop(given.0.insert(format!("trt_{mode}_enable"), "1".into())),
            Some(other) => {
                return Err(Error::Invalid(format!("precision_mode {other:?} is none of FP32, FP16, BF16 and INT8")));
            }
        }
        Ok(given)
    }

    /// Whether the shapes that are declared all lack the engine's first axis.
    fn leaves_room_for_batch(&self, engine: &SerializedEngine) -> bool {
        ports(engine).all(|(role, tensor)| {
            let entry = self.entry(role, &tensor.name).filter(|entry| has_shape(entry));
            entry.is_none_or(|entry| declared_shape(entry).len() + 1 == tensor.shape.len())
        })
    }

    /// Adds what is left out. `default_batch` is for an engine whose batch has no bound.
    pub fn complete(&mut self, engine: &SerializedEngine, default_batch: usize) -> Result<()> {
        if self.max_batch() == 0 && engine.has_batch_axis() && self.leaves_room_for_batch(engine) {
            let most_rows = |profile: &tensorkiln::Profile| profile.inputs.iter().map(|range| range.max[0]).min();
            let most = engine.options().profiles.iter().filter_map(most_rows).max().unwrap_or(0);
            let max_batch = if most == UNBOUNDED { default_batch } else { most };
            self.0["max_batch_size"] = max_batch.into();
            let has_scheduler = ["dynamic_batching", "sequence_batching"].iter().any(|name| self.0.get(name).is_some());
            if max_batch > 1 && !has_scheduler {
                self.0["dynamic_batching"] = json!({});
            }
        }
        let batch_axes = usize::from(self.max_batch() > 0);
        // Outputs that are listed are a choice, and all inputs are needed.
        let lists_outputs = !list(&self.0["output"]).is_empty();
        for (role, tensor) in ports(engine) {
            let is_left_out = self.is_schedulers(role, &tensor.name) || (role == "output" && lists_outputs);
            let mut entries = list(&self.0[role]).to_vec();
            if !is_left_out && self.entry(role, &tensor.name).is_none() {
                entries.push(json!({ "name": tensor.name }));
            }
            if let Some(entry) = entries.iter_mut().find(|entry| entry["name"] == tensor.name) {
                complete_entry(entry, tensor, batch_axes)?;
            }
            self.0[role] = entries.into();
        }
        Ok(())
    }

    pub fn check(&self, engine: &SerializedEngine) -> Result<()> {
        if let Some(field) = ["batch_input", "batch_output"].into_iter().find(|field| !list(&self.0[field]).is_empty())
        {
            return Err(Error::Unsupported(format!("{field} in a configuration")));
        }
        for (role, tensors) in [("input", engine.inputs()), ("output", engine.outputs())] {
            for entry in list(&self.0[role]) {
                let names: Vec<_> = tensors.iter().map(|tensor| &tensor.name).collect();
                let unknown = || Error::Invalid(format!("the model has no {role} {}; it has {names:?}", entry["name"]));
                self.check_entry(
                    role,
                    entry,
                    tensors.iter().find(|tensor| entry["name"] == tensor.name).ok_or_else(unknown)?,
                )?;
            }
        }
        for IoTensor { name, .. } in engine.inputs() {
            let is_given = self.entry("input", name).is_some() || self.is_schedulers("input", name);
            ensure!(is_given, "the configuration lacks the model's input {name:?}");
        }
        for (role, tensor) in ports(engine) {
            if tensor.format != TensorFormat::Linear {
                return Err(Error::Unsupported(format!("the {role} {:?}, which is not row-major", tensor.name)));
            }
        }
        let max_batch = self.max_batch();
        let holds =
            |profile: &tensorkiln::Profile| profile.inputs.iter().all(|range| range.max.first() >= Some(&max_batch));
        ensure!(
            max_batch == 0 || engine.options().profiles.iter().any(holds),
            "max_batch_size is {max_batch}, but no profile of the engine takes so many rows; lower it, or set it to 0"
        );
        Ok(())
    }

    fn check_entry(&self, role: &str, entry: &Value, tensor: &IoTensor) -> Result<()> {
        let name = &tensor.name;
        let flags = ["is_shape_tensor", "allow_ragged_batch", "optional", "is_non_linear_format_io"];
        if let Some(flag) = flags.into_iter().find(|flag| entry[flag] == true) {
            return Err(Error::Unsupported(format!("{flag}, which the {role} {name:?} has")));
        }
        let (_, own_type) = data_type(tensor.dtype)?;
        ensure!(
            entry["data_type"] == own_type,
            "the {role} {name:?} is {own_type}, but is declared as {}",
            entry["data_type"]
        );
        let batch = (self.max_batch() > 0).then_some(None);
        let declared: Vec<_> = batch.into_iter().chain(declared_shape(entry)).collect();
        let may_agree = |sizes: (&Option<usize>, &Option<usize>)| !matches!(sizes, (Some(a), Some(b)) if a != b);
        ensure!(
            declared.len() == tensor.shape.len() && declared.iter().zip(&tensor.shape).all(may_agree),
            "the {role} {name:?} is {}, but is declared as {}; with max_batch_size above 0, dims leave out the batch",
            shape_text(&tensor.shape),
            shape_text(&declared)
        );
        Ok(())
    }
}

fn ports(engine: &SerializedEngine) -> impl Iterator<Item = (&'static str, &IoTensor)> {
    let inputs = engine.inputs().iter().map(|tensor| ("input", tensor));
    inputs.chain(engine.outputs().iter().map(|tensor| ("output", tensor)))
}

fn complete_entry(entry: &mut Value, tensor: &IoTensor, batch_axes: usize) -> Result<()> {
    if entry["data_type"].as_str().is_none_or(|name| name == "TYPE_INVALID") {
        entry["data_type"] = data_type(tensor.dtype)?.1.into();
    }
    if !has_shape(entry) {
        let sizes: Vec<i64> =
            tensor.shape.iter().skip(batch_axes).map(|size| size.map_or(-1, |size| size as i64)).collect();
        // Triton's way to declare a scalar.
        if sizes.is_empty() {
            entry["reshape"] = json!({ "shape": [] });
        }
        entry["dims"] = if sizes.is_empty() { json!([1]) } else { sizes.into() };
    }
    Ok(())
}
