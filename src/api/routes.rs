//! The list of routes. Dispatch and the OpenAPI document both read it.

use futures_util::future::LocalBoxFuture;
use hyper::{Method, StatusCode};
use percent_encoding::percent_decode_str;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::caller::Caller;
use super::input::Input;
use super::operations::{Acquire, Break, ChangeStock, Check, Commit, Release, Renew};
use super::problem::Problem;
use super::reports::{Info, List, Observe, Stock};

const LOCKS: &str = "/v1/locks";

/// A request's fields. Its doc comments are the OpenAPI document's descriptions.
pub(super) trait Operation: DeserializeOwned + JsonSchema + 'static {
    type Answer: Serialize + JsonSchema;
    /// It changes nothing.
    const IS_READ: bool = false;

    async fn run(self, name: &[u8], caller: Caller<'_>) -> Result<Self::Answer, Problem>;
}

type Answering<'a> = LocalBoxFuture<'a, Result<Vec<u8>, Problem>>;

pub(super) struct Route {
    pub method: &'static str,
    pub path: &'static str,
    pub id: &'static str,
    pub is_read: bool,
    pub run: for<'a> fn(Input<'a>, Caller<'a>) -> Answering<'a>,
    pub fields: fn(&mut SchemaGenerator) -> Schema,
    pub answer: fn(&mut SchemaGenerator) -> Schema,
}

pub(super) const ROUTES: &[Route] = &[
    route::<Acquire>("POST", "/v1/locks/{name}/acquire", "acquire"),
    route::<Release>("POST", "/v1/locks/{name}/release", "release"),
    route::<Renew>("POST", "/v1/locks/{name}/renew", "renew"),
    route::<Check>("POST", "/v1/locks/{name}/check", "check"),
    route::<Break>("POST", "/v1/locks/{name}/break", "break"),
    route::<Commit>("POST", "/v1/locks/{name}/commit", "commit"),
    route::<ChangeStock>("POST", "/v1/locks/{name}/stock", "changeStock"),
    route::<Stock>("GET", "/v1/locks/{name}/stock", "stock"),
    route::<Observe>("GET", "/v1/locks/{name}/observe", "observe"),
    route::<Info>("GET", "/v1/locks/{name}", "info"),
    route::<List>("GET", LOCKS, "list"),
];

const fn route<O: Operation>(method: &'static str, path: &'static str, id: &'static str) -> Route {
    Route {
        method,
        path,
        id,
        is_read: O::IS_READ,
        run: run::<O>,
        fields: O::json_schema,
        answer: <O::Answer>::json_schema,
    }
}

fn run<'a, O: Operation>(input: Input<'a>, caller: Caller<'a>) -> Answering<'a> {
    Box::pin(async move {
        let answer = input.fields::<O>()?.run(input.name, caller).await?;
        let mut body = serde_json::to_vec(&answer).expect("every map has strings for keys");
        body.push(b'\n');
        Ok(body)
    })
}

impl Route {
    /// The name as it is written in `path`, if that is this route's. An empty one is no name: it is
    /// more likely a script's unset variable.
    fn name_in<'a>(&self, path: &'a str) -> Option<&'a str> {
        let Some((before, after)) = self.path.split_once("{name}") else {
            return (path == self.path).then_some("");
        };
        let name = path.strip_prefix(before)?.strip_suffix(after)?;
        (!name.is_empty() && !name.contains('/')).then_some(name)
    }
}

/// A request's route, and the lock's name.
pub(super) fn find(method: &Method, path: &str) -> Result<(&'static Route, Vec<u8>), Problem> {
    let mut allowed = Vec::new();
    for route in ROUTES {
        match route.name_in(path) {
            Some(name) if method == route.method => {
                return Ok((route, percent_decode_str(name).collect()));
            }
            Some(_) => allowed.push(route.method),
            None => {}
        }
    }
    if allowed.is_empty() {
        let detail = "there is no such route: /v1/openapi.json lists them. A name must not be \
                      empty, and a / in it is written %2F";
        return Err(Problem::new(StatusCode::NOT_FOUND, "NOROUTE", detail));
    }
    Err(Problem::wrong_method(allowed.join(", ")))
}
