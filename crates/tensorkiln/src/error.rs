use std::io;
use std::path::{Path, PathBuf};

/// Every message names its cause and, where there is one, the way out.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A model, an input or a call breaks a rule.
    #[error("{0}")]
    Invalid(String),
    /// The request is valid, but tensorkiln cannot do it.
    #[error("unsupported: {0}")]
    Unsupported(String),
    /// The device, its driver or its compiler is missing or failed.
    #[error("{0}")]
    Device(String),
    /// The host or the GPU could not provide this many bytes.
    #[error("out of {place} memory: {bytes} bytes were needed")]
    OutOfMemory { place: &'static str, bytes: usize },
    /// A file could not be read or written.
    #[error("cannot {action} {}: {cause}", path.display())]
    File { action: &'static str, path: PathBuf, cause: io::Error },
    /// [`crate::Logger::progress`] stopped the build.
    #[error("the build was cancelled")]
    Cancelled,
    /// The function given to [`crate::Context::set_interrupt`] stopped the run.
    #[error("the run was interrupted")]
    Interrupted,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// For `map_err`: the failure to do `action`, such as "read", to a file.
    pub fn file(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| match cause.downcast::<tk_ir::Error>() {
            Ok(refusal) => refusal.into(),
            Err(cause) => Self::File { action, path: path.to_owned(), cause },
        }
    }

    pub(crate) fn into_model_error(self) -> tk_ir::Error {
        match self {
            Self::Unsupported(why) => tk_ir::Error::Unsupported(why),
            Self::OutOfMemory { place: "host", bytes } => tk_ir::Error::OutOfMemory(bytes),
            other => tk_ir::Error::Invalid(other.to_string()),
        }
    }
}

impl From<tk_ir::Error> for Error {
    fn from(error: tk_ir::Error) -> Self {
        match error {
            tk_ir::Error::Invalid(why) => Self::Invalid(why),
            tk_ir::Error::Unsupported(why) => Self::Unsupported(why),
            tk_ir::Error::OutOfMemory(bytes) => Self::OutOfMemory { place: "host", bytes },
        }
    }
}

impl From<tk_import::Problems> for Error {
    fn from(problems: tk_import::Problems) -> Self {
        let text = problems.to_string();
        if let Some(refused) = problems.0.iter().find(|problem| matches!(problem.error, tk_ir::Error::OutOfMemory(_))) {
            refused.error.clone().into()
        } else if problems.0.iter().all(|problem| matches!(problem.error, tk_ir::Error::Unsupported(_))) {
            Self::Unsupported(text.replace("unsupported: ", "").replace('\n', "\nunsupported: "))
        } else {
            Self::Invalid(text)
        }
    }
}

impl From<tk_engine::Error> for Error {
    fn from(error: tk_engine::Error) -> Self {
        match error {
            tk_engine::Error::Model(error) => error.into(),
            tk_engine::Error::OutOfMemory { place, bytes } => Self::OutOfMemory { place, bytes },
            tk_engine::Error::Cancelled => Self::Cancelled,
            tk_engine::Error::Interrupted => Self::Interrupted,
            other => Self::Device(other.to_string()),
        }
    }
}

impl From<Error> for tk_engine::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Device(why) => Self::Device(why),
            Error::OutOfMemory { place, bytes } => Self::OutOfMemory { place, bytes },
            Error::Cancelled => Self::Cancelled,
            other => Self::Model(other.into_model_error()),
        }
    }
}

/// A shape as trtexec spells it, such as `1x3x224x224`, with -1 for a size that is not known.
pub fn shape_text<T: Copy + Into<Option<usize>>>(shape: &[T]) -> String {
    let sizes = shape.iter().map(|&size| size.into().map_or("-1".into(), |size| size.to_string()));
    if shape.is_empty() { "scalar".into() } else { sizes.collect::<Vec<_>>().join("x") }
}

/// Quoted names, separated by commas.
pub(crate) fn name_list(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    names.into_iter().map(|name| format!("{:?}", name.as_ref())).collect::<Vec<_>>().join(", ")
}
