//! Runs simple scripts without the VM, whose calls cost more than the commands that they make.
//!
//! `parse.rs` accepts the little Lua that it takes to compare and act. This file runs it, and knows
//! only the usual course. At anything else, such as an error, a fraction or an array, it gives up.
//! The interpreter then runs the script from its start, and is handed the replies so far in place
//! of sending those commands again. Nothing here has any other effect, so it takes the same turns.

mod parse;

use std::cell::OnceCell;

use super::Call;
use super::meter::Meter;
use crate::resp::Reply;

// Within these bounds a run comes near none of the interpreter's limits on sizes.
pub(super) const COMMANDS: usize = 16;
const WORDS: usize = 8;
const LOCALS: usize = 12;
const INPUTS: usize = 32;
const TEXT_BYTES: usize = 1024;
/// Reading a longer number would cost more than the step that it counts as.
const DIGITS: usize = 20;

#[derive(Debug)]
pub(super) struct Native {
    body: Vec<Statement>,
    /// About how much memory it takes.
    pub bytes: usize,
}

/// A local is known by its slot, which no other declaration shares.
#[derive(Debug)]
enum Statement {
    Assign(usize, Expression),
    Evaluate(Expression),
    If(Expression, Vec<Self>, Vec<Self>),
    /// `for index, key in ipairs(KEYS)`. The key's slot follows this one, the index's.
    ForEachKey(usize, Vec<Self>),
    Return(Expression),
}

#[derive(Debug)]
enum Expression {
    Constant(Value<'static>),
    Text(Box<[u8]>),
    Local(usize),
    Item(List, Box<Self>),
    Length(List),
    Not(Box<Self>),
    ToNumber(Box<Self>),
    Binary(Operator, Box<[Self; 2]>),
    /// `redis.call` or `redis.pcall`. They differ only after an error.
    Command(Vec<Self>),
    /// `redis.error_reply`. Like every error, it is left to the interpreter.
    Error,
}

#[derive(Clone, Copy, Debug)]
enum List {
    Keys,
    Arguments,
}

#[derive(Clone, Copy, Debug)]
enum Operator {
    Or,
    And,
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
    Plus,
    Minus,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Value<'a> {
    Nil,
    Boolean(bool),
    /// One that a double holds exactly.
    Integer(i64),
    Text(&'a [u8]),
    /// A table `{ok = "OK"}`.
    Ok,
}

impl<'a> Value<'a> {
    fn integer(number: i64) -> Option<Self> {
        (number.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS).then_some(Self::Integer(number))
    }

    fn text(bytes: &'a [u8]) -> Option<Self> {
        (bytes.len() <= TEXT_BYTES).then_some(Self::Text(bytes))
    }

    fn from_reply(reply: &'a Reply) -> Option<Self> {
        match reply {
            Reply::Null => Some(Self::Boolean(false)),
            Reply::Integer(number) => Self::integer(*number),
            Reply::Bulk(bytes) => Self::text(bytes),
            Reply::Status(text) if text == "OK" => Some(Self::Ok),
            _ => None,
        }
    }

    fn to_reply(self) -> Reply {
        match self {
            Self::Nil | Self::Boolean(false) => Reply::Null,
            Self::Boolean(true) => Reply::Integer(1),
            Self::Integer(number) => Reply::Integer(number),
            Self::Text(bytes) => Reply::bulk(bytes),
            Self::Ok => Reply::OK,
        }
    }

    fn is_true(self) -> bool {
        !matches!(self, Self::Nil | Self::Boolean(false))
    }

    /// As arithmetic and `tonumber` read it.
    fn to_integer(self) -> Option<i64> {
        match self {
            Self::Integer(number) => Some(number),
            Self::Text(digits) if digits.len() <= DIGITS => {
                Self::integer(str::from_utf8(digits).ok()?.parse().ok()?)?.to_integer()
            }
            _ => None,
        }
    }
}

/// The replies to the commands of one run, in order.
#[derive(Default)]
pub(super) struct Replies([OnceCell<Reply>; COMMANDS]);

impl Replies {
    /// Answers the first commands with these replies, and passes later ones to `call`.
    pub(super) fn then<'a>(&'a mut self, call: &'a mut Call) -> impl FnMut(&[&[u8]]) -> Reply + 'a {
        let mut known = self.0.iter_mut().map_while(OnceCell::take);
        move |command| known.next().unwrap_or_else(|| call(command))
    }
}

impl Native {
    /// Gives `None` if the interpreter must take over, with `replies`.
    pub(super) fn run(
        &self,
        [keys, args]: [&[&[u8]]; 2],
        replies: &Replies,
        meter: &Meter,
        call: &mut Call,
    ) -> Option<Reply> {
        let mut inputs = keys.iter().chain(args);
        if keys.len() + args.len() > INPUTS || inputs.any(|input| input.len() > TEXT_BYTES) {
            return None;
        }
        let mut run = Run {
            keys,
            args,
            locals: [Value::Nil; LOCALS],
            replies,
            sent: 0,
            meter,
            call,
        };
        let returned = run.block(&self.body)?;
        // Only now, since the interpreter counts the commands that it takes over.
        (0..run.sent).for_each(|_| meter.note_command());
        Some(returned.unwrap_or(Value::Nil).to_reply())
    }
}

/// Each of its methods gives `None` to give up.
struct Run<'a> {
    keys: &'a [&'a [u8]],
    args: &'a [&'a [u8]],
    locals: [Value<'a>; LOCALS],
    replies: &'a Replies,
    sent: usize,
    meter: &'a Meter,
    call: &'a mut Call<'a>,
}

impl<'a> Run<'a> {
    /// Gives what the script returned, if it did so in this block.
    fn block(&mut self, statements: &'a [Statement]) -> Option<Option<Value<'a>>> {
        for statement in statements {
            let mut returned = None;
            match statement {
                Statement::Assign(slot, value) => self.locals[*slot] = self.evaluate(value)?,
                Statement::Evaluate(call) => _ = self.evaluate(call)?,
                Statement::If(test, then, otherwise) => {
                    let passed = self.evaluate(test)?.is_true();
                    returned = self.block(if passed { then } else { otherwise })?;
                }
                Statement::ForEachKey(slot, body) => returned = self.for_each_key(*slot, body)?,
                Statement::Return(value) => returned = Some(self.evaluate(value)?),
            }
            if returned.is_some() {
                return Some(returned);
            }
        }
        Some(None)
    }

    fn for_each_key(&mut self, slot: usize, body: &'a [Statement]) -> Option<Option<Value<'a>>> {
        for (index, key) in (1..).zip(self.keys) {
            self.meter.step().ok()?;
            self.locals[slot] = Value::Integer(index);
            self.locals[slot + 1] = Value::Text(key);
            if let Some(returned) = self.block(body)? {
                return Some(Some(returned));
            }
        }
        Some(None)
    }

    fn evaluate(&mut self, expression: &'a Expression) -> Option<Value<'a>> {
        Some(match expression {
            Expression::Constant(value) => *value,
            Expression::Text(bytes) => Value::text(bytes)?,
            Expression::Local(slot) => self.locals[*slot],
            Expression::Item(list, index) => {
                let Value::Integer(index @ 1..) = self.evaluate(index)? else {
                    return None;
                };
                let item = self.list(*list).get(usize::try_from(index - 1).ok()?);
                item.map_or(Value::Nil, |item| Value::Text(item))
            }
            Expression::Length(list) => Value::Integer(self.list(*list).len() as i64),
            Expression::Not(operand) => Value::Boolean(!self.evaluate(operand)?.is_true()),
            Expression::ToNumber(operand) => Value::Integer(self.evaluate(operand)?.to_integer()?),
            Expression::Binary(operator, operands) => self.binary(*operator, operands)?,
            Expression::Command(words) => self.command(words)?,
            Expression::Error => return None,
        })
    }

    fn list(&self, list: List) -> &'a [&'a [u8]] {
        match list {
            List::Keys => self.keys,
            List::Arguments => self.args,
        }
    }

    fn binary(&mut self, operator: Operator, operands: &'a [Expression; 2]) -> Option<Value<'a>> {
        use {Operator::*, Value::*};
        let left = self.evaluate(&operands[0])?;
        if matches!((operator, left.is_true()), (Or, true) | (And, false)) {
            return Some(left);
        }
        Some(match (operator, left, self.evaluate(&operands[1])?) {
            (Or | And, _, right) => right,
            // Two tables are equal only if they are the same one.
            (_, Ok, Ok) => return None,
            (Equal, left, right) => Boolean(left == right),
            (Unequal, left, right) => Boolean(left != right),
            (Less, Integer(left), Integer(right)) => Boolean(left < right),
            (AtMost, Integer(left), Integer(right)) => Boolean(left <= right),
            (Greater, Integer(left), Integer(right)) => Boolean(left > right),
            (AtLeast, Integer(left), Integer(right)) => Boolean(left >= right),
            (Plus, left, right) => Value::integer(left.to_integer()? + right.to_integer()?)?,
            (Minus, left, right) => Value::integer(left.to_integer()? - right.to_integer()?)?,
            _ => return None,
        })
    }

    fn command(&mut self, words: &'a [Expression]) -> Option<Value<'a>> {
        let mut numbers = [itoa::Buffer::new(); WORDS];
        let mut command = [&[][..]; WORDS];
        for ((word, digits), place) in words.iter().zip(&mut numbers).zip(&mut command) {
            *place = match self.evaluate(word)? {
                Value::Text(bytes) => bytes,
                Value::Integer(number) => digits.format(number).as_bytes(),
                _ => return None,
            };
        }
        let place = self.replies.0.get(self.sent)?;
        let reply = place.get_or_init(|| (self.call)(&command[..words.len()]));
        self.sent += 1;
        // A slow command may have used up the time limit.
        self.meter.step().ok()?;
        Value::from_reply(reply)
    }
}
