//! A request's fields, from its JSON body or its query, and which of them is wrong.

use std::fmt::Display;

use hyper::header::CONTENT_TYPE;
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use serde::de::DeserializeOwned;
use serde_path_to_error::{Error, deserialize};

use super::problem::Problem;
use crate::table::{DATABASES, Db};

pub(super) struct Input<'a> {
    head: &'a Parts,
    /// Empty on a route that has none.
    pub name: &'a [u8],
    pub db: Db,
    /// Without `db`.
    query: String,
    body: &'a [u8],
}

impl<'a> Input<'a> {
    pub(super) fn new(head: &'a Parts, name: &'a [u8], body: &'a [u8]) -> Result<Self, Problem> {
        let (mut db, mut query) = (None, form_urlencoded::Serializer::new(String::new()));
        let pairs = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
        for (field, value) in pairs {
            if field == "db" {
                let number = value.parse::<Db>().ok();
                let number = number.filter(|it| db.is_none() && usize::from(*it) < DATABASES);
                let detail = format!("db is one number from 0 to {}", DATABASES - 1);
                db = Some(number.ok_or_else(|| Problem::invalid(Some("db"), detail))?);
            } else if head.method == Method::GET {
                query.append_pair(&field, &value);
            } else {
                let detail = "the query of a POST takes only db: put other fields in the body";
                return Err(Problem::invalid(Some(&field), detail));
            }
        }
        Ok(Self {
            head,
            name,
            db: db.unwrap_or_default(),
            query: query.finish(),
            body,
        })
    }

    pub(super) fn fields<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        if self.head.method == Method::GET {
            if !self.body.is_empty() {
                let detail = "a GET has no body: put its fields in the query";
                return Err(Problem::invalid(None, detail));
            }
            let pairs = form_urlencoded::parse(self.query.as_bytes());
            return deserialize(serde_urlencoded::Deserializer::new(pairs)).map_err(blame);
        }
        // No web page can send this type without first asking, whatever the browser's age.
        if !self.is_json() {
            let detail = "send the header Content-Type: application/json, as curl --json does";
            let status = StatusCode::UNSUPPORTED_MEDIA_TYPE;
            return Err(Problem::new(status, "NOTJSON", detail));
        }
        let body = self.body.strip_prefix("\u{feff}".as_bytes());
        let body = body.unwrap_or(self.body).trim_ascii_start();
        // serde would take an array for the fields in their order.
        if !body.starts_with(b"{") {
            return Err(Problem::invalid(None, "the body must be a JSON object"));
        }
        let mut json = serde_json::Deserializer::from_slice(body);
        let fields = deserialize(&mut json).map_err(blame)?;
        json.end().map_err(|error| Problem::invalid(None, error))?;
        Ok(fields)
    }

    fn is_json(&self) -> bool {
        let header = self.head.headers.get(CONTENT_TYPE);
        let kind = header.and_then(|it| it.to_str().ok()?.split(';').next());
        kind.is_some_and(|kind| kind.trim().eq_ignore_ascii_case("application/json"))
    }
}

fn blame(error: Error<impl Display>) -> Problem {
    let (path, detail) = (error.path().to_string(), error.inner().to_string());
    // For these two, the path ends at the object and only the message has the field.
    let inner = ["missing field `", "duplicate field `"]
        .iter()
        .find_map(|start| detail.strip_prefix(start)?.split('`').next());
    let outer = Some(&*path).filter(|path| !matches!(*path, "." | "?"));
    let field = Vec::from_iter(outer.into_iter().chain(inner)).join(".");
    Problem::invalid(Some(&*field).filter(|it| !it.is_empty()), &detail)
}
