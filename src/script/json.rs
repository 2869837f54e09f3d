//! `cjson.encode` and `cjson.decode`, straight between Lua values and text.

use std::cell::Cell;
use std::{fmt, io};

use mlua::{Lua, Table, Value};
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::ser::{self, Serialize, SerializeMap, SerializeSeq, Serializer};

use super::convert::{DEPTH, Failure};
use super::meter::Meter;
use crate::limits::REQUEST_BYTES;

pub(super) fn encode(lua: &Lua, meter: &Meter, value: &Value) -> Result<Value, Failure> {
    let job = Job::new(lua, meter);
    let mut text = BoundedText(Vec::new());
    let mut serializer = serde_json::Serializer::with_formatter(&mut text, CjsonStyle);
    let outcome = Encoded(value, job.top()).serialize(&mut serializer);
    outcome.map_err(|error| job.explain(format!("Cannot serialise{error}")))?;
    Ok(Value::String(lua.create_string(text.0)?))
}

pub(super) fn decode(lua: &Lua, meter: &Meter, text: &[u8]) -> Result<Value, Failure> {
    let job = Job::new(lua, meter);
    let mut deserializer = serde_json::Deserializer::from_slice(text);
    let outcome = job.top().deserialize(&mut deserializer);
    outcome
        .and_then(|value| deserializer.end().map(|()| value))
        .map_err(|error| job.explain(format!("Cannot decode JSON: {error}")))
}

struct Job<'a> {
    lua: &'a Lua,
    meter: &'a Meter,
    /// Serde's errors carry only text, so the real cause waits here.
    failure: Cell<Option<Failure>>,
}

impl<'a> Job<'a> {
    fn new(lua: &'a Lua, meter: &'a Meter) -> Self {
        let failure = Cell::new(None);
        Self {
            lua,
            meter,
            failure,
        }
    }

    fn top(&self) -> Level<'_> {
        Level {
            job: self,
            depth: 0,
        }
    }

    fn explain(&self, otherwise: String) -> Failure {
        self.failure.take().unwrap_or(Failure::Refused(otherwise))
    }
}

/// A job, at some depth inside its value.
#[derive(Clone, Copy)]
struct Level<'a> {
    job: &'a Job<'a>,
    depth: usize,
}

impl Level<'_> {
    /// Counts a step, and sets any failure aside. `error` makes the stand-in that serde wants.
    fn check<T, E>(
        self,
        outcome: Result<T, impl Into<Failure>>,
        error: fn(&'static str) -> E,
    ) -> Result<T, E> {
        let stepped = self.job.meter.step().map_err(Failure::from);
        stepped.and(outcome.map_err(Into::into)).map_err(|failure| {
            self.job.failure.set(Some(failure));
            error("")
        })
    }

    fn deeper(self, verb: &str) -> Result<Self, Failure> {
        let depth = self.depth + 1;
        if depth > DEPTH {
            let why = format!("Cannot {verb}, excessive nesting ({depth})");
            return Err(Failure::Refused(why));
        }
        Ok(Self { depth, ..self })
    }
}

struct Encoded<'a>(&'a Value, Level<'a>);

impl Serialize for Encoded<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(value, level) = *self;
        let fail = ser::Error::custom;
        match value {
            Value::Nil | Value::LightUserData(_) => serializer.serialize_unit(),
            Value::Boolean(flag) => serializer.serialize_bool(*flag),
            Value::Integer(number) => serializer.serialize_f64(*number as f64),
            Value::Number(number) if number.is_finite() => serializer.serialize_f64(*number),
            Value::Number(_) => Err(fail(" number: must not be NaN or Inf")),
            Value::String(text) => match text.to_str() {
                Ok(text) => serializer.serialize_str(&text),
                Err(_) => Err(fail(" string: must be valid UTF-8")),
            },
            Value::Table(table) => {
                let level = level.check(level.deeper("serialise"), fail)?;
                match level.check(array_length(table, level.job.meter), fail)? {
                    0 => serialize_object(table, level, serializer),
                    length => serialize_array(table, length, level, serializer),
                }
            }
            other => Err(ser::Error::custom(format!(
                " {}: type not supported",
                other.type_name()
            ))),
        }
    }
}

/// Zero for a table that is to be an object, as an empty one is.
fn array_length(table: &Table, meter: &Meter) -> Result<i64, Failure> {
    let (mut length, mut items) = (0, 0);
    for pair in table.pairs::<Value, Value>() {
        meter.step()?;
        match pair?.0 {
            Value::Integer(index @ 1..) => length = length.max(index),
            _ => return Ok(0),
        }
        items += 1;
    }
    if length > 10 && length > 2 * items {
        let why = "Cannot serialise table: excessively sparse array";
        return Err(Failure::Refused(why.into()));
    }
    Ok(length)
}

fn serialize_array<S: Serializer>(
    table: &Table,
    length: i64,
    level: Level,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let mut array = serializer.serialize_seq(None)?;
    for index in 1..=length {
        let item = level.check(table.raw_get(index), ser::Error::custom)?;
        array.serialize_element(&Encoded(&item, level))?;
    }
    array.end()
}

fn serialize_object<S: Serializer>(
    table: &Table,
    level: Level,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let mut object = serializer.serialize_map(None)?;
    for pair in table.pairs::<Value, Value>() {
        let (key, value) = level.check(pair, ser::Error::custom)?;
        if !matches!(key, Value::String(_) | Value::Integer(_) | Value::Number(_)) {
            let kind = key.type_name();
            let why = format!(" {kind}: table key must be a number or string");
            return Err(ser::Error::custom(why));
        }
        object.serialize_entry(&Encoded(&key, level), &Encoded(&value, level))?;
    }
    object.end()
}

/// A small table can stand for a huge text, by holding one value many times.
struct BoundedText(Vec<u8>);

impl io::Write for BoundedText {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > REQUEST_BYTES {
            let why = format!(": the JSON is longer than {REQUEST_BYTES} bytes");
            return Err(io::Error::other(why));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Spells numbers and escapes as cjson does, since scripts compare JSON as text.
struct CjsonStyle;

impl serde_json::ser::Formatter for CjsonStyle {
    fn write_f64<W: ?Sized + io::Write>(&mut self, out: &mut W, number: f64) -> io::Result<()> {
        out.write_all(fourteen_digits(number).as_bytes())
    }

    fn write_string_fragment<W: ?Sized + io::Write>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        let (text, mut start) = (text.as_bytes(), 0);
        for end in memchr::memchr2_iter(b'/', 0x7f, text) {
            out.write_all(&text[start..end])?;
            out.write_all(if text[end] == b'/' {
                br"\/"
            } else {
                br"\u007f"
            })?;
            start = end + 1;
        }
        out.write_all(&text[start..])
    }
}

/// C's `%.14g`.
fn fourteen_digits(number: f64) -> String {
    let scientific = format!("{number:.13e}");
    let (mantissa, exponent) = scientific.split_once('e').expect("`{:e}` prints an e");
    match exponent.parse().expect("`{:e}` prints a whole exponent") {
        -4..14 => {
            let rounded: f64 = scientific.parse().expect("`{:e}` prints a number");
            rounded.to_string()
        }
        exponent @ i32::MIN.. => {
            let mantissa = mantissa.trim_end_matches('0').trim_end_matches('.');
            format!("{mantissa}e{exponent:+03}")
        }
    }
}

impl<'de> DeserializeSeed<'de> for Level<'_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Level<'_> {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::NULL)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value, E> {
        Ok(Value::Boolean(flag))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(Value::Number(number as f64))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(Value::Number(number as f64))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(Value::Number(number))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Value, E> {
        let text = self.job.lua.create_string(text);
        self.check(text, E::custom).map(Value::String)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let (table, level) = self.open_table()?;
        while let Some(item) = items.next_element_seed(level)? {
            self.check(table.raw_push(item), de::Error::custom)?;
        }
        Ok(Value::Table(table))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let (table, level) = self.open_table()?;
        while let Some((key, value)) = entries.next_entry_seed(level, level)? {
            self.check(table.raw_set(key, value), de::Error::custom)?;
        }
        Ok(Value::Table(table))
    }
}

impl Level<'_> {
    fn open_table<E: de::Error>(self) -> Result<(Table, Self), E> {
        let level = self.check(self.deeper("decode JSON"), E::custom)?;
        Ok((self.check(self.job.lua.create_table(), E::custom)?, level))
    }
}
