//! The plain data that an output imports from the sampler.

#[derive(Clone, Copy)]
pub struct Uncertainty {
    pub rank: u32,
    pub entropy: f32,
    pub variance: f32,
}

pub struct Logprobs<'a> {
    pub of_token: f32,
    pub of_set: f32,
    pub uncertainty: Option<Uncertainty>,
    pub top: &'a [(u32, f32)],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum SamplingError {}
