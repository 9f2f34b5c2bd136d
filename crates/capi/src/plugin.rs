//! The registry of plugin creators, and plugins in networks.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};
use std::sync::{Arc, Mutex, PoisonError};

use api::network::LayerOp;
use api::plugin::PluginOp;
use api::plugin::foreign::{ForeignCreator, ForeignPlugin, c_text};

use crate::network::Network;
use crate::{Array, Text, guarded};

/// By name and version. All three are leaked, since callers keep the pointers.
static CREATORS: Mutex<BTreeMap<[&CStr; 2], &ForeignCreator>> = Mutex::new(BTreeMap::new());

/// Takes the plugin over. With `batch_axis`, it sees a first axis that the network's tensors do not show.
#[unsafe(no_mangle)]
extern "C" fn tk_network_add_plugin(
    network: &mut Network,
    name: Text,
    version: Text,
    plugin: ForeignPlugin,
    batch_axis: bool,
    inputs: Array<i64>,
    count: usize,
) -> i64 {
    guarded(|| {
        let op = PluginOp::new(name.get()?, version.get()?, plugin.output_count, Box::new(plugin));
        network.add(LayerOp::Plugin(if batch_axis { op.with_batch_axis() } else { op }), inputs.get(count)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn tk_plugin_creator_register(name: Text, version: Text, creator: ForeignCreator) -> bool {
    guarded(|| {
        let name = name.get()?;
        let version = version.get()?;
        api::plugin::register(name, version, Arc::new(creator));
        let key = [name, version].map(|text| &*Box::leak(c_text(text).into_boxed_c_str()));
        CREATORS.lock().unwrap_or_else(PoisonError::into_inner).insert(key, Box::leak(creator.into()));
        Ok(true)
    })
}

/// False if there was none.
#[unsafe(no_mangle)]
extern "C" fn tk_plugin_creator_deregister(name: Text, version: Text) -> bool {
    guarded(|| {
        let key = [c_text(name.get()?), c_text(version.get()?)];
        CREATORS.lock().unwrap_or_else(PoisonError::into_inner).retain(|own, _| *own != [&*key[0], &*key[1]]);
        Ok(api::plugin::deregister(name.get()?, version.get()?))
    })
}

#[unsafe(no_mangle)]
extern "C" fn tk_plugin_creator_find(name: Text, version: Text) -> Option<&'static ForeignCreator> {
    guarded(|| {
        let name = c_text(name.get()?);
        let version = c_text(version.get()?);
        let creators = CREATORS.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(creators.iter().find(|entry| *entry.0 == [&*name, &*version]).map(|entry| *entry.1))
    })
}

/// NULL past the end. The two strings last for good.
#[unsafe(no_mangle)]
extern "C" fn tk_plugin_creator_at(
    index: usize,
    name: &mut *const c_char,
    version: &mut *const c_char,
) -> Option<&'static ForeignCreator> {
    guarded(|| {
        let creators = CREATORS.lock().unwrap_or_else(PoisonError::into_inner);
        let Some((key, creator)) = creators.iter().nth(index) else { return Ok(None) };
        [*name, *version] = key.map(CStr::as_ptr);
        Ok(Some(*creator))
    })
}

#[unsafe(no_mangle)]
extern "C" fn tk_plugin_load_library(path: Text) -> bool {
    guarded(|| {
        // SAFETY: the caller chose to run this library.
        unsafe { api::plugin::load_library(path.get()?) }.map(|()| true)
    })
}
