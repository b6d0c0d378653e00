//! What `lbctl` prints.

mod cluster;
mod columns;
mod live;
mod printer;
mod release;
mod style;
mod table;
mod trees;

pub use cluster::{
    agent_table, network_table, plugin_table, project_record, project_table, provider_table,
    quota_table, token_table,
};
pub use columns::Listed;
pub use live::{event_lines, groups_table, log_lines, rates_table};
pub use printer::{Format, Output, typed};
pub use release::{Progress, findings_text, history_table, revision_text};
pub use table::Table;
pub use trees::{problems_text, stats_table, status_table, trace_text};
