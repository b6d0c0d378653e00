//! `doctor` and `backup`.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use lbctl_api::model::{AgentView, Finding};
use lbctl_api::rpc::methods;
use lbctl_api::text::{count, shell_word};
use lbctl_api::{Error, Result};
use serde_json::json;

use crate::output::findings_text;
use crate::session::Session;

fn check_socket(path: &Path) -> Finding {
    let shown = shell_word(&path.to_string_lossy());
    match fs::metadata(path).map(|socket| socket.mode() & 0o002) {
        Ok(0) | Err(_) => Finding::fine("socket", format!("lbd answers on {shown}")),
        Ok(_) => Finding::wrong(
            "socket",
            format!("every user can change everything through {shown}"),
            format!("chmod 660 {shown}"),
        ),
    }
}

fn examine(session: &mut Session) -> Result<Vec<Finding>> {
    let mut findings = Vec::from_iter(session.connected_to()?.map(check_socket));
    let (agents, own): (Vec<AgentView>, _) =
        (session.call::<methods::AgentList>(())?.typed()?, env!("CARGO_PKG_VERSION"));
    for AgentView { host, state, .. } in
        agents.iter().filter(|agent| agent.alive && agent.state.version != own)
    {
        findings.push(Finding::wrong(
            "version",
            format!("{host} runs lbd {}, and this is lbctl {own}", state.version),
            "upgrade the older one; restarting lbd leaves traffic flowing",
        ));
    }
    findings.extend(session.call::<methods::Doctor>(())?.typed()?);
    Ok(findings)
}

pub fn doctor(session: &mut Session) -> Result<()> {
    let findings =
        examine(session).unwrap_or_else(|error| vec![Finding::of_error("socket", error)]);
    session.has_findings = findings.iter().any(|finding| !finding.ok);
    session.out.data(&json!(findings), || Ok(findings_text(&findings)))
}

/// Replaces the file atomically, so that a failed write cannot destroy an earlier backup.
fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
        return fs::write(path, bytes);
    }
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let draft = path.with_added_extension(format!("{}.part", std::process::id()));
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
    let written = file
        .write_all(bytes)
        .and_then(|()| file.sync_all())
        .and_then(|()| fs::rename(&draft, &path));
    written.inspect_err(|_| drop(fs::remove_file(&draft)))?;
    path.parent().map_or(Ok(()), |dir| File::open(dir)?.sync_all())
}

#[allow(deprecated, reason = "`age-keygen` makes X25519 keys")]
fn recipient(key: &str) -> Result<Box<dyn age::Recipient>> {
    match (key.parse::<age::x25519::Recipient>(), key.parse::<age::pq::Recipient>()) {
        (Ok(it), _) => Ok(Box::new(it)),
        (_, Ok(it)) => Ok(Box::new(it)),
        // The value is not shown, since it may be the secret key.
        _ => Err(Error::invalid("recipient", "is not an age public key")
            .hint("give the key that begins with age1, which `age-keygen -y FILE` prints")),
    }
}

fn encrypt(text: &[u8], recipients: &[Box<dyn age::Recipient>]) -> io::Result<Vec<u8>> {
    let encryptor = age::Encryptor::with_recipients(recipients.iter().map(|it| &**it));
    let mut writer = encryptor.map_err(io::Error::other)?.wrap_output(Vec::new())?;
    writer.write_all(text)?;
    writer.finish()
}

pub fn backup(session: &mut Session, file: &Path, recipients: &[String]) -> Result<()> {
    let recipients = recipients.iter().map(|it| recipient(it)).collect::<Result<Vec<_>>>()?;
    let backup = session.call::<methods::Backup>(())?.0;
    let mut bytes = format!("{backup:#}\n").into_bytes();
    if !recipients.is_empty() {
        bytes = encrypt(&bytes, &recipients)
            .map_err(|error| Error::invalid("recipient", error.to_string()))?;
    }
    let written =
        if file == Path::new("-") { io::stdout().write_all(&bytes) } else { replace(file, &bytes) };
    written.map_err(|error| {
        Error::internal(format!("cannot write {}: {error}", file.display()))
            .hint("choose a place that you can write to")
    })?;
    let saved = count(backup["loadbalancers"].as_array().map_or(0, Vec::len), "load balancer");
    session.out.note(&format!("saved {saved}; `lbd restore` reads the file"));
    Ok(())
}
