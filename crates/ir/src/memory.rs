//! Vectors as large as tensors. Where the system refuses one, these return an error, and `Vec` would abort.

use std::fs::File;
use std::io::{self, Read, Seek};

use bytemuck::Zeroable;
use bytes::Bytes;

use crate::{Error, Result, Tensor};

/// Elements that are converted at a time.
const PIECE: usize = 1024;

fn refusal<T>(count: usize) -> Error {
    Error::OutOfMemory(count.saturating_mul(size_of::<T>()))
}

/// An empty vector with room for `count` elements.
pub fn reserve<T>(count: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    values.try_reserve_exact(count).map_err(|_| refusal::<T>(count))?;
    Ok(values)
}

pub fn zeroed<T: Zeroable>(count: usize) -> Result<Vec<T>> {
    bytemuck::allocation::try_zeroed_vec(count).map_err(|()| refusal::<T>(count))
}

/// Collects `values`, of which there are at most `count`.
pub fn collect<T>(count: usize, values: impl IntoIterator<Item = T>) -> Result<Vec<T>> {
    let mut all = reserve(count)?;
    all.extend(values);
    Ok(all)
}

pub fn copied<T: Copy>(values: &[T]) -> Result<Vec<T>> {
    collect(values.len(), values.iter().copied())
}

/// `length` bytes of a file, from `offset` on.
pub fn read(mut file: &File, offset: u64, length: usize) -> io::Result<Bytes> {
    #[cfg(target_os = "linux")]
    if length > PART_BYTES {
        return read_in_parts(file, offset, length);
    }
    let mut bytes = zeroed(length).map_err(|_| io::ErrorKind::OutOfMemory)?;
    file.seek(io::SeekFrom::Start(offset))?;
    file.read_exact(&mut bytes).map(|()| bytes.into())
}

/// Two huge pages.
#[cfg(target_os = "linux")]
const PART_BYTES: usize = 4 << 20;

/// Most of a plain read's time goes into page faults and one core's copying, so this takes huge pages and several threads.
#[cfg(target_os = "linux")]
fn read_in_parts(file: &File, offset: u64, length: usize) -> io::Result<Bytes> {
    use std::os::unix::fs::FileExt;
    let mut memory = memmap2::MmapMut::map_anon(length)?;
    // Only a hint: a kernel without transparent huge pages refuses it.
    let _ = memory.advise(memmap2::Advice::HugePage);
    let parts = memory.chunks_mut(PART_BYTES).zip((offset..).step_by(PART_BYTES)).collect();
    crate::parallel::map(parts, |(part, start)| file.read_exact_at(part, start))
        .into_iter()
        .collect::<io::Result<()>>()?;
    Ok(Bytes::from_owner(memory))
}

fn pieces(tensor: &Tensor) -> impl Iterator<Item = Tensor> {
    (0..tensor.len()).step_by(PIECE).map(|start| tensor.piece(start..tensor.len().min(start + PIECE)))
}

/// The result of a conversion such as [`Tensor::to_f64`].
pub fn converted<T>(tensor: &Tensor, convert: fn(&Tensor) -> Vec<T>) -> Result<Vec<T>> {
    let mut all = reserve(tensor.len())?;
    pieces(tensor).for_each(|piece| all.extend(convert(&piece)));
    Ok(all)
}

/// The same elements one by one, with no vector of them all.
pub fn elements<T>(tensor: &Tensor, convert: fn(&Tensor) -> Vec<T>) -> impl Iterator<Item = T> {
    pieces(tensor).flat_map(move |piece| convert(&piece))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_make_up_the_whole() {
        for count in [0, 1, PIECE, 2 * PIECE + 1] {
            let tensor = Tensor::new([count], (0..count as i16).collect());
            assert_eq!(converted(&tensor, Tensor::to_f64).unwrap(), tensor.to_f64());
            assert!(elements(&tensor, Tensor::to_i64).eq(tensor.to_i64()));
        }
    }

    #[test]
    fn a_part_of_a_file_is_read_whatever_its_length() {
        let mut file = tempfile::tempfile().unwrap();
        let whole: Vec<u8> = (0..10 << 20).map(|at| (at % 251) as u8).collect();
        io::Write::write_all(&mut file, &whole).unwrap();
        for length in [0, 1000, (9 << 20) + 1] {
            assert!(read(&file, 77, length).unwrap() == whole[77..][..length]);
            assert!(length == 0 || read(&file, (whole.len() - length + 1) as u64, length).is_err());
        }
    }

    #[test]
    fn a_refusal_names_the_bytes() {
        assert_eq!(reserve::<u32>(1 << 60), Err(Error::OutOfMemory(1 << 62)));
    }
}
