//! The functions that SQL spells with keywords among their arguments: `extract`, `trim`, the XML and JSON ones.
//!
//! Their arguments are the expressions between the keywords. Which keyword belongs to which function is left for
//! Postgres to judge: here it matters only what kind of thing follows each.

use super::Restated;
use crate::sql::{
    Kind,
    cursor::TokenCursor,
    parse::{Read, Reader},
    tree::Call,
};

/// Keywords that an expression follows.
const BEFORE_EXPRESSION: &[&str] =
    &["from", "for", "in", "placing", "similar", "escape", "value", "passing", "default", "version", "path"];

/// Keywords that make up options, and that no expression follows.
#[rustfmt::skip]
const OPTIONS: &[&str] = &[
    "absent", "array", "by", "conditional", "empty", "encoding", "error", "exists", "false", "format", "indent", "json",
    "keep", "keys", "no", "not", "null", "object", "omit", "on", "preserve", "quotes", "ref", "scalar", "standalone",
    "string", "strip", "true", "unconditional", "unique", "unknown", "utf8", "whitespace", "with", "without", "wrapper",
    "yes",
];

impl Reader<'_> {
    /// Adds the arguments to the open bag, if `function` is one of these.
    pub(super) fn show_special_arguments(
        &mut self,
        draft: &mut Restated,
        function: &str,
        call: &mut Call,
    ) -> Read<bool> {
        let mut starts_with_expression = true;
        match function {
            "extract" if self.tokens().is(self.input.at + 1, "from") => {
                self.input.at += 2;
            }
            "trim" => {
                self.input.eat_any(&["both", "leading", "trailing"]);
                self.input.eat("from");
            }
            "position" => {
                call.args.push(self.show_part(draft, Self::show_expression_before_in)?);
                starts_with_expression = false;
            }
            "normalize" => {
                call.args.push(self.show_element(draft)?);
                if self.input.eat_kind(Kind::Comma) {
                    self.expect_any(&["nfc", "nfd", "nfkc", "nfkd"])?;
                }
                return Ok(true);
            }
            "xmlelement" | "xmlpi" => {
                self.expect(&["name"])?;
                self.label()?;
                starts_with_expression = false;
            }
            "xmlparse" | "xmlserialize" => self.expect_any(&["document", "content"])?,
            "xmlnamespaces" => starts_with_expression = !self.input.is("default"),
            "json_object" | "json_array" => {
                starts_with_expression = !self.input.has(Kind::Close) && !self.input.is("returning");
            }
            "substring" | "overlay" | "xmlattributes" | "xmlexists" | "xmlforest" | "xmlroot" | "xmltable" | "json"
            | "json_arrayagg" | "json_exists" | "json_objectagg" | "json_query" | "json_serialize" | "json_table"
            | "json_value" => {}
            _ => return Ok(false),
        }
        if starts_with_expression {
            call.args.push(self.show_argument(draft)?);
        }
        loop {
            self.show_keyword_arguments(draft, function, call)?;
            if self.input.eat("columns") {
                match function {
                    "json_table" => self.parenthesised(|reader| reader.show_table_columns(draft, call))?,
                    _ => self.show_table_columns(draft, call)?,
                }
            } else if !self.input.eat_kind(Kind::Comma) {
                return Ok(true);
            } else if !matches!(function, "xmlroot" | "xmlnamespaces") || !self.starts_keyword_argument() {
                call.args.push(self.show_argument(draft)?);
            }
        }
    }

    fn starts_keyword_argument(&self) -> bool {
        matches!(&*self.input.word(), "version" | "standalone" | "default")
    }

    /// Takes keywords and what they introduce, up to a comma, `COLUMNS` or the end.
    fn show_keyword_arguments(&mut self, draft: &mut Restated, function: &str, call: &mut Call) -> Read<()> {
        loop {
            if self.input.eat_all(&["version", "no", "value"])
                || self.input.eat_all(&["no", "value"])
                || self.input.eat_all(&["by", "value"])
                || self.input.eat_any(OPTIONS)
            {
                continue;
            }
            if self.input.eat_any(BEFORE_EXPRESSION) || self.input.eat_kind(Kind::Colon) {
                let _ = self.input.eat_all(&["by", "ref"]) || self.input.eat_all(&["by", "value"]);
                call.args.push(self.show_element(draft)?);
            } else if self.input.eat("returning") || (function == "xmlserialize" && self.input.eat("as")) {
                self.take(TokenCursor::type_name)?;
            } else if self.input.eat("as") {
                self.label()?;
            } else if self.show_order_by(draft)? {
                call.ordered = true;
            } else {
                return Ok(());
            }
        }
    }

    /// The columns of `XMLTABLE` or `JSON_TABLE`.
    fn show_table_columns(&mut self, draft: &mut Restated, call: &mut Call) -> Read<()> {
        let column = |reader: &mut Self| {
            let nested = reader.input.is("nested") && reader.input.next_has(Kind::String);
            if reader.input.advance_if(nested, 1) || reader.input.eat_all(&["nested", "path"]) {
                reader.expect_kind(Kind::String)?;
                reader.after(&["as"], Self::label)?;
                reader.expect(&["columns"])?;
                return reader.parenthesised(|reader| reader.show_table_columns(draft, call));
            }
            reader.take(TokenCursor::identifier)?;
            if reader.input.eat_all(&["for", "ordinality"]) {
                return Ok(());
            }
            reader.take(TokenCursor::type_name)?;
            reader.show_keyword_arguments(draft, "", call)
        };
        self.list(column).map(drop)
    }
}
