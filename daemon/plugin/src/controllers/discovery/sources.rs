//! Asks each source that is in use again and again, and keeps its last answer.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hickory_resolver::TokioResolver;
use lbctl_api::value::MemberSource;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use super::steps::{Answer, Targets};
use super::{dns, lists};
use crate::controllers::task::Task;
use crate::controllers::web;

/// A TTL of 0 must not make us ask without a pause.
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(10);

pub type Latest = Result<Arc<Targets>, String>;

/// The clients are made when a source first needs them.
#[derive(Default)]
struct Shared {
    server: Option<SocketAddr>,
    /// The second uses only TCP.
    resolvers: [tokio::sync::Mutex<Option<(Instant, TokioResolver)>>; 2],
    client: OnceCell<reqwest::Client>,
    answers: Mutex<HashMap<MemberSource, Latest>>,
    changed: Mutex<HashSet<MemberSource>>,
}

async fn made<T: Send + 'static>(
    make: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> Result<T, String> {
    spawn_blocking(make).await.map_err(|error| error.to_string())?
}

impl Shared {
    /// A resolver keeps its TCP connections open, and on those dnsmasq repeats its first answer. So
    /// none is used for long, which also follows changes to /etc/resolv.conf.
    async fn resolver(&self, name: &str) -> Result<TokioResolver, String> {
        let (server, only_tcp) = (self.server, dns::needs_tcp(name));
        let mut kept = self.resolvers[usize::from(only_tcp)].lock().await;
        match kept.as_ref().filter(|(since, _)| since.elapsed() < SHORTEST_PAUSE) {
            Some((_, resolver)) => Ok(resolver.clone()),
            None => Ok(kept
                .insert((Instant::now(), made(move || dns::resolver(server, only_tcp)).await?))
                .1
                .clone()),
        }
    }

    async fn ask(&self, source: &MemberSource) -> Answer {
        match source {
            MemberSource::Dns(name, port) => {
                dns::addresses(&self.resolver(name.as_str()).await?, name.as_str(), *port).await
            }
            MemberSource::Srv(name) => {
                dns::services(&self.resolver(name.as_str()).await?, name.as_str()).await
            }
            MemberSource::File(path) => lists::file(path.clone()).await,
            MemberSource::Url(url) => {
                lists::url(
                    self.client.get_or_try_init(|| made(|| web::client(None))).await?,
                    url.clone(),
                )
                .await
            }
        }
    }

    async fn follow(self: Arc<Self>, source: MemberSource) {
        let mut after_failure = PAUSE_AFTER_FAILURE;
        loop {
            let (latest, pause) = match self.ask(&source).await {
                Ok((targets, life)) if !targets.is_empty() => (Ok(Arc::new(targets)), life),
                Ok(_) => (Err("it lists no member".into()), after_failure),
                Err(reason) => (Err(reason), after_failure),
            };
            after_failure = match latest {
                Ok(_) => PAUSE_AFTER_FAILURE,
                Err(_) => after_failure.mul_f32(1.2).min(LONGEST_PAUSE_AFTER_FAILURE),
            };
            if self.answers.lock().insert(source.clone(), latest.clone()) != Some(latest) {
                self.changed.lock().insert(source.clone());
            }
            sleep(pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        }
    }
}

#[derive(Clone)]
pub struct Sources {
    shared: Arc<Shared>,
    tasks: HashMap<MemberSource, Task>,
}

impl Sources {
    pub fn new(server: Option<SocketAddr>) -> Self {
        Self { shared: Shared { server, ..Shared::default() }.into(), tasks: HashMap::new() }
    }

    /// Follows these, and no others.
    pub fn follow(&mut self, wanted: HashSet<&MemberSource>) {
        self.tasks.retain(|source, task| wanted.contains(source) && !task.is_finished());
        self.shared.answers.lock().retain(|source, _| self.tasks.contains_key(source));
        for source in wanted {
            if !self.tasks.contains_key(source) {
                self.tasks.insert(
                    source.clone(),
                    Task::spawn(self.shared.clone().follow(source.clone())),
                );
            }
        }
    }

    /// None until it has been asked.
    pub fn latest(&self, source: &MemberSource) -> Option<Latest> {
        self.shared.answers.lock().get(source).cloned()
    }

    /// Those whose answer has changed since this was last called.
    pub fn take_changed(&self) -> HashSet<MemberSource> {
        std::mem::take(&mut self.shared.changed.lock())
    }
}
