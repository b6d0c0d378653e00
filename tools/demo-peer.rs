//! The backends and clients of `scripts/demo`, on loopback or else at `DEMO_IP`.
//!
//! ```text
//! demo-peer serve NAME [TEMPER]    print an address, then answer there with NAME
//! demo-peer load ADDRESS RATE      send about RATE requests a second, in waves
//! demo-peer free-address           print an address that nothing listens on
//! ```
//!
//! After a calm start, a `faulty` backend fails some requests and a `slow` one delays them all. Both
//! go on passing their checks.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

const CLIENTS: u32 = 8;
const CALM: Duration = Duration::from_secs(8);

/// From 0 to 1.
fn chance() -> f64 {
    RandomState::new().hash_one(0) as f64 / u64::MAX as f64
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let listen = || {
        let listener =
            TcpListener::bind((std::env::var("DEMO_IP").as_deref().unwrap_or("127.0.0.1"), 0))?;
        writeln!(io::stdout(), "{}", listener.local_addr()?)?;
        io::Result::Ok(listener)
    };
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["free-address"] => drop(listen()?),
        ["serve", name, ref temper @ ..] => {
            let (listener, started, delay) = (listen()?, Instant::now(), 0.002 + 0.02 * chance());
            thread::scope(|scope| {
                for stream in listener.incoming().flatten() {
                    scope.spawn(move || serve(&stream, name, temper, started, delay));
                }
            });
        }
        ["load", address, rate] => {
            let (address, rate): (SocketAddr, f64) = (address.parse()?, rate.parse()?);
            let (started, period) = (Instant::now(), 3.0 + 5.0 * chance());
            thread::scope(|scope| {
                (0..CLIENTS)
                    .for_each(|_| drop(scope.spawn(|| load(address, rate, started, period))))
            });
        }
        _ => {
            return Err(
                "usage: demo-peer serve NAME [faulty|slow] | load ADDRESS RATE | free-address"
                    .into(),
            );
        }
    }
    Ok(())
}

fn serve(
    mut stream: &TcpStream,
    name: &str,
    temper: &[&str],
    started: Instant,
    delay: f64,
) -> io::Result<()> {
    let mut lines = BufReader::new(stream).lines();
    while let Some(request) = lines.next().transpose()? {
        while lines.next().transpose()?.is_some_and(|header| !header.is_empty()) {}
        let is_page = request.contains("/page");
        let temper = if is_page && started.elapsed() > CALM { temper } else { &[] };
        let status = match temper {
            _ if !is_page => 200,
            ["faulty"] if chance() < 0.3 => 500,
            _ => [200, 200, 200, 200, 200, 200, 200, 200, 302, 404][(chance() * 9.9) as usize],
        };
        let padding = if is_page { (chance() * 9000.0) as usize } else { 0 };
        let pause = if temper == ["slow"] { 0.6 + 0.6 * chance() } else { delay * chance() * 2.0 };
        thread::sleep(Duration::from_secs_f64(pause));
        let body = format!("{name}{}\n", " ".repeat(padding));
        stream.write_all(
            format!("HTTP/1.1 {status} Demo\r\nContent-Length: {}\r\n\r\n{body}", body.len())
                .as_bytes(),
        )?;
    }
    Ok(())
}

fn load(address: SocketAddr, rate: f64, started: Instant, period: f64) {
    loop {
        let phase = started.elapsed().as_secs_f64() / period;
        let wave = 1.0 + 0.45 * phase.sin() + 0.2 * (2.7 * phase).sin();
        let next = Instant::now()
            + Duration::from_secs_f64(2.0 * chance() * f64::from(CLIENTS) / (rate * wave));
        let _ = TcpStream::connect(address).and_then(|mut stream| {
            stream.write_all(b"GET /page HTTP/1.1\r\nHost: demo\r\nConnection: close\r\n\r\n")?;
            stream.read_to_end(&mut Vec::new())
        });
        thread::sleep(next.saturating_duration_since(Instant::now()));
    }
}
