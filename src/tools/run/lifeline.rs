//! A pipe between `run` and its guard that carries nothing. When either of them dies, Linux itself
//! kills the command's group, so it does not matter whether the other is stopped or dies too.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsFd;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::Pid;

/// `run`'s end.
pub(super) struct Lifeline(PipeReader);

/// Copies of both ends. While they exist, neither end can close.
pub(super) struct Ends(PipeReader, PipeWriter);

impl Lifeline {
    pub(super) fn new() -> io::Result<(Self, Ends)> {
        let (reader, writer) = io::pipe()?;
        Ok((Self(reader.try_clone()?), Ends(reader, writer)))
    }

    /// Whether the guard has died.
    pub(super) fn is_cut(&self) -> bool {
        let mut end = [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)];
        poll(&mut end, PollTimeout::ZERO) == Ok(1)
    }
}

impl Ends {
    pub(super) fn guards_end(&self) -> &PipeWriter {
        &self.1
    }

    /// Has each end send SIGKILL to `group` when the other closes. Safe between fork and exec.
    #[cfg(target_os = "linux")]
    pub(super) fn tie_to(&self, group: Pid) -> io::Result<()> {
        use std::os::fd::AsRawFd;

        use nix::errno::Errno;
        use nix::libc::{F_SETFL, F_SETOWN, O_ASYNC, SIGKILL, c_int, fcntl};

        /// From fcntl.h. The libc crate lacks it.
        const F_SETSIG: c_int = 10;
        let settings = [
            (F_SETOWN, -group.as_raw()),
            (F_SETSIG, SIGKILL),
            (F_SETFL, O_ASYNC),
        ];
        for end in [self.0.as_raw_fd(), self.1.as_raw_fd()] {
            for (setting, value) in settings {
                // SAFETY: the descriptor is open, and each of these commands takes one integer.
                Errno::result(unsafe { fcntl(end, setting, value) })?;
            }
        }
        Ok(())
    }

    /// Other systems cannot choose the signal. There, each process acts on the other's death.
    #[cfg(not(target_os = "linux"))]
    pub(super) fn tie_to(&self, _: Pid) -> io::Result<()> {
        Ok(())
    }
}
