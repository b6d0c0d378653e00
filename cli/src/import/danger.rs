//! Tells the losses that endanger from those that only inconvenience.

use super::read::Line;

const OPEN: &str = "clients that it turns away would get through";

/// What would follow from going without the line. None if nothing would be exposed or harmed.
pub fn consequence(line: &Line) -> Option<&'static str> {
    let has = |wanted: &[&str]| line.words.iter().any(|word| wanted.contains(&word.as_str()));
    let action = line.word(if line.word(0).starts_with("tcp-re") { 2 } else { 1 });
    Some(match (line.word(0), action) {
        ("http-request", "auth") => "no password would be asked for",
        (
            "http-request" | "http-response" | "tcp-request" | "tcp-response",
            "deny" | "reject" | "tarpit" | "silent-drop" | "close" | "return",
        )
        | (
            "block" | "reqdeny" | "reqideny" | "reqtarpit" | "reqitarpit" | "rspdeny" | "rspideny",
            _,
        )
        | ("rate-limit" | "maxconnrate" | "maxsessrate", _) => OPEN,
        ("redirect", _) | ("http-request", "redirect") => {
            "requests that it sends away would reach the members"
        }
        ("http-request" | "tcp-request", "set-src" | "expect-proxy") => {
            "rules and members would see the wrong client"
        }
        ("http-request", "del-header" | "set-header" | "replace-header" | "replace-value")
        | ("reqdel" | "reqidel", _) => "members would get this header as the client sent it",
        ("http-request", "normalize-uri") => "another spelling of a path could get round the rules",
        (
            "http-request",
            "set-path" | "set-pathq" | "set-uri" | "replace-path" | "replace-pathq" | "replace-uri",
        )
        | ("reqrep" | "reqirep", _) => "clients could reach any path of the members",
        ("http-response" | "http-after-response", "del-header") | ("rspdel" | "rspidel", _) => {
            "clients would see this header"
        }
        ("tcp-request", "switch-mode") => "none of its section's HTTP rules would apply",
        ("default-server", _) => "its servers would lack these options, such as TLS and checks",
        ("filter", _) if has(&["spoe"]) => "nothing would inspect the requests",
        ("http-request" | "tcp-request", action)
            if action.starts_with("lua.") || action == "use-service" =>
        {
            "its code would no longer judge or answer requests"
        }
        ("use_backend" | "use-server", _) => {
            "its clients would go to another pool, past that pool's rules"
        }
        ("http-check", "send-state") => return None,
        ("http-check" | "tcp-check" | "external-check", _) => UNFIT,
        ("option", name) if name.ends_with("chk") || name.ends_with("-check") => UNFIT,
        ("server", _) if has(&["agent-check", "track"]) => UNFIT,
        (keyword, _) if keyword.starts_with("ssl-default-") => "weaker TLS could be accepted",
        (keyword, _) if keyword.starts_with('.') => "its block is left out, with any rule in it",
        _ => return None,
    })
}

pub const UNFIT: &str = "members that the check rules out, such as replicas, would get traffic";
