//! The examples in each command's help. A test keeps them complete and valid.

use clap::Command;

const EXAMPLES: &[&str] = &[
    "pool create web --listen 127.0.0.1:8080 --member 10.0.0.1:80 --member 10.0.0.2:80 --monitor http:/healthz",
    "pool create db --listen :5432 --protocol tcp --member 10.0.0.1:5432 --member 10.0.0.2:5432,backup",
    "pool create api --listener front --algorithm least-connections --persistence http-cookie",
    "pool list --lb shop",
    "pool show shop/api",
    "pool update web --algorithm source-ip --unset persistence",
    "pool delete web --cascade",
    "pool enable web",
    "pool disable web",
    "member create web 10.0.0.3:80 --name c --weight 5",
    "member list web",
    "member show web 10.0.0.3:80",
    "member update web c --weight 10 --monitor-port 9000",
    "member drain web c",
    "member enable web c",
    "member disable web c",
    "member delete web c",
    "monitor create ping --pool web --type http --url-path /healthz --delay 1s --rise 2 --fall 3",
    "monitor list",
    "monitor show ping",
    "monitor update ping --expected-codes 200-204 --probe-timeout 500ms",
    "monitor attach ping api",
    "monitor detach ping api",
    "monitor delete ping",
    "monitor enable ping",
    "monitor disable ping",
    "listener create front --lb shop --protocol http --port 8080 --header x-forwarded-for",
    "listener list --lb shop",
    "listener show shop/front",
    "listener update front --default-pool api --allow-cidr 10.0.0.0/8",
    "listener delete front",
    "listener enable front",
    "listener disable front",
    "lb create shop --vip 127.0.0.1 --vip ::1",
    "lb list -o json",
    "lb show shop",
    "lb update shop --description storefront --tag prod",
    "lb config shop",
    "lb reload shop",
    "lb delete shop --cascade",
    "lb enable shop",
    "lb disable shop",
    "agent list",
    "agent show host1",
    "agent update host1 --description rack-4",
    "agent enable host1",
    "agent disable host1",
    "agent prune host1",
    "agent delete host1",
    "agent drain host1 --force-after 5m",
    "agent token --uses 3",
    "lb create shop --network lan --topology active-standby",
    "lb create edge --vip 0.0.0.0 --all-agents",
    "lb move shop --agent host2",
    "lb unbind shop",
    "network create lan --cidr 192.0.2.0/24 --range 192.0.2.100-192.0.2.199 --gateway 192.0.2.1",
    "network list",
    "network show lan",
    "network update lan --range 192.0.2.100-192.0.2.250",
    "network delete lan",
    "token create ci --project shop",
    "token create wall --read-only --ttl 30d",
    "token list",
    "token delete ci",
    "token delete shop/ci",
    "token ca",
    "quota set shop --loadbalancers 5 --members 200",
    "quota set --default --addresses 4 --certificates 10",
    "project list",
    "project show shop",
    "project set shop --network lan --ports 80,443 --member-cidr 10.1.0.0/16",
    "project set --default --network lan --agent-label tier=shared",
    "project delete shpo",
    "quota list",
    "quota show shop",
    "quota delete shop",
    "pool create site --listen :443 --cert site --redirect-http :80 --member 10.0.0.1:80",
    "pool create dns --listen :53 --protocol udp --member 10.0.0.1:53 --monitor udp-connect",
    "cert create site /etc/letsencrypt/live/example.org",
    "cert create internal --ca ca.pem",
    "cert update site fullchain.pem privkey.pem",
    "cert rollback site",
    "cert list",
    "cert show site",
    "cert delete site",
    "route create front --host api.example.com --path /v1 --pool api",
    "route create front --name old --path /blog --redirect-prefix https://blog.example.com --code 301",
    "route create front --path-prefix /admin --pool admin --allow-cidr 10.0.0.0/8 --basic-auth users.htpasswd",
    "route create front --path-prefix /api --strip-prefix --pool blue=90 --pool green=10",
    "route create front --host www.example.com --redirect https://example.com{path}{query} --code 308",
    "route update old --position 1",
    "pool maintenance web on --page maintenance.html",
    "pool maintenance web off",
    "listener update front --trusted-proxy 10.0.0.0/8 --error-page 503=busy.html",
    "route list front",
    "route test front https://api.example.com/v1/users -H Cookie:beta=1",
    "route show old",
    "route enable old",
    "route disable old",
    "route delete old",
    "rule create old --type header --key User-Agent --compare contains --value bot --invert",
    "rule update 4f1c9a7e --value crawler",
    "rule list old",
    "rule show 4f1c9a7e",
    "rule delete 4f1c9a7e",
    "logs shop -f",
    "logs shop --since 20m --status 5xx --member 10.0.0.1:80",
    "logs shop --slow 1s --top path",
    "plugin list",
    "plugin delete 10.0.0.3:7443",
    "provider list",
    "status",
    "status shop -o json",
    "stats",
    "stats shop",
    "stats shop --watch",
    "events --lb shop --since 10m",
    "events -f -o json",
    "top",
    "top --read-only",
    "wait pool web --for online --min 2",
    "wait lb shop --for online --timeout 1m",
    "wait member web c --for drained",
    "pool rollout web --to 10.0.1.1:80 10.0.1.2:80",
    "pool rollout web --to 10.0.1.1:80 --steps 10,50,100 --pause 30s --max-error-rate 1%",
    "pool rollout web --to 10.0.1.1:80 --steps 10 --max-latency 300ms --hold",
    "pool rollout web --promote",
    "pool rollout web --abort",
    "member drain --address 10.0.0.3 --force-after 1m",
    "member enable --address 10.0.0.3",
    "member delete web c --drain --if-exists",
    "member sync web -f members.csv",
    "member sync web -f - --port 8080 --dry-run",
    "apply -f shop.yaml",
    "apply -f shop.yaml --prune --dry-run",
    "diff -f shop.yaml",
    "validate -f shop.yaml",
    "cert create site --acme example.org www.example.org",
    "cert renew site",
    "export shop",
    "export shop --haproxy --dir shop-haproxy",
    "schema",
    "import haproxy /etc/haproxy/haproxy.cfg",
    "import haproxy -f /etc/haproxy/haproxy.cfg -f /etc/haproxy/conf.d --extra",
    "takeover haproxy /etc/haproxy/haproxy.cfg --dry-run",
    "takeover haproxy /etc/haproxy/haproxy.cfg",
    "history shop",
    "history shop --diff 12",
    "rollback shop",
    "rollback shop --to 12 --dry-run",
    "backup lbd.backup",
    "doctor",
    "completions bash",
    "man /usr/local/share/man/man1",
];

const EXIT_CODES: &str = "Exit codes:
  0 done   1 other failure   2 bad usage or value   3 not found   4 conflict
  5 daemon unreachable   6 timed out, outcome unknown   7 stored but not live   8 not permitted
  9 diff or doctor found something   10 rolled back";

fn examples_of(path: &str) -> impl Iterator<Item = &&str> {
    EXAMPLES.iter().filter(move |example| format!("{example} ").starts_with(path))
}

/// Adds the examples to `command`, which is at `path`, and to its subcommands.
pub fn attach(command: Command, path: &str) -> Command {
    let shown: Vec<_> = match path {
        "" => ["pool create ", "member create ", "status ", "top "]
            .iter()
            .filter_map(|path| examples_of(path).next())
            .collect(),
        _ => examples_of(path).take(4).collect(),
    };
    let lines: String = shown.iter().map(|example| format!("\n  lbctl {example}")).collect();
    let footer = if path.is_empty() { format!("\n\n{EXIT_CODES}") } else { String::new() };
    command
        .after_help(format!("Examples:{lines}{footer}"))
        // Makes `--weight -1` report the valid range instead of an unknown flag `-1`.
        .mut_args(|argument| {
            let takes_value = argument.get_action().takes_values();
            argument.allow_negative_numbers(takes_value)
        })
        .mut_subcommands(|sub| {
            let path = format!("{path}{} ", sub.get_name());
            if sub.get_name() == "help" { sub } else { attach(sub, &path) }
        })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::definition::definition;

    #[test]
    fn every_example_parses() {
        for example in EXAMPLES {
            let words = ["lbctl"].into_iter().chain(example.split(' '));
            definition()
                .try_get_matches_from(words)
                .unwrap_or_else(|error| panic!("{example}: {error}"));
        }
    }

    #[test]
    fn every_command_has_an_example() {
        fn check(command: &Command) {
            assert!(
                command.get_after_help().unwrap().to_string().contains("lbctl "),
                "{}",
                command.get_name()
            );
            command
                .get_subcommands()
                .filter(|sub| sub.get_name() != "help" && !sub.is_hide_set())
                .for_each(check);
        }
        check(&definition());
    }
}
