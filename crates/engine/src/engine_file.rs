//! The engine file, as docs/engine-format.md lays it out.

use std::collections::{BTreeMap, HashMap};
use std::io::{Seek, Write};

use bytes::Bytes;
use prost::Message;
use tk_ir::Graph;

use crate::envelope::{Envelope, HEADER_BYTES, Opened};
use crate::files::{WORTH_MAPPING, in_pieces, map_unnamed_file};
use crate::{FormatError, Options, Precision, Profile, Result, ShapeRange, stored_graph};

/// The newest version of the engine format that this release reads, and the one that it writes.
pub const FORMAT_VERSION: u32 = 1;
const ENGINE: Envelope = Envelope { magic: *b"\x89TKE\r\n\x1a\n", version: FORMAT_VERSION };
const ALIGNMENT: usize = 64;

/// Where an engine came from.
#[derive(Clone, PartialEq, Eq, Message)]
#[non_exhaustive]
pub struct Provenance {
    /// The release of tensorkiln that built it.
    #[prost(string, tag = "1")]
    pub release: String,
    /// The network's name.
    #[prost(string, tag = "2")]
    pub name: String,
    /// The BLAKE3 hash of the model file in hexadecimal, or empty for a network built by hand.
    #[prost(string, tag = "3")]
    pub model_hash: String,
    /// The model file's own metadata.
    #[prost(btree_map = "string, string", tag = "4")]
    pub model_metadata: BTreeMap<String, String>,
    /// What the builder's user attached.
    #[prost(btree_map = "string, string", tag = "5")]
    pub metadata: BTreeMap<String, String>,
    /// The limit on the leading axis that an implicit-batch program does not see, or zero.
    #[prost(uint32, tag = "6")]
    pub implicit_batch: u32,
    /// The inputs and outputs that are not row-major. The graph has them as they lie in memory.
    #[doc(hidden)]
    #[prost(btree_map = "string, message", tag = "7")]
    pub formats: BTreeMap<String, IoFormat>,
}

#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct IoFormat {
    /// The number of TensorRT's `TensorFormat`.
    #[prost(uint32, tag = "1")]
    pub format: u32,
    /// Without the padding.
    #[prost(uint32, tag = "2")]
    pub channels: u32,
}

/// A backend's tuning choices and machine code for one target.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Plan {
    pub target: String,
    /// The release that made it; no other release uses it.
    pub release: String,
    pub bytes: Bytes,
}

#[derive(Debug, Clone, PartialEq)]
pub struct EngineFile {
    pub provenance: Provenance,
    pub options: Options,
    pub graph: Graph,
    pub plans: Vec<Plan>,
}

#[derive(Message)]
struct Manifest {
    #[prost(message, required, tag = "1")]
    provenance: Provenance,
    #[prost(message, required, tag = "2")]
    options: StoredOptions,
    #[prost(message, required, tag = "3")]
    graph: Section,
    #[prost(message, repeated, tag = "4")]
    weights: Vec<Section>,
    #[prost(message, repeated, tag = "5")]
    plans: Vec<StoredPlan>,
}

/// Offsets count from the first aligned position after the manifest.
#[derive(Clone, Copy, Message)]
struct Section {
    #[prost(uint64, tag = "1")]
    offset: u64,
    #[prost(uint64, tag = "2")]
    length: u64,
}

#[derive(Message)]
struct StoredPlan {
    #[prost(string, tag = "1")]
    target: String,
    #[prost(string, tag = "2")]
    release: String,
    #[prost(message, required, tag = "3")]
    section: Section,
}

#[derive(Message)]
struct StoredOptions {
    #[prost(bool, tag = "1")]
    tf32: bool,
    #[prost(bool, tag = "2")]
    fp16: bool,
    #[prost(bool, tag = "3")]
    bf16: bool,
    #[prost(message, repeated, tag = "4")]
    profiles: Vec<StoredProfile>,
    #[prost(uint64, optional, tag = "5")]
    workspace_limit: Option<u64>,
    #[prost(uint32, tag = "6")]
    optimization_level: u32,
    #[prost(bool, tag = "7")]
    host_fallback: bool,
    #[prost(uint32, optional, tag = "8")]
    max_aux_streams: Option<u32>,
    #[prost(string, repeated, tag = "9")]
    fp32_layers: Vec<String>,
    #[prost(bool, tag = "20")]
    cublas: bool,
}

#[derive(Message)]
struct StoredProfile {
    #[prost(message, repeated, tag = "1")]
    inputs: Vec<StoredRange>,
}

#[derive(Message)]
struct StoredRange {
    #[prost(uint64, repeated, tag = "1")]
    min: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    opt: Vec<u64>,
    #[prost(uint64, repeated, tag = "3")]
    max: Vec<u64>,
}

impl From<&Options> for StoredOptions {
    fn from(options: &Options) -> Self {
        let sizes = |shape: &[usize]| shape.iter().map(|&size| size as u64).collect();
        let range = |r: &ShapeRange| StoredRange { min: sizes(&r.min), opt: sizes(&r.opt), max: sizes(&r.max) };
        let profile = |profile: &Profile| StoredProfile { inputs: profile.inputs.iter().map(range).collect() };
        let Precision { tf32, fp16, bf16 } = options.precision;
        Self {
            tf32,
            fp16,
            bf16,
            profiles: options.profiles.iter().map(profile).collect(),
            workspace_limit: options.workspace_limit,
            optimization_level: options.optimization_level.into(),
            host_fallback: options.host_fallback,
            max_aux_streams: options.max_aux_streams,
            fp32_layers: options.fp32_layers.clone(),
            cublas: options.cublas,
        }
    }
}

impl From<StoredOptions> for Options {
    fn from(stored: StoredOptions) -> Self {
        let sizes = |shape: Vec<u64>| shape.into_iter().map(|size| size as usize).collect();
        let range = |r: StoredRange| ShapeRange { min: sizes(r.min), opt: sizes(r.opt), max: sizes(r.max) };
        let profile = |profile: StoredProfile| Profile { inputs: profile.inputs.into_iter().map(range).collect() };
        Self {
            precision: Precision { tf32: stored.tf32, fp16: stored.fp16, bf16: stored.bf16 },
            profiles: stored.profiles.into_iter().map(profile).collect(),
            workspace_limit: stored.workspace_limit,
            optimization_level: stored.optimization_level.min(5) as u8,
            host_fallback: stored.host_fallback,
            max_aux_streams: stored.max_aux_streams,
            fp32_layers: stored.fp32_layers,
            cublas: stored.cublas,
        }
    }
}

/// Lays out the sections. Equal contents share one.
#[derive(Default)]
struct Layout<'a> {
    placed: Vec<(Section, &'a [u8])>,
    /// Positions in `placed`, by length and first bytes: cheaper than hashing whole weights.
    similar: HashMap<(usize, &'a [u8]), Vec<usize>>,
    end: usize,
}

impl<'a> Layout<'a> {
    fn place(&mut self, bytes: &'a [u8]) -> Section {
        let similar = self.similar.entry((bytes.len(), &bytes[..bytes.len().min(256)])).or_default();
        if let Some(&same) = similar.iter().find(|&&other| self.placed[other].1 == bytes) {
            return self.placed[same].0;
        }
        let offset = self.end.next_multiple_of(ALIGNMENT);
        let section = Section { offset: offset as u64, length: bytes.len() as u64 };
        self.end = offset + bytes.len();
        similar.push(self.placed.len());
        self.placed.push((section, bytes));
        section
    }
}

/// A file's bytes after its header, as the runs of which they are made.
struct Body<'a> {
    runs: Vec<&'a [u8]>,
    manifest_bytes: usize,
    /// Of the whole file.
    length: usize,
}

impl Body<'_> {
    fn in_memory(&self) -> Result<Vec<u8>> {
        let mut file = tk_ir::memory::reserve(self.length)?;
        file.resize(HEADER_BYTES, 0);
        self.runs.iter().for_each(|run| file.extend_from_slice(run));
        ENGINE.seal(&mut file, self.manifest_bytes);
        Ok(file)
    }

    /// The mapped file, and the hash of the body.
    fn on_disk(&self) -> Option<(Bytes, blake3::Hash)> {
        let mut hasher = blake3::Hasher::new();
        let bytes = map_unnamed_file(self.length as u64, &Default::default(), |file| {
            hasher.reset();
            file.write_all(&[0; HEADER_BYTES])?;
            let write = |sink: &mut (dyn Write + Send)| {
                self.runs.iter().try_for_each(|run| in_pieces(run, |piece| sink.write_all(piece)))
            };
            tk_ir::parallel::map(vec![&mut *file as _, &mut hasher as _], write)
                .into_iter()
                .collect::<std::io::Result<()>>()?;
            file.rewind()?;
            file.write_all(&ENGINE.header(self.length, self.manifest_bytes, hasher.finalize()))
        })?;
        Some((bytes, hasher.finalize()))
    }
}

impl EngineFile {
    /// Equal engines give equal bytes.
    pub fn encode(&self) -> Result<Vec<u8>> {
        self.with_body(|body| body.in_memory())
    }

    /// [`EngineFile::encode`] and then [`EngineFile::decode`], but a large engine goes to a mapped file that has no
    /// name. Its weights then take no memory until they are read.
    pub fn encode_mapped(&self) -> Result<(Bytes, Self, [u8; 32])> {
        let (bytes, hash) =
            self.with_body(|body| match (body.length as u64 >= WORTH_MAPPING).then(|| body.on_disk()) {
                Some(Some((bytes, hash))) => Ok((bytes, Some(hash))),
                _ => body.in_memory().map(|bytes| (bytes.into(), None)),
            })?;
        let opened = ENGINE.open_with(&bytes, |body| hash.unwrap_or_else(|| crate::hash(body)));
        let (file, checksum) = opened
            .and_then(|opened| Self::read(&bytes, opened))
            .map_err(|error| tk_ir::Error::Invalid(format!("cannot load the engine: {error}")))?;
        Ok((bytes, file, checksum))
    }

    fn with_body<T>(&self, write: impl FnOnce(&Body) -> T) -> T {
        let (graph, weights) = stored_graph::encode(&self.graph);
        let mut layout = Layout::default();
        let manifest = Manifest {
            provenance: self.provenance.clone(),
            options: (&self.options).into(),
            graph: layout.place(&graph),
            weights: weights.iter().map(|weight| layout.place(weight.bytes())).collect(),
            plans: (self.plans.iter())
                .map(|Plan { target, release, bytes }| StoredPlan {
                    target: target.clone(),
                    release: release.clone(),
                    section: layout.place(bytes),
                })
                .collect(),
        }
        .encode_to_vec();
        let start = (HEADER_BYTES + manifest.len()).next_multiple_of(ALIGNMENT);
        let mut runs = vec![&manifest[..]];
        let mut length = HEADER_BYTES + manifest.len();
        for (section, bytes) in layout.placed {
            let offset = start + section.offset as usize;
            runs.extend([&[0; ALIGNMENT][..offset - length], bytes]);
            length = offset + bytes.len();
        }
        write(&Body { runs, manifest_bytes: manifest.len(), length })
    }

    /// Checks the file and returns it with its checksum. Weights and plans share `file`'s memory.
    pub fn decode(file: &Bytes) -> Result<(Self, [u8; 32]), FormatError> {
        Self::read(file, ENGINE.open(file)?)
    }

    fn read(file: &Bytes, opened: Opened) -> Result<(Self, [u8; 32]), FormatError> {
        let manifest = Manifest::decode(opened.head)?;
        let start = (HEADER_BYTES + opened.head.len()).next_multiple_of(ALIGNMENT);
        let section = |Section { offset, length }| {
            let bytes = file.get(start..).and_then(|data| data.get(offset as usize..)?.get(..length as usize));
            bytes.map(|bytes| file.slice_ref(bytes)).ok_or(FormatError::Damaged("a section lies outside it".into()))
        };
        let weight = |position: usize| section(*manifest.weights.get(position)?).ok();
        let graph = stored_graph::decode(&section(manifest.graph)?, &weight)
            .map_err(|error| FormatError::Damaged(error.to_string()))?;
        let plans = manifest.plans.into_iter().map(|StoredPlan { target, release, section: place }| {
            Ok::<_, FormatError>(Plan { target, release, bytes: section(place)? })
        });
        let plans = plans.collect::<Result<_, _>>()?;
        let options = Options::from(manifest.options);
        if options.profiles.is_empty() || !options.profiles.iter().all(|profile| covers(profile, &graph)) {
            return Err(FormatError::Damaged("its profiles do not match its inputs".into()));
        }
        Ok((Self { provenance: manifest.provenance, options, graph, plans }, opened.checksum))
    }
}

fn covers(profile: &Profile, graph: &Graph) -> bool {
    profile.inputs.len() == graph.inputs().len()
        && profile.inputs.iter().zip(graph.inputs()).all(|(ShapeRange { min, opt, max }, port)| {
            [min, opt, max].iter().all(|shape| shape.len() == graph.ty(port.value).rank())
        })
}
