//! Copies of a proxy's listening sockets. A port stays open for as long as a copy is kept.

use std::collections::HashSet;
use std::net::{Shutdown, SocketAddr};

use nix::libc::{sock_filter, sock_fprog};
use nix::sys::socket::{setsockopt, sockopt};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use socket2::{SockFilter, Socket};

/// Listening sockets are opened first, so they are among the lowest descriptors.
const DESCRIPTORS: i32 = 1024;
/// A BPF program: load the TCP flags; if SYN is set, drop the packet; else keep it.
const DROP_SYN: [SockFilter; 4] = [
    SockFilter::new(0x30, 0, 0, 13),
    SockFilter::new(0x45, 0, 1, 0x02),
    SockFilter::new(0x06, 0, 0, 0),
    SockFilter::new(0x06, 0, 0, u32::MAX),
];

pub struct OpenPort {
    pub address: SocketAddr,
    socket: Socket,
}

impl OpenPort {
    /// The ports of these processes, each once. There are none without the right to trace them. Blocks.
    pub fn copy_all(pids: Vec<i32>) -> Vec<Self> {
        let processes = pids
            .into_iter()
            .filter_map(|pid| pidfd_open(Pid::from_raw(pid)?, PidfdFlags::empty()).ok());
        let copies = processes.flat_map(|process| {
            (0..DESCRIPTORS)
                .filter_map(move |fd| pidfd_getfd(&process, fd, PidfdGetfdFlags::empty()).ok())
        });
        let mut seen = HashSet::new();
        copies
            .map(Socket::from)
            .filter(|socket| socket.is_listener().unwrap_or(false))
            .filter(|socket| rustix::fs::fstat(socket).is_ok_and(|it| seen.insert(it.st_ino)))
            .filter_map(|socket| {
                Some(Self { address: socket.local_addr().ok()?.as_socket()?, socket })
            })
            .collect()
    }

    pub fn owner(&self) -> Option<u32> {
        rustix::fs::fstat(&self.socket).ok().map(|it| it.st_uid)
    }

    /// Makes the socket this user's, whose other sockets can then share its port.
    pub fn give_to(&self, user: u32) -> bool {
        std::os::unix::fs::fchown(&self.socket, Some(user), None).is_ok()
    }

    pub fn has_waiting_client(&self) -> bool {
        let mut waiting = [PollFd::new(&self.socket, PollFlags::IN)];
        poll(&mut waiting, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
    }

    /// Closes the port for every process that has the socket.
    pub fn stop_listening(&self) {
        let _ = self.socket.shutdown(Shutdown::Read);
    }

    /// Ignores new clients, who try again a second later. A closed port would refuse them.
    pub fn ignore_new_clients(&self) -> bool {
        self.socket.attach_filter(&DROP_SYN).is_ok()
    }

    pub fn admit_new_clients(&self) {
        let _ = self.socket.detach_filter();
    }

    /// Lets another proxy of the same user listen on the port too.
    pub fn share(&self) -> bool {
        self.socket.set_reuse_port(true).is_ok()
    }

    /// Sends every new client to the socket that shares the port. If that fails, this socket keeps
    /// getting some of them.
    pub fn prefer_successor(&self) {
        self.steer(1);
    }

    pub fn prefer_predecessor(&self) {
        self.steer(0);
    }

    /// Sends every new client to one of the sockets that share the port, counting from the oldest.
    pub fn steer(&self, index: u32) {
        // The BPF program `return index`, which picks among the sockets in the order that they were bound.
        let mut program = [sock_filter { code: 0x06, jt: 0, jf: 0, k: index }];
        let _ = setsockopt(
            &self.socket,
            sockopt::AttachReusePortCbpf,
            &sock_fprog { len: 1, filter: program.as_mut_ptr() },
        );
    }
}
