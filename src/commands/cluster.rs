//! What `--cluster-mode` answers: a Redis Cluster of one shard, whose master is the leader.
//!
//! The other members are shown as its replicas, which is how a client learns where else to ask. Any
//! of them serves any key, so no client is ever redirected.

use std::fmt::Write;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use super::error::{err, fixed};
use super::list::{ALWAYS, Command, command};
use super::{Args, CommandError, CommandResult, Context, Mode, introspection};
use crate::resp::{Reply, quotable};
use crate::status::{GroupStatus, MemberStatus};

const SLOTS: u16 = 16384;
/// There is only one shard, so any id will do.
const SHARD_ID: &str = "0000000000000000000000000000000000000001";

/// Clients look for Redis's words, so those come first.
const DISABLED: CommandError =
    fixed("ERR This instance has cluster support disabled: start Leasehold with --cluster-mode");

const CHANGES_NOTHING: &str =
    "Changes nothing: every member serves every key, and no read is stale.";

pub(super) const COMMANDS: &[Command] = &[
    command("cluster", -2, ALWAYS, |_, _| Err(DISABLED)).help(
        "subcommand",
        "Without `--cluster-mode` it is refused, as are all the commands in this table.",
    ),
    command("cluster|slots", 2, ALWAYS, slots).help(
        "",
        "Gives every slot to the leader, and lists the members that are in touch.",
    ),
    command("cluster|shards", 2, ALWAYS, shards)
        .help("", "Describes the one shard and its members."),
    command("cluster|nodes", 2, ALWAYS, nodes).help("", "Describes each member in a line."),
    command("cluster|replicas", 3, ALWAYS, replicas)
        .help("id", "Gives the lines of the members that follow this one."),
    command("cluster|slaves", 3, ALWAYS, replicas).help("id", "Is CLUSTER REPLICAS."),
    command("cluster|info", 2, ALWAYS, info).help("", "Says whether there is a leader."),
    command("cluster|myid", 2, ALWAYS, |ctx, _| {
        Ok(Reply::bulk(Shard::of(ctx).me.node_id()))
    })
    .help("", "Returns the id of the member that the client dialled."),
    command("cluster|myshardid", 2, ALWAYS, |_, _| {
        Ok(Reply::bulk(SHARD_ID))
    })
    .help("", "Returns the id of the one shard."),
    command("cluster|keyslot", 3, ALWAYS, |_, args| {
        Ok(Reply::count(redis_protocol::redis_keyslot(args[0])))
    })
    .help("key", "Returns the slot that Redis Cluster gives a key."),
    command("cluster|help", 2, ALWAYS, |_, _| {
        introspection::help("cluster")
    })
    .help("", "Lists the subcommands."),
    command("readonly", 1, ALWAYS, accept).help("", CHANGES_NOTHING),
    command("readwrite", 1, ALWAYS, accept).help("", CHANGES_NOTHING),
    command("asking", 1, ALWAYS, accept).help("", CHANGES_NOTHING),
];

fn accept(ctx: &mut Context, _: Args) -> CommandResult {
    match ctx.shared.settings.mode {
        Mode::Cluster => Ok(Reply::OK),
        _ => Err(DISABLED),
    }
}

struct Shard {
    /// The leader first.
    nodes: Vec<Node>,
    /// The member that the client dialled.
    me: MemberStatus,
    epoch: u64,
}

struct Node {
    member: MemberStatus,
    is_in_touch: bool,
    /// How many entries of the log it has. Some clients take a replica with none for one that loads.
    offset: u64,
}

impl Shard {
    fn of(ctx: &Context) -> Self {
        match ctx.host.status().commit.group {
            Some(group) => Self::of_group(group),
            None => Self::of_lone_server(ctx),
        }
    }

    /// A member that knows no leader refuses, which sends a client on to its next address.
    fn with_leader(ctx: &Context) -> CommandResult<Self> {
        let (serving, shard) = (ctx.host.serving(), Self::of(ctx));
        if serving.is_in_charge() && shard.leader().is_some() {
            return Ok(shard);
        }
        let refusal = serving.refusal(ctx.keys.now.time());
        Err(
            refusal.map_or(fixed("CLUSTERDOWN the leader is changing"), |why| {
                CommandError(why.into())
            }),
        )
    }

    fn of_group(group: GroupStatus) -> Self {
        let node = |member: &MemberStatus| {
            let mut all = group.health.iter().flat_map(|health| &health.members);
            let health = all.find(|health| health.id == member.id);
            let behind = health.map_or(0, |health| health.behind);
            Node {
                member: member.clone(),
                is_in_touch: member.is_leader || health.is_some_and(|health| health.is_in_touch),
                offset: (group.commit_index + 1).saturating_sub(behind),
            }
        };
        let mut nodes = Vec::from_iter(group.members.iter().map(node));
        nodes.sort_by_key(|node| !node.member.is_leader);
        let dialled = group
            .members
            .iter()
            .find(|member| member.name == group.node);
        Self {
            nodes,
            me: dialled.unwrap_or(&group.me).clone(),
            epoch: group.term,
        }
    }

    fn of_lone_server(ctx: &Context) -> Self {
        let settings = &ctx.shared.settings;
        let advertise = settings.advertise.clone().unwrap_or_else(|| {
            // A client of the Unix socket is on this machine.
            let here = SocketAddr::from((Ipv4Addr::LOCALHOST, settings.port));
            let reached = ctx.session.peer.local_address.parse().unwrap_or(here);
            SocketAddr::new(reached.ip().to_canonical(), reached.port()).to_string()
        });
        // It stays the same over a restart, as a node's id does.
        let digest = sha1_smol::Sha1::from(&advertise).digest().bytes();
        let me = MemberStatus {
            id: u64::from_be_bytes(*digest.first_chunk().expect("a digest has 20 bytes")),
            advertise,
            is_leader: true,
            ..MemberStatus::default()
        };
        let node = Node {
            member: me.clone(),
            is_in_touch: true,
            offset: 0,
        };
        Self {
            nodes: vec![node],
            me,
            epoch: 1,
        }
    }

    fn leader(&self) -> Option<&MemberStatus> {
        self.nodes
            .first()
            .map(|node| &node.member)
            .filter(|member| member.is_leader)
    }

    /// A node as CLUSTER NODES has it. Its bus port is 0, since there is no such bus.
    fn line(&self, node: &Node) -> String {
        let (id, (host, port)) = (node.member.node_id(), node.member.host_and_port());
        let myself = if node.member.id == self.me.id {
            "myself,"
        } else {
            ""
        };
        let (failure, link) = match node.is_in_touch {
            true => ("", "connected"),
            false => (",fail", "disconnected"),
        };
        let (role, master, slots) = match self.leader().filter(|_| !node.member.is_leader) {
            Some(leader) => ("slave", leader.node_id(), String::new()),
            None => ("master", "-".into(), format!(" 0-{}", SLOTS - 1)),
        };
        let epoch = self.epoch;
        format!("{id} {host}:{port}@0 {myself}{role}{failure} {master} 0 0 {epoch} {link}{slots}")
    }
}

impl Node {
    fn hostname(&self) -> Option<(&'static str, Reply)> {
        let (host, _) = self.member.host_and_port();
        host.parse::<IpAddr>()
            .is_err()
            .then(|| ("hostname", Reply::bulk(host)))
    }
}

fn slot_range() -> [Reply; 2] {
    [0, SLOTS - 1].map(Reply::count)
}

/// Some clients dial every node that is listed, and fail if one is down.
fn slots(ctx: &mut Context, _: Args) -> CommandResult {
    let shard = Shard::with_leader(ctx)?;
    let nodes = shard
        .nodes
        .iter()
        .filter(|node| node.is_in_touch)
        .map(|node| {
            let (host, port) = node.member.host_and_port();
            Reply::Array(vec![
                Reply::bulk(host),
                Reply::count(port),
                Reply::bulk(node.member.node_id()),
                Reply::fields([]),
            ])
        });
    let range = slot_range().into_iter().chain(nodes);
    Ok(Reply::Array(vec![Reply::Array(range.collect())]))
}

fn shards(ctx: &mut Context, _: Args) -> CommandResult {
    let shard = Shard::with_leader(ctx)?;
    let nodes = shard.nodes.iter().map(|node| {
        let (host, port) = node.member.host_and_port();
        let address = [
            ("id", Reply::bulk(node.member.node_id())),
            ("port", Reply::count(port)),
            ("ip", Reply::bulk(host)),
            ("endpoint", Reply::bulk(host)),
        ];
        let role = if node.member.is_leader {
            "master"
        } else {
            "replica"
        };
        let health = if node.is_in_touch { "online" } else { "fail" };
        let state = [
            ("role", Reply::bulk(role)),
            ("replication-offset", Reply::count(node.offset)),
            ("health", Reply::bulk(health)),
        ];
        Reply::fields(address.into_iter().chain(node.hostname()).chain(state))
    });
    Ok(Reply::Array(vec![Reply::fields([
        ("slots", Reply::Array(slot_range().into())),
        ("nodes", Reply::Array(nodes.collect())),
    ])]))
}

fn nodes(ctx: &mut Context, _: Args) -> CommandResult {
    let shard = Shard::with_leader(ctx)?;
    let lines = shard.nodes.iter().map(|node| shard.line(node) + "\n");
    Ok(Reply::Text(lines.collect()))
}

fn replicas(ctx: &mut Context, args: Args) -> CommandResult {
    let shard = Shard::with_leader(ctx)?;
    let is_named = |node: &Node| node.member.node_id().as_bytes() == args[0];
    match shard.nodes.iter().position(is_named) {
        Some(0) => Ok(Reply::bulks(
            shard.nodes[1..].iter().map(|node| shard.line(node)),
        )),
        Some(_) => Err(err("The specified node is not a master")),
        None => Err(err(format_args!("Unknown node {}", quotable(args[0])))),
    }
}

fn info(ctx: &mut Context, _: Args) -> CommandResult {
    let shard = Shard::of(ctx);
    let (state, served) = match shard.leader() {
        Some(_) => ("ok", SLOTS),
        None => ("fail", 0),
    };
    let mut text = format!("cluster_state:{state}\r\n");
    for (name, value) in [
        ("slots_assigned", u64::from(SLOTS)),
        ("slots_ok", served.into()),
        ("slots_pfail", 0),
        ("slots_fail", (SLOTS - served).into()),
        ("known_nodes", shard.nodes.len().max(1) as u64),
        ("size", 1),
        ("current_epoch", shard.epoch),
        ("my_epoch", shard.epoch),
    ] {
        let _ = write!(text, "cluster_{name}:{value}\r\n");
    }
    Ok(Reply::Text(text))
}
