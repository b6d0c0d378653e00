//! `status` and `stats`.

use lbctl_api::Result;
use lbctl_api::model::{LbStats, StatusTree};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::output::{stats_table, status_table, typed};
use crate::session::Session;

fn one_or_all<T: DeserializeOwned>(session: &Session, reply: &Value) -> Result<Vec<T>> {
    let all = if reply.is_array() { typed(reply)? } else { vec![typed(reply)?] };
    if all.is_empty() {
        session.out.note("no load balancers yet; try `lbctl pool create web --listen 127.0.0.1:8080 --member ADDRESS:PORT`");
    }
    Ok(all)
}

pub fn status(session: &mut Session, lb: Option<String>) -> Result<()> {
    let reply = session.call("loadbalancer.status", json!({"id": lb}))?;
    session.out.table(&reply, || Ok(status_table(&one_or_all::<StatusTree>(session, &reply)?)))
}

pub fn stats(session: &mut Session, lb: Option<String>) -> Result<()> {
    let reply = session.call("loadbalancer.stats", json!({"id": lb}))?;
    session.out.table(&reply, || {
        let all = one_or_all::<LbStats>(session, &reply)?;
        for stale in all.iter().filter(|stats| stats.stale) {
            session.out.note(&format!(
                "the agent of {} did not answer; its figures are the last known",
                stale.loadbalancer.name
            ));
        }
        Ok(stats_table(&all, lb.is_some(), session.out.is_terminal()))
    })
}
