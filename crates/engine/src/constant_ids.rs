//! Tells when constants of different graphs are equal, so that profiles and branches can share their weights.

use std::collections::HashMap;

use tk_ir::{DType, Graph, Source, Tensor, ValueId};

/// A larger tensor is looked up by this many of its first and last bytes, and then compared whole.
const HASHED_BYTES: usize = 4096;

/// Equal for two constants if they are made from equal weights by the same ops.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ConstantId(usize);

#[derive(PartialEq, Eq, Hash)]
struct Sample {
    dtype: DType,
    shape: Vec<usize>,
    ends: [bytes::Bytes; 2],
}

#[derive(PartialEq, Eq, Hash)]
struct Derivation {
    op: String,
    inputs: Vec<ConstantId>,
    output: usize,
}

#[derive(Default)]
pub struct ConstantIds {
    tensors: HashMap<Sample, Vec<(Tensor, ConstantId)>>,
    derived: HashMap<Derivation, ConstantId>,
    count: usize,
}

impl ConstantIds {
    /// By value; `None` for one that depends on an input.
    pub fn of_graph(&mut self, graph: &Graph) -> Vec<Option<ConstantId>> {
        let mut ids: Vec<Option<ConstantId>> = Vec::with_capacity(graph.values().len());
        for value in graph.values() {
            let id = match graph.source(value) {
                Source::Input(_) => None,
                Source::Constant { tensor, .. } => Some(self.of_tensor(tensor)),
                Source::Node(_) => self.of_result(graph, value, &ids),
            };
            ids.push(id);
        }
        ids
    }

    fn of_tensor(&mut self, tensor: &Tensor) -> ConstantId {
        let bytes = tensor.bytes();
        let end = bytes.len().min(HASHED_BYTES);
        let ends = [bytes.slice(..end), bytes.slice(end.max(bytes.len() - end)..)];
        let alike =
            self.tensors.entry(Sample { dtype: tensor.dtype(), shape: tensor.shape().to_vec(), ends }).or_default();
        let is_equal = |other: &Tensor| other.bytes().as_ptr() == bytes.as_ptr() || other.bytes() == bytes;
        if let Some(&(_, id)) = alike.iter().find(|(other, _)| is_equal(other)) {
            return id;
        }
        self.count += 1;
        alike.push((tensor.clone(), ConstantId(self.count)));
        ConstantId(self.count)
    }

    fn of_result(&mut self, graph: &Graph, value: ValueId, ids: &[Option<ConstantId>]) -> Option<ConstantId> {
        let node = graph.producer(value).filter(|node| node.op.is_pure())?;
        let derivation = Derivation {
            inputs: node.inputs.iter().map(|input| ids[input.index()]).collect::<Option<_>>()?,
            op: format!("{:?}", node.op),
            output: node.outputs.iter().position(|&output| output == value)?,
        };
        Some(*self.derived.entry(derivation).or_insert_with(|| {
            self.count += 1;
            ConstantId(self.count)
        }))
    }
}

#[cfg(test)]
mod tests {
    use tk_ir::Op;

    use super::*;

    fn transposed(middle: f32, perm: [usize; 2], ids: &mut ConstantIds) -> Option<ConstantId> {
        let mut values = vec![1.0; 10_000];
        values[5000] = middle;
        let mut graph = Graph::default();
        let weights = graph.add_constant("", Tensor::new([100, 100], values));
        let result = graph.add("", Op::Transpose { perm: perm.into() }, &[weights]).unwrap();
        ids.of_graph(&graph)[result.index()]
    }

    #[test]
    fn constants_are_the_same_only_if_every_weight_and_op_is() {
        let ids = &mut ConstantIds::default();
        let first = transposed(2.0, [1, 0], ids);
        assert!(first.is_some());
        assert_eq!(transposed(2.0, [1, 0], ids), first);
        assert_ne!(transposed(3.0, [1, 0], ids), first);
        assert_ne!(transposed(2.0, [0, 1], ids), first);
    }
}
