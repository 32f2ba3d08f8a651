//! Values that are `$n` parameters in the extended protocol, and literals in the simple one.
//!
//! They travel as marks in the text and are numbered last, since the grammar repeats some fragments and drops others.

const EDGE: char = '\u{1}';
const GAP: char = '\u{2}';

/// Marks with the same `context` and `value` share a number, so the context must imply the parameter's type.
pub fn mark(context: &str, value: &str, literal: &str) -> String {
    format!("{EDGE}{context}{GAP}{value}{GAP}{literal}{EDGE}")
}

pub fn inline(marked: &str) -> String {
    replace(marked, |mark| field(mark, 2).to_owned())
}

/// The text with `$n`, and each parameter's value.
pub fn bind(marked: &str) -> (String, Vec<String>) {
    let mut marks = Vec::new();
    let sql = replace(marked, |mark| {
        if !marks.contains(&mark) {
            marks.push(mark);
        }
        format!("${}", marks.iter().take_while(|&&other| other != mark).count() + 1)
    });
    (sql, marks.into_iter().map(|mark| field(mark, 1).to_owned()).collect())
}

fn replace<'a>(marked: &'a str, mut with: impl FnMut(&'a str) -> String) -> String {
    marked.split(EDGE).enumerate().map(|(i, piece)| if i % 2 == 0 { piece.to_owned() } else { with(piece) }).collect()
}

fn field(mark: &str, place: usize) -> &str {
    mark.split(GAP).nth(place).expect("a mark has three fields")
}
