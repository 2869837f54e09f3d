//! `run` under an interactive shell on a pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};
use std::thread;

use nix::pty::openpty;
use nix::sys::termios::{LocalFlags, tcgetattr};

use crate::rig::*;

const CTRL_C: &str = "\x03";
const CTRL_Z: &str = "\x1a";
/// Its words differ from its output, because the terminal echoes what is typed.
const GREETER: &str = "sh -c 'echo name$((1+1)); read name; echo hello-$name'";

struct Shell {
    process: Child,
    keyboard: File,
    screen: Arc<Mutex<String>>,
}

impl Shell {
    fn open(rig: &Rig) -> Self {
        let pty = openpty(None, None).unwrap();
        let side = || pty.slave.try_clone().unwrap();
        let process = Command::new("setsid")
            .args(["--ctty", "bash", "--norc", "--noediting", "-i"])
            .env_clear()
            .envs([
                ("PATH", "/usr/bin:/bin"),
                ("HISTFILE", ""),
                ("PS1", "ready>"),
            ])
            .env("L", env!("CARGO_BIN_EXE_leasehold"))
            .env("LEASEHOLD_URL", rig.server.url())
            .stdin(side())
            .stdout(side())
            .stderr(side())
            .spawn()
            .unwrap();
        let keyboard = File::from(pty.master);
        let screen = Arc::<Mutex<String>>::default();
        let (mut output, shown) = (keyboard.try_clone().unwrap(), screen.clone());
        thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(length @ 1..) = output.read(&mut bytes) {
                let text = String::from_utf8_lossy(&bytes[..length]);
                print!("{text}");
                shown.lock().unwrap().push_str(&text);
            }
        });
        let shell = Self {
            process,
            keyboard,
            screen,
        };
        shell.expect("ready>");
        shell
    }

    /// Waits for `text`, and forgets everything up to its end.
    fn expect(&self, text: &str) {
        wait_until(text, || {
            let mut screen = self.screen.lock().unwrap();
            let found = screen.find(text);
            found
                .map(|at| drop(screen.drain(..at + text.len())))
                .is_some()
        });
    }

    fn press(&self, keys: &str, expected: &str) {
        (&self.keyboard).write_all(keys.as_bytes()).unwrap();
        self.expect(expected);
    }

    fn enter(&self, line: &str, expected: &str) {
        self.press(&format!("{line}\n"), expected);
    }

    fn expect_status(&self, status: u8) {
        self.expect("ready>");
        self.enter("echo status=$?.", &format!("status={status}."));
        self.expect("ready>");
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[test]
fn the_command_has_the_terminal_and_a_script_gets_it_back() {
    let rig = Rig::new();
    let shell = Shell::open(&rig);
    let script = "$L run job -- no-such-program; $L run job -- \"$@\"; read x; echo then-$x";
    shell.enter(&format!("sh -c '{script}' sh {GREETER}"), "name2");
    shell.enter("one", "hello-one");
    shell.enter("two", "then-two");
    shell.expect_status(0);
}

#[test]
fn a_command_in_a_pipeline_gets_the_terminal_when_it_reads() {
    let rig = Rig::new();
    let shell = Shell::open(&rig);
    shell.enter(&format!("$L run job -- {GREETER} | cat"), "name2");
    shell.enter("one", "hello-one");
    shell.expect_status(0);
}

#[test]
fn a_pager_keeps_the_terminal() {
    let rig = Rig::new();
    let shell = Shell::open(&rig);
    let pager = "(read first; echo page$((1+1)); read key </dev/tty; echo key-$key)";
    shell.enter(&format!("$L run job -- yes | {pager}"), "page2");
    shell.enter("q", "key-q");
    shell.expect_status(0);
}

#[test]
fn ctrl_c_ends_the_command_and_a_loop_around_it() {
    let rig = Rig::new();
    let shell = Shell::open(&rig);
    let script = "for n in 1 2; do $L run job -- \"$@\"; done";
    shell.enter(&format!("bash -c '{script}' bash {GREETER}"), "name2");
    shell.press(CTRL_C, "");
    shell.expect_status(130);
    assert_eq!(rig.holders(), 0);
}

#[test]
fn ctrl_z_and_fg_carry_on() {
    for pipe in ["", "| cat"] {
        let rig = Rig::new();
        let shell = Shell::open(&rig);
        shell.enter(&format!("$L run job --ttl 1h -- {GREETER} {pipe}"), "name2");
        for _ in 0..2 {
            shell.press(CTRL_Z, "Stopped");
            shell.enter("fg", "run job");
            wait_until("the command to go on", || rig.command_state() == 'S');
        }
        shell.enter("one", "hello-one");
        shell.expect_status(0);
    }
}

#[test]
fn a_command_suspended_past_its_lease_never_wakes() {
    let rig = Rig::new();
    let shell = Shell::open(&rig);
    shell.enter(&format!("$L run job --ttl 3s -- {GREETER}"), "name2");
    shell.press(CTRL_Z, "Stopped");
    rig.await_turn();
    shell.enter("fg", "lost the lease");
    shell.expect_status(76);
}

#[test]
fn a_background_command_that_reads_waits_for_fg() {
    let rig = Rig::new();
    let shell = Shell::open(&rig);
    let line = format!("set -b; $L run job --ttl 1h -- {GREETER} &");
    shell.enter(&line, "Stopped");
    shell.enter("fg", "run job");
    shell.enter("one", "hello-one");
    shell.expect_status(0);
}

#[test]
fn ctrl_z_with_no_shell_to_return_to_is_passed_over() {
    let rig = Rig::new();
    let shell = Shell::open(&rig);
    shell.enter(&format!("exec $L run job -- {GREETER}"), "name2");
    shell.press(CTRL_Z, "suspended");
    shell.enter("one", "hello-one");
}

#[test]
fn a_killed_command_leaves_the_terminal_usable() {
    let rig = Rig::new();
    let shell = Shell::open(&rig);
    shell.enter("$L run job -- sh -c 'stty -echo; kill -9 $$'", "");
    shell.expect_status(137);
    let modes = tcgetattr(&shell.keyboard).unwrap();
    assert!(modes.local_flags.contains(LocalFlags::ECHO));
}

#[test]
fn a_wait_says_whom_it_is_for_and_a_skipped_run_says_so() {
    let rig = Rig::new();
    let shell = Shell::open(&rig);
    rig.occupy();
    let line = "$L run job --once-per 3650d -- sh -c 'exit 7'";
    shell.enter(line, "leasehold: waiting for job: held by test");
    wait_until("the waiter", || rig.waiters() == 1);
    rig.vacate();
    shell.expect_status(7);
    shell.enter(line, "job has had its run in this period");
    shell.expect_status(0);
}
