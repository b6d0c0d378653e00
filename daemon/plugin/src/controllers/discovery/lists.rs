//! Finds members in a file or at a URL, in the format of Prometheus's service discovery.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use lbctl_api::shorthand::switch;
use lbctl_api::text::{cut, plain, root_cause};
use lbctl_api::value::BadValue;
use lbctl_api::{files, rules};
use reqwest::{Client, Url};
use serde::Deserialize;
use serde_json::Value;
use tokio::task::spawn_blocking;

use super::steps::{Answer, Standing, Targets};
use crate::controllers::web::{self, LARGEST_BODY};

/// For a URL that does not say how long its answer holds.
const URL_LIFE: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
struct Group {
    targets: Vec<String>,
    #[serde(default)]
    labels: Option<BTreeMap<String, Value>>,
}

fn parse(text: &str) -> Result<Targets, String> {
    // A parser's message quotes the file, which may be one that the pool's users may not read.
    let groups: Vec<Group> =
        serde_json::from_str(text)
            .or_else(|_| serde_saphyr::from_str(text))
            .map_err(|_| r#"it is not a list such as [{"targets": ["10.0.0.1:80"]}]"#)?;
    let (mut targets, bad) = (Targets::new(), |bad: BadValue| cut(&bad.to_string(), 300));
    for Group { targets: listed, labels } in groups {
        let label = |name: &str| labels.as_ref()?.get(name).map(plain);
        let standing = Standing {
            weight: label("weight")
                .map(|it| it.parse())
                .transpose()
                .map_err(bad)?
                .unwrap_or_default(),
            backup: label("backup")
                .map(|it| switch(&it).ok_or("the label backup is neither true nor false"))
                .transpose()?
                .unwrap_or(false),
        };
        for target in listed {
            targets.insert(target.parse().map_err(bad)?, standing);
        }
    }
    Ok(targets)
}

pub async fn file(path: PathBuf) -> Answer {
    // Opening a pipe would wait for a writer.
    let read = move || match path.metadata() {
        Ok(found) if !found.is_file() => Err("it is not a file".into()),
        _ => parse(&files::read_text(&path, LARGEST_BODY)?),
    };
    Ok((spawn_blocking(read).await.map_err(|error| error.to_string())??, Duration::ZERO))
}

pub async fn url(client: &Client, url: Url) -> Answer {
    if let Some(ip) = url.host_str().and_then(|host| host.trim_matches(['[', ']']).parse().ok()) {
        rules::check_target("discover", ip).map_err(|error| error.problem().to_owned())?;
    }
    let response = client.get(url).send().await.map_err(|error| root_cause(&error))?;
    if !response.status().is_success() {
        return Err(format!("it answered {}", response.status()));
    }
    let caching =
        response.headers().get("cache-control").and_then(|it| it.to_str().ok()).unwrap_or_default();
    let age = caching.split(',').find_map(|it| it.trim().strip_prefix("max-age=")?.parse().ok());
    let body = web::body(response).await?;
    let read = move || parse(&files::read_from(body.as_slice(), LARGEST_BODY)?);
    Ok((
        spawn_blocking(read).await.map_err(|error| error.to_string())??,
        age.map_or(URL_LIFE, Duration::from_secs),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_and_yaml_read_alike_and_an_error_keeps_the_text_to_itself() {
        let json = r#"[{"targets": ["10.0.0.1:80"], "labels": {"weight": "3", "job": "x"}}, {"targets": ["b.test:81"]}]"#;
        let yaml = "- targets: [10.0.0.1:80]\n  labels: {weight: 3}\n- targets:\n  - b.test:81\n";
        assert_eq!(parse(json), parse(yaml));
        assert_eq!(
            parse(json).unwrap().values().map(|it| it.weight.get()).collect::<Vec<_>>(),
            [3, 1]
        );
        assert!(!parse("root:secret").unwrap_err().contains("secret"));
    }
}
