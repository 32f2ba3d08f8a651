//! A statement's text under one name context, and all that has been worked out about it.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::Mutex;

use super::workload::Shape;
use crate::bind::PLACEMENT_CALLS;
use crate::plan::{DistributedPlan, Route, with_shared_clock};
use crate::sql::command::Command;
use crate::sql::extension::{show_sql, without_dist};
use crate::sql::search::{highest_parameter, qualify_calls, qualify_calls_in_block, starts_with_write};
use crate::sql::tree::Span;
use crate::sql::{ShardSql, Token, Tokens, classify, lex, names_a_moment};
use crate::txn::FootprintHistory;
use crate::wire::{Description, Oid};

pub struct Statement {
    pub sql: ShardSql,
    pub command: Command,
    pub list: Arc<Vec<Token>>,
    /// The id of the name context that the route, description and plans hold for.
    pub name_context: u64,
    pub route: OnceLock<Arc<CachedRoute>>,
    pub description: OnceLock<Arc<Description>>,
    /// This statement with `now()` replaced by the transaction's shared clock.
    shared_clock: OnceLock<Arc<Statement>>,
    /// The cached plans, indexed by [`DistributedPlan::stepwise`], and when each was made.
    pub plans: Mutex<[Option<CachedPlan>; 2]>,
}

/// A distributed plan, and when it was made.
type CachedPlan = (Instant, Arc<DistributedPlan>);

/// A route, and the entry in `pgweave.statements` that counts it. A statement that uses no table has no entry.
pub struct CachedRoute {
    pub route: Route,
    pub shape: Option<Arc<Shape>>,
    pub footprints: Arc<FootprintHistory>,
}

/// The statement to run. A Query message's text stays as tokens, which spares it a [`Statement`] unless it needs a
/// plan.
#[derive(Clone, Copy)]
pub enum StatementSource<'a> {
    Text(Tokens<'a>),
    Statement(&'a Arc<Statement>),
}

impl<'a> StatementSource<'a> {
    pub fn parameter_types(self) -> &'a [Oid] {
        if let Self::Statement(statement) = self { statement.parameter_types() } else { &[] }
    }

    pub fn tokens(self) -> Tokens<'a> {
        match self {
            Self::Text(tokens) => tokens,
            Self::Statement(statement) => statement.tokens(),
        }
    }
}

impl Statement {
    pub fn new(text: &str, types: &[Oid], name_context: u64) -> Self {
        let mut list = Vec::new();
        lex(text, &mut list);
        let tokens = Tokens { text, list: &list };
        let (span, command) = match tokens.statements()[..] {
            [] => (Span::default(), Command::Empty),
            [span] => (span, classify(tokens.slice(span))),
            _ => (tokens.all(), Command::Unknown),
        };
        if let Some(query) = show_sql(tokens.slice(span)).or_else(|| without_dist(tokens.slice(span))) {
            return Self::new(&query, types, name_context);
        }
        let qualified = match command {
            Command::Query | Command::Explain { .. } => qualify_calls(tokens, &PLACEMENT_CALLS),
            Command::Do { body, .. } => qualify_calls_in_block(tokens.slice(span), body, &PLACEMENT_CALLS),
            _ => None,
        };
        if let Some(text) = qualified {
            return Self::new(&text, types, name_context);
        }
        let sql = if command == Command::Query && !names_a_moment(tokens) { ShardSql::new } else { ShardSql::once };
        let (route, description, shared_clock, plans) = Default::default();
        list.truncate(span.end);
        list.drain(..span.start);
        list.shrink_to_fit();
        Self {
            sql: sql(text, types.into()),
            command,
            list: list.into(),
            name_context,
            route,
            description,
            shared_clock,
            plans,
        }
    }

    pub fn tokens(&self) -> Tokens<'_> {
        Tokens { text: &self.sql.text, list: &self.list }
    }

    /// Whether Postgres must infer some parameter's type.
    pub fn has_untyped_parameters(&self) -> bool {
        let highest = highest_parameter(self.tokens());
        self.sql.types.contains(&0) || highest.is_some_and(|index| index >= self.sql.types.len())
    }

    pub fn parameter_types(&self) -> &[Oid] {
        self.description.get().map_or(&self.sql.types, |description| &description.parameters)
    }

    /// Whether the statement may be a `SELECT`, which takes its snapshot at Bind and not at Execute.
    pub fn may_be_select(&self) -> bool {
        self.command == Command::Query && !starts_with_write(self.tokens())
    }

    /// The version of this statement for a shard whose own `now()` is not the transaction's.
    pub fn with_shared_clock(&self) -> &Arc<Self> {
        self.shared_clock.get_or_init(|| {
            Arc::new(Self::new(&with_shared_clock(&self.sql.text), self.parameter_types(), self.name_context))
        })
    }

    pub fn is_described(&self) -> bool {
        self.description.get().is_some()
    }
}
