//! What users want: changes, the scheduler, and what agents have reported.

mod access;
mod backup;
mod cluster;
mod doctor;
mod events;
mod live;
mod lookup;
mod methods;
mod providers;
mod records;
mod release;
mod resources;

mod state;
mod status;
mod txn;
mod writer;

use std::sync::Arc;
use std::time::Duration;

pub use access::Caller;
pub use backup::Backup;
pub use cluster::scheduler::{Chance, LeastLoaded, Scheduler};
use lbctl_api::Result;
use live::Live;
pub use live::feed::Subscription;
pub use methods::{Methods, Peer};
pub use providers::Providers;
pub use records::AuthorityRecord;
use state::State;
use txn::Context;
use writer::Writer;

use crate::store::Store;
use crate::telemetry::Telemetry;

pub struct Options {
    pub providers: Providers,
    pub scheduler: Box<dyn Scheduler>,
    /// How long an agent may be silent and still count as alive.
    pub down_time: Duration,
    /// Where the TLS listener is, if there is one.
    pub server: Option<String>,
    /// Where the Octavia API is, if it is on.
    pub octavia: Option<String>,
    /// Among replicated plugins, what says how long this one surely leads.
    pub lease: Option<tokio::sync::watch::Receiver<crate::store::etcd::Standing>>,
}

pub struct Plugin {
    context: Arc<Context>,
    writer: Writer,
}

impl Plugin {
    /// Blocks while it reads and verifies the store.
    pub fn open(mut store: Box<dyn Store>, options: Options) -> Result<Self> {
        let state = State::from_records(store.load()?)?;
        let context = Arc::new(Context::new(&state, options));
        let writer = Writer::spawn(store, state, context.clone())?;
        Ok(Self { context, writer })
    }

    /// The plugin's own recurring work. Never returns.
    pub async fn tend(&self) {
        tokio::join!(
            self.keep_saving_checkpoints(),
            self.keep_settling_doubt(),
            self.live().roll.keep_time(),
            self.keep_watching_agents(),
            self.keep_watching_certificates(),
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
