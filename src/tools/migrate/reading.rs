//! Reads Redis's keys in pipelines: strings many at a time, and collections page by page. So a
//! live Redis is not held up, and its replies take little of its memory.

use anyhow::{Context, Result, ensure};
use redis::{Pipeline, Value, cmd};

use super::node::{Node, decode, refusal, unused_key};
use crate::escape::escape;
use crate::limits;
use crate::table::{Entry, Kind, deadline_footprint, member_footprint};
use crate::tools::info::Info;

/// A batch has at most this many keys, and keys of the usual size take at most this many bytes.
const BATCH_KEYS: usize = 1000;
const BATCH_BYTES: u64 = 4 << 20;
/// The items in a collection's first page.
const PAGE_ITEMS: u64 = 16;
/// Pages grow by these factors, and a pipeline asks for as many times fewer.
const SCALES: [usize; 3] = [1, 8, 64];

const NO_TTL: i64 = -1;
const ABSENT: i64 = -2;

pub(super) struct Key {
    pub name: Vec<u8>,
    pub kind: Kind,
    /// Milliseconds, as of its last page.
    pub ttl: Option<u64>,
    /// A string's value, or the items. A value follows each field, and a score each member.
    pub parts: Vec<Vec<u8>>,
    /// The fields that have TTLs, by their places in `parts`, with their milliseconds.
    pub field_ttls: Vec<(usize, u64)>,
    /// What Leasehold cannot hold of it. It is then read no further.
    pub obstacle: Option<String>,
    list_bytes: usize,
    deadline_bytes: usize,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// Its next page starts at this offset or cursor.
    Unfinished(u64),
    Finished,
    Gone,
}

pub(super) struct Reader<'a> {
    node: &'a mut Node,
    has_field_ttls: bool,
    batch_keys: u64,
}

impl<'a> Reader<'a> {
    pub(super) async fn new(node: &'a mut Node, info: &Info) -> Result<Self> {
        let mut question = cmd("HPTTL");
        question.arg(unused_key()).arg(&["FIELDS", "1", ""]);
        let answer = node.attempt(&question).await?;
        let usual_bytes = info.count("used_memory_dataset") / info.key_count().max(1);
        Ok(Self {
            batch_keys: (BATCH_BYTES / usual_bytes.max(1)).clamp(1, BATCH_KEYS as u64),
            has_field_ttls: !answer.is_err_and(|refusal| refusal.contains("unknown command")),
            node,
        })
    }

    pub(super) async fn select(&mut self, db: u32) -> Result<()> {
        self.node.call(cmd("SELECT").arg(db)).await
    }

    /// The next cursor, and some names. A name may come more than once.
    pub(super) async fn scan(&mut self, cursor: u64) -> Result<(u64, Vec<Vec<u8>>)> {
        let mut scan = cmd("SCAN");
        scan.arg(cursor).arg("COUNT").arg(self.batch_keys);
        self.node.call(&scan).await
    }

    /// Those of the keys that still exist. One that `is_wanted` refuses is left unfinished.
    pub(super) async fn read(
        &mut self,
        names: Vec<Vec<u8>>,
        is_wanted: impl Fn(&Key) -> bool,
    ) -> Result<Vec<Key>> {
        let (mut keys, others) = self.read_strings(names).await?;
        let mut commands = Pipeline::with_capacity(others.len());
        for name in &others {
            commands.cmd("TYPE").arg(name);
        }
        for (name, reply) in others.into_iter().zip(self.node.send(&commands).await?) {
            let kind: String = decode(reply).with_context(|| cannot_read(&name))?;
            // A live Redis may have given the name to a string since.
            if kind != "none" && kind != Kind::String.name() {
                keys.push(Key::new(name, &kind));
            }
        }
        for round in 0.. {
            let needs_more = |key: &&mut Key| {
                matches!(key.state, State::Unfinished(_))
                    && key.obstacle.is_none()
                    && (round == 0 || is_wanted(key))
            };
            let mut unfinished = Vec::from_iter(keys.iter_mut().filter(needs_more));
            if unfinished.is_empty() {
                break;
            }
            let scale = SCALES[round.min(SCALES.len() - 1)];
            for some in unfinished.chunks_mut(BATCH_KEYS / scale) {
                self.read_pages(some, scale as u64).await?;
            }
        }
        keys.retain(Key::exists);
        Ok(keys)
    }

    /// The strings, and the names that are not those of a string.
    async fn read_strings(&mut self, names: Vec<Vec<u8>>) -> Result<(Vec<Key>, Vec<Vec<u8>>)> {
        let (mut strings, mut others) = (Vec::with_capacity(names.len()), Vec::new());
        if names.is_empty() {
            return Ok((strings, others));
        }
        let mut commands = Pipeline::with_capacity(1 + names.len());
        commands.cmd("MGET").arg(&names);
        for name in &names {
            commands.cmd("PTTL").arg(name);
        }
        let mut replies = self.node.send(&commands).await?.into_iter();
        let values = replies.next().unwrap_or_default();
        // These come first, because the refusal of an MGET may not say which key it is for.
        let ttls = (names.iter().zip(replies))
            .map(|(name, ttl)| decode(ttl).with_context(|| cannot_read(name)))
            .collect::<Result<Vec<i64>>>()?;
        let values: Vec<Option<Vec<u8>>> = decode(values)?;
        ensure!(
            values.len() == names.len(),
            "Redis left keys out of a reply"
        );
        for ((name, value), ttl) in names.into_iter().zip(values).zip(ttls) {
            match value {
                Some(value) => strings.push(Key::string(name, value, ttl)),
                None => others.push(name),
            }
        }
        Ok((strings, others))
    }

    async fn read_pages(&mut self, keys: &mut [&mut Key], scale: u64) -> Result<()> {
        let mut commands = Pipeline::with_capacity(2 * keys.len());
        for key in keys.iter() {
            key.ask_for_page(scale, &mut commands);
            // A key that is still there afterwards had not expired when its page was read.
            commands.cmd("PTTL").arg(&key.name);
        }
        let mut replies = self.node.send(&commands).await?.into_iter();
        let (mut hashes, mut questions) = (Vec::new(), Pipeline::new());
        for key in keys {
            let [page, ttl] = [(); 2].map(|()| replies.next().unwrap_or_default());
            let known = key.parts.len();
            let taken = key.take_page(page, ttl, scale);
            taken.with_context(|| cannot_read(&key.name))?;
            if self.has_field_ttls && key.kind == Kind::Hash && key.parts.len() > known {
                let fields = Vec::from_iter(key.parts[known..].iter().step_by(2));
                let question = questions.cmd("HPTTL").arg(&key.name);
                question.arg("FIELDS").arg(fields.len()).arg(fields);
                questions.cmd("PTTL").arg(&key.name);
                hashes.push(key);
            }
        }
        let mut replies = self.node.send(&questions).await?.into_iter();
        for key in hashes {
            let [field_ttls, ttl] = [(); 2].map(|()| replies.next().unwrap_or_default());
            let taken = key.take_field_ttls(field_ttls, ttl);
            taken.with_context(|| cannot_read(&key.name))?;
        }
        Ok(())
    }
}

fn cannot_read(name: &[u8]) -> String {
    format!("cannot read the key {}", escape(name))
}

/// A live Redis may have given the name to a new key.
fn has_changed_type(reply: &Value) -> bool {
    refusal(reply).is_some_and(|refusal| refusal.starts_with("WRONGTYPE"))
}

impl Key {
    fn new(name: Vec<u8>, type_name: &str) -> Self {
        let kinds = [
            Kind::String,
            Kind::Hash,
            Kind::List,
            Kind::Set,
            Kind::Sorted,
        ];
        let kind = kinds.into_iter().find(|kind| kind.name() == type_name);
        let obstacle = match kind {
            None => Some(format!("its type is {}", escape(type_name.as_bytes()))),
            Some(_) if name.len() > limits::ARGUMENT_BYTES => Some("its name is over 8 MiB".into()),
            Some(_) => None,
        };
        Self {
            name,
            kind: kind.unwrap_or(Kind::String),
            ttl: None,
            parts: Vec::new(),
            field_ttls: Vec::new(),
            obstacle,
            list_bytes: 0,
            deadline_bytes: 0,
            state: State::Unfinished(0),
        }
    }

    fn string(name: Vec<u8>, value: Vec<u8>, ttl: i64) -> Self {
        let mut key = Self::new(name, Kind::String.name());
        if value.len() > limits::ARGUMENT_BYTES {
            key.obstacle = Some("it is over 8 MiB".into());
        }
        (key.parts, key.state) = (vec![value], State::Finished);
        key.take_ttl(ttl);
        key
    }

    fn position(&self) -> u64 {
        match self.state {
            State::Unfinished(position) => position,
            State::Finished | State::Gone => unreachable!("it has no next page"),
        }
    }

    fn ask_for_page(&self, scale: u64, commands: &mut Pipeline) {
        let (from, length) = (self.position(), PAGE_ITEMS * scale);
        let command = commands.cmd(match self.kind {
            Kind::Hash => "HSCAN",
            Kind::List => "LRANGE",
            Kind::Set => "SSCAN",
            Kind::Sorted => "ZRANGE",
            Kind::String | Kind::Leases => unreachable!("it is no collection of Redis's"),
        });
        command.arg(&self.name).arg(from);
        match self.kind {
            Kind::Hash | Kind::Set => command.arg("COUNT").arg(length),
            Kind::Sorted => command.arg(from + length - 1).arg("WITHSCORES"),
            _ => command.arg(from + length - 1),
        };
    }

    /// Returns whether the key still exists.
    fn take_ttl(&mut self, ttl: i64) -> bool {
        self.ttl = u64::try_from(ttl).ok();
        if ttl == ABSENT {
            self.state = State::Gone;
        }
        ttl != ABSENT
    }

    fn take_page(&mut self, page: Value, ttl: Value, scale: u64) -> Result<()> {
        let (from, length) = (self.position(), PAGE_ITEMS * scale);
        if has_changed_type(&page) || !self.take_ttl(decode(ttl)?) {
            self.state = State::Gone;
            return Ok(());
        }
        let (next, parts): (_, Vec<Vec<u8>>) = match self.kind {
            Kind::Hash | Kind::Set => {
                let (cursor, parts) = decode(page)?;
                ((cursor != 0).then_some(cursor), parts)
            }
            _ => {
                let parts: Vec<_> = decode(page)?;
                let each = if self.kind == Kind::Sorted { 2 } else { 1 };
                let is_full = parts.len() as u64 == length * each;
                (is_full.then_some(from + length), parts)
            }
        };
        self.state = next.map_or(State::Finished, State::Unfinished);
        self.obstacle = self.count(&parts).map(String::from);
        self.parts.extend(parts);
        Ok(())
    }

    /// Names the limit that the key is past with these parts, if any.
    fn count(&mut self, parts: &[Vec<u8>]) -> Option<&'static str> {
        if self.kind == Kind::List {
            self.list_bytes += parts.iter().map(|it| member_footprint(it)).sum::<usize>();
        }
        if parts.iter().any(|part| part.len() > limits::ARGUMENT_BYTES) {
            return Some("it has an item of over 8 MiB");
        }
        let is_too_long =
            Entry::footprint_of(&self.name, self.list_bytes) > limits::WHOLE_KEY_BYTES;
        is_too_long.then_some("it is a list of over 64 MiB")
    }

    /// `field_ttls` are those of the last page.
    fn take_field_ttls(&mut self, field_ttls: Value, ttl: Value) -> Result<()> {
        if has_changed_type(&field_ttls) || !self.take_ttl(decode(ttl)?) {
            self.state = State::Gone;
            return Ok(());
        }
        let field_ttls: Vec<i64> = decode(field_ttls)?;
        let start = self.parts.len().saturating_sub(2 * field_ttls.len());
        let mut page = self.parts.split_off(start).into_iter();
        for left in field_ttls {
            let (field, value) = (page.next().zip(page.next())).context("a TTL has no field")?;
            match left {
                NO_TTL => {}
                // It has expired since its page was read, and must not come back for ever.
                ABSENT => continue,
                _ => {
                    self.field_ttls.push((self.parts.len(), left.try_into()?));
                    self.deadline_bytes += deadline_footprint(&field);
                }
            }
            self.parts.extend([field, value]);
        }
        if self.deadline_bytes > limits::FIELD_DEADLINE_BYTES {
            self.obstacle = Some("the TTLs of its fields take over 16 MiB".into());
        }
        Ok(())
    }

    /// Whether all that has been read of it will expire.
    pub(super) fn expires(&self) -> bool {
        let all_fields_do =
            self.kind == Kind::Hash && 2 * self.field_ttls.len() == self.parts.len();
        self.ttl.is_some() || all_fields_do
    }

    /// A collection vanishes with its last item.
    fn exists(&self) -> bool {
        let is_emptied = self.state == State::Finished && self.parts.is_empty();
        self.state != State::Gone && (!is_emptied || self.obstacle.is_some())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bulks(words: &[&str]) -> Value {
        let bulk = |word: &&str| Value::BulkString(word.as_bytes().into());
        Value::Array(words.iter().map(bulk).collect())
    }

    fn hash_with_field_ttls(ttls: [i64; 2]) -> Key {
        let mut key = Key::new("hash".into(), "hash");
        let page = Value::Array(vec![Value::Int(0), bulks(&["a", "1", "b", "2"])]);
        key.take_page(page, Value::Int(NO_TTL), 1).unwrap();
        let ttls = Value::Array(ttls.map(Value::Int).into());
        key.take_field_ttls(ttls, Value::Int(NO_TTL)).unwrap();
        key
    }

    #[test]
    fn a_key_that_expires_between_two_pages_is_not_half_copied() {
        let mut key = Key::new("queue".into(), "list");
        let full = bulks(&["item"; PAGE_ITEMS as usize]);
        key.take_page(full, Value::Int(1), 1).unwrap();
        assert!(key.exists() && key.position() == PAGE_ITEMS);
        key.take_page(bulks(&[]), Value::Int(ABSENT), 1).unwrap();
        assert!(!key.exists());
    }

    #[test]
    fn a_lock_that_expires_after_its_value_is_read_does_not_last_for_ever() {
        let lock = |ttl| Key::string("lock".into(), "ann".into(), ttl);
        assert!(!lock(ABSENT).exists());
        assert_eq!((lock(0).ttl, lock(NO_TTL).ttl), (Some(0), None));
    }

    #[test]
    fn a_field_that_expires_after_its_page_is_left_out() {
        let key = hash_with_field_ttls([ABSENT, NO_TTL]);
        assert!(key.exists() && key.obstacle.is_none());
        assert_eq!(key.parts, [b"b", b"2"]);
        assert!(!hash_with_field_ttls([ABSENT, ABSENT]).exists());
        assert!(!key.expires());
        let key = hash_with_field_ttls([ABSENT, 0]);
        assert!(key.exists() && key.expires());
        assert_eq!(key.field_ttls, [(0, 0)]);
    }
}
