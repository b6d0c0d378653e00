//! The rules of monitors.

use super::check::{Check, at_most, refuse_set};
use super::filters::check_header_names;
use crate::model::Monitor;
use crate::value::{HttpVersion, MonitorType, Part};
use crate::{Error, Result};

impl Check for Monitor {
    fn check_own_fields(&self) -> Result<()> {
        use MonitorType::*;
        let fields: [(&str, &[MonitorType]); 8] = [
            ("drain_on_404", &[Http, Https]),
            ("steps", &[Tcp]),
            ("headers", &[Http, Https]),
            ("send", &[Tcp]),
            ("expect", &[Tcp, Http, Https]),
            ("user", &[Mysql, Postgres]),
            ("primary", &[Postgres]),
            ("service", &[Grpc]),
        ];
        for (field, kinds) in fields.into_iter().filter(|(_, kinds)| !kinds.contains(&self.kind)) {
            let kinds: Vec<_> = kinds.iter().map(|kind| kind.as_str()).collect();
            refuse_set(
                self,
                &[field],
                &format!("does not apply to a {} monitor", self.kind),
                &format!("leave it out, or use type {}", kinds.join(" or ")),
            )?;
        }
        at_most("steps", self.steps.len(), 50)?;
        if !self.steps.is_empty() {
            refuse_set(self, &["send", "expect"], "cannot go with steps", "make it a step")?;
        }
        at_most("headers", self.headers.len(), 15)?;
        check_header_names("headers", self.headers.iter().map(|header| &header.name))?;
        if let Some(header) =
            self.headers.iter().find(|it| it.name.as_str().eq_ignore_ascii_case("host"))
        {
            return Err(Error::invalid("headers", format!("{header} cannot be set here"))
                .hint("give the name as domain_name"));
        }
        if let Some(header) = self
            .headers
            .iter()
            .find(|it| it.value.parts().iter().any(|part| matches!(part, Part::Value(_))))
        {
            return Err(Error::invalid(
                "headers",
                format!("{header} has a named value, and a check has no client"),
            )
            .hint("double the braces to send them as they are"));
        }
        if self.kind.is_http()
            && self.expect.as_ref().is_some_and(|text| {
                str::from_utf8(&text.bytes()).is_err() || text.bytes().contains(&0)
            })
        {
            return Err(Error::invalid("expect", "must be text for an HTTP check")
                .hint("leave out the bytes that are not"));
        }
        let http_fields = [
            ("http_method", self.http_method.map(|value| value.to_string())),
            ("url_path", self.url_path.as_ref().map(ToString::to_string)),
            ("expected_codes", self.expected_codes.as_ref().map(ToString::to_string)),
            ("http_version", self.http_version.map(|value| value.to_string())),
            ("domain_name", self.domain_name.as_ref().map(ToString::to_string)),
        ];
        let given = http_fields.into_iter().find_map(|(field, value)| Some((field, value?)));
        if let Some((field, value)) = given.filter(|_| !self.kind.is_http()) {
            return Err(Error::invalid(
                field,
                format!("{value} does not apply to a {} monitor", self.kind),
            )
            .hint("leave it out, or use type HTTP or HTTPS"));
        }
        match (&self.domain_name, self.http_version) {
            (Some(name), Some(HttpVersion::V1_0)) => {
                Err(Error::invalid("domain_name", format!("{name} cannot be sent in HTTP 1.0"))
                    .hint("set http_version to 1.1"))
            }
            _ => Ok(()),
        }
    }
}
