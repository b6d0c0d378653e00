//! Finds members that take requests and answer none. The access log shows those only once they time out.

use std::collections::HashMap;
use std::time::Duration;

use lbctl_api::link::Symptom;
use lbctl_api::model::{MemberId, ProblemKind};
use lbctl_api::value::Timestamp;

use super::stats::{Row, Subject};

/// One or two slow requests are no fault of their member.
const FEWEST_WAITING: u64 = 3;
const LONGEST_WAIT: Duration = Duration::from_secs(3);

/// For each member with requests waiting: its count of responses, and since when that has stood.
#[derive(Default)]
pub struct Hanging(HashMap<MemberId, (u64, Timestamp)>);

impl Hanging {
    pub fn symptoms(&mut self, rows: &[Row], now: Timestamp) -> Vec<Symptom> {
        let (before, mut symptoms) = (std::mem::take(&mut self.0), Vec::new());
        for row in rows.iter().filter(|row| row.is_http) {
            let (Subject::Member(id), counters) = (row.subject, row.traffic.counters) else {
                continue;
            };
            let ended = row.responses
                + row.abandoned
                + counters.connection_errors
                + counters.response_errors;
            let waiting = counters
                .total_connections
                .saturating_sub(ended)
                .min(row.traffic.active_connections);
            if waiting < FEWEST_WAITING || self.0.contains_key(&id) {
                continue;
            }
            let last_request =
                Timestamp::from_unix_millis(now.unix_millis() - i64::from(row.idle_seconds) * 1000);
            let earlier = before.get(&id).filter(|(responses, _)| *responses == row.responses);
            let since = earlier.map_or(last_request, |(_, since)| *since);
            self.0.insert(id, (row.responses, since));
            if now.since(since) >= LONGEST_WAIT {
                let text = format!("keeps {waiting} requests waiting, and answers none");
                symptoms.push(Symptom {
                    since,
                    ..Symptom::warning(id.uuid(), ProblemKind::MemberHanging, text)
                });
            }
        }
        symptoms
    }
}
