//! The arguments and results of a library function that is written in Rust.
//!
//! Both travel in a table, as from `table.pack`: mlua panics when it holds too many values at once.

use mlua::{Lua, LuaString, Table, Value};

use super::convert::Failure;
use super::meter::{Limit, Meter};

pub(super) type Function = fn(&mut Invocation) -> Result<(), Failure>;

/// One call of such a function. Positions count from 1.
pub(super) struct Invocation<'a> {
    pub lua: &'a Lua,
    pub meter: &'a Meter,
    pub argument_count: usize,
    name: &'static str,
    arguments: Table,
    results: Table,
    result_count: usize,
}

impl<'a> Invocation<'a> {
    /// Gives the table of results.
    pub(super) fn run(
        lua: &'a Lua,
        meter: &'a Meter,
        (name, function): (&'static str, Function),
        arguments: Table,
    ) -> Result<Table, Failure> {
        let mut invocation = Self {
            lua,
            meter,
            argument_count: arguments.raw_get("n")?,
            name,
            arguments,
            results: lua.create_table()?,
            result_count: 0,
        };
        function(&mut invocation)?;
        invocation.results.raw_set("n", invocation.result_count)?;
        Ok(invocation.results)
    }

    pub(super) fn argument(&self, position: usize) -> Result<Value, Failure> {
        Ok(self.arguments.raw_get(position)?)
    }

    pub(super) fn number(&self, position: usize) -> Result<f64, Failure> {
        let number = self.lua.coerce_number(self.argument(position)?)?;
        number.map_or_else(|| self.expected("number", position), Ok)
    }

    /// Without its fraction.
    pub(super) fn integer_or(&self, position: usize, default: i64) -> Result<i64, Failure> {
        match self.argument(position)? {
            Value::Nil => Ok(default),
            _ => Ok(self.number(position)? as i64),
        }
    }

    pub(super) fn string(&self, position: usize) -> Result<LuaString, Failure> {
        let string = self.lua.coerce_string(self.argument(position)?)?;
        string.map_or_else(|| self.expected("string", position), Ok)
    }

    fn expected<T>(&self, wanted: &str, position: usize) -> Result<T, Failure> {
        let found = match self.argument(position)? {
            _ if position > self.argument_count => "no value",
            Value::Integer(_) => "number",
            Value::LightUserData(_) => "userdata",
            other => other.type_name(),
        };
        Err(self.bad_argument(position, &format!("{wanted} expected, got {found}")))
    }

    pub(super) fn bad_argument(&self, position: usize, why: &str) -> Failure {
        let name = self.name;
        Failure::Refused(format!("bad argument #{position} to '{name}' ({why})"))
    }

    pub(super) fn give(&mut self, result: Value) -> Result<(), Failure> {
        self.result_count += 1;
        Ok(self.results.raw_set(self.result_count, result)?)
    }

    pub(super) fn give_bytes(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        self.give(Value::String(self.lua.create_string(bytes)?))
    }

    pub(super) fn replace_first_result(&mut self, result: Value) -> Result<(), Failure> {
        Ok(self.results.raw_set(1, result)?)
    }

    pub(super) fn take_last_result(&mut self) -> Result<Value, Failure> {
        let last = self.results.raw_get(self.result_count)?;
        self.result_count = self.result_count.saturating_sub(1);
        Ok(last)
    }

    /// Adds to a string in the making, which the VM's own count of memory cannot see.
    pub(super) fn append(&self, out: &mut Vec<u8>, bytes: &[u8]) -> Result<(), Failure> {
        if out.len() + bytes.len() > self.meter.memory_limit() {
            self.meter.exceed(Limit::Memory);
        }
        self.meter.step()?;
        out.extend_from_slice(bytes);
        Ok(())
    }
}
