//! Where caches live, and how files are mapped and replaced.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use bytes::Bytes;
use memmap2::{Mmap, MmapOptions};

/// The mappings that [`release_mapped`] may act on.
static MAPS: Mutex<Vec<Weak<Mmap>>> = Mutex::new(Vec::new());

/// A smaller file is kept in memory.
pub(crate) const WORTH_MAPPING: u64 = 64 << 20;

struct Mapped(Arc<Mmap>);

impl AsRef<[u8]> for Mapped {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// The folder for compiled kernels and plans: `TENSORKILN_CACHE`, or one inside the user's cache
/// folder. It need not exist yet.
pub fn cache_dir() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    variable("TENSORKILN_CACHE").or_else(|| {
        let base = if cfg!(windows) {
            variable("LOCALAPPDATA")
        } else {
            variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")))
        };
        Some(base?.join("tensorkiln"))
    })
}

/// The contents of a file as they are now, whatever happens to the file later.
///
/// A mapping of the file itself would change when the file is overwritten, and raise SIGBUS when it is cut short. So
/// a large file is copied to one that has no name, and that is mapped: its pages need not stay in memory, and a file
/// system with reflinks makes the copy at once. A small file, or one that no folder has room for, is read into memory.
pub fn map_file(path: &Path) -> io::Result<Bytes> {
    map_file_unless(path, |_| false)
}

/// [`map_file`], but a large file whose first bytes show that it `is_foreign` is not worth copying, and gives only those.
pub fn map_file_unless(path: &Path, is_foreign: impl Fn(&Bytes) -> bool) -> io::Result<Bytes> {
    let length = fs::metadata(path)?.len();
    contents(path, length, is_foreign).map_err(|error| match error.kind() {
        io::ErrorKind::OutOfMemory => io::Error::new(error.kind(), tk_ir::Error::OutOfMemory(length as usize)),
        _ => error,
    })
}

fn contents(path: &Path, length: u64, is_foreign: impl Fn(&Bytes) -> bool) -> io::Result<Bytes> {
    const START_BYTES: usize = 64;
    if length < WORTH_MAPPING {
        return read_into_memory(path, length);
    }
    let mut file = File::open(path)?;
    // SAFETY: nothing is read through this mapping. It shows, before any copying, that there is address space for one.
    drop(unsafe { Mmap::map(&file)? });
    let mut start = vec![0; START_BYTES];
    file.read_exact(&mut start)?;
    let start = Bytes::from(start);
    if is_foreign(&start) {
        return Ok(start);
    }
    let copy = |copy: &mut File| io::copy(&mut File::open(path)?, copy).map(drop);
    map_unnamed_file(length, MmapOptions::new().populate(), copy).map_or_else(|| read_into_memory(path, length), Ok)
}

fn read_into_memory(path: &Path, length: u64) -> io::Result<Bytes> {
    match length {
        // A pipe has no length until it ends.
        0 => Ok(fs::read(path)?.into()),
        _ => tk_ir::memory::read(&File::open(path)?, 0, length as usize),
    }
}

/// The limit of `ulimit -f`. A write past it would end the process with SIGXFSZ.
fn largest_writable_file() -> u64 {
    #[cfg(unix)]
    return rustix::process::getrlimit(rustix::process::Resource::Fsize).current.unwrap_or(u64::MAX);
    #[cfg(not(unix))]
    u64::MAX
}

/// A new file that has no name, and whose `length` bytes `fill` writes. `None` if no folder has room.
fn unnamed_file(length: u64, mut fill: impl FnMut(&mut File) -> io::Result<()>) -> Option<File> {
    let mut filled_in = |folder: &Path| {
        fs::create_dir_all(folder)?;
        let mut file = tempfile::tempfile_in(folder)?;
        fill(&mut file).map(|()| file)
    };
    let folders = [cache_dir(), Some(std::env::temp_dir())];
    let mut folders = folders.iter().flatten().filter(|_| length <= largest_writable_file());
    folders.find_map(|folder| filled_in(folder).ok())
}

/// A copy that has no name, so that it goes with the process. `None` if the file is unreadable or no folder has room.
pub fn unnamed_copy(path: &Path) -> Option<File> {
    unnamed_file(fs::metadata(path).ok()?.len(), |copy| io::copy(&mut File::open(path)?, copy).map(drop))
}

/// Maps an [`unnamed_file`].
pub(crate) fn map_unnamed_file(
    length: u64,
    options: &MmapOptions,
    fill: impl FnMut(&mut File) -> io::Result<()>,
) -> Option<Bytes> {
    let file = unnamed_file(length, fill)?;
    // SAFETY: the file has no name by which to open it, and its one handle is closed below, so it cannot change.
    let map = Arc::new(unsafe { options.map(&file) }.ok()?);
    let mut maps = MAPS.lock().unwrap_or_else(PoisonError::into_inner);
    maps.retain(|map| map.strong_count() > 0);
    maps.push(Arc::downgrade(&map));
    Some(Bytes::from_owner(Mapped(map)))
}

/// Lets the system take back the pages under `bytes`, if they lie in a mapped file. They are read again on demand.
#[cfg_attr(not(unix), allow(unused_variables))]
pub fn release_mapped(bytes: &[u8]) {
    #[cfg(unix)]
    for map in MAPS.lock().unwrap_or_else(PoisonError::into_inner).iter().filter_map(Weak::upgrade) {
        let offset = bytes.as_ptr().addr().wrapping_sub(map.as_ptr().addr());
        if offset < map.len() {
            // SAFETY: the range lies in a read-only shared mapping of a file, which faults back to the same bytes.
            let _ = unsafe { map.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, offset, bytes.len()) };
        }
    }
}

/// Visits the bytes a piece at a time, so that those of a mapped file are never all in memory.
pub(crate) fn in_pieces(bytes: &[u8], mut visit: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
    const PIECE_BYTES: usize = 8 << 20;
    bytes.chunks(PIECE_BYTES).try_for_each(|piece| visit(piece).inspect(|()| release_mapped(piece)))
}

/// Replaces the file in one step, creating its folder if needed. Whenever the process dies or the
/// disk fills, `path` holds the old bytes or all of the new ones.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> io::Result<()> {
    // A rename would replace a link or a device such as /dev/null, where the user means what it leads to.
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let existing = fs::metadata(&path).ok();
    if existing.as_ref().is_some_and(|file| !file.is_file()) {
        return fs::write(&path, bytes);
    }
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    let mut draft = tempfile::Builder::new().prefix(".tensorkiln-").make_in(folder, |path| File::create_new(path))?;
    if let Some(existing) = existing {
        draft.as_file().set_permissions(existing.permissions())?;
    }
    in_pieces(bytes, |piece| draft.write_all(piece))?;
    draft.as_file().sync_data()?;
    // Unlike `persist`, this also replaces a file that another process is reading on Windows.
    fs::rename(draft.path(), &path)?;
    draft.disable_cleanup(true);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replacing_leaves_one_whole_file() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("new/model.engine");
        write_atomically(&path, b"a longer first version").unwrap();
        write_atomically(&path, b"second").unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"second");
        assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 1);
    }

    #[test]
    fn released_bytes_read_the_same() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let bytes = vec![7u8; 64 << 20];
        fs::write(&file, &bytes).unwrap();
        let mapped = map_file(file.path()).unwrap();
        release_mapped(&mapped[100..]);
        release_mapped(&bytes);
        assert!(mapped == bytes && bytes[1 << 20] == 7);
    }

    #[test]
    fn bytes_outlive_their_file() {
        for length in [2 << 20, (9 << 20) + 1, 64 << 20] {
            let file = tempfile::NamedTempFile::new().unwrap();
            let original: Vec<u8> = (0..length).map(|at| (at % 251) as u8).collect();
            fs::write(&file, &original).unwrap();
            let bytes = map_file(file.path()).unwrap();
            for replacement in [vec![9; length], Vec::new()] {
                fs::write(&file, replacement).unwrap();
                release_mapped(&bytes);
                assert!(bytes == original);
            }
        }
    }

    #[cfg(unix)]
    #[test]
    fn a_link_stays_a_link() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("file");
        let link = folder.path().join("link");
        fs::write(&file, b"old").unwrap();
        std::os::unix::fs::symlink(&file, &link).unwrap();
        write_atomically(&link, b"new").unwrap();
        assert!(link.is_symlink());
        assert_eq!(fs::read(&file).unwrap(), b"new");
    }
}
