//! Puts the frontends that share their addresses into one load balancer, and accounts for the rest.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use indexmap::IndexMap;
use lbctl_api::model::certificate_fields;
use lbctl_api::shorthand::each;
use lbctl_api::value::{Ip, Port};
use lbctl_api::{Error, Result};
use serde_json::{Value, json};

use super::balancer::{Balancer, PoolKey};
use super::binds::{self, Socket};
use super::context::Context;
use super::entries::{Entry, Names, set};
use super::extra;
use super::frontend::Frontend;
use super::global::Global;
use super::host::Host;
use super::keywords::{NO_FIELD, STATS, is_http, serves_stats};
use super::listeners::{Backends, Builder, add_extra_lines};
use super::read::{Config, Line, Section, SectionKind};
use super::report::{Report, Verdict};
use crate::input::Source;

pub struct Imported {
    pub file: Value,
    /// What became of the lines that did not simply carry over, the gravest first.
    pub listing: Vec<(Verdict, Error)>,
    pub losses: usize,
    /// The listeners that a loss would endanger, as `LB/LISTENER`. They are disabled.
    pub endangered: Vec<String>,
    /// Where the enabled listeners listen.
    pub sockets: Vec<SocketAddr>,
    /// Where the disabled ones would.
    pub closed: Vec<SocketAddr>,
    /// The ports that served only HAProxy's own pages.
    pub stats_ports: Vec<u16>,
    pub admin_sockets: Vec<PathBuf>,
}

#[derive(Default)]
struct Assembly<'a> {
    balancers: IndexMap<BTreeSet<IpAddr>, Balancer<'a>>,
    names: Names,
    taken: HashMap<Port, Vec<IpAddr>>,
    /// The headings of the backends that a frontend leads to.
    reached: HashSet<usize>,
    /// Whether a loss outside any frontend endangers them all.
    is_endangered: bool,
    endangered: Vec<String>,
    sockets: Vec<SocketAddr>,
    closed: Vec<SocketAddr>,
    stats_ports: Vec<u16>,
    report: Report<'a>,
}

/// Keeps each line in HAProxy's words if that is allowed, and else loses it.
fn give_up<'a>(
    lines: &[(&'a Line, String)],
    section: &Section,
    context: &Context,
    report: &mut Report<'a>,
) -> Vec<String> {
    let keep = |(line, reason): &(&'a Line, String)| {
        let text = extra::rule(line, section, &|_| None, context).filter(|_| context.allows_extra);
        match text {
            Some(_) => report.keep_as_extra(line),
            None => report.lose(line, reason.clone()),
        }
        text
    };
    lines.iter().filter_map(keep).collect()
}

impl<'a> Assembly<'a> {
    /// Whether the frontend is there only for HAProxy's own pages.
    fn is_stats(builder: &Builder<'a, '_>) -> bool {
        let ((backends, is_computed), Frontend { section, rules, .. }) =
            (builder.all_backends(), builder.front);
        let has_servers =
            |section: &Section| section.own.iter().any(|it| it.word(0).starts_with("server"));
        let is_own = |section: &Section| std::ptr::eq(section, builder.front.section);
        let has_own_use = |line: &&Line| {
            line.word(0) == "monitor-uri"
                || line.words.iter().any(|it| it == "scheme" || it.contains("://"))
        };
        let inherits = rules.iter().all(|it| !section.owns(it))
            && builder.context.config.lines(section).into_iter().any(serves_stats);
        (section.own.iter().any(serves_stats) || inherits || backends.iter().any(|it| it.is_stats))
            && backends
                .iter()
                .all(|it| it.is_stats || is_own(it.section) && !has_servers(it.section))
            && !is_computed
            && !rules.iter().any(has_own_use)
    }

    fn claim(&mut self, socket: &Socket<'a>, report: &mut Report<'a>) -> bool {
        let taken = self.taken.entry(socket.port).or_default();
        let is_free = socket
            .addresses
            .iter()
            .all(|own| taken.iter().all(|it| !Ip::from(*it).overlaps((*own).into())));
        match is_free {
            true => taken.extend(&socket.addresses),
            false => report.lose(
                socket.line,
                format!("an earlier line has port {} on this address, or on all", socket.port),
            ),
        }
        is_free
    }

    fn frontend(&mut self, section: &'a Section, backends: &Backends<'a>, context: &Context<'a>) {
        let mut report = Report::default();
        let front = Frontend::read(section, context, &mut report);
        let mut builder = Builder { front: &front, is_http: front.is_http, backends, context };
        if front.is_disabled || front.binds.is_empty() {
            return self.report.note(&section.heading, "it listens nowhere, so it is left out");
        }
        if Self::is_stats(&builder) {
            let lists = front.binds.iter().filter_map(|line| {
                binds::addresses(binds::words_of(line).ok()?.first()?, false, context).ok()
            });
            self.stats_ports.extend(lists.flatten().map(|(_, port)| port.get()));
            return self.report.note(&section.heading, STATS);
        }
        let (targets, _) = builder.all_backends();
        builder.is_http |= !targets.is_empty()
            && targets.iter().all(|it| is_http(&context.config.lines(it.section)));
        let (mut sockets, mut unread) =
            binds::sockets(&front.binds, builder.is_http, context, &mut report);
        sockets.retain(|socket| self.claim(socket, &mut report));
        if sockets.is_empty() {
            unread
                .drain(..)
                .for_each(|(line, reason)| report.lose(line, reason + ", so the port is left out"));
        }
        let mut of_rules = Report::default();
        let routings: Vec<_> =
            sockets.iter().map(|socket| builder.routing(socket, &mut of_rules)).collect();
        let keeps_rules = context.allows_extra
            && (of_rules.has_losses() || !unread.is_empty() || targets.iter().any(|it| it.is_raw));
        let (mut listeners, mut used) = (Vec::new(), Vec::new());
        for (socket, routing) in sockets.iter().zip(routings) {
            let fresh = || Balancer::named(self.names.unique(section.name()));
            let lb = self.balancers.entry(socket.addresses.clone()).or_insert_with(fresh);
            let (mut trial, known) = (Report::default(), used.len());
            let kept = keeps_rules
                .then(|| builder.with_extra_lines(socket, lb, &mut used, &mut trial))
                .and_then(Result::ok);
            let built = match kept {
                Some(listener) => Ok(listener),
                None => {
                    used.truncate(known);
                    trial = of_rules.clone();
                    builder.with_routes(socket, routing, lb, &mut used, &mut trial)
                }
            };
            report.merge(&trial);
            match built {
                Ok(listener) => listeners.push((socket, listener)),
                Err(reason) => {
                    report.lose(socket.line, format!("{reason}, so the port is left out"))
                }
            }
        }
        let (settings, mut binds) = (
            give_up(&front.unknown, section, context, &mut report),
            give_up(&unread, section, context, &mut report),
        );
        self.reached.extend(targets.iter().chain(&used).map(|it| it.section.heading.index));
        let mut merged = HashSet::new();
        used.iter()
            .filter(|it| merged.insert(it.section.heading.index))
            .for_each(|back| report.merge(&back.report));
        for (socket, mut listener) in listeners {
            add_extra_lines(&mut listener, [settings.clone(), std::mem::take(&mut binds)].concat());
            let name = if sockets.len() > 1 {
                format!("{}-{}", section.name(), socket.port)
            } else {
                section.name().into()
            };
            self.add(socket, &name, listener, self.is_endangered || report.endangers());
        }
        self.report.merge(&report);
    }

    fn add(&mut self, socket: &Socket, name: &str, fields: Entry, is_endangered: bool) {
        let Some(lb) = self.balancers.get_mut(&socket.addresses) else { return };
        let (mut listener, name) = (Entry::new(), lb.listener_names.unique(name));
        set!(listener, "name": name, "admin_state_up": is_endangered.then_some(false));
        self.endangered.extend(is_endangered.then(|| format!("{}/{name}", lb.name)));
        let addresses = socket.addresses.iter().map(|ip| SocketAddr::new(*ip, socket.port.get()));
        if is_endangered { &mut self.closed } else { &mut self.sockets }.extend(addresses);
        listener.extend(fields);
        lb.listeners.push(listener);
    }

    /// A backend that stands ready goes into the first load balancer. No traffic depends on it.
    fn unused_backend(
        &mut self,
        section: &'a Section,
        backends: &Backends<'a>,
        context: &Context<'a>,
    ) {
        let back = backends.get(section, false, context);
        let is_whole = !back.report.has_losses() && !back.follows_port() && back.extra.is_empty();
        let has_servers = section.own.iter().any(|it| it.word(0) == "server");
        let has_rules = back.rules.iter().any(|it| section.owns(it));
        match self.balancers.first_mut().filter(|_| is_whole && has_servers && !has_rules) {
            Some((_, lb)) => {
                let key = PoolKey {
                    backend: section.heading.index,
                    is_http: back.is_http,
                    port: None,
                    preferred: None,
                    kept_rules: Vec::new(),
                };
                lb.pool(&key, &back, &mut self.report);
                self.report.merge(&back.report);
            }
            None => {
                self.report.note(&section.heading, "no frontend leads to it, so it is left out")
            }
        }
    }

    fn other_section(&mut self, section: &'a Section, context: &Context<'a>) {
        if extra::PASSIVE.contains(&section.heading.word(0)) {
            return;
        }
        let text = extra::section(section, false, context).filter(|_| context.allows_extra);
        match text.zip(self.balancers.first_mut()) {
            Some((text, (_, lb))) => {
                lb.sections.insert(section.heading.index, text);
                self.report.keep_as_extra(&section.heading);
            }
            None => self.report.lose(&section.heading, NO_FIELD),
        }
    }
}

fn certificates_used(loadbalancers: &[Value]) -> HashSet<String> {
    let lists =
        loadbalancers.iter().flat_map(|lb| ["listeners", "pools"].map(|key| lb[key].as_array()));
    let of_entry = |entry: &Value| {
        certificate_fields().flat_map(|(field, _)| each(&entry[field])).collect::<Vec<_>>()
    };
    lists.flatten().flatten().flat_map(of_entry).collect()
}

pub fn haproxy(sources: &[Source], host: &Host, allows_extra: bool) -> Result<Imported> {
    let (config, mut all) = (Config::read(sources, host)?, Assembly::default());
    let global = Global::read(&config, &mut all.report);
    let directory = host.path(global.directory.clone().unwrap_or_default());
    let host = &Host { directory, variables: host.variables.clone(), version: host.version };
    let (context, backends) = (
        Context { config: &config, host, global, allows_extra, certificates: Default::default() },
        Backends::default(),
    );
    config
        .strays
        .iter()
        .for_each(|line| all.report.lose(line, line.flaw.clone().unwrap_or_default()));
    config.doubts.iter().for_each(|line| {
        all.report.differs(line, "the variable is not set here; set it if HAProxy runs with it")
    });
    let of = |kinds: &'static [SectionKind]| {
        config.sections.iter().filter(move |it| kinds.contains(&it.kind))
    };
    let global = of(&[SectionKind::Global])
        .next()
        .map(|it| give_up(&context.global.unknown, it, &context, &mut all.report));
    all.is_endangered = all.report.endangers();
    of(&[SectionKind::Frontend, SectionKind::Listen])
        .for_each(|it| all.frontend(it, &backends, &context));
    all.balancers.retain(|_, lb| !lb.listeners.is_empty());
    let unused: Vec<_> =
        of(&[SectionKind::Backend]).filter(|it| !all.reached.contains(&it.heading.index)).collect();
    unused.into_iter().for_each(|it| all.unused_backend(it, &backends, &context));
    of(&[SectionKind::Other]).for_each(|it| all.other_section(it, &context));
    let Assembly { balancers, mut report, endangered, sockets, closed, stats_ports, .. } = all;
    let global = global.unwrap_or_default();
    let mut copies = HashMap::<_, usize>::new();
    let keys = balancers.values().flat_map(|lb| lb.pools.keys());
    keys.filter(|it| it.preferred.is_none())
        .for_each(|it| *copies.entry(it.backend).or_default() += 1);
    for section in config.sections.iter().filter(|it| copies.get(&it.heading.index) > Some(&1)) {
        report.differs(&section.heading, "its listeners differ in address or mode, so it becomes several pools, each with its own persistence, limits and drains");
    }
    let loadbalancers: Vec<_> = balancers
        .into_iter()
        .map(|(addresses, lb)| lb.finish(&addresses, &global, &context, &mut report))
        .collect();
    let used = certificates_used(&loadbalancers);
    let certificates = context.certificates.borrow().listing(|name| used.contains(name));
    let mut file = Entry::new();
    set!(file, "certificates": Some(certificates).filter(|it| !it.is_empty()));
    file.insert("loadbalancers".into(), loadbalancers.into());
    let losses = report.losses().map(|it| it.index).collect::<HashSet<_>>().len();
    Ok(Imported {
        file: json!(file),
        listing: report.listing(),
        losses,
        endangered,
        sockets,
        closed,
        stats_ports,
        admin_sockets: context.global.admin_sockets.iter().map(|it| host.path(it)).collect(),
    })
}
