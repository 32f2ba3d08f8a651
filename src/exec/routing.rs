//! Finds a statement's route, in the caches if another statement has had its shape.

use std::sync::Arc;

use super::admit::{TableAccess, admit_statement};
use super::effects::track_effects;
use crate::error::Result;
use crate::plan::Route;
use crate::sql::Tokens;
use crate::sql::command::Isolation;
use crate::statement::{CachedRoute, LONG_STATEMENT, StatementCtx, StatementSource, prefer_postgres_error};
use crate::wire::Arguments;

/// Routes and admits the statement. No commit can then change its catalog without stopping the statement.
pub async fn find_route(
    ctx: &mut StatementCtx<'_>,
    source: StatementSource<'_>,
    arguments: &Arguments,
) -> Result<Arc<CachedRoute>> {
    ctx.txn.regain_home_lease().await;
    ctx.offload.expect(source.tokens().text.len(), arguments.size()).await;
    loop {
        ctx.refresh().await?;
        let own = if let StatementSource::Statement(statement) = source {
            Some(statement).filter(|statement| statement.name_context == ctx.names.id)
        } else {
            None
        };
        let route = match own.and_then(|statement| statement.route.get()) {
            Some(route) => route.clone(),
            None => match cached_route(ctx, source.tokens()) {
                Some(route) => route,
                None => Box::pin(new_route(ctx, source)).await?,
            },
        };
        if let Some(statement) = own {
            statement.route.get_or_init(|| route.clone());
        }
        if admit_statement(ctx, TableAccess::Routed(&route.route, source, arguments)).await? {
            ctx.txn.validity.is_query = true;
            if ctx.txn.isolation() == Isolation::Serializable {
                ctx.txn.top_level.footprint.history.get_or_insert_with(|| route.footprints.clone());
            }
            track_effects(ctx, &route.route.effects).await?;
            return Ok(route);
        }
    }
}

fn cached_route(ctx: &mut StatementCtx<'_>, tokens: Tokens) -> Option<Arc<CachedRoute>> {
    ctx.names.key.clear();
    if tokens.text.len() > LONG_STATEMENT {
        return None;
    }
    ctx.names.key.extend(ctx.names.current.id.to_ne_bytes());
    tokens.shape(&mut ctx.names.key);
    ctx.shared
        .routes
        .get(&ctx.names.key)
        .filter(|cached| cached.route.fixed.iter().all(|(index, text)| tokens.token(*index) == text))
}

async fn new_route(ctx: &mut StatementCtx<'_>, source: StatementSource<'_>) -> Result<Arc<CachedRoute>> {
    let (key, names, tokens, login) =
        (std::mem::take(&mut ctx.names.key), ctx.names.resolver(), source.tokens(), ctx.txn.login());
    match Route::of_query(names, tokens) {
        Ok(route) => {
            let is_counted = !route.effects.tables.is_empty() && !login.is_empty();
            let shape = is_counted.then(|| ctx.shared.workload.shape(&login, names, tokens));
            let route = Arc::new(CachedRoute { route, shape, footprints: Arc::default() });
            if !key.is_empty() {
                ctx.shared.routes.insert(key, route.clone());
            }
            Ok(route)
        }
        Err(refusal) => Err(prefer_postgres_error(ctx, source, refusal).await),
    }
}
