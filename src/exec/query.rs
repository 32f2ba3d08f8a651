//! The path of a query or a write: find its route, and relay it if one shard can run it.

use std::ops::{ControlFlow, Deref};
use std::sync::Arc;

use super::effort::LONG_STATEMENT;
use super::index::refuse_late_duplicate;
use super::moves::Use;
use super::relay::Relayed;
use super::schema::ddl::ddl_in_function;
use super::{Executor, Progress, Request, Statement, Subject};
use crate::advisor::{Shape, Tier};
use crate::backend::ShardSql;
use crate::error::{Result, SqlError, SqlState};
use crate::placement::{ShardId, ShardSet};
use crate::plan::{Inputs, KeyedCall, Route, Work, read_key, with_clock_defaults, with_shared_clock};
use crate::sql::tree::Span;
use crate::sql::{Tokens, lex};
use crate::txn::Block;
use crate::wire::{Arguments, Formats};

/// A route, and where its statements are counted. Those that use no table are not.
pub struct Routed {
    route: Route,
    shape: Option<Arc<Shape>>,
}

impl Deref for Routed {
    type Target = Route;

    fn deref(&self) -> &Route {
        &self.route
    }
}

impl Executor {
    /// A client's own statement, which counts toward the workload.
    pub(super) async fn counted_query(&mut self, subject: Subject<'_>, request: Request<'_>) -> Result<Progress> {
        let route = self.route(subject, request.arguments).await?;
        self.reach = (Tier::OneShard, 1);
        self.sample_load(&route, subject, request.arguments);
        let progress = self.run_route(subject, &route, request).await?;
        route.shape.iter().for_each(|shape| shape.record(self.reach.0, self.reach.1, self.txn.statement_time()));
        Ok(progress)
    }

    pub(super) async fn query(&mut self, subject: Subject<'_>, request: Request<'_>) -> Result<Progress> {
        let route = self.route(subject, request.arguments).await?;
        self.run_route(subject, &route, request).await
    }

    async fn run_route(&mut self, subject: Subject<'_>, route: &Route, request: Request<'_>) -> Result<Progress> {
        let conduct = &route.conduct;
        if conduct.places || conduct.ddl || route.into.is_some() {
            return Box::pin(self.query_with_ddl(subject, route, request)).await;
        }
        if let Some(veil) = &route.veil {
            return Box::pin(self.query_as(&veil.rewrite(subject.tokens()), subject, request)).await;
        }
        for &report in &conduct.reports {
            Box::pin(self.prepare_report(report, subject)).await?;
        }
        let sole = self.sole_shard(route, self.inputs(subject, request.arguments))?;
        if route.has_clock_default
            && !sole.is_some_and(|shard| self.has_own_clock(shard))
            && let Some(text) = with_clock_defaults(self.scope.names(), subject.tokens())
        {
            return Box::pin(self.query_as(&text, subject, request)).await;
        }
        let outcome = match sole {
            Some(shard) => self.query_on(shard, subject, route, request).await,
            None => Box::pin(self.narrow(subject, route, request)).await,
        };
        outcome.map_err(|error| match error {
            error if error.is(&SqlState::INVALID_CURSOR_NAME) => self.refuse_distant_cursor(error),
            error if conduct.handles_duplicates => refuse_late_duplicate(error),
            error => error,
        })
    }

    /// A function has looked for one of the client's cursors on a shard that does not have it.
    fn refuse_distant_cursor(&self, error: SqlError) -> SqlError {
        match self.cursors.keys().find(|name| error.message().contains(&format!("\"{name}\""))) {
            Some(name) => SqlError::refusal(
                format!("cursor \"{name}\" reads other shards than the one that runs this statement"),
                "Read it with FETCH.",
            ),
            None => error,
        }
    }

    /// For the query that a `COPY` or a `DECLARE` has at `span`. `Break` has what came of other text, run in their place.
    pub(super) async fn route_inner(
        &mut self,
        (outer, span): (&Statement, Span),
        inner: &Arc<Statement>,
        request: Request<'_>,
    ) -> Result<ControlFlow<Progress, Arc<Routed>>> {
        let subject = Subject::Statement(inner);
        let route = self.route(subject, request.arguments).await?;
        if route.conduct.places || route.conduct.ddl {
            return Err(ddl_in_function());
        }
        let mut text = route.veil.as_ref().map(|veil| veil.rewrite(inner.tokens()));
        if text.is_none() && route.conduct.uses_clock {
            self.share_clock().await?;
            text = Some(with_shared_clock(outer.tokens().source(span)));
        }
        if let Some(text) = text {
            let rewritten = self.statement(&outer.tokens().edited(&[(span, text)]), outer.parameter_types()).await?;
            let outcome = Box::pin(self.execute(Subject::Statement(&rewritten), request)).await;
            return outcome.map(ControlFlow::Break).map_err(|error| error.without(b'P'));
        }
        for &report in &route.conduct.reports {
            self.prepare_report(report, subject).await?;
        }
        Ok(ControlFlow::Continue(route))
    }

    /// Runs other text in the statement's place, with its parameters.
    pub(super) async fn query_as(
        &mut self,
        text: &str,
        subject: Subject<'_>,
        request: Request<'_>,
    ) -> Result<Progress> {
        let outcome = match subject {
            Subject::Statement(original) => {
                let statement = self.statement(text, original.parameter_types()).await?;
                Box::pin(self.query(Subject::Statement(&statement), request)).await
            }
            Subject::Text(_) => {
                let mut list = Vec::new();
                lex(text, &mut list);
                Box::pin(self.query(Subject::Text(Tokens { text, list: &list }), request)).await
            }
        };
        outcome.map_err(|error| error.without(b'P'))
    }

    /// The shard has all the rows that the statement needs.
    pub(super) async fn query_on(
        &mut self,
        shard: ShardId,
        subject: Subject<'_>,
        route: &Route,
        request: Request<'_>,
    ) -> Result<Progress> {
        let conduct = &route.conduct;
        self.served_by = shard;
        if let Some(lookup) = route.lookup.as_ref().filter(|_| self.txn.block == Block::None && request.max_rows == 0)
            && let Some(tag) = self.look_up(shard, route, lookup, subject, request).await?
        {
            return Ok(Progress::Done(tag));
        }
        self.enter(route, shard, subject, request.arguments).await?;
        let own_clock = self.has_own_clock(shard);
        let is_free = route.keyed.is_none();
        if conduct.clock_defaults
            && !own_clock
            && is_free
            && Box::pin(self.is_plannable(subject, request.arguments)).await?
        {
            return Box::pin(self.plan_and_run(subject, route, request)).await;
        }

        let (statement, mut relayed) = (subject, Relayed::of(subject));
        let resolved;
        if conduct.uses_clock && !own_clock || *request.formats != Formats::Text {
            resolved = Box::pin(self.resolve(statement)).await?;
            relayed.description = Some(Box::pin(self.describe(&resolved)).await?);
            if conduct.uses_clock && !own_clock {
                Box::pin(self.share_clock()).await?;
                let clocked = || ShardSql::once(with_shared_clock(&resolved.sql.text), resolved.sql.types.clone());
                relayed.sql = Some(resolved.clocked.get_or_init(clocked));
            }
        }
        if conduct.frees_followers && is_free {
            self.expect_departures(&ShardSet::one(shard), Work::Store, route)?;
        }
        let progress = self.relay(shard, relayed, request).await?;
        self.leave(route, shard, subject, request.arguments).await?;
        Ok(progress)
    }

    /// The shard's own `now()` is the transaction's.
    pub(super) fn has_own_clock(&self, shard: ShardId) -> bool {
        self.txn.progress.clock.is_none() && self.txn.first_shard().is_none_or(|first| first == shard)
    }

    pub(super) fn inputs<'a>(&'a self, subject: Subject<'a>, arguments: &'a Arguments) -> Inputs<'a> {
        let types = if let Subject::Statement(statement) = subject { statement.parameter_types() } else { &[] };
        Inputs { tokens: subject.tokens(), arguments, types, time: &self.scope.time, known: &self.known }
    }

    /// The route under a catalog that no commit can change without stopping this statement.
    pub(super) async fn route(&mut self, subject: Subject<'_>, arguments: &Arguments) -> Result<Arc<Routed>> {
        self.txn.awaken().await;
        self.effort.expect(subject.tokens().text.len(), arguments.size()).await;
        loop {
            self.refresh().await?;
            let own = if let Subject::Statement(statement) = subject {
                Some(statement).filter(|statement| statement.scope == self.scope.id)
            } else {
                None
            };
            let route = match own.and_then(|statement| statement.route.get()) {
                Some(route) => route.clone(),
                None => match self.cached_route(subject.tokens()) {
                    Some(route) => route,
                    None => Box::pin(self.new_route(subject)).await?,
                },
            };
            if let Some(statement) = own {
                statement.route.get_or_init(|| route.clone());
            }
            if self.admit(Use::Routed(&route, subject, arguments)).await? {
                self.watch_session(&route.conduct).await?;
                return Ok(route);
            }
        }
    }

    fn cached_route(&mut self, tokens: Tokens) -> Option<Arc<Routed>> {
        self.key.clear();
        if tokens.text.len() > LONG_STATEMENT {
            return None;
        }
        self.key.extend(self.scope.id.to_ne_bytes());
        tokens.shape(&mut self.key);
        self.service
            .routes
            .get(&self.key)
            .filter(|route| route.fixed.iter().all(|(index, text)| tokens.token(*index) == text))
    }

    async fn new_route(&mut self, subject: Subject<'_>) -> Result<Arc<Routed>> {
        let (key, names, tokens, login) =
            (std::mem::take(&mut self.key), self.scope.names(), subject.tokens(), self.login());
        match Route::of_query(names, tokens) {
            Ok(route) => {
                let is_counted = !route.conduct.tables.is_empty() && !login.is_empty();
                let shape = is_counted.then(|| self.service.workload.shape(&login, names, tokens));
                let route = Arc::new(Routed { route, shape });
                if !key.is_empty() {
                    self.service.routes.insert(key, route.clone());
                }
                Ok(route)
            }
            Err(refusal) => Err(self.prefer_own_error(subject, refusal).await),
        }
    }

    /// The shard that can run the statement as it is, if one can.
    pub(super) fn sole_shard(&self, route: &Route, inputs: Inputs) -> Result<Option<ShardId>> {
        let mut shards = route.shards(inputs);
        if let Some(keyed) = &route.keyed {
            shards.union_with(&self.keyed_shard(keyed, inputs)?);
            if shards.len() > 1 {
                let reason = "the statement calls code that runs on one shard, and uses rows of others";
                return Err(SqlError::refusal(reason, "Limit each of its distributed tables to the same key."));
            }
        }
        let any = || if route.prefers_home { self.txn.home_or_any() } else { self.txn.any_shard() };
        Ok(if shards.is_empty() { Some(any()) } else { shards.only() })
    }

    fn keyed_shard(&self, keyed: &KeyedCall, inputs: Inputs) -> Result<ShardSet> {
        if let Some(shards) = keyed.pin.as_ref().map(|pin| pin.shards(inputs)).filter(|shards| shards.len() == 1) {
            return Ok(shards);
        }
        let hint = "Run SET LOCAL pgweave.key = 'the key' first, or call create_distributed_function.";
        let Some(text) = self.txn.settings.current.get("pgweave.key").filter(|text| !text.is_empty()) else {
            return Err(SqlError::refusal(
                "the statement calls code that may use distributed tables, and would see one shard only",
                hint,
            ));
        };
        let key = match &keyed.distribution.key[..] {
            [column] => read_key(column.kind, text.as_bytes(), false, inputs.time),
            _ => None,
        };
        let key = key.ok_or_else(|| {
            SqlError::refusal(format!("pgweave.key \"{text}\" is no key of the tables that the code uses"), hint)
        })?;
        let shard = keyed.distribution.shard_of(&[key]).ok_or_else(|| {
            SqlError::refusal(
                "code cannot be pinned to a range of text under this collation",
                "Give the key COLLATE \"C\".",
            )
        });
        shard.map(ShardSet::one)
    }
}
