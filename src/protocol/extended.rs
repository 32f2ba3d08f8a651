//! The extended query protocol. Parse and Bind stay in the proxy, since the shards are chosen only at Execute.

use std::pin::pin;

use super::connection::ClientConnection;
use super::portals::{Portal, PortalState};
use crate::error::{Result, SqlError, SqlState};
use crate::session::Served;
use crate::sql::command::Command;
use crate::sql::{Tokens, classify, lex};
use crate::statement::{Request, Statement, StatementSource};
use crate::wire::{Arguments, Bind, Column, Describe, Formats, Frame, Parse, Tag, put};

const MAX_PORTALS: usize = 10_000;

impl ClientConnection {
    pub async fn extended(&mut self, frame: &Frame) -> Result<()> {
        if !self.session.activity().is_running() {
            self.session.start_statement();
        }
        let mut fields = frame.fields();
        match frame.kind() {
            b'P' => self.parse(Parse::read(frame)?).await,
            b'B' => self.bind(Bind::read(frame)?).await,
            b'E' => self.execute(fields.string()?, fields.i32()?.max(0) as u32).await,
            kind => match (kind, fields.u8()?, fields.string()?) {
                (b'D', b'P', name) if self.input.next_kind() == Some(b'E') => {
                    self.portals.describing = Some(name.into());
                    Ok(())
                }
                (b'D', b'P', name) => Box::pin(self.describe_portal(name)).await,
                (b'D', b'S', name) => Box::pin(self.describe_statement(name)).await,
                (_, subject @ (b'P' | b'S'), name) => {
                    if subject == b'S' {
                        self.session.state.close_prepared(name);
                    } else {
                        self.close_portal(name);
                        if self.session.state.cursors.formats(name).is_some() {
                            Box::pin(self.session.close_cursor(name)).await?;
                        }
                    }
                    put::empty(&mut self.session.out().buffer, b'3');
                    Ok(())
                }
                (_, other, _) => Err(SqlError::protocol(format!("invalid DESCRIBE or CLOSE message subtype {other}"))),
            },
        }
    }

    async fn parse(&mut self, parse: Parse<'_>) -> Result<()> {
        if !self.portals.named.is_empty() {
            let mut list = Vec::new();
            lex(parse.text, &mut list);
            let tokens = Tokens { text: parse.text, list: &list };
            if let [only] = tokens.statements()[..] {
                Box::pin(self.share_portal(&classify(tokens.slice(only)))).await?;
            }
        }
        let unchecked = self.input.next_kind() == Some(b'B');
        let preparing = self.session.prepare(parse.name, parse.text, &parse.types, unchecked);
        let outcome = self.input.run_watching(pin!(preparing)).await;
        if let Err(error) = outcome {
            parse.name.is_empty().then(|| self.session.state.close_prepared(""));
            return Err(error);
        }
        put::empty(&mut self.session.out().buffer, b'1');
        Ok(())
    }

    async fn bind(&mut self, mut bind: Bind<'_>) -> Result<()> {
        let statement = self.input.run_watching(pin!(self.session.prepared(bind.statement))).await?;
        let (given, wanted) = (bind.arguments.values.len(), statement.parameter_types().len());
        if given != wanted {
            let name = bind.statement;
            return Err(SqlError::protocol(format!(
                "bind message supplies {given} parameters, but prepared statement \"{name}\" requires {wanted}"
            )));
        }
        if let Formats::Each(each) = &bind.results
            && let Some(columns) = Box::pin(self.session.describe(&statement))
                .await?
                .columns
                .as_ref()
                .filter(|columns| columns.len() != each.len())
        {
            return Err(SqlError::protocol(format!(
                "bind message has {} result formats but query has {} columns",
                each.len(),
                columns.len()
            )));
        }
        if self.session.out().transcoder.is_some() {
            Box::pin(self.decode_arguments(&statement, &mut bind.arguments)).await?;
        }
        let (epoch, is_named) = (self.session.txn_epoch(), !bind.portal.is_empty());
        let is_open = |portal: &Portal| portal.epoch == epoch && !matches!(portal.state, PortalState::Cursor);
        if is_named
            && (self.portals.named.get(bind.portal).is_some_and(is_open)
                || self.session.state.cursors.formats(bind.portal).is_some())
        {
            return Err(SqlError::new(
                SqlState::DUPLICATE_CURSOR,
                format!("cursor \"{}\" already exists", bind.portal),
            ));
        }
        if self.portals.named.len() >= MAX_PORTALS {
            let message = format!("a transaction can have {MAX_PORTALS} portals at the most");
            return Err(
                SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message).hint("Close those that are no longer used.")
            );
        }
        self.close_portal(bind.portal);
        self.session.state.count_run(bind.statement);
        let listed = is_named.then(|| self.session.list_portal(bind.portal, &statement));
        match is_named {
            true => self.portals.unstarted.push(bind.portal.into()),
            false => self.session.set_unnamed_portal(true),
        }
        self.portals.put(
            bind.portal,
            Portal {
                statement,
                arguments: bind.arguments,
                formats: bind.results,
                epoch,
                writes: self.session.write_count(),
                state: PortalState::Ready,
                listed,
            },
        );
        put::empty(&mut self.session.out().buffer, b'2');
        Ok(())
    }

    async fn decode_arguments(&mut self, statement: &Statement, arguments: &mut Arguments) -> Result<()> {
        let description = self.session.describe(statement).await?;
        self.session.expect_types();
        let transcoder = self.session.out().transcoder.as_ref();
        transcoder.map_or(Ok(()), |transcoder| transcoder.decode_arguments(arguments, &description.parameters))
    }

    fn close_portal(&mut self, name: &str) {
        self.portals.unstarted.retain(|unstarted| unstarted != name);
        if let Some(Portal { state: PortalState::Suspended(rows), .. }) =
            self.portals.take(name, self.session.txn_epoch())
        {
            self.session.close_rows(*rows);
        }
    }

    async fn describe_statement(&mut self, name: &str) -> Result<()> {
        let statement = self.session.prepared(name).await?;
        let description = self.input.run_watching(pin!(self.session.describe(&statement))).await?;
        put::message(&mut self.session.out().buffer, b't', |out| {
            put::oids(out, description.parameters.iter().copied())
        });
        self.session.out().describe(Describe::Yes, description.columns.as_deref(), &Formats::Text);
        Ok(())
    }

    async fn describe_portal(&mut self, name: &str) -> Result<()> {
        let Some(portal) = self.portals.take(name, self.session.txn_epoch()) else {
            // As in Postgres, a cursor can be described as a portal.
            let columns = self.session.state.cursors.columns(name).ok_or_else(|| missing(name))?;
            let formats = self.session.state.cursors.formats(name).unwrap_or_default();
            self.session.out().describe(Describe::Yes, Some(&columns), &formats);
            return Ok(());
        };
        let described = self.input.run_watching(pin!(self.session.describe(&portal.statement))).await;
        described.iter().for_each(|description| {
            self.session.out().describe(Describe::Yes, description.columns.as_deref(), &portal.formats)
        });
        self.portals.put(name, portal);
        described.map(drop)
    }

    async fn execute(&mut self, name: &str, max_rows: u32) -> Result<()> {
        let mut describe = Describe::No;
        if let Some(described) = self.portals.describing.take() {
            let portal = if name.is_empty() { self.portals.unnamed.as_ref() } else { self.portals.named.get(name) };
            match described == name && portal.is_some_and(|portal| matches!(portal.state, PortalState::Ready)) {
                true => describe = Describe::Yes,
                false => Box::pin(self.describe_portal(&described)).await?,
            }
        }
        let mut portal = match self.portals.take(name, self.session.txn_epoch()) {
            Some(portal) if !matches!(portal.state, PortalState::Cursor) => portal,
            portal => return Box::pin(self.execute_cursor(name, portal, max_rows)).await,
        };
        // Everything up to the next Sync is one transaction, so look at the next message. Waiting for it is safe, since
        // the client can expect no answer before it sends Sync or Flush.
        if self.input.await_kind().await? != b'S' && !matches!(portal.statement.command, Command::Transaction(_)) {
            self.session.open_implicit().await?;
        }
        self.session.activity().check()?;
        if self.is_unusual() {
            Box::pin(self.before_execute(&portal)).await?;
        }
        self.session.start_statement();
        let served = match std::mem::replace(&mut portal.state, PortalState::Done { had_rows: true }) {
            PortalState::Ready if portal.writes != self.session.write_count() && portal.statement.may_be_select() => {
                let reason = "this query's portal cannot be first executed after a write that followed its Bind";
                return Err(SqlError::refusal(reason, "Fetch a row before the write, or use DECLARE."));
            }
            PortalState::Ready => {
                let request =
                    Request { formats: &portal.formats, describe, max_rows, ..Request::new(&portal.arguments) };
                self.input
                    .run_watching(pin!(self.session.serve(StatementSource::Statement(&portal.statement), request)))
                    .await?
            }
            PortalState::Suspended(rows) => {
                self.input.run_watching(pin!(Box::pin(self.session.resume(&portal.statement, rows, max_rows)))).await?
            }
            PortalState::Done { had_rows: true } => Served::Done(Tag::Counted("SELECT", 0)),
            PortalState::Done { .. } | PortalState::Cursor => {
                return Err(SqlError::new(
                    SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE,
                    format!("portal \"{name}\" cannot be run"),
                ));
            }
        };
        self.convert_answer().await?;
        let tag = match served {
            Served::Done(tag) => tag,
            Served::CopyIn(copy) => Box::pin(self.copy_in(*copy)).await?,
            Served::Suspended(rows) => {
                put::empty(&mut self.session.out().buffer, b's');
                rows.into_iter().zip([portal]).for_each(|(rows, portal)| {
                    self.portals.put(name, Portal { state: PortalState::Suspended(rows), ..portal })
                });
                return Ok(());
            }
        };
        tag.put(&mut self.session.out().buffer);
        portal.state = PortalState::Done { had_rows: tag.text().is_some_and(|text| text.starts_with("SELECT")) };
        self.portals.put(name, portal);
        Ok(())
    }

    async fn before_execute(&mut self, portal: &Portal) -> Result<()> {
        self.before_statement(portal.statement.tokens()).await?;
        if self.session.out().transcoder.is_some() {
            let description = self.session.describe(&portal.statement).await?;
            self.expect_rows(description.columns.as_deref().unwrap_or_default(), &portal.formats);
        }
        Ok(())
    }

    fn expect_rows(&mut self, columns: &[Column], formats: &Formats) {
        self.session.expect_types();
        self.session.out().transcoder.iter_mut().for_each(|transcoder| transcoder.expect_rows(columns, formats));
    }

    /// `portal` is the one that has become the cursor, unless SQL has declared it.
    async fn execute_cursor(&mut self, name: &str, portal: Option<Portal>, max_rows: u32) -> Result<()> {
        let cursors = &self.session.state.cursors;
        let (columns, formats) = cursors.columns(name).zip(cursors.formats(name)).ok_or_else(|| missing(name))?;
        let formats = portal.as_ref().map_or(formats, |portal| portal.formats.clone());
        portal.into_iter().for_each(|portal| self.portals.put(name, portal));
        self.convert_answer().await?;
        self.expect_rows(&columns, &formats);
        self.session.start_statement();
        let tag = self.input.run_watching(pin!(self.session.execute_cursor(name, &formats, max_rows))).await?;
        self.convert_answer().await?;
        match tag {
            Some(tag) => tag.put(&mut self.session.out().buffer),
            None => put::empty(&mut self.session.out().buffer, b's'),
        }
        Ok(())
    }
}

fn missing(name: &str) -> SqlError {
    SqlError::new(SqlState::INVALID_CURSOR_NAME, format!("portal \"{name}\" does not exist"))
}
