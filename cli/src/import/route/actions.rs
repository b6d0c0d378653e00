//! Reads what a rule does.

use lbctl_api::model::PolicyAction;
use lbctl_api::value::*;

use super::formats::{self, as_text, template};
use super::logic::Place;
use crate::import::context::Context;
use crate::import::entries::{Entry, set};
use crate::import::keywords::NO_FIELD;
use crate::import::read::words::checked;
use crate::import::read::{Line, Section};
use crate::import::report::Report;
use crate::import::tls::value;

#[derive(Clone, Debug, PartialEq)]
pub enum Edit {
    Remove,
    Set(Header),
    Add(Header),
}

/// When a header is changed, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Request,
    BackendResponse,
    FrontendResponse,
    /// From here on, the proxy's own answers are changed too.
    AfterBackend,
    AfterFrontend,
}

/// What happens to a request that then goes on.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    Header(Phase, CookieName, Edit),
    Rewrite(Rewrite),
    Auth(Vec<Credential>),
    Compress,
}

#[derive(Clone)]
pub enum Action<'a> {
    Do(Effect),
    /// Skips the rest of its set of rules.
    Allow,
    /// The fields of a route that answers by itself.
    Answer(Entry),
    UseBackend(&'a Section),
    UseServer(&'a str),
}

pub fn reject() -> Entry {
    Entry::from_iter([("action".into(), serde_json::json!(PolicyAction::Reject))])
}

pub fn not_found() -> Entry {
    Entry::from_iter([("respond_status".into(), 404.into())])
}

pub fn header(phase: Phase, verb: &str, name: &str, text: &str) -> Result<Effect, String> {
    if ["connection", "content-length", "transfer-encoding"].contains(&&*name.to_lowercase()) {
        return Err(format!("{name} is managed by the proxy"));
    }
    let whole = || checked::<Header>(&format!("{name}={text}"));
    let edit = match verb {
        "set-header" => Edit::Set(whole()?),
        "add-header" => Edit::Add(whole()?),
        _ => Edit::Remove,
    };
    Ok(Effect::Header(phase, checked(name)?, edit))
}

/// Reads the rules that change a header, in any phase.
pub fn header_rule(phase: Phase, words: &[&str], place: Place) -> Result<Effect, String> {
    match words {
        [verb @ ("set-header" | "add-header"), name, format] => {
            header(phase, verb, name, &template(format, place)?)
        }
        [verb @ "del-header", name] | [verb @ "del-header", name, "-m", "str"] => {
            header(phase, verb, name, "")
        }
        _ => Err(NO_FIELD.into()),
    }
}

/// Reads `reqadd`, `rspidel` and their kind, which HAProxy had until 2.0.
pub fn old_rule(phase: Phase, words: &[&str]) -> Result<Effect, String> {
    // The regex must match a header by its name alone.
    let name = |regex: &str| {
        let bare = regex.strip_prefix('^')?.trim_end_matches(['$', '*', '.', ' ']);
        bare.strip_suffix(':').map(String::from)
    };
    let written = |verb, line: &str| {
        let (name, text) = line.split_once(':').filter(|_| !line.contains('\\')).ok_or(NO_FIELD)?;
        header(phase, verb, name, &as_text(text.trim()))
    };
    match (
        words.first().and_then(|it| it.get(3..)).unwrap_or_default(),
        words.get(1..).unwrap_or_default(),
    ) {
        ("add", [line]) => written("add-header", line),
        ("del" | "idel", [regex]) => header(phase, "del-header", &name(regex).ok_or(NO_FIELD)?, ""),
        ("rep" | "irep", [regex, line]) if phase == Phase::Request => match name(regex) {
            Some(name) if name.eq_ignore_ascii_case("host") => written("set-header", line),
            _ => formats::old_rewrite(regex, line).map(Effect::Rewrite),
        },
        _ => Err(NO_FIELD.into()),
    }
}

/// `format` reads the target, which only `http-request redirect` may give as a format.
pub fn redirect(
    words: &[&str],
    format: impl Fn(&str) -> Result<String, String>,
) -> Result<Entry, String> {
    let (mut words, mut fields) = (words.iter().copied(), Entry::new());
    let (mut target, mut query) = (None, "{query}");
    while let Some(word) = words.next() {
        match word {
            "location" | "prefix" | "scheme" => {
                target = Some((word, format(value(word, &mut words)?)?))
            }
            "code" => {
                set!(fields, "redirect_http_code": checked::<RedirectCode>(value(word, &mut words)?)?)
            }
            "drop-query" => query = "",
            _ => return Err(format!("a redirect has no field for {word}")),
        }
    }
    let url = match target.ok_or("the redirect has no target")? {
        ("scheme", scheme) => format!("{scheme}://{{authority}}{{path}}{query}"),
        ("prefix", prefix) => format!("{prefix}{{path}}{query}"),
        (_, url) => url,
    };
    let is_url =
        ["http://", "https://", "{scheme}://", "/"].iter().any(|start| url.starts_with(start));
    match url.parse::<Location>() {
        Ok(fixed) if !url.contains('{') => set!(fields, "redirect_url": fixed),
        _ if is_url && !url.starts_with("/{") && url.chars().all(|c| c.is_ascii_graphic()) => {
            set!(fields, "redirect_template": checked::<Template>(&url)?);
        }
        _ => {
            return Err(
                "a redirect's target begins with a scheme, or with a slash and some text".into()
            );
        }
    }
    Ok(fields)
}

/// Reads the arguments of `return` and `deny`.
fn reply<'a>(
    line: &'a Line,
    words: &[&str],
    is_denial: bool,
    place: Place,
    context: &Context,
    report: &mut Report<'a>,
) -> Result<Entry, String> {
    let (mut words, mut headers) = (words.iter().copied(), Vec::<Header>::new());
    let (mut status, mut body, mut kind) = (if is_denial { "403" } else { "200" }, None, None);
    while let Some(word) = words.next() {
        match (word, value(word, &mut words)?) {
            ("status" | "deny_status", code) => status = code,
            ("content-type", text) => kind = Some(text),
            ("string", text) => body = Some(text.to_owned()),
            ("lf-string", text) if !text.contains('%') => body = Some(text.to_owned()),
            ("file", name) => body = Some(context.host.text(name)?),
            ("hdr", name) => headers
                .push(checked(&format!("{name}={}", template(value(word, &mut words)?, place)?))?),
            _ => return Err(format!("an answer has no field for {word}")),
        }
    }
    if is_denial && body.is_none() {
        if status == "403" && headers.is_empty() {
            return Ok(reject());
        }
        report.differs(line, "the answer has this status, and no page");
    }
    let body = body.filter(|it| !it.is_empty()).map(|it| checked::<Page>(&it)).transpose()?;
    if let Some(page) = &body {
        let longest = BufferSize::DEFAULT.longest_page();
        if page.as_str().len() > longest {
            return Err(format!("a body may have {longest} bytes"));
        }
        let own = kind.filter(|it| *it != page.content_type());
        headers.extend(
            own.map(|it| checked::<Header>(&format!("Content-Type={}", as_text(it))))
                .transpose()?,
        );
    }
    let mut fields = Entry::new();
    set!(fields, "respond_status": checked::<StatusCode>(status)?, "body": body, "set_response_headers": headers);
    Ok(fields)
}

/// Reads what follows `http-request`.
pub fn request_rule<'a>(
    line: &'a Line,
    words: &[&str],
    place: Place,
    context: &Context,
    report: &mut Report<'a>,
) -> Result<Action<'a>, String> {
    Ok(match words {
        ["allow"] => Action::Allow,
        [verb @ ("deny" | "return"), rest @ ..] => {
            Action::Answer(reply(line, rest, *verb == "deny", place, context, report)?)
        }
        ["tarpit" | "silent-drop" | "reject", ..] => {
            report.differs(line, "these requests get 403 at once");
            Action::Answer(reject())
        }
        ["redirect", rest @ ..] => {
            Action::Answer(redirect(rest, |format| template(format, place))?)
        }
        ["use-service", "prometheus-exporter"] => {
            report.note(line, "these requests get 404: scrape `lbd --metrics`");
            Action::Answer(not_found())
        }
        ["replace-path", regex, format] => {
            Action::Do(Effect::Rewrite(formats::rewrite(regex, format)?))
        }
        ["replace-uri" | "replace-pathq", regex, format] => {
            Action::Do(Effect::Rewrite(formats::rewrite_of_target(regex, format)?))
        }
        ["set-path", format] => Action::Do(Effect::Rewrite(formats::new_path(format)?)),
        _ => Action::Do(header_rule(Phase::Request, words, place)?),
    })
}
