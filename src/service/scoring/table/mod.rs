//! Reads a table's rows as texts, and stops where they have two readings.

mod columns;

mod arrangement;
mod repeats;

mod rules;

pub use self::arrangement::{Arrangement, Arranger};
pub use self::columns::Columns;
pub use self::repeats::Repeats;
pub use self::rules::{Missing, Rules, Stop, WordSample};
