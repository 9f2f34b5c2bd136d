//! Sizes as canonical polynomials over symbols, floor divisions, minima and maxima.
//!
//! `==` means "provably equal for all shapes". Two sizes that are not `==` may still agree at run time.

use std::collections::BTreeMap;
use std::ops::{Add, Mul, Neg, Sub};

/// A size that is known only when running. It carries its bounds, so that proofs need no context.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Symbol {
    pub id: u32,
    pub min: i64,
    pub max: i64,
}

impl Symbol {
    /// The upper bound of a size that no profile limits.
    pub const UNBOUNDED: i64 = 1 << 40;
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Atom {
    Symbol(Symbol),
    /// Rounds toward minus infinity; a zero divisor gives zero.
    Div(Box<(Dim, Dim)>),
    Min(Box<(Dim, Dim)>),
    Max(Box<(Dim, Dim)>),
}

/// `coefficient` times the product of the sorted `factors`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Term {
    pub factors: Vec<Atom>,
    pub coefficient: i64,
}

#[derive(Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Dim {
    terms: Vec<Term>,
    constant: i64,
}

/// The values of the symbols in one run.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Sizes(Vec<Option<i64>>);

impl Clone for Sizes {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }

    /// Reuses the memory, since runs copy their sizes and must not allocate.
    fn clone_from(&mut self, source: &Self) {
        self.0.clone_from(&source.0);
    }
}

impl Sizes {
    pub fn get(&self, id: u32) -> Option<i64> {
        self.0.get(id as usize).copied().flatten()
    }

    pub fn set(&mut self, id: u32, value: i64) {
        self.0.resize(self.0.len().max(id as usize + 1), None);
        self.0[id as usize] = Some(value);
    }

    /// A concrete shape, if all of its symbols are bound. Negative sizes count as zero.
    pub fn shape(&self, dims: &[Dim]) -> Option<Vec<usize>> {
        dims.iter().map(|dim| Some(dim.eval(self)?.max(0) as usize)).collect()
    }
}

fn floor_div(a: i64, b: i64) -> i64 {
    let Some(quotient) = a.checked_div(b) else { return 0 };
    quotient - i64::from(a % b != 0 && (a < 0) != (b < 0))
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// The range of a monotonic function of two ranges.
fn corners(a: (i64, i64), b: (i64, i64), f: fn(i64, i64) -> i64) -> (i64, i64) {
    let values = [f(a.0, b.0), f(a.0, b.1), f(a.1, b.0), f(a.1, b.1)];
    values.iter().fold((i64::MAX, i64::MIN), |(low, high), &x| (low.min(x), high.max(x)))
}

impl Atom {
    fn bounds(&self) -> (i64, i64) {
        match self {
            Self::Symbol(symbol) => (symbol.min, symbol.max),
            Self::Min(pair) => corners(pair.0.bounds(), pair.1.bounds(), i64::min),
            Self::Max(pair) => corners(pair.0.bounds(), pair.1.bounds(), i64::max),
            Self::Div(pair) => match (pair.0.bounds(), pair.1.bounds()) {
                (a, b) if b.0 > 0 || b.1 < 0 => corners(a, b, floor_div),
                (a, b) if a.0 >= 0 && b.0 >= 0 => (0, a.1),
                (a, _) => {
                    let reach = a.0.saturating_abs().max(a.1.saturating_abs());
                    (-reach, reach)
                }
            },
        }
    }
}

impl Dim {
    pub const ZERO: Self = Self { terms: Vec::new(), constant: 0 };
    pub const ONE: Self = Self { terms: Vec::new(), constant: 1 };

    fn collect(constant: i64, terms: impl IntoIterator<Item = Term>) -> Self {
        let mut sums = BTreeMap::new();
        for term in terms {
            let sum = sums.entry(term.factors).or_insert(0i64);
            *sum = sum.wrapping_add(term.coefficient);
        }
        let constant = constant.wrapping_add(sums.remove(&Vec::new()).unwrap_or(0));
        let terms = sums.into_iter().filter(|sum| sum.1 != 0);
        Self { terms: terms.map(|(factors, coefficient)| Term { factors, coefficient }).collect(), constant }
    }

    fn atom(atom: Atom) -> Self {
        match atom.bounds() {
            (low, high) if low == high => low.into(),
            _ => Self { terms: vec![Term { factors: vec![atom], coefficient: 1 }], constant: 0 },
        }
    }

    /// The terms with the constant among them.
    fn all_terms(&self) -> impl Iterator<Item = Term> {
        let constant = (self.constant != 0).then(|| Term { factors: Vec::new(), coefficient: self.constant });
        self.terms.iter().cloned().chain(constant)
    }

    pub fn terms(&self) -> &[Term] {
        &self.terms
    }

    pub fn constant_term(&self) -> i64 {
        self.constant
    }

    pub fn as_const(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.constant)
    }

    pub fn as_usize(&self) -> Option<usize> {
        self.as_const()?.try_into().ok()
    }

    pub fn as_symbol(&self) -> Option<Symbol> {
        match (self.constant, self.terms.as_slice()) {
            (0, [Term { factors, coefficient: 1 }]) => match factors.as_slice() {
                [Atom::Symbol(symbol)] => Some(*symbol),
                _ => None,
            },
            _ => None,
        }
    }

    pub fn is(&self, value: i64) -> bool {
        self.as_const() == Some(value)
    }

    /// Inclusive bounds that hold for every run; they need not be tight.
    pub fn bounds(&self) -> (i64, i64) {
        self.terms.iter().fold((self.constant, self.constant), |(low, high), term| {
            let start = (term.coefficient, term.coefficient);
            let range = term.factors.iter().fold(start, |r, atom| corners(r, atom.bounds(), i64::saturating_mul));
            (low.saturating_add(range.0), high.saturating_add(range.1))
        })
    }

    pub fn proves_le(&self, other: &Self) -> bool {
        let small = |dim: &Self| dim.constant.unsigned_abs() < 1 << 61;
        self.bounds().1 <= other.bounds().0 || (small(self) && small(other) && (other - self).bounds().0 >= 0)
    }

    pub fn proves_multiple(&self, of: i64) -> bool {
        self.constant % of == 0 && self.terms.iter().all(|term| term.coefficient % of == 0)
    }

    pub fn product<'a>(dims: impl IntoIterator<Item = &'a Self>) -> Self {
        dims.into_iter().fold(Self::ONE, |product, dim| product * dim)
    }

    /// The quotient, if `divisor` is a factor of this polynomial.
    pub fn exact_div(&self, divisor: &Self) -> Option<Self> {
        let leading = |dim: &Self| dim.all_terms().max_by_key(|term| (term.factors.len(), term.factors.clone()));
        let lead = leading(divisor)?;
        let mut rest = self.clone();
        let mut quotient = Self::ZERO;
        while let Some(mut term) = leading(&rest) {
            for factor in &lead.factors {
                let position = term.factors.iter().position(|other| other == factor)?;
                term.factors.remove(position);
            }
            (term.coefficient.checked_rem(lead.coefficient)? == 0).then_some(())?;
            term.coefficient /= lead.coefficient;
            let part = Self::collect(0, [term]);
            rest = rest - &part * divisor;
            quotient = quotient + part;
        }
        Some(quotient)
    }

    pub fn floor_div(&self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        match (self.as_const(), divisor.as_const()) {
            (Some(a), Some(b)) => floor_div(a, b).into(),
            (_, Some(b)) if b > 0 => self.floor_div_positive(b),
            _ => self.exact_div(&divisor).unwrap_or_else(|| Self::atom(Atom::Div(Box::new((self.clone(), divisor))))),
        }
    }

    fn floor_div_positive(&self, divisor: i64) -> Self {
        let (whole, parts): (Vec<_>, Vec<_>) = self.terms.iter().cloned().partition(|t| t.coefficient % divisor == 0);
        let divided =
            |terms: Vec<Term>, by: i64| terms.into_iter().map(move |t| Term { coefficient: t.coefficient / by, ..t });
        let whole = Self::collect(self.constant.div_euclid(divisor), divided(whole, divisor));
        if parts.is_empty() {
            return whole;
        }
        let common = parts.iter().fold(divisor as u64, |g, term| gcd(g, term.coefficient.unsigned_abs())) as i64;
        let rest = Self::collect(self.constant.rem_euclid(divisor) / common, divided(parts, common));
        let divisor = divisor / common;
        // (x / a + c) / d is (x + c a) / (a d), which keeps chains of strided layers comparable.
        if let [Term { factors, coefficient: 1 }] = rest.terms.as_slice()
            && let [Atom::Div(inner)] = factors.as_slice()
            && let Some(a) = inner.1.as_const().filter(|&a| a > 0)
            && let Some(both) = a.checked_mul(divisor)
        {
            return whole + (&inner.0 + rest.constant * a).floor_div(both);
        }
        whole + Self::atom(Atom::Div(Box::new((rest, divisor.into()))))
    }

    /// Rounds up; the divisor must be positive.
    pub fn ceil_div(&self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        (self + &divisor - 1).floor_div(divisor)
    }

    /// The remainder that goes with [`Dim::floor_div`].
    pub fn modulo(&self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        self - self.floor_div(&divisor) * divisor
    }

    pub fn minimum(&self, other: impl Into<Self>) -> Self {
        let other = other.into();
        match self.as_extreme() {
            Some((Atom::Min(_), [a, b])) if other.proves_le(&a) => b.minimum(other),
            Some((Atom::Min(_), [a, b])) if other.proves_le(&b) => a.minimum(other),
            _ => self.extreme(other, |low, _| low, Atom::Min),
        }
    }

    pub fn maximum(&self, other: impl Into<Self>) -> Self {
        let other = other.into();
        match self.as_extreme() {
            Some((Atom::Max(_), [a, b])) if a.proves_le(&other) => b.maximum(other),
            Some((Atom::Max(_), [a, b])) if b.proves_le(&other) => a.maximum(other),
            _ => self.extreme(other, |_, high| high, Atom::Max),
        }
    }

    /// For `min(a, b) + c` or `max(a, b) + c`: the atom, and `a + c` and `b + c`. Dropping the one of these that
    /// cannot win keeps a chain of clamps, such as `max(max(n - 2, 0) - 2, 0)`, as short as one clamp.
    fn as_extreme(&self) -> Option<(&Atom, [Self; 2])> {
        let [Term { factors, coefficient: 1 }] = self.terms.as_slice() else { return None };
        let [atom @ (Atom::Min(pair) | Atom::Max(pair))] = factors.as_slice() else { return None };
        let sides = [&pair.0, &pair.1];
        sides.iter().all(|side| side.constant.checked_add(self.constant).is_some()).then_some(())?;
        Some((atom, sides.map(|side| side + self.constant)))
    }

    fn extreme(&self, other: Self, pick: fn(Self, Self) -> Self, atom: fn(Box<(Self, Self)>) -> Atom) -> Self {
        let this = self.clone();
        if this.proves_le(&other) {
            pick(this, other)
        } else if other.proves_le(&this) {
            pick(other, this)
        } else {
            Self::atom(atom(Box::new(if this < other { (this, other) } else { (other, this) })))
        }
    }

    /// The value, if every symbol is bound.
    pub fn eval(&self, sizes: &Sizes) -> Option<i64> {
        self.terms.iter().try_fold(self.constant, |sum, term| {
            let product = term.factors.iter().try_fold(term.coefficient, |product, atom| {
                Some(product.saturating_mul(match atom {
                    Atom::Symbol(symbol) => sizes.get(symbol.id)?,
                    Atom::Div(pair) => floor_div(pair.0.eval(sizes)?, pair.1.eval(sizes)?),
                    Atom::Min(pair) => pair.0.eval(sizes)?.min(pair.1.eval(sizes)?),
                    Atom::Max(pair) => pair.0.eval(sizes)?.max(pair.1.eval(sizes)?),
                }))
            })?;
            Some(sum.saturating_add(product))
        })
    }

    pub fn substitute(&self, replace: &dyn Fn(Symbol) -> Self) -> Self {
        self.terms.iter().fold(self.constant.into(), |sum: Self, term| {
            sum + term.factors.iter().fold(term.coefficient.into(), |product: Self, atom| {
                product
                    * match atom {
                        Atom::Symbol(symbol) => replace(*symbol),
                        Atom::Div(pair) => pair.0.substitute(replace).floor_div(pair.1.substitute(replace)),
                        Atom::Min(pair) => pair.0.substitute(replace).minimum(pair.1.substitute(replace)),
                        Atom::Max(pair) => pair.0.substitute(replace).maximum(pair.1.substitute(replace)),
                    }
            })
        })
    }

    /// Whether it depends on the symbol with this id.
    pub fn mentions(&self, id: u32) -> bool {
        let mut found = false;
        self.visit_symbols(&mut |symbol| found |= symbol.id == id);
        found
    }

    pub fn visit_symbols(&self, visit: &mut dyn FnMut(Symbol)) {
        for atom in self.terms.iter().flat_map(|term| &term.factors) {
            match atom {
                Atom::Symbol(symbol) => visit(*symbol),
                Atom::Div(pair) | Atom::Min(pair) | Atom::Max(pair) => {
                    pair.0.visit_symbols(visit);
                    pair.1.visit_symbols(visit);
                }
            }
        }
    }

    fn plus(&self, other: Self) -> Self {
        let constant = self.constant.wrapping_add(other.constant);
        if other.terms.is_empty() {
            return Self { terms: self.terms.clone(), constant };
        }
        Self::collect(constant, self.terms.iter().cloned().chain(other.terms))
    }

    fn minus(&self, other: Self) -> Self {
        self.plus(-other)
    }

    fn times(&self, other: Self) -> Self {
        if let (Some(a), Some(b)) = (self.as_const(), other.as_const()) {
            return a.wrapping_mul(b).into();
        }
        let products = self.all_terms().flat_map(|a| {
            other.all_terms().map(move |mut b| {
                b.factors.extend(a.factors.iter().cloned());
                b.factors.sort();
                Term { coefficient: a.coefficient.wrapping_mul(b.coefficient), ..b }
            })
        });
        Self::collect(0, products)
    }
}

macro_rules! from_integers {
    ($($integer:ty),*) => { $(impl From<$integer> for Dim {
        fn from(constant: $integer) -> Self {
            Self { terms: Vec::new(), constant: constant as i64 }
        }
    })* };
}
from_integers!(i32, i64, usize);

impl From<Symbol> for Dim {
    fn from(symbol: Symbol) -> Self {
        Self::atom(Atom::Symbol(symbol))
    }
}

impl From<&Dim> for Dim {
    fn from(dim: &Dim) -> Self {
        dim.clone()
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $inherent:ident),*) => { $(
        impl<T: Into<Dim>> $name<T> for &Dim {
            type Output = Dim;
            fn $method(self, other: T) -> Dim {
                self.$inherent(other.into())
            }
        }
        impl<T: Into<Dim>> $name<T> for Dim {
            type Output = Dim;
            fn $method(self, other: T) -> Dim {
                self.$inherent(other.into())
            }
        }
    )* };
}
operators!(Add add plus, Sub sub minus, Mul mul times);

impl Neg for Dim {
    type Output = Dim;
    fn neg(self) -> Dim {
        self.times((-1).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn symbol(id: u32) -> Dim {
        Symbol { id, min: 1, max: 4096 }.into()
    }

    #[test]
    fn strided_chains_have_one_form() {
        let halve = |x: Dim| (x - 1).floor_div(2) + 1;
        assert_eq!(halve(halve(symbol(0))), symbol(0).ceil_div(4));
    }

    #[test]
    fn polynomials_divide_exactly() {
        let a = symbol(0) + 1;
        let b = symbol(1).floor_div(2) + 3;
        assert_eq!((&a * &b * 12).floor_div(&b * 4), &a * 3);
        assert_eq!((&a * &b + 1).exact_div(&b), None);
    }

    #[test]
    fn bounds_decide_extremes() {
        assert_eq!(symbol(0).minimum(i64::MAX), symbol(0));
        assert_eq!((symbol(0) - 1).maximum(symbol(0)), symbol(0));
    }

    #[test]
    fn chains_of_clamps_stay_short() {
        let crop = |size: Dim| (size - 2).maximum(0);
        assert_eq!(crop(crop(symbol(0))), (symbol(0) - 4).maximum(0));
        assert_eq!((symbol(0).minimum(9) - 1).minimum(5), (symbol(0) - 1).minimum(5));
    }

    #[test]
    fn simplified_divisions_keep_their_values() {
        for x in 1..200 {
            let mut sizes = Sizes::default();
            sizes.set(0, x);
            let dim = ((symbol(0) * 6 - 17).floor_div(4) + 5).floor_div(3);
            assert_eq!(dim.eval(&sizes), Some(((6 * x - 17).div_euclid(4) + 5).div_euclid(3)));
        }
    }
}
