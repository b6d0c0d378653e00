//! Keeps the files that a proxy's config names on disk, and hands certificates to the running process.

use std::collections::{BTreeMap, HashSet};
use std::io;

use lbctl_api::model::*;
use lbctl_api::value::{Secret, Text};

use super::files::{
    MAINTENANCE_SCRIPT, MAP_SUFFIX, PAGE_SUFFIX, RELAY_SUFFIX, certificate_list, map_file,
    relay_socket,
};
use super::model::{Proxy, Shape};
use super::runtime::Command;
use super::tls::pem_file;
use super::{maps, pages, plan};
use crate::driver::rundir::RunDir;

/// The lists, maps, pages and scripts, by the names of their files.
pub fn texts(shape: &Shape) -> BTreeMap<String, String> {
    let lists = shape
        .frontends
        .iter()
        .filter_map(|(id, it)| Some((certificate_list(id), it.tls.as_ref()?.list())));
    maps::all(shape)
        .into_iter()
        .map(|(name, map)| (name, maps::lines(&map).collect()))
        .chain(lists)
        .chain(pages::files(shape, false))
        .chain([(MAINTENANCE_SCRIPT.into(), include_str!("maintenance.lua").into())])
        .collect()
}

fn files(proxy: &Proxy) -> impl Iterator<Item = String> {
    proxy
        .certificates
        .keys()
        .map(|id| pem_file(*id))
        .chain(texts(&proxy.shape).into_keys())
        .chain(proxy.shape.tables().map(map_file))
        .chain(proxy.shape.frontends.keys().map(relay_socket))
}

pub struct Assets {
    pub dir: RunDir,
    /// The certificates of the latest desired state.
    pub pems: BTreeMap<CertificateId, Secret>,
}

impl Assets {
    /// Writes the files that the config of `proxy` names, except those that are as for `written`.
    pub async fn write(&self, proxy: &Proxy, written: Option<&Proxy>) -> io::Result<()> {
        let is_new = |(id, is): &(&CertificateId, &(CertificateKind, Text))| {
            written.is_none_or(|it| it.certificates.get(id) != Some(*is))
        };
        let pem = |(id, _): (&CertificateId, _)| {
            Some((pem_file(*id), self.pems.get(id)?.reveal().to_owned()))
        };
        let mut files: Vec<_> = proxy.certificates.iter().filter(is_new).filter_map(pem).collect();
        if written.is_none_or(|it| it.shape != proxy.shape) {
            let before = written.map(|it| texts(&it.shape)).unwrap_or_default();
            files.extend(
                texts(&proxy.shape)
                    .into_iter()
                    .filter(|(name, text)| before.get(name) != Some(text)),
            );
        }
        self.dir.update(files).await
    }

    /// The files of `running` that [`Self::write`] would replace for `wanted`, with their contents.
    pub async fn about_to_change(&self, running: &Proxy, wanted: &Proxy) -> Vec<(String, String)> {
        let after = texts(&wanted.shape);
        let mut files: Vec<_> = texts(&running.shape)
            .into_iter()
            .filter(|(name, text)| after.get(name).is_some_and(|other| other != text))
            .collect();
        for (id, _) in running
            .certificates
            .iter()
            .filter(|(id, was)| wanted.certificates.get(id).is_some_and(|is| is != *was))
        {
            files.extend(self.dir.read(&pem_file(*id)).await.map(|pem| (pem_file(*id), pem)));
        }
        files
    }

    pub async fn remove_unused(&self, running: Option<&Proxy>) -> io::Result<()> {
        let used: HashSet<_> = running.into_iter().flat_map(files).collect();
        self.dir
            .remove_files(move |name| {
                [".pem", ".list", MAP_SUFFIX, PAGE_SUFFIX, RELAY_SUFFIX]
                    .iter()
                    .any(|suffix| name.ends_with(suffix))
                    && !used.contains(name)
            })
            .await
    }

    /// Loads the certificates that are new or renewed, and adds new ones to their listeners.
    pub fn commands(&self, from: &Proxy, to: &Proxy) -> Vec<Command> {
        let mut commands = Vec::new();
        for (id, _) in
            to.certificates.iter().filter(|(id, wanted)| from.certificates.get(id) != Some(wanted))
        {
            commands.extend(
                (!from.certificates.contains_key(id))
                    .then(|| Command::new_certificate(&pem_file(*id))),
            );
            commands.extend(self.pems.get(id).into_iter().flat_map(|pem| {
                Command::replace_file(&format!("ssl cert {}", pem_file(*id)), pem.clone())
            }));
        }
        let added = plan::added_certificates(&from.shape, &to.shape);
        commands.extend(added.map(|(listener, id)| {
            Command::list_certificate(&certificate_list(listener), &pem_file(id))
        }));
        commands
    }
}
