//! TTLs on the fields of a hash, with which each holder of a shared lock can end by itself.

use super::arguments::{Keyword, Options, integer};
use super::error::{CommandError, OUT_OF_MEMORY, err, fixed, wrong_arity};
use super::expiry::{Unit, invalid_time};
use super::hashes::{self, hash};
use super::list::{Command, READ, WRITE, command};
use super::{Args, CommandResult, Context};
use crate::clock::Time;
use crate::limits;
use crate::resp::{Reply, parse_integer, quotable};
use crate::table::{Change, Class, Hash, Kind, Value, deadline_footprint};

pub(super) const COMMANDS: &[Command] = &[
    command("hexpire", -6, WRITE, |ctx, args| {
        expire(ctx, args, Unit::Seconds, "hexpire")
    })
    .help(
        "key seconds [NX | XX | GT | LT] FIELDS numfields field...",
        "Sets a TTL on fields.",
    ),
    command("hpexpire", -6, WRITE, |ctx, args| {
        expire(ctx, args, Unit::Millis, "hpexpire")
    })
    .help(
        "key milliseconds [NX | XX | GT | LT] FIELDS numfields field...",
        "As HEXPIRE, in milliseconds.",
    ),
    command("hexpireat", -6, WRITE, |ctx, args| {
        expire(ctx, args, Unit::UnixSeconds, "hexpireat")
    })
    .help(
        "key unix-seconds [NX | XX | GT | LT] FIELDS numfields field...",
        "Sets a TTL on fields that runs to a Unix time.",
    ),
    command("hpexpireat", -6, WRITE, |ctx, args| {
        expire(ctx, args, Unit::UnixMillis, "hpexpireat")
    })
    .help(
        "key unix-milliseconds [NX | XX | GT | LT] FIELDS numfields field...",
        "As HEXPIREAT, in milliseconds.",
    ),
    command("hpersist", -5, WRITE, hpersist)
        .help("key FIELDS numfields field...", "Removes fields' TTLs."),
    command("httl", -5, READ, |ctx, args| {
        time_left(ctx, args, Unit::Seconds)
    })
    .help(
        "key FIELDS numfields field...",
        "Returns each field's seconds left: -1 with no TTL, -2 with no field.",
    ),
    command("hpttl", -5, READ, |ctx, args| {
        time_left(ctx, args, Unit::Millis)
    })
    .help("key FIELDS numfields field...", "As HTTL, in milliseconds."),
    command("hexpiretime", -5, READ, |ctx, args| {
        time_left(ctx, args, Unit::UnixSeconds)
    })
    .help(
        "key FIELDS numfields field...",
        "Returns the Unix time at which each field ends.",
    ),
    command("hpexpiretime", -5, READ, |ctx, args| {
        time_left(ctx, args, Unit::UnixMillis)
    })
    .help(
        "key FIELDS numfields field...",
        "As HEXPIRETIME, in milliseconds.",
    ),
    command("hsetex", -6, WRITE, hsetex).help(
        "key [FNX | FXX] [EX seconds | PX milliseconds | EXAT unix-seconds | \
         PXAT unix-milliseconds | KEEPTTL] FIELDS numfields <field value>...",
        "Sets fields with a TTL. FNX sets them only if none exists, and FXX only if all do.",
    ),
    command("hgetex", -5, WRITE, hgetex).help(
        "key [EX seconds | PX milliseconds | EXAT unix-seconds | PXAT unix-milliseconds | \
         PERSIST] FIELDS numfields field...",
        "Returns fields, and changes their TTLs.",
    ),
    command("hgetdel", -5, WRITE, hgetdel).help(
        "key FIELDS numfields field...",
        "Returns fields, and deletes them.",
    ),
];

/// The last Unix time, in milliseconds, at which Redis lets a field end.
const LAST_UNIX_MILLIS: i64 = (1 << 46) - 1;

const NO_FIELDS: CommandError = fixed("ERR missing FIELDS argument");
const FIELDS_TWICE: CommandError = fixed("ERR FIELDS keyword specified multiple times");
const TOO_FEW_FIELDS: CommandError = fixed("ERR wrong number of arguments");

/// When fields are to end. `None` is a time that has already come.
type Deadline = Option<Time>;

/// What became of one field, by the number that Redis gives it.
#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    NoField = -2,
    NoTtl = -1,
    Refused = 0,
    Changed = 1,
    Deleted = 2,
}

#[derive(Clone, Copy)]
enum Condition {
    Always,
    NoTtl,
    HasTtl,
    Later,
    Sooner,
}

impl Condition {
    fn allows(self, old: Time, new: Deadline) -> bool {
        match self {
            Self::Always => true,
            Self::NoTtl => old == Time::NEVER,
            Self::HasTtl => old != Time::NEVER,
            Self::Later => new > Some(old),
            Self::Sooner => new < Some(old),
        }
    }
}

fn deadline(ctx: &Context, word: &[u8], unit: Unit, name: &str) -> CommandResult<Deadline> {
    let amount = integer(word)?;
    if amount < 0 {
        return Err(fixed("ERR invalid expire time, must be >= 0"));
    }
    let start = match unit {
        Unit::Seconds | Unit::Millis => ctx.keys.now.unix_millis(),
        Unit::UnixSeconds | Unit::UnixMillis => 0,
    };
    if amount.saturating_mul(unit.millis()) > LAST_UNIX_MILLIS - start {
        return Err(invalid_time(name));
    }
    unit.deadline(ctx, amount, name)
}

fn unknown_argument(word: &[u8]) -> CommandError {
    err(format_args!("unknown argument: {}", quotable(word)))
}

/// Reads the count that follows FIELDS, and that many groups of `width` words.
fn counted<'a>(
    options: &mut Options<'a>,
    width: usize,
    bad_count: &'static str,
) -> CommandResult<Args<'a>> {
    let count = parse_integer(options.value()?).and_then(|count| i32::try_from(count).ok());
    let count = count.filter(|count| *count > 0).ok_or(fixed(bad_count))?;
    let words = options.0.split_off(..count as usize * width);
    words.ok_or(TOO_FEW_FIELDS)
}

/// Reads `key FIELDS numfields field...`, once it has checked the key's type.
fn only_fields<'a>(ctx: &mut Context, args: Args<'a>) -> CommandResult<Args<'a>> {
    hash(ctx, args[0])?;
    if !args[1].eq_ignore_ascii_case(b"fields") {
        return Err(fixed(
            "ERR Mandatory argument FIELDS is missing or not at the right position",
        ));
    }
    match parse_integer(args[2]) {
        Some(count) if count == args.len() as i64 - 3 => Ok(&args[3..]),
        Some(1..) => Err(fixed(
            "ERR The `numfields` parameter must match the number of arguments",
        )),
        _ => Err(fixed("ERR Number of fields must be a positive integer")),
    }
}

/// The options of HSETEX and HGETEX.
#[derive(Default)]
struct Request<'a> {
    fields: Args<'a>,
    /// Without one, the fields keep their TTLs.
    deadline: Option<Deadline>,
    /// Whether all the fields must exist, or none may.
    must_exist: Option<bool>,
}

impl<'a> Request<'a> {
    fn parse(ctx: &Context, args: Args<'a>, name: &str) -> CommandResult<Self> {
        let (sets, mut options) = (name == "hsetex", Options(args));
        let (mut request, mut has_ttl_option) = (Self::default(), false);
        let mut note_ttl_option = || match std::mem::replace(&mut has_ttl_option, true) {
            true => Err(err(format_args!(
                "Only one of EX, PX, EXAT, PXAT or {} arguments can be specified",
                if sets { "KEEPTTL" } else { "PERSIST" }
            ))),
            false => Ok(()),
        };
        request.deadline = sets.then_some(Some(Time::NEVER));
        while let Some(word) = options.0.split_off_first() {
            match (&*Keyword::of(word), sets) {
                (b"fields", _) if !request.fields.is_empty() => return Err(FIELDS_TWICE),
                (b"fields", _) if options.0.is_empty() => return Err(wrong_arity(name)),
                (b"fields", _) => {
                    let width = 1 + usize::from(sets);
                    request.fields = counted(&mut options, width, "ERR invalid number of fields")?;
                }
                (b"persist", false) | (b"keepttl", true) => {
                    note_ttl_option()?;
                    request.deadline = (!sets).then_some(Some(Time::NEVER));
                }
                (option @ (b"fnx" | b"fxx"), true) => {
                    if request.must_exist.replace(option == b"fxx").is_some() {
                        return Err(err("Only one of FXX or FNX arguments can be specified"));
                    }
                }
                (option, _) => {
                    let unit = Unit::named(option).ok_or_else(|| unknown_argument(word))?;
                    note_ttl_option()?;
                    let amount = options.value().or(Err(fixed("ERR missing expire time")))?;
                    request.deadline = Some(deadline(ctx, amount, unit, name)?);
                }
            }
        }
        let has_fields = !request.fields.is_empty();
        has_fields.then_some(request).ok_or(NO_FIELDS)
    }
}

/// Call it before any write. Returns the memory that giving these fields the deadline will add.
fn admit_deadlines<'a>(
    ctx: &mut Context,
    key: &[u8],
    fields: impl Iterator<Item = &'a [u8]>,
    new: Deadline,
) -> CommandResult<usize> {
    let Some(new) = new.filter(|new| *new != Time::NEVER) else {
        return Ok(0);
    };
    if !ctx.keys.table.version().has_field_deadlines() {
        return Err(fixed(
            "ERR fields can have TTLs only once every member of the group is upgraded",
        ));
    }
    // A field cannot outlast its key's cap, so it must not be promised that.
    let mut fields = fields.peekable();
    if fields.peek().is_some() && hash(ctx, key)?.is_some() {
        ctx.keys.admit_deadline(key, new)?;
    }
    let hash = hash(ctx, key)?;
    let has_none = |field: &&[u8]| hash.is_none_or(|it| it.deadline(field) == Time::NEVER);
    let bytes = fields.filter(has_none).map(deadline_footprint).sum();
    if hash.map_or(0, Hash::deadline_bytes) + bytes > limits::FIELD_DEADLINE_BYTES {
        return Err(fixed(
            "ERR the TTLs of a hash's fields may take at most 16 MiB, counting 128 bytes and \
             twice its name for each",
        ));
    }
    Ok(bytes)
}

/// Gives the deadline to those of the fields that exist and meet the condition.
fn retime(
    ctx: &mut Context,
    key: &[u8],
    fields: Args,
    condition: Condition,
    new: Deadline,
) -> CommandResult<Vec<Verdict>> {
    let Some(hash) = hash(ctx, key)? else {
        return Ok(vec![Verdict::NoField; fields.len()]);
    };
    let changes = |field: &&[u8]| judge(hash, field, condition, new) == Verdict::Changed;
    let changing = Vec::from_iter(fields.iter().copied().filter(changes));
    let bytes = admit_deadlines(ctx, key, changing.into_iter(), new)?;
    // A refusal would leave a lock that never ends, so this may use the headroom.
    if bytes > 0 && !ctx.has_headroom(bytes) {
        return Err(OUT_OF_MEMORY);
    }
    ctx.admit_edits(key, fields.len())?;
    Ok(apply(ctx, key, fields.iter().copied(), condition, new))
}

fn judge(hash: &Hash, field: &[u8], condition: Condition, new: Deadline) -> Verdict {
    match (hash.deadline(field), new) {
        _ if hash.get(field).is_none() => Verdict::NoField,
        (Time::NEVER, Some(Time::NEVER)) => Verdict::NoTtl,
        (old, _) if !condition.allows(old, new) => Verdict::Refused,
        (_, Some(_)) => Verdict::Changed,
        (_, None) => Verdict::Deleted,
    }
}

/// As [`retime`], for a hash that exists and a change that has been admitted.
fn apply<'a>(
    ctx: &mut Context,
    key: &[u8],
    fields: impl Iterator<Item = &'a [u8]>,
    condition: Condition,
    new: Deadline,
) -> Vec<Verdict> {
    let mut verdicts = Vec::new();
    let changed = ctx.keys.edit_each(key, Kind::Hash, fields, |value, field| {
        let verdict = judge(value.and_then(Value::as_hash)?, field, condition, new);
        verdicts.push(verdict);
        let change = new.map_or(Change::Remove(field), |it| Change::FieldDeadline(field, it));
        matches!(verdict, Verdict::Changed | Verdict::Deleted).then_some(change)
    });
    if changed > 0 {
        let event = match new {
            None => "hdel",
            Some(Time::NEVER) => "hpersist",
            Some(_) => "hexpire",
        };
        ctx.keys.announce(key, Class::HASH, event);
        ctx.keys.delete_if_empty(key);
    }
    verdicts
}

fn numbers(verdicts: Vec<Verdict>) -> Reply {
    let numbers = verdicts.into_iter().map(|it| Reply::Integer(it as i64));
    Reply::Array(numbers.collect())
}

fn expire(ctx: &mut Context, args: Args, unit: Unit, name: &str) -> CommandResult {
    hash(ctx, args[0])?;
    let new = deadline(ctx, args[1], unit, name)?;
    let (mut options, mut fields, mut condition) = (Options(&args[2..]), None, None);
    while let Some(word) = options.0.split_off_first() {
        let given = match &*Keyword::of(word) {
            b"fields" if fields.is_some() => return Err(FIELDS_TWICE),
            b"fields" if options.0.len() < 2 => {
                return Err(err(
                    "FIELDS requires at least numfields and one field argument",
                ));
            }
            b"fields" => {
                let bad_count = "ERR Parameter `numFields` should be greater than 0";
                fields = Some(counted(&mut options, 1, bad_count)?);
                continue;
            }
            b"nx" => Condition::NoTtl,
            b"xx" => Condition::HasTtl,
            b"gt" => Condition::Later,
            b"lt" => Condition::Sooner,
            _ => return Err(unknown_argument(word)),
        };
        if condition.replace(given).is_some() {
            return Err(err("Multiple condition flags specified"));
        }
    }
    let condition = condition.unwrap_or(Condition::Always);
    retime(ctx, args[0], fields.ok_or(NO_FIELDS)?, condition, new).map(numbers)
}

fn hpersist(ctx: &mut Context, args: Args) -> CommandResult {
    let fields = only_fields(ctx, args)?;
    retime(ctx, args[0], fields, Condition::Always, Some(Time::NEVER)).map(numbers)
}

fn time_left(ctx: &mut Context, args: Args, unit: Unit) -> CommandResult {
    let (fields, now) = (only_fields(ctx, args)?, ctx.keys.now);
    ctx.keys.table.batch().show_time_left();
    let hash = hash(ctx, args[0])?;
    let left = |field: &&[u8]| {
        let hash = hash.filter(|hash| hash.get(field).is_some());
        match hash.map(|hash| hash.deadline(field)) {
            None => Reply::Integer(Verdict::NoField as i64),
            Some(Time::NEVER) => Reply::Integer(Verdict::NoTtl as i64),
            // Redis rounds a field's seconds up, and a key's to the nearest.
            Some(ends) => Reply::count(unit.millis_to(ends, now).div_ceil(unit.millis() as u64)),
        }
    };
    Ok(Reply::Array(fields.iter().map(left).collect()))
}

fn hsetex(ctx: &mut Context, args: Args) -> CommandResult {
    let (key, request) = (args[0], Request::parse(ctx, &args[1..], "hsetex")?);
    let pairs = request.fields.as_chunks().0;
    let (hash, fields) = (hash(ctx, key)?, pairs.iter().map(|[field, _]| *field));
    let exists = |field| hash.is_some_and(|hash| hash.get(field).is_some());
    if (request.must_exist).is_some_and(|must| fields.clone().any(|it| exists(it) != must)) {
        return Ok(Reply::Integer(0));
    }
    match request.deadline {
        None => hashes::store(ctx, key, pairs, 0)?,
        Some(Some(Time::NEVER)) => hashes::replace(ctx, key, pairs)?,
        Some(new) => {
            let bytes = admit_deadlines(ctx, key, fields.clone(), new)?;
            hashes::store(ctx, key, pairs, bytes)?;
            apply(ctx, key, fields, Condition::Always, new);
        }
    }
    Ok(Reply::Integer(1))
}

fn hgetex(ctx: &mut Context, args: Args) -> CommandResult {
    hash(ctx, args[0])?;
    let request = Request::parse(ctx, &args[1..], "hgetex")?;
    match request.deadline {
        Some(new) => read_and_retime(ctx, args[0], request.fields, new),
        None => hashes::values(ctx, args[0], request.fields).map(Reply::Array),
    }
}

fn hgetdel(ctx: &mut Context, args: Args) -> CommandResult {
    let fields = only_fields(ctx, args)?;
    read_and_retime(ctx, args[0], fields, None)
}

fn read_and_retime(ctx: &mut Context, key: &[u8], fields: Args, new: Deadline) -> CommandResult {
    let values = hashes::values(ctx, key, fields)?.into_iter();
    let verdicts = retime(ctx, key, fields, Condition::Always, new)?;
    // A field that is named twice may be gone the second time.
    let values = values.zip(verdicts).map(|(value, verdict)| match verdict {
        Verdict::NoField => Reply::Null,
        _ => value,
    });
    Ok(Reply::Array(values.collect()))
}
