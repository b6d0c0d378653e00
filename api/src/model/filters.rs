//! Filters: what a route, or a whole listener, does to requests and responses on their way.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::text::count;
use crate::value::*;

pub type Pages = BTreeMap<StatusCode, Page>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Filters {
    pub allowed_cidrs: Vec<Cidr>,
    pub rate_limit: Option<RateLimit>,
    pub rate_limit_header: Option<CookieName>,
    pub basic_auth: Vec<Credential>,
    pub strip_prefix: bool,
    pub rewrite: Option<Rewrite>,
    pub remove_headers: Vec<CookieName>,
    pub set_headers: Vec<Header>,
    pub add_headers: Vec<Header>,
    pub remove_response_headers: Vec<CookieName>,
    pub set_response_headers: Vec<Header>,
    pub add_response_headers: Vec<Header>,
    pub compress: bool,
}

impl Filters {
    /// Each filter in a few words, in the order in which they apply.
    pub fn summary(&self) -> Vec<String> {
        let Self {
            allowed_cidrs,
            rate_limit,
            rate_limit_header,
            basic_auth,
            strip_prefix,
            rewrite,
            remove_headers,
            set_headers,
            add_headers,
            remove_response_headers,
            set_response_headers,
            add_response_headers,
            compress,
        } = self;
        let by = rate_limit_header.as_ref().map_or("client", CookieName::as_str);
        let mut words = Vec::new();
        words.extend((!allowed_cidrs.is_empty()).then(|| {
            format!(
                "allow only {}",
                crate::text::some_of(allowed_cidrs.iter().map(Cidr::to_string))
            )
        }));
        words.extend(rate_limit.map(|limit| format!("limit to {limit} by {by}")));
        words.extend(
            (!basic_auth.is_empty())
                .then(|| format!("basic auth for {}", count(basic_auth.len(), "user"))),
        );
        words.extend(strip_prefix.then(|| "strip the prefix".into()));
        words.extend(rewrite.iter().map(|rewrite| format!("rewrite {rewrite}")));
        words.extend(remove_headers.iter().map(|name| format!("remove header {name}")));
        words.extend(set_headers.iter().map(|header| format!("set header {header}")));
        words.extend(add_headers.iter().map(|header| format!("add header {header}")));
        words.extend(
            remove_response_headers.iter().map(|name| format!("remove response header {name}")),
        );
        words.extend(
            set_response_headers.iter().map(|header| format!("set response header {header}")),
        );
        words.extend(
            add_response_headers.iter().map(|header| format!("add response header {header}")),
        );
        words.extend(compress.then(|| "compress".into()));
        words
    }
}

pub(super) const FILTERS: &str = "Filters";

/// Like `resource!`, and adds the fields of the filters. The resource itself must declare
/// `allowed_cidrs` and `rate_limit`.
macro_rules! resource_with_filters {
    ($(#[$meta:meta])* $name:ident { $($fields:tt)* }) => {
        resource! {
            $(#[$meta])*
            $name {
                $($fields)*
                /// Count the rate limit by this header's value. A request without it counts by client.
                #[serde(default)]
                pub rate_limit_header: Option<CookieName> => flag(long("rate-limit-header", "NAME").heading(FILTERS)),
                /// Ask for the password of one of these users. The flag takes an htpasswd file.
                #[serde(default)]
                pub basic_auth: Vec<Credential> => flag(long("basic-auth", "HTPASSWD").syntax(FlagSyntax::File).heading(FILTERS)),
                /// Take the prefix that the route matched off the path.
                #[serde(default)]
                pub strip_prefix: bool => flag(switch("strip-prefix").heading(FILTERS)),
                /// Replace a path that matches the regex. The replacement may use its groups, as \1.
                #[serde(default)]
                pub rewrite: Option<Rewrite> => flag(long("rewrite", "REGEX REPLACEMENT").heading(FILTERS)),
                /// Remove this header from requests.
                #[serde(default)]
                pub remove_headers: Vec<CookieName> => flag(long("remove-header", "NAME").syntax(FlagSyntax::Commas).heading(FILTERS)),
                /// Set this header in requests. A value may hold named values, such as {client_ip}.
                #[serde(default)]
                pub set_headers: Vec<Header> => ordered().flag(long("set-header", "NAME=VALUE").heading(FILTERS)),
                /// Add this header to requests, beside any of the same name.
                #[serde(default)]
                pub add_headers: Vec<Header> => ordered().flag(long("add-header", "NAME=VALUE").heading(FILTERS)),
                /// Remove this header from responses.
                #[serde(default)]
                pub remove_response_headers: Vec<CookieName> =>
                    flag(long("remove-response-header", "NAME").syntax(FlagSyntax::Commas).heading(FILTERS)),
                /// Set this header in responses, the proxy's own included.
                #[serde(default)]
                pub set_response_headers: Vec<Header> =>
                    ordered().flag(long("set-response-header", "NAME=VALUE").heading(FILTERS)),
                /// Add this header to responses, beside any of the same name.
                #[serde(default)]
                pub add_response_headers: Vec<Header> =>
                    ordered().flag(long("add-response-header", "NAME=VALUE").heading(FILTERS)),
                /// Compress text responses with gzip, for clients that accept it.
                #[serde(default)]
                pub compress: bool => flag(switch("compress").heading(FILTERS)),
            }
        }

        impl $name {
            pub fn filters(&self) -> Filters {
                Filters {
                    allowed_cidrs: self.allowed_cidrs.clone(),
                    rate_limit: self.rate_limit,
                    rate_limit_header: self.rate_limit_header.clone(),
                    basic_auth: self.basic_auth.clone(),
                    strip_prefix: self.strip_prefix,
                    rewrite: self.rewrite.clone(),
                    remove_headers: self.remove_headers.clone(),
                    set_headers: self.set_headers.clone(),
                    remove_response_headers: self.remove_response_headers.clone(),
                    set_response_headers: self.set_response_headers.clone(),
                    add_headers: self.add_headers.clone(),
                    add_response_headers: self.add_response_headers.clone(),
                    compress: self.compress,
                }
            }
        }
    };
}
pub(super) use resource_with_filters;
