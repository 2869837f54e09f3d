//! The part of Lua that runs without the VM. A script with anything else in it is not accepted.
//!
//! ```text
//! statement  local NAMES = VALUES | LOCAL = value | command | return [value]
//!            if value then ... {elseif value then ...} [else ...] end
//!            for NAME, NAME in ipairs(KEYS) do ... end
//! value      nil | true | false | DIGITS | 'text' | LOCAL | KEYS[value] | ARGV[value] | #KEYS | #ARGV
//!            (value) | not value | -value | value OPERATOR value | tonumber(value) | command
//!            redis.status_reply('OK') | redis.error_reply('text')
//! command    redis.call(VALUES) | redis.pcall(VALUES)
//! ```
//!
//! The script has compiled, so this need not refuse what is not Lua. No statement starts with a
//! mark, so a value that goes on in an unknown way, as in `1.5` or `a .. b`, fails at that mark.

use super::{Expression, LOCALS, List, Native, Operator, Statement, Value, WORDS};
use crate::script::dialect::{Token, next_token};

/// This bounds the depth of the tree too.
const TOKENS: usize = 400;

/// The names that mean something here, which no local may hide.
const GLOBALS: [&[u8]; 5] = [b"redis", b"KEYS", b"ARGV", b"ipairs", b"tonumber"];

/// Each with its tokens and its precedence. A longer one comes before its prefix.
const OPERATORS: [(&str, Operator, u8); 10] = [
    ("or", Operator::Or, 1),
    ("and", Operator::And, 2),
    ("= =", Operator::Equal, 3),
    ("~ =", Operator::Unequal, 3),
    ("< =", Operator::AtMost, 3),
    ("<", Operator::Less, 3),
    ("> =", Operator::AtLeast, 3),
    (">", Operator::Greater, 3),
    ("+", Operator::Plus, 4),
    ("-", Operator::Minus, 4),
];

impl Native {
    /// `source` must have compiled.
    pub(in crate::script) fn recognise(mut source: &[u8]) -> Option<Self> {
        let mut tokens = Vec::new();
        while let Some(token) = next_token(&mut source) {
            match token {
                Token::Blank(_) => {}
                Token::Code(text) | Token::Quoted(text) if tokens.len() < TOKENS => {
                    tokens.push(text);
                }
                _ => return None,
            }
        }
        let mut parser = Parser {
            rest: &tokens,
            scope: Vec::new(),
            slots: 0,
            in_loop: false,
        };
        let body = parser.block()?;
        let weight = |token: &&[u8]| size_of::<Expression>() + token.len();
        let bytes = tokens.iter().map(weight).sum();
        parser.rest.is_empty().then_some(Self { body, bytes })
    }
}

struct Parser<'a> {
    rest: &'a [&'a [u8]],
    /// The locals that can be seen, with their slots. The innermost is last.
    scope: Vec<(&'a [u8], usize)>,
    slots: usize,
    in_loop: bool,
}

impl<'a> Parser<'a> {
    fn block(&mut self) -> Option<Vec<Statement>> {
        let (mut statements, outer) = (Vec::new(), self.scope.len());
        while !self.is_at_block_end() {
            self.statement(&mut statements)?;
            self.take(";");
        }
        self.scope.truncate(outer);
        Some(statements)
    }

    fn is_at_block_end(&self) -> bool {
        matches!(self.rest, [] | [b"end" | b"else" | b"elseif", ..])
    }

    fn statement(&mut self, block: &mut Vec<Statement>) -> Option<()> {
        let statement = match self.next()? {
            b"local" => return self.locals(block),
            b"if" => self.branches()?,
            b"for" => self.for_each_key()?,
            b"return" if self.is_at_block_end() || self.take(";") => {
                Statement::Return(Expression::Constant(Value::Nil))
            }
            b"return" => Statement::Return(self.value()?),
            b"redis" => Statement::Evaluate(self.redis_function()?),
            name => {
                self.expect("=")?;
                Statement::Assign(self.slot(name)?, self.value()?)
            }
        };
        block.push(statement);
        Some(())
    }

    fn locals(&mut self, block: &mut Vec<Statement>) -> Option<()> {
        let names = self.several(Self::next)?;
        self.expect("=")?;
        // The values come first, since they do not see the new names.
        let values = self.several(Self::value)?;
        if names.len() != values.len() {
            return None;
        }
        for (name, value) in names.into_iter().zip(values) {
            block.push(Statement::Assign(self.declare(name)?, value));
        }
        Some(())
    }

    /// What follows an `if` or an `elseif`.
    fn branches(&mut self) -> Option<Statement> {
        let test = self.value()?;
        self.expect("then")?;
        let then = self.block()?;
        let otherwise = match self.next()? {
            b"elseif" => vec![self.branches()?],
            b"else" => self.block().filter(|_| self.take("end"))?,
            _end => Vec::new(),
        };
        Some(Statement::If(test, then, otherwise))
    }

    /// Loops may not nest, so a run is short.
    fn for_each_key(&mut self) -> Option<Statement> {
        let [index, key] = self.several(Self::next)?[..] else {
            return None;
        };
        self.expect("in ipairs ( KEYS ) do")?;
        if std::mem::replace(&mut self.in_loop, true) {
            return None;
        }
        let outer = self.scope.len();
        let slot = self.declare(index)?;
        self.declare(key)?;
        let body = self.block()?;
        self.expect("end")?;
        self.scope.truncate(outer);
        self.in_loop = false;
        Some(Statement::ForEachKey(slot, body))
    }

    fn value(&mut self) -> Option<Expression> {
        self.value_above(0)
    }

    /// A value whose operators all bind more tightly than `floor`.
    fn value_above(&mut self, floor: u8) -> Option<Expression> {
        let mut left = self.operand()?;
        while let Some((_, operator, precedence)) = (OPERATORS.into_iter())
            .find(|&(tokens, _, precedence)| precedence > floor && self.take(tokens))
        {
            left = Expression::Binary(operator, [left, self.value_above(precedence)?].into());
        }
        Some(left)
    }

    fn operand(&mut self) -> Option<Expression> {
        Some(match self.next()? {
            b"nil" => Expression::Constant(Value::Nil),
            b"true" => Expression::Constant(Value::Boolean(true)),
            b"false" => Expression::Constant(Value::Boolean(false)),
            b"not" => Expression::Not(self.operand()?.into()),
            b"-" => {
                let zero = Expression::Constant(Value::Integer(0));
                Expression::Binary(Operator::Minus, [zero, self.operand()?].into())
            }
            b"(" => self.value_until(")")?,
            b"#" if self.take("KEYS") => Expression::Length(List::Keys),
            b"#" if self.take("ARGV") => Expression::Length(List::Arguments),
            b"KEYS" if self.take("[") => {
                Expression::Item(List::Keys, self.value_until("]")?.into())
            }
            b"ARGV" if self.take("[") => {
                Expression::Item(List::Arguments, self.value_until("]")?.into())
            }
            b"tonumber" if self.take("(") => Expression::ToNumber(self.value_until(")")?.into()),
            b"redis" => self.redis_function()?,
            [b'\'' | b'"', text @ .., _] if !text.contains(&b'\\') => Expression::Text(text.into()),
            digits @ [b'0'..=b'9', ..] => {
                Expression::Constant(Value::Integer(Value::Text(digits).to_integer()?))
            }
            name => Expression::Local(self.slot(name)?),
        })
    }

    fn value_until(&mut self, closing: &str) -> Option<Expression> {
        self.value().filter(|_| self.take(closing))
    }

    /// What follows `redis`.
    fn redis_function(&mut self) -> Option<Expression> {
        self.expect(".")?;
        let name = self.next()?;
        self.expect("(")?;
        let arguments = self.several(Self::value)?;
        self.expect(")")?;
        match (name, &arguments[..]) {
            (b"call" | b"pcall", words) if words.len() <= WORDS => {
                Some(Expression::Command(arguments))
            }
            (b"status_reply", [Expression::Text(text)]) if **text == *b"OK" => {
                Some(Expression::Constant(Value::Ok))
            }
            (b"error_reply", [Expression::Text(_)]) => Some(Expression::Error),
            _ => None,
        }
    }

    fn declare(&mut self, name: &'a [u8]) -> Option<usize> {
        let slot = self.slots;
        self.slots += 1;
        self.scope.push((name, slot));
        (slot < LOCALS && !GLOBALS.contains(&name)).then_some(slot)
    }

    fn slot(&self, name: &[u8]) -> Option<usize> {
        let &(_, slot) = self.scope.iter().rfind(|(known, _)| *known == name)?;
        Some(slot)
    }

    /// One or more, with commas between them.
    fn several<T>(&mut self, rule: fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = vec![rule(self)?];
        while self.take(",") {
            items.push(rule(self)?);
        }
        Some(items)
    }

    fn expect(&mut self, tokens: &str) -> Option<()> {
        self.take(tokens).then_some(())
    }

    /// Reads all of these space-separated tokens, or none.
    fn take(&mut self, tokens: &str) -> bool {
        let mut rest = self.rest;
        let is_next = |token: &str| rest.split_off_first() == Some(&token.as_bytes());
        let found = tokens.split(' ').all(is_next);
        if found {
            self.rest = rest;
        }
        found
    }

    fn next(&mut self) -> Option<&'a [u8]> {
        self.rest.split_off_first().copied()
    }
}
