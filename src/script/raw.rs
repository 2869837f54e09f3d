//! The hot path, on Luau's C API: entering a script, `redis.call`, and the meter's hooks.
//! All of the sandbox's `unsafe` is here. mlua's safe API makes a protected call for every string
//! under a memory limit, and a scope for every borrowed callback.
//!
//! Each `unsafe fn` needs a live state inside a protected call. Luau raises an error as a C++
//! exception, which unwinds through these frames and drops their values as a panic would.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, c_int, c_void};
use std::{ptr, slice};

use mlua::ffi::{self, lua_CFunction, lua_State};
use mlua::{Function, Lua, RegistryKey, Value};
use smallvec::SmallVec;

use super::meter::Meter;
use super::{Call, dialect};
use crate::limits::{ARGUMENT_BYTES, REQUEST_BYTES};
use crate::resp::{Protocol, Reply, format_double};

/// Text length times pattern length: what a search can cost between two interrupts.
const SEARCH_STEPS: usize = 1 << 28;

/// Beyond any string or table, and far enough below 2^31 for Luau to add to it.
const LARGEST_POSITION: c_int = c_int::MAX - (1 << 16);

/// Library functions with a stand-in, and the argument from which they read positions or counts.
const WRAPPED: [(&CStr, &CStr, c_int, lua_CFunction); 10] = [
    (c"string", c"byte", 2, saturating),
    (c"string", c"rep", 2, saturating),
    (c"string", c"sub", 2, saturating),
    (c"table", c"concat", 3, saturating),
    (c"math", c"ldexp", 2, saturating),
    (c"_G", c"unpack", 2, saturating),
    (c"string", c"find", 3, search_from),
    (c"string", c"match", 3, search_from),
    (c"string", c"gmatch", 3, bounded_search),
    (c"string", c"gsub", 4, substitute),
];

/// Once a script has a value this large, even code with no call or loop in it can be slow.
const LARGE_VALUE_BYTES: usize = 64 << 10;
const INSTRUCTIONS_PER_STEP: u32 = 16;

/// What the hooks, which are made once, borrow for one run.
struct Run<'a> {
    meter: &'a Meter,
    keys: &'a [&'a [u8]],
    args: &'a [&'a [u8]],
    protocol: &'a Cell<Protocol>,
    call: RefCell<&'a mut Call<'a>>,
    instructions: Cell<u32>,
}

thread_local! {
    static RUN: Cell<*const c_void> = const { Cell::new(ptr::null()) };
}

/// Takes the run back from the hooks when dropped.
struct Loan(*const c_void);

impl Drop for Loan {
    fn drop(&mut self) {
        RUN.set(self.0);
    }
}

fn with_run<T>(action: impl FnOnce(&Run) -> T) -> Option<T> {
    // SAFETY: the pointer is set only while `enter`, further up this stack, holds the `Run`.
    unsafe { RUN.get().cast::<Run>().as_ref() }.map(action)
}

/// Runs a script through the `start` that `install` gave.
/// Gives whether it succeeded, and its result or what `on_error` made of its error.
pub(super) fn enter(
    lua: &Lua,
    [on_error, start, script]: [&RegistryKey; 3],
    [keys, args]: [&[&[u8]]; 2],
    protocol: &Cell<Protocol>,
    meter: &Meter,
    call: &mut Call,
) -> (bool, Value) {
    let call = RefCell::new(call as &mut Call);
    let run = Run {
        meter,
        keys,
        args,
        protocol,
        call,
        instructions: Cell::new(0),
    };
    let _loan = Loan(RUN.replace(ptr::from_ref(&run).cast()));
    // SAFETY: the idle stack has room for three values, and only the protected call can raise.
    lua.exec_raw_lua(|lua| unsafe {
        let state = lua.state();
        for function in [on_error, start, script] {
            ffi::lua_rawgeti_(state, ffi::LUA_REGISTRYINDEX, function.id());
        }
        let status = ffi::lua_pcall(state, 1, 1, -3);
        let result = lua.pop_value();
        ffi::lua_pop(state, 1);
        (status == ffi::LUA_OK, result)
    })
}

/// Sets KEYS and ARGV, and calls its one argument.
unsafe extern "C-unwind" fn start(state: *mut lua_State) -> c_int {
    // SAFETY: Luau calls this inside `enter`'s protected call, with the script as its argument.
    // `push_array` makes its own room, and `set_global` pops what that pushed.
    with_run(|run| unsafe {
        (*ffi::lua_callbacks(state)).debugstep = None;
        for (name, items) in [(c"KEYS", run.keys), (c"ARGV", run.args)] {
            push_array(state, items.iter(), |item| {
                push_bytes(state, run.meter, item)
            });
            set_global(state, name);
        }
        ffi::lua_call(state, 0, 1);
    });
    1
}

/// Sets the meter's hooks and wraps the library functions in [`WRAPPED`].
/// Gives `start`, `redis.call` and `redis.pcall`.
pub(super) fn install(lua: &Lua) -> mlua::Result<(RegistryKey, Function, Function)> {
    // SAFETY: `exec_raw` protects the call and leaves room for a few values. mlua sets neither hook
    // unless asked to.
    unsafe {
        lua.exec_raw((), |state| {
            ffi::lua_singlestep(state, 1);
            let hooks = ffi::lua_callbacks(state);
            (*hooks).interrupt = Some(on_interrupt);
            (*hooks).onallocate = Some(on_allocate);
            for (library, name, first_number, stand_in) in WRAPPED {
                ffi::lua_getglobal(state, library.as_ptr());
                ffi::lua_getfield(state, -1, name.as_ptr());
                ffi::lua_pushnumber(state, first_number.into());
                ffi::lua_pushcclosured(state, stand_in, name.as_ptr(), 2);
                ffi::lua_setfield(state, -2, name.as_ptr());
                ffi::lua_pop(state, 1);
            }
            ffi::lua_pushcfunction(state, start);
            ffi::lua_pushcfunction(state, redis_call::<true>);
            ffi::lua_pushcfunction(state, redis_call::<false>);
        })
    }
}

/// Luau calls this at each call, return, loop turn and step of a pattern match.
unsafe extern "C-unwind" fn on_interrupt(state: *mut lua_State, collector_phase: c_int) {
    // The collector calls it too, where it is not safe to raise or to collect.
    if collector_phase >= 0 {
        return;
    }
    // SAFETY: outside the collector, an interrupt may raise and may collect.
    with_run(|run| unsafe {
        step(state, run.meter);
        if run.meter.take_due_collection() {
            ffi::lua_gc(state, ffi::LUA_GCCOLLECT, 0);
        }
    });
}

/// It must not collect: Luau narrows the frame for this hook, and the collector shrinks stacks.
unsafe extern "C-unwind" fn on_instruction(state: *mut lua_State, _: *mut ffi::lua_Debug) {
    with_run(|run| {
        run.instructions
            .update(|count| (count + 1) % INSTRUCTIONS_PER_STEP);
        if run.instructions.get() == 0 {
            // SAFETY: Luau calls this hook between instructions of a protected call, where it may raise.
            unsafe { step(state, run.meter) }
        }
    });
}

unsafe fn step(state: *mut lua_State, meter: &Meter) {
    if meter.step().is_err() {
        // The value does not matter: the meter knows the cause, and fails each later step too.
        // SAFETY: the caller's protected call catches the error, and room for its value is made first.
        unsafe {
            ffi::lua_rawcheckstack(state, 1);
            ffi::lua_pushnil(state);
            ffi::lua_error(state);
        }
    }
}

unsafe fn note_value(state: *mut lua_State, meter: &Meter, bytes: usize) {
    meter.note_value(bytes);
    if bytes >= LARGE_VALUE_BYTES {
        // SAFETY: the callbacks live as long as the state, and only this thread touches them.
        unsafe { (*ffi::lua_callbacks(state)).debugstep = Some(on_instruction) }
    }
}

unsafe extern "C-unwind" fn on_allocate(
    state: *mut lua_State,
    _block: *mut c_void,
    _old_size: usize,
    size: usize,
    _category: u8,
    _type: c_int,
    _tag: c_int,
) {
    with_run(|run| {
        run.meter.note_allocation(size);
        // SAFETY: the state is live. This neither allocates nor raises, as an allocator must not.
        unsafe { note_value(state, run.meter, size) }
    });
}

/// Stands in for the library function in its first upvalue, in the same frame so that errors read
/// alike. Luau would turn a number beyond 32 bits into -2^31, so it gets the nearest that fits.
unsafe extern "C-unwind" fn saturating(state: *mut lua_State) -> c_int {
    // SAFETY: `install` gave this closure both upvalues, and each index is one of its arguments.
    // A C function has room for the one value pushed. The library functions use no upvalues.
    unsafe {
        let first = ffi::lua_tonumber(state, ffi::lua_upvalueindex(2)) as c_int;
        for index in first..=ffi::lua_gettop(state) {
            let number = ffi::lua_tonumber(state, index);
            if number.abs() > f64::from(LARGEST_POSITION) {
                ffi::lua_pushnumber(state, f64::from(LARGEST_POSITION).copysign(number));
                ffi::lua_replace(state, index);
            }
        }
        let function = ffi::lua_tocfunction(state, ffi::lua_upvalueindex(1));
        function.expect("the libraries are written in C")(state)
    }
}

/// As [`saturating`], for a search.
unsafe extern "C-unwind" fn bounded_search(state: *mut lua_State) -> c_int {
    // SAFETY: a missing argument has length 0, the message has no `%`, and `install` gave this
    // closure the upvalues that `saturating` reads.
    unsafe {
        let steps = ffi::lua_objlen(state, 1).saturating_mul(ffi::lua_objlen(state, 2));
        if steps > SEARCH_STEPS {
            let message = c"search too large: text length times pattern length exceeds 2^28";
            ffi::luaL_error(state, message.as_ptr());
        }
        with_run(|run| run.meter.note_value(steps));
        saturating(state)
    }
}

/// `find` and `match`. To Lua 5.1 a start beyond the end is the end.
unsafe extern "C-unwind" fn search_from(state: *mut lua_State) -> c_int {
    // SAFETY: as for `bounded_search`. A missing start reads as 0, so only one that is there is
    // replaced.
    unsafe {
        let end = ffi::lua_objlen(state, 1) as f64 + 1.0;
        if ffi::lua_type(state, 1) == ffi::LUA_TSTRING && ffi::lua_tonumber(state, 3) > end {
            ffi::lua_pushnumber(state, end);
            ffi::lua_replace(state, 3);
        }
        bounded_search(state)
    }
}

/// `gsub`, with a replacement as Lua 5.1 reads it.
unsafe extern "C-unwind" fn substitute(state: *mut lua_State) -> c_int {
    // SAFETY: as for `bounded_search`. The replacement stays on the stack while it is read.
    unsafe {
        if ffi::lua_type(state, 3) == ffi::LUA_TSTRING
            && let Some(strict) = read_word(state, 3).and_then(dialect::replacement)
        {
            ffi::lua_pushlstring_(state, strict.as_ptr().cast(), strict.len());
            ffi::lua_replace(state, 3);
        }
        bounded_search(state)
    }
}

unsafe extern "C-unwind" fn redis_call<const RAISES: bool>(state: *mut lua_State) -> c_int {
    // SAFETY: Luau calls this in a protected call, with room for two values. The words stay on this
    // frame's stack while they are used, and `call` runs no Lua.
    let results = with_run(|run| unsafe {
        let mut command = SmallVec::new();
        let reply = match read_command(state, &mut command) {
            Ok(()) => run.call.borrow_mut()(&command),
            Err(refusal) => refusal,
        };
        run.meter.note_command();
        push_reply(state, run, &reply);
        if RAISES && matches!(reply, Reply::Error(_)) {
            ffi::lua_error(state);
        }
        1
    });
    results.expect("scripts run only inside `enter`")
}

/// The words borrow from the Lua stack, and are valid until the calling C function returns.
unsafe fn read_command(
    state: *mut lua_State,
    command: &mut SmallVec<[&[u8]; 8]>,
) -> Result<(), Reply> {
    let too_long = |what, limit| Reply::error(format!("ERR {what} is longer than {limit} bytes"));
    let mut total = 0;
    // SAFETY: the state is live, and this only reads the height of its stack.
    for index in 1..=unsafe { ffi::lua_gettop(state) } {
        // SAFETY: the index is an argument's, and nothing pops those before the C function returns.
        let word = unsafe { read_word(state, index) }.ok_or_else(|| {
            Reply::error("ERR Lua redis lib command arguments must be strings or integers")
        })?;
        total += word.len();
        if word.len() > ARGUMENT_BYTES {
            return Err(too_long("a command's argument", ARGUMENT_BYTES));
        }
        if total > REQUEST_BYTES {
            return Err(too_long("a command", REQUEST_BYTES));
        }
        command.push(word);
    }
    if command.is_empty() {
        let message = "ERR Please specify at least one argument for this redis lib call";
        return Err(Reply::error(message));
    }
    Ok(())
}

/// Reads a string, or turns a number into one in its place on the stack.
unsafe fn read_word<'a>(state: *mut lua_State, index: c_int) -> Option<&'a [u8]> {
    // SAFETY: the caller gives a valid index. It holds a string by the time that it is read, and
    // Luau neither moves nor frees a string that is on the stack.
    unsafe {
        match ffi::lua_type(state, index) {
            ffi::LUA_TSTRING => {}
            ffi::LUA_TNUMBER => {
                // Adding zero turns -0 into 0, as Redis does here.
                let text = format_double(ffi::lua_tonumber(state, index) + 0.0);
                ffi::lua_pushlstring_(state, text.as_ptr().cast(), text.len());
                ffi::lua_replace(state, index);
            }
            _ => return None,
        }
        let mut length = 0;
        let start = ffi::lua_tolstring(state, index, &mut length);
        Some(slice::from_raw_parts(start.cast(), length))
    }
}

/// In the form of the protocol that the script has chosen. Leaves one value.
unsafe fn push_reply(state: *mut lua_State, run: &Run, reply: &Reply) {
    let resp3 = run.protocol.get() == Protocol::Resp3;
    // SAFETY: this makes room for two tables, a key and a value. Each `push` leaves one value.
    unsafe {
        ffi::lua_rawcheckstack(state, 4);
        let bytes = |bytes: &[u8]| push_bytes(state, run.meter, bytes);
        let item = |item| push_reply(state, run, item);
        let field = |name: &CStr, push: &dyn Fn()| {
            push();
            ffi::lua_rawsetfield(state, -2, name.as_ptr());
        };
        let tagged = |tag: &CStr, push: &dyn Fn()| {
            ffi::lua_createtable(state, 0, 1);
            field(tag, push);
        };
        let verbatim = |format: &[u8], text: &[u8]| {
            tagged(c"verbatim_string", &|| {
                tagged(c"format", &|| bytes(format));
                field(c"string", &|| bytes(text));
            });
        };
        match reply {
            Reply::Status(text) => tagged(c"ok", &|| bytes(text.as_bytes())),
            Reply::Error(text) => tagged(c"err", &|| bytes(text.as_bytes())),
            Reply::Integer(number) => ffi::lua_pushnumber(state, *number as f64),
            Reply::Null | Reply::NullArray if resp3 => ffi::lua_pushnil(state),
            Reply::Boolean(flag) if resp3 => ffi::lua_pushboolean(state, (*flag).into()),
            Reply::Double(number) if resp3 => {
                tagged(c"double", &|| ffi::lua_pushnumber(state, *number))
            }
            Reply::BigNumber(text) if resp3 => tagged(c"big_number", &|| bytes(text.as_bytes())),
            Reply::Text(text) if resp3 => verbatim(b"txt", text.as_bytes()),
            Reply::Verbatim(format, text) if resp3 => verbatim(format, text),
            Reply::Set(members) if resp3 => tagged(c"set", &|| {
                push_map(
                    state,
                    members.iter().map(|it| (it, &Reply::Boolean(true))),
                    item,
                );
            }),
            Reply::Map(pairs) if resp3 => tagged(c"map", &|| {
                push_map(state, pairs.iter().map(|(a, b)| (a, b)), item);
            }),
            Reply::Pairs(pairs) if resp3 => push_array(state, pairs.iter(), |(a, b)| {
                push_array(state, [a, b].into_iter(), item);
            }),
            Reply::Null | Reply::NullArray => ffi::lua_pushboolean(state, 0),
            Reply::Boolean(flag) => ffi::lua_pushnumber(state, (*flag).into()),
            Reply::Double(number) => bytes(format_double(*number).as_bytes()),
            Reply::Bulk(text) | Reply::Verbatim(_, text) => bytes(text),
            Reply::Text(text) | Reply::BigNumber(text) => bytes(text.as_bytes()),
            Reply::Array(items)
            | Reply::Set(items)
            | Reply::Push(items)
            | Reply::Several(items) => push_array(state, items.iter(), item),
            Reply::Map(pairs) | Reply::Pairs(pairs) => {
                push_array(state, pairs.iter().flat_map(|(a, b)| [a, b]), item);
            }
        }
    }
}

unsafe fn push_map<T>(
    state: *mut lua_State,
    pairs: impl Iterator<Item = (T, T)>,
    push: impl Fn(T),
) {
    // SAFETY: the caller has room for the table. `push` makes its own, and leaves one value.
    unsafe {
        ffi::lua_createtable(state, 0, pairs.size_hint().0 as c_int);
        for (key, value) in pairs {
            push(key);
            push(value);
            ffi::lua_rawset(state, -3);
        }
    }
}

unsafe fn push_array<T>(state: *mut lua_State, items: impl Iterator<Item = T>, push: impl Fn(T)) {
    // SAFETY: there is room for the table and for the two values that `push` may need. It leaves one.
    unsafe {
        ffi::lua_rawcheckstack(state, 3);
        ffi::lua_createtable(state, items.size_hint().0 as c_int, 0);
        for (index, item) in (1..).zip(items) {
            push(item);
            ffi::lua_rawseti_(state, -2, index);
        }
    }
}

unsafe fn push_bytes(state: *mut lua_State, meter: &Meter, bytes: &[u8]) {
    // SAFETY: the caller has room for one value, and Luau copies the bytes.
    unsafe {
        // Luau allocates nothing for a string that it already holds, so `on_allocate` may miss it.
        note_value(state, meter, bytes.len());
        ffi::lua_pushlstring_(state, bytes.as_ptr().cast(), bytes.len());
    }
}

/// Pops a value into the globals, which scripts themselves cannot change.
unsafe fn set_global(state: *mut lua_State, name: &CStr) {
    // SAFETY: the caller has pushed a value. If setting it raises, the VM is out of memory, and is
    // dropped with its globals.
    unsafe {
        ffi::lua_setreadonly(state, ffi::LUA_GLOBALSINDEX, 0);
        ffi::lua_rawsetfield(state, ffi::LUA_GLOBALSINDEX, name.as_ptr());
        ffi::lua_setreadonly(state, ffi::LUA_GLOBALSINDEX, 1);
    }
}
