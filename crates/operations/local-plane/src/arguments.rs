//! The command line of each of the plane's children.

use std::ffi::{OsStr, OsString};

use crate::component::Component;
use crate::credentials::{self, API_SERVER, CA, ETCD, ETCD_CA, ETCD_CLIENT, SERVICE_ACCOUNT};
use crate::home::Home;
use crate::ports::url;
use crate::settings::Settings;

impl Component {
    pub(crate) fn arguments(self, home: &Home, settings: &Settings) -> Vec<OsString> {
        let ports = settings.ports;
        let certificate = |name| home.pki(name, "crt");
        let key = |name| home.pki(name, "key");
        match self {
            Self::Etcd => vec![
                flag("name", "plane"),
                flag("data-dir", home.data()),
                flag("listen-client-urls", url(ports.etcd)),
                flag("advertise-client-urls", url(ports.etcd)),
                flag("listen-peer-urls", url(ports.etcd_peer)),
                flag("initial-advertise-peer-urls", url(ports.etcd_peer)),
                flag("initial-cluster", format!("plane={}", url(ports.etcd_peer))),
                flag("cert-file", certificate(ETCD)),
                flag("key-file", key(ETCD)),
                flag("client-cert-auth", "true"),
                flag("trusted-ca-file", certificate(ETCD_CA)),
                flag("peer-cert-file", certificate(ETCD)),
                flag("peer-key-file", key(ETCD)),
                flag("peer-client-cert-auth", "true"),
                flag("peer-trusted-ca-file", certificate(ETCD_CA)),
                // A lone member waits out an election before it serves.
                flag("heartbeat-interval", "50"),
                flag("election-timeout", "250"),
                // Bounds the log that etcd keeps in memory and replays when it starts.
                flag("snapshot-count", "10000"),
                // Keeps the API server's caches of quiet kinds current, so that watches can resume.
                flag("experimental-watch-progress-notify-interval", "5s"),
                flag("logger", "zap"),
            ],
            Self::ApiServer => vec![
                flag("bind-address", "127.0.0.1"),
                flag("secure-port", ports.api_server.to_string()),
                flag("tls-cert-file", certificate(API_SERVER)),
                flag("tls-private-key-file", key(API_SERVER)),
                flag("client-ca-file", certificate(CA)),
                flag("anonymous-auth", "false"),
                flag("authorization-mode", "RBAC"),
                flag("admission-control-config-file", credentials::admission_config(home)),
                flag("profiling", "false"),
                flag("etcd-servers", url(ports.etcd)),
                flag("etcd-cafile", certificate(ETCD_CA)),
                flag("etcd-certfile", certificate(ETCD_CLIENT)),
                flag("etcd-keyfile", key(ETCD_CLIENT)),
                flag("service-account-issuer", "https://kubernetes.default.svc"),
                flag("service-account-key-file", home.pki(SERVICE_ACCOUNT, "pub")),
                flag("service-account-signing-key-file", key(SERVICE_ACCOUNT)),
                // No pod will look for the API server, and the host may have no other address.
                flag("advertise-address", "127.0.0.1"),
                flag("endpoint-reconciler-type", "none"),
                flag("service-cluster-ip-range", "10.96.0.0/16"),
                // Periodic work that only matters among many tenants.
                flag("enable-priority-and-fairness", "false"),
                // Without this, any open watch holds up a stop for a minute.
                flag("shutdown-watch-termination-grace-period", "1s"),
            ],
            Self::Controllers => {
                let mut arguments = vec![
                    "run".into(),
                    flag("kubeconfig", credentials::kubeconfig(home, self)),
                    flag("webhook-url", url(ports.webhooks)),
                    flag("webhook-client-ca", certificate(CA)),
                    flag("identity", "local-plane"),
                ];
                arguments.extend((!settings.controllers).then(|| flag("controllers", "none")));
                arguments.extend(settings.without.iter().map(|provider| flag("without", provider)));
                arguments.extend(settings.flags.iter().map(|(name, value)| format!("{name}={value}").into()));
                arguments
            }
            Self::ControllerManager => vec![
                flag("kubeconfig", credentials::kubeconfig(home, self)),
                flag("controllers", "garbage-collector-controller,namespace-controller"),
                flag("leader-elect", "false"),
                flag("secure-port", "0"),
                // The collector lists every kind before it begins, which the default rate makes take seconds.
                flag("kube-api-qps", "200"),
                flag("kube-api-burst", "400"),
            ],
        }
    }
}

fn flag(name: &str, value: impl AsRef<OsStr>) -> OsString {
    let mut flag = OsString::from(format!("--{name}="));
    flag.push(value);
    flag
}
