//! Why an attempt failed, in plain words, and when the next may begin.

use std::time::Duration;

use instant_acme::Problem;
use lbctl_api::text::{cut, printable};

const MINUTE: Duration = Duration::from_secs(60);
const REACH: &str = "check that the name's A and AAAA records point at this load balancer, and that port 80 is open to the internet";

#[derive(Debug)]
pub struct Setback {
    pub reason: String,
    pub hint: &'static str,
    /// Whether the authority has said no. That counts against its limits, and ends the order.
    pub is_refusal: bool,
    /// The authority no longer knows our account.
    pub needs_account: bool,
}

impl Setback {
    /// A failure that the authority had no part in, or that may well pass.
    pub fn passing(reason: impl AsRef<str>, hint: &'static str) -> Self {
        Self {
            reason: cut(&printable(reason.as_ref()), 600),
            hint,
            is_refusal: false,
            needs_account: false,
        }
    }

    pub fn refusal(reason: impl AsRef<str>, hint: &'static str) -> Self {
        Self { is_refusal: true, ..Self::passing(reason, hint) }
    }

    /// Let's Encrypt allows five failed validations of a name in an hour. These pauses make three.
    pub fn pause(&self, earlier_failures: u32) -> Duration {
        let (first, factor, longest) = match self.is_refusal {
            true => (5 * MINUTE, 4_u32, 360 * MINUTE),
            false => (Duration::from_secs(1), 2, 10 * MINUTE),
        };
        first.saturating_mul(factor.saturating_pow(earlier_failures)).min(longest)
    }
}

impl From<Problem> for Setback {
    fn from(problem: Problem) -> Self {
        let kind =
            problem.r#type.as_deref().and_then(|it| it.rsplit(':').next()).unwrap_or_default();
        let detail = problem.detail.as_deref().unwrap_or(kind);
        let (what, hint) = match kind {
            "dns" => (
                "the authority could not look the name up",
                "check its spelling, and its records with `dig`",
            ),
            "connection" | "tls" => ("the authority could not connect", REACH),
            "unauthorized" | "incorrectResponse" => ("the authority got the wrong answer", REACH),
            "caa" => (
                "a CAA record bars this authority",
                "add the authority to the domain's CAA records",
            ),
            "rejectedIdentifier" | "unsupportedIdentifier" => (
                "the authority will not vouch for the name",
                "check its spelling; it must be a public name",
            ),
            "rateLimited" => (
                "a limit of the authority is used up",
                "wait, and try things out against its staging directory",
            ),
            "externalAccountRequired" => (
                "the authority wants an account of its own",
                "start lbd with --acme-eab-id and --acme-eab-key-file",
            ),
            "userActionRequired" => ("the authority wants something done first", "do what it says"),
            "accountDoesNotExist" => {
                return Self {
                    needs_account: true,
                    ..Self::passing(
                        "the authority no longer knows lbd's account",
                        "lbd makes a new one",
                    )
                };
            }
            _ if kind == "badNonce" || problem.status >= Some(500) => {
                return Self::passing(
                    format!("the authority is in trouble: {detail}"),
                    "see its status page",
                );
            }
            _ => ("the authority refused", "check the name, and lbd's --acme settings"),
        };
        Self::refusal(format!("{what}: {detail}"), hint)
    }
}

impl From<instant_acme::Error> for Setback {
    fn from(error: instant_acme::Error) -> Self {
        match error {
            instant_acme::Error::Api(problem) => problem.into(),
            instant_acme::Error::Timeout(_) => {
                Self::passing("the authority has not decided yet", "see its status page")
            }
            other => Self::passing(
                format!("the authority cannot be reached: {other}"),
                "check --acme-directory and --acme-ca, and this host's way out",
            ),
        }
    }
}

impl From<lbctl_api::Error> for Setback {
    fn from(error: lbctl_api::Error) -> Self {
        Self::passing(error.message, "see `lbctl doctor`")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_name_is_tried_at_most_three_times_in_any_hour() {
        let refusal = Setback::refusal("", "");
        assert!((0..3).map(|failures| refusal.pause(failures)).sum::<Duration>() > 60 * MINUTE);
        assert_eq!(
            [refusal.pause(u32::MAX), Setback::passing("", "").pause(99)],
            [360 * MINUTE, 10 * MINUTE]
        );
    }
}
