//! The record on disk of what HAProxy runs, and of the action that is under way.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use lbctl_api::link::Health;
use lbctl_api::model::MemberId;
use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::config::Binding;
use super::excerpt::Step;
use super::files::{CONFIG, JOURNAL};
use super::layout::{Layout, Splice};
use super::model::{HealthByMember, Proxy};
use super::{journal_v1, render};
use crate::driver::rundir::RunDir;
use crate::process::Identity;

/// A config with fewer servers is written whole each time.
const LARGE: usize = 200;

/// A proxy as it was, or is about to be, handed to HAProxy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Deployed {
    pub proxy: Arc<Proxy>,
    pub generation: Uuid,
    /// Members that get no traffic until their checks pass.
    pub held: BTreeSet<MemberId>,
    #[serde(default)]
    pub binding: Binding,
    /// The worker that was started on this config. Any other one has read a file that may be edited.
    #[serde(default)]
    pub worker: Option<Identity>,
}

pub fn held(starting: &HealthByMember) -> BTreeSet<MemberId> {
    starting.iter().filter(|(_, health)| **health == Health::Held).map(|(id, _)| *id).collect()
}

impl Deployed {
    pub fn new(proxy: Proxy, generation: Uuid, starting: &HealthByMember) -> Self {
        let (proxy, held) = (Arc::new(proxy), held(starting));
        Self { proxy, generation, held, binding: Binding::default(), worker: None }
    }

    fn take(&mut self, step: &Step, held: BTreeSet<MemberId>) {
        step.apply(Arc::make_mut(&mut self.proxy));
        self.held = held;
    }

    pub fn config(&self) -> String {
        render::config(
            &self.proxy,
            self.generation,
            self.binding,
            getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX),
        )
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Entries {
    /// The last proxy that ran.
    pub good: Option<Deployed>,
    pub next: Option<Deployed>,
}

/// The file has the entries on its first line, and then these.
#[derive(Serialize, Deserialize)]
enum Line {
    Begun(Step, BTreeSet<MemberId>),
    Finished,
}

impl Entries {
    /// None if the file is damaged, which costs a reload.
    fn read(text: &str) -> Option<Self> {
        let mut lines = text.lines();
        let first = lines.next()?;
        let upgraded =
            || serde_json::from_value(journal_v1::upgrade(serde_json::from_str(first).ok()?)?).ok();
        let (mut entries, mut begun): (Self, _) =
            (serde_json::from_str(first).ok().or_else(upgraded)?, None);
        for line in lines {
            match serde_json::from_str(line).ok()? {
                Line::Begun(step, held) => begun = Some((step, held)),
                Line::Finished => {
                    let (step, held) = begun.take()?;
                    entries.good.as_mut()?.take(&step, held);
                }
            }
        }
        begun.into_iter().for_each(|(step, held)| entries.leave_unfinished(&step, held));
        Some(entries)
    }

    fn leave_unfinished(&mut self, step: &Step, held: BTreeSet<MemberId>) {
        self.next.clone_from(&self.good);
        self.next.iter_mut().for_each(|next| next.take(step, held.clone()));
    }
}

/// A write-ahead log of actions. After a crash, the next daemon uses the log to finish the action
/// without a reload.
pub struct Journal {
    dir: RunDir,
    pub entries: Entries,
    /// What haproxy.cfg holds. This lags behind `entries` while the disk is full.
    on_disk: Option<Deployed>,
    /// Of haproxy.cfg, once a step has changed a large one.
    layout: Option<Layout>,
    /// How many steps the file has after its entries. None if it may not be up to date.
    steps: Option<usize>,
}

impl Journal {
    pub async fn load(dir: RunDir) -> Self {
        let entries = dir.read(JOURNAL).await.and_then(|it| Entries::read(&it)).unwrap_or_default();
        let on_disk = entries.good.clone().filter(|_| entries.next.is_none());
        Self { on_disk, entries, dir, layout: None, steps: None }
    }

    pub fn good(&self) -> Option<Arc<Proxy>> {
        self.entries.good.as_ref().map(|good| good.proxy.clone())
    }

    /// The last proxy that ran, unless an action has begun since.
    pub fn certain(&self) -> Option<Deployed> {
        self.entries.good.clone().filter(|_| self.entries.next.is_none())
    }

    pub async fn save(&mut self) -> io::Result<()> {
        self.steps = None;
        self.dir.save(JOURNAL, &self.entries).await.map(|()| self.steps = Some(0))
    }

    async fn append(&mut self, line: &Line) -> io::Result<()> {
        let steps = self.steps.take().ok_or(io::ErrorKind::InvalidData)?;
        self.dir.append(JOURNAL, format!("\n{}", serde_json::to_string(line)?)).await?;
        self.steps = Some(steps + usize::from(matches!(line, Line::Finished)));
        Ok(())
    }

    /// Records a step that is about to be sent. A full disk must not block a drain, so it cannot fail.
    pub async fn begin(&mut self, step: &Step, held: &BTreeSet<MemberId>) {
        let servers = self
            .entries
            .good
            .as_ref()
            .map_or(0, |it| it.proxy.servers.len() + it.proxy.certificates.len());
        if self.steps.is_none_or(|steps| steps > 50 + servers / 8) {
            let _ = self.save().await;
        }
        let _ = self.append(&Line::Begun(step.clone(), held.clone())).await;
    }

    pub fn leave_unfinished(&mut self, step: &Step, held: BTreeSet<MemberId>) {
        self.steps = None;
        self.entries.leave_unfinished(step, held);
    }

    /// Records that the step that was begun now runs.
    pub async fn finish(&mut self, step: &Step, held: BTreeSet<MemberId>) {
        let Some(good) = &mut self.entries.good else { return };
        let splices = self.layout.as_mut().and_then(|layout| layout.edit(&good.proxy, step));
        // This lets go of the proxy too, which would otherwise have to be copied.
        let was_written = self.on_disk.take().is_some_and(|it| Arc::ptr_eq(&it.proxy, &good.proxy));
        good.take(step, held);
        let good = good.clone();
        let written = async {
            let is_written = match splices {
                _ if step.servers.is_empty() || !was_written => was_written,
                Some(splices) => self.splice(splices).await.is_ok(),
                None => false,
            };
            if !is_written {
                self.layout = None;
                let (mut text, mut layout) = (good.config(), None);
                if good.proxy.servers.len() > LARGE {
                    let spread = Layout::spread(&text, &good.proxy);
                    (text, layout) = (spread.0, Some(spread.1));
                }
                self.dir.write(CONFIG, text).await?;
                self.layout = layout;
            }
            self.on_disk = Some(good);
            match self.append(&Line::Finished).await {
                Ok(()) => Ok(()),
                Err(_) => self.save().await,
            }
        };
        if let Err(error) = written.await {
            self.steps = None;
            tracing::warn!(%error, "cannot record what runs");
        }
    }

    /// Fails if someone else has changed the file.
    async fn splice(&self, splices: Vec<Splice>) -> io::Result<()> {
        let edit = move |file: File| {
            splices.iter().try_for_each(|Splice { offset, expected, text }| {
                let mut found = vec![0; expected.len()];
                file.read_exact_at(&mut found, *offset as u64)?;
                if found != expected.as_bytes() {
                    return Err(io::ErrorKind::InvalidData.into());
                }
                file.write_all_at(text.as_bytes(), *offset as u64)
            })
        };
        self.dir.edit(CONFIG, edit).await
    }

    /// Records that a new worker is about to start on `next`, and writes its config.
    pub async fn stage(&mut self, next: Deployed) -> io::Result<()> {
        let entries = Entries { good: self.entries.good.clone(), next: Some(next.clone()) };
        self.steps = None;
        self.dir.save(JOURNAL, &entries).await?;
        self.entries = entries;
        self.write_config(next).await
    }

    async fn write_config(&mut self, deployed: Deployed) -> io::Result<()> {
        self.layout = None;
        self.dir.write(CONFIG, deployed.config()).await?;
        self.on_disk = Some(deployed);
        Ok(())
    }

    /// Records `good` as what runs. HAProxy already runs it, so a failed write is only logged.
    pub async fn commit(&mut self, good: Option<Deployed>) {
        (self.entries, self.steps) = (Entries { good, next: None }, None);
        let written = async {
            let is_written = |good: &Deployed| {
                self.on_disk.as_ref().is_some_and(|it| {
                    it.generation == good.generation && Arc::ptr_eq(&it.proxy, &good.proxy)
                })
            };
            if let Some(good) = self.entries.good.clone().filter(|good| !is_written(good)) {
                self.write_config(good).await?;
            }
            self.save().await
        };
        if let Err(error) = written.await {
            tracing::warn!(%error, "cannot record what runs");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    /// If the reload that follows the adoption fails, these are the routes that a restart would run.
    #[test]
    fn a_journal_of_the_first_release_keeps_its_servers_and_routes() {
        let json =
            serde_json::from_str(include_str!("../../../../../tests/fixtures/journal-1.json"));
        let entries: Entries =
            serde_json::from_value(journal_v1::upgrade(json.unwrap()).unwrap()).unwrap();
        let good = entries.good.unwrap();
        let ran = include_str!("../../../../../tests/fixtures/journal-1.cfg");
        let now = render::config(&good.proxy, good.generation, good.binding, 20_000);
        let kept = ["frontend ", "backend ", "  server ", "  default_backend ", "  balance "];
        let lines = ran.lines().filter(|line| {
            kept.iter().any(|start| line.starts_with(start)) && !line.contains(" ssl ")
        });
        let tests = ran
            .lines()
            .filter_map(|line| Some(line.strip_prefix("  acl r")?.split_once(' ')?.1))
            .filter(|test| test.contains(" -m "));
        for text in lines.chain(tests) {
            assert!(now.contains(text), "{text} is not in {now}");
        }
        let actions: Vec<_> = good
            .proxy
            .shape
            .frontends
            .values()
            .flat_map(|it| &it.routes)
            .map(|it| json!(it.action).to_string())
            .collect();
        let kinds = [
            r#"{"Forward":[{"#,
            r#"{"Forward":[]"#,
            r#"{"Redirect":{"status":301"#,
            r#"{"Redirect":{"status":302"#,
            r#""Reject""#,
            r#"{"Forward":[{"#,
        ];
        assert!(
            actions.len() == kinds.len()
                && actions.iter().zip(kinds).all(|(action, kind)| action.starts_with(kind)),
            "{actions:?}"
        );
    }
}
