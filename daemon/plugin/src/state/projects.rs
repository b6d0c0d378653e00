//! Which projects there are. One exists as soon as it has a resource, a token or a setting.

use std::collections::BTreeSet;

use lbctl_api::model::Bounds;
use lbctl_api::value::Project;

use super::snapshot::State;

static NO_BOUNDS: Bounds = Bounds {
    networks: Vec::new(),
    agent_labels: Vec::new(),
    ports: Vec::new(),
    member_cidrs: Vec::new(),
};

impl State {
    pub fn bounds_of(&self, project: &Project) -> &Bounds {
        self.bounds.get(project).unwrap_or(&NO_BOUNDS)
    }

    pub fn count_tokens(&self, project: &Project) -> usize {
        self.tokens.values().filter(|it| it.project_id.as_ref() == Some(project)).count()
    }

    /// Whether the project has a resource or a token. Every other kind lies in one of these.
    pub fn is_in_use(&self, project: &Project) -> bool {
        self.loadbalancers.count_in(project) > 0
            || self.monitors.count_in(project) > 0
            || self.certificates.count_in(project) > 0
            || self.count_tokens(project) > 0
    }

    pub fn has_project(&self, project: &Project) -> bool {
        *project == Project::default()
            || self.bounds.contains_key(project)
            || self.quotas.contains_key(project)
            || self.is_in_use(project)
    }

    /// Those that this copy of the state may show.
    pub fn projects(&self) -> BTreeSet<Project> {
        if let Some(own) = &self.scope {
            return [own.clone()].into();
        }
        (self.loadbalancers.projects())
            .chain(self.monitors.projects())
            .chain(self.certificates.projects())
            .chain(self.tokens.values().filter_map(|it| it.project_id.as_ref()))
            .chain(self.bounds.keys())
            .chain(self.quotas.keys())
            .cloned()
            .chain([Project::default()])
            .collect()
    }
}
