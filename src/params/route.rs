//! The kinds of body that have fields.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Completions,
    Chat,
    Responses,
    Suggestions,
    Surprisal,
    Embeddings,
    Classify,
    Tokenize,
    Detokenize,
    Gpt2Simple,
    /// The object that holds Hugging Face's `inputs` and `parameters`.
    HfBody,
    /// Those `parameters`, by task.
    HfGeneration,
    HfConversation,
    HfClassification,
    /// Feature extraction takes its fields in either place.
    HfFeatures,
    /// `--defaults`, the commands' flags and the library.
    Settings,
}

impl Route {
    pub const ALL: [Self; 16] = [
        Self::Completions,
        Self::Chat,
        Self::Responses,
        Self::Suggestions,
        Self::Surprisal,
        Self::Embeddings,
        Self::Classify,
        Self::Tokenize,
        Self::Detokenize,
        Self::Gpt2Simple,
        Self::HfBody,
        Self::HfGeneration,
        Self::HfConversation,
        Self::HfClassification,
        Self::HfFeatures,
        Self::Settings,
    ];

    /// Its name in a message.
    pub fn title(self) -> &'static str {
        match self {
            Self::Completions => "/v1/completions",
            Self::Chat => "/v1/chat/completions",
            Self::Responses => "/v1/responses",
            Self::Suggestions => "/v1/suggestions",
            Self::Surprisal => "/v1/surprisal",
            Self::Embeddings => "/v1/embeddings",
            Self::Classify => "/classify",
            Self::Tokenize => "/tokenize",
            Self::Detokenize => "/detokenize",
            Self::Gpt2Simple => "gpt-2-simple's /generate",
            Self::HfBody => "Hugging Face's body",
            Self::HfGeneration => "Hugging Face's text generation",
            Self::HfConversation => "Hugging Face's conversation",
            Self::HfClassification => "Hugging Face's classification",
            Self::HfFeatures => "Hugging Face's feature extraction",
            Self::Settings => "the generation settings",
        }
    }
}
