//! What a running statement may ask of the folders above `exec`.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::dispatch::{Served, run_statement};
use super::service::Service;
use super::state::SessionState;
use crate::bind::{StatusView, WriteTarget};
use crate::ddl::run_schema_change;
use crate::error::{Result, SqlError};
use crate::exec::replay_copy;
use crate::foreign_keys::{check_deferred_keys, enforce_keys};
use crate::plan::{Route, SchemaChange};
use crate::routine::{begin_write, end_write, run_code};
use crate::sql::Tokens;
use crate::statement::{Host, KeyEvents, Request, Statement, StatementCtx, StatementSource};
use crate::status::fill_status_view;
use crate::wire::Tag;

impl Host for Service {
    fn fill_view<'a>(
        &'a self,
        ctx: &'a mut StatementCtx<'_>,
        view: StatusView,
        tokens: Tokens<'a>,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(fill_status_view(ctx, view, tokens, &self.audit_mutex))
    }

    fn change_schema<'a>(
        &'a self,
        ctx: &'a mut StatementCtx<'_>,
        change: SchemaChange,
        statement: &'a Arc<Statement>,
        route: &'a Route,
        request: Request<'a>,
    ) -> BoxFuture<'a, Result<Tag>> {
        Box::pin(run_schema_change(ctx, change, statement, route, request))
    }

    fn run_code<'a>(
        &'a self,
        ctx: &'a mut StatementCtx<'_>,
        statement: &'a Arc<Statement>,
        request: Request<'a>,
    ) -> BoxFuture<'a, Result<Tag>> {
        Box::pin(run_code(ctx, statement, request))
    }

    fn begin_write<'a>(
        &'a self,
        ctx: &'a mut StatementCtx<'_>,
        targets: &'a [WriteTarget],
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(begin_write(ctx, targets))
    }

    fn end_write<'a>(
        &'a self,
        ctx: &'a mut StatementCtx<'_>,
        targets: &'a [WriteTarget],
        query: Option<(&'a Arc<Statement>, Request<'a>)>,
        room: u64,
    ) -> BoxFuture<'a, Result<Option<u64>>> {
        Box::pin(end_write(ctx, targets, query, room))
    }

    fn enforce_keys<'a>(&'a self, ctx: &'a mut StatementCtx<'_>, events: KeyEvents) -> BoxFuture<'a, Result<()>> {
        Box::pin(enforce_keys(ctx, events))
    }

    fn check_deferred_keys<'a>(&'a self, ctx: &'a mut StatementCtx<'_>) -> BoxFuture<'a, Result<()>> {
        Box::pin(check_deferred_keys(ctx, true))
    }

    fn replay_copy<'a>(
        &'a self,
        ctx: &'a mut StatementCtx<'_>,
        statement: &'a Arc<Statement>,
        data: &'a [u8],
    ) -> BoxFuture<'a, Result<Tag>> {
        Box::pin(replay_copy(ctx, statement, data))
    }

    fn run_utility<'a>(
        &'a self,
        ctx: &'a mut StatementCtx<'_>,
        statement: &'a Arc<Statement>,
        request: Request<'a>,
    ) -> BoxFuture<'a, Result<Tag>> {
        Box::pin(async move {
            let mut state = SessionState::new(self.loads.clone());
            match run_statement(ctx, &mut state, StatementSource::Statement(statement), request).await? {
                Served::Done(tag) => Ok(tag),
                Served::Suspended(_) | Served::CopyIn(_) => {
                    Err(SqlError::internal("a function's command has not finished"))
                }
            }
        })
    }
}
