//! All that a server says up to ReadyForQuery.

use std::collections::BTreeMap;

use super::Message;

/// In place of a SQLSTATE, when the connection ended or stayed silent.
pub const LOST: &str = "lost";

pub type Row = Vec<Option<Vec<u8>>>;

#[derive(Clone, Debug, Default)]
pub struct Answer {
    pub columns: Vec<Column>,
    /// Each message of COPY's output is a row of one value.
    pub rows: Vec<Row>,
    pub tags: Vec<String>,
    pub error: Option<Fields>,
    pub notices: Vec<Fields>,
    pub param_types: Vec<u32>,
    /// `I`, `T` or `E`.
    pub status: char,
    /// The type of each message in order, but for those that may come at any time.
    pub trace: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    pub type_oid: u32,
    pub type_modifier: i32,
    pub is_binary: bool,
}

/// An error or a notice.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fields(BTreeMap<char, String>);

impl Answer {
    pub fn code(&self) -> Option<&str> {
        self.error.as_ref().map(Fields::code)
    }

    /// Each row as `a|b`, with `NULL` spelled out.
    pub fn lines(&self) -> Vec<String> {
        let text = |value: &Option<Vec<u8>>| String::from_utf8_lossy(value.as_deref().unwrap_or(b"NULL")).into_owned();
        self.rows.iter().map(|row| row.iter().map(text).collect::<Vec<_>>().join("|")).collect()
    }

    /// What COPY TO sent.
    pub fn copy_data(&self) -> Vec<u8> {
        self.rows.iter().flatten().flatten().flatten().copied().collect()
    }

    #[track_caller]
    pub fn ok(self) -> Answer {
        assert!(self.error.is_none(), "{:?}", self.error);
        self
    }

    pub(super) fn absorb(&mut self, message: &Message) {
        if !b"NSA".contains(&message.tag) {
            self.trace.push(message.tag as char);
        }
        let mut body = message.reader();
        match message.tag {
            b'T' => {
                for _ in 0..body.short() {
                    let (name, _table, _position) = (body.text(), body.int(), body.short());
                    let (type_oid, _size, type_modifier) = (body.int() as u32, body.short(), body.int());
                    self.columns.push(Column { name, type_oid, type_modifier, is_binary: body.short() == 1 });
                }
            }
            b't' => self.param_types.extend((0..body.short()).map(|_| body.int() as u32)),
            b'D' => self.rows.push((0..body.short()).map(|_| body.value()).collect()),
            b'd' => self.rows.push(vec![Some(message.body.clone())]),
            b'C' => self.tags.push(body.text()),
            b'E' if self.error.is_none() => self.error = Some(Fields::parse(message)),
            b'N' => self.notices.push(Fields::parse(message)),
            b'Z' => self.status = message.body[0] as char,
            _ => {}
        }
    }
}

impl Fields {
    pub fn parse(message: &Message) -> Fields {
        let fields = message.body.split(|&byte| byte == 0).filter_map(<[u8]>::split_first);
        Fields(fields.map(|(&kind, text)| (kind as char, String::from_utf8_lossy(text).into())).collect())
    }

    pub(super) fn lost(cause: impl ToString) -> Fields {
        Fields([('C', LOST.into()), ('M', cause.to_string())].into())
    }

    /// By its letter in the protocol; empty if it is absent.
    pub fn get(&self, kind: char) -> &str {
        self.0.get(&kind).map_or("", String::as_str)
    }

    pub fn code(&self) -> &str {
        self.get('C')
    }

    pub fn message(&self) -> &str {
        self.get('M')
    }

    pub fn is_in_class(&self, classes: &[&str]) -> bool {
        classes.iter().any(|class| self.code().starts_with(class))
    }

    /// Looks in the message, the detail and the hint.
    pub fn mentions(&self, text: &str) -> bool {
        "MDH".chars().any(|kind| self.get(kind).contains(text))
    }
}
