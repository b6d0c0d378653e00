//! What lbd is told about its authority.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone)]
pub enum DnsUpdates {
    /// RFC 2136, signed with the key in this file.
    Server(SocketAddr, PathBuf),
    Program(PathBuf),
}

#[derive(Clone, Default)]
pub struct AcmeSettings {
    pub directory: String,
    /// The authorities to trust for the directory's own certificate, in place of the system's.
    pub trusted: Option<PathBuf>,
    pub email: Option<String>,
    pub accepts_terms: bool,
    /// The id of an account that the user has with the authority, and the file with its key.
    pub external_account: Option<(String, PathBuf)>,
    pub dns: Option<DnsUpdates>,
    /// How long a new record takes to reach all of its zone's servers.
    pub dns_wait: Duration,
}
