//! The columns that `score` adds, and their values.

use text::Vocabulary;

use super::options::{Level, Options};
use crate::jobs::records::Field;
use crate::service::{Forecast, Identity, TextScore, bits};

impl Level {
    fn columns(self) -> &'static [&'static str] {
        match self {
            Self::Tokens => &["position", "token", "token_id", "start", "end", "logprob", "surprisal"],
            Self::Words => &["position", "word", "start", "end", "logprob", "surprisal"],
            Self::Totals => &["scored_tokens", "logprob", "surprisal", "perplexity"],
        }
    }
}

const LAYER: &str = "layer";
const BITS_PER_BYTE: &str = "bits_per_byte";
const COMPARISON: [&str; 2] = ["difference", "correct"];
const UNCERTAINTY: [&str; 2] = ["entropy", "rank"];
const VARIANCE: &str = "variance";
const ALTERNATIVE: &str = "alternative_";
const CONTEXT_WORDS: &str = "context_words";
const PROVENANCE: [&str; 5] = ["model", "precision", "add_bos", "bow_correction", "fingerprint"];

pub struct Measures {
    level: Level,
    pub names: Vec<String>,
    is_paired: bool,
    has_bits_per_byte: bool,
    pub has_uncertainty: bool,
    has_variance: bool,
    alternatives: usize,
    /// The values that end every row.
    provenance: Vec<Field<'static>>,
}

/// Whether a header ends with the columns that some choice of flags adds.
pub fn ends_with_measures(names: &[&str]) -> bool {
    let names =
        names.strip_suffix(&PROVENANCE).map_or(names, |names| names.strip_suffix(&[CONTEXT_WORDS]).unwrap_or(names));
    if let Some(names) = names.strip_suffix(&COMPARISON) {
        return names.iter().filter(|name| name.ends_with("_scored_tokens")).count() > 1;
    }
    let names = &names[..names.len() - names.iter().rev().take_while(|name| name.starts_with(ALTERNATIVE)).count()];
    let optional = [&[VARIANCE][..], &UNCERTAINTY, &[BITS_PER_BYTE]];
    let names = optional.into_iter().fold(names, |names, last| names.strip_suffix(last).unwrap_or(names));
    [Level::Tokens, Level::Words, Level::Totals].iter().any(|level| names.ends_with(level.columns()))
}

/// How many bits less surprising the first text is than the likeliest of the others.
pub fn difference(scores: &[TextScore]) -> f64 {
    let best_other = scores[1..].iter().map(|score| score.logprob).fold(f64::NEG_INFINITY, f64::max);
    bits(best_other) - bits(scores[0].logprob)
}

impl Measures {
    pub fn new(options: &Options) -> Self {
        let Options { level, ref scoring, ref selection, .. } = *options;
        let has_bits_per_byte = scoring.uncertainty && level == Level::Totals;
        // With no context, every text's first token is drawn from the same distribution.
        let has_forecast = level != Level::Totals || selection.has_context();
        let (has_uncertainty, has_variance) = (has_forecast && scoring.uncertainty, has_forecast && options.variance);
        let alternatives = if has_forecast { scoring.alternatives } else { 0 };
        let mut each = level.columns().to_vec();
        each.extend(has_bits_per_byte.then_some(BITS_PER_BYTE));
        each.extend(UNCERTAINTY.into_iter().filter(|_| has_uncertainty).chain(has_variance.then_some(VARIANCE)));
        let mut names = Vec::from_iter(each.into_iter().map(str::to_owned));
        names.extend(
            (1..=alternatives).flat_map(|place| ["", "_logprob"].map(|end| format!("{ALTERNATIVE}{place}{end}"))),
        );
        let is_paired = selection.is_paired();
        if is_paired {
            let of_text = |label: &String| Vec::from_iter(names.iter().map(|name| format!("{label}_{name}")));
            names = selection
                .input
                .columns
                .labels()
                .iter()
                .flat_map(of_text)
                .chain(COMPARISON.map(str::to_owned))
                .collect();
        }
        names.splice(..0, scoring.layers.is_some().then(|| LAYER.to_owned()));
        let provenance = scoring.context_words.map(|_| CONTEXT_WORDS).into_iter().chain(PROVENANCE);
        names.extend(provenance.filter(|_| options.provenance).map(str::to_owned));
        Self {
            level,
            names,
            is_paired,
            has_bits_per_byte,
            has_uncertainty,
            has_variance,
            alternatives,
            provenance: Vec::new(),
        }
    }

    pub fn name_model(&mut self, identity: &Identity, options: &Options) {
        let [model, precision, fingerprint] =
            [identity.source.clone(), identity.precision.to_string(), identity.system_fingerprint.clone()]
                .map(|text| Field::Text(text.into()));
        let [add_bos, corrected] =
            [options.scoring.start_token, options.scoring.correct_word_boundaries].map(Field::Flag);
        let fields = options.scoring.context_words.map(Field::Count).into_iter();
        self.provenance
            .extend(fields.chain([model, precision, add_bos, corrected, fingerprint]).filter(|_| options.provenance));
    }

    /// Each row of one record's values. Its scores are those of a minimal pair's texts, or else of one text's layers.
    pub fn rows<'a>(
        &'a self,
        scores: &'a [TextScore],
        vocabulary: &'a Vocabulary,
    ) -> impl Iterator<Item = Vec<Field<'a>>> {
        let detail = scores[0].detail.as_ref();
        let characters = Vec::from_iter(detail.iter().flat_map(|(text, ..)| text.chars()));
        let count =
            detail.map_or(1, |(_, tokens, words)| if self.level == Level::Words { words } else { tokens }.len());
        let layers = if self.is_paired { &scores[..1] } else { scores };
        (0..count).flat_map(move |index| layers.iter().map(move |score| (index, score))).map(move |(index, score)| {
            let mut fields = Vec::with_capacity(self.names.len());
            fields.extend(score.layer.map(Field::Count));
            if self.is_paired {
                scores.iter().for_each(|score| self.add_totals(&mut fields, score, vocabulary));
                let bits = difference(scores);
                fields.extend([Field::Number(Some(bits)), Field::Count((bits > 0.0).into())]);
            } else if let Some((_, tokens, words)) = &score.detail {
                let (piece, skipped) =
                    (if self.level == Level::Words { &words[index] } else { &tokens[index] }, score.skipped);
                if self.level == Level::Words {
                    fields
                        .extend([Field::Count(skipped.words + index + 1), Field::Text(piece.text(&characters).into())]);
                } else {
                    let (position, id) = (skipped.tokens + index + 1, score.ids[index]);
                    fields.extend([
                        Field::Count(position),
                        Field::Text(vocabulary.label(id)),
                        Field::Count(id as usize),
                    ]);
                }
                fields.extend(
                    [piece.characters.start, piece.characters.end].map(|at| Field::Count(skipped.characters + at)),
                );
                fields.extend([piece.logprob, piece.logprob.map(bits)].map(Field::Number));
                self.add_forecast(&mut fields, &piece.forecast, vocabulary);
            } else {
                self.add_totals(&mut fields, score, vocabulary);
            }
            fields.extend_from_slice(&self.provenance);
            fields
        })
    }

    fn add_totals<'a>(&self, fields: &mut Vec<Field<'a>>, score: &TextScore, vocabulary: &'a Vocabulary) {
        fields.push(Field::Count(score.scored_tokens));
        fields.extend([score.total(), score.total().map(bits), score.perplexity()].map(Field::Number));
        fields.extend(self.has_bits_per_byte.then(|| Field::Number(score.bits_per_byte())));
        self.add_forecast(fields, &score.forecast, vocabulary);
    }

    fn add_forecast<'a>(&self, fields: &mut Vec<Field<'a>>, forecast: &Forecast, vocabulary: &'a Vocabulary) {
        const EMPTY: Field = Field::Number(None);
        let known = forecast.uncertainty;
        if self.has_uncertainty {
            fields.push(Field::Number(known.map(|known| known.entropy)));
            fields.push(known.map_or(EMPTY, |known| Field::Count(known.rank)));
        }
        fields.extend(self.has_variance.then(|| Field::Number(known.map(|known| known.variance))));
        fields.extend((0..self.alternatives).flat_map(|place| match forecast.alternatives.get(place) {
            Some(&(id, logprob)) => [Field::Text(vocabulary.label(id)), Field::Number(Some(logprob.into()))],
            None => [EMPTY; 2],
        }));
    }
}
