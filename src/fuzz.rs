//! What `fuzz/` runs: each reader of outside bytes, with what must hold of any input.

use std::task::{Context, Waker};

use crate::copy::{Dialect, Format, Piece, Splitter};
use crate::sql::extension::{Extension, show_sql, without_dist};
use crate::sql::{Tokens, classify, lex, scan};
use crate::wire::{Bind, FrameBuffer, Parse, Row, Tag, read_columns, read_error, read_parameter_types};

/// The frames are the input, in order, and each can be read as any message.
pub fn frames(data: &[u8]) {
    let (mut buffer, mut unread, mut seen) = (FrameBuffer::default(), data, 0);
    while !unread.is_empty() && buffer.poll_fill(&mut Context::from_waker(Waker::noop()), &mut unread).is_ready() {
        while let Ok(Some(frame)) = buffer.take() {
            assert!(data[seen..].starts_with(frame.bytes()));
            seen += frame.bytes().len();
            _ = (Parse::read(&frame), Bind::read(&frame), read_columns(&frame), read_parameter_types(&frame));
            _ = (read_error(&frame).to_string(), Tag::Relayed(frame.clone()).count());
            // Two bytes can claim 65,535 values, and those past the end teach nothing.
            let most = frame.bytes().len();
            _ = Row(frame).values().take(most).count();
        }
    }
}

/// The rows do not depend on where chunks end. The first two bytes choose the options.
pub fn copy(data: &[u8]) {
    let Some((&[options, chunk], data)) = data.split_first_chunk() else { return };
    let is_set = |bit: u8| options >> bit & 1 == 1;
    let mut dialect = Dialect::new([Format::Text, Format::Csv, Format::Binary, Format::Csv][options as usize % 4]);
    dialect.header = is_set(2) && dialect.format != Format::Binary;
    dialect.escape = if is_set(3) { b'\\' } else { dialect.quote };
    let split = |chunk: usize| {
        let (mut splitter, mut rows) =
            (Splitter::new(dialect.clone(), 1 << 20, if is_set(4) { 18 } else { 15 }), Vec::new());
        for chunk in data.chunks(chunk).map(Some).chain([None]) {
            match chunk {
                Some(chunk) => splitter.push(chunk),
                None => splitter.finish(),
            }
            while let Some(piece) = splitter.next().ok()? {
                if let Piece::Row(row) = piece {
                    rows.push((row.bytes.to_vec(), format!("{:?}", [0, 1, 5].map(|index| row.field(index)))));
                }
            }
        }
        Some(rows)
    };
    assert_eq!(split(usize::from(chunk) + 1), split(usize::MAX));
}

/// The tokens lie within the text, in order, and each statement is read or refused.
pub fn extensions(data: &[u8]) {
    let (Ok(text), mut list) = (str::from_utf8(data), Vec::new()) else { return };
    lex(text, &mut list);
    assert!(list.is_sorted_by_key(|token| token.start));
    let all = Tokens { text, list: &list };
    for tokens in all.statements().into_iter().map(|span| all.slice(span)) {
        _ = (classify(tokens), Extension::read(tokens), show_sql(tokens), without_dist(tokens), scan(tokens));
    }
}

/// The statement is planned or refused, on the fixture of the planner's tests. The first byte chooses the transaction.
pub fn plans(data: &[u8]) {
    if let Some((&choices, Ok(text))) = data.split_first().map(|(choices, rest)| (choices, str::from_utf8(rest))) {
        crate::plan::tests::check_statement(choices, text);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_kept_inputs_pass() {
        for (name, target) in [
            ("frames", super::frames as fn(&[u8])),
            ("copy", super::copy),
            ("extensions", super::extensions),
            ("plans", super::plans),
        ] {
            let inputs = std::fs::read_dir(format!("{}/fuzz/inputs/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
            let count = inputs.map(|entry| target(&std::fs::read(entry.unwrap().path()).unwrap())).count();
            assert!(count > 0, "{name}");
        }
    }
}
