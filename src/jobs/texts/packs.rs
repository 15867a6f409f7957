//! With `--order-by`, the distinct texts go to the model in packs, and each pack's results are kept for all its rows.

use std::ops::Range;
use std::sync::Arc;

use tokio::sync::OnceCell;

use super::excerpt::{Excerpt, GroupText};
use super::selection::Selection;
use crate::api::ApiError;
use crate::jobs::digests::short_digest;
use crate::service::{Arrangement, Joined};

/// Short texts are packed up to this many words, which is enough to fill a pass.
const PACK_WORDS: usize = 256;
const PACK_BYTES: usize = 16 * 1024;

pub struct Packs {
    pub arrangement: Arrangement,
    /// The index of each pack's first word. A pack is some whole texts, or a piece of one.
    starts: Vec<usize>,
    /// Of each distinct text.
    digests: Vec<u128>,
    separator: Option<String>,
}

impl Packs {
    pub fn new(arrangement: Arrangement, selection: &Selection) -> Result<Self, String> {
        let (mut starts, mut digests, mut bytes) = (vec![0], Vec::new(), 0);
        let mut is_open = true;
        for text in &arrangement.texts {
            let (words, mut group) = (&arrangement.words[text.clone()], GroupText::default());
            let own_bytes = words.iter().map(|word| word.len()).sum::<usize>();
            let fits = is_open && text.end - starts[starts.len() - 1] <= PACK_WORDS && bytes + own_bytes <= PACK_BYTES;
            starts.extend((!fits).then_some(text.start));
            (bytes, is_open) = (own_bytes + if fits { bytes } else { 0 }, true);
            for (index, word) in text.clone().zip(words) {
                if group.is_full_before(word, selection) {
                    (_, is_open) = (group.cut(), false);
                    starts.push(index);
                }
                let start = || format!("\"{:.40}\"", words[0].escape_debug().to_string());
                group.push(word, word.len(), selection).map_err(|problem| format!("at {}: {problem}", start()))?;
            }
            digests.push(short_digest(words.iter().map(|word| word.as_bytes())));
        }
        Ok(Self { arrangement, starts, digests, separator: selection.separator.clone() })
    }

    pub fn len(&self) -> usize {
        self.starts.len()
    }

    pub fn pack_of(&self, word: usize) -> usize {
        self.starts.partition_point(|&start| start <= word) - 1
    }

    fn text_of(&self, word: usize) -> usize {
        self.arrangement.texts.partition_point(|text| text.end <= word)
    }

    /// The digest of the whole text that a word is in.
    pub fn digest(&self, word: usize) -> u128 {
        self.digests[self.text_of(word)]
    }

    fn words(&self, pack: usize) -> Range<usize> {
        self.starts[pack]..self.starts.get(pack + 1).copied().unwrap_or(self.arrangement.words.len())
    }

    /// Each text's share of some words, after the range of all its words.
    fn pieces(&self, words: Range<usize>) -> impl Iterator<Item = (&Range<usize>, Range<usize>)> {
        let texts = &self.arrangement.texts[self.text_of(words.start)..=self.text_of(words.end - 1)];
        texts.iter().map(move |text| (text, text.start.max(words.start)..text.end.min(words.end)))
    }

    fn excerpt(&self, words: Range<usize>) -> Excerpt {
        let (all, mut excerpt) = (&self.arrangement.words, Excerpt::default());
        let separator = self.separator.as_deref();
        for (text, piece) in self.pieces(words) {
            let mut joined = Joined::default();
            all[text.start..piece.start].iter().for_each(|word| _ = joined.push(word, separator));
            excerpt.contexts.push(joined.text.clone());
            all[piece.clone()].iter().for_each(|word| _ = joined.push(word, separator));
            excerpt.runs_on = piece.end < text.end && joined.ending.runs_into(&all[piece.end], separator);
            excerpt.groups.push(piece.len());
            excerpt.texts.extend(all[piece].iter().map(|word| word.to_string()));
        }
        excerpt
    }
}

/// What the model made of a word, or why it refused the word's text.
type WordResult<T> = Result<T, Arc<ApiError>>;

pub struct PackCache<T> {
    packs: Arc<Packs>,
    results: Vec<OnceCell<Vec<WordResult<T>>>>,
}

impl<T> PackCache<T> {
    pub fn new(packs: &Arc<Packs>) -> Self {
        Self { packs: Arc::clone(packs), results: (0..packs.len()).map(|_| OnceCell::new()).collect() }
    }

    /// Makes sure that these words have results. `run` gives one for each text of an excerpt.
    pub async fn fill<F: Future<Output = Result<Vec<T>, ApiError>>>(
        &self,
        words: &[usize],
        run: impl Fn(Excerpt) -> F,
    ) -> Result<(), ApiError> {
        for pack in words.iter().map(|&word| self.packs.pack_of(word)) {
            self.results[pack].get_or_try_init(|| self.run_pack(pack, &run)).await?;
        }
        Ok(())
    }

    /// If the model refuses a pack, each of its texts is tried alone, so that none fails for another's fault.
    async fn run_pack<F: Future<Output = Result<Vec<T>, ApiError>>>(
        &self,
        pack: usize,
        run: &impl Fn(Excerpt) -> F,
    ) -> Result<Vec<WordResult<T>>, ApiError> {
        let is_refusal = |error: &ApiError| error.status < 500 && !error.is_overload();
        match run(self.packs.excerpt(self.packs.words(pack))).await {
            Err(error) if is_refusal(&error) => {}
            outcome => return Ok(outcome?.into_iter().map(Ok).collect()),
        }
        let mut results = Vec::new();
        for (_, piece) in Vec::from_iter(self.packs.pieces(self.packs.words(pack))) {
            match run(self.packs.excerpt(piece.clone())).await.map_err(Arc::new) {
                Ok(own) => results.extend(own.into_iter().map(Ok)),
                Err(error) if is_refusal(&error) => results.extend(piece.map(|_| Err(Arc::clone(&error)))),
                Err(error) => return Err(Arc::unwrap_or_clone(error)),
            }
        }
        Ok(results)
    }

    pub fn get(&self, word: usize) -> Result<&T, &ApiError> {
        let pack = self.packs.pack_of(word);
        let results = self.results[pack].get().expect("a unit's words are filled in before it is written");
        results[word - self.packs.starts[pack]].as_ref().map_err(|error| &**error)
    }
}
