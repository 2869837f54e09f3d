//! `struct.pack`, `struct.unpack` and `struct.size`, with the sizes of a 64-bit Redis on x86 or ARM.

use mlua::Value;

use super::arguments::{Function, Invocation};
use super::convert::{Failure, truncate};

pub(super) const FUNCTIONS: &[(&str, Function)] =
    &[("pack", pack), ("unpack", unpack), ("size", size)];

const WIDEST_INTEGER: usize = 32;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Signed,
    Unsigned,
    Float,
    Padding,
    /// With a size of 0, as long as the string that is packed, or the number that comes before it.
    Characters,
    ZeroTerminated,
}

struct Field {
    kind: Kind,
    size: usize,
    /// The bytes before it that align it.
    gap: usize,
}

/// What is left of a format, and what its earlier options have set.
struct Format<'a> {
    rest: &'a [u8],
    is_big_endian: bool,
    alignment: usize,
}

impl<'a> Format<'a> {
    fn new(text: &'a [u8]) -> Self {
        Self {
            rest: &text[..memchr::memchr(0, text).unwrap_or(text.len())],
            is_big_endian: false,
            alignment: 1,
        }
    }

    /// The next field, if there are `offset` bytes before it.
    fn next(&mut self, offset: usize, call: &Invocation) -> Result<Option<Field>, Failure> {
        while let Some(&option) = self.rest.split_off_first() {
            call.meter.step()?;
            let integer = match option.is_ascii_lowercase() {
                true => Kind::Signed,
                false => Kind::Unsigned,
            };
            let (kind, size) = match option {
                b'b' | b'B' => (integer, 1),
                b'h' | b'H' => (integer, 2),
                b'l' | b'L' | b'T' => (integer, 8),
                b'i' | b'I' => (integer, self.integer_size()?),
                b'f' => (Kind::Float, 4),
                b'd' => (Kind::Float, 8),
                b'x' => (Kind::Padding, 1),
                b'c' => (Kind::Characters, self.count_or(1)?),
                b's' => (Kind::ZeroTerminated, 0),
                _ => {
                    self.set(option, call)?;
                    continue;
                }
            };
            let mask = match kind {
                Kind::Characters => 0,
                _ => size.clamp(1, self.alignment) - 1,
            };
            let gap = (mask + 1 - (offset & mask)) & mask;
            return Ok(Some(Field { kind, size, gap }));
        }
        Ok(None)
    }

    fn set(&mut self, option: u8, call: &Invocation) -> Result<(), Failure> {
        match option {
            b' ' => {}
            b'<' | b'>' => self.is_big_endian = option == b'>',
            b'!' => {
                self.alignment = self.count_or(8)?;
                if !self.alignment.is_power_of_two() {
                    let why = format!("alignment {} is not a power of 2", self.alignment);
                    return Err(Failure::Refused(why));
                }
            }
            _ => {
                let why = format!("invalid format option '{}'", char::from(option));
                return Err(call.bad_argument(1, &why));
            }
        }
        Ok(())
    }

    fn count_or(&mut self, default: usize) -> Result<usize, Failure> {
        let length = self.rest.iter().take_while(|it| it.is_ascii_digit());
        let digits;
        (digits, self.rest) = self.rest.split_at(length.count());
        match String::from_utf8_lossy(digits).parse::<i32>() {
            Ok(count) => Ok(count as usize),
            Err(_) if digits.is_empty() => Ok(default),
            Err(_) => Err(Failure::Refused("integral size overflow".into())),
        }
    }

    fn integer_size(&mut self) -> Result<usize, Failure> {
        match self.count_or(4)? {
            size @ ..=WIDEST_INTEGER => Ok(size),
            size => Err(Failure::Refused(format!(
                "integral size {size} is larger than limit of {WIDEST_INTEGER}"
            ))),
        }
    }

    /// From the format's byte order to little-endian, or back.
    fn reorder(&self, bytes: &mut [u8]) {
        if self.is_big_endian {
            bytes.reverse();
        }
    }
}

fn pack(call: &mut Invocation) -> Result<(), Failure> {
    let text = call.string(1)?.as_bytes();
    let (mut format, mut out, mut position) = (Format::new(&text), Vec::new(), 1);
    // A missing value reads as nil in Redis's errors.
    call.argument_count += 1;
    while let Some(Field { kind, size, gap }) = format.next(out.len(), call)? {
        out.resize(out.len() + gap, 0);
        position += usize::from(kind != Kind::Padding);
        match kind {
            Kind::Padding => call.append(&mut out, &[0])?,
            Kind::Signed | Kind::Unsigned | Kind::Float => {
                let mut bytes = [0; WIDEST_INTEGER];
                let bits = bits_of(call.number(position)?, kind, size);
                bytes[..8].copy_from_slice(&bits.to_le_bytes());
                format.reorder(&mut bytes[..size]);
                call.append(&mut out, &bytes[..size])?;
            }
            Kind::Characters | Kind::ZeroTerminated => {
                let string = call.string(position)?.as_bytes();
                let kept = string.get(..if size == 0 { string.len() } else { size });
                // Redis names the argument after it.
                let kept = kept.ok_or_else(|| call.bad_argument(position + 1, "string too short"));
                call.append(&mut out, kept?)?;
                out.extend((kind == Kind::ZeroTerminated).then_some(0));
            }
        }
    }
    call.give_bytes(&out)
}

/// Out of range, an integer is what Redis makes of it on x86-64.
fn bits_of(number: f64, kind: Kind, size: usize) -> u64 {
    match (kind, size) {
        (Kind::Float, 4) => (number as f32).to_bits().into(),
        (Kind::Float, _) => number.to_bits(),
        _ if number >= u64::MAX as f64 => 0,
        _ if number >= 0.0 => number as u64,
        _ => truncate(number) as u64,
    }
}

fn number_of(bits: u64, kind: Kind, size: usize) -> f64 {
    match (kind, size) {
        (Kind::Float, 4) => f32::from_bits(bits as u32).into(),
        (Kind::Float, _) => f64::from_bits(bits),
        (Kind::Signed, _) => {
            let unused = 64 - 8 * size.clamp(1, 8);
            ((bits as i64) << unused >> unused) as f64
        }
        _ => bits as f64,
    }
}

/// Gives the values, and then the position after them.
fn unpack(call: &mut Invocation) -> Result<(), Failure> {
    let (text, data) = (call.string(1)?.as_bytes(), call.string(2)?.as_bytes());
    let mut offset = match call.integer_or(3, 1)? {
        0 => return Err(call.bad_argument(3, "offset must be 1 or greater")),
        start @ 1.. => start as usize - 1,
        _ => isize::MAX as usize,
    };
    let mut format = Format::new(&text);
    let too_short = |call: &Invocation| call.bad_argument(2, "data string too short");
    while let Some(Field { kind, size, gap }) = format.next(offset, call)? {
        offset += gap;
        let rest = data.get(offset..).ok_or_else(|| too_short(call))?;
        let size = match (kind, size) {
            (Kind::Characters, 0) => previous_size(call)?,
            (Kind::ZeroTerminated, _) => {
                let unfinished = || Failure::Refused("unfinished string in data".into());
                memchr::memchr(0, rest).ok_or_else(unfinished)? + 1
            }
            _ => size,
        };
        let field = rest.get(..size).ok_or_else(|| too_short(call))?;
        match kind {
            Kind::Padding => {}
            Kind::Characters => call.give_bytes(field)?,
            Kind::ZeroTerminated => call.give_bytes(&field[..size - 1])?,
            Kind::Signed | Kind::Unsigned | Kind::Float => {
                let mut bytes = [0; WIDEST_INTEGER];
                bytes[..size].copy_from_slice(field);
                format.reorder(&mut bytes[..size]);
                let bits = u64::from_le_bytes(*bytes.first_chunk().expect("it is wider"));
                call.give(Value::Number(number_of(bits, kind, size)))?;
            }
        }
        offset += size;
    }
    call.give(Value::Number(offset as f64 + 1.0))
}

fn previous_size(call: &mut Invocation) -> Result<usize, Failure> {
    let previous = call.take_last_result()?;
    let size = call.lua.coerce_number(previous)?;
    let size = size.ok_or_else(|| Failure::Refused("format 'c0' needs a previous size".into()))?;
    Ok(truncate(size) as usize)
}

fn size(call: &mut Invocation) -> Result<(), Failure> {
    let text = call.string(1)?.as_bytes();
    let (mut format, mut total) = (Format::new(&text), 0);
    while let Some(field) = format.next(total, call)? {
        total += match (field.kind, field.size) {
            (Kind::ZeroTerminated, _) => Err(call.bad_argument(1, "option 's' has no fixed size")),
            (Kind::Characters, 0) => Err(call.bad_argument(1, "option 'c0' has no fixed size")),
            _ => Ok(field.gap + field.size),
        }?;
    }
    call.give(Value::Number(total as f64))
}
