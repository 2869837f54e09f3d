//! From what a script returns or raises to its reply, by Redis's rules.

use mlua::{Lua, LuaString, Table, Value};

use super::Sha;
use super::meter::{Limit, Meter};
use crate::limits::UNSENT_BYTES;
use crate::resp::{Protocol, Reply};

/// How deep tables may nest in a reply or in JSON. This is what ends a circular one.
pub(super) const DEPTH: usize = 100;

/// Why a value could not be converted.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("{0}")]
    Refused(String),
    #[error("script exceeded a limit")]
    Exceeded(Limit),
    #[error(transparent)]
    Vm(#[from] mlua::Error),
}

impl From<Limit> for Failure {
    fn from(limit: Limit) -> Self {
        Self::Exceeded(limit)
    }
}

/// The fields that make a table something other than an array. Making them once is faster.
pub(super) struct Tags {
    err: LuaString,
    ok: LuaString,
    double: LuaString,
    big_number: LuaString,
    verbatim_string: LuaString,
    map: LuaString,
    set: LuaString,
}

impl Tags {
    pub(super) fn new(lua: &Lua) -> mlua::Result<Self> {
        Ok(Self {
            err: lua.create_string("err")?,
            ok: lua.create_string("ok")?,
            double: lua.create_string("double")?,
            big_number: lua.create_string("big_number")?,
            verbatim_string: lua.create_string("verbatim_string")?,
            map: lua.create_string("map")?,
            set: lua.create_string("set")?,
        })
    }
}

/// `protocol` is what the script has chosen with `redis.setresp`.
pub(super) fn to_reply(
    value: &Value,
    protocol: Protocol,
    tags: &Tags,
    meter: &Meter,
) -> Result<Reply, Failure> {
    let room = UNSENT_BYTES;
    Converter {
        protocol,
        tags,
        meter,
        room,
    }
    .reply(value, 0)
}

/// An error that ended a script, followed by where it did.
pub(super) fn located(message: &[u8], sha: Sha, line: Option<u32>) -> Reply {
    let message = one_line(message);
    Reply::error(match line {
        Some(line) => format!("{message} script: {sha}, on @user_script:{line}."),
        None => format!("{message} script: {sha}"),
    })
}

/// A script's bytes as a status, an error or a log line. As on Redis, a zero byte ends them.
pub(super) fn one_line(bytes: &[u8]) -> String {
    const LONGEST: usize = 64 << 10;
    let bytes = &bytes[..bytes.len().min(LONGEST)];
    let end = memchr::memchr(0, bytes).unwrap_or(bytes.len());
    String::from_utf8_lossy(&bytes[..end]).replace(char::is_control, " ")
}

/// Drops the fraction. Out of range, it gives what Redis gives on x86-64.
pub(super) fn truncate(number: f64) -> i64 {
    if number < i64::MAX as f64 {
        number as i64
    } else {
        i64::MIN
    }
}

struct Converter<'a> {
    protocol: Protocol,
    tags: &'a Tags,
    meter: &'a Meter,
    /// A small table can stand for a huge reply, by holding one value many times.
    room: usize,
}

impl Converter<'_> {
    fn reply(&mut self, value: &Value, depth: usize) -> Result<Reply, Failure> {
        let reply = match value {
            Value::Boolean(flag) if self.protocol == Protocol::Resp3 => Reply::Boolean(*flag),
            Value::Boolean(true) => Reply::Integer(1),
            Value::Integer(number) => Reply::Integer(truncate(*number as f64)),
            Value::Number(number) => Reply::Integer(truncate(*number)),
            Value::String(text) => Reply::bulk(text.as_bytes()),
            Value::Table(table) => match scalar(table, self.tags)? {
                Some(reply) => reply,
                None => return self.collection(table, depth + 1),
            },
            _ => Reply::Null,
        };
        self.spend(reply.weight())?;
        Ok(reply)
    }

    fn collection(&mut self, table: &Table, depth: usize) -> Result<Reply, Failure> {
        if depth > DEPTH {
            let why = format!("script's reply is circular or nested more than {DEPTH} deep");
            return Err(Failure::Refused(why));
        }
        self.spend(size_of::<Reply>())?;
        if let Value::Table(map) = table.raw_get(&self.tags.map)? {
            let pairs = map.pairs().map(|pair| {
                let (key, value) = pair?;
                Ok((self.reply(&key, depth)?, self.reply(&value, depth)?))
            });
            return pairs.collect::<Result<_, _>>().map(Reply::Map);
        }
        if let Value::Table(set) = table.raw_get(&self.tags.set)? {
            let members = set.pairs::<Value, Value>();
            let members = members.map(|pair| self.reply(&pair?.0, depth));
            return members.collect::<Result<_, _>>().map(Reply::Set);
        }
        let items = table.sequence_values();
        let items = items.map(|item| self.reply(&item?, depth));
        items.collect::<Result<_, _>>().map(Reply::Array)
    }

    fn spend(&mut self, bytes: usize) -> Result<(), Failure> {
        self.meter.step()?;
        self.room = self.room.checked_sub(bytes).ok_or_else(|| {
            Failure::Refused(format!(
                "script's reply is larger than {UNSENT_BYTES} bytes"
            ))
        })?;
        Ok(())
    }
}

/// The reply that a table such as `{ok = "OK"}` stands for.
fn scalar(table: &Table, tags: &Tags) -> mlua::Result<Option<Reply>> {
    if let Value::String(text) = table.raw_get(&tags.err)? {
        let text = text.as_bytes();
        let last = text.iter().rposition(|byte| !b"\r\n".contains(byte));
        let trimmed = &text[..last.map_or(0, |last| last + 1)];
        return Ok(Some(Reply::error(one_line(trimmed))));
    }
    if let Value::String(text) = table.raw_get(&tags.ok)? {
        return Ok(Some(Reply::Status(one_line(&text.as_bytes()).into())));
    }
    match table.raw_get(&tags.double)? {
        Value::Integer(number) => return Ok(Some(Reply::Double(number as f64))),
        Value::Number(number) => return Ok(Some(Reply::Double(number))),
        _ => {}
    }
    if let Value::String(digits) = table.raw_get(&tags.big_number)? {
        let digits = digits.to_string_lossy().replace(['\r', '\n'], " ");
        return Ok(Some(Reply::BigNumber(digits)));
    }
    if let Value::Table(verbatim) = table.raw_get(&tags.verbatim_string)?
        && let Value::String(given) = verbatim.raw_get("format")?
        && let Value::String(text) = verbatim.raw_get("string")?
    {
        let given = given.as_bytes();
        let format = std::array::from_fn(|index| given.get(index).copied().unwrap_or(b' '));
        return Ok(Some(Reply::Verbatim(format, text.as_bytes().to_vec())));
    }
    Ok(None)
}
