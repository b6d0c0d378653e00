use clap::{ArgGroup, Args, Subcommand};
use lbctl_api::fields::Fields;
use lbctl_api::model::{CompareType, Policy, PolicyAction, RuleType};
use lbctl_api::text::quoted;
use lbctl_api::{Error, Result, shorthand};
use serde::Serialize;
use serde_json::{Value, json};

use super::flags::{CommonFlags, IfNew, given};
use super::shared::{self, Doomed, Filter, Target};
use crate::output::{trace_text, typed};
use crate::session::Session;

#[derive(Subcommand)]
pub enum Verb {
    /// Add a route; it takes the requests that meet all of its conditions
    #[command(visible_alias = "add")]
    Create(Box<Create>),
    /// Change where it leads, or its position
    #[command(visible_alias = "set")]
    Update(shared::Update<Box<Flags>>),
    /// List a listener's routes in order, or all
    #[command(visible_alias = "ls")]
    List {
        listener: Option<String>,
        #[command(flatten)]
        filter: Filter,
    },
    /// Say which route and pool a request would reach, and why
    Test(Test),
    /// Show every field of one
    #[command(alias = "get")]
    Show(Target),
    /// Put one back in service
    Enable(Target),
    /// Skip one, and keep its settings
    Disable(Target),
    /// Delete a route and its rules
    #[command(visible_alias = "rm")]
    Delete(Doomed),
}

#[derive(Args)]
#[command(group = ArgGroup::new("target").required(true).args(["redirect_pool_id", "redirect_url", "redirect_prefix", "reject"]))]
pub struct Create {
    listener: String,
    /// A name to refer to it by
    #[arg(long)]
    name: Option<String>,
    /// The host is this; *.example.org takes every name below that
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
    /// The path begins with this
    #[arg(long, value_name = "PREFIX")]
    path: Option<String>,
    /// The path's extension is this, with no dot
    #[arg(long, value_name = "EXTENSION")]
    file_type: Option<String>,
    /// A header has this value; repeat for more
    #[arg(long, value_name = "NAME=VALUE")]
    header: Vec<String>,
    /// A cookie has this value; repeat for more
    #[arg(long, value_name = "NAME=VALUE")]
    cookie: Vec<String>,
    /// Any rule, such as 'not path regex ^/v[12]/' or 'ssl-dn-field CN equal-to app'; repeat for more
    #[arg(long, value_name = "[not] TYPE [KEY] COMPARE VALUE")]
    rule: Vec<String>,
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    if_new: IfNew,
}

#[derive(Args, Serialize)]
pub struct Flags {
    /// Send them to this pool
    #[arg(long = "pool", value_name = "POOL")]
    redirect_pool_id: Option<String>,
    /// Redirect them to this URL
    #[arg(long = "redirect", alias = "redirect-url", value_name = "URL")]
    redirect_url: Option<String>,
    /// Redirect them to their own path under this URL
    #[arg(long, value_name = "URL")]
    redirect_prefix: Option<String>,
    /// Answer them with 403
    #[arg(long)]
    #[serde(skip)]
    reject: bool,
    /// 301, 302, 303, 307 or 308 [default: 302]
    #[arg(long = "code", value_name = "STATUS")]
    redirect_http_code: Option<String>,
    /// The first route that matches wins [default: last]
    #[arg(long, value_name = "N")]
    position: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    common: CommonFlags,
}

#[derive(Args, Serialize)]
pub struct Test {
    #[arg(value_name = "LISTENER")]
    id: String,
    /// A URL, or only a path
    url: String,
    /// A header of the request; repeat for more
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE")]
    headers: Vec<String>,
    /// As if the client had a valid certificate with this in its subject; repeat for more
    #[arg(long, value_name = "FIELD=VALUE")]
    client_dn: Vec<String>,
}

impl Flags {
    fn fields(&self) -> Result<Fields> {
        let mut fields = given(self)?;
        if self.reject {
            fields.set("action", PolicyAction::Reject)?;
        }
        Ok(fields)
    }
}

impl Create {
    fn rules(&self) -> Result<Vec<Value>> {
        let rule = |kind: RuleType, compare: CompareType, value: &str| {
            json!({
                "type": kind,
                "compare_type": compare,
                "value": value,
            })
        };
        let host = self.host.iter().map(|host| match host.strip_prefix('*') {
            Some(suffix) => rule(RuleType::Host, CompareType::EndsWith, suffix),
            None => rule(RuleType::Host, CompareType::EqualTo, host),
        });
        self.path.iter().try_for_each(|path| check_is_as_sent("path", path))?;
        if let Some(path) =
            self.path.as_ref().filter(|path| !path.starts_with('/') || path.contains(['?', '#']))
        {
            return Err(Error::invalid("path", format!("no path begins with {}", quoted(path)))
                .hint("start with /, and leave the query out"));
        }
        if let Some(host) = self
            .host
            .as_ref()
            .filter(|host| host.contains(['/', ':', ' ']) && !host.starts_with('['))
        {
            return Err(Error::invalid("host", format!("no host is {}", quoted(host)))
                .hint("give the name alone, with no scheme or port"));
        }
        let path = self.path.iter().map(|path| rule(RuleType::Path, CompareType::StartsWith, path));
        let file_type = self
            .file_type
            .iter()
            .map(|end| rule(RuleType::FileType, CompareType::EqualTo, end.trim_start_matches('.')));
        let keyed = [(RuleType::Header, &self.header), (RuleType::Cookie, &self.cookie)]
            .into_iter()
            .flat_map(|(kind, pairs)| {
                pairs.iter().map(move |pair| match pair.split_once(['=', ':']) {
                    Some((key, value)) => {
                        Ok(json!({"type": kind, "key": key.trim(), "value": value.trim()}))
                    }
                    None => Err(Error::invalid(
                        &kind.flag_value(),
                        format!("{} has no value", quoted(pair)),
                    )
                    .hint("use NAME=VALUE")),
                })
            });
        let others = self.rule.iter().map(|text| shorthand::rule(text).map(|fields| json!(fields)));
        host.chain(path).chain(file_type).map(Ok).chain(keyed).chain(others).collect()
    }
}

/// The proxy decodes nothing, and clients encode these.
fn check_is_as_sent(field: &str, text: &str) -> Result<()> {
    if text.chars().all(|c| c.is_ascii_graphic()) {
        return Ok(());
    }
    Err(Error::invalid(field, format!("clients do not send {} as it is", quoted(text)))
        .hint("percent-encode it, as in /my%20docs"))
}

impl Verb {
    pub fn run(self, session: &mut Session) -> Result<()> {
        match self {
            Self::Create(create) => {
                let mut fields = given(
                    &json!({"listener_id": create.listener, "name": create.name, "rules": create.rules()?}),
                )?;
                fields
                    .0
                    .extend(create.flags.fields()?.0.into_iter().chain(given(&create.if_new)?.0));
                shared::change::<Policy>(session, "create", fields, "created")
            }
            Self::Update(update) => update.run::<Policy>(session, |flags| flags.fields()),
            Self::List { listener, filter } => {
                let mut filter = given(&filter)?;
                filter
                    .set("listener_id", listener)
                    .and_then(|()| shared::list::<Policy>(session, filter))
            }
            Self::Test(test) => {
                check_is_as_sent("url", &test.url)?;
                let reply = session.call("listener.route", test)?;
                session.out.data(&reply, || Ok(trace_text(&typed(&reply)?)))
            }
            Self::Show(target) => shared::SharedVerb::Show(target).run::<Policy>(session),
            Self::Enable(target) => shared::SharedVerb::Enable(target).run::<Policy>(session),
            Self::Disable(target) => shared::SharedVerb::Disable(target).run::<Policy>(session),
            Self::Delete(target) => shared::delete::<Policy>(session, &target, false),
        }
    }
}
