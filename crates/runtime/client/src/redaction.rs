//! Takes secrets out of text that others wrote, before it reaches a condition, a log or a terminal.

mod logs;
mod refusals;

pub use logs::log_tail;
pub use refusals::without_values;
