//! Constrained output. Masks are computed off the worker, so a slow grammar delays only its own sequences.

use std::sync::{Arc, OnceLock};

use llguidance::api::{ParserLimits, TopLevelGrammar};
use llguidance::earley::SlicedBiasComputer;
use llguidance::toktrie::{InferenceCapabilities, TokEnv, TokRxInfo, TokTrie, TokenizerEnv};
use llguidance::{Matcher, ParserFactory};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::{Reservation, Result, ServiceError, run_blocking, schema_size};
use crate::engine::Mailbox;
use crate::text::Tokenizer;

/// The most text in a schema, a pattern or a list of choices.
pub const MAX_GRAMMAR_BYTES: usize = 32 * 1024;
pub(super) const GRAMMAR_THREADS: usize = 2;
/// What a grammar may grow to within `limits`, and what each sequence's parser adds.
const GRAMMAR_BYTES: usize = 6 << 20;
const PARSER_BYTES: usize = 256 * 1024;
const MAX_ERROR_CHARACTERS: usize = 300;

/// Fuel and items bound the time for one mask to some tens of milliseconds; the rest bound memory.
fn limits() -> ParserLimits {
    ParserLimits {
        initial_lexer_fuel: 200_000,
        max_lexer_states: 5_000,
        max_grammar_size: 20_000,
        verbose_errors: false,
        ..ParserLimits::default()
    }
}

/// Each holds the name of the field it came from.
#[derive(Debug, Clone)]
pub enum Constraint {
    JsonSchema(&'static str, Value),
    Regex(&'static str, String),
    Choice(&'static str, Vec<String>),
}

impl Constraint {
    pub fn field(&self) -> &'static str {
        let (Self::JsonSchema(field, _) | Self::Regex(field, _) | Self::Choice(field, _)) = self;
        field
    }

    fn into_grammar(self) -> std::result::Result<TopLevelGrammar, String> {
        let pattern = match self {
            Self::JsonSchema(_, schema) => {
                schema_size::check(&schema)?;
                let mut schema = if schema == true { json!({}) } else { schema };
                let object = schema.as_object_mut().ok_or("a schema must be a JSON object")?;
                // Left free to choose, GPT-2 fills a reply with white space.
                let layout = json!({"whitespace_flexible": false, "item_separator": ", ", "key_separator": ": "});
                object.insert("x-guidance".to_owned(), layout);
                return Ok(TopLevelGrammar::from_json_schema(schema));
            }
            Self::Regex(_, pattern) => pattern,
            Self::Choice(_, choices) if choices.is_empty() => return Err("needs at least one choice".to_owned()),
            Self::Choice(_, choices) => {
                choices.iter().map(|choice| regex_syntax::escape(choice)).collect::<Vec<_>>().join("|")
            }
        };
        if pattern.len() > MAX_GRAMMAR_BYTES {
            return Err(format!("may be at most {MAX_GRAMMAR_BYTES} bytes long"));
        }
        schema_size::check_pattern(&pattern)?;
        Ok(TopLevelGrammar::from_regex(&pattern))
    }
}

struct Tokens {
    trie: TokTrie,
    tokenizer: Arc<Tokenizer>,
}

impl TokenizerEnv for Tokens {
    fn tok_trie(&self) -> &TokTrie {
        &self.trie
    }

    fn tokenize_bytes(&self, bytes: &[u8]) -> Vec<u32> {
        // A special token's spelling is ordinary text to a grammar.
        let ordinary = |ids: &Vec<u32>| !ids.iter().any(|&id| self.tokenizer.vocabulary.is_special(id));
        let exact = |ids: &Vec<u32>| ids.iter().flat_map(|&id| self.tokenizer.vocabulary.bytes(id)).eq(bytes);
        let encoded = std::str::from_utf8(bytes).ok().and_then(|text| self.tokenizer.encode(text).ok());
        encoded.filter(ordinary).filter(exact).unwrap_or_else(|| self.trie.greedy_tokenize(bytes))
    }
}

pub(super) struct Grammar {
    field: &'static str,
    matcher: Matcher,
}

pub(super) struct Grammars {
    tokenizer: Arc<Tokenizer>,
    /// Built at first use, which keeps it out of the start-up time. The memory plan counts it from the start.
    factory: OnceLock<std::result::Result<ParserFactory, String>>,
    threads: Arc<Semaphore>,
}

impl Grammars {
    pub fn new(tokenizer: Arc<Tokenizer>) -> Self {
        Self { tokenizer, factory: OnceLock::new(), threads: Arc::new(Semaphore::new(GRAMMAR_THREADS)) }
    }

    fn build_factory(&self) -> std::result::Result<ParserFactory, String> {
        let Tokenizer { vocabulary, end_tokens, .. } = &*self.tokenizer;
        let &end = end_tokens.first().ok_or("this model has no end token, so its output cannot be constrained")?;
        let word = |id: u32| {
            let special = vocabulary.is_special(id) || end_tokens.contains(&id);
            special
                .then_some(TokTrie::SPECIAL_TOKEN_MARKER)
                .into_iter()
                .chain(vocabulary.bytes(id).iter().copied())
                .collect()
        };
        let words: Vec<Vec<u8>> = (0..vocabulary.len() as u32).map(word).collect();
        let trie = TokTrie::from(&TokRxInfo::new(words.len() as u32, end), &words);
        drop(words);
        let tokens: TokEnv = Arc::new(Tokens { trie, tokenizer: Arc::clone(&self.tokenizer) });
        let mut factory =
            ParserFactory::new(&tokens, InferenceCapabilities::default(), &SlicedBiasComputer::general_slices())
                .map_err(|error| error.to_string())?;
        *factory.quiet().limits_mut() = limits();
        crate::platform::release_freed_memory();
        Ok(factory)
    }

    pub async fn compile(
        self: &Arc<Self>,
        constraint: Constraint,
        sequences: usize,
        memory: &Arc<Reservation>,
    ) -> Result<Grammar> {
        memory.grow(GRAMMAR_BYTES + sequences * PARSER_BYTES)?;
        let (grammars, field, memory) = (Arc::clone(self), constraint.field(), Arc::clone(memory));
        run_blocking(&self.threads, move || {
            let _memory = memory;
            let grammar = constraint.into_grammar().map_err(|problem| refusal(field, problem))?;
            let factory = grammars
                .factory
                .get_or_init(|| grammars.build_factory())
                .as_ref()
                .map_err(|problem| refusal(field, problem))?;
            let matcher = Matcher::new(factory.create_parser(grammar));
            // A grammar that allows nothing shows it at its first mask, while a status code can still say so.
            matcher.clone().compute_mask_or_eos().map_err(|error| refusal(field, error))?;
            Ok(Grammar { field, matcher })
        })
        .await
    }

    /// Feeds masks to the mailbox's sequences until they end. It is a task of its own, so that a stalled reader
    /// cannot leave them holding KV blocks. If the grammar fails, they are cancelled and the result says why.
    pub fn drive(&self, grammar: Grammar, mailbox: Arc<Mailbox>) -> Arc<OnceLock<ServiceError>> {
        let (failure, threads) = (Arc::new(OnceLock::new()), Arc::clone(&self.threads));
        let result = Arc::clone(&failure);
        tokio::spawn(async move {
            if let Err(error) = feed_masks(grammar, &mailbox, &threads).await {
                failure.get_or_init(|| error);
                (0..mailbox.outputs.len()).for_each(|index| mailbox.cancel(index));
            }
        });
        result
    }
}

async fn feed_masks(
    Grammar { field, matcher }: Grammar,
    mailbox: &Arc<Mailbox>,
    threads: &Arc<Semaphore>,
) -> Result<()> {
    // For each open sequence: its index, its parser, and the record that its next mask follows.
    let mut open: Vec<(usize, Matcher, Option<usize>)> =
        (0..mailbox.outputs.len()).map(|index| (index, matcher.clone(), None)).collect();
    while !open.is_empty() {
        let changed = mailbox.changed();
        open.retain(|&(index, ..)| mailbox.outputs[index].finish().is_none());
        let is_due = |&mut (index, _, record): &mut (usize, Matcher, Option<usize>)| {
            record.is_none_or(|record| record < mailbox.outputs[index].len())
        };
        let due: Vec<_> = open.extract_if(.., is_due).collect();
        if due.is_empty() && !open.is_empty() {
            changed.await;
        }
        for (index, mut matcher, record) in due {
            let mailbox = Arc::clone(mailbox);
            let step = move || {
                let output = &mailbox.outputs[index];
                if let Some(token) = record.map(|record| output.record(record).token()) {
                    if mailbox.work.sampling.stop_tokens.contains(&token) {
                        return Ok(None);
                    }
                    matcher.consume_token(token).map_err(|error| refusal(field, error))?;
                }
                mailbox.allow(index, matcher.compute_mask_or_eos().map_err(|error| refusal(field, error))?.as_slice());
                Ok(Some((index, matcher, Some(record.map_or(output.prompt_records(), |record| record + 1)))))
            };
            open.extend(run_blocking(threads, step).await?);
        }
    }
    Ok(())
}

fn refusal(field: &'static str, error: impl std::fmt::Display) -> ServiceError {
    let problem: String = error.to_string().chars().take(MAX_ERROR_CHARACTERS).collect();
    ServiceError::invalid(field, problem.split("\n\nStack backtrace").next().unwrap_or_default().trim_end())
}
