//! Moves the ports of an HAProxy that runs by hand to lbd's proxies.
//!
//! For a while both listen on each port, and the kernel is told which of them gets new clients. The
//! old process then stops listening, and is stopped once its last connection has ended. It is not
//! signalled before that, because it would close idle connections just as clients use them again.

mod admin;
mod ports;
mod processes;
mod staged;

pub use admin::changed_servers;
pub use ports::Shared;
pub use processes::{Old, lbds_ports};
pub use staged::{Staged, on_spare_ports};
