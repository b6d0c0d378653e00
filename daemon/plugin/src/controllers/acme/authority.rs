//! The connection to the authority, and lbd's accounts there.

use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use instant_acme::{
    Account, BodyWrapper, BytesResponse, ExternalAccountKey, HttpClient, NewAccount,
};
use lbctl_api::text::root_cause;
use lbctl_api::value::Timestamp;
use lbctl_api::{Error, files};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;

use super::setback::Setback;
use super::settings::AcmeSettings;
use crate::commit::Writer;
use crate::controllers::web;
use crate::state::AcmeAccount;
use crate::txn::{Caller, Txn};

const LONGEST_HOLD: Duration = Duration::from_secs(7 * 86_400);
const FIX_SETTINGS: &str = "check lbd's --acme settings";

/// Until when the authority has asked not to be asked, in an answer that refuses a request.
pub type Hold = Arc<Mutex<Option<Timestamp>>>;

struct Transport {
    client: reqwest::Client,
    hold: Hold,
}

fn retry_after(response: &reqwest::Response) -> Option<Timestamp> {
    let text = response.headers().get("retry-after")?.to_str().ok()?;
    let date = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    let pause = text.parse().ok().map(Duration::from_secs).or_else(date)?;
    Some(Timestamp::now().plus(pause.min(LONGEST_HOLD).into()))
}

impl HttpClient for Transport {
    fn request(
        &self,
        request: hyper::Request<BodyWrapper<Bytes>>,
    ) -> Pin<Box<dyn Future<Output = Result<BytesResponse, instant_acme::Error>> + Send>> {
        let (client, hold, failed) = (self.client.clone(), self.hold.clone(), |text: String| {
            instant_acme::Error::Other(text.into())
        });
        Box::pin(async move {
            let (head, body) = request.into_parts();
            let Ok(body) = body.collect().await;
            let sent = client
                .request(head.method, head.uri.to_string())
                .headers(head.headers)
                .body(body.to_bytes());
            let response = sent.send().await.map_err(|error| failed(root_cause(&error)))?;
            if !response.status().is_success() {
                *hold.lock() = retry_after(&response);
            }
            let mut answer = hyper::Response::new(Full::<Bytes>::default());
            (*answer.status_mut(), *answer.headers_mut()) =
                (response.status(), response.headers().clone());
            *answer.body_mut() = web::body(response).await.map_err(failed)?.into();
            Ok(answer.into())
        })
    }
}

pub struct Authority {
    pub settings: AcmeSettings,
    pub writer: Writer,
    client: OnceCell<reqwest::Client>,
    /// Keeps orders that begin together from making an account each.
    registering: tokio::sync::Mutex<()>,
}

impl Authority {
    pub fn new(settings: AcmeSettings, writer: Writer) -> Self {
        Self { settings, writer, client: OnceCell::new(), registering: Default::default() }
    }

    async fn transport(&self, hold: &Hold) -> Result<Box<Transport>, Setback> {
        let trusted = self.settings.trusted.clone();
        let make = async || {
            let made = spawn_blocking(move || web::client(trusted.as_deref()))
                .await
                .map_err(Error::internal)?;
            made.map_err(|problem| Setback::passing(problem, FIX_SETTINGS))
        };
        Ok(Transport {
            client: self.client.get_or_try_init(make).await?.clone(),
            hold: hold.clone(),
        }
        .into())
    }

    async fn external_key(&self) -> Result<Option<ExternalAccountKey>, Setback> {
        let Some((id, path)) = self.settings.external_account.clone() else { return Ok(None) };
        let read = move || {
            let text = files::read_text(&path, 4096)
                .map_err(|problem| format!("cannot read {}: {problem}", path.display()))?;
            let key = BASE64_URL_SAFE_NO_PAD.decode(text.trim().trim_end_matches('='));
            key.map_err(|_| format!("{} does not hold a key in base64url", path.display()))
        };
        let key = spawn_blocking(read)
            .await
            .map_err(Error::internal)?
            .map_err(|problem| Setback::passing(problem, FIX_SETTINGS))?;
        Ok(Some(ExternalAccountKey::new(id, &key)))
    }

    async fn store(&self, owner: &str, account: Option<AcmeAccount>) -> Result<(), Error> {
        let (directory, owner) = (self.settings.directory.clone(), owner.to_owned());
        let change = move |txn: &mut Txn| {
            let others = txn
                .state()
                .acme_accounts
                .iter()
                .filter(|it| it.directory != directory || it.owner != owner)
                .cloned();
            txn.put_acme_accounts(others.chain(account).collect())
        };
        self.writer.commit(Caller::Daemon, None, change).await.map(drop)
    }

    pub async fn forget_account(&self, owner: &str) -> Result<(), Error> {
        self.store(owner, None).await
    }

    async fn register(&self, owner: &str, hold: &Hold) -> Result<(), Setback> {
        let (_turn, directory) = (self.registering.lock().await, self.settings.directory.clone());
        if self.writer.state().acme_account(&directory, owner).is_some() {
            return Ok(());
        }
        if !self.settings.accepts_terms && !self.writer.state().has_accepted_terms(&directory) {
            return Err(Setback::passing(
                format!("nobody has accepted the terms of {directory}"),
                "start lbd with --acme-accept-terms",
            ));
        }
        let contact = self.settings.email.as_ref().map(|it| format!("mailto:{it}"));
        let wanted = NewAccount {
            contact: &Vec::from_iter(contact.as_deref()),
            terms_of_service_agreed: true,
            only_return_existing: false,
        };
        let (builder, key) =
            (Account::builder_with_http(self.transport(hold).await?), self.external_key().await?);
        let (_, credentials) = builder.create(&wanted, directory.clone(), key.as_ref()).await?;
        let credentials = serde_json::to_string(&credentials).map_err(Error::internal)?.into();
        Ok(self
            .store(owner, Some(AcmeAccount { directory, owner: owner.into(), credentials }))
            .await?)
    }

    pub async fn account(&self, owner: &str, hold: &Hold) -> Result<Account, Setback> {
        self.register(owner, hold).await?;
        let stored = self.writer.state().acme_account(&self.settings.directory, owner).cloned();
        let credentials = stored.and_then(|it| serde_json::from_str(it.credentials.reveal()).ok());
        let credentials = credentials.ok_or(Setback {
            needs_account: true,
            ..Setback::passing("the stored account is gone", FIX_SETTINGS)
        })?;
        Ok(Account::builder_with_http(self.transport(hold).await?)
            .from_credentials(credentials)
            .await?)
    }
}
