//! Finds a model and reads it as named f32 tensors, a slice at a time.

mod architecture;
mod hub;
mod huggingface;
mod locate;
mod safetensors;

use std::fmt::Display;
use std::path::{Path, PathBuf};

pub use architecture::{Activation, Architecture};
pub use locate::locate;

/// Tensors go by their Hugging Face names, without the `transformer.` prefix.
pub const TOKEN_TABLE: &str = "wte.weight";
pub const POSITION_TABLE: &str = "wpe.weight";
pub const UNTIED_HEAD: &str = "lm_head.weight";

#[derive(Debug, thiserror::Error)]
#[error("{subject}: {problem}")]
pub struct CheckpointError {
    subject: String,
    problem: String,
}

impl CheckpointError {
    pub fn new(file: impl AsRef<Path>, problem: impl Display) -> Self {
        Self { subject: file.as_ref().display().to_string(), problem: problem.to_string() }
    }
}

pub type Result<T> = std::result::Result<T, CheckpointError>;

/// What each file format provides.
trait TensorFile: Send {
    fn path(&self) -> &Path;
    fn shape(&self, name: &str) -> Option<&[usize]>;
    /// Fills `out` with the tensor's elements from `start`, in row-major order.
    fn read(&mut self, name: &str, start: usize, out: &mut [f32]) -> Result<()>;
}

/// What a checkpoint says about its text.
#[derive(Debug, Clone)]
pub struct TextFiles {
    pub tokenizer: PathBuf,
    pub start_token: Option<u32>,
    pub end_tokens: Vec<u32>,
    /// The spellings in the tokenizer's settings, which outrank stale ids in the model's.
    pub start_token_text: Option<String>,
    pub end_token_text: Option<String>,
    pub chat_template: Option<String>,
}

/// An opened model whose tensors all have the shapes that its architecture implies.
pub struct Checkpoint {
    pub architecture: Architecture,
    pub text: TextFiles,
    tensors: Box<dyn TensorFile>,
}

impl Checkpoint {
    pub fn open(folder: &Path) -> Result<Self> {
        let checkpoint = huggingface::open(folder)?;
        for (name, expected) in checkpoint.architecture.tensors() {
            match checkpoint.tensors.shape(&name) {
                Some(shape) if shape == expected => {}
                Some(shape) => {
                    return Err(checkpoint.error(format!(
                        "tensor {name} has shape {shape:?} but the config implies {expected:?}; \
                         use the config that was saved with these weights"
                    )));
                }
                None => return Err(checkpoint.error(format!("tensor {name} is missing; is this a whole GPT-2 model?"))),
            }
        }
        Ok(checkpoint)
    }

    /// Fills `out` with the tensor's elements from `start`. Layer matrices are `[in, out]`, tables `[id, width]`.
    pub fn read(&mut self, name: &str, start: usize, out: &mut [f32]) -> Result<()> {
        self.tensors.read(name, start, out)?;
        // No early exit, so that the scan is vectorised.
        if out.iter().fold(true, |finite, value| finite & value.is_finite()) {
            Ok(())
        } else {
            Err(self
                .error(format!("tensor {name} holds NaN or infinity; use a checkpoint from before training diverged")))
        }
    }

    pub fn read_all(&mut self, name: &str, length: usize) -> Result<Vec<f32>> {
        let mut values = vec![0.0; length];
        self.read(name, 0, &mut values)?;
        Ok(values)
    }

    /// An error that names the weights' file.
    pub fn error(&self, problem: impl Display) -> CheckpointError {
        CheckpointError::new(self.tensors.path(), problem)
    }
}
