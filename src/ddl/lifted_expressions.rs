//! Installs the stubs of the policies, checks and defaults that need other shards, and removes those that no longer do.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::bind::{LiftedForm, Names, lifted_forms, needs_lifting};
use crate::catalog::Difference;
use crate::error::{Result, SqlError};
use crate::placement::ShardSet;
use crate::sql::array_text;
use crate::statement::StatementCtx;
use crate::txn::rows_of_each;

/// Returns whether the home shard has changed, so that the schema must be read again.
pub async fn lift_expressions(ctx: &mut StatementCtx<'_>, difference: &Difference<'_>) -> Result<bool> {
    let catalog = difference.new;
    let names = Names { catalog, ..ctx.names.resolver() };
    let (mut wanted, mut unsettled) = (Vec::new(), BTreeSet::new());
    for each in &catalog.snapshot.schema.expressions {
        let form = |form: LiftedForm| json!({ "stub": form.stub, "questions": json!(form.questions).to_string() });
        let forms =
            needs_lifting(catalog, each).then(|| Vec::from_iter(lifted_forms(names, each).into_iter().map(form)));
        let is_settled = match (&forms, &each.questions) {
            (None, None) => continue,
            (Some(forms), Some(installed)) => forms.iter().any(|form| form["questions"] == *installed),
            _ => false,
        };
        let has_changed = if each.relation == 0 { difference.has_code } else { difference.has(each.relation) };
        unsettled.extend((has_changed || !is_settled).then_some(each.relation));
        wanted.extend(forms.map(|forms| (each, forms)));
    }
    if unsettled.is_empty() {
        return Ok(false);
    }
    let wanted = wanted.into_iter().filter(|(each, _)| unsettled.contains(&each.relation));
    let wanted = wanted
        .map(|(each, forms)| json!({ "site": each.site, "holder": each.holder, "name": each.name, "forms": forms }));
    let (wanted, secret, mut home) = (Value::from_iter(wanted).to_string(), ctx.txn.cluster.secret.clone(), None);
    let holders = array_text(unsettled.iter().map(|&oid| catalog.table(oid).map_or(String::new(), |it| it.sql_name())));
    // One shard after the other, since this may lock tables.
    for shard in catalog.shards().iter() {
        ctx.txn.request(shard)?.run_with(
            &secret,
            "SELECT * FROM pgweave.lift_expressions($1, $2, $3)",
            &[&holders, &wanted],
        );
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
