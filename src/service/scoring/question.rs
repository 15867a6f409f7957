//! The texts to score, and how.

#[derive(Debug, Clone, Default)]
pub struct Scoring {
    pub texts: Vec<String>,
    /// Read before each text but not scored: none, one for all texts, or one for each.
    pub contexts: Vec<String>,
    /// Put between a context and its text. By default a space, unless white space is there already.
    pub separator: Option<String>,
    /// Whether each text continues the one before, as the words of a sentence do. The separator goes between them.
    pub continues: bool,
    pub start_token: bool,
    pub correct_word_boundaries: bool,
    /// How far each window of a long text moves. By default half the context.
    pub stride: Option<usize>,
    pub summary_only: bool,
    pub uncertainty: bool,
}

impl Scoring {
    /// Scores one text with the API's defaults.
    pub fn of(text: &str) -> Self {
        Self { texts: vec![text.to_owned()], start_token: true, ..Self::default() }
    }
}
