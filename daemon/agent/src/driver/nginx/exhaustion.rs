//! Notices that nginx has turned clients away for want of connections. Only its output says so.

use std::time::Duration;

use lbctl_api::link::Symptom;
use lbctl_api::model::{LbId, ProblemKind, Severity};
use lbctl_api::value::Timestamp;
use rustix::process::{Resource, getrlimit};

use super::config::most_connections;
use crate::driver::rundir::RunDir;

const COMPLAINTS: [&str; 2] = ["worker_connections are not enough", "Too many open files"];
/// How long the symptom outlasts the last complaint.
const LIFE: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Exhaustion {
    /// How much of the output has been read. What is there at first may be of any age.
    read: Option<u64>,
    /// When the complaints began, and when the last was seen.
    seen: Option<[Timestamp; 2]>,
}

impl Exhaustion {
    pub async fn symptom(&mut self, id: LbId, dir: &RunDir) -> Option<Symptom> {
        let output = match self.read {
            Some(offset) => dir.log_since(offset).await,
            None => String::new(),
        };
        if self.read.is_none() || !output.is_empty() {
            // Opening the file also trims it, which a flood of complaints makes necessary.
            self.read = dir.open_log().await.ok().map(|(_, length)| length);
        }
        let now = Timestamp::now();
        if COMPLAINTS.iter().any(|complaint| output.contains(complaint)) {
            self.seen = Some([self.seen.map_or(now, |[first, _]| first), now]);
        }
        self.seen.take_if(|[_, last]| now.since(*last) > LIFE);
        let most = most_connections(getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX)) / 2;
        let text = format!(
            "drops new clients: nginx has all of the {most} UDP sessions and connections that it can hold"
        );
        let symptom = Symptom::warning(id.uuid(), ProblemKind::ConnectionLimit, text);
        Some(Symptom { severity: Severity::Critical, since: self.seen?[0], ..symptom })
    }
}
