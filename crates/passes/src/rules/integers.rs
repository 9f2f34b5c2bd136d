//! Turns products of dequantized tensors into products of 8-bit ones.
//!
//! The form that lowering looks for is an F32 product without bias whose inputs are plain casts, of a
//! U8 or I8 tensor and of I8 weights, or of two FP8 ones. A `Map` after it undoes the scales and the zero point.

use tk_ir::{
    Binary, DType, Dim, Expr, ExprId, Graph, Literal, Node, Op, Origin, PoolKind, ReduceKind, Result, Scalar, Tensor,
    Unary, fp8, memory,
};
use tk_ir::{ValueId, Window};

use super::maps::is_positional;
use crate::constants::is_view;
use crate::{Rewriter, Target};

pub fn is_byte(dtype: DType) -> bool {
    matches!(dtype, DType::I8 | DType::U8 | fp8::E4M3)
}

/// The expression of a `Map` that makes 8-bit codes of one float tensor, element by element.
pub fn quantizer<'a>(graph: &Graph, node: &'a Node) -> Option<&'a Expr> {
    let (Op::Map { shape, expr }, &[source]) = (&node.op, &node.inputs[..]) else { return None };
    let is_in_step = graph.ty(source).shape == *shape && !is_positional(expr);
    (is_in_step && graph.ty(source).dtype.is_float() && is_byte(graph.ty(node.outputs[0]).dtype)).then_some(expr)
}

/// The 8-bit tensor of which this value is a plain cast to F32.
pub fn uncast(graph: &Graph, value: ValueId) -> Option<ValueId> {
    let Node { op: Op::Map { shape, expr }, inputs, .. } = graph.producer(value)? else { return None };
    let is_cast = expr.steps == [Scalar::Input(0), Scalar::Cast(DType::F32, ExprId(0))];
    inputs
        .first()
        .copied()
        .filter(|&source| is_cast && is_byte(graph.ty(source).dtype) && graph.ty(source).shape == *shape)
}

/// Whether the node sums products of 8-bit numbers, so that its result is far larger than what it stands for.
pub fn sums_bytes(graph: &Graph, node: &Node) -> bool {
    let is_product = matches!(node.op, Op::Conv { .. } | Op::ConvTranspose { .. } | Op::MatMul);
    is_product && node.inputs.len() == 2 && uncast(graph, node.inputs[0]).is_some()
}

/// Whether tensor cores multiply codes of these two types with each other.
fn are_paired(graph: &Graph, input: ValueId, weights: ValueId) -> bool {
    let types = [input, weights].map(|codes| graph.ty(codes).dtype);
    matches!(types, [DType::I8 | DType::U8, DType::I8] | [fp8::E4M3, fp8::E4M3])
}

/// The 8-bit operands of a product that the target takes as they are.
pub fn byte_operands(graph: &Graph, constant: &[bool], node: &Node, target: &dyn Target) -> Option<[ValueId; 2]> {
    sums_bytes(graph, node).then_some(())?;
    let input = uncast(graph, node.inputs[0])?;
    let weights = uncast(graph, node.inputs[1])?;
    let is_sound = are_paired(graph, input, weights) && constant[weights.index()] && !constant[input.index()];
    (is_sound && target.multiplies_bytes(&node.op, graph.ty(weights))).then_some([input, weights])
}

/// A number in a `Map`: a literal, or an input that broadcasts.
#[derive(Clone, Copy, PartialEq)]
pub enum Term {
    Number(f64),
    Value(ValueId),
}

impl Term {
    /// Whether it is known to be this number throughout.
    pub fn is_all(self, graph: &Graph, wanted: f64) -> bool {
        match self {
            Self::Number(number) => number == wanted,
            Self::Value(value) => {
                graph.constant(value).is_some_and(|all| memory::elements(all, Tensor::to_f64).all(|x| x == wanted))
            }
        }
    }
}

/// Reads the steps of a `Map` from the last one back.
struct Reader<'a> {
    node: &'a Node,
    expr: &'a Expr,
    at: ExprId,
}

impl<'a> Reader<'a> {
    fn of(node: &'a Node) -> Option<Self> {
        if let Op::Map { expr, .. } = &node.op { Some(Self { node, expr, at: expr.root() }) } else { None }
    }

    fn term(&self, id: ExprId) -> Option<Term> {
        match self.expr[id] {
            Scalar::Const(literal) => Some(Term::Number(literal.to_f64())),
            Scalar::Input(k) => Some(Term::Value(self.node.inputs[k])),
            Scalar::Cast(DType::F32 | DType::I32, inner) => self.term(inner),
            _ => None,
        }
    }

    fn binary(&mut self, wanted: Binary) -> Option<Term> {
        let Scalar::Binary(op, left, right) = self.expr[self.at] else { return None };
        self.term(right).filter(|_| op == wanted).inspect(|_| self.at = left)
    }

    fn number(&mut self, wanted: Binary) -> Option<f64> {
        if let Term::Number(number) = self.binary(wanted)? { Some(number) } else { None }
    }

    fn step(&mut self, is_wanted: impl Fn(&Scalar) -> bool) -> Option<()> {
        is_wanted(&self.expr[self.at]).then(|| self.at = self.expr[self.at].operands()[0])
    }

    fn source(&self, graph: &Graph) -> Option<ValueId> {
        let Scalar::Input(k) = self.expr[self.at] else { return None };
        Some(self.node.inputs[k]).filter(|&input| graph.ty(input).shape == graph.ty(self.node.outputs[0]).shape)
    }
}

/// `(codes - zero) * scale`.
#[derive(Clone, Copy)]
pub struct Dequantized {
    pub codes: ValueId,
    pub zero: Term,
    pub scale: Term,
}

/// `clamp(round(source / scale) + zero)` as U8 or I8, or `source / scale` as FP8.
#[derive(Clone, Copy)]
pub struct Quantized {
    pub source: ValueId,
    pub scale: f64,
    pub zero: f64,
    pub dtype: DType,
}

pub fn limits(dtype: DType) -> (f64, f64) {
    if dtype == DType::U8 { (0.0, 255.0) } else { (-128.0, 127.0) }
}

/// Writes a `Map`, step by step, on one running value.
pub struct Writer {
    expr: Expr,
    inputs: Vec<ValueId>,
    at: ExprId,
    dtype: DType,
}

impl Writer {
    pub fn new(graph: &Graph, first: ValueId) -> Self {
        Self { expr: Expr::identity(), inputs: vec![first], at: ExprId(0), dtype: graph.ty(first).dtype }
    }

    pub fn cast(mut self, dtype: DType) -> Self {
        self.at = if self.dtype == dtype { self.at } else { self.expr.push(Scalar::Cast(dtype, self.at)) };
        Self { dtype, ..self }
    }

    fn term(&mut self, graph: &Graph, term: Term) -> ExprId {
        let value = match term {
            Term::Number(number) => return self.expr.push(Scalar::Const(Literal::float(self.dtype, number))),
            Term::Value(value) => value,
        };
        self.inputs.push(value);
        let read = self.expr.push(Scalar::Input(self.inputs.len() - 1));
        if graph.ty(value).dtype == self.dtype { read } else { self.expr.push(Scalar::Cast(self.dtype, read)) }
    }

    pub fn apply(mut self, graph: &Graph, op: Binary, term: Term) -> Self {
        if !matches!((op, term), (Binary::Add | Binary::Sub, Term::Number(0.0)) | (Binary::Mul, Term::Number(1.0))) {
            let other = self.term(graph, term);
            self.at = self.expr.push(Scalar::Binary(op, self.at, other));
        }
        self
    }

    pub fn apply_product(mut self, graph: &Graph, op: Binary, factors: [Term; 2]) -> Self {
        let [a, b] = factors.map(|term| self.term(graph, term));
        let product = self.expr.push(Scalar::Binary(Binary::Mul, a, b));
        self.at = self.expr.push(Scalar::Binary(op, self.at, product));
        self
    }

    pub fn add(self, rewriter: &mut Rewriter, name: &Origin) -> Result<ValueId> {
        let shape = rewriter.new.ty(self.inputs[0]).shape.clone();
        rewriter.add(name, Op::Map { shape, expr: self.expr }, &self.inputs)
    }
}

impl Dequantized {
    pub fn of(graph: &Graph, value: ValueId) -> Option<Self> {
        Self::read(graph, Reader::of(graph.producer(value)?)?)
    }

    /// FP8 codes, also behind casts between float types, as 16-bit models have them. Those round far less than FP8 did.
    fn of_fp8(graph: &Graph, mut value: ValueId) -> Option<Self> {
        loop {
            let mut reader = Reader::of(graph.producer(value)?)?;
            let rounds = |step: &Scalar| matches!(step, Scalar::Cast(DType::F16 | DType::BF16, _));
            let widens = reader.expr.steps == [Scalar::Input(0), Scalar::Cast(DType::F32, ExprId(0))];
            if widens && graph.ty(reader.node.inputs[0]).dtype.is_float() {
                reader.at = ExprId(0);
            }
            while reader.step(rounds).is_some() {}
            match reader.source(graph) {
                Some(source) => value = source,
                None => return Self::read(graph, reader).filter(|found| graph.ty(found.codes).dtype == fp8::E4M3),
            }
        }
    }

    fn of_integers(graph: &Graph, value: ValueId) -> Option<Self> {
        Self::of(graph, value).filter(|found| graph.ty(found.codes).dtype != fp8::E4M3)
    }

    fn read(graph: &Graph, mut reader: Reader) -> Option<Self> {
        let scale = reader.binary(Binary::Mul).unwrap_or(Term::Number(1.0));
        let zero = reader.binary(Binary::Sub).unwrap_or(Term::Number(0.0));
        reader.step(|step| matches!(step, Scalar::Cast(DType::F32 | DType::I32, _)))?;
        reader.source(graph).filter(|&codes| is_byte(graph.ty(codes).dtype)).map(|codes| Self { codes, zero, scale })
    }

    pub fn add(self, rewriter: &mut Rewriter, name: &Origin) -> Result<ValueId> {
        let writer =
            Writer::new(&rewriter.new, self.codes).cast(DType::F32).apply(&rewriter.new, Binary::Sub, self.zero);
        writer.apply(&rewriter.new, Binary::Mul, self.scale).add(rewriter, name)
    }
}

impl Quantized {
    pub fn of(graph: &Graph, node: &Node) -> Option<Self> {
        let mut reader = Reader::of(node)?;
        let dtype = graph.ty(node.outputs[0]).dtype;
        reader.step(|step| matches!(step, Scalar::Cast(to, _) if is_byte(*to)))?;
        let high = reader.number(Binary::Min)?;
        let low = reader.number(Binary::Max)?;
        let is_shifted = matches!(reader.expr[reader.at], Scalar::Binary(..));
        let zero = if is_shifted { reader.number(Binary::Add)? } else { 0.0 };
        reader.step(|step| matches!(step, Scalar::Unary(Unary::Round, _)))?;
        let scale = reader.number(Binary::Div)?;
        let source = reader.source(graph)?;
        (scale > 0.0 && dtype != fp8::E4M3 && (low, high) == limits(dtype) && graph.ty(source).dtype == DType::F32)
            .then_some(Self { source, scale, zero, dtype })
    }

    pub fn add(self, rewriter: &mut Rewriter, name: &Origin) -> Result<ValueId> {
        let graph = &rewriter.new;
        if self.dtype == fp8::E4M3 {
            let scaled = Writer::new(graph, self.source).apply(graph, Binary::Mul, Term::Number(self.scale.recip()));
            return scaled.cast(self.dtype).add(rewriter, name);
        }
        let (low, high) = limits(self.dtype);
        let mut writer = Writer::new(graph, self.source).apply(graph, Binary::Div, Term::Number(self.scale));
        writer.at = writer.expr.push(Scalar::Unary(Unary::Round, writer.at));
        let steps = [(Binary::Add, self.zero), (Binary::Max, low), (Binary::Min, high)];
        steps
            .into_iter()
            .fold(writer, |writer, (op, number)| writer.apply(graph, op, Term::Number(number)))
            .cast(self.dtype)
            .add(rewriter, name)
    }
}

/// Codes whose zero point is -128 become U8 with none.
pub fn drop_zero_point(rewriter: &mut Rewriter, node: &Node) -> Result<Option<ValueId>> {
    let graph = rewriter.old;
    let found = Dequantized::of(graph, node.outputs[0]).filter(|found| found.zero == Term::Number(-128.0));
    let (Some(Dequantized { codes, scale: scale @ Term::Number(_), .. }), DType::F32) =
        (found, graph.ty(node.outputs[0]).dtype)
    else {
        return Ok(None);
    };
    let maker = graph.producer(codes).and_then(|maker| Some((&maker.name, Quantized::of(graph, maker)?)));
    let Some((name, signed)) = maker.filter(|maker| maker.1.zero == -128.0) else { return Ok(None) };
    let codes =
        Quantized { source: rewriter.get(signed.source), zero: 0.0, dtype: DType::U8, ..signed }.add(rewriter, name)?;
    Dequantized { codes, zero: Term::Number(0.0), scale }.add(rewriter, &node.name).map(Some)
}

/// Quantizes before the maximum pools and views that only the quantizer reads, so that it joins an epilogue.
pub fn quantize_early(rewriter: &mut Rewriter, node: &Node) -> Result<Option<ValueId>> {
    let graph = rewriter.old;
    let Some(expr) = quantizer(graph, node) else { return Ok(None) };
    // The bytes of FP8 codes are not in the order of their values.
    let keeps_order = Quantized::of(graph, node).is_some();
    if !keeps_order && graph.ty(node.outputs[0]).dtype != fp8::E4M3 {
        return Ok(None);
    }
    let can_pass = |op: &Op| match op {
        Op::Pool { kind: PoolKind::Max, .. } => keeps_order,
        _ => matches!(op, Op::Reshape { .. } | Op::Transpose { .. }),
    };
    let mut source = node.inputs[0];
    let mut passed = Vec::new();
    while let Some(before) =
        graph.producer(source).filter(|node| rewriter.uses.is_private(source) && can_pass(&node.op))
    {
        passed.push(before);
        source = before.inputs[0];
    }
    if passed.is_empty() {
        return Ok(None);
    }
    let early = Op::Map { shape: graph.ty(source).shape.clone(), expr: expr.clone() };
    let source = rewriter.get(source);
    let codes = rewriter.add(&node.name, early, &[source])?;
    passed.iter().try_rfold(codes, |codes, node| rewriter.add(&node.name, node.op.clone(), &[codes])).map(Some)
}

/// The axis of the weights that goes with the output's channels, and that axis of the output.
pub fn channel_axes(graph: &Graph, node: &Node) -> Option<(usize, usize)> {
    match node.op {
        Op::Conv { .. } => Some((0, 1)),
        Op::ConvTranspose { groups: 1, .. } => Some((1, 1)),
        Op::MatMul if graph.ty(node.inputs[1]).rank() == 2 => Some((1, graph.ty(node.outputs[0]).rank() - 1)),
        _ => None,
    }
}

/// Surrounds the codes with their zero point, and gives the window that then needs no padding.
fn padded(
    rewriter: &mut Rewriter,
    name: &Origin,
    codes: ValueId,
    zero: Term,
    window: &Window,
) -> Result<(ValueId, Window)> {
    let ty = rewriter.new.ty(codes).clone();
    let mut writer = Writer::new(&rewriter.new, codes);
    let mut shape = ty.shape.clone();
    let expr = &mut writer.expr;
    let mut at: Vec<_> = (0..ty.rank()).map(|axis| expr.push(Scalar::Index(axis))).collect();
    let mut tests = Vec::new();
    for (axis, pad) in window.pads.iter().enumerate() {
        let reach =
            (&window.output[axis] - 1) * window.strides[axis] + (window.kernel[axis] - 1) * window.dilations[axis] + 1;
        if !(pad.is(0) && (window.kernel[axis] == 1 || reach.proves_le(&shape[axis + 2])))
            || !reach.proves_le(&(&shape[axis + 2] + window.strides[axis]))
        {
            let [before, size, first] =
                [pad, &ty.shape[axis + 2], &Dim::ZERO].map(|size| expr.push(Scalar::Size(size.clone())));
            at[axis + 2] = expr.push(Scalar::Binary(Binary::Sub, at[axis + 2], before));
            shape[axis + 2] = reach;
            tests.extend(
                [(Binary::LessEqual, first, at[axis + 2]), (Binary::Less, at[axis + 2], size)]
                    .map(|(op, a, b)| expr.push(Scalar::Binary(op, a, b))),
            );
        }
    }
    let Some(inside) = tests.into_iter().reduce(|a, b| expr.push(Scalar::Binary(Binary::And, a, b))) else {
        return Ok((codes, window.clone()));
    };
    let element = expr.push(Scalar::Load(0, at));
    let fill = writer.term(&rewriter.new, zero);
    let root = writer.expr.push(Scalar::Select(inside, element, fill));
    let codes = rewriter.add(name, Op::Map { shape, expr: writer.expr.rooted_at(root) }, &writer.inputs)?;
    Ok((codes, Window { pads: vec![Dim::ZERO; window.pads.len()], ..window.clone() }))
}

/// The operands of a product as codes: an input with one scale and zero point, and weights with
/// those for each channel. The last is a transpose between the codes and the weights.
type CodedOperands<'a> = (Dequantized, Dequantized, Option<&'a Node>);

/// For integer codes.
pub fn coded_operands<'a>(rewriter: &Rewriter<'a>, node: &Node, axis: usize) -> Option<CodedOperands<'a>> {
    operands_by(rewriter, node, axis, Dequantized::of_integers)
}

fn operands_by<'a>(
    rewriter: &Rewriter<'a>,
    node: &Node,
    axis: usize,
    recognize: fn(&Graph, ValueId) -> Option<Dequantized>,
) -> Option<CodedOperands<'a>> {
    let graph = rewriter.old;
    let transpose = graph.producer(node.inputs[1]).filter(|node| matches!(node.op, Op::Transpose { .. }));
    let input = recognize(graph, node.inputs[0])?;
    let weights = recognize(graph, transpose.map_or(node.inputs[1], |node| node.inputs[0]))?;
    let axis = if let Some(Node { op: Op::Transpose { perm }, .. }) = transpose { perm[axis] } else { axis };
    let rank = graph.ty(weights.codes).rank();
    let varies_only = |term: Term, along: Option<usize>| match term {
        Term::Number(_) => true,
        Term::Value(value) => (1..=rank)
            .rev()
            .zip(graph.ty(value).shape.iter().rev())
            .all(|(place, size)| size.is(1) || along == Some(place - 1)),
    };
    let is_scalar = |term: Term| !matches!(term, Term::Value(value) if !graph.ty(value).elements().is(1));
    let fits = rewriter.is_constant(node.inputs[1])
        && (weights.zero.is_all(graph, 0.0) || varies_only(weights.zero, Some(axis)))
        && varies_only(weights.scale, Some(axis))
        && is_scalar(input.zero)
        && is_scalar(input.scale);
    (fits && !rewriter.is_constant(input.codes)).then_some((input, weights, transpose))
}

/// F32 rounds a sum past 2^24, which only a reader that scales it may overlook. A bias may be added before that.
pub fn may_round(rewriter: &Rewriter, product: &Node) -> bool {
    let graph = rewriter.old;
    let sums = product.outputs[0];
    let scales = |&reader: &usize| {
        let reader = &graph.nodes()[reader];
        let adds = Reader::of(reader)
            .is_some_and(|mut steps| steps.binary(Binary::Add).is_some() && steps.source(graph).is_some());
        reader.outputs.iter().all(|&output| graph.ty(output).dtype != DType::I32)
            || (adds && !matches!(product.op, Op::Map { .. }) && may_round(rewriter, reader))
    };
    graph.ty(sums).dtype == DType::F32
        || (!rewriter.uses.is_output(sums) && rewriter.uses.readers(sums).iter().all(scales))
}

pub fn multiply_codes(rewriter: &mut Rewriter, node: &Node, target: &dyn Target) -> Result<Option<ValueId>> {
    let graph = rewriter.old;
    let name = &node.name;
    let ty = rewriter.old.ty(node.outputs[0]);
    let Some((weight_axis, axis)) = channel_axes(graph, node) else { return Ok(None) };
    let in_fp8 = || operands_by(rewriter, node, weight_axis, Dequantized::of_fp8);
    let found = coded_operands(rewriter, node, weight_axis).or_else(in_fp8);
    let Some((input, weights, transpose)) = found else { return Ok(None) };
    let are_plain = are_paired(graph, input.codes, weights.codes) && weights.zero.is_all(graph, 0.0);
    let is_shifted = input.zero != Term::Number(0.0);
    let codes_type =
        tk_ir::Type { dtype: graph.ty(weights.codes).dtype, shape: graph.ty(node.inputs[1]).shape.clone() };
    let is_fp8 = codes_type.dtype == fp8::E4M3;
    if !(are_plain && (is_fp8 || may_round(rewriter, node)))
        || (is_shifted && (is_fp8 || matches!(node.op, Op::ConvTranspose { .. })))
        || !target.multiplies_bytes(&node.op, &codes_type)
    {
        return Ok(None);
    }
    // A vector along the output's channels, or a scalar.
    let spread = |rewriter: &mut Rewriter, new: ValueId| {
        let shape = [vec![rewriter.new.ty(new).elements()], vec![Dim::ONE; ty.rank() - axis - 1]].concat();
        rewriter.reshape(name, new, shape).map(Term::Value)
    };
    let moved = |rewriter: &mut Rewriter, term: Term| {
        if let Term::Value(old) = term {
            let new = rewriter.get(old);
            spread(rewriter, new)
        } else {
            Ok(term)
        }
    };
    let mut codes = rewriter.get(input.codes);
    let mut filters = rewriter.get(weights.codes);
    let mut op = node.op.clone();
    if let Some(transpose) = transpose {
        filters = rewriter.add(&transpose.name, transpose.op.clone(), &[filters])?;
    }
    let zero = moved(rewriter, input.zero)?;
    if let (Op::Conv { window, .. }, true) = (&mut op, is_shifted) {
        (codes, *window) = padded(rewriter, name, codes, zero, window)?;
    }
    let [codes, filters] =
        [codes, filters].map(|bytes| Writer::new(&rewriter.new, bytes).cast(DType::F32).add(rewriter, name));
    let operands = [codes?, filters?];
    let sums = rewriter.add(name, op, &operands)?;
    let scale = moved(rewriter, input.scale)?;
    let weight_scale = moved(rewriter, weights.scale)?;
    let mut writer = Writer::new(&rewriter.new, sums);
    if is_shifted {
        let axes = (0..codes_type.rank()).filter(|&other| other != weight_axis).collect();
        let totals = rewriter.add(name, Op::Reduce { kind: ReduceKind::Sum, axes }, &[operands[1]])?;
        let totals = spread(rewriter, totals)?;
        writer = writer.apply_product(&rewriter.new, Binary::Sub, [totals, zero]);
    }
    let factors = match (scale, weight_scale) {
        // With a scale for each column, siblings have the same epilogue and can merge.
        (Term::Number(a), Term::Number(b)) if node.op == Op::MatMul && target.launches_are_costly() => {
            let expr = Expr { steps: vec![Scalar::Const(Literal::float(DType::F32, a * b))] };
            vec![Term::Value(rewriter.add(name, Op::Map { shape: vec![ty.shape[axis].clone()], expr }, &[])?)]
        }
        (Term::Number(a), Term::Number(b)) => vec![Term::Number(a * b)],
        (Term::Number(_), Term::Value(each)) => {
            vec![Term::Value(
                Writer::new(&rewriter.new, each)
                    .cast(DType::F32)
                    .apply(&rewriter.new, Binary::Mul, scale)
                    .add(rewriter, name)?,
            )]
        }
        _ => vec![scale, weight_scale],
    };
    writer = factors
        .into_iter()
        .fold(writer, |writer, factor| writer.apply(&rewriter.new, Binary::Mul, factor))
        .cast(ty.dtype);
    if let Some(&bias) = node.inputs.get(2) {
        let bias = moved(rewriter, Term::Value(bias))?;
        writer = writer.apply(&rewriter.new, Binary::Add, bias);
    }
    writer.add(rewriter, name).map(Some)
}

/// The values from `value` back to the result of a product, if each is a function of the next alone and
/// has no other reader.
fn chain<'a>(rewriter: &Rewriter<'a>, mut value: ValueId) -> Option<(Vec<ValueId>, &'a Node)> {
    let mut values = Vec::new();
    loop {
        let node = rewriter.old.producer(value).filter(|node| rewriter.uses.is_private(value) && !is_view(&node.op))?;
        values.push(value);
        if !matches!(node.op, Op::Map { .. }) {
            return channel_axes(rewriter.old, node).map(|_| (values, node));
        }
        let mut variable = node.inputs.iter().filter(|&&input| !rewriter.is_constant(input));
        value = variable.next().copied().filter(|_| variable.next().is_none())?;
    }
}

/// Where a `Map` joins several products, only one can have it as its epilogue: the one that starts last.
/// These are the chains of the others.
pub fn side_chains<'a>(rewriter: &Rewriter<'a>, node: &Node) -> Vec<(Vec<ValueId>, &'a Node)> {
    let joins = matches!(node.op, Op::Map { .. }) && node.inputs.len() > 1;
    let mut chains: Vec<_> = node.inputs.iter().filter(|_| joins).filter_map(|&input| chain(rewriter, input)).collect();
    // A product whose result is broadcast cannot have the epilogue.
    let is_whole = |product: &Node| rewriter.old.ty(product.outputs[0]).shape == rewriter.old.ty(node.outputs[0]).shape;
    chains
        .sort_by_key(|chain| (is_whole(chain.1), uncast(rewriter.old, chain.1.inputs[0]).unwrap_or(chain.1.inputs[0])));
    chains.pop();
    chains
}

/// For each value, whether merging `Map`s must leave it in memory: the codes that a product reads, and
/// the narrowest form of a product that waits for another.
pub fn stored_codes(rewriter: &Rewriter) -> Vec<bool> {
    let graph = rewriter.old;
    let mut stored = vec![false; rewriter.old.values().len()];
    for node in graph.nodes() {
        if let Some(codes) = sums_bytes(graph, node).then(|| uncast(graph, node.inputs[0])).flatten() {
            stored[codes.index()] = true;
        }
        // Two products of one input, joined by a map, become the halves of a gated product.
        let has_twin = |product: &Node| {
            let reads_same = |&input: &ValueId| {
                chain(rewriter, input)
                    .is_some_and(|(_, other)| other.outputs != product.outputs && other.inputs[0] == product.inputs[0])
            };
            product.op == Op::MatMul && node.inputs.iter().any(reads_same)
        };
        let waits = |product: &Node| sums_bytes(graph, product) && !has_twin(product);
        for (values, _) in side_chains(rewriter, node).into_iter().filter(|chain| waits(chain.1)) {
            stored[values.iter().find(|&&value| is_byte(graph.ty(value).dtype)).unwrap_or(&values[0]).index()] = true;
        }
    }
    stored
}
