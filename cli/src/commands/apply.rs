//! The commands that read or write an apply file.

use std::mem::ManuallyDrop;
use std::path::PathBuf;

use clap::Args;
use lbctl_api::fields::Fields;
use lbctl_api::manifest::Manifest;
use lbctl_api::model::Pool;
use lbctl_api::rpc::{Apply, Changed, Method, Params, Plan, methods};
use lbctl_api::text::count;
use lbctl_api::{Error, Result};
use serde_json::json;

use super::flags::{given, optional_target};
use crate::input::{Documents, Source};
use crate::session::Session;

#[derive(Args)]
pub struct Files {
    /// An apply file in YAML or JSON, or - for standard input; repeat for more
    #[arg(short, long, value_name = "FILE", required = true)]
    file: Vec<PathBuf>,
}

#[derive(Args)]
pub struct ApplyArgs {
    #[command(flatten)]
    files: Files,
    /// Also delete load balancers that have the file's `owner:` but are not in the file
    #[arg(long)]
    prune: bool,
}

#[derive(Args)]
pub struct DryRun {
    /// Show what would change, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

impl DryRun {
    /// Calls a method that replies with a plan, and prints the plan. In a dry run, returns whether
    /// what runs differs from what is asked for.
    pub fn run<M: Method<Reply = Changed<Plan>>>(
        &self,
        session: &mut Session,
        mut params: Fields,
    ) -> Result<bool> {
        params.set("dry_run", self.dry_run)?;
        let differs = |plan: &Changed<Plan>| {
            plan.changed || plan.resource.loadbalancers.iter().any(|lb| lb.not_live.is_some())
        };
        if session.out.is_for_people() {
            let plan = session.call_typed::<M>(params)?;
            session.out.plan(&plan, self.dry_run).map(|()| differs(&plan))
        } else {
            let reply = session.call_with_flags::<M>(params)?;
            session
                .out
                .plan_for_scripts(&reply)
                .and_then(|()| Ok(self.dry_run && differs(&reply.typed()?)))
        }
    }
}

impl Files {
    fn read(&self) -> Result<Documents> {
        let mut documents = Documents::default();
        self.file.iter().try_for_each(|path| documents.add(Source::read(path)?))?;
        Ok(documents)
    }

    pub fn validate(&self, session: &Session) -> Result<()> {
        let Manifest { loadbalancers, .. } = self.read()?.check()?;
        let members = loadbalancers.iter().flat_map(|(_, tree)| tree.members()).count();
        let reply =
            json!({"valid": true, "loadbalancers": loadbalancers.len(), "members": members});
        session.out.data(&reply, || {
            Ok(format!(
                "valid: {}, {}\n",
                count(loadbalancers.len(), "load balancer"),
                count(members, "member")
            ))
        })
    }
}

impl ApplyArgs {
    pub fn apply(&self, session: &mut Session, dry_run: &DryRun) -> Result<bool> {
        // The process ends next, and freeing a large file node by node takes milliseconds.
        let documents = ManuallyDrop::new(self.files.read()?);
        let applied = documents.with_certificates().and_then(|manifest| {
            dry_run.run::<methods::Apply>(
                session,
                Apply { manifest, prune: self.prune }.into_fields()?,
            )
        });
        // The daemon makes the same checks, but only a local error can cite a second line of the
        // file.
        applied.map_err(|error| documents.check().err().unwrap_or_else(|| documents.explain(error)))
    }

    pub fn diff(&self, session: &mut Session) -> Result<()> {
        session.has_findings = self.apply(session, &DryRun { dry_run: true })?;
        Ok(())
    }
}

pub fn export(session: &mut Session, lb: Option<String>) -> Result<()> {
    let file = session.call::<methods::Export>(optional_target(lb.as_deref())?)?;
    let pools =
        session.call_typed::<methods::List<Pool>>(given(&json!({"loadbalancer_id": lb}))?)?;
    for pool in pools.iter().filter(|pool| pool.detail.rollout.is_some()) {
        let problem = format!(
            "pool {} has a rollout under way, so the file lists both its old members and its new",
            pool.label()
        );
        session.out.warn(
            "warning",
            &Error::internal(problem).hint(
                "export again when it has ended, or a later apply would add them all unguarded",
            ),
        );
    }
    session.out.document(&file)
}
