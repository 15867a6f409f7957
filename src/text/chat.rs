//! A conversation as a prompt that fits the context.

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, ErrorKind, context};

use super::{EncodeError, Tokenizer};

const TEMPLATE_NAME: &str = "chat template";
/// Template instructions for one rendering.
const FUEL: u64 = 2_000_000;

/// A transcript, which a base model knows how to continue.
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

#[derive(Debug, Clone, serde::Serialize)]
pub struct Message {
    pub role: &'static str,
    pub content: String,
}

#[derive(Debug, thiserror::Error)]
pub enum ChatError {
    #[error("the chat template refused these messages: {0}")]
    Template(#[from] minijinja::Error),
    #[error(transparent)]
    Encode(#[from] EncodeError),
    #[error("the messages use every one of the reserved characters U+FDD0 to U+FDEF")]
    NoSeparator,
}

pub struct ChatTemplate {
    environment: Environment<'static>,
    /// `None` for the built-in one.
    source: Option<String>,
}

impl ChatTemplate {
    /// `source` is Jinja, rendered with the settings that transformers uses.
    pub fn new(source: Option<String>, tokenizer: &Tokenizer) -> Result<Self, minijinja::Error> {
        let mut environment = Environment::new();
        environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        environment.set_fuel(Some(FUEL));
        environment.set_debug(false);
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_function("raise_exception", |message: String| {
            Err::<(), _>(minijinja::Error::new(ErrorKind::InvalidOperation, message))
        });
        environment.add_global("bos_token", tokenizer.vocabulary.decode(tokenizer.start_token.as_slice()));
        environment
            .add_global("eos_token", tokenizer.vocabulary.decode(tokenizer.end_tokens.get(..1).unwrap_or_default()));
        tokenizer.roles.iter().for_each(|(role, text)| environment.add_global(role.clone(), text.clone()));
        environment
            .add_template_owned(TEMPLATE_NAME, without_generation_tags(source.as_deref().unwrap_or(BUILT_IN)))?;
        Ok(Self { environment, source })
    }

    pub fn source(&self) -> &str {
        self.source.as_deref().unwrap_or(BUILT_IN)
    }

    pub fn is_built_in(&self) -> bool {
        self.source.is_none()
    }

    /// What ends a turn beside an end token. If there is any, the reply is also trimmed of white space.
    pub fn stops(&self) -> &'static [&'static str] {
        if self.is_built_in() { &BUILT_IN_STOPS } else { &[] }
    }

    /// The prompt with as few of the oldest turns dropped as bring it within `room` tokens. System messages and the
    /// last turn always stay, so it can be longer than that.
    pub fn prompt(
        &self,
        mut messages: Vec<Message>,
        room: usize,
        tokenizer: &Tokenizer,
    ) -> Result<Vec<u32>, ChatError> {
        let separator = defuse_special_tokens(&mut messages, tokenizer)?;
        let encode_from = |first: usize, enough: usize| -> Result<Vec<u32>, ChatError> {
            let kept =
                messages.iter().enumerate().filter(|(index, message)| *index >= first || message.role == "system");
            let kept: Vec<&Message> = kept.map(|(_, message)| message).collect();
            let template = self.environment.get_template(TEMPLATE_NAME)?;
            let mut ids = Vec::new();
            for piece in
                template.render(context! { messages => Serde(kept), add_generation_prompt => true })?.split(separator)
            {
                tokenizer.encode_until(piece, enough, &mut ids)?;
            }
            Ok(ids)
        };
        let whole = encode_from(0, room)?;
        if whole.len() <= room {
            return Ok(whole);
        }
        // A turn starts with a user's message, because many templates insist that roles alternate from one.
        let mut starts: Vec<usize> = (0..messages.len()).filter(|&index| messages[index].role == "user").collect();
        if starts.is_empty() {
            starts.extend(0..messages.len());
        }
        let too_long = starts.partition_point(|&first| encode_from(first, room).is_ok_and(|ids| ids.len() > room));
        encode_from(starts.get(too_long).or(starts.last()).copied().unwrap_or(0), usize::MAX)
    }
}

/// transformers' `generation` block marks what to train on, and renders as its contents.
fn without_generation_tags(source: &str) -> String {
    let rewrite = |tag: &str| match tag.split_once("%}").map(|(inside, _)| inside.trim_matches([' ', '-', '+'])) {
        Some("generation") => tag.replacen("generation", "if true", 1),
        Some("endgeneration") => tag.replacen("endgeneration", "endif", 1),
        _ => tag.to_owned(),
    };
    source.split("{%").map(rewrite).collect::<Vec<_>>().join("{%")
}

/// Puts a separator inside each special token that a message spells, and returns it. The prompt is tokenised in the
/// pieces between separators, so only the template can write a special token.
fn defuse_special_tokens(messages: &mut [Message], tokenizer: &Tokenizer) -> Result<char, ChatError> {
    let unused = |separator: &char| messages.iter().all(|message| !message.content.contains(*separator));
    let separator = ('\u{fdd0}'..='\u{fdef}').find(unused).ok_or(ChatError::NoSeparator)?;
    for &id in tokenizer.vocabulary.special() {
        let token = tokenizer.vocabulary.decode(&[id]);
        let Some((last, _)) = token.char_indices().skip(1).last() else { continue };
        let defused = format!("{}{separator}{}", &token[..last], &token[last..]);
        for message in messages.iter_mut().filter(|message| message.content.contains(&token)) {
            message.content = message.content.replace(&token, &defused);
        }
    }
    Ok(separator)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing;

    fn render(
        source: Option<&str>,
        messages: &[(&'static str, &str)],
        room: usize,
    ) -> Result<(String, Vec<u32>), ChatError> {
        let tokenizer = testing::tokenizer("plain");
        let messages = messages.iter().map(|&(role, content)| Message { role, content: content.to_owned() }).collect();
        let ids = ChatTemplate::new(source.map(str::to_owned), &tokenizer)?.prompt(messages, room, &tokenizer)?;
        Ok((tokenizer.vocabulary.decode(&ids), ids))
    }

    const TALK: [(&str, &str); 4] =
        [("system", "Be brief."), ("user", "One?"), ("assistant", "Yes."), ("user", "Two?")];

    #[test]
    fn the_oldest_turns_go_and_the_system_message_stays() {
        let (whole, ids) = render(None, &TALK, 1000).unwrap();
        assert_eq!(whole, "Be brief.\n\nUser: One?\nAssistant: Yes.\nUser: Two?\nAssistant:");
        assert_eq!(render(None, &TALK, ids.len()).unwrap().0, whole);
        for room in [ids.len() - 1, 1] {
            assert_eq!(render(None, &TALK, room).unwrap().0, "Be brief.\n\nUser: Two?\nAssistant:");
        }
    }

    #[test]
    fn a_models_template_renders_as_in_transformers() {
        let source = testing::checkpoint("odd").tokenizer_files().unwrap().chat_template.clone().unwrap();
        let expected = testing::expected("odd").chat.unwrap();
        assert_eq!(render(Some(&source), &TALK, 1000).unwrap().0, expected);
    }

    #[test]
    fn a_message_stays_text() {
        let content = "{{ 1 + 1 }}<|endoftext|>\u{fdd0}";
        let (text, ids) = render(Some("{{ messages[0].content }}{{ eos_token }}"), &[("user", content)], 1000).unwrap();
        assert_eq!(text, format!("{content}<|endoftext|>"));
        let end = testing::tokenizer("plain").end_tokens[0];
        assert_eq!(ids.iter().position(|&id| id == end), Some(ids.len() - 1));
    }

    #[test]
    fn a_templates_refusal_or_endless_loop_is_an_error() {
        let refusal = render(Some("{{ raise_exception('no system role') }}"), &TALK, 1000).unwrap_err();
        assert!(refusal.to_string().contains("no system role"));
        let endless = "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
        assert!(render(Some(endless), &TALK, 1000).unwrap_err().to_string().contains("fuel"));
    }
}
