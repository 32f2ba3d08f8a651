//! Rejects statements that are too deep or too long, before any recursive code sees them.

use super::{Kind, Tokens};
use crate::error::{Result, SqlError, SqlState};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    /// The deepest nesting of brackets and `CASE`.
    pub depth: usize,
    /// The most operators, counting words such as `AND`, `UNION` and `JOIN`. A list of literals has none, however long.
    pub operators: usize,
}

pub fn check_bounds(tokens: Tokens, bounds: Bounds) -> Result<()> {
    // Each level and each operator takes a token, so a short statement cannot exceed either bound.
    if tokens.list.len() <= bounds.depth.min(bounds.operators) {
        return Ok(());
    }
    let (mut brackets, mut cases, mut operators) = (0usize, 0usize, 0usize);
    for (index, token) in tokens.list.iter().enumerate() {
        match token.kind {
            Kind::Open | Kind::OpenBracket => brackets += 1,
            Kind::Close | Kind::CloseBracket => brackets = brackets.saturating_sub(1),
            Kind::Operator if !is_sign_in_list(tokens, index) => operators += 1,
            Kind::Word if !tokens.follows_dot_or_as(index) => match &*tokens.word(index) {
                "case" => cases += 1,
                "end" => cases = cases.saturating_sub(1),
                "and" | "or" | "not" | "is" | "isnull" | "notnull" | "in" | "like" | "ilike" | "similar"
                | "between" | "overlaps" | "collate" | "union" | "intersect" | "except" | "join" => operators += 1,
                "at" if tokens.is(index + 1, "time") => operators += 1,
                _ => {}
            },
            _ => continue,
        }
        if brackets + cases > bounds.depth {
            return Err(too_complex(format!("nests deeper than {} levels", bounds.depth), "limits.nesting_depth"));
        }
        if operators > bounds.operators {
            return Err(too_complex(format!("has more than {} operators", bounds.operators), "limits.operators"));
        }
    }
    Ok(())
}

fn is_sign_in_list(tokens: Tokens, index: usize) -> bool {
    matches!(tokens.kind(index.wrapping_sub(1)), Some(Kind::Open | Kind::OpenBracket | Kind::Comma))
        && tokens.is_sign(index)
        && tokens.is_number(index + 1)
}

fn too_complex(how: String, setting: &str) -> SqlError {
    SqlError::new(SqlState::STATEMENT_TOO_COMPLEX, format!("statement {how} ({setting})"))
        .hint(format!("Simplify the statement, or raise {setting} in pgweave's configuration."))
}
