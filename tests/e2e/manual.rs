//! The commands in the README and the docs, and the scripts in `examples/`.

use std::path::Path;
use std::process::Stdio;

use crate::harness::*;

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");
const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples");

/// The pages, and directories of pages, whose shell blocks are not meant to be run in order.
const NOT_RUN: &[&str] = &["docs/architecture.md", "docs/reference/"];

/// Declares a test for each page, and `PAGES`, which lists them.
macro_rules! pages {
    ($($test:ident: $page:literal,)+) => {
        const PAGES: &[&str] = &[$($page),+];
        $(
            #[test]
            fn $test() {
                run_page($page);
            }
        )+
    };
}

pages! {
    the_readme_runs: "README.md",
    the_tutorial_runs: "docs/tutorial.md",
    the_backups_guide_runs: "docs/guides/backups.md",
    the_database_guide_runs: "docs/guides/database.md",
    the_deploying_guide_runs: "docs/guides/deploying.md",
    the_etcd_guide_runs: "docs/guides/etcd.md",
    the_front_door_guide_runs: "docs/guides/front-door.md",
    the_importing_guide_runs: "docs/guides/importing.md",
    the_incidents_guide_runs: "docs/guides/incidents.md",
    the_installing_guide_runs: "docs/guides/installing.md",
    the_monitoring_guide_runs: "docs/guides/monitoring.md",
    the_openstack_guide_runs: "docs/guides/openstack.md",
    the_several_hosts_guide_runs: "docs/guides/several-hosts.md",
    the_teams_guide_runs: "docs/guides/teams.md",
    the_udp_guide_runs: "docs/guides/udp.md",
    the_upgrading_guide_runs: "docs/guides/upgrading.md",
    the_web_application_guide_runs: "docs/guides/web-application.md",
    the_command_line_page_runs: "docs/cli.md",
    the_routes_page_runs: "docs/routes.md",
    the_rpc_page_runs: "docs/rpc.md",
}

/// Runs the shell blocks of `page` with the built programs, on a machine made of namespaces.
fn run_page(page: &str) {
    let lbd = Lbd::prepare();
    let mut runner = lbd.program(&format!("{CHECKOUT}/tests/manual/run"));
    let ran = Ran::from(runner.arg(format!("{CHECKOUT}/{page}")).output().unwrap());
    assert!(ran.code == 0, "{page} exited {}\n{}\n{}", ran.code, ran.out, ran.err);
}

/// The Markdown files at or below `path`, which like them is relative to the checkout.
fn pages_under(path: &str) -> Vec<String> {
    let full = Path::new(CHECKOUT).join(path);
    if full.is_dir() {
        let names = std::fs::read_dir(full).unwrap().map(|entry| entry.unwrap().file_name());
        names.flat_map(|name| pages_under(&format!("{path}/{}", name.to_string_lossy()))).collect()
    } else if full.extension().is_some_and(|extension| extension == "md") {
        vec![path.to_owned()]
    } else {
        Vec::new()
    }
}

#[test]
fn every_page_with_shell_blocks_is_run() {
    for page in ["README.md", "docs"].into_iter().flat_map(pages_under) {
        let text = source(&page);
        let fences: Vec<_> = text.lines().filter(|line| line.contains("```")).collect();
        let is_shell = |fence: &&str| fence.contains("sh") || fence.contains("console");
        if !fences.iter().any(is_shell) || NOT_RUN.iter().any(|path| page.starts_with(path)) {
            continue;
        }
        assert!(PAGES.contains(&page.as_str()), "add {page} to `pages!`, or to NOT_RUN");
        for fence in fences.into_iter().filter(is_shell) {
            assert_eq!(fence, "```sh", "the runner would skip this block of {page}");
        }
    }
}

/// The first block of code after `heading`.
fn block(file: &str, heading: &str) -> String {
    let text = source(file);
    let fenced = text.split_once(heading).unwrap().1.split("```").nth(1).unwrap();
    fenced.split_once('\n').unwrap().1.to_owned()
}

#[test]
fn the_readme_works_as_written() {
    let ([a, b], lbd) = (backends(), Lbd::prepare());
    let script = block("README.md", "Then balance requests")
        .replace("127.0.0.1:8080", &lbd.front().to_string())
        .replace("127.0.0.1:9001", &a.address.to_string())
        .replace("127.0.0.1:9002", &b.address.to_string());
    let own_state =
        r#"lbd() { command lbd --state-dir "$STATE" "$@" &>>lbd.log; }; trap "lbd stop" ERR"#;
    let ran = lbd
        .program("bash")
        .env("STATE", &lbd.state)
        .args(["-ec", &format!("{own_state}\n{script}")])
        .output();
    let shown = Ran::from(ran.unwrap()).failed(0, "is rolled out").out;
    assert!(
        ["GET / HTTP/1.1", "DRAINING", "no change"].iter().all(|words| shown.contains(words)),
        "{shown}"
    );
    assert_eq!(who(lbd.front()), "refused");
}

#[test]
fn the_manuals_apply_files_are_valid() {
    let lbd = Lbd::prepare();
    lbd.write("f", &block("docs/guides/front-door.md", "## The same as a file"));
    lbd.ok("validate -f f");
    lbd.write("f", &block("docs/apply-files.md", "## An example"));
    assert_eq!(lbd.ok("validate -f f").out, "valid: 1 load balancer, 2 members\n");
}

#[test]
fn the_ci_job_and_the_canary_release_under_load() {
    let ([a, b, c], lbd) = (backends(), Lbd::new());
    let file = source("examples/shop.yaml").replace("127.0.0.1", &lbd.ip.to_string());
    lbd.write("shop.yaml", &file.replace("8080", &lbd.front().port().to_string()));
    let job = |to: &Backend| {
        lbd.bash(&format!("{EXAMPLES}/ci-job.sh shop.yaml web {}", to.address)).succeeded()
    };
    job(&a);
    let load = Load::on(lbd.front());
    job(&b);
    job(&b);
    assert_eq!(answering(lbd.front()), "b");
    lbd.bash(&format!("PAUSE=200ms {EXAMPLES}/canary.sh web {}", c.address)).succeeded();
    load.finish();
    assert_eq!(answering(lbd.front()), "c");
}

#[test]
fn the_rolling_deploy_restarts_each_member_under_load() {
    let mut all: [_; 2] = backends();
    let lbd = Lbd::serving(&[&all[0], &all[1]], "--monitor http:/healthz --delay 200ms");
    let load = Load::on(lbd.front());
    lbd.bash("mkfifo go").succeeded();
    let mut deploy = lbd.program(&format!("{EXAMPLES}/rolling-deploy.sh"));
    deploy
        .args(["web", "sh", "-c", "touch $0:$1; cat go"])
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    let deploy = Owned(deploy.spawn().unwrap());
    for backend in &mut all {
        eventually(true, || lbd.dir.path().join(backend.address.to_string()).exists());
        backend.stop();
        load.flows();
        backend.start();
        lbd.write("go", "");
    }
    assert_eq!(deploy.exit_code(), 0);
    load.finish();
    assert_eq!(answering(lbd.front()), "a b");
}
