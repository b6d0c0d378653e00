//! Seeded properties over random valid load balancers, and a fixture for the planner's tests.

use std::sync::Arc;

use lbctl_api::link::Health;
use lbctl_api::model::*;
use lbctl_api::rules::{Check, check_tree};
use lbctl_api::value::*;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use proptest::{collection, option};
use serde_json::{Value, json};
use uuid::Uuid;

use super::model::{Proxy, Shape, Tuning};
use super::plan::Plan;
use super::{plan, render};
use crate::driver::addresses::Resolved;

fn id(serial: u64) -> Uuid {
    Uuid::from_u64_pair(0xabc, serial)
}

fn record<S: Spec>(serial: u64, fields: Value) -> Arc<Record<S>> {
    Arc::new(Record {
        as_given: None,
        id: id(serial).into(),
        project_id: Project::default(),
        serial,
        created_at: Timestamp::default(),
        updated_at: Timestamp::default(),
        created_revision: 1,
        revision: 1,
        spec: lbctl_api::fields::Fields::of(&fields).unwrap().parse().unwrap(),
    })
}

pub fn proxy(tree: Tree) -> Option<Proxy> {
    let shape =
        Shape::new(&tree, 0, Tuning { threads: 2, old_worker_lifetime_ms: 60_000, account: None })?;
    Some(Proxy::new(shape, &tree, &Resolved::new(), None).0)
}

/// One HTTP listener, and a monitored pool of two members.
pub fn monitored_proxy() -> (Proxy, [MemberId; 2]) {
    let member = |serial| {
        record(
            serial,
            json!({"pool_id": id(2), "address": "127.0.0.1", "protocol_port": 9000 + serial}),
        )
    };
    let tree = Tree {
        member_cidrs: Vec::new(),
        challenges: Vec::new(),
        policies: Vec::new(),
        certificates: Vec::new(),
        loadbalancer: record(1, json!({"vip_address": "127.0.0.1"})),
        listeners: vec![record(
            3,
            json!({
                "loadbalancer_id": id(1),
                "protocol": "http",
                "protocol_port": 80,
                "default_pool_id": id(2),
            }),
        )],
        pools: vec![PoolTree {
            pool: record(2, json!({"loadbalancer_id": id(1)})),
            monitor: Some(record(4, json!({"type": "http"}))),
            members: vec![member(5), member(6)],
        }],
    };
    (proxy(tree).unwrap(), [id(5).into(), id(6).into()])
}

fn any_ip() -> impl Strategy<Value = &'static str> + Clone {
    select(&["127.0.0.1", "127.0.0.9", "::1", "2001:db8::7"][..])
}

fn any_timeout() -> impl Strategy<Value = u64> {
    select(&[0, 1, 5000, 2_073_600_000][..])
}

/// Leaves out what nginx carries.
fn without<T: PartialEq>(all: Vec<T>, udp: T) -> Vec<T> {
    all.into_iter().filter(|it| *it != udp).collect()
}

fn pool_options() -> Vec<(String, Value)> {
    let all = json!({"http2": true, "eject_after": 1000, "slow_start": 0, "retries": 1, "member_connection_limit": 1, "close_on_down": true,
    "first_backup_only": true, "timeout_queue": 0, "tcp_keepalive": true, "maintenance": true, "timeout_member_connect": 1});
    all.as_object().unwrap().clone().into_iter().collect()
}

fn mostly_true() -> impl Strategy<Value = bool> {
    proptest::bool::weighted(0.85)
}

prop_compose! {
    fn any_member()(
        address in any_ip(), weight in 0..=256, backup: bool, draining: bool, up in mostly_true(),
        probed in option::of(any_ip()), probe_port in option::of(1..=65535),
    ) -> Value {
        json!({"address": address, "weight": weight, "backup": backup, "draining": draining, "admin_state_up": up,
            "monitor_address": probed, "monitor_port": probe_port})
    }
}

prop_compose! {
    fn any_monitor()(
        kind in select(without(super::driver::provider().monitor_types, MonitorType::UdpConnect)), delay in select(&[0.1, 2.0, 86_400.0][..]),
        rise in 1..=10, fall in 1..=10, method in select(HttpMethod::ALL), path in r##"/[!-~'"#$%;\\]{0,254}"##,
        codes in select(&["200", "200,301,599", "100-599"][..]), version in select(HttpVersion::ALL),
        domain in option::of("[a-z0-9_]{1,63}\\.test"),
    ) -> Value {
        let mut monitor = json!({
            "type": kind,
            "delay": delay,
            "max_retries": rise,
            "max_retries_down": fall,
        });
        if kind.is_http() {
            let http = json!({"http_method": method, "url_path": path, "expected_codes": codes, "http_version": version,
                "domain_name": domain.filter(|_| version == HttpVersion::V1_1)});
            monitor.as_object_mut().unwrap().extend(http.as_object().unwrap().clone());
        }
        monitor
    }
}

prop_compose! {
    fn any_pool()(
        protocol in select(without(super::driver::provider().pool_protocols, PoolProtocol::Udp)), algorithm in select(Algorithm::ALL),
        persistence in option::of(select(PersistenceType::ALL)), cookie in "[-_.!*+^|~%&a-zA-Z0-9]{1,255}",
        up in mostly_true(), monitor in option::of(any_monitor()), members in collection::vec(any_member(), 0..4),
        options in proptest::sample::subsequence(pool_options(), 0..6),
    ) -> (Value, Option<Value>, Vec<Value>) {
        let reads_http = !matches!(protocol, PoolProtocol::Tcp | PoolProtocol::Https);
let algorithm = if reads_http || !matches!(algorithm, Algorithm::Header | Algorithm::Cookie | Algorithm::Path | Algorithm::Query) { algorithm } else { Algorithm::RoundRobin };
let hash_key = matches!(algorithm, Algorithm::Header | Algorithm::Cookie | Algorithm::Query).then(|| cookie.clone());
        let persistence = persistence.filter(|kind| reads_http || *kind == PersistenceType::SourceIp)
            .map(|kind| json!({
                "type": kind,
                "cookie_name": (kind == PersistenceType::AppCookie).then_some(cookie),
            }));
        let mut pool = json!({"loadbalancer_id": id(1), "protocol": protocol, "lb_algorithm": algorithm,
            "session_persistence": persistence, "admin_state_up": up, "hash_key": hash_key});
        pool.as_object_mut().unwrap().extend(options.into_iter().filter(|(name, _)| reads_http || name != "http2"));
        (pool, monitor, members)
    }
}

const KEY_PAIR: u64 = 90;
const AUTHORITY: u64 = 91;

prop_compose! {
    fn any_termination()(
        clients in select(ClientAuthentication::ALL), hsts in option::of(0..=63_072_000),
        oldest in 0..TlsVersion::ALL.len(), alpn in select(vec![json!(["h2", "http/1.1"]), json!(["http/1.1"])]),
    ) -> Value {
        json!({
            "default_tls_container_ref": id(KEY_PAIR),
            "client_ca_tls_container_ref": id(AUTHORITY), "client_authentication": clients,
            "hsts_max_age": hsts, "tls_versions": &TlsVersion::ALL[oldest..],
            "alpn_protocols": alpn,
        })
    }
}

fn certificate(serial: u64, kind: CertificateKind) -> Arc<Record<Certificate>> {
    record(
        serial,
        json!({
            "type": kind, "subject": "", "issuer": "", "names": [], "fingerprint": "",

        }),
    )
}

/// One self-signed pair stands for every certificate.
fn write_keys(dir: &std::path::Path, proxy: &Proxy) {
    let made = rcgen::generate_simple_self_signed(["a.test".to_owned()]).unwrap();
    let pem = made.cert.pem() + &made.signing_key.serialize_pem();
    let pems = proxy.certificates.keys().map(|id| (super::tls::pem_file(*id), pem.clone()));
    let lists = super::assets::texts(&proxy.shape);
    let maps = proxy.shape.tables().map(|id| (super::files::map_file(id), String::new()));
    pems.chain(lists)
        .chain(maps)
        .for_each(|(name, text)| std::fs::write(dir.join(name), text).unwrap());
}

prop_compose! {
    fn any_listener()(
        protocol in select(without(super::driver::provider().listener_protocols, ListenerProtocol::Udp)), tls in any_termination(),
        limit in select(&[-1, 1, 1_000_000][..]),
        client in any_timeout(), data in any_timeout(), connect in any_timeout(), inspect in any_timeout(),
        headers in collection::btree_map(select(ForwardedHeader::ALL), any::<bool>(), 0..6),
        networks in select(&[0, 1, 150][..]), pool in 0..4_usize, up in mostly_true(),
    ) -> (Value, usize) {
        let cidrs: Vec<_> = (0..networks).map(|n| if n % 2 == 0 { format!("10.{n}.0.0/16") } else { format!("fd00:{n}::/32") }).collect();
        let ends_tls = protocol == ListenerProtocol::TerminatedHttps;
        let mut headers = headers;
        headers.retain(|header, _| protocol.is_http() && (ends_tls || *header <= ForwardedHeader::Proto));
        let mut listener = json!({
            "loadbalancer_id": id(1), "protocol": protocol, "connection_limit": limit,
            "timeout_client_data": client, "timeout_member_data": data,
            "timeout_member_connect": connect, "timeout_tcp_inspect": inspect,
            "allowed_cidrs": cidrs, "admin_state_up": up, "insert_headers": headers,
        });
        if ends_tls {
            listener.as_object_mut().unwrap().extend(tls.as_object().unwrap().clone());
        }
        (listener, pool)
    }
}

fn assemble(
    vips: [&str; 2],
    pools: Vec<(Value, Option<Value>, Vec<Value>)>,
    listeners: Vec<(Value, usize)>,
) -> Tree {
    let branch = |((pool, monitor, members), serial): ((Value, Option<Value>, Vec<Value>), u64)| {
        let member = |(mut member, number): (Value, u64)| {
            (member["pool_id"], member["protocol_port"]) = (json!(id(serial)), json!(number));
            record(number, member)
        };
        let members = members.into_iter().zip(serial + 2..).map(member).collect();
        PoolTree {
            pool: record(serial, pool),
            monitor: monitor.map(|fields| record(serial + 1, fields)),
            members,
        }
    };
    let pools: Vec<_> = pools.into_iter().zip((100..).step_by(10)).map(branch).collect();
    let loadbalancer = record(1, json!({"vip_address": vips[0], "additional_vips": [vips[1]]}));
    let mut tree = Tree {
        member_cidrs: Vec::new(),
        challenges: Vec::new(),
        policies: Vec::new(),
        certificates: vec![
            certificate(KEY_PAIR, CertificateKind::KeyPair),
            certificate(AUTHORITY, CertificateKind::Authority),
        ],
        loadbalancer,
        listeners: Vec::new(),
        pools,
    };
    for ((mut fields, pool), serial) in listeners.into_iter().zip(10..) {
        fields["protocol_port"] = json!(serial);
        let unrouted = record(serial, fields.clone());
        fields["default_pool_id"] = json!(tree.pools.get(pool).map(|branch| branch.pool.id));
        tree.listeners.push(record(serial, fields));
        // Let validation decide which pools a listener may use.
        if check_tree(&tree, &super::driver::provider()).is_err() {
            *tree.listeners.last_mut().unwrap() = unrouted;
        }
    }
    tree
}

pub fn any_tree() -> impl Strategy<Value = Tree> {
    let vips = select(&[["127.0.0.1", "::1"], ["::", "0.0.0.0"]][..]);
    let parts = (vips, collection::vec(any_pool(), 0..4), collection::vec(any_listener(), 1..5));
    parts.prop_map(|(vips, pools, listeners)| {
        let tree = assemble(vips, pools, listeners);
        check_tree(&tree, &super::driver::provider()).unwrap();
        tree.pools.iter().for_each(|branch| branch.pool.spec.check().unwrap());
        tree
    })
}

fn any_proxy() -> impl Strategy<Value = Proxy> {
    any_tree().prop_filter_map("nothing runs", proxy)
}

fn haproxy() -> std::path::PathBuf {
    let given = std::env::var_os("LBCTL_TEST_HAPROXY").map(std::path::PathBuf::from);
    super::binary::locate(given.as_deref()).unwrap()
}

proptest! {
    #![proptest_config(Config { cases: 96, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Config::default() })]

    #[test]
    fn haproxy_accepts_any_valid_model(proxy in any_proxy()) {
        static HAPROXY: std::sync::LazyLock<std::path::PathBuf> = std::sync::LazyLock::new(haproxy);
        let dir = tempfile::tempdir().unwrap();
        write_keys(dir.path(), &proxy);
        let config = render::config(&proxy, id(0), Default::default(), 4096);
        let held = proxy.servers.keys().map(|id| (*id, Health::Held)).collect();
        std::fs::write(dir.path().join("haproxy.cfg"), &config).unwrap();
        std::fs::write(dir.path().join(super::files::STATE), render::server_state(&proxy, &held)).unwrap();
        let checked = std::process::Command::new(&*HAPROXY).args(["-c", "-f", "haproxy.cfg"]).current_dir(&dir).output().unwrap();
        let complaints = String::from_utf8_lossy(&checked.stderr);
        prop_assert!(checked.status.success() && !complaints.contains("ignored"), "{complaints}\n{config}");
    }

    #[test]
    fn a_journalled_proxy_needs_nothing_done_to_it(proxy in any_proxy()) {
        let reread: Proxy = serde_json::from_slice(&serde_json::to_vec(&proxy).unwrap()).unwrap();
        prop_assert_eq!(plan::plan(&reread, &proxy), Plan::Nothing);
    }

    #[test]
    fn adding_removing_reweighting_and_disabling_members_never_reloads(full in any_proxy(), choices: [u8; 16]) {
        let mut other = full.clone();
        for (id, choice) in full.servers.keys().zip(choices) {
            let server = other.servers.get_mut(id).unwrap();
            match choice % 4 {
                0 => drop(other.servers.remove(id)),
                1 => server.weight = Weight::new(choice.into()).unwrap(),
                2 => server.enabled ^= true,
                _ => {}
            }
        }
        let expected = if other == full { Plan::Nothing } else { Plan::Runtime };
        prop_assert_eq!(&plan::plan(&full, &other), &expected);
        prop_assert_eq!(&plan::plan(&other, &full), &expected);
    }
}

#[test]
fn a_plain_monitored_pool_renders_as_reviewed() {
    insta::assert_snapshot!(render::config(
        &monitored_proxy().0,
        id(0),
        Default::default(),
        1 << 20
    ));
}
