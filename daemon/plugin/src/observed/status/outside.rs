//! The problems of what the plugin gets from others: certificates and discovered members.

use lbctl_api::model::ProblemKind::*;
use lbctl_api::model::Severity::{Critical, Warning};
use lbctl_api::model::*;
use lbctl_api::text::shell_word;
use lbctl_api::value::{Span, Timestamp};

use super::statuses::Statuses;

impl Statuses<'_> {
    fn order_problem(&self, certificate: &Record<Certificate>) -> Option<Problem> {
        let order = self.state.orders.get(&certificate.id)?;
        let (failure, renew) = (order.failure.as_ref()?, shell_word(&certificate.label()));
        let is_used = || !self.state.certificate_users(certificate.id).0.is_empty();
        let (severity, verb) = match certificate.spec.is_placeholder() {
            true if is_used() => (Critical, "issued, so its clients are warned off"),
            true if certificate.spec.is_for_listeners => return None,
            true => (Warning, "issued"),
            false => (Warning, "renewed"),
        };
        let next = order.next_attempt.map(|at| format!("lbd tries again at {at}, and "));
        let hint = format!(
            "{}; {}`lbctl cert renew {renew}` does now",
            failure.hint,
            next.unwrap_or_default()
        );
        let text = format!("could not be {verb}: {}", failure.reason);
        Some(Problem {
            since: failure.since,
            ..self.problem((certificate, None), (AcmeFailed, severity), &text, hint)
        })
    }

    fn expiry_problem(&self, certificate: &Record<Certificate>) -> Option<Problem> {
        let ((is_over, when), at) =
            certificate.spec.expiry(self.now).zip(certificate.spec.expires_at)?;
        let name = shell_word(&certificate.label());
        let hint = match certificate.spec.acme.is_empty() {
            true => format!("renew it, and run `lbctl cert update {name} FILE...`"),
            false => format!("run `lbctl cert renew {name}`"),
        };
        let severity = if is_over { Critical } else { Warning };
        let notice = if is_over { Span::from_millis(0) } else { EXPIRY_WARNING };
        let since =
            Timestamp::from_unix_millis(at.unix_millis().saturating_sub_unsigned(notice.millis()));
        Some(Problem {
            since,
            ..self.problem((certificate, None), (CertificateExpiry, severity), &when, hint)
        })
    }

    pub(super) fn certificate_problems(&self, certificate: &Record<Certificate>) -> Vec<Problem> {
        self.expiry_problem(certificate)
            .into_iter()
            .chain(self.order_problem(certificate))
            .collect()
    }

    pub(super) fn discovery_problem(&self, pool: &Record<Pool>) -> Option<Problem> {
        let look = Some(pool)
            .filter(|it| !it.spec.discover.is_empty())
            .and_then(|it| self.observed.discoveries.of(it));
        let error = look?.failure?;
        let text = format!("cannot follow its source: {error}");
        Some(self.problem(
            (pool, None),
            (DiscoveryFailed, Warning),
            &text,
            error.hint.unwrap_or_default(),
        ))
    }
}
