//! From one row of logits to a token, and to log-probabilities. The sampler and the scorer never allocate once built.

mod device;
#[cfg(all(test, feature = "gpu"))]
mod device_tests;
mod logprobs;
mod sampler;
mod settings;
mod spans;
#[cfg(test)]
mod tests;

pub use device::DeviceSampler;
pub use logprobs::{Extras, LogSoftmax, Logprobs, Scorer, Uncertainty};
pub use sampler::{Draw, Sampler};
pub use settings::{BANNING_BIAS, Bans, Sampling};
pub use spans::{Candidate, SamplingError};
