//! Whether a user may make a request. Clients, transactions and scripts all pass through here.

use super::error::{err, fixed};
use super::list::{Command, Flags, Names};
use super::{Args, CommandError, Context, Family, Mode, Session, Settings, Topic, keys, refusals};
use crate::limits;
use crate::resp::parse_integer;
use crate::users::{Access, User};

/// What a user lacks.
#[derive(Clone, Copy)]
pub(super) enum Denial<'a> {
    Command,
    Key(&'a [u8]),
    Channel(&'a [u8]),
    /// Finding out would take too long.
    Patience,
}

/// When a request is checked, which decides the words of a refusal.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    Arrival,
    Exec,
    Script,
}

const TOO_MUCH_TO_CHECK: CommandError =
    fixed("ERR the names are too many or too long to check against this user's patterns");

#[inline]
pub(super) fn check(
    ctx: &mut Context,
    command: &Command,
    words: Args,
    stage: Stage,
) -> Result<(), CommandError> {
    let user = &ctx.session.user;
    match user.is_unrestricted || is_like_the_last(user, command, words) {
        true => Ok(()),
        false => judge(ctx, command, words, stage),
    }
}

/// Nearly every request has one key, with the same prefix as the one before.
#[inline]
fn is_like_the_last(user: &User, command: &Command, words: Args) -> bool {
    let key = match (command.names, words) {
        (Names::Keys, [_, key, ..]) if command.keys == (1, 1, 1) => key,
        (Names::Set, [_, key, ..]) | (Names::Del, [_, key]) => key,
        (Names::Script, [_, _, b"1", key, ..]) => key,
        _ => return false,
    };
    user.may_run(command.number) && user.has_likeliest_prefix(key)
}

#[inline(never)]
fn judge(
    ctx: &mut Context,
    command: &Command,
    words: Args,
    stage: Stage,
) -> Result<(), CommandError> {
    let mut judge = Judge {
        user: &ctx.session.user,
        settings: &ctx.shared.settings,
        is_nested: ctx.nested || ctx.session.transaction.is_some(),
        // A script has its time limit.
        work: if stage == Stage::Script { 0 } else { ctx.work },
    };
    let verdict = judge.request(command, words);
    match stage {
        Stage::Script => ctx.shared.scripts.note_work(judge.work / 256),
        _ => ctx.work = judge.work,
    }
    verdict.map_err(|denial| refuse(ctx, command, denial, stage))
}

#[cold]
fn refuse(ctx: &Context, command: &Command, denial: Denial, stage: Stage) -> CommandError {
    let (reason, object, at_exec) = match denial {
        Denial::Command => (
            "command",
            command.name.as_bytes(),
            "execute the command or subcommand",
        ),
        Denial::Key(key) => ("key", key, "touch the specified keys"),
        Denial::Channel(channel) => (
            "channel",
            channel,
            "access one of the channels used as arguments",
        ),
        Denial::Patience => return TOO_MUCH_TO_CHECK,
    };
    let context = match stage {
        Stage::Script => "lua",
        Stage::Arrival if ctx.session.transaction.is_none() => "toplevel",
        _ => "multi",
    };
    let user = &ctx.session.user;
    refusals::note(ctx, reason, context, object, user.name.as_bytes());
    let why = denial.explain(user, command);
    match stage {
        Stage::Arrival => CommandError(format!("NOPERM {why}").into()),
        Stage::Script => err(format_args!("ACL failure in script: {why}")),
        Stage::Exec => CommandError(
            format!(
                "NOPERM ACLs rules changed between the moment the transaction was accumulated and \
                 the EXEC call. This command is no longer allowed for the following reason: no \
                 permission to {at_exec}"
            )
            .into(),
        ),
    }
}

impl Denial<'_> {
    pub(super) fn explain(self, user: &User, command: &Command) -> String {
        match self {
            Self::Command => format!(
                "User {} has no permissions to run the '{}' command",
                user.name, command.name
            ),
            Self::Key(_) => "No permissions to access a key".into(),
            Self::Channel(_) => "No permissions to access a channel".into(),
            Self::Patience => "The names are too many or too long to check".into(),
        }
    }
}

pub(super) struct Judge<'a> {
    pub user: &'a User,
    pub settings: &'a Settings,
    /// The request runs inside a script or a transaction.
    pub is_nested: bool,
    /// What has counted against [`limits::RIGHTS_WORK`].
    pub work: usize,
}

type Verdict<'a> = Result<(), Denial<'a>>;

impl Judge<'_> {
    /// The command must accept this many words.
    #[inline]
    pub(super) fn request<'a>(&mut self, command: &Command, words: Args<'a>) -> Verdict<'a> {
        if !self.user.may_run(command.number) && !command.flags.contains(Flags::NO_AUTH) {
            return Err(Denial::Command);
        }
        let (access, args) = (command.access, &words[command.name_words..]);
        match command.names {
            Names::Keys => self.keys(command.keys_in(words), access),
            Names::AndAlso { options } => {
                self.key(args[0], access)?;
                let mut names = option_names(&args[options..], access);
                names.try_for_each(|(name, access)| self.key(name, access))
            }
            Names::Script => self.keys(counted(&args[1..]), access),
            Names::Counted { at } => self.keys(counted(&args[at..]), access),
            Names::Store => {
                self.key(args[0], access)?;
                self.keys(counted(&args[1..]), Access::READ)
            }
            Names::Rename => {
                self.key(args[0], access)?;
                self.key(args[1], Access::WRITE)
            }
            Names::Set => {
                let gets = args[2..].iter().any(|it| it.eq_ignore_ascii_case(b"get"));
                self.key(args[0], if gets { Access::all() } else { access })
            }
            Names::Stock if args.len() == 1 => self.key(args[0], Access::READ),
            Names::Stock => self.key(args[0], access),
            Names::Del => {
                let is_strict = self.settings.strict_del && !self.is_nested;
                match keys::key_and_owner(args, is_strict) {
                    Some((key, _)) => self.key(key, access),
                    None => self.keys(args.iter().copied(), access),
                }
            }
            Names::EveryKey if self.user.may_access_everything(access) => Ok(()),
            Names::EveryKey => Err(Denial::Key(b"*")),
            // The sentinel's channels tell only who leads.
            Names::Channels | Names::Patterns if self.settings.mode == Mode::Sentinel => Ok(()),
            Names::Channels => self.channels(args, may_subscribe),
            Names::Patterns => self.channels(args, User::may_subscribe_to_pattern),
            Names::Publish => {
                self.channels(&args[..1], User::may_use_channel)?;
                // A holder acts on a notice, so only who could end its lease may fake one.
                let subject = Family::subject(args[0], args[1]);
                self.keys(subject.map(|(_, key)| key).into_iter(), Access::WRITE)
            }
        }
    }

    #[inline]
    fn spend(&mut self, work: usize) -> Verdict<'static> {
        self.work += work;
        match self.work <= limits::RIGHTS_WORK {
            true => Ok(()),
            false => Err(Denial::Patience),
        }
    }

    #[inline]
    fn key<'a>(&mut self, key: &'a [u8], access: Access) -> Verdict<'a> {
        self.spend(self.user.key_work(key))?;
        let is_allowed = self.user.may_access(key, access);
        is_allowed.then_some(()).ok_or(Denial::Key(key))
    }

    #[inline]
    fn keys<'a>(
        &mut self,
        mut keys: impl Iterator<Item = &'a [u8]>,
        access: Access,
    ) -> Verdict<'a> {
        keys.try_for_each(|key| self.key(key, access))
    }

    fn channels<'a>(&mut self, names: Args<'a>, allows: fn(&User, &[u8]) -> bool) -> Verdict<'a> {
        names.iter().try_for_each(|name| {
            self.spend(self.user.channel_work(name))?;
            let is_allowed = allows(self.user, name);
            is_allowed.then_some(()).ok_or(Denial::Channel(name))
        })
    }
}

/// The names after `ALSO` and `SESSION`, with the access that each needs. Every other option takes
/// only numbers, so in a request that can run, each of those words is the option.
fn option_names<'a>(options: Args<'a>, also: Access) -> impl Iterator<Item = (&'a [u8], Access)> {
    let mut words = options.iter().copied();
    std::iter::from_fn(move || {
        let access = words.find_map(|word| match word {
            _ if word.eq_ignore_ascii_case(b"also") => Some(also),
            // A tie changes nothing of its session, but tells whether it is live.
            _ if word.eq_ignore_ascii_case(b"session") => Some(Access::READ),
            _ => None,
        })?;
        Some((words.next()?, access))
    })
}

/// The keys after their count. With a wrong count there are none, and the handler refuses it.
fn counted<'a>(args: Args<'a>) -> impl Iterator<Item = &'a [u8]> {
    let count = parse_integer(args[0]).and_then(|count| usize::try_from(count).ok());
    let keys = count.and_then(|count| args[1..].get(..count));
    keys.unwrap_or_default().iter().copied()
}

/// The notices of a lease go with the right to read it.
fn may_subscribe(user: &User, channel: &[u8]) -> bool {
    user.may_use_channel(channel)
        || matches!(
            Family::subject(channel, b""),
            Some((Family::Lease | Family::Holder, key)) if user.may_read(key)
        )
}

/// Whether PUBSUB may tell the user of the channel.
pub(super) fn may_know_of(user: &User, channel: &[u8]) -> bool {
    may_subscribe(user, channel)
        && match Family::subject(channel, b"") {
            None | Some((Family::Keyevent, _)) => true,
            Some((_, key)) => user.may_read(key),
        }
}

/// Refuses a listing that would match too much against the user's patterns.
pub(super) fn admit_work(ctx: &mut Context, work: usize) -> Result<(), CommandError> {
    if ctx.session.user.is_unrestricted {
        return Ok(());
    }
    ctx.work += work;
    ctx.shared.scripts.note_work(work / 256);
    let fits = ctx.work <= limits::RIGHTS_WORK;
    fits.then_some(()).ok_or(TOO_MUCH_TO_CHECK)
}

/// What a session began under earlier rights, held to those that it has now.
impl Session {
    pub(crate) fn may_keep_subscriptions(&self, mode: Mode) -> bool {
        let is_allowed = |topic: &Topic| match topic {
            Topic::Channel(channel) | Topic::ShardChannel(channel) => {
                may_subscribe(&self.user, channel)
            }
            Topic::Pattern(pattern) => self.user.may_subscribe_to_pattern(pattern),
            Topic::Monitor => self.may_monitor(),
            Topic::Watch(..) => true,
        };
        self.user.is_unrestricted || mode == Mode::Sentinel || self.topics.iter().all(is_allowed)
    }

    pub(crate) fn may_keep_watches(&self) -> bool {
        let is_allowed = |topic: &Topic| match topic {
            Topic::Watch(_, key) => self.user.may_access(key, Access::empty()),
            _ => true,
        };
        self.user.is_unrestricted || self.topics.iter().all(is_allowed)
    }

    /// The error that ends its wait for these names, if it could not start that wait now. A move
    /// also writes to its destination, and a tie reads its session: `other` is that name.
    pub(crate) fn objection_to_waiting<'a>(
        &self,
        mut names: impl Iterator<Item = &'a [u8]>,
        other: Option<(&'a [u8], Access)>,
    ) -> Option<CommandError> {
        let command = self.last_command.expect("a command began the wait");
        let source = names.find(|name| !self.user.may_access(name, command.access));
        let other = other.filter(|(name, access)| !self.user.may_access(name, *access));
        let denial = match self.user.may_run(command.number) {
            true => Denial::Key(source.or(other.map(|(name, _)| name))?),
            false => Denial::Command,
        };
        let why = denial.explain(&self.user, command);
        Some(CommandError(format!("NOPERM {why}").into()))
    }
}
