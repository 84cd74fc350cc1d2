//! Why a request failed. No variant holds a token, a password or a request's body.

use serde_json::Value;

use super::Service;

const LONGEST_MESSAGE: usize = 500;
/// Octavia answers this for what a provider such as OVN lacks, before it stores anything.
const NOT_IMPLEMENTED: u16 = 501;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum CloudError {
    /// No connection was made.
    #[error("{0} cannot be reached: {1}")]
    Unreachable(Service, String),
    #[error("the connection to {0} broke: {1}")]
    Interrupted(Service, String),
    /// The request was not sent, because an earlier one has just failed in this way.
    #[error("{0}")]
    Withheld(Box<CloudError>),
    /// The service may still be working on the request.
    #[error("{0} did not answer in time")]
    Unanswered(Service),
    #[error("{0} answered {status}: {message}", status = .1.status, message = .1.message)]
    Answered(Service, Refusal),
    #[error("{0} sent an unusable answer: {1}")]
    Malformed(Service, String),
    #[error("{0}")]
    Catalog(String),
    #[error("{0:?} is not the path of a resource")]
    Unaddressable(String),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Refusal {
    pub(crate) status: u16,
    /// Neutron's name for the fault, such as `OverQuota`. The other services have none.
    pub(crate) kind: String,
    pub(crate) message: String,
}

impl CloudError {
    pub(crate) fn status(&self) -> Option<u16> {
        if let Self::Answered(_, refusal) = self { Some(refusal.status) } else { None }
    }

    /// Whether a request to `target` may have been carried out, or may still be.
    pub(crate) fn may_have_taken_effect(&self, target: Service) -> bool {
        match self {
            Self::Answered(service, refusal) => {
                *service == target && !matches!(refusal.status, 400..=499 | NOT_IMPLEMENTED)
            }
            Self::Interrupted(service, _) | Self::Unanswered(service) | Self::Malformed(service, _) => {
                *service == target
            }
            Self::Unreachable(..) | Self::Withheld(_) | Self::Catalog(_) | Self::Unaddressable(_) => false,
        }
    }

    pub(crate) fn is_not_implemented(&self) -> bool {
        self.status() == Some(NOT_IMPLEMENTED)
    }

    /// Whether the service is down, or asks us to slow down.
    pub(super) fn is_outage(&self) -> bool {
        matches!(self, Self::Unreachable(..) | Self::Interrupted(..) | Self::Unanswered(_))
            || matches!(self.status(), Some(429 | 502 | 503))
    }

    /// Whether the fault lies with the request, so that repeating it soon is of no use.
    pub(crate) fn is_refusal(&self) -> bool {
        matches!(self, Self::Catalog(_) | Self::Unaddressable(_))
            || self.status().is_some_and(|status| {
                matches!(status, 0..=499 | NOT_IMPLEMENTED) && !matches!(status, 408 | 429)
            })
    }
}

impl From<CloudError> for keelwright_engine::Error {
    fn from(error: CloudError) -> Self {
        Self::other(error)
    }
}

impl Refusal {
    /// Reads any of the services' shapes of error. A service may quote what it was `sent`.
    pub(super) fn parse(status: reqwest::StatusCode, body: &[u8], sent: Option<&Value>) -> Self {
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        let wrapped = body.as_object().and_then(|fields| fields.values().find(|value| value.is_object()));
        let fault = wrapped.unwrap_or(&body);
        let text = fault["message"].as_str().or(fault["faultstring"].as_str());
        let mut message = text.or(status.canonical_reason()).unwrap_or("no reason given").to_owned();
        if sent.is_some_and(|sent| quotes_secret(&message, sent)) {
            message = "its message is withheld, since it quotes a secret".into();
        }
        message = message.split_whitespace().collect::<Vec<_>>().join(" ");
        message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
        let kind = fault["type"].as_str().unwrap_or_default().to_owned();
        Self { status: status.as_u16(), kind, message: message.trim_end_matches('.').to_owned() }
    }
}

fn quotes_secret(message: &str, sent: &Value) -> bool {
    sent.as_object().into_iter().flatten().any(|(name, value)| match (name.as_str(), value.as_str()) {
        // A quotation may be cut short or escaped, so its first plain stretch is enough.
        ("password" | "secret" | "user_data", Some(secret)) => {
            let plain = secret.split(|c: char| !c.is_ascii_alphanumeric()).find(|part| part.len() >= 4);
            message.contains(plain.map_or(secret, |part| &part[..part.len().min(16)]))
        }
        _ => quotes_secret(message, value),
    })
}
