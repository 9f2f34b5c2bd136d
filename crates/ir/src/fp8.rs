//! FP8 in the E4M3 format: a sign, four bits of exponent and three of mantissa. It has no infinity.

use crate::{Code, DType};

pub const E4M3: DType = DType::Coded(Code::F8E4M3);
pub const LARGEST: f32 = 448.0;

const SIGN: u8 = 0x80;
const NAN: u8 = 0x7f;
/// The mantissa bits that FP32 has in addition.
const DROPPED_BITS: u32 = 20;
/// The difference between the exponents' biases, 127 and 7, at the exponent's place in a code.
const REBIAS: u32 = 120 << 3;
const SMALLEST_NORMAL: f32 = 1.0 / 64.0;
const SUBNORMAL_STEP: f32 = SMALLEST_NORMAL / 8.0;

/// Rounds to the nearest code, ties to even. A larger magnitude, infinity too, gives the largest code.
#[inline]
pub fn encode(x: f32) -> u8 {
    let size = x.abs().min(LARGEST);
    let magnitude = if size < SMALLEST_NORMAL {
        (size / SUBNORMAL_STEP).round_ties_even() as u32
    } else {
        let bits = size.to_bits();
        let just_under_half = (1 << (DROPPED_BITS - 1)) - 1;
        // Adding the lowest bit that stays rounds a tie to even.
        ((bits + just_under_half + (bits >> DROPPED_BITS & 1)) >> DROPPED_BITS) - REBIAS
    };
    let sign = if x.is_sign_negative() { SIGN } else { 0 };
    if x.is_nan() { NAN } else { sign | magnitude as u8 }
}

#[inline]
pub fn decode(code: u8) -> f32 {
    let size = match code & !SIGN {
        NAN => f32::NAN,
        steps @ ..8 => f32::from(steps) * SUBNORMAL_STEP,
        magnitude => f32::from_bits((u32::from(magnitude) + REBIAS) << DROPPED_BITS),
    };
    if code & SIGN == 0 { size } else { -size }
}

#[cfg(test)]
mod tests {
    use super::{NAN, decode, encode};

    #[test]
    fn codes_have_the_values_of_the_format() {
        assert_eq!(
            [0x01, 0x07, 0x08, 0x38, 0xbc, 0x7e].map(decode),
            [0.001953125, 0.013671875, 0.015625, 1.0, -1.5, 448.0]
        );
        assert!(decode(0x7f).is_nan() && decode(0xff).is_nan());
        assert_eq!([f32::NAN, f32::INFINITY, -1e9, -0.0].map(encode), [NAN, 0x7e, 0xfe, 0x80]);
    }

    #[test]
    fn a_number_gets_the_nearest_code_and_a_tie_the_even_one() {
        for below in 0..0x7e {
            let middle = decode(below).midpoint(decode(below + 1));
            let found = [decode(below), middle.next_down(), middle, middle.next_up()].map(encode);
            assert_eq!(found, [below, below, below + below % 2, below + 1]);
        }
    }
}
