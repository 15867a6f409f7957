//! The plain data that an output imports from the sampler.

pub struct Logprobs<'a> {
    pub of_token: f32,
    pub of_set: f32,
    pub uncertainty: Option<(u32, f32)>,
    pub top: &'a [(u32, f32)],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum SamplingError {}
