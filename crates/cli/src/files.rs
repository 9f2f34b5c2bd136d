//! The files that one command reads and writes. It writes none that it also reads, and none twice.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use tensorkiln::{Error, Result};

use crate::args::{self, Args};
use crate::flags;

/// The flags that name a file to read, and what that is. The two caches are written only where that loses nothing.
const SOURCES: [(&str, &str); 9] = [
    ("onnx", "the model"),
    ("deploy", "the model"),
    ("refitFromOnnx", "the model"),
    ("model", "the model's weights"),
    ("weights", "the new weights"),
    ("loadEngine", "the engine"),
    ("plugins", "a plugin library"),
    ("calib", "the calibration cache"),
    ("timingCacheFile", "the timing cache"),
];

const DESTINATIONS: [&str; 6] =
    ["saveEngine", "html", "exportTimes", "exportProfile", "exportOutput", "exportLayerInfo"];

#[derive(Clone, Copy, PartialEq)]
enum Use {
    /// With what the file is.
    Read(&'static str),
    /// With the flag that asks for it.
    Written(&'static str),
}

#[derive(Default)]
pub struct Files(RefCell<HashMap<PathBuf, Use>>);

/// The one spelling of a path, with links followed. The file and its folders need not exist yet.
fn resolved(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    path.canonicalize().unwrap_or_else(|_| match (path.parent(), path.file_name()) {
        (Some(folder), Some(name)) => resolved(folder).join(name),
        _ => path.clone(),
    })
}

impl Files {
    /// Those that the flags name, so that a clash is found before any work is done.
    pub fn named_by(args: &Args) -> Result<Self> {
        let files = Self::default();
        for (flag, what) in SOURCES {
            args.values(flag).try_for_each(|value| files.will_read(&args::path(value), what))?;
        }
        for (_, file) in args.pairs("loadInputs", |file| Ok(args::path(file)))? {
            files.will_read(&file, "an input")?;
        }
        // `retarget` and `refit` may replace their engine with the new one.
        if matches!(args.command.id, flags::RUN | flags::INSPECT) {
            files.will_read(&args.operand(), "the engine")?;
        }
        for flag in DESTINATIONS {
            args.path(flag).map_or(Ok(()), |path| files.will_write(&path, flag))?;
        }
        Ok(files)
    }

    pub fn will_read(&self, path: &Path, what: &'static str) -> Result<()> {
        self.note(path, Use::Read(what))
    }

    pub fn will_write(&self, path: &Path, flag: &'static str) -> Result<()> {
        self.note(path, Use::Written(flag))
    }

    fn note(&self, path: &Path, now: Use) -> Result<()> {
        // A device, such as /dev/null, holds nothing to lose.
        if path.exists() && !path.is_file() {
            return Ok(());
        }
        let earlier = *self.0.borrow_mut().entry(resolved(path)).or_insert(now);
        let clash = match (earlier, now) {
            (Use::Read(what), Use::Written(flag)) | (Use::Written(flag), Use::Read(what)) => {
                format!("--{flag} would overwrite {what},")
            }
            (Use::Written(first), Use::Written(second)) if first != second => {
                format!("--{first} and --{second} would both write")
            }
            _ => return Ok(()),
        };
        Err(Error::Invalid(format!("{clash} {}; name another file", path.display())))
    }

    /// Writes a file whose name was not known from the start. One that already holds these bytes is left alone.
    pub fn write(&self, path: &Path, flag: &'static str, bytes: &[u8]) -> Result<()> {
        match self.will_write(path, flag) {
            Ok(()) => write_file(path, bytes),
            Err(_) if std::fs::read(path).is_ok_and(|present| present == bytes) => Ok(()),
            Err(clash) => Err(clash),
        }
    }
}

pub fn write_file(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    tk_engine::write_atomically(path, bytes.as_ref()).map_err(Error::file("write", path))
}
