//! `score` computes the surprisal of each text in some files.

mod job;

mod history;
mod precision;
mod version1;

mod checkpoint;
mod recognition;
mod tally;

mod pages;

mod measures;

mod options;

pub use self::job::Score;
pub use self::options::{Filter, Level, Options};
pub use self::precision::began_at_f16;
pub use self::tally::Tally;
