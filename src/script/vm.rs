//! One Luau state and the scripts loaded into it.

use std::collections::hash_map::Entry;
use std::rc::Rc;

use ahash::AHashMap;
use mlua::chunk::ChunkMode;
use mlua::state::{GcIncParams, GcMode};
use mlua::{Lua, LuaOptions, RegistryKey, StdLib, Value};

use super::convert::{self, DEPTH, Failure, Tags, located};
use super::library::Library;
use super::meter::{Limit, Meter};
use super::{Call, Script, Sha, raw};
use crate::resp::Reply;

/// How much loaded code and garbage a VM may keep between runs.
const KEPT_BYTES: usize = 8 << 20;

pub(super) struct Vm {
    library: Library,
    tags: Tags,
    loaded: AHashMap<Sha, RegistryKey>,
    meter: Rc<Meter>,
    largest_kept_heap: usize,
    broken: bool,
    lua: Lua,
}

impl Vm {
    pub(super) fn new(meter: &Rc<Meter>) -> Self {
        Self::build(meter).expect("the sandbox is built from constants, with no memory limit")
    }

    fn build(meter: &Rc<Meter>) -> mlua::Result<Self> {
        let libraries = StdLib::BIT
            | StdLib::BUFFER
            | StdLib::COROUTINE
            | StdLib::DEBUG
            | StdLib::MATH
            | StdLib::OS
            | StdLib::STRING
            | StdLib::TABLE;
        let lua = Lua::new_with(libraries, LuaOptions::new())?;
        let library = Library::install(&lua, meter)?;
        let tags = Tags::new(&lua)?;
        // mlua panics if it cannot grow its stack of handles, as at the memory limit.
        // So grow it now, to more than the deepest conversion holds.
        drop(Vec::from_iter((0..8 * DEPTH).map(|_| lua.globals())));
        // The heap is so small that Luau's default would collect every few hundred runs.
        lua.gc_set_mode(GcMode::Incremental(GcIncParams::default().goal(400)));
        let largest_kept_heap = lua.used_memory() + KEPT_BYTES.min(meter.memory_limit() / 4);
        lua.set_memory_limit(largest_kept_heap.saturating_add(meter.memory_limit()))?;
        Ok(Self {
            library,
            tags,
            loaded: AHashMap::new(),
            meter: Rc::clone(meter),
            largest_kept_heap,
            broken: false,
            lua,
        })
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.lua.used_memory()
    }

    /// Dropping a VM is the sure way to give memory back, and unloads old scripts too.
    pub(super) fn is_reusable(&self) -> bool {
        !self.broken && self.heap_bytes() <= self.largest_kept_heap
    }

    pub(super) fn run(
        &mut self,
        script: &Script,
        keys: &[&[u8]],
        args: &[&[u8]],
        call: &mut Call,
    ) -> Reply {
        let outcome = self.evaluate(script, [keys, args], call);
        if let Err(Failure::Vm(mlua::Error::MemoryError(_))) = outcome {
            self.meter.exceed(Limit::Memory);
        }
        let exceeded = self.meter.exceeded();
        self.broken = exceeded.is_some() || matches!(outcome, Err(Failure::Vm(_)));
        let message = match (exceeded, outcome) {
            (Some(limit), _) | (_, Err(Failure::Exceeded(limit))) => self.meter.describe(limit),
            (None, Ok(reply)) => return reply,
            (None, Err(Failure::Refused(why))) => format!("ERR {why}"),
            (None, Err(Failure::Vm(error))) => format!("ERR {error}"),
        };
        located(message.as_bytes(), script.sha(), None)
    }

    fn evaluate(
        &mut self,
        script: &Script,
        arguments: [&[&[u8]]; 2],
        call: &mut Call,
    ) -> Result<Reply, Failure> {
        let Self { lua, meter, .. } = self;
        let function = match self.loaded.entry(script.sha()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(load(lua, script)?),
        };
        self.library.reset();
        // Its constants are values too.
        meter.note_value(script.bytecode().len());
        let functions = [&self.library.on_error, &self.library.start, function];
        let protocol = &self.library.protocol;
        match raw::enter(lua, functions, arguments, protocol, meter, call) {
            (true, result) => convert::to_reply(&result, protocol.get(), &self.tags, meter),
            (false, Value::Table(error)) => {
                let message: mlua::LuaString = error.raw_get(1)?;
                Ok(located(
                    &message.as_bytes(),
                    script.sha(),
                    error.raw_get(2)?,
                ))
            }
            // The error handler failed too, which only a lack of heap or stack makes it do.
            (false, _) => Err(Failure::Exceeded(Limit::Memory)),
        }
    }
}

fn load(lua: &Lua, script: &Script) -> mlua::Result<RegistryKey> {
    let chunk = lua.load(script.bytecode()).set_mode(ChunkMode::Binary);
    lua.create_registry_value(chunk.set_name("=user_script").into_function()?)
}
