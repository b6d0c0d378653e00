//! The clients that judge a product. None of them retries.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::config::Certificate;
use crate::harness::{Connection, PATIENCE, Ran, Reply};

/// The example key of RFC 6455, and the answer to it.
const WEBSOCKET_KEY: &str = "dGhlIHNhbXBsZSBub25jZQ==";
pub const WEBSOCKET_ACCEPT: &str = "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=";
/// The text `x`. A client's frame has a mask, here of zeros.
pub const FRAME_FROM_CLIENT: [u8; 7] = [0x81, 0x81, 0, 0, 0, 0, b'x'];
pub const FRAME_FROM_SERVER: [u8; 3] = [0x81, 1, b'x'];

/// Caddy answers a request that matches no route with status 200 and no body.
fn is_from_member(reply: &Reply) -> bool {
    reply.status == 200 && !reply.body.is_empty()
}

/// The reply to one request on a new connection, if a member gave it.
pub fn ask(address: SocketAddr, host: &str) -> Option<Reply> {
    let reply = Connection::open(address).and_then(|mut it| it.ask(host, "/", ""));
    reply.ok().filter(is_from_member)
}

/// Sends a request every millisecond or so until `stopping`, and counts those that fail.
pub fn failures(address: SocketAddr, host: &str, keeps_open: bool, stopping: &AtomicBool) -> u32 {
    let headers = if keeps_open { "" } else { "Connection: close\r\n" };
    let (mut failed, mut kept) = (0, None);
    while !stopping.load(Ordering::SeqCst) {
        let connection = kept.take().map_or_else(|| Connection::open(address), Ok);
        match connection.and_then(|mut it| Ok((it.ask(host, "/", headers)?, it))) {
            Ok((reply, connection)) if is_from_member(&reply) => {
                let stays_open = keeps_open && reply.header("connection") != Some("close");
                kept = stays_open.then_some(connection);
            }
            _ => failed += 1,
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    failed
}

/// Requests a second, and their p99 in ms. The script connects to `address` whatever the URL says,
/// so `host` can be the name in the TLS handshake and needs no DNS.
pub fn wrk(dir: &Path, scheme: &str, address: SocketAddr, host: &str, seconds: u32) -> [f64; 2] {
    let script = format!(
        "wrk.resolve = function(_, port) wrk.addrs = wrk.lookup('{}', port) end
        done = function(all, latency)
            io.stderr:write(all.requests / all.duration * 1e6, ' ', latency:percentile(99) / 1000, ' ', all.errors.status)
        end",
        address.ip()
    );
    std::fs::write(dir.join("wrk.lua"), script).unwrap();
    let mut wrk = Command::new("wrk");
    wrk.args([
        "-t1",
        "-c32",
        &format!("-d{seconds}s"),
        "-s",
        "wrk.lua",
        "-H",
        &format!("Host: {host}"),
    ]);
    wrk.arg(format!("{scheme}://{host}:{}/", address.port())).current_dir(dir);
    let ran = Ran::from(wrk.output().unwrap()).succeeded();
    let figures: Vec<f64> = ran.err.split(' ').map(|figure| figure.parse().unwrap()).collect();
    assert!(figures[0] > 0.0 && figures[2] == 0.0, "{}", ran.out);
    [figures[0], figures[1]]
}

fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(PATIENCE)).map(|()| stream)
}

pub struct WebSocket(TcpStream);

impl WebSocket {
    pub fn open(address: SocketAddr, host: &str) -> io::Result<Self> {
        let mut stream = connect(address)?;
        let request = format!(
            "GET / HTTP/1.1\r\nHost: {host}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: {WEBSOCKET_KEY}\r\n\r\n"
        );
        stream.write_all(request.as_bytes())?;
        let (mut head, mut byte) = (String::new(), [0]);
        while !head.ends_with("\r\n\r\n") {
            stream.read_exact(&mut byte)?;
            head.push(byte[0].into());
        }
        if head.starts_with("HTTP/1.1 101 ") {
            Ok(Self(stream))
        } else {
            Err(io::Error::other(head))
        }
    }

    pub fn echoes(&mut self) -> bool {
        let mut frame = [0; FRAME_FROM_SERVER.len()];
        self.0.write_all(&FRAME_FROM_CLIENT).and_then(|()| self.0.read_exact(&mut frame)).is_ok()
            && frame == FRAME_FROM_SERVER
    }
}

/// Whether a client that asks for the certificate's name gets that certificate. Starting `openssl`
/// would take longer than some changes do. So this begins a handshake of TLS 1.2, in which the
/// certificate is not encrypted.
pub fn presents(address: SocketAddr, certificate: &Certificate) -> bool {
    let der = certificate.der.as_slice();
    server_hello(address, &certificate.host)
        .is_ok_and(|messages| messages.windows(der.len()).any(|window| window == der))
}

const HANDSHAKE_RECORD: u8 = 22;
const SERVER_HELLO_DONE: [u8; 4] = [14, 0, 0, 0];

fn server_hello(address: SocketAddr, host: &str) -> io::Result<Vec<u8>> {
    let mut stream = connect(address)?;
    stream.write_all(&client_hello(host))?;
    let (mut messages, mut head) = (Vec::new(), [0; 5]);
    while !messages.ends_with(&SERVER_HELLO_DONE) {
        stream.read_exact(&mut head)?;
        if head[0] != HANDSHAKE_RECORD {
            break;
        }
        let length = u16::from_be_bytes([head[3], head[4]]);
        (&stream).take(length.into()).read_to_end(&mut messages)?;
    }
    Ok(messages)
}

fn client_hello(host: &str) -> Vec<u8> {
    // `head`, the length of `body` in two bytes, and `body`.
    let sized = |head: &[u8], body: &[u8]| {
        [head, &u16::try_from(body.len()).unwrap().to_be_bytes(), body].concat()
    };
    let extensions = [
        sized(&[0, 0], &sized(&[], &sized(&[0], host.as_bytes()))), // The server's name
        sized(&[0, 10], &sized(&[], &[0, 23])),                     // The curve P-256
        sized(&[0, 11], &[1, 0]),                                   // Uncompressed points
        sized(&[0, 13], &sized(&[], &[4, 3])),                      // ECDSA with SHA-256
    ];
    let hello = [
        vec![3, 3],                // TLS 1.2
        vec![7; 32],               // The client's random bytes
        vec![0],                   // No session
        sized(&[], &[0xc0, 0x2b]), // ECDHE-ECDSA-AES128-GCM-SHA256
        vec![1, 0],                // No compression
        sized(&[], &extensions.concat()),
    ];
    sized(&[HANDSHAKE_RECORD, 3, 1], &sized(&[1, 0], &hello.concat()))
}
