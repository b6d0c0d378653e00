//! When a certificate is to be renewed.

use instant_acme::CertificateIdentifier;
use lbctl_api::value::{Secret, Timestamp};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use x509_parser::prelude::{FromDer, X509Certificate};

fn leaf(pem: &Secret) -> Option<CertificateDer<'static>> {
    CertificateDer::from_pem_slice(pem.reveal().as_bytes()).ok()
}

/// How the authority knows the certificate.
pub fn identifier(pem: &Secret) -> Option<CertificateIdentifier<'static>> {
    CertificateIdentifier::try_from(&leaf(pem)?).ok().map(CertificateIdentifier::into_owned)
}

/// When a third of its life is left.
pub fn by_life(pem: &Secret) -> Option<Timestamp> {
    let der = leaf(pem)?;
    let validity = X509Certificate::from_der(&der).ok()?.1.validity().clone();
    let [start, end] =
        [validity.not_before, validity.not_after].map(|it| it.timestamp().saturating_mul(1000));
    Some(Timestamp::from_unix_millis(end - (end - start) / 3))
}

/// A time in the window that the authority suggests. `draw` is the same each time for one certificate.
pub fn within([start, end]: [i64; 2], draw: u16) -> Timestamp {
    let offset = i128::from(end.saturating_sub(start).max(0)) * i128::from(draw) * 1000
        / i128::from(u16::MAX);
    Timestamp::from_unix_millis(start.saturating_mul(1000).saturating_add(offset as i64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_six_day_certificate_is_renewed_after_four_days_or_as_the_authority_suggests() {
        let mut params = rcgen::CertificateParams::default();
        (params.not_before, params.not_after) =
            (rcgen::date_time_ymd(2030, 1, 1), rcgen::date_time_ymd(2030, 1, 7));
        let pem = params.self_signed(&rcgen::KeyPair::generate().unwrap()).unwrap().pem();
        assert!(by_life(&pem.into()).unwrap().to_string().starts_with("2030-01-05T00:00"));
        assert_eq!(
            [0, u16::MAX].map(|draw| within([10, 20], draw).unix_millis()),
            [10_000, 20_000]
        );
    }
}
