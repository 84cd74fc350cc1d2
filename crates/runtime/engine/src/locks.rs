//! Named locks, shared by the reconciles of one process.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use tokio::sync::{Mutex, OwnedMutexGuard};

pub(crate) type LockGuard = OwnedMutexGuard<()>;

#[derive(Default)]
pub(crate) struct NamedLocks(parking_lot::Mutex<BTreeMap<String, Weak<Mutex<()>>>>);

impl NamedLocks {
    pub(crate) async fn lock(&self, name: &str) -> LockGuard {
        self.mutex_for(name).lock_owned().await
    }

    fn mutex_for(&self, name: &str) -> Arc<Mutex<()>> {
        let mut locks = self.0.lock();
        locks.retain(|_, lock| lock.strong_count() > 0);
        let lock = locks.get(name).and_then(Weak::upgrade).unwrap_or_default();
        locks.insert(name.to_owned(), Arc::downgrade(&lock));
        lock
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn only_locks_of_one_name_wait_for_each_other() {
        let locks = NamedLocks::default();
        let first = locks.lock("a").now_or_never().unwrap();
        assert!(locks.lock("a").now_or_never().is_none());
        assert!(locks.lock("b").now_or_never().is_some());
        drop(first);
        assert!(locks.lock("a").now_or_never().is_some());
    }
}
