//! Publishing and subscribing.

use self::Namespace::{Plain, Sharded};
use super::error::{at_most, err};
use super::list::{ADMIN, Command, Flags, Names, command};
use super::{Args, CommandResult, Context, Topic, introspection, rights};
use crate::glob::Glob;
use crate::limits;
use crate::resp::Reply;

const SUBSCRIBES: Flags = ADMIN.union(Flags::PUBSUB).union(Flags::WHILE_SUBSCRIBED);
const ASKS: Flags = Flags::PUBSUB.union(Flags::LOADING);

/// Sharded channels are apart from the others: no pattern hears them, and the server publishes
/// nothing on them.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Namespace {
    Plain,
    Sharded,
}

pub(super) const COMMANDS: &[Command] = &[
    command("subscribe", -2, SUBSCRIBES, |ctx, args| {
        subscribe(ctx, args, Topic::Channel, "subscribe")
    })
    .names(Names::Channels)
    .help("channel...", "Listens on channels."),
    command("psubscribe", -2, SUBSCRIBES, |ctx, args| {
        subscribe(ctx, args, Topic::Pattern, "psubscribe")
    })
    .names(Names::Patterns)
    .help("pattern...", "Listens on every channel that matches."),
    command("unsubscribe", -1, SUBSCRIBES, |ctx, args| {
        unsubscribe(ctx, args, Topic::Channel, "unsubscribe")
    })
    .help(
        "[channel]...",
        "Stops listening on some channels, or on all.",
    ),
    command("punsubscribe", -1, SUBSCRIBES, |ctx, args| {
        unsubscribe(ctx, args, Topic::Pattern, "punsubscribe")
    })
    .help(
        "[pattern]...",
        "Stops listening on some patterns, or on all.",
    ),
    command("publish", 3, ASKS, |ctx, args| {
        Ok(Reply::count(ctx.host.publish(Plain, args[0], args[1])))
    })
    .names(Names::Publish)
    .help(
        "channel message",
        "Sends a message, and returns how many subscriptions it reached.",
    ),
    command("pubsub|channels", -2, ASKS, |ctx, args| {
        channels(ctx, args, Plain, "CHANNELS")
    })
    .help("[pattern]", "Lists the channels that have subscribers."),
    command("pubsub|numsub", -2, ASKS, |ctx, args| {
        numsub(ctx, args, Plain)
    })
    .help("[channel]...", "Counts subscribers."),
    command("pubsub|numpat", 2, ASKS, |ctx, _| {
        Ok(Reply::count(ctx.host.pattern_count()))
    })
    .help("", "Counts the patterns that have subscribers."),
    command("ssubscribe", -2, SUBSCRIBES, |ctx, args| {
        subscribe(ctx, args, Topic::ShardChannel, "ssubscribe")
    })
    .shard_channels(-1)
    .names(Names::Channels)
    .help("channel...", "Listens on sharded channels."),
    command("sunsubscribe", -1, SUBSCRIBES, |ctx, args| {
        unsubscribe(ctx, args, Topic::ShardChannel, "sunsubscribe")
    })
    .shard_channels(-1)
    .help(
        "[channel]...",
        "Stops listening on some sharded channels, or on all.",
    ),
    command("spublish", 3, ASKS, |ctx, args| {
        Ok(Reply::count(ctx.host.publish(Sharded, args[0], args[1])))
    })
    .shard_channels(1)
    .names(Names::Publish)
    .help(
        "channel message",
        "Sends a message on a sharded channel, which no pattern hears.",
    ),
    command("pubsub|shardchannels", -2, ASKS, |ctx, args| {
        channels(ctx, args, Sharded, "SHARDCHANNELS")
    })
    .help(
        "[pattern]",
        "Lists the sharded channels that have subscribers.",
    ),
    command("pubsub|shardnumsub", -2, ASKS, |ctx, args| {
        numsub(ctx, args, Sharded)
    })
    .help(
        "[channel]...",
        "Counts the subscribers of sharded channels.",
    ),
    command("pubsub|help", 2, ASKS, |_, _| introspection::help("pubsub"))
        .help("", "Lists the subcommands."),
];

type MakeTopic = fn(Box<[u8]>) -> Topic;

fn confirmation(ctx: &Context, word: &str, name: Option<&[u8]>) -> Reply {
    let count = Reply::count(match word {
        "ssubscribe" | "sunsubscribe" => ctx.session.shard_channels,
        _ => ctx.session.channels + ctx.session.patterns,
    });
    Reply::Push(vec![Reply::bulk(word), Reply::bulk_or_null(name), count])
}

fn subscribe(ctx: &mut Context, names: Args, topic: MakeTopic, word: &str) -> CommandResult {
    at_most(limits::LISTED_TOPICS, names)?;
    let replies = names
        .iter()
        .map(|name| match ctx.join(topic(Box::from(*name))) {
            Ok(()) => confirmation(ctx, word, Some(name)),
            Err(error) => error.into_reply(),
        });
    Ok(Reply::Several(replies.collect()))
}

fn unsubscribe(ctx: &mut Context, names: Args, topic: MakeTopic, word: &str) -> CommandResult {
    at_most(limits::LISTED_TOPICS, names)?;
    let mut topics: Vec<Topic> = names.iter().map(|name| topic(Box::from(*name))).collect();
    if names.is_empty() {
        let kind = std::mem::discriminant(&topic(Box::default()));
        let joined = ctx.session.topics.iter();
        topics.extend(
            joined
                .filter(|topic| std::mem::discriminant(*topic) == kind)
                .cloned(),
        );
    }
    if topics.is_empty() {
        return Ok(confirmation(ctx, word, None));
    }
    let replies = topics.iter().map(|topic| {
        ctx.leave(topic);
        confirmation(ctx, word, Some(topic.name()))
    });
    Ok(Reply::Several(replies.collect()))
}

fn channels(ctx: &mut Context, args: Args, space: Namespace, word: &str) -> CommandResult {
    let pattern = match args {
        [] => Glob::new(b"*")?,
        [pattern] => Glob::new(pattern)?,
        _ => {
            return Err(err(format_args!(
                "unknown subcommand or wrong number of arguments for '{word}'. Try PUBSUB HELP."
            )));
        }
    };
    if ctx.host.channels(space).len() > limits::LISTED_TOPICS {
        return Err(err(format_args!(
            "more than {} channels have subscribers, which is too many to list",
            limits::LISTED_TOPICS
        )));
    }
    let user = ctx.session.user.clone();
    let work = ctx
        .host
        .channels(space)
        .map(|name| user.channel_work(name))
        .sum();
    rights::admit_work(ctx, work)?;
    let is_shown = |name: &&[u8]| pattern.matches(name) && rights::may_know_of(&user, name);
    Ok(Reply::bulks(ctx.host.channels(space).filter(is_shown)))
}

fn numsub(ctx: &mut Context, channels: Args, space: Namespace) -> CommandResult {
    at_most(limits::LISTED_TOPICS, channels)?;
    let user = ctx.session.user.clone();
    rights::admit_work(ctx, channels.iter().map(|it| user.channel_work(it)).sum())?;
    let count = |name: &&[u8]| {
        let count = match rights::may_know_of(&user, name) {
            true => ctx.host.subscriber_count(space, name),
            false => 0,
        };
        [Reply::bulk(name), Reply::count(count)]
    };
    Ok(Reply::Array(channels.iter().flat_map(count).collect()))
}
