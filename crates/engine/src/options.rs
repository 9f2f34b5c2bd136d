use tk_ir::{Graph, Sizes, Symbol};

/// The narrowest arithmetic that convolutions and matrix products may use.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Precision {
    pub tf32: bool,
    pub fp16: bool,
    pub bf16: bool,
}

impl Precision {
    pub const FP32: Self = Self { tf32: false, fp16: false, bf16: false };
    pub const TF32: Self = Self { tf32: true, ..Self::FP32 };
    pub const FP16: Self = Self { fp16: true, ..Self::FP32 };
    pub const BF16: Self = Self { bf16: true, ..Self::FP32 };
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ShapeRange {
    pub min: Vec<usize>,
    /// The shape to tune for.
    pub opt: Vec<usize>,
    /// [`Symbol::UNBOUNDED`] on an axis that takes any size.
    pub max: Vec<usize>,
}

/// A range for every graph input, in order.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Profile {
    pub inputs: Vec<ShapeRange>,
}

impl Profile {
    /// Whether the shapes of all inputs lie in their ranges.
    pub fn holds<'a>(&self, shapes: impl IntoIterator<Item = &'a [usize]>) -> bool {
        self.inputs.iter().zip(shapes).all(|(ShapeRange { min, max, .. }, shape)| {
            shape.len() == min.len() && (0..shape.len()).all(|axis| (min[axis]..=max[axis]).contains(&shape[axis]))
        })
    }

    /// The symbols of the graph's inputs with this profile's bounds, and the sizes to tune for.
    pub fn symbols(&self, graph: &Graph) -> (Vec<Symbol>, Sizes) {
        let mut symbols = Vec::<Symbol>::new();
        let mut opt = Sizes::default();
        for (port, range) in graph.inputs().iter().zip(&self.inputs) {
            for (axis, dim) in graph.ty(port.value).shape.iter().enumerate() {
                if let Some(Symbol { id, .. }) = dim.as_symbol()
                    && opt.get(id).is_none()
                {
                    symbols.push(Symbol { id, min: range.min[axis] as i64, max: range.max[axis] as i64 });
                    opt.set(id, range.opt[axis] as i64);
                }
            }
        }
        (symbols, opt)
    }
}

/// The choices that an engine keeps beside its graph. With them, any release can plan it again.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    pub precision: Precision,
    /// Never empty.
    pub profiles: Vec<Profile>,
    /// The most scratch memory, in bytes, that one layer may use.
    pub workspace_limit: Option<u64>,
    /// From 0 (no timing) to 5; 3 is the default.
    pub optimization_level: u8,
    /// Whether a GPU plan may send tensor data to the host for ops that have no GPU kernel.
    pub host_fallback: bool,
    /// The most branches that may run beside the main one; `None` leaves it to the backend.
    pub max_aux_streams: Option<u32>,
    /// Names of layers that stay in FP32 whatever `precision` permits.
    pub fp32_layers: Vec<String>,
    /// Whether the tuner may also try cuBLASLt for plain products.
    pub cublas: bool,
}

impl Options {
    /// Options that time nothing and limit nothing.
    #[doc(hidden)]
    pub fn untuned(precision: Precision, profiles: Vec<Profile>) -> Self {
        Self {
            precision,
            profiles,
            workspace_limit: None,
            optimization_level: 0,
            host_fallback: true,
            max_aux_streams: None,
            fp32_layers: Vec::new(),
            cublas: false,
        }
    }
}
