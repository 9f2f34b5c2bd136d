//! Derives the constants that launches read, on the GPU, from the graph's named weights.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use tk_engine::arena::ALIGNMENT;
use tk_engine::{Address, ConstantId, ConstantIds, Result};
use tk_ir::ValueId;
use tk_passes::{BufferId, Constants, Home, Program};

use crate::driver::{Memory, Stream};
use crate::launch::{Format, Packing, Pointer};
use crate::service::Service;

/// Where one program's constants are.
pub struct Weights {
    /// Holds those that no earlier program had.
    memory: Memory,
    /// By the address of the recipe, which the launches keep alive.
    packed: HashMap<usize, Place>,
    plain: HashMap<BufferId, Place>,
}

#[derive(Clone, Copy)]
enum Place {
    /// In the memory of an earlier program.
    Shared(Address),
    /// An offset in the program's own memory.
    Own(usize),
}

/// What a constant is made from. Without an id, it is only known within its program.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Source {
    Zeros,
    Shared(ConstantId),
    Own(ValueId),
}

/// The forms in which each source is on the GPU: packed, or with `None` as it is.
type Forms = HashMap<Source, Vec<(Option<Arc<Packing>>, Place)>>;

/// Lets the programs of all profiles and branches use one copy of each weight.
#[derive(Default)]
pub struct SharedWeights {
    ids: ConstantIds,
    forms: Forms,
}

/// What is still to be made from one constant: each form with its offset.
type Pending<'a> = BTreeMap<ValueId, Vec<(Option<&'a Packing>, usize)>>;

/// Whether two recipes give the same from the same source.
fn pack_alike(a: &Packing, b: &Packing) -> bool {
    a.format == b.format
        && a.len == b.len
        && a.run_length == b.run_length
        && a.run_stride == b.run_stride
        && a.runs == b.runs
}

fn plain_bytes(program: &Program, value: ValueId) -> usize {
    let ty = program.graph.ty(value);
    ty.elements().constant_term() as usize * ty.dtype.size()
}

impl SharedWeights {
    /// The results of earlier calls must outlive this one's.
    pub fn derive<'a>(
        &mut self,
        program: &Program,
        pointers: impl IntoIterator<Item = &'a Pointer>,
        service: &Service,
        stream: &Stream,
    ) -> Result<Weights> {
        let ids = self.ids.of_graph(&program.graph);
        let source_of = |value: ValueId| ids[value.index()].map_or(Source::Own(value), Source::Shared);
        let weights = Weights::derive_missing(program, pointers, &source_of, &mut self.forms, service, stream)?;
        self.forms.retain(|source, _| !matches!(source, Source::Own(_)));
        for (_, place) in self.forms.values_mut().flatten() {
            *place = Place::Shared(weights.address(*place));
        }
        Ok(weights)
    }
}

impl Weights {
    /// Weights that are shared with no other program.
    pub fn derive<'a>(
        program: &Program,
        pointers: impl IntoIterator<Item = &'a Pointer>,
        service: &Service,
        stream: &Stream,
    ) -> Result<Self> {
        Self::derive_missing(program, pointers, &Source::Own, &mut Forms::new(), service, stream)
    }

    fn derive_missing<'a>(
        program: &Program,
        pointers: impl IntoIterator<Item = &'a Pointer>,
        source_of: &dyn Fn(ValueId) -> Source,
        forms: &mut Forms,
        service: &Service,
        stream: &Stream,
    ) -> Result<Self> {
        let mut total_bytes = 0;
        let mut pending = Pending::new();
        let mut place = |value: Option<ValueId>, packing: Option<&'a Arc<Packing>>, bytes: usize| {
            let known = forms.entry(value.map_or(Source::Zeros, source_of)).or_default();
            let is_same = |form: &Option<Arc<Packing>>| match (form, packing) {
                (Some(form), Some(packing)) => pack_alike(form, packing),
                (form, packing) => form.is_none() && packing.is_none(),
            };
            if let Some(&(_, place)) = known.iter().find(|(form, _)| is_same(form)) {
                return place;
            }
            let offset = total_bytes;
            total_bytes += bytes.next_multiple_of(ALIGNMENT);
            known.push((packing.cloned(), Place::Own(offset)));
            if let Some(value) = value {
                pending.entry(value).or_default().push((packing.map(|packing| &**packing), offset));
            }
            Place::Own(offset)
        };
        let mut packed = HashMap::new();
        let mut plain = HashMap::new();
        for pointer in pointers {
            match pointer {
                Pointer::Packed(packing) => {
                    packed.insert(Arc::as_ptr(packing).addr(), place(packing.source, Some(packing), packing.bytes()));
                }
                Pointer::Buffer(buffer, _) => {
                    if let Home::Constant(value) = program.buffers[buffer.0].home {
                        plain.insert(*buffer, place(Some(value), None, plain_bytes(program, value)));
                    }
                }
                Pointer::Mailbox => {}
            }
        }
        let memory = Memory::new(&stream.gpu, total_bytes)?;
        fill(&memory, program, &pending, service, stream)?;
        Ok(Self { memory, packed, plain })
    }

    fn address(&self, place: Place) -> Address {
        match place {
            Place::Shared(address) => address,
            Place::Own(offset) => self.memory.address + offset as Address,
        }
    }

    pub fn own_bytes(&self) -> usize {
        self.memory.bytes
    }

    /// The start of a constant's buffer.
    pub fn buffer(&self, buffer: BufferId) -> Option<Address> {
        self.plain.get(&buffer).map(|&place| self.address(place))
    }

    /// The start of a packing or of a constant's buffer; `None` for any other buffer.
    pub fn base(&self, pointer: &Pointer) -> Option<Address> {
        match pointer {
            Pointer::Packed(packing) => self.packed.get(&Arc::as_ptr(packing).addr()).map(|&place| self.address(place)),
            Pointer::Buffer(buffer, _) => self.buffer(*buffer),
            Pointer::Mailbox => None,
        }
    }
}

/// Uploads and packs the pending constants. The rest of the memory becomes zeros.
fn fill(memory: &Memory, program: &Program, pending: &Pending, service: &Service, stream: &Stream) -> Result<()> {
    memory.clear(stream)?;
    // Staging memory holds the runs of all packings, and then one source at a time.
    let packings = pending.values().flatten().filter_map(|(packing, _)| *packing);
    let table: Vec<[i64; 2]> = packings.flat_map(|packing| &packing.runs).copied().collect();
    let table_bytes = size_of_val(&table[..]).next_multiple_of(ALIGNMENT);
    let packed_sources = pending.iter().filter(|(_, forms)| forms.iter().any(|(packing, _)| packing.is_some()));
    let largest_source = packed_sources.map(|(&value, _)| plain_bytes(program, value)).max().unwrap_or(0);
    let staging = Memory::new(&stream.gpu, table_bytes + largest_source)?;
    staging.write(0, bytemuck::cast_slice(&table), stream)?;
    let staged_source = staging.address + table_bytes as Address;
    let mut runs = staging.address;
    for (&value, forms) in pending {
        let tensor = Constants::new(&program.graph).get(value)?;
        if forms.iter().any(|(packing, _)| packing.is_some()) {
            staging.write(table_bytes, tensor.bytes(), stream)?;
        }
        for &(packing, offset) in forms {
            let Some(packing) = packing else {
                memory.write(offset, tensor.bytes(), stream)?;
                continue;
            };
            if let Some(format) = Format::of_operand(tensor.dtype()) {
                // SAFETY: all three were sized and filled above, and outlive the wait below.
                unsafe {
                    service.pack(packing, memory.address + offset as Address, (staged_source, format), runs, stream)
                }?;
            }
            runs += size_of_val(&packing.runs[..]) as Address;
        }
    }
    stream.synchronize()
}
