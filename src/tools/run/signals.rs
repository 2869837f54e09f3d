//! Receives signals by masking them. Handlers would undo what `nohup` set up for the command.

use std::{io, thread};

use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, killpg, raise, signal};
use nix::unistd::getpgrp;
use tokio::sync::mpsc;

/// Passed on to the command. Before it has started, they end `run`.
pub(super) const ENDING: [Signal; 7] =
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM];
const JOB_CONTROL: [Signal; 4] = [SIGCHLD, SIGTSTP, SIGCONT, SIGWINCH];

pub(super) struct Signals {
    received: mpsc::Receiver<Signal>,
    original_mask: SigSet,
    ignored: SigSet,
}

impl Signals {
    /// Threads inherit the mask, so this must come before any other is started.
    pub(super) fn catch() -> io::Result<Self> {
        let caught = SigSet::from_iter(ENDING.into_iter().chain(JOB_CONTROL));
        // `run` must go on renewing while the terminal belongs to the command.
        let masked = caught | SIGTTIN | SIGTTOU;
        let original_mask = masked.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let ignored = ENDING.into_iter().filter(|s| is_ignored(*s)).collect();
        // A parent that ignored SIGCHLD would have the kernel discard the command's status.
        // SAFETY: no handler is installed.
        unsafe { signal(SIGCHLD, SigHandler::SigDfl) }?;
        let (sender, received) = mpsc::channel(1);
        thread::Builder::new().spawn(move || {
            while caught.wait().is_ok_and(|s| sender.blocking_send(s).is_ok()) {}
        })?;
        Ok(Self {
            received,
            original_mask,
            ignored,
        })
    }

    pub(super) fn original_mask(&self) -> SigSet {
        self.original_mask
    }

    pub(super) async fn next(&mut self) -> Signal {
        let signal = self.received.recv().await;
        signal.expect("the signal thread outlives its receiver")
    }

    /// Acts as a process with no handlers would, up to a signal that would end one.
    pub(super) async fn ending(&mut self) -> Signal {
        loop {
            match self.next().await {
                SIGTSTP => suspend(),
                signal if self.is_ending(signal) => return signal,
                _ => {}
            }
        }
    }

    /// One that the parent ignored, as `nohup` does, ends nothing.
    pub(super) fn is_ending(&self, signal: Signal) -> bool {
        ENDING.contains(&signal) && !self.ignored.contains(signal)
    }
}

fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeroes is a valid `sigaction`, and with no new action the call only reads.
    unsafe {
        let mut action: nix::libc::sigaction = std::mem::zeroed();
        nix::libc::sigaction(signal as i32, std::ptr::null(), &mut action);
        action.sa_sigaction == nix::libc::SIG_IGN
    }
}

/// A shell's exit status for a process that this signal ended.
pub(super) fn status_for(signal: i32) -> u8 {
    128 + signal as u8
}

/// Stops until continued. With no shell to do that, the kernel skips the stop.
pub(super) fn suspend() {
    take_default_action(SIGTSTP);
}

/// Passes on a signal from the keyboard that only the command saw. `run` receives it too.
pub(super) fn send_to_own_group(signal: Signal) {
    let _ = killpg(getpgrp(), signal);
}

/// A shell ends a script on Ctrl-C only if it gets the signal and its child dies of it.
pub(super) fn interrupt_own_group() {
    send_to_own_group(SIGINT);
    take_default_action(SIGINT);
}

/// `raise` aims at this thread, so the thread that waits for signals cannot take it.
fn take_default_action(signal: Signal) {
    // None of these can fail for a valid signal.
    let set = SigSet::from(signal);
    let _ = set.thread_unblock();
    let _ = raise(signal);
    let _ = set.thread_block();
}
