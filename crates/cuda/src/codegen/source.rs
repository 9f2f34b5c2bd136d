use std::fmt::Display;
use std::sync::Arc;

use tk_ir::{DType, Dim};

use super::{float_literal, is_fraction, stored_type};
use crate::launch::{Launch, Packing, Pointer, TensorMap};

/// Appends a formatted line to a [`Source`]. The arguments may use the source themselves.
macro_rules! emit {
    ($source:expr, $($format:tt)+) => {{
        let line = format!($($format)+);
        $source.line(&line);
    }};
}
pub(crate) use emit;

/// A launch's configuration.
pub struct Grid {
    pub blocks: Dim,
    pub threads: usize,
    /// How many blocks must fit on an SM, which limits their registers.
    pub resident_blocks: usize,
    /// The blocks of a thread block cluster.
    pub cluster: usize,
    pub shared_bytes: usize,
}

impl Grid {
    pub fn new(blocks: Dim, threads: usize) -> Self {
        Self { blocks, threads, resident_blocks: 1, cluster: 1, shared_bytes: 0 }
    }
}

/// How far a source is specialized.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Form {
    /// Sizes are arguments, so that layers of different shapes share a kernel and tuning is quick.
    #[default]
    General,
    /// Constant sizes are literals.
    Forward,
    /// Likewise, and the blocks start from the tensor's end: what a forward kernel wrote last is still in L2.
    Backward,
}

/// The declarations of one C++ namespace.
#[derive(Default)]
struct Scope {
    constants: String,
    map_fields: Vec<String>,
    pointer_fields: Vec<String>,
    methods: String,
    body: String,
}

/// The source of a kernel while it is written, with the arguments that it has asked for so far.
#[derive(Default)]
pub struct Source {
    form: Form,
    long_positions: bool,
    spends_input: bool,
    /// The first product of a chain, once the second has begun.
    earlier: Option<Scope>,
    scope: Scope,
    prologue: String,
    maps: Vec<TensorMap>,
    pointers: Vec<Pointer>,
    sizes: Vec<Dim>,
    streamed_weights: Option<Arc<Packing>>,
}

impl Source {
    pub fn new(form: Form) -> Self {
        Self { form, ..Self::default() }
    }

    /// With `long`, positions have 64 bits.
    pub fn with_long_positions(self, long: bool) -> Self {
        Self { long_positions: long, ..self }
    }

    /// With `spends`, the first input should make room in L2 once it has been read.
    pub fn spending_input(self, spends: bool) -> Self {
        Self { spends_input: spends, ..self }
    }

    pub fn spends_input(&self) -> bool {
        self.spends_input
    }

    /// An empty source for the launch before this one. It walks the other way, so that this one starts in L2.
    pub fn for_earlier_stage(&self) -> Self {
        let form = match self.form {
            Form::General => Form::General,
            Form::Forward => Form::Backward,
            Form::Backward => Form::Forward,
        };
        Self::new(form).with_long_positions(self.long_positions)
    }

    /// Makes the kernel fetch a later kernel's weights into L2 as it starts.
    pub fn prefetching(mut self, weights: Option<Arc<Packing>>) -> Self {
        if let Some(weights) = weights {
            self.prologue = format!("prefetch_share(a.ahead, a.sizes[{}]); ", self.sizes.len());
            self.sizes.push(weights.bytes().into());
            self.pointer("ahead", DType::U8, Pointer::Packed(weights));
        }
        self
    }

    /// Names the weights that an earlier kernel may prefetch for this one, if they are packed.
    pub fn streams(&mut self, weights: &Pointer) {
        if let Pointer::Packed(packing) = weights {
            self.streamed_weights = Some(packing.clone());
        }
    }

    pub fn is_general(&self) -> bool {
        self.form == Form::General
    }

    pub fn has_long_positions(&self) -> bool {
        self.long_positions
    }

    pub fn line(&mut self, line: &str) {
        self.scope.body += line;
        self.scope.body.push('\n');
    }

    pub fn constants<T: Display>(&mut self, values: impl IntoIterator<Item = (impl Display, T)>) {
        let values: Vec<String> = values.into_iter().map(|(name, value)| format!("{name} = {value}")).collect();
        self.scope.constants += &format!("constexpr int {};\n", values.join(", "));
    }

    fn size_in(&mut self, owner: &str, dim: Dim) -> String {
        match dim.as_const() {
            Some(value) if self.form != Form::General => format!("({value}ll)"),
            _ => {
                self.sizes.push(dim);
                format!("{owner}sizes[{}]", self.sizes.len() - 1)
            }
        }
    }

    /// A size as an `i64` expression, in code that has the arguments as `a`.
    pub fn long_size(&mut self, dim: impl Into<Dim>) -> String {
        self.size_in("a.", dim.into())
    }

    /// A size as an `idx` expression. Zero and one always stay literals, for the code that they remove.
    pub fn size(&mut self, dim: impl Into<Dim>) -> String {
        let dim = dim.into();
        if dim.is(0) || dim.is(1) { format!("idx({dim})") } else { format!("idx({})", self.long_size(dim)) }
    }

    /// A `float` expression. Fractions are arguments in the general form, so that layers with other scales share it.
    pub fn float(&mut self, value: f32) -> String {
        match self.form {
            Form::General if is_fraction(value.into()) => {
                format!("__uint_as_float({})", self.long_size(i64::from(value.to_bits())))
            }
            _ => float_literal(value),
        }
    }

    /// Makes each size available to the kernel's template as `a.name()`.
    pub fn sizes(&mut self, sizes: impl IntoIterator<Item = (impl Display, impl Into<Dim>)>) {
        for (name, dim) in sizes {
            let value = self.size_in("", dim.into());
            self.scope.methods += &format!("  DEVICE idx {name}() const {{ return idx({value}); }}\n");
        }
    }

    pub fn pointer(&mut self, name: &str, dtype: DType, pointer: impl Into<Pointer>) {
        self.scope.pointer_fields.push(format!("{}* {name}", stored_type(dtype)));
        self.pointers.push(pointer.into());
    }

    pub fn map(&mut self, name: &str, map: TensorMap) {
        self.scope.map_fields.push(format!("TensorMap {name}"));
        self.maps.push(map);
    }

    /// What follows goes in `namespace next`, whose `Args` is the same memory under other names.
    pub fn begin_next(&mut self) {
        self.earlier = Some(std::mem::take(&mut self.scope));
    }

    /// The text of one namespace. Its `Args` has the fields of both, so that their layouts agree.
    fn declarations(&self, own: &Scope) -> String {
        let scopes = || self.earlier.iter().chain([&self.scope]);
        let all = scopes()
            .map(|scope| (scope, &scope.map_fields))
            .chain(scopes().map(|scope| (scope, &scope.pointer_fields)));
        let declare = |(scope, fields): (&Scope, &Vec<String>)| {
            let suffix = if std::ptr::eq(scope, own) { "" } else { "_of_other" };
            fields.iter().map(|field| format!("  {field}{suffix};\n")).collect::<String>()
        };
        let sizes = if self.sizes.is_empty() { String::new() } else { format!("  i64 sizes[{}];\n", self.sizes.len()) };
        format!(
            "{}struct Args {{\n{}{sizes}{}}};\n{}",
            own.constants,
            all.map(declare).collect::<String>(),
            own.methods,
            own.body
        )
    }

    /// Ends the source with the family's template, which defines `run`.
    pub fn finish(self, template: &str, grid: Grid) -> Launch {
        let Grid { blocks, threads, resident_blocks, cluster, shared_bytes } = grid;
        let backward = self.form == Form::Backward;
        let position = if self.long_positions { "long long" } else { "int" };
        let cluster_dims = if cluster > 1 { format!(" __cluster_dims__(1, 1, {cluster})") } else { String::new() };
        let declarations = match &self.earlier {
            Some(first) => format!(
                "{}#define CHAINED\nnamespace next {{\n{}}}\n",
                self.declarations(first),
                self.declarations(&self.scope)
            ),
            None => self.declarations(&self.scope),
        };
        let Self { prologue, maps, pointers, sizes, streamed_weights, .. } = self;
        let source = format!(
            "using idx = {position};\nconstexpr bool BACKWARD = {backward};\n#include \"common.cuh\"\n#include \"scalar.cuh\"\n\
             constexpr int THREADS = {threads};\n{declarations}#include \"{template}.cuh\"\n\
             extern \"C\" __global__ void __launch_bounds__(THREADS, {resident_blocks}){cluster_dims}\n\
             layer(const GRID_CONSTANT Args a) {{ {prologue}run(a); }}\n"
        );
        Launch {
            source,
            library: None,
            blocks,
            cluster,
            threads,
            shared_bytes,
            maps,
            pointers,
            sizes,
            extents: Vec::new(),
            before: None,
            prefetches: !prologue.is_empty(),
            streamed_weights,
            stored_in_step: Vec::new(),
        }
    }
}
