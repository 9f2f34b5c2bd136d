//! Runs plugins on any backend, by cutting the graph at each one and giving the backend the pieces.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use tk_engine::{Backend, Error, Executable, LayerInfo, Observer, Outputs, Result, Session, TensorInfo, TimingCache};
use tk_ir::{Dim, Graph, Node, Op, Sizes, Source, ValueId};

use super::{Plugin, PluginCreator, PluginTensor, creator};
use crate::{Address, Device, DeviceBuffer, Options, StreamHandle};

/// A backend that also plans and loads graphs with plugins. Other graphs go straight to the one inside.
struct WithPlugins {
    inner: Arc<dyn Backend>,
    device: Option<Device>,
}

pub(crate) fn with_plugins(inner: Arc<dyn Backend>, device: Option<Device>) -> Arc<dyn Backend> {
    Arc::new(WithPlugins { inner, device })
}

enum Work {
    Fused(Graph),
    Plugin(String, tk_ir::Plugin),
}

/// A part of the run, with the whole graph's values that it reads and writes.
struct Piece {
    work: Work,
    inputs: Vec<ValueId>,
    outputs: Vec<Place>,
}

/// A value that a piece writes, and the graph output that it is written straight into, if any.
#[derive(Clone, Copy)]
struct Place {
    value: ValueId,
    output: Option<usize>,
}

fn is_plugin(node: &Node) -> bool {
    matches!(node.op, Op::Plugin(_))
}

/// A graph of `nodes`. It has all of the whole's inputs first, so that its profiles and symbols are the same.
fn fused_piece(whole: &Graph, nodes: &[Node], outputs: Vec<Place>) -> Result<Piece> {
    let mut graph = Graph::default();
    let mut own = HashMap::new();
    let mut inputs = Vec::new();
    for name in whole.symbols() {
        graph.add_symbol(name, 0, 0);
    }
    let mut import = |graph: &mut Graph, own: &mut HashMap<_, _>, value: ValueId| {
        *own.entry(value).or_insert_with(|| match whole.source(value) {
            Source::Constant { name, tensor } => graph.add_constant(name, tensor.clone()),
            _ => {
                inputs.push(value);
                graph.add_input(value_name(whole, value), whole.ty(value).clone())
            }
        })
    };
    for port in whole.inputs() {
        import(&mut graph, &mut own, port.value);
    }
    for node in nodes {
        let operands: Vec<ValueId> = node.inputs.iter().map(|&input| import(&mut graph, &mut own, input)).collect();
        let results = graph.add_node(&node.name, node.op.clone(), &operands)?;
        own.extend(node.outputs.iter().copied().zip(results.iter().copied()));
    }
    for place in &outputs {
        let value = import(&mut graph, &mut own, place.value);
        graph.add_output(value_name(whole, place.value), value);
    }
    for check in whole.checks() {
        graph.require_equal(check.left.clone(), check.right.clone(), check.what.clone())?;
    }
    Ok(Piece { work: Work::Fused(graph), inputs, outputs })
}

fn value_name(graph: &Graph, value: ValueId) -> String {
    let port = graph.inputs().iter().chain(graph.outputs()).find(|port| port.value == value);
    port.map_or_else(|| format!("value {}", value.0), |port| port.name.clone())
}

fn cut(graph: &Graph) -> Result<Vec<Piece>> {
    let nodes = graph.nodes();
    let last_plugin = nodes.iter().rposition(is_plugin).unwrap_or(0);
    if let Some(node) = nodes[..last_plugin].iter().find(|node| !node.op.binds().is_empty()) {
        let why = format!("a plugin that runs after node {:?}, whose sizes depend on data", node.name);
        return Err(tk_ir::Error::Unsupported(why).into());
    }
    let mut last_reader = HashMap::new();
    for (position, node) in nodes.iter().enumerate() {
        last_reader.extend(node.inputs.iter().map(|&input| (input, position)));
    }
    let place = |&value: &ValueId| Place { value, output: graph.outputs().iter().position(|port| port.value == value) };
    let mut pieces = Vec::<Piece>::new();
    let mut start = 0;
    for (end, node) in nodes.iter().enumerate() {
        let Op::Plugin(plugin) = &node.op else { continue };
        let escapes = |place: &Place| place.output.is_some() || last_reader.get(&place.value) >= Some(&end);
        let mut outputs: Vec<Place> =
            nodes[start..end].iter().flat_map(|node| &node.outputs).map(place).filter(escapes).collect();
        // A plugin reads its weights from the device, as it does everything else.
        let weights = node.inputs.iter().filter(|&&input| graph.constant(input).is_some());
        outputs.extend(weights.map(|&value| Place { value, output: None }));
        if !outputs.is_empty() {
            pieces.push(fused_piece(graph, &nodes[start..end], outputs)?);
        }
        let work = Work::Plugin(node.name.clone(), plugin.clone());
        pieces.push(Piece { work, inputs: node.inputs.clone(), outputs: node.outputs.iter().map(place).collect() });
        start = end + 1;
    }
    let written = |output| pieces.iter().flat_map(|piece| &piece.outputs).any(|place| place.output == Some(output));
    let rest = graph.outputs().iter().enumerate().filter(|(output, _)| !written(*output));
    let rest: Vec<Place> = rest.map(|(output, port)| Place { value: port.value, output: Some(output) }).collect();
    if !rest.is_empty() {
        pieces.push(fused_piece(graph, &nodes[start..], rest)?);
    }
    Ok(pieces)
}

/// Takes the next plan, which follows its length, off the front.
fn next_plan<'a>(plans: &mut &'a [u8]) -> Result<&'a [u8]> {
    let split = plans
        .split_first_chunk()
        .and_then(|(length, rest)| rest.split_at_checked(u64::from_le_bytes(*length) as usize));
    let (plan, rest) = split.ok_or_else(|| Error::StalePlan("it has too few parts".into()))?;
    *plans = rest;
    Ok(plan)
}

impl Backend for WithPlugins {
    fn target(&self) -> String {
        self.inner.target()
    }

    fn device(&self) -> Option<Arc<dyn tk_engine::Device>> {
        self.inner.device()
    }

    fn plan(
        &self,
        graph: &Graph,
        options: &Options,
        timings: &mut TimingCache,
        observer: &dyn Observer,
    ) -> Result<Vec<u8>> {
        if !graph.nodes().iter().any(is_plugin) {
            return self.inner.plan(graph, options, timings, observer);
        }
        let mut plans = Vec::new();
        for piece in cut(graph)? {
            if let Work::Fused(graph) = piece.work {
                let plan = self.inner.plan(&graph, options, timings, observer)?;
                plans.extend((plan.len() as u64).to_le_bytes().into_iter().chain(plan));
            }
        }
        Ok(plans)
    }

    fn describe(&self, graph: &Graph, options: &Options, mut plan: &[u8], profile: usize) -> Result<Vec<LayerInfo>> {
        if !graph.nodes().iter().any(is_plugin) {
            return self.inner.describe(graph, options, plan, profile);
        }
        let tensor = |value: ValueId| {
            let ty = graph.ty(value);
            TensorInfo {
                name: value_name(graph, value),
                dtype: ty.dtype,
                shape: ty.shape.clone(),
                channels_last: false,
            }
        };
        let mut layers = Vec::new();
        for Piece { work, inputs, outputs } in cut(graph)? {
            match work {
                Work::Fused(graph) => {
                    layers.extend(self.inner.describe(&graph, options, next_plan(&mut plan)?, profile)?)
                }
                Work::Plugin(name, plugin) => layers.push(LayerInfo {
                    name,
                    kind: "Plugin".into(),
                    tactic: format!("{} {}", plugin.name, plugin.version),
                    inputs: inputs.into_iter().map(tensor).collect(),
                    outputs: outputs.iter().map(|place| tensor(place.value)).collect(),
                    flops: Dim::ZERO,
                    bytes: Dim::ZERO,
                    peak_flops: None,
                    on_host: false,
                }),
            }
        }
        Ok(layers)
    }

    fn load(&self, graph: &Graph, options: &Options, mut plan: &[u8]) -> Result<Arc<dyn Executable>> {
        let Some(device) = self.device.clone().filter(|_| graph.nodes().iter().any(is_plugin)) else {
            return self.inner.load(graph, options, plan);
        };
        let mut pieces = Vec::new();
        for piece in cut(graph)? {
            let code = match &piece.work {
                Work::Fused(graph) => Code::Fused(self.inner.load(graph, options, next_plan(&mut plan)?)?),
                Work::Plugin(_, plugin) => Code::Plugin(creator(&plugin.name, &plugin.version)?),
            };
            pieces.push((piece, code));
        }
        Ok(Arc::new(Loaded { graph: graph.clone(), pieces, device }))
    }
}

enum Code {
    Fused(Arc<dyn Executable>),
    Plugin(Arc<dyn PluginCreator>),
}

struct Loaded {
    graph: Graph,
    pieces: Vec<(Piece, Code)>,
    device: Device,
}

impl Loaded {
    fn tensor(&self, value: ValueId, sizes: &Sizes) -> PluginTensor {
        let ty = self.graph.ty(value);
        PluginTensor {
            dtype: ty.dtype,
            shape: sizes.shape(&ty.shape).unwrap_or_default(),
            address: 0,
            on_host: self.device.is_cpu(),
        }
    }

    fn bytes(&self, value: ValueId, shape: &[usize]) -> usize {
        shape.iter().fold(self.graph.ty(value).dtype.size(), |bytes, &size| bytes.saturating_mul(size))
    }
}

impl Executable for Loaded {
    fn session(self: Arc<Self>, profile: usize) -> Result<Box<dyn Session>> {
        let mut steps = Vec::new();
        for (piece, code) in &self.pieces {
            steps.push(match (code, &piece.work) {
                (Code::Plugin(creator), Work::Plugin(layer, plugin)) => {
                    Step::Plugin(creator.restore(layer, &plugin.state)?, None)
                }
                (Code::Fused(executable), _) => Step::Fused(executable.clone().session(profile)?),
                (Code::Plugin(_), Work::Fused(_)) => continue,
            });
        }
        Ok(Box::new(Running { steps, memory: Memory::default(), sources: Vec::new(), loaded: self }))
    }

    fn activation_bytes(&self, profile: usize, sizes: &Sizes) -> usize {
        let one = |(piece, code): &(Piece, Code)| {
            let passed = piece.outputs.iter().filter(|place| place.output.is_none());
            let passed: usize =
                passed.map(|place| self.bytes(place.value, &self.tensor(place.value, sizes).shape)).sum();
            passed + if let Code::Fused(executable) = code { executable.activation_bytes(profile, sizes) } else { 0 }
        };
        self.pieces.iter().map(one).sum()
    }
}

/// What a plugin was last prepared for.
struct Prepared {
    sizes: Sizes,
    tensors: [Vec<PluginTensor>; 2],
    workspace_bytes: usize,
}

enum Step {
    Fused(Box<dyn Session>),
    Plugin(Box<dyn Plugin>, Option<Prepared>),
}

/// Where the values that pass between pieces are.
#[derive(Default)]
struct Memory {
    addresses: HashMap<ValueId, Address>,
    /// `None` is the plugins' workspace.
    buffers: HashMap<Option<ValueId>, DeviceBuffer>,
}

struct Placing<'a> {
    loaded: &'a Loaded,
    places: &'a [Place],
    memory: &'a mut Memory,
    outer: &'a mut dyn Outputs,
    stream: StreamHandle,
}

impl Placing<'_> {
    fn wait(&self) -> Result<()> {
        // SAFETY: the session's caller vouches for the stream.
        Ok(unsafe { self.loaded.device.borrow_stream(self.stream) }.synchronize()?)
    }

    fn room(&mut self, owner: Option<ValueId>, bytes: usize) -> Result<Address> {
        match self.memory.buffers.get(&owner) {
            Some(buffer) if buffer.bytes() >= bytes => return Ok(buffer.address()),
            // An earlier run may still be using the buffer that is about to go.
            Some(_) => self.wait()?,
            None => {}
        }
        let buffer = self.loaded.device.allocate(bytes)?;
        Ok(self.memory.buffers.entry(owner).insert_entry(buffer).get().address())
    }
}

impl Outputs for Placing<'_> {
    fn place(&mut self, position: usize, shape: &[usize]) -> Result<Address> {
        let Place { value, output } = self.places[position];
        let address = match output {
            Some(output) => self.outer.place(output, shape)?,
            None => self.room(Some(value), self.loaded.bytes(value, shape))?,
        };
        self.memory.addresses.insert(value, address);
        Ok(address)
    }
}

struct Running {
    steps: Vec<Step>,
    memory: Memory,
    sources: Vec<Address>,
    loaded: Arc<Loaded>,
}

impl Session for Running {
    unsafe fn enqueue(
        &mut self,
        sizes: &Sizes,
        inputs: &[Address],
        outer: &mut dyn Outputs,
        stream: StreamHandle,
        mut layer_ms: Option<&mut Vec<f32>>,
    ) -> Result<()> {
        let Self { steps, memory, sources, loaded } = self;
        memory.addresses.extend(loaded.graph.inputs().iter().map(|port| port.value).zip(inputs.iter().copied()));
        for ((piece, _), step) in loaded.pieces.iter().zip(steps) {
            sources.clear();
            sources.extend(piece.inputs.iter().map(|input| memory.addresses[input]));
            let mut placing = Placing { loaded, places: &piece.outputs, memory, outer, stream };
            let (plugin, prepared) = match step {
                Step::Plugin(plugin, prepared) => (plugin, prepared),
                Step::Fused(session) => {
                    // SAFETY: each address is the caller's, or a buffer of the value's size that this session keeps.
                    unsafe { session.enqueue(sizes, sources, &mut placing, stream, layer_ms.as_deref_mut()) }?;
                    continue;
                }
            };
            let Prepared { tensors: [reads, writes], workspace_bytes, .. } =
                match prepared.take().filter(|old| old.sizes == *sizes) {
                    Some(same) => prepared.insert(same),
                    None => {
                        let reads: Vec<_> = piece.inputs.iter().map(|&value| loaded.tensor(value, sizes)).collect();
                        let writes: Vec<_> =
                            piece.outputs.iter().map(|place| loaded.tensor(place.value, sizes)).collect();
                        let workspace_bytes = plugin.prepare(&reads, &writes)?;
                        prepared.insert(Prepared { sizes: sizes.clone(), tensors: [reads, writes], workspace_bytes })
                    }
                };
            reads.iter_mut().zip(&*sources).for_each(|(tensor, &address)| tensor.address = address);
            for (position, tensor) in writes.iter_mut().enumerate() {
                tensor.address = placing.place(position, &tensor.shape)?;
            }
            let workspace = placing.room(None, *workspace_bytes)?;
            let start = layer_ms.as_ref().map(|_| placing.wait().map(|()| Instant::now())).transpose()?;
            // SAFETY: as above.
            unsafe { plugin.enqueue(reads, writes, workspace, stream) }?;
            if let (Some(times), Some(start)) = (&mut layer_ms, start) {
                placing.wait()?;
                times.push(start.elapsed().as_secs_f32() * 1e3);
            }
        }
        Ok(())
    }
}
