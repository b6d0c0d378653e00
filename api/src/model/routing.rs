//! L7 policies, which the command line calls routes, and their rules.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::*;
use crate::fields::Fields;
use crate::value::*;

words!(PolicyAction, "an action" {
    ToPool = "REDIRECT_TO_POOL" | "POOL",
    ToUrl = "REDIRECT_TO_URL",
    ToPrefix = "REDIRECT_PREFIX",
    Reject = "REJECT",
});

words!(RuleType, "a type of rule" {
    Host = "HOST_NAME" | "HOST",
    Path = "PATH",
    FileType = "FILE_TYPE",
    Header = "HEADER",
    Cookie = "COOKIE",
    HasCertificate = "SSL_CONN_HAS_CERT",
    VerifyResult = "SSL_VERIFY_RESULT",
    DnField = "SSL_DN_FIELD",
});

words!(#[derive(Default)] CompareType, "a comparison" {
    #[default]
    EqualTo = "EQUAL_TO" | "EQUALS",
    StartsWith = "STARTS_WITH",
    EndsWith = "ENDS_WITH",
    Contains = "CONTAINS",
    Regex = "REGEX",
});

resource!(
    /// What to do with the requests that match all of its rules.
    Policy {
        pub listener_id: ListenerId,
        /// The first match wins. Positions are always 1 to n; unset or too large means last.
        #[serde(default)]
        pub position: Option<Whole>,
        /// Left out, it follows from the target.
        pub action: PolicyAction,
        #[serde(default)]
        pub redirect_pool_id: Option<PoolId>,
        #[serde(default)]
        pub redirect_url: Option<Location>,
        /// The request's path and query are added to it.
        #[serde(default)]
        pub redirect_prefix: Option<Location>,
        /// 302 unless given.
        #[serde(default)]
        pub redirect_http_code: Option<RedirectCode>,
    }
);

impl PolicyAction {
    pub const TARGETS: [(Self, &str); 3] = [
        (Self::ToPool, "redirect_pool_id"),
        (Self::ToUrl, "redirect_url"),
        (Self::ToPrefix, "redirect_prefix"),
    ];

    /// The action that `fields` name, or else that their target implies.
    pub fn implied(fields: &Fields) -> Option<Self> {
        let by_target = || {
            Self::TARGETS
                .into_iter()
                .find(|(_, target)| fields.has(target))
                .map(|(action, _)| action)
        };
        fields.get("action").ok().flatten().or_else(by_target)
    }

    pub fn redirects(self) -> bool {
        matches!(self, Self::ToUrl | Self::ToPrefix)
    }
}

impl Policy {
    pub fn status_code(&self) -> u16 {
        self.redirect_http_code.map_or(302, RedirectCode::get)
    }
}

impl Spec for Policy {
    const KIND: Kind = Kind::Policy;
    const FIXED: &[&str] = &["listener_id"];
    type Detail = PolicyDetail;

    fn parent(&self) -> Option<Uuid> {
        Some(self.listener_id.uuid())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PolicyDetail {
    pub listener_name: String,
    /// Its enabled rules, and what it does, in words.
    pub condition: String,
    pub target: String,
}

resource!(
    /// One test of a request.
    Rule {
        pub l7policy_id: PolicyId,
        #[serde(rename = "type")]
        pub kind: RuleType,
        #[serde(default)]
        pub compare_type: CompareType,
        /// The header, the cookie, or the field of the client's certificate.
        #[serde(default)]
        pub key: Option<CookieName>,
        pub value: Pattern,
        #[serde(default)]
        pub invert: bool,
    }
);

impl RuleType {
    pub fn needs_tls(self) -> bool {
        matches!(self, Self::HasCertificate | Self::VerifyResult | Self::DnField)
    }

    pub fn has_key(self) -> bool {
        matches!(self, Self::Header | Self::Cookie | Self::DnField)
    }
}

impl Rule {
    /// What it looks at: `header X-Version`.
    pub fn subject(&self) -> String {
        let noun = match self.kind {
            RuleType::Host => "host",
            RuleType::Path => "path",
            RuleType::FileType => "file type",
            RuleType::Header => "header",
            RuleType::Cookie => "cookie",
            RuleType::HasCertificate => "having a certificate",
            RuleType::VerifyResult => "verify result",
            RuleType::DnField => "certificate's",
        };
        self.key.as_ref().map_or(noun.into(), |key| format!("{noun} {key}"))
    }

    /// `path starts with /v1`
    pub fn summary(&self) -> String {
        let [plain, inverted] = match self.compare_type {
            CompareType::EqualTo => ["is", "is not"],
            CompareType::StartsWith => ["starts with", "does not start with"],
            CompareType::EndsWith => ["ends with", "does not end with"],
            CompareType::Contains => ["contains", "does not contain"],
            CompareType::Regex => ["matches", "does not match"],
        };
        format!("{} {} {}", self.subject(), if self.invert { inverted } else { plain }, self.value)
    }
}

impl Spec for Rule {
    const KIND: Kind = Kind::Rule;
    const FIXED: &[&str] = &["l7policy_id"];
    type Detail = RuleDetail;

    fn parent(&self) -> Option<Uuid> {
        Some(self.l7policy_id.uuid())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RuleDetail {
    pub l7policy_name: String,
    pub summary: String,
}
