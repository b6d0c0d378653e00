//! An HAProxy that runs without lbd.

use std::net::{SocketAddr, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process_group};

use super::{Lbd, Owned, eventually};

pub struct ByHand(pub Owned);

impl ByHand {
    /// `arguments` go through the shell, in the directory of `lbd`. Returns once `address` is open.
    pub fn start(lbd: &Lbd, arguments: &str, address: SocketAddr) -> Self {
        let mut shell = lbd.program("sh");
        shell.args(["-c", &format!("exec env {arguments} 2>by-hand.log")]).stdout(Stdio::null());
        let mut proxy = Self(Owned(shell.process_group(0).spawn().unwrap()));
        eventually(true, || {
            assert!(!proxy.0.has_exited(), "{}", lbd.bash("cat by-hand.log").out);
            TcpStream::connect(address).is_ok()
        });
        proxy
    }
}

impl Drop for ByHand {
    fn drop(&mut self) {
        if !self.0.has_exited() {
            let _ = kill_process_group(Pid::from_child(&self.0.0), Signal::KILL);
        }
    }
}

/// A DNS server on port 5353, which serves the file `hosts`.
pub fn dnsmasq(lbd: &Lbd, flags: &str) -> ByHand {
    let line = format!(
        "dnsmasq -k -C /dev/null --port=5353 --listen-address={} --bind-interfaces --no-resolv --no-hosts \
         --local=/test/ --addn-hosts=$PWD/hosts --user=root --pid-file= --log-facility=/dev/null {flags}",
        lbd.ip
    );
    ByHand::start(lbd, &line, (lbd.ip, 5353).into())
}
