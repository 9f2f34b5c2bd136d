//! `EPContext` nodes: a part's engine, stored in or beside a model, so that loading the model builds nothing.

use std::ffi::{CStr, CString, c_int};
use std::path::{Component, Path, PathBuf};

use tensorkiln::{Error, Result, SerializedEngine};
use tk_import::Attribute;
use tk_ir::ensure;

use super::NAME;
use super::api::{self, Graph, Node, Owned, Pairs};
use super::graph::{INT, STRING, attributes, names};
use crate::foreign::c_text;

/// The session's `ep.context_*` entries.
pub struct Settings {
    pub is_wanted: bool,
    embeds: bool,
    model_path: String,
}

impl Settings {
    pub fn read(entries: &Pairs) -> Self {
        Self {
            is_wanted: entries.get("ep.context_enable") == "1",
            embeds: entries.get("ep.context_embed_mode") == "1",
            model_path: entries.get("ep.context_file_path"),
        }
    }

    /// The engine of one of our nodes.
    pub fn load(&self, node: &Node, graph: &Graph) -> Result<SerializedEngine> {
        let attributes = attributes(node)?;
        let Some(Attribute::Text(contents)) = attributes.get("ep_cache_context") else {
            return Err(Error::Invalid("an EPContext node has no ep_cache_context".into()));
        };
        if attributes.get("embed_mode") != Some(&Attribute::Int(0)) {
            return SerializedEngine::from_bytes(tk_ir::memory::copied(contents)?);
        }
        let file = PathBuf::from(&*String::from_utf8_lossy(contents));
        let stays_inside = file.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        ensure!(stays_inside, "the engine {} is outside the model's folder", file.display());
        SerializedEngine::open(first_path([&graph.model_path()?.read(), &self.model_path])?.with_file_name(file))
    }

    /// The node that stands for a fused one in the new model. ONNX Runtime takes it over.
    pub fn store(&self, engine: &SerializedEngine, fused: &Node, graph: &Graph) -> Result<*mut Node> {
        let name = fused.name()?.read();
        let contents = if self.embeds {
            text(c"ep_cache_context", engine.as_bytes())?
        } else {
            let model = first_path([&self.model_path, &graph.model_path()?.read()])?;
            let file = format!("{}_{name}.engine", model.file_stem().unwrap_or_default().to_string_lossy());
            engine.save(model.with_file_name(&file))?;
            text(c"ep_cache_context", file.as_bytes())?
        };
        let attributes = [
            contents,
            number(c"embed_mode", self.embeds.into())?,
            text(c"source", NAME.to_bytes())?,
            text(c"partition_name", name.as_bytes())?,
            text(c"ep_sdk_version", tensorkiln::VERSION.as_bytes())?,
        ];
        let mut attribute_pointers = attributes.each_ref().map(Owned::as_ptr);
        let c_names = |names: Vec<String>| names.iter().map(|name| c_text(name)).collect::<Vec<_>>();
        let pointers = |names: &[CString]| names.iter().map(|name| name.as_ptr()).collect::<Vec<_>>();
        let inputs = c_names(names(&fused.inputs()?)?);
        let outputs = c_names(names(&fused.outputs()?)?);
        let mut node = std::ptr::null_mut();
        // SAFETY: each array has the length that is given, and all of them outlive the call.
        let status = unsafe {
            api::CreateNode(
                c"EPContext".as_ptr(),
                c"com.microsoft".as_ptr(),
                c_text(&name).as_ptr(),
                pointers(&inputs).as_ptr(),
                inputs.len(),
                pointers(&outputs).as_ptr(),
                outputs.len(),
                attribute_pointers.as_mut_ptr(),
                attributes.len(),
                &mut node,
            )
        };
        // ONNX Runtime clears the pointers of the attributes that it has released itself.
        let taken = attributes.into_iter().zip(attribute_pointers).filter(|(_, pointer)| pointer.is_null());
        taken.for_each(|(attribute, _)| std::mem::forget(attribute));
        status.check().map(|()| node)
    }
}

fn first_path(paths: [&str; 2]) -> Result<PathBuf> {
    let advice = "set ep.context_file_path, or ep.context_embed_mode to 1";
    let path = paths.into_iter().find(|path| !path.is_empty()).map(|path| Path::new(path).to_owned());
    path.ok_or_else(|| Error::Invalid(format!("a model in memory has no folder for its engines; {advice}")))
}

fn text(name: &CStr, bytes: &[u8]) -> Result<Owned<api::Attribute>> {
    let too_long =
        |_| Error::Invalid("an engine of 2 GB or more cannot be embedded; set ep.context_embed_mode to 0".into());
    let length = c_int::try_from(bytes.len()).map_err(too_long)?;
    // SAFETY: this many bytes are copied.
    Owned::new(|made| unsafe { api::CreateOpAttr(name.as_ptr(), bytes.as_ptr().cast(), length, STRING, made) })
}

fn number(name: &CStr, value: i64) -> Result<Owned<api::Attribute>> {
    // SAFETY: the one number is copied.
    Owned::new(|made| unsafe { api::CreateOpAttr(name.as_ptr(), (&raw const value).cast(), 1, INT, made) })
}

pub fn is_context(node: &Node) -> Result<bool> {
    Ok(node.op_type()?.read() == "EPContext" && node.domain()?.read() == "com.microsoft")
}

/// Other providers' nodes have another `source`.
pub fn is_ours(node: &Node) -> Result<bool> {
    let source = Attribute::Text(NAME.to_bytes().into());
    Ok(is_context(node)? && attributes(node)?.get("source") == Some(&source))
}
