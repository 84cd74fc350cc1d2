mod creation;
mod deletion;
mod membership;
mod rollout;
mod scene;

use keelwright_api::annotations::KCP_CLEANUP_HOOK;
use keelwright_engine::{ApiObject, owners};

use self::scene::Scene;
use crate::testing::{self, Edit, assert_has, parse, steps, waits};
