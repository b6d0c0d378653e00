//! Tries addresses before HAProxy does: a reload that cannot bind one pauses all the others.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};

/// Binds as HAProxy would, but never listens, so no client can connect to the trial.
pub fn try_bind(address: SocketAddr) -> io::Result<()> {
    let bind = || {
        let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let socket =
            rustix::net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        sockopt::set_socket_reuseaddr(&socket, true)?;
        if address.is_ipv6() {
            sockopt::set_ipv6_v6only(&socket, true)?;
        }
        rustix::net::bind(&socket, &address)
    };
    bind().map_err(|errno| {
        let error = io::Error::from(errno);
        let cause = match error.kind() {
            ErrorKind::AddrInUse => {
                format!(
                    "address already in use (`ss -ltnp sport = :{}` shows by what)",
                    address.port()
                )
            }
            ErrorKind::AddrNotAvailable => {
                format!("{} is not an address of this host", address.ip())
            }
            ErrorKind::PermissionDenied => {
                "permission denied (a port below 1024 needs lbd to run as root)".into()
            }
            _ => error.to_string(),
        };
        io::Error::new(error.kind(), format!("cannot listen on {address}: {cause}"))
    })
}
