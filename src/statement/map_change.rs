//! Changes the shard map in the middle of a client's statement, before that statement's transaction commits.

use std::sync::Arc;

use super::context::{SessionCore, StatementCtx};
use crate::catalog::{Catalog, Map};
use crate::error::Result;
use crate::txn::{CatalogDraft, Transaction, begin_ddl, commit_on_shards, draft_map};
use crate::wire::Oid;

/// The change may wait for DDL which waits for the client's transaction, so it must time out.
const LONGEST_WAIT: &str = "10s";

/// The newest catalog. The name context's catalog may instead be that of an old snapshot.
pub fn latest_catalog(txn: &Transaction) -> Arc<Catalog> {
    txn.state.draft.as_ref().map_or_else(|| txn.cluster.catalog(), |draft| draft.catalog.clone())
}

/// Commits the map that `edit` makes, in a transaction of its own, unless the client's has changed the catalog too.
/// Other statements that are running, and whose plans rely on the object `outdated`, start again.
pub async fn change_map(
    ctx: &mut StatementCtx<'_>,
    outdated: Option<Oid>,
    edit: &(dyn Fn(&Catalog) -> Map + Sync),
) -> Result<()> {
    let outdate = |draft: &CatalogDraft, catalog| {
        let moved = draft.moved.iter().copied().chain(outdated).collect();
        Arc::new(CatalogDraft { catalog, moved, is_move: draft.is_move && outdated.is_none() })
    };
    if let Some(draft) = &mut ctx.txn.state.draft {
        let old = &draft.catalog;
        *draft = outdate(draft, Arc::new(Catalog::new(old.version, edit(old), old.snapshot.clone())?));
        return Ok(());
    }
    if outdated.is_some() {
        ctx.txn.activity.set_tables(&Arc::default(), ctx.txn.validity.catalog_version.unwrap_or(i64::MAX));
    }
    let mut own = SessionCore::internal(ctx.shared);
    own.txn.start_statement();
    own.txn.settings.set("lock_timeout", Some(LONGEST_WAIT), true);
    let changing = async {
        let base = begin_ddl(&mut own.txn).await?;
        let map = edit(&base);
        if map != base.map {
            draft_map(&mut own.txn, &base, map)?;
            own.txn.state.draft = own.txn.state.draft.take().map(|draft| outdate(&draft, draft.catalog.clone()));
            commit_on_shards(&mut own.txn).await?;
        }
        Ok(())
    };
    let outcome = Box::pin(changing).await;
    own.txn.fail().await;
    outcome
}
