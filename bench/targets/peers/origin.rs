//! The members behind every product.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;

use super::clients::{FRAME_FROM_CLIENT, FRAME_FROM_SERVER, WEBSOCKET_ACCEPT, ask};
use crate::baseline::{ByHand, until};
use crate::harness::own_ip;

/// Two members, which answer at once with their names, and which echo on a WebSocket.
pub struct Origin {
    pub a: SocketAddr,
    pub b: SocketAddr,
    _haproxy: ByHand,
}

impl Origin {
    pub fn start() -> Self {
        let ip = own_ip();
        let [a, b] = [21_001, 21_002].map(|port| SocketAddr::from((ip, port)));
        let listener = TcpListener::bind((ip, 0)).unwrap();
        let websockets = listener.local_addr().unwrap();
        thread::spawn(move || {
            for stream in listener.incoming().map_while(Result::ok) {
                thread::spawn(move || echo(&stream));
            }
        });
        let member = |name, address| {
            format!(
                "listen {name}\n mode http\n bind {address}\n server echo {websockets}\n \
                http-request return status 200 content-type text/plain string {name} unless {{ hdr(upgrade) -m found }}\n"
            )
        };
        let config = format!("global\n nbthread 1\n{}{}", member("a", a), member("b", b));
        let haproxy = ByHand::detached(&config);
        until(|| ask(b, "test").is_some());
        Self { a, b, _haproxy: haproxy }
    }
}

/// Knows only the one key and the one frame that the benchmark's client sends.
fn echo(mut stream: &TcpStream) -> io::Result<()> {
    let mut reader = BufReader::new(stream);
    while reader.read_line(&mut String::new())? > "\r\n".len() {}
    let head = format!(
        "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: {WEBSOCKET_ACCEPT}\r\n\r\n"
    );
    stream.write_all(head.as_bytes())?;
    let mut frame = [0; FRAME_FROM_CLIENT.len()];
    while reader.read_exact(&mut frame).is_ok() && frame == FRAME_FROM_CLIENT {
        stream.write_all(&FRAME_FROM_SERVER)?;
    }
    Ok(())
}
