//! Installs the stubs of the policies, checks and defaults that need other shards, and removes those that no longer do.

use serde_json::{Value, json};

use crate::bind::{LiftedForm, Names, lifted_forms, needs_lifting};
use crate::catalog::Catalog;
use crate::error::{Result, SqlError};
use crate::placement::ShardSet;
use crate::statement::StatementCtx;
use crate::txn::rows_of_each;

/// Returns whether the home shard has changed, so that the schema must be read again.
pub async fn lift_expressions(ctx: &mut StatementCtx<'_>, catalog: &Catalog) -> Result<bool> {
    let (names, expressions) = (Names { catalog, ..ctx.names.resolver() }, &catalog.snapshot.schema.expressions);
    let form = |form: LiftedForm| json!({ "stub": form.stub, "questions": json!(form.questions).to_string() });
    let wanted = expressions.iter().filter(|each| needs_lifting(catalog, each)).map(|each| {
        let forms = Vec::from_iter(lifted_forms(names, each).into_iter().map(form));
        json!({ "site": each.site, "holder": each.holder, "name": each.name, "forms": forms })
    });
    let wanted = Vec::from_iter(wanted);
    if wanted.is_empty() && expressions.iter().all(|each| each.questions.is_none()) {
        return Ok(false);
    }
    let (wanted, secret, mut home) = (Value::from(wanted).to_string(), ctx.txn.cluster.secret.clone(), None);
    // One shard after the other, since this may lock tables.
    for shard in catalog.shards().iter() {
        ctx.txn.request(shard)?.run_with(&secret, "SELECT * FROM pgweave.lift_expressions($1, $2)", &[&wanted]);
        let row = rows_of_each(ctx.txn, &ShardSet::one(shard)).await?.into_iter().flatten().next();
        let row = row.ok_or_else(|| SqlError::internal("a shard did not report its lifted expressions"))?;
        if home.get_or_insert_with(|| row.clone()).value(1) != row.value(1) {
            let name = ctx.txn.cluster.shard(shard).name();
            return Err(SqlError::refusal(
                format!("the policies, checks or defaults on shard \"{name}\" differ from the home shard's"),
                "Run pgweave check, and make pgweave's login a member of each table's owner on every shard.",
            ));
        }
    }
    Ok(home.is_some_and(|row| row.text(0) == Some("t")))
}
