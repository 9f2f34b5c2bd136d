use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use tk_ir::{DType, Dim, Error, Expr, ExprId, Graph, Literal, Nested, Op, Plugin, PoolKind, Result, Scalar, Sizes};
use tk_ir::{Origin, Symbol, Tensor, Type, ValueId, Window};

use super::schema::{self, Entry, LAYER_SEPARATOR, atom, entry, step};

/// Limits on one size's formula, in atoms and in levels, which the table could otherwise double in each row.
const MOST_ATOMS: usize = 1 << 16;
const MOST_LEVELS: usize = 256;

/// Reads what [`super::encode`] wrote. `weight` gives the data of the constant at a position.
pub fn decode(bytes: &[u8], weight: &dyn Fn(usize) -> Option<Bytes>) -> Result<Graph> {
    let stored = schema::Stored::decode(bytes).map_err(|why| damaged(&why.to_string()))?;
    let mut reader = Reader { symbols: stored.symbol_names.len(), dims: Vec::new(), weight };
    for dim in &stored.dims {
        reader.dims.push(reader.formula(dim)?);
    }
    let mut graph = Graph::default();
    for name in stored.symbol_names {
        graph.add_symbol(name, 0, 0);
    }
    reader.graph(graph, &stored.graph.ok_or_else(|| damaged("it is missing"))?)
}

fn origin(entry: &Entry) -> Origin {
    let layers: Vec<Origin> = match &entry.layers[..] {
        // Files from before that list hold only the joined names.
        [] => entry.name.split(LAYER_SEPARATOR).map(Origin::from).collect(),
        layers => layers.iter().map(Origin::from).collect(),
    };
    Origin::joined(&layers)
}

fn damaged(why: &str) -> Error {
    Error::Invalid(format!("the stored graph is damaged: {why}"))
}

fn newer(what: &str, number: u64) -> Error {
    Error::Unsupported(format!("the stored graph has {what} number {number}, which a newer release may know"))
}

fn chosen<T: Copy>(table: &[T], number: u64) -> Result<T> {
    table.get(number as usize).copied().ok_or_else(|| newer("a function", number))
}

fn dtype(number: i32) -> Result<DType> {
    DType::from_number(number).ok_or_else(|| newer("an element type", number as u64))
}

fn only<T>(items: Vec<T>) -> Result<T> {
    <[T; 1]>::try_from(items).map(|[item]| item).map_err(|_| damaged("a list must have one item"))
}

struct Formula {
    dim: Dim,
    atoms: usize,
    levels: usize,
}

struct Reader<'a> {
    symbols: usize,
    dims: Vec<Formula>,
    weight: &'a dyn Fn(usize) -> Option<Bytes>,
}

impl Reader<'_> {
    fn earlier(&self, position: u64) -> Result<&Formula> {
        self.dims.get(position as usize).ok_or_else(|| damaged("a size is missing"))
    }

    fn formula(&self, stored: &schema::Dim) -> Result<Formula> {
        let mut dim = Dim::from(stored.constant);
        let mut atoms = 0;
        let mut levels = 0;
        for term in &stored.terms {
            let mut product = Dim::from(term.coefficient);
            for factor in &term.factors {
                atoms += 1;
                let factor = if let (atom::SYMBOL, Some(symbol)) = (factor.kind, &factor.symbol) {
                    self.symbol(symbol)?.into()
                } else {
                    let left = self.earlier(factor.left_dim.into())?;
                    let right = self.earlier(factor.right_dim.into())?;
                    atoms = atoms + left.atoms + right.atoms;
                    levels = levels.max(left.levels.max(right.levels) + 1);
                    match factor.kind {
                        atom::DIV => left.dim.floor_div(&right.dim),
                        atom::MIN => left.dim.minimum(&right.dim),
                        atom::MAX => left.dim.maximum(&right.dim),
                        kind => return Err(newer("a kind of size", kind.into())),
                    }
                };
                product = product * factor;
                if atoms.max(product.terms().len()) > MOST_ATOMS || levels > MOST_LEVELS {
                    return Err(damaged("a size has too long a formula"));
                }
            }
            dim = dim + product;
        }
        Ok(Formula { dim, atoms, levels })
    }

    fn symbol(&self, &schema::Symbol { id, min, max }: &schema::Symbol) -> Result<Symbol> {
        let is_sound = (id as usize) < self.symbols && min <= max;
        is_sound.then_some(Symbol { id, min, max }).ok_or_else(|| damaged("a symbol is out of range"))
    }

    fn dims(&self, positions: &[u32]) -> Result<Vec<Dim>> {
        positions.iter().map(|&position| Ok(self.earlier(position.into())?.dim.clone())).collect()
    }

    fn types(&self, entry: &Entry) -> Result<Vec<Type>> {
        entry.types.iter().map(|ty| Ok(Type { dtype: dtype(ty.dtype)?, shape: self.dims(&ty.dims)? })).collect()
    }

    fn graph(&self, mut graph: Graph, stored: &schema::Graph) -> Result<Graph> {
        for check in &stored.checks {
            let [left, right] = [check.left_dim, check.right_dim].map(|position| self.earlier(position.into()));
            graph.require_equal(left?.dim.clone(), right?.dim.clone(), check.what.clone())?;
        }
        for entry in &stored.entries {
            if entry.kind == entry::INPUT {
                graph.add_input(&entry.name, only(self.types(entry)?)?);
            } else if entry.kind == entry::CONSTANT {
                let ty = only(self.types(entry)?)?;
                let found = Sizes::default().shape(&ty.shape).zip((self.weight)(entry.number as usize));
                let (shape, data) = found.ok_or_else(|| damaged(&format!("the weight {:?} is missing", entry.name)))?;
                graph.add_constant(&entry.name, Tensor::from_bytes(ty.dtype, shape, data)?);
            } else {
                let inputs: Vec<ValueId> = entry.inputs.iter().copied().map(ValueId).collect();
                graph.add_node(origin(entry), self.op(entry)?, &inputs)?;
            }
        }
        for output in &stored.outputs {
            let value = graph.values().nth(output.value as usize).ok_or_else(|| damaged("an output is missing"))?;
            graph.add_output(&output.name, value);
        }
        Ok(graph)
    }

    fn op(&self, entry: &Entry) -> Result<Op> {
        let number = entry.number as usize;
        let flag = entry.flag;
        let choice = u64::from(entry.choice);
        let shape = self.dims(&entry.dims)?;
        let axes = entry.axes.iter().map(|&axis| axis as usize).collect();
        let symbols = entry.symbols.iter().map(|symbol| self.symbol(symbol)).collect::<Result<Vec<_>>>()?;
        let window = || self.window(entry.window.as_ref().ok_or_else(|| damaged("a window is missing"))?);
        let nested = |symbols| -> Result<Nested> {
            let graphs = entry.graphs.iter().map(|graph| self.graph(Graph::default(), graph).map(Arc::new));
            Ok(Nested { graphs: graphs.collect::<Result<_>>()?, outputs: self.types(entry)?, symbols })
        };
        let blocks = tk_ir::Blocks { bits: choice as usize, block: number, rounds_input: flag };
        Ok(match entry.kind {
            entry::MAP => {
                let steps = entry.steps.iter().map(|step| self.step(step)).collect::<Result<_>>()?;
                Op::Map { shape, expr: Expr { steps } }
            }
            entry::RESHAPE => Op::Reshape { shape },
            entry::TRANSPOSE => Op::Transpose { perm: axes },
            entry::SLICE => Op::Slice { starts: self.dims(&entry.start_dims)?, steps: entry.strides.clone(), shape },
            entry::EXPAND => Op::Expand { shape },
            entry::CONCAT => Op::Concat { axis: number },
            entry::CONV => Op::Conv { window: window()?, groups: number },
            entry::CONV_TRANSPOSE => Op::ConvTranspose { window: window()?, groups: number },
            entry::MAT_MUL => Op::MatMul,
            entry::BLOCK_MAT_MUL => Op::BlockMatMul(blocks),
            entry::ROUTED_MAT_MUL => Op::RoutedMatMul((blocks.bits > 0).then_some(blocks)),
            entry::MAX_POOL => Op::Pool { kind: PoolKind::Max, window: window()? },
            entry::AVERAGE_POOL => Op::Pool { kind: PoolKind::Average, window: window()? },
            entry::PADDED_AVERAGE_POOL => {
                Op::Pool { kind: PoolKind::PaddedAverage { pads_after: shape }, window: window()? }
            }
            entry::REDUCE => Op::Reduce { kind: chosen(&schema::REDUCTIONS, choice)?, axes },
            entry::SOFTMAX => Op::Softmax { axis: number, log: flag },
            entry::NORMALIZE => Op::Normalize { first_axis: number, epsilon: entry.real, centre: flag },
            entry::BIND_SIZES => Op::BindSizes { symbols },
            entry::BIT_CAST => Op::BitCast { dtype: dtype(number as i32)? },
            entry::CUMULATE => Op::Cumulate { kind: chosen(&schema::CUMULATIONS, choice)?, axis: number },
            entry::SCATTER => Op::Scatter { combine: flag.then_some(chosen(&schema::BINARIES, choice)?) },
            entry::TOP_K => Op::TopK { k: only(shape)?, largest: flag },
            entry::NON_ZERO => Op::NonZero { count: only(symbols)? },
            entry::SUPPRESS => Op::Suppress { limit: only(shape)? },
            entry::RECURRENT => Op::Recurrent { cell: chosen(&schema::CELLS, choice)?, reverse: entry.flags.clone() },
            entry::SEED => Op::Seed,
            entry::IF => Op::If(nested(symbols)?),
            entry::LOOP => Op::Loop { carried: number, body: nested(symbols)? },
            entry::PLUGIN => {
                let schema::Plugin { name, version, namespace, state, aliases } =
                    entry.plugin.clone().unwrap_or_default();
                let aliases = aliases.into_iter().map(|(output, input)| (output as usize, input as usize)).collect();
                Op::Plugin(Plugin { name, version, namespace, state, outputs: self.types(entry)?, aliases })
            }
            kind => return Err(newer("an op", kind.into())),
        })
    }

    fn window(&self, stored: &schema::Window) -> Result<Window> {
        let [kernel, strides, dilations] = [&stored.kernel, &stored.strides, &stored.dilations]
            .map(|values| values.iter().map(|&value| value as usize).collect());
        Ok(Window {
            kernel,
            strides,
            dilations,
            pads: self.dims(&stored.pad_dims)?,
            output: self.dims(&stored.output_dims)?,
        })
    }

    fn step(&self, stored: &schema::Step) -> Result<Scalar> {
        let operands: Vec<ExprId> = stored.operands.iter().copied().map(ExprId).collect();
        let number = stored.number;
        Ok(match (stored.kind, &operands[..]) {
            (step::INPUT, []) => Scalar::Input(number as usize),
            (step::LOAD, _) => Scalar::Load(number as usize, operands),
            (step::INDEX, []) => Scalar::Index(number as usize),
            (step::SIZE, []) => Scalar::Size(self.earlier(number)?.dim.clone()),
            (step::CONST, []) => Scalar::Const(Literal { dtype: dtype(stored.dtype)?, bits: number }),
            (step::UNARY, &[a]) => Scalar::Unary(chosen(&schema::UNARIES, number)?, a),
            (step::BINARY, &[a, b]) => Scalar::Binary(chosen(&schema::BINARIES, number)?, a, b),
            (step::SELECT, &[condition, a, b]) => Scalar::Select(condition, a, b),
            (step::CAST, &[a]) => Scalar::Cast(dtype(stored.dtype)?, a),
            (kind, _) => return Err(newer("a kind of step", kind.into())),
        })
    }
}
