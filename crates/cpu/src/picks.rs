//! A pointwise convolution reads scattered channels through its table of offsets, so a channel shuffle needs no copy.

use tk_ir::{Binary, DType, Expr, ExprId, Op, Scalar};
use tk_passes::{Home, Kernel};

use crate::legalize::{CpuLayer, CpuProgram};

/// Whether it reads input 0 at the channels that input 1 lists, wherever those are not negative.
fn gathers_channels(expr: &Expr) -> bool {
    let is_entry = |id: ExprId| expr[id] == Scalar::Input(1);
    let is_zero = |id: ExprId| matches!(expr[id], Scalar::Const(literal) if literal.to_f64() == 0.0);
    let Scalar::Select(spare, _, element) = expr[expr.root()] else { return false };
    let Scalar::Load(0, at) = &expr[element] else { return false };
    let is_own = |(axis, &id): (usize, &ExprId)| match expr[id] {
        Scalar::Cast(DType::I64, entry) => axis == 1 && is_entry(entry),
        ref other => axis != 1 && *other == Scalar::Index(axis),
    };
    matches!(expr[spare], Scalar::Binary(Binary::Less, a, b) if is_entry(a) && is_zero(b))
        && at.iter().enumerate().all(is_own)
}

fn is_pointwise(kernel: &Kernel) -> bool {
    let Op::Conv { window, groups: 1 } = &kernel.op else { return false };
    let stays = window.strides.iter().all(|&stride| stride == 1) && window.pads.iter().all(|pad| pad.is(0));
    window.taps() == 1 && stays && window.output == kernel.inputs[0].shape[2..]
}

impl CpuProgram {
    /// The channels that a layer gathers from an FP32 image whose pixels lie evenly apart.
    fn gathered(&self, kernel: &Kernel) -> Option<Vec<usize>> {
        let Op::Map { expr, shape } = &kernel.op else { return None };
        let [image, table] = &kernel.inputs[..] else { return None };
        let Home::Constant(value) = self.buffers[table.buffer.0].home else { return None };
        let is_image = gathers_channels(expr)
            && image.dtype == DType::F32
            && image.rank() == shape.len()
            && image.is_channels_last()
            && (&image.shape[0], &image.shape[2..]) == (&shape[0], &shape[2..])
            && image.merged_stride(2..image.rank()).is_some();
        let entries = self.graph.constant(value).filter(|_| is_image && table.rank() + 1 == shape.len())?;
        let is_list = table.shape[0] == shape[1] && table.is_row_major() && shape[1].is(entries.len() as i64);
        let width = image.shape[1].as_usize().filter(|_| is_list)?;
        entries
            .to_i64()
            .iter()
            .map(|&channel| usize::try_from(channel).ok().filter(|&channel| channel < width))
            .collect()
    }

    /// Removes each gather of channels that only a pointwise convolution reads.
    pub fn pick_channels(&mut self) {
        let users = self.users();
        let mut absorbed = vec![false; self.layers.len()];
        for (position, absorbed) in absorbed.iter_mut().enumerate() {
            let gather = &self.layers[position].kernel;
            let Some(picks) = self.gathered(gather) else { continue };
            let image = gather.inputs[0].clone();
            let copy = gather.outputs[0].clone();
            if let (&[_, reader], Home::Arena) = (&users[copy.buffer.0][..], self.buffers[copy.buffer.0].home)
                && let layer @ CpuLayer { interpreted: false, .. } = &mut self.layers[reader]
                && is_pointwise(&layer.kernel)
                && layer.kernel.inputs[0] == copy
            {
                layer.kernel.inputs[0] = image;
                layer.picks = picks;
                *absorbed = true;
            }
        }
        let mut absorbed = absorbed.into_iter();
        self.layers.retain(|_| absorbed.next() == Some(false));
    }
}
