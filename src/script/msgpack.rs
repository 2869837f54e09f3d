//! `cmsgpack`, straight between Lua values and MessagePack. Like Redis's, it has no `bin` or `ext`.

use bytes::{Buf, TryGetError};
use mlua::{Table, Value};
use rmp::{Marker, encode};

use super::arguments::{Function, Invocation};
use super::convert::{DEPTH, Failure};

pub(super) const FUNCTIONS: &[(&str, Function)] = &[
    ("pack", pack),
    ("unpack", |call| unpack(call, 0, 0)),
    ("unpack_one", |call| unpack(call, 1, call.integer_or(2, 0)?)),
    ("unpack_limit", |call| {
        unpack(call, call.number(2)? as i64, call.integer_or(3, 0)?)
    }),
];

/// As on Redis, a table inside this many others is packed as nil. That ends a circular one.
const PACKED_DEPTH: usize = 16;

fn pack(call: &mut Invocation) -> Result<(), Failure> {
    if call.argument_count == 0 {
        return Err(call.bad_argument(0, "MessagePack pack needs input."));
    }
    let mut out = Vec::new();
    for position in 1..=call.argument_count {
        write(call, &call.argument(position)?, 0, &mut out)?;
    }
    call.give_bytes(&out)
}

fn write(call: &Invocation, value: &Value, depth: usize, out: &mut Vec<u8>) -> Result<(), Failure> {
    const GROWS: &str = "a vector takes any bytes";
    match value {
        Value::Boolean(flag) => encode::write_bool(out, *flag).expect(GROWS),
        Value::Integer(number) => write_number(*number as f64, out).expect(GROWS),
        Value::Number(number) => write_number(*number, out).expect(GROWS),
        Value::String(string) => {
            let string = string.as_bytes();
            encode::write_str_len(out, string.len() as u32).expect(GROWS);
            return call.append(out, &string);
        }
        Value::Table(table) if depth < PACKED_DEPTH => match shape(call, table)? {
            Shape::Array(length) => {
                encode::write_array_len(out, length).expect(GROWS);
                for index in 1..=length {
                    write(call, &table.raw_get(index)?, depth + 1, out)?;
                }
            }
            Shape::Map(length) => {
                encode::write_map_len(out, length).expect(GROWS);
                for pair in table.pairs() {
                    let (key, value) = pair?;
                    write(call, &key, depth + 1, out)?;
                    write(call, &value, depth + 1, out)?;
                }
            }
        },
        _ => encode::write_nil(out).expect(GROWS),
    }
    // This holds what was written to the limits.
    call.append(out, b"")
}

/// In the shortest form that keeps it.
fn write_number(number: f64, out: &mut Vec<u8>) -> Result<(), encode::ValueWriteError> {
    if number.fract() == 0.0 && (i64::MIN as f64..i64::MAX as f64).contains(&number) {
        encode::write_sint(out, number as i64).map(drop)
    } else if f64::from(number as f32) == number {
        encode::write_f32(out, number as f32)
    } else {
        encode::write_f64(out, number)
    }
}

enum Shape {
    /// Its keys are 1 to this.
    Array(u32),
    Map(u32),
}

fn shape(call: &Invocation, table: &Table) -> Result<Shape, Failure> {
    let (mut count, mut last) = (0, 0);
    for pair in table.pairs::<Value, Value>() {
        call.meter.step()?;
        count += 1;
        last = match pair?.0 {
            Value::Integer(index @ 1..) => last.max(index),
            _ => i64::MAX,
        };
    }
    Ok(match last == i64::from(count) {
        true => Shape::Array(count),
        false => Shape::Map(count),
    })
}

/// With a `limit` or an `offset`, the first result is the offset of what is left, or -1.
fn unpack(call: &mut Invocation, limit: i64, offset: i64) -> Result<(), Failure> {
    let data = call.string(1)?.as_bytes();
    let length = data.len();
    if limit < 0 || offset < 0 {
        // Redis gives the length here, too.
        return Err(Failure::Refused(format!(
            "Invalid request to unpack with offset of {offset} and limit of {length}."
        )));
    }
    let mut rest = data.get(offset as usize..).ok_or_else(|| {
        Failure::Refused(format!(
            "Start offset {offset} greater than input length {length}."
        ))
    })?;
    let is_partial = (limit, offset) != (0, 0);
    if is_partial {
        call.give(Value::Nil)?;
    }
    for _ in 0..if is_partial { limit } else { i64::MAX } {
        if rest.is_empty() {
            break;
        }
        let value = read(call, &mut rest, 0)?;
        call.give(value)?;
    }
    if is_partial {
        call.replace_first_result(Value::Number(match rest.len() {
            0 => -1.0,
            left => (length - left) as f64,
        }))?;
    }
    Ok(())
}

fn missing_bytes() -> Failure {
    Failure::Refused("Missing bytes in input.".into())
}

impl From<TryGetError> for Failure {
    fn from(_: TryGetError) -> Self {
        missing_bytes()
    }
}

fn read(call: &Invocation, rest: &mut &[u8], depth: usize) -> Result<Value, Failure> {
    call.meter.step()?;
    let marker = Marker::from_u8(rest.try_get_u8()?);
    let length = match marker {
        Marker::FixStr(length) | Marker::FixArray(length) | Marker::FixMap(length) => length.into(),
        Marker::Str8 => rest.try_get_u8()?.into(),
        Marker::Str16 | Marker::Array16 | Marker::Map16 => rest.try_get_u16()?.into(),
        Marker::Str32 | Marker::Array32 | Marker::Map32 => rest.try_get_u32()?,
        _ => return read_scalar(marker, rest),
    };
    if let Marker::FixStr(_) | Marker::Str8 | Marker::Str16 | Marker::Str32 = marker {
        let string = rest
            .split_off(..length as usize)
            .ok_or_else(missing_bytes)?;
        return Ok(Value::String(call.lua.create_string(string)?));
    }
    if depth == DEPTH {
        let why = format!("Cannot unpack, nested more than {DEPTH} deep.");
        return Err(Failure::Refused(why));
    }
    let table = call.lua.create_table()?;
    for index in 1..=length {
        let key = match marker {
            Marker::FixMap(_) | Marker::Map16 | Marker::Map32 => read(call, rest, depth + 1)?,
            _ => Value::Number(index.into()),
        };
        if key.is_nil() || key.as_number().is_some_and(f64::is_nan) {
            return Err(Failure::Refused("table index is nil or NaN".into()));
        }
        table.raw_set(key, read(call, rest, depth + 1)?)?;
    }
    Ok(Value::Table(table))
}

fn read_scalar(marker: Marker, rest: &mut &[u8]) -> Result<Value, Failure> {
    Ok(Value::Number(match marker {
        Marker::Null => return Ok(Value::Nil),
        Marker::True | Marker::False => return Ok(Value::Boolean(marker == Marker::True)),
        Marker::FixPos(number) => number.into(),
        Marker::FixNeg(number) => number.into(),
        Marker::U8 => rest.try_get_u8()?.into(),
        Marker::U16 => rest.try_get_u16()?.into(),
        Marker::U32 => rest.try_get_u32()?.into(),
        Marker::I8 => rest.try_get_i8()?.into(),
        Marker::I16 => rest.try_get_i16()?.into(),
        Marker::I32 => rest.try_get_i32()?.into(),
        // Redis reads both as signed.
        Marker::U64 | Marker::I64 => rest.try_get_i64()? as f64,
        Marker::F32 => rest.try_get_f32()?.into(),
        Marker::F64 => rest.try_get_f64()?,
        _ => return Err(Failure::Refused("Bad data format in input.".into())),
    }))
}
