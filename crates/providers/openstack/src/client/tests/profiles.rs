use serde_json::json;

use crate::client::{Profile, ProfileError, Service};

fn parse(entry: &str) -> Result<Profile, ProfileError> {
    Profile::parse(format!("clouds:\n  c: {entry}").as_bytes(), "c", None, Some(b"\n"))
}

#[test]
fn a_password_is_scoped_to_its_project_and_an_application_credential_to_nothing() {
    let by_name = "{auth: {auth_url: 'https://k/identity/', username: u, password: p, project_name: demo, domain_name: d}}";
    let profile = parse(by_name).unwrap();
    assert_eq!(profile.token_url.as_str(), "https://k/identity/v3/auth/tokens");
    let auth = &profile.login["auth"];
    assert_eq!(auth["scope"], json!({ "project": { "name": "demo", "domain": { "name": "d" } } }));
    assert_eq!(
        auth["identity"]["password"]["user"],
        json!({ "name": "u", "password": "p", "domain": { "name": "d" } })
    );

    let credential = "{auth: {auth_url: 'https://k/v3', application_credential_id: i, application_credential_secret: s, project_id: x}}";
    let identity = json!({ "methods": ["application_credential"], "application_credential": { "id": "i", "secret": "s" } });
    assert_eq!(parse(credential).unwrap().login, json!({ "auth": { "identity": identity } }));
}

#[test]
fn a_bad_file_is_refused_by_its_cause_and_never_quoted() {
    let user = "auth_url: 'https://k', user_id: u, project_id: p";
    for (entry, cause) in [
        ("null".to_owned(), "has no cloud named \"c\""),
        ("{auth: {password: 8675309}}".to_owned(), "has no auth.auth_url"),
        ("{auth: {auth_url: 'file:///8675309'}}".to_owned(), "is no HTTP URL"),
        (format!("{{auth: {{{user}, password: 8675309}}}}"), "password that is not text; quote it"),
        (
            format!("{{auth: {{{user}, password: !!x8675309 {{a8675309: 1, a8675309: 2}}}}}}"),
            "not valid at line 2",
        ),
        (format!("{{auth: {{{user}}}}}"), "has no auth.password"),
        (format!("{{auth_type: v3oidcpassword, auth: {{{user}}}}}"), "auth_type other than"),
        (format!("{{interface: x8675309, auth: {{{user}}}}}"), "interface other than"),
        (format!("{{cert: /8675309, auth: {{{user}}}}}"), "client certificates are not supported"),
    ] {
        let error = parse(&entry).err().unwrap().to_string();
        assert!(error.contains(cause) && !error.contains("8675309"), "{entry}: {error}");
    }
}

#[test]
fn an_endpoint_may_or_may_not_name_its_version() {
    for (service, endpoint, root) in [
        (Service::Network, "https://h:9696/", "https://h:9696/v2.0"),
        (Service::Network, "https://h/networking/v2.0", "https://h/networking/v2.0"),
        (Service::LoadBalancer, "https://h/load-balancer/v2.0/", "https://h/load-balancer/v2/lbaas"),
        (Service::Compute, "https://h/v2.1/project", "https://h/v2.1/project"),
        (Service::Compute, "https://h/compute", "https://h/compute/v2.1"),
        (Service::Volume, "https://h/volume", "https://h/volume/v3"),
    ] {
        assert_eq!(service.root(endpoint).unwrap().as_str(), root);
    }
}
