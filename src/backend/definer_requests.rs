//! The requests of a connection that works for a [`Definer`].

use super::connection::Connection;
use super::definer::{DeferredPortal, Definer, DefinerAction, DefinerState};
use crate::sql::ShardSql;
use crate::sql::plpgsql::{ResultKind, result_kind, write_tag};
use crate::wire::{Arguments, Formats, put};

impl Connection {
    /// Gives the following requests the definer's rights or, with `None`, those of the login.
    pub fn set_definer(&mut self, definer: Option<Definer>) {
        if definer.is_some() || self.definer.is_some() {
            self.definer.get_or_insert_with(|| DefinerState::new().into()).current = definer;
        }
    }

    /// Closes the cursors of a definer's statements that never ran, which the client's code could otherwise read.
    pub fn close_deferred(&mut self) {
        while let Some(name) = self.definer.as_ref().and_then(|state| Some(state.portals.last()?.name.clone())) {
            self.close_portal(&name);
        }
    }

    /// For a connection that leaves its transaction.
    pub fn forget_definer(&mut self) {
        self.set_definer(None);
        self.definer.take_if(|_| !self.busy);
    }

    pub fn definer(&self) -> Option<&Definer> {
        self.definer.as_ref()?.current.as_ref()
    }

    /// Queues requests that have the login's own rights.
    pub fn as_login(&mut self, queue: impl FnOnce(&mut Self)) {
        let definer = self.definer.as_mut().and_then(|state| state.current.take());
        queue(self);
        self.set_definer(definer);
    }

    /// Starts the Bind of a call for the statement that was last parsed. False if that statement is bound as it is.
    pub(super) fn start_definer_bind(
        &mut self,
        portal: &str,
        arguments: &Arguments,
        more: &[usize],
        formats: &Formats,
    ) -> bool {
        if self.deferred(portal).is_some() {
            self.close_portal(portal);
        }
        let Some(state) = self.definer.as_mut() else { return false };
        let Some((definer, sql)) = state.current.clone().zip(state.parsed.take()) else { return false };
        let kind = result_kind(&sql.text);
        if kind == ResultKind::Control || definer.is_bypassed_by(arguments) {
            self.as_login(|connection| _ = connection.parse(&sql, |oid| oid));
            return false;
        }
        let cursor = format!("pgweave_{:x}", rand::random::<u64>());
        let action = DefinerAction::Start(kind, &sql, arguments.values.len() + more.len());
        self.start_call(&definer, action, &cursor, arguments, more);
        let deferred = DeferredPortal {
            name: portal.into(),
            cursor,
            kind,
            tag: write_tag(&sql.text),
            formats: formats.clone(),
            definer,
        };
        self.definer.iter_mut().zip([deferred]).for_each(|(state, deferred)| state.portals.push(deferred));
        true
    }

    fn start_call(
        &mut self,
        definer: &Definer,
        action: DefinerAction,
        cursor: &str,
        given: &Arguments,
        more: &[usize],
    ) {
        let Some(state) = self.definer.as_mut() else { return };
        state.has_calls[usize::from(self.synced)] = true;
        let (sql, arguments) = state.call(definer, action, cursor, given);
        self.as_login(|connection| {
            let parsed = connection.parse(&sql, |oid| oid);
            connection.start_bind(&format!("{cursor}_call"), parsed, &arguments, more, &Formats::Text);
        });
    }

    pub(super) fn finish_call(&mut self, cursor: &str) {
        let portal = format!("{cursor}_call");
        self.definer.iter_mut().for_each(|state| state.has_calls[usize::from(self.synced)] = true);
        self.execute(&portal, 0);
        self.close_portal(&portal);
    }

    /// Runs the statement, and binds the portal to a command that returns its rows or their number.
    pub(super) fn execute_deferred(&mut self, deferred: DeferredPortal, max_rows: u32) {
        let DeferredPortal { name, cursor, kind, tag, formats, definer } = deferred;
        if kind != ResultKind::Count {
            self.start_call(&definer, DefinerAction::Spool(tag), &cursor, &Arguments::default(), &[]);
            put::formats(self.buffer(), &Formats::Text);
        }
        self.finish_call(&cursor);
        let verb = if kind == ResultKind::Count { "MOVE" } else { "FETCH" };
        self.as_login(|connection| {
            let parsed = connection.parse(&ShardSql::once(format!("{verb} ALL IN {cursor}"), Vec::new()), |oid| oid);
            connection.bind(&name, parsed, &Arguments::default(), &formats);
            connection.execute(&name, max_rows);
            connection.close_portal(&cursor);
        });
    }

    pub(super) fn deferred(&self, portal: &str) -> Option<(String, ResultKind)> {
        let found = self.definer.as_ref()?.portals.iter().find(|each| each.name == portal)?;
        Some((found.cursor.clone(), found.kind))
    }

    pub(super) fn take_deferred(&mut self, portal: &str) -> Option<DeferredPortal> {
        let portals = &mut self.definer.as_mut()?.portals;
        Some(portals.swap_remove(portals.iter().position(|each| each.name == portal)?))
    }
}
