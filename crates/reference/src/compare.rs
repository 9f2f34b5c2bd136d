//! The one comparison of a result with its expected value, for the self-test, the tuner, `verify` and the tests.
//!
//! An element's error is its distance from the expected one, over the sum of that one's magnitude and the tensor's
//! typical magnitude. So small tensors are held as tightly as large ones, and an element that cancels to nearly zero
//! may keep the rounding of its terms. NaN agrees only with NaN, and an infinity only with itself.

use std::fmt;

use tk_ir::Tensor;

/// How many times the tolerance one element may be off. Rounding errors are about normal, and the worst of some
/// millions lies five deviations out.
pub const ELEMENT_ALLOWANCE: f64 = 5.0;

/// How far a tensor is from the expected one. No field is ever NaN.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Difference {
    /// The relative error in the L2 norm.
    pub overall: f64,
    /// The element with the greatest error, if any differs.
    pub worst: Option<Element>,
    /// How many expected elements are numbers. With none, agreement proves nothing.
    pub compared: usize,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Element {
    /// In row-major order.
    pub position: usize,
    pub found: f64,
    pub expected: f64,
    pub error: f64,
}

impl Difference {
    /// The least tolerance that accepts both the whole tensor and each element.
    pub fn error(&self) -> f64 {
        let of_element = self.worst.map_or(0.0, |element| element.error / ELEMENT_ALLOWANCE);
        self.overall.max(of_element)
    }

    pub fn is_within(&self, tolerance: f64) -> bool {
        self.error() <= tolerance
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "error {:.1e}", self.error())?;
        match self.worst {
            Some(Element { position, found, expected, .. }) => {
                write!(f, ", element {position} is {found:.6e} for {expected:.6e}")
            }
            None if self.error() > 0.0 => f.write_str(", the types or shapes differ"),
            None => Ok(()),
        }
    }
}

/// Integers and booleans must be equal. The error is infinite if they are not, or if the types or shapes differ.
pub fn compare(found: &Tensor, expected: &Tensor) -> Difference {
    compare_above(found, expected, 0.0)
}

/// [`compare`] for a tensor that may cancel to nothing as a whole. Its typical magnitude counts as at least `floor`.
pub fn compare_above(found: &Tensor, expected: &Tensor, floor: f64) -> Difference {
    if found.dtype() != expected.dtype() || found.shape() != expected.shape() {
        return Difference { overall: f64::INFINITY, worst: None, compared: 0 };
    }
    if expected.dtype().is_float() {
        return compare_numbers(&found.to_f64(), &expected.to_f64(), floor);
    }
    let size = expected.dtype().size();
    let mut pairs = found.bytes().chunks(size).zip(expected.bytes().chunks(size));
    let worst = pairs.position(|(found, expected)| found != expected).map(|position| Element {
        position,
        found: found.to_f64()[position],
        expected: expected.to_f64()[position],
        error: f64::INFINITY,
    });
    Difference { overall: worst.map_or(0.0, |element| element.error), worst, compared: expected.len() }
}

/// [`compare_above`] for two lists of one length.
pub fn compare_numbers(found: &[f64], expected: &[f64], floor: f64) -> Difference {
    assert_eq!(found.len(), expected.len());
    let numbers = || expected.iter().filter(|value| value.is_finite());
    let count = numbers().count().max(1) as f64;
    // Dividing by the peak keeps the squares of very large and very small doubles in range.
    let peak = numbers().fold(f64::MIN_POSITIVE, |peak, value| peak.max(value.abs()));
    let mean_square = numbers().map(|value| (value / peak).powi(2)).sum::<f64>() / count;
    let typical = (peak * mean_square.sqrt()).max(floor);

    let mut worst: Option<Element> = None;
    let mut squares = 0.0;
    for (position, (&found, &expected)) in found.iter().zip(expected).enumerate() {
        if found == expected || (found.is_nan() && expected.is_nan()) {
            continue;
        }
        let both_finite = found.is_finite() && expected.is_finite();
        let distance = if both_finite { (found - expected).abs() } else { f64::INFINITY };
        let error = if both_finite { distance / (expected.abs() + typical) } else { f64::INFINITY };
        squares += (distance / typical).powi(2);
        if worst.is_none_or(|worst| error > worst.error) {
            worst = Some(Element { position, found, expected, error });
        }
    }
    let compared = expected.iter().filter(|value| !value.is_nan()).count();
    Difference { overall: (squares / count).sqrt(), worst, compared }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wave(scale: f32) -> Vec<f32> {
        (0..100_000).map(|at| (at as f32).sin() * scale).collect()
    }

    fn error(found: &[f32], expected: &[f32]) -> f64 {
        let tensor = |values: &[f32]| Tensor::new([values.len()], values.to_vec());
        compare(&tensor(found), &tensor(expected)).error()
    }

    #[test]
    fn nan_never_passes_for_a_number() {
        assert_eq!(error(&[1.0, f32::NAN], &[1.0, 2.0]), f64::INFINITY);
        assert_eq!(error(&[1.0, 2.0], &[1.0, f32::NAN]), f64::INFINITY);
        assert_eq!(error(&[f32::INFINITY], &[f32::NEG_INFINITY]), f64::INFINITY);
        assert_eq!(error(&[f32::NAN, f32::INFINITY], &[f32::NAN, f32::INFINITY]), 0.0);
    }

    #[test]
    fn nothing_but_nan_compares_nothing() {
        let tensor = Tensor::new([2], vec![f32::NAN; 2]);
        assert_eq!(compare(&tensor, &tensor).compared, 0);
    }

    #[test]
    fn small_values_are_held_as_tightly_as_large_ones() {
        for scale in [1e-12, 1.0, 1e12] {
            assert!((error(&wave(1.1 * scale), &wave(scale)) - 0.1).abs() < 1e-4);
        }
    }

    #[test]
    fn one_wrong_element_among_many_shows() {
        let mut found = wave(1.0);
        found[99_999] += 0.2;
        assert!(error(&found, &wave(1.0)) > 0.02);
    }

    #[test]
    fn large_integers_must_be_equal() {
        let [found, expected] = [1i64 << 60, (1 << 60) + 1].map(|value| Tensor::new([1], vec![value]));
        assert!(!compare(&found, &expected).is_within(1.0));
        assert!(compare(&found, &found).is_within(0.0));
    }
}
