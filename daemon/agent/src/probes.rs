//! Runs one health check on one member. Results are worded like those of the HAProxy driver.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use lbctl_api::Result;
use lbctl_api::model::*;
use lbctl_api::remote::crypto;
use lbctl_api::text::root_cause;
use lbctl_api::value::{HttpVersion, Ip, MonitorType};
use socket2::{Domain, Protocol, Socket, Type};
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::timeout;
use uuid::Uuid;

/// What was seen, whether the check passed or failed.
pub type ProbeResult = Result<String, String>;

fn cause(error: &dyn std::error::Error) -> String {
    root_cause(error).split(" (os error").next().unwrap_or_default().to_lowercase()
}

/// Opens an ICMP socket, and returns whether it is raw. A raw socket also receives the IPv4 header.
pub fn ping_socket(is_ipv4: bool) -> io::Result<(Socket, bool)> {
    let (domain, protocol) =
        if is_ipv4 { (Domain::IPV4, Protocol::ICMPV4) } else { (Domain::IPV6, Protocol::ICMPV6) };
    let open = |kind: Type| Socket::new(domain, kind.nonblocking(), Some(protocol));
    let socket = open(Type::DGRAM)
        .map(|socket| (socket, false))
        .or_else(|_| open(Type::RAW).map(|socket| (socket, true)));
    socket.map_err(|error| {
        io::Error::other(format!(
            "a PING monitor needs CAP_NET_RAW, or lbd's group in net.ipv4.ping_group_range: {error}"
        ))
    })
}

async fn ping(ip: IpAddr) -> io::Result<String> {
    let ((socket, is_raw), token, mut reply) =
        (ping_socket(ip.is_ipv4())?, Uuid::new_v4().into_bytes(), [0; 128]);
    let socket = UdpSocket::from_std(socket.into())?;
    // The kernel fills in IPv6's checksum.
    let echo = etherparse::Icmpv4Type::EchoRequest(etherparse::IcmpEchoHeader { id: 0, seq: 0 });
    let mut request =
        [etherparse::Icmpv4Header::with_checksum(echo, &token).to_bytes().as_slice(), &token]
            .concat();
    let reply_type = if ip.is_ipv4() { 0 } else { 129 };
    if ip.is_ipv6() {
        request[0] = 128;
    }
    socket.connect((ip, 0)).await?;
    socket.send(&request).await?;
    loop {
        let length = socket.recv(&mut reply).await?;
        let header = if is_raw && ip.is_ipv4() { usize::from(reply[0] & 0xf) * 4 } else { 0 };
        if reply[..length].ends_with(&token) && reply.get(header) == Some(&reply_type) {
            return Ok("answered a ping".into());
        }
    }
}

/// Sends up to three pings. None if this host cannot send one there.
pub async fn answers_ping(ip: IpAddr, time_limit: Duration) -> Option<bool> {
    UdpSocket::bind((Ip::from(ip).any().get(), 0)).await.ok()?.connect((ip, 9)).await.ok()?;
    ping_socket(ip.is_ipv4()).ok()?;
    for _ in 0..3 {
        if matches!(timeout(time_limit, ping(ip)).await, Ok(Ok(_))) {
            return Some(true);
        }
    }
    Some(false)
}

async fn udp(address: SocketAddr) -> io::Result<String> {
    let socket = UdpSocket::bind((Ip::from(address.ip()).any().get(), 0)).await?;
    socket.connect(address).await?;
    socket.send(b"").await?;
    // A refusal arrives as an error on the socket, which a plain read does not wait for.
    socket.ready(tokio::io::Interest::READABLE | tokio::io::Interest::ERROR).await?;
    socket.take_error()?.map_or(Ok("answered".into()), Err)
}

async fn http(monitor: &Monitor, address: SocketAddr) -> Result<ProbeResult, reqwest::Error> {
    let _already_installed = crypto().install_default();
    let mut client = reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .tls_danger_accept_invalid_certs(true);
    let mut host = address.to_string();
    if let Some(name) = &monitor.domain_name {
        (client, host) =
            (client.resolve(name.as_str(), address), format!("{name}:{}", address.port()));
    }
    let (scheme, path) = (monitor.kind.flag_value(), monitor.url_path.clone().unwrap_or_default());
    let method = monitor.http_method.unwrap_or_default().as_str().parse().unwrap_or_default();
    let version = if monitor.http_version == Some(HttpVersion::V1_1) {
        reqwest::Version::HTTP_11
    } else {
        reqwest::Version::HTTP_10
    };
    let mut request =
        client.build()?.request(method, format!("{scheme}://{host}{path}")).version(version);
    if let Some(name) = &monitor.domain_name {
        request = request.header("Host", name.as_str());
    }
    let (code, expected) = (
        request.send().await?.status().as_u16(),
        monitor.expected_codes.clone().unwrap_or_default(),
    );
    Ok(if expected.contains(code) {
        Ok(format!("got {code}"))
    } else {
        Err(format!("got {code}, expected {expected}"))
    })
}

pub async fn run(monitor: &Monitor, address: SocketAddr) -> ProbeResult {
    let check = async {
        match monitor.kind {
            MonitorType::Http | MonitorType::Https => {
                http(monitor, address).await.unwrap_or_else(|error| Err(cause(&error)))
            }
            // The plugin refuses these where the agent would have to run them.
            kind @ (MonitorType::Redis
            | MonitorType::Mysql
            | MonitorType::Postgres
            | MonitorType::Smtp
            | MonitorType::Grpc) => Err(format!("only HAProxy can run a {kind} check")),
            MonitorType::Ping => ping(address.ip()).await.map_err(|error| cause(&error)),
            MonitorType::UdpConnect => udp(address).await.map_err(|error| cause(&error)),
            MonitorType::Tcp | MonitorType::TlsHello => TcpStream::connect(address)
                .await
                .map(|_| "connected".into())
                .map_err(|error| cause(&error)),
        }
    };
    let time_limit = monitor.timeout.unwrap_or(monitor.delay);
    timeout(time_limit.get(), check).await.unwrap_or_else(|_| match monitor.kind {
        MonitorType::UdpConnect => Ok("not refused".into()),
        _ => Err(format!("no response within {time_limit}")),
    })
}
