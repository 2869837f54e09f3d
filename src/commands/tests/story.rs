//! Tests written as conversations, one step to a line:
//!
//! ```text
//! a: LOCK.CHECK k a -> [#1 100]   client `a` sends a command and gets a reply
//! b: LOCK.ACQUIRE k b 9 WAIT 50   ... and gets none yet
//! b -> #2                         a late reply or a push
//! +100                            milliseconds pass
//! b drops                         its connection closes
//! ```
//!
//! `#1` is the server's first token, and `...` stands for any text. A reply that the story does
//! not mention at once fails it.

use std::collections::BTreeMap;

use redis::Value;

use crate::commands::{ClientId, Settings};
use crate::testing::rig::{Rig, settings};

pub(super) struct Story {
    pub rig: Rig,
    clients: BTreeMap<String, ClientId>,
    token_base: i64,
}

pub(super) fn story(steps: &str) {
    Story::new(settings()).tell(steps);
}

impl Story {
    pub(super) fn new(settings: Settings) -> Self {
        let mut rig = Rig::in_memory(settings);
        Self {
            token_base: rig.table().last_token().0 as i64,
            clients: BTreeMap::new(),
            rig,
        }
    }

    pub(super) fn tell(&mut self, steps: &str) {
        for step in steps.lines().map(str::trim).filter(|step| !step.is_empty()) {
            let (action, expected) = step.split_once(" -> ").unzip();
            let client = self.act(action.unwrap_or(step).trim_end());
            if let Some(expected) = expected {
                let reply = self.rig.reply(client.expect("a reply goes to a client"));
                let reply = reply.map_or("no reply".into(), |reply| self.show(&reply));
                assert!(fits(&reply, expected), "`{step}` got `{reply}`");
            }
        }
        self.assert_quiet("the end");
    }

    fn act(&mut self, action: &str) -> Option<ClientId> {
        if let Some(client) = self.clients.get(action) {
            return Some(*client);
        }
        self.assert_quiet(action);
        if let Some(millis) = action.strip_prefix('+') {
            self.rig.advance(millis.parse().unwrap());
            return None;
        }
        if let Some(name) = action.strip_suffix(" drops") {
            self.rig.disconnect(self.clients.remove(name).unwrap());
            self.rig.turn().unwrap();
            return None;
        }
        let (name, line) = action.split_once(": ").expect("a step of a known form");
        let client = self.client(name);
        self.rig.send(client, &self.words(line));
        self.rig.turn().unwrap();
        Some(client)
    }

    pub(super) fn client(&mut self, name: &str) -> ClientId {
        let client = self.clients.entry(name.into());
        *client.or_insert_with(|| self.rig.connect())
    }

    fn assert_quiet(&mut self, before: &str) {
        for (name, client) in &self.clients {
            let reply = self.rig.reply(*client).map(|reply| self.show(&reply));
            assert_eq!(reply, None, "{name} had a reply before `{before}`");
        }
    }

    /// Backticks make one word of what they enclose.
    fn words(&self, line: &str) -> Vec<String> {
        let word = |word: &str| match word.strip_prefix('#') {
            Some(number) => (self.token_base + number.parse::<i64>().unwrap()).to_string(),
            None => word.to_owned(),
        };
        let parts = line.split('`').enumerate();
        let words = parts.flat_map(|(index, part)| match index % 2 {
            0 => part.split_whitespace().map(word).collect(),
            _ => vec![part.to_owned()],
        });
        words.collect()
    }

    pub(super) fn show(&self, value: &Value) -> String {
        let word = |word: &str| match word.parse::<i64>().map(|n| n.checked_sub(self.token_base)) {
            Ok(Some(token @ 1..1_000_000)) => format!("#{token}"),
            _ => word.to_owned(),
        };
        let join = |items: Vec<String>| items.join(" ");
        match value {
            Value::Nil => "nil".into(),
            Value::Okay => "OK".into(),
            Value::Int(number) => word(&number.to_string()),
            Value::SimpleString(text) => text.clone(),
            Value::BulkString(text) => {
                join(String::from_utf8_lossy(text).split(' ').map(word).collect())
            }
            Value::Array(items) => format!(
                "[{}]",
                join(items.iter().map(|item| self.show(item)).collect())
            ),
            Value::Map(pairs) => {
                let pair =
                    |(name, value): &(_, _)| format!("{}={}", self.show(name), self.show(value));
                format!("{{{}}}", join(pairs.iter().map(pair).collect()))
            }
            Value::ServerError(error) => {
                format!("-{} {}", error.code(), error.details().unwrap_or(""))
            }
            other => format!("{other:?}"),
        }
    }
}

fn fits(reply: &str, pattern: &str) -> bool {
    let Some((start, rest)) = pattern.split_once("...") else {
        return reply == pattern;
    };
    let fits_some_tail = |tail: &str| (0..=tail.len()).any(|skip| fits(&tail[skip..], rest));
    reply.strip_prefix(start).is_some_and(fits_some_tail)
}
