//! One logged-in client: reads its messages, and runs the simple protocol and COPY.
//!
//! Answers pile up until the client waits for them, so a statement costs one read and one write.

use std::sync::Arc;

use tokio::net::tcp::OwnedReadHalf;
use tokio::sync::OwnedSemaphorePermit;

use super::extended::Portals;
use super::login::put_key;
use crate::cluster::{Activity, Cluster};
use crate::error::{Result, SqlError, SqlState};
use crate::exec::{CopyIn, Describe, Executor, Progress, Request, Subject};
use crate::sql::{Token, Tokens, lex};
use crate::wire::{Arguments, Formats, Frame, FrameBuffer, Tag, put};

/// While a statement runs, this much is read ahead in order to notice a client that has gone.
const READ_AHEAD: usize = 64 << 10;
const KEPT_TOKENS: usize = 256;

pub(super) struct Session {
    pub executor: Executor,
    pub input: Input,
    pub portals: Portals,
    tokens: Vec<Token>,
    _seat: OwnedSemaphorePermit,
}

pub(super) struct Input {
    socket: OwnedReadHalf,
    buffer: FrameBuffer,
    cluster: Arc<Cluster>,
    activity: Arc<Activity>,
    gone: bool,
}

impl Input {
    /// The next message's type, if it has arrived.
    pub fn next_kind(&self) -> Option<u8> {
        self.buffer.peek().map(|(kind, _)| kind)
    }

    pub async fn await_kind(&mut self) -> Result<u8> {
        loop {
            if let Some(kind) = self.next_kind() {
                return Ok(kind);
            }
            self.fill().await?;
        }
    }

    async fn fill(&mut self) -> Result<()> {
        self.gone = self.gone || self.buffer.fill(&mut self.socket).await.is_err();
        if self.gone {
            Err(SqlError::new(SqlState::CONNECTION_FAILURE, "connection to client lost").severity("FATAL"))
        } else {
            Ok(())
        }
    }

    /// A FATAL error means that no later message can be found.
    async fn frame(&mut self) -> Result<Frame> {
        loop {
            if let Some((kind, length)) = self.buffer.peek() {
                let limits = &self.cluster.config.limits;
                let (limit, name) = if matches!(kind, b'Q' | b'P') {
                    (limits.statement_size, "statement_size")
                } else {
                    (limits.message_size, "message_size")
                };
                if length > limit.saturating_add(6) {
                    let message = format!("a message of {length} bytes is larger than limits.{name}");
                    return Err(SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message)
                        .hint("Send less at a time.")
                        .severity("FATAL"));
                }
            }
            match self.buffer.take().map_err(|error| error.severity("FATAL"))? {
                Some(frame) => return Ok(frame),
                None => self.fill().await?,
            }
        }
    }

    /// Runs `work` to its end, and cancels it on the shards if the client goes away.
    pub async fn attend<T>(&mut self, work: impl Future<Output = T>) -> T {
        let watch = async {
            while self.buffer.len() < READ_AHEAD && self.fill().await.is_ok() {}
            // What a client sent before it closed its side is still run.
            if self.gone && self.next_kind().is_none_or(|kind| kind == b'X') {
                let (activity, cluster) = (self.activity.clone(), self.cluster.clone());
                tokio::spawn(async move { activity.cancel(&cluster).await });
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            done = work => done,
            never = watch => never,
        }
    }
}

impl Session {
    pub fn new(executor: Executor, socket: OwnedReadHalf, _seat: OwnedSemaphorePermit) -> Self {
        let (cluster, activity) = (executor.txn.cluster.clone(), executor.txn.activity.clone());
        let input = Input { socket, buffer: FrameBuffer::default(), cluster, activity, gone: false };
        Self { executor, input, portals: Portals::default(), tokens: Vec::new(), _seat }
    }

    pub async fn run(mut self: Box<Self>) {
        put_key(&mut self.executor.out.buffer, self.input.activity.key);
        if let Err(error) = self.serve().await {
            self.executor.out.error(&error.severity("FATAL"));
            self.executor.out.flush().await.ok();
        }
        self.executor.txn.activity.stop().await;
        Box::pin(self.executor.txn.rollback()).await;
    }

    async fn serve(&mut self) -> Result<()> {
        self.ready().await?;
        // After an error in the extended protocol, all is skipped until Sync.
        let mut skipping = false;
        loop {
            let frame = self.input.frame().await?;
            let kind = frame.kind();
            let outcome = match kind {
                b'X' => return Ok(()),
                b'S' => self.sync().await,
                _ if skipping => continue,
                b'Q' => self.query(&frame).await,
                b'P' | b'B' | b'D' | b'E' | b'C' => self.extended(&frame).await,
                b'H' => self.executor.out.flush().await,
                // What is left of a COPY that failed.
                b'd' | b'c' | b'f' => continue,
                b'F' => {
                    Err(SqlError::refusal("function call messages are not supported", "Call the function in a query."))
                }
                other => return Err(SqlError::protocol(format!("invalid frontend message type {other}"))),
            };
            drop(frame);
            match outcome {
                Err(error) if error.field(b'V') == Some("FATAL") => return Err(error),
                Err(error) => {
                    Box::pin(self.executor.fail(error)).await;
                    self.executor.out.flush().await?;
                    skipping = true;
                }
                Ok(()) => self.executor.out.flush_if_full().await?,
            }
            if matches!(kind, b'S' | b'Q' | b'F') {
                skipping = false;
                self.ready().await?;
            }
        }
    }

    async fn ready(&mut self) -> Result<()> {
        self.executor.txn.activity.stop().await;
        self.executor.report_settings();
        put::raw(&mut self.executor.out.buffer, b'Z', &[self.executor.txn.status()]);
        self.executor.out.flush().await?;
        self.executor.out.shrink();
        self.input.buffer.shrink();
        self.portals.forget_ended(self.executor.epoch);
        Ok(())
    }

    async fn sync(&mut self) -> Result<()> {
        self.input.attend(self.executor.commit_implicit()).await
    }

    async fn query(&mut self, frame: &Frame) -> Result<()> {
        let mut fields = frame.fields();
        let (text, mut list) = (fields.string()?, std::mem::take(&mut self.tokens));
        fields.end()?;
        self.executor.close_prepared("");
        self.executor.txn.start_statement();
        lex(text, &mut list);
        let tokens = Tokens { text, list: &list };
        let tag = match tokens.statements()[..] {
            [] => Tag::Empty,
            [only] => self.simple(tokens.slice(only)).await?,
            _ => Box::pin(self.several(tokens)).await?,
        };
        // As in Postgres, the last statement is complete only once it has committed.
        self.sync().await?;
        tag.put(&mut self.executor.out.buffer);
        list.clear();
        list.shrink_to(KEPT_TOKENS);
        self.tokens = list;
        Ok(())
    }

    /// The statements of one message are one transaction, unless they say otherwise.
    async fn several(&mut self, all: Tokens<'_>) -> Result<Tag> {
        self.input.attend(self.executor.check_syntax(all)).await?;
        let (mut last, mut list) = (None::<Tag>, Vec::new());
        for span in all.statements() {
            last.take().iter().for_each(|tag| tag.put(&mut self.executor.out.buffer));
            self.executor.out.flush_if_full().await?;
            self.executor.txn.activity.check()?;
            self.executor.txn.start_statement();
            self.executor.open_implicit().await?;
            let (before, text) = (&all.text[..all.bytes(span).start], all.source(span));
            lex(text, &mut list);
            let shifted = |error: SqlError| match error.field(b'P').and_then(|position| position.parse::<usize>().ok())
            {
                Some(position) => error.with(b'P', (position + before.chars().count()).to_string()),
                None => error,
            };
            last = Some(self.simple(Tokens { text, list: &list }).await.map_err(shifted)?);
        }
        Ok(last.unwrap_or(Tag::Empty))
    }

    async fn simple(&mut self, tokens: Tokens<'_>) -> Result<Tag> {
        let request = Request {
            arguments: &Arguments::default(),
            formats: &Formats::Text,
            describe: Describe::IfRows,
            max_rows: 0,
        };
        match self.input.attend(self.executor.execute(Subject::Text(tokens), request)).await? {
            Progress::Done(tag) => Ok(tag),
            Progress::CopyIn(copy) => Box::pin(self.copy_in(*copy)).await,
            Progress::Suspended(_) => Err(SqlError::internal("a statement with no row limit was suspended")),
        }
    }

    pub async fn copy_in(&mut self, mut copy: CopyIn) -> Result<Tag> {
        self.executor.out.flush().await?;
        loop {
            let frame = self.input.activity.clone().interruptible(self.input.frame()).await??;
            match frame.kind() {
                b'd' => self.executor.copy_data(&mut copy, frame.body()).await?,
                b'c' => return self.input.attend(self.executor.copy_done(copy)).await,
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
