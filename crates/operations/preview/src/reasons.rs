//! The reasons that a preview gives for a wait, besides those of the controllers.

keelwright_engine::declare_reasons! {
    PAUSED = "Paused",
    ROLLOUT_SCHEDULED = "RolloutScheduled",
}
