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
use axum::{Extension, Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};

use super::dialling::Dialling;
use super::guard::{self, Guard, Proof, Viewer};
use super::metrics::{self, Instruments};
use super::question::Question;
use super::source::Source;
use super::vitals::{VERSION, Vitals};
use crate::commands::status_fields;
use crate::status::ServingState;
use crate::table::Db;

/// Under the one second that a Kubernetes probe waits by default.
const PROBE_PATIENCE: Duration = Duration::from_millis(750);
const VITALS_PATIENCE: Duration = Duration::from_secs(3);

const HTML: &str = "text/html; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";
const PAGE: [(&str, &str, &str); 11] = [
    ("/", HTML, include_str!("page/index.html")),
    ("/style.css", "text/css", include_str!("page/style.css")),
    ("/icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
    ("/api.js", SCRIPT, include_str!("page/api.js")),
    ("/app.js", SCRIPT, include_str!("page/app.js")),
    ("/command.js", SCRIPT, include_str!("page/command.js")),
    ("/format.js", SCRIPT, include_str!("page/format.js")),
    ("/group.js", SCRIPT, include_str!("page/group.js")),
    ("/lock.js", SCRIPT, include_str!("page/lock.js")),
    ("/plot.js", SCRIPT, include_str!("page/plot.js")),
    ("/tables.js", SCRIPT, include_str!("page/tables.js")),
];

type Shared = State<Arc<Source>>;
type Reader = Extension<Viewer>;

pub(super) fn router(
    source: Arc<Source>,
    instruments: Instruments,
    dialling: Dialling,
    guard: Arc<Guard>,
) -> Router {
    let mut guarded = Router::new()
        .route(
            "/metrics",
            get(|source, reader| scrape(source, reader, instruments)),
        )
        .route(
            "/api/overview",
            get(|source, reader| overview(source, reader, dialling)),
        )
        .route(
            "/api/activity",
            get(|source, reader| ask(source, reader, Question::Activity)),
        )
        .route(
            "/api/longest",
            get(|source, reader| ask(source, reader, Question::Longest)),
        )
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
        .with_state(source)
}

async fn readiness(State(source): Shared) -> (StatusCode, String) {
    let engine = &source.lookout.engine;
    let obstacle = engine.ask(PROBE_PATIENCE, |it| it.status().obstacle());
    match obstacle.await.unwrap_or_else(|why| Some(why.to_string())) {
        None => (StatusCode::OK, "ready\n".into()),
        Some(why) => (
            StatusCode::SERVICE_UNAVAILABLE,
            format!("not ready: {why}\n"),
        ),
    }
}

async fn scrape(
    State(source): Shared,
    reader: Reader,
    instruments: Instruments,
) -> Result<impl IntoResponse> {
    guard::may_run(&reader.user, "info").map_err(forbidden)?;
    let vitals = source
        .lookout
        .engine
        .ask(VITALS_PATIENCE, Vitals::read)
        .await;
    let page = metrics::render(vitals.ok().as_ref(), &instruments);
    Ok(([(CONTENT_TYPE, metrics::CONTENT_TYPE)], page))
}

/// The figures are those of whoever serves the locks. The rest is about this server.
async fn overview(
    State(source): Shared,
    reader: Reader,
    dialling: Dialling,
) -> Result<Json<Value>> {
    guard::may_see_page(&reader.user).map_err(forbidden)?;
    let vitals = source
        .lookout
        .engine
        .ask(VITALS_PATIENCE, Vitals::read)
        .await?;
    let info = status_fields(&vitals.status)
        .into_iter()
        .map(|field| (field.name, field.value));
    let mut overview = json!(vitals);
    if vitals.status.serving == ServingState::Following {
        match source.answer(Question::Figures, &reader).await {
            Ok(figures) => overview = figures,
            Err(why) => overview["why_no_locks"] = why.to_string().into(),
        }
    }
    overview["serving"] = vitals.serving.into();
    overview["version"] = VERSION.into();
    overview["obstacle"] = vitals.status.obstacle().into();
    overview["info"] = json!(BTreeMap::from_iter(info));
    let is_logged_in = matches!(reader.proof, Proof::Password(..));
    overview["dialling"] = dialling.describe(&source.users.current(), &reader.user, is_logged_in);
    Ok(Json(overview))
}

async fn ask(State(source): Shared, reader: Reader, question: Question) -> Result<Json<Value>> {
    question.check().map_err(bad_request)?;
    question.check_rights(&reader.user).map_err(forbidden)?;
    Ok(Json(source.answer(question, &reader).await?))
}

fn forbidden(why: String) -> (StatusCode, String) {
    (StatusCode::FORBIDDEN, why + "\n")
}

fn bad_request(why: impl ToString) -> (StatusCode, String) {
    (StatusCode::BAD_REQUEST, why.to_string() + "\n")
}

#[derive(Deserialize)]
struct SearchQuery {
    text: String,
}

async fn search(
    source: Shared,
    reader: Reader,
    Query(query): Query<SearchQuery>,
) -> Result<Json<Value>> {
    ask(source, reader, Question::Search(query.text)).await
}

#[derive(Deserialize)]
struct LockQuery {
    db: Db,
    /// The name in hex.
    id: String,
}

async fn lock(
    source: Shared,
    reader: Reader,
    Query(query): Query<LockQuery>,
) -> Result<Json<Value>> {
    let name = hex::decode(query.id).map_err(|_| bad_request("id must be a name in hex"))?;
    ask(source, reader, Question::Lock(query.db, name)).await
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
        let (engine, unread) = crate::engine::channel(crate::budget::Budget::new(usize::MAX));
        let users = crate::users::Directory::new(None);
        let (source, _) = Source::new(engine, users.clone(), false);
        let guard = Guard::new(users, [0; 4].into(), false);
        let router = router(source, Instruments::unused(), Dialling::default(), guard);
        let site = TowerToHyperService::new(router);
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
