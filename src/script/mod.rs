//! Lua scripts: a cache of compiled scripts, and a Luau sandbox that answers as Redis's Lua does.

mod arguments;
mod cache;
mod compile;
mod convert;
mod dialect;
mod json;
mod library;
mod meter;
mod msgpack;
mod native;
mod random;
mod raw;
mod sha;
mod structs;
#[cfg(test)]
mod tests;
mod vm;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use crate::clock::Clock;
use crate::resp::Reply;
use cache::Cache;
pub(crate) use compile::{Script, Shebang};
pub(crate) use meter::Budget;
use meter::Meter;
use native::Replies;
pub(crate) use sha::Sha;
use vm::Vm;

#[cfg(panic = "abort")]
compile_error!("Luau's errors unwind through Rust frames: a script's error would abort the server");

/// `redis.call`: takes a command's name and arguments, and gives `Reply::Error` on failure.
type Call<'a> = dyn FnMut(&[&[u8]]) -> Reply + 'a;

pub(crate) struct Scripts {
    cache: RefCell<Cache>,
    meter: Rc<Meter>,
    /// Made when first needed, and again after a run that left much memory in it.
    vm: RefCell<Option<Vm>>,
}

impl Scripts {
    pub(crate) fn new(timeout: Duration, memory_limit: usize, clock: Arc<dyn Clock>) -> Self {
        Self {
            cache: RefCell::new(Cache::new()),
            meter: Rc::new(Meter::new(timeout, memory_limit, clock)),
            vm: RefCell::new(None),
        }
    }

    /// Takes the script from the cache, or compiles and caches it.
    pub(crate) fn compile(&self, body: &[u8]) -> Result<Script, Reply> {
        compile::check_size(body)?;
        let sha = self.sha_of(body);
        if let Some(script) = self.cached(sha) {
            return Ok(script);
        }
        let script = Script::compile(sha, body)?;
        self.cache.borrow_mut().insert(script.clone());
        Ok(script)
    }

    pub(crate) fn sha_of(&self, body: &[u8]) -> Sha {
        self.cache.borrow_mut().sha_of(body)
    }

    pub(crate) fn cached(&self, sha: Sha) -> Option<Script> {
        self.cache.borrow_mut().get(sha)
    }

    /// How many scripts are compiled, and the bytes of their code.
    pub(crate) fn cache_size(&self) -> (usize, usize) {
        self.cache.borrow().size()
    }

    /// What the VM keeps between runs.
    pub(crate) fn heap_bytes(&self) -> usize {
        self.vm.borrow().as_ref().map_or(0, Vm::heap_bytes)
    }

    pub(crate) fn flush(&self) {
        self.cache.replace(Cache::new());
        self.vm.take();
    }

    /// Counts what a command did besides being called, in keys or members. A script with a slow
    /// command is then held to its time limit from that command on.
    pub(crate) fn note_work(&self, items: usize) {
        self.meter.note_items(items);
    }

    /// `call` must not run another script.
    pub(crate) fn run(
        &self,
        script: &Script,
        keys: &[&[u8]],
        args: &[&[u8]],
        budget: &mut Budget,
        call: &mut dyn FnMut(&[&[u8]]) -> Reply,
    ) -> Reply {
        if let Err(refusal) = self.meter.admit(budget) {
            return refusal;
        }
        self.meter.start(budget);
        let mut replies = Replies::default();
        let native = script.native();
        let reply = native.and_then(|native| native.run([keys, args], &replies, &self.meter, call));
        let reply =
            reply.unwrap_or_else(|| self.interpret(script, keys, args, &mut replies.then(call)));
        self.meter.finish(budget);
        reply
    }

    fn interpret(&self, script: &Script, keys: &[&[u8]], args: &[&[u8]], call: &mut Call) -> Reply {
        let mut vm = self.vm.take().unwrap_or_else(|| Vm::new(&self.meter));
        let reply = vm.run(script, keys, args, call);
        if vm.is_reusable() {
            self.vm.replace(Some(vm));
        }
        reply
    }
}
