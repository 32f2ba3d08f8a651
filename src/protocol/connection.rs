//! One logged-in client: reads its messages, and runs the simple query protocol and COPY.
//!
//! Output is buffered until the client waits for it, so a statement costs one read and one write.

use std::pin::pin;

use tokio::time::{Instant, timeout_at};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::input::Input;
use super::portals::Portals;
use crate::cluster::Interrupt;
use crate::error::{Result, SqlError, SqlState};
use crate::exec::CopyIn;
use crate::session::{Served, Session};
use crate::sql::{Token, Tokens, lex};
use crate::statement::{Request, StatementSource};
use crate::wire::{Arguments, Describe, Frame, Tag, put};

const KEPT_TOKENS: usize = 256;

pub(super) struct ClientConnection {
    pub session: Session,
    pub input: Input,
    pub portals: Portals,
    tokens: Vec<Token>,
    token: TaskTrackerToken,
}

impl ClientConnection {
    pub fn new(session: Session, input: Input, token: TaskTrackerToken) -> Self {
        Self { session, input, portals: Portals::default(), tokens: Vec::new(), token }
    }

    pub async fn run(mut self: Box<Self>) {
        let key = self.session.activity().key;
        put::raw(&mut self.session.out().buffer, b'K', &[key.pid.to_be_bytes(), key.secret.to_be_bytes()].concat());
        if let Err(error) = self.serve().await {
            self.session.out().error(&error.severity("FATAL"));
            self.session.out().flush().await.ok();
        }
        self.session.close().await;
    }

    async fn serve(&mut self) -> Result<()> {
        self.ready().await?;
        // After an error in the extended protocol, every message is skipped until Sync.
        let mut skipping = false;
        loop {
            self.follow_settings().await?;
            let mut frame = self.input.frame().await?;
            let kind = frame.kind();
            if matches!(kind, b'Q' | b'P') {
                self.session.offload().expect(frame.body().len(), 0).await;
            }
            let decoded = match &mut self.session.out().transcoder {
                Some(transcoder) => transcoder.decode_message(&frame).map(|decoded| frame = decoded),
                None => Ok(()),
            };
            let outcome = match kind {
                b'X' => return Ok(()),
                b'S' => self.sync().await,
                _ if skipping => continue,
                _ if decoded.is_err() => decoded,
                b'Q' => self.query(&frame).await,
                b'P' | b'B' | b'D' | b'E' | b'C' => self.extended(&frame).await,
                b'H' => self.session.out().flush().await,
                // The remaining messages of a COPY that failed.
                b'd' | b'c' | b'f' => continue,
                b'F' => {
                    self.session.start_statement();
                    self.input.run_watching(pin!(Box::pin(self.session.call_function(&frame)))).await
                }
                other => return Err(SqlError::protocol(format!("invalid frontend message type {other}"))),
            };
            drop(frame);
            match outcome {
                Err(error) if self.session.activity().explain(error.clone()).field(b'V') == Some("FATAL") => {
                    return Err(self.session.activity().explain(error));
                }
                Err(error) => {
                    let error = self.convert_answer().await.err().unwrap_or(error);
                    Box::pin(self.session.fail(error)).await;
                    self.session.out().flush().await?;
                    skipping = true;
                }
                Ok(()) => self.session.out().flush_if_full().await?,
            }
            if matches!(kind, b'S' | b'Q' | b'F') {
                skipping = false;
                self.ready().await?;
            }
        }
    }

    /// Sends ReadyForQuery and waits for the client's next message. Meanwhile, sends notifications to an idle client.
    async fn ready(&mut self) -> Result<()> {
        self.follow_settings().await?;
        self.session.become_idle().await;
        let status = self.session.txn_status();
        put::raw(&mut self.session.out().buffer, b'Z', &[status]);
        self.session.out().flush().await?;
        self.session.out().shrink();
        self.input.shrink();
        self.portals.forget_ended(self.session.txn_epoch());
        let deadline = self.session.timeouts.idle(status != b'I').map(|limit| Instant::now() + limit);
        loop {
            self.check_terminated()?;
            let has_message = match deadline {
                None => self.input.await_message().await,
                Some(deadline) => Box::pin(timeout_at(deadline, self.input.await_message()))
                    .await
                    .map_err(|_| self.session.idle_error())?,
            };
            if has_message {
                return Ok(());
            }
            if self.session.txn_status() == b'I' {
                Box::pin(self.session.pass_notifications(false)).await;
                self.session.out().flush().await?;
            }
        }
    }

    /// Fails if the session has been terminated, or if it is between transactions while the proxy shuts down.
    fn check_terminated(&self) -> Result<()> {
        if self.session.txn_status() == b'I' && self.token.task_tracker().is_closed() {
            let error =
                SqlError::new(SqlState::ADMIN_SHUTDOWN, "terminating connection because the proxy is shutting down");
            return Err(error.hint("Connect again, or to another proxy."));
        }
        self.session.activity().check_terminated()
    }

    async fn sync(&mut self) -> Result<()> {
        if !self.portals.unstarted.is_empty() && self.session.txn_status() == b'T' {
            Box::pin(self.start_portals()).await?;
        }
        self.input.statement_timeout = None;
        self.input.run_watching(pin!(self.session.commit_implicit())).await
    }

    async fn query(&mut self, frame: &Frame) -> Result<()> {
        let mut fields = frame.fields();
        let (text, mut list) = (fields.string()?, std::mem::take(&mut self.tokens));
        fields.end()?;
        self.session.state.close_prepared("");
        self.session.set_unnamed_portal(false);
        self.session.start_statement();
        lex(text, &mut list);
        let tokens = Tokens { text, list: &list };
        let tag = match tokens.statements()[..] {
            [] => Tag::Empty,
            [only] => self.run_simple(tokens.slice(only)).await?,
            _ => Box::pin(self.run_several(tokens)).await?,
        };
        // As in Postgres, the last statement's CommandComplete is sent only after the commit.
        self.sync().await?;
        tag.put(&mut self.session.out().buffer);
        list.clear();
        list.shrink_to(KEPT_TOKENS);
        self.tokens = list;
        Ok(())
    }

    /// Runs a Query with several statements. They form one implicit transaction, unless they include transaction
    /// control.
    async fn run_several(&mut self, all: Tokens<'_>) -> Result<Tag> {
        self.input.run_watching(pin!(self.session.check_syntax(all))).await?;
        let (mut last, mut list) = (None::<Tag>, Vec::new());
        for span in all.statements() {
            last.take().iter().for_each(|tag| tag.put(&mut self.session.out().buffer));
            self.session.out().flush_if_full().await?;
            self.session.activity().check()?;
            self.follow_settings().await?;
            self.session.start_statement();
            self.session.open_implicit().await?;
            let (before, text) = (&all.text[..all.bytes(span).start], all.source(span));
            lex(text, &mut list);
            let shifted = |error: SqlError| match error.field(b'P').and_then(|position| position.parse::<usize>().ok())
            {
                Some(position) => error.with(b'P', (position + before.chars().count()).to_string()),
                None => error,
            };
            last = Some(self.run_simple(Tokens { text, list: &list }).await.map_err(shifted)?);
        }
        Ok(last.unwrap_or(Tag::Empty))
    }

    async fn run_simple(&mut self, tokens: Tokens<'_>) -> Result<Tag> {
        if self.is_unusual() {
            Box::pin(self.before_statement(tokens)).await?;
        }
        let arguments = Arguments::default();
        let request = Request { describe: Describe::IfRows, ..Request::new(&arguments) };
        let served = self.input.run_watching(pin!(self.session.serve(StatementSource::Text(tokens), request))).await?;
        self.convert_answer().await?;
        match served {
            Served::Done(tag) => Ok(tag),
            Served::CopyIn(copy) => Box::pin(self.copy_in(*copy)).await,
            Served::Suspended(_) => Err(SqlError::internal("a statement with no row limit was suspended")),
        }
    }

    pub async fn copy_in(&mut self, mut copy: CopyIn) -> Result<Tag> {
        self.session.out().flush().await?;
        let started = Instant::now();
        loop {
            let frame = self.session.activity().clone().interruptible(self.input.frame()).await??;
            if self.input.statement_timeout.is_some_and(|limit| started.elapsed() > limit) {
                return Err(Interrupt::Timeout.error());
            }
            let transcoder = self.session.out().transcoder.as_mut();
            match frame.kind() {
                b'd' => {
                    let decoded = transcoder.map(|it| it.decode_copy_data(frame.body())).transpose()?;
                    self.session.copy_data(&mut copy, decoded.as_deref().unwrap_or(frame.body())).await?
                }
                b'c' => {
                    transcoder.map_or(Ok(()), |it| it.end_copy_data())?;
                    return self.input.run_watching(pin!(self.session.copy_done(copy))).await;
                }
                b'f' => {
                    return Err(SqlError::new(
                        SqlState::QUERY_CANCELED,
                        format!("COPY from stdin failed: {}", frame.fields().string()?),
                    ));
                }
                b'S' | b'H' => {}
                other => {
                    return Err(SqlError::protocol(format!(
                        "unexpected message type 0x{other:02X} during COPY from stdin"
                    )));
                }
            }
        }
    }
}
