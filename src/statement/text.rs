//! A statement's text under one name context, and all that has been worked out about it.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::Mutex;

use super::workload::Shape;
use crate::plan::{DistributedPlan, PLACEMENT_CALLS, Route, with_shared_clock};
use crate::sql::command::Command;
use crate::sql::extension::{show_sql, without_dist};
use crate::sql::tree::Span;
use crate::sql::{Kind, ShardSql, Token, Tokens, classify, lex, names_a_moment, quote_literal};
use crate::wire::{Description, Oid};

pub struct Statement {
    pub sql: ShardSql,
    pub command: Command,
    pub list: Arc<Vec<Token>>,
    pub scope: u64,
    pub route: OnceLock<Arc<CachedRoute>>,
    pub description: OnceLock<Arc<Description>>,
    /// With pgweave's clock in the place of `now()`.
    clocked: OnceLock<Arc<Statement>>,
    /// Without and with steps that read in turn, and when each was made.
    pub plans: Mutex<[Option<(Instant, Arc<DistributedPlan>)>; 2]>,
}

/// A route, and where its statements are counted. Those that use no table are not.
pub struct CachedRoute {
    pub route: Route,
    pub shape: Option<Arc<Shape>>,
}

/// What is to be run: a Query message's text needs no [`Statement`] unless it needs a plan.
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
    pub fn new(text: &str, types: &[Oid], scope: u64) -> Self {
        let mut list = Vec::new();
        lex(text, &mut list);
        let tokens = Tokens { text, list: &list };
        let (span, command) = match tokens.statements()[..] {
            [] => (Span::default(), Command::Empty),
            [span] => (span, classify(tokens.slice(span))),
            _ => (tokens.all(), Command::Unknown),
        };
        if let Some(query) = show_sql(tokens.slice(span)).or_else(|| without_dist(tokens.slice(span))) {
            return Self::new(&query, types, scope);
        }
        let qualified = match command {
            Command::Query => with_placement_schema(tokens),
            Command::Do { body, .. } => block_with_placement_schema(tokens.slice(span), body),
            _ => None,
        };
        if let Some(text) = qualified {
            return Self::new(&text, types, scope);
        }
        let sql = if command == Command::Query && !names_a_moment(tokens) { ShardSql::new } else { ShardSql::once };
        let (route, description, clocked, plans) = Default::default();
        list.truncate(span.end);
        list.drain(..span.start);
        list.shrink_to_fit();
        Self { sql: sql(text, types.into()), command, list: list.into(), scope, route, description, clocked, plans }
    }

    pub fn tokens(&self) -> Tokens<'_> {
        Tokens { text: &self.sql.text, list: &self.list }
    }

    /// Some parameter's type is left to Postgres.
    pub fn has_untyped_parameters(&self) -> bool {
        let highest = (0..self.list.len()).filter_map(|index| self.tokens().parameter(index)).max();
        self.sql.types.contains(&0) || highest.is_some_and(|index| index >= self.sql.types.len())
    }

    pub fn parameter_types(&self) -> &[Oid] {
        self.description.get().map_or(&self.sql.types, |description| &description.parameters)
    }

    /// Postgres gives it its snapshot at Bind.
    pub fn may_be_select(&self) -> bool {
        self.command == Command::Query
            && !["insert", "update", "delete", "merge"].iter().any(|verb| self.tokens().is(0, verb))
    }

    /// For a shard whose own `now()` is not the transaction's.
    pub fn with_shared_clock(&self) -> &Arc<Self> {
        self.clocked
            .get_or_init(|| Arc::new(Self::new(&with_shared_clock(&self.sql.text), self.parameter_types(), self.scope)))
    }

    pub fn is_described(&self) -> bool {
        self.description.get().is_some()
    }
}

/// The text with pgweave's schema before each bare call that places a table, if it has one.
fn with_placement_schema(tokens: Tokens) -> Option<String> {
    let is_call = |&index: &usize| {
        tokens.kind(index + 1) == Some(Kind::Open)
            && tokens.kind(index.wrapping_sub(1)) != Some(Kind::Dot)
            && PLACEMENT_CALLS.iter().any(|name| tokens.is(index, name))
    };
    let starts = Vec::from_iter((0..tokens.list.len()).filter(is_call).map(|index| tokens.list[index].start as usize));
    let ends = starts.iter().copied().chain([tokens.text.len()]);
    let pieces = ends.scan(0, |start, end| Some(&tokens.text[std::mem::replace(start, end)..end]));
    (!starts.is_empty()).then(|| Vec::from_iter(pieces).join("pgweave."))
}

/// Likewise for a `DO` block, whose code is the string at `body`.
fn block_with_placement_schema(tokens: Tokens, body: usize) -> Option<String> {
    let (text, mut list) = (tokens.string(body)?, Vec::new());
    lex(&text, &mut list);
    let code = with_placement_schema(Tokens { text: &text, list: &list })?;
    Some(tokens.edited(&[(Span::new(body, body + 1), quote_literal(&code))]))
}
