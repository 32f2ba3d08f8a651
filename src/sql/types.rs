//! Reads type names, with SQL's own spellings turned into `pg_catalog`'s as Postgres's grammar does.

use super::{
    Kind, Tokens,
    cursor::TokenCursor,
    keywords,
    tree::{Cast, Name},
};

pub(super) fn built_in(name: &str, has_modifier: bool) -> Cast {
    Cast { name: Name { schema: Some("pg_catalog".into()), name: name.into() }, has_modifier, array: false }
}

/// The name of the type or function that may start here: in a cast, a literal, a call or a declaration.
pub fn type_at(tokens: Tokens, index: usize) -> Option<String> {
    let before = index.wrapping_sub(1);
    if !tokens.is_label(index) || tokens.has(before, Kind::Dot) {
        return None;
    }
    let mut input = TokenCursor::new(tokens, index);
    let cast = input.type_name();
    let is_typed = match &*tokens.word(before) {
        "as" => input.has(Kind::Close),
        "by" | "set" => false,
        _ => tokens.has(before, Kind::Cast) || tokens.is_identifier(before),
    };
    let (name, end) = tokens.qualified_name(index)?;
    match cast {
        Some(cast) if is_typed || input.has(Kind::String) => Some(cast.name.name),
        _ => tokens.has(end, Kind::Open).then_some(name.name),
    }
}

/// Each cast to `regclass` or another OID alias: its token, and the type that its result is cast to next, if any.
pub fn oid_alias_casts(tokens: Tokens) -> Vec<(usize, Option<String>)> {
    const ALIASES: [&str; 7] =
        ["regclass", "regtype", "regproc", "regprocedure", "regoperator", "regnamespace", "regrole"];
    let is_cast = |&at: &usize| {
        let start = if tokens.has(at.wrapping_sub(1), Kind::Dot) { at.saturating_sub(2) } else { at };
        ALIASES.iter().any(|alias| tokens.is(at, alias))
            && type_at(tokens, start).is_some_and(|name| ALIASES.contains(&&*name))
    };
    let next_type = |at: usize| {
        let next = (at + 1..).find(|&next| !tokens.has(next, Kind::Close))?;
        (tokens.has(next, Kind::Cast) || tokens.is(next, "as")).then(|| type_at(tokens, next + 1))?
    };
    (0..tokens.list.len()).filter(is_cast).map(|at| (at, next_type(at))).collect()
}

impl Tokens<'_> {
    /// The type that all of the tokens name.
    pub fn whole_type(self) -> Option<Cast> {
        let mut input = TokenCursor::new(self, 0);
        input.type_name().filter(|_| input.is_done())
    }
}

impl TokenCursor<'_> {
    /// Takes the type of a cast or of a column.
    pub fn type_name(&mut self) -> Option<Cast> {
        let mut cast = self.element_type(true)?;
        cast.array = self.eat("array");
        while self.eat_kind(Kind::OpenBracket) {
            self.eat_kind(Kind::Integer);
            cast.array = self.eat_kind(Kind::CloseBracket).then_some(true)?;
        }
        Some(cast)
    }

    /// Takes the like of `date '2000-01-01'` if it is next, and gives its type and the index of its string.
    pub fn typed_literal(&mut self) -> Option<(Cast, usize)> {
        if !matches!(self.tokens.kind(self.at + 1)?, Kind::String | Kind::Word | Kind::Open | Kind::Dot) {
            return None;
        }
        let mut ahead = *self;
        let mut cast = ahead.element_type(false)?;
        let string = ahead.at;
        ahead.eat_kind(Kind::String).then_some(())?;
        if self.is("interval") {
            cast.has_modifier |= ahead.interval_fields()?;
        }
        *self = ahead;
        Some((cast, string))
    }

    /// `char` and `bit` have a length of one in a cast, but any length before a literal.
    fn element_type(&mut self, in_cast: bool) -> Option<Cast> {
        let (start, word) = (self.at, self.word());
        self.at += 1;
        let name = match &*word {
            _ if self.has(Kind::Dot) => return self.named_type(start),
            "int" | "integer" => "int4",
            "smallint" => "int2",
            "bigint" => "int8",
            "real" => "float4",
            "boolean" => "bool",
            "double" if self.eat("precision") => "float8",
            "float" if self.has(Kind::Open) => {
                let bits: u8 = self.tokens.token(self.at + 1).parse().ok()?;
                self.modifier()?;
                if bits <= 24 { "float4" } else { "float8" }
            }
            "float" => "float8",
            "decimal" | "dec" | "numeric" => return Some(built_in("numeric", self.modifier()?)),
            "varchar" => return Some(built_in("varchar", self.modifier()?)),
            "bit" => return self.sized_type("bit", "varbit", in_cast),
            "char" | "character" | "nchar" => return self.sized_type("bpchar", "varchar", in_cast),
            "national" if self.eat_any(&["char", "character"]) => return self.sized_type("bpchar", "varchar", in_cast),
            "time" | "timestamp" => {
                let mut cast = built_in(&word, self.modifier()?);
                if !self.eat_all(&["without", "time", "zone"]) && self.eat_all(&["with", "time", "zone"]) {
                    cast.name.name.push_str("tz");
                }
                return Some(cast);
            }
            "interval" => return Some(built_in("interval", self.modifier()? || (in_cast && self.interval_fields()?))),
            _ => return self.named_type(start),
        };
        Some(built_in(name, false))
    }

    fn named_type(&mut self, start: usize) -> Option<Cast> {
        if keywords::is_reserved(&self.tokens.word(start)) {
            return None;
        }
        let (name, end) = self.tokens.qualified_name(start)?;
        self.at = end;
        Some(Cast { name, has_modifier: self.modifier()?, array: false })
    }

    fn sized_type(&mut self, fixed: &str, varying: &str, in_cast: bool) -> Option<Cast> {
        Some(match self.eat("varying") {
            true => built_in(varying, self.modifier()?),
            false => built_in(fixed, self.modifier()? || in_cast),
        })
    }

    /// Takes the like of `(10, 2)`, and says whether it was there. Postgres allows only constants and names in it.
    fn modifier(&mut self) -> Option<bool> {
        if !self.eat_kind(Kind::Open) {
            return Some(false);
        }
        loop {
            self.eat_operator("-");
            let simple = self.tokens.is_number(self.at) || self.has(Kind::String) || self.tokens.is_identifier(self.at);
            self.advance_if(simple, 1).then_some(())?;
            if !self.eat_kind(Kind::Comma) {
                return self.eat_kind(Kind::Close).then_some(true);
            }
        }
    }

    /// Takes the like of `DAY TO SECOND (3)`, and says whether it was there.
    fn interval_fields(&mut self) -> Option<bool> {
        const FIELDS: &[&str] = &["year", "month", "day", "hour", "minute", "second"];
        if !self.eat_any(FIELDS) {
            return Some(false);
        }
        if self.eat("to") && !self.eat_any(FIELDS) {
            return None;
        }
        self.modifier().map(|_| true)
    }
}
