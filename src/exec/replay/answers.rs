//! The answers that the proxy has for one statement, and their way to the shards. `stubs.sql` has the other side.

use std::collections::{BTreeMap, BTreeSet};

use crate::catalog::Question;
use crate::error::{Result, SqlError, SqlState};
use crate::placement::ShardSet;
use crate::txn::{Transaction, queue_with_secret};
use crate::wire::{read_error, text_array};

const MOST_ANSWERS: usize = 100_000;
const MOST_BYTES: usize = 64 << 20;
/// The SQLSTATE with which a stub raises an answer that is an error. The message is the error's number.
const FAILED_ANSWER: &str = "PW031";
/// In place of a key: the value of a question while an answer is missing.
const PROVISIONAL: &str = "*";

/// A question's id, and its operands as the text of a row. That is empty if it has none.
pub type Asked = (String, String);

/// The value as text, or the error that Postgres would raise if it came to compute the value.
pub type Computed = Result<Option<String>>;

#[derive(Default)]
pub struct StubAnswers {
    /// As the shards store them.
    known: BTreeMap<Asked, String>,
    errors: Vec<SqlError>,
    bytes: usize,
}

impl StubAnswers {
    pub fn has(&self, asked: &Asked) -> bool {
        self.known.contains_key(asked)
    }

    /// Whether the question has no operands, and an answer that is neither NULL nor an error.
    pub fn has_value(&self, id: &str) -> bool {
        self.known.get(&(id.into(), String::new())).is_some_and(|answer| answer.starts_with('"'))
    }

    /// How many answers the question has.
    pub fn count(&self, id: &str) -> usize {
        self.of(id).count()
    }

    fn of<'a>(&'a self, id: &'a str) -> impl Iterator<Item = &'a String> {
        let all = self.known.range((id.to_owned(), String::new())..).take_while(move |((own, _), _)| own == id);
        all.filter(|((_, key), _)| key != PROVISIONAL).map(|(_, answer)| answer)
    }

    pub fn asked(&self) -> BTreeSet<Asked> {
        self.known.keys().filter(|(_, key)| key != PROVISIONAL).cloned().collect()
    }

    /// Whether each of these answers is also one of `other`. The order of rows counts, and that of errors does not.
    pub fn agree_with(&self, other: &Self) -> bool {
        let is_same = |own: &String, theirs: &String| own == theirs || own.starts_with('e') && theirs.starts_with('e');
        self.known.iter().all(|(asked, own)| other.known.get(asked).is_some_and(|theirs| is_same(own, theirs)))
    }

    pub fn check_room(&self, more: usize) -> Result<()> {
        if self.known.len() + more <= MOST_ANSWERS && self.bytes <= MOST_BYTES {
            return Ok(());
        }
        let message = format!(
            "policies, checks and functions that read other shards can have {MOST_ANSWERS} results of {} MB in one statement",
            MOST_BYTES >> 20
        );
        Err(SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message).hint("Split the statement, or write a join."))
    }

    pub fn add(&mut self, asked: Asked, outcome: Computed) -> Result<()> {
        let answer = match outcome {
            Ok(value) => serde_json::Value::from(value).to_string(),
            Err(error) => {
                self.bytes += error.fields().iter().map(|(_, text)| text.len()).sum::<usize>();
                self.errors.push(error);
                format!("e{}", self.errors.len() - 1)
            }
        };
        self.bytes += asked.1.len() + answer.len();
        self.known.insert(asked, answer);
        self.check_room(0)
    }

    /// Makes a missing answer count as true, so that a write gets past its first row.
    pub fn presume_true(&mut self, id: &str) {
        self.known.insert((id.into(), PROVISIONAL.into()), "\"t\"".into());
    }

    /// Makes a missing answer count as one that the question has, since NULL may be what has stopped a write.
    pub fn presume_alike(&mut self, id: &str) {
        let sample = self.of(id).find(|answer| answer.starts_with('"')).cloned();
        self.known.extend(sample.map(|answer| ((id.into(), PROVISIONAL.into()), answer)));
    }

    /// The error that a stub has raised this one for.
    pub fn explain(&self, error: SqlError) -> SqlError {
        let is_failed = error.is_in(FAILED_ANSWER) && error.field(b's') == Some("pgweave");
        let number = error.message().parse::<usize>().ok().filter(|_| is_failed);
        number.and_then(|number| self.errors.get(number).cloned()).unwrap_or(error)
    }

    /// The answers hold for `role` until [`forget_answers`] or a rollback. Without `may_ask`, a missing one is an error.
    pub async fn supply(&self, txn: &mut Transaction, shards: &ShardSet, role: &str, may_ask: bool) -> Result<()> {
        let header = format!("{:08x}{}{role}", rand::random::<u32>(), if may_ask { 'a' } else { 'f' });
        let values = [
            header.into(),
            text_array(self.known.keys().map(|(id, _)| Some(id.as_str()))),
            text_array(self.known.keys().map(|(_, key)| Some(key.as_str()))),
            text_array(self.known.values().map(|answer| Some(answer.as_str()))),
        ];
        for shard in shards.iter() {
            queue_with_secret(txn, shard, "SELECT pgweave.supply_answers($1, $2, $3, $4, $5)", values.clone())?;
            txn.connection(shard)?.questions = Some(Box::default());
        }
        txn.finish_quietly(shards).await.map(drop)
    }
}

/// What the shards have asked since [`StubAnswers::supply`].
pub fn take_questions(txn: &mut Transaction, shards: &ShardSet) -> BTreeSet<Asked> {
    let mut all = BTreeSet::new();
    for shard in shards.iter() {
        let heard = txn.connection(shard).ok().and_then(|connection| connection.questions.take());
        for notice in heard.iter().flat_map(|heard| &heard.notices).map(read_error) {
            let (id, key) = notice.message().split_at_checked(Question::ID_LENGTH).unwrap_or_default();
            all.insert((id.into(), key.into()));
        }
    }
    all
}

/// Takes effect before each shard's next request.
pub fn forget_answers(txn: &mut Transaction, shards: &ShardSet) -> Result<()> {
    shards
        .iter()
        .try_for_each(|shard| txn.request(shard).map(|each| each.prelude_text("SELECT pgweave.forget_answers()")))
}
