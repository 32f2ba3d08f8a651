//! In Postgres, a cursor is a portal. Here a portal becomes a cursor when the client treats it as one, or when its query
//! must take its snapshot before the first Execute.

use std::sync::Arc;

use super::client::Session;
use super::dispatch::Served;
use super::listed::ListedCursor;
use crate::error::{Result, SqlError};
use crate::exec::{Rows, find_route};
use crate::sql::quote_name;
use crate::statement::{Request, Statement, StatementSource, statement_for};
use crate::wire::{Arguments, Formats, Tag};

impl Session {
    pub fn list_portal(&mut self, name: &str, statement: &Arc<Statement>) -> Arc<ListedCursor> {
        ListedCursor::new(self.statement().0.txn, name, statement.clone())
    }

    /// Whether a cursor would run the query just as a portal does.
    pub async fn suits_cursor(&mut self, statement: &Arc<Statement>, arguments: &Arguments) -> Result<bool> {
        let route = &find_route(&mut self.statement().0, StatementSource::Statement(statement), arguments).await?.route;
        Ok(route.only_reads() && !route.may_interpret() && !route.is_schema_change() && !route.effects.has_stubs)
    }

    /// Starts the query of a portal that has not run yet, as a cursor of the same name.
    pub async fn declare_portal(&mut self, name: &str, statement: &Statement, arguments: &Arguments) -> Result<()> {
        self.open_implicit().await?;
        let tokens = statement.tokens();
        let sql = format!("DECLARE {} NO SCROLL CURSOR FOR {}", quote_name(name), tokens.source(tokens.all()));
        let declare = statement_for(&mut self.statement().0, &sql, statement.parameter_types()).await?;
        let served = self.serve(StatementSource::Statement(&declare), Request::new(arguments)).await;
        served.map(drop).map_err(|error| error.without(b'P'))
    }

    /// Makes a cursor of a portal's remaining rows.
    pub async fn adopt_portal(
        &mut self,
        name: &str,
        statement: &Statement,
        rows: Box<Rows>,
        formats: &Formats,
    ) -> Result<()> {
        let columns = self.describe(statement).await?.columns.clone().unwrap_or_default();
        let (ctx, state) = self.statement();
        state.cursors.adopt(ctx.txn, name, columns, rows, formats);
        Ok(())
    }

    /// Handles an Execute message for a cursor. `None` if the row limit was reached.
    pub async fn execute_cursor(&mut self, name: &str, formats: &Formats, max_rows: u32) -> Result<Option<Tag>> {
        let count = if max_rows == 0 { "ALL".into() } else { max_rows.to_string() };
        let sql = format!("FETCH FORWARD {count} FROM {}", quote_name(name));
        let (fetch, arguments) = (statement_for(&mut self.statement().0, &sql, &[]).await?, Arguments::default());
        match self.serve(StatementSource::Statement(&fetch), Request { formats, ..Request::new(&arguments) }).await? {
            Served::Done(tag) if max_rows > 0 && tag.count() == u64::from(max_rows) => Ok(None),
            Served::Done(tag) => Ok(Some(Tag::Counted("SELECT", tag.count()))),
            _ => Err(SqlError::internal("a FETCH did not finish")),
        }
    }

    /// Handles a Close message for a cursor. That is no error even in a failed transaction.
    pub async fn close_cursor(&mut self, name: &str) -> Result<()> {
        if self.txn_status() == b'E' {
            self.state.cursors.forget(name);
            return Ok(());
        }
        let (mut ctx, state) = self.statement();
        state.cursors.close(&mut ctx, Some(name)).await
    }
}
