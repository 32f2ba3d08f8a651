//! Postgres's built-in types, which have the same OID on every server.

pub type Oid = u32;

pub const BOOL: Oid = 16;
pub const INT8: Oid = 20;
pub const INT4: Oid = 23;
pub const TEXT: Oid = 25;
pub const OID: Oid = 26;
pub const TID: Oid = 27;
pub const XID: Oid = 28;
pub const CID: Oid = 29;
pub const FLOAT4: Oid = 700;
pub const FLOAT8: Oid = 701;
pub const TEXT_ARRAY: Oid = 1009;
pub const INT8_ARRAY: Oid = 1016;
pub const INTERVAL: Oid = 1186;
pub const NAME: Oid = 19;
pub const TIMESTAMPTZ: Oid = 1184;
pub const POINT: Oid = 600;
pub const REFCURSOR: Oid = 1790;
pub const REGCLASS: Oid = 2205;
pub const RECORD: Oid = 2249;
pub const JSONB: Oid = 3802;
pub const NUMERIC: Oid = 1700;
pub const VARCHAR: Oid = 1043;
pub const UNKNOWN: Oid = 705;
pub const VOID: Oid = 2278;

pub fn element_type(array: Oid) -> Option<Oid> {
    match tokio_postgres::types::Type::from_oid(array)?.kind() {
        tokio_postgres::types::Kind::Array(element) => Some(element.oid()),
        _ => None,
    }
}
