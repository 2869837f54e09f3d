//! Numbers as Redis reads and prints them.

/// Only the canonical spelling counts: no sign but `-`, no spaces, no leading zeros.
pub(crate) fn parse_integer(text: &[u8]) -> Option<i64> {
    let (sign, digits) = match text {
        [b'0'] | [b'1'..=b'9', ..] => (1, text),
        [b'-', b'1'..=b'9', ..] => (-1, &text[1..]),
        _ => return None,
    };
    digits.iter().try_fold(0_i64, |number, digit| {
        let digit = i64::from(char::from(*digit).to_digit(10)?);
        number.checked_mul(10)?.checked_add(sign * digit)
    })
}

/// Infinity must be spelled out: a number too large for a double is refused, as is NaN.
pub(crate) fn parse_double(text: &[u8]) -> Option<f64> {
    let number: f64 = str::from_utf8(text).ok()?.parse().ok()?;
    let overflowed = number.is_infinite() && text.iter().any(u8::is_ascii_digit);
    (!number.is_nan() && !overflowed).then_some(number)
}

/// The shortest text that reads back as `number`, with an exponent only where Redis uses one.
pub(crate) fn format_double(number: f64) -> String {
    const LARGEST_PLAIN_INTEGER: f64 = (i64::MAX / 2) as f64;
    if number.is_nan() {
        return "nan".into();
    }
    if number.is_infinite() || number == 0.0 {
        return number.to_string();
    }
    if number.fract() == 0.0 && number.abs() <= LARGEST_PLAIN_INTEGER {
        return (number as i64).to_string();
    }
    let scientific = format!("{number:e}");
    let (mantissa, exponent) = scientific.split_once('e').expect("`{:e}` prints an e");
    let exponent: i32 = exponent.parse().expect("`{:e}` prints a whole exponent");
    let digits = mantissa.bytes().filter(u8::is_ascii_digit).count() as i32;
    let last_place = exponent - (digits - 1);
    let plain = match last_place {
        0.. => exponent < digits + 7,
        _ => last_place > -7 || exponent.abs() < 4,
    };
    if plain {
        number.to_string()
    } else {
        format!("{mantissa}e{exponent:+}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_have_one_spelling() {
        assert_eq!(parse_integer(b"-9223372036854775808"), Some(i64::MIN));
        for text in ["", "+1", "01", "-0", " 1", "1.0", "9223372036854775808"] {
            assert_eq!(parse_integer(text.as_bytes()), None, "{text}");
        }
    }

    #[test]
    fn doubles_print_as_on_redis() {
        for (number, text) in [
            (1.0, "1"),
            (1e17, "100000000000000000"),
            (922337203685477.0, "922337203685477"),
            (0.1, "0.1"),
            (-0.0, "-0"),
            (1e20, "1e+20"),
            (1.5e-9, "1.5e-9"),
            (f64::NEG_INFINITY, "-inf"),
        ] {
            assert_eq!(format_double(number), text);
        }
    }
}
