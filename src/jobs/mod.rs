//! Commands that work through files: records in, results out in order, and one way to resume.
//!
//! A [`Job`] says what its items are and how their results are written. [`Run`] does the rest for every job.

pub mod batch;
pub mod embed;
pub mod score;

pub mod texts;

mod run;

mod job;
mod window;

mod destination;
mod digests;
mod earlier_rules;
mod error;
mod recent;
pub mod records;
mod results;
mod sink;

pub use self::destination::Destination;
pub use self::digests::Served;
use self::error::Error;
use self::job::{History, Reached};
pub use self::job::{Job, Observer};
use self::recent::Recent;
#[cfg(feature = "fuzzing")]
pub use self::records::fuzz_table;
use self::results::ResultsFile;
pub use self::results::hold_off_drafts;
pub use self::run::Run;
use self::sink::Sink;
use self::window::{Item, Items, Outcome, divided};
