//! Installs the stubs of the policies, checks and defaults that need other shards, and removes those that no longer do.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::bind::{LiftedForm, Names, lifted_forms, needs_lifting};
use crate::catalog::{Catalog, Difference, ExpressionSite, StoredExpression};
use crate::error::{Result, SqlError};
use crate::placement::ShardSet;
use crate::sql::array_text;
use crate::statement::StatementCtx;
use crate::txn::rows_of_each;
use crate::wire::Oid;

/// Returns whether the home shard has changed, so that the schema must be read again.
pub async fn lift_expressions(ctx: &mut StatementCtx<'_>, difference: &Difference<'_>) -> Result<bool> {
    let catalog = difference.new;
    let names = Names { catalog, ..ctx.names.resolver() };
    let forms_of = |each| {
        let form = |form: LiftedForm| json!({ "stub": form.stub, "questions": json!(form.questions).to_string() });
        Vec::from_iter(lifted_forms(names, each).into_iter().map(form))
    };
    let (mut wanted, mut restored, mut unsettled) = (Vec::new(), Vec::new(), BTreeSet::new());
    for each in &catalog.snapshot.schema.expressions {
        let forms = needs_lifting(catalog, each).then(|| forms_of(each));
        let is_settled = match (&forms, &each.questions) {
            (None, None) => continue,
            (Some(forms), Some(installed)) => forms.iter().any(|form| form["questions"] == *installed),
            _ => false,
        };
        let has_changed = if each.relation == 0 { difference.has_code } else { difference.has(each.relation) };
        unsettled.extend((has_changed || !is_settled).then_some(each.relation));
        match forms {
            Some(forms) => wanted.push((each, forms)),
            None if matches!(each.site, ExpressionSite::Check | ExpressionSite::Domain) => {
                restored.push((each, forms_of(each)));
            }
            None => {}
        }
    }
    if unsettled.is_empty() {
        return Ok(false);
    }
    // Postgres tests the stored rows against a restored check. If that fails, say because a function has been renamed, the
    // check stays lifted.
    if !restored.is_empty() {
        ctx.txn.savepoint(String::new())?;
        match install(ctx, catalog, &unsettled, &wanted).await {
            Err(error) if ["22", "23", "42", "P0"].iter().any(|class| error.is_in(class)) => {
                ctx.txn.undo_internal_savepoint().await?;
            }
            outcome => return outcome.inspect(|_| ctx.txn.release_internal_savepoint()),
        }
        wanted.append(&mut restored);
    }
    install(ctx, catalog, &unsettled, &wanted).await
}

/// Among the expressions of the `unsettled` relations, lifts those that are `wanted`, and restores the others.
async fn install(
    ctx: &mut StatementCtx<'_>,
    catalog: &Catalog,
    unsettled: &BTreeSet<Oid>,
    wanted: &[(&StoredExpression, Vec<Value>)],
) -> Result<bool> {
    let wanted = wanted.iter().filter(|(each, _)| unsettled.contains(&each.relation));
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
