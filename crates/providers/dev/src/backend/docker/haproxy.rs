//! The load balancer's configuration. Custom templates get the data and the function that upstream's get.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use keelwright_go_template::{Dialect, Error, Template};
use serde_json::{Value, json};

pub(super) const DEFAULT_TEMPLATE: &str = include_str!("haproxy.cfg");
/// Where kind's haproxy image keeps it too.
pub(super) const CONFIG: &str = "/usr/local/etc/haproxy/haproxy.cfg";
/// A copy, written once haproxy has been told to load it. A crash before then leaves the two different.
pub(super) const APPLIED: &str = "/usr/local/etc/haproxy/applied.cfg";
/// Where a configuration is checked before it replaces the one that works.
pub(super) const CANDIDATE: &str = "/usr/local/etc/haproxy/candidate.cfg";

const SERVERS_HEADER: &str = "# v1 servers:";
const DIALECT: Dialect = Dialect::GO.with_function("JoinHostPort", |host, port| format!("{host}:{port}"));

pub(super) struct Server<'a> {
    pub(super) name: &'a str,
    pub(super) address: Ipv4Addr,
    /// Gets no new connections.
    pub(super) draining: bool,
}

pub(super) fn render(
    template: &str,
    port: u16,
    server_port: u16,
    servers: &[Server],
) -> Result<String, Error> {
    let describe = |server: &Server| {
        let weight = if server.draining { 0 } else { 100 };
        (server.name.to_owned(), json!({ "Address": server.address.to_string(), "Weight": weight }))
    };
    let servers: BTreeMap<String, Value> = servers.iter().map(describe).collect();
    let names: Vec<_> = servers.keys().map(String::as_str).collect();
    let data = json!({
        "FrontendControlPlanePort": port.to_string(),
        "BackendControlPlanePort": server_port.to_string(),
        "BackendServers": servers,
        "IPv6": false,
    });
    let config = Template::parse(template, DIALECT)?.render(&data)?;
    // haproxy takes a last line without a newline for a truncated file.
    Ok(format!("{SERVERS_HEADER} {}\n{config}\n", names.join(" ")))
}

/// Whether `config` was rendered with the server of this name.
pub(super) fn lists(config: &str, server: &str) -> bool {
    let names = config.lines().next().and_then(|line| line.strip_prefix(SERVERS_HEADER));
    names.is_some_and(|names| names.split(' ').any(|name| name == server))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_draining_server_stays_listed_with_no_weight() {
        let servers = [
            Server { name: "cp-b", address: [172, 30, 0, 9].into(), draining: true },
            Server { name: "cp-a", address: [172, 30, 0, 7].into(), draining: false },
        ];
        let config = render(DEFAULT_TEMPLATE, 7777, 6443, &servers).unwrap();
        assert!(config.contains("\n  bind :7777\n"), "{config}");
        let expected = "\n  server cp-a 172.30.0.7:6443 weight 100\n  server cp-b 172.30.0.9:6443 weight 0\n";
        assert!(config.contains(expected), "{config}");
        assert!(lists(&config, "cp-b") && !lists(&config, "cp"));
    }

    #[test]
    fn a_broken_or_endless_template_is_refused() {
        for template in ["{{ range }}", "{{ range 999999999 }}{{ end }}", "{{ range 99999 }}{{ $ }}{{ end }}"]
        {
            assert!(render(template, 6443, 6443, &[]).is_err(), "{template}");
        }
    }
}
