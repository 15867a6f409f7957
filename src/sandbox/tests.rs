use text::{ChatTemplate, Ending, Turn};

use super::limits::CPU_TIME_LIMIT;
use super::*;
use crate::memory::{Budget, MIB};
use crate::testing;

#[test]
#[ignore = "it is not a test: the other tests start it as their sandbox"]
fn as_the_sandbox() {
    if std::env::args().any(|argument| argument == "--exact") {
        let _ = child::run(&testing::heap::HEAP);
        std::process::exit(1);
    }
}

struct Bench {
    sandbox: Sandbox,
    budget: Arc<Budget>,
    encoder: Arc<Encoder>,
}

impl Bench {
    fn new() -> Self {
        let encoder = Arc::new(Encoder::new(testing::tokenizer("plain"), Arc::default()));
        Self { sandbox: Sandbox::default(), budget: Budget::new(16 * MIB), encoder }
    }

    async fn mask(&self, grammar: u64, pattern: &str, reply: &str) -> Result<Mask> {
        let tokens = self.encoder.tokenizer.encode(reply).unwrap();
        let call = MaskCall {
            vocabulary: self.encoder.id,
            grammar,
            source: Source::Regex(pattern),
            adds_space: false,
            sequence: Some(0),
            tokens,
            sharing: Sharing::Moved,
        };
        self.sandbox.mask(call, &Arc::new(GrammarMemory::reserve(&self.budget)?), &self.encoder).await
    }

    fn allowed(&self, mask: &Mask) -> Vec<String> {
        let vocabulary = &self.encoder.tokenizer.vocabulary;
        let ids = (0..vocabulary.len() as u32).filter(|id| mask.words[*id as usize / 32] >> (id % 32) & 1 == 1);
        ids.map(|id| vocabulary.decode(&[id])).collect()
    }

    async fn render(&self, source: &str) -> Result<String> {
        let template = ChatTemplate::new(Some(source.to_owned()), &self.encoder.tokenizer, &Default::default());
        let rendering =
            template.rendering(Some(vec![Turn { role: "user", content: "hello", name: None }]), Ending::NewTurn);
        Ok(self.sandbox.render(rendering, &Arc::new(Reservation::new(&self.budget))).await?.0)
    }
}

#[tokio::test]
async fn a_grammar_goes_on_where_it_was_after_another_has_killed_the_child() {
    let (bench, pattern) = (Bench::new(), "1[23]|4[56]");
    assert_eq!(bench.allowed(&bench.mask(0, pattern, "").await.unwrap()), ["1", "4"]);
    let hungry = bench.mask(1, &"a?".repeat(8000), "").await;
    assert!(matches!(hungry, Err(SandboxError::OutOfMemory(bytes)) if bytes == 9 * MIB), "{:?}", hungry.err());
    assert_eq!(bench.allowed(&bench.mask(0, pattern, "4").await.unwrap()), ["5", "6"]);
    assert_eq!(bench.budget.used(), 0);
}

/// minijinja's fuel counts instructions, but each of these instructions reads 100 kB.
const SLOW: &str =
    "{% set s = 'é' * 50000 %}{% for _ in range(99999) %}{% if s | title == '' %}{% endif %}{% endfor %}";

#[tokio::test]
async fn the_kernel_ends_a_slow_template() {
    let (bench, began) = (Bench::new(), Instant::now());
    assert!(matches!(bench.render(SLOW).await, Err(SandboxError::OutOfTime)) && began.elapsed().as_secs() < 59);
    assert_eq!(bench.render("<{{ messages[0].content }}>").await.unwrap(), "<hello>");
    assert_eq!(bench.budget.used(), 0);
}

#[tokio::test]
async fn a_template_that_is_hungry_or_abandoned_fails_alone() {
    let bench = Bench::new();
    let doubling =
        "{% set s = namespace(text='x') %}{% for _ in range(40) %}{% set s.text = s.text + s.text %}{% endfor %}";
    assert!(matches!(bench.render(doubling).await, Err(SandboxError::OutOfMemory(_))));
    assert_eq!(bench.render("<{{ messages[0].content }}>").await.unwrap(), "<hello>");
    assert_eq!(bench.budget.used(), 0);

    // The child is killed when the caller leaves, and not when its time runs out.
    assert!(tokio::time::timeout(Duration::from_millis(300), bench.render(SLOW)).await.is_err());
    let process = tokio::time::timeout(CPU_TIME_LIMIT / 2, bench.sandbox.take_turn()).await.unwrap();
    assert!(process.is_none() && bench.budget.used() == 0);
}
