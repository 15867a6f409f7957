//! The columns that `score` adds, and their values.

use text::Vocabulary;

use super::options::{Level, Options};
use crate::jobs::records::Field;
use crate::service::{Identity, Piece, TextScore, Uncertainty, bits};

impl Level {
    fn columns(self) -> &'static [&'static str] {
        match self {
            Self::Tokens => &["position", "token", "token_id", "start", "end", "logprob", "surprisal"],
            Self::Words => &["position", "word", "start", "end", "logprob", "surprisal"],
            Self::Totals => &["scored_tokens", "logprob", "surprisal", "perplexity"],
        }
    }
}

const BITS_PER_BYTE: &str = "bits_per_byte";
const COMPARISON: [&str; 2] = ["difference", "correct"];
const UNCERTAINTY: [&str; 2] = ["entropy", "rank"];
const PROVENANCE: [&str; 5] = ["model", "precision", "add_bos", "bow_correction", "fingerprint"];

pub struct Measures {
    level: Level,
    pub names: Vec<String>,
    has_bits_per_byte: bool,
    has_uncertainty: bool,
    is_grouped: bool,
    /// The values that end every row.
    provenance: Vec<Field<'static>>,
}

/// Whether a header ends with the columns that some choice of flags adds.
pub fn ends_with_measures(names: &[&str]) -> bool {
    let names = names.strip_suffix(&PROVENANCE).unwrap_or(names);
    if let Some(names) = names.strip_suffix(&COMPARISON) {
        return names.iter().filter(|name| name.ends_with("_scored_tokens")).count() > 1;
    }
    let names = names.strip_suffix(&UNCERTAINTY).unwrap_or(names);
    let names = names.strip_suffix(&[BITS_PER_BYTE]).unwrap_or(names);
    [Level::Tokens, Level::Words, Level::Totals].iter().any(|level| names.ends_with(level.columns()))
}

/// How many bits less surprising the first text is than the likeliest of the others.
pub fn difference(scores: &[TextScore]) -> f64 {
    let best_other = scores[1..].iter().map(|score| score.logprob).fold(f64::NEG_INFINITY, f64::max);
    bits(best_other) - bits(scores[0].logprob)
}

impl Measures {
    pub fn new(options: &Options) -> Self {
        let (level, mut each) = (options.level, options.level.columns().to_vec());
        let has_bits_per_byte = options.scoring.uncertainty && level == Level::Totals;
        // With no context, every text's first token is drawn from the same distribution.
        let has_uncertainty = options.scoring.uncertainty && (level != Level::Totals || options.has_context());
        each.extend(has_bits_per_byte.then_some(BITS_PER_BYTE));
        each.extend(UNCERTAINTY.into_iter().filter(|_| has_uncertainty));
        let mut names = Vec::from_iter(each.iter().map(|&name| name.to_owned()));
        if options.is_paired() {
            let of_column =
                |column: &String| Vec::from_iter(each.iter().map(|name| format!("{}_{name}", column.trim())));
            names = options.input.columns.texts.iter().flat_map(of_column).collect();
            names.extend(COMPARISON.map(str::to_owned));
        }
        names.extend(PROVENANCE.into_iter().filter(|_| options.provenance).map(str::to_owned));
        let is_grouped = options.is_grouped();
        Self { level, names, has_bits_per_byte, has_uncertainty, is_grouped, provenance: Vec::new() }
    }

    pub fn name_model(&mut self, identity: &Identity, options: &Options) {
        let [model, precision, fingerprint] =
            [identity.source.clone(), identity.precision.to_string(), identity.system_fingerprint.clone()]
                .map(|text| Field::Text(text.into()));
        let [add_bos, corrected] =
            [options.scoring.start_token, options.scoring.correct_word_boundaries].map(Field::Flag);
        self.provenance
            .extend([model, precision, add_bos, corrected, fingerprint].into_iter().filter(|_| options.provenance));
    }

    /// Each row of one record's values, with their names. The record has several scores if it is a minimal pair.
    pub fn rows<'a>(
        &'a self,
        scores: &'a [TextScore],
        vocabulary: &'a Vocabulary,
    ) -> impl Iterator<Item = impl Iterator<Item = (&'a str, Field<'a>)>> {
        let (score, detail) = (&scores[0], scores[0].detail.as_ref());
        let totals = detail.is_none().then(|| {
            let difference = (scores.len() > 1).then(|| difference(scores));
            let comparison = difference.map(|bits| [Field::Number(Some(bits)), Field::Count((bits > 0.0).into())]);
            Vec::from_iter(scores.iter().flat_map(|score| self.totals(score)).chain(comparison.into_iter().flatten()))
        });
        let characters = Vec::from_iter(detail.iter().flat_map(|(text, ..)| text.chars()));
        let pieces = detail.map(|(_, tokens, words)| if self.level == Level::Words { words } else { tokens });
        let pieces = pieces.into_iter().flatten().enumerate().map(move |(index, piece)| {
            let Piece { characters: span, logprob, .. } = piece;
            let mut fields = vec![Field::Count(index + 1)];
            if self.level == Level::Words {
                fields.push(Field::Text(piece.text(&characters).into()));
            } else {
                fields
                    .extend([Field::Text(vocabulary.label(score.ids[index])), Field::Count(score.ids[index] as usize)]);
            }
            fields.extend([span.start, span.end].map(Field::Count));
            fields.extend([*logprob, logprob.map(bits)].map(Field::Number));
            fields.extend(self.uncertainty(piece.first_of(&score.uncertainties)));
            fields
        });
        let names = self.names.iter().map(String::as_str);
        let named = move |fields: Vec<Field<'a>>| names.clone().zip(fields.into_iter().chain(self.provenance.clone()));
        totals.into_iter().chain(pieces).map(named)
    }

    fn totals<'a>(&self, score: &TextScore) -> impl Iterator<Item = Field<'a>> {
        let figures = [Some(score.logprob), Some(bits(score.logprob)), score.perplexity()];
        let figures = figures.into_iter().chain(self.has_bits_per_byte.then(|| score.bits_per_byte()));
        // A region that is not scored whole has no figure, as a word has none. A 0 would pass for one in a regression.
        let is_partial = self.is_grouped && score.scored_tokens < score.ids.len().max(1);
        let figures = figures.map(move |figure| figure.filter(|_| !is_partial));
        let first = score.uncertainties.first().copied().flatten();
        [Field::Count(score.scored_tokens)].into_iter().chain(figures.map(Field::Number)).chain(self.uncertainty(first))
    }

    fn uncertainty<'a>(&self, known: Option<Uncertainty>) -> impl Iterator<Item = Field<'a>> {
        let rank = known.map_or(Field::Number(None), |known| Field::Count(known.rank));
        [Field::Number(known.map(|known| known.entropy)), rank].into_iter().filter(|_| self.has_uncertainty)
    }
}
