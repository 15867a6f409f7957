//! Renders a conversation as a prompt, through a Jinja chat template.

use minijinja::context;
use minijinja::value::Serde;
use serde::{Deserialize, Serialize};

use super::template_environment::{self, failure, without_generation_tags};
use super::{Roles, Tokenizer};

const TEMPLATE_NAME: &str = "chat template";
/// Marks the end of a message that is to be continued, in the rendered text. transformers uses the same mark.
const OPEN_END: &str = "CONTINUE_FINAL_MESSAGE_TAG ";

/// The templates that `--chat-template` knows by name.
pub const NAMED_TEMPLATES: [(&str, &str); 1] =
    [("dialogpt", "{% for message in messages %}{{ message.content }}{{ eos_token }}{% endfor %}")];

/// The default template writes a transcript, which a base model knows how to continue.
const BUILT_IN: &str = "\
{% for message in messages %}
{% if message.role == 'system' %}
{{ message.content | trim }}

{% else %}
{{ message.role | capitalize }}: {{ message.content | trim }}
{% endif %}
{% endfor %}
{% if add_generation_prompt %}Assistant:{% endif %}";
const BUILT_IN_STOPS: [&str; 2] = ["User:", "Assistant:"];

#[derive(Debug, Clone)]
pub struct Message {
    pub role: &'static str,
    pub content: String,
    /// The speaker's name, which only some templates use.
    pub name: Option<String>,
}

impl Message {
    pub fn turn(&self) -> Turn<'_> {
        Turn { role: self.role, content: &self.content, name: self.name.as_deref() }
    }
}

/// A message as it is sent to the sandbox.
#[derive(Serialize, Deserialize)]
pub struct Turn<'a> {
    pub role: &'a str,
    pub content: &'a str,
    pub name: Option<&'a str>,
}

/// A message as a template sees it.
#[derive(Serialize)]
struct TemplateTurn<'a> {
    role: &'a str,
    content: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<&'a str>,
}

/// What follows the last message in a prompt.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    /// The opening of the assistant's turn.
    #[default]
    NewTurn,
    /// Only what closes the message.
    Closed,
    /// Nothing, so that the model continues the message.
    Open,
}

#[derive(Clone)]
pub struct ChatTemplate {
    /// The template's Jinja source, or `None` for the built-in template.
    source: Option<String>,
    /// The special tokens, by the names that templates use.
    globals: Vec<(String, String)>,
}

impl ChatTemplate {
    /// `source` is Jinja, rendered with the settings that transformers uses.
    pub fn new(source: Option<String>, tokenizer: &Tokenizer, roles: &Roles) -> Self {
        let bounds = [("bos_token", tokenizer.start_token), ("eos_token", tokenizer.end_token)]
            .map(|(name, id)| (name.to_owned(), id.map(|id| tokenizer.token_text(id)).unwrap_or_default()));
        Self { source, globals: bounds.into_iter().chain(roles.clone()).collect() }
    }

    /// A template that can be compiled before its tokenizer is read.
    pub fn without_tokens(source: &str) -> Self {
        Self { source: Some(source.to_owned()), globals: Vec::new() }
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
    pub fn rendering<'a>(&'a self, turns: Option<Vec<Turn<'a>>>, ending: Ending) -> Rendering<'a> {
        let globals = self.globals.iter().map(|(name, text)| (&**name, &**text)).collect();
        Rendering { source: self.source(), globals, turns, ending }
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
    ending: Ending,
}

impl Rendering<'_> {
    /// The memory that a typical template needs: a copy of the messages, and an output buffer of up to twice their
    /// size.
    pub fn usual_bytes(&self) -> usize {
        const BYTES_PER_TURN: usize = 512;
        let copies = if self.ending == Ending::Open { 4 } else { 3 };
        let bytes = |turn: &Turn| copies * (turn.content.len() + turn.name.map_or(0, str::len)) + BYTES_PER_TURN;
        self.turns.iter().flatten().map(bytes).sum::<usize>() + 32 * self.source.len()
    }

    pub fn render(&self) -> Result<String, minijinja::Error> {
        let mut environment = template_environment::new()?;
        self.globals.iter().for_each(|&(name, text)| environment.add_global(name, text.to_owned()));
        environment.add_template_owned(TEMPLATE_NAME, without_generation_tags(self.source))?;
        let Some(turns) = &self.turns else { return Ok(String::new()) };
        let open = turns.last().filter(|_| self.ending == Ending::Open).map(|last| [last.content, OPEN_END].concat());
        let mut messages =
            Vec::from_iter(turns.iter().map(|&Turn { role, content, name }| TemplateTurn { role, content, name }));
        if let (Some(last), Some(content)) = (messages.last_mut(), &open) {
            last.content = content;
        }
        let mut text = environment.get_template(TEMPLATE_NAME)?.render(context! {
            messages => Serde(&messages),
            add_generation_prompt => self.ending == Ending::NewTurn,
            tools => (),
            documents => (),
        })?;
        if open.is_some() {
            let lost = || failure("it changes or drops the last message, so that cannot be continued");
            let end = text.rfind(OPEN_END.trim_end()).ok_or_else(lost)?;
            // A template that trims messages has taken the mark's space, and would have taken the message's own.
            text.truncate(if text[end..].starts_with(OPEN_END) { end } else { text[..end].trim_end().len() });
        }
        Ok(text)
    }
}

/// Stops messages from injecting special tokens, by putting a separator inside each one. The prompt is later tokenised
/// in the pieces between separators. Returns the separator, or `None` if the messages use all of U+FDD0 to U+FDEF.
/// `charge` is called with the size of each new string before it is allocated.
pub fn defuse_special_tokens<E>(
    messages: &mut [Message],
    tokenizer: &Tokenizer,
    charge: impl Fn(usize) -> Result<(), E>,
) -> Result<Option<char>, E> {
    let texts = || messages.iter().flat_map(|message| message.name.iter().chain([&message.content]));
    let unused = |separator: &char| texts().all(|text| !text.contains(*separator));
    let Some(separator) = ('\u{fdd0}'..='\u{fdef}').find(unused) else { return Ok(None) };
    for &id in tokenizer.vocabulary.special() {
        let token = tokenizer.token_text(id);
        let Some((last, _)) = token.char_indices().skip(1).last() else { continue };
        let defused = format!("{}{separator}{}", &token[..last], &token[last..]);
        let texts = messages.iter_mut().flat_map(|message| message.name.iter_mut().chain([&mut message.content]));
        for text in texts.filter(|text| text.contains(&token)) {
            let length = text.len() + text.matches(&token).count() * separator.len_utf8();
            charge(length)?;
            let mut safe = String::with_capacity(length);
            safe.extend(text.split(&token).flat_map(|part| [&*defused, part]).skip(1));
            *text = safe;
        }
    }
    Ok(Some(separator))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(source: Option<&str>) -> Result<String, minijinja::Error> {
        let talk = [("system", "Be brief."), ("user", "One?"), ("assistant", "Yes."), ("user", "Two?")];
        let template = ChatTemplate::new(source.map(str::to_owned), &crate::tokenizer::fixture("plain"), &Roles::new());
        template
            .rendering(Some(talk.map(|(role, content)| Turn { role, content, name: None }).into()), Ending::NewTurn)
            .render()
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
