use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

/// The layers of the model that a node or a kernel stands for. It prints as `a + b + c`.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Origin(Arc<[Part]>);

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Part {
    name: Arc<str>,
    /// If not, the name only describes work that the compiler added.
    is_layer: bool,
}

impl Origin {
    /// For work that is no layer of the model, such as a copy to another layout.
    pub fn helper(description: String) -> Self {
        Self([Part { name: description.into(), is_layer: false }].into())
    }

    /// That of fused work: each layer once, in order.
    pub fn joined<'a>(origins: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut seen = HashSet::new();
        Self(origins.into_iter().flat_map(|origin| &*origin.0).filter(|&part| seen.insert(part)).cloned().collect())
    }

    pub fn layers(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.0.iter().filter(|part| part.is_layer).map(|part| &*part.name)
    }
}

impl From<&str> for Origin {
    fn from(layer: &str) -> Self {
        Self([Part { name: layer.into(), is_layer: true }].into())
    }
}

impl From<String> for Origin {
    fn from(layer: String) -> Self {
        layer.as_str().into()
    }
}

impl From<&String> for Origin {
    fn from(layer: &String) -> Self {
        layer.as_str().into()
    }
}

impl From<&Origin> for Origin {
    fn from(origin: &Origin) -> Self {
        origin.clone()
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(|part| &*part.name).collect::<Vec<_>>().join(" + "))
    }
}

/// Quoted, as messages show names.
impl fmt::Debug for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.to_string())
    }
}
