//! Finds code that can change settings without a statement's route showing it: column defaults, temporary objects, and
//! `set_config` written directly in a constraint or a policy.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, LazyLock, OnceLock};

use parking_lot::Mutex;

use crate::catalog::{Catalog, CodeEffects};
use crate::sql::search::strings;
use crate::sql::{ShardSql, Tokens};
use crate::txn::SettingChanges;
use crate::wire::{Arguments, Oid};

const MOST_GUESSES: usize = 200;

/// Lists the code of temporary objects, and of constraints and policies that call `set_config` (OID 2078). `$1` tells
/// whether the session may have temporary objects.
pub static HIDDEN_CODE: LazyLock<ShardSql> = LazyLock::new(|| ShardSql::new(HIDDEN_CODE_SQL, Vec::new()));

const HIDDEN_CODE_SQL: &str = "
    SELECT pg_catalog.format('SELECT %s()', tgfoid::pg_catalog.regproc) FROM pg_catalog.pg_trigger JOIN pg_catalog.pg_class c ON c.oid = tgrelid
        WHERE $1::bool AND relnamespace = pg_catalog.pg_my_temp_schema() AND NOT tgisinternal
    UNION SELECT pg_catalog.pg_get_expr(conbin, conrelid) FROM pg_catalog.pg_constraint WHERE conbin::text LIKE '%:funcid 2078 %'
    UNION SELECT pg_catalog.pg_get_expr(tree, polrelid) FROM pg_catalog.pg_policy, LATERAL (VALUES (polqual), (polwithcheck)) e (tree)
        WHERE tree::text LIKE '%:funcid 2078 %'
    UNION SELECT pg_catalog.pg_get_expr(adbin, adrelid) FROM pg_catalog.pg_attrdef JOIN pg_catalog.pg_class c ON c.oid = adrelid
        WHERE $1::bool AND relnamespace = pg_catalog.pg_my_temp_schema()
    UNION SELECT coalesce(pg_catalog.pg_get_function_sqlbody(oid), prosrc) FROM pg_catalog.pg_proc
        WHERE $1::bool AND pronamespace = pg_catalog.pg_my_temp_schema()";

#[derive(Default)]
pub struct Setters {
    /// The changes that any statement may make, through [`HIDDEN_CODE`]. In most databases there are none.
    pub anywhere: SettingChanges,
    by_defaults: Mutex<HashMap<Oid, Option<Arc<SettingChanges>>>>,
    guesses: OnceLock<BTreeSet<String>>,
}

impl Setters {
    pub fn new<'a>(catalog: &Catalog, hidden_code: impl Iterator<Item = &'a str>) -> Self {
        let anywhere = hidden_code.flat_map(|code| settings_changed_by(catalog.effects_of_text(code))).collect();
        Self { anywhere, ..Self::default() }
    }

    /// The settings changed by the defaults, generated columns and indexes of a table, its partitions and its cascade
    /// targets.
    pub fn of_defaults(&self, catalog: &Catalog, table: Oid) -> Option<Arc<SettingChanges>> {
        let find = || {
            let (mut queue, mut seen, mut all) = (vec![table], BTreeSet::new(), SettingChanges::new());
            while let Some(oid) = queue.pop() {
                let Some(table) = catalog.table(oid).filter(|_| seen.insert(oid)) else { continue };
                let columns = table.columns.iter().flat_map(|column| column.default.iter().chain(&column.generation));
                let keys = table.indexes.iter().flat_map(|index| &index.keys).filter(|key| key.column.is_none());
                let indexes = keys.map(|key| &key.sql).chain(table.indexes.iter().flat_map(|index| &index.predicate));
                all.extend(columns.chain(indexes).flat_map(|code| settings_changed_by(catalog.effects_of_text(code))));
                queue.extend(table.cascades_to.iter().chain(&table.partitions).chain(&table.heirs));
            }
            (!all.is_empty()).then(|| Arc::new(all))
        };
        self.by_defaults.lock().entry(table).or_insert_with(find).clone()
    }

    /// Guesses which custom settings a statement's dynamic SQL may change, since Postgres cannot list them. The guesses
    /// are the names in the statement or in any function, and each function's name prefixes joined to the statement's
    /// values.
    pub fn guesses(&self, catalog: &Catalog, tokens: Tokens, arguments: &Arguments) -> Vec<String> {
        let sources = catalog.snapshot.schema.functions.iter().map(|function| &function.source);
        let in_functions =
            self.guesses.get_or_init(|| sources.flat_map(|source| custom_names(source)).take(MOST_GUESSES).collect());
        let given = arguments.values.iter().flatten().filter_map(|value| str::from_utf8(value).ok()).map(Cow::from);
        let values = Vec::from_iter(given.chain(strings(tokens)).take(MOST_GUESSES));
        let named = values.iter().flat_map(|value| custom_names(value)).chain(in_functions.iter().cloned());
        let (prefixes, whole): (Vec<String>, Vec<String>) = named.partition(|name| name.ends_with('.'));
        let words = values.iter().filter(|value| value.len() < 64 && is_word(value));
        let completed =
            words.flat_map(|word| prefixes.iter().map(move |prefix| format!("{prefix}{}", word.to_lowercase())));
        whole.into_iter().chain(completed).take(MOST_GUESSES).collect()
    }
}

pub fn settings_changed_by(effects: CodeEffects) -> SettingChanges {
    let is_unreadable = effects.dynamic || effects.computes_setting;
    effects.settings.into_iter().chain(is_unreadable.then(|| (CodeEffects::ANY_SETTING.into(), false))).collect()
}

fn is_word(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_numeric()) && text.chars().all(|c| c.is_alphanumeric() || c == '_')
}

/// The dotted words that follow `SET`, or that are a whole string literal. One that ends in a dot is a name's prefix.
fn custom_names(text: &str) -> impl Iterator<Item = String> {
    let is_part = |c: char| c.is_alphanumeric() || "_.$".contains(c);
    let words =
        text.split_inclusive(move |c| !is_part(c)).map(move |piece| (piece.trim_end_matches(|c| !is_part(c)), piece));
    let named = words.scan((false, true), |(follows_set, follows_quote), (word, piece)| {
        let is_whole_string = *follows_quote && (piece.ends_with(['\'', '%']) || piece == word);
        let is_name = word.contains('.') && word.split_terminator('.').all(is_word);
        let name = (is_name && (*follows_set || is_whole_string)).then(|| word.to_lowercase());
        let is_set = ["set", "local", "session"].iter().any(|verb| word.eq_ignore_ascii_case(verb));
        (*follows_set, *follows_quote) = (is_set || *follows_set && word.is_empty(), piece.ends_with('\''));
        Some(name)
    });
    named.flatten().filter(|name| !name.starts_with("pgweave.")).take(MOST_GUESSES)
}

#[cfg(test)]
mod tests {
    use super::custom_names;

    #[test]
    fn guesses_leave_out_columns_and_numbers() {
        let body =
            "EXECUTE 'SET  LOCAL App.one = ' || t.a; PERFORM f('app.two', '1.5', 'see a.b'); UPDATE s.t SET a = 1";
        assert_eq!(Vec::from_iter(custom_names(body)), ["app.one", "app.two"]);
        assert_eq!(Vec::from_iter(custom_names("app.three")), ["app.three"]);
        assert_eq!(Vec::from_iter(custom_names("EXECUTE format('SET app.%I = 1', name)")), ["app."]);
    }
}
