//! Checks one layer of settings, and lays it over another.

use super::overrides::{MAX_BEAMS, Overrides};
use super::problem::{Problem, check_ids, check_range, refuse};
use super::values::MAX_PHRASES;

const MAX_STOPS: usize = 256;
const MAX_STOP_TOKENS: usize = 1024;
const MAX_TEXT_BYTES: usize = 1024;

type Result<T = ()> = std::result::Result<T, Problem>;

impl Overrides {
    /// The same settings with no borrowed ones that have a counterpart, if each suits a model with this many tokens.
    pub fn checked(mut self, tokens: usize) -> Result<Self> {
        self.check_lists(tokens)?;
        self.check_filters()?;
        self.max_tokens = self.max_tokens.or(self.n_predict.take().map(|count| count.max(-1)));
        if let Some(more) = self.stop_strings.take() {
            let stops = self.stop.get_or_insert_default();
            if stops.is_empty() {
                self.include_stop_str_in_output.get_or_insert(true);
            }
            stops.extend(more);
        }
        match self.repeat_last_n.take().filter(|_| self.repetition_penalty_range.is_none()) {
            Some(0) => self.repetition_penalty = Some(1.0),
            range => self.repetition_penalty_range = self.repetition_penalty_range.or(range),
        }
        self.add_special_tokens = self.add_special_tokens.or(self.add_bos_token.take().filter(|&adds| !adds));
        self.choose_beams().map(|()| self)
    }

    /// Takes a `best_of` that asks for more candidates than choices. In a beam search it is the width, so it stays.
    pub(super) fn take_best_of(&mut self) -> Result<Option<usize>> {
        let (searches, choices) = (self.use_beam_search == Some(true) || self.beams() > 1, self.choices());
        match self.best_of.take_if(|_| !searches) {
            // Some clients always send 1, which is the default.
            Some(count @ 2..) if count < choices => {
                refuse("best_of", format!("must be at least `n`, which is {choices}"))
            }
            count => Ok(count.filter(|&count| count > choices)),
        }
    }

    fn choose_beams(&mut self) -> Result {
        let best_of = self.best_of.take();
        if self.use_beam_search.take() == Some(true) {
            let (field, width) = best_of.map_or(("n", self.choices()), |width| ("best_of", width));
            check_range(field, *self.num_beams.get_or_insert(width), 1, MAX_BEAMS)?;
            if self.beams() == 1 {
                // A search with one beam is greedy.
                self.do_sample.get_or_insert(false);
            }
        }
        match best_of {
            Some(count) if ![1, self.choices(), self.beams()].contains(&count) => refuse(
                "best_of",
                "as a default, or beside `num_beams`, it must be the number of beams, with `use_beam_search`",
            ),
            _ => Ok(()),
        }
    }

    fn check_lists(&self, tokens: usize) -> Result {
        for (field, texts, most) in [
            ("stop", &self.stop, MAX_STOPS),
            ("stop_strings", &self.stop_strings, MAX_STOPS),
            ("bad_words", &self.bad_words, MAX_PHRASES),
        ] {
            if texts
                .as_ref()
                .is_some_and(|texts| texts.len() > most || texts.iter().any(|text| text.len() > MAX_TEXT_BYTES))
            {
                return refuse(field, format!("at most {most} strings of {MAX_TEXT_BYTES} bytes each"));
            }
        }
        let biases = || self.logit_bias.iter().flatten();
        biases().try_for_each(|&(_, bias)| check_range("logit_bias", bias, -100.0, 100.0))?;
        check_ids("logit_bias", biases().map(|&(id, _)| id), tokens)?;
        check_ids("bos_token_id", self.bos_token_id, tokens)?;
        let lists = [
            ("stop_token_ids", &self.stop_token_ids),
            ("eos_token_id", &self.eos_token_id),
            ("suppress_tokens", &self.suppress_tokens),
            ("begin_suppress_tokens", &self.begin_suppress_tokens),
            ("allowed_token_ids", &self.allowed_token_ids),
        ];
        let phrases = self.bad_words_ids.iter().flatten().map(|ids| ("bad_words_ids", ids));
        for (field, ids) in lists.into_iter().filter_map(|(field, ids)| Some((field, ids.as_ref()?))).chain(phrases) {
            check_ids(field, ids.iter().copied(), tokens)?;
            match field {
                "allowed_token_ids" | "bad_words_ids" if ids.is_empty() => {
                    return refuse(field, "a list of token ids must not be empty");
                }
                "stop_token_ids" | "eos_token_id" if ids.len() > MAX_STOP_TOKENS => {
                    return refuse(field, format!("may have at most {MAX_STOP_TOKENS} items"));
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub fn choices(&self) -> usize {
        self.n.unwrap_or(1)
    }

    pub fn beams(&self) -> usize {
        self.num_beams.unwrap_or(1)
    }

    /// Whether it asks for sampling, outright or by a setting that means nothing without.
    pub fn asks_to_sample(&self) -> bool {
        let implied = self.temperature.map_or(self.has_filter(), |temperature| temperature > 0.0) && self.beams() == 1;
        self.do_sample.unwrap_or(implied)
    }

    /// Fills the gaps from `below`, except with settings that would undo this layer's. Both must have been checked.
    pub(super) fn over(self, mut below: Self) -> Self {
        // A layer that asks for sampling or for beams gets that, whichever way the one below decodes.
        if self.asks_to_sample() {
            below.do_sample = below.do_sample.filter(|&samples| samples);
            (below.temperature, below.num_beams) = (below.temperature.filter(|&temperature| temperature > 0.0), None);
        } else if self.beams() > 1 {
            (below.do_sample, below.temperature) = (None, None);
        }
        if self.max_tokens.is_some() || self.max_length.is_some() {
            (below.max_tokens, below.max_length) = (None, None);
        }
        if self.min_tokens.or(self.min_new_tokens).or(self.min_length).is_some() {
            (below.min_tokens, below.min_new_tokens, below.min_length) = (None, None, None);
        }
        if self.stop.is_some() && below.stop.is_some() {
            below.include_stop_str_in_output = None;
        }
        self.or(below)
    }

    /// Refuses settings that do not go together. Their gaps must have been filled.
    pub(super) fn check_together(&self) -> Result {
        let (beams, samples) = (self.beams(), self.do_sample == Some(true));
        if beams > 1 && samples {
            return refuse(
                "do_sample",
                "sampling within a beam search is not supported; set it to false, or num_beams to 1",
            );
        }
        if beams > 1 && self.choices() > beams {
            return refuse(
                "n",
                format!("a search with {beams} beams has at most {beams} results, not {}", self.choices()),
            );
        }
        if self.penalty_alpha.is_some_and(|alpha| alpha != 0.0) && !samples {
            return refuse("penalty_alpha", "contrastive search is not supported; set it to 0, or do_sample to true");
        }
        Ok(())
    }
}
