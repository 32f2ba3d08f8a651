//! `LISTEN` and `UNLISTEN`, which take effect when their transaction commits.

use std::sync::Arc;

use crate::cluster::Subscription;
use crate::error::{Result, SqlError, SqlState};
use crate::exec::{Executor, Statement};

const MOST_CHANNELS: usize = 10_000;

impl Executor {
    pub async fn listen(&mut self, statement: &Statement) -> Result<&'static str> {
        self.describe(statement).await?;
        let tokens = statement.tokens();
        let mut channels = self.txn.state.channels.take().unwrap_or_else(|| self.txn.channels.clone());
        let (listens, set) = (tokens.is(0, "listen"), Arc::make_mut(&mut channels));
        match tokens.name(1) {
            Some(_) if listens && set.len() >= MOST_CHANNELS => {
                let message = format!("a session can listen on {MOST_CHANNELS} channels at the most");
                return Err(
                    SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message).hint("Put the subject in the payload.")
                );
            }
            Some(name) if listens => _ = set.insert(name),
            Some(name) => _ = set.remove(&name),
            None => set.clear(),
        }
        self.txn.state.channels = Some(channels);
        Ok(if listens { "LISTEN" } else { "UNLISTEN" })
    }

    /// Comes before the commit, which may itself notify the new channels.
    pub async fn subscribe(&mut self) {
        let Some(channels) = self.txn.state.channels.as_ref().filter(|channels| !channels.is_empty()) else { return };
        let new = || Box::new(Subscription::new(self.txn.cluster.clone(), self.txn.activity.clone()));
        let subscription = self.subscription.get_or_insert_with(new);
        subscription.tune(&(&**channels | &*self.txn.channels));
        subscription.catch_up().await;
    }

    /// Between transactions. With `fresh`, all that has been committed so far is among them.
    pub async fn pass_notifications(&mut self, fresh: bool) {
        self.subscription.take_if(|_| self.txn.channels.is_empty());
        let Some(subscription) = &mut self.subscription else { return };
        if *subscription.channels() != *self.txn.channels {
            subscription.tune(&self.txn.channels);
        }
        if fresh {
            subscription.catch_up().await;
        }
        subscription.take().iter().for_each(|frame| self.out.relay(frame));
    }
}
