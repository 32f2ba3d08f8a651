//! Which functions pgweave can read, and what is known of the others: those in C, PL/Python, PL/Perl and the like.

use std::sync::Arc;

use super::{Catalog, Function, Table};
use crate::error::SqlError;
use crate::sql::tree::Name;
use crate::sql::{Tokens, lex, quote_literal, quote_name};

/// The extensions whose compiled functions use no table of the user's, but for the exceptions in `effects.rs`.
const KNOWN_EXTENSIONS: &str = "\
    address_standardizer adminpack amcheck autoinc bloom btree_gin btree_gist citext cube dblink dict_int dict_xsyn \
    earthdistance file_fdw fuzzystrmatch h3 h3_postgis hll hstore hypopg insert_username intagg intarray ip4r isn lo \
    ltree moddatetime old_snapshot pageinspect pg_bigm pg_buffercache pg_freespacemap pg_hashids pg_jsonschema \
    pg_logicalinspect pg_prewarm pg_stat_statements pg_surgery pg_trgm pg_uuidv7 pg_visibility pg_walinspect pgaudit \
    pgcrypto pgrowlocks pgstattuple postgis postgis_raster postgis_sfcgal postgres_fdw prefix refint roaringbitmap rum \
    seg semver sslinfo tablefunc tcn tdigest tsm_system_rows tsm_system_time unaccent uuid-ossp vector xml2";

pub enum OpaqueUse<'a> {
    /// The function is built in, belongs to a known extension, or is `IMMUTABLE`, which forbids it to use tables.
    Known,
    /// The tables that it reads, and those that it writes.
    Declared(Vec<&'a Arc<Table>>, Vec<&'a Arc<Table>>),
    Unknown,
}

impl Function {
    pub fn is_readable(&self) -> bool {
        ["sql", "plpgsql"].contains(&self.language.as_str())
    }

    /// The schemas of the clause `SET search_path`. `None` without that clause, or if they depend on the role.
    pub fn schemas(&self) -> Option<Vec<String>> {
        let (text, mut list) = (self.search_path.as_deref().filter(|path| !path.contains('$'))?, Vec::new());
        lex(text, &mut list);
        let tokens = Tokens { text, list: &list };
        Some(tokens.parts(tokens.all()).filter_map(|part| tokens.name(part.start)).collect())
    }

    /// The error for a use of the function that needs to know its tables.
    pub(super) fn undeclared_error(&self) -> SqlError {
        let (name, language) = (&self.name, &self.language);
        let reason =
            format!("pgweave cannot tell which tables function \"{name}\" uses, since its language is {language}");
        let name = quote_literal(&format!("{}.{}", quote_name(&self.schema), quote_name(name)));
        let call = format!("SELECT pgweave.declare_function({name}, reads => '{{a, b}}', writes => '{{c}}')");
        SqlError::refusal(reason, format!("Declare them: {call}. For no table, give only the name."))
    }

    /// The error for a call that no one shard is known to suit, if the function is one that the proxy cannot run.
    pub fn unreadable_error(&self, catalog: &Catalog) -> Option<SqlError> {
        match (!self.is_readable()).then(|| self.opaque_use(catalog))? {
            OpaqueUse::Known => None,
            OpaqueUse::Unknown => Some(self.undeclared_error()),
            OpaqueUse::Declared(..) => Some(SqlError::refusal(
                format!("function \"{}\" can run on one shard only, and no one shard has all of its rows", self.name),
                "If it keeps to the key in one argument, name that argument with create_distributed_function.",
            )),
        }
    }

    /// A declaration lapses when one of its tables is dropped or renamed.
    pub fn opaque_use<'a>(&self, catalog: &'a Catalog) -> OpaqueUse<'a> {
        let tables = |names: &[(String, String)]| {
            let name = |(schema, name): &(String, String)| Name { schema: Some(schema.clone()), name: name.clone() };
            names.iter().map(|each| catalog.resolve(&name(each), &[])).collect::<Option<Vec<_>>>()
        };
        let mut declarations = catalog.map.declarations.iter();
        let declared = declarations.find(|each| (&each.schema, &each.name) == (&self.schema, &self.name));
        let is_known = |extension: &str| KNOWN_EXTENSIONS.split(' ').any(|known| known == extension);
        match declared.and_then(|each| tables(&each.reads).zip(tables(&each.writes))) {
            Some((reads, writes)) => OpaqueUse::Declared(reads, writes),
            None if self.language == "internal" || self.immutable => OpaqueUse::Known,
            None if self.language == "c" && self.extension.as_deref().is_some_and(is_known) => OpaqueUse::Known,
            None => OpaqueUse::Unknown,
        }
    }
}
