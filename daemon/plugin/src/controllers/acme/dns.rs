//! Writes and removes the TXT records of DNS challenges.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hickory_proto::op::{Message, Query, ResponseCode, update_message};
use hickory_proto::rr::rdata::TXT;
use hickory_proto::rr::rdata::tsig::TsigAlgorithm;
use hickory_proto::rr::{Name, RData, Record, RecordSet, RecordType, TSigner};
use lbctl_api::files;
use lbctl_api::value::Timestamp;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::Command;
use tokio::time::timeout;

use super::settings::DnsUpdates;

const SERVER_TIMEOUT: Duration = Duration::from_secs(10);
const PROGRAM_TIMEOUT: Duration = Duration::from_secs(120);
const TTL: u32 = 30;
/// How far the two clocks may differ, in seconds.
const FUDGE: u16 = 300;

type Failure = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone)]
pub struct Txt {
    /// Ends in a dot.
    pub name: String,
    pub value: String,
}

/// Reads `ALGORITHM:NAME:SECRET`, as `nsupdate -y` takes it.
fn signer(text: &str) -> Result<TSigner, Failure> {
    let [algorithm, name, secret] = text.trim().split(':').collect::<Vec<_>>()[..] else {
        return Err(
            "the key file must hold ALGORITHM:NAME:SECRET, such as hmac-sha256:acme:c2VjcmV0"
                .into(),
        );
    };
    let algorithm = TsigAlgorithm::from_name(Name::from_ascii(algorithm.to_lowercase())?);
    let secret = BASE64_STANDARD.decode(secret).map_err(|_| "the key's secret is not base64")?;
    Ok(TSigner::new(
        secret,
        algorithm,
        Name::from_ascii(name)?.append_domain(&Name::root())?,
        FUDGE,
    )?)
}

async fn exchange(stream: &mut TcpStream, message: &Message) -> Result<Message, Failure> {
    let bytes = message.to_vec()?;
    stream.write_all(&[&u16::try_from(bytes.len())?.to_be_bytes()[..], &bytes].concat()).await?;
    let mut answer = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut answer).await?;
    Ok(Message::from_vec(&answer)?)
}

async fn update(
    server: SocketAddr,
    key_file: &Path,
    txt: &Txt,
    is_present: bool,
) -> Result<(), Failure> {
    let path = key_file.to_owned();
    let key = tokio::task::spawn_blocking(move || files::read_text(&path, 4096)).await?;
    let signer =
        signer(&key.map_err(|problem| format!("cannot read {}: {problem}", key_file.display()))?)?;
    let (mut stream, mut name, mut question) =
        (TcpStream::connect(server).await?, Name::from_ascii(&txt.name)?, Message::query());
    question.add_query(Query::query(name.clone(), RecordType::SOA));
    let answer = exchange(&mut stream, &question).await?;
    // The challenge's name may be an alias into a zone that is there for this.
    for alias in &answer.answers {
        if let RData::CNAME(target) = &alias.data {
            name = target.0.clone();
        }
    }
    let start = answer
        .answers
        .iter()
        .chain(&answer.authorities)
        .find(|it| it.record_type() == RecordType::SOA && it.name.zone_of(&name));
    let zone = start.ok_or_else(|| format!("it has no zone for {name}"))?.name.clone();
    let records = RecordSet::from(Record::from_rdata(
        name,
        TTL,
        RData::TXT(TXT::try_new([txt.value.as_bytes()].into_iter())?),
    ));
    // A wildcard and its domain have their values at one name, so no other value may be touched.
    let mut message = match is_present {
        true => update_message::append(records, zone, false, false),
        false => update_message::delete_by_rdata(records, zone, false),
    };
    message.finalize(&signer, (Timestamp::now().unix_millis() / 1000).cast_unsigned())?;
    match exchange(&mut stream, &message).await?.metadata.response_code {
        ResponseCode::NoError => Ok(()),
        code => Err(format!("it answered: {code}").into()),
    }
}

async fn run(program: &Path, txt: &Txt, is_present: bool) -> Result<(), Failure> {
    let mut command = Command::new(program);
    command.args([if is_present { "present" } else { "cleanup" }, &txt.name, &txt.value]);
    // What it prints may hold its credentials, so that goes only to lbd's own log.
    match command.stdin(Stdio::null()).stdout(Stdio::null()).kill_on_drop(true).status().await? {
        status if status.success() => Ok(()),
        status => {
            Err(format!("it ended with {status}; lbd's log has what it wrote to stderr").into())
        }
    }
}

/// Adds the record if `is_present`, and else removes it.
pub async fn set(how: &DnsUpdates, txt: &Txt, is_present: bool) -> Result<(), String> {
    let (who, result) = match how {
        DnsUpdates::Server(server, key) => (
            format!("the DNS server at {server}"),
            timeout(SERVER_TIMEOUT, update(*server, key, txt, is_present)).await,
        ),
        DnsUpdates::Program(path) => {
            (path.display().to_string(), timeout(PROGRAM_TIMEOUT, run(path, txt, is_present)).await)
        }
    };
    result
        .unwrap_or(Err("it took too long".into()))
        .map_err(|error| format!("{who} did not write {}: {error}", txt.name))
}
