//! The memory through which the blocks of one launch talk to each other.
//!
//! A kernel finds it full of zeros and leaves it so, which scratch memory cannot promise. Kernels in one lane of the
//! schedule never run at once, so they share a mailbox.

use std::sync::Arc;

use tk_engine::{Address, Result};

use crate::driver::{Gpu, Memory, Stream};

pub const MAILBOX_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct Mailboxes(Vec<Option<Memory>>);

impl Mailboxes {
    /// Makes those that these lanes still lack.
    pub fn open(&mut self, gpu: &Arc<Gpu>, lanes: impl IntoIterator<Item = usize>) -> Result<()> {
        for lane in lanes {
            if self.0.len() <= lane {
                self.0.resize_with(lane + 1, || None);
            }
            if self.0[lane].is_none() {
                let memory = Memory::new(gpu, MAILBOX_BYTES)?;
                // The caller's stream may be capturing.
                let stream = Stream::new(gpu)?;
                memory.clear(&stream)?;
                stream.synchronize()?;
                self.0[lane] = Some(memory);
            }
        }
        Ok(())
    }

    pub fn address(&self, lane: usize) -> Address {
        self.0[lane].as_ref().expect("a lane's mailbox is opened before its layers are bound").address
    }
}
