//! Every path that the HTTP port answers. None of them changes anything.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::{IntoResponse, Result};
use axum::routing::get;
use axum::{Json, Router};
use prometheus_client::metrics::histogram::Histogram;
use serde::Deserialize;
use serde_json::{Value, json};

use super::guard::{self, Guard};
use super::locks::Lookout;
use super::metrics;
use super::vitals::{VERSION, Vitals};
use crate::commands::status_fields;
use crate::engine::Handle;
use crate::limits;
use crate::table::{DATABASES, Db};

/// Under the one second that a Kubernetes probe waits by default.
const PROBE_PATIENCE: Duration = Duration::from_millis(750);
const VITALS_PATIENCE: Duration = Duration::from_secs(3);

const HTML: &str = "text/html; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";
const PAGE: [(&str, &str, &str); 7] = [
    ("/", HTML, include_str!("page/index.html")),
    ("/style.css", "text/css", include_str!("page/style.css")),
    ("/icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
    ("/app.js", SCRIPT, include_str!("page/app.js")),
    ("/format.js", SCRIPT, include_str!("page/format.js")),
    ("/plot.js", SCRIPT, include_str!("page/plot.js")),
    ("/tables.js", SCRIPT, include_str!("page/tables.js")),
];

type Shared = State<Arc<Lookout>>;

pub(super) fn router(engine: Handle, sync_seconds: Histogram, guard: Guard) -> Router {
    let mut guarded = Router::new()
        .route("/metrics", get(|lookout| scrape(lookout, sync_seconds)))
        .route("/api/overview", get(overview))
        .route("/api/activity", get(activity))
        .route("/api/longest", get(longest))
        .route("/api/search", get(search))
        .route("/api/lock", get(lock));
    for (path, kind, content) in PAGE {
        guarded = guarded.route(path, get(([(CONTENT_TYPE, kind)], content)));
    }
    guarded
        .layer(from_fn_with_state(guard, guard::admit))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .layer(map_response(guard::restrict_browser))
        .with_state(Arc::new(Lookout::new(engine)))
}

async fn readiness(State(lookout): Shared) -> (StatusCode, String) {
    let vitals = lookout.engine.ask(PROBE_PATIENCE, Vitals::read).await;
    match vitals.map_or_else(|error| Some(error.to_string()), |it| it.status.obstacle()) {
        None => (StatusCode::OK, "ready\n".into()),
        Some(why) => (
            StatusCode::SERVICE_UNAVAILABLE,
            format!("not ready: {why}\n"),
        ),
    }
}

async fn scrape(State(lookout): Shared, sync_seconds: Histogram) -> impl IntoResponse {
    let vitals = lookout.engine.ask(VITALS_PATIENCE, Vitals::read).await;
    let page = metrics::render(vitals.ok().as_ref(), &sync_seconds);
    ([(CONTENT_TYPE, metrics::CONTENT_TYPE)], page)
}

async fn overview(State(lookout): Shared) -> Result<Json<Value>> {
    let vitals = lookout.engine.ask(VITALS_PATIENCE, Vitals::read).await?;
    let info = status_fields(&vitals.status)
        .into_iter()
        .map(|field| (field.name, field.value));
    let mut overview = json!(vitals);
    overview["version"] = VERSION.into();
    overview["obstacle"] = vitals.status.obstacle().into();
    overview["info"] = json!(BTreeMap::from_iter(info));
    Ok(Json(overview))
}

async fn activity(State(lookout): Shared) -> Result<Json<Value>> {
    Ok(Json(lookout.activity().await?))
}

async fn longest(State(lookout): Shared) -> Result<Json<Value>> {
    Ok(Json(lookout.longest().await?))
}

fn bad_request(why: impl ToString) -> (StatusCode, String) {
    (StatusCode::BAD_REQUEST, why.to_string() + "\n")
}

#[derive(Deserialize)]
struct SearchQuery {
    text: String,
}

async fn search(State(lookout): Shared, Query(query): Query<SearchQuery>) -> Result<Json<Value>> {
    let most = limits::PATTERN_BYTES;
    if query.text.len() > most {
        return Err(bad_request(format!("a search may have at most {most} bytes")).into());
    }
    Ok(Json(lookout.search(query.text).await?))
}

#[derive(Deserialize)]
struct LockQuery {
    db: Db,
    /// The name in hex.
    id: String,
}

async fn lock(State(lookout): Shared, Query(query): Query<LockQuery>) -> Result<Json<Value>> {
    if usize::from(query.db) >= DATABASES {
        return Err(bad_request(format!("db must be below {DATABASES}")).into());
    }
    let name = hex::decode(query.id).map_err(|_| bad_request("id must be a name in hex"))?;
    Ok(Json(lookout.lock(query.db, name).await?))
}

#[cfg(test)]
mod tests {
    use axum::body::{Body, to_bytes};
    use axum::http::Request;
    use hyper::service::Service;
    use hyper_util::service::TowerToHyperService;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_engine_that_is_still_loading_is_healthy_but_not_ready() {
        let (engine, unread) = crate::engine::channel();
        let site = TowerToHyperService::new(router(engine, Histogram::new([1.0]), Guard::Open));
        let get = async |path| {
            let request = Request::get(path).body(Body::empty()).unwrap();
            let (head, body) = site.call(request).await.unwrap().into_parts();
            let body = to_bytes(body, usize::MAX).await.unwrap();
            (
                head.status.as_u16(),
                String::from_utf8(body.into()).unwrap(),
            )
        };
        assert_eq!(get("/healthz").await.0, 200);
        for _ in 0..10 {
            let asked = tokio::time::Instant::now();
            assert_eq!(get("/readyz").await.0, 503);
            assert!(asked.elapsed() < Duration::from_secs(1));
        }
        assert!(get("/metrics").await.1.contains("\nleasehold_ready 0\n"));
        assert_eq!(get("/api/longest").await.0, 503);
        assert_eq!(unread.len(), 2, "abandoned questions must not pile up");
    }
}
