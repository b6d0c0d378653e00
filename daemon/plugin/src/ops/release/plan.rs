//! Says what a transaction does, record by record, and what its proxies will have to do.

use std::collections::BTreeSet;

use lbctl_api::link::Effect;
use lbctl_api::manifest::stated;
use lbctl_api::model::*;
use lbctl_api::rpc::{Action, FieldChange, Plan, Prospect, Step};
use lbctl_api::text::{cut, plain};
use lbctl_api::value::Project;
use lbctl_api::{Result, for_kind};
use serde_json::json;
use uuid::Uuid;

use crate::state::{LONGEST_VALUE, Row, State, Stored, changed_fields};
use crate::txn::{Providers, Txn};

fn living<S: Stored>(state: &State, id: Id<S>) -> Option<&Row<S>> {
    state.get(id).filter(|_| !state.is_deleting(id.uuid().into()))
}

fn project_of<S: Stored>(states: [&State; 2], id: Id<S>) -> Project {
    states.iter().find_map(|it| it.get(id)).map(|it| it.project_id.clone()).unwrap_or_default()
}

/// The labels from the load balancer down, with slashes between them.
fn full_name<S: Stored>(state: &State, record: &Record<S>) -> String {
    let parent = S::KIND.parent().zip(record.spec.parent()).map(|(kind, id)| {
        for_kind!(kind, P => state.get::<P>(id.into()).map_or_else(|| Id::<P>::from(id).short(), |parent| full_name(state, parent))) + "/"
    });
    parent.unwrap_or_default() + &record.label()
}

fn step<S: Stored>(
    before: &State,
    after: &State,
    id: Id<S>,
    longest: usize,
) -> Result<Option<Step>> {
    let (action, name, fields) = match (living(before, id), living(after, id)) {
        (None, Some(new)) => {
            let is_nameless = new.spec.name().as_str().is_empty();
            let is_in_name = |field: &str| {
                field == "name"
                    || is_nameless
                        && S::KIND == Kind::Member
                        && matches!(field, "address" | "protocol_port")
            };
            let mut fields = stated(&new.spec)?;
            map_certificates(&mut fields, |_, id| {
                Ok(id.parse::<Uuid>().map_or(id.into(), |id| after.label::<Certificate>(id.into())))
            })?;
            // Until the authority answers, a certificate's other fields are a placeholder's.
            if S::KIND == Kind::Certificate
                && after
                    .get::<Certificate>(id.uuid().into())
                    .is_some_and(|it| it.spec.is_placeholder())
            {
                fields.0.retain(|field, _| {
                    ["acme", "acme_dns", "description", "tags"].contains(&field.as_str())
                });
            }
            let fields = fields.0.into_iter().filter(|(field, _)| !is_in_name(field));
            (
                Action::Create,
                full_name(after, new),
                fields
                    .map(|(field, to)| {
                        let to =
                            S::KIND.field(&field).map_or_else(|| plain(&to), |it| it.shown(&to));
                        FieldChange { field, from: None, to: cut(&to, longest) }
                    })
                    .collect(),
            )
        }
        (Some(old), None) => (Action::Delete, full_name(before, old), Vec::new()),
        (Some(old), Some(new)) if old.spec != new.spec => (
            Action::Update,
            full_name(after, new),
            changed_fields([before, after], [&old.spec, &new.spec], S::FIELDS, longest),
        ),
        (Some(_), Some(new))
            if before.agents_of(id.uuid().into()) != after.agents_of(id.uuid().into()) =>
        {
            let [from, to] =
                [before, after].map(|state| plain(&json!(state.agents_of(id.uuid().into()))));
            (
                Action::Update,
                full_name(after, new),
                vec![FieldChange { field: "agents".into(), from: Some(from), to }],
            )
        }
        (Some(_), Some(new)) => {
            let pool = after.get::<Pool>(id.uuid().into());
            let Some(ended) = pool
                .and_then(|pool| before.rollout(pool).filter(|_| after.rollout(pool).is_none()))
            else {
                return Ok(None);
            };
            let change = FieldChange {
                field: "rollout".into(),
                from: Some(format!("at {}%", ended.percent)),
                to: "ended".into(),
            };
            (Action::Update, full_name(after, new), vec![change])
        }
        (None, None) => return Ok(None),
    };
    let project_id = project_of([after, before], id);
    Ok(Some(Step { action, resource_type: S::KIND, name, project_id, fields }))
}

/// What became of the `touched` records. A value is cut to `longest` columns.
pub fn steps(
    before: &State,
    after: &State,
    touched: &[(Kind, Uuid)],
    longest: usize,
) -> Result<Vec<Step>> {
    let step = |(kind, id): &(Kind, Uuid)| for_kind!(kind, S => step::<S>(before, after, (*id).into(), longest));
    touched.iter().map(step).filter_map(Result::transpose).collect()
}

/// The inputs of a plan. They are cheap to copy, so the plan can be built without delaying a
/// commit.
pub struct Draft {
    before: State,
    after: State,
    touched: Vec<(Kind, Uuid)>,
    affected: BTreeSet<LbId>,
    changed: BTreeSet<LbId>,
}

impl Draft {
    pub fn of(txn: &Txn) -> Self {
        Self {
            before: txn.before.clone(),
            after: txn.state().clone(),
            touched: txn.touched.iter().copied().collect(),
            affected: txn.affected.clone(),
            changed: txn.changed.keys().copied().collect(),
        }
    }

    pub fn plan(&self, providers: &Providers) -> Result<Plan> {
        let Self { before, after, .. } = self;
        let prospect = |id: &LbId| Prospect {
            id: *id,
            name: after.get(*id).map_or_else(|| before.label(*id), |lb| lb.label()),
            project_id: project_of([after, before], *id),
            from_revision: before.revision(*id),
            effect: match after.get(*id).is_none() || self.changed.contains(id) {
                true => providers.forecast(
                    before.effective_tree(*id).as_ref(),
                    after.effective_tree(*id).as_ref(),
                ),
                false => Effect::Nothing,
            },
            not_live: None,
        };
        let mut loadbalancers: Vec<_> = self.affected.iter().map(prospect).collect();
        loadbalancers.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Plan {
            steps: steps(before, after, &self.touched, LONGEST_VALUE)?,
            loadbalancers,
            networks: after
                .networks
                .iter()
                .filter(|(name, network)| before.networks.get(*name) != Some(*network))
                .map(|(name, _)| name.clone())
                .collect(),
        })
    }
}
