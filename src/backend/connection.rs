//! One connection to a shard. Requests are queued and flushed in one write; answers come back as raw frames.
//!
//! At most one Sync is unanswered at a time. All waits are safe to cancel.

use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use bytes::BufMut;
use tokio::io::AsyncWrite;

use super::definer::{DeferredPortal, DefinerState};
use super::socket::{Handle, Stream};
use super::statement::PreparedCache;
use super::{BackendKey, Credential, Endpoint, Meter, Settings};

use crate::error::{Result, SqlError};
use crate::sql::ShardSql;
use crate::sql::plpgsql::{ResultKind, each_statement};
use crate::wire::{Arguments, Formats, Frame, FrameBuffer, Oid, Row, Tag, put, read_error};

const KEPT_BUFFER: usize = 256 << 10;
/// Notices that arrive during a blocked write are buffered up to this many bytes. Beyond that, the oldest are dropped.
const UNREAD_NOTICES: usize = 4 << 20;

/// The SQLSTATE field of the notice by which `pgweave.expect_entries()` says that global index changes are queued.
const ENTRIES_NOTED: &[u8] = b"\0CPW002\0";

/// Likewise for `pgweave.expect_trigger_events()`.
const TRIGGER_EVENTS_NOTED: &[u8] = b"\0CPW021\0";

/// Likewise for a stub's notice that it misses an answer.
const QUESTION_ASKED: &[u8] = b"\0CPW030\0";
/// Questions beyond this many bytes are dropped. The statement's next run asks them again.
const MOST_QUESTION_BYTES: usize = 32 << 20;

/// The routine field of the warning that a commit has stopped waiting for its synchronous standbys.
const STANDBY_WAIT_ENDED: &[u8] = b"\0RSyncRepWaitForLSN\0";

pub struct Connection {
    endpoint: Arc<Endpoint>,
    stream: Stream,
    handle: Arc<Handle>,
    input: FrameBuffer,
    output: Vec<u8>,
    written: usize,
    prepared: PreparedCache,
    /// How many statements at the head of the batch were queued by [`Self::prelude`]. Their answers are discarded.
    preludes: usize,
    /// Requests have been queued since the last ReadyForQuery.
    pub(super) busy: bool,
    /// A Sync or a Query has been queued, and its ReadyForQuery has not arrived.
    pub(super) synced: bool,
    /// The backend is waiting for COPY data.
    copying: bool,
    status: u8,
    broken: bool,
    pub(super) definer: Option<Box<DefinerState>>,
    /// The pool's generation when this connection was opened. See [`super::Pool::invalidate`].
    pub(super) generation: usize,
    /// A statement has queued changes to a global index on the shard, and the proxy has not yet fetched them.
    pub has_entries: bool,
    /// Likewise for the events of triggers that the proxy fires.
    pub has_trigger_events: bool,
    /// While the proxy supplies answers: what the stubs have asked.
    pub questions: Option<Box<HeardQuestions>>,
    /// A commit was reported as done, though a synchronous standby may lack it. Postgres only warns when that wait is
    /// cancelled.
    pub is_unreplicated: bool,
    /// The shard's `pgweave.backends` records which proxy this backend serves.
    pub is_registered: bool,
    /// The backend may have a client's idle timeouts, which only the proxy must enforce.
    pub ignores_idle_timeouts: bool,
    /// For `EXPLAIN ANALYZE`: the totals, when the pending request was sent, and how many rows its statement has
    /// returned.
    pub meter: Option<Box<(Meter, Option<Instant>, u64)>>,
    pub key: BackendKey,
    /// The ParameterStatus values that the backend reported at login.
    pub defaults: BTreeMap<String, String>,
    /// The backend's session settings, or `None` after a statement that may have changed them.
    pub settings: Option<Arc<Settings>>,
    /// The settings from the start-up message, which `RESET ALL` goes back to.
    baseline: Arc<Settings>,
    /// The custom settings that have been set on this backend. Postgres never forgets such a name.
    pub custom_names: BTreeSet<String>,
    /// `currval` of each sequence that the backend has used since its last `DISCARD SEQUENCES`.
    pub sequences: BTreeMap<Oid, i64>,
}

#[derive(Default)]
pub struct HeardQuestions {
    pub notices: Vec<Frame>,
    bytes: usize,
}

/// The answer to one of pgweave's own statements.
#[derive(Debug)]
pub struct Reply {
    pub rows: Vec<Row>,
    pub tag: Frame,
}

/// The name of a statement that [`Connection::parse`] has prepared.
#[derive(Clone, Copy)]
pub struct Parsed(Option<u64>);

impl Parsed {
    fn put(self, out: &mut Vec<u8>) {
        if let Some(id) = self.0 {
            out.put_slice(b"pgweave_");
            out.put_slice(itoa::Buffer::new().format(id).as_bytes());
        }
        out.put_u8(0);
    }
}

impl Connection {
    pub(super) fn new(
        endpoint: Arc<Endpoint>,
        stream: Stream,
        handle: Arc<Handle>,
        baseline: Arc<Settings>,
        prepared_statements: usize,
    ) -> Self {
        Self {
            endpoint,
            stream,
            handle,
            input: FrameBuffer::default(),
            output: Vec::new(),
            written: 0,
            prepared: PreparedCache::new(prepared_statements),
            preludes: 0,
            busy: false,
            synced: false,
            copying: false,
            status: b'I',
            broken: false,
            definer: None,
            generation: 0,
            has_entries: false,
            has_trigger_events: false,
            questions: None,
            is_unreplicated: false,
            is_registered: false,
            ignores_idle_timeouts: false,
            meter: None,
            key: BackendKey::default(),
            defaults: BTreeMap::new(),
            settings: Some(baseline.clone()),
            baseline,
            custom_names: BTreeSet::new(),
            sequences: BTreeMap::new(),
        }
    }

    pub(super) fn logged_in(&mut self, key: BackendKey, reported: BTreeMap<String, String>) {
        (self.key, self.defaults, self.busy) = (key, reported, false);
    }

    pub(super) fn stream(&self) -> &Stream {
        &self.stream
    }

    pub(super) fn handle(&self) -> &Handle {
        &self.handle
    }

    pub(super) fn into_stream(self) -> (Stream, Arc<Handle>) {
        (self.stream, self.handle)
    }

    pub fn endpoint(&self) -> &Arc<Endpoint> {
        &self.endpoint
    }

    pub fn is_broken(&self) -> bool {
        self.broken
    }

    pub fn is_busy(&self) -> bool {
        self.busy
    }

    pub fn in_transaction(&self) -> bool {
        self.status != b'I'
    }

    pub fn has_failed(&self) -> bool {
        self.status == b'E' || self.synced
    }

    pub fn is_reusable(&self) -> bool {
        !self.broken && !self.busy && !self.in_transaction()
    }

    /// Whether an idle connection has input, which can only be a FATAL error or the end of the stream. Makes no system
    /// call if nothing has arrived.
    pub fn has_hung_up(&mut self) -> bool {
        let mut cx = Context::from_waker(Waker::noop());
        !self.input.is_empty() || self.input.poll_fill(&mut cx, &mut self.stream).is_ready()
    }

    /// Sends Terminate, so that the server does not log a lost client.
    pub async fn close(mut self) {
        put::empty(self.buffer(), b'X');
        self.flush().await.ok();
    }

    /// Keeps the connection from being used again, or returned to its pool.
    pub fn mark_broken(&mut self) {
        self.broken = true;
    }

    pub fn buffer(&mut self) -> &mut Vec<u8> {
        self.busy = true;
        &mut self.output
    }

    pub fn queued(&self) -> usize {
        self.output.len()
    }

    /// Queues a statement ahead of the next request. If the statement fails, the request does not run.
    pub fn prelude(&mut self, sql: &ShardSql) {
        self.as_login(|connection| connection.run(sql, &Arguments::default()));
        self.preludes += 1;
    }

    pub fn prelude_text(&mut self, sql: &str) {
        self.prelude(&ShardSql::once(sql, Vec::new()));
    }

    /// Queues a statement whose parameters have only built-in types, with results in text format.
    pub fn run(&mut self, sql: &ShardSql, arguments: &Arguments) {
        self.run_for(sql, arguments, &Formats::Text);
    }

    pub fn run_for(&mut self, sql: &ShardSql, arguments: &Arguments, results: &Formats) {
        let parsed = self.parse(sql, |oid| oid);
        self.bind("", parsed, arguments, results);
        self.execute("", 0);
    }

    pub fn run_text(&mut self, sql: &str, arguments: &[&str]) {
        self.run(&ShardSql::once(sql, Vec::new()), &Arguments::text(arguments));
    }

    /// Queues a statement whose `$1` is the credential. The statement is unnamed, since a client could replace a named
    /// one.
    pub fn run_with(&mut self, credential: &Credential, sql: &str, rest: &[&str]) {
        self.run(&ShardSql::once(sql, Vec::new()), &credential.arguments(rest));
    }

    /// Queues a Parse unless the backend has the statement. `local_oid` translates the home shard's type OIDs to this
    /// shard's.
    pub fn parse(&mut self, sql: &ShardSql, local_oid: impl Fn(Oid) -> Oid) -> Parsed {
        if let Some(state) = self.definer.as_mut().filter(|state| state.current.is_some()) {
            state.parsed =
                Some(ShardSql::once(sql.text.clone(), sql.types.iter().map(|&oid| local_oid(oid)).collect()));
            return Parsed(None);
        }
        let parsed = Parsed(sql.id_for_use());
        if parsed.0.is_some_and(|id| self.prepared.touch(id)) {
            return parsed;
        }
        if let Some(evicted) = self.prepared.add(parsed.0) {
            self.close_statement(evicted);
        }
        if let Some(id) = parsed.0 {
            // Close first: the backend may have skipped an earlier Close of this name after an error.
            self.close_statement(id);
        }
        put::message(self.buffer(), b'P', |out| {
            parsed.put(out);
            put::string(out, &sql.text);
            put::oids(out, sql.types.iter().map(|&oid| local_oid(oid)));
        });
        parsed
    }

    /// Queues a Parse under a name that SQL's `EXECUTE` can use, in place of any earlier statement of that name.
    pub fn parse_as(&mut self, name: &str, sql: &str, types: &[Oid]) {
        self.prepared.add(None);
        put::about(self.buffer(), b'C', b'S', name);
        put::message(self.buffer(), b'P', |out| {
            put::string(out, name);
            put::string(out, sql);
            put::oids(out, types.iter().copied());
        });
    }

    fn close_statement(&mut self, id: u64) {
        put::message(self.buffer(), b'C', |out| {
            out.put_u8(b'S');
            Parsed(Some(id)).put(out);
        });
    }

    pub fn describe(&mut self, parsed: Parsed) {
        put::message(self.buffer(), b'D', |out| {
            out.put_u8(b'S');
            parsed.put(out);
        });
    }

    pub fn bind(&mut self, portal: &str, parsed: Parsed, arguments: &Arguments, results: &Formats) {
        self.start_bind(portal, parsed, arguments, &[], results);
        self.end_bind(portal, results);
    }

    /// Queues the start of a Bind. The caller appends binary values of the sizes in `more`, then calls [`Self::end_bind`].
    pub fn start_bind(
        &mut self,
        portal: &str,
        parsed: Parsed,
        arguments: &Arguments,
        more: &[usize],
        results: &Formats,
    ) {
        if self.definer.is_some() && self.start_definer_bind(portal, arguments, more, results) {
            return;
        }
        let out = self.buffer();
        let start = out.len();
        put::message(out, b'B', |out| {
            put::string(out, portal);
            parsed.put(out);
            put::formats(out, &arguments.formats.then_binary(arguments.values.len(), more.len()));
            out.put_u16((arguments.values.len() + more.len()) as u16);
            arguments.put_values(out);
        });
        let end = out.len();
        put::formats(out, results);
        let length = out.len() - start - 1 + more.iter().map(|size| size + 4).sum::<usize>();
        out.truncate(end);
        out[start + 1..start + 5].copy_from_slice(&(length as u32).to_be_bytes());
    }

    pub fn end_bind(&mut self, portal: &str, results: &Formats) {
        let Some((cursor, kind)) = self.deferred(portal) else { return put::formats(self.buffer(), results) };
        put::formats(self.buffer(), &Formats::Text);
        if kind != ResultKind::Count {
            self.finish_call(&cursor);
        }
    }

    pub fn describe_portal(&mut self, portal: &str) {
        match self.deferred(portal) {
            None => put::about(self.buffer(), b'D', b'P', portal),
            Some((_, ResultKind::Count)) => {}
            Some((cursor, _)) => put::about(self.buffer(), b'D', b'P', &format!("{cursor}_open")),
        }
    }

    pub fn close_portal(&mut self, portal: &str) {
        if let Some(DeferredPortal { cursor, .. }) = self.take_deferred(portal) {
            ["call", "open"].iter().for_each(|part| self.close_portal(&format!("{cursor}_{part}")));
        }
        put::about(self.buffer(), b'C', b'P', portal);
    }

    pub fn execute(&mut self, portal: &str, max_rows: u32) {
        if let Some(deferred) = self.take_deferred(portal) {
            return self.execute_deferred(deferred, max_rows);
        }
        put::message(self.buffer(), b'E', |out| {
            put::string(out, portal);
            out.put_u32(max_rows);
        });
    }

    pub fn query(&mut self, sql: &str) {
        if self.definer().is_some() {
            for statement in each_statement(sql) {
                let parsed = self.parse(&ShardSql::once(statement, Vec::new()), |oid| oid);
                self.bind("", parsed, &Arguments::default(), &Formats::Text);
                self.describe_portal("");
                self.execute("", 0);
            }
            return self.sync();
        }
        put::strings(self.buffer(), b'Q', &[sql]);
        self.end_request();
    }

    /// Queues a client's message that is answered by ReadyForQuery, as a Query is.
    pub fn forward(&mut self, frame: &Frame) {
        self.buffer().extend_from_slice(frame.bytes());
        self.end_request();
    }

    pub fn sync(&mut self) {
        put::empty(self.buffer(), b'S');
        self.end_request();
    }

    fn end_request(&mut self) {
        self.synced = true;
        self.stop_idle_timers();
    }

    /// A backend starts its idle timers with ReadyForQuery, and stops them at any message. A Flush gets no answer, so
    /// the timers stay off while the settings keep the client's values.
    fn stop_idle_timers(&mut self) {
        if self.ignores_idle_timeouts {
            put::empty(&mut self.output, b'H');
        }
    }

    /// Queues a Flush, which asks for the answers so far without ending an implicit transaction.
    pub fn request_flush(&mut self) {
        put::empty(self.buffer(), b'H');
    }

    /// Writes the queued requests. Reads while the write is blocked, since a backend that cannot send its notices stops
    /// reading.
    pub async fn flush(&mut self) -> Result<()> {
        self.meter.iter_mut().for_each(|meter| _ = meter.1.get_or_insert_with(Instant::now));
        let flushing = poll_fn(|cx| {
            while self.written < self.output.len() {
                match Pin::new(&mut self.stream).poll_write(cx, &self.output[self.written..]) {
                    Poll::Ready(Ok(0)) => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                    Poll::Ready(count) => self.written += count?,
                    Poll::Pending => std::task::ready!(self.poll_notices(cx))?,
                }
            }
            let flushed = Pin::new(&mut self.stream).poll_flush(cx);
            while flushed.is_pending() {
                std::task::ready!(self.poll_notices(cx))?;
            }
            flushed
        });
        flushing.await.map_err(|error| self.lose(error))?;
        self.written = 0;
        self.output.clear();
        self.output.shrink_to(KEPT_BUFFER);
        Ok(())
    }

    fn poll_notices(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        std::task::ready!(self.input.poll_fill(cx, &mut self.stream))?;
        while self.input.len() > UNREAD_NOTICES
            && self.input.peek().is_some_and(|(kind, _)| kind == b'N')
            && let Ok(Some(notice)) = self.input.take()
        {
            self.hear_question(&notice);
            (self.has_entries, self.has_trigger_events) = (true, true);
        }
        Poll::Ready(Ok(()))
    }

    /// Returns whether the notice is a stub's question, which the client must not see.
    fn hear_question(&mut self, notice: &Frame) -> bool {
        let is_question = memchr::memmem::find(notice.body(), QUESTION_ASKED).is_some();
        if let Some(heard) = self.questions.as_mut().filter(|heard| is_question && heard.bytes < MOST_QUESTION_BYTES) {
            heard.bytes += notice.body().len();
            heard.notices.push(notice.clone());
        }
        is_question
    }

    fn lose(&mut self, cause: impl std::fmt::Display) -> SqlError {
        self.broken = true;
        self.endpoint.unavailable(format!("The connection to it was lost: {cause}."))
    }

    pub(super) async fn read_frame(&mut self) -> Result<Frame> {
        loop {
            if let Some(frame) = self.input.take().map_err(|error| self.lose(error))? {
                return Ok(frame);
            }
            self.input.fill(&mut self.stream).await.map_err(|error| self.lose(error))?;
        }
    }

    /// The next message among the bytes already read, skipping ParseComplete, CloseComplete, ParameterStatus and the
    /// answers to preludes. A statement's error is returned as a frame; `Err` means that the connection is unusable.
    pub fn buffered(&mut self) -> Result<Option<Frame>> {
        while let Some(frame) = self.input.take().map_err(|error| self.lose(error))? {
            let frame = match &mut self.definer {
                None => frame,
                Some(state) => match state.translate(frame) {
                    Some(frame) => frame,
                    None => continue,
                },
            };
            if self.meter.is_some() {
                self.measure(&frame);
            }
            match frame.kind() {
                b'1' => self.prepared.confirm(),
                b'3' | b'S' => {}
                b'N' if memchr::memmem::find(frame.body(), ENTRIES_NOTED).is_some() => self.has_entries = true,
                b'N' if memchr::memmem::find(frame.body(), TRIGGER_EVENTS_NOTED).is_some() => {
                    self.has_trigger_events = true
                }
                b'N' if self.hear_question(&frame) => {}
                b'N' if memchr::memmem::find(frame.body(), STANDBY_WAIT_ENDED).is_some() => {
                    self.is_unreplicated = true;
                    return Ok(Some(frame));
                }
                b'E' => {
                    let error = read_error(&frame);
                    if error.field(b'V') != Some("ERROR") {
                        return Err(self.lose(error.message()));
                    }
                    if self.preludes > 0 {
                        // After a failed prelude the backend skips a Query without answering, so waiting for the answer
                        // would hang.
                        self.broken = true;
                        return Err(error.without(b'P'));
                    }
                    return Ok(Some(frame));
                }
                b'Z' => {
                    self.prepared.forget_unconfirmed();
                    self.status = frame.body().first().copied().unwrap_or(b'E');
                    (self.busy, self.synced, self.copying) = (false, false, false);
                    return Ok(Some(frame));
                }
                b'C' if self.preludes > 0 => self.preludes -= 1,
                _ if self.preludes > 0 => {}
                kind => {
                    self.copying |= kind == b'G';
                    return Ok(Some(frame));
                }
            }
        }
        Ok(None)
    }

    fn measure(&mut self, frame: &Frame) {
        let Some((meter, sent, returned)) = self.meter.as_deref_mut().filter(|_| self.preludes == 0) else { return };
        match frame.kind() {
            b'D' => *returned += 1,
            b'C' => meter.rows += std::mem::take(returned).max(Tag::Relayed(frame.clone()).count()),
            b'Z' => {
                *meter += Meter {
                    requests: 1,
                    rows: std::mem::take(returned),
                    time: sent.take().map(|sent| sent.elapsed()).unwrap_or_default(),
                }
            }
            _ => {}
        }
    }

    /// Like [`Self::buffered`], but flushes and waits.
    pub async fn next(&mut self) -> Result<Frame> {
        loop {
            if self.broken {
                return Err(self.endpoint.unavailable("The connection to it was lost."));
            }
            if let Some(frame) = self.buffered()? {
                return Ok(frame);
            }
            if self.output.is_empty() {
                self.input.fill(&mut self.stream).await.map_err(|error| self.lose(error))?;
            } else {
                self.flush().await?;
            }
        }
    }

    /// Like [`Self::next`], for a request that has been flushed. Unless `read` is set, only buffered bytes are used.
    pub fn poll_next(&mut self, cx: &mut Context<'_>, read: bool) -> Poll<Result<Frame>> {
        loop {
            if let Some(frame) = self.buffered()? {
                return Poll::Ready(Ok(frame));
            }
            if !read {
                return Poll::Pending;
            }
            std::task::ready!(self.input.poll_fill(cx, &mut self.stream)).map_err(|error| self.lose(error))?;
        }
    }

    /// Reads whatever has arrived, without waiting.
    pub fn poll_input(&mut self) -> Result<()> {
        match self.input.poll_fill(&mut Context::from_waker(Waker::noop()), &mut self.stream) {
            Poll::Ready(Err(error)) if self.input.is_empty() => Err(self.lose(error)),
            _ => Ok(()),
        }
    }

    /// Fails if an idle connection has been closed. Makes no system call if nothing has arrived.
    pub fn check_alive(&mut self) -> Result<()> {
        self.poll_input().and_then(|()| self.buffered())?;
        if self.broken { Err(self.endpoint.unavailable("The connection to it was lost.")) } else { Ok(()) }
    }

    /// Like [`Self::check_alive`], but asks the kernel, which may know of a close that tokio has not yet polled.
    pub fn check_socket(&mut self) -> Result<()> {
        self.check_alive()?;
        match self.handle.socket.peek(&mut [std::mem::MaybeUninit::uninit()]) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(()),
            _ => Err(self.lose("the backend has ended")),
        }
    }

    /// Ends the batch, and returns its replies or its first error. Notices go to `notice`.
    pub async fn finish_with(&mut self, mut notice: impl FnMut(Frame)) -> Result<Vec<Reply>> {
        if !self.synced {
            self.sync();
        }
        let (mut replies, mut rows, mut failure) = (Vec::new(), Vec::new(), None);
        loop {
            let frame = self.next().await?;
            match frame.kind() {
                b'D' => rows.push(Row(frame)),
                b'C' => replies.push(Reply { rows: std::mem::take(&mut rows), tag: frame }),
                b'E' => failure = failure.or(Some(read_error(&frame))),
                b'N' => notice(frame),
                b'Z' => return failure.map_or(Ok(replies), Err),
                _ => {}
            }
        }
    }

    /// [`Self::finish_with`] for pgweave's own statements. An error loses its position and context, which could show
    /// their text and parameters.
    pub async fn finish(&mut self) -> Result<Vec<Reply>> {
        self.finish_with(drop).await.map_err(|error| error.without(b'P').without(b'W'))
    }

    /// Ends the batch, and returns the rows of its last statement.
    pub async fn rows(&mut self) -> Result<Vec<Row>> {
        Ok(self.finish().await?.pop().map(|reply| reply.rows).unwrap_or_default())
    }

    /// Runs a `COPY FROM STDIN` until the backend asks for data.
    pub async fn start_copy(&mut self, sql: &str) -> Result<()> {
        self.query(sql);
        while !self.copying {
            let frame = self.next().await?;
            if frame.kind() == b'E' {
                return Err(read_error(&frame).without(b'P'));
            }
        }
        Ok(())
    }

    pub fn end_copy(&mut self) {
        self.copying = false;
        put::empty(&mut self.output, b'c');
        self.stop_idle_timers();
    }

    /// Discards the remaining answers of the batch, and fails a `COPY` that is waiting for data.
    pub async fn drain(&mut self) -> Result<()> {
        if std::mem::take(&mut self.copying) {
            put::strings(&mut self.output, b'f', &["the statement failed"]);
        }
        if self.busy && !self.synced {
            self.sync();
        }
        while self.busy {
            self.next().await?;
        }
        Ok(())
    }

    /// Gives the backend's session exactly these settings, and resets all others.
    pub async fn apply_settings(&mut self, settings: &Arc<Settings>) -> Result<()> {
        if !self.settings.as_ref().is_some_and(|held| held == settings) {
            self.settings = None;
            self.note_custom_names(settings);
            let change = settings.change_from(&self.baseline, false).unwrap_or_default();
            self.query(&format!("RESET SESSION AUTHORIZATION; RESET ROLE; RESET ALL; {change}"));
            self.finish().await?;
        }
        self.settings = Some(settings.clone());
        Ok(())
    }

    pub fn note_custom_names(&mut self, settings: &Settings) {
        self.custom_names.extend(settings.names().filter(|name| Settings::is_custom(name)).map(String::from));
    }
}
