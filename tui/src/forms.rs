//! The forms that create and edit resources.

use lbctl_api::fields::Fields;
use lbctl_api::mirror::Mirror;
use lbctl_api::model::Field as Row;
use lbctl_api::model::*;
use lbctl_api::rpc::methods::Verb;
use lbctl_api::shorthand;
use lbctl_api::text::{plain, printable, shell_word};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::form::{Field, Form, Syntax};
use crate::item::Item;
use crate::model::Model;
use crate::request::{Request, reference};
use crate::screen::Screen;

fn field(
    label: &str,
    names: &'static [&'static str],
    flag: &'static str,
    hint: &'static str,
) -> Field {
    Field {
        label: label.into(),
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

fn new_pool(model: &Model, lb: Option<LbId>) -> Form {
    let mut base = Request::new(Kind::Pool, Verb::Create, "create");
    let place = match lb {
        Some(lb) => {
            base = base.with(
                "loadbalancer_id",
                lb.to_string(),
                &format!("--lb {}", reference(&model.data.mirror.loadbalancers, lb)),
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
    form("New pool".into(), base, fields.into_iter().chain(table_fields::<Pool>()))
}

fn new_member(model: &Model, pool: PoolId) -> Form {
    let base = Request::new(Kind::Member, Verb::Create, "create").with(
        "pool_id",
        pool.to_string(),
        &reference(&model.data.mirror.pools, pool),
    );
    let address = field("Address", &["address", "protocol_port"], "", "ADDRESS:PORT")
        .read_as(Syntax::Endpoint);
    form(
        format!("New member of {}", Item::Pool(pool).title(&model.data)),
        base,
        [address, name()].into_iter().chain(table_fields::<Member>()),
    )
}

fn new_monitor() -> Form {
    let fields = [
        name().read_as(Syntax::Positional),
        field("Type", &["type"], "type", "http, https, tcp, redis, postgres, grpc, ..."),
        field("Pools", &["pools"], "pool", "POOL POOL ...").read_as(Syntax::Words),
    ];
    form(
        "New monitor".into(),
        Request::new(Kind::Monitor, Verb::Create, "create"),
        fields.into_iter().chain(table_fields::<Monitor>()),
    )
}

fn pem_files() -> Field {
    field("Files", &["pem"], "", "PEM files, such as: fullchain.pem privkey.pem")
        .read_as(Syntax::PemFiles)
}

fn new_certificate() -> Form {
    let base = Request::new(Kind::Certificate, Verb::Create, "create");
    form(
        "New certificate".into(),
        base,
        [name().read_as(Syntax::Positional), pem_files(), description()],
    )
}

pub fn new_listener(model: &Model) -> Option<Form> {
    let lb = match model.page.screen {
        Screen::Balancer(lb) => lb,
        _ => model.selected()?.loadbalancer(&model.data)?.id,
    };
    let flag = format!("--lb {}", reference(&model.data.mirror.loadbalancers, lb));
    let fields = [
        name().read_as(Syntax::Positional),
        field("Protocol", &["protocol"], "protocol", "http, terminated-https, https, tcp or udp")
            .read_as(Syntax::Required),
        field("Port", &["protocol_port"], "port", "").read_as(Syntax::Required),
        field("Certificate", &["default_tls_container_ref"], "cert", "for terminated-https"),
    ];
    Some(form(
        format!("New listener of {}", Item::Lb(lb).title(&model.data)),
        Request::new(Kind::Listener, Verb::Create, "create").with(
            "loadbalancer_id",
            lb.to_string(),
            &flag,
        ),
        fields.into_iter().chain(table_fields::<Listener>()),
    ))
}

/// The form for a route in the listener of `item`.
pub fn new_route(item: &Item, model: &Model) -> Option<Form> {
    let mirror = &model.data.mirror;
    let listener = match item {
        Item::Listener(id) => *id,
        Item::Route(id) => mirror.policies.get(id)?.spec.listener_id,
        _ => return None,
    };
    let base = Request::new(Kind::Policy, Verb::Create, "create").with(
        "listener_id",
        listener.to_string(),
        &reference(&mirror.listeners, listener),
    );
    let conditions = field("If", &["rules"], "", "such as: host example.org path-prefix /api")
        .read_as(Syntax::Conditions);
    Some(form(
        format!("New route of {}", Item::Listener(listener).title(&model.data)),
        base,
        [name(), conditions].into_iter().chain(table_fields::<Policy>()),
    ))
}

/// The kind of resource that the `n` key creates on the current screen.
pub fn new_kind(model: &Model) -> Kind {
    match (&model.page.screen, model.selected()) {
        (Screen::Monitors, _) => Kind::Monitor,
        (Screen::Certificates, _) => Kind::Certificate,
        (Screen::Members(Some(_)), _) | (_, Some(Item::Pool(_) | Item::Member(_))) => Kind::Member,
        _ => Kind::Pool,
    }
}

pub fn new(model: &Model) -> Option<Form> {
    Some(match (new_kind(model), &model.page.screen) {
        (Kind::Monitor, _) => new_monitor(),
        (Kind::Certificate, _) => new_certificate(),
        (Kind::Member, Screen::Members(Some(pool))) => new_member(model, *pool),
        (Kind::Member, _) => new_member(model, model.selected()?.pool(&model.data)?.id),
        (_, Screen::Balancer(lb)) => new_pool(model, Some(*lb)),
        _ => new_pool(model, None),
    })
}

/// A field for one row of the field table, holding `value`.
fn table_field(row: &'static Row, flag: &Flag, value: Option<&Value>) -> Field {
    let is_listed = row.value.is_list
        || flag.syntax == FlagSyntax::File
        || ["redirect_pool_id", "redirect_url"].contains(&row.name);
    let listed = |value: &Value| match value {
        Value::Null => String::new(),
        Value::Array(items) if items.is_empty() && row.value.is_optional => "none".into(),
        Value::Object(map) if flag.syntax != FlagSyntax::File => {
            map.iter().filter(|(_, on)| **on == true).map(|(word, _)| format!("{word} ")).collect()
        }
        _ if flag.syntax == FlagSyntax::File && !shorthand::each(value).is_empty() => {
            "(stored)".into()
        }
        _ => {
            shorthand::each(value).iter().map(|word| shell_word(word)).collect::<Vec<_>>().join(" ")
        }
    };
    let (syntax, text) = match row.value.kind {
        _ if is_listed => (Syntax::Listed(row), value.map(listed)),
        ValueKind::Switch => {
            (Syntax::YesNo, value.map(|on| if on == true { "yes" } else { "no" }.into()))
        }
        ValueKind::Persistence => (Syntax::Persistence, value.map(|value| row.as_typed(value))),
        ValueKind::Duration(_) => (Syntax::Duration, value.map(|value| row.as_typed(value))),
        _ => (Syntax::Text, value.map(|value| printable(&row.as_typed(value)))),
    };
    let (label, hint) = row.form.map_or((flag.name, row.help()), |form| (form.label, form.hint));
    field(label, std::slice::from_ref(&row.name), flag.name, hint).read_as(syntax).holding(text)
}

/// The fields that most users need, or else all the others that can change. They hold `values`.
fn table_rows<S: Spec>(values: Option<&Fields>, is_main: bool) -> Vec<Field> {
    let has_own_place = |row: &Row| {
        row.is_fixed
            || ["admin_state_up", "description", "healthmonitor_id", "default_tls_container_ref"]
                .contains(&row.name)
    };
    let mut rows: Vec<_> = S::FIELDS
        .iter()
        .filter(|row| row.form.is_some() == is_main && (is_main || !has_own_place(row)))
        .collect();
    rows.sort_by_key(|row| row.form.map(|form| form.position));
    rows.into_iter()
        .filter_map(|row| {
            Some(table_field(row, row.flag.as_ref()?, values.and_then(|it| it.0.get(row.name))))
        })
        .collect()
}

fn table_fields<S: Spec>() -> Vec<Field> {
    [true, false].into_iter().flat_map(|is_main| table_rows::<S>(None, is_main)).collect()
}

/// The spec's fields, with names in place of ids.
fn shown_values<S: Spec>(spec: &S, mirror: &Mirror) -> Option<Fields> {
    let mut values = Fields::of(spec).ok()?;
    let pool = |id: &Value| {
        Some(mirror.pools.get(&PoolId::from(plain(id).parse::<Uuid>().ok()?))?.label())
    };
    map_certificates(&mut values, |_, id| {
        Ok(id
            .parse::<Uuid>()
            .ok()
            .and_then(|id| mirror.certificates.get(&CertificateId::from(id)))
            .map_or(id.into(), |it| it.label()))
    })
    .ok()?;
    for row in S::FIELDS.iter().filter(|row| row.refers_to() == Some(Kind::Pool)) {
        values.0.entry(row.name).and_modify(|id| *id = json!(pool(id)));
    }
    if let Some(Value::Array(shares)) = values.0.shift_remove("split") {
        let share =
            |share: &Value| Some(format!("{}={}", pool(&share["pool_id"])?, share["weight"]));
        values.0.insert("redirect_pool_id".into(), shares.iter().filter_map(share).collect());
    }
    if let Some(url) = values.0.shift_remove("redirect_template").filter(Value::is_string) {
        values.0.insert("redirect_url".into(), url);
    }
    Some(values)
}

fn edit_fields<S: Spec>(View { spec, .. }: &View<S>, mirror: &Mirror) -> Option<Vec<Field>> {
    let values = shown_values(spec, mirror)?;
    let mut fields = vec![name().holding(Some(spec.name()))];
    fields.extend(table_rows::<S>(Some(&values), true));
    fields.push(description().holding(values.0.get("description").map(plain)));
    fields.extend(table_rows::<S>(Some(&values), false));
    if S::KIND == Kind::Listener {
        fields.push(
            field("add-cert", &["add_certs"], "add-cert", "CERT CERT ...").read_as(Syntax::Words),
        );
        fields.push(
            field("remove-cert", &["remove_certs"], "remove-cert", "CERT CERT ...")
                .read_as(Syntax::Words),
        );
    }
    Some(fields)
}

pub fn edit(item: &Item, model: &Model) -> Option<Form> {
    let mirror = &model.data.mirror;
    let fields = match item {
        Item::Lb(id) => edit_fields(mirror.loadbalancers.get(id)?, mirror),
        Item::Listener(id) => edit_fields(mirror.listeners.get(id)?, mirror),
        Item::Route(id) => edit_fields(mirror.policies.get(id)?, mirror),
        Item::Pool(id) => edit_fields(mirror.pools.get(id)?, mirror),
        Item::Member(id) => edit_fields(mirror.members.get(id)?, mirror),
        Item::Monitor(id) => edit_fields(mirror.monitors.get(id)?, mirror),
        Item::Certificate(id) => {
            let spec = &mirror.certificates.get(id)?.spec;
            Some(vec![
                pem_files(),
                name().holding(Some(&spec.name)),
                description().holding(Some(&spec.description)),
            ])
        }
        Item::Agent(_) | Item::Event(_) | Item::Problem(..) | Item::Line(_) => None,
    };
    Some(form(
        format!("Edit {}", item.title(&model.data)),
        Request::on(item, &model.data, Verb::Update, "update")?,
        fields?,
    ))
}

/// The form for a member's weight. It starts empty, so the user only types a number and Enter.
pub fn reweight(item: &Item, model: &Model) -> Option<Form> {
    let title = format!(
        "Reweight {}, now {}",
        item.title(&model.data),
        item.member(&model.data)?.spec.weight
    );
    Some(form(
        title,
        Request::on(item, &model.data, Verb::Update, "update")?,
        [field("Weight", &["weight"], "weight", "0 to 256")],
    ))
}
