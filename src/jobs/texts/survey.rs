//! Reads the input before the model loads, so that its errors show before any work.

use std::sync::Arc;

use super::packs::Packs;
use super::readings::Readings;
use super::selection::{Line, Selection};
use super::sheet::Sheet;
use super::unit::Unit;
use super::units::Units;
use crate::jobs::records::{InputError, Source};
use crate::jobs::{Error, Items};
use crate::service::Arranger;

/// How many bad lines may come before a pipe's first record, which gives a table its columns.
const MAX_LEADING_SKIPS: usize = 1024;

pub struct Survey {
    pub sheet: Sheet,
    pub units: Items<Unit>,
    /// The number of records, unless some come from a pipe.
    pub total: Option<u64>,
    /// The distinct texts, with `--order-by`.
    pub packs: Option<Arc<Packs>>,
}

impl Survey {
    /// Reads each file once to count its texts and collect its columns. Of a pipe, only the first record is looked at,
    /// unless the rows must be arranged.
    pub fn new(mut sheet: Sheet) -> Result<Self, Error> {
        let selection = Arc::clone(&sheet.selection);
        let (total, packs) = match selection.is_ordered() {
            true => arrange(&selection, &mut sheet).map(|(total, packs)| (Some(total), Some(Arc::new(packs))))?,
            false => (count(&selection, &mut sheet)?, None),
        };
        let first = Units::open(&selection.files[0], &selection, packs.as_ref(), true)?;
        let blank = first.readings.input.blank();
        blank.iter().try_for_each(|blank| sheet.add(blank))?;
        let mut lacks_columns = blank.is_none() && total.is_none() && sheet.options.format.is_table();
        let (mut units, mut read) = (first.chain(later_units(selection, packs.clone())), Vec::new());
        while lacks_columns && let Some(unit) = units.next().transpose()? {
            lacks_columns = unit.rows.is_err() && read.len() < MAX_LEADING_SKIPS;
            unit.rows().iter().try_for_each(|row| sheet.add(&row.record))?;
            read.push(Ok(unit));
        }
        Ok(Self { sheet, units: Box::new(read.into_iter().chain(units)), total, packs })
    }

    /// The memory that the run will keep for the distinct texts, if each word's result takes `word_bytes`.
    pub fn kept_bytes(&self, word_bytes: usize) -> usize {
        let bytes = |packs: &Arc<Packs>| packs.arrangement.bytes() + packs.arrangement.words.len() * word_bytes;
        self.packs.as_ref().map_or(0, bytes)
    }
}

fn count(selection: &Arc<Selection>, sheet: &mut Sheet) -> Result<Option<u64>, Error> {
    let mut total = Some(0);
    for file in &selection.files {
        if !file.is_rereadable() {
            // A name that is mistyped should not wait for the files before it.
            if !file.is_stdin() && !platform::names_a_device(&file.path) {
                file.path.metadata().map_err(|error| format!("{}: {error}", file.name()))?;
            }
            total = None;
            continue;
        }
        let units = Units::open(file, selection, None, false)?;
        // A table has columns even if it has no rows.
        units.readings.input.blank().iter().try_for_each(|blank| sheet.add(blank))?;
        for unit in units {
            let unit = unit?;
            unit.rows().iter().try_for_each(|row| sheet.add(&row.record))?;
            total = total.map(|total| total + unit.count() as u64);
        }
    }
    Ok(total)
}

/// All files are one table here, since each may hold one reader's rows.
fn arrange(selection: &Arc<Selection>, sheet: &mut Sheet) -> Result<(u64, Packs), Error> {
    let names = Vec::from_iter(selection.files.iter().map(Source::name));
    let (mut arranger, mut total) = (Arranger::default(), 0);
    for (file, name) in selection.files.iter().zip(&names) {
        file.keep().map_err(|error| format!("{name}: {error}"))?;
        let mut readings = Readings::open(file, selection)?;
        readings.input.blank().iter().try_for_each(|blank| sheet.add(blank))?;
        while let Some(record) = readings.next_record()? {
            let line = Line(name, record.line);
            selection
                .rules
                .group_key(line, record.keys())
                .and_then(|key| arranger.add(line, key, record.place(), selection.text(&record)))
                .map_err(InputError::from)?;
            sheet.add(&record)?;
            total += 1;
        }
    }
    let arrangement = arranger.finish(selection.rules.allow_gaps).map_err(InputError::from)?;
    platform::release_freed_memory();
    Ok((total, Packs::new(arrangement, selection)?))
}

/// The units of all files but the first. Each file is opened when its turn comes.
fn later_units(selection: Arc<Selection>, packs: Option<Arc<Packs>>) -> impl Iterator<Item = Result<Unit, Error>> {
    (1..selection.files.len()).flat_map(move |index| -> Items<Unit> {
        match Units::open(&selection.files[index], &selection, packs.as_ref(), true) {
            Ok(units) => Box::new(units),
            Err(error) => Box::new(std::iter::once(Err(error))),
        }
    })
}
