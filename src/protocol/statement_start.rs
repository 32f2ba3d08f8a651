//! What must precede a client's statement: its timeout and encoding, and the portals that it could affect or name.

use std::pin::pin;

use super::connection::ClientConnection;
use super::portals::{Portal, PortalState};
use crate::error::{Result, SqlError};
use crate::exec::Rows;
use crate::sql::command::{Command, CopyValue};
use crate::sql::{Tokens, classify};

/// Postgres cuts a cursor's name to this many bytes.
const LONGEST_NAME: usize = 63;

impl ClientConnection {
    /// Applies the session's `statement_timeout` and `client_encoding` to what follows.
    pub async fn follow_settings(&mut self) -> Result<()> {
        if self.session.has_new_settings() {
            Box::pin(self.session.follow_settings()).await?;
        }
        self.input.statement_timeout = self.session.timeouts.statement;
        Ok(())
    }

    /// Whether the next statement needs [`Self::before_statement`].
    pub fn is_unusual(&mut self) -> bool {
        !self.portals.named.is_empty() || self.session.out().transcoder.is_some()
    }

    pub async fn before_statement(&mut self, tokens: Tokens<'_>) -> Result<()> {
        let command = classify(tokens);
        self.start_portals().await?;
        self.share_portal(&command).await?;
        if self.session.out().transcoder.is_none() {
            return Ok(());
        }
        self.session.out().flush().await?;
        if command == Command::Query {
            // A write must not commit before its rows have been converted, which can fail.
            self.session.open_implicit().await?;
        }
        self.session.expect_types();
        if let (Command::Copy(copy), Some(transcoder)) = (&command, &mut self.session.out().transcoder) {
            let option = |name| copy.options.iter().find(|option| option.name == name).map(|option| &option.value);
            transcoder.is_copy_raw = option("encoding").is_some();
            if matches!(option("format"), Some(CopyValue::Text(format)) if format == "binary") {
                return Err(transcoder.needs_text_format("COPY"));
            }
        }
        Ok(())
    }

    /// Reports a character of the statement's answer that the client's encoding lacks.
    pub async fn convert_answer(&mut self) -> Result<()> {
        let out = self.session.out();
        if out.transcoder.is_some() { Box::pin(out.flush()).await } else { Ok(()) }
    }

    /// Gives the queries that are bound and not yet executed their snapshots, which Postgres takes at Bind.
    pub async fn start_portals(&mut self) -> Result<()> {
        while let Some(name) = self.portals.unstarted.pop() {
            self.make_cursor(&name, false).await?;
        }
        Ok(())
    }

    /// Lets `FETCH`, `MOVE`, `CLOSE` or `DECLARE` find the portal that it names.
    pub async fn share_portal(&mut self, command: &Command) -> Result<()> {
        match command {
            Command::Fetch { name, .. } | Command::Close(Some(name)) | Command::Declare { name, .. } => {
                self.make_cursor(name, true).await
            }
            _ => Ok(()),
        }
    }

    /// Unless the statement `is_named`, a portal that has run or that does more than read stays as it is.
    async fn make_cursor(&mut self, name: &str, is_named: bool) -> Result<()> {
        let may_become_cursor = |portal: &Portal| {
            let is_due = match portal.state {
                PortalState::Ready => portal.writes == self.session.write_count(),
                PortalState::Cursor => false,
                _ => is_named,
            };
            is_due && portal.statement.may_be_select() && name.len() <= LONGEST_NAME
        };
        if self.session.txn_status() == b'E' || !self.portals.named.get(name).is_some_and(may_become_cursor) {
            return Ok(());
        }
        let Some(mut portal) = self.portals.take(name, self.session.txn_epoch()) else { return Ok(()) };
        let (session, state) = (&mut self.session, std::mem::replace(&mut portal.state, PortalState::Cursor));
        let Portal { statement, arguments, formats, .. } = &portal;
        let making = async {
            match state {
                PortalState::Ready if !is_named && !session.suits_cursor(statement, arguments).await? => {
                    return Ok(false);
                }
                PortalState::Ready => session.declare_portal(name, statement, arguments).await?,
                PortalState::Suspended(rows) => session.adopt_portal(name, statement, rows, formats).await?,
                _ => session.adopt_portal(name, statement, Box::new(Rows::none()), formats).await?,
            }
            Ok::<_, SqlError>(true)
        };
        let is_made = self.input.run_watching(pin!(making)).await?;
        match is_made {
            true => self.session.state.cursors.list_as(name, portal.listed.take()),
            false => portal.state = PortalState::Ready,
        }
        self.portals.put(name, portal);
        Ok(())
    }
}
