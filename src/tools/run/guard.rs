//! A second process that kills the command's group when `run` cannot: because `run` was killed,
//! which closes their pipe, or is stopped, which lets the deadline pass.
//!
//! It is this program again under another name, so that a kill by pattern does not hit both.

use std::ffi::CStr;
use std::io::{self, PipeWriter, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use leasehold_client::raw::Moment;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::unistd::{ForkResult, Pid, dup2_stdin, dup2_stdout, fork, read, setpgid};

use super::lifeline::{Ends, Lifeline};

/// The guard's whole command line.
const NAME: &CStr = c"lease-guard";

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

    fn write_to(self, mut pipe: &PipeWriter) -> io::Result<()> {
        pipe.write_all(self.encode().as_flattened())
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

pub(super) struct Guard {
    pub(super) pid: Pid,
    orders: PipeWriter,
    lifeline: Lifeline,
}

/// What the command's process needs to put itself under guard.
pub(super) struct Enlistment {
    orders: PipeWriter,
    lifeline: Ends,
}

impl Guard {
    pub(super) fn start() -> io::Result<(Self, Enlistment)> {
        let (its_orders, orders) = io::pipe()?;
        // A guard that has stopped reading must not hold up `run`.
        fcntl(&orders, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let (lifeline, ends) = Lifeline::new()?;
        // SAFETY: the child makes only async-signal-safe calls, and never returns.
        let ForkResult::Parent { child: pid } = (unsafe { fork() })? else {
            drop((orders, lifeline));
            become_guard(its_orders.as_fd(), ends);
        };
        // Both sides do this, so that it is done whichever runs first. It fails after the exec.
        let _ = setpgid(pid, pid);
        let enlistment = Enlistment {
            orders: orders.try_clone()?,
            lifeline: ends,
        };
        Ok((
            Self {
                pid,
                orders,
                lifeline,
            },
            enlistment,
        ))
    }

    /// A guard that has died takes no orders, which [`Self::has_died`] tells.
    pub(super) fn send(&self, order: Order) {
        let _ = order.write_to(&self.orders);
    }

    pub(super) fn has_died(&self) -> bool {
        self.lifeline.is_cut()
    }

    pub(super) fn resume(&self) {
        let _ = kill(self.pid, Signal::SIGCONT);
    }
}

impl Enlistment {
    /// Safe to call between fork and exec.
    pub(super) fn enlist(&self, group: Pid, at: Moment) -> io::Result<()> {
        self.lifeline.tie_to(group)?;
        Order::Kill { group, at }.write_to(&self.orders)
    }
}

/// Does not return if this process was started as a guard.
pub(crate) fn stand_guard_if_asked() {
    if std::env::args_os()
        .map(|word| word.as_bytes() == NAME.to_bytes())
        .eq([true])
    {
        stand_guard(io::stdin().as_fd());
    }
}

fn become_guard(orders: BorrowedFd, lifeline: Ends) -> ! {
    // In a group of its own, it outlives a `kill -9` of the shell's whole job.
    let _ = setpgid(Pid::from_raw(0), Pid::from_raw(0));
    let _ = SigSet::all().thread_block();
    // These two stay open across the exec. If they cannot, `run` finds the guard dead.
    if dup2_stdin(orders)
        .and(dup2_stdout(lifeline.guards_end()))
        .is_err()
    {
        exit();
    }
    drop(lifeline);
    #[cfg(target_os = "linux")]
    {
        let arguments = [NAME.as_ptr(), std::ptr::null()];
        // SAFETY: both strings end with a NUL, and the list ends with a null pointer.
        unsafe { nix::libc::execv(c"/proc/self/exe".as_ptr(), arguments.as_ptr()) };
    }
    // Where there is no /proc, the guard keeps the command line of `run`.
    stand_guard(orders)
}

fn stand_guard(orders: BorrowedFd) -> ! {
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_name(NAME);
    let mut order = Order::StandDown;
    loop {
        let nap = match order {
            Order::Kill { at, .. } => PollTimeout::from(at.nap().as_millis() as u16),
            Order::StandDown => PollTimeout::NONE,
        };
        if poll(&mut [PollFd::new(orders, PollFlags::POLLIN)], nap) == Ok(1) {
            let mut encoded = Encoded::default();
            if read(orders, encoded.as_flattened_mut()) != Ok(size_of::<Encoded>()) {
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
    exit()
}

fn exit() -> ! {
    // SAFETY: ends the process without running exit handlers, which may be those of `run`.
    unsafe { nix::libc::_exit(0) }
}
