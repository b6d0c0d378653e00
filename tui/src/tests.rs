//! The dashboard, driven by messages and read from a test terminal.

use lbctl_api::Error;
use lbctl_api::rpc::Update;
use lbctl_api::value::Timestamp;
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::crossterm::event::{Event, KeyCode, KeyModifiers, MouseEvent, MouseEventKind};
use ratatui::layout::Size;
use ratatui::style::Color;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::request::Request;
use crate::{Effect, Model, Msg, Options, update, view};

const NOW: i64 = 1_800_000_000_000;

fn id(number: u64) -> Uuid {
    Uuid::from_u64_pair(number << 32, number)
}

fn at(seconds_ago: i64) -> Timestamp {
    Timestamp::from_unix_millis(NOW - seconds_ago * 1000)
}

fn resource(
    number: u64,
    name: &str,
    (status, reason): (&str, Option<&str>),
    mut fields: Value,
) -> Value {
    let common = json!({"id": id(number), "name": name, "provisioning_status": "ACTIVE", "operating_status": status,
        "status_reason": reason, "project_id": "default", "created_at": at(900), "updated_at": at(900)});
    fields.as_object_mut().unwrap().extend(common.as_object().unwrap().clone());
    fields
}

fn member(number: u64, name: &str, status: &str) -> Value {
    let (pool, check) =
        (number / 10 * 10 + 2, if status == "ERROR" { "got 503, expected 200" } else { "got 200" });
    let fields = json!({"pool_id": id(pool), "address": format!("10.0.0.{number}"), "protocol_port": 80, "draining": status == "DRAINING",
        "pool_name": if pool == 12 { "blog" } else { "shop" }, "last_check": check, "online": status == "ONLINE"});
    resource(number, name, (status, (status == "ERROR").then_some(check)), fields)
}

fn problem(member: u64, kind: &str, severity: &str, message: &str) -> Value {
    json!({"kind": kind, "severity": severity, "message": message, "hint": "run `lbctl member disable shop s2`",
        "since": at(20), "resource_type": "member", "resource_id": id(member)})
}

fn point(seconds_ago: i64, requests: f64) -> Value {
    json!({"time": at(seconds_ago), "seconds": 1, "requests": requests, "bytes_in": requests * 90.0, "bytes_out": requests * 4000.0,
        "p95_ms": 20 + seconds_ago % 9, "errors": if (20..26).contains(&seconds_ago) { 9 } else { 0 }})
}

fn wave(scale: f64) -> Value {
    (0..90)
        .rev()
        .map(|ago| point(ago, scale * f64::from(10 + (ago as i32 % 30 - 15).abs())))
        .collect()
}

/// A healthy blog, and a shop with one member down and one draining.
fn sample() -> Box<Update> {
    let mut all = json!({
        "time": at(0),
        "loadbalancers": [],
        "listeners": [],
        "pools": [],
        "stats": {},
        "history": {},
    });
    for (base, name, health, counts) in [
        (10, "blog", ("ONLINE", None), [1, 1]),
        (20, "shop", ("DEGRADED", Some("1 of 3 members down")), [1, 3]),
    ] {
        let listen = [format!("192.0.2.{base}:80")];
        let lb = json!({
            "vip_address": format!("192.0.2.{base}"),
            "agents": ["host1"],
            "revision": 7,
            "applied_revision": 7,
            "old_workers": 0,
        });
        let listener = json!({"loadbalancer_id": id(base), "protocol": "HTTP", "protocol_port": 80, "default_pool_id": id(base + 2),
            "loadbalancer_name": name, "default_pool_name": name, "listen": listen});
        let pool = json!({"loadbalancer_id": id(base), "healthmonitor_id": id(1), "loadbalancer_name": name, "listener_ids": [id(base + 1)],
            "listen": listen, "online_count": counts[0], "member_count": counts[1]});
        for (offset, (list, fields)) in
            (0..).zip([("loadbalancers", lb), ("listeners", listener), ("pools", pool)])
        {
            all[list].as_array_mut().unwrap().push(resource(base + offset, name, health, fields));
        }
        all["history"][id(base).to_string()] = wave(base as f64);
        for part in base..base + 4 {
            let traffic = json!({
                "active_connections": 12,
                "queued": 0,
                "response_time_ms": 23,
                "latency": {"p50_ms": 9, "p95_ms": 23, "p99_ms": 1200},
                "responses_2xx": 1_234_567,
                "responses_5xx": 54,
            });
            all["stats"][id(part).to_string()] =
                json!({"traffic": traffic, "rate": point(0, 25.0 * base as f64)});
        }
    }
    all["members"] = json!([
        member(13, "b1", "ONLINE"),
        member(23, "s1", "ONLINE"),
        member(24, "s2", "ERROR"),
        member(25, "東京", "DRAINING")
    ]);
    let down = problem(
        24,
        "member_down",
        "warning",
        "member s2 of pool shop fails its checks: got 503, expected 200",
    );
    for list in ["loadbalancers", "listeners", "pools"] {
        all[list][1]["problems"] = json!([down]);
    }
    let monitor = json!({
        "type": "HTTP",
        "url_path": "/healthz",
        "timeout": 2,
        "expected_codes": "200",
        "pools": [id(12), id(22)],
        "pool_names": ["blog", "shop"],
    });
    all["monitors"] = json!([resource(1, "ping", ("ONLINE", None), monitor)]);
    all["agents"] = json!([{"host": "host1", "alive": true, "admin_state_up": true, "description": "", "heartbeat_timestamp": at(1),
        "started_at": at(900), "created_at": at(900), "loadbalancers": [id(10), id(20)], "version": "1.0.0", "instances": 2}]);
    all["events"] = json!([
        {"id": 1, "time": at(300), "kind": "updated", "message": "member s1 of pool shop updated: weight 2 → 1", "loadbalancer_name": "shop", "user": "root"},
        {"id": 2, "time": at(20), "kind": "member_down", "message": "member s2 of pool shop is down: \u{1b}[2J", "loadbalancer_name": "shop"},
    ]);
    serde_json::from_value(all).unwrap()
}

struct Dashboard(Model);

impl Dashboard {
    fn with(first: Box<Update>, size: (u16, u16), read_only: bool, colour: bool) -> Self {
        let clock = |time: Timestamp| time.to_string().replace('T', " ")[..19].to_owned();
        let mut model = Model::new(Options { read_only, colour, clock }, Size::new(size.0, size.1));
        update(&mut model, Msg::Connected(first));
        Self(model)
    }

    fn new() -> Self {
        Self::with(sample(), (80, 24), false, true)
    }

    /// Answers reads as the daemon would, and gives the changes that were sent.
    fn press(&mut self, keys: &str) -> Vec<Request> {
        let mut sent = Vec::new();
        for key in keys.chars() {
            let code = match key {
                '\n' => KeyCode::Enter,
                '\t' => KeyCode::Tab,
                '\x1b' => KeyCode::Esc,
                '\x08' => KeyCode::Backspace,
                other => KeyCode::Char(other),
            };
            for effect in update(&mut self.0, Msg::Input(Event::Key(code.into()))) {
                match effect {
                    Effect::Send(request) => sent.push(request),
                    Effect::FetchRates(_, id) => {
                        _ = update(
                            &mut self.0,
                            Msg::Rates(id, serde_json::from_value(wave(5.0)).unwrap()),
                        )
                    }
                    Effect::FetchConfig(lb) => {
                        _ = update(
                            &mut self.0,
                            Msg::Config(lb, Ok("global\n  nbthread 2\n".into())),
                        )
                    }
                    Effect::FetchLog(request) => {
                        let line = |status: u16, reason: &str| {
                            json!({"time": at(2), "host": "host1", "client": "192.0.2.9:4000",
                            "status": status, "failed": status >= 500, "reason": reason, "duration_ms": 12, "request": "GET /cart?\u{1b}[2J",
                            "request_host": "shop.example", "member": "10.0.0.23:80", "member_name": "s1", "pool": "shop", "response_ms": 11})
                        };
                        let lines = [line(200, "completed"), line(500, "the member answered 500")];
                        let lines = &lines[usize::from(request.matching.failed)..];
                        let page = serde_json::from_value(json!({"lines": lines})).unwrap();
                        _ = update(&mut self.0, Msg::Log(request, Box::new(Ok(page))))
                    }
                    Effect::FetchRollout(_) | Effect::Quit => {}
                }
            }
        }
        sent
    }

    fn commands(&mut self, keys: &str) -> Vec<String> {
        self.press(keys).into_iter().map(|request| request.command).collect()
    }

    fn draw(&self) -> TestBackend {
        let mut terminal =
            Terminal::new(TestBackend::new(self.0.size.width, self.0.size.height)).unwrap();
        terminal.draw(|frame| view(&self.0, frame)).unwrap();
        terminal.backend().clone()
    }

    fn names(&self) -> Vec<String> {
        self.0.rows.iter().map(|item| item.name(&self.0.data).into()).collect()
    }

    fn selected(&self) -> String {
        self.0.selected().unwrap().name(&self.0.data).into()
    }
}

const VIEWS: [(&str, &str); 14] = [
    ("problems", "p"),
    ("log", "L"),
    ("overview", ""),
    ("balancer", "\n"),
    ("pool", "\n\n"),
    ("config", "c"),
    ("members", "2"),
    ("monitors", "3"),
    ("pools_of_a_monitor", "3\n"),
    ("agents", "4"),
    ("events", "5"),
    ("help", "?"),
    ("form", "nweb\t:80\t10.0.0.1\n"),
    ("confirm", "D"),
];

#[test]
fn every_view_at_two_sizes() {
    for size @ (width, height) in [(80, 24), (160, 40)] {
        let mut screens: Vec<_> = VIEWS
            .iter()
            .map(|(name, keys)| (*name, Dashboard::with(sample(), size, false, true), *keys))
            .collect();
        screens.push(("empty", Dashboard::with(Box::default(), size, false, true), ""));
        let mut stale = Dashboard::with(sample(), size, false, true);
        update(
            &mut stale.0,
            Msg::Disconnected { reason: "lbd is not listening".into(), now: at(-12) },
        );
        screens.push(("stale", stale, ""));
        for (name, mut dashboard, keys) in screens {
            dashboard.press(keys);
            insta::assert_snapshot!(format!("{name}_{width}x{height}"), dashboard.draw());
        }
    }
}

#[test]
fn no_size_panics_and_no_view_leaks_an_escape_or_an_unwanted_colour() {
    for (_, keys) in VIEWS {
        for size in [0, 1, 2, 5, 17, 21, 40, 170]
            .into_iter()
            .flat_map(|width| [0, 1, 3, 4, 19, 41].map(|height| (width, height)))
        {
            let mut dashboard = Dashboard::with(sample(), size, false, false);
            dashboard.press(keys);
            let screen = dashboard.draw();
            assert!(screen.buffer().content.iter().all(|cell| cell.fg == Color::Reset
                && cell.bg == Color::Reset
                && !cell.symbol().contains('\x1b')));
        }
    }
}

#[test]
fn trouble_sorts_first_and_the_selection_follows_its_resource() {
    let mut dashboard = Dashboard::new();
    dashboard.press("2j");
    assert_eq!(
        (dashboard.names().join(" "), dashboard.selected()),
        ("s2 b1 s1 東京".into(), "b1".into())
    );
    let turned = json!({"time": at(-1), "members": [member(23, "s1", "ERROR")]});
    update(&mut dashboard.0, Msg::Updated(serde_json::from_value(turned).unwrap()));
    assert_eq!(
        (dashboard.names().join(" "), dashboard.selected()),
        ("s1 s2 b1 東京".into(), "b1".into())
    );
    update(&mut dashboard.0, Msg::Connected(sample()));
    assert_eq!(dashboard.selected(), "b1");
}

#[test]
fn a_member_that_starts_to_fail_requests_joins_the_problems() {
    let mut dashboard = Dashboard::new();
    dashboard.press("2!");
    assert_eq!(dashboard.names(), ["s2"]);
    let mut failing = member(23, "s1", "ONLINE");
    failing["problems"] = json!([problem(23, "requests_failing", "critical", "it fails")]);
    update(
        &mut dashboard.0,
        Msg::Updated(serde_json::from_value(json!({"members": [failing]})).unwrap()),
    );
    assert_eq!(dashboard.names(), ["s1", "s2"]);
    dashboard.press("gL");
    let asked = dashboard.0.data.log.next.clone().unwrap().matching;
    assert_eq!(json!([asked.pool, asked.member, asked.failed]), json!(["shop", "s1", true]));
    assert_eq!(dashboard.0.rows.len(), 1);
    dashboard.press("!/cart\n");
    let asked = dashboard.0.data.log.next.clone().unwrap().matching;
    assert_eq!(
        json!([asked.text, asked.failed, dashboard.0.rows.len()]),
        json!(["cart", false, 2])
    );
}

#[test]
fn no_key_does_nothing_in_silence() {
    for (keys, words) in [
        ("4E", "E (edit) does not apply here"),
        ("\nE", "Edit listener shop"),
        ("6n", "New certificate"),
        ("N", "New listener of load balancer shop"),
        ("c/nothing", "Nothing matches"),
        ("c/THREAD", "global"),
    ] {
        let mut dashboard = Dashboard::new();
        dashboard.press(keys);
        assert!(dashboard.draw().to_string().contains(words), "{keys}: {}", dashboard.draw());
    }
}

#[test]
fn rows_can_be_filtered_sorted_and_scrolled() {
    let mut dashboard = Dashboard::new();
    assert!(
        dashboard.press("2/SHOPd\x08\n").is_empty(),
        "letters only type while the filter has focus"
    );
    assert_eq!(dashboard.names(), ["s2", "s1", "東京"]);
    dashboard.press("!");
    assert_eq!(dashboard.names(), ["s2"]);
    dashboard.press("\x1bsSg");
    assert_eq!(dashboard.names(), ["東京", "s2", "s1", "b1"]);
    let wheel = MouseEvent {
        kind: MouseEventKind::ScrollDown,
        column: 0,
        row: 0,
        modifiers: KeyModifiers::NONE,
    };
    update(&mut dashboard.0, Msg::Input(Event::Mouse(wheel)));
    assert_eq!(dashboard.selected(), "s2");
}

#[test]
fn one_key_acts_unless_it_could_cut_traffic() {
    let mut dashboard = Dashboard::new();
    assert_eq!(
        dashboard.commands("2dxw7\n\x1bGe"),
        [
            "lbctl member drain shop s2",
            "lbctl member disable shop s2",
            "lbctl member update shop s2 --weight 7",
            "lbctl member enable shop '東京'",
        ]
    );
    assert!(
        dashboard.press("kd\nxnD\x1b").is_empty(),
        "the last member online needs a yes, and so does a delete"
    );
    assert_eq!(
        dashboard.commands("dy1Dy"),
        ["lbctl member drain shop s1", "lbctl lb delete shop --cascade"]
    );
}

#[test]
fn nothing_changes_when_read_only_or_stale_or_pasted() {
    let mut read_only = Dashboard::with(sample(), (80, 24), true, true);
    let mut stale = Dashboard::new();
    update(&mut stale.0, Msg::Disconnected { reason: String::new(), now: at(0) });
    for dashboard in [&mut read_only, &mut stale] {
        assert!(dashboard.press("2dxw7\nDyEn").is_empty() && dashboard.0.overlay.is_none());
        assert!(!dashboard.draw().to_string().contains("drain"));
    }
    let mut live = Dashboard::new();
    live.press("2");
    assert_eq!(update(&mut live.0, Msg::Input(Event::Paste("dx".into()))), []);
}

#[test]
fn an_edit_sends_what_changed_and_shows_a_refusal_beside_its_field() {
    let mut dashboard = Dashboard::new();
    let [request] = &dashboard.press("2E\x08\x08\t\x08999\n")[..] else {
        panic!("one request was expected")
    };
    assert_eq!(request.command, "lbctl member update shop s2 --unset name --weight 999");
    assert_eq!(json!(request.params), json!({"id": id(24), "name": null, "weight": "999"}));
    let refusal = Error::invalid("weight", "too heavy").hint("use less");
    update(&mut dashboard.0, Msg::Done { command: request.command.clone(), result: Err(refusal) });
    let screen = dashboard.draw().to_string();
    let mut below = screen.lines().skip_while(|line| !line.contains("› Weight")).skip(1);
    assert!(below.next().unwrap().contains("✗ too heavy; use less"), "{screen}");
}
