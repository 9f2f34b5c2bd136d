//! The provider of one session: which nodes it takes, and what it compiles them to.

use std::collections::BTreeMap;
use std::ffi::c_char;
use std::sync::Arc;

use tensorkiln::{Device, Logger, Network, OptimizationProfile, Result, SerializedEngine, Severity};
use tk_import::{Axis, Input};

use super::api::{self, FusionOptions, Graph, KernelRegistry, MemoryDevice, Node, Owned, Status, Support, guarded};
use super::graph::{self, Reader};
use super::memory::Gpu;
use super::part::Part;
use super::partition::{Limits, partition};
use super::streams::RunStream;
use super::{NAME, copies, ep_context};
use crate::foreign::slice;
use crate::options::{BuildOptions, Given};

/// What a session's parts share.
pub struct Session {
    pub device: Device,
    /// Set if ONNX Runtime keeps the parts' tensors on the GPU. Otherwise they are on the host.
    pub gpu: Option<Arc<Gpu>>,
    pub logger: Arc<dyn Logger>,
    pub options: BuildOptions,
}

impl Session {
    pub fn build(&self, network: &Network, profiles: Vec<OptimizationProfile>) -> Result<SerializedEngine> {
        self.options.build(network, profiles, &self.device, self.logger.clone())
    }
}

/// An `OrtEp`.
#[repr(C)]
pub struct Provider {
    version: u32,
    name: extern "C" fn(&Self) -> *const c_char,
    get_capability: extern "C" fn(&Self, &Graph, &Support) -> Status,
    compile: extern "C" fn(&Self, *const &Graph, *const &Node, usize, *mut *mut Part, *mut *mut Node) -> Status,
    release_parts: extern "C" fn(&Self, *const *mut Part, usize),
    layouts_hooks_and_allocator: [usize; 6],
    create_stream: extern "C" fn(&Self, &MemoryDevice, &mut *mut RunStream) -> Status,
    compatibility_info: usize,
    kernel_registry: extern "C" fn(&Self, &mut *const KernelRegistry) -> Status,
    optional: [usize; 32],
    kernels: Option<Owned<KernelRegistry>>,
    session: Arc<Session>,
    limits: Limits,
    context_nodes: ep_context::Settings,
    users_stream: Option<usize>,
}

extern "C" fn name(_: &Provider) -> *const c_char {
    NAME.as_ptr()
}

extern "C" fn get_capability(this: &Provider, graph: &Graph, support: &Support) -> Status {
    guarded(|| this.claim(graph, support))
}

extern "C" fn compile(
    this: &Provider,
    graphs: *const &Graph,
    fused_nodes: *const &Node,
    count: usize,
    parts: *mut *mut Part,
    context_nodes: *mut *mut Node,
) -> Status {
    // SAFETY: all four arrays have `count` entries. ONNX Runtime releases those that are written, after a failure too.
    guarded(|| unsafe {
        for (position, (graph, fused)) in slice(graphs, count).iter().zip(slice(fused_nodes, count)).enumerate() {
            let (part, context_node) = this.compile(graph, fused)?;
            parts.add(position).write(Box::into_raw(Box::new(part)));
            if let Some(node) = context_node {
                context_nodes.add(position).write(node);
            }
        }
        Ok(())
    })
}

extern "C" fn release_parts(_: &Provider, parts: *const *mut Part, count: usize) {
    // SAFETY: these are the boxes that `compile` gave, and each comes back once.
    unsafe { slice(parts, count).iter().for_each(|&part| drop(Box::from_raw(part))) }
}

extern "C" fn create_stream(this: &Provider, _: &MemoryDevice, made: &mut *mut RunStream) -> Status {
    guarded(|| RunStream::create(&this.session.device, this.users_stream).map(|stream| *made = stream))
}

extern "C" fn kernel_registry(this: &Provider, registry: &mut *const KernelRegistry) -> Status {
    *registry = this.kernels.as_ref().map_or(std::ptr::null(), |kernels| kernels.as_ptr());
    guarded(|| Ok(()))
}

fn is_static(input: &Input) -> bool {
    input.shape.as_ref().is_some_and(|axes| axes.iter().all(|axis| matches!(axis, Axis::Fixed(_))))
}

impl Provider {
    pub fn new(session: Session, given: &mut Given, context_nodes: ep_context::Settings) -> Result<Self> {
        let excluded = given.text("trt_op_types_to_exclude").unwrap_or_default();
        let limits = Limits {
            excluded_ops: excluded.split(',').map(|op_type| op_type.trim().into()).collect(),
            least_nodes: given.number("trt_min_subgraph_size")?.unwrap_or(1),
            most_rounds: given.number("trt_max_partition_iterations")?.unwrap_or(1000),
        };
        let mut users_stream = None;
        if session.gpu.is_some() {
            // The stream's presence says as much.
            given.flag("has_user_compute_stream")?;
            users_stream = given.number("user_compute_stream")?;
        }
        Ok(Self {
            version: api::version(),
            name,
            get_capability,
            compile,
            release_parts,
            layouts_hooks_and_allocator: [0; 6],
            create_stream,
            compatibility_info: 0,
            kernel_registry,
            optional: [0; 32],
            kernels: session.gpu.as_ref().map(copies::copy_kernels).transpose()?,
            session: Arc::new(session),
            limits,
            context_nodes,
            users_stream,
        })
    }

    fn claim(&self, graph: &Graph, support: &Support) -> Result<()> {
        let is_assigned = |node: &Node| Ok::<_, tensorkiln::Error>(!node.provider_name()?.read().is_empty());
        let mut found = partition(graph, &self.limits, |node| Ok(is_assigned(node)? || ep_context::is_context(node)?))?;
        for node in graph.nodes()?.into_iter().flatten() {
            if !is_assigned(node)? && ep_context::is_ours(node)? {
                found.parts.push(vec![node]);
            }
        }
        self.report(&found.refused)?;
        self.warn_of_unknown_inputs(graph)?;
        let options = FusionOptions { version: api::version(), drops_constant_initializers: true };
        // SAFETY: the nodes are the graph's, and the list is copied.
        let fuse = |nodes: &Vec<&Node>| unsafe {
            api::EpGraphSupportInfo_AddNodesToFuse(support, nodes.as_ptr(), nodes.len(), &options).check()
        };
        found.parts.iter().try_for_each(fuse)
    }

    /// One warning for each operator and reason.
    fn report(&self, refused: &[(&Node, String)]) -> Result<()> {
        let mut causes = BTreeMap::<_, (String, usize)>::new();
        for (node, why) in refused {
            causes.entry((node.op_type()?.read(), why)).or_insert((node.name()?.read(), 0)).1 += 1;
        }
        for ((op_type, why), (first, count)) in causes {
            let others = if count > 1 { format!(" and {} more", count - 1) } else { String::new() };
            let message = format!("Leaving the {op_type} node {first:?}{others} to another provider: {why}");
            self.session.logger.log(Severity::Warning, &message);
        }
        Ok(())
    }

    fn warn_of_unknown_inputs(&self, graph: &Graph) -> Result<()> {
        let mut unknown = self.session.options.profiled_inputs.clone();
        if unknown.is_empty() || graph::is_body(graph)? {
            return Ok(());
        }
        for node in graph.nodes()?.into_iter().flatten() {
            for value in graph::reads(node)? {
                let name = value.name()?.read();
                unknown.retain(|other| *other != name);
            }
        }
        for name in unknown {
            let message = format!("The profile's shapes for {name:?} have no effect: no node reads such a tensor");
            self.session.logger.log(Severity::Warning, &message);
        }
        Ok(())
    }

    /// The user's profiles, with only the inputs of one part.
    fn profiles_for(&self, inputs: &[Input]) -> Result<Vec<OptimizationProfile>> {
        let mut profiles = Vec::new();
        for given in &self.session.options.profiles {
            let mut profile = OptimizationProfile::default();
            for (name, range) in inputs.iter().filter_map(|input| Some((&input.name, given.shape(&input.name)?))) {
                profile.set_shape(name, &range.min, &range.opt, &range.max)?;
            }
            if !profiles.contains(&profile) {
                profiles.push(profile);
            }
        }
        Ok(profiles)
    }

    /// Also gives the part's `EPContext` node, if the session makes a model of those.
    fn compile(&self, graph: &Graph, fused: &Node) -> Result<(Part, Option<*mut Node>)> {
        let nodes: Vec<&Node> = graph.nodes()?.into_iter().flatten().collect();
        let engine = if let [node] = nodes[..]
            && ep_context::is_ours(node)?
        {
            self.context_nodes.load(node, graph)?
        } else {
            let outputs = graph::names(&fused.outputs()?)?;
            // SAFETY: the network is dropped in this block, and an engine holds a copy of its weights.
            let network = unsafe { Reader::sharing_weights(graph) }?.network(&nodes, outputs.clone())?;
            let is_known =
                |input: &Input| is_static(input) || self.session.options.profiled_inputs.contains(&input.name);
            if !network.inputs.iter().all(is_known) && !self.context_nodes.is_wanted {
                let network = Reader::new(graph)?.network(&nodes, outputs)?;
                return Ok((Part::deferred(fused, network, &self.session)?, None));
            }
            let profiles = self.profiles_for(&network.inputs)?;
            self.session.build(&Network::from_imported(network), profiles)?
        };
        let part = Part::with_engine(fused, &engine, &self.session)?;
        let stored = self.context_nodes.is_wanted.then(|| self.context_nodes.store(&engine, fused, graph));
        Ok((part, stored.transpose()?))
    }
}
