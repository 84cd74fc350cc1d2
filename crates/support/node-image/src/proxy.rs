//! The proxy variables that containers inherit from this process.

use url::{Host, Url};

/// `NAME=value` for each proxy that a container can reach. `NO_PROXY` also lists `direct`.
pub fn proxy_variables(direct: &[String]) -> Vec<String> {
    inherited(|name| std::env::var(name).ok(), direct)
}

fn inherited(variable: impl Fn(&str) -> Option<String>, direct: &[String]) -> Vec<String> {
    let spellings = |name: &str| [name.to_owned(), name.to_lowercase()];
    let read = |name| spellings(name).iter().filter_map(|name| variable(name)).find(|text| !text.is_empty());
    let proxies = ["HTTP_PROXY", "HTTPS_PROXY"].into_iter().filter_map(|name| Some((name, read(name)?)));
    let mut settings = Vec::from_iter(proxies.filter(|(_, address)| !is_on_loopback(address)));
    if !settings.is_empty() {
        let local = ["localhost", "127.0.0.1"].map(str::to_owned);
        let hosts = read("NO_PROXY").into_iter().chain(local).chain(direct.iter().cloned());
        settings.push(("NO_PROXY", Vec::from_iter(hosts).join(",")));
    }
    // Programs disagree on the case: apt reads only the lower one.
    settings.iter().flat_map(|(name, value)| spellings(name).map(|name| format!("{name}={value}"))).collect()
}

/// A container has a loopback of its own, where no proxy listens.
fn is_on_loopback(proxy: &str) -> bool {
    let address = proxy.split_once("://").map_or(proxy, |(_, address)| address);
    Url::parse(&format!("http://{address}")).is_ok_and(|url| match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    })
}

#[cfg(test)]
mod tests {
    use super::inherited;

    fn variables(set: &[(&str, &str)]) -> Vec<String> {
        let variable =
            |name: &str| set.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string());
        inherited(variable, &["10.0.0.0/24".into()])
    }

    #[test]
    fn a_proxy_is_passed_on_in_both_cases_and_spares_the_cluster() {
        let set =
            [("HTTPS_PROXY", ""), ("https_proxy", "http://proxy.test:3128"), ("NO_PROXY", ".corp.test")];
        let expected = [
            "HTTPS_PROXY=http://proxy.test:3128",
            "https_proxy=http://proxy.test:3128",
            "NO_PROXY=.corp.test,localhost,127.0.0.1,10.0.0.0/24",
            "no_proxy=.corp.test,localhost,127.0.0.1,10.0.0.0/24",
        ];
        assert_eq!(variables(&set), expected);
    }

    #[test]
    fn a_proxy_on_loopback_is_not_passed_on() {
        for proxy in ["http://127.0.0.1:3128", "localhost:3128", "socks5://user:word@[::1]:1080"] {
            assert_eq!(variables(&[("HTTP_PROXY", proxy), ("NO_PROXY", "*")]), [""; 0], "{proxy}");
        }
    }
}
