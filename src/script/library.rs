//! What scripts can reach: the Rust half of it. `library.luau` is the other half.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::LazyLock;

use mlua::chunk::{ChunkMode, Compiler};
use mlua::{Lua, LuaString, RegistryKey, Table, Value};

use super::arguments::{Function, Invocation};
use super::convert::{Failure, one_line};
use super::meter::{Limit, Meter};
use super::random::Random;
use super::{Sha, json, msgpack, raw, structs};
use crate::resp::Protocol;

const LOG_LINE_BYTES: usize = 1024;

static LIBRARY: LazyLock<Vec<u8>> = LazyLock::new(|| compile(include_str!("library.luau")));
static BIT: LazyLock<Vec<u8>> = LazyLock::new(|| compile(include_str!("bit.luau")));

fn compile(source: &str) -> Vec<u8> {
    // With no line numbers of its own, the library never shows up in a script's errors.
    let compiler = Compiler::new().set_debug_level(0);
    compiler.compile(source).expect("the library compiles")
}

pub(super) struct Library {
    pub start: RegistryKey,
    /// Turns what a script raised into `{message, line}`.
    pub on_error: RegistryKey,
    /// What `redis.setresp` has chosen.
    pub protocol: Rc<Cell<Protocol>>,
    random: Rc<RefCell<Random>>,
}

impl Library {
    /// Fills the globals, and then freezes all that can be reached from them.
    pub(super) fn install(lua: &Lua, meter: &Rc<Meter>) -> mlua::Result<Self> {
        let (random, protocol) = (Rc::default(), Rc::<Cell<Protocol>>::default());
        let host = host_functions(lua, meter)?;
        add_random(lua, &host, &random)?;
        let (start, call, pcall) = raw::install(lua)?;
        host.set("call", call)?;
        host.set("pcall", pcall)?;
        let chosen = Rc::clone(&protocol);
        let use_resp3 = lua.create_function(move |_, is_resp3: bool| {
            chosen.set(if is_resp3 {
                Protocol::Resp3
            } else {
                Protocol::Resp2
            });
            Ok(())
        });
        host.set("use_resp3", use_resp3?)?;
        host.set("struct", variadic(lua, meter, structs::FUNCTIONS)?)?;
        host.set("cmsgpack", variadic(lua, meter, msgpack::FUNCTIONS)?)?;
        let load = |bytecode: &'static [u8]| {
            let chunk = lua.load(bytecode).set_mode(ChunkMode::Binary);
            chunk.set_name("=library")
        };
        host.set("bit", load(&BIT).call::<Table>(())?)?;
        let on_error = load(&LIBRARY).call(host)?;
        lua.globals().set_readonly(true);
        lua.globals().set_safeenv(true);
        Ok(Self {
            start,
            on_error,
            protocol,
            random,
        })
    }

    /// Undoes the two things that a script can change: the protocol and the seed. A fixed seed
    /// would not do, because scripts make owner names from `math.random`.
    pub(super) fn reset(&self) {
        self.protocol.take();
        self.random.take();
    }
}

/// None takes a variable number of arguments: mlua panics when it holds too many values at once.
fn host_functions(lua: &Lua, meter: &Rc<Meter>) -> mlua::Result<Table> {
    let host = lua.create_table()?;
    host.set("null", Value::NULL)?;

    type Body = fn(&Lua, &Meter, Value, u8) -> Result<Value, Failure>;
    let bodies: [(&str, Body); 5] = [
        ("encode", |lua, meter, value, _| {
            json::encode(lua, meter, &value)
        }),
        ("decode", |lua, meter, text, _| {
            json::decode(lua, meter, &string(lua, text)?.as_bytes())
        }),
        ("sha1hex", |lua, _, text, _| {
            let sha = Sha::of(&string(lua, text)?.as_bytes());
            Ok(Value::String(lua.create_string(sha.to_string())?))
        }),
        ("log", |lua, meter, text, level| {
            meter.note_command();
            log(level, &string(lua, text)?.as_bytes());
            Ok(Value::Nil)
        }),
        ("out_of_memory", |_, meter, _, _| {
            meter.exceed(Limit::Memory);
            Ok(Value::Nil)
        }),
    ];
    for (name, body) in bodies {
        let meter = Rc::clone(meter);
        let function = lua.create_function(move |lua, (value, level): (Value, Option<u8>)| {
            or_message(body(lua, &meter, value, level.unwrap_or(0)))
        });
        host.set(name, function?)?;
    }
    Ok(host)
}

/// A failure comes back as `nil, message`, so that scripts catch a string as on Redis.
fn or_message<T>(outcome: Result<T, Failure>) -> mlua::Result<Result<T, String>> {
    match outcome {
        Err(Failure::Vm(error)) => Err(error),
        outcome => Ok(outcome.map_err(|failure| failure.to_string())),
    }
}

fn variadic(
    lua: &Lua,
    meter: &Rc<Meter>,
    functions: &[(&'static str, Function)],
) -> mlua::Result<Table> {
    let library = lua.create_table()?;
    for &named in functions {
        let meter = Rc::clone(meter);
        let function = lua.create_function(move |lua, arguments| {
            or_message(Invocation::run(lua, &meter, named, arguments))
        });
        library.set(named.0, function?)?;
    }
    Ok(library)
}

/// `library.luau` has checked their arguments.
fn add_random(lua: &Lua, host: &Table, random: &Rc<RefCell<Random>>) -> mlua::Result<()> {
    let [to_seed, to_draw] = [random; 2].map(Rc::clone);
    let seed = lua.create_function(move |_, seed: f64| {
        to_seed.borrow_mut().seed(seed);
        Ok(())
    });
    host.set("seed", seed?)?;
    let draw = lua.create_function(move |_, (low, high): (Option<f64>, Option<f64>)| {
        let mut random = to_draw.borrow_mut();
        Ok(match low.zip(high) {
            Some((low, high)) => random.between(low as i64, high as i64) as f64,
            None => random.fraction(),
        })
    });
    host.set("draw", draw?)
}

/// Like Redis, reads a number as its text and any other type as nothing.
fn string(lua: &Lua, value: Value) -> mlua::Result<LuaString> {
    lua.coerce_string(value)?
        .map_or_else(|| lua.create_string(""), Ok)
}

fn log(level: u8, text: &[u8]) {
    let line = one_line(&text[..text.len().min(LOG_LINE_BYTES)]);
    match level {
        0 | 1 => tracing::debug!("script: {line}"),
        2 => tracing::info!("script: {line}"),
        _ => tracing::warn!("script: {line}"),
    }
}
