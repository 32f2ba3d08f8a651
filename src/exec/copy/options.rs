//! Reads `COPY`'s options and writes them out for shards. Postgres validates them before any row is touched.

use crate::copy::{Dialect, Format};
use crate::error::{Result, SqlError};
use crate::sql::command::{CopyOption, CopyValue};
use crate::sql::{quote_literal, quote_name};

pub struct CopyOptions<'a> {
    pub list: &'a [CopyOption],
    /// The columns that the client's data has.
    pub columns: &'a [String],
}

impl CopyOptions<'_> {
    fn get(&self, name: &str) -> Option<&CopyValue> {
        self.list.iter().find(|option| option.name == name).map(|option| &option.value)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        if let CopyValue::Text(text) = self.get(name)? { Some(text) } else { None }
    }

    /// The positions of the columns that an option lists.
    pub fn positions(&self, name: &str) -> Vec<usize> {
        let listed = |column: &String| match self.get(name) {
            Some(CopyValue::Star) => true,
            Some(CopyValue::Columns(names)) => names.contains(column),
            _ => false,
        };
        (0..self.columns.len()).filter(|&index| listed(&self.columns[index])).collect()
    }

    pub fn dialect(&self) -> Result<Dialect> {
        let is_utf8 = |name: &str| ["utf8", "utf-8", "unicode"].contains(&name.to_lowercase().as_str());
        if self.text("encoding").is_some_and(|name| !is_utf8(name)) {
            return Err(SqlError::refusal(
                "COPY across shards needs its data in UTF-8",
                "Convert the data, and leave out ENCODING.",
            ));
        }
        let mut dialect = Dialect::new(match self.text("format") {
            Some("csv") => Format::Csv,
            Some("binary") => Format::Binary,
            _ => Format::Text,
        });
        let byte = |name| self.text(name).and_then(|text| text.bytes().next());
        dialect.delimiter = byte("delimiter").unwrap_or(dialect.delimiter);
        dialect.quote = byte("quote").unwrap_or(dialect.quote);
        dialect.escape = byte("escape").unwrap_or(dialect.quote);
        dialect.null = self.text("null").map_or(dialect.null, Vec::from);
        dialect.default = self.text("default").map(Vec::from);
        let off = |text: &str| ["false", "off", "0"].contains(&text.to_lowercase().as_str());
        dialect.header = self.get("header").is_some() && !self.text("header").is_some_and(off);
        (dialect.force_null, dialect.force_not_null) = (self.positions("force_null"), self.positions("force_not_null"));
        Ok(dialect)
    }

    /// The options as SQL, with each `*` spelled out, since a shard's COPY may have more columns than the client's.
    pub fn sql(&self) -> String {
        let names = |names: &[String]| {
            format!("({})", names.iter().map(|name| quote_name(name)).collect::<Vec<_>>().join(", "))
        };
        let option = |option: &CopyOption| match &option.value {
            CopyValue::None => quote_name(&option.name),
            CopyValue::Text(text)
                if text.parse::<u32>().is_ok()
                    && ["header", "freeze", "reject_limit"].contains(&option.name.as_str()) =>
            {
                format!("{} {text}", option.name)
            }
            CopyValue::Text(text) => format!("{} {}", quote_name(&option.name), quote_literal(text)),
            CopyValue::Columns(columns) => format!("{} {}", quote_name(&option.name), names(columns)),
            CopyValue::Star => format!("{} {}", quote_name(&option.name), names(self.columns)),
        };
        if self.list.is_empty() {
            String::new()
        } else {
            format!(" ({})", self.list.iter().map(option).collect::<Vec<_>>().join(", "))
        }
    }
}

pub fn server_file_refusal() -> SqlError {
    SqlError::refusal(
        "COPY cannot use a server's file or program across shards",
        "Use STDIN or STDOUT, as psql's \\copy does.",
    )
}
