//! `embed` writes the hidden states of each text in some files to a `.npy` file, with a table of its rows.

mod job;

mod npy;
mod pages;

mod options;

pub use self::job::Embed;
pub use self::options::Options;
