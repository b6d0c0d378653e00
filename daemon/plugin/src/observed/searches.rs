//! The searches of access logs that agents have yet to answer.

use std::collections::HashMap;
use std::time::Duration;

use lbctl_api::link::{Search, SearchResult, SyncRequest};
use lbctl_api::model::LbId;
use lbctl_api::value::HostName;
use lbctl_api::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};
use uuid::Uuid;

use super::agents::AgentRegistry;

const MOST_AT_ONCE: usize = 256;
const TIMEOUT: Duration = Duration::from_secs(28);
/// How often to look whether the agent has died meanwhile.
const POLL: Duration = Duration::from_millis(500);

type Waiting = (HostName, oneshot::Sender<Result<SearchResult>>);

#[derive(Default)]
pub struct Searches(Mutex<HashMap<Uuid, Waiting>>);

impl Searches {
    pub async fn ask(
        &self,
        agents: &AgentRegistry,
        host: &HostName,
        lb: LbId,
        search: Search,
    ) -> Result<SearchResult> {
        let (id, (reply, mut replied)) = (Uuid::new_v4(), oneshot::channel());
        {
            let mut waiting = self.0.lock();
            waiting.retain(|_, (_, reply)| !reply.is_closed());
            if waiting.len() >= MOST_AT_ONCE {
                return Err(Error::new(ErrorKind::Unavailable, "too many searches are running")
                    .hint("try again"));
            }
            waiting.insert(id, (host.clone(), reply));
        }
        agents.post(
            host,
            lb,
            SyncRequest { searches: vec![(id, search)], ..SyncRequest::default() },
        );
        let give_up = Instant::now() + TIMEOUT;
        while agents.is_alive(host) && Instant::now() < give_up {
            if let Ok(Ok(result)) = timeout(POLL, &mut replied).await {
                return result;
            }
        }
        Err(Error::new(ErrorKind::Timeout, "its agent did not answer")
            .hint("see `lbctl agent list`"))
    }

    pub fn answer(&self, host: &HostName, id: Uuid, result: Result<SearchResult>) {
        let mut waiting = self.0.lock();
        if waiting.get(&id).is_some_and(|(asked, _)| asked == host)
            && let Some((_, reply)) = waiting.remove(&id)
        {
            let _ = reply.send(result);
        }
    }
}
