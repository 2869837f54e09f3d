//! The controlling terminal. The command has a process group of its own, so it must be lent.

use std::fs::File;
use std::io::{self, IsTerminal};

use nix::errno::Errno;
use nix::sys::signal::killpg;
use nix::sys::termios::{SetArg, Termios, tcgetattr, tcsetattr};
use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};

/// Its methods ignore errors: a terminal that has hung up needs nothing from us.
pub(super) struct Terminal {
    device: File,
    /// As they were before the terminal was first lent.
    modes: Option<Termios>,
    /// Otherwise a neighbour, such as a pager, keeps the terminal until the command reaches for it.
    command_wants_it: bool,
}

impl Terminal {
    pub(super) fn open() -> Option<Self> {
        Some(Self {
            device: File::open("/dev/tty").ok()?,
            modes: None,
            command_wants_it: io::stdin().is_terminal() && io::stdout().is_terminal(),
        })
    }

    pub(super) fn is_with(&self, group: Pid) -> bool {
        tcgetpgrp(&self.device) == Ok(group)
    }

    pub(super) fn note_demand(&mut self) {
        self.command_wants_it = true;
    }

    /// The device, if the command should have it and it is ours to lend.
    pub(super) fn offer(&mut self) -> Option<&File> {
        if !self.command_wants_it || !self.is_with(getpgrp()) {
            return None;
        }
        if self.modes.is_none() {
            self.modes = tcgetattr(&self.device).ok();
        }
        Some(&self.device)
    }

    /// Takes the terminal from a group that has ended, but never from a shell that took it since.
    /// Says whether it did.
    pub(super) fn reclaim(&self) -> bool {
        let is_gone = |group| killpg(group, None) == Err(Errno::ESRCH);
        self.modes.is_some()
            && tcgetpgrp(&self.device).is_ok_and(is_gone)
            && tcsetpgrp(&self.device, getpgrp()).is_ok()
    }

    /// For a command that was killed before it could turn the echo back on.
    pub(super) fn restore_modes(&self) {
        if let Some(modes) = &self.modes {
            let _ = tcsetattr(&self.device, SetArg::TCSANOW, modes);
        }
    }
}
