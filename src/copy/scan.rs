//! What the readers of the text, CSV and binary formats have in common.

use crate::error::{SqlError, SqlState};

/// What a reader found at the start of the unread input. Each length counts from there.
pub enum CopyScan {
    /// A header or row of this length.
    Whole(usize),
    /// A last line of this length, which lacks a line ending. Whatever follows is ignored.
    Unterminated(usize),
    /// The end of the data. Whatever follows is ignored.
    End,
    NeedMore,
}

pub fn malformed(message: impl Into<String>) -> SqlError {
    SqlError::new(SqlState::BAD_COPY_FILE_FORMAT, message)
}
