//! Questions to the engine: a few at a time, and with a limit on the wait.

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::vitals::Vitals;
use crate::clock::Now;
use crate::engine::{Handle, Inspection};
use crate::status::ServingState;
use crate::table::{Db, OriginId, Table, View};

/// Bounds what HTTP adds to one turn, and what piles up while the engine does not answer.
const UNDER_WAY: usize = 2;
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub(super) enum Unavailable {
    #[error("the server is loading its data, or is stalled")]
    Silent,
    #[error("this server is not serving locks now")]
    NotServing,
    #[error("this member does not lead the group")]
    Following,
    #[error("the leader has not shown its locks: {0:#}")]
    Leader(anyhow::Error),
}

impl IntoResponse for Unavailable {
    fn into_response(self) -> Response {
        (StatusCode::SERVICE_UNAVAILABLE, format!("{self}\n")).into_response()
    }
}

pub(super) struct Inspector {
    engine: Handle,
    places: Arc<Semaphore>,
}

/// The table of a server that is serving.
pub(super) struct Locks<'a> {
    pub table: &'a mut Table,
    pub now: Now,
}

impl Locks<'_> {
    pub(super) fn view(&mut self, db: Db) -> View<'_> {
        self.table.view(db, self.now, OriginId::UNKNOWN)
    }
}

impl Inspector {
    pub(super) fn new(engine: Handle) -> Self {
        let places = Arc::new(Semaphore::new(UNDER_WAY));
        Self { engine, places }
    }

    pub(super) async fn ask<T: Send + 'static>(
        &self,
        patience: Duration,
        look: impl FnOnce(Inspection) -> T + Send + 'static,
    ) -> Result<T, Unavailable> {
        let asking = async {
            // The place travels with the question, so giving up on it does not make room.
            let place = self.places.clone().acquire_owned().await.ok()?;
            let answer = self.engine.inspect(move |engine| (look(engine), place));
            Some(answer.await?.0)
        };
        let answer = timeout(patience, asking).await;
        answer.ok().flatten().ok_or(Unavailable::Silent)
    }

    /// Only a serving table is current, and only it may be looked up.
    pub(super) async fn locks<T: Send + 'static>(
        &self,
        look: impl FnOnce(Locks) -> T + Send + 'static,
    ) -> Result<T, Unavailable> {
        let found = self.ask(PATIENCE, |engine| {
            let Inspection { table, now, .. } = engine;
            check_serving(engine.serving).map(|()| look(Locks { table, now }))
        });
        found.await?
    }

    pub(super) async fn figures(&self) -> Result<Vitals, Unavailable> {
        let vitals = self.ask(PATIENCE, Vitals::read).await?;
        check_serving(vitals.status.serving).map(|()| vitals)
    }
}

fn check_serving(serving: ServingState) -> Result<(), Unavailable> {
    match serving {
        ServingState::Serving => Ok(()),
        ServingState::Following => Err(Unavailable::Following),
        _ => Err(Unavailable::NotServing),
    }
}
