//! What the dashboard costs with 10,000 members, against a real `lbd` and HAProxy.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::print_stdout,
    clippy::print_stderr,
    reason = "a benchmark reports, or fails"
)]

mod common;

use std::time::Duration;

use common::harness::{self, Lbd, PATIENCE};
use common::{cpu_seconds, millis, quantile};
use lbctl_api::client::Client;
use lbctl_api::rpc::{Reading, Update};
use lbctl_api::value::Timestamp;
use lbctl_tui::ratatui::crossterm::event::{Event, KeyCode};
use lbctl_tui::ratatui::layout::{Rect, Size};
use lbctl_tui::ratatui::prelude::CrosstermBackend;
use lbctl_tui::ratatui::{Terminal, TerminalOptions, Viewport};
use lbctl_tui::{Model, Msg, Options, update, view};
use serde_json::{Value, json};

const BALANCERS: u16 = 20;
const MEMBERS_EACH: u16 = 500;
const FRAMES: usize = 300;
const IDLE: Duration = Duration::from_secs(20);

/// Times handling a message and drawing the frame after it, and gives the 99th percentile in ms.
fn frames(name: &str, first: &Update, keys: &str, mut message: impl FnMut(usize) -> Msg) -> f64 {
    let mut model = Model::new(
        Options { read_only: false, colour: true, clock: Timestamp::local },
        Size::new(200, 50),
    );
    let options = TerminalOptions { viewport: Viewport::Fixed(Rect::new(0, 0, 200, 50)) };
    let mut terminal =
        Terminal::with_options(CrosstermBackend::new(std::io::sink()), options).unwrap();
    update(&mut model, Msg::Connected(first.clone().into()));
    keys.chars().for_each(|c| drop(update(&mut model, key(c))));
    let frame = |index| {
        let message = message(index);
        millis(|| {
            update(&mut model, message);
            terminal.draw(|frame| view(&model, frame)).unwrap();
        })
    };
    let times: Vec<_> = (0..FRAMES).map(frame).collect();
    let [median, p99] = [0.5, 0.99].map(|share| quantile(&times, share));
    println!("{name:44} median {median:.1} ms, p99 {p99:.1} ms");
    p99
}

fn key(c: char) -> Msg {
    Msg::Input(Event::Key(KeyCode::Char(c).into()))
}

fn main() {
    let lbd = Lbd::new();
    let mut client = Client::connect(Some(&lbd.socket)).unwrap();
    for index in 0..BALANCERS {
        // With no monitor and no client, nothing is ever sent to these.
        let members: Vec<_> = (1..=MEMBERS_EACH)
            .map(|port| json!({"address": lbd.ip, "protocol_port": port}))
            .collect();
        let pool = json!({
            "name": format!("pool{index}"),
            "listen": lbd.port(index),
            "members": members,
            "wait": 30,
        });
        client.call::<Value>("pool.create", pool, PATIENCE).unwrap();
    }
    let first: Update = client.call("subscribe", json!({}), PATIENCE).unwrap();
    drop(client);

    let busy = |round: usize| {
        let reading = |index: usize| {
            let mut reading = Reading::default();
            reading.rate.rate.requests = ((index * 7919 + round * 104_729) % 1000) as f32;
            reading
        };
        let stats = first
            .members
            .iter()
            .enumerate()
            .map(|(index, member)| (member.id.uuid(), reading(index)))
            .collect();
        Msg::Updated(Update { time: Timestamp::now(), stats, ..Update::default() }.into())
    };
    let turned = |round: usize| {
        Msg::Updated(
            Update { members: vec![first.members[round].clone()], ..Update::default() }.into(),
        )
    };
    let slowest = [
        frames("overview, every member's figures new", &first, "", busy),
        frames("all members, scrolling", &first, "2", |_| key(' ')),
        frames("all members, one status new", &first, "2", turned),
        frames("all members, every figure new", &first, "2", busy),
        frames("all members by rate, every figure new", &first, "2ssssss", busy),
    ];

    let mut top = harness::Terminal::open(&lbd, "top");
    top.sees(&["500/500"]);
    top.press("2");
    top.sees(&["of 10000"]);
    let before = [top.pid(), lbd.pid()].map(cpu_seconds);
    std::thread::sleep(IDLE);
    let share = |pid, before| 100.0 * (cpu_seconds(pid) - before) / IDLE.as_secs_f64();
    let (dashboard, daemon) = (share(top.pid(), before[0]), share(lbd.pid(), before[1]));
    println!(
        "idle: the dashboard takes {dashboard:.2}% of a core, and lbd {daemon:.1}% to sample for it"
    );
    assert!(slowest.iter().all(|time| *time < 5.0) && dashboard < 1.0, "over budget");
}
