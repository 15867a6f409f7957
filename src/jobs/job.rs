//! What each kind of job provides.

use std::io;

use super::error::Error;
use super::results::ResultsFile;
use super::sink::Sink;
use super::window::{Item, Outcome};

pub trait Job {
    type Item: Item;

    /// What [`Self::records`] counts, in the plural.
    const RECORDS: &str;

    /// How many of the input's records have been dealt with, by this run or an earlier one.
    fn records(&self) -> u64;

    /// What an earlier run left in a file that is not empty. `None` lets this run replace the file, and an error
    /// leaves the file as it is.
    fn history<'a>(&'a mut self, results: &'a ResultsFile) -> Result<Option<impl History<Self::Item>>, Error>;

    /// Writes and commits what comes before the first result.
    fn write_header(&self, _out: &mut Sink) -> io::Result<()> {
        Ok(())
    }

    /// Writes and counts an item's results. Items come in the input's order.
    fn write(
        &mut self,
        item: &Self::Item,
        outcome: Outcome<Self::Item>,
        out: &mut Sink,
        observer: &dyn Observer,
    ) -> Result<(), Error>;

    /// Stores whatever a later run's history needs, apart from the results, which have just been committed.
    fn save(&mut self, _results: &ResultsFile, _is_finished: bool, _observer: &dyn Observer) -> Result<(), Error> {
        Ok(())
    }
}

/// An earlier run's account of its items, which are checked in order against this run's input.
pub trait History<I> {
    /// Moves on to the next item that the earlier run reached, if there is one.
    fn advance(&mut self) -> Result<Option<Reached>, Error>;

    /// Fails unless `item` is that item, and would get the same results now. `None` is the end of the input.
    async fn check(&mut self, item: Option<&I>) -> Result<(), Error>;

    /// Hands the earlier run's counts to the job, and returns the length of the results that are kept.
    fn close(self) -> Result<u64, Error>;
}

/// For a job that cannot be resumed.
pub enum NoHistory {}

impl<I> History<I> for NoHistory {
    fn advance(&mut self) -> Result<Option<Reached>, Error> {
        match *self {}
    }

    async fn check(&mut self, _: Option<&I>) -> Result<(), Error> {
        match *self {}
    }

    fn close(self) -> Result<u64, Error> {
        match self {}
    }
}

/// How far an earlier run got with an item.
#[derive(Clone, Copy, PartialEq)]
pub enum Reached {
    Finished,
    /// The run stopped while it was writing this item's results.
    Begun,
}

/// Shows a run to its user.
pub trait Observer {
    /// New work begins, after this many records of earlier runs.
    fn begin(&self, records: u64);
    fn reach(&self, records: u64);
    fn warn(&self, message: &str);
}
