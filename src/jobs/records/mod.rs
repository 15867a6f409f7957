//! Reads and writes data files (plain text, CSV, TSV and JSON Lines) one record at a time. It reads workbooks too.

mod input;
mod output;
mod written;

mod header;
mod json_lines;
mod table;
mod workbook;

mod lines;
mod splitter;

mod columns;
mod compression;
mod record;
mod source;
mod spool;

pub use columns::WantedColumns;
pub use compression::{Compression, unpacked};
#[cfg(feature = "fuzzing")]
pub use input::fuzz_table;
pub use input::{Format, Input, InputOptions, Split};
pub use lines::{Line, Lines, MAX_RECORD_BYTES};
pub use output::{Field, OutputFormat};
pub use record::{Cell, Doubt, InputError, MAX_COLUMNS, Record};
pub use source::Source;
pub use spool::Spool;
pub use written::Written;
