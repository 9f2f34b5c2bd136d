//! Inputs and outputs that are not row-major in device memory.
//!
//! Each such format keeps `[.., channels, image..]` as `[.., blocks, image.., lanes]`. The stored graph and its
//! profiles have those stored shapes, so backends know nothing of formats; the API shows the model's shapes.

use std::collections::{BTreeMap, HashMap};

use tk_engine::IoFormat;
use tk_ir::{Dim, Graph, Op, Port, Source, Type, ValueId, ensure, memory};

use crate::{Error, IoTensor, Options, Result, ShapeRange, Tensor, shape_text};

/// How an input or output lies in device memory, with TensorRT's names and numbers. A number after `W` puts that
/// many channels side by side in each pixel, and one after `C` pads the channels to a multiple of it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum TensorFormat {
    /// Row-major.
    #[default]
    Linear = 0,
    Chw2 = 1,
    Hwc8 = 2,
    Chw4 = 3,
    Chw16 = 4,
    Chw32 = 5,
    Dhwc8 = 6,
    Cdhw32 = 7,
    Hwc = 8,
    Hwc16 = 11,
    Dhwc = 12,
}

use TensorFormat::*;

impl TensorFormat {
    /// In the order of preference.
    const ALL: [Self; 11] = [Linear, Hwc, Dhwc, Hwc8, Dhwc8, Hwc16, Chw2, Chw4, Chw16, Chw32, Cdhw32];

    /// The best of the formats whose numbers are bits of the mask.
    pub fn best_of(mask: u32) -> Result<Self> {
        let allowed = Self::ALL.into_iter().find(|&format| mask >> format as u32 & 1 == 1);
        allowed.ok_or_else(|| Error::Unsupported(format!("the formats {mask:#b}; there is no DLA backend")))
    }

    /// How many channels make one vector, which is the unit of [`crate::Context::tensor_strides`].
    pub fn vector_size(self) -> usize {
        match self {
            Linear | Hwc | Dhwc => 1,
            Chw2 => 2,
            Chw4 => 4,
            Hwc8 | Dhwc8 => 8,
            Chw16 | Hwc16 => 16,
            Chw32 | Cdhw32 => 32,
        }
    }

    /// The axis of the channels. A row-major tensor has none, and neither has one with too few axes.
    pub fn channel_axis(self, rank: usize) -> Option<usize> {
        match self {
            Linear => None,
            Dhwc | Dhwc8 | Cdhw32 => rank.checked_sub(4),
            _ => rank.checked_sub(3),
        }
    }
}

/// What a format other than row-major means for one tensor.
#[derive(Debug, Clone, Copy)]
struct Packing {
    axis: usize,
    channels: usize,
    blocks: usize,
    lanes: usize,
}

impl Packing {
    fn new(format: TensorFormat, shape: &[Option<usize>]) -> Option<Self> {
        let axis = format.channel_axis(shape.len())?;
        let channels = shape[axis].filter(|&channels| channels > 0)?;
        let lanes = match format {
            Chw2 | Chw4 | Chw16 | Chw32 | Cdhw32 => format.vector_size(),
            _ => channels.next_multiple_of(format.vector_size()),
        };
        Some(Self { axis, channels, blocks: channels.div_ceil(lanes), lanes })
    }

    fn stored<T: Clone + From<usize>>(self, shape: &[T]) -> Vec<T> {
        let mut stored = shape.to_vec();
        stored[self.axis] = self.blocks.into();
        stored.push(self.lanes.into());
        stored
    }

    /// The shape with `sizes` in the place of the channels.
    fn with_channels(self, shape: &[Dim], sizes: &[usize]) -> Vec<Dim> {
        let sizes = sizes.iter().map(|&size| size.into());
        shape[..self.axis].iter().cloned().chain(sizes).chain(shape[self.axis + 1..].iter().cloned()).collect()
    }

    /// The stored position of each element, in row-major order.
    fn positions(self, shape: &[usize]) -> impl Iterator<Item = usize> {
        let pixels: usize = shape[self.axis + 1..].iter().product();
        (0..shape.iter().product()).map(move |at: usize| {
            let item = at / pixels / self.channels;
            let channel = at / pixels % self.channels;
            let pixel = at % pixels;
            ((item * self.blocks + channel / self.lanes) * pixels + pixel) * self.lanes + channel % self.lanes
        })
    }

    fn add_input(self, graph: &mut Graph, name: &str, Type { dtype, shape }: &Type) -> tk_ir::Result<ValueId> {
        let rank = shape.len();
        let after = self.axis + 1;
        let stored = graph.add_input(name, Type::new(*dtype, self.stored(shape)));
        let perm = (0..after).chain([rank]).chain(after..rank).collect();
        let blocks = graph.add(name, Op::Transpose { perm }, &[stored])?;
        let padded = Op::Reshape { shape: self.with_channels(shape, &[self.blocks * self.lanes]) };
        let padded = graph.add(name, padded, &[blocks])?;
        graph.add(
            name,
            Op::Slice { starts: vec![0.into(); rank], steps: vec![1; rank], shape: shape.clone() },
            &[padded],
        )
    }

    fn pack(self, graph: &mut Graph, name: &str, mut value: ValueId) -> tk_ir::Result<ValueId> {
        let Type { dtype, shape } = graph.ty(value).clone();
        let rank = shape.len();
        let after = self.axis + 1;
        let padding = self.blocks * self.lanes - self.channels;
        if padding > 0 {
            let zero = graph.add_constant("", Tensor::from_bytes(dtype, vec![1; rank], vec![0; dtype.size()])?);
            let zeros = graph.add(name, Op::Expand { shape: self.with_channels(&shape, &[padding]) }, &[zero])?;
            value = graph.add(name, Op::Concat { axis: self.axis }, &[value, zeros])?;
        }
        let blocks = Op::Reshape { shape: self.with_channels(&shape, &[self.blocks, self.lanes]) };
        let blocks = graph.add(name, blocks, &[value])?;
        graph.add(name, Op::Transpose { perm: (0..after).chain(after + 1..=rank).chain([after]).collect() }, &[blocks])
    }
}

impl IoTensor {
    fn packing(&self) -> Option<Packing> {
        Packing::new(self.format, &self.shape)
    }

    /// The tensor that the stored graph's input or output stands for.
    pub(crate) fn in_format(mut self, IoFormat { format, channels }: IoFormat) -> Result<Self> {
        let stored = self.shape.clone();
        self.format = TensorFormat::best_of(1u32.checked_shl(format).unwrap_or(0))?;
        self.shape.pop();
        if let Some(axis) = self.format.channel_axis(self.shape.len()) {
            self.shape[axis] = Some(channels as usize);
        }
        let fits = self.packing().is_some_and(|packing| packing.stored(&self.shape) == stored);
        ensure!(fits, "the engine is damaged: {:?} does not have the shape of its format", self.name);
        Ok(self)
    }

    /// One of its shapes as the stored graph has it.
    pub(crate) fn stored_shape<T: Clone + From<usize>>(&self, shape: &[T]) -> Vec<T> {
        self.packing().map_or_else(|| shape.to_vec(), |packing| packing.stored(shape))
    }

    /// Undoes [`Self::stored_shape`].
    pub(crate) fn restore_shape<T: From<usize>>(&self, stored: &mut Vec<T>) {
        if let Some(packing) = self.packing().filter(|_| stored.len() > self.shape.len()) {
            stored.pop();
            stored[packing.axis] = packing.channels.into();
        }
    }

    /// In vectors, and `None` where a size that it depends on is.
    pub(crate) fn strides(&self, shape: &[Option<usize>]) -> Vec<Option<usize>> {
        let stored = self.stored_shape(shape);
        let after = |axis: usize| stored[axis + 1..].iter().try_fold(1usize, |all, &size| all.checked_mul(size?));
        let channels_last = self.packing().filter(|_| matches!(self.format, Hwc | Dhwc | Hwc8 | Dhwc8 | Hwc16));
        let stride = |axis| match channels_last {
            Some(packing) if packing.axis == axis => Some(1),
            _ => Some(after(axis)? / self.format.vector_size()),
        };
        (0..shape.len()).map(stride).collect()
    }

    fn packing_at(&self, shape: &[usize]) -> Result<Option<Packing>> {
        let fits = |packing: Packing| shape.len() == self.shape.len() && shape[packing.axis] == packing.channels;
        let given = || shape_text(shape);
        let own = || shape_text(&self.shape);
        ensure!(self.packing().is_none_or(fits), "{:?} cannot be {}: the engine has {}", self.name, given(), own());
        Ok(self.packing())
    }

    /// A row-major tensor's elements as they lie in device memory in this format, with zeros for padding.
    pub fn pack(&self, tensor: &Tensor) -> Result<Tensor> {
        let Some(packing) = self.packing_at(tensor.shape())? else { return Ok(tensor.clone()) };
        let shape = packing.stored(tensor.shape());
        let size = tensor.dtype().size();
        let mut bytes = memory::zeroed::<u8>(shape.iter().product::<usize>() * size)?;
        for (at, element) in packing.positions(tensor.shape()).zip(tensor.bytes().chunks_exact(size)) {
            bytes[at * size..][..size].copy_from_slice(element);
        }
        Ok(Tensor::from_bytes(tensor.dtype(), shape, bytes)?)
    }

    /// The row-major tensor of this shape, from a copy of its device memory.
    pub fn unpack(&self, shape: &[usize], memory: impl Into<bytes::Bytes>) -> Result<Tensor> {
        let packing = self.packing_at(shape)?;
        let stored = Tensor::from_bytes(self.dtype, self.stored_shape(shape), memory)?;
        let size = self.dtype.size();
        let Some(packing) = packing else { return Ok(stored) };
        let bytes = packing.positions(shape).flat_map(|at| &stored.bytes()[at * size..][..size]).copied();
        let bytes = memory::collect(shape.iter().product::<usize>() * size, bytes)?;
        Ok(Tensor::from_bytes(self.dtype, shape, bytes)?)
    }
}

/// Gives the named inputs and outputs, and the profiles, their stored shapes. It returns what the engine must keep.
pub(crate) fn apply(
    formats: &HashMap<&str, TensorFormat>,
    graph: &mut Graph,
    options: &mut Options,
) -> Result<BTreeMap<String, IoFormat>> {
    let mut packings = HashMap::new();
    let mut kept = BTreeMap::new();
    for IoTensor { name, shape, .. } in
        [graph.inputs(), graph.outputs()].iter().flat_map(|ports| IoTensor::all(graph, ports))
    {
        let Some(&format) = formats.get(name.as_str()) else { continue };
        let packing = Packing::new(format, &shape).filter(|packing| u32::try_from(packing.channels).is_ok());
        let packing = packing.ok_or_else(|| {
            let why = "it needs a fixed number of channels, and the format's axes after them";
            Error::Invalid(format!("{name:?} is {}, and cannot have the format {format:?}: {why}", shape_text(&shape)))
        })?;
        kept.insert(name.clone(), IoFormat { format: format as u32, channels: packing.channels as u32 });
        packings.insert(name, packing);
    }
    if packings.is_empty() {
        return Ok(kept);
    }
    for (port, ShapeRange { min, opt, max }) in
        options.profiles.iter_mut().flat_map(|profile| graph.inputs().iter().zip(&mut profile.inputs))
    {
        if let Some(packing) = packings.get(&port.name) {
            [*min, *opt, *max] = [&*min, &*opt, &*max].map(|shape| packing.stored(shape));
        }
    }
    *graph = wrapped(
        graph,
        &|graph, name, ty| packings.get(name).map(|packing| packing.add_input(graph, name, ty)),
        &|graph, name, value| packings.get(name).map(|packing| packing.pack(graph, name, value)),
    )?;
    Ok(kept)
}

/// What a converter has added for an input or an output, or `None` if that stays as it is.
type Converted = Option<tk_ir::Result<ValueId>>;

/// The graph with conversions before its inputs and after its outputs.
pub(crate) fn wrapped(
    inner: &Graph,
    add_input: &dyn Fn(&mut Graph, &str, &Type) -> Converted,
    convert_output: &dyn Fn(&mut Graph, &str, ValueId) -> Converted,
) -> tk_ir::Result<Graph> {
    let mut graph = Graph::default();
    let mut own = HashMap::new();
    for name in inner.symbols() {
        graph.add_symbol(name, 0, 0);
    }
    for value in inner.values() {
        if let Source::Constant { name, tensor } = inner.source(value) {
            own.insert(value, graph.add_constant(name, tensor.clone()));
        }
    }
    for Port { name, value } in inner.inputs() {
        let input = match add_input(&mut graph, name, inner.ty(*value)) {
            Some(converted) => converted?,
            None => graph.add_input(name, inner.ty(*value).clone()),
        };
        own.insert(*value, input);
    }
    for node in inner.nodes() {
        let operands: Vec<ValueId> = node.inputs.iter().map(|input| own[input]).collect();
        own.extend(node.outputs.iter().copied().zip(graph.add_node(&node.name, node.op.clone(), &operands)?.to_vec()));
    }
    for Port { name, value } in inner.outputs() {
        let output = convert_output(&mut graph, name, own[value]).unwrap_or(Ok(own[value]))?;
        graph.add_output(name, output);
    }
    for check in inner.checks() {
        graph.require_equal(check.left.clone(), check.right.clone(), check.what.clone())?;
    }
    Ok(graph)
}
