//! Runs a connection's statements with the rights of a `SECURITY DEFINER` function's owner, when the connection's login
//! could not `SET ROLE` to that owner.
//!
//! Each statement becomes calls of `pgweave.run_as_N`, which that owner owns and which requires the proxy's secret. One
//! call opens a cursor, in the place of Bind. Another runs it to its end, in the place of the first Execute, and leaves
//! its rows for an ordinary `FETCH`. See `definer.sql`.

use std::sync::Arc;

use bytes::Bytes;
use sha2::{Digest, Sha256};

use super::Credential;
use crate::error::SqlError;
use crate::sql::plpgsql::{ResultKind, write_tag};
use crate::sql::{ShardSql, quote_literal, split_at_parameters};
use crate::wire::oid::{POINT, TEXT};
use crate::wire::{Arguments, Formats, Frame, FrameBuffer, Oid, Row, Tag, put, read_error};

/// The role whose rights a connection's next requests have.
#[derive(Clone)]
pub struct Definer {
    pub owner: Arc<str>,
    pub secret: Credential,
}

/// A portal that has been bound, and whose statement has not run.
pub(super) struct DeferredPortal {
    pub name: String,
    /// The cursor that will hold the result.
    pub cursor: String,
    pub kind: ResultKind,
    pub tag: Option<&'static str>,
    pub formats: Formats,
    pub definer: Definer,
}

/// What a connection keeps track of once it has worked for a definer.
pub(super) struct DefinerState {
    pub current: Option<Definer>,
    /// The statement of the latest Parse, with the shard's OIDs. It is sent with its Bind.
    pub parsed: Option<ShardSql>,
    pub portals: Vec<DeferredPortal>,
    /// The calls return this with a write's tag and a letter, so that their rows can be told from the statements'.
    marker: String,
    /// How many calls that open a cursor are unanswered.
    opening: usize,
    hides_tag: bool,
    /// The words of the tag that the write which has just run should have.
    tag: Vec<u8>,
    /// Whether calls are in the request that is being answered, and in the one after it.
    pub has_calls: [bool; 2],
}

pub(super) enum DefinerAction<'a> {
    /// With the statement, and how many values it is given.
    Start(ResultKind, &'a ShardSql, usize),
    /// With the words of the statement's tag, if it is a write.
    Spool(Option<&'static str>),
}

impl Definer {
    fn function(&self) -> String {
        let digest = Sha256::digest(self.owner.as_bytes());
        format!("pgweave.run_as_{}", digest[..8].iter().fold(0u64, |number, &byte| number << 8 | u64::from(byte)) >> 4)
    }

    /// A statement that is given the secret has the rights of pgweave's own login anyway.
    pub(super) fn is_bypassed_by(&self, arguments: &Arguments) -> bool {
        arguments.values.first() == Some(&Some(self.secret.bytes()))
    }
}

impl DefinerState {
    pub fn new() -> Self {
        let marker = format!("{:032x}", rand::random::<u128>());
        Self {
            current: None,
            parsed: None,
            portals: Vec::new(),
            marker,
            opening: 0,
            hides_tag: false,
            tag: Vec::new(),
            has_calls: [false; 2],
        }
    }

    /// The call for an action on `cursor`, and its arguments, which end with `given`.
    pub fn call(
        &mut self,
        definer: &Definer,
        action: DefinerAction,
        cursor: &str,
        given: &Arguments,
    ) -> (ShardSql, Arguments) {
        let mut types: Vec<Oid> = vec![POINT, TEXT];
        let tag = match action {
            DefinerAction::Spool(tag) => tag,
            DefinerAction::Start(_, sql, _) => write_tag(&sql.text),
        };
        let (word, query) = match action {
            DefinerAction::Spool(_) => ("spool", "NULL".into()),
            DefinerAction::Start(kind, sql, count) => {
                let type_of = |at: usize| sql.types.get(at).copied().filter(|&oid| oid != 0);
                // Text is left for the owner to read, since the login may lack the right to look up a name in it.
                let is_binary = |at: usize| at >= given.values.len() || given.formats.is_binary(at);
                types.extend((0..count).map(|at| type_of(at).filter(|_| is_binary(at)).unwrap_or(TEXT)));
                // A function cannot be handed parameters of any types, so they are written into the text.
                let piece = |(text, at): (&str, usize)| match type_of(at) {
                    _ if at >= count => format!("{}, ", quote_literal(&format!("{text}${}", at + 1))),
                    Some(oid) if !is_binary(at) => {
                        format!("{}, pgweave.read_constant(${}, {oid}), ", quote_literal(text), at + 3)
                    }
                    Some(_) => format!("{}, pgweave.to_constant(${}), ", quote_literal(text), at + 3),
                    None => format!("{}, pg_catalog.quote_nullable(${}), ", quote_literal(text), at + 3),
                };
                let (pieces, rest) = split_at_parameters(&sql.text);
                let pieces = String::from_iter(pieces.into_iter().map(piece));
                self.opening += usize::from(kind != ResultKind::Count);
                let word = match kind {
                    ResultKind::Rows => "open",
                    ResultKind::Unknown => "open or run",
                    ResultKind::Count | ResultKind::Control => "run",
                };
                (word, format!("pg_catalog.array_to_string(ARRAY[{pieces}{}], '')", quote_literal(rest)))
            }
        };
        let (function, owner) = (definer.function(), quote_literal(&definer.owner));
        let sql = format!("SELECT {function}($1, $2, {owner}, '{word}', {}, {query})", quote_literal(cursor));
        let own = [Some(definer.secret.bytes()), Some(Bytes::from(self.marker.clone() + tag.unwrap_or_default()))];
        let values = Vec::from_iter(own.into_iter().chain(given.values.iter().cloned()));
        let formats = [true, false].into_iter().chain((0..given.values.len()).map(|at| given.formats.is_binary(at)));
        (ShardSql::once(sql, types), Arguments { formats: Formats::Each(formats.collect()), values })
    }

    /// The frame that the statement itself would have given in this one's place, if any.
    pub fn translate(&mut self, frame: Frame) -> Option<Frame> {
        if frame.kind() == b'Z' {
            (self.opening, self.hides_tag) = (self.opening * usize::from(self.has_calls[1]), false);
            self.tag.clear();
            self.has_calls = [self.has_calls[1], false];
            return Some(frame);
        }
        match frame.kind() {
            _ if !self.has_calls[0] => Some(frame),
            // A statement has its snapshot only once its cursor is open.
            b'2' if self.opening > 0 => None,
            b'C' if std::mem::take(&mut self.hides_tag) => None,
            b'C' if !self.tag.is_empty() => {
                let (words, count) = (std::mem::take(&mut self.tag), Tag::Relayed(frame).count());
                frame_of(|out| put::strings(out, b'C', &[&format!("{} {count}", String::from_utf8_lossy(&words))]))
            }
            b'D' => match Row(frame.clone()).value(0).and_then(|value| value.strip_prefix(self.marker.as_bytes())) {
                Some(rest) => {
                    let (tag, letter) = rest.split_at(rest.len().saturating_sub(1));
                    (self.hides_tag, self.tag) = (true, if letter == b"o" { Vec::new() } else { tag.into() });
                    self.opening = self.opening.saturating_sub(usize::from(letter == b"o"));
                    (letter == b"o").then(|| frame_of(|out| put::empty(out, b'2')))?
                }
                None => Some(frame),
            },
            // A plan from `debug_print_plan` would show the secret.
            b'N' if read_error(&frame).field(b'V').is_some_and(|level| level == "LOG" || level == "DEBUG") => None,
            kind @ (b'N' | b'E') => frame_of(|out| put::report(out, kind, &without_text(read_error(&frame)))),
            _ => Some(frame),
        }
    }
}

/// Drops the statement's text from a report, since the owner's values have been written into it.
fn without_text(report: SqlError) -> SqlError {
    let is_inner = |line: &&str| line.starts_with("PL/pgSQL function") && !line.contains(" pgweave.act_as_owner(");
    let context = Vec::from_iter(report.field(b'W').unwrap_or_default().lines().take_while(is_inner)).join("\n");
    let position = report.field(b'p').map(String::from);
    let report = b"WqpP".iter().fold(report, |report, &code| report.without(code));
    let report = position.into_iter().fold(report, |report, position| report.with(b'P', position));
    if context.is_empty() { report } else { report.with(b'W', context) }
}

fn frame_of(write: impl FnOnce(&mut Vec<u8>)) -> Option<Frame> {
    let mut bytes = Vec::new();
    write(&mut bytes);
    FrameBuffer::holding(bytes).take().ok()?
}
