//! Requests and replies as text, for stories to compare.

use redis::Value;

use super::world::{Client, Outcome, World};

fn show(reply: &Value) -> String {
    let list = |items: &[Value]| format!("[{}]", Vec::from_iter(items.iter().map(show)).join(" "));
    match reply {
        Value::Nil => "nil".into(),
        Value::Array(items) => list(items),
        Value::Push { kind, data } => format!("{kind} {}", list(data)),
        Value::Map(_) => "map".into(),
        Value::ServerError(error) => error.code().into(),
        other => redis::from_redis_value_ref(other).unwrap(),
    }
}

/// The next replies, with `; ` between them.
pub(super) async fn hear(client: &mut Client, count: usize) -> String {
    let mut replies = Vec::new();
    for _ in 0..count {
        replies.push(match client.next().await {
            Outcome::Reply(reply) => show(&reply),
            Outcome::Refused => "CLUSTERDOWN".into(),
            Outcome::Lost => "closed".into(),
        });
    }
    replies.join("; ")
}

pub(super) async fn ask(client: &mut Client, lines: &str) -> String {
    client.send(lines).await;
    hear(client, lines.split("; ").count()).await
}

pub(super) async fn ask_once(world: &World, host: usize, line: &str) -> String {
    show(&world.insist(host, line).await)
}

pub(super) async fn connect(world: &World, host: usize) -> Client {
    world.insist(host, "PING").await;
    let mut client = world.client(host).patient();
    assert_eq!(ask(&mut client, "PING").await, "PONG");
    client
}
