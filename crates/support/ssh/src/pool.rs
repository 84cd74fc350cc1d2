//! Keeps a session open for a while, so that a series of scripts costs one login.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::AsyncRead;

use crate::error::Error;
use crate::script::Script;
use crate::session::{Login, Session};

/// From the login on, so that a key that was changed or withdrawn is noticed.
const LIFETIME: Duration = Duration::from_secs(60);

type Sessions = Mutex<BTreeMap<String, (Login, Arc<Session>)>>;

#[derive(Default)]
pub struct Pool(Arc<Sessions>);

impl Pool {
    /// As [`Session::run`].
    pub async fn run(
        &self,
        login: &Login,
        script: &Script<'_>,
        input: impl AsyncRead + Send + Unpin,
    ) -> Result<String, Error> {
        let name = format!("{} {}", login.server, login.server.host_key);
        let open =
            self.0.lock().get(&name).filter(|(same, session)| same == login && !session.is_closed()).cloned();
        let session = match open {
            Some((_, session)) => session,
            None => {
                let session = Arc::new(Session::open(login).await?);
                self.0.lock().insert(name.clone(), (login.clone(), session.clone()));
                let (sessions, name, expiring) = (self.0.clone(), name.clone(), Arc::downgrade(&session));
                tokio::spawn(async move {
                    tokio::time::sleep(LIFETIME).await;
                    forget(&sessions, &name, &expiring);
                });
                session
            }
        };
        let outcome = session.run(script, input).await;
        if matches!(outcome, Err(Error::Unreachable { .. })) {
            forget(&self.0, &name, &Arc::downgrade(&session));
        }
        outcome
    }
}

/// A script that is running keeps its session.
fn forget(sessions: &Sessions, name: &str, session: &Weak<Session>) {
    let mut sessions = sessions.lock();
    if sessions.get(name).is_some_and(|(_, kept)| Arc::downgrade(kept).ptr_eq(session)) {
        sessions.remove(name);
    }
}
