//! The hyperparameters of a GPT-2 model, and the tensors that they imply.

/// Tensors go by their Hugging Face names, without the `transformer.` prefix.
pub const TOKEN_TABLE: &str = "wte.weight";
pub const POSITION_TABLE: &str = "wpe.weight";
pub const UNTIED_HEAD: &str = "lm_head.weight";
/// A sequence classifier's head, `[labels, width]`. It is no part of the language model.
pub const CLASSIFIER_HEAD: &str = "score.weight";
/// GPT-2's EOS token. transformers also writes it as the default in configs for other vocabularies.
pub const GPT2_END_TOKEN: u32 = 50256;
/// A layer's linear maps, in the order they run.
pub const LINEARS: [&str; 4] = ["attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Activation {
    GeluTanh,
    GeluErf,
    QuickGelu,
    Relu,
    Silu,
}

/// transformers' names for each activation, the usual one first.
pub const ACTIVATIONS: [(&str, Activation); 11] = [
    ("gelu_new", Activation::GeluTanh),
    ("gelu_fast", Activation::GeluTanh),
    ("gelu_pytorch_tanh", Activation::GeluTanh),
    ("gelu_python_tanh", Activation::GeluTanh),
    ("gelu_accurate", Activation::GeluTanh),
    ("gelu", Activation::GeluErf),
    ("gelu_python", Activation::GeluErf),
    ("quick_gelu", Activation::QuickGelu),
    ("relu", Activation::Relu),
    ("silu", Activation::Silu),
    ("swish", Activation::Silu),
];

impl Activation {
    pub fn named(name: &str) -> Option<Self> {
        ACTIVATIONS.iter().find(|(known, _)| *known == name).map(|&(_, activation)| activation)
    }

    pub fn name(self) -> &'static str {
        ACTIVATIONS.iter().find(|(_, activation)| *activation == self).expect("every activation is listed").0
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Architecture {
    /// Rows of the embedding table, which may be more than the tokenizer has ids.
    pub vocab: usize,
    pub context: usize,
    pub width: usize,
    pub mlp_width: usize,
    pub layers: usize,
    pub heads: usize,
    pub activation: Activation,
    pub norm_epsilon: f32,
    pub scale_by_head_size: bool,
    pub scale_by_layer: bool,
    pub tied_head: bool,
}

impl Architecture {
    /// An architecture of these sizes, with every other setting as in OpenAI's models.
    pub fn standard(vocab: usize, context: usize, width: usize, layers: usize, heads: usize) -> Self {
        Self {
            vocab,
            context,
            width,
            mlp_width: width.saturating_mul(4),
            layers,
            heads,
            activation: Activation::GeluTanh,
            norm_epsilon: 1e-5,
            scale_by_head_size: true,
            scale_by_layer: false,
            tied_head: true,
        }
    }

    pub fn head_size(&self) -> usize {
        self.width / self.heads
    }

    /// The factor by which a layer scales its attention scores.
    pub fn attention_scale(&self, layer: usize) -> f32 {
        let by_head = if self.scale_by_head_size { (self.head_size() as f32).sqrt() } else { 1.0 };
        let by_layer = if self.scale_by_layer { (layer + 1) as f32 } else { 1.0 };
        1.0 / (by_head * by_layer)
    }

    pub fn head_name(&self) -> &'static str {
        if self.tied_head { TOKEN_TABLE } else { UNTIED_HEAD }
    }

    /// A layer's linear maps as (name, inputs, outputs).
    pub fn linears(&self) -> [(&'static str, usize, usize); 4] {
        let Self { width, mlp_width, .. } = *self;
        let shapes = [(width, 3 * width), (width, width), (width, mlp_width), (mlp_width, width)];
        std::array::from_fn(|index| (LINEARS[index], shapes[index].0, shapes[index].1))
    }

    pub fn tensors(&self) -> Vec<(String, Vec<usize>)> {
        let mut tensors = vec![
            (TOKEN_TABLE.to_owned(), vec![self.vocab, self.width]),
            (POSITION_TABLE.to_owned(), vec![self.context, self.width]),
        ];
        if !self.tied_head {
            tensors.push((UNTIED_HEAD.to_owned(), vec![self.vocab, self.width]));
        }
        let mut add = |module: String, weight: Vec<usize>, outputs: usize| {
            tensors.extend([(format!("{module}.weight"), weight), (format!("{module}.bias"), vec![outputs])]);
        };
        add("ln_f".to_owned(), vec![self.width], self.width);
        for layer in 0..self.layers {
            for norm in ["ln_1", "ln_2"] {
                add(format!("h.{layer}.{norm}"), vec![self.width], self.width);
            }
            for (name, inputs, outputs) in self.linears() {
                add(format!("h.{layer}.{name}"), vec![inputs, outputs], outputs);
            }
        }
        tensors
    }

    pub fn parameters(&self) -> usize {
        self.tensors().iter().map(|(_, shape)| shape.iter().product::<usize>()).sum()
    }

    /// Refuses sizes that no GPT-2 has, so that no later product overflows.
    pub(crate) fn validate(&self) -> Result<(), String> {
        self.check_sizes().map_err(|problem| format!("{problem}; use the file as the trainer saved it"))
    }

    fn check_sizes(&self) -> Result<(), String> {
        for (name, value, most) in [
            ("vocab_size", self.vocab, 1 << 22),
            ("n_positions", self.context, 1 << 17),
            ("n_embd", self.width, 1 << 16),
            ("n_inner", self.mlp_width, 1 << 18),
            ("n_layer", self.layers, 1 << 10),
            ("n_head", self.heads, 1 << 10),
        ] {
            if !(1..=most).contains(&value) {
                return Err(format!("{name} is {value}, but must be from 1 to {most}"));
            }
        }
        if !self.width.is_multiple_of(self.heads) {
            return Err(format!("n_embd ({}) is not a multiple of n_head ({})", self.width, self.heads));
        }
        if !(0.0..=1.0).contains(&self.norm_epsilon) {
            return Err(format!("layer_norm_epsilon is {}, but must be from 0 to 1", self.norm_epsilon));
        }
        if self.context < 2 {
            return Err("n_positions is 1, which leaves no room to generate".to_owned());
        }
        Ok(())
    }
}
