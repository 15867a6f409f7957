//! Prints sizes of memory.

use std::fmt;

pub const MIB: usize = 1 << 20;

pub struct Mebibytes(pub usize);

impl fmt::Display for Mebibytes {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(&format!("{:.1} MiB", self.0 as f64 / MIB as f64))
    }
}

pub(super) fn write_rows(formatter: &mut fmt::Formatter, rows: &[(&str, usize, &str)]) -> fmt::Result {
    let row = |&(name, bytes, note): &(&str, usize, &str)| format!("\n  {name:<9}{:>12}  {note}", Mebibytes(bytes));
    rows.iter().try_for_each(|parts| formatter.write_str(row(parts).trim_end()))
}
