//! Changes the placement of tables that have rows, by moves and not under a lock. See `catalog/staging.rs`.

use std::sync::Arc;

use super::calls::Company;
use crate::catalog::{Catalog, Changes, Request, Table};
use crate::error::{Result, SqlError, SqlState};
use crate::exec::Executor;
use crate::placement::ShardId;
use crate::sql::{array_text, quote_literal};

/// A table that changes its key passes through the home shard. A larger one moves directly, under a lock.
const MOST_STAGED: u64 = 10 << 30;

fn busy() -> SqlError {
    SqlError::new(SqlState::OBJECT_IN_USE, "another move is under way")
}

fn purpose(verb: &str, tables: &[&Arc<Table>]) -> String {
    let mut names = tables.iter().filter(|table| table.parent.is_none()).map(|table| table.name.as_str());
    format!("{verb} {}{}", names.next().unwrap_or("ranges"), if names.next().is_some() { " and others" } else { "" })
}

impl Executor {
    /// Comes after [`Self::begin_ddl`], which gave `base`.
    pub async fn place_tables(
        &mut self,
        mut base: Arc<Catalog>,
        requests: Vec<Request>,
        company: Company,
    ) -> Result<()> {
        if company != Company::None {
            return self.finish_ddl(&base, Changes { requests, ..Changes::default() }).await;
        }
        let changes = || Changes { requests: requests.clone(), is_online: true, ..Changes::default() };
        let mut may_gather =
            requests.iter().any(|request| matches!(request, Request::Alter { .. } | Request::Local { .. }));
        loop {
            let step = match if may_gather { self.gather(&base, changes()).await } else { Ok(None) } {
                Ok(None) => self.finish_ddl(&base, changes()).await.map(|()| None),
                other => other,
            };
            match step {
                Ok(None) => break,
                Ok(Some(job)) => {
                    self.await_job(job).await?;
                    may_gather = false;
                }
                Err(error) if error == busy() => {
                    self.txn.rollback().await;
                    self.await_other_jobs().await?;
                }
                Err(error) => return Err(error),
            }
            base = self.begin_ddl().await?;
        }
        let job = self.txn.state.draft.as_ref().and_then(|draft| Some(draft.catalog.map.job.as_ref()?.id));
        let Some(job) = job.filter(|_| base.map.job.is_none()) else { return Ok(()) };
        self.commit_step().await?;
        self.service.job_posted.notify_one();
        self.await_job(job).await
    }

    /// Starts the job that takes the tables which the changes will place anew to the home shard, if they need one.
    async fn gather(&mut self, base: &Catalog, mut changes: Changes) -> Result<Option<i64>> {
        let (new, _) = self.reconcile(base, base.snapshot.clone(), &mut changes).await?;
        let tables = Vec::from_iter(new.placed_anew(base));
        let size = self.heap_sizes(base, &tables).await?;
        if size > MOST_STAGED && tables.iter().any(|table| table.distribution().is_some()) {
            self.out
                .report("the table is too large to pass through the home shard, so it is locked while its rows move")
                .await;
            return Ok(None);
        }
        let Some(map) = base.while_gathering(&new).filter(|_| size > 0) else { return Ok(None) };
        if base.map.job.is_some() {
            return Err(busy());
        }
        let connection = self.txn.request(ShardId::HOME)?;
        tables.iter().for_each(|table| connection.run_text("SELECT pgweave.assert_owner($1)", &[&table.sql_name()]));
        connection.finish().await?;
        self.start_job(base, map, purpose("gather", &tables)).await
    }

    /// The catalog to commit in the place of `new`, with a job that leads to it, if rows can move that way.
    pub async fn stage(&mut self, base: &Catalog, new: Catalog) -> Result<Catalog> {
        let moving = |catalog: &Catalog| catalog.map.groups.iter().map(|group| group.moving().count()).sum::<usize>();
        let tables = Vec::from_iter(new.placed_anew(base).filter(|table| table.distribution().is_some()));
        let (mut map, purpose) = match new.before_spreading(base) {
            _ if moving(&new) > moving(base) && tables.is_empty() => {
                let resumes =
                    new.map.groups.iter().any(|group| group.joins.is_some() && group.moving().next().is_some());
                (new.map.clone(), if resumes { "go on distributing".into() } else { purpose("split", &[]) })
            }
            Some(map) if self.heap_sizes(base, &tables).await? > 0 => (map, purpose("distribute", &tables)),
            _ => return Ok(new),
        };
        if map.job.replace(self.new_job(base, purpose)).is_some() {
            return Err(busy());
        }
        Catalog::new(new.version, map, new.snapshot.clone())
    }

    async fn heap_sizes(&mut self, catalog: &Catalog, tables: &[&Arc<Table>]) -> Result<u64> {
        let names = quote_literal(&array_text(tables.iter().map(|table| table.sql_name())));
        let sql = format!(
            "SELECT pg_catalog.sum(pg_catalog.pg_relation_size(each)) FROM pg_catalog.unnest({names}::pg_catalog.regclass[]) each"
        );
        let replies = self.txn.run_on(&catalog.shards(), &sql).await?;
        Ok(replies.iter().flatten().flat_map(|reply| &reply.rows).map(|row| super::hands::number(row, 0)).sum())
    }
}
