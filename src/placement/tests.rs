//! The buckets here are those that `satisfies_hash_partition` accepts on Postgres 15.

use super::KeyType::{Date, Int2, Int4, Int8, Numeric, Text, Timestamp, TimestampTz, Uuid, Varchar};
use super::{Family, Key, KeyType, TimeSettings, bucket_of, bucket_sql};

fn key(kind: KeyType, text: &str) -> Key<'_> {
    Key::from_text(kind, text.into(), &TimeSettings::new("UTC")).expect(text)
}

#[test]
fn buckets_match_postgres() {
    let cases = [
        (Int2, "-7", 282),
        (Int4, "42", 354),
        (Int8, "42", 354),
        (Int8, "-9223372036854775808", 319),
        (Int8, "5000000000", 80),
        (Text, "", 806),
        (Text, "eleven char", 453),
        (Text, "twelve chars", 77),
        (Text, "Zürich, a longer key than two blocks", 229),
        (Uuid, "0f8e2c1a-77b3-4d09-a5e6-31c4b7d2906f", 500),
        (Numeric, "0", 287),
        (Numeric, "NaN", 288),
        (Numeric, "-12345.6780", 875),
        (Numeric, "0.00001", 216),
        (Numeric, "1e20", 382),
        (Date, "1999-12-31", 869),
        (Date, "infinity", 319),
        (Date, "0044-03-15 BC", 124),
        (Timestamp, "2024-02-29 12:34:56.789", 90),
        (TimestampTz, "2024-02-29T12:34:56+05:30", 411),
    ];
    for (kind, text, bucket) in cases {
        assert_eq!(bucket_of(&[key(kind, text)], 960), bucket, "{text}");
    }
    assert_eq!(bucket_of(&[key(Int4, "1"), key(Text, "a"), Key::Date(2)], 960), 148);
    assert_eq!(bucket_of(&[Key::Null, key(Text, "a")], 960), 542);
    assert_eq!(bucket_of(&[Key::Null], 960), 0);
}

#[test]
fn bucket_sql_stays_small_for_the_widest_key() {
    assert!(bucket_sql(&vec![("c".into(), Family::Date); super::MAX_KEY_COLUMNS], 960).len() < 64_000);
}

#[test]
fn doubtful_spellings_are_declined() {
    let cases: [(KeyType, &[&str]); 6] = [
        (Int2, &["", "32768", "1.0", "1_0", "0x10", "- 1"]),
        (Text, &["a\0"]),
        (Numeric, &[".", "1e", "--1", "-NaN", "1_0", "1e131072", "1e-16384", "1e99999999999"]),
        (Uuid, &["-0f8e2c1a77b34d09a5e631c4b7d2906f", "{0f8e2c1a77b34d09a5e631c4b7d2906f", "0f8é"]),
        (Date, &["today", "01-02-03", "2023-02-29", "0000-01-01", "5874898-01-01"]),
        (TimestampTz, &["2024-01-01 10:00.5", "2024-01-01 10:00 EST", "2024-01-01 10:00+16", "294277-01-01"]),
    ];
    for (kind, texts) in cases {
        for text in texts {
            assert_eq!(Key::from_text(kind, (*text).into(), &TimeSettings::new("UTC")), None, "{text}");
        }
    }
}

#[test]
fn local_times_use_the_sessions_zone() {
    let at = |zone, text: &'static str| Key::from_text(TimestampTz, text.into(), &TimeSettings::new(zone));
    let cases = [
        ("<+05:30>-05:30", "2024-07-01 06:30Z"),
        ("+05:30", "2024-07-01 17:30Z"),
        ("GMT-03:00", "2024-07-01 09:00Z"),
        ("America/New_York", "2024-07-01 16:00Z"),
    ];
    for (zone, instant) in cases {
        assert_eq!(at(zone, "2024-07-01 12:00"), Some(key(TimestampTz, instant)), "{zone}");
    }
    assert_eq!(at("America/New_York", "2024-03-10 02:30"), None);
    assert_eq!(at("America/New_York", "2024-11-03 01:30"), None);
    assert_eq!(at("AAA5BBB", "2024-07-01 12:00"), None);
    assert_eq!(at("", "2024-07-01 12:00"), None);
}

#[test]
fn literals_and_binary_values() {
    assert_eq!(Key::from_number("9223372036854775808", true), Some(Key::Integer(i64::MIN)));
    assert_eq!(Key::from_number("9223372036854775808", false), Some(key(Numeric, "9223372036854775808")));
    assert_eq!(Key::from_number(".5e1", true), Some(key(Numeric, "-5")));
    assert_eq!(Key::from_binary(Int2, &[0xFF, 0xFE]), Some(Key::Integer(-2)));
    assert_eq!(Key::from_binary(Int4, &[0, 1]), None);
    // 1.5678 with a display scale of 2.
    assert_eq!(Key::from_binary(Numeric, &[0, 2, 0, 0, 0, 0, 0, 2, 0, 1, 0x16, 0x2E]), Some(key(Numeric, "1.56")));
}

#[test]
fn a_cast_rounds_but_a_comparison_does_not() {
    assert_eq!(key(Numeric, "-6.5").cast(Int4), Some(Key::Integer(-7)));
    assert_eq!(key(Numeric, "32767.5").cast(Int2), None);
    assert_eq!(key(Numeric, "6.5").for_equality(Int4), Some(Key::Null));
    assert_eq!(key(Numeric, "6.0").for_equality(Int4), Some(Key::Integer(6)));
    assert_eq!(key(Timestamp, "1999-12-31 10:00").cast(Date), Some(Key::Date(-1)));
    assert_eq!(key(Timestamp, "1999-12-31 10:00").for_equality(Date), Some(Key::Null));
    assert_eq!(Key::Date(0).for_equality(TimestampTz), None);
    assert_eq!(Key::Integer(1).for_equality(Text), None);
}

#[test]
fn typmods_change_what_is_stored() {
    let numeric = |precision: i32, scale: i32| (precision << 16 | scale & 0x7FF) + 4;
    let cases = [
        (Numeric, numeric(3, 2), "-1.005", Some("-1.01")),
        (Numeric, numeric(3, 2), "9.995", None),
        (Numeric, numeric(2, -2), "150", Some("200")),
        (Varchar, 2 + 4, "éa  ", Some("éa")),
        (Varchar, 2 + 4, "abc", None),
        (Timestamp, 0, "2000-01-01 00:00:00.5", Some("2000-01-01 00:00:01")),
        (Timestamp, 0, "1999-12-31 23:59:59.5", Some("1999-12-31 23:59:59")),
    ];
    for (kind, typmod, given, stored) in cases {
        assert_eq!(key(kind, given).with_typmod(kind, typmod), stored.map(|text| key(kind, text)), "{given}");
    }
}
