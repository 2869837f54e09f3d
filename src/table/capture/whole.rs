//! An entry, copied in one step.

use crate::clock::Time;
use crate::table::effect::{Change, Effect, End, Grant, KeyWriter};
use crate::table::origin::Origins;
use crate::table::provenance::StoredOrigin;
use crate::table::receipts::Receipt;
use crate::table::{Claim, Db, Entry, Hash, Value};
use crate::version::Version;

/// Writes the effects that build this entry from nothing.
pub(super) fn describe(
    db: Db,
    entry: &Entry,
    version: Version,
    origins: Option<&Origins>,
    out: &mut Vec<u8>,
) {
    let mut key = KeyWriter::new(db, entry.key(), version);
    let mut said = None;
    let mut attribute_to = |id, out: &mut Vec<u8>| {
        if let Some(origins) = origins.filter(|_| said.replace(id) != Some(id)) {
            Effect::By(StoredOrigin::of(origins.peek(id))).encode(out);
        }
    };
    attribute_to(entry.origin, out);
    let mut write = |change: Change| key.write(change, out);
    match entry.string() {
        Some(value) => write(Change::Put(value, entry.grant())),
        None => write(Change::Create(entry.kind(), entry.grant())),
    }
    match entry.value() {
        None | Some(Value::String(_)) => {
            if let Some(cap) = entry.max_hold(entry.token()) {
                write(Change::MaxHold(entry.token(), cap));
            }
        }
        Some(Value::Hash(hash)) => {
            let fields = hash.fields().iter();
            (fields.flat_map(|(field, value)| describe_field(hash, field, value))).for_each(write);
        }
        Some(Value::List(items)) => {
            items
                .iter()
                .for_each(|item| write(Change::Push(End::Back, item)));
        }
        Some(Value::Set(members)) => {
            members
                .iter()
                .for_each(|(name, ())| write(Change::AddMember(name)));
        }
        Some(Value::Sorted(members)) => {
            let members = members.iter_from(0);
            members.for_each(|(name, score)| write(Change::SetScore(name, score)));
        }
        Some(Value::Leases(leases)) => {
            if let Some(stock) = leases.stock {
                write(Change::Stock(stock));
            }
            for (receipt, is_current) in leases.receipts.iter() {
                write(Change::Receipt(
                    &receipt.owner,
                    receipt.token,
                    receipt.until,
                ));
                if !is_current {
                    superseding(receipt).into_iter().for_each(&mut write);
                }
            }
            for holder in leases.holders() {
                attribute_to(holder.origin, out);
                let change = Change::Hold(&holder.owner, holder.claim, holder.grant);
                key.write(change, out);
                if let Some(cap) = holder.max_hold {
                    key.write(Change::MaxHold(holder.grant.token, cap), out);
                }
            }
        }
    }
}

/// The changes that add this field to a hash.
pub(super) fn describe_field<'a>(
    hash: &Hash,
    field: &'a [u8],
    value: &'a [u8],
) -> impl Iterator<Item = Change<'a>> + use<'a> {
    let deadline = Some(hash.deadline(field)).filter(|it| *it != Time::NEVER);
    let deadline = deadline.map(|it| Change::FieldDeadline(field, it));
    [Change::SetField { field, value }]
        .into_iter()
        .chain(deadline)
}

/// A reservation that comes and goes, which is what supersedes a receipt. Every release reads
/// these two effects that way, so a snapshot needs no effect of its own for it.
fn superseding(receipt: &Receipt) -> [Change<'_>; 2] {
    let claim = Claim::Counted {
        units: 0,
        limit: None,
    };
    let grant = Grant {
        token: receipt.token,
        granted: Time(0),
        renewed: Time(0),
        deadline: receipt.until,
    };
    [
        Change::Hold(&receipt.owner, claim, grant),
        Change::Unhold(receipt.token),
    ]
}
