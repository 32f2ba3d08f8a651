//! Runs stored code whose statements need several shards: functions, procedures, `DO` blocks, triggers and rules.
//!
//! The proxy owns only the control flow and the variables. Each statement is planned and run like a client's, with the
//! variables as its parameters, and Postgres evaluates each expression and each cast.
//!
//! Invariant: what cannot be run exactly as Postgres would is refused, and no `EXCEPTION` clause can catch that refusal.

mod code_run;
mod cursors;
mod definition;
mod deliver;
mod each_row;
mod evaluate;
mod frame;
mod hoist;
mod interpret;
mod invoke;
mod nested;
mod raise;
mod replaced;
mod resolve;
mod returned;
mod rule;
mod run;
mod settings;
mod substitute;
mod text_rows;
mod transaction;
mod trigger;
mod value;
mod write_cte;

pub use run::run_code;
pub use settings::CallSettings;
pub use trigger::{begin_write, end_write};
