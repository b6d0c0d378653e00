//! The forms for pools, members and monitors.

use lbctl_api::model::*;

use crate::actions::{Request, reference};
use crate::form::{Field, Form, Syntax};
use crate::item::Item;
use crate::model::Model;
use crate::page::Screen;

fn field(
    label: &'static str,
    names: &'static [&'static str],
    flag: &'static str,
    hint: &'static str,
) -> Field {
    Field {
        label,
        names,
        flag,
        hint,
        syntax: Syntax::Text,
        initial: String::new(),
        text: String::new(),
        cursor: 0,
        error: None,
    }
}

impl Field {
    fn read_as(self, syntax: Syntax) -> Self {
        Self { syntax, ..self }
    }

    fn holding(self, value: Option<impl ToString>) -> Self {
        let text = value.map(|value| value.to_string()).unwrap_or_default();
        Self { initial: text.clone(), cursor: text.len(), text, ..self }
    }
}

fn form(title: String, base: Request, fields: impl IntoIterator<Item = Field>) -> Form {
    Form {
        title,
        base,
        fields: fields.into_iter().collect(),
        focus: 0,
        error: None,
        is_sending: false,
    }
}

fn name() -> Field {
    field("Name", &["name"], "name", "")
}

fn description() -> Field {
    field("Description", &["description"], "description", "")
}

fn weight() -> Field {
    field("Weight", &["weight"], "weight", "0 to 256; 1 if empty")
}

fn pool_fields(pool: Option<&Pool>) -> [Field; 2] {
    let persistence = pool.and_then(|pool| pool.session_persistence.as_ref());
    let persistence = persistence.map(|it| {
        it.kind.flag_value()
            + &it.cookie_name.as_ref().map(|name| format!(":{name}")).unwrap_or_default()
    });
    [
        field(
            "Algorithm",
            &["lb_algorithm"],
            "algorithm",
            "round-robin, least-connections, source-ip, source-ip-port",
        )
        .holding(pool.map(|pool| pool.lb_algorithm.flag_value())),
        field(
            "Persistence",
            &["session_persistence"],
            "persistence",
            "source-ip, http-cookie or app-cookie:NAME",
        )
        .read_as(Syntax::Persistence)
        .holding(persistence),
    ]
}

fn member_fields(member: Option<&Member>) -> [Field; 5] {
    [
        name().holding(member.map(|it| &it.name)),
        weight().holding(member.map(|it| it.weight)),
        field("Backup", &["backup"], "backup", "yes or no")
            .read_as(Syntax::YesNo)
            .holding(member.map(|it| if it.backup { "yes" } else { "no" })),
        field("Check address", &["monitor_address"], "monitor-address", "its own if empty")
            .holding(member.and_then(|it| it.monitor_address)),
        field("Check port", &["monitor_port"], "monitor-port", "its own if empty")
            .holding(member.and_then(|it| it.monitor_port)),
    ]
}

fn monitor_fields(monitor: Option<&Monitor>) -> [Field; 6] {
    [
        field("Path", &["url_path"], "url-path", "for http and https; / if empty")
            .holding(monitor.and_then(|it| it.url_path.as_ref())),
        field("Statuses", &["expected_codes"], "expected-codes", "200, 200,202 or 200-204")
            .holding(monitor.and_then(|it| it.expected_codes.as_ref())),
        field("Delay", &["delay"], "delay", "between checks; 2s if empty")
            .holding(monitor.map(|it| it.delay)),
        field("Timeout", &["timeout"], "probe-timeout", "the delay if empty")
            .holding(monitor.and_then(|it| it.timeout)),
        field("Rise", &["max_retries"], "rise", "passes to come up; 2 if empty")
            .holding(monitor.map(|it| it.max_retries)),
        field("Fall", &["max_retries_down"], "fall", "failures to go down; 3 if empty")
            .holding(monitor.map(|it| it.max_retries_down)),
    ]
}

fn new_pool(model: &Model, lb: Option<LbId>) -> Form {
    let mut base = Request::new(Kind::Pool, "create", "create");
    let place = match lb {
        Some(lb) => {
            base = base.with(
                "loadbalancer_id",
                lb.to_string(),
                &format!("--lb {}", reference(&model.mirror.loadbalancers, lb)),
            );
            field("Listener", &["listener_id"], "listener", "one with no pool yet; none if empty")
        }
        None => field(
            "Listen",
            &["listen", "protocol_port", "vip_address", "loadbalancer_id"],
            "listen",
            "IP:PORT, such as 127.0.0.1:8080",
        )
        .read_as(Syntax::Required),
    };
    let fields = [
        name().read_as(Syntax::Positional),
        place,
        field("Members", &["members", "address"], "member", "ADDRESS:PORT ADDRESS:PORT ...")
            .read_as(Syntax::Members),
        field(
            "Monitor",
            &["monitor", "type"],
            "monitor",
            "http:/healthz, https:/, tcp or tls-hello",
        )
        .read_as(Syntax::Monitor),
        field("Protocol", &["protocol"], "protocol", "http, tcp, https, proxy or proxyv2"),
    ];
    form("New pool".into(), base, fields.into_iter().chain(pool_fields(None)))
}

fn new_member(model: &Model, pool: PoolId) -> Form {
    let base = Request::new(Kind::Member, "create", "create").with(
        "pool_id",
        pool.to_string(),
        &reference(&model.mirror.pools, pool),
    );
    let address = field("Address", &["address", "protocol_port"], "", "ADDRESS:PORT")
        .read_as(Syntax::Endpoint);
    form(
        format!("New member of {}", Item::Pool(pool).title(model)),
        base,
        [address].into_iter().chain(member_fields(None)),
    )
}

fn new_monitor() -> Form {
    let fields = [
        name().read_as(Syntax::Positional),
        field("Type", &["type"], "type", "http, https, tcp or tls-hello"),
        field("Pools", &["pools"], "pool", "POOL POOL ...").read_as(Syntax::Words),
    ];
    form(
        "New monitor".into(),
        Request::new(Kind::Monitor, "create", "create"),
        fields.into_iter().chain(monitor_fields(None)),
    )
}

/// What `n` would create here.
pub fn new_kind(model: &Model) -> Kind {
    match (&model.page.screen, model.selected()) {
        (Screen::Monitors, _) => Kind::Monitor,
        (Screen::Members(Some(_)), _) | (_, Some(Item::Pool(_) | Item::Member(_))) => Kind::Member,
        _ => Kind::Pool,
    }
}

pub fn new(model: &Model) -> Option<Form> {
    Some(match (new_kind(model), &model.page.screen) {
        (Kind::Monitor, _) => new_monitor(),
        (Kind::Member, Screen::Members(Some(pool))) => new_member(model, *pool),
        (Kind::Member, _) => new_member(model, model.selected()?.pool(model)?.id),
        (_, Screen::Balancer(lb)) => new_pool(model, Some(*lb)),
        _ => new_pool(model, None),
    })
}

pub fn edit(item: &Item, model: &Model) -> Option<Form> {
    let (mut fields, notes) = (Vec::new(), description());
    match item {
        Item::Member(_) => {
            let member = &item.member(model)?.spec;
            fields.extend(
                member_fields(Some(member))
                    .into_iter()
                    .chain([notes.holding(Some(&member.description))]),
            );
        }
        Item::Monitor(_) => {
            let monitor = &item.monitor(model)?.spec;
            fields.push(name().holding(Some(&monitor.name)));
            fields.extend(
                monitor_fields(Some(monitor))
                    .into_iter()
                    .chain([notes.holding(Some(&monitor.description))]),
            );
        }
        Item::Route(_) => return None,
        _ => {
            let pool = &item.pool(model)?.spec;
            fields.push(name().holding(Some(&pool.name)));
            fields.extend(
                pool_fields(Some(pool)).into_iter().chain([notes.holding(Some(&pool.description))]),
            );
        }
    }
    Some(form(
        format!("Edit {}", item.title(model)),
        Request::on(item, model, "update", "update")?,
        fields,
    ))
}

/// Starts empty, so that typing a number and Enter is all it takes.
pub fn reweight(item: &Item, model: &Model) -> Option<Form> {
    let title = format!("Reweight {}, now {}", item.title(model), item.member(model)?.spec.weight);
    Some(form(
        title,
        Request::on(item, model, "update", "update")?,
        [Field { hint: "0 to 256", ..weight() }],
    ))
}
