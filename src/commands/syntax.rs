//! Turns a command's syntax line into the argument tree of COMMAND DOCS, from which redis-cli
//! draws its hints.
//!
//! `WORD` is literal, `word` is a value, `[a]` is optional, `<a b>` is a group, `a | b` is a
//! choice, and `...` repeats what stands before it.

use std::vec::IntoIter;

use crate::resp::Reply;

#[derive(Default)]
struct Argument {
    name: String,
    kind: &'static str,
    token: Option<String>,
    flags: Vec<&'static str>,
    parts: Vec<Argument>,
}

pub(super) fn arguments(syntax: &str) -> Vec<Reply> {
    let mut spaced = syntax.to_owned();
    for mark in ["[", "]", "<", ">", "..."] {
        spaced = spaced.replace(mark, &format!(" {mark} "));
    }
    let words: Vec<&str> = spaced.split_whitespace().collect();
    let choices = read_choices(&mut words.into_iter());
    choices
        .into_iter()
        .flatten()
        .map(Argument::into_reply)
        .collect()
}

/// Reads up to a closing bracket.
fn read_choices(words: &mut IntoIter<&str>) -> Vec<Vec<Argument>> {
    let (mut choices, mut current) = (Vec::new(), Vec::<Argument>::new());
    while let Some(word) = words.next() {
        match word {
            "]" | ">" => break,
            "|" => choices.push(std::mem::take(&mut current)),
            "..." => current
                .last_mut()
                .into_iter()
                .for_each(|last| last.flags.push("multiple")),
            "[" | "<" => {
                let blocks = read_choices(words).into_iter();
                let blocks = blocks
                    .map(|parts| Argument::group("block", parts))
                    .collect();
                let mut group = Argument::group("oneof", blocks);
                group.flags.extend((word == "[").then_some("optional"));
                current.push(group);
            }
            _ => current.push(Argument::word(word)),
        }
    }
    choices.push(current);
    choices
}

impl Argument {
    fn word(word: &str) -> Self {
        let is_literal = word.starts_with(char::is_uppercase);
        Self {
            name: word.to_lowercase(),
            kind: match word {
                _ if is_literal => "pure-token",
                "key" => "key",
                _ => "string",
            },
            token: is_literal.then(|| word.to_owned()),
            ..Self::default()
        }
    }

    fn group(kind: &'static str, mut parts: Vec<Self>) -> Self {
        if parts.len() == 1 {
            return parts.remove(0);
        }
        let name = parts[0].name.clone();
        Self {
            name,
            kind,
            parts,
            ..Self::default()
        }
    }

    fn into_reply(self) -> Reply {
        let mut fields = vec![
            ("name", Reply::bulk(self.name)),
            ("type", Reply::bulk(self.kind)),
        ];
        fields.extend(self.token.map(|token| ("token", Reply::bulk(token))));
        if !self.flags.is_empty() {
            fields.push((
                "flags",
                Reply::Set(self.flags.into_iter().map(Reply::status).collect()),
            ));
        }
        if !self.parts.is_empty() {
            let parts = self.parts.into_iter().map(Self::into_reply);
            fields.push(("arguments", Reply::Array(parts.collect())));
        }
        Reply::fields(fields)
    }
}
