//! A web server for `scripts/demo`. It prints its address, then answers each request with its name.
//!
//! `demo-backend --free-address` prints a free loopback address and exits.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

fn main() -> io::Result<()> {
    let name = std::env::args().nth(1).unwrap_or_default();
    let listener = TcpListener::bind("127.0.0.1:0")?;
    writeln!(io::stdout(), "{}", listener.local_addr()?)?;
    if name == "--free-address" {
        return Ok(());
    }
    for stream in listener.incoming().flatten() {
        let name = name.clone();
        std::thread::spawn(move || serve(&stream, &name));
    }
    Ok(())
}

fn serve(mut stream: &TcpStream, name: &str) -> io::Result<()> {
    for line in BufReader::new(stream).lines() {
        if line?.is_empty() {
            let reply =
                format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{name}\n", name.len() + 1);
            stream.write_all(reply.as_bytes())?;
        }
    }
    Ok(())
}
