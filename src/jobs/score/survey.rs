//! Reads the input before the model loads, so that its errors show before any scoring.

use std::sync::Arc;

use super::checkpoint::Checkpoint;
use super::options::Options;
use super::sheet::Sheet;
use super::units::{Unit, Units};
use crate::jobs::{Destination, Error, Items};

/// How many bad lines may come before a pipe's first record, which gives a table its columns.
const MAX_LEADING_SKIPS: usize = 1024;

pub struct Survey {
    pub(super) sheet: Sheet,
    pub(super) units: Items<Unit>,
    /// The number of records, unless some come from a pipe.
    pub(super) total: Option<u64>,
    /// Whether an earlier release began the run, and so chose between a file's readings for it.
    pub(super) keeps_old_readings: bool,
}

impl Survey {
    /// Reads each file once to count its texts and collect its columns. Of a pipe, only the first record is looked at.
    pub fn new(options: &Arc<Options>, destination: &Destination) -> Result<Self, Error> {
        let saved = destination.checkpoint.as_deref().and_then(|path| Checkpoint::read(path).ok().flatten());
        let keeps_old_readings = options.resume && saved.is_some_and(|saved| saved.keeps_old_readings);
        let (mut sheet, mut total) = (Sheet::new(Arc::clone(options)), Some(0));
        for file in &options.files {
            if !file.is_rereadable() {
                // A name that is mistyped should not wait for the files before it.
                if !file.is_stdin() {
                    file.path.metadata().map_err(|error| format!("{}: {error}", file.name()))?;
                }
                total = None;
                continue;
            }
            let units = Units::open(file, options, !keeps_old_readings, false)?;
            // A table has columns even if it has no rows.
            units.input.blank().iter().try_for_each(|blank| sheet.add(blank))?;
            for unit in units {
                let count = add_columns(&mut sheet, &unit?)?;
                total = total.map(|total| total + count as u64);
            }
        }
        let first = Units::open(&options.files[0], options, !keeps_old_readings, true)?;
        let blank = first.input.blank();
        blank.iter().try_for_each(|blank| sheet.add(blank))?;
        let mut lacks_columns = blank.is_none() && total.is_none() && options.format.is_table();
        let (mut units, mut read) = (first.chain(later_units(Arc::clone(options), !keeps_old_readings)), Vec::new());
        while lacks_columns && let Some(unit) = units.next().transpose()? {
            lacks_columns = unit.rows.is_err() && read.len() < MAX_LEADING_SKIPS;
            add_columns(&mut sheet, &unit)?;
            read.push(Ok(unit));
        }
        Ok(Self { sheet, units: Box::new(read.into_iter().chain(units)), total, keeps_old_readings })
    }
}

/// The units of all files but the first. Each file is opened when its turn comes.
fn later_units(options: Arc<Options>, checks_readings: bool) -> impl Iterator<Item = Result<Unit, Error>> {
    (1..options.files.len()).flat_map(move |index| -> Items<Unit> {
        match Units::open(&options.files[index], &options, checks_readings, true) {
            Ok(units) => Box::new(units),
            Err(error) => Box::new(std::iter::once(Err(error))),
        }
    })
}

/// Returns the number of records.
fn add_columns(sheet: &mut Sheet, unit: &Unit) -> Result<usize, Error> {
    let is_table = sheet.options.format.is_table();
    unit.rows().iter().filter(|_| is_table).try_for_each(|row| sheet.add(&row.record)).map(|()| unit.count())
}
