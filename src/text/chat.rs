//! Renders a conversation as a prompt, through a Jinja chat template.

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, ErrorKind, context};
use serde::{Deserialize, Serialize};

use super::Tokenizer;

const TEMPLATE_NAME: &str = "chat template";
/// The most template instructions that one rendering may execute.
const FUEL: u64 = 2_000_000;

/// The default template writes a transcript, which a base model knows how to continue.
const BUILT_IN: &str = "\
{% for message in messages %}
{% if message.role == 'system' %}
{{ message.content | trim }}

{% else %}
{{ message.role | capitalize }}: {{ message.content | trim }}
{% endif %}
{% endfor %}
Assistant:";
const BUILT_IN_STOPS: [&str; 2] = ["User:", "Assistant:"];

#[derive(Debug, Clone)]
pub struct Message {
    pub role: &'static str,
    pub content: String,
}

/// A message as a template sees it.
#[derive(Serialize, Deserialize)]
pub struct Turn<'a> {
    pub role: &'a str,
    pub content: &'a str,
}

pub struct ChatTemplate {
    /// The template's Jinja source, or `None` for the built-in template.
    source: Option<String>,
    /// The special tokens, by the names that templates use.
    globals: Vec<(String, String)>,
}

impl ChatTemplate {
    /// `source` is Jinja, rendered with the settings that transformers uses.
    pub fn new(source: Option<String>, tokenizer: &Tokenizer) -> Self {
        let spell = |name: &str, ids: &[u32]| (name.to_owned(), tokenizer.vocabulary.decode(ids));
        let bounds = [
            spell("bos_token", tokenizer.start_token.as_slice()),
            spell("eos_token", tokenizer.end_tokens.get(..1).unwrap_or_default()),
        ];
        Self { source, globals: bounds.into_iter().chain(tokenizer.roles.iter().cloned()).collect() }
    }

    pub fn source(&self) -> &str {
        self.source.as_deref().unwrap_or(BUILT_IN)
    }

    pub fn is_built_in(&self) -> bool {
        self.source.is_none()
    }

    /// The template's stop strings. If it has any, the reply is also trimmed of white space.
    pub fn stops(&self) -> &'static [&'static str] {
        if self.is_built_in() { &BUILT_IN_STOPS } else { &[] }
    }

    /// With no turns, the template is only compiled.
    pub fn rendering<'a>(&'a self, turns: Option<Vec<Turn<'a>>>) -> Rendering<'a> {
        let globals = self.globals.iter().map(|(name, text)| (&**name, &**text)).collect();
        Rendering { source: self.source(), globals, turns }
    }
}

/// The inputs of one rendering, serialisable for the sandbox. Even compiling a template can take unbounded memory.
#[derive(Serialize, Deserialize)]
pub struct Rendering<'a> {
    source: &'a str,
    #[serde(borrow)]
    globals: Vec<(&'a str, &'a str)>,
    #[serde(borrow)]
    turns: Option<Vec<Turn<'a>>>,
}

impl Rendering<'_> {
    /// The memory that a typical template needs: a copy of the messages, and an output buffer of up to twice their
    /// size.
    pub fn usual_bytes(&self) -> usize {
        const BYTES_PER_TURN: usize = 512;
        self.turns.iter().flatten().map(|turn| 3 * turn.content.len() + BYTES_PER_TURN).sum::<usize>()
            + 32 * self.source.len()
    }

    pub fn render(&self) -> Result<String, minijinja::Error> {
        let mut environment = Environment::new();
        environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        environment.set_fuel(Some(FUEL));
        environment.set_debug(false);
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_function("raise_exception", |message: String| {
            Err::<(), _>(minijinja::Error::new(ErrorKind::InvalidOperation, message))
        });
        self.globals.iter().for_each(|&(name, text)| environment.add_global(name, text.to_owned()));
        environment.add_template_owned(TEMPLATE_NAME, without_generation_tags(self.source))?;
        let Some(turns) = &self.turns else { return Ok(String::new()) };
        environment
            .get_template(TEMPLATE_NAME)?
            .render(context! { messages => Serde(turns), add_generation_prompt => true })
    }
}

/// transformers' `generation` tag marks the text to train on, and renders as its contents.
fn without_generation_tags(source: &str) -> String {
    let rewrite = |tag: &str| match tag.split_once("%}").map(|(inside, _)| inside.trim_matches([' ', '-', '+'])) {
        Some("generation") => tag.replacen("generation", "if true", 1),
        Some("endgeneration") => tag.replacen("endgeneration", "endif", 1),
        _ => tag.to_owned(),
    };
    source.split("{%").map(rewrite).collect::<Vec<_>>().join("{%")
}

/// Stops messages from injecting special tokens, by putting a separator inside each one. The prompt is later tokenised
/// in the pieces between separators. Returns the separator, or `None` if the messages use all of U+FDD0 to U+FDEF.
/// `charge` is called with the size of each new string before it is allocated.
pub fn defuse_special_tokens<E>(
    messages: &mut [Message],
    tokenizer: &Tokenizer,
    charge: impl Fn(usize) -> Result<(), E>,
) -> Result<Option<char>, E> {
    let unused = |separator: &char| messages.iter().all(|message| !message.content.contains(*separator));
    let Some(separator) = ('\u{fdd0}'..='\u{fdef}').find(unused) else { return Ok(None) };
    for &id in tokenizer.vocabulary.special() {
        let token = tokenizer.vocabulary.decode(&[id]);
        let Some((last, _)) = token.char_indices().skip(1).last() else { continue };
        let defused = format!("{}{separator}{}", &token[..last], &token[last..]);
        for message in messages.iter_mut().filter(|message| message.content.contains(&token)) {
            let length = message.content.len() + message.content.matches(&token).count() * separator.len_utf8();
            charge(length)?;
            let mut content = String::with_capacity(length);
            content.extend(message.content.split(&token).flat_map(|part| [&*defused, part]).skip(1));
            message.content = content;
        }
    }
    Ok(Some(separator))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing;

    fn render(source: Option<&str>) -> Result<String, minijinja::Error> {
        let talk = [("system", "Be brief."), ("user", "One?"), ("assistant", "Yes."), ("user", "Two?")];
        let template = ChatTemplate::new(source.map(str::to_owned), &testing::tokenizer("plain"));
        template.rendering(Some(talk.map(|(role, content)| Turn { role, content }).into())).render()
    }

    #[test]
    fn the_built_in_template_is_a_transcript() {
        assert_eq!(render(None).unwrap(), "Be brief.\n\nUser: One?\nAssistant: Yes.\nUser: Two?\nAssistant:");
    }

    #[test]
    fn a_models_template_renders_as_in_transformers() {
        let source = testing::checkpoint("odd").tokenizer_files().unwrap().chat_template.clone().unwrap();
        assert_eq!(render(Some(&source)).unwrap(), testing::expected("odd").chat.unwrap());
    }

    #[test]
    fn a_templates_refusal_or_endless_loop_is_an_error() {
        let refusal = render(Some("{{ raise_exception('no system role') }}")).unwrap_err();
        assert!(refusal.to_string().contains("no system role"));
        let endless = "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
        assert!(render(Some(endless)).unwrap_err().to_string().contains("fuel"));
    }
}
