//! Runs sqlparser over tokens of our making. Its trees are as deep as a chain of operators is long, and it drops them
//! by recursion, so none outlives the stack that is set aside for it here.

use sqlparser::{
    dialect::PostgreSqlDialect,
    keywords::Keyword,
    parser::{Parser, ParserError},
    tokenizer::{self, Location, Token, TokenWithSpan, Word},
};

use super::{Read, Unreadable, disagreement, too_deep};
use crate::sql::tree::Span;

/// sqlparser recurses for each bracket, each prefix operator and each rise in precedence.
const RECURSION_LIMIT: usize = 4000;
/// Bytes of stack, with room to spare, for a level of that recursion and for dropping a node.
const LEVEL_SIZE: usize = if cfg!(debug_assertions) { 96 << 10 } else { 24 << 10 };
const NODE_SIZE: usize = 512;

/// What sqlparser is shown. No token has any text: an operand carries its span among our tokens instead.
#[derive(Default)]
pub(super) struct Shown {
    pub tokens: Vec<TokenWithSpan>,
}

impl Shown {
    pub fn symbol(&mut self, token: Token) {
        self.tokens.push(TokenWithSpan::wrap(token));
    }

    pub fn keywords(&mut self, keywords: &[Keyword]) {
        for &keyword in keywords {
            self.symbol(Token::Word(Word { value: String::new(), quote_style: None, keyword }));
        }
    }

    /// Stands for any operand that mentions nothing.
    pub fn literal(&mut self) {
        self.symbol(Token::Number(String::new(), false));
    }

    pub fn name(&mut self, span: Span) {
        let word = Word { value: String::new(), quote_style: Some('"'), keyword: Keyword::NoKeyword };
        self.located(Token::Word(word), span);
    }

    pub fn subquery(&mut self, span: Span) {
        self.located(Token::Placeholder(String::new()), span);
    }

    fn located(&mut self, token: Token, span: Span) {
        let location = |index| Location::new(1, index as u64);
        self.tokens.push(TokenWithSpan::at(token, location(span.start), location(span.end)));
    }

    /// Has sqlparser read all of the tokens, and lowers its tree.
    pub fn parse<Tree, T>(
        self,
        read: impl FnOnce(&mut Parser) -> Result<Tree, ParserError>,
        lower: impl FnOnce(&Tree) -> Read<T>,
    ) -> Read<T> {
        let count = self.tokens.len();
        let stack = (count.min(RECURSION_LIMIT) + 4) * LEVEL_SIZE + count * NODE_SIZE;
        stacker::maybe_grow(stack, stack, || {
            let mut parser = Parser::new(&PostgreSqlDialect {})
                .with_recursion_limit(RECURSION_LIMIT)
                .with_tokens_with_locations(self.tokens);
            match read(&mut parser) {
                Ok(tree) if parser.peek_token_ref().token == Token::EOF => lower(&tree),
                Ok(_) => Err(disagreement()),
                Err(ParserError::RecursionLimitExceeded) => Err(too_deep()),
                Err(_) => Err(Unreadable("misplaced operator".into())),
            }
        })
    }
}

/// The span that a name or a subquery was shown with.
pub(super) fn span_of(span: tokenizer::Span) -> Span {
    Span::new(span.start.column as usize, span.end.column as usize)
}
