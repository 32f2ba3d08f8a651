//! Recognises constants: a literal or a parameter, with signs and casts. Shards can be pruned only by these.

use super::{
    Kind, Tokens,
    cursor::TokenCursor,
    tree::{Constant, ConstantValue, Constants, Span},
    types::built_in,
};

/// Past this many parentheses and signs, an expression does not count as a constant.
const MAX_DEPTH: usize = 256;

impl Tokens<'_> {
    /// The constant that is all of `span`.
    pub fn constant(self, span: Span) -> Option<Constant> {
        let mut input = TokenCursor::new(self.slice(Span::new(0, span.end)), span.start);
        constant(&mut input, 0).filter(|_| input.at == span.end)
    }

    /// Whether `span` is `DEFAULT`, in any parentheses.
    pub fn is_default(self, span: Span) -> bool {
        let span = self.strip(span);
        span.len() == 1 && self.is(span.start, "default")
    }

    /// The token of the unsigned integer that is all of `span`, as a position in `ORDER BY` is.
    pub fn integer(self, span: Span) -> Option<usize> {
        let span = self.strip(span);
        (span.len() == 1 && self.has(span.start, Kind::Integer)).then_some(span.start)
    }

    /// The elements of a list, with `None` for each that is not a constant.
    pub fn constants(self, list: &Constants) -> impl Iterator<Item = Option<Constant>> {
        self.parts(list.span).map(move |mut element| {
            if let Some(field) = list.field {
                element.start += usize::from(self.is(element.start, "row"));
                element = self.parts(self.strip(element)).nth(field)?;
            }
            let mut constant = self.constant(element)?;
            constant.casts.extend(list.cast.clone());
            Some(constant)
        })
    }
}

/// Takes a constant, if one is next.
pub(super) fn read_constant(input: &mut TokenCursor) -> Option<Constant> {
    let mut ahead = *input;
    constant(&mut ahead, 0).inspect(|_| *input = ahead)
}

fn constant(input: &mut TokenCursor, depth: usize) -> Option<Constant> {
    let (tokens, token) = (input.tokens, input.at);
    let kind = input.kind().filter(|_| depth < MAX_DEPTH)?;
    let plain = |value| Constant { value, casts: Vec::new() };
    input.at += 1;
    let mut found = match kind {
        Kind::Integer | Kind::Decimal => plain(ConstantValue::Number { token, negative: false }),
        Kind::String if tokens.token(token).starts_with(['n', 'N']) => {
            Constant { value: ConstantValue::String { token }, casts: vec![built_in("bpchar", false)] }
        }
        Kind::String => plain(ConstantValue::String { token }),
        Kind::Parameter => plain(ConstantValue::Parameter(tokens.parameter(token)?)),
        Kind::Open => inner_constant(input, depth).filter(|_| input.eat_kind(Kind::Close))?,
        Kind::Operator if tokens.is_sign(token) => {
            let minus = tokens.token(token) == "-";
            match inner_constant(input, depth).filter(|signed| signed.casts.is_empty())?.value {
                ConstantValue::Number { token, negative } => {
                    plain(ConstantValue::Number { token, negative: negative != minus })
                }
                _ => return None,
            }
        }
        Kind::Word if tokens.is(token, "null") => plain(ConstantValue::Null),
        Kind::Word if tokens.is(token, "cast") && input.eat_kind(Kind::Open) => {
            let mut inner = inner_constant(input, depth).filter(|_| input.eat("as"))?;
            inner.casts.push(input.type_name().filter(|_| input.eat_kind(Kind::Close))?);
            inner
        }
        _ => {
            input.at = token;
            let (cast, token) = input.typed_literal()?;
            Constant { value: ConstantValue::String { token }, casts: vec![cast] }
        }
    };
    while input.eat_kind(Kind::Cast) {
        found.casts.push(input.type_name()?);
    }
    Some(found)
}

/// The parser may call this when it is itself near the end of its stack.
fn inner_constant(input: &mut TokenCursor, depth: usize) -> Option<Constant> {
    stacker::maybe_grow(64 << 10, 1 << 20, || constant(input, depth + 1))
}
