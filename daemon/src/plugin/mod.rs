//! What users want: changes, the scheduler, and what agents have reported.

mod agents;
mod apply;
mod backup;
mod checkpoint;
mod conform;
mod doctor;
mod events;
mod feed;
mod history;
mod link;
mod live;
mod lookup;
mod membership;
mod methods;
mod plan;
mod providers;
mod rates;
mod records;
mod resources;
mod rollout;
mod scheduler;
mod state;
mod status;
mod txn;
mod wait;
mod writer;

use std::sync::Arc;

pub use backup::Backup;
pub use feed::Subscription;
use lbctl_api::Result;
pub use methods::{Methods, Peer};
pub use providers::Providers;
pub use scheduler::{LeastLoaded, Scheduler};

use crate::store::Store;
use crate::telemetry::Telemetry;
use live::Live;
use state::State;
use txn::Context;
use writer::Writer;

/// Who asks for a change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Caller {
    /// The daemon's own bookkeeping.
    Daemon,
    /// A client of the Unix socket.
    Local { uid: u32, name: Option<String> },
}

impl Caller {
    fn name(&self) -> Option<String> {
        match self {
            Self::Daemon => None,
            Self::Local { uid, name } => Some(name.clone().unwrap_or_else(|| format!("uid {uid}"))),
        }
    }
}

pub struct Plugin {
    context: Arc<Context>,
    writer: Writer,
}

impl Plugin {
    /// Blocks while it reads and verifies the store.
    pub fn open(
        mut store: Box<dyn Store>,
        providers: Providers,
        scheduler: Box<dyn Scheduler>,
    ) -> Result<Self> {
        let state = State::from_records(store.load()?)?;
        let context = Arc::new(Context {
            live: Live::new(&state),
            providers,
            scheduler,
            telemetry: Telemetry::default(),
        });
        let writer = Writer::spawn(store, state, context.clone())?;
        Ok(Self { context, writer })
    }

    /// The plugin's own recurring work. Never returns.
    pub async fn tend(&self) {
        tokio::join!(
            self.keep_saving_checkpoints(),
            self.keep_watching_agents(),
            self.keep_sampling()
        );
    }

    pub fn telemetry(&self) -> &Telemetry {
        &self.context.telemetry
    }

    /// Everything that is stored, as of the last commit.
    fn state(&self) -> Arc<State> {
        self.writer.snapshot()
    }

    fn live(&self) -> &Live {
        &self.context.live
    }
}
