//! What a client keeps between statements, and the commands that change it.

pub mod control;
pub mod cursor;
pub mod defaults;
mod home;
mod listen;
pub mod prepared;
pub mod scope;
pub mod setters;
mod settings;
mod survey;
pub mod timeout;
mod watch;
