//! A session's scratch memory: a stack, made of blocks that are the session's own or the caller's.

use crate::arena::ALIGNMENT;
use crate::queue::{Allocation, Queue};
use crate::{Address, Error, Result};

/// Where freeing waits for the whole device, up to this many outgrown bytes are kept rather than freed in a run.
const MOST_OUTGROWN_BYTES: usize = 256 << 20;

/// Gives a block of at least this many bytes, aligned to 16, that stays valid until the stream has passed the run.
pub type ScratchAllocator<'a> = dyn FnMut(usize) -> Result<Address> + 'a;

/// A piece of device memory.
pub struct Chunk {
    pub address: Address,
    pub bytes: usize,
    /// `None` if it is the caller's.
    owner: Option<Box<dyn Allocation>>,
    /// A graph that the caller captured may use it at any time, so it lasts as long as the session.
    is_captured: bool,
}

impl Chunk {
    fn lent(address: Address, bytes: usize) -> Self {
        Self { address, bytes, owner: None, is_captured: false }
    }
}

/// The top of the stack.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Mark {
    chunk: usize,
    offset: usize,
}

#[derive(Default)]
pub struct Scratch {
    chunks: Vec<Chunk>,
    pub top: Mark,
    /// The caller's block, which comes first.
    lent: Option<(Address, usize)>,
    /// Chunks that are out of use, but not freed.
    outgrown: Vec<Chunk>,
    /// Changes whenever a chunk leaves the stack, and so tells whether recorded work is still valid.
    pub generation: u64,
    /// Whether the caller is capturing this run.
    is_captured: bool,
    /// The caller's block that the queue last accepted.
    accepted: Address,
}

impl Scratch {
    pub fn is_lent(&self) -> bool {
        self.lent.is_some()
    }

    pub fn lend(&mut self, block: Option<(Address, usize)>) {
        if block == self.lent {
            return;
        }
        if block.is_some() != self.lent.is_some() {
            let captured = self.chunks.drain(..).filter(|chunk| chunk.is_captured);
            self.outgrown.extend(captured);
        }
        self.lent = block;
        self.generation += 1;
    }

    /// Empties the stack, and forgets what the caller lent to earlier runs.
    pub fn begin_run(&mut self, queue: &dyn Queue) -> Result<()> {
        self.chunks.retain(|chunk| chunk.owner.is_some());
        if let Some((address, bytes)) = self.lent {
            if bytes > 0 && address != self.accepted {
                queue.check_address(address, "the scratch memory")?;
                self.accepted = address;
            }
            self.chunks.insert(0, Chunk::lent(address, bytes));
        }
        self.top = Mark::default();
        self.is_captured = queue.is_capturing();
        Ok(())
    }

    /// Room on top of the stack. It is given back by setting [`Scratch::top`] to what it was.
    pub fn push(
        &mut self,
        bytes: usize,
        queue: &mut dyn Queue,
        allocator: Option<&mut ScratchAllocator>,
    ) -> Result<Address> {
        // Empty tensors get an address too.
        let bytes = bytes.checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX);
        if bytes == 0 {
            return Ok(ALIGNMENT as Address);
        }
        let start_in = |chunk: usize| if chunk == self.top.chunk { self.top.offset } else { 0 };
        let has_room = |&chunk: &usize| {
            let is_allowed = allocator.is_none() || self.chunks[chunk].owner.is_none();
            is_allowed && self.chunks[chunk].bytes - start_in(chunk) >= bytes
        };
        let start = match (self.top.chunk..self.chunks.len()).find(has_room) {
            Some(chunk) => Mark { chunk, offset: start_in(chunk) },
            None => {
                self.add_chunk(bytes, queue, allocator)?;
                Mark { chunk: self.chunks.len() - 1, offset: 0 }
            }
        };
        self.top = Mark { chunk: start.chunk, offset: start.offset + bytes };
        let chunk = &mut self.chunks[start.chunk];
        chunk.is_captured |= self.is_captured && chunk.owner.is_some();
        Ok(chunk.address + start.offset as Address)
    }

    fn add_chunk(
        &mut self,
        bytes: usize,
        queue: &mut dyn Queue,
        allocator: Option<&mut ScratchAllocator>,
    ) -> Result<()> {
        if let Some(allocate) = allocator {
            let address = allocate(bytes)?;
            queue.check_address(address, "the scratch memory")?;
            self.chunks.push(Chunk::lent(address, bytes));
            return Ok(());
        }
        // The chunks above the top are too small. Work that is being recorded may already use them, though.
        let in_use = (self.top.chunk + usize::from(self.top.offset > 0)).max(usize::from(self.is_lent()));
        while self.chunks.len() > in_use && !queue.is_capturing() {
            let unused = self.chunks.remove(self.chunks.len() - 1);
            self.generation += 1;
            self.retire(unused, queue);
        }
        let chunk = self.allocate(bytes, queue)?;
        self.chunks.push(chunk);
        Ok(())
    }

    /// Memory outside the stack.
    fn allocate(&mut self, bytes: usize, queue: &mut dyn Queue) -> Result<Chunk> {
        let owner = match queue.allocate(bytes) {
            Err(Error::OutOfMemory { .. }) if !self.outgrown.is_empty() && !queue.is_capturing() => {
                self.outgrown.retain(|chunk| chunk.is_captured);
                queue.allocate(bytes)
            }
            allocated => allocated,
        }?;
        Ok(Chunk { address: owner.address(), bytes, owner: Some(owner), is_captured: self.is_captured })
    }

    /// Takes a chunk that no later work will use.
    pub fn retire(&mut self, chunk: Chunk, queue: &dyn Queue) {
        let kept: usize = self.outgrown.iter().filter(|chunk| !chunk.is_captured).map(|chunk| chunk.bytes).sum();
        let is_cheap_to_keep = queue.freeing_waits() && kept + chunk.bytes <= MOST_OUTGROWN_BYTES;
        if chunk.is_captured || is_cheap_to_keep {
            self.outgrown.push(chunk);
        }
    }

    /// Makes `kept` hold at least `bytes`, with its first `preserved` bytes as they were, and gives its address.
    pub fn grow(
        &mut self,
        kept: &mut Option<Chunk>,
        bytes: usize,
        preserved: usize,
        queue: &mut dyn Queue,
    ) -> Result<Address> {
        if let Some(chunk) = kept.as_ref().filter(|chunk| chunk.bytes >= bytes) {
            return Ok(chunk.address);
        }
        let roomy = kept.as_ref().map_or(0, |old| old.bytes.saturating_add(old.bytes / 2));
        let larger = self.allocate(bytes.max(roomy).max(ALIGNMENT), queue)?;
        let address = larger.address;
        if let Some(old) = kept.replace(larger) {
            // SAFETY: both chunks hold that much, and dropping the old one leaves the copy time to run.
            unsafe { queue.copy(address, old.address, preserved.min(old.bytes)) }?;
            self.retire(old, queue);
        }
        Ok(address)
    }
}
