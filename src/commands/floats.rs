//! The numbers of INCRBYFLOAT. Redis on x86 adds them in 80 bits, so that 0.1 and 0.2 make 0.3.

use rustc_apfloat::Float;
use rustc_apfloat::ieee::X87DoubleExtended;

use super::CommandResult;
use super::error::fixed;
use crate::resp::parse_double;

/// Redis reads no longer text.
const LONGEST_TEXT: usize = 5 * 1024 - 1;
const PLACES: usize = 17;

#[derive(Clone, Copy)]
pub(super) struct LongDouble(X87DoubleExtended);

impl LongDouble {
    pub(super) const ZERO: Self = Self(X87DoubleExtended::ZERO);

    /// Only within the range of a double: beyond it, reading and printing take milliseconds.
    pub(super) fn parse(text: &[u8]) -> Option<Self> {
        match parse_double(text).filter(|_| text.len() <= LONGEST_TEXT)? {
            0.0 => Some(Self::ZERO),
            rough if rough.is_infinite() => Some(Self(X87DoubleExtended::INFINITY)),
            _ => str::from_utf8(text).ok()?.parse().ok().map(Self),
        }
    }

    pub(super) fn is_finite(self) -> bool {
        self.0.is_finite() && self.0.ilogb() < f64::MAX_EXP
    }

    /// The sum, as it is stored and returned.
    pub(super) fn plus(self, other: Self) -> CommandResult<String> {
        let sum = Self((self.0 + other.0).value);
        let refusal = fixed("ERR increment would produce NaN or Infinity");
        sum.is_finite().then(|| sum.text()).ok_or(refusal)
    }

    /// Rounded to [`PLACES`] places, with no exponent and no trailing zeros.
    fn text(self) -> String {
        let (significand, fraction_bits) = match self.0.ilogb() {
            ..-64 => return "0".into(),
            63.. => return format!("{:400.400}", self.0),
            exponent => (self.0.to_bits() & u128::from(u64::MAX), 63 - exponent),
        };
        let unit = 10_u128.pow(PLACES as u32);
        let scaled = significand * unit;
        // A tie goes to the even neighbour.
        let bias = (1 << (fraction_bits - 1)) - 1 + (scaled >> fraction_bits & 1);
        let units = (scaled + bias) >> fraction_bits;
        let is_negative = self.0.is_negative() && units > 0;
        let sign = if is_negative { "-" } else { "" };
        let text = format!("{sign}{}.{:0PLACES$}", units / unit, units % unit);
        text.trim_end_matches('0').trim_end_matches('.').into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sum(a: &str, b: &str) -> Option<String> {
        let [a, b] = [a, b].map(|text| LongDouble::parse(text.as_bytes()));
        a?.plus(b?).ok()
    }

    #[test]
    fn sums_are_those_of_redis() {
        for (a, b, expected) in [
            ("0.1", "0.2", "0.3"),
            ("10.50", "-10.5", "0"),
            ("5.0e3", "2.0e2", "5200"),
            ("1000.1", "0.1", "1000.19999999999999996"),
            ("0", "-1e-30", "0"),
            ("-.5", "+0", "-0.5"),
            ("9223372036854775807", "1", "9223372036854775808"),
            ("0", "-1e30", "-1000000000000000000024696061952"),
        ] {
            assert_eq!(sum(a, b).as_deref(), Some(expected), "{a} + {b}");
        }
    }

    #[test]
    fn what_a_double_cannot_hold_is_refused() {
        assert_eq!(sum("1e308", "0.5").map(|text| text.len() / 2), Some(154));
        for other in ["1e308", "inf", "nan", "1e400", "", &"0".repeat(6000)] {
            assert_eq!(sum("1e308", other), None, "{other}");
        }
    }
}
