//! A hash: fields with values, some of which may have deadlines of their own.

use super::{Members, Sorted, member_footprint};
use crate::clock::Time;

#[derive(Default)]
pub(crate) struct Hash {
    fields: Members<Box<[u8]>>,
    /// Absent unless some field has a deadline.
    deadlines: Option<Box<Deadlines>>,
}

#[derive(Default)]
struct Deadlines {
    /// A field's score is its deadline, which is far below 2^53 and so exact.
    by_field: Sorted,
    first: Time,
    last: Time,
    /// The key's own. Its entry has only the time at which the timer is next due.
    of_key: Time,
    bytes: usize,
}

/// What a field's deadline takes.
pub(crate) fn deadline_footprint(field: &[u8]) -> usize {
    2 * member_footprint(field)
}

impl Hash {
    pub(crate) fn fields(&self) -> &Members<Box<[u8]>> {
        &self.fields
    }

    pub(crate) fn len(&self) -> usize {
        self.fields.len()
    }

    pub(crate) fn get(&self, field: &[u8]) -> Option<&[u8]> {
        self.fields.get(field).map(|value| &**value)
    }

    /// [`Time::NEVER`] for a field that has none, or is absent.
    pub(crate) fn deadline(&self, field: &[u8]) -> Time {
        let score = (self.deadlines.as_ref()).and_then(|it| it.by_field.score(field));
        score.map_or(Time::NEVER, |score| Time(score as u64))
    }

    /// The sum of [`deadline_footprint`] over the fields that have one.
    pub(crate) fn deadline_bytes(&self) -> usize {
        self.deadlines.as_ref().map_or(0, |it| it.bytes)
    }

    /// How many fields have ended, and have yet to be removed.
    pub(crate) fn ended_by(&self, now: Time) -> usize {
        let deadlines = self.deadlines.as_ref().filter(|it| it.first <= now);
        deadlines.map_or(0, |it| {
            it.by_field.count_while(|score, _| score as u64 <= now.0)
        })
    }

    /// The fields that have deadlines, earliest first.
    pub(super) fn by_deadline(&self) -> impl Iterator<Item = &[u8]> {
        let scored = (self.deadlines.iter()).flat_map(|it| it.by_field.iter_from(0));
        scored.map(|(field, _)| field)
    }

    /// When the last field ends, if they all do.
    pub(super) fn fields_end(&self) -> Time {
        let deadlines = self.deadlines.as_ref();
        let of_all = deadlines.filter(|it| it.by_field.len() == self.len());
        of_all.map_or(Time::NEVER, |it| it.last)
    }

    pub(super) fn key_deadline(&self) -> Option<Time> {
        self.deadlines.as_ref().map(|it| it.of_key)
    }

    /// Call it after any change. Returns when the key or a field next ends.
    pub(super) fn keep_key_deadline(&mut self, deadline: Time) -> Time {
        self.deadlines.as_mut().map_or(deadline, |it| {
            it.of_key = deadline;
            deadline.min(it.first)
        })
    }

    /// The field keeps its deadline. Returns by how many bytes the hash grew, as do those below.
    pub(super) fn set(&mut self, field: &[u8], value: &[u8]) -> isize {
        let replaced = self.fields.insert(field, value.into());
        let name = member_footprint(field) as isize;
        value.len() as isize + replaced.map_or(name, |old| -(old.len() as isize))
    }

    /// `None` if the field is absent.
    pub(super) fn remove(&mut self, field: &[u8]) -> Option<isize> {
        let freed = member_footprint(field) + self.fields.remove(field)?.len();
        Some(self.index(field, Time::NEVER) - freed as isize)
    }

    /// `None` if the field is absent.
    pub(super) fn set_deadline(&mut self, field: &[u8], deadline: Time) -> Option<isize> {
        self.fields.get(field)?;
        Some(self.index(field, deadline))
    }

    fn index(&mut self, field: &[u8], deadline: Time) -> isize {
        if self.deadlines.is_none() && deadline == Time::NEVER {
            return 0;
        }
        let deadlines = self.deadlines.get_or_insert_default();
        let by_field = &mut deadlines.by_field;
        let added = match deadline {
            Time::NEVER => -isize::from(by_field.remove(field).is_some()),
            Time(millis) => isize::from(by_field.insert(field, millis as f64)),
        };
        let grown = added * deadline_footprint(field) as isize;
        deadlines.bytes = deadlines.bytes.strict_add_signed(grown);
        match by_field.lowest_and_highest() {
            Some(scores) => [deadlines.first, deadlines.last] = scores.map(|it| Time(it as u64)),
            None => self.deadlines = None,
        }
        grown
    }
}
