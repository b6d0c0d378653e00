//! Turns one frontend into a listener for each of its ports, with the pools behind it.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use lbctl_api::value::{ListenerProtocol, pool_reference};
use serde_json::Value;

use super::balancer::{Balancer, PoolKey, page_files, vips};
use super::binds::Socket;
use super::context::Context;
use super::entries::{Entry, checked_listener, set};
use super::extra;
use super::frontend::Frontend;
use super::pool::Backend;
use super::read::{Line, Section, SectionKind};
use super::report::{Report, Verdict};
use super::route::{
    Outcome, Place, Program, Routed, backends_named, not_found, routes, share_filters,
};

/// Reads each backend once for each mode that it is used in.
#[derive(Default)]
pub struct Backends<'a>(RefCell<HashMap<(usize, bool), Rc<Backend<'a>>>>);

impl<'a> Backends<'a> {
    pub fn get(
        &self,
        section: &'a Section,
        is_behind_http: bool,
        context: &Context<'a>,
    ) -> Rc<Backend<'a>> {
        let mut known = self.0.borrow_mut();
        let entry = known.entry((section.heading.index, is_behind_http));
        entry.or_insert_with(|| Backend::read(section, is_behind_http, context).into()).clone()
    }
}

/// How one port of a frontend routes.
pub struct Routing<'a> {
    fields: Entry,
    routes: Vec<Routed<'a>>,
}

pub struct Builder<'a, 'b> {
    pub front: &'b Frontend<'a>,
    /// Whether its listeners read HTTP, which they do if all of its backends do.
    pub is_http: bool,
    pub backends: &'b Backends<'a>,
    pub context: &'b Context<'a>,
}

impl<'a> Builder<'a, '_> {
    pub fn backend(&self, section: &'a Section) -> Rc<Backend<'a>> {
        self.backends.get(section, self.front.is_http, self.context)
    }

    /// The rules that run in a backend. HAProxy runs none twice for a `listen` section, or for defaults.
    fn rules_of(&self, back: &Backend<'a>) -> Vec<&'a Line> {
        let is_own = std::ptr::eq(back.section, self.front.section);
        let has_run = |line: &Line| {
            self.front.is_http
                && !back.section.owns(line)
                && self.front.rules.iter().any(|it| it.index == line.index)
        };
        let runs = |line: &&Line| {
            ["acl", "use-server"].contains(&line.word(0)) || !is_own && !has_run(line)
        };
        back.rules.iter().copied().filter(runs).filter(|_| !back.is_stats).collect()
    }

    pub fn routing(&self, socket: &Socket<'a>, report: &mut Report<'a>) -> Routing<'a> {
        let (front, context) = (self.front, self.context);
        let is_proxied = socket.fields.contains_key("accept_proxy");
        let port = (!is_proxied).then_some(socket.port);
        let place = Place { is_http: self.is_http, ends_tls: socket.ends_tls, port };
        let mut program = Program::read(&front.rules, true, front.is_http, place, context, report);
        program.lift_allow_list(
            is_proxied,
            |network| socket.addresses.iter().any(|it| it.is_ipv4() == network.is_ipv4()),
            report,
        );
        let read = |section, report: &mut Report<'a>| {
            let back = self.backend(section);
            let mut rules = self.rules_of(&back);
            rules.retain(|line| {
                line.word(0) != "use-server" || {
                    report.differs(
                        line,
                        "that server has a pool of its own, with the others as backups",
                    );
                    back.has_server(line.word(1))
                }
            });
            Program::read(&rules, false, back.is_http, place, context, report)
        };
        let (filters, routes) =
            share_filters(routes(&mut program, front.default_backend, read, report));
        Routing { fields: program.fields.into_iter().chain(filters).collect(), routes }
    }

    fn key(
        &self,
        back: &Backend<'a>,
        socket: &Socket,
        preferred: Option<&'a str>,
        keeps_rules: bool,
    ) -> PoolKey<'a> {
        PoolKey {
            backend: back.section.heading.index,
            is_http: back.is_http,
            port: back.follows_port().then_some(socket.port),
            preferred,
            kept_rules: self
                .rules_of(back)
                .iter()
                .filter(|_| keeps_rules)
                .map(|it| it.index)
                .collect(),
        }
    }

    /// The listener's fields, but for its routing.
    fn settings(&self, socket: &Socket) -> Entry {
        let protocol = match (self.is_http, socket.ends_tls) {
            (true, true) => ListenerProtocol::TerminatedHttps,
            (true, false) => ListenerProtocol::Http,
            (false, _) => ListenerProtocol::Tcp,
        };
        let mut fields = Entry::new();
        set!(fields, "protocol": protocol, "protocol_port": socket.port);
        let of_http = self.front.http_fields.iter().filter(|_| self.is_http);
        fields.extend(
            self.front
                .fields
                .iter()
                .chain(of_http)
                .chain(&socket.fields)
                .map(|(key, it)| (key.clone(), it.clone())),
        );
        fields
    }

    fn checked(
        &self,
        fields: Entry,
        socket: &Socket,
        keys: &[PoolKey<'a>],
        lb: &Balancer<'a>,
    ) -> Result<Entry, String> {
        let pools: BTreeMap<_, _> = keys
            .iter()
            .filter_map(|key| lb.pools.get(key))
            .map(|it| (&it.name, &it.entry))
            .collect();
        let mut listener = checked_listener(fields, &vips(&socket.addresses), pools.into_values())?;
        set!(listener, "error_page_files": page_files(self.front.pages.clone()).filter(|_| self.is_http));
        Ok(listener)
    }

    /// `used` gets each backend that traffic can reach.
    pub fn with_routes(
        &self,
        socket: &Socket<'a>,
        routing: Routing<'a>,
        lb: &mut Balancer<'a>,
        used: &mut Vec<Rc<Backend<'a>>>,
        report: &mut Report<'a>,
    ) -> Result<Entry, String> {
        let (mut fields, mut routes, mut keys) = (self.settings(socket), Vec::new(), Vec::new());
        fields.extend(routing.fields);
        for mut route in routing.routes {
            match route.outcome {
                Outcome::Nothing
                    if !route.fields.contains_key("rules")
                        && !route.fields.contains_key("basic_auth") =>
                {
                    continue;
                }
                Outcome::Nothing => set!(route.fields, "respond_status": 503),
                Outcome::Answer(_) => {}
                Outcome::Forward(section, _) if self.backend(section).is_stats => {
                    report.note(&section.heading, super::keywords::STATS);
                    route.fields.extend(not_found());
                }
                Outcome::Forward(section, preferred) => {
                    let back = used.push_mut(self.backend(section));
                    let pool = lb.pool(
                        keys.push_mut(self.key(back, socket, preferred, false)),
                        back,
                        report,
                    );
                    pool.feed(self.front, back);
                    if route.fields.is_empty() {
                        set!(fields, "default_pool": pool.name);
                        continue;
                    }
                    set!(route.fields, "redirect_pool": pool.name);
                }
            }
            route.match_always();
            routes.push(route.fields);
        }
        // The last routes change nothing if they only lead to the default pool.
        let is_idle = |route: &mut Entry| {
            route.len() == 2
                && route
                    .get("redirect_pool")
                    .is_some_and(|it| fields.get("default_pool") == Some(it))
        };
        while routes.pop_if(is_idle).is_some() {}
        set!(fields, "l7policies": routes);
        self.checked(fields, socket, &keys, lb)
    }

    /// Every backend that the frontend's rules could need, and whether those must keep their own names.
    pub fn all_backends(&self) -> (Vec<Rc<Backend<'a>>>, bool) {
        let (front, config) = (self.front, self.context.config);
        let (mut named, is_computed) = backends_named(&front.rules, config);
        named.extend(
            front
                .default_backend
                .into_iter()
                .chain(extra::backends_watched(&front.rules, self.context)),
        );
        named.extend(
            config.sections.iter().filter(|it| is_computed && it.kind == SectionKind::Backend),
        );
        let unique: BTreeMap<_, _> = named.into_iter().map(|it| (it.heading.index, it)).collect();
        (unique.into_values().map(|it| self.backend(it)).collect(), is_computed)
    }

    /// Keeps all rules of the frontend and its backends as extra lines, since their order matters.
    pub fn with_extra_lines(
        &self,
        socket: &Socket<'a>,
        lb: &mut Balancer<'a>,
        used: &mut Vec<Rc<Backend<'a>>>,
        report: &mut Report<'a>,
    ) -> Result<Entry, String> {
        let (front, context) = (self.front, self.context);
        let ((backends, keeps_names), mut fields, mut keys) =
            (self.all_backends(), self.settings(socket), HashMap::new());
        let unfit = |line: &Line| format!("line {} cannot be kept in HAProxy's words", line.number);
        let mut lines = Vec::new();
        for back in &backends {
            let (section, rules) = (back.section, self.rules_of(back));
            let is_default = front.default_backend.is_some_and(|it| std::ptr::eq(it, section));
            let names_servers = rules.iter().any(|it| it.word(0) == "use-server");
            if back.is_raw || back.is_stats || keeps_names || names_servers {
                // Another frontend that leads to a `listen` section needs its rules.
                let has_rules = !std::ptr::eq(section, front.section);
                let text = extra::section(section, has_rules, context)
                    .ok_or_else(|| unfit(&section.heading))?;
                if has_rules || !lb.sections.contains_key(&section.heading.index) {
                    lb.sections.insert(section.heading.index, text);
                }
                report.add(Verdict::Extra, &section.heading, "the whole backend is kept in HAProxy's words, so lbctl does not show its members");
                lines.extend(is_default.then(|| format!("default_backend {}", section.name())));
                continue;
            }
            let key = keys.entry(section.name()).or_insert(self.key(back, socket, None, true));
            let pool = lb.pool(key, used.push_mut(back.clone()), report);
            pool.feed(front, back);
            if is_default {
                set!(fields, "default_pool": pool.name);
            }
        }
        let names: HashMap<_, _> = keys
            .iter()
            .filter_map(|(name, key)| Some((*name, pool_reference(&lb.pools.get(key)?.name))))
            .collect();
        let mut keep = |rules: &[&'a Line], section: &Section| {
            let renamed = |name: &str| names.get(name).cloned();
            rules
                .iter()
                .filter(|it| it.word(0) != "acl")
                .for_each(|line| report.keep_as_extra(line));
            rules
                .iter()
                .map(|line| {
                    extra::rule(line, section, &renamed, context).ok_or_else(|| unfit(line))
                })
                .collect::<Result<Vec<_>, _>>()
        };
        for back in &backends {
            if let Some(pool) = keys.get(back.section.name()).and_then(|key| lb.pools.get_mut(key))
            {
                let mut rules = self.rules_of(back);
                // Persistence has made the table already.
                let has_table = pool.entry.contains_key("persistence_timeout")
                    || back.extra.iter().any(|it| it.starts_with("stick-table"));
                rules.retain(|it| {
                    it.word(0) != "use_backend" && !(has_table && it.word(0) == "stick-table")
                });
                pool.extra = [back.extra.clone(), keep(&rules, back.section)?].concat();
            }
        }
        let own: Vec<_> =
            front.rules.iter().copied().filter(|it| it.word(0) != "use-server").collect();
        lines.extend(keep(&own, front.section)?);
        let mut listener =
            self.checked(fields, socket, &keys.into_values().collect::<Vec<_>>(), lb)?;
        set!(listener, "extra": Some(lines).filter(|it| !it.is_empty()));
        Ok(listener)
    }
}

pub fn add_extra_lines(listener: &mut Entry, lines: Vec<String>) {
    if !lines.is_empty() {
        let all = listener.entry("extra").or_insert(Value::Array(Vec::new()));
        all.as_array_mut()
            .into_iter()
            .for_each(|all| all.extend(lines.iter().cloned().map(Value::from)));
    }
}
