//! Inputs that are made up for timing, calibrating and verifying.
//!
//! Noise would do for an image, but a mask of 69 or a length of -52 makes a model give NaN, or skip its work. So each
//! input gets values that are plausible for what its name and type say that it is. The same inputs come every time.

use fastrand::Rng;
use tensorkiln::{DType, IoTensor, Result, Tensor};
use tk_ir::memory;

/// Nearly every vocabulary has this many tokens. The gathers clamp an id that is past a smaller one.
const TOKEN_IDS: u32 = 100;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Filling {
    /// Uniform between -1 and 1, as trtexec draws them.
    Noise,
    /// Uniform whole numbers from zero to below this.
    Below(u32),
    SignedBytes,
    Constant(usize),
    /// 0, 1, 2 and so on along the last axis.
    Positions,
    /// A height and a width, in turn.
    ImageSizes([usize; 2]),
}

/// The sizes that inputs which hold sizes are about.
struct Extents {
    sequence: usize,
    image: Option<[usize; 2]>,
}

impl Extents {
    fn of(inputs: &[IoTensor], shapes: &[Vec<usize>]) -> Self {
        let dynamic_length = |(input, shape): (&IoTensor, &Vec<usize>)| {
            (1..shape.len()).find(|&axis| input.shape.get(axis) == Some(&None)).map(|axis| shape[axis])
        };
        let second_axis = || shapes.iter().find_map(|shape| shape.get(1).copied());
        let sequence = inputs.iter().zip(shapes).find_map(dynamic_length).or_else(second_axis).unwrap_or(1);
        let image = shapes.iter().find(|shape| shape.len() == 4).map(|shape| [shape[2], shape[3]]);
        Self { sequence, image }
    }
}

/// The words of a name such as `attention_mask:0` or `inputIds`, in lower case.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut previous = ' ';
    for letter in name.chars() {
        if letter.is_uppercase() && previous.is_lowercase() {
            spaced.push(' ');
        }
        spaced.push(if letter.is_alphabetic() { letter } else { ' ' });
        previous = letter;
    }
    spaced.split_whitespace().map(str::to_lowercase).collect()
}

fn filling(input: &IoTensor, shape: &[usize], extents: &Extents) -> Filling {
    let words = words(&input.name);
    let says = |any: &[&str]| words.iter().any(|word| any.contains(&word.as_str()));
    let is_float = input.dtype.is_float();
    // One or two numbers for each item of the batch, and not a signal.
    let is_short = shape.len() < 2 || (shape.len() == 2 && shape[1] <= 2);
    let is_pair = is_short && shape.last() == Some(&2);
    match (input.dtype, extents.image) {
        // A padding mask marks what to leave out, and any other what to keep.
        _ if says(&["mask", "masks"]) => Filling::Constant(usize::from(!says(&["pad", "padding"]))),
        (DType::Bool, _) => Filling::Below(2),
        (_, Some(image)) if is_pair && says(&["size", "sizes", "shape", "hw"]) => Filling::ImageSizes(image),
        _ if is_float && is_short && says(&["scale", "scales", "speed", "temperature"]) => Filling::Constant(1),
        _ if is_float => Filling::Noise,
        (DType::I8, _) => Filling::SignedBytes,
        (DType::U8 | DType::Coded(_), _) => Filling::Below(256),
        _ if says(&["type", "segment", "segments", "past", "offset"]) => Filling::Constant(0),
        _ if says(&["position", "positions", "pos"]) => Filling::Positions,
        _ if says(&["len", "lens", "length", "lengths", "seqlen", "seqlens"]) => Filling::Constant(extents.sequence),
        _ if says(&["id", "ids", "token", "tokens"]) => Filling::Below(TOKEN_IDS),
        // As a count, a size, a step or a divisor, 1 is valid.
        _ if is_short => Filling::Constant(1),
        // These are valid as a mask, as ids and as indices.
        _ => Filling::Below(2),
    }
}

fn tensor(dtype: DType, shape: &[usize], filling: Filling, random: &mut Rng) -> Result<Tensor> {
    let count = shape.iter().fold(1usize, |count, &size| count.saturating_mul(size));
    let row = shape.last().copied().unwrap_or(1);
    let value = |position: usize| match filling {
        Filling::Noise => 2.0 * random.f32() - 1.0,
        Filling::Below(end) => random.u32(..end) as f32,
        Filling::SignedBytes => random.i8(..).into(),
        Filling::Constant(value) => value as f32,
        Filling::Positions => (position % row) as f32,
        Filling::ImageSizes(sizes) => sizes[position % 2] as f32,
    };
    let values = Tensor::new(shape, memory::collect(count, (0..count).map(value))?);
    match dtype {
        DType::F32 => Ok(values),
        DType::Coded(code) => {
            let codes = values.to_i64().into_iter().map(|value| (value % (1 << (code.bits() - 1))) as u8);
            Ok(Tensor::from_bytes(dtype, shape, codes.collect::<Vec<u8>>())?)
        }
        _ => Ok(tk_reference::cast(&values, dtype)?),
    }
}

/// Values for the input at `position`, when all inputs have these shapes.
pub fn input(inputs: &[IoTensor], shapes: &[Vec<usize>], position: usize) -> Result<Tensor> {
    let input = &inputs[position];
    let shape = &shapes[position];
    let filling = filling(input, shape, &Extents::of(inputs, shapes));
    tensor(input.dtype, shape, filling, &mut Rng::with_seed(position as u64))
}
