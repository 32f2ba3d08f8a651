//! Tells the transaction which settings a statement's code may change, so that it can read them back afterwards.

use crate::bind::StatementEffects;
use crate::catalog::CodeEffects;
use crate::error::{Result, SqlError};
use crate::sql::Tokens;
use crate::sql::command::{Command, CopySubject};
use crate::sql::search::boolean_literal;
use crate::sql::tree::{ConstantValue, Span};
use crate::statement::{StatementCtx, StatementSource, settings_changed_by};
use crate::txn::{SettingChanges, Transaction, check_trackable, track_changes};
use crate::wire::{Arguments, Oid};

/// Tracks the settings that a routed statement's functions, triggers and defaults may change.
pub fn track_route_settings(ctx: &mut StatementCtx<'_>, effects: &StatementEffects) {
    if effects.settings.is_opaque {
        ctx.txn.track_settings().add_any();
    }
    if !effects.settings.calls.is_empty() {
        ctx.txn.track_settings().has_notes |= effects.settings.are_noted;
    }
    track_hidden_code(ctx, if effects.writes { &effects.tables } else { &[] });
    if !effects.settings.by_code.is_empty() {
        track_changes(ctx.txn, &effects.settings.by_code.iter().cloned().collect());
    }
}

/// Tracks the settings that a utility statement may change by running code.
pub fn track_utility_settings(ctx: &mut StatementCtx<'_>, command: &Command, tokens: Tokens) {
    let catalog = ctx.names.catalog.clone();
    match command {
        Command::Copy(copy) if copy.from => {
            let CopySubject::Table { name, .. } = &copy.subject else { return };
            let table = ctx.names.resolver().table(name).cloned();
            track_hidden_code(ctx, table.as_ref().map(|table| table.oid).as_slice());
            table.inspect(|table| track_changes(ctx.txn, &settings_changed_by(catalog.effects_of_use(table, true))));
        }
        Command::Truncate { .. } | Command::Execute { .. } => {
            track_changes(ctx.txn, &settings_changed_by(catalog.effects_of_text(tokens.source(tokens.all()))));
        }
        // These run code that an earlier statement has left pending: a cursor's query, or deferred triggers.
        Command::Fetch { .. } | Command::SetConstraints { .. } => {
            ctx.txn.setting_tracker.iter_mut().for_each(|tracker| tracker.is_pending = true);
        }
        _ => {}
    }
}

fn track_hidden_code(ctx: &mut StatementCtx<'_>, written: &[Oid]) {
    if written.is_empty() && ctx.names.setters.anywhere.is_empty() {
        return;
    }
    let names = ctx.names.current.clone();
    track_changes(ctx.txn, &names.setters.anywhere);
    for changes in written.iter().filter_map(|&table| names.setters.of_defaults(&names.catalog, table)) {
        track_changes(ctx.txn, &changes);
    }
}

/// Tracks the statement's own calls of `set_config`, whose setting names may be parameters.
pub fn track_set_config_calls(
    txn: &mut Transaction,
    effects: &StatementEffects,
    source: StatementSource<'_>,
    arguments: &Arguments,
) -> Result<()> {
    changed_settings(effects, source.tokens(), arguments).map(|changes| track_changes(txn, &changes))
}

/// The settings that a statement's `set_config` calls and functions change.
pub fn changed_settings(effects: &StatementEffects, tokens: Tokens, arguments: &Arguments) -> Result<SettingChanges> {
    let call = |&(name, local): &(Span, Span)| {
        let local = match constant_text(tokens, local, arguments).map(|text| text.trim().to_lowercase()) {
            Some(text) => ["\u{1}", "t", "true", "on", "1", "y", "yes"].contains(&text.as_str()),
            None => boolean_literal(tokens, local)?,
        };
        Some((constant_text(tokens, name, arguments)?.to_lowercase(), local))
    };
    let own: Option<SettingChanges> =
        effects.settings.calls.iter().filter(|_| !effects.settings.are_noted).map(call).collect();
    let mut changes = own.ok_or_else(|| {
        let reason = "cannot follow a set_config whose name or scope is computed";
        SqlError::refusal(reason, "Give both as literals or parameters.")
    })?;
    let is_named = |name: &str| !["transaction", "constraints", CodeEffects::ANY_SETTING].contains(&name);
    changes.extend(effects.settings.by_code.iter().filter(|(name, _)| is_named(name)).cloned());
    check_trackable(&changes).map(|()| changes)
}

fn constant_text(tokens: Tokens, span: Span, arguments: &Arguments) -> Option<String> {
    match tokens.constant(span)?.value {
        ConstantValue::String { token } => Some(tokens.string(token)?.into()),
        ConstantValue::Parameter(index) => {
            Some(String::from_utf8_lossy(arguments.get(index).unwrap_or_default()).into())
        }
        _ => None,
    }
}
