//! A network like TCP: bytes arrive late and in order, and a cut link holds them until it heals.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::{Instant, Sleep, sleep};

use crate::cluster::{Channel, Protocol, Transport};

/// The host that clients dial from. Its links are never cut.
pub(super) const OUTSIDE: usize = usize::MAX;
/// The same, for those that dial the port of the HTTP API.
pub(super) const OUTSIDE_BY_HTTP: usize = OUTSIDE - 1;
const RETRANSMIT: Duration = Duration::from_millis(50);

pub(super) struct Wires {
    /// From one host to another.
    pub cut: RefCell<BTreeSet<(usize, usize)>>,
    pub longest_delay_millis: Cell<u64>,
    /// What a link adds to each delay, from one host to another.
    pub lag: RefCell<BTreeMap<(usize, usize), Duration>>,
    /// How fast a connection between two members takes what is written, if not at once.
    pub bytes_per_milli: Cell<Option<usize>>,
    /// Each is given a new connection and the host that it is from.
    pub listeners: RefCell<BTreeMap<usize, UnboundedSender<(Socket, usize)>>>,
    random: RefCell<SmallRng>,
    /// What each host reads from the connections that it has dialled.
    dialled: RefCell<Vec<Dialled>>,
}

type Dialled = ((usize, usize), Weak<RefCell<Pipe>>);

/// One direction. An empty packet is the end.
#[derive(Default)]
struct Pipe {
    packets: VecDeque<(Instant, Bytes)>,
    reader: Option<Waker>,
}

pub(super) struct Socket {
    wires: Rc<Wires>,
    /// The link that `input` crosses.
    link: (usize, usize),
    input: Rc<RefCell<Pipe>>,
    output: Rc<RefCell<Pipe>>,
    timer: Pin<Box<Sleep>>,
    busy: Pin<Box<Sleep>>,
}

impl Wires {
    pub(super) fn new(seed: u64) -> Rc<Self> {
        Rc::new(Self {
            cut: RefCell::default(),
            longest_delay_millis: Cell::new(2),
            lag: RefCell::default(),
            bytes_per_milli: Cell::default(),
            listeners: RefCell::default(),
            dialled: RefCell::default(),
            random: RefCell::new(SmallRng::seed_from_u64(seed)),
        })
    }

    /// Ends the connections that one host has dialled to another.
    pub(super) fn reset(&self, from: usize, to: usize) {
        let dialled = self.dialled.borrow();
        let pipes = dialled.iter().filter(|(link, _)| *link == (from, to));
        for pipe in pipes.filter_map(|(_, pipe)| pipe.upgrade()) {
            let mut pipe = pipe.borrow_mut();
            pipe.packets = [(Instant::now(), Bytes::new())].into();
            pipe.reader.take().into_iter().for_each(Waker::wake);
        }
    }

    pub(super) async fn connect(self: &Rc<Self>, from: usize, to: usize) -> io::Result<Socket> {
        while [(from, to), (to, from)]
            .iter()
            .any(|link| self.cut.borrow().contains(link))
        {
            sleep(RETRANSMIT).await;
        }
        let (there, back) = (Rc::default(), Rc::default());
        self.dialled
            .borrow_mut()
            .push(((from, to), Rc::downgrade(&back)));
        let socket = |link, input: &Rc<_>, output: &Rc<_>| Socket {
            wires: self.clone(),
            link,
            input: Rc::clone(input),
            output: Rc::clone(output),
            timer: Box::pin(sleep(Duration::ZERO)),
            busy: Box::pin(sleep(Duration::ZERO)),
        };
        let accepted = (socket((from, to), &there, &back), from);
        match self
            .listeners
            .borrow()
            .get(&to)
            .map(|listener| listener.send(accepted))
        {
            Some(Ok(())) => Ok(socket((to, from), &back, &there)),
            _ => Err(io::ErrorKind::ConnectionRefused.into()),
        }
    }
}

/// A host's way out. An address is `host:N`.
pub(super) struct Port(pub Rc<Wires>, pub usize);

impl Transport for Port {
    fn dial<'a>(
        &'a self,
        address: &'a str,
        protocol: Protocol,
    ) -> LocalBoxFuture<'a, anyhow::Result<Channel>> {
        let to = address
            .strip_prefix("host:")
            .unwrap()
            .parse::<usize>()
            .unwrap()
            - 1;
        Box::pin(async move { Ok(Channel::plain(self.0.connect(self.1, to).await?, protocol)) })
    }
}

impl Socket {
    fn send(&self, bytes: &[u8]) {
        let longest = self.wires.longest_delay_millis.get();
        let delay = self.wires.random.borrow_mut().random_range(0..=longest);
        let lag = self
            .wires
            .lag
            .borrow()
            .get(&(self.link.1, self.link.0))
            .copied();
        let (due, mut output) = (
            Instant::now() + lag.unwrap_or_default() + Duration::from_millis(delay),
            self.output.borrow_mut(),
        );
        output
            .packets
            .push_back((due, Bytes::copy_from_slice(bytes)));
        if let Some(reader) = output.reader.take() {
            reader.wake();
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context,
        out: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        let mut input = this.input.borrow_mut();
        let Some((due, bytes)) = input.packets.front_mut() else {
            input.reader = Some(cx.waker().clone());
            return Poll::Pending;
        };
        loop {
            if *due > Instant::now() {
                this.timer.as_mut().reset(*due);
                ready!(this.timer.as_mut().poll(cx));
            }
            if !this.wires.cut.borrow().contains(&this.link) {
                break;
            }
            *due = Instant::now() + RETRANSMIT;
        }
        let length = bytes.len().min(out.remaining());
        out.put_slice(&bytes.split_to(length));
        input
            .packets
            .pop_front_if(|(_, left)| length > 0 && left.is_empty());
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        mut bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let is_between_members = self.link.0 != OUTSIDE && self.link.1 != OUTSIDE;
        if let Some(rate) = self
            .wires
            .bytes_per_milli
            .get()
            .filter(|_| is_between_members)
        {
            ready!(self.busy.as_mut().poll(cx));
            bytes = &bytes[..bytes.len().min(10 * rate)];
            let takes = Duration::from_millis((bytes.len() / rate) as u64);
            self.busy.as_mut().reset(Instant::now() + takes);
        }
        self.send(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        self.send(&[]);
        Poll::Ready(Ok(()))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.send(&[]);
    }
}
