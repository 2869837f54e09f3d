//! Answers as a Redis Sentinel would, so that clients find the leader by themselves.

use std::collections::BTreeSet;
use std::io;
use std::rc::Rc;

use bytes::BytesMut;
use futures_util::future::LocalBoxFuture;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, sleep_until};

use super::node::Node;
use super::report::leader;
use super::types::{Member, NodeId};
use crate::engine::Peer;
use crate::glob::Glob;
use crate::net::{ConnectionHandler, Stream};
use crate::password::Password;
use crate::resp::{Protocol, Reader, Reply, Requests, encode, quotable};

const SERVICE: &str = "leasehold";
const SWITCH: &str = "+switch-master";
/// The channels and patterns of one connection.
const SUBSCRIPTIONS: usize = 64;
const INFO: &str = "# Server\r\nredis_version:7.2.4\r\nredis_mode:sentinel\r\n\r\n\
                    # Sentinel\r\nsentinel_masters:1\r\n";

pub(crate) struct Sentinel {
    pub node: Rc<Node>,
    pub password: Option<Password>,
}

struct Session<'a> {
    sentinel: &'a Sentinel,
    protocol: Protocol,
    authenticated: bool,
    closing: bool,
    /// Each name, and whether it is a pattern.
    subscriptions: BTreeSet<(bool, Vec<u8>)>,
}

impl ConnectionHandler for Sentinel {
    fn admit(
        &self,
        stream: Box<dyn Stream>,
        _: Peer,
        deadline: Option<Instant>,
    ) -> LocalBoxFuture<'_, ()> {
        Box::pin(async move {
            if let Err(error) = self.serve(stream, deadline).await {
                tracing::debug!("a sentinel client is gone: {error}");
            }
        })
    }
}

fn host_and_port(member: &Member) -> (&str, &str) {
    let (host, port) = member.advertise.rsplit_once(':').unwrap_or_default();
    (host.trim_matches(['[', ']']), port)
}

fn fields<const N: usize>(fields: [(&str, &str); N]) -> Reply {
    Reply::fields(fields.map(|(name, value)| (name, Reply::bulk(value))))
}

impl Sentinel {
    async fn serve(
        &self,
        mut stream: Box<dyn Stream>,
        deadline: Option<Instant>,
    ) -> io::Result<()> {
        let mut session = Session {
            sentinel: self,
            protocol: Protocol::Resp2,
            authenticated: deadline.is_none(),
            closing: false,
            subscriptions: BTreeSet::new(),
        };
        let (mut reader, mut requests) = (Reader::default(), Requests::default());
        let mut route = *self.node.route.borrow();
        let mut told = leader(&self.node).map(|(_, member)| member);
        let mut output = BytesMut::new();
        while !session.closing {
            // No sentinel command is large, so the limits for strangers always apply.
            reader.take(&mut requests, false);
            if requests.is_empty() {
                reader.buffer.reserve(1024);
                let too_late = sleep_until(deadline.unwrap_or_else(Instant::now));
                tokio::select! {
                    read = stream.read_buf(&mut reader.buffer) => session.closing = read? == 0,
                    () = too_late, if !session.authenticated => break,
                    () = self.node.until_route(move |now| now != route) => {
                        route = *self.node.route.borrow();
                        let Some((_, new)) = leader(&self.node) else { continue };
                        let old = told.replace(new.clone()).unwrap_or_else(|| new.clone());
                        encode(&session.switch(&old, &new), session.protocol, &mut output);
                    },
                }
            }
            if let Some(fault) = requests.fault.take() {
                let reply = Reply::error(format!("ERR Protocol error: {fault}"));
                encode(&reply, session.protocol, &mut output);
                session.closing = true;
            }
            while !session.closing
                && let Some(words) = requests.pop()
            {
                let reply = session.answer(&words);
                encode(&reply, session.protocol, &mut output);
            }
            let writing = async {
                stream.write_all_buf(&mut output).await?;
                stream.flush().await
            };
            tokio::time::timeout(self.node.options.handshake_timeout, writing).await??;
        }
        stream.shutdown().await
    }

    /// The other members that have a sentinel port.
    fn others(&self) -> Vec<Reply> {
        let describe = |(id, member): (&NodeId, &Member)| {
            let port = member.sentinel_port.filter(|_| *id != self.node.id)?;
            Some(fields([
                ("name", &member.name),
                ("ip", host_and_port(member).0),
                ("port", &port.to_string()),
                ("runid", &format!("{id:040x}")),
                ("flags", "sentinel"),
            ]))
        };
        let others = self.node.with_metrics(|metrics| {
            metrics
                .membership_config
                .nodes()
                .filter_map(describe)
                .collect()
        });
        others.unwrap_or_default()
    }

    /// With no leader it is flagged as down, which sends a client on to the next sentinel.
    fn master(&self) -> Reply {
        let (flags, (id, member)) = match leader(&self.node) {
            Some(leader) => ("master", leader),
            None => (
                "master,s_down,o_down",
                (self.node.id, self.node.options.me.clone()),
            ),
        };
        let (others, (ip, port)) = (self.others().len(), host_and_port(&member));
        fields([
            ("name", SERVICE),
            ("ip", ip),
            ("port", port),
            ("runid", &format!("{id:040x}")),
            ("flags", flags),
            ("role-reported", "master"),
            ("num-slaves", "0"),
            ("num-other-sentinels", &others.to_string()),
            ("quorum", &(others.div_ceil(2) + 1).to_string()),
        ])
    }

    fn answer(&self, subcommand: &[u8], args: &[&[u8]]) -> Reply {
        let is_ours = args == [SERVICE.as_bytes()];
        match (&*subcommand.to_ascii_lowercase(), args) {
            (b"masters", []) => Reply::Array(vec![self.master()]),
            (b"myid", []) => Reply::bulk(format!("{:040x}", self.node.id)),
            (b"get-master-addr-by-name", [_]) => match leader(&self.node).filter(|_| is_ours) {
                Some((_, member)) => Reply::bulks(<[&str; 2]>::from(host_and_port(&member))),
                None => Reply::NullArray,
            },
            (b"master" | b"sentinels" | b"replicas" | b"slaves", [_]) if !is_ours => {
                Reply::error("ERR No such master with that name")
            }
            (b"master", [_]) => self.master(),
            (b"sentinels", [_]) => Reply::Array(self.others()),
            // Followers answer no reads of their own, so clients are not told of them.
            (b"replicas" | b"slaves", [_]) => Reply::Array(Vec::new()),
            _ => Reply::error(format!(
                "ERR unknown subcommand or wrong number of arguments for '{}'",
                quotable(subcommand)
            )),
        }
    }
}

impl Session<'_> {
    fn answer(&mut self, words: &[&[u8]]) -> Reply {
        let is = |word: &[u8], name: &str| word.eq_ignore_ascii_case(name.as_bytes());
        let is_listening = self.protocol == Protocol::Resp2 && !self.subscriptions.is_empty();
        match (&*words[0].to_ascii_lowercase(), &words[1..]) {
            (b"hello", args) => self.hello(args).unwrap_or_else(|refusal| refusal),
            (b"auth", [password]) => self.log_in(b"default", password),
            (b"auth", [user, password]) => self.log_in(user, password),
            (b"quit", _) => {
                self.closing = true;
                Reply::OK
            }
            _ if !self.authenticated => Reply::error("NOAUTH Authentication required."),
            (b"ping", [] | [_]) if is_listening => {
                Reply::bulks([b"pong", words.get(1).copied().unwrap_or_default()])
            }
            (b"ping", []) => Reply::status("PONG"),
            (b"ping", [message]) => Reply::bulk(message),
            (b"info", _) => Reply::Text(INFO.into()),
            (b"role", []) => Reply::Array(vec![Reply::bulk("sentinel"), Reply::bulks([SERVICE])]),
            (b"client", [what, _, ..]) if is(what, "setname") || is(what, "setinfo") => Reply::OK,
            (b"sentinel", [subcommand, args @ ..]) => self.sentinel.answer(subcommand, args),
            (name @ (b"subscribe" | b"psubscribe"), names @ [_, ..]) => {
                self.subscribe(name, names, true)
            }
            (name @ (b"unsubscribe" | b"punsubscribe"), names) => {
                self.subscribe(name, names, false)
            }
            _ => Reply::error(format!(
                "ERR unknown command '{}', or wrong arguments: this is the sentinel port",
                quotable(words[0])
            )),
        }
    }

    fn log_in(&mut self, user: &[u8], attempt: &[u8]) -> Reply {
        let password = self.sentinel.password.as_ref();
        if user != b"default" || password.is_some_and(|password| !password.matches(attempt)) {
            return Reply::error("WRONGPASS invalid username-password pair or user is disabled.");
        }
        self.authenticated = true;
        Reply::OK
    }

    fn hello(&mut self, args: &[&[u8]]) -> Result<Reply, Reply> {
        let protocol = match args.first().copied() {
            None => self.protocol,
            Some(b"2") => Protocol::Resp2,
            Some(b"3") => Protocol::Resp3,
            Some(_) => return Err(Reply::error("NOPROTO unsupported protocol version")),
        };
        let mut options = args.get(1..).unwrap_or_default();
        while let [option, rest @ ..] = options {
            options = match (&*option.to_ascii_lowercase(), rest) {
                (b"auth", [user, password, rest @ ..]) => match self.log_in(user, password) {
                    refusal @ Reply::Error(_) => return Err(refusal),
                    _ => rest,
                },
                (b"setname", [_, rest @ ..]) => rest,
                _ => return Err(Reply::error("ERR Syntax error in HELLO option")),
            };
        }
        if !self.authenticated {
            return Err(Reply::error("NOAUTH Authentication required."));
        }
        self.protocol = protocol;
        Ok(Reply::fields([
            ("server", Reply::bulk("redis")),
            ("version", Reply::bulk("7.2.4")),
            ("proto", Reply::Integer(protocol as i64)),
            ("id", Reply::Integer(1)),
            ("mode", Reply::bulk("sentinel")),
            ("modules", Reply::Array(Vec::new())),
        ]))
    }

    fn subscribe(&mut self, command: &[u8], names: &[&[u8]], joins: bool) -> Reply {
        let is_pattern = command.starts_with(b"p");
        if joins && self.subscriptions.len() + names.len() > SUBSCRIPTIONS {
            return Reply::error(format!(
                "ERR a sentinel takes {SUBSCRIPTIONS} subscriptions at most"
            ));
        }
        let mut names: Vec<_> = names.iter().map(|name| Some(name.to_vec())).collect();
        if names.is_empty() {
            let own = self
                .subscriptions
                .iter()
                .filter(|(kind, _)| *kind == is_pattern);
            names.extend(own.map(|(_, name)| Some(name.clone())));
            names.resize(names.len().max(1), None);
        }
        let frames = names.into_iter().map(|name| {
            let subscription = (is_pattern, name.clone().unwrap_or_default());
            match joins {
                true => self.subscriptions.insert(subscription),
                false => self.subscriptions.remove(&subscription),
            };
            let count = Reply::count(self.subscriptions.len());
            Reply::Push(vec![Reply::bulk(command), Reply::bulk_or_null(name), count])
        });
        Reply::Several(frames.collect())
    }

    /// The messages that tell this connection of a new leader.
    fn switch(&self, old: &Member, new: &Member) -> Reply {
        let ((old_host, old_port), (host, port)) = (host_and_port(old), host_and_port(new));
        let event = format!("{SERVICE} {old_host} {old_port} {host} {port}");
        let frames = self.subscriptions.iter().filter_map(|(is_pattern, name)| {
            let mut frame = match is_pattern {
                false if name == SWITCH.as_bytes() => vec![Reply::bulk("message")],
                true if Glob::new(name).is_ok_and(|glob| glob.matches(SWITCH.as_bytes())) => {
                    vec![Reply::bulk("pmessage"), Reply::bulk(name)]
                }
                _ => return None,
            };
            frame.extend([Reply::bulk(SWITCH), Reply::bulk(&event)]);
            Some(Reply::Push(frame))
        });
        Reply::Several(frames.collect())
    }
}
