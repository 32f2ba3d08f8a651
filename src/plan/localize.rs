//! Rewrites a query until one shard can finish it, by putting gathered rows in the place of its tables.
//!
//! Gathering every table is always right. Each strategy that moves less is tried first, and may decline.

use super::builder::{Planned, Planner, Stop, decline};
use super::gather::Gathered;
use super::steps::{Root, Target, Work};
use crate::bind::{BlockId, Reference, Source, SourceId, SourceKind};
use crate::catalog::{Placement, RelationKind};
use crate::error::SqlError;
use crate::sql::calls::may_branch_before;
use crate::sql::quote_name;
use crate::sql::tree::{Body, ConstantValue, Expr, Item, Query, Span};

impl Planner<'_> {
    pub fn statement(&mut self, query: &Query, prefix: Option<&str>) -> Planned<Root> {
        let analysis = self.analysis;
        if analysis.sources.iter().any(|source| source.is_distributed() && source.system_columns.contains("ctid")) {
            return decline("ctid does not name one row across shards");
        }
        self.check_oids()?;
        if analysis.blocks.iter().any(|block| block.writes) {
            self.materialize_ctes(query)?;
        }
        if analysis.blocks[0].writes {
            return self.write(0).map(|write| write.into_last(self));
        }
        self.scan_each_bucket(query)?;
        if prefix.is_none()
            && let Some(last) = self.attempt(|this| this.stream(0))?
        {
            return Ok(last);
        }
        self.localize(0)?;
        let sql = self.render(self.tokens.all());
        self.check_types(&sql)?;
        let (target, work) = self.finisher(0);
        Ok(match prefix {
            Some(prefix) => self.last(&format!("{prefix} {sql}"), Target::Home, work, "SELECT"),
            None => self.last(&sql, target, work, "SELECT"),
        })
    }

    /// Each shard has its own OID for a table, so one means the same everywhere only as a name.
    fn check_oids(&self) -> Planned<()> {
        let analysis = self.analysis;
        let is_placed = |source: &Source| source.table().is_some_and(|table| table.placement != Placement::Local);
        let is_bare_oid = |reference: &Reference| {
            reference.source.is_some_and(|source| is_placed(&analysis.sources[source]))
                && reference.system_column == Some("tableoid")
                && !reference.is_cast_to_regclass
        };
        let holds_oids = |source: &Source| {
            let mut columns = source.table().into_iter().flat_map(|table| &table.columns).zip(&source.vars);
            is_placed(source)
                && columns
                    .any(|(column, &var)| analysis.vars[var].used && self.names.catalog.is_oid_alias(column.base_type))
        };
        let reads_catalog = analysis.sources.iter().any(|source| matches!(source.kind, SourceKind::Unknown(_)));
        if analysis.references.iter().any(is_bare_oid) || reads_catalog && analysis.sources.iter().any(holds_oids) {
            return decline("it uses OIDs, which differ between shards");
        }
        Ok(())
    }

    /// The relations in the block that are still read where they lie.
    pub fn live(&self, block: BlockId) -> impl Iterator<Item = SourceId> {
        self.analysis.sources_within(block).filter(|source| !self.draft.replaced.contains(source))
    }

    pub fn live_blocks(&self, block: BlockId) -> impl Iterator<Item = BlockId> {
        (block..self.analysis.blocks[block].end).filter(|block| !self.draft.absorbed.contains(block))
    }

    pub fn absorb(&mut self, block: BlockId) {
        self.draft.replaced.extend(self.analysis.sources_within(block));
        self.draft.absorbed.extend(block..self.analysis.blocks[block].end);
    }

    pub fn needs_home(&self, source: SourceId) -> bool {
        match &self.analysis.sources[source].kind {
            SourceKind::Unknown(_) => true,
            SourceKind::Table(table) => {
                let effects = self.names.catalog.effects_of_use(table, false);
                table.placement == Placement::Local
                    || effects.home
                    || self.names.reads_local(&effects)
                    || self.analysis.sources[source].needs_first_copy()
            }
            _ => false,
        }
    }

    /// Where a block with no distributed table left can run.
    pub fn finisher(&self, block: BlockId) -> (Target, Work) {
        let home = self.live(block).any(|source| self.needs_home(source))
            || self.live_blocks(block).any(|block| self.analysis.blocks[block].home);
        let reads = self.live(block).any(|source| self.analysis.sources[source].table().is_some());
        (if home { Target::Home } else { Target::Any }, if reads { Work::Read } else { Work::Compute })
    }

    /// It mentions no column or CTE from outside, so it can run by itself.
    pub fn stands_alone(&self, block: BlockId) -> bool {
        let outer_cte = |source: SourceId| match self.analysis.sources[source].kind {
            SourceKind::Cte(body) => body == block || !self.analysis.is_within(body, block),
            _ => false,
        };
        let found = &self.analysis.blocks[block];
        found.outermost >= block && !found.recursive && !self.live(block).any(outer_cte)
    }

    /// Where the block can run as it is, so that the shards' rows add up to its answer.
    pub fn target_for_whole(&self, block: BlockId) -> Option<Target> {
        let (analysis, spread) = (self.analysis, |source: &SourceId| self.analysis.sources[*source].is_distributed());
        if !self.live(block).any(|source| spread(&source)) {
            return Some(self.finisher(block).0);
        }
        let fits = |&anchor: &SourceId| {
            !analysis.blocks[block].limited
                && !analysis.blocks[block].ordered
                && analysis.keeps_partitions(block, anchor)
                && self.strays(anchor, block, &|_| true).is_some_and(|strays| strays.is_empty())
        };
        self.live(block).filter(spread).find(fits).and_then(|anchor| analysis.key_filter(anchor)).map(Target::Pruned)
    }

    /// Plans again with the view's query in its place. That is exact only if the caller sees what the owner sees.
    pub fn expand_view(&self, source: SourceId) -> Stop {
        let found = &self.analysis.sources[source];
        let (SourceKind::View(view, inner), Some(mention)) = (&found.kind, found.mention) else {
            return Stop::Decline("part of a view needs a plan of its own".into());
        };
        let secured = self
            .analysis
            .sources_within(*inner)
            .filter_map(|source| self.analysis.sources[source].table())
            .any(|table| table.row_security);
        if view.owner != self.names.role && !view.security_invoker && (secured || view.security_barrier) {
            let reason = format!("view \"{}\" combines rows across shards under its owner's row security", view.name);
            return Stop::Fail(SqlError::refusal(
                reason,
                "Query it as its owner, limit it to one key, or set security_invoker on it.",
            ));
        }
        let names: Vec<String> = found.vars.iter().map(|&var| quote_name(&self.analysis.vars[var].name)).collect();
        let definition = view.definition.as_deref().unwrap_or_default();
        // A whole row has the view's own type, whatever its columns are called here.
        let rows = match found.whole_row {
            true => {
                format!("pg_catalog.unnest(ARRAY(SELECT ROW(query.*)::{} FROM ({definition}) query))", view.sql_name())
            }
            false => format!("({definition})"),
        };
        let relation = format!("{rows} {} ({})", quote_name(&found.name), names.join(", "));
        let (before, after) = (Span::new(0, mention.span.start), Span::new(mention.span.end, self.tokens.list.len()));
        let select = if mention.whole_query { "SELECT * FROM" } else { "" };
        Stop::Rewrite(
            format!("{} {select} {relation} {}", self.tokens.source(before), self.tokens.source(after)),
            view.clone(),
        )
    }

    /// Leaves no table in the block but system tables and the statement's target.
    pub fn localize(&mut self, block: BlockId) -> Planned<()> {
        let mut loose = Vec::new();
        stacker::maybe_grow(256 << 10, 2 << 20, || self.push_down(block, &mut loose))?;
        self.fetch_all(loose)
    }

    /// Replaces the largest parts of the block that shards can work on, and lists the tables that are left.
    fn push_down(&mut self, block: BlockId, loose: &mut Vec<SourceId>) -> Planned<()> {
        let analysis = self.analysis;
        let is_table =
            |source: &SourceId| analysis.sources[*source].table().is_some() && !analysis.sources[*source].target;
        if !self.live(block).any(|source| is_table(&source)) {
            return Ok(());
        }
        // Postgres never runs a CTE that nothing reads.
        let ctes =
            self.query(block)?.with.iter().flat_map(|with| &with.ctes).filter_map(|cte| self.block_of(&cte.query));
        let unread: Vec<BlockId> =
            ctes.filter(|&cte| analysis.blocks[cte].feeds.is_empty() && !analysis.blocks[cte].recursive).collect();
        unread.into_iter().for_each(|cte| self.absorb(cte));
        // A subquery that outer columns limit is better fetched by their values.
        let splittable =
            self.stands_alone(block) && !analysis.blocks[block].writes && !self.is_limited_from_outside(block);
        if splittable && !self.has_untyped_output(block) && self.attempt(|this| this.split(block))?.is_some() {
            return Ok(());
        }
        for source in analysis.blocks[block].sources.iter().filter(|source| !self.draft.replaced.contains(source)) {
            let is_view =
                matches!(&analysis.sources[*source].kind, SourceKind::View(view, _) if view.kind == RelationKind::View);
            loose.extend((is_table(source) || is_view && !analysis.sources[*source].target).then_some(*source));
        }
        let children =
            (block + 1..analysis.blocks[block].end).filter(|&child| analysis.blocks[child].parent == Some(block));
        for child in children.filter(|&child| analysis.blocks[child].view.is_none()) {
            stacker::maybe_grow(256 << 10, 2 << 20, || self.push_down(child, loose))?;
        }
        Ok(())
    }

    pub fn block_of(&self, query: &Query) -> Option<BlockId> {
        self.analysis.blocks.iter().position(|block| block.span == query.span && block.view.is_none())
    }

    /// In a set operation, a bare literal takes its type from the other branches.
    fn has_untyped_output(&self, block: BlockId) -> bool {
        let parent = self.analysis.blocks[block].parent.and_then(|parent| self.queries[parent]);
        let is_bare = |item: &Item| {
            item.expr().and_then(Expr::as_constant).is_some_and(|constant| {
                constant.casts.is_empty()
                    && matches!(constant.value, ConstantValue::Null | ConstantValue::String { .. })
            })
        };
        parent.is_some_and(|parent| matches!(parent.body, Body::SetOperation(_) | Body::Insert(_)))
            && self.select(block).is_ok_and(|(_, select)| select.items.iter().any(is_bare))
    }

    /// Constants or columns outside a subquery in `FROM` limit one of its tables, and nothing in it reduces rows.
    fn is_limited_from_outside(&self, block: BlockId) -> bool {
        let (analysis, found) = (self.analysis, &self.analysis.blocks[block]);
        let outside = |var: usize| {
            let source = &analysis.sources[analysis.vars[var].source];
            !analysis.is_within(source.block, block) && source.table().is_some() && !source.filters.is_empty()
        };
        let own_filters = found.sources.iter().any(|&source| !analysis.sources[source].filters.is_empty());
        let mut outputs = found.outputs.iter().filter_map(|output| output.var);
        self.stepwise
            && !found.aggregates
            && !own_filters
            && !found.feeds.is_empty()
            && outputs.any(|var| analysis.limiters(var).into_iter().any(outside))
    }

    /// The smallest first, so that its values can limit the next.
    pub fn fetch_all(&mut self, mut sources: Vec<SourceId>) -> Planned<()> {
        while !sources.is_empty() {
            let sizes = sources.iter().map(|&source| Ok(self.expected(source)?.0)).collect::<Planned<Vec<f64>>>()?;
            let smallest = (0..sizes.len()).min_by(|&a, &b| sizes[a].total_cmp(&sizes[b])).unwrap_or(0);
            self.fetch(sources.remove(smallest))?;
        }
        Ok(())
    }

    /// Gathers the parts of an aggregate in a branch that may never be taken, and leaves the rest to whoever takes it.
    /// Its error is then raised only where Postgres would raise it.
    pub fn defer(&mut self, block: BlockId) -> Planned<()> {
        let (blocks, tokens) = (&self.analysis.blocks, self.tokens);
        let (found, start) = (&blocks[block], blocks[block].span.start);
        let is_conditional =
            found.parent.is_some_and(|parent| may_branch_before(tokens, Span::new(blocks[parent].span.start, start)));
        let is_steady = blocks[block..found.end].iter().all(|inner| !inner.volatile && !inner.limited);
        if is_conditional && is_steady && found.aggregates && found.grouped.is_empty() && found.feeds.is_empty() {
            self.localize(block)?;
            if matches!(self.finisher(block), (Target::Any, Work::Compute)) {
                self.absorb(block);
                return Ok(());
            }
        }
        decline("it must be computed once")
    }

    /// Computes a block once, so that every shard that uses it sees the same rows.
    pub fn materialize(&mut self, block: BlockId) -> Planned<(Gathered, Vec<String>)> {
        let span = self.query(block)?.span;
        let names =
            self.describe(&self.render(span))?.columns.iter().map(|column| column.name.clone()).collect::<Vec<_>>();
        let gathered = match self.target_for_whole(block).filter(|target| matches!(target, Target::Pruned(_))) {
            Some(target) => self.gather(&self.render(span), target, Work::Read)?,
            None => {
                if self.live(block).any(|source| self.analysis.sources[source].is_distributed()) {
                    self.localize(block)?;
                }
                let (target, work) = self.finisher(block);
                self.gather(&self.render(span), target, work)?
            }
        };
        self.absorb(block);
        self.edit(span, self.select_from(&gathered, &names));
        Ok((gathered, names))
    }
}
