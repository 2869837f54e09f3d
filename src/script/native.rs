//! Runs the two scripts that nearly every lock library uses without the VM: compare then delete,
//! and compare then expire. They are recognised by structure. Whatever the parser below does not
//! know in full is left to the interpreter.

use super::convert::located;
use super::{Call, Sha};
use crate::limits::ARGUMENT_BYTES;
use crate::resp::Reply;

/// If `GET key` equals `owner`, run `action`.
#[derive(Debug)]
pub(super) struct Native {
    get: Command,
    owner: Word,
    action: Command,
    /// What to return in place of the action's own reply.
    on_match: Option<Reply>,
    on_mismatch: Reply,
}

#[derive(Debug)]
struct Command {
    words: Vec<Word>,
    line: u32,
}

#[derive(Debug)]
enum Word {
    Literal(Vec<u8>),
    Key(usize),
    Argument(usize),
}

impl Native {
    /// `source` must have compiled.
    pub(super) fn recognise(source: &[u8]) -> Option<Self> {
        let tokens = tokenise(str::from_utf8(source).ok()?)?;
        Parser(&tokens).script()
    }

    /// Gives `None`, having called nothing, if the run is one for the interpreter.
    pub(super) fn run(
        &self,
        sha: Sha,
        keys: &[&[u8]],
        args: &[&[u8]],
        call: &mut Call,
    ) -> Option<Reply> {
        let owner = self.owner.resolve(keys, args)?;
        let get = self.get.resolve(keys, args)?;
        let action = self.action.resolve(keys, args)?;
        let failed = |text: &str, line| located(text.as_bytes(), sha, Some(line));
        Some(match call(&get[..self.get.words.len()]) {
            Reply::Error(text) => failed(&text, self.get.line),
            Reply::Bulk(value) if value == owner => {
                match call(&action[..self.action.words.len()]) {
                    Reply::Error(text) => failed(&text, self.action.line),
                    reply => self.on_match.clone().unwrap_or(reply),
                }
            }
            _ => self.on_mismatch.clone(),
        })
    }
}

impl Command {
    fn is(&self, names: &[&str], length: usize) -> bool {
        let Word::Literal(name) = &self.words[0] else {
            return false;
        };
        let named = |known: &&str| name.eq_ignore_ascii_case(known.as_bytes());
        self.words.len() == length && names.iter().any(named)
    }

    fn resolve<'a>(&'a self, keys: &[&'a [u8]], args: &[&'a [u8]]) -> Option<[&'a [u8]; 3]> {
        let mut resolved = [&[][..]; 3];
        for (slot, word) in resolved.iter_mut().zip(&self.words) {
            *slot = word.resolve(keys, args)?;
        }
        Some(resolved)
    }
}

impl Word {
    fn resolve<'a>(&'a self, keys: &[&'a [u8]], args: &[&'a [u8]]) -> Option<&'a [u8]> {
        let bytes = match self {
            Self::Literal(bytes) => bytes,
            Self::Key(index) => *keys.get(*index)?,
            Self::Argument(index) => *args.get(*index)?,
        };
        (bytes.len() <= ARGUMENT_BYTES).then_some(bytes)
    }
}

/// A token's text, with any quotes, and its line.
type Token<'a> = (&'a str, u32);

fn tokenise(mut source: &str) -> Option<Vec<Token<'_>>> {
    const MOST_TOKENS: usize = 100;
    let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let (mut tokens, mut line) = (Vec::new(), 1);
    // Where a zero byte may stand is for the compiler to say.
    if source.contains('\0') {
        return None;
    }
    while let Some(first) = source.chars().next() {
        let length = match first {
            '-' if source.starts_with("--[[") => source.find("]]")? + 2,
            '-' if source.starts_with("--[=") => return None,
            '-' if source.starts_with("--") => source.find(['\r', '\n']).unwrap_or(source.len()),
            '=' | '~' if source[1..].starts_with('=') => 2,
            '\'' | '"' => {
                let end = 1 + source[1..].find(|c| !is_name(c))?;
                source[end..].starts_with(first).then_some(end + 1)?
            }
            _ if is_name(first) => source.find(|c| !is_name(c)).unwrap_or(source.len()),
            _ if " \t\r\n()[].,;=-".contains(first) => 1,
            _ => return None,
        };
        let text;
        (text, source) = source.split_at(length);
        if first.is_ascii_whitespace() || text.starts_with("--") {
            line += text.matches('\n').count() as u32;
        } else if tokens.len() == MOST_TOKENS {
            return None;
        } else if text != ";" {
            tokens.push((text, line));
        }
    }
    Some(tokens)
}

/// The tokens yet to be read.
#[derive(Clone, Copy)]
struct Parser<'a>(&'a [Token<'a>]);

impl<'a> Parser<'a> {
    /// `[local NAME = GET] if TEST then BRANCH (else BRANCH end | end BRANCH)`
    fn script(mut self) -> Option<Native> {
        let mut get = None;
        let local = self.attempt(|parser| {
            parser.expect("local")?;
            let (name, _) = parser.next()?;
            parser.expect("=")?;
            get = Some(parser.command()?);
            (!["redis", "KEYS", "ARGV"].contains(&name)).then_some(name)
        });
        self.expect("if")?;
        let (owner, equal) = self.test(local, &mut get)?;
        self.expect("then")?;
        let first = self.branch()?;
        let has_else = self.expect("else").is_some();
        // Without an `else`, a first branch that does not return would run on into the second.
        if !has_else {
            self.expect("end")
                .filter(|()| first.returns || self.0.is_empty())?;
        }
        let second = self.branch()?;
        if has_else {
            self.expect("end")?;
        }
        let (matched, mismatched) = if equal {
            (first, second)
        } else {
            (second, first)
        };
        let (get, action) = (get?, matched.command?);
        let known = get.is(&["get"], 2)
            && (action.is(&["del", "unlink"], 2) || action.is(&["pexpire", "expire"], 3));
        (known && mismatched.command.is_none() && self.0.is_empty()).then_some(Native {
            get,
            owner,
            action,
            on_match: matched.constant,
            on_mismatch: mismatched.constant?,
        })
    }

    /// Gives the owner, and whether the test passes when the value equals it.
    fn test(&mut self, local: Option<&str>, get: &mut Option<Command>) -> Option<(Word, bool)> {
        // A missing value equals no owner, so these guards change nothing on the right comparison.
        let mut guard =
            |pattern: &str| self.attempt(|parser| parser.expect(&pattern.replace('_', local?)));
        let required =
            (guard("not _ or").map(|()| false)).or_else(|| guard("_ and").map(|()| true));
        let mut value = |parser: &mut Self| match local {
            Some(name) => parser.expect(name),
            None => parser.command().map(|command| *get = Some(command)),
        };
        let operator = |parser: &mut Self| match parser.next()?.0 {
            "==" => Some(true),
            "~=" => Some(false),
            _ => None,
        };
        let (owner, equal) = self.in_optional_parentheses(|parser| {
            if let Some(owner) = parser.attempt(Self::word) {
                let equal = operator(parser)?;
                value(parser).map(|()| (owner, equal))
            } else {
                value(parser)?;
                let equal = operator(parser)?;
                Some((parser.word()?, equal))
            }
        })?;
        (required.unwrap_or(equal) == equal).then_some((owner, equal))
    }

    /// `return COMMAND`, or `[COMMAND] [return CONSTANT]`
    fn branch(&mut self) -> Option<Branch> {
        let mut command = self.attempt(Self::command);
        let returns = self.expect("return").is_some();
        let mut constant = Some(Reply::Null);
        if returns {
            constant = self.attempt(Self::constant);
            if constant.is_none() && command.replace(self.command()?).is_some() {
                return None;
            }
        }
        Some(Branch {
            command,
            constant,
            returns,
        })
    }

    fn constant(&mut self) -> Option<Reply> {
        Some(match self.next()?.0 {
            "nil" | "false" => Reply::Null,
            "true" => Reply::Integer(1),
            "-" => Reply::Integer(-i64::from(self.number()?)),
            digits => Reply::Integer(digits.parse::<u32>().ok()?.into()),
        })
    }

    fn command(&mut self) -> Option<Command> {
        self.expect("redis .")?;
        let (_, line) = *self.0.first()?;
        self.expect("call (")?;
        let mut words = vec![self.word()?];
        while self.expect(",").is_some() {
            words.push(self.word()?);
        }
        self.expect(")").map(|()| Command { words, line })
    }

    fn word(&mut self) -> Option<Word> {
        let list = match self.next()?.0 {
            "KEYS" => Word::Key,
            "ARGV" => Word::Argument,
            text => {
                let quoted = text.strip_prefix(['\'', '"'])?;
                return Some(Word::Literal(quoted[..quoted.len() - 1].into()));
            }
        };
        self.expect("[")?;
        let index = self.number()?.checked_sub(1)?;
        self.expect("]").map(|()| list(index as usize))
    }

    fn number(&mut self) -> Option<u32> {
        self.next()?.0.parse().ok()
    }

    fn in_optional_parentheses<T>(
        &mut self,
        rule: impl FnOnce(&mut Self) -> Option<T>,
    ) -> Option<T> {
        let opened = self.expect("(").is_some();
        let inside = rule(self)?;
        (!opened || self.expect(")").is_some()).then_some(inside)
    }

    /// Reads all of these space-separated tokens, or none.
    fn expect(&mut self, texts: &str) -> Option<()> {
        self.attempt(|parser| {
            let is_next = |text| parser.next().is_some_and(|token| token.0 == text);
            texts.split(' ').all(is_next).then_some(())
        })
    }

    /// Reads nothing if `rule` fails.
    fn attempt<T>(&mut self, rule: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let mut ahead = *self;
        let parsed = rule(&mut ahead)?;
        *self = ahead;
        Some(parsed)
    }

    fn next(&mut self) -> Option<Token<'a>> {
        self.0.split_off_first().copied()
    }
}

struct Branch {
    command: Option<Command>,
    /// The branch's result, unless that is its command's reply.
    constant: Option<Reply>,
    returns: bool,
}
