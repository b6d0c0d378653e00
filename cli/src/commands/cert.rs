//! The verbs of `cert`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use lbctl_api::Result;
use lbctl_api::fields::Fields;
use lbctl_api::model::{Certificate, CertificateKind};
use lbctl_api::rpc::methods;
use serde_json::{Value, json};

use super::flags::{IfNew, given};
use super::shared::{self, DeleteArgs, Filter, Target};
use crate::input::read_pem;
use crate::session::Session;

#[derive(Subcommand)]
pub enum Verb {
    /// Store a certificate with its chain and key, a certificate authority, or a revocation list
    #[command(visible_alias = "add")]
    Create {
        /// A name for the certificate
        name: String,
        #[command(flatten)]
        material: Material,
        /// The project that the certificate belongs to [default: default]
        #[arg(long)]
        project: Option<String>,
        #[command(flatten)]
        if_new: IfNew,
    },
    /// Replace a certificate wherever it is used, with no reload
    #[command(visible_alias = "set")]
    Update {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        material: Material,
        /// A new name
        #[arg(long)]
        name: Option<String>,
    },
    /// Ask the ACME authority for a new certificate now; with files, the same as update
    Renew {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        material: Material,
        /// A new name
        #[arg(long)]
        name: Option<String>,
    },
    /// Bring back what a certificate was before its last update
    Rollback(Target),
    /// List certificates, with their expiry times
    #[command(visible_alias = "ls")]
    List(Filter),
    /// Show all fields of a certificate, but never its key
    #[command(alias = "get")]
    Show(Target),
    /// Delete a certificate that nothing uses
    #[command(visible_alias = "rm")]
    Delete(DeleteArgs),
}

#[derive(Args)]
pub struct Material {
    /// PEM files in any order, one of certbot's `live` directories, or - for standard input
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// A PEM file, given as a flag; --cert, --key, --chain and --crl are aliases
    #[arg(short, long, aliases = ["cert", "key", "chain", "crl"], value_name = "FILE")]
    file: Vec<PathBuf>,
    /// Store this file as a certificate authority, even if it is a server's own certificate
    #[arg(long, value_name = "FILE")]
    ca: Vec<PathBuf>,
    /// Get it for these names from the ACME authority, and keep it renewed
    #[arg(long, value_name = "DOMAIN", num_args = 1.., value_delimiter = ',')]
    acme: Vec<String>,
    /// Prove the names through DNS, as wildcards always are
    #[arg(long, requires = "acme")]
    acme_dns: bool,
    /// Stop asking the ACME authority for it
    #[arg(long, conflicts_with = "acme")]
    no_acme: bool,
    /// A free-form description
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    /// A tag to filter lists by; repeat for more
    #[arg(long = "tag", value_name = "TAG")]
    tags: Vec<String>,
}

impl Material {
    fn fields(self, more: Value) -> Result<Fields> {
        let (kind, paths) = (
            (!self.ca.is_empty()).then_some(CertificateKind::Authority),
            [self.files, self.file, self.ca].concat(),
        );
        let pem = (!paths.is_empty()).then(|| read_pem(paths)).transpose()?;
        let mut fields = given(
            &json!({"pem": pem, "type": kind, "description": self.description, "tags": self.tags}),
        )?;
        if self.no_acme || !self.acme.is_empty() {
            fields.set("acme", self.acme)?;
            fields.set("acme_dns", self.acme_dns)?;
        }
        fields.0.extend(given(&more)?.0);
        Ok(fields)
    }
}

impl Verb {
    pub fn run(self, session: &mut Session) -> Result<()> {
        match self {
            Self::Create { name, material, project, if_new } => {
                let mut fields = material.fields(json!({"name": name, "project_id": project}))?;
                fields.0.extend(given(&if_new)?.0);
                shared::create::<Certificate>(session, fields)
            }
            Self::Update { target, material, name } => shared::update::<Certificate>(
                session,
                &target,
                material.fields(json!({"name": name}))?,
                "updated",
            ),
            Self::Renew { target, material, name } => {
                let mut fields = material.fields(json!({"name": name}))?;
                if fields.0.is_empty() {
                    fields.set("renew", true)?;
                }
                shared::update::<Certificate>(session, &target, fields, "renewed")
            }
            Self::Rollback(target) => shared::change::<_, methods::CertificateRollback>(
                session,
                Fields::of(&target)?,
                "rolled back",
            ),
            Self::List(filter) => shared::list::<Certificate>(session, given(&filter)?),
            Self::Show(target) => shared::show::<Certificate>(session, &target),
            Self::Delete(target) => shared::delete::<Certificate>(session, &target, false),
        }
    }
}
