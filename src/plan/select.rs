//! Splits a `SELECT` into what each shard does with its own rows and what is done once.
//!
//! One distributed table is the anchor: each shard joins its own part of it. Whatever is not then on the same shard
//! is gathered first, and sent to the shards.

use super::builder::{Planned, Planner, decline};
use super::gather::{Gathered, numbered};
use super::steps::{Count, Repartition, Root, Target, Window, Work};
use crate::bind::{BlockId, SourceId, SourceKind};
use crate::error::SqlError;
use crate::placement::KeyType;
use crate::sql::calls::called_names;
use crate::sql::quote_name;
use crate::sql::tree::{Body, ConstantValue, Expr, Name, OrderItem, Query, Select, Span};
use crate::value::{SortRule, SortType};

/// What must be gathered before the shards can join their parts of the anchor.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stray {
    Block(BlockId),
    Source(SourceId),
}

/// A query that each shard can run whole, with its sort keys as columns.
struct ShardQuery {
    sql: String,
    names: Vec<String>,
    /// The client's columns, and then any that only sort.
    width: usize,
    /// The position of each sort key, from 1.
    keys: Vec<usize>,
}

impl<'a> Planner<'a> {
    /// `None` if the anchor cannot be used. `pushed` tells which spans of `root`'s text go to the shards.
    pub fn strays(&self, anchor: SourceId, root: BlockId, pushed: &dyn Fn(Span) -> bool) -> Option<Vec<Stray>> {
        let analysis = self.analysis;
        let path = analysis.path_to(anchor, root)?;
        // The block's ancestors below the root, outermost first.
        let chain = |block: BlockId| {
            let up = std::iter::successors(Some(block), |&block| analysis.blocks[block].parent)
                .take_while(|&block| block != root);
            up.collect::<Vec<_>>().into_iter().rev()
        };
        let goes = |block: BlockId| {
            chain(block)
                .next()
                .is_none_or(|top| analysis.blocks[top].view.is_some() || pushed(analysis.blocks[top].span))
        };
        let anchored = |block| self.live(block).any(|source| analysis.follows(source, anchor));
        let enclosing = |block| {
            chain(block)
                .find(|&block| analysis.blocks[block].view.is_none() && self.stands_alone(block) && !anchored(block))
        };
        let mut strays = Vec::new();
        for source in self.live(root).filter(|&source| goes(analysis.sources[source].block)) {
            let found = &analysis.sources[source];
            let stray = match found.kind {
                SourceKind::Function { stable } => !stable,
                _ if found.is_distributed() => !analysis.follows(source, anchor),
                _ => self.needs_home(source),
            };
            if stray {
                let unit = analysis.blocks[found.block]
                    .view
                    .filter(|&view| analysis.is_within(analysis.sources[view].block, root))
                    .unwrap_or(source);
                let fetchable = match analysis.sources[unit].kind {
                    SourceKind::View(_, inner) => !anchored(inner),
                    SourceKind::Table(_) => analysis.sources[unit].mention.is_some(),
                    _ => false,
                };
                strays.push(enclosing(found.block).map(Stray::Block).or(fetchable.then_some(Stray::Source(unit)))?);
            }
        }
        for block in self.live_blocks(root).filter(|&block| goes(block)) {
            let found = &analysis.blocks[block];
            // Each shard would compute it for itself, and they could disagree.
            let unsteady = (found.volatile || found.limited && !anchored(block) && found.outermost >= block)
                && !path.contains(&block);
            match enclosing(block) {
                Some(whole) if found.home || unsteady => strays.push(Stray::Block(whole)),
                None if found.home && (block != root || self.calls_home(root, pushed)) => return None,
                None if unsteady && found.outermost >= block => return None,
                _ => {}
            }
        }
        strays.sort();
        strays.dedup();
        let within_block = |stray: &Stray| matches!(*stray, Stray::Source(source) if strays.contains(&Stray::Block(analysis.sources[source].block)));
        Some(strays.iter().copied().filter(|stray| !within_block(stray)).collect())
    }

    /// A function that only the home shard can run is called in the block's pushed part.
    fn calls_home(&self, block: BlockId, pushed: &dyn Fn(Span) -> bool) -> bool {
        let span = self.analysis.blocks[block].span;
        let is_pushed = |at: usize| pushed(Span::new(at, at + 1));
        let needs_home =
            |name| self.names.needs_home(&self.names.catalog.effects_of_call(&Name { schema: None, name }));
        self.queries[block].is_none()
            || self.calls.implicit_home.range(span.start..span.end).any(|&at| is_pushed(at))
            || called_names(self.tokens.slice(span)).any(|(at, name)| is_pushed(span.start + at) && needs_home(name))
    }

    /// Gathers the strays. A table whose rows each join on one shard only is dealt, and the rest go to every shard.
    pub fn bring(&mut self, anchor: SourceId, strays: &[Stray]) -> Planned<()> {
        let (analysis, mut sources) = (self.analysis, Vec::new());
        for stray in strays {
            match *stray {
                Stray::Block(block) => {
                    if self.attempt(|this| this.defer(block))?.is_none() {
                        self.materialize(block)?;
                    }
                }
                Stray::Source(source) => sources.push(source),
            }
        }
        self.fetch_all(sources.clone())?;
        let Some(key_filter) = analysis.key_filter(anchor).filter(|key_filter| key_filter.distribution.is_computable())
        else {
            return Ok(());
        };
        for gathered in sources.iter().filter_map(|source| self.draft.fetched.get(source)).cloned().collect::<Vec<_>>()
        {
            let column = |key| gathered.vars.iter().position(|&var| analysis.limiters(var).contains(&key));
            let used_later = self.draft.subplans[gathered.stage + 1..].iter().any(|stage| {
                self.fragment(stage.narrowed.as_ref().unwrap_or(&stage.sql), Target::Any, Work::Read)
                    .inputs
                    .iter()
                    .any(|input| input.0 == gathered.stage)
            });
            if let Some(key) =
                analysis.key_vars(anchor).into_iter().map(column).collect::<Option<_>>().filter(|_| !used_later)
            {
                self.deal(&gathered, Repartition::new(&key_filter.distribution, key), false);
            }
        }
        // Dealt rows cannot serve as anybody's filter.
        self.draft.fetched.retain(|_, gathered| self.draft.subplans[gathered.stage].repartition.is_none());
        Ok(())
    }

    /// Picks the anchor that leaves least to move, and gathers the rest.
    fn anchor(
        &mut self,
        block: BlockId,
        pushed: &dyn Fn(Span) -> bool,
        fits: &dyn Fn(SourceId) -> bool,
    ) -> Planned<SourceId> {
        let analysis = self.analysis;
        let spread: Vec<SourceId> =
            self.live(block).filter(|&source| analysis.sources[source].is_distributed()).collect();
        let options = spread.iter().copied().filter(|&anchor| fits(anchor));
        let options: Vec<_> =
            options.take(64).filter_map(|anchor| Some((anchor, self.strays(anchor, block, pushed)?))).collect();
        let narrowest =
            |(anchor, _): &&(SourceId, _)| analysis.key_filter(*anchor).is_none_or(|key_filter| !key_filter.has_keys());
        if let Some((anchor, _)) = options.iter().filter(|(_, strays)| strays.is_empty()).min_by_key(narrowest) {
            return Ok(*anchor);
        }
        if analysis.blocks[block].locks {
            // The locked rows must stay. Like a write's target, they are read after what comes to them.
            let is_outside = |stray: &Stray| !matches!(stray, Stray::Source(source) if analysis.blocks[block].sources.contains(source));
            if let Some((anchor, strays)) = options.iter().find(|(_, strays)| strays.iter().all(is_outside)) {
                return self.bring(*anchor, strays).map(|()| *anchor);
            }
        }
        if !self.stepwise || options.is_empty() {
            return decline("its tables do not join on one shard");
        }
        let size = |source: SourceId| {
            if analysis.sources[source].mention.is_some() { Ok(self.size(source)?.0) } else { Ok(0.0) }
        };
        let mut best: Option<(f64, SourceId, Vec<Stray>)> = None;
        for (anchor, strays) in options {
            let total = |sources: &mut dyn Iterator<Item = SourceId>| sources.map(size).sum::<Planned<f64>>();
            let staying = total(&mut spread.iter().copied().filter(|&source| analysis.follows(source, anchor)))?;
            let mut moving: f64 = 0.0;
            for source in
                strays.iter().filter_map(|stray| if let Stray::Source(source) = *stray { Some(source) } else { None })
            {
                moving = moving.max(size(source)?);
            }
            if staying >= moving && best.as_ref().is_none_or(|best| staying > best.0) {
                best = Some((staying, anchor, strays));
            }
        }
        let Some((_, anchor, strays)) = best else { return decline("its largest table cannot stay in place") };
        self.bring(anchor, &strays)?;
        Ok(anchor)
    }

    pub fn select(&self, block: BlockId) -> Planned<(&'a Query, &'a Select)> {
        let query = self.query(block)?;
        match &query.body {
            Body::Select(select) => Ok((query, select)),
            _ => decline("it is not a plain SELECT"),
        }
    }

    pub fn target(&self, anchor: SourceId) -> Target {
        self.analysis.key_filter(anchor).map_or(Target::Home, Target::Pruned)
    }

    /// The shards run the whole query, and the proxy merges their rows.
    pub fn stream(&mut self, block: BlockId) -> Planned<Root> {
        let (query, analysis) = (self.query(block)?, self.analysis);
        let count = |expr: &Expr| self.count(expr).map_or_else(|| decline("its LIMIT is computed"), Ok);
        let limit =
            query.limit.as_ref().map(|limit| limit.count.as_ref().map_or(Ok(Count::Fixed(1)), count)).transpose()?;
        let window = Window { limit, offset: query.offset.as_ref().map(count).transpose()? };
        if query.limit.as_ref().is_some_and(|limit| limit.with_ties) || query.order_by.iter().any(|item| item.custom) {
            return decline("Postgres must compare its rows");
        }
        let anchor = self.anchor(block, &|_| true, &|anchor| analysis.keeps_partitions(block, anchor))?;
        let scan = self.scan(block)?;
        let (mut sql, mut order) = (scan.sql.clone(), Vec::new());
        if !scan.keys.is_empty() {
            let kinds = self.kinds(&scan.sql)?;
            for (item, (oid, collation)) in
                query.order_by.iter().zip(scan.keys.iter().filter_map(|key| kinds.get(key - 1)))
            {
                let bytewise =
                    collation.as_deref().map_or(self.names.bytewise, |name| ["\"C\"", "\"POSIX\""].contains(&name));
                let Some(kind) = SortType::of(*oid, bytewise) else { return decline("Postgres must compare its rows") };
                order.push(SortRule { kind, descending: item.descending, nulls_first: item.nulls_first });
            }
            let all = numbered("c", scan.width);
            let sent: Vec<&str> = all[..scan.names.len()]
                .iter()
                .chain(scan.keys.iter().map(|key| &all[key - 1]))
                .map(String::as_str)
                .collect();
            sql = format!(
                "SELECT {} FROM ({sql}) part ({}){}",
                sent.join(", "),
                all.join(", "),
                self.order_by(query, &scan.keys, "c")
            );
        }
        let follows_ranges = self.first_sort_var(block)?.is_some_and(|var| self.is_range_order(anchor, var, query));
        Ok(Root {
            order,
            follows_ranges,
            window: Some(window),
            ..self.last(&sql, self.target(anchor), Work::Read, "SELECT")
        })
    }

    fn count(&self, expr: &Expr) -> Option<Count> {
        let integer = |kind: Option<KeyType>| matches!(kind, Some(KeyType::Int2 | KeyType::Int4 | KeyType::Int8));
        let constant = expr.as_constant()?;
        let plain = constant.casts.iter().all(|cast| integer(KeyType::from_name(&cast.name.name)) && !cast.array);
        match constant.value {
            ConstantValue::Number { token, negative: false } if plain => {
                self.tokens.token(token).parse().ok().map(Count::Fixed)
            }
            ConstantValue::Parameter(index) if plain => {
                integer(KeyType::from_oid(*self.description.parameters.get(index)?)).then_some(Count::Parameter(index))
            }
            _ => None,
        }
    }

    fn order_by(&self, query: &Query, keys: &[usize], prefix: &str) -> String {
        let item = |(item, key): (&OrderItem, &usize)| {
            format!("{prefix}{key} {}", self.tokens.source(Span::new(item.expr.span.end, item.span.end)))
                .trim()
                .to_owned()
        };
        let items: Vec<String> = query.order_by.iter().zip(keys).map(item).collect();
        if items.is_empty() { String::new() } else { format!(" ORDER BY {}", items.join(", ")) }
    }

    pub fn output_names(&self, block: BlockId) -> Planned<Vec<String>> {
        let columns = match &self.description.columns {
            Some(columns) if block == 0 => columns,
            _ => &self.describe(&self.render(self.analysis.blocks[block].span))?.columns,
        };
        Ok(columns.iter().map(|column| column.name.clone()).collect())
    }

    /// The position of the output that an element of `ORDER BY` or `DISTINCT ON` stands for, from 1.
    pub fn output_position(&self, expr: &Expr, names: &[String]) -> Option<usize> {
        if let Some(token) = self.tokens.integer(expr.span) {
            return self.tokens.token(token).parse().ok().filter(|position| (1..=names.len()).contains(position));
        }
        let column = expr.as_column().filter(|column| column.span.len() == 1)?;
        names.iter().position(|output| *output == column.parts[0]).map(|index| index + 1)
    }

    /// Any one shard may hold all the leading rows, so each returns LIMIT + OFFSET of them.
    fn scan(&mut self, block: BlockId) -> Planned<ShardQuery> {
        let (query, names) = (self.query(block)?, self.output_names(block)?);
        if query.locking.is_some() && self.analysis.blocks[block].limited {
            let hint = "Limit it to one distribution key, or lock plain rows of tables that have primary keys.";
            return Err(SqlError::refusal("FOR UPDATE with LIMIT would lock too many rows across shards", hint).into());
        }
        let (mut keys, mut hidden) = (Vec::new(), Vec::new());
        for item in &query.order_by {
            keys.push(self.output_position(&item.expr, &names).unwrap_or_else(|| {
                hidden.push(self.render(item.expr.span));
                names.len() + hidden.len()
            }));
        }
        let mut sql = match &query.body {
            _ if hidden.is_empty() => self.render(Span::new(query.span.start, query.body_span.end)),
            Body::Select(select) => {
                let items = select.items_span;
                let (before, after) =
                    (Span::new(query.span.start, items.end), Span::new(items.end, query.body_span.end));
                let comma = if items.len() == 0 { "" } else { "," };
                // Named so that no other clause can take one for a column of the client's.
                let hidden: Vec<String> = hidden.iter().map(|expr| format!("{expr} AS pgweave_sort")).collect();
                format!("{}{comma} {} {}", self.render(before), hidden.join(", "), self.render(after))
            }
            _ => return decline("it is not a plain SELECT"),
        };
        sql += &self.order_by(query, &keys, "");
        let is_constant = |expr: &Expr| expr.as_constant().is_some();
        let limit = query
            .limit
            .as_ref()
            .filter(|limit| !limit.with_ties && limit.count.iter().chain(&query.offset).all(is_constant));
        if let Some(limit) = limit {
            let count = limit.count.as_ref().map_or("1".into(), |count| self.render(count.span));
            let fixed =
                |expr: Option<&Expr>| if let Count::Fixed(count) = self.count(expr?)? { Some(count) } else { None };
            sql += &match (&query.offset, fixed(limit.count.as_ref()).zip(fixed(query.offset.as_ref()))) {
                (None, _) => format!(" LIMIT {count}"),
                (_, Some((count, skip))) => format!(" LIMIT {}", count.saturating_add(skip).min(i64::MAX as u64)),
                (Some(skip), None) => format!(
                    " LIMIT CASE WHEN ({count})::int8 < 1e18 THEN ({count})::int8 + least(coalesce(({})::int8, 0), 1e18::int8) END",
                    self.render(skip.span)
                ),
            };
        }
        query.locking.into_iter().for_each(|locking| sql.extend([" ", self.tokens.source(locking.span)]));
        Ok(ShardQuery { sql, width: names.len() + hidden.len(), names, keys })
    }

    /// Replaces the block with one that reads gathered rows.
    pub fn split(&mut self, block: BlockId) -> Planned<()> {
        let analysis = self.analysis;
        let sql = if !self.live(block).any(|source| analysis.sources[source].is_distributed()) {
            let (names, (target, work)) = (self.output_names(block)?, self.finisher(block));
            let gathered = self.gather(&self.render(analysis.blocks[block].span), target, work)?;
            self.absorb(block);
            self.select_from(&gathered, &names)
        } else if let Some(sql) = self.attempt(|this| this.split_scan(block))? {
            sql
        } else {
            let (query, select) = self.select(block)?;
            let with = query.with.as_ref().map_or(Span::at(0), |with| with.span);
            let pushed = |span: Span| select.source_span.contains(span) || with.contains(span);
            let anchor = self.anchor(block, &pushed, &|_| true)?;
            self.split_above_join(block, anchor, &pushed)?
        };
        self.edit(analysis.blocks[block].span, sql);
        Ok(())
    }

    /// The shards run the whole query, and Postgres sorts and limits what they return.
    fn split_scan(&mut self, block: BlockId) -> Planned<String> {
        let (query, analysis) = (self.query(block)?, self.analysis);
        if query.counts().any(Expr::has_subquery) {
            return decline("its LIMIT has a subquery");
        }
        let anchor = self.anchor(block, &|_| true, &|anchor| analysis.keeps_partitions(block, anchor))?;
        let scan = self.scan(block)?;
        let gathered = self.gather(&scan.sql, self.target(anchor), Work::Read)?;
        let (found, is_named) = (&analysis.blocks[block], analysis.sources[anchor].mention.is_some());
        let is_plain = !found.volatile && block > 0 && is_named && found.sources == [anchor] && !found.open;
        if let Some(vars) =
            found.outputs.iter().map(|output| output.var.filter(|_| is_plain)).collect::<Option<Vec<_>>>()
            && !vars.is_empty()
        {
            // Its values can limit what is fetched of the tables that it is compared with.
            let (rows, whole) = self.size(anchor)?;
            self.draft
                .fetched
                .insert(anchor, Gathered { vars, rows, share: rows / whole.max(1.0), ..gathered.clone() });
        }
        let all = numbered("c", scan.width);
        let items: Vec<String> = all
            .iter()
            .zip(&scan.names)
            .map(|(column, name)| format!("part.{column} AS {}", quote_name(name)))
            .collect();
        let (rows, order) = (self.select_from(&gathered, &all), self.order_by(query, &scan.keys, "part.c"));
        let window = self.window_sql(query);
        self.absorb(block);
        Ok(format!("SELECT {} FROM ({rows}) part{order}{window}", items.join(", ")))
    }

    pub fn window_sql(&self, query: &Query) -> String {
        let offset = query.offset.iter().map(|offset| format!(" OFFSET ({})", self.render(offset.span)));
        let limit = query.limit.iter().map(|limit| {
            let count = limit.count.as_ref().map_or("1".into(), |count| self.render(count.span));
            if limit.with_ties { format!(" FETCH FIRST ({count}) ROWS WITH TIES") } else { format!(" LIMIT ({count})") }
        });
        offset.chain(limit).collect()
    }
}
