//! `CREATE TABLE ... AS` and its kin: the relation is made empty on every shard, and then filled.

use std::sync::Arc;

use crate::error::{Result, SqlError};
use crate::exec::{Describe, Executor, Progress, Request, Statement, Subject};
use crate::sql::command::Command;
use crate::sql::tree::{Name, Span};
use crate::wire::Tag;

impl Executor {
    pub async fn select_into(&mut self, statement: &Statement, into: Span, request: Request<'_>) -> Result<Progress> {
        let tokens = statement.tokens();
        let modifiers = (into.start + 1..into.end - 1).take_while(|&index| {
            ["temp", "temporary", "unlogged", "local", "global", "table"].iter().any(|word| tokens.is(index, word))
        });
        let name = Span::new(into.start + 1 + modifiers.clone().count(), into.end);
        let kind: Vec<&str> =
            modifiers.filter(|&index| !tokens.is(index, "table")).map(|index| tokens.token(index)).collect();
        let (before, after) =
            (tokens.source(Span::new(0, into.start)), tokens.source(Span::new(into.end, tokens.list.len())));
        let text = format!("CREATE {} TABLE {} AS {before} {after}", kind.join(" "), tokens.source(name));
        let statement = self.statement(&text, statement.parameter_types()).await?;
        self.create_as(&statement, request).await.map_err(|error| error.without(b'P'))
    }

    pub async fn create_as(&mut self, statement: &Arc<Statement>, request: Request<'_>) -> Result<Progress> {
        let &Command::CreateAs { ref name, materialized, temporary, query, with_data } = &statement.command else {
            return Err(SqlError::internal("not a CREATE ... AS"));
        };
        if statement.tokens().is(query.start, "execute") {
            return Err(SqlError::refusal("CREATE TABLE AS EXECUTE is not supported", "Give the query itself."));
        }
        let (tokens, types) = (statement.tokens(), self.describe(statement).await?.parameters.clone());
        let bytes = tokens.bytes(query);
        let empty = self.statement(&format!("{} WITH NO DATA", &statement.sql.text[..bytes.end]), &types).await?;
        let quiet = Request { describe: Describe::No, max_rows: 0, ..request };
        self.txn.open_implicit();
        let before = self.scope.clone();
        let Progress::Done(mut tag) = self.ddl(&empty, temporary, quiet).await? else {
            return Err(SqlError::internal("DDL did not finish"));
        };
        self.refresh().await?;
        let catalog = self.scope.catalog.clone();
        let created =
            catalog.tables().find(|table| table.name == name.name && before.catalog.table(table.oid).is_none());
        let target = match temporary {
            true => (!before.has_temporary(&name.name))
                .then(|| Name { schema: Some("pg_temp".into()), name: name.name.clone() }.to_string()),
            false => created.map(|table| table.sql_name()),
        };
        if let Some(view) = created.filter(|_| materialized) {
            self.make_fillable(view, &statement.sql.text[..bytes.start], quiet).await?;
        }
        if let Some(target) = target.filter(|_| with_data) {
            let count = if materialized {
                self.populate(&target, quiet).await?
            } else {
                let fill = self.statement(&format!("INSERT INTO {target} {}", tokens.source(query)), &types).await?;
                let filled = Box::pin(self.query(Subject::Statement(&fill), quiet)).await;
                if let Progress::Done(tag) = filled.map_err(|error| error.without(b'P'))? { tag.count() } else { 0 }
            };
            tag = Tag::Counted("SELECT", count);
        }
        self.out.describe(request.describe, None, request.formats);
        Ok(Progress::Done(tag))
    }
}
