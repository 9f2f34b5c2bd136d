//! From an expression and its views to instructions over tiles.

use tk_ir::{Binary, DType, Dim, Expr, ExprId, Literal, Result, Scalar, Sizes, Unary};

use super::TILE;
use super::arithmetic;
use super::chain::{Link, form_chains};
use super::lanes::{Class, Lanes};
use crate::simd::MAX_LANES;
use crate::stage::Place;
use crate::strided::is_byte;
use crate::strided::{Strided, evaluate};

pub const MAX_RANK: usize = 12;

/// Whether a [`Formula`] can be made of an expression with an output of this rank.
pub fn supports(expr: &Expr, inputs: &[DType], output: DType, rank: usize) -> bool {
    let dtypes = expr.dtypes(inputs);
    let known = |step: &Scalar| match *step {
        Scalar::Unary(op, a) => arithmetic::has_unary(op, dtypes[a.index()]),
        Scalar::Binary(op, a, _) => arithmetic::has_binary(op, dtypes[a.index()]),
        // Lanes of integers are signed.
        Scalar::Cast(to, a) if to == DType::U64 || dtypes[a.index()] == DType::U64 => {
            !to.is_float() && !dtypes[a.index()].is_float()
        }
        Scalar::Load(_, ref coordinates) => coordinates.len() <= MAX_RANK,
        _ => matches!(
            step,
            Scalar::Input(_)
                | Scalar::Index(_)
                | Scalar::Size(_)
                | Scalar::Const(_)
                | Scalar::Select(..)
                | Scalar::Cast(..)
        ),
    };
    rank <= MAX_RANK && Class::of(output) == Class::of(dtypes[expr.root().index()]) && expr.steps.iter().all(known)
}

/// Whether the step is a float that was clamped to the range of this 8-bit type.
pub fn is_clamped(expr: &Expr, id: ExprId, dtype: DType) -> bool {
    let range = if dtype == DType::U8 { 0.0..=255.0 } else { -128.0..=127.0 };
    let bounded = |id: ExprId, wanted: Binary| match expr[id] {
        Scalar::Binary(op, x, bound) if op == wanted => {
            matches!(expr[bound], Scalar::Const(bound) if bound.dtype == DType::F32 && range.contains(&bound.to_f64()))
                .then_some(x)
        }
        _ => None,
    };
    bounded(id, Binary::Min).and_then(|x| bounded(x, Binary::Max)).is_some()
}

/// Whether the 8-bit values can be held as floats, which is several times as fast: none of them may wrap.
fn holds_codes_as_floats(expr: &Expr, dtypes: &[DType], output: DType) -> bool {
    let root = dtypes[expr.root().index()];
    let stays_in_range = |(step, &dtype): (&Scalar, &DType)| match *step {
        _ if !is_byte(dtype) => true,
        Scalar::Cast(_, x) => is_clamped(expr, x, dtype),
        Scalar::Binary(op, ..) => matches!(op, Binary::Min | Binary::Max),
        Scalar::Unary(..) => false,
        _ => true,
    };
    (root == output || !(is_byte(root) || is_byte(output))) && expr.steps.iter().zip(dtypes).all(stays_in_range)
}

/// A view in terms of the merged axes.
pub struct Access {
    pub place: Place,
    pub dtype: DType,
    pub offset: isize,
    /// Innermost first.
    pub outer_strides: Vec<isize>,
    pub row_stride: isize,
    pub column_stride: isize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Axis {
    Column,
    Row,
    Outer(usize),
}

pub struct Coordinate {
    pub value: usize,
    pub last: i64,
    pub stride: isize,
}

/// A view read at computed coordinates.
pub struct Lookup {
    pub place: Place,
    pub offset: isize,
    /// The stride of a coordinate that is the column itself and always in range.
    pub column_stride: isize,
    /// A coordinate that is the column plus a value that is the same all along a row. It names that value.
    pub shifted: Option<Coordinate>,
    /// The coordinates that are the same all along a row.
    pub narrow: Vec<Coordinate>,
    pub wide: Vec<Coordinate>,
    /// Whether any of the wide coordinates differs between rows.
    pub scattered: bool,
}

#[repr(align(64))]
pub struct Repeated(pub [u64; MAX_LANES / 2]);

/// Operands are the numbers of earlier instructions.
pub enum Action {
    Constant(Box<Repeated>),
    /// It is evaluated in each run, so that the formula serves all its values.
    Size(Dim),
    Index(Axis),
    Read(Access),
    Load(Lookup),
    Unary(Unary, usize),
    Binary(Binary, usize, usize),
    /// `a * sigmoid(b)`.
    TimesSigmoid(usize, usize),
    /// The first value, and the steps that it takes.
    Chain(usize, Vec<Link>),
    Select(usize, usize, usize),
    Cast(usize),
    /// A step that another has absorbed.
    Nothing,
}

pub struct Instruction {
    pub action: Action,
    pub dtype: DType,
    pub class: Class,
    /// Whether it varies along the columns.
    pub wide: bool,
    /// Whether it varies along the rows.
    pub tall: bool,
    /// Where its values go, in floats from the start of the scratch memory.
    pub register: usize,
}

pub struct Formula {
    pub(super) instructions: Vec<Instruction>,
    pub(super) output: Access,
    /// Innermost first.
    pub(super) outer: Vec<usize>,
    pub(super) run: usize,
    pub(super) columns: usize,
    pub(super) tile_columns: usize,
    /// Whether the last instruction writes to the output itself.
    pub(super) direct: bool,
    /// Where the scratch memory holds offsets for a lookup, after the registers.
    pub(super) spare: usize,
}

/// Axes of the output that walk as one in every view. `axis` is the innermost, whose strides they share.
#[derive(Clone, Copy)]
struct Group {
    axis: Option<usize>,
    size: usize,
}

impl Group {
    const NONE: Self = Self { axis: None, size: 1 };

    fn stride(self, view: &Strided) -> isize {
        self.axis.map_or(0, |axis| view.strides[axis])
    }
}

/// Merges `axes`, given outermost first, and returns the groups innermost first.
fn merge(axes: &[usize], views: &[&Strided], expr: &Expr) -> Vec<Group> {
    let indexed = |axis: usize| expr.steps.contains(&Scalar::Index(axis));
    let mut groups: Vec<Group> = Vec::new();
    for (axis, size) in axes.iter().rev().map(|&axis| (axis, views[0].shape[axis])).filter(|(_, size)| *size != 1) {
        let continues = |inner: Group| {
            !indexed(axis)
                && !inner.axis.is_some_and(indexed)
                && views.iter().all(|view| view.strides[axis] == inner.stride(view) * inner.size as isize)
        };
        match groups.last_mut() {
            Some(inner) if continues(*inner) => inner.size *= size,
            _ => groups.push(Group { axis: Some(axis), size }),
        }
    }
    groups
}

/// The columns, the rows and then the outer axes, for the fastest walk. `views` starts with the output.
fn arrange(views: &[&Strided], expr: &Expr) -> Vec<Group> {
    let mut axes: Vec<usize> = (0..views[0].rank()).collect();
    axes.sort_by_key(|&axis| std::cmp::Reverse(views[0].strides[axis].unsigned_abs()));
    let mut groups = merge(&axes, views, expr);
    // An input that is dense along another axis gets that axis as the rows, and is transposed in blocks.
    let across = views.iter().filter(|view| groups.first().is_some_and(|columns| columns.stride(view).abs() > 1));
    let dense = across.filter_map(|view| groups.iter().position(|group| group.stride(view) == 1)).next();
    if let Some(position) = dense {
        groups[1..=position].rotate_right(1);
    }
    if groups.len() > 1 && groups[0].size < 4 && groups[1].size >= 4 * groups[0].size {
        groups.swap(0, 1);
    }
    groups
}

fn constant(literal: Literal, class: Class) -> Action {
    let word = match class {
        Class::Single => u64::from((literal.to_f64() as f32).to_bits()) * (1 << 32 | 1),
        _ => literal.bits,
    };
    Action::Constant(Box::new(Repeated([word; MAX_LANES / 2])))
}

impl Formula {
    /// `expr` has passed [`supports`], and `output` is not empty. With a `column_axis`, the rows are
    /// the other axes in order; without one, the formula orders them itself.
    pub fn new(
        expr: &Expr,
        inputs: &[Strided],
        output: &Strided,
        column_axis: Option<usize>,
        sizes: &Sizes,
    ) -> Result<Self> {
        let input_types: Vec<DType> = inputs.iter().map(|input| input.dtype).collect();
        let expr = &without_widening(expr, &input_types);
        let read = |k: usize| expr.steps.contains(&Scalar::Input(k)).then(|| inputs[k].broadcast_to(&output.shape));
        let aligned: Vec<Option<Strided>> = (0..inputs.len()).map(read).collect();
        let views: Vec<&Strided> = std::iter::once(output).chain(aligned.iter().flatten()).collect();
        let mut groups = match column_axis {
            Some(column) => {
                let others: Vec<usize> = (0..output.rank()).filter(|&axis| axis != column).collect();
                [vec![Group { axis: Some(column), size: output.shape[column] }], merge(&others, &views, expr)].concat()
            }
            None => arrange(&views, expr),
        };
        groups.resize(groups.len().max(2), Group::NONE);
        let access = |view: &Strided| Access {
            place: view.place,
            dtype: view.dtype,
            offset: view.offset,
            outer_strides: groups[2..].iter().map(|group| group.stride(view)).collect(),
            row_stride: groups[1].stride(view),
            column_stride: groups[0].stride(view),
        };

        let dtypes = expr.dtypes(&input_types);
        let mut instructions: Vec<Instruction> = Vec::new();
        let as_floats = holds_codes_as_floats(expr, &dtypes, output.dtype);
        for (step, &dtype) in expr.steps.iter().zip(&dtypes) {
            let class = if as_floats && is_byte(dtype) { Class::Single } else { Class::of(dtype) };
            let constant = |literal: Literal| constant(literal, class);
            let operands = step.operands();
            let mut wide = operands.iter().any(|id| instructions[id.index()].wide);
            let mut tall = operands.iter().any(|id| instructions[id.index()].tall);
            let action = match step {
                Scalar::Input(k) => {
                    let access = access(&inputs[*k].broadcast_to(&output.shape));
                    wide = access.column_stride != 0;
                    tall = access.row_stride != 0;
                    Action::Read(access)
                }
                Scalar::Load(k, _) if inputs[*k].elements() == 0 => {
                    wide = false;
                    tall = false;
                    constant(Literal::integer(dtype, 0))
                }
                Scalar::Load(k, at) => Action::Load(lookup(&inputs[*k], at, &instructions, groups[0].size)),
                Scalar::Index(axis) => {
                    let position = groups.iter().position(|group| group.axis == Some(*axis));
                    wide = position == Some(0);
                    tall = position == Some(1);
                    match position {
                        Some(0) => Action::Index(Axis::Column),
                        Some(1) => Action::Index(Axis::Row),
                        Some(outer) => Action::Index(Axis::Outer(outer - 2)),
                        None => constant(Literal::integer(dtype, 0)),
                    }
                }
                Scalar::Size(dim) => evaluate(dim, sizes).map(|_| Action::Size(dim.clone()))?,
                Scalar::Const(literal) => constant(*literal),
                Scalar::Unary(op, a) => Action::Unary(*op, a.index()),
                Scalar::Binary(op, a, b) => binary(*op, a.index(), b.index(), expr, &instructions),
                Scalar::Select(condition, a, b) => Action::Select(condition.index(), a.index(), b.index()),
                _ => Action::Cast(operands[0].index()),
            };
            instructions.push(Instruction { action, dtype, class, wide, tall, register: 0 });
        }
        form_chains(&mut instructions);
        let spare = assign_registers(&mut instructions);

        let output = access(output);
        let root = &instructions[expr.root().index()];
        let computed = matches!(
            root.action,
            Action::Unary(..)
                | Action::Binary(..)
                | Action::TimesSigmoid(..)
                | Action::Select(..)
                | Action::Load(_)
                | Action::Chain(..)
        );
        let whole = root.wide && (root.tall || groups[1].size == 1);
        let transposes = groups[1].size > 1 && views.iter().any(|view| groups[0].stride(view).abs() > 1);
        let tile_rows = if transposes { groups[1].size.min(MAX_LANES) } else { groups[1].size.min(2) };
        Ok(Self {
            direct: computed && whole && output.dtype == DType::F32 && output.column_stride == 1,
            instructions,
            output,
            outer: groups[2..].iter().map(|group| group.size).collect(),
            run: groups[1].size,
            columns: groups[0].size,
            tile_columns: TILE / tile_rows.next_power_of_two(),
            spare,
        })
    }

    pub(super) fn rows(&self) -> usize {
        self.run * self.outer.iter().product::<usize>()
    }

    /// In floats.
    pub fn scratch(&self) -> usize {
        self.spare + 2 * TILE + self.instructions.len() * size_of::<Lanes>() / size_of::<f32>()
    }
}

fn binary(op: Binary, a: usize, b: usize, expr: &Expr, earlier: &[Instruction]) -> Action {
    let sigmoid = |value: usize| match earlier[value].action {
        Action::Unary(Unary::Sigmoid, x) => Some(x),
        _ => None,
    };
    let squares = matches!(expr.steps[b], Scalar::Const(exponent) if exponent.to_f64() == 2.0);
    match (op, sigmoid(a), sigmoid(b)) {
        (Binary::Mul, _, Some(x)) if earlier[a].class == Class::Single => Action::TimesSigmoid(a, x),
        (Binary::Mul, Some(x), _) if earlier[a].class == Class::Single => Action::TimesSigmoid(b, x),
        (Binary::Pow, ..) if squares => Action::Binary(Binary::Mul, a, a),
        _ => Action::Binary(op, a, b),
    }
}

/// The value that the instruction adds to the column, if it is the same all along a row.
fn column_shift(instruction: &Instruction, earlier: &[Instruction]) -> Option<usize> {
    let Action::Binary(Binary::Add, a, b) = instruction.action else { return None };
    let is_column = |value: usize| matches!(earlier[value].action, Action::Index(Axis::Column));
    [(a, b), (b, a)].into_iter().find(|&(column, shift)| is_column(column) && !earlier[shift].wide).map(|pair| pair.1)
}

/// The expression without the casts from one float to FP32, which change no lane.
fn without_widening(expr: &Expr, inputs: &[DType]) -> Expr {
    let mut dtypes = expr.dtypes(inputs);
    dtypes.iter_mut().filter(|dtype| matches!(dtype, DType::F16 | DType::BF16)).for_each(|dtype| *dtype = DType::F32);
    let mut steps = expr.steps.iter();
    let mut shorter = Expr::default();
    let root = shorter.inline(expr, |shorter, step| match (steps.next(), step) {
        (Some(Scalar::Cast(DType::F32, own)), Scalar::Cast(_, moved)) if dtypes[own.index()] == DType::F32 => moved,
        (_, step) => shorter.push(step),
    });
    shorter.rooted_at(root)
}

fn lookup(view: &Strided, at: &[ExprId], earlier: &[Instruction], columns: usize) -> Lookup {
    let Strided { place, offset, .. } = *view;
    let mut lookup =
        Lookup { place, offset, column_stride: 0, shifted: None, narrow: vec![], wide: vec![], scattered: false };
    for ((id, &size), &stride) in at.iter().zip(&view.shape).zip(&view.strides).filter(|(_, stride)| **stride != 0) {
        let source = &earlier[id.index()];
        let coordinate = Coordinate { value: id.index(), last: size as i64 - 1, stride };
        match source.action {
            Action::Index(Axis::Column) if columns <= size => lookup.column_stride += stride,
            _ if lookup.shifted.is_none() && column_shift(source, earlier).is_some() => {
                lookup.shifted = column_shift(source, earlier).map(|value| Coordinate { value, ..coordinate });
            }
            _ if source.wide => {
                lookup.scattered |= source.tall;
                lookup.wide.push(coordinate);
            }
            _ => lookup.narrow.push(coordinate),
        }
    }
    lookup
}

impl Action {
    pub(super) fn operands(&self) -> Vec<usize> {
        match *self {
            Self::Constant(_) | Self::Size(_) | Self::Index(_) | Self::Read(_) | Self::Nothing => Vec::new(),
            Self::Load(ref lookup) => {
                lookup.narrow.iter().chain(&lookup.wide).chain(&lookup.shifted).map(|at| at.value).collect()
            }
            Self::Unary(_, a) | Self::Cast(a) => vec![a],
            Self::Binary(_, a, b) | Self::TimesSigmoid(a, b) => vec![a, b],
            Self::Chain(first, ref links) => links.iter().filter_map(Link::operand).chain([first]).collect(),
            Self::Select(condition, a, b) => vec![condition, a, b],
        }
    }
}

/// Drops what is unused, gives the rest registers with reuse, and returns the floats that these take.
fn assign_registers(instructions: &mut [Instruction]) -> usize {
    // Room for eight-byte lanes; the extra line keeps registers from sharing cache sets.
    const REGISTER: usize = 2 * TILE + MAX_LANES;
    let mut last_use = vec![None; instructions.len()];
    last_use[instructions.len() - 1] = Some(usize::MAX);
    for (position, instruction) in instructions.iter_mut().enumerate().rev() {
        if last_use[position].is_none() {
            instruction.action = Action::Nothing;
        }
        for operand in instruction.action.operands() {
            last_use[operand].get_or_insert(position);
        }
    }
    let mut busy_until: Vec<usize> = Vec::new();
    for (position, (instruction, last_use)) in instructions.iter_mut().zip(last_use).enumerate() {
        if let Some(last_use) = last_use
            && !matches!(instruction.action, Action::Constant(_))
        {
            let free = busy_until.iter().position(|&until| until < position).unwrap_or(busy_until.len());
            busy_until.resize(busy_until.len().max(free + 1), 0);
            busy_until[free] = last_use;
            instruction.register = free * REGISTER;
        }
    }
    busy_until.len() * REGISTER
}
