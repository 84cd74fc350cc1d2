mod adoption;
mod certificates;
mod creation;
mod deletion;
mod evidence;
mod membership;
mod remediation;
mod rollout;
mod scene;
mod upgrade;

use keelwright_api::annotations::KCP_CLEANUP_HOOK;
use keelwright_contract::owners;
use keelwright_object::ApiObject;

use self::scene::Scene;
use crate::testing::{self, Edit, assert_has, parse, steps, waits};
