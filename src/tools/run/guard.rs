//! A second process that kills the command's group when `run` cannot: because `run` was killed,
//! which closes their pipe, or is stopped, which lets the deadline pass.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::time::Duration;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::unistd::{ForkResult, Pid, fork, setpgid};

use super::schedule::Moment;

/// The guard's standing order. Each one sent replaces the last.
#[derive(Clone, Copy)]
pub(super) enum Order {
    Kill { group: Pid, at: Moment },
    StandDown,
}

/// Far below `PIPE_BUF`, so an order is written whole or not at all.
type Encoded = [[u8; 8]; 2];

impl Order {
    fn encode(self) -> Encoded {
        match self {
            Self::Kill { group, at } => [group.as_raw() as u64, at.0.as_micros() as u64],
            Self::StandDown => [0, 0],
        }
        .map(u64::to_ne_bytes)
    }

    fn decode(encoded: Encoded) -> Self {
        match encoded.map(u64::from_ne_bytes) {
            [0, _] => Self::StandDown,
            [group, at] => Self::Kill {
                group: Pid::from_raw(group as i32),
                at: Moment(Duration::from_micros(at)),
            },
        }
    }
}

pub(super) struct Guard(PipeWriter);

impl Guard {
    pub(super) fn start() -> io::Result<Self> {
        let (orders, writer) = io::pipe()?;
        // A guard that has stopped reading must not hold up `run`.
        fcntl(&writer, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        // SAFETY: the child makes only async-signal-safe calls, and never returns.
        match unsafe { fork() }? {
            ForkResult::Parent { child } => {
                // In a group of its own, it outlives a `kill -9` of the shell's whole job.
                setpgid(child, child)?;
                Ok(Self(writer))
            }
            ForkResult::Child => {
                drop(writer);
                let _ = SigSet::all().thread_block();
                #[cfg(target_os = "linux")]
                let _ = nix::sys::prctl::set_name(c"lease-guard");
                stand_guard(orders);
                // SAFETY: ends the process without running the parent's exit handlers.
                unsafe { nix::libc::_exit(0) }
            }
        }
    }

    /// Safe to call between fork and exec.
    pub(super) fn send(&self, order: Order) -> io::Result<()> {
        (&self.0).write_all(order.encode().as_flattened())
    }

    pub(super) fn try_clone(&self) -> io::Result<Self> {
        self.0.try_clone().map(Self)
    }
}

fn stand_guard(mut orders: PipeReader) {
    let mut order = Order::StandDown;
    loop {
        let nap = match order {
            Order::Kill { at, .. } => PollTimeout::from(at.nap().as_millis() as u16),
            Order::StandDown => PollTimeout::NONE,
        };
        if poll(&mut [PollFd::new(orders.as_fd(), PollFlags::POLLIN)], nap) == Ok(1) {
            let mut encoded = Encoded::default();
            if orders.read_exact(encoded.as_flattened_mut()).is_err() {
                break;
            }
            order = Order::decode(encoded);
        } else if matches!(order, Order::Kill { at, .. } if at.has_passed()) {
            break;
        }
    }
    if let Order::Kill { group, .. } = order {
        let _ = killpg(group, Signal::SIGKILL);
    }
}
