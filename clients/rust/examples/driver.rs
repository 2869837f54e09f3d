//! The conformance suite's driver: requests as JSON lines on standard input, answers on standard
//! output. Its argument is the URL.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;
use std::{env, io, thread};

use leasehold_client::{
    Client, Error, ErrorKind, Holder, Lease, LeaseRequest, Reservation, Session,
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{Mutex, mpsc};
use tokio::task::{AbortHandle, LocalSet, spawn_local};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Request {
    id: u64,
    op: String,
    name: String,
    names: Vec<String>,
    value: String,
    token: String,
    ttl: Option<u64>,
    wait: u64,
    per: u64,
    max_hold: Option<u64>,
    shared: bool,
    no_deadlock: bool,
    range: Option<(i64, i64)>,
    limit: u64,
    units: Option<u64>,
    set: Option<u64>,
    add: Option<i64>,
    session: Option<u64>,
    lease: u64,
    request: u64,
}

#[derive(Clone)]
enum Guard {
    Lease(Rc<Lease>),
    Session(Rc<Session>),
    Reservation(Rc<Mutex<Reservation>>),
}

struct Driver {
    client: Result<Client, Error>,
    guards: RefCell<HashMap<u64, Guard>>,
    /// The task of each request, and whether it has yet to answer.
    tasks: RefCell<HashMap<u64, (AbortHandle, bool)>>,
}

/// The kind and the message.
struct Failure(&'static str, String);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let kind = match error.kind() {
            ErrorKind::NotAcquired => "not_acquired",
            ErrorKind::Lost => "lost",
            ErrorKind::Unavailable => "unavailable",
            ErrorKind::Authentication => "authentication",
            ErrorKind::Permission => "permission",
            ErrorKind::NotLeasehold => "not_leasehold",
            ErrorKind::Deadlock => "deadlock",
            ErrorKind::SessionEnded => "session_ended",
            ErrorKind::MaxHold => "max_hold",
            ErrorKind::NoRoom => "no_room",
            ErrorKind::Invalid => "invalid",
            _ => "server",
        };
        Self(kind, error.to_string())
    }
}

type Answer = Result<Value, Failure>;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let url = env::args().nth(1).expect("the argument is the URL");
    let (sender, mut lines) = mpsc::unbounded_channel();
    thread::spawn(move || io::stdin().lines().try_for_each(|line| sender.send(line)));
    let client = Client::from_url(&url);
    let driver = Rc::new(Driver {
        client: client.clone(),
        guards: RefCell::default(),
        tasks: RefCell::default(),
    });
    let serve = async move {
        while let Some(line) = lines.recv().await {
            driver.begin(&line.expect("the input is text"));
        }
    };
    // Its end drops every guard and every request.
    LocalSet::new().run_until(serve).await;
    if let Ok(client) = client {
        client.flush().await;
    }
}

impl Driver {
    fn begin(self: &Rc<Self>, line: &str) {
        let fields: Value = serde_json::from_str(line).expect("a request is JSON");
        let id = fields["id"].as_u64().expect("a request has an id");
        let driver = self.clone();
        let task = spawn_local(async move {
            // Rust's types leave no way to pass the client a negative time, for instance.
            let request = match Request::deserialize(fields) {
                Ok(request) => request,
                Err(error) => return driver.answer(id, Err(Failure("invalid", error.to_string()))),
            };
            let answer = driver.perform(&request).await;
            driver.answer(id, answer);
            if let (Ok(client), "observe") = (&driver.client, request.op.as_str()) {
                observe(client, &request).await;
            }
        });
        (self.tasks.borrow_mut()).insert(id, (task.abort_handle(), true));
    }

    fn answer(&self, id: u64, answer: Answer) {
        if let Some((_, is_pending)) = self.tasks.borrow_mut().get_mut(&id) {
            *is_pending = false;
        }
        let line = match answer {
            Ok(value) => json!({ "id": id, "ok": value }),
            Err(Failure(kind, message)) => json!({ "id": id, "error": kind, "message": message }),
        };
        println!("{line}");
    }

    async fn perform(&self, request: &Request) -> Answer {
        let client = self.client.clone()?;
        let (id, name) = (request.id, request.name.as_str());
        let ttl = Duration::from_millis(request.ttl.unwrap_or(30_000));
        let (wait, units) = (Duration::from_millis(request.wait), request.units);
        Ok(match request.op.as_str() {
            "lock" => self.take(client.lock_all(&request.names), request).await?,
            "semaphore" => (self.take(client.semaphore(name, request.limit), request)).await?,
            "campaign" => (self.take(client.campaign(name, &request.value), request)).await?,
            "session" => {
                let session = client.session(ttl).await?;
                let mut answer = announce(id, &session);
                answer["name"] = session.name().into();
                self.keep(id, Guard::Session(session.into()));
                answer
            }
            "reserve" => {
                let cart = client.reserve(name, units.unwrap_or(1), ttl, wait).await?;
                let answer = json!({ "token": cart.token().to_string(), "owner": cart.owner() });
                self.keep(id, Guard::Reservation(Rc::new(cart.into())));
                answer
            }
            "rate_limit" => {
                let per = Duration::from_millis(request.per);
                json!(client.rate_limit(name, request.limit, per, wait).await?)
            }
            "cancel" => self.cancel(request.request),
            "held" | "check" | "resize" | "commit" => self.use_guard(request).await?,
            "release" => self.release(request.lease).await?,
            "stock" => {
                let level = match (request.set, request.add) {
                    (Some(units), _) => Some(client.set_stock(name, units).await?),
                    (_, Some(units)) => Some(client.add_stock(name, units).await?),
                    _ => client.stock(name).await?,
                };
                json!(level.map(|it| json!({ "stock": it.stock, "available": it.available })))
            }
            "reenter" => reenter(&client, name, ttl).await?,
            "observe" => Value::Null,
            _ => report(&client, request).await?,
        })
    }

    async fn take(&self, mut ask: LeaseRequest<'_>, request: &Request) -> Answer {
        ask = ask.wait(Duration::from_millis(request.wait));
        if let Some(ttl) = request.ttl {
            ask = ask.ttl(Duration::from_millis(ttl));
        }
        if let Some(cap) = request.max_hold {
            ask = ask.max_hold(Duration::from_millis(cap));
        }
        if let Some((start, end)) = request.range {
            ask = ask.range(start..end);
        }
        if let Some(units) = request.units {
            ask = ask.units(units);
        }
        if request.shared {
            ask = ask.shared();
        }
        if request.no_deadlock {
            ask = ask.no_deadlock();
        }
        if let Some(session) = request.session {
            let Some(Guard::Session(session)) = self.guard(session) else {
                return Err(Failure("session_ended", "it was released".into()));
            };
            ask = ask.session(&session);
        }
        let lease = ask.await?;
        let answer = announce(request.id, &lease);
        self.keep(request.id, Guard::Lease(lease.into()));
        Ok(answer)
    }

    fn keep(&self, id: u64, guard: Guard) {
        self.guards.borrow_mut().insert(id, guard);
    }

    fn guard(&self, id: u64) -> Option<Guard> {
        self.guards.borrow().get(&id).cloned()
    }

    fn cancel(&self, id: u64) -> Value {
        let task = self.tasks.borrow_mut().remove(&id);
        if let Some((task, is_pending)) = task {
            task.abort();
            if is_pending {
                self.answer(id, Err(Failure("cancelled", "it was dropped".into())));
            }
        }
        Value::Null
    }

    /// A release consumes its guard, so the answers for one that is gone are the driver's own.
    async fn use_guard(&self, request: &Request) -> Answer {
        let (guard, op) = (self.guard(request.lease), request.op.as_str());
        let lease: &Lease = match &guard {
            Some(Guard::Lease(lease)) => lease,
            Some(Guard::Session(session)) => session,
            Some(Guard::Reservation(cart)) => {
                let mut cart = cart.lock().await;
                return Ok(match op {
                    "held" => json!(cart.held()),
                    "check" => json!(cart.check().await?),
                    "resize" => json!(cart.resize(request.units.unwrap_or(1)).await?),
                    _ => json!(cart.commit().await?.to_string()),
                });
            }
            None if matches!(op, "held" | "check") => return Ok(false.into()),
            None => return Err(Failure("lost", "it was released".into())),
        };
        match op {
            "held" => Ok(lease.held().into()),
            "check" => Ok(lease.check().await?.into()),
            _ => Err(Failure("invalid", "that is no reservation".into())),
        }
    }

    async fn release(&self, id: u64) -> Answer {
        let guard = self.guards.borrow_mut().remove(&id);
        let outcome = match guard {
            Some(Guard::Lease(lease)) => alone(lease).await.release().await,
            Some(Guard::Session(session)) => alone(session).await.release().await,
            Some(Guard::Reservation(cart)) => alone(cart).await.into_inner().release().await,
            None => Ok(()),
        };
        match outcome {
            // The suite has had that as an event.
            Err(error) if error.kind() != ErrorKind::Lost => Err(error.into()),
            _ => Ok(Value::Null),
        }
    }
}

/// Waits for the other requests on this guard to end.
async fn alone<T>(mut guard: Rc<T>) -> T {
    loop {
        match Rc::try_unwrap(guard) {
            Ok(guard) => return guard,
            Err(shared) => guard = shared,
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

/// Has the lease's loss reported, and describes it.
fn announce(id: u64, lease: &Lease) -> Value {
    let lost = lease.lost();
    spawn_local(async move {
        lost.await;
        println!("{}", json!({ "event": "lost", "id": id }));
    });
    json!({ "token": lease.token().to_string(), "owner": lease.owner() })
}

async fn reenter(client: &Client, name: &str, ttl: Duration) -> Answer {
    let mut holder = Holder::new();
    let outer = client.lock(name).ttl(ttl).reentrant(&mut holder).await?;
    let inner = client.lock(name).ttl(ttl).reentrant(&mut holder).await?;
    let [outer_token, inner_token] = [&outer, &inner].map(|lease| lease.token().to_string());
    inner.release().await?;
    let held_between = outer.check().await?;
    outer.release().await?;
    Ok(json!({ "outer": outer_token, "inner": inner_token, "held_between": held_between }))
}

async fn observe(client: &Client, request: &Request) {
    let mut observer = client.observe(&request.name);
    loop {
        let (token, value) = match observer.next().await {
            Ok(leader) => leader.map(|it| (it.token.to_string(), it.value)).unzip(),
            Err(error) => return eprintln!("the observer has stopped: {error}"),
        };
        let event = json!({ "event": "leader", "id": request.id, "token": token, "value": value });
        println!("{event}");
    }
}

async fn report(client: &Client, request: &Request) -> Answer {
    Ok(match request.op.as_str() {
        "info" => {
            let info = client.info(&request.name).await?;
            let holders = Value::from_iter(info.holders.into_iter().map(|it| it.owner));
            let waiters = Value::from_iter(info.waiters.into_iter().map(|it| it.owner));
            json!({ "holders": holders, "waiters": waiters })
        }
        "list" => Value::from_iter(client.list("*").await?.into_iter().map(|it| it.name)),
        "history" => Value::from_iter(client.history("*").await?.into_iter().map(|it| it.name)),
        "blocked" => {
            let names = client.blocked("*").await?;
            names.into_iter().map(|it| it.summary.name).collect()
        }
        "deadlocks" => {
            let cycles = client.deadlocks().await?.into_iter();
            let owners = cycles.map(|it| Value::from_iter(it.waits.into_iter().map(|it| it.owner)));
            owners.collect()
        }
        "break" => {
            let token = request.token.parse().expect("a token is a number");
            client.break_lease(&request.name, token, None).await?.into()
        }
        other => return Err(Failure("invalid", format!("there is no op {other}"))),
    })
}
