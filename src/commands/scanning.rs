//! Listing keys, and the cursor and options that every scan shares.

use super::arguments::{Keyword, Options};
use super::error::{SYNTAX, TOO_MANY_ITEMS, admit_reply, fixed};
use super::{Args, CommandError, CommandResult, Context};
use crate::glob::Glob;
use crate::limits;
use crate::resp::Reply;
use crate::table::{Entry, HolderQuery};

/// The most that one step of a scan looks at, whatever its COUNT.
const PAGE_ITEMS: usize = 10_000;
/// The same in bytes, each as often as the pattern goes over it.
const PAGE_BYTES: usize = 4 << 20;
/// What KEYS may match its pattern against, counted in the same way.
const KEYS_BYTES: usize = 32 << 20;

pub(super) fn keys(ctx: &mut Context, args: Args) -> CommandResult {
    let pattern = Glob::new(args[0])?;
    // Looking at a key costs half of what listing it does.
    ctx.admit_items(ctx.keys.table.key_counts(ctx.keys.db).0.div_ceil(2))?;
    let (mut names, mut bytes, user) = (Vec::new(), 0, &*ctx.session.user);
    for name in ctx.keys.scan(0).filter_map(|(_, entry)| Some(entry?.key())) {
        bytes += name.len() * pattern.passes() + user.reading_work(name);
        if bytes > KEYS_BYTES {
            return Err(fixed("ERR the keys are too long for KEYS: use SCAN"));
        }
        names.extend((pattern.matches(name) && user.may_read(name)).then_some(name));
        if names.len() > limits::ITEMS {
            return Err(TOO_MANY_ITEMS);
        }
    }
    let reply = Reply::bulks(names);
    ctx.admit_items(bytes / 256)?;
    Ok(reply)
}

pub(super) fn scan(ctx: &mut Context, args: Args) -> CommandResult {
    let (next, names) = scan_names(ctx, args, Scanned::Keys)?;
    Ok(scan_reply(
        next,
        names.into_iter().map(Reply::Bulk).collect(),
    ))
}

pub(super) fn cursor(word: &[u8]) -> Result<u64, CommandError> {
    let cursor = str::from_utf8(word).ok().and_then(|text| text.parse().ok());
    cursor.ok_or(fixed("ERR invalid cursor"))
}

pub(super) fn scan_reply(next: u64, page: Vec<Reply>) -> Reply {
    Reply::Array(vec![Reply::bulk(next.to_string()), Reply::Array(page)])
}

/// A small collection is one page, however large its members are.
pub(super) fn page_reply(next: u64, page: Vec<&[u8]>) -> CommandResult {
    admit_reply(page.iter().map(|item| item.len()))?;
    Ok(scan_reply(
        next,
        page.into_iter().map(Reply::bulk).collect(),
    ))
}

/// What is being listed, which decides the options.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scanned {
    Keys,
    /// Keys, which may be picked by their holders.
    Locks,
    Fields,
    Members,
}

/// The options of the commands that list things, and how much of a page is used.
pub(super) struct Filter<'a> {
    pattern: Option<Glob>,
    pub count: usize,
    kind: Option<Keyword>,
    /// An owner and an address.
    holder: [Option<HolderQuery<'a>>; 2],
    pub has_values: bool,
    pub seen: usize,
    bytes: usize,
}

impl<'a> Filter<'a> {
    pub(super) fn parse(
        args: Args<'a>,
        count: usize,
        scanned: Scanned,
    ) -> Result<Self, CommandError> {
        let mut filter = Self {
            pattern: None,
            count,
            kind: None,
            holder: [None; 2],
            has_values: true,
            seen: 0,
            bytes: 0,
        };
        let mut options = Options(args);
        while let Some(keyword) = options.keyword() {
            match (&*keyword, scanned) {
                (b"match", _) => filter.pattern = Some(Glob::new(options.value()?)?),
                (b"count", _) => {
                    let count = usize::try_from(options.integer()?).ok();
                    filter.count = count.filter(|count| *count > 0).ok_or(SYNTAX)?;
                }
                (b"type", Scanned::Keys | Scanned::Locks) => {
                    filter.kind = Some(Keyword::of(options.value()?))
                }
                (b"owner", Scanned::Locks) => {
                    filter.holder[0] = Some(HolderQuery::Owner(options.value()?))
                }
                (b"address", Scanned::Locks) => {
                    filter.holder[1] = Some(HolderQuery::Address(options.value()?))
                }
                (b"novalues", Scanned::Fields) => filter.has_values = false,
                (b"novalues", Scanned::Members) => {
                    return Err(fixed("ERR NOVALUES option can only be used in HSCAN"));
                }
                _ => return Err(SYNTAX),
            }
        }
        Ok(filter)
    }

    pub(super) fn matches(&self, name: &[u8]) -> bool {
        self.pattern
            .as_ref()
            .is_none_or(|pattern| pattern.matches(name))
    }

    /// Refuses names that would take too long to match in one step.
    pub(super) fn admit_matching<'n>(
        &self,
        names: impl Iterator<Item = &'n [u8]>,
    ) -> Result<(), CommandError> {
        let passes = self.pattern.as_ref().map_or(0, Glob::passes);
        let fits = names.map(<[u8]>::len).sum::<usize>() * passes <= KEYS_BYTES;
        fits.then_some(())
            .ok_or(fixed("ERR the names are too long for this pattern"))
    }

    /// Counts something that was looked at, and returns whether the page should end with it.
    pub(super) fn fills_page(&mut self, name: &[u8], value_bytes: usize) -> bool {
        self.seen += 1;
        self.bytes += name.len() * self.pattern.as_ref().map_or(1, Glob::passes) + value_bytes;
        self.seen >= self.count.min(PAGE_ITEMS) || self.bytes >= PAGE_BYTES
    }
}

/// One step of a scan of keys: the next cursor, and the names that pass the options and that the
/// user may read.
pub(super) fn scan_names(
    ctx: &mut Context,
    args: Args,
    scanned: Scanned,
) -> Result<(u64, Vec<Vec<u8>>), CommandError> {
    let mut cursor = cursor(args[0])? as usize;
    let mut filter = Filter::parse(&args[1..], 10, scanned)?;
    let holder = Vec::from_iter(filter.holder.into_iter().flatten());
    let mut holder_work = 0;
    let (mut entries, mut names) = (ctx.keys.scan(cursor), Vec::new());
    for (next, entry) in entries.by_ref() {
        let wanted = entry.filter(|entry| {
            let kind = entry.kind().name().as_bytes();
            filter.kind.as_deref().is_none_or(|wanted| wanted == kind)
                && filter.matches(entry.key())
                && ctx.session.user.may_read(entry.key())
                && ctx.keys.is_held_by(entry, &holder)
        });
        names.extend(wanted.map(|entry| entry.key().to_vec()));
        cursor = next;
        let name = entry.map_or(&[][..], Entry::key);
        let work: usize = holder.iter().filter_map(|it| Some(it.work(entry?))).sum();
        holder_work += work;
        if filter.fills_page(name, work + ctx.session.user.reading_work(name)) {
            break;
        }
    }
    let next = entries.next().map_or(0, |_| cursor as u64);
    drop(entries);
    ctx.admit_items(filter.seen + (holder_work / 256).min(PAGE_ITEMS))?;
    Ok((next, names))
}
