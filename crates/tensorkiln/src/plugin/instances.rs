//! Gives the executor its instances of an engine's plugins.

use std::collections::BTreeMap;
use std::sync::Arc;

use tk_engine::queue::{CustomOp, DeviceTensor};
use tk_engine::{Executable, Session};

use super::{Plugin, PluginCreator, PluginTensor, creator};
use crate::{Address, DType, Result, StreamHandle};

/// The creators that one engine needs, by name and version.
#[derive(Clone, Default)]
pub(crate) struct Creators(BTreeMap<(String, String), Arc<dyn PluginCreator>>);

impl Creators {
    /// Fails if one is missing.
    pub fn find(executable: &Executable, profiles: usize) -> Result<Self> {
        let mut creators = BTreeMap::new();
        for plugin in (0..profiles).flat_map(|profile| executable.procedure(profile).plugins()) {
            creators.insert((plugin.name.clone(), plugin.version.clone()), creator(&plugin.name, &plugin.version)?);
        }
        Ok(Self(creators))
    }

    /// A session with plugin instances of its own.
    pub fn session(&self, executable: Arc<Executable>, profile: usize, on_host: bool) -> Result<Session> {
        let tensor = |dtype: DType| PluginTensor { dtype, shape: Vec::new(), address: 0, on_host };
        Ok(executable.session_with_plugins(profile, &|layer, stored, input_types| {
            let creator = &self.0[&(stored.name.clone(), stored.version.clone())];
            Ok(Box::new(Instance {
                plugin: creator.restore(layer, &stored.state)?,
                inputs: input_types.iter().copied().map(tensor).collect(),
                outputs: stored.outputs.iter().map(|ty| tensor(ty.dtype)).collect(),
            }))
        })?)
    }
}

/// A plugin, with its tensors as they were last prepared.
struct Instance {
    plugin: Box<dyn Plugin>,
    inputs: Vec<PluginTensor>,
    outputs: Vec<PluginTensor>,
}

impl Instance {
    fn tensors(&mut self) -> impl Iterator<Item = &mut PluginTensor> {
        self.inputs.iter_mut().chain(&mut self.outputs)
    }
}

impl CustomOp for Instance {
    fn prepare(&mut self, inputs: &[DeviceTensor], outputs: &[DeviceTensor]) -> tk_engine::Result<usize> {
        for (tensor, given) in self.tensors().zip(inputs.iter().chain(outputs)) {
            tensor.shape.clone_from(&given.shape);
            tensor.address = 0;
        }
        Ok(self.plugin.prepare(&self.inputs, &self.outputs)?)
    }

    unsafe fn enqueue(
        &mut self,
        inputs: &[DeviceTensor],
        outputs: &[DeviceTensor],
        workspace: Address,
        stream: StreamHandle,
    ) -> tk_engine::Result<()> {
        for (tensor, given) in self.tensors().zip(inputs.iter().chain(outputs)) {
            tensor.address = given.address;
        }
        // SAFETY: the executor vouches for the tensors and the workspace.
        Ok(unsafe { self.plugin.enqueue(&self.inputs, &self.outputs, workspace, stream) }?)
    }
}
