//! Background work of the leading plugin. Each controller holds only the handles that it uses.

mod acme;
mod backups;
mod certificate_expiry;
mod checkpoints;
mod clock;
mod deletions;
mod discovery;
mod failover;
mod liveness;
mod problems;
mod rollouts;
mod sampling;
mod store_health;
mod store_recovery;
mod stranded;
mod supervisor;
mod task;
mod web;

pub use acme::{Acme, AcmeSettings, DnsUpdates};
pub use backups::Backups;
pub use certificate_expiry::CertificateExpiry;
pub use checkpoints::Checkpoints;
pub use clock::ListeningClock;
pub use deletions::Deletions;
pub use discovery::Discovery;
pub use failover::Failover;
pub use problems::Problems;
pub use rollouts::Rollouts;
pub use sampling::Sampling;
pub use store_health::StoreHealth;
pub use store_recovery::StoreRecovery;
pub use stranded::Stranded;
pub use supervisor::{Controller, Supervisor};
