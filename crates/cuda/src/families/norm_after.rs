//! The norm that ends a chain after a product (`norm_after.cuh`).

use tk_ir::{DType, Op};
use tk_passes::Kernel;

use super::product::Product;
use crate::codegen::{Source, emit, float_literal, stored_type};
use crate::launch::Pointer;
use crate::mailbox::MAILBOX_BYTES;

/// The blocks that share a row wait for each other, so even a small part of a busy GPU must hold them all at once.
const MOST_PEERS: usize = 12;
/// With few rows, the product is faster in more blocks than may share a row.
const FEWEST_ROWS: i64 = 64;

pub struct Norm<'a> {
    /// The product with the norm's epilogue.
    pub ending: Product<'a>,
    columns: usize,
    centres: bool,
    epsilon: f32,
}

/// How a kernel shares out the product's results.
pub struct Tiling {
    pub columns: usize,
    pub lanes: usize,
    /// The threads of a block that hold results.
    pub threads: usize,
}

impl<'a> Norm<'a> {
    /// If the kernel is a norm of just the product's rows.
    pub fn after(product: &Product<'a>, kernel: &Kernel) -> Option<Self> {
        let Op::Normalize { first_axis, centre, epsilon } = kernel.op else { return None };
        let is_plain = product.kernel.op == Op::MatMul && product.packed && !product.kernel.is_gated();
        let link = &product.tail.output;
        let columns = product.columns.as_usize().filter(|&columns| columns > 0 && columns.is_multiple_of(8))?;
        let applies = is_plain
            && product.tensor_cores
            && matches!(link.dtype, DType::F16 | DType::BF16 | DType::F32)
            && first_axis == product.channel_axis
            && kernel.outputs[0].shape == link.shape
            && product.rows.bounds().1 >= FEWEST_ROWS;
        applies.then(|| Self { ending: product.ending_as(kernel), columns, centres: centre, epsilon })
    }

    pub fn columns(&self) -> usize {
        self.columns
    }

    /// Whether the blocks of a row are few enough, and the letters of `rows` rows in all blocks fit in the mailbox.
    pub fn allows(&self, tile_columns: usize, rows: usize) -> bool {
        let peers = self.columns.div_ceil(tile_columns);
        peers <= MOST_PEERS && 2 * rows * peers * size_of::<u64>() <= MAILBOX_BYTES
    }

    /// Writes the norm's arguments and epilogue, in the source's second scope.
    pub fn declare(&self, product: &Product, tiling: Tiling, source: &mut Source) -> Option<()> {
        let peers = self.columns.div_ceil(tiling.columns);
        source.line("#define HAS_NORM");
        source.begin_next();
        // A block that has whole rows never opens it.
        source.pointer(
            "mailbox",
            DType::U64,
            if peers > 1 { Pointer::Mailbox } else { (&self.ending.tail.output).into() },
        );
        source.constants([("PEERS", peers), ("ROW_THREADS", tiling.threads)]);
        source.constants([
            ("CENTRES", self.centres),
            ("IS_RAGGED", !self.columns.is_multiple_of(tiling.columns)),
            ("KEEPS_INPUT", product.setting.chain?.keeps_input),
        ]);
        emit!(source, "using Input = {};", stored_type(product.tail.output.dtype));
        emit!(source, "DEVICE float epsilon() {{ return {}; }}", float_literal(self.epsilon));
        self.ending.in_tiles_of(tiling.columns).declare_ending(source, tiling.lanes);
        Some(())
    }
}
