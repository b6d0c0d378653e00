//! One project tries every method and command against all that another has.

use std::collections::BTreeSet;

use lbctl_api::client::{Client, Destination};
use lbctl_api::remote::Remote;
use serde_json::{Value, json};

use crate::harness::*;

/// The name of each of the other project's resources, and a name that nothing has.
const NAME: &str = "vault";
const NO_NAME: &str = "decoy";
const KINDS: [&str; 8] = ["lb", "listener", "pool", "member", "monitor", "route", "rule", "cert"];

struct Scene {
    lbd: Lbd,
    backend: Backend,
    token: String,
    ids: Vec<String>,
    before: Value,
}

fn furnish(lbd: &Lbd, project: &str, name: &str, port: u16, member: &Backend) {
    script(
        lbd,
        &format!(
            "issue {name} self 90; lbctl cert create {name} {name}.crt {name}.key --project {project}
            lbctl pool create {name} --project {project} --listen {} --monitor tcp --access-log \
                --member {},name={name} --description about-{project}
            lbctl route create {name} --name {name} --path /{project}-only --respond 418",
            lbd.port(port),
            member.address
        ),
    );
}

impl Scene {
    fn new() -> Self {
        let ([backend, own], lbd) = (backends(), listening());
        furnish(&lbd, "theirs", NAME, 0, &backend);
        token(&lbd, &format!("{NAME} --project theirs"));
        lbd.ok("project set theirs --ports 21000");
        lbd.ok("quota set theirs --members 77");
        let backup = lbd.ok("backup -").out.parse::<Value>().unwrap();
        let lists = backup.as_object().unwrap().values().filter_map(Value::as_array);
        let ids = Vec::from_iter(lists.flatten().map(|it| it["id"].as_str().unwrap().to_owned()));
        assert_eq!(ids.len(), KINDS.len());
        furnish(&lbd, "ours", "mine", 1, &own);
        assert_eq!(who(lbd.front()), "a");
        let (token, before) = (token(&lbd, "--project ours"), Self::their_records(&lbd));
        Self { lbd, backend, token, ids, before }
    }

    fn their_records(lbd: &Lbd) -> Value {
        let backup = lbd.ok("backup -").out.parse::<Value>().unwrap();
        let lists = backup.as_object().unwrap().values().filter_map(Value::as_array);
        let rows = Vec::from_iter(lists.flatten().filter(|it| it["project_id"] == "theirs"));
        json!([rows, lbd.json("project show theirs"), lbd.json("history theirs/vault")])
    }

    /// Words for what the other project has, each with one like it that stands for nothing. Whoever
    /// holds a whole id may learn that it is taken, so that has no such twin.
    fn targets(&self) -> Vec<(String, Option<String>)> {
        let names = [
            (NAME.into(), NO_NAME.into()),
            (format!("theirs/{NAME}"), format!("nobody/{NO_NAME}")),
            ("theirs".into(), "nobody".into()),
            (self.backend.address.to_string(), format!("{}:1", self.backend.address.ip())),
        ];
        let prefixes = self.ids.iter().map(|id| (id[..8].to_owned(), "0123abcd".to_owned()));
        let twins = names.into_iter().chain(prefixes).map(|(real, twin)| (real, Some(twin)));
        twins.chain(self.ids.iter().map(|id| (id.clone(), None))).collect()
    }

    /// `attempt` gives what was asked, the kind of answer, and all of the answer.
    fn probe(
        &self,
        targets: &[(String, Option<String>)],
        mut attempt: impl FnMut(&str) -> [String; 3],
    ) {
        let secrets = [NAME.into(), "theirs".into(), self.backend.address.to_string()];
        for (real, twin) in targets {
            let [asked, kind, answer] = attempt(real);
            for secret in
                secrets.iter().map(String::as_str).chain(self.ids.iter().map(|it| &it[..8]))
            {
                assert!(asked.contains(secret) || !answer.contains(secret), "{asked}: {answer}");
            }
            if let Some([_, twins_kind, twins_answer]) = twin.as_deref().map(&mut attempt) {
                assert_eq!(kind, twins_kind, "{asked}: {answer} / {twins_answer}");
            }
        }
    }

    fn is_unharmed(&self) {
        let taken = format!("pool create squat --listen {}", self.lbd.front());
        let said = run_as(&self.lbd, &self.token, &taken).failed(4, "another project").err;
        let all = run_as(&self.lbd, &self.token, &taken.replace(&self.lbd.ip.to_string(), ""));
        assert!(!(said + &all.failed(4, "another project").err).contains(NAME));
        assert_eq!(Self::their_records(&self.lbd), self.before);
        assert_eq!(who(self.lbd.front()), "a");
    }
}

/// A value that gets a call as far as the parameter that is being tried.
fn own_value(scene: &Scene, method: &str, param: &str, is_required: bool) -> Option<Value> {
    Some(match (method, param) {
        ("pool.create", "loadbalancer_id") | ("l7policy.create", "listener_id") => "mine".into(),
        ("pool.create", "protocol") => "HTTP".into(),
        (_, "timeout") if method.ends_with(".wait") => "0s".into(),
        _ if !is_required => return None,
        (_, "protocol") => "HTTP".into(),
        ("member.switch", "address") => json!(scene.backend.address.ip()),
        (_, "address") => "127.0.0.1".into(),
        ("monitor.create", "type") => "TCP".into(),
        (_, "type") => "PATH".into(),
        (_, "compare_type") => "EQUAL_TO".into(),
        (_, "for") => "online".into(),
        (_, "url") => "http://a/".into(),
        (_, "protocol_port" | "revision" | "percent") => 1.into(),
        (_, "members" | "parts") => json!([]),
        _ => "mine".into(),
    })
}

#[test]
fn no_method_lets_a_project_change_or_learn_of_anothers() {
    let scene = Scene::new();
    let servers = vec![server(&scene.lbd).parse().unwrap()];
    let remote = Remote::new(servers, Some(scene.token.clone().into()), None).unwrap();
    let mut client = Client::open(&Destination::Server(remote)).unwrap();
    let mut call = |method: &str, params: Value| {
        let asked = format!("{method} {params}");
        match client.call::<Value>(method, params, PATIENCE) {
            Ok(reply) => [asked, "ok".into(), reply.to_string()],
            Err(error) => [asked, format!("{:?}", error.kind), format!("{error:?}")],
        }
    };
    let [_, _, document] = call("rpc.discover", json!({}));
    let (methods, targets) =
        (document.parse::<Value>().unwrap()["methods"].take(), scene.targets());
    let mut outcomes = BTreeSet::new();
    for method in methods.as_array().unwrap() {
        let (name, params) =
            (method["name"].as_str().unwrap(), method["params"].as_array().unwrap());
        let names =
            || params.iter().map(|it| (it["name"].as_str().unwrap(), it["required"] == true));
        let own =
            |(param, is_required)| Some((param, own_value(&scene, name, param, is_required)?));
        let base: Value = names().filter_map(own).collect();
        if !["create", "delete", "unbind"].iter().any(|verb| name.ends_with(verb)) {
            scene.probe(&[(NO_NAME.into(), None)], |_| call(name, base.clone()));
        }
        let is_list = |it: &str| it.ends_with("_refs") || it.ends_with("_certs") || it == "pools";
        let is_reference = |it: &str| it == "id" || it.ends_with("_id") || it.ends_with("_ref");
        let is_option = |it: &str| ["request_id", "retry_id", "subnet_id"].contains(&it);
        for (param, _) in
            names().filter(|(it, _)| (is_list(it) || is_reference(it)) && !is_option(it))
        {
            scene.probe(&targets, |word| {
                let mut params = base.clone();
                params[param] = if is_list(param) { json!([word]) } else { json!(word) };
                let said = call(name, params);
                outcomes.insert(said[1].clone());
                said
            });
        }
    }
    // These name their targets further down.
    for kind in lbctl_api::model::Kind::ALL {
        scene.probe(&targets, |word| {
            call(
                "batch",
                json!({"parts": [{"kind": kind, "id": word, "fields": {"description": "x"}}]}),
            )
        });
    }
    for file in [
        json!({"name": NAME, "project": "@", "vip_address": "127.0.0.1"}),
        json!({"name": "f", "vip_address": "127.0.0.1", "pools": [{"name": "p", "shared_monitor": "@"}]}),
        json!({"name": "f", "vip_address": "127.0.0.1", "listeners": [{"protocol": "https", "protocol_port": 1, "default_tls_container_ref": "@"}]}),
    ] {
        scene.probe(&targets, |word| {
            let manifest: Value = file.to_string().replace('@', word).parse().unwrap();
            call("apply", json!({"manifest": manifest}))
        });
    }
    let forged =
        json!({"kind": "pool", "id": "mine", "fields": {}, "as_given": {"id": scene.ids[0]}});
    assert_eq!(call("batch", json!({"parts": [forged]}))[1], "Invalid");
    assert!(
        ["ok", "NotFound", "Forbidden"].iter().all(|it| outcomes.contains(*it)),
        "{outcomes:?}"
    );
    scene.is_unharmed();
}

fn leaves(command: &clap::Command, path: &str, all: &mut Vec<String>) {
    for inner in command.get_subcommands().filter(|it| it.get_name() != "help") {
        leaves(inner, &format!("{path}{} ", inner.get_name()), all);
    }
    if !command.has_subcommands() {
        let is_needed = |it: &&clap::Arg| it.is_required_set() || it.is_positional();
        let word = |it: &clap::Arg| {
            let value =
                it.get_possible_values().first().map_or("@".into(), |it| it.get_name().to_owned());
            it.get_long().map(|flag| format!("--{flag} ")).unwrap_or_default() + &value
        };
        let words = Vec::from_iter(command.get_arguments().filter(is_needed).map(word));
        all.push(format!("{path}{}", words.join(" ")).trim().to_owned());
    }
}

#[test]
fn no_command_does_either() {
    let (scene, mut lines, mut definition) = (Scene::new(), Vec::new(), lbctl_cli::definition());
    definition.build();
    leaves(&definition, "", &mut lines);
    assert!(lines.len() > 100 && lines.contains(&"lb delete @".to_owned()), "{lines:?}");
    let lb = scene.lbd.ok("lb show theirs/vault -q").out.trim().to_owned();
    let targets = [(NAME.into(), Some(NO_NAME.into())), (lb, None)];
    // Creating comes last, since it gives this project the other's names.
    lines.sort_by_key(|it| it.contains(" create"));
    for line in lines.iter().filter(|it| !it.starts_with("man ")) {
        scene.probe(&targets[..if line.contains('@') { 2 } else { 1 }], |word| {
            let line = line.replace('@', word);
            let ran = run_as(&scene.lbd, &scene.token, &line);
            [line, ran.code.to_string(), ran.out + &ran.err]
        });
    }
    scene.is_unharmed();
}
