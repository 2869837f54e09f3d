//! A server, and `leasehold run` processes that all want its lock `job`.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::thread;

use nix::sys::signal::Signal::{SIGHUP, SIGINT, SIGQUIT, SIGTSTP, SIGTTIN, SIGTTOU};
use nix::sys::signal::{SigHandler, Signal, kill, signal};
use nix::unistd::Pid;
use redis::{FromRedisValue, Value};

use crate::support::{self, PATIENCE, Process as Server, leasehold, wait_for};

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// A shell and its child, which both outlast SIGTERM. It prints their ids, and exits after a line.
pub const STUBBORN: &str = "\
trap '' TERM; sleep 120 &
trap 'echo asked to stop' TERM; echo $$ $!
for signals in 1 2 3; do read line && exit; done";

pub struct Rig {
    pub server: Server,
}

impl Rig {
    pub fn new() -> Self {
        // Tests that were started in the background, or by nohup, would pass these on as ignored.
        for ignored in [SIGHUP, SIGINT, SIGQUIT, SIGTSTP, SIGTTIN, SIGTTOU] {
            // SAFETY: the default action runs no code of ours.
            unsafe { signal(ignored, SigHandler::SigDfl) }.unwrap();
        }
        let server = Server::start(&[]);
        Self { server }
    }

    pub fn call<T: FromRedisValue>(&self, line: &str) -> T {
        support::call(&mut self.server.connect(), line).unwrap()
    }

    /// A field of the lock's summary.
    pub fn number(&self, field: &str) -> Option<i64> {
        let info: std::collections::HashMap<String, Value> = self.call("LOCK.INFO job");
        redis::from_redis_value_ref(&info[field]).unwrap()
    }

    pub fn holders(&self) -> i64 {
        self.number("holder_count").unwrap()
    }

    pub fn waiters(&self) -> i64 {
        self.number("waiter_count").unwrap()
    }

    pub fn occupy(&self) {
        self.call::<i64>("LOCK.ACQUIRE job test 600000");
    }

    /// Returns the token, at the moment when the test itself is granted the lock.
    pub fn await_turn(&self) -> i64 {
        self.call("LOCK.ACQUIRE job test 600000 WAIT 30000")
    }

    pub fn vacate(&self) {
        assert!(self.call::<bool>("LOCK.RELEASE job test"));
    }

    pub fn break_lease(&self) {
        let token = self.number("token").unwrap();
        assert!(self.call::<bool>(&format!("LOCK.BREAK job {token}")));
    }

    /// The state of the exclusive holder's command, found by the process id in its owner.
    pub fn command_state(&self) -> char {
        let owner: String = self.call("GET job");
        state(command_of(owner.rsplit(':').nth(1).unwrap()))
    }

    /// Everything up to the command's words.
    pub fn command(&self, flags: &str) -> Command {
        let mut command = leasehold();
        command.env("LEASEHOLD_URL", self.server.url());
        command.args(["run", "job"]).args(flags.split_whitespace());
        command.arg("--");
        command
    }

    pub fn run(&self, flags: &str, script: &str) -> Process {
        Process::spawn(self.command(flags).args(["sh", "-c", script]))
    }

    /// Returns once the command runs. It ends when it is sent a line.
    pub fn hold(&self, flags: &str) -> Process {
        let run = self.run(flags, "echo; read line");
        run.line();
        run
    }
}

pub struct Process {
    child: Child,
    output: Receiver<String>,
    errors: Receiver<String>,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        command.process_group(0).stdin(Stdio::piped());
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        Self {
            output: lines(child.stdout.take().unwrap()),
            errors: lines(child.stderr.take().unwrap()),
            child,
        }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    pub fn command_pid(&self) -> Pid {
        command_of(&self.pid().to_string())
    }

    pub fn guard_pid(&self) -> Pid {
        wait_for("the guard", || {
            child_of(&self.pid().to_string(), "lease-guard")
        })
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    pub fn line(&self) -> String {
        self.output
            .recv_timeout(PATIENCE)
            .expect("a line of output")
    }

    pub fn error_line(&self) -> String {
        self.errors.recv_timeout(PATIENCE).expect("a warning")
    }

    /// The two living processes of `STUBBORN`.
    pub fn pids(&self) -> [Pid; 2] {
        let pids = Vec::from_iter(self.line().split(' ').map(parse_pid));
        assert!(pids.iter().copied().all(is_alive));
        pids.try_into().unwrap()
    }

    pub fn type_line(&mut self, line: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    /// The exit status, and the rest of standard error.
    pub fn finish(mut self) -> (i32, String) {
        let exit = wait_for("run to exit", || self.child.try_wait().unwrap());
        let errors = std::iter::from_fn(|| self.errors.recv_timeout(PATIENCE).ok());
        let errors = errors.map(|line| line + "\n").collect();
        (exit.code().unwrap(), errors)
    }

    pub fn status(self) -> i32 {
        let (status, errors) = self.finish();
        print!("{errors}");
        status
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn lines(stream: impl Read + Send + 'static) -> Receiver<String> {
    let (sender, receiver) = channel();
    let mut lines = BufReader::new(stream).lines().map_while(Result::ok);
    thread::spawn(move || lines.try_for_each(|line| sender.send(line)));
    receiver
}

fn parse_pid(text: &str) -> Pid {
    Pid::from_raw(text.parse().unwrap())
}

/// The letter that `ps` shows, or `X` for a process that is gone.
pub fn state(pid: Pid) -> char {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or(") X".into());
    stat.rsplit(") ").next().unwrap().chars().next().unwrap()
}

pub fn is_alive(pid: Pid) -> bool {
    !matches!(state(pid), 'X' | 'Z')
}

/// The child of this `run` that is a shell, and so not the guard.
fn command_of(run: &str) -> Pid {
    child_of(run, "sh").expect("a running command")
}

fn child_of(parent: &str, name: &str) -> Option<Pid> {
    let mut processes = fs::read_dir("/proc").unwrap().flatten();
    processes.find_map(|process| {
        let stat = fs::read_to_string(process.path().join("stat")).ok()?;
        let (pid, rest) = stat.split_once(&format!(" ({name}) "))?;
        (rest.split(' ').nth(1) == Some(parent)).then(|| parse_pid(pid))
    })
}
