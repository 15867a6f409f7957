//! `embed` as a job: its results are the table, and it writes each row's vector beside that.

use std::io;
use std::path::Path;
use std::sync::Arc;

use super::npy::Npy;
use super::options::Options;
use super::pages::{Embedder, Label, Page, Vector};
use crate::api::ApiError;
use crate::host::Host;
use crate::jobs::job::NoHistory;
use crate::jobs::records::{Field, Spool};
use crate::jobs::texts::{Notices, PackCache, Sheet, SheetOptions, Survey};
use crate::jobs::{Error, History, Job, Observer, Outcome, ResultsFile, Run, Sink, divided};
use crate::service::{self, Pooling};

pub struct Embed {
    host: Arc<Host>,
    options: Arc<Options>,
    sheet: Sheet,
    /// The names of a row's texts, if it has several.
    labels: Vec<String>,
    npy: Npy,
    /// It holds the lock on the `.npy` file.
    _vectors: ResultsFile,
    notices: Notices,
    /// How many vectors each of the current unit's texts has had.
    positions: Vec<usize>,
    /// The input's records that have vectors, that the model refused, and that could not be read.
    pub embedded: u64,
    pub failed: u64,
    pub skipped: u64,
}

impl Embed {
    /// About what is kept in memory of each distinct word with `--order-by`.
    pub const WORD_BYTES: usize = 384;

    pub fn survey(options: &Options) -> Result<Survey, Error> {
        let Options { format, bom, ref selection, .. } = *options;
        let names = selection.is_paired().then_some("column").into_iter().chain(options.part_columns().iter().copied());
        let (measures, divides_texts) =
            (names.chain(["vector"]).map(str::to_owned).collect(), !options.part_columns().is_empty());
        Survey::new(Sheet::new(Arc::clone(selection), SheetOptions { format, bom, measures, divides_texts }))
    }

    /// Embeds an empty text, which validates the options before any file is overwritten.
    pub async fn try_options(host: &Host, options: &Options) -> service::Result<()> {
        let mut embedding = options.embedding(vec![String::new()]);
        embedding.within = Some(vec![Vec::new()]);
        host.run(embedding, 0).await.map(drop)
    }

    pub fn start(options: &Arc<Options>, survey: Survey, host: &Arc<Host>, path: &Path) -> Result<Run<Self>, Error> {
        let (Survey { sheet, units, total, packs }, model) = (survey, host.default_model());
        let (layers, name) = (model.layers(&options.layers)?.len(), path.display().to_string());
        let shape = options.layers.is_list.then_some(layers).into_iter().chain([model.width()]).collect();
        let about = |error: io::Error| format!("{name}: {error}");
        // The system's folder for temporary files may be in memory, so the distinct vectors wait beside the output.
        let spool = || tempfile::tempfile_in(std::path::absolute(path)?.with_file_name("")).map(Spool::new);
        let cache =
            packs.map(|packs| spool().map(|spool| (PackCache::new(&packs), spool))).transpose().map_err(about)?;
        let embedder = Arc::new(Embedder::new(options, host, layers * model.width(), cache));
        let mut vectors = ResultsFile::lock(path).map_err(about)?;
        let file = vectors.cut(0, false).map_err(about)?;
        let job = Self {
            host: Arc::clone(host),
            options: Arc::clone(options),
            labels: if options.selection.is_paired() { options.selection.input.columns.labels() } else { Vec::new() },
            sheet,
            npy: Npy::new(file, name, shape)?,
            _vectors: vectors,
            notices: Notices::default(),
            positions: Vec::new(),
            embedded: 0,
            failed: 0,
            skipped: 0,
        };
        Ok(Run { job, items: divided(units, move |unit| embedder.divide(unit)), total })
    }

    pub fn vectors(&self) -> usize {
        self.npy.vectors
    }

    fn write_vector(
        &mut self,
        page: &Page,
        Vector { text, label, bytes }: Vector,
        out: &mut Sink,
    ) -> Result<(), Error> {
        let (Label { text: spelling, id, characters }, model) = (label, self.host.default_model());
        self.positions[text] += 1;
        let mut fields = Vec::from_iter(self.labels.get(text).map(|label| Field::Text(label.into())));
        let [position, start, end] = [self.positions[text], characters.start, characters.end].map(Field::Count);
        match self.options.pooling {
            Pooling::Words => fields.extend([position, Field::Text(spelling.into()), start, end]),
            Pooling::Tokens => {
                let token = Field::Text(model.tokenizer.vocabulary.label(id));
                fields.extend([position, token, Field::Count(id as usize), start, end]);
            }
            _ => {}
        }
        fields.push(Field::Count(self.npy.vectors));
        let row = &page.unit.rows()[if self.labels.is_empty() { text } else { 0 }];
        self.sheet.write(out, &page.unit.file, row, std::iter::once(fields))?;
        Ok(self.npy.push(&bytes)?)
    }
}

/// Why the model refused a text, with the flags that would help.
fn reason(error: &ApiError) -> String {
    let remedy = "; keep a part of it with --truncate-prompt-tokens -1, or read it in windows with --pooling words";
    format!("{error}{}", if error.code() == "context_length_exceeded" { remedy } else { "" })
}

impl Job for Embed {
    type Item = Page;

    const RECORDS: &str = "texts";

    fn records(&self) -> u64 {
        self.embedded + self.failed + self.skipped
    }

    fn history<'a>(&'a mut self, results: &'a ResultsFile) -> Result<Option<impl History<Page>>, Error> {
        Err::<Option<NoHistory>, _>(results.error("it exists; add --overwrite to replace it"))
    }

    fn write_header(&self, out: &mut Sink) -> io::Result<()> {
        self.sheet.write_header(out).and_then(|()| out.commit())
    }

    fn write(
        &mut self,
        page: &Page,
        outcome: Outcome<Page>,
        out: &mut Sink,
        observer: &dyn Observer,
    ) -> Result<(), Error> {
        let (unit, mut refused) = (&*page.unit, Vec::new());
        if page.is_first() {
            self.notices.give(unit, &mut self.skipped, observer);
            self.positions = vec![0; unit.rows().len().max(self.labels.len())];
        }
        match &outcome {
            _ if unit.is_abandoned() => return Ok(()),
            Err(error) => {
                unit.abandon();
                refused.extend(unit.rows().iter().map(|row| (row, error)));
            }
            Ok(embedded) => {
                page.vectors(embedded.as_ref()).try_for_each(|vector| self.write_vector(page, vector?, out))?;
                refused.extend(page.kept().filter_map(|(row, kept)| Some((&unit.rows()[row], kept.err()?))));
            }
        }
        refused.iter().for_each(|(row, error)| unit.leave_out(row, &reason(error), observer));
        self.failed += refused.len() as u64;
        self.embedded += if page.is_last() { unit.rows().len() - refused.len() } else { 0 } as u64;
        Ok(())
    }

    fn save(&mut self, _: &ResultsFile, _: bool, _: &dyn Observer) -> Result<(), Error> {
        Ok(self.npy.commit()?)
    }
}
