//! `client_encoding`. Backends keep UTF8, and the proxy converts at the client's socket, by Postgres's own tables.

use std::sync::Arc;

use tokio_postgres::types::Type;

use super::service::Service;
use crate::backend::Settings;
use crate::catalog::{Catalog, FIRST_USER_OID};
use crate::error::{Result, SqlError};
use crate::placement::ShardId;
use crate::value::Container;
use crate::wire::{BinaryText, Charset, Oid};

/// Holds the client's encoding if the proxy must convert it, so that it follows the transaction like any setting.
pub const CONVERTED: &str = "pgweave.client_encoding";
const UNCONVERTED: [&str; 2] = ["UTF8", "SQL_ASCII"];
/// These have characters beyond the Basic Multilingual Plane, or codes for pairs of characters.
const UNSUPPORTED: [&str; 4] = ["GB18030", "EUC_TW", "EUC_JIS_2004", "SHIFT_JIS_2004"];
/// `name`, `text`, `json`, `xml`, `pg_node_tree`, `unknown`, `bpchar`, `varchar`, `refcursor`, `cstring`, `jsonb` and `jsonpath`.
const TEXT_TYPES: [Oid; 12] = [19, 25, 114, 142, 194, 705, 1042, 1043, 1790, 2275, 3802, 4072];
/// `tsvector` and `tsquery`.
const SEARCH_TYPES: [Oid; 2] = [3614, 3615];

pub fn converted_encoding(settings: &Settings) -> Option<&str> {
    settings.get(CONVERTED).filter(|name| !name.is_empty())
}

/// For an encoding as Postgres spells it, the values of a backend's `client_encoding` and of [`CONVERTED`].
pub fn split_encoding(name: &str) -> Result<(&str, &str)> {
    if UNSUPPORTED.contains(&name) {
        return Err(SqlError::refusal(format!("cannot convert encoding \"{name}\""), "Use client_encoding=UTF8."));
    }
    Ok(if UNCONVERTED.contains(&name) { (name, "") } else { ("UTF8", name) })
}

pub async fn charset(service: &Service, name: &str) -> Result<Arc<Charset>> {
    service.charsets.get_or_insert_async(name, async { load_charset(service, name).await.map(Arc::new) }).await
}

async fn load_charset(service: &Service, name: &str) -> Result<Charset> {
    let cluster = &service.cluster;
    let shard = cluster.shard(cluster.shard_ids().find(|&id| cluster.shard(id).lease.is_up()).unwrap_or(ShardId::HOME));
    let convert = async |inputs: &[Vec<u8>], from: &str, to: &str| {
        let sql = "SELECT * FROM pgweave.convert_each($1, $2, $3)";
        let rows = shard.query(sql, &[(&inputs, Type::BYTEA_ARRAY), (&from, Type::TEXT), (&to, Type::TEXT)]).await?;
        Ok::<_, SqlError>(Vec::<(Vec<u8>, Vec<u8>)>::from_iter(rows.iter().map(|row| (row.get(0), row.get(1)))))
    };
    let sole_character = |utf8: &[u8]| str::from_utf8(utf8).ok()?.parse::<char>().ok();
    let longest = shard.query("SELECT pg_encoding_max_length(pg_char_to_encoding($1))", &[(&name, Type::NAME)]).await?;
    let is_multibyte = longest.first().is_some_and(|row| row.get::<_, Option<i32>>(0) > Some(1));

    let mut codes = Vec::from_iter((0x80..=0xff).map(|byte| vec![byte]));
    if is_multibyte {
        codes.extend((0x80..=0xff).flat_map(|first| (0x20..=0xff).map(move |second| vec![first, second])));
        // EUC's third code set.
        codes.extend((0xa1..=0xfe).flat_map(|second| (0xa1..=0xfe).map(move |third| vec![0x8f, second, third])));
    }
    let decoded = convert(&codes, name, "UTF8").await?;
    let texts = match is_multibyte {
        true => Vec::from_iter(('\u{80}'..='\u{ffff}').map(|character| character.to_string().into_bytes())),
        false => decoded.iter().map(|(_, text)| text.clone()).collect(),
    };
    let encoded = convert(&texts, "UTF8", name).await?;
    Ok(Charset::new(
        name,
        encoded.into_iter().filter_map(|(text, code)| Some((sole_character(&text)?, code.into()))).collect(),
        decoded.into_iter().filter_map(|(code, text)| Some((code.into(), sole_character(&text)?))).collect(),
    ))
}

pub fn binary_text(catalog: &Catalog, oid: Oid) -> BinaryText {
    let Some(found) = catalog.type_of(oid) else { return BinaryText::Unknown };
    let inner = || found.inner.map_or(BinaryText::Unknown, |inner| binary_text(catalog, inner));
    match catalog.container(oid) {
        _ if found.kind == 'd' => inner(),
        Some(Container::Array) => BinaryText::InElements,
        Some(Container::Record) => BinaryText::InFields,
        Some(_) if inner() == BinaryText::Nowhere => BinaryText::Nowhere,
        Some(_) => BinaryText::Unknown,
        None if found.kind == 'e' || TEXT_TYPES.contains(&oid) => BinaryText::Throughout,
        None if oid < FIRST_USER_OID && !SEARCH_TYPES.contains(&oid) => BinaryText::Nowhere,
        None => match found.name.rsplit('.').next() {
            Some("citext" | "ltree") => BinaryText::Throughout,
            Some("vector" | "halfvec" | "geometry" | "geography") => BinaryText::Nowhere,
            _ => BinaryText::Unknown,
        },
    }
}
