//! Generates the pages of `docs/reference/`, and fails if the checkout's are out of date.

use std::collections::{BTreeMap, BTreeSet};

use clap::{Arg, Command};
use lbctl_api::manifest::{file_key, short_keys, synonyms};
use lbctl_api::model::*;
use lbctl_api::shorthand::CONDITIONS;

use crate::harness::*;

const UPDATE: &str = "LBCTL_UPDATE_REFERENCE";

fn check(page: &str, text: &str) {
    let path = format!("docs/reference/{page}.md");
    let text = format!("<!-- Generated from the source. CONTRIBUTING.md says how. -->\n{text}");
    if std::env::var_os(UPDATE).is_some() {
        std::fs::write(format!("{}/{path}", env!("CARGO_MANIFEST_DIR")), &text).unwrap();
    }
    assert!(source(&path) == text, "{path} is out of date: run `{UPDATE}=1 cargo test reference`");
}

fn table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let line = |cells: [String; N]| {
        format!(
            "| {} |\n",
            cells.map(|cell| cell.replace('|', r"\|").replace('\n', " ")).join(" | ")
        )
    };
    let rows: String = rows.into_iter().map(line).collect();
    format!("\n{}{}|\n{rows}", line(heading.map(String::from)), "|---".repeat(N))
}

fn code(words: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    words.into_iter().map(|word| format!("`{word}`")).collect::<Vec<_>>().join(", ")
}

fn field_row<S: Spec>(field: &Field) -> [String; 6] {
    let holds_it = |other: &&Field| other.flag.is_some_and(|flag| flag.rest_in == Some(field.name));
    let flag = field.flag.or_else(|| S::FIELDS.iter().find(holds_it)?.flag);
    let flag = flag.filter(|flag| flag.syntax != FlagSyntax::UnsetOnly);
    let one = match field.refers_to() {
        Some(kind) => format!("a {kind}"),
        None if field.value.words.is_empty() => field.value.name.into(),
        None => code(field.words()),
    };
    let default = match default_text::<S>(field) {
        Some(text) => text,
        None if field.is_required() => "required".into(),
        None => defaults::<S>()
            .0
            .get(field.name)
            .and_then(|value| value.as_bool())
            .map(|value| value.to_string())
            .unwrap_or_default(),
    };
    [
        code([field.name.into()].into_iter().chain(short_keys(field)).chain(file_key(field)))
            + if field.is_implied { " †" } else { "" },
        code(flag.map(|flag| format!("--{}", flag.name))),
        if field.value.is_list { format!("list of: {one}") } else { one },
        default,
        if field.is_fixed { "yes" } else { "" }.into(),
        field.help().into(),
    ]
}

#[test]
fn the_fields_page_is_current() {
    let mut text = String::from(
        "# Fields

A key is the field's name in an [apply file](../apply-files.md), in JSON output and in [RPC calls](../rpc.md). A flag
sets the field on the command line. A fixed field cannot change after the resource is created.

Where a field has several keys, the first works everywhere, and the others only in apply files. A key that ends in
`_file` or `_files` takes the name of a file.

A key marked † does not appear in apply files. There, the nesting of the entries or one of the
[keys that only files have](#keys-that-only-files-have) says the same.
",
    );
    for kind in Kind::ALL {
        let rows: Vec<_> =
            lbctl_api::for_kind!(kind, S => S::FIELDS.iter().map(field_row::<S>).collect());
        text += &format!(
            "\n## {kind}\n\nThe command is `lbctl {}`, and the RPC methods are `{}.*`.\n",
            kind.command(),
            kind.noun()
        );
        text += &table(["Key", "Flag", "Type", "Default", "Fixed", "Meaning"], rows);
    }
    let file_keys = Kind::ALL.iter().flat_map(|kind| {
        lbctl_api::manifest::extra_keys(*kind)
            .iter()
            .map(move |(key, meaning)| [kind.to_string(), code([key]), (*meaning).into()])
    });
    let short = |kind: &'static Kind| {
        synonyms(*kind)
            .iter()
            .map(move |(key, long)| [kind.to_string(), code([key]), format!("Short for `{long}`.")])
    };
    let flags = CONDITIONS.iter().chain(&["reject"]).map(|key| {
        [
            Kind::Policy.to_string(),
            code([key]),
            format!("As `--{}` of `lbctl route create`.", key.replace('_', "-")),
        ]
    });
    let file_keys = file_keys.chain(Kind::ALL.iter().flat_map(short)).chain(flags);
    let top_keys = lbctl_api::manifest::TOP_KEYS
        .iter()
        .map(|(key, meaning)| ["the top".into(), code([key]), (*meaning).into()]);
    text += "\n## Keys that only files have\n";
    check("fields", &(text + &table(["Where", "Key", "Meaning"], top_keys.chain(file_keys))));
}

fn argument_row(argument: &Arg) -> [String; 2] {
    let takes_value = argument.get_num_args().is_some_and(|range| range.min_values() > 0);
    let value = argument
        .get_value_names()
        .and_then(<[_]>::first)
        .filter(|_| takes_value || argument.is_positional());
    let names = [
        argument.get_short().map(|short| format!("-{short},")),
        argument.get_long().map(|long| format!("--{long}")),
        value.map(ToString::to_string),
    ];
    let mut help = argument.get_help().map(ToString::to_string).unwrap_or_default();
    let values = argument.get_possible_values();
    if takes_value && !values.is_empty() {
        help += &format!(
            " [values: {}]",
            values.iter().map(|value| value.get_name()).collect::<Vec<_>>().join(", ")
        );
    }
    if let (true, [default]) = (takes_value, argument.get_default_values()) {
        help += &format!(" [default: {}]", default.display());
    }
    [code([names.into_iter().flatten().collect::<Vec<_>>().join(" ")]), help]
}

fn arguments(command: &Command) -> impl Iterator<Item = &Arg> {
    command.get_arguments().filter(|argument| {
        !argument.is_hide_set() && !["help", "version"].contains(&argument.get_id().as_str())
    })
}

fn describe_commands(parent: &Command, path: &str, text: &mut String) {
    for command in parent
        .get_subcommands()
        .filter(|command| !command.is_hide_set() && command.get_name() != "help")
    {
        let path = format!("{path} {}", command.get_name());
        let level = "#".repeat(path.split(' ').count());
        *text += &format!("\n{level} {path}\n\n{}.\n", command.get_about().unwrap());
        let rows: Vec<_> = arguments(command)
            .filter(|argument| !argument.is_global_set())
            .map(argument_row)
            .collect();
        if !rows.is_empty() {
            *text += &table(["Argument", "Meaning"], rows);
        }
        if !command.has_subcommands() {
            let examples = command.get_after_help().unwrap().to_string();
            let lines: Vec<_> = examples.lines().skip(1).map(str::trim).collect();
            *text += &format!("\n```sh\n{}\n```\n", lines.join("\n"));
        }
        describe_commands(command, &path, text);
    }
}

#[test]
fn the_commands_page_is_current() {
    let lbctl = lbctl_cli::definition();
    let mut text = String::from(
        "# Commands

[The command line](../cli.md) explains references, output formats and exit codes. Every command takes these flags:
",
    );
    text += &table(["Flag", "Meaning"], arguments(&lbctl).map(argument_row));
    describe_commands(&lbctl, "lbctl", &mut text);
    check("commands", &text);
}

#[test]
fn the_settings_page_is_current() {
    let mut lbd = lbctl_daemon::definition();
    lbd.build();
    let row = |argument: &Arg| {
        let [flag, help] = argument_row(argument);
        [flag, code(Some(argument.get_id()).filter(|key| *key != "config")), help]
    };
    let mut text = String::from(
        "# Settings and commands of lbd

Each setting is a flag, and a key of the TOML file that `--config` names. A flag wins over the file. In the file, a
setting that repeats takes a list. [The daemon](../daemon.md) has an example.
",
    );
    text += &table(["Flag", "Key", "Meaning"], arguments(&lbd).map(row));
    describe_commands(&lbd, "lbd", &mut text);
    check("settings", &text);
}

#[test]
fn the_events_page_is_current() {
    let row = |kind: &EventKind| {
        [
            code([kind]),
            kind.meaning().into(),
            if kind.is_trouble() || kind.is_recovery() { "yes" } else { "" }.into(),
        ]
    };
    let text = "# Events

`lbctl events` shows the event log. [Monitoring](../guides/monitoring.md) shows how to post events to a webhook.
";
    check(
        "events",
        &(text.to_owned()
            + &table(["Kind", "Meaning", "Posted by default"], EventKind::ALL.iter().map(row))),
    );
}

#[test]
fn the_problems_page_is_current() {
    let row = |kind: &ProblemKind| [code([kind]), kind.meaning().into()];
    let text = "# Problems

[Incidents](../guides/incidents.md) explains where problems show, and when each begins and ends.
";
    check(
        "problems",
        &(text.to_owned() + &table(["Kind", "Meaning"], ProblemKind::ALL.iter().map(row))),
    );
}

/// Read from a running daemon that has one of everything, so that each metric has a sample.
#[test]
fn the_metrics_page_is_current() {
    let ([a, webhook], mut lbd) = (backends(), Lbd::prepare());
    let (metrics, url) = (lbd.port(1), format!("http://{}/", webhook.address));
    lbd.start(&[
        "--metrics",
        &metrics.to_string(),
        "--webhook",
        &url,
        "--webhook-events",
        "created",
    ]);
    lbd.create_web(&[&a], "");
    a.behaviour.status.store(500, std::sync::atomic::Ordering::SeqCst);
    lbd.bash(
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=a -keyout - | lbctl cert create a -",
    )
    .succeeded();
    eventually(true, || {
        let body = get(metrics, "/metrics", "").body;
        who(lbd.front()) == "500"
            && ["\nlbd_webhook_deliveries_total", "\nlbctl_problem{"]
                .iter()
                .all(|it| body.contains(it))
    });

    let (body, mut all) = (get(metrics, "/metrics", "").body, BTreeMap::new());
    for family in body.split("# HELP ").skip(1) {
        let mut lines = family.lines();
        let (name, help) = lines.next().unwrap().split_once(' ').unwrap();
        let kind = lines.next().unwrap().rsplit(' ').next().unwrap();
        let pairs =
            lines.filter_map(|line| line.split_once('{')).flat_map(|(_, labels)| labels.split(','));
        let labels: BTreeSet<_> = pairs.filter_map(|pair| Some(pair.split_once('=')?.0)).collect();
        let name = if kind == "counter" { format!("{name}_total") } else { name.into() };
        all.insert(name.clone(), [code([name]), kind.into(), code(labels), help.into()]);
    }
    let text = "# Metrics

`lbd --metrics IP:PORT` serves these at `/metrics`. [Monitoring](../guides/monitoring.md) shows how to scrape them.
";
    check(
        "metrics",
        &(text.to_owned() + &table(["Metric", "Type", "Labels", "Meaning"], all.into_values())),
    );
}
