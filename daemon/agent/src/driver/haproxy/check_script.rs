//! Renders what a health check sends, and what it expects back.

use lbctl_api::value::{Address, CheckStep, Name, Part, Payload, Tag};

use super::check::{Check, HttpCheck, Script};
use super::config::{Config, bracketed, literal, quote};

/// A gRPC message that says SERVING.
const SERVING: &[u8] = b"\0\0\0\0\x02\x08\x01";

fn hex(bytes: &[u8], before_each: &str) -> String {
    bytes.iter().map(|byte| format!("{before_each}{byte:02x}")).collect()
}

fn exchange(out: &mut Config, send: Option<&[u8]>, expect: Option<&[u8]>) {
    out.line("option tcp-check");
    send.inspect(|bytes| out.line(format!("tcp-check send-binary {}", hex(bytes, ""))));
    expect.inspect(|bytes| out.line(format!("tcp-check expect binary {}", hex(bytes, ""))));
}

/// Logs in and out again. Since version 14, PostgreSQL then says whether it is a standby.
fn postgres_login(user: &str) -> Vec<u8> {
    let settings = format!("user\0{user}\0database\0postgres\0\0");
    [&(settings.len() as u32 + 8).to_be_bytes(), b"\0\x03\0\0", settings.as_bytes(), b"X\0\0\0\x04"]
        .concat()
}

/// A call of gRPC's health service, as raw HTTP/2. HAProxy's HTTP check cannot match a binary body.
fn grpc_call(service: &str, is_encrypted: bool) -> Vec<u8> {
    let frame = |kind: u8, flags: u8, stream: u32, payload: &[u8]| {
        [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload]
            .concat()
    };
    let headers = [
        (":method", "POST"),
        (":scheme", if is_encrypted { "https" } else { "http" }),
        (":path", "/grpc.health.v1.Health/Check"),
        (":authority", "localhost"),
        ("content-type", "application/grpc"),
        ("te", "trailers"),
    ];
    let header = |(name, value): (&str, &str)| {
        [&[0, name.len() as u8], name.as_bytes(), &[value.len() as u8], value.as_bytes()].concat()
    };
    let length = if service.len() < 128 {
        vec![service.len() as u8]
    } else {
        vec![service.len() as u8 | 128, (service.len() >> 7) as u8]
    };
    let message = if service.is_empty() {
        Vec::new()
    } else {
        [&[10], length.as_slice(), service.as_bytes()].concat()
    };
    let data = [&[0], &(message.len() as u32).to_be_bytes()[..], &message].concat();
    [
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(),
        frame(4, 0, 0, &[]),
        frame(1, 4, 1, &headers.map(header).concat()),
        frame(0, 1, 1, &data),
    ]
    .concat()
}

fn script(out: &mut Config, script: &Script) {
    let or_postgres =
        |user: &Option<Name>| user.as_ref().map_or("postgres", Name::as_str).to_owned();
    match script {
        Script::Exchange { send, expect } => exchange(
            out,
            send.as_ref().map(Payload::bytes).as_deref(),
            expect.as_ref().map(Payload::bytes).as_deref(),
        ),
        Script::Steps(steps) => {
            out.line("option tcp-check");
            steps.iter().for_each(|step| {
                out.line(match step {
                    CheckStep::Send(text) => {
                        format!("tcp-check send-binary {}", hex(&text.bytes(), ""))
                    }
                    CheckStep::Expect(text) => {
                        format!("tcp-check expect binary {}", hex(&text.bytes(), ""))
                    }
                    CheckStep::Match(regex) => {
                        format!("tcp-check expect rstring {}", quote(regex.as_str()))
                    }
                })
            });
        }
        // QUIT makes a replica fail at once, and not at the timeout.
        Script::Redis => exchange(out, Some(b"INFO replication\r\nQUIT\r\n"), Some(b"role:master")),
        Script::Mysql { user: None } => out.line("option mysql-check"),
        Script::Mysql { user: Some(user) } => {
            out.line(format!("option mysql-check user {} post-41", quote(user.as_str())))
        }
        Script::Postgres { user, is_primary: false } => {
            out.line(format!("option pgsql-check user {}", quote(&or_postgres(user))))
        }
        Script::Postgres { user, is_primary: true } => {
            exchange(out, Some(&postgres_login(&or_postgres(user))), Some(b"in_hot_standby\0off\0"))
        }
        Script::Smtp => out.line("option smtpchk"),
        Script::Grpc { service, is_encrypted } => exchange(
            out,
            Some(&grpc_call(service.as_ref().map_or("", Tag::as_str), *is_encrypted)),
            Some(SERVING),
        ),
    }
}

fn http(
    out: &mut Config,
    HttpCheck { method, path, version, host, expected, headers, body, drain_on_404 }: &HttpCheck,
) {
    let host = host.as_ref().map(|host| match host {
        Address::Ip(ip) => bracketed(*ip),
        Address::Name(name) => name.clone(),
    });
    let text = |parts: &[Part]| {
        parts
            .iter()
            .filter_map(|part| if let Part::Text(text) = part { Some(text.as_str()) } else { None })
            .collect()
    };
    let headers = host
        .map(|host| ("Host", host))
        .into_iter()
        .chain(headers.iter().map(|it| (it.name.as_str(), text(it.value.parts()))));
    let headers: String =
        headers.map(|(name, value)| format!(" hdr {} {}", quote(name), literal(&value))).collect();
    out.line("option httpchk");
    if *drain_on_404 {
        out.line("http-check disable-on-404");
    }
    out.line(format!(
        "http-check send meth {method} uri {} ver HTTP/{version}{headers}",
        quote(path.as_str())
    ));
    out.line(format!("http-check expect status {expected}"));
    body.iter().for_each(|text| {
        out.line(format!("http-check expect rstring '{}'", hex(&text.bytes(), r"\x")))
    });
}

pub fn render(out: &mut Config, check: &Check) {
    // The rest is written for each server.
    let Check {
        timeout,
        http: request,
        script: steps,
        interval: _,
        rise: _,
        fall: _,
        tls: _,
        server_name: _,
        is_plain: _,
        fast_interval: _,
        down_interval: _,
    } = check;
    out.line("log global");
    out.line("option log-health-checks");
    if !out.is_standalone {
        out.line("load-server-state-from-file global");
    }
    out.line(format!("timeout check {}ms", timeout.millis()));
    request.iter().for_each(|request| http(out, request));
    steps.iter().for_each(|steps| script(out, steps));
}
