//! Reads and writes the commands' data files (plain text, CSV, TSV and JSON Lines) one record at a time.

mod columns;
mod compression;
mod header;
mod input;
mod json_lines;
mod lines;
mod output;
mod record;
mod source;
mod splitter;
mod table;
mod written;

pub use compression::{Compression, Frames, MAX_FRAME_BYTES, unpacked};
pub use header::MAX_HEADER_ROWS;
pub use input::{Format, Input, InputOptions};
pub use lines::{Line, Lines, MAX_RECORD_BYTES, parse_encoding};
pub use output::{Field, Output, OutputFormat};
pub use record::{Cell, Doubt, InputError, MAX_COLUMNS, Record};
pub use source::Source;
pub use written::Written;
