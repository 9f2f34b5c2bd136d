//! Derives the constants that launches read, on the GPU, from the graph's named weights.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use tk_engine::arena::ALIGNMENT;
use tk_engine::{Address, Result};
use tk_ir::ValueId;
use tk_passes::{BufferId, Constants, Home, Program};

use crate::driver::{Memory, Stream};
use crate::launch::{Format, Packing, Pointer};
use crate::service::Service;

pub struct Weights {
    memory: Memory,
    packed: HashMap<Arc<Packing>, usize>,
    plain: HashMap<BufferId, usize>,
}

/// What is made from one constant, as offsets in the weights' memory.
#[derive(Default)]
struct Derived<'a> {
    copies: Vec<usize>,
    /// Each with the place of its runs in the table.
    packings: Vec<(&'a Packing, usize, usize)>,
}

impl Weights {
    pub fn derive<'a>(
        program: &Program,
        pointers: impl IntoIterator<Item = &'a Pointer>,
        service: &Service,
        stream: &Stream,
    ) -> Result<Self> {
        let mut packed = HashMap::new();
        let mut plain = HashMap::new();
        let mut bytes = 0;
        let mut by_source = BTreeMap::<ValueId, Derived>::new();
        let mut table = Vec::new();
        let size_of = |value: ValueId| {
            program.graph.ty(value).elements().constant_term() as usize * program.graph.ty(value).dtype.size()
        };
        for pointer in pointers {
            match pointer {
                Pointer::Packed(packing) if !packed.contains_key(packing) => {
                    packed.insert(packing.clone(), bytes);
                    if let Some(source) = packing.source {
                        by_source.entry(source).or_default().packings.push((packing, bytes, size_of_val(&table[..])));
                        table.extend_from_slice(&packing.runs);
                    }
                    bytes += packing.bytes().next_multiple_of(ALIGNMENT);
                }
                Pointer::Buffer(buffer, _) if !plain.contains_key(buffer) => {
                    let Home::Constant(value) = program.buffers[buffer.0].home else { continue };
                    plain.insert(*buffer, bytes);
                    by_source.entry(value).or_default().copies.push(bytes);
                    bytes += size_of(value).next_multiple_of(ALIGNMENT);
                }
                _ => {}
            }
        }
        let memory = Memory::new(&stream.gpu, bytes)?;
        memory.clear(stream)?;
        // The table of runs, then room for one source at a time.
        let table_bytes = size_of_val(&table[..]).next_multiple_of(ALIGNMENT);
        let largest = by_source
            .iter()
            .filter(|(_, derived)| !derived.packings.is_empty())
            .map(|(&value, _)| size_of(value))
            .max();
        let staging = Memory::new(&stream.gpu, table_bytes + largest.unwrap_or(0))?;
        staging.write(0, bytemuck::cast_slice(&table), stream)?;
        for (value, derived) in by_source {
            let tensor = Constants::new(&program.graph).get(value)?;
            derived.copies.iter().try_for_each(|&offset| memory.write(offset, tensor.bytes(), stream))?;
            let Some(format) = Format::of_operand(tensor.dtype()).filter(|_| !derived.packings.is_empty()) else {
                continue;
            };
            staging.write(table_bytes, tensor.bytes(), stream)?;
            for (packing, offset, runs) in derived.packings {
                let to = memory.address + offset as u64;
                let from = staging.address + table_bytes as u64;
                // SAFETY: all three were sized and filled above, and outlive the wait below.
                unsafe { service.pack(packing, to, (from, format), staging.address + runs as u64, stream) }?;
            }
        }
        stream.synchronize()?;
        Ok(Self { memory, packed, plain })
    }

    /// The start of a constant's buffer.
    pub fn buffer(&self, buffer: BufferId) -> Option<Address> {
        self.base(&Pointer::Buffer(buffer, 0.into()))
    }

    /// The start of a packing or of a constant's buffer; `None` for any other buffer.
    pub fn base(&self, pointer: &Pointer) -> Option<Address> {
        let offset = match pointer {
            Pointer::Packed(packing) => self.packed.get(packing),
            Pointer::Buffer(buffer, _) => self.plain.get(buffer),
        };
        offset.map(|&offset| self.memory.address + offset as u64)
    }
}
