//! The text of a wgmma instruction, whose list of operands is as long as its tile is wide.

use crate::codegen::{Source, emit};
use crate::launch::Format;

/// Where the instruction finds A, and how B lies.
#[derive(Clone, Copy, PartialEq)]
pub enum Operands {
    Shared,
    Registers,
    /// With the columns of B as neighbours, which only 16-bit types allow.
    RegistersAndTransposed,
    SharedAndTransposed,
}

pub fn declare_instruction(source: &mut Source, format: Format, columns: usize, operands: Operands) {
    let sums = columns / 2;
    let (shape_and_types, scales) = match format {
        Format::F16 => ("k16.f32.f16.f16", ", 1, 1"),
        Format::Bf16 => ("k16.f32.bf16.bf16", ", 1, 1"),
        Format::F32 | Format::Tf32 => ("k8.f32.tf32.tf32", ", 1, 1"),
        Format::E4m3 => ("k32.f32.e4m3.e4m3", ", 1, 1"),
        Format::I8 => ("k32.s32.s8.s8", ""),
        Format::U8 => ("k32.s32.u8.s8", ""),
    };
    let list =
        |items: std::ops::Range<usize>, item: &dyn Fn(usize) -> String| items.map(item).collect::<Vec<_>>().join(", ");
    let number = |i: usize| format!("%{i}");
    let constraint = if format.sum_type().is_integer() { "r" } else { "f" };
    let is_a_shared = matches!(operands, Operands::Shared | Operands::SharedAndTransposed);
    let (parameter, a, a_operands) = match is_a_shared {
        true => ("u64 a", number(sums + 1), "\"l\"(a)".into()),
        false => (
            "const u32 (&a)[4]",
            format!("{{{}}}", list(sums + 1..sums + 5, &number)),
            list(0..4, &|i| format!("\"r\"(a[{i}])")),
        ),
    };
    let layouts = match operands {
        _ if format.size() != 2 => "",
        Operands::Shared => ", 0, 0",
        Operands::SharedAndTransposed => ", 0, 1",
        Operands::Registers => ", 0",
        Operands::RegistersAndTransposed => ", 1",
    };
    let d = list(0..sums, &number);
    let d_operands = list(0..sums, &|i| format!("\"+{constraint}\"(d[{i}])"));
    let adds = sums + if is_a_shared { 2 } else { 5 };
    // Without ADDS, the products replace the sums.
    emit!(source, "template <bool ADDS = true> DEVICE void wgmma(Sum (&d)[{sums}], {parameter}, u64 b) {{");
    emit!(
        source,
        "  asm volatile(\"wgmma.mma_async.sync.aligned.m64n{columns}{shape_and_types} {{{d}}}, {a}, %{sums}, %{adds}{scales}{layouts};\""
    );
    emit!(source, "    : {d_operands} : \"l\"(b), {a_operands}, \"n\"(int(ADDS)));\n}}");
}
