//! Who may call what.

use lbctl_api::ErrorKind;
use lbctl_api::rpc::methods;
use serde_json::json;

use super::fixture::*;

#[tokio::test(start_paused = true)]
async fn every_declared_method_has_a_handler() {
    let document = Fixture::new().await.ok("rpc.discover", json!({})).await;
    let served: Vec<_> =
        document["methods"].as_array().unwrap().iter().map(|method| &method["name"]).collect();
    for name in methods::NAMES {
        assert!(served.contains(&&json!(name)), "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn each_role_is_refused_exactly_these_methods() {
    let fixture = Fixture::new().await;
    let document = fixture.ok("rpc.discover", json!({})).await;
    let mut roles = Vec::new();
    for (role, project) in
        [("project", Some("shop")), ("read_only", None), ("read_only", Some("shop"))]
    {
        roles.push(fixture.token(json!({"role": role, "project_id": project})).await);
    }
    let mut table = format!("{:26}project  read-only  read-only in a project\n", "");
    for method in document["methods"].as_array().unwrap() {
        let (name, mut cells) = (method["name"].as_str().unwrap(), Vec::new());
        for caller in &roles {
            // Access is checked before the parameters, so no method runs.
            let error = fixture.call_as(caller, name, json!({"unknown": 1})).await.unwrap_err();
            cells.push(if error.kind == ErrorKind::Forbidden { "-" } else { "yes" });
        }
        table += &format!("{name:26}{:9}{:11}{}\n", cells[0], cells[1], cells[2]);
    }
    insta::assert_snapshot!(table);
}

#[tokio::test(start_paused = true)]
async fn a_projects_token_sees_only_its_own_project() {
    let fixture = Fixture::new().await;
    let shop = fixture.token(json!({"role": "project", "project_id": "shop"})).await;
    let other = fixture.ok("monitor.create", json!({"name": "ping", "type": "tcp"})).await;
    let own = fixture
        .call_as(&shop, "monitor.create", json!({"name": "ping", "type": "tcp"}))
        .await
        .unwrap();
    let listed = fixture.call_as(&shop, "monitor.list", json!({})).await.unwrap();
    assert_eq!(listed.as_array().unwrap().iter().map(id_of).collect::<Vec<_>>(), [id_of(&own)]);
    let refused = fixture.call_as(&shop, "monitor.delete", json!({"id": other["id"]})).await;
    assert_eq!(refused.unwrap_err().kind, ErrorKind::Forbidden);
}
