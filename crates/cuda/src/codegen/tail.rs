//! The end of every kernel: a scalar expression over its result and other tensors, and the store.

use tk_ir::{Binary, DType, Dim, Expr, ExprId, Op, Scalar};
use tk_passes::{Kernel, View};

use super::{Domain, Source, access_width, emit, expression, stored_type, value_type};

/// Which operands are `Columns`: those that a thread loads once for all of its rows.
#[derive(Clone, PartialEq)]
enum Sharing {
    Nothing,
    Vectors,
    /// The tensors that repeat along all of these axes.
    Across(Vec<usize>),
}

#[derive(Clone)]
pub struct Tail {
    expr: Expr,
    /// `None` is the result of the kernel's op, or a half of a gated one. Those come first.
    inputs: Vec<Option<View>>,
    result: DType,
    sharing: Sharing,
    /// Whether the result is a sum of products, whose last bits mean nothing once it is quantized.
    is_sum: bool,
    pub output: View,
}

impl Tail {
    pub fn of(kernel: &Kernel) -> Self {
        let output = kernel.outputs[0].clone();
        let operands = |views: &[View]| views.iter().cloned().map(Some).collect::<Vec<_>>();
        let (expr, inputs) = match (&kernel.op, &kernel.epilogue) {
            (Op::Map { expr, .. }, _) => (expr.clone(), operands(&kernel.inputs)),
            (_, Some(epilogue)) => (
                epilogue.expr.clone(),
                [vec![None; 1 + usize::from(epilogue.is_gated)], operands(&epilogue.operands)].concat(),
            ),
            (_, None) => (Expr::identity(), vec![None]),
        };
        let result = match &kernel.op {
            Op::Map { .. } => DType::F32,
            Op::Reduce { kind: tk_ir::ReduceKind::ArgMax { .. } | tk_ir::ReduceKind::ArgMin { .. }, .. } => DType::I64,
            _ => kernel.inputs[0].logical,
        };
        let is_sum = matches!(kernel.op, Op::Conv { .. } | Op::ConvTranspose { .. } | Op::MatMul);
        Self { expr, inputs, result, sharing: Sharing::Nothing, is_sum, output }
    }

    /// `expr` of a `result`, which is its input 0, and of `operands`.
    pub fn after(result: DType, expr: &Expr, operands: &[View], output: View) -> Self {
        let inputs = [None].into_iter().chain(operands.iter().cloned().map(Some)).collect();
        Self { expr: expr.clone(), inputs, result, sharing: Sharing::Nothing, is_sum: false, output }
    }

    pub fn share_columns(&mut self) {
        self.sharing = Sharing::Vectors;
    }

    /// For a thread whose rows differ only along `axes`.
    pub fn share_across(&mut self, axes: Vec<usize>) {
        self.sharing = Sharing::Across(axes);
    }

    fn is_shared(&self, view: &View) -> bool {
        match &self.sharing {
            Sharing::Nothing => false,
            Sharing::Vectors => self.is_broadcast(view),
            Sharing::Across(axes) => {
                let stretched = view.broadcast_to(&self.output.shape);
                axes.iter().all(|&axis| stretched.strides[axis].is(0))
            }
        }
    }

    /// The operands that may be `Columns`.
    pub fn vectors(&self) -> impl Iterator<Item = &View> {
        self.inputs.iter().flatten().filter(|view| self.is_shared(view) && !view.elements().is(1))
    }

    fn is_broadcast(&self, view: &View) -> bool {
        view.elements() != self.output.elements() && view.shape.iter().filter(|size| !size.is(1)).count() <= 1
    }

    /// The step as `x op literal`.
    fn with_literal(&self, id: ExprId) -> Option<(Binary, ExprId, f64)> {
        let Scalar::Binary(op, x, by) = self.expr[id] else { return None };
        if let Scalar::Const(by) = self.expr[by] { Some((op, x, by.to_f64())) } else { None }
    }

    /// The ReLU that only a requantization to unsigned codes reads. Its saturation does the same.
    fn needless_relu(&self) -> Option<ExprId> {
        let (scaled, _) = self.requantization().filter(|&(_, zero)| zero == 0 && self.output.dtype == DType::U8)?;
        let (_, relu, _) = self.with_literal(scaled).filter(|&(op, _, by)| op == Binary::Div && by > 0.0)?;
        self.with_literal(relu).filter(|&(op, _, floor)| op == Binary::Max && floor == 0.0)?;
        (self.expr.steps.iter().filter(|step| step.operands().contains(&relu)).count() == 1).then_some(relu)
    }

    /// If the expression ends by rounding a float, adding a whole number and saturating to the output's 8
    /// bits, that float and that number.
    fn requantization(&self) -> Option<(ExprId, i64)> {
        let expr = &self.expr;
        let dtype = self.output.dtype;
        let (low, high) = match dtype {
            DType::U8 => (0.0, 255.0),
            DType::I8 => (-128.0, 127.0),
            _ => return None,
        };
        let with_literal = |id: ExprId| self.with_literal(id);
        let Scalar::Cast(_, clamped) = expr[expr.root()] else { return None };
        let outer = with_literal(clamped)?;
        let inner = with_literal(outer.1)?;
        [(Binary::Max, low), (Binary::Min, high)]
            .iter()
            .all(|bound| [(outer.0, outer.2), (inner.0, inner.2)].contains(bound))
            .then_some(())?;
        let shifted =
            with_literal(inner.1).filter(|&(op, _, by)| op == Binary::Add && by.fract() == 0.0 && by.abs() <= 256.0);
        let (rounded, zero) = shifted.map_or((inner.1, 0), |(_, x, by)| (x, by as i64));
        if let Scalar::Unary(tk_ir::Unary::Round, x) = expr[rounded] { Some((x, zero)) } else { None }
    }

    /// Adds a vector along `axis` to the op's result, before all else.
    pub fn add_first(&mut self, vector: &View, axis: usize) {
        let trailing = self.output.rank() - 1 - axis;
        let pad = |first: &Dim, fill: Dim| [vec![first.clone()], vec![fill; trailing]].concat();
        let shape = pad(&vector.shape[0], Dim::ONE);
        let strides = pad(&vector.strides[0], Dim::ZERO);
        self.inputs.push(Some(View { shape, strides, logical: self.result, ..vector.clone() }));
        let mut expr = Expr::default();
        let result = expr.push(Scalar::Input(0));
        let added = expr.push(Scalar::Input(self.inputs.len() - 1));
        let sum = expr.push(Scalar::Binary(Binary::Add, result, added));
        let root = expr.inline(&self.expr, |expr, step| if step == Scalar::Input(0) { sum } else { expr.push(step) });
        self.expr = expr.rooted_at(root);
    }

    /// The output and the tensors that are read in step with it, all stretched to `shape`.
    pub fn views(&self, shape: &[Dim]) -> Vec<View> {
        let read = self
            .expr
            .steps
            .iter()
            .filter_map(|step| if let Scalar::Input(k) = step { self.inputs[*k].as_ref() } else { None });
        [&self.output].into_iter().chain(read).map(|view| view.broadcast_to(shape)).collect()
    }

    /// The axes whose positions the expression uses.
    pub fn pinned_axes(&self) -> Vec<usize> {
        self.expr
            .steps
            .iter()
            .filter_map(|step| if let Scalar::Index(axis) = step { Some(*axis) } else { None })
            .collect()
    }

    /// The bytes that are loaded for each result, not counting small tensors that stay in cache.
    pub fn operand_bytes(&self) -> usize {
        self.inputs.iter().flatten().filter(|view| !self.is_broadcast(view)).map(|view| view.dtype.size()).sum()
    }

    /// Roughly the instructions for each result.
    pub fn instructions(&self) -> usize {
        let cost = |step: &Scalar| match step {
            Scalar::Unary(..) | Scalar::Binary(Binary::Pow, ..) => 8,
            Scalar::Binary(..) | Scalar::Select(..) | Scalar::Input(_) | Scalar::Load(..) => 1,
            _ => 0,
        };
        let computed = self.requantization().map_or(self.expr.steps.len(), |(scaled, _)| scaled.index() + 1);
        self.expr.steps[..computed].iter().map(cost).sum()
    }

    /// Defines `struct Tail`. `load` and `load_columns` start the loads for one run, and `finish` computes and stores it.
    pub fn emit(&self, source: &mut Source, domain: &Domain) {
        for (k, view) in self.inputs.iter().enumerate() {
            view.iter().for_each(|view| source.pointer(&format!("in{k}"), view.dtype, view));
        }
        source.pointer("out", self.output.dtype, &self.output);
        let logical: Vec<DType> =
            self.inputs.iter().map(|view| view.as_ref().map_or(self.result, |view| view.logical)).collect();
        let dtypes = self.expr.dtypes(&logical);
        let short = expression::fits_32_bits(&self.expr, &dtypes, &domain.shape, source.has_long_positions());
        let mut writer = Writer {
            tail: self,
            source,
            domain,
            dtypes,
            short,
            steps: Vec::new(),
            fields: String::new(),
            loads: String::new(),
            column_fields: String::new(),
            column_loads: String::new(),
            needless_relu: self.needless_relu(),
        };
        let mut lane_code = String::new();
        for position in 0..self.expr.steps.len() {
            let (value, varies) = writer.step(position);
            let ty = writer.type_of(ExprId(position as u32));
            let statement = format!("    [[maybe_unused]] const {ty} t{position} = {ty}({value});\n");
            if varies == Varies::Not {
                writer.loads += &statement;
            }
            lane_code += &statement;
            writer.steps.push(varies);
        }
        let requantization = self.requantization().filter(|(x, _)| writer.dtypes[x.index()] == DType::F32);
        let Writer { fields, loads, column_fields, column_loads, .. } = writer;
        let lanes = domain.lanes;
        let output = self.output.broadcast_to(&domain.shape);
        let stored = stored_type(self.output.dtype);
        let offset = domain.offset(source, &output);
        let stride = source.size(domain.lane_stride(&output));
        emit!(
            source,
            "using Result = {};\nstruct Tail {{\n  struct Operands {{\n{fields}  }};",
            value_type(self.result)
        );
        emit!(
            source,
            "  static DEVICE Operands load(const Args& a, const Place& p) {{\n    Operands o{{}};\n{loads}    return o;\n  }}"
        );
        emit!(source, "  struct alignas(16) Columns {{\n{column_fields}  }};");
        emit!(source, "  static constexpr bool HAS_COLUMNS = {};", !column_fields.is_empty());
        emit!(source, "  static DEVICE Columns load_columns(const Args& a, const Place& p) {{");
        emit!(source, "    Columns c{{}};\n{column_loads}    return c;\n  }}");
        let (value_type, value, packed) = match requantization {
            Some((x, zero)) => ("int".into(), format!("round_and_shift<{zero}>(t{})", x.0), "pack_saturated"),
            None => (format!("Wide<{stored}>"), format!("t{}", self.expr.root().0), "pack"),
        };
        let results = format!("Lanes<{stored}, {lanes}>");
        let given = lanes * self.inputs.iter().filter(|input| input.is_none()).count().max(1);
        let parameters = format!(
            "const Args& a, const Place& p, const Operands& o, const Result (&result)[{given}], const Columns& c = {{}}"
        );
        emit!(source, "  static DEVICE {results} compute({parameters}) {{\n    {value_type} values[{lanes}];");
        emit!(source, "    UNROLL for (int l = 0; l < {lanes}; l++) {{\n{lane_code}    values[l] = {value};\n    }}");
        emit!(source, "    return {packed}<{stored}>(values);\n  }}");
        emit!(source, "  static DEVICE void store(const Args& a, const Place& p, const {results}& values) {{");
        emit!(source, "    ::store<{}>(a.out + {offset}, {stride}, p.count, values);\n  }}", domain.width(&output));
        emit!(source, "  static DEVICE void finish({parameters}) {{ store(a, p, compute(a, p, o, result, c)); }}\n}};");
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Varies {
    /// The same in every lane of a run, and known before the op's result.
    Not,
    ByLane,
}

struct Writer<'a> {
    tail: &'a Tail,
    source: &'a mut Source,
    domain: &'a Domain,
    dtypes: Vec<DType>,
    short: Vec<bool>,
    steps: Vec<Varies>,
    fields: String,
    loads: String,
    column_fields: String,
    column_loads: String,
    needless_relu: Option<ExprId>,
}

impl Writer<'_> {
    fn type_of(&self, id: ExprId) -> &'static str {
        if self.short[id.index()] { "i32" } else { value_type(self.dtypes[id.index()]) }
    }

    fn step(&mut self, position: usize) -> (String, Varies) {
        let expr = &self.tail.expr;
        let step = &self.tail.expr.steps[position];
        let name = |id: &ExprId| format!("t{}", id.0);
        let dtype = |id: &ExprId| self.dtypes[id.index()];
        let stored = self.tail.output.dtype;
        let quick =
            matches!(stored, DType::F16 | DType::BF16) || (self.tail.is_sum && matches!(stored, DType::I8 | DType::U8));
        let value = match step {
            Scalar::Input(k) => return self.input(position, *k),
            Scalar::Load(k, coordinates) => return self.gather(position, *k, coordinates),
            Scalar::Index(axis) if self.domain.is_lane_axis(*axis) => {
                return (self.domain.position(*axis, "l"), Varies::ByLane);
            }
            Scalar::Index(axis) => self.domain.position(*axis, "0"),
            Scalar::Size(dim) => self.source.long_size(dim),
            Scalar::Const(literal) if literal.dtype == DType::F32 => self.source.float(literal.to_f64() as f32),
            Scalar::Const(literal) => expression::literal(*literal),
            Scalar::Unary(op, x) => expression::unary(*op, dtype(x), &name(x), quick),
            Scalar::Binary(_, x, _) if self.needless_relu == Some(ExprId(position as u32)) => name(x),
            Scalar::Binary(op, a, b) => match (op, &expr[*b]) {
                (Binary::Pow, Scalar::Const(power)) if power.to_f64() == 2.0 && dtype(a).is_float() => {
                    format!("{0} * {0}", name(a))
                }
                (Binary::Div, Scalar::Const(by))
                    if quick && by.dtype == DType::F32 && (by.to_f64().recip() as f32).is_normal() =>
                {
                    format!("{} * {}", name(a), self.source.float(by.to_f64().recip() as f32))
                }
                _ => {
                    let ty = if self.short[a.index()] { self.type_of(*b) } else { self.type_of(*a) };
                    let ty =
                        if matches!(op, Binary::Shl | Binary::Shr | Binary::Pow) { value_type(dtype(a)) } else { ty };
                    expression::binary(*op, dtype(a), ty, &name(a), &name(b))
                }
            },
            Scalar::Select(condition, a, b) => format!("{} ? {} : {}", name(condition), name(a), name(b)),
            Scalar::Cast(DType::F32, x) if self.is_loaded_byte(*x) => {
                format!("o.v{}.byte_as_float({})", x.0, if self.steps[x.index()] == Varies::Not { "0" } else { "l" })
            }
            Scalar::Cast(to, x) => expression::cast(dtype(x), *to, &name(x)),
        };
        let varies = step.operands().iter().any(|id| self.steps[id.index()] == Varies::ByLane);
        (value, if varies { Varies::ByLane } else { Varies::Not })
    }

    fn is_loaded_byte(&self, id: ExprId) -> bool {
        let Scalar::Input(k) = self.tail.expr[id] else { return false };
        let is_byte = |view: &View| matches!(view.dtype, DType::I8 | DType::U8) && !self.tail.is_broadcast(view);
        self.tail.inputs[k].as_ref().is_some_and(is_byte)
    }

    /// Adds a field to `Operands`, and its load.
    fn operand(
        &mut self,
        position: usize,
        k: usize,
        offset: &str,
        lane_stride: Dim,
        width: usize,
        present: &str,
    ) -> (String, Varies) {
        let stored = stored_type(self.tail.inputs[k].as_ref().expect("the result is never loaded").dtype);
        let (lanes, lane, varies) =
            if lane_stride.is(0) { (1, "0", Varies::Not) } else { (self.domain.lanes, "l", Varies::ByLane) };
        let stride = self.source.size(lane_stride);
        self.fields += &format!("    Lanes<{stored}, {lanes}> v{position};\n");
        self.loads += &format!(
            "    o.v{position} = ::load<{lanes}, {width}>(a.in{k} + {offset}, {stride}, {present} ? p.count : 0);\n"
        );
        (format!("o.v{position}[{lane}]"), varies)
    }

    fn input(&mut self, position: usize, k: usize) -> (String, Varies) {
        let Some(view) = &self.tail.inputs[k] else {
            return (format!("result[{} + l]", k * self.domain.lanes), Varies::ByLane);
        };
        let shared = self.tail.is_shared(view);
        let view = view.broadcast_to(&self.domain.shape);
        let offset = self.domain.offset(self.source, &view);
        if shared && !self.domain.lane_stride(&view).is(0) {
            let lanes = self.domain.lanes;
            let width = self.domain.width(&view);
            let stride = self.source.size(self.domain.lane_stride(&view));
            self.column_fields += &format!("    Lanes<{}, {lanes}> v{position};\n", stored_type(view.dtype));
            self.column_loads +=
                &format!("    c.v{position} = ::load<{lanes}, {width}>(a.in{k} + {offset}, {stride}, p.count);\n");
            return (format!("c.v{position}[l]"), Varies::ByLane);
        }
        self.operand(position, k, &offset, self.domain.lane_stride(&view), self.domain.width(&view), "true")
    }

    /// A load at computed coordinates. It is a wide one if the lanes differ in nothing but their own position.
    fn gather(&mut self, position: usize, k: usize, coordinates: &[ExprId]) -> (String, Varies) {
        let view = self.tail.inputs[k].as_ref().expect("the result is never loaded");
        let domain = self.domain;
        let own_axis = |axis: usize| match self.tail.expr[coordinates[axis]] {
            Scalar::Index(own) if domain.shape[own].proves_le(&view.shape[axis]) => Some(own),
            _ => None,
        };
        let varying: Vec<usize> =
            (0..view.rank()).filter(|&axis| self.steps[coordinates[axis].index()] == Varies::ByLane).collect();
        let wide = varying.len() <= 1 && varying.iter().all(|&axis| own_axis(axis).is_some());
        let mut offset = String::from("(0");
        for axis in (0..view.rank()).filter(|&axis| !view.shape[axis].is(1)) {
            let id = coordinates[axis].0;
            let ty = self.type_of(coordinates[axis]);
            let coordinate = match own_axis(axis) {
                Some(own) => domain.position(own, if wide { "0" } else { "l" }),
                None => {
                    format!("idx(greatest<{ty}>(least<{ty}>(t{id}, {}), 0))", self.source.size(&view.shape[axis] - 1))
                }
            };
            offset += &format!(" + {coordinate} * {}", self.source.size(&view.strides[axis]));
        }
        offset.push(')');
        let present = if view.elements().bounds().0 > 0 {
            "true".into()
        } else {
            format!("{} > 0", self.source.long_size(view.elements()))
        };
        if !wide {
            return (format!("l < p.count && {present} ? widen(a.in{k}[{offset}]) : 0"), Varies::ByLane);
        }
        let stride = varying.first().map_or(Dim::ZERO, |&axis| view.strides[axis].clone());
        let others = (0..view.rank())
            .filter(|axis| !varying.contains(axis) && !view.shape[*axis].is(1))
            .map(|axis| &view.strides[axis]);
        let width = if stride.is(1) { access_width(view, domain.lanes, others.chain([&domain.stretch])) } else { 1 };
        self.operand(position, k, &offset, stride, width, &present)
    }
}
