//! What a control plane remembers, because a move or a restore loses its status.

use keelwright_engine::state::Field;

/// `kubeadm init` has succeeded once.
pub(super) const INITIALIZED: Field<bool> = Field::text("initialized");
/// The Machine that this control plane made to run `kubeadm init`.
pub(super) const FIRST_MACHINE: Field<String> = Field::text("first-machine");
/// Several Machines had bootstrap data, in a cluster that was never seen to answer.
pub(super) const HAS_GROWN: Field<bool> = Field::text("has-grown");
/// The key pairs were once complete. From then on none is generated.
pub(super) const KEY_PAIRS_COMPLETE: Field<bool> = Field::text("key-pairs-complete");
