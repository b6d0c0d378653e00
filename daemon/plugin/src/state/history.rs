//! A stored revision of a load balancer: who made it, and the records as they were before it.

use lbctl_api::model::*;
use lbctl_api::rpc::RevisionStatus;
use lbctl_api::value::HostName;
use lbctl_api::value::Timestamp;
use lbctl_api::with_kinds;
use serde::{Deserialize, Serialize};

use super::deployment::Placement;
use super::table::Row;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HistoryEntry {
    pub time: Timestamp,
    pub user: Option<String>,
    pub method: String,
    pub summary: String,
    /// The user's own words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The final status of the previous revision.
    pub previous: RevisionStatus,
    pub undo: Vec<Undo>,
}

impl HistoryEntry {
    /// For a rollback, the revision that it restored.
    pub fn restored_revision(&self) -> Option<u64> {
        self.method.rsplit_once(" to ")?.1.parse().ok()
    }
}

/// What a rollback needs, beside the history, to bring a deleted load balancer back.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Deleted {
    pub loadbalancer: Row<LoadBalancer>,
    pub placement: Placement,
    pub agents: Vec<HostName>,
    /// The revision that deleted it.
    pub revision: u64,
    pub time: Timestamp,
    /// How many records its history holds.
    pub records: usize,
}

macro_rules! declare_undo {
    ($($kind:ident: $($word:tt),+;)+) => {
        /// A record as it was before a revision; none if that revision created it.
        #[derive(Clone, Debug, Serialize, Deserialize)]
        #[serde(rename_all = "lowercase")]
        pub enum Undo {
            $($kind(Id<$kind>, Option<Row<$kind>>),)+
        }



        $(impl From<(Id<$kind>, Option<Row<$kind>>)> for Undo {
            fn from((id, row): (Id<$kind>, Option<Row<$kind>>)) -> Self {
                Self::$kind(id, row)
            }
        })+
    };
}
with_kinds!(declare_undo);
