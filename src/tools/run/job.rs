//! The command's process group: starting it, signalling it, and following it as a shell would.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};

use leasehold_client::raw::Moment;
use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SigSet, kill, killpg};
use nix::unistd::{Pid, getpgrp, getpid, tcsetpgrp};

use super::guard::{Enlistment, Guard, Order};
use super::lease::Grant;
use super::signals;
use super::terminal::Terminal;
use super::warnings::Warnings;

pub(super) struct Job {
    /// Also the id of the command's own process.
    group: Pid,
    guard: Guard,
    warnings: Warnings,
    terminal: Option<Terminal>,
    status: Option<ExitStatus>,
    stopped_by: Option<Signal>,
    is_gone: bool,
    /// The signals that reached the command through `run`, not straight from the keyboard.
    forwarded: SigSet,
}

pub(super) struct Ending {
    /// As a shell would report it. `None` if the command could not be killed.
    pub(super) status: Option<u8>,
    pub(super) left_survivors: bool,
    /// Ctrl-C ended the command while it had the terminal.
    pub(super) by_keyboard: bool,
}

impl Job {
    pub(super) fn start(
        words: &[OsString],
        grant: &Grant,
        (guard, enlistment): (Guard, Enlistment),
        mask: SigSet,
        warnings: Warnings,
    ) -> io::Result<Self> {
        // Orphans become our children, so none lingers in the group as a zombie.
        #[cfg(target_os = "linux")]
        nix::sys::prctl::set_child_subreaper(true)?;
        let mut terminal = Terminal::open();
        let device = terminal.as_mut().and_then(Terminal::offer);
        let device = device.map(File::try_clone).transpose()?;
        let at = grant.schedule.kill;
        let prepare = move || {
            // The child enlists itself, so there is no instant at which it runs unguarded.
            let group = getpid();
            enlistment.enlist(group, at)?;
            if at.has_passed() {
                return Err(Errno::ETIMEDOUT.into());
            }
            // In case `run` and the guard close their ends of the lifeline at one instant.
            #[cfg(target_os = "linux")]
            nix::sys::prctl::set_pdeathsig(SIGKILL)?;
            if let Some(device) = &device {
                tcsetpgrp(device, group)?;
            }
            Ok(mask.thread_set_mask()?)
        };

        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).process_group(0);
        command.env("LEASEHOLD_TOKEN", grant.token.to_string());
        // SAFETY: `prepare` makes only async-signal-safe calls.
        let child = unsafe { command.pre_exec(prepare) }.spawn();
        let child = child.inspect_err(|_| {
            guard.send(Order::StandDown);
            terminal.as_ref().map(Terminal::reclaim);
        })?;
        Ok(Self {
            group: Pid::from_raw(child.id() as i32),
            guard,
            warnings,
            terminal,
            status: None,
            stopped_by: None,
            is_gone: false,
            forwarded: SigSet::empty(),
        })
    }

    pub(super) fn allow_until(&self, at: Moment) {
        let group = self.group;
        self.guard.send(Order::Kill { group, at });
    }

    pub(super) fn signal(&self, signal: Signal) {
        // Once the group is gone, its id may be somebody else's.
        if !self.is_gone {
            let _ = killpg(self.group, signal);
        }
    }

    pub(super) fn terminate(&self) {
        self.signal(SIGTERM);
        // A stopped process could not act on it.
        self.signal(SIGCONT);
    }

    /// Acts on a signal that `run` received.
    pub(super) fn handle(&mut self, signal: Signal) {
        match signal {
            SIGCHLD => {
                let before = self.stopped_by;
                self.reap();
                if self.stopped_by != before {
                    self.follow_stop();
                }
            }
            SIGCONT => self.resume(),
            _ => {
                self.forwarded.add(signal);
                self.signal(signal);
                if signal == SIGTSTP {
                    self.follow_stop();
                }
            }
        }
    }

    pub(super) fn has_exited(&self) -> bool {
        self.status.is_some()
    }

    /// Whoever pressed Ctrl-C is waiting, and a script's background jobs ignore that key.
    pub(super) fn was_interrupted(&self) -> bool {
        self.status.and_then(|status| status.signal()) == Some(SIGINT as i32)
    }

    pub(super) fn warn(&self, message: &str) {
        self.warnings.give(message);
    }

    pub(super) fn is_unguarded(&self) -> bool {
        self.guard.has_died()
    }

    /// Whether every process of the group has ended.
    pub(super) fn is_gone(&mut self) -> bool {
        self.reap();
        if !self.is_gone && self.has_exited() && killpg(self.group, None) == Err(Errno::ESRCH) {
            self.is_gone = true;
            self.guard.send(Order::StandDown);
        }
        self.is_gone
    }

    pub(super) fn finish(self) -> Ending {
        let signal = self.status.and_then(|status| status.signal());
        let code = self.status.and_then(|status| status.code());
        let interrupted = self.was_interrupted() && !self.forwarded.contains(SIGINT);
        let terminal = self.terminal.filter(Terminal::reclaim);
        if let (Some(terminal), Some(_)) = (&terminal, signal) {
            terminal.restore_modes();
        }
        Ending {
            status: signal.map(signals::status_for).or(code.map(|c| c as u8)),
            left_survivors: !self.is_gone,
            by_keyboard: interrupted && terminal.is_some(),
        }
    }

    /// Collects every child that has ended, and notes what became of the command.
    fn reap(&mut self) {
        const ANY_CHANGE: i32 = libc::WNOHANG | libc::WUNTRACED | libc::WCONTINUED;
        let mut raw = 0;
        // nix's wrapper would lose the status of a child that a real-time signal ended.
        // SAFETY: `raw` is valid for the call.
        while let child @ 1.. = unsafe { libc::waitpid(-1, &mut raw, ANY_CHANGE) } {
            let status = ExitStatus::from_raw(raw);
            if child == self.guard.pid.as_raw() && status.stopped_signal().is_some() {
                self.guard.resume();
            } else if child == self.group.as_raw() {
                self.stopped_by = status.stopped_signal().and_then(|n| n.try_into().ok());
                if self.stopped_by.is_none() && !status.continued() {
                    self.status = Some(status);
                }
            }
        }
    }

    /// The shell sees only `run`, so for Ctrl-Z to give the prompt back, `run` must stop too.
    /// Any other stop, a debugger's perhaps, is undone without us, and the lease is kept meanwhile.
    fn follow_stop(&mut self) {
        let Some(cause) = self.stopped_by else { return };
        let needs_terminal = matches!(cause, SIGTTIN | SIGTTOU);
        if self.forwarded.contains(SIGTSTP) {
            let warning =
                "suspended: the command will be killed unless it is resumed within its lease";
            self.warnings.give(warning);
            self.warnings.flush();
            signals::suspend();
            if !needs_terminal {
                // The stop may have been skipped. Resume by way of the loop that reads the clock.
                let _ = kill(getpid(), SIGCONT);
            }
        } else if let Some(terminal) = &mut self.terminal {
            let has_terminal = terminal.is_with(self.group);
            if needs_terminal {
                terminal.note_demand();
            }
            if needs_terminal && (has_terminal || terminal.is_with(getpgrp())) {
                self.resume();
            } else if needs_terminal || has_terminal {
                signals::send_to_own_group(SIGTSTP);
            }
        }
    }

    fn resume(&mut self) {
        if let Some(device) = self.terminal.as_mut().and_then(Terminal::offer) {
            let _ = tcsetpgrp(device, self.group);
        }
        self.forwarded.remove(SIGTSTP);
        self.stopped_by = None;
        self.signal(SIGCONT);
    }
}
