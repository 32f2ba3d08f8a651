//! The error that a client sees, whether pgweave or a shard raised it.

use std::fmt;

pub use tokio_postgres::error::SqlState;

pub type Result<T, E = SqlError> = std::result::Result<T, E>;

/// The fields of an ErrorResponse or NoticeResponse, each under its protocol code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SqlError {
    fields: Vec<(u8, String)>,
}

impl SqlError {
    pub fn new(code: SqlState, message: impl Into<String>) -> Self {
        Self { fields: vec![(b'C', code.code().into()), (b'M', message.into())] }.severity("ERROR")
    }

    /// What pgweave says in place of an answer that it cannot vouch for.
    pub fn refusal(reason: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(SqlState::FEATURE_NOT_SUPPORTED, reason).hint(hint)
    }

    /// A broken assumption of pgweave's own.
    pub fn internal(what: impl fmt::Display) -> Self {
        Self::new(SqlState::INTERNAL_ERROR, format!("pgweave: {what}")).hint("Please report this, with the statement.")
    }

    pub fn protocol(what: impl Into<String>) -> Self {
        Self::new(SqlState::PROTOCOL_VIOLATION, what)
    }

    pub fn from_fields(fields: Vec<(u8, String)>) -> Self {
        Self { fields }
    }

    pub fn detail(self, detail: impl Into<String>) -> Self {
        self.with(b'D', detail)
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        self.with(b'H', hint)
    }

    pub fn severity(self, severity: &str) -> Self {
        self.with(b'S', severity).with(b'V', severity)
    }

    pub fn with(self, code: u8, value: impl Into<String>) -> Self {
        let mut error = self.without(code);
        error.fields.push((code, value.into()));
        error
    }

    pub fn without(mut self, code: u8) -> Self {
        self.fields.retain(|(existing, _)| *existing != code);
        self
    }

    pub fn field(&self, code: u8) -> Option<&str> {
        self.fields.iter().find(|(existing, _)| *existing == code).map(|(_, value)| value.as_str())
    }

    pub fn fields(&self) -> &[(u8, String)] {
        &self.fields
    }

    pub fn is(&self, code: &SqlState) -> bool {
        self.field(b'C') == Some(code.code())
    }

    /// Its SQLSTATE starts so.
    pub fn is_in(&self, class: &str) -> bool {
        self.field(b'C').is_some_and(|code| code.starts_with(class))
    }

    /// The detail, or else the message.
    pub fn cause(&self) -> &str {
        self.field(b'D').unwrap_or(self.message())
    }

    pub fn message(&self) -> &str {
        self.field(b'M').unwrap_or_default()
    }
}

impl fmt::Display for SqlError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())?;
        [b'D', b'H'].into_iter().filter_map(|code| self.field(code)).try_for_each(|more| write!(f, "\n{more}"))
    }
}

impl std::error::Error for SqlError {}
