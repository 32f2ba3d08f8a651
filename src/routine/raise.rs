//! `RAISE`, and what an `EXCEPTION` clause may catch and learn.

use super::evaluate::evaluate_as;
use super::frame::CallFrame;
use super::value::{Datum, ask_value, unsupported};
use crate::error::{Result, SqlError, SqlState};
use crate::sql::plpgsql::PlRaise;
use crate::statement::StatementCtx;
use crate::wire::oid::TEXT;
use crate::wire::put;

/// In rising order. `INFO` is always sent.
const LEVELS: [&str; 5] = ["debug", "log", "notice", "warning", "error"];

/// The protocol's code for each field of an error: under its name in `RAISE ... USING`, and in `GET STACKED DIAGNOSTICS`.
const FIELDS: [(u8, &str, &str); 10] = [
    (b'C', "errcode", "returned_sqlstate"),
    (b'M', "message", "message_text"),
    (b'D', "detail", "pg_exception_detail"),
    (b'H', "hint", "pg_exception_hint"),
    (b'c', "column", "column_name"),
    (b'n', "constraint", "constraint_name"),
    (b'd', "datatype", "pg_datatype_name"),
    (b't', "table", "table_name"),
    (b's', "schema", "schema_name"),
    (b'W', "", "pg_exception_context"),
];

/// Fails with the exception, or sends the notice. `caught` is the error that the enclosing handler has caught.
pub async fn raise(
    ctx: &mut StatementCtx<'_>,
    frame: &CallFrame,
    raise: &PlRaise,
    caught: Option<&SqlError>,
) -> Result<()> {
    if *raise == PlRaise::default() {
        return Err(caught.cloned().unwrap_or_else(|| outside_handler("RAISE without parameters")));
    }
    let (mut fields, mut condition) = (Vec::new(), raise.condition.clone());
    if let Some((format, values)) = &raise.format {
        let (mut message, mut values) = (String::new(), values.iter());
        for (index, literal) in format.split("%%").enumerate() {
            message.push_str(if index > 0 { "%" } else { "" });
            for (index, piece) in literal.split('%').enumerate() {
                if let Some(value) = (index > 0).then(|| values.next()).flatten() {
                    message.push_str(evaluate_as(ctx, frame, value, TEXT).await?.as_deref().unwrap_or("<NULL>"));
                }
                message.push_str(piece);
            }
        }
        fields.push((b'M', message));
    }
    for (name, value) in &raise.options {
        let value = evaluate_as(ctx, frame, value, TEXT).await?;
        let value = value
            .ok_or_else(|| SqlError::new(SqlState::NULL_VALUE_NOT_ALLOWED, "RAISE statement option cannot be null"))?;
        match FIELDS.iter().find(|(_, option, _)| option == name) {
            Some((b'C', ..)) if condition.is_none() => condition = Some(value),
            Some(&(code, ..)) if code != b'C' && fields.iter().all(|(set, _)| *set != code) => {
                fields.push((code, value))
            }
            _ => {
                let message = format!("RAISE option already specified: {}", name.to_uppercase());
                return Err(SqlError::new(SqlState::SYNTAX_ERROR, message));
            }
        }
    }
    let level = raise.level.as_deref().filter(|&level| level != "exception").unwrap_or("error");
    let code = match (&condition, level) {
        (Some(name), _) => ask_value(ctx, "SELECT pgweave.sqlstate_of($1)", &[Datum::new(TEXT, name)]).await?,
        (None, "error") => Some(SqlState::RAISE_EXCEPTION.code().into()),
        (None, "warning") => Some(SqlState::WARNING.code().into()),
        (None, _) => None,
    };
    let code = code.unwrap_or(SqlState::SUCCESSFUL_COMPLETION.code().into());
    let report = SqlError::new(SqlState::from_code(&code), condition.unwrap_or(code)).severity(&level.to_uppercase());
    let report = fields.into_iter().fold(report, |report, (code, value)| report.with(code, value)).with(b'R', RAISED);
    if level == "error" {
        return Err(report);
    }
    let rank = |level: &str| LEVELS.iter().position(|each| level.starts_with(each));
    if level == "info" || rank(level) >= rank(ctx.txn.settings.current.get("client_min_messages").unwrap_or("notice")) {
        put::report(&mut ctx.out.buffer, b'N', &report);
    }
    ctx.out.flush_if_full().await
}

/// The routine that Postgres names in the errors of `RAISE`.
const RAISED: &str = "exec_stmt_raise";

/// False for what one Postgres would not have raised: a refusal, a lost shard, a limit, or a request to start again.
pub fn is_catchable(error: &SqlError) -> bool {
    let is_own_raise = error.field(b'R') == Some(RAISED)
        && !error
            .field(b'W')
            .is_some_and(|context| context.lines().next().is_some_and(|first| first.contains("pgweave.")));
    let is_ours = ["0A", "08", "53", "54", "57", "XX", "PW"].iter().any(|class| error.is_in(class));
    error.reason().is_none() && (!is_ours || is_own_raise && !error.is_in("57"))
}

pub async fn catches(ctx: &mut StatementCtx<'_>, conditions: &str, error: &SqlError) -> Result<bool> {
    let given = [conditions, error.field(b'C').unwrap_or_default()].map(|text| Datum::new(TEXT, text));
    Ok(ask_value(ctx, "SELECT pgweave.catches($1, $2)", &given).await?.as_deref() == Some("t"))
}

/// An item of `GET STACKED DIAGNOSTICS`.
pub fn stacked_item(caught: Option<&SqlError>, item: &str) -> Result<Datum> {
    let (code, ..) = FIELDS
        .iter()
        .find(|(.., name)| *name == item)
        .ok_or_else(|| unsupported(format!("it asks for {}", item.to_uppercase())))?;
    let error = caught.ok_or_else(|| outside_handler("GET STACKED DIAGNOSTICS"))?;
    Ok(Datum::new(TEXT, error.field(*code).unwrap_or_default()))
}

fn outside_handler(what: &str) -> SqlError {
    SqlError::new(
        SqlState::STACKED_DIAGNOSTICS_ACCESSED_WITHOUT_ACTIVE_HANDLER,
        format!("{what} cannot be used outside an exception handler"),
    )
}

pub fn in_context(error: SqlError, line: String) -> SqlError {
    let context = error.field(b'W').map_or(line.clone(), |inner| format!("{inner}\n{line}"));
    error.with(b'W', context)
}
