//! Measures a precision against candle's GPT-2 and candle-transformers' sampler, one model in memory at a time.

use std::iter::zip;
use std::time::Instant;

use backend::{BLOCK_TOKENS, Backend, BackendChoice, Batch, RowOutput, Want};
use candle_core::{D, Device, Tensor};
use candle_transformers::generation::{LogitsProcessor, Sampling as Strategy};
use candle_transformers::utils::apply_repeat_penalty;
use text::{SAMPLE_TEXT, Tokenizer};

use crate::host::{OpenCheckpoint, extra_bytes};
use crate::memory::PlanInputs;
use crate::sampling::{Draw, Extras, Sampler, Sampling, Scorer};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const PROMPT_TOKENS: usize = 16;
const GREEDY_TOKENS: usize = 48;
/// Keeps greedy text out of loops, in which every precision would agree.
const REPETITION_PENALTY: f32 = 1.2;
/// A precision is safe at this agreement or more, and this error or less. GPT-2 124M is safe at every precision.
pub const SAFE_AGREEMENT: f64 = 0.97;
pub const SAFE_ERROR: f64 = 0.05;

pub struct Measurement {
    /// The share of positions with the reference's most likely token.
    pub agreement: f64,
    pub mean_error: f64,
    pub worst_error: f64,
    pub same_greedy_tokens: usize,
    pub greedy_tokens: usize,
    /// The smallest `--memory-limit` with the other settings at their defaults.
    pub least_memory_bytes: usize,
    pub scored_per_second: f64,
    pub written_per_second: f64,
}

impl Measurement {
    pub fn is_safe(&self) -> bool {
        self.agreement >= SAFE_AGREEMENT && self.mean_error <= SAFE_ERROR
    }

    /// The product weighs a gain in scoring and the same gain in writing alike.
    pub fn speed(&self) -> f64 {
        self.scored_per_second * self.written_per_second
    }
}

/// The first tokens of `text`, or else of the built-in prose.
pub fn token_ids(tokenizer: &Tokenizer, text: Option<String>, most: usize) -> Result<Vec<u32>> {
    // Rounded precisions are conditioned on the first part of that prose, which would flatter them.
    let unseen = SAMPLE_TEXT.splitn(3, "\n\n").last().unwrap_or_default();
    let mut ids = tokenizer.encode_until(&text.unwrap_or_else(|| tokenizer.known_part(unseen)), most)?;
    ids.truncate(most);
    if ids.len() < 2 { Err("the text needs at least two tokens".into()) } else { Ok(ids) }
}

/// At one position: the most likely token, and the true token's log-probability.
type Score = (u32, f32);

pub struct Comparison {
    model: OpenCheckpoint,
    ids: Vec<u32>,
    threads: usize,
    reference_scores: Vec<Score>,
    reference_text: Vec<u32>,
}

impl Comparison {
    /// Runs the reference over `ids`, of which there are at least two.
    pub fn new(model: OpenCheckpoint, ids: Vec<u32>, threads: usize) -> Result<Self> {
        let mut this = Self { model, ids, threads, reference_scores: Vec::new(), reference_text: Vec::new() };
        let (mut runner, tokens) = (this.load(BackendChoice::Candle)?, this.model.tokenizer.vocabulary.len());
        this.reference_scores = runner.score(&this.ids, |logits, token| {
            let logprobs =
                candle_nn::ops::log_softmax(&Tensor::new(logits, &Device::Cpu)?.to_dtype(candle_core::DType::F64)?, 0)?;
            Ok((logprobs.argmax(D::Minus1)?.to_scalar()?, logprobs.get(token as usize)?.to_scalar::<f64>()? as f32))
        })?;
        let mut processor = LogitsProcessor::from_sampling(0, Strategy::ArgMax);
        (this.reference_text, _) = runner.write(&this.ids, |logits, history| {
            let logits = Tensor::new(&logits[..tokens], &Device::Cpu)?;
            Ok(processor.sample(&apply_repeat_penalty(&logits, REPETITION_PENALTY, history)?)?)
        })?;
        Ok(this)
    }

    pub fn measure(&mut self, backend: BackendChoice) -> Result<Measurement> {
        let mut runner = self.load(backend)?;
        let mut scorer = Scorer::new(self.model.checkpoint.architecture.vocab);
        let started = Instant::now();
        let scores = runner.score(&self.ids, |logits, token| {
            let logprobs = scorer.score(logits, token, Extras { top: 1, ..Extras::default() })?;
            Ok((logprobs.top[0].0, logprobs.of_token))
        })?;
        let scored_per_second = scores.len() as f64 / started.elapsed().as_secs_f64();

        let mut sampler = Sampler::new(self.model.tokenizer.vocabulary.len());
        let settings = Sampling { temperature: 0.0, repetition_penalty: REPETITION_PENALTY, ..Sampling::default() };
        let (text, written_per_second) = runner
            .write(&self.ids, |logits, history| Ok(sampler.sample(logits, Draw::new(&settings, 0, history, 0))?))?;

        let pairs = || scores.iter().zip(&self.reference_scores);
        let errors = || pairs().map(|(ours, theirs)| f64::from((ours.1 - theirs.1).abs()));
        Ok(Measurement {
            agreement: pairs().filter(|(ours, theirs)| ours.0 == theirs.0).count() as f64 / scores.len() as f64,
            mean_error: errors().sum::<f64>() / scores.len() as f64,
            worst_error: errors().fold(0.0, f64::max),
            same_greedy_tokens: zip(&text, &self.reference_text).take_while(|(ours, theirs)| ours == theirs).count(),
            greedy_tokens: text.len(),
            least_memory_bytes: runner.inputs.smallest_plan().total_bytes(),
            scored_per_second,
            written_per_second,
        })
    }

    fn load(&mut self, backend: BackendChoice) -> Result<Runner> {
        let model = self.model.checkpoint.architecture;
        let inputs = PlanInputs::new(model, backend, extra_bytes(&self.model.checkpoint), self.threads);
        let table: Vec<u32> = (0..model.context.div_ceil(BLOCK_TOKENS) as u32).collect();
        Ok(Runner { backend: self.model.load(backend, inputs.capacity(), table.len())?, inputs, table })
    }
}

/// Drives a backend with one sequence.
struct Runner {
    backend: Box<dyn Backend>,
    inputs: PlanInputs,
    table: Vec<u32>,
}

impl Runner {
    /// Runs `tokens[from..]`, and returns what `read` makes of each position's logits.
    fn run<T>(
        &mut self,
        tokens: &[u32],
        from: usize,
        mut read: impl FnMut(usize, &[f32]) -> Result<T>,
    ) -> Result<Vec<T>> {
        let rows = self.inputs.capacity().step_rows;
        let (mut batch, mut results) = (Batch::new(rows, 1, self.inputs.longest_context()), Vec::new());
        for (first, chunk) in (from..).step_by(rows).zip(tokens[from..].chunks(rows)) {
            batch.clear();
            batch.push(first, &self.table, chunk.iter().map(|&token| (token, Want::Logits)));
            self.backend.step(&batch, &mut |_, position, output| {
                if let RowOutput::Logits(logits) = output {
                    results.push(read(position, logits));
                }
            })?;
        }
        results.into_iter().collect()
    }

    /// Scores `ids`, one context at a time.
    fn score(&mut self, ids: &[u32], mut score: impl FnMut(&[f32], u32) -> Result<Score>) -> Result<Vec<Score>> {
        let mut scores = Vec::new();
        for passage in ids.chunks(self.inputs.longest_context()) {
            scores.extend(
                self.run(&passage[..passage.len() - 1], 0, |position, logits| score(logits, passage[position + 1]))?,
            );
        }
        Ok(scores)
    }

    /// Continues the start of `ids`, and also returns the tokens written each second.
    fn write(&mut self, ids: &[u32], mut pick: impl FnMut(&[f32], &[u32]) -> Result<u32>) -> Result<(Vec<u32>, f64)> {
        let context = self.inputs.longest_context();
        let prompt = ids.len().min(PROMPT_TOKENS).min(context / 2);
        let mut text = ids[..prompt].to_vec();
        self.run(&text[..prompt - 1], 0, |_, _| Ok(()))?;
        let (count, started) = (GREEDY_TOKENS.min(context - prompt), Instant::now());
        for _ in 0..count {
            let next = self.run(&text, text.len() - 1, |_, logits| pick(logits, &text))?;
            text.extend(next);
        }
        Ok((text.split_off(prompt), count as f64 / started.elapsed().as_secs_f64()))
    }
}
