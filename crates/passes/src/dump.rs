//! Writes the compiler's work to a folder, for debugging.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::sync::OnceLock;

use tk_ir::{Error, Result};

use crate::trace::PassRecord;

static FOLDER: OnceLock<Option<PathBuf>> = OnceLock::new();

/// Names the folder for the whole process, in place of `TENSORKILN_DUMP`. Call it before anything is compiled.
pub fn set_folder(folder: PathBuf) {
    FOLDER.get_or_init(|| Some(folder));
}

fn folder() -> Option<&'static PathBuf> {
    let from_environment = || std::env::var_os("TENSORKILN_DUMP").filter(|path| !path.is_empty()).map(PathBuf::from);
    FOLDER.get_or_init(from_environment).as_ref()
}

pub fn is_wanted() -> bool {
    folder().is_some()
}

/// Writes one file into a subfolder, if a dump is wanted.
pub fn write(subfolder: &str, name: &str, text: &str) -> Result<()> {
    let Some(folder) = folder().map(|folder| folder.join(subfolder)) else { return Ok(()) };
    let written = std::fs::create_dir_all(&folder).and_then(|()| std::fs::write(folder.join(name), text));
    written.map_err(|error| Error::Invalid(format!("cannot write the dump to {}: {error}", folder.display())))
}

/// Each profile, target and body of an `If` or `Loop` is compiled on its own, and gets a subfolder named by its contents.
pub(crate) fn write_passes(passes: &[PassRecord]) -> Result<()> {
    let mut hasher = DefaultHasher::new();
    passes.hash(&mut hasher);
    let subfolder = format!("graph-{:08x}", hasher.finish() as u32);
    for (position, pass) in passes.iter().enumerate() {
        write(&subfolder, &format!("{position:02}-{}.txt", pass.name), &pass.to_string())?;
    }
    Ok(())
}
