//! LOCK.OBSERVE: following a name's exclusive holder without queueing for it.

use super::fields::Field;
use crate::commands::arguments::integer;
use crate::commands::error::SYNTAX;
use crate::commands::{Args, CommandResult, Context, Outcome, Wait};
use crate::limits;
use crate::resp::Reply;
use crate::table::{Kind, Token, View};

/// The token of the lease on the whole of a name, or 0, and the reply that says so.
pub(crate) fn observation(keys: &mut View, name: &[u8]) -> (Token, Reply) {
    let entry = keys.get(name).filter(|it| it.kind() != Kind::Leases);
    let token = entry.map_or(Token(0), |it| it.token());
    // A longer value is no owner, and every observer would get a copy.
    let owner = entry.and_then(|it| it.string());
    let owner = owner.filter(|it| it.len() <= limits::LOCK_TEXT_BYTES);
    let reply = vec![Reply::count(token.0), Reply::bulk_or_null(owner)];
    (token, Reply::Array(reply))
}

pub(super) fn observe(ctx: &mut Context, args: Args) -> CommandResult<Outcome> {
    let (name, known) = (Field::Name.bounded(args[0])?, super::token(args[1])?);
    let wait = match &args[2..] {
        [] => 0,
        [option, millis] if option.eq_ignore_ascii_case(b"wait") => {
            Field::Wait.unsigned(integer(millis)?)?
        }
        _ => return Err(SYNTAX),
    };
    let (token, reply) = observation(&mut ctx.keys, name);
    Ok(match token == known && wait > 0 && !ctx.nested {
        true => Outcome::block(Wait::Change(name.into(), token), ctx.keys.now.after(wait)),
        false => Outcome::Reply(reply),
    })
}
