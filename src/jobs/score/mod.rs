//! `score` computes the surprisal of each text in some files.

mod job;
mod survey;

mod history;
mod precision;
mod version1;

mod checkpoint;
mod recognition;
mod tally;

mod sheet;
mod units;

mod measures;
mod readings;

mod options;

pub use self::job::Score;
pub use self::options::{Choices, Filter, Level, Options};
pub use self::precision::began_at_f16;
pub use self::survey::Survey;
pub use self::tally::Tally;
