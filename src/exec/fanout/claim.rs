//! Runs a [`Claim`]: locks rows in the query's order until it has enough, and then runs the statement on those.

use std::collections::HashSet;
use std::sync::Arc;

use crate::error::{Result, SqlError, SqlState};
use crate::exec::{Executor, Progress, Request, Statement, Subject};
use crate::plan::Claim;
use crate::sql::array_text;
use crate::wire::oid::INT8;
use crate::wire::{Arguments, Formats, Oid, Row};

/// Rows that one statement may try to lock.
const MOST_TRIED: usize = 100_000;
/// Listed beyond those that are needed, since other workers hold some.
const SPARE: usize = 16;

/// The texts that name a row. The last is enough to tell it from others.
type RowName = Vec<String>;

impl Executor {
    pub async fn claim(&mut self, subject: Subject<'_>, claim: &Claim, request: Request<'_>) -> Result<Progress> {
        let statement = self.resolve(subject).await?;
        let types = self.describe(&statement).await?.parameters.clone();
        self.txn.open_implicit();
        let run = async {
            let locked = self.lock_first(&statement, &types, claim, request.arguments).await?;
            let last = self.statement(&claim.final_sql(statement.tokens(), types.len()), &types).await?;
            self.describe(&last).await?;
            let arguments = &choosing(request.arguments, claim, &locked);
            Box::pin(self.query(Subject::Statement(&last), Request { arguments, ..request })).await
        };
        run.await.map_err(|error| error.without(b'P'))
    }

    async fn lock_first(
        &mut self,
        statement: &Arc<Statement>,
        types: &[Oid],
        claim: &Claim,
        arguments: &Arguments,
    ) -> Result<Vec<RowName>> {
        let tokens = statement.tokens();
        let window = self.ask(&claim.window_sql(tokens), types, arguments, &Formats::Text).await?;
        // The last statement reports a negative count.
        let count = |index| Some(window.first()?.text(index)?.parse::<usize>().unwrap_or(0));
        let mut needed = count(0).map_or(usize::MAX, |limit| limit.saturating_add(count(1).unwrap_or(0)));
        let list = self.statement(&claim.candidates_sql(tokens, types.len()), &[types, &[INT8]].concat()).await?;
        let width = self.describe(&list).await?.columns.as_ref().map_or(0, Vec::len);
        let lock = self.statement(&claim.lock_sql(tokens, types.len()), types).await?;

        let (mut tried, mut locked) = (HashSet::new(), Vec::new());
        'listing: while needed > 0 {
            let asked = needed.saturating_add(2 * tried.len() + SPARE).min(MOST_TRIED);
            let listed = self.collect(&list, &arguments.with_texts([asked.to_string()])).await?;
            let mut fresh = Vec::from_iter(listed.iter().map(|row| name_of(row, width, claim)));
            let mut listed_once = HashSet::new();
            fresh.retain(|name| !tried.contains(name) && listed_once.insert(name.clone()));
            let mut fresh = fresh.into_iter();
            while needed > 0 {
                // Rows that are waited for are locked in order, or two such statements would deadlock.
                let chosen: Vec<RowName> = fresh.by_ref().take(if claim.waits { 1 } else { needed }).collect();
                if chosen.is_empty() {
                    break;
                }
                tried.extend(chosen.iter().cloned());
                let rows = self.collect(&lock, &choosing(arguments, claim, &chosen)).await?;
                let won: HashSet<_> = rows.iter().map(|row| row.text(0)).collect();
                locked.extend(chosen.into_iter().filter(|name| won.contains(&name.last().map(String::as_str))));
                needed = needed.saturating_sub(rows.len());
                // The row that it waited for may now have another key.
                if claim.waits && rows.is_empty() && tried.len() < MOST_TRIED {
                    continue 'listing;
                }
            }
            if listed.len() < asked {
                break;
            } else if needed > 0 && asked == MOST_TRIED {
                let message = format!("FOR UPDATE with LIMIT can try {MOST_TRIED} rows across shards at the most");
                return Err(SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message).hint("Lock fewer at a time."));
            }
        }
        Ok(locked)
    }
}

/// The row may have sort keys after its `width` columns.
fn name_of(row: &Row, width: usize, claim: &Claim) -> RowName {
    (width - claim.width()..width).map(|index| row.text(index).unwrap_or_default().into()).collect()
}

fn choosing(arguments: &Arguments, claim: &Claim, rows: &[RowName]) -> Arguments {
    arguments.with_texts((0..claim.width()).map(|index| array_text(rows.iter().map(|name| &name[index]))))
}
