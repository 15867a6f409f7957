//! The `prompt` and `input` fields, which hold texts or token ids.

use serde::de::value::SeqAccessDeserializer;
use serde::de::{Deserialize, Error, SeqAccess, Unexpected};

use crate::params::SpecialTokens;
use crate::params::values::{Integer, push_limited, visited};
use crate::service::{MAX_SEQUENCES, Prompt, Texts};

enum PromptItem {
    Id(u32),
    Whole(Prompt),
}

visited!(PromptItem, "a string, a token id or a list of token ids", {
    fn visit_u64<E: Error>(self, id: u64) -> Result<PromptItem, E> {
        id.try_into().map(PromptItem::Id).map_err(|_| E::invalid_value(Unexpected::Unsigned(id), &self))
    }

    fn visit_str<E>(self, text: &str) -> Result<PromptItem, E> {
        Ok(PromptItem::Whole(Prompt::Text(text.to_owned())))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, ids: A) -> Result<PromptItem, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(ids)).map(|ids| PromptItem::Whole(Prompt::Ids(ids)))
    }
});

#[derive(Debug)]
pub struct Prompts(pub Vec<Prompt>);

visited!(Prompts, "a string, a list of token ids, or a list of either", {
    fn visit_str<E>(self, text: &str) -> Result<Prompts, E> {
        Ok(Prompts(vec![Prompt::Text(text.to_owned())]))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Prompts, A::Error> {
        let (mut ids, mut prompts) = (Vec::new(), Vec::new());
        while let Some(item) = items.next_element()? {
            match item {
                PromptItem::Id(id) if prompts.is_empty() => ids.push(id),
                PromptItem::Whole(prompt) if ids.is_empty() => push_limited(&mut prompts, prompt, MAX_SEQUENCES)?,
                _ => return Err(Error::custom("a list holds either token ids or whole prompts, not both")),
            }
        }
        Ok(Prompts(if ids.is_empty() { prompts } else { vec![Prompt::Ids(ids)] }))
    }
});

#[derive(serde::Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Side {
    Left,
    Right,
}

/// The fields that `/v1/embeddings` and `/classify` share.
#[derive(serde::Deserialize)]
pub struct InputFields {
    input: Prompts,
    add_special_tokens: Option<bool>,
    truncate_prompt_tokens: Option<Integer>,
    truncation_side: Option<Side>,
}

impl From<InputFields> for Texts {
    fn from(fields: InputFields) -> Self {
        Self {
            field: "input",
            prompts: fields.input.0,
            special_tokens: SpecialTokens::stated_or(fields.add_special_tokens, SpecialTokens::All),
            truncation: fields.truncate_prompt_tokens.map(|tokens| tokens.0),
            keeps_start: fields.truncation_side == Some(Side::Right),
        }
    }
}
