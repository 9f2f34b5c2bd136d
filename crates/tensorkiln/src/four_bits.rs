//! Inputs and outputs of four bits as TensorRT's programs have them: two in a byte, the first in its low half.
//!
//! A graph has one such element in a byte. So the stored graph takes and gives plain bytes, and converts them itself.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tk_ir::{Binary, Code, Dim, Expr, ExprId, Graph, Literal, Op, Scalar, Type, ValueId};

use crate::{DType, Error, Options, Provenance, Result, SerializedEngine, ShapeRange, format};

/// The entry of an engine's metadata that holds each [`PackedTensor`] by name, as JSON.
pub(crate) const KEY: &str = "tensorkiln.packed";
const BITS: i64 = 4;
const MASK: i64 = (1 << BITS) - 1;

/// What a tensor of bytes stands for. Its last axis holds the fixed axes that the model's tensor ends with.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PackedTensor {
    /// In ONNX.
    type_number: i32,
    fixed_axes: Vec<usize>,
}

impl PackedTensor {
    fn of(name: &str, ty: &Type) -> Result<Option<Self>> {
        if !matches!(ty.dtype, DType::Coded(Code::I4 | Code::F4E2M1)) {
            return Ok(None);
        }
        let mut fixed_axes: Vec<usize> = ty.shape.iter().rev().map_while(Dim::as_usize).collect();
        fixed_axes.reverse();
        let packed = Self { type_number: ty.dtype.number(), fixed_axes };
        if packed.fixed_axes.len() < ty.rank() && packed.elements() % 2 == 1 {
            let why = "the axes after its last dynamic one must hold an even number of elements";
            return Err(Error::Unsupported(format!("{name:?} has four bits, so {why}")));
        }
        Ok(Some(packed))
    }

    pub fn dtype(&self) -> DType {
        DType::from_number(self.type_number).unwrap_or(DType::U8)
    }

    fn elements(&self) -> usize {
        self.fixed_axes.iter().product()
    }

    /// The model's shape with one axis of this size in the place of the fixed ones.
    fn with_last<T: Clone + From<usize>>(&self, shape: &[T], size: usize) -> Vec<T> {
        [&shape[..shape.len() - self.fixed_axes.len()], &[size.into()]].concat()
    }

    /// The bytes' shape. It is `None` if the model's shape does not end with the fixed axes.
    pub fn stored_shape(&self, shape: &[usize]) -> Option<Vec<usize>> {
        shape.ends_with(&self.fixed_axes).then(|| self.with_last(shape, self.elements().div_ceil(2)))
    }

    /// The model's shape for that of the bytes.
    pub fn shape(&self, stored: &[Option<usize>]) -> Vec<Option<usize>> {
        let leading = &stored[..stored.len().saturating_sub(1)];
        leading.iter().copied().chain(self.fixed_axes.iter().copied().map(Some)).collect()
    }

    fn add_input(&self, graph: &mut Graph, name: &str, ty: &Type) -> tk_ir::Result<ValueId> {
        let bytes = graph.add_input(name, Type::new(DType::U8, self.with_last(&ty.shape, self.elements().div_ceil(2))));
        let shape = self.with_last(&ty.shape, self.elements());
        let mut steps = Steps::new(shape.len());
        let byte_position = steps.with_number(Binary::Div, steps.position, 2);
        let byte = steps.load(byte_position);
        let half = steps.with_number(Binary::And, steps.position, 1);
        let shift = steps.with_number(Binary::Mul, half, BITS);
        let shifted = steps.expr.push(Scalar::Binary(Binary::Shr, byte, shift));
        let code = steps.with_number(Binary::And, shifted, MASK);
        let code = steps.expr.push(Scalar::Cast(DType::U8, code));
        steps.expr.push(Scalar::Cast(ty.dtype, code));
        let codes = graph.add(name, Op::Map { shape, expr: steps.expr }, &[bytes])?;
        graph.add(name, Op::Reshape { shape: ty.shape.clone() }, &[codes])
    }

    fn pack(&self, graph: &mut Graph, name: &str, value: ValueId) -> tk_ir::Result<ValueId> {
        let own_shape = graph.ty(value).shape.clone();
        let codes = graph.add(name, Op::Reshape { shape: self.with_last(&own_shape, self.elements()) }, &[value])?;
        let shape = self.with_last(&own_shape, self.elements().div_ceil(2));
        let mut steps = Steps::new(shape.len());
        let first = steps.with_number(Binary::Mul, steps.position, 2);
        let second = steps.with_number(Binary::Add, first, 1);
        let [low, high] = [first, second].map(|position| {
            let code = steps.load(position);
            steps.with_number(Binary::And, code, MASK)
        });
        let high = steps.with_number(Binary::Shl, high, BITS);
        let both = steps.expr.push(Scalar::Binary(Binary::Or, low, high));
        // With an odd count, the last byte's high half is zero.
        let has_second = steps.with_number(Binary::Less, second, self.elements() as i64);
        let byte = steps.expr.push(Scalar::Select(has_second, both, low));
        steps.expr.push(Scalar::Cast(DType::U8, byte));
        graph.add(name, Op::Map { shape, expr: steps.expr }, &[codes])
    }
}

/// An I64 expression that reads its one input along the last axis.
struct Steps {
    expr: Expr,
    leading: Vec<ExprId>,
    /// Along the output's last axis.
    position: ExprId,
}

impl Steps {
    fn new(rank: usize) -> Self {
        let mut expr = Expr { steps: Vec::new() };
        let leading = (0..rank - 1).map(|axis| expr.push(Scalar::Index(axis))).collect();
        let position = expr.push(Scalar::Index(rank - 1));
        Self { expr, leading, position }
    }

    fn with_number(&mut self, op: Binary, left: ExprId, right: i64) -> ExprId {
        let right = self.expr.push(Scalar::Const(Literal::integer(DType::I64, right)));
        self.expr.push(Scalar::Binary(op, left, right))
    }

    /// The bits of the element at this position.
    fn load(&mut self, position: ExprId) -> ExprId {
        let element = self.expr.push(Scalar::Load(0, [&self.leading[..], &[position]].concat()));
        let bits = self.expr.push(Scalar::Cast(DType::U8, element));
        self.expr.push(Scalar::Cast(DType::I64, bits))
    }
}

/// Turns the inputs and outputs of four bits into bytes, in the profiles too.
pub(crate) fn pack(graph: &mut Graph, options: &mut Options, provenance: &mut Provenance) -> Result<()> {
    let mut packed = BTreeMap::new();
    for port in graph.inputs().iter().chain(graph.outputs()) {
        let Some(tensor) = PackedTensor::of(&port.name, graph.ty(port.value))? else { continue };
        if provenance.formats.contains_key(&port.name) {
            return Err(Error::Unsupported(format!("{:?} has four bits, so it must be row-major", port.name)));
        }
        packed.insert(port.name.clone(), tensor);
    }
    if packed.is_empty() {
        return Ok(());
    }
    for profile in &mut options.profiles {
        for (port, ShapeRange { min, opt, max }) in graph.inputs().iter().zip(&mut profile.inputs) {
            let Some(tensor) = packed.get(&port.name) else { continue };
            for shape in [min, opt, max] {
                *shape = tensor.with_last(shape, tensor.elements().div_ceil(2));
            }
        }
    }
    *graph = format::wrapped(
        graph,
        &|graph, name, ty| packed.get(name).map(|tensor| tensor.add_input(graph, name, ty)),
        &|graph, name, value| packed.get(name).map(|tensor| tensor.pack(graph, name, value)),
    )?;
    provenance.metadata.extend(serde_json::to_string(&packed).map(|json| (KEY.into(), json)));
    Ok(())
}

impl SerializedEngine {
    /// By name, the inputs and outputs of bytes that stand for elements of four bits.
    #[doc(hidden)]
    pub fn packed_tensors(&self) -> Result<BTreeMap<String, PackedTensor>> {
        let damaged = |why| Error::Invalid(format!("the engine's metadata {KEY:?}: {why}"));
        let json = self.provenance().metadata.get(KEY);
        json.map_or(Ok(BTreeMap::new()), |json| serde_json::from_str(json).map_err(damaged))
    }
}
