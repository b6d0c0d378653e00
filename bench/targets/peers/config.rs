//! What every product is to serve, and the changes to that.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

/// Self-signed, with an ECDSA P-256 key.
#[derive(Clone)]
pub struct Certificate {
    pub host: String,
    /// Holds `pem`.
    pub file: PathBuf,
    /// The certificate and its key.
    pub pem: String,
    pub der: Vec<u8>,
}

impl Certificate {
    pub fn new(dir: &Path, host: &str) -> Self {
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        let params = rcgen::CertificateParams::new([host.to_owned()]).unwrap();
        let made = params.self_signed(&key).unwrap();
        let pem = made.pem() + &key.serialize_pem();
        let file = dir.join(format!("{}.pem", uuid::Uuid::new_v4()));
        std::fs::write(&file, &pem).unwrap();
        Self { host: host.into(), file, pem, der: made.der().to_vec() }
    }
}

/// A host name with a pool of its own, served over both HTTP and TLS.
#[derive(Clone)]
pub struct Site {
    pub host: String,
    pub members: Vec<SocketAddr>,
    pub certificate: Certificate,
}

#[derive(Clone)]
pub struct Config {
    pub sites: Vec<Site>,
    /// More host names that lead to the measured site's pool, over plain HTTP.
    pub routes: Vec<String>,
    /// For names that have no site.
    pub more_certificates: Vec<Certificate>,
    /// The value of [`HEADER`] in the measured site's responses over plain HTTP.
    pub header: Option<String>,
}

pub const HEADER: &str = "X-Revision";

/// Members, renewals and the header are those of the measured site.
pub enum Change {
    AddMember(SocketAddr),
    RemoveMember(SocketAddr),
    AddRoute(String),
    RemoveRoute(String),
    AddCertificate(Certificate),
    RenewCertificate(Certificate),
    SetHeader(String),
}

impl Config {
    /// The names are of one length, because Traefik tries longer rules first.
    pub fn new(dir: &Path, sites: usize, member: SocketAddr) -> Self {
        let site = |number| {
            let host = format!("site{number:04}.test");
            Site { certificate: Certificate::new(dir, &host), members: vec![member], host }
        };
        let sites = (0..sites).map(site).collect();
        Self { sites, routes: Vec::new(), more_certificates: Vec::new(), header: None }
    }

    /// The site that gets the traffic. It is the middle one, which costs the average in a product
    /// that tries its routes in order.
    pub fn measured(&self) -> &Site {
        &self.sites[self.sites.len() / 2]
    }

    pub fn header_of(&self, site: &Site) -> Option<&str> {
        self.header.as_deref().filter(|_| site.host == self.measured().host)
    }

    pub fn certificates(&self) -> impl Iterator<Item = &Certificate> {
        self.sites.iter().map(|site| &site.certificate).chain(&self.more_certificates)
    }

    pub fn apply(&mut self, change: &Change) {
        let middle = self.sites.len() / 2;
        let site = &mut self.sites[middle];
        match change {
            Change::AddMember(member) => site.members.push(*member),
            Change::RemoveMember(member) => site.members.retain(|other| other != member),
            Change::AddRoute(host) => self.routes.push(host.clone()),
            Change::RemoveRoute(host) => self.routes.retain(|other| other != host),
            Change::AddCertificate(new) => self.more_certificates.push(new.clone()),
            Change::RenewCertificate(new) => site.certificate = new.clone(),
            Change::SetHeader(value) => self.header = Some(value.clone()),
        }
    }
}
