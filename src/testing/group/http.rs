//! Lock commands as HTTP requests, and their responses as the replies that they stand for.

use redis::Value;
use serde_json::{Map, json};

use super::client::Outcome;

pub(super) fn request(line: &str) -> String {
    let words = Vec::from_iter(line.split(' '));
    let (action, name) = (words[0]["LOCK.".len()..].to_lowercase(), words[1]);
    let head = "HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json";
    if let ["LOCK.OBSERVE", _, token, "WAIT", wait] = words[..] {
        return format!("GET /v1/locks/{name}/observe?token={token}&wait_ms={wait} {head}\r\n\r\n");
    }
    let number = |word: &str| json!(word.parse::<u64>().unwrap());
    let (mut fields, mut rest) = (Map::new(), &words[3..]);
    fields.insert("owner".into(), words[2].into());
    loop {
        let (field, value, length) = match rest {
            [] => break,
            ["WAIT", wait, ..] => ("wait_ms", number(wait), 2),
            ["MAXHOLD", cap, ..] => ("max_hold_ms", number(cap), 2),
            ["NODEADLOCK", ..] => ("no_deadlock", json!(true), 1),
            ["SESSION", name, token, ..] => {
                ("session", json!({"name": name, "token": number(token)}), 3)
            }
            [ttl, ..] => ("ttl_ms", number(ttl), 1),
        };
        fields.insert(field.into(), value);
        rest = &rest[length..];
    }
    let body = json!(fields).to_string();
    let length = body.len();
    format!("POST /v1/locks/{name}/{action} {head}\r\ncontent-length: {length}\r\n\r\n{body}")
}

/// A response's status and its meaning, once it is whole. A lease comes as `[token, ms left]`.
pub(super) fn take_response(unread: &mut Vec<u8>) -> Option<(u16, Outcome)> {
    let (head, body) = str::from_utf8(unread).unwrap().split_once("\r\n\r\n")?;
    // Every body is one line.
    let body: serde_json::Value = serde_json::from_str(body.strip_suffix('\n')?).unwrap();
    let status = head.split(' ').nth(1).unwrap().parse().unwrap();
    let value = |field: &str| match &body[field] {
        serde_json::Value::String(text) => Value::BulkString(text.clone().into()),
        other => other.as_i64().map_or(Value::Nil, Value::Int),
    };
    let has = |field: &str| body.get(field).is_some();
    let outcome = match (status, body["code"].as_str()) {
        (503, _) => Outcome::Refused,
        (504, _) => Outcome::Lost,
        (409, Some("HELD" | "NOTHELD")) => Outcome::Reply(Value::Nil),
        (409, Some(code)) => {
            let error = format!("-{code} {}\r\n", body["detail"]);
            Outcome::Reply(redis::parse_redis_value(error.as_bytes()).unwrap())
        }
        (200, _) if has("released") => Outcome::Reply(value("released")),
        (200, _) => {
            let second = if has("left_ms") { "left_ms" } else { "owner" };
            Outcome::Reply(Value::Array(vec![value("token"), value(second)]))
        }
        _ => panic!("{body}"),
    };
    unread.clear();
    Some((status, outcome))
}
