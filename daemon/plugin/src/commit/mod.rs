//! How a change becomes durable: the last checks, its events and history, and the one writer.

mod authority;
mod backlog;
mod backup;
mod events;
mod history;
mod leaves;
mod seal;
mod writer;

pub use backup::Backup;
pub use writer::{Change, Committed, Idempotency, Writer, WriterLoop};
