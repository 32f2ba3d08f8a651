//! Drives the making of one distributed plan. The planner stops at each question for Postgres, and starts again with
//! the answer.

use std::ops::ControlFlow;
use std::sync::Arc;

use super::planner::{Answer, Answers, Probe, PushDown, Stop};
use super::root::{lending_view_to_split, plan_steps};
use crate::bind::{BoundStatement, Names, SourceId};
use crate::catalog::Table;
use crate::error::{Result, SqlError, SqlState};
use crate::plan::steps::{DistributedPlan, Root};
use crate::sql::{Token, Tokens, lex};
use crate::wire::Description;

const MOST_QUESTIONS: usize = 1000;

pub struct Planning<'a> {
    text: String,
    tokens: Arc<Vec<Token>>,
    description: Arc<Description>,
    stepwise: bool,
    home_prefix: Option<&'a str>,
    push_down: PushDown,
    answers: Answers,
    rounds: usize,
    /// The verb of a write that has become a CTE.
    verb: Option<&'static str>,
}

/// What [`Planning::advance`] needs before it is called again.
pub enum Need {
    /// To be given to [`Planning::answer`].
    Answer(Probe),
    /// The view's definition has replaced its name, so the caller must check that the role can read the view and its
    /// tables.
    ViewCheck(Arc<Table>),
}

impl<'a> Planning<'a> {
    /// `stepwise` allows reading tables in several steps. Without it, all reads go to each shard as one statement, so
    /// that one snapshot serves them. With `home_prefix`, the root runs on the home shard, after that text.
    pub fn new(
        text: &str,
        tokens: Arc<Vec<Token>>,
        description: Arc<Description>,
        stepwise: bool,
        home_prefix: Option<&'a str>,
    ) -> Self {
        Self {
            text: text.into(),
            tokens,
            description,
            stepwise,
            home_prefix,
            push_down: PushDown::All,
            answers: Answers::new(),
            rounds: 0,
            verb: None,
        }
    }

    /// Makes a plan in which no subplan [may fail early](crate::plan::Subplan::may_fail_early).
    pub fn defer_subqueries(&mut self) {
        self.push_down = PushDown::OutsideSubqueries;
    }

    /// A view that the planner would have to expand, although some owner's rights apply in it.
    pub fn view_to_lend(names: Names, tokens: Tokens, bound: &BoundStatement) -> Option<SourceId> {
        lending_view_to_split(names, tokens, bound)
    }

    pub fn text_len(&self) -> usize {
        self.text.len()
    }

    /// `None` if Postgres has rejected the probe's query.
    pub fn answer(&mut self, probe: Probe, answer: Option<Answer>) {
        self.answers.insert(probe, answer);
    }

    pub fn advance(&mut self, names: Names) -> Result<ControlFlow<DistributedPlan, Need>> {
        self.rounds += 1;
        if self.rounds > MOST_QUESTIONS {
            let message = "the statement has too many parts that each need a plan across shards";
            return Err(SqlError::new(SqlState::STATEMENT_TOO_COMPLEX, message).hint("Split the statement."));
        }
        let tokens = Tokens { text: &self.text, list: &self.tokens };
        let how = (self.stepwise, self.push_down);
        match plan_steps(names, tokens, &self.description, how, self.home_prefix, &self.answers) {
            Ok((subplans, root)) => Ok(ControlFlow::Break(DistributedPlan {
                subplans,
                root: Root { verb: self.verb.unwrap_or(root.verb), ..root },
                description: self.description.clone(),
                stepwise: self.stepwise,
                text: std::mem::take(&mut self.text),
                tokens: self.tokens.clone(),
                was_quick: false.into(),
            })),
            Err(Stop::Ask(probe)) => Ok(ControlFlow::Continue(Need::Answer(probe))),
            Err(Stop::Rewrite(text, view)) => {
                self.text = text;
                lex(&self.text, Arc::make_mut(&mut self.tokens));
                Ok(ControlFlow::Continue(Need::ViewCheck(view)))
            }
            Err(Stop::Split(text, verb)) => {
                self.verb = Some(verb);
                self.restart(names, text)
            }
            Err(Stop::Restart(text)) => self.restart(names, text),
            Err(Stop::Decline(reason)) => {
                let hint = "Limit each distributed table to one key, or split the statement.";
                Err(SqlError::refusal(format!("cannot run this statement across shards: {reason}"), hint))
            }
            Err(Stop::Fail(error)) => Err(error),
        }
    }

    fn restart(&mut self, names: Names, text: String) -> Result<ControlFlow<DistributedPlan, Need>> {
        self.text = text;
        lex(&self.text, Arc::make_mut(&mut self.tokens));
        self.advance(names)
    }
}
