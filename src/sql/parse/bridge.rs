//! Runs sqlparser on tokens that we make. Its trees are as deep as a chain of operators is long, and are dropped by
//! recursion, so no tree may outlive the stack that is reserved for it here.

use sqlparser::{
    dialect::PostgreSqlDialect,
    keywords::Keyword,
    parser::{Parser, ParserError},
    tokenizer::{Token, TokenWithSpan, Word},
};

use super::reader::{Read, Unreadable, disagreement, too_deep};

/// sqlparser recurses for each prefix operator and each rise in precedence.
const RECURSION_LIMIT: usize = 4000;
/// Bytes of stack, with room to spare, for one level of sqlparser's recursion and for dropping one node.
const LEVEL_SIZE: usize = if cfg!(debug_assertions) { 96 << 10 } else { 24 << 10 };
const NODE_SIZE: usize = 512;

/// The tokens for sqlparser. None has any text, because its tree is matched with our operands by their order.
#[derive(Default)]
pub(super) struct SqlparserInput {
    tokens: Vec<TokenWithSpan>,
}

impl SqlparserInput {
    pub fn symbol(&mut self, token: Token) {
        self.tokens.push(TokenWithSpan::wrap(token));
    }

    pub fn keywords(&mut self, keywords: &[Keyword]) {
        for &keyword in keywords {
            self.symbol(Token::Word(Word { value: String::new(), quote_style: None, keyword }));
        }
    }

    /// Stands for any operand or relation.
    pub fn name(&mut self) {
        self.symbol(Token::Word(Word { value: String::new(), quote_style: Some('"'), keyword: Keyword::NoKeyword }));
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
