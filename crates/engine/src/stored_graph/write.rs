use std::collections::HashMap;

use prost::Message;
use tk_ir::{Atom, Dim, Expr, Graph, Nested, Op, PoolKind, Scalar, Source, Symbol, Tensor, Type, Window};

use super::schema::{self, Entry, LAYER_SEPARATOR, atom, entry, step};

/// The graph without its constants' data, and those constants in the order in which it refers to them.
pub fn encode(graph: &Graph) -> (Vec<u8>, Vec<Tensor>) {
    let mut writer = Writer::default();
    let stored = Some(writer.graph(graph));
    let stored = schema::Stored { symbol_names: graph.symbols().to_vec(), dims: writer.dims, graph: stored };
    (stored.encode_to_vec(), writer.weights)
}

#[derive(Default)]
struct Writer {
    dims: Vec<schema::Dim>,
    positions: HashMap<Dim, u32>,
    weights: Vec<Tensor>,
}

fn number_in<T: PartialEq>(table: &[T], choice: &T) -> u32 {
    table.iter().position(|other| other == choice).expect("the schema lists every choice") as u32
}

fn symbol(&Symbol { id, min, max }: &Symbol) -> schema::Symbol {
    schema::Symbol { id, min, max }
}

impl Writer {
    fn dim(&mut self, dim: &Dim) -> u32 {
        if let Some(&position) = self.positions.get(dim) {
            return position;
        }
        let mut terms = Vec::new();
        for term in dim.terms() {
            let factors = term.factors.iter().map(|factor| self.atom(factor)).collect();
            terms.push(schema::Term { coefficient: term.coefficient, factors });
        }
        let position = self.dims.len() as u32;
        self.dims.push(schema::Dim { constant: dim.constant_term(), terms });
        self.positions.insert(dim.clone(), position);
        position
    }

    fn atom(&mut self, factor: &Atom) -> schema::Atom {
        let (kind, pair) = match factor {
            Atom::Symbol(own) => {
                return schema::Atom { kind: atom::SYMBOL, symbol: Some(symbol(own)), ..Default::default() };
            }
            Atom::Div(pair) => (atom::DIV, pair),
            Atom::Min(pair) => (atom::MIN, pair),
            Atom::Max(pair) => (atom::MAX, pair),
        };
        schema::Atom { kind, symbol: None, left_dim: self.dim(&pair.0), right_dim: self.dim(&pair.1) }
    }

    fn dims(&mut self, dims: &[Dim]) -> Vec<u32> {
        dims.iter().map(|dim| self.dim(dim)).collect()
    }

    fn types<'a>(&mut self, types: impl IntoIterator<Item = &'a Type>) -> Vec<schema::Type> {
        types.into_iter().map(|ty| schema::Type { dtype: ty.dtype.number(), dims: self.dims(&ty.shape) }).collect()
    }

    /// Entries follow the order of the values, so that decoding gives each value its old number.
    fn graph(&mut self, graph: &Graph) -> schema::Graph {
        let mut entries = Vec::new();
        let mut nodes_done = 0;
        for value in graph.values().map(Some).chain([None]) {
            let nodes_due = match value.map(|value| (graph.source(value), graph.ty(value))) {
                Some((Source::Node(id), _)) => id.index() + 1,
                None => graph.nodes().len(),
                Some((Source::Input(position), ty)) => {
                    let name = graph.inputs()[*position].name.clone();
                    entries.push(Entry { kind: entry::INPUT, name, types: self.types([ty]), ..Entry::default() });
                    continue;
                }
                Some((Source::Constant { name, tensor }, ty)) => {
                    let name = name.clone();
                    let types = self.types([ty]);
                    let number = self.weights.len() as u64;
                    entries.push(Entry { kind: entry::CONSTANT, name, types, number, ..Entry::default() });
                    self.weights.push(tensor.clone());
                    continue;
                }
            };
            for node in &graph.nodes()[nodes_done..nodes_due] {
                let inputs = node.inputs.iter().map(|input| input.0).collect();
                let name = node.name.to_string();
                let layers = node.name.layers().filter(|_| name.contains(LAYER_SEPARATOR)).map(String::from).collect();
                entries.push(Entry { name, layers, inputs, ..self.op(&node.op) });
            }
            nodes_done = nodes_due;
        }
        let outputs =
            graph.outputs().iter().map(|port| schema::Output { name: port.name.clone(), value: port.value.0 });
        let checks = graph.checks().iter().map(|check| schema::Check {
            left_dim: self.dim(&check.left),
            right_dim: self.dim(&check.right),
            what: check.what.clone(),
        });
        schema::Graph { entries, outputs: outputs.collect(), checks: checks.collect() }
    }

    fn op(&mut self, op: &Op) -> Entry {
        let of = |kind: u32| Entry { kind, ..Entry::default() };
        let with = |kind: u32, number: usize| Entry { number: number as u64, ..of(kind) };
        let in_blocks = |kind: u32, blocks: &tk_ir::Blocks| Entry {
            choice: blocks.bits as u32,
            flag: blocks.rounds_input,
            ..with(kind, blocks.block)
        };
        let axes = |axes: &[usize]| axes.iter().map(|&axis| axis as u64).collect();
        match op {
            Op::Map { shape, expr } => Entry { dims: self.dims(shape), steps: self.steps(expr), ..of(entry::MAP) },
            Op::Reshape { shape } => Entry { dims: self.dims(shape), ..of(entry::RESHAPE) },
            Op::Transpose { perm } => Entry { axes: axes(perm), ..of(entry::TRANSPOSE) },
            Op::Slice { starts, steps, shape } => Entry {
                start_dims: self.dims(starts),
                strides: steps.clone(),
                dims: self.dims(shape),
                ..of(entry::SLICE)
            },
            Op::Expand { shape } => Entry { dims: self.dims(shape), ..of(entry::EXPAND) },
            Op::Concat { axis } => with(entry::CONCAT, *axis),
            Op::Conv { window, groups } => Entry { window: self.window(window), ..with(entry::CONV, *groups) },
            Op::ConvTranspose { window, groups } => {
                Entry { window: self.window(window), ..with(entry::CONV_TRANSPOSE, *groups) }
            }
            Op::MatMul => of(entry::MAT_MUL),
            Op::BlockMatMul(blocks) => in_blocks(entry::BLOCK_MAT_MUL, blocks),
            Op::RoutedMatMul(Some(blocks)) => in_blocks(entry::ROUTED_MAT_MUL, blocks),
            Op::RoutedMatMul(None) => of(entry::ROUTED_MAT_MUL),
            Op::Pool { kind, window } => {
                let pool = match kind {
                    PoolKind::Max => of(entry::MAX_POOL),
                    PoolKind::Average => of(entry::AVERAGE_POOL),
                    PoolKind::PaddedAverage { pads_after } => {
                        Entry { dims: self.dims(pads_after), ..of(entry::PADDED_AVERAGE_POOL) }
                    }
                };
                Entry { window: self.window(window), ..pool }
            }
            Op::Reduce { kind, axes: own } => {
                Entry { choice: number_in(&schema::REDUCTIONS, kind), axes: axes(own), ..of(entry::REDUCE) }
            }
            Op::Softmax { axis, log } => Entry { flag: *log, ..with(entry::SOFTMAX, *axis) },
            Op::Normalize { first_axis, epsilon, centre } => {
                Entry { real: *epsilon, flag: *centre, ..with(entry::NORMALIZE, *first_axis) }
            }
            Op::Attention(_) | Op::Append(_) | Op::GroupNormalize { .. } => {
                unreachable!("an engine stores its graph as it is before the passes")
            }
            Op::BindSizes { symbols } => {
                Entry { symbols: symbols.iter().map(symbol).collect(), ..of(entry::BIND_SIZES) }
            }
            Op::BitCast { dtype } => with(entry::BIT_CAST, dtype.number() as usize),
            Op::Cumulate { kind, axis } => {
                Entry { choice: number_in(&schema::CUMULATIONS, kind), ..with(entry::CUMULATE, *axis) }
            }
            Op::Scatter { combine: None } => of(entry::SCATTER),
            Op::Scatter { combine: Some(op) } => {
                Entry { flag: true, choice: number_in(&schema::BINARIES, op), ..of(entry::SCATTER) }
            }
            Op::TopK { k, largest } => Entry { dims: vec![self.dim(k)], flag: *largest, ..of(entry::TOP_K) },
            Op::NonZero { count } => Entry { symbols: vec![symbol(count)], ..of(entry::NON_ZERO) },
            Op::Suppress { limit } => Entry { dims: vec![self.dim(limit)], ..of(entry::SUPPRESS) },
            Op::Recurrent { cell, reverse } => {
                Entry { choice: number_in(&schema::CELLS, cell), flags: reverse.clone(), ..of(entry::RECURRENT) }
            }
            Op::Seed => of(entry::SEED),
            Op::If(branches) => self.nested(branches, of(entry::IF)),
            Op::Loop { carried, body } => self.nested(body, with(entry::LOOP, *carried)),
            Op::Plugin(plugin) => {
                let tk_ir::Plugin { name, version, namespace, state, outputs, aliases } = plugin.clone();
                let aliases = aliases.into_iter().map(|(output, input)| (output as u32, input as u32)).collect();
                let plugin = Some(schema::Plugin { name, version, namespace, state, aliases });
                Entry { plugin, types: self.types(&outputs), ..of(entry::PLUGIN) }
            }
        }
    }

    fn nested(&mut self, nested: &Nested, entry: Entry) -> Entry {
        let graphs = nested.graphs.iter().map(|graph| self.graph(graph)).collect();
        Entry {
            graphs,
            types: self.types(&nested.outputs),
            symbols: nested.symbols.iter().map(symbol).collect(),
            ..entry
        }
    }

    fn window(&mut self, window: &Window) -> Option<schema::Window> {
        let narrow = |values: &[usize]| values.iter().map(|&value| value as u32).collect();
        Some(schema::Window {
            kernel: narrow(&window.kernel),
            strides: narrow(&window.strides),
            dilations: narrow(&window.dilations),
            pad_dims: self.dims(&window.pads),
            output_dims: self.dims(&window.output),
        })
    }

    fn steps(&mut self, expr: &Expr) -> Vec<schema::Step> {
        let stored = |scalar: &Scalar| {
            let (kind, number, dtype) = match scalar {
                Scalar::Input(k) => (step::INPUT, *k as u64, 0),
                Scalar::Load(k, _) => (step::LOAD, *k as u64, 0),
                Scalar::Index(axis) => (step::INDEX, *axis as u64, 0),
                Scalar::Size(dim) => (step::SIZE, self.dim(dim).into(), 0),
                Scalar::Const(literal) => (step::CONST, literal.bits, literal.dtype.number()),
                Scalar::Unary(op, _) => (step::UNARY, number_in(&schema::UNARIES, op).into(), 0),
                Scalar::Binary(op, ..) => (step::BINARY, number_in(&schema::BINARIES, op).into(), 0),
                Scalar::Select(..) => (step::SELECT, 0, 0),
                Scalar::Cast(dtype, _) => (step::CAST, 0, dtype.number()),
            };
            schema::Step { kind, operands: scalar.operands().iter().map(|id| id.0).collect(), number, dtype }
        };
        expr.steps.iter().map(stored).collect()
    }
}
