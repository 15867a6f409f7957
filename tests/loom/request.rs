//! The plain data that the mailbox imports from the rest of the server, cut down to the fields that it reads.

pub struct EngineConfig;

#[derive(Clone)]
pub struct Report {
    pub top: usize,
}

#[derive(Clone)]
pub struct Work {
    pub report: Option<Report>,
}

impl Work {
    pub fn output_words(&self, task: &Task, _: &EngineConfig) -> usize {
        task.max_tokens * crate::mailbox::Record::words(self.report.as_ref())
    }

    pub fn mask_words(&self, _: &EngineConfig) -> usize {
        1
    }
}

pub struct Task {
    pub prompt: Vec<u32>,
    pub score_from: usize,
    pub max_tokens: usize,
}

pub struct Request {
    pub work: Work,
    pub tasks: Vec<Task>,
}

pub struct Logprobs<'a> {
    pub of_token: f32,
    pub of_set: f32,
    pub top: &'a [(u32, f32)],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum SamplingError {}
