//! From a script's text to its bytecode.

use std::rc::Rc;
use std::thread;

use mlua::chunk::Compiler;

use super::Sha;
use super::convert::one_line;
use super::dialect::{self, StrayZero};
use super::native::Native;
use crate::resp::{Reply, quotable};

/// Compiling cannot be interrupted, so only size bounds its time.
pub(super) const SCRIPT_BYTES: usize = 128 << 10;
/// Luau's compiler recurses up to 1,000 levels, which can be more than the caller's stack holds.
const COMPILER_STACK_BYTES: usize = 32 << 20;

/// A compiled script. It belongs to no VM, and stays usable after it has left the cache.
#[derive(Clone, Debug)]
pub(crate) struct Script(Rc<Compiled>);

#[derive(Debug)]
struct Compiled {
    sha: Sha,
    bytecode: Vec<u8>,
    native: Option<Native>,
    shebang: Shebang,
    may_take_a_lock: bool,
}

/// What the flags of a `#!lua` line ask for.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Shebang {
    pub no_writes: bool,
    pub allow_oom: bool,
}

impl Script {
    pub(super) fn compile(sha: Sha, body: &[u8]) -> Result<Self, Reply> {
        let (shebang, source) = split_shebang(body)?;
        Ok(Self(Rc::new(Compiled {
            sha,
            bytecode: bytecode_of(source)?,
            native: Native::recognise(source),
            shebang,
            may_take_a_lock: quotes_a_taking_command(source),
        })))
    }

    pub(crate) fn sha(&self) -> Sha {
        self.0.sha
    }

    pub(crate) fn shebang(&self) -> Shebang {
        self.0.shebang
    }

    /// Scripts that only release, extend or look name no command that makes a holder.
    pub(crate) fn may_take_a_lock(&self) -> bool {
        self.0.may_take_a_lock
    }

    pub(super) fn bytecode(&self) -> &[u8] {
        &self.0.bytecode
    }

    /// What keeping it costs.
    pub(super) fn bytes(&self) -> usize {
        self.bytecode().len() + self.native().map_or(0, |native| native.bytes)
    }

    pub(super) fn native(&self) -> Option<&Native> {
        self.0.native.as_ref()
    }
}

fn quotes_a_taking_command(source: &[u8]) -> bool {
    const TAKING: &str = "set setnx setex psetex mset msetnx hset hsetnx hmset hincrby sadd zadd";
    let is_taking = |word: &[u8]| {
        let mut names = TAKING.split(' ');
        names.any(|name| word.eq_ignore_ascii_case(name.as_bytes()))
    };
    source.split(|byte| b"'\"".contains(byte)).any(is_taking)
}

pub(super) fn check_size(body: &[u8]) -> Result<(), Reply> {
    if body.len() > SCRIPT_BYTES {
        return Err(Reply::error(format!(
            "ERR script is longer than {SCRIPT_BYTES} bytes: pass data in ARGV"
        )));
    }
    Ok(())
}

fn bytecode_of(source: &[u8]) -> Result<Vec<u8>, Reply> {
    let source = dialect::to_luau(source).map_err(|StrayZero| {
        Reply::error(
            "ERR Error compiling script (new function): a zero byte may stand only in a comment \
             or a string",
        )
    })?;
    // Folding constants can turn a small script into gigabytes, and a lock script gains nothing.
    let compiler = Compiler::new().set_optimization_level(0);
    let compile = move || {
        compiler.compile(source).map_err(|error| match error {
            mlua::Error::SyntaxError { message, .. } => message,
            other => other.to_string(),
        })
    };
    let worker = thread::Builder::new().stack_size(COMPILER_STACK_BYTES);
    let worker = worker
        .spawn(compile)
        .map_err(|error| Reply::error(format!("ERR cannot start the script compiler: {error}")))?;
    let compiled = worker.join().expect("the compiler does not panic");
    compiled.map_err(|cause| {
        let cause = one_line(cause.as_bytes());
        Reply::error(format!(
            "ERR Error compiling script (new function): user_script:{cause}"
        ))
    })
}

/// Reads and drops a `#!lua` line. Its newline stays, so that line numbers hold.
fn split_shebang(body: &[u8]) -> Result<(Shebang, &[u8]), Reply> {
    let mut shebang = Shebang::default();
    if !body.starts_with(b"#!") {
        return Ok((shebang, body));
    }
    let refuse = |why: &str, what| Err(Reply::error(format!("ERR {why}: {}", quotable(what))));
    let end = memchr::memchr(b'\n', body).ok_or(Reply::error("ERR Invalid script shebang"))?;
    let (line, source) = body.split_at(end);
    let mut words = line.split(u8::is_ascii_whitespace);
    if let Some(engine) = words.next().filter(|engine| engine != b"#!lua") {
        return refuse("Unexpected engine in script shebang", engine);
    }
    for option in words.filter(|word| !word.is_empty()) {
        let Some(flags) = option.strip_prefix(b"flags=") else {
            return refuse("Unknown lua shebang option", option);
        };
        for flag in flags.split(|&byte| byte == b',') {
            match flag {
                b"no-writes" => shebang.no_writes = true,
                b"allow-oom" => shebang.allow_oom = true,
                // Every key is in one shard, and no stale copy ever serves.
                b"" | b"no-cluster" | b"allow-cross-slot-keys" | b"allow-stale" => {}
                _ => return refuse("Unexpected flag in script shebang", flag),
            }
        }
    }
    Ok((shebang, source))
}
