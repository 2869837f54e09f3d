//! From a script's text to its bytecode.

use std::rc::Rc;
use std::thread;

use mlua::chunk::Compiler;

use super::Sha;
use super::convert::one_line;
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
}

impl Script {
    pub(super) fn compile(sha: Sha, body: &[u8]) -> Result<Self, Reply> {
        let source = without_shebang(body)?;
        Ok(Self(Rc::new(Compiled {
            sha,
            bytecode: bytecode_with_zeros(source)?,
            native: Native::recognise(source),
        })))
    }

    pub(crate) fn sha(&self) -> Sha {
        self.0.sha
    }

    pub(super) fn bytecode(&self) -> &[u8] {
        &self.0.bytecode
    }

    pub(super) fn native(&self) -> Option<&Native> {
        self.0.native.as_ref()
    }
}

pub(super) fn check_size(body: &[u8]) -> Result<(), Reply> {
    if body.len() > SCRIPT_BYTES {
        return Err(Reply::error(format!(
            "ERR script is longer than {SCRIPT_BYTES} bytes: pass data in ARGV"
        )));
    }
    Ok(())
}

/// Luau takes a zero byte for the end of the script, so each is spelled as an escape. Two spellings
/// compile alike only if all of them are in comments or quoted strings, where an escape is right.
fn bytecode_with_zeros(mut source: &[u8]) -> Result<Vec<u8>, Reply> {
    // A client may send a C string with its terminator.
    while let [rest @ .., 0] = source {
        source = rest;
    }
    if !source.contains(&0) {
        return bytecode_of(source);
    }
    let pieces: Vec<&[u8]> = source.split(|byte| *byte == 0).collect();
    let spelled = |zero: &[u8]| bytecode_of(&pieces.join(zero));
    match (spelled(br"\000"), spelled(br"\x00")) {
        (Ok(decimal), Ok(hexadecimal)) if decimal == hexadecimal => Ok(decimal),
        // The script's own mistake, which is there without the zeros too.
        (Err(_), _) if let Err(error) = spelled(b" ") => Err(error),
        _ => Err(Reply::error(
            "ERR Error compiling script (new function): a zero byte may stand only in a comment, \
             or unescaped in a quoted string",
        )),
    }
}

fn bytecode_of(source: &[u8]) -> Result<Vec<u8>, Reply> {
    // Luau obeys comments such as `--!optimize 2` only ahead of the first statement.
    let source = [b"do end ", source].concat();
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

/// Checks and drops a `#!lua` line. Its newline stays, so that line numbers hold.
fn without_shebang(body: &[u8]) -> Result<&[u8], Reply> {
    if !body.starts_with(b"#!") {
        return Ok(body);
    }
    let refuse = |why: &str, what| Err(Reply::error(format!("ERR {why}: {}", quotable(what))));
    let end = memchr::memchr(b'\n', body).ok_or(Reply::error("ERR Invalid script shebang"))?;
    let (shebang, source) = body.split_at(end);
    let mut words = shebang.split(u8::is_ascii_whitespace);
    if let Some(engine) = words.next().filter(|engine| engine != b"#!lua") {
        return refuse("Unexpected engine in script shebang", engine);
    }
    for option in words.filter(|word| !word.is_empty()) {
        let Some(flags) = option.strip_prefix(b"flags=") else {
            return refuse("Unknown lua shebang option", option);
        };
        for flag in flags.split(|&byte| byte == b',') {
            match flag {
                // These change nothing outside Redis Cluster.
                b"" | b"no-cluster" | b"allow-cross-slot-keys" => {}
                b"no-writes" | b"allow-oom" | b"allow-stale" => {
                    return refuse("Unsupported flag in script shebang", flag);
                }
                _ => return refuse("Unexpected flag in script shebang", flag),
            }
        }
    }
    Ok(source)
}
