//! The load balancer's configuration. Custom templates get the data and the function that upstream's get.

use std::collections::BTreeMap;
use std::fmt;
use std::net::Ipv4Addr;

use gotmpl::{Template, Value, tmap};

pub(super) const DEFAULT_TEMPLATE: &str = include_str!("haproxy.cfg");
/// Where kind's haproxy image keeps it too.
pub(super) const CONFIG: &str = "/usr/local/etc/haproxy/haproxy.cfg";
/// A copy, written once haproxy has been told to load it. A crash before then leaves the two different.
pub(super) const APPLIED: &str = "/usr/local/etc/haproxy/applied.cfg";
/// Where a configuration is checked before it replaces the one that works.
pub(super) const CANDIDATE: &str = "/usr/local/etc/haproxy/candidate.cfg";

const SERVERS_NOTE: &str = "# v1 servers:";
const MAX_BYTES: usize = 1 << 20;
const MAX_ITERATIONS: u64 = 100_000;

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
) -> Result<String, String> {
    let describe = |server: &Server| {
        let weight = if server.draining { 0 } else { 100 };
        (server.name.to_owned(), tmap! { "Address" => server.address.to_string(), "Weight" => weight })
    };
    let servers: BTreeMap<String, Value> = servers.iter().map(describe).collect();
    let names: Vec<_> = servers.keys().map(String::as_str).collect();
    let mut config = Bounded(format!("{SERVERS_NOTE} {}\n", names.join(" ")));
    let data = tmap! {
        "FrontendControlPlanePort" => port.to_string(),
        "BackendControlPlanePort" => server_port.to_string(),
        "BackendServers" => Value::from(servers),
        "IPv6" => false,
    };
    let join = |parts: &[Value]| Ok(parts.iter().map(Value::to_string).collect::<Vec<_>>().join(":").into());
    let template =
        Template::new("haproxy").max_range_iters(MAX_ITERATIONS).func("JoinHostPort", join).parse(template);
    template
        .and_then(|template| template.execute_fmt(&mut config, &data))
        .map_err(|error| error.to_string())?;
    // haproxy takes a last line with no end for a truncated file.
    Ok(config.0 + "\n")
}

/// Whether `config` was rendered with the server of this name.
pub(super) fn lists(config: &str, server: &str) -> bool {
    let names = config.lines().next().and_then(|line| line.strip_prefix(SERVERS_NOTE));
    names.is_some_and(|names| names.split(' ').any(|name| name == server))
}

struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_BYTES {
            return Err(fmt::Error);
        }
        self.0.write_str(text)
    }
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
