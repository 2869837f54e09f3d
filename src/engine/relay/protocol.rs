//! What a gateway and the leader say to each other. Between members, postcard encodes it.

use std::ops::Range;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use crate::engine::LinkState;
use crate::table::GatewayId;

/// From a gateway. It calls its connections by numbers, and attaches them in that order.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Upstream {
    Register {
        hold_millis: u64,
    },
    /// Makes this link the gateway's only one. `link` rises with each.
    Resume {
        gateway: GatewayId,
        link: u64,
    },
    /// A connection that is new, or new to this link, with its requests that have no reply.
    Attach {
        number: u64,
        /// The serial of the last record that it has.
        received: u64,
        address: String,
        local_address: String,
        /// The user that its certificate names.
        certified: Option<String>,
        /// `None` if they are long. It is then attached again with them, after `Gathered`.
        #[serde(with = "serde_bytes")]
        requests: Option<Vec<u8>>,
    },
    /// Every connection that the gateway had at `Resume` is attached. The others are closed.
    Gathered,
    /// In RESP. All earlier ones of this connection have been answered.
    Requests {
        number: u64,
        received: u64,
        #[serde(with = "serde_bytes")]
        requests: Vec<u8>,
    },
    Acknowledge {
        number: u64,
        received: u64,
    },
    /// The client will send nothing more, so it must not wait.
    Hangup(u64),
    Close(u64),
    /// When it was sent, on the gateway's clock.
    Ping(u64),
    /// The gateway's member is stopping.
    Leave,
}

impl Upstream {
    /// The most that the requests of a connection's first `Attach` on a link may take.
    pub(crate) const SHORT_REQUEST_BYTES: usize = 4096;
}

/// From the leader. The first three, and `Block`, wait for their turn's commit.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Downstream {
    Registered(GatewayId),
    /// The group has closed all the connections of this gateway, and forgotten it.
    Retired,
    Parcel(u64, Parcel),
    Pong(u64),
    /// Answers a ping while `Registered` or `Retired` waits for a slow commit.
    Pending,
    /// This link leads nowhere any more.
    Goodbye,
    /// Output for many connections. The parcels that follow splice it in `uses` times.
    Block {
        id: u64,
        uses: usize,
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
    },
}

/// Part of a block, which belongs before the byte `at` of a parcel.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Splice {
    pub at: usize,
    pub block: u64,
    pub range: Range<usize>,
}

/// One turn's output for one connection.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Parcel {
    /// The serial of the last record, this one included.
    pub serial: u64,
    /// How many requests it answers.
    pub answered: u32,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
    pub splices: Vec<Splice>,
    pub authenticated: bool,
    pub blocked: bool,
    /// It has subscriptions or tracking, so silence means something to it.
    pub listening: bool,
    pub state: LinkState,
}

/// The leader's end of one link to a gateway.
pub(crate) struct Downlink {
    pub(super) member: u64,
    pub(super) name: String,
    pub(super) gateway: OnceLock<GatewayId>,
    sender: mpsc::UnboundedSender<Downstream>,
}

impl Downlink {
    /// Takes the id and the name of the gateway's member.
    pub(crate) fn new(member: u64, name: String) -> (Self, mpsc::UnboundedReceiver<Downstream>) {
        let ((sender, receiver), gateway) = (mpsc::unbounded_channel(), OnceLock::new());
        (
            Self {
                member,
                name,
                gateway,
                sender,
            },
            receiver,
        )
    }

    /// If the link has failed, the gateway asks again on its next.
    pub(in crate::engine) fn send(&self, message: Downstream) {
        let _ = self.sender.send(message);
    }
}
