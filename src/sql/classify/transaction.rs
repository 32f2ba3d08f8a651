//! The commands that begin and end transactions and savepoints.

use crate::sql::{
    Kind,
    command::{Command, Isolation, Modes, TransactionCommand},
    cursor::TokenCursor,
};

const LEVELS: [(&[&str], Isolation); 4] = [
    (&["read", "uncommitted"], Isolation::ReadUncommitted),
    (&["read", "committed"], Isolation::ReadCommitted),
    (&["repeatable", "read"], Isolation::RepeatableRead),
    (&["serializable"], Isolation::Serializable),
];

pub(super) fn command(verb: &str, input: &mut TokenCursor) -> Option<Command> {
    if matches!(verb, "commit" | "rollback") && input.eat("prepared") {
        let words = if verb == "commit" { "COMMIT PREPARED" } else { "ROLLBACK PREPARED" };
        return input.eat_kind(Kind::String).then_some(Command::Unsupported(words));
    }
    Some(Command::Transaction(match verb {
        "savepoint" => TransactionCommand::Savepoint(input.identifier()?),
        "release" => TransactionCommand::Release(savepoint(input)?),
        "start" => {
            input.eat("transaction").then_some(())?;
            TransactionCommand::Begin { tag: "START TRANSACTION", modes: modes(input)? }
        }
        _ => {
            input.eat_any(&["work", "transaction"]);
            match verb {
                "begin" => TransactionCommand::Begin { tag: "BEGIN", modes: modes(input)? },
                "commit" | "end" => TransactionCommand::Commit { chain: chain(input) },
                "rollback" if input.eat("to") => TransactionCommand::RollbackTo(savepoint(input)?),
                _ => TransactionCommand::Rollback { chain: chain(input) },
            }
        }
    }))
}

fn chain(input: &mut TokenCursor) -> bool {
    !input.eat_all(&["and", "no", "chain"]) && input.eat_all(&["and", "chain"])
}

fn savepoint(input: &mut TokenCursor) -> Option<String> {
    input.advance_if(input.is("savepoint") && input.tokens.is_label(input.at + 1), 1);
    input.identifier()
}

/// Consumes the rest of the input. If two modes conflict, the later one wins.
pub(super) fn modes(input: &mut TokenCursor) -> Option<Modes> {
    let mut modes = Modes::default();
    while !input.is_done() {
        if modes != Modes::default() {
            input.eat_kind(Kind::Comma);
        }
        if input.eat_all(&["isolation", "level"]) {
            modes.isolation = Some(LEVELS.iter().find(|(words, _)| input.eat_all(words))?.1);
        } else if input.eat("read") {
            modes.read_only = Some(input.is("only"));
            input.eat_any(&["only", "write"]).then_some(())?;
        } else {
            modes.deferrable = Some(!input.eat("not"));
            input.eat("deferrable").then_some(())?;
        }
    }
    Some(modes)
}

/// The level that a value of `transaction_isolation` names.
pub(super) fn isolation(value: &str) -> Option<Isolation> {
    LEVELS.iter().find(|(words, _)| words.join(" ").eq_ignore_ascii_case(value)).map(|(_, level)| *level)
}
