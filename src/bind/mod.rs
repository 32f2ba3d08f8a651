//! Binds a parsed statement to the catalog: its relations, its column graph, and its effects beside its result.
//!
//! [`bind`] is the entry point. It does no I/O, and does not depend on parameter values or on shards' answers.
//!
//! Invariant: where binding cannot be sure, it leaves an edge out of the graph and assumes that an effect happens.

mod attached;
mod conditions;
mod defaults;
mod delegation;
mod effects;
mod from;
mod graph;
mod implicit;
mod indexes;
mod key_filter;
mod lifting;
mod locality;
mod locks;
mod names;
mod proposed;
mod query;
mod remote_calls;
mod resolver;
mod rights;
mod settings;
mod statement;
mod stubs;
mod transition_tables;
mod view_base;
mod view_write;
mod views;
mod write_cte;
mod write_targets;
mod writes;

pub use attached::{check_cascades, check_copy_expressions, check_statement_triggers, check_table_use};
pub use defaults::{columns_in, key_sources, needs_home_default, stored_sources};
pub use delegation::{DelegatedCall, distributed_function, groups_used, sole_call};
pub use effects::{PLACEMENT_CALLS, StatementEffects, StatusView};
pub use graph::{BlockId, ColumnGraph, OutputColumn, Reference, ScanFilter, Source, SourceId, SourceKind, VarId};
pub use key_filter::{IndexLookup, KeyFilter, KeyList, PolicyKey, RangeLimit, Term, TermValue};
pub use lifting::{TableTrigger, function_name, triggers_to_lift, triggers_to_lift_on_move};
pub use locality::{ProvenKeys, attached_code_stays, keys_of_calls, keys_of_procedure};
pub use locks::{ROW_ID, row_id_sql};
pub use names::{Names, Overload, Temporary};
pub use proposed::ProposedRows;
pub use remote_calls::{CallStubs, RemoteCall, call_stubs, remote_calls, view_with_remote_calls};
pub use resolver::Calls;
pub use rights::{ClientNames, StoredCode, with_role_written_out};
pub use statement::{BindError, BoundStatement, bind, bind_with_view_targets};
pub use stubs::{LiftedForm, is_repeatable, lifted_forms, needs_lifting};
pub use transition_tables::with_arrays_as_tables;
pub use view_write::{OwnerWrite, ViewWrite};
pub use views::{lends_rights, with_view_expanded, with_view_replaced};
pub use write_cte::{WriteCte, separable_write};
pub use write_targets::{RowClauses, WriteTarget, is_replaced_on_view, view_target, write_targets};
