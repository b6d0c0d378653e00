//! Passes stored lines on to syslog and to a file of JSON. A slow destination holds nothing else up.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::net::UdpSocket;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Duration;

use lbctl_api::rpc::LogLine;
use lbctl_api::value::Ip;
use rustix::fs::OFlags;
use serde::Serialize;

use crate::access_log::protocol::{Settings, Syslog};

/// A batch comes from at most 64 kB of a proxy's lines.
const BATCHES_QUEUED: usize = 64;
/// The facility local0, with the severities info and warning.
const PRIORITIES: [u8; 2] = [134, 132];

#[derive(Serialize)]
pub struct Shipped {
    pub loadbalancer: String,
    #[serde(flatten)]
    pub line: LogLine,
}

pub struct Shipping(SyncSender<Vec<Shipped>>);

/// Opens the file each time, so that it can be rotated with no signal.
fn to_file(path: &Path, batch: &[Shipped]) -> io::Result<()> {
    let mut text = Vec::new();
    for line in batch {
        serde_json::to_writer(&mut text, line)?;
        text.push(b'\n');
    }
    let no_links = OFlags::NOFOLLOW.bits().cast_signed();
    let mut file = OpenOptions::new()
        .append(true)
        .create(true)
        .mode(0o640)
        .custom_flags(no_links)
        .open(path)?;
    file.write_all(&text)
}

fn to_syslog(syslog: &Syslog, batch: &[Shipped]) -> io::Result<()> {
    let each = |send: &dyn Fn(&[u8]) -> io::Result<usize>| {
        batch.iter().try_for_each(|it| {
            let priority = PRIORITIES[usize::from(it.line.failed)];
            send(format!("<{priority}>lbctl: {}", serde_json::to_string(it)?).as_bytes()).map(drop)
        })
    };
    match syslog {
        Syslog::Socket(path) => {
            let socket = UnixDatagram::unbound()?;
            socket.set_write_timeout(Some(Duration::from_secs(1)))?;
            each(&|bytes| socket.send_to(bytes, path))
        }
        Syslog::Udp(address) => {
            let socket = UdpSocket::bind((Ip::from(address.ip()).any().get(), 0))?;
            socket.connect(address)?;
            each(&|bytes| socket.send(bytes))
        }
    }
}

impl Shipping {
    /// None if the settings name no destination. `complain` is told of each failure.
    pub fn start(settings: &Settings, complain: impl Fn(String) + Send + 'static) -> Option<Self> {
        let (Settings { syslog, file, .. }, (queue, batches)) =
            (settings.clone(), sync_channel::<Vec<Shipped>>(BATCHES_QUEUED));
        if syslog.is_none() && file.is_none() {
            return None;
        }
        let ship = move || {
            for batch in batches {
                if let Some((path, Err(error))) = file.as_ref().map(|it| (it, to_file(it, &batch)))
                {
                    complain(format!(
                        "cannot write access log lines to {}: {error}",
                        path.display()
                    ));
                }
                if let Some(Err(error)) = syslog.as_ref().map(|it| to_syslog(it, &batch)) {
                    complain(format!("cannot send access log lines to syslog: {error}"));
                }
            }
        };
        std::thread::Builder::new().name("shipping".into()).spawn(ship).ok().map(|_| Self(queue))
    }

    /// False if the destination is too far behind, so that the batch is dropped.
    pub fn offer(&self, batch: Vec<Shipped>) -> bool {
        self.0.try_send(batch).is_ok()
    }
}
