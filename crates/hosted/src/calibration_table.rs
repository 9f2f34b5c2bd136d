//! The INT8 table that ONNX Runtime's `write_calibration_table` writes: a FlatBuffer with one list of pairs of strings.

use std::collections::BTreeMap;

struct Buffer<'a>(&'a [u8]);

impl Buffer<'_> {
    fn bytes<const N: usize>(&self, at: usize) -> Option<[u8; N]> {
        self.0.get(at..)?.first_chunk().copied()
    }

    fn number(&self, at: usize) -> Option<usize> {
        Some(u32::from_le_bytes(self.bytes(at)?) as usize)
    }

    /// Where the offset at this place leads.
    fn follow(&self, at: usize) -> Option<usize> {
        Some(at + self.number(at)?)
    }

    /// The string, list or table in a table's field.
    fn field(&self, table: usize, field: usize) -> Option<usize> {
        let vtable = table.checked_add_signed(-(i32::from_le_bytes(self.bytes(table)?) as isize))?;
        let offset = u16::from_le_bytes(self.bytes(vtable + 4 + 2 * field)?);
        self.follow(table + usize::from(offset))
    }

    fn text(&self, at: usize) -> Option<&str> {
        str::from_utf8(self.0.get(at + 4..)?.get(..self.number(at)?)?).ok()
    }
}

/// The greatest magnitude of each tensor, by name.
pub fn read(bytes: &[u8]) -> Option<BTreeMap<String, f32>> {
    let buffer = Buffer(bytes);
    let list = buffer.field(buffer.follow(0)?, 0)?;
    let entry = |position: usize| {
        let pair = buffer.follow(list + 4 + 4 * position)?;
        let name = buffer.text(buffer.field(pair, 0)?)?;
        Some((name.into(), buffer.text(buffer.field(pair, 1)?)?.parse().ok()?))
    };
    (0..buffer.number(list)?).map(entry).collect()
}
