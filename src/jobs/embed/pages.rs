//! Embeds units, in pages of vectors that fit the request budget.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use super::options::Options;
use crate::api::ApiError;
use crate::host::Host;
use crate::jobs::records::Spool;
use crate::jobs::texts::{Excerpt, PackCache, Unit, Work};
use crate::jobs::{Item, Outcome};
use crate::service::{Embeddings, Joined, Pooling, normalize, word_ranges};

/// A page's vectors take up to this share of the request budget, so that several can run at once.
const BUDGET_SHARE: usize = 4;
/// What the service holds for a vector, beside its numbers.
const PART_BYTES: usize = 320;

/// Which part of a row's text a vector is for.
#[derive(Clone)]
pub struct Label {
    pub text: String,
    /// Its first token.
    pub id: u32,
    pub characters: Range<usize>,
}

pub struct Vector {
    /// The index of its text among its unit's.
    pub text: usize,
    pub label: Label,
    /// Each layer in turn, as little-endian f32.
    pub bytes: Vec<u8>,
}

/// One word's vectors in the temporary file.
type Kept = Vec<(Label, Spool)>;

/// An excerpt as the model reads it: each context joined to the texts after it.
struct Joining {
    wholes: Vec<String>,
    /// Each text's characters in its whole.
    ranges: Vec<Vec<Range<usize>>>,
}

/// What all of a run's pages share.
pub struct Embedder {
    options: Arc<Options>,
    vector_bytes: usize,
    page_vectors: usize,
    /// With `--order-by`, each distinct word's vectors, which are kept in a temporary file.
    cache: Option<(PackCache<Kept>, Spool)>,
}

impl Embedder {
    pub fn new(options: &Arc<Options>, host: &Host, floats: usize, cache: Option<(PackCache<Kept>, Spool)>) -> Self {
        let vector_bytes = floats * size_of::<f32>();
        let page_vectors = host.budget.total() / BUDGET_SHARE / (vector_bytes + PART_BYTES);
        Self { options: Arc::clone(options), vector_bytes, page_vectors, cache }
    }

    fn join(&self, excerpt: &Excerpt) -> Joining {
        let join = |(context, texts): (&str, &[String])| {
            let mut joined = Joined::default();
            joined.push(context, None);
            let ranges =
                texts.iter().map(|text| joined.push(text, self.options.selection.separator.as_deref())).collect();
            (joined.text, ranges)
        };
        let (wholes, ranges) = excerpt.runs().map(join).unzip();
        Joining { wholes, ranges }
    }

    /// Ranges of each whole's vectors. The last has no end, since a text's tokens are not counted yet.
    fn pages(&self, excerpt: &Excerpt) -> impl ExactSizeIterator<Item = Range<usize>> + use<> {
        let most_vectors = |text: &String| match self.options.pooling {
            Pooling::Words => word_ranges(text).count(),
            Pooling::Tokens => text.len(),
            _ => 1,
        };
        let counts = Vec::from_iter(excerpt.runs().map(|(_, texts)| texts.iter().map(most_vectors).sum::<usize>()));
        let longest = counts.iter().copied().max().unwrap_or(0);
        let fits = counts.iter().sum::<usize>() <= self.page_vectors;
        let length = if fits { longest } else { self.page_vectors / counts.len() }.max(1);
        let count = longest.div_ceil(length).max(1);
        (0..count).map(move |page| page * length..if page + 1 == count { usize::MAX } else { (page + 1) * length })
    }

    async fn embed(&self, host: &Host, excerpt: &Excerpt, page: Range<usize>) -> Result<Embedded, ApiError> {
        let Joining { mut wholes, ranges } = self.join(excerpt);
        // The service refuses to pool an empty text whole, but takes an empty range. Beside a text that is pooled whole,
        // a copy of that one stands in for it.
        let stand_in = wholes.iter().find(|whole| !whole.is_empty()).cloned();
        let has_ranges = self.options.selection.has_context() || stand_in.is_none();
        let needs_stand_ins = !has_ranges && self.options.part_columns().is_empty();
        for whole in wholes.iter_mut().filter(|whole| needs_stand_ins && whole.is_empty()) {
            *whole = stand_in.clone().unwrap_or_default();
        }
        let mut embedding = self.options.embedding(wholes);
        (embedding.page, embedding.within) = (page, has_ranges.then(|| ranges.clone()));
        Ok(Embedded { embeddings: host.run(embedding, excerpt.bytes()).await?, ranges })
    }

    fn vectors<'a>(&'a self, Embedded { embeddings, ranges }: &'a Embedded) -> impl Iterator<Item = Vector> + 'a {
        let firsts = ranges.iter().scan(0, |count, own| Some(std::mem::replace(count, *count + own.len())));
        embeddings.texts().zip(ranges).zip(firsts).flat_map(move |((whole, ranges), first)| {
            whole.parts().enumerate().map(move |(index, part)| {
                let layers = (0..embeddings.layers.len()).map(|slot| whole.vector(index, slot));
                let floats = layers.flat_map(|layer| if self.options.normalize { normalize(layer) } else { layer });
                let Range { start, end } = ranges[part.range];
                let is_empty = start == end && self.options.part_columns().is_empty();
                let floats = floats.map(|float| if is_empty { f32::NAN } else { float });
                let [from, to] = [part.characters.start, part.characters.end].map(|at| at.clamp(start, end) - start);
                let label = Label { text: part.text.clone(), id: part.id, characters: from..to };
                Vector { text: first + part.range, label, bytes: floats.flat_map(f32::to_le_bytes).collect() }
            })
        })
    }

    async fn embed_pack(&self, host: &Host, excerpt: Excerpt, spool: &Spool) -> Result<Vec<Kept>, ApiError> {
        let mut all = vec![Vec::new(); excerpt.texts.len()];
        for page in self.pages(&excerpt) {
            let embedded = self.embed(host, &excerpt, page).await?;
            for Vector { text, label, bytes } in self.vectors(&embedded) {
                let unkept = |error| ApiError::new(500, None, format_args!("cannot keep its vectors on disk: {error}"));
                all[text].push((label, spool.append(&bytes).map_err(unkept)?));
            }
        }
        Ok(all)
    }

    pub fn divide(self: &Arc<Self>, unit: Unit) -> impl Iterator<Item = Page> + use<> {
        let pages = self.pages(&unit.excerpt().unwrap_or_default());
        let (unit, embedder) = (Arc::new(unit), Arc::clone(self));
        pages.map(move |range| Page { unit: Arc::clone(&unit), embedder: Arc::clone(&embedder), range })
    }
}

pub struct Embedded {
    embeddings: Embeddings,
    ranges: Vec<Vec<Range<usize>>>,
}

/// Usually the whole of its unit.
pub struct Page {
    pub unit: Arc<Unit>,
    embedder: Arc<Embedder>,
    range: Range<usize>,
}

impl Page {
    pub fn is_first(&self) -> bool {
        self.range.start == 0
    }

    pub fn is_last(&self) -> bool {
        self.range.end == usize::MAX
    }

    pub fn vectors<'a>(&'a self, embedded: Option<&'a Embedded>) -> impl Iterator<Item = io::Result<Vector>> + 'a {
        let kept = self.kept().flat_map(|(text, kept)| kept.into_iter().flatten().map(move |vector| (text, vector)));
        let read = |(text, (label, spool)): (usize, &(Label, Spool))| {
            let mut bytes = vec![0; self.embedder.vector_bytes];
            spool.clone().read_exact(&mut bytes).map(|()| Vector { text, label: label.clone(), bytes })
        };
        embedded.into_iter().flat_map(|embedded| self.embedder.vectors(embedded)).map(Ok).chain(kept.map(read))
    }

    /// The index of each packed row, with its word's vectors or why it has none.
    pub fn kept(&self) -> impl Iterator<Item = (usize, Result<&Kept, &ApiError>)> {
        let words = if let Work::Packed { words, .. } = &self.unit.work { &words[..] } else { &[] };
        self.embedder.cache.iter().flat_map(move |(cache, _)| words.iter().map(|&word| cache.get(word)).enumerate())
    }
}

impl Item for Page {
    /// `None` if the vectors are in the cache, or the unit is skipped or abandoned.
    type Output = Option<Embedded>;

    fn bytes(&self) -> usize {
        self.unit.bytes()
    }

    async fn run(&self, host: &Arc<Host>) -> Outcome<Self> {
        if let (Work::Packed { words, .. }, Some((cache, spool))) = (&self.unit.work, &self.embedder.cache) {
            cache.fill(words, |excerpt| self.embedder.embed_pack(host, excerpt, spool)).await?;
        }
        let Some(excerpt) = self.unit.excerpt().filter(|_| !self.unit.is_abandoned()) else { return Ok(None) };
        self.embedder.embed(host, &excerpt, self.range.clone()).await.map(Some)
    }
}
