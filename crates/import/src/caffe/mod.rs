//! Reads Caffe networks. Each layer becomes ONNX layers, which are lowered at once to learn their shapes.

mod layers;
mod text;
mod weights;

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use tk_ir::{DType, Dim, Result, Symbol, Tensor, Type, ensure};

pub use weights::read_caffe_blob;

use crate::build::{Builder, Val};
use crate::limits::{MOST_AXES, MOST_MADE_UP_BYTES, at_most};
use crate::problem::within;
use crate::scope::{Item, Library, Scope};
use crate::{Axis, Input, Network, NetworkLayer, Problem, Problems};
use text::Message;

impl Network {
    /// Reads a deploy `.prototxt` and its `.caffemodel`. Without one, the weights are made up, for timing.
    ///
    /// Each blob's last value is the tensor of that name, and the outputs are the blobs that nothing
    /// reads. The first axis of each input takes any size.
    pub fn from_caffe(deploy: &[u8], weights: Option<Bytes>) -> Result<Self, Problems> {
        let text = str::from_utf8(deploy).map_err(|why| invalid!("the deploy file is not UTF-8 text ({why})"))?;
        let net = Message::parse(text).map_err(|error| within(error, "the deploy file"))?;
        let layers: Vec<&Message> =
            net.messages("layer").chain(net.messages("layers")).filter(|layer| is_deployed(layer)).collect();
        if layers.is_empty() {
            return Err(invalid!("the deploy file has no layers").into());
        }
        let nothing = Network::default();
        let library = Library::new(&nothing, None);
        let mut builder = Builder::default();
        let mut translator = Translator {
            network: Network { name: net.get("name", String::new())?, producer: "Caffe".into(), ..Network::default() },
            batch: builder.symbol("batch", 1, Symbol::UNBOUNDED).into(),
            builder,
            scope: Scope::new(&library),
            trained: weights.map(weights::read).transpose()?,
            made_up_bytes: 0,
            blobs: HashMap::new(),
            name: String::new(),
        };
        let names = net.all::<String>("input")?;
        let old = net.all::<i64>("input_dim")?;
        let shapes =
            net.messages("input_shape").map(|shape| shape.all("dim")).chain(old.chunks(4).map(|dims| Ok(dims.into())));
        translator.inputs(&names, &shapes.collect::<Result<Vec<_>>>()?)?;
        translator.translate_all(&layers)
    }
}

/// Whether the layer is part of the network in the test phase.
fn is_deployed(layer: &Message) -> bool {
    let holds = |rule: &Message| rule.choice("phase", &["TRAIN", "TEST"], 1) == Ok(1) && !rule.has("stage");
    !layer.messages("exclude").any(holds) && (!layer.has("include") || layer.messages("include").any(holds))
}

struct Translator<'a> {
    network: Network,
    builder: Builder,
    scope: Scope<'a>,
    batch: Dim,
    trained: Option<HashMap<String, Vec<Tensor>>>,
    made_up_bytes: usize,
    /// The tensor that holds each blob's present value.
    blobs: HashMap<String, String>,
    /// The Caffe layer being translated.
    name: String,
}

impl Translator<'_> {
    fn inputs(&mut self, names: &[String], shapes: &[Vec<i64>]) -> Result<()> {
        ensure!(shapes.len() == names.len() || shapes.len() == 1, "the inputs {names:?} need one shape each");
        for (name, sizes) in names.iter().zip(shapes.iter().cycle()) {
            let sizes = crate::onnx::shape_of(sizes)?;
            ensure!((1..=MOST_AXES).contains(&sizes.len()), "the input {name:?} cannot have {} axes", sizes.len());
            let shape = [Axis::Dynamic("batch".into())].into_iter().chain(sizes[1..].iter().copied().map(Axis::Fixed));
            self.network.inputs.push(Input { name: name.clone(), dtype: DType::F32, shape: Some(shape.collect()) });
            let shape = [self.batch.clone()].into_iter().chain(sizes[1..].iter().copied().map(Dim::from));
            self.scope.define(name, Item::Tensor(Val::new(Type::new(DType::F32, shape))));
            self.blobs.insert(name.clone(), name.clone());
        }
        Ok(())
    }

    fn translate_all(mut self, layers: &[&Message]) -> Result<Network, Problems> {
        let mut problems = Vec::new();
        let mut missing = HashSet::new();
        let mut unread = Vec::<String>::new();
        for (index, layer) in layers.iter().enumerate() {
            let bottoms: Vec<String> = layer.all("bottom")?;
            let tops: Vec<String> = layer.all("top")?;
            let name = layer.get("name", String::new())?;
            let op_type = layer.get("type", String::new())?;
            let kind = op_type.replace('_', "").to_ascii_lowercase();
            let is_blocked = bottoms.iter().any(|blob| missing.contains(blob));
            self.name = name.clone();
            let outcome = match layers::find(&kind) {
                None if kind == "input" => {
                    let shapes = layer.message("input_param").messages("shape").map(|shape| shape.all("dim"));
                    shapes.collect::<Result<Vec<_>>>().and_then(|shapes| self.inputs(&tops, &shapes))
                }
                None => Err(unsupported!("the Caffe layer type {op_type:?}")),
                Some(_) if is_blocked => Ok(()),
                Some(translation) => self.translate(layer, translation, &bottoms, &tops),
            };
            missing.extend(tops.iter().filter(|_| is_blocked || outcome.is_err()).cloned());
            problems.extend(outcome.err().map(|error| Problem { index: Some(index), name, op_type, error }));
            unread.retain(|blob| !bottoms.contains(blob) && !tops.contains(blob));
            unread.extend(tops);
        }
        if !problems.is_empty() {
            return Err(Problems(problems));
        }
        // An input that a layer overwrites in place keeps the blob's name.
        let is_input = |blob: &String| self.network.inputs.iter().any(|input| input.name == *blob);
        let names: HashMap<&String, &String> =
            self.blobs.iter().filter(|(blob, _)| !is_input(blob)).map(|(blob, tensor)| (tensor, blob)).collect();
        self.network.outputs = unread.iter().map(|blob| self.blobs[blob].clone()).collect();
        let in_layers =
            self.network.layers.iter_mut().flat_map(|layer| layer.inputs.iter_mut().chain(&mut layer.outputs));
        for tensor in in_layers.chain(&mut self.network.outputs) {
            *tensor = names.get(tensor).map_or(&*tensor, |blob| blob).clone();
        }
        Ok(self.network)
    }

    fn translate(
        &mut self,
        layer: &Message,
        translation: &layers::Translation,
        bottoms: &[String],
        tops: &[String],
    ) -> Result<()> {
        let tensor = |blob: &String| {
            self.blobs.get(blob).cloned().ok_or_else(|| invalid!("no layer before it makes the blob {blob:?}"))
        };
        let inputs = bottoms.iter().map(tensor).collect::<Result<Vec<_>>>()?;
        ensure!(!inputs.is_empty(), "it has no bottom");
        let settings = layer.message(translation.settings).only(translation.fields)?;
        let inputs: Vec<&str> = inputs.iter().map(String::as_str).collect();
        let outputs = (translation.translate)(self, settings, &inputs, tops.len())?;
        ensure!(outputs.len() == tops.len(), "it has {} tops, but makes {}", tops.len(), outputs.len());
        self.blobs.extend(tops.iter().cloned().zip(outputs));
        Ok(())
    }

    fn shape(&self, tensor: &str) -> Result<Vec<Dim>> {
        Ok(self.scope.get(tensor)?.tensor()?.shape.clone())
    }

    /// Adds a layer with one output, and gives that tensor.
    fn add(&mut self, layer: NetworkLayer) -> Result<String> {
        let output = format!("{} (value {})", self.name, self.network.layers.len());
        let layer = NetworkLayer { name: self.name.clone(), outputs: vec![output.clone()], ..layer };
        self.scope.step(&mut self.builder, &[&layer], &[])?;
        self.network.layers.push(layer);
        Ok(output)
    }

    fn constant(&mut self, tensor: Tensor) -> String {
        self.keep(format!("{} (constant {})", self.name, self.network.weights.len()), tensor)
    }

    fn keep(&mut self, name: String, tensor: Tensor) -> String {
        self.scope.define(&name, Item::Tensor(tensor.clone().into()));
        self.network.weights.insert(name.clone(), tensor);
        name
    }

    /// The layer's trained blob at a position, in this shape.
    fn blob(&mut self, position: usize, shape: &[Dim]) -> Result<Tensor> {
        let sizes: Option<Vec<i64>> = shape.iter().map(Dim::as_const).collect();
        let shape =
            crate::onnx::shape_of(&sizes.ok_or_else(|| unsupported!("weights whose shape depends on the batch"))?)?;
        let count: usize = shape.iter().product();
        let Some(trained) = &self.trained else {
            self.made_up_bytes += 4 * count;
            at_most(self.made_up_bytes, MOST_MADE_UP_BYTES, "bytes of made-up weights")?;
            // Vectors are positive, as variances must be, and matrices keep the size of their input.
            let (centre, reach) =
                if shape.len() < 2 { (1.0, 0.25) } else { (0.0, (3.0 * shape[0] as f32 / count as f32).sqrt()) };
            let mut random = fastrand::Rng::with_seed(self.made_up_bytes as u64);
            return Ok(Tensor::new(shape, (0..count).map(|_| centre + reach * (2.0 * random.f32() - 1.0)).collect()));
        };
        let blob = trained.get(&self.name).and_then(|blobs| blobs.get(position));
        let blob = blob.ok_or_else(|| invalid!("the weights file has no blob {position} for this layer"))?;
        ensure!(
            blob.len() == count,
            "its blob {position} has {} numbers, but the deploy file needs {shape:?}",
            blob.len()
        );
        blob.reshaped(shape)
    }

    /// [`Self::blob`] as a weight of the network.
    fn weight(&mut self, position: usize, shape: &[Dim]) -> Result<String> {
        let name = format!("{} (blob {position})", self.name);
        let blob = self.blob(position, shape)?;
        Ok(if self.network.weights.contains_key(&name) { self.constant(blob) } else { self.keep(name, blob) })
    }
}
