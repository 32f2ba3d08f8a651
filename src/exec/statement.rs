//! A statement's text within one scope, and all that has been worked out about it.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::fanout::planning::Planned;
use super::query::Routed;
use super::translate::to_home_columns;
use super::{Executor, Subject};
use crate::backend::ShardSql;
use crate::error::{Result, SqlError, SqlState};
use crate::placement::ShardId;
use crate::plan::PLACEMENT_CALLS;
use crate::sql::command::Command;
use crate::sql::extension::{Extension, show_sql, without_dist};
use crate::sql::tree::Span;
use crate::sql::{Kind, Token, Tokens, classify, lex, names_a_moment, quote_literal};
use crate::txn::Block;
use crate::wire::{Column, Description, Oid, read_columns, read_error, read_parameter_types};

/// Longer texts are seldom sent twice.
const LONGEST_CACHED: usize = 64 << 10;

pub struct Statement {
    pub sql: ShardSql,
    pub command: Command,
    pub(super) list: Arc<Vec<Token>>,
    pub(super) scope: u64,
    pub(super) route: OnceLock<Arc<Routed>>,
    pub(super) description: OnceLock<Arc<Description>>,
    /// With pgweave's clock in the place of `now()`.
    pub(super) clocked: OnceLock<ShardSql>,
    /// Without and with steps that read in turn.
    pub(super) plans: Mutex<[Option<Arc<Planned>>; 2]>,
}

impl Statement {
    fn new(text: &str, types: &[Oid], scope: u64) -> Self {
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
            Command::Do { body, .. } => in_block(tokens.slice(span), body),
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

    pub fn is_described(&self) -> bool {
        self.description.get().is_some()
    }
}

impl Executor {
    pub async fn statement(&mut self, text: &str, types: &[Oid]) -> Result<Arc<Statement>> {
        self.refresh().await.map(|()| self.cached_statement(text, types))
    }

    pub(super) fn cached_statement(&mut self, text: &str, types: &[Oid]) -> Arc<Statement> {
        if text.len() > LONGEST_CACHED {
            return Arc::new(Statement::new(text, types, self.scope.id));
        }
        self.key.clear();
        self.key.extend(self.scope.id.to_ne_bytes());
        self.key.extend([types.len() as Oid].iter().chain(types).flat_map(|number| number.to_ne_bytes()));
        self.key.extend(text.as_bytes());
        let found = self.service.statements.get(&self.key).unwrap_or_else(|| {
            let statement = Arc::new(Statement::new(text, types, self.scope.id));
            self.service.statements.insert(self.key.clone(), statement.clone());
            statement
        });
        self.key.shrink_to(1 << 10);
        found
    }

    /// The subject as a statement of the current scope.
    pub(super) async fn resolve(&mut self, subject: Subject<'_>) -> Result<Arc<Statement>> {
        self.refresh().await?;
        match subject {
            Subject::Statement(statement) if statement.scope == self.scope.id => Ok(statement.clone()),
            Subject::Statement(statement) => self.statement(&statement.sql.text, &statement.sql.types).await,
            Subject::Text(tokens) => self.statement(tokens.text, &[]).await,
        }
    }

    /// A statement inside another, with blanks before it so that an error's position holds for the whole text.
    pub(super) async fn inner_statement(
        &mut self,
        outer: &Statement,
        span: Span,
        types: &[Oid],
    ) -> Result<Arc<Statement>> {
        let bytes = outer.tokens().bytes(span);
        let blanks = " ".repeat(outer.sql.text[..bytes.start].chars().count());
        self.statement(&(blanks + &outer.sql.text[bytes]), types).await
    }

    /// Postgres's own account of the statement, or its own error.
    pub async fn describe(&mut self, statement: &Statement) -> Result<Arc<Description>> {
        if let Some(description) = statement.description.get() {
            return Ok(description.clone());
        }
        let parameters = statement.sql.types.clone();
        let description = Arc::new(match &statement.command {
            Command::Empty | Command::Transaction(_) => Description { parameters, columns: None },
            Command::Ddl { .. } | Command::Concurrently { .. } if Extension::is_in(statement.tokens()) => {
                Description { parameters, columns: None }
            }
            Command::Execute { name, .. } => {
                let columns = Box::pin(self.describe_prepared(name)).await?;
                return Ok(Arc::new(Description { parameters, columns }));
            }
            Command::Fetch { name, skip, .. } => {
                let columns = match self.cursor_columns(name) {
                    None => Box::pin(self.find_cursor(name)).await?.map(|cursor| cursor.columns),
                    known => known,
                };
                let columns = columns.filter(|_| !skip);
                return Ok(Arc::new(Description { parameters, columns }));
            }
            _ => Box::pin(self.describe_text(&statement.sql.text, &parameters)).await?,
        });
        Ok(statement.description.get_or_init(|| description).clone())
    }

    pub(super) async fn describe_text(&mut self, text: &str, types: &[Oid]) -> Result<Description> {
        let shard = self.txn.borrow_any().await?;
        self.describe_on(shard, text, types).await
    }

    pub(super) async fn describe_on(&mut self, shard: ShardId, text: &str, types: &[Oid]) -> Result<Description> {
        let (catalog, connection) = (self.scope.catalog.clone(), self.txn.request(shard)?);
        let parsed = connection.parse(&ShardSql::once(text, types.into()), |oid| catalog.shard_oid(shard, oid));
        connection.describe(parsed);
        connection.sync();
        let (mut description, mut failure) = (Description::default(), None);
        loop {
            let frame = connection.next().await?;
            match frame.kind() {
                b't' => {
                    description.parameters =
                        read_parameter_types(&frame)?.into_iter().map(|oid| catalog.home_oid(shard, oid)).collect()
                }
                b'T' => description.columns = Some(to_home_columns(&catalog, shard, read_columns(&frame)?)),
                b'E' => failure = Some(read_error(&frame)),
                b'Z' => break,
                _ => {}
            }
        }
        self.txn.shed();
        failure.map_or(Ok(description), Err)
    }

    /// Postgres parses all of a message before it runs any of it.
    pub async fn check_syntax(&mut self, tokens: Tokens<'_>) -> Result<()> {
        if self.txn.block == Block::Failed
            || tokens.statements().into_iter().any(|span| Extension::is_in(tokens.slice(span)))
        {
            return Ok(());
        }
        // Parse rejects several statements once it has read them all, which must not fail an open transaction.
        let guarded = self.txn.guard_side_job()?;
        let parsed = self.describe_text(tokens.text, &[]).await;
        if guarded {
            self.txn.undo_side_job().await?;
        }
        match parsed {
            Err(error) if error.is(&SqlState::SYNTAX_ERROR) && error.field(b'P').is_some() => Err(error),
            _ => Ok(()),
        }
    }

    /// Postgres's error for a statement comes before pgweave's refusal of it.
    pub(super) async fn prefer_own_error(&mut self, subject: Subject<'_>, refusal: SqlError) -> SqlError {
        if !refusal.is(&SqlState::FEATURE_NOT_SUPPORTED) {
            return refusal;
        }
        let described = async {
            let statement = self.resolve(subject).await?;
            self.describe(&statement).await
        };
        // A literal's domain may have run a check that sees one shard only.
        described.await.err().filter(|error| !error.is_in("23")).unwrap_or(refusal)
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
fn in_block(tokens: Tokens, body: usize) -> Option<String> {
    let (text, mut list) = (tokens.string(body)?, Vec::new());
    lex(&text, &mut list);
    let code = with_placement_schema(Tokens { text: &text, list: &list })?;
    Some(tokens.edited(&[(Span::new(body, body + 1), quote_literal(&code))]))
}

pub(super) fn same_shape(a: Option<&Vec<Column>>, b: Option<&Vec<Column>>) -> bool {
    let shape = |column: &'_ Column| (column.name.clone(), column.type_oid, column.typmod);
    a.map(|columns| Vec::from_iter(columns.iter().map(shape)))
        == b.map(|columns| Vec::from_iter(columns.iter().map(shape)))
}
