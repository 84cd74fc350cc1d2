mod adoption;
mod certificates;
mod creation;
mod deletion;
mod evidence;
mod fixture;
mod membership;
mod remediation;
mod rollout;
mod upgrade;

use keelwright_api::annotations::KCP_CLEANUP_HOOK;
use keelwright_contract::owners;
use keelwright_object::ApiObject;

use self::fixture::Fixture;
use crate::testing::{self, Edit, assert_has, parse, steps, waits};
