//! The HTTP client with which controllers ask others.

use std::path::Path;
use std::time::Duration;

use lbctl_api::text::root_cause;
use reqwest::{Certificate, Client, Response};

const TIMEOUT: Duration = Duration::from_secs(15);
pub const LARGEST_BODY: usize = 4 << 20;

/// With `authorities`, trusts only the certificates in that file. Blocks.
pub fn client(authorities: Option<&Path>) -> Result<Client, String> {
    let _already_installed = lbctl_api::remote::crypto().install_default();
    let mut builder = Client::builder()
        .timeout(TIMEOUT)
        .redirect(reqwest::redirect::Policy::none())
        .user_agent(concat!("lbd/", env!("CARGO_PKG_VERSION")));
    if let Some(path) = authorities {
        let unreadable = |problem: String| format!("cannot read {}: {problem}", path.display());
        let pem = lbctl_api::files::read_text(path, LARGEST_BODY).map_err(unreadable)?;
        let all = Certificate::from_pem_bundle(pem.as_bytes())
            .map_err(|error| unreadable(root_cause(&error)))?;
        builder = builder.tls_certs_only(all);
    }
    builder.build().map_err(|error| root_cause(&error))
}

pub async fn body(mut response: Response) -> Result<Vec<u8>, String> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|error| root_cause(&error))? {
        body.extend(chunk);
        if body.len() > LARGEST_BODY {
            return Err(format!("its answer is larger than {LARGEST_BODY} bytes"));
        }
    }
    Ok(body)
}
