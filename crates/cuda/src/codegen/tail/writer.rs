//! Writes an epilogue as CUDA C++. Step `n` of its expression becomes the variable `tn`.

use tk_ir::{Binary, DType, Dim, ExprId, Scalar, fp8};
use tk_passes::View;

use super::lanes::{self, Varies};
use super::requantization::Requantization;
use super::{Tail, activations};
use crate::codegen::{Domain, Source, access_width, emit, expression, stored_type, value_type};

impl Tail {
    /// Defines `struct Tail`. `load` and `load_columns` start the loads for one run, and `finish` computes and stores it.
    pub fn emit(&self, source: &mut Source, domain: &Domain) {
        for (k, view) in self.inputs.iter().enumerate() {
            view.iter().for_each(|view| source.pointer(&format!("in{k}"), view.dtype, view));
        }
        source.pointer("out", self.output.dtype, &self.output);
        let logical: Vec<DType> =
            self.inputs.iter().map(|view| view.as_ref().map_or(self.result, |view| view.logical)).collect();
        let dtypes = self.expr.dtypes(&logical);
        let fits_32_bits = expression::fits_32_bits(&self.expr, &dtypes, &domain.shape, source.has_long_positions());
        let mut writer = Writer {
            tail: self,
            source,
            domain,
            dtypes,
            fits_32_bits,
            varies: Vec::new(),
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
            // The address of a later load may depend on what it is in the first lane.
            if varies != Varies::ByLane {
                writer.loads += &statement;
            }
            lane_code += &statement;
            writer.varies.push(varies);
        }
        let requantization = self.requantization().filter(|found| writer.dtypes[found.scaled.index()] == DType::F32);
        let makes_fp8 =
            matches!(self.expr[self.expr.root()], Scalar::Cast(fp8::E4M3, x) if writer.dtypes[x.index()].is_float());
        let Writer { fields, loads, column_fields, column_loads, .. } = writer;
        let lanes = domain.lanes;
        let output = self.output.broadcast_to(&domain.shape);
        let stored = stored_type(self.output.dtype);
        let mut offset = domain.offset(source, &output);
        if let Some((starts, stride)) = &self.starts {
            source.pointer("starts", starts.dtype, starts);
            let entry = format!("{} * {}", domain.position(0, "0"), source.size(&starts.strides[0]));
            offset += &format!(" + (p.count > 0 ? a.starts[{entry}] : 0) * {}", source.long_size(stride));
        }
        let stride = source.size(domain.lane_stride(&output));
        emit!(
            source,
            "using Result = {};\nstruct Tail {{\n  struct Operands {{\n{fields}  }};",
            value_type(self.result)
        );
        emit!(
            source,
            "  static DEVICE Operands load(const Args& a, const Place& p) {{\n    [[maybe_unused]] constexpr int l = 0;\n    Operands o{{}};\n{loads}    return o;\n  }}"
        );
        emit!(source, "  struct alignas(16) Columns {{\n{column_fields}  }};");
        emit!(source, "  static constexpr bool HAS_COLUMNS = {};", !column_fields.is_empty());
        emit!(source, "  static DEVICE Columns load_columns(const Args& a, const Place& p) {{");
        emit!(source, "    Columns c{{}};\n{column_loads}    return c;\n  }}");
        let (value_type, value, packed) = match (requantization, &self.expr[self.expr.root()]) {
            (_, Scalar::Cast(fp8::E4M3, x)) if makes_fp8 => ("float".into(), format!("t{}", x.0), "pack_e4m3"),
            (Some(Requantization { scaled, zero_point }), _) => {
                ("int".into(), format!("round_and_shift<{zero_point}>(t{})", scaled.0), "pack_saturated")
            }
            (None, _) => (format!("Wide<{stored}>"), format!("t{}", self.expr.root().0), "pack"),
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

struct Writer<'a> {
    tail: &'a Tail,
    source: &'a mut Source,
    domain: &'a Domain,
    /// This and the next two have an entry for each step.
    dtypes: Vec<DType>,
    fits_32_bits: Vec<bool>,
    varies: Vec<Varies>,
    /// The fields of `Operands`, and the body of `load`.
    fields: String,
    loads: String,
    /// The fields of `Columns`, and the body of `load_columns`.
    column_fields: String,
    column_loads: String,
    needless_relu: Option<ExprId>,
}

impl Writer<'_> {
    fn type_of(&self, id: ExprId) -> &'static str {
        if self.fits_32_bits[id.index()] { "i32" } else { value_type(self.dtypes[id.index()]) }
    }

    /// The C++ expression of a step.
    fn step(&mut self, position: usize) -> (String, Varies) {
        let expr = &self.tail.expr;
        let step = &self.tail.expr.steps[position];
        let name = |id: &ExprId| format!("t{}", id.0);
        let dtype = |id: &ExprId| self.dtypes[id.index()];
        let stored = self.tail.output.dtype;
        // Approximate functions will do where the result is rounded far more coarsely.
        let quick = matches!(stored, DType::F16 | DType::BF16)
            || (self.tail.is_sum && matches!(stored, DType::I8 | DType::U8 | fp8::E4M3));
        if let Some((function, x)) = activations::quick_form(expr, ExprId(position as u32)).filter(|_| quick) {
            return (format!("{function}({})", name(&x)), lanes::computed(expr, step, &self.varies, self.domain.lanes));
        }
        let value = match step {
            Scalar::Input(k) => return self.input(position, *k),
            Scalar::Load(k, coordinates) => return self.gather(position, *k, coordinates),
            Scalar::Index(axis) if self.domain.is_lane_axis(*axis) => {
                return (self.domain.position(*axis, "l"), lanes::position(self.domain, *axis));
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
                    let ty = if self.fits_32_bits[a.index()] { self.type_of(*b) } else { self.type_of(*a) };
                    let ty =
                        if matches!(op, Binary::Shl | Binary::Shr | Binary::Pow) { value_type(dtype(a)) } else { ty };
                    expression::binary(*op, dtype(a), ty, &name(a), &name(b))
                }
            },
            Scalar::Select(condition, a, b) => format!("{} ? {} : {}", name(condition), name(a), name(b)),
            Scalar::Cast(DType::F32, x) if self.is_loaded_byte(*x) => {
                format!("o.v{}.byte_as_float({})", x.0, if self.varies[x.index()] == Varies::Not { "0" } else { "l" })
            }
            Scalar::Cast(to, x) => expression::cast(dtype(x), *to, &name(x)),
        };
        (value, lanes::computed(expr, step, &self.varies, self.domain.lanes))
    }

    fn is_loaded_byte(&self, id: ExprId) -> bool {
        let Scalar::Input(k) = self.tail.expr[id] else { return false };
        let is_byte = |view: &View| matches!(view.dtype, DType::I8 | DType::U8) && !self.tail.is_broadcast(view);
        self.tail.inputs[k].as_ref().is_some_and(is_byte)
    }

    /// Adds a field to `Operands`, and its load from input `k`. `present` is a C++ test that the input has elements.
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

    /// A load at computed coordinates. It is a wide one if the lanes read neighbours along one axis.
    fn gather(&mut self, position: usize, k: usize, coordinates: &[ExprId]) -> (String, Varies) {
        let Some(view) = &self.tail.inputs[k] else {
            // The passes load nothing else of a result, and a product's runs start at even columns.
            assert!(self.domain.lanes.is_multiple_of(2), "a run holds both columns of a pair");
            return ("result[l ^ 1]".into(), Varies::ByLane);
        };
        let domain = self.domain;
        let own_axis = |axis: usize| match self.tail.expr[coordinates[axis]] {
            Scalar::Index(own) if domain.shape[own].proves_le(&view.shape[axis]) => Some(own),
            _ => None,
        };
        let varies = |axis: usize| self.varies[coordinates[axis].index()];
        let moves = |&axis: &usize| varies(axis) != Varies::Not && !view.shape[axis].is(1);
        let varying: Vec<usize> = (0..view.rank()).filter(moves).collect();
        // What to flip a lane's number by, if no lane's coordinate needs clamping.
        let flip_along = |axis: usize| match varies(axis) {
            _ if own_axis(axis).is_some() => Some(0),
            Varies::Counting { flip, end } => Dim::from(end?).proves_le(&view.shape[axis]).then_some(flip),
            _ => None,
        };
        let flip = match varying[..] {
            [] => Some(0),
            [axis] => flip_along(axis),
            _ => None,
        };
        let wide = flip.is_some();
        let mut offset = String::from("(0");
        for axis in (0..view.rank()).filter(|&axis| !view.shape[axis].is(1)) {
            let id = coordinates[axis].0;
            let ty = self.type_of(coordinates[axis]);
            let coordinate = match own_axis(axis) {
                Some(own) => domain.position(own, if wide { "0" } else { "l" }),
                None if wide && varying.contains(&axis) => format!("idx(t{id} - {})", flip.unwrap_or(0)),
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
        let (element, varies) = self.operand(position, k, &offset, stride, width, &present);
        match flip {
            Some(flip @ 1..) if varies == Varies::ByLane => (format!("o.v{position}[l ^ {flip}]"), varies),
            _ => (element, varies),
        }
    }
}
