//! From a Host and its Secret to what SSH needs.

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use keelwright_api::hosts::{Host, HostSpec, SshServer};
use keelwright_engine::Wait;
use keelwright_object::ApiObject;
use keelwright_ssh::{DEFAULT_PORT, Error, HostKey, Identity, KeyPair, Login, Server};

use crate::reasons;

/// The key under which a Secret of the type `kubernetes.io/ssh-auth` holds its private key.
pub const SECRET_KEY: &str = "ssh-privatekey";

/// On a Secret: the name of the Host that its key was generated for. An owner reference would have the garbage
/// collector delete the key after another tool's restore.
const GENERATED_FOR: &str = "keelwright.io/generated-for-host";

/// A new key under the name that the Host refers to. It is deleted with the Host.
pub fn generate_secret(host: &Host) -> Result<Secret, Error> {
    let data = [(SECRET_KEY.to_owned(), ByteString(KeyPair::generate()?.private_text()?.into()))];
    let mut secret =
        Secret { type_: Some("kubernetes.io/ssh-auth".into()), data: Some(data.into()), ..Secret::default() };
    secret.metadata.namespace.clone_from(&host.metadata.namespace);
    secret.metadata.name = Some(host.spec.ssh_key_secret_name.clone());
    secret.set_annotation(GENERATED_FOR, host.name());
    Ok(secret)
}

/// A Secret that the user made may serve other Hosts too.
pub fn is_generated_for(secret: &Secret, host: &Host) -> bool {
    secret.annotation(GENERATED_FOR) == Some(host.name())
}

pub fn key_pair(secret: &Secret) -> Result<KeyPair, Error> {
    let bytes = secret.data.as_ref().and_then(|data| data.get(SECRET_KEY));
    KeyPair::parse(&String::from_utf8_lossy(bytes.map_or(&[], |bytes| &bytes.0)))
}

pub fn of(spec: &HostSpec, secret: Option<&Secret>) -> Result<Login, Wait> {
    let name = &spec.ssh_key_secret_name;
    let refused = |message: String| Wait::new(reasons::LOGIN_REFUSED, message);
    let secret = secret.ok_or_else(|| refused(format!("Secret {name} does not exist")))?;
    let key = key_pair(secret)
        .map_err(|cause| refused(format!("{SECRET_KEY} in Secret {name} is unusable: {cause}")))?;
    Ok(Login {
        server: server("spec.ssh", &spec.ssh)?,
        bastion: spec.bastion.as_ref().map(|bastion| server("spec.bastion", bastion)).transpose()?,
        identity: Identity::Key(key),
    })
}

fn server(field: &str, SshServer { address, user, host_key, port }: &SshServer) -> Result<Server, Wait> {
    let host_key = HostKey::parse(host_key)
        .map_err(|cause| Wait::new(reasons::INVALID_SPEC, format!("In {field}, {cause}")))?;
    let port = port.and_then(|port| port.try_into().ok()).unwrap_or(DEFAULT_PORT);
    Ok(Server { address: address.clone(), port, user: user.clone(), host_key })
}

pub(crate) fn failure(error: &Error) -> Wait {
    let (reason, remedy) = match error {
        Error::HostKeyChanged { .. } => (
            reasons::HOST_KEY_CHANGED,
            ". Nothing is done on it. If you have changed that key yourself, run `keelwright host add` again",
        ),
        Error::KeyRefused { .. } | Error::NotAllowed { .. } | Error::UnusableKey(_) => {
            (reasons::LOGIN_REFUSED, "")
        }
        Error::Unreachable { .. } | Error::Failed { .. } | Error::Input { .. } => {
            (reasons::HOST_UNREACHABLE, "")
        }
    };
    Wait::new(reason, format!("SSH failed: {error}{remedy}"))
}
