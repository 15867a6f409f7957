//! Files of many texts, read and written a record at a time.

mod header;
mod input;
mod json_lines;
mod lines;
mod output;
mod record;
mod splitter;
mod table;

pub use input::{Format, Input, Layout};
pub use lines::{Encoding, Line, Lines, is_rereadable, parse_encoding};
pub use output::{Field, Output, OutputFormat};
pub use record::{Cell, Fault, MAX_COLUMNS, Record};
