use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::key::KeyPair;

/// A self-contained kubeconfig whose only context is named `user@cluster`. It holds the user's private key.
pub fn kubeconfig(
    cluster_name: &str,
    server_url: &str,
    ca_pem: &str,
    user_name: &str,
    user: &KeyPair,
) -> Value {
    let context = format!("{user_name}@{cluster_name}");
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{
            "name": cluster_name,
            "cluster": {"server": server_url, "certificate-authority-data": BASE64_STANDARD.encode(ca_pem)},
        }],
        "users": [{
            "name": user_name,
            "user": {
                "client-certificate-data": BASE64_STANDARD.encode(&user.certificate),
                "client-key-data": BASE64_STANDARD.encode(&user.key),
            },
        }],
        "contexts": [{"name": context, "context": {"cluster": cluster_name, "user": user_name}}],
        "current-context": context,
    })
}
