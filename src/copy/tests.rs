use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::{CopyRow, Dialect, Field, Format, Piece, Splitter};
use crate::error::{Result, SqlState};

const BINARY_HEADER: &[u8] = b"PGCOPY\n\xFF\r\n\0\0\0\0\0\0\0\0\x02hi";

fn split<T>(dialect: &Dialect, major: u32, data: &[u8], chunk: usize, read: impl Fn(CopyRow) -> T) -> Result<Vec<T>> {
    let mut splitter = Splitter::new(dialect.clone(), 1 << 20, major);
    let mut rows = Vec::new();
    for chunk in data.chunks(chunk).map(Some).chain([None]) {
        match chunk {
            Some(chunk) => splitter.push(chunk),
            None => splitter.finish(),
        }
        while let Some(piece) = splitter.next()? {
            if let Piece::Row(row) = piece {
                rows.push(read(row));
            }
        }
    }
    Ok(rows)
}

fn fields(row: CopyRow) -> String {
    let shown = (0..).map_while(|index| match row.field(index) {
        Field::Value(value) => Some(String::from_utf8_lossy(&value).into_owned()),
        Field::Null => Some("∅".into()),
        Field::Default => Some("default".into()),
        Field::Missing => None,
    });
    shown.collect::<Vec<_>>().join("|")
}

/// The rows, or the SQLSTATE.
fn load(dialect: &Dialect, major: u32, data: impl AsRef<[u8]>) -> String {
    match split(dialect, major, data.as_ref(), 1, fields) {
        Ok(rows) => rows.join(";"),
        Err(error) => error.field(b'C').unwrap().into(),
    }
}

#[test]
fn lines_end_as_in_postgres() {
    let cases = [
        (Format::Text, "a\t\\N\t\\\\N\n\\101\\x42\\t\\\t", "a|∅|\\N;AB\t\t"),
        (Format::Text, "a\rb\r", "a;b"),
        (Format::Text, "a\r\nb\n", "22P04"),
        (Format::Text, "a\nb\r\n", "22P04"),
        (Format::Text, "a\\\nb\nc\\", "a\nb;c"),
        (Format::Text, "a\n\\.\nb\r", "a"),
        (Format::Text, "a\n\\.", "22P04"),
        (Format::Csv, "\"a\n\"\"\",,\"\",x\"y,\"z\n", "a\n\"|∅||xy,z"),
        (Format::Csv, "a\n\"b\n", "22P04"),
        (Format::Csv, "\\.x\n\\.", "\\.x;\\."),
    ];
    for (format, data, rows) in cases {
        for major in [15, 18] {
            assert_eq!(load(&Dialect::new(format), major, data), rows, "{data:?}");
        }
    }
}

#[test]
fn postgres_18_reads_the_end_marker_differently() {
    let (text, csv) = (Dialect::new(Format::Text), Dialect::new(Format::Csv));
    assert_eq!([17, 18].map(|major| load(&text, major, "a\\.\nb\n")), ["a", "22P04"]);
    assert_eq!([17, 18].map(|major| load(&csv, major, "a\n\\.\nb\n")), ["a", "a;\\.;b"]);
}

#[test]
fn csv_options() {
    let dialect = Dialect {
        escape: b'\\',
        header: true,
        default: Some(b"D".into()),
        force_null: vec![0],
        force_not_null: vec![1],
        ..Dialect::new(Format::Csv)
    };
    let data = "header\n\"\",,D,\"D\",\"\\\"\n\\\\\"\nlast";
    assert_eq!(load(&dialect, 16, data), "∅||default|D|\"\n\\;last");
    assert_eq!(split(&dialect, 16, data.as_bytes(), 5, |row| row.line), Ok(vec![3, 4]));
}

#[test]
fn binary_tuples() {
    let tuple = b"\0\x02\0\0\0\x01a\xFF\xFF\xFF\xFF";
    let load = |rest: &[u8]| load(&Dialect::new(Format::Binary), 15, [BINARY_HEADER, tuple, rest].concat());
    assert_eq!([&b""[..], b"\xFF", b"\xFF\xFF"].map(load), ["a|∅"; 3]);
    assert_eq!([&b"\xFF\xFFx"[..], &tuple[..6], b"\0\x01\xFF\xFF\xFF\xFE"].map(load), ["22P04"; 3]);
}

#[test]
fn a_long_row_is_scanned_once_and_bounded() {
    let error = split(&Dialect::new(Format::Csv), 15, &vec![b'"'; 2 << 20], 16, fields).unwrap_err();
    assert!(error.is(&SqlState::PROGRAM_LIMIT_EXCEEDED) && error.message().contains("limits.message_size"));
}

#[test]
fn rows_survive_any_chunking_any_order_and_extra_fields() {
    let mut random = StdRng::seed_from_u64(1);
    let lines = ["a", "\\", "\\.", "\\N", "\"", "\"", ",", "\t", "\n", "\n", "\r", "\r\n"].map(str::as_bytes);
    let tuples: [&[u8]; 4] = [b"\0\x01\0\0\0\x01a", b"\0\x01", b"\xFF\xFF", b"\0\0\0\x02"];
    let extra = "\\.\",\t\r\n";
    for _ in 0..10_000 {
        let format = *[Format::Text, Format::Csv, Format::Binary].choose(&mut random).unwrap();
        let dialect = Dialect { escape: *b"\"\\".choose(&mut random).unwrap(), ..Dialect::new(format) };
        let major = random.random_range(17..=18);
        let (header, parts) =
            if format == Format::Binary { (BINARY_HEADER, &tuples[..]) } else { (&[][..], &lines[..]) };
        let mut data = header.to_vec();
        (0..random.random_range(0..8)).for_each(|_| data.extend(*parts.choose(&mut random).unwrap()));

        let read = |row: CopyRow| {
            let mut longer = Vec::new();
            row.write_with(&[Some(extra.as_bytes()), None], &mut longer);
            (fields(row), row.line, row.bytes.to_vec(), longer)
        };
        let rows = split(&dialect, major, &data, usize::MAX, read);
        assert_eq!(split(&dialect, major, &data, random.random_range(1..4), read), rows, "{data:?}");

        let (mut stream, mut expected) = (header.to_vec(), Vec::new());
        for (fields, _, bytes, longer) in rows.unwrap_or_default().into_iter().rev() {
            stream.extend(bytes.iter().chain(&longer));
            let separator = if bytes == [0, 0] { "" } else { "|" };
            expected.extend([fields.clone(), format!("{fields}{separator}{extra}|∅")]);
        }
        stream.extend(dialect.trailer());
        assert_eq!(split(&dialect, major, &stream, usize::MAX, fields), Ok(expected), "{data:?}");
    }
}
