//! Finds a tokenizer's files, and reads the small ones that hold its settings.

use std::collections::BTreeMap;

use serde_json::Value;

use super::blob::Blob;
use super::error::Result;
use super::folder::Folder;
use super::gguf_header::Header;

pub const TOKENIZER_JSON: &str = "tokenizer.json";
pub const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
const SPECIAL_TOKENS: &str = "special_tokens_map.json";
const ADDED_TOKENS: &str = "added_tokens.json";
pub const CHAT_TEMPLATE: &str = "chat_template.jinja";

pub const SETTINGS_FILES: [&str; 4] = [TOKENIZER_CONFIG, SPECIAL_TOKENS, ADDED_TOKENS, CHAT_TEMPLATE];

/// The sets of files that each define a tokenizer, in order of preference.
pub const DEFINITION_FILES: [&[&str]; 9] = [
    &[TOKENIZER_JSON],
    &["aitextgen.tokenizer.json"],
    &["vocab.json", "merges.txt"],
    &["aitextgen-vocab.json", "aitextgen-merges.txt"],
    &["encoder.json", "vocab.bpe"],
    &["vocab.txt"],
    &["meta.pkl"],
    &["spiece.model"],
    &["tokenizer.model"],
];

#[derive(Debug, Clone)]
pub enum TokenizerFormat {
    /// A `tokenizer.json` of the `tokenizers` library.
    Json,
    /// A vocabulary in JSON, with these merges.
    Bpe(Blob),
    WordPiece,
    SentencePiece,
    /// nanoGPT's pickled list of characters.
    Characters,
    Gguf,
}

#[derive(Debug, Clone, Default)]
pub struct AddedToken {
    pub text: String,
    /// The saved id, or `None` for a token that is only named and must be in the vocabulary already.
    pub id: Option<u32>,
    pub special: bool,
    /// `lstrip`, `rstrip`, `single_word` and `normalized`, where the files give them.
    pub matching: Value,
}

#[derive(Debug, Clone)]
pub struct TokenizerFiles {
    pub file: Blob,
    pub format: TokenizerFormat,
    /// `tokenizer_config.json`, completed by `special_tokens_map.json`.
    pub settings: Value,
    /// The added tokens in order of id, followed by those without one.
    pub added: Vec<AddedToken>,
    pub chat_template: Option<String>,
    /// The name of transformers' class for it, which may replace parts of what the file defines.
    pub class: Option<String>,
    /// Whether a file names the class. Otherwise it follows from the model's type.
    pub is_class_stated: bool,
}

/// A token is saved as its text, or as an object that holds it.
pub fn token_text(token: &Value) -> Option<&str> {
    token.as_str().or(token["content"].as_str())
}

impl TokenizerFiles {
    /// The size of the files that define it. A GGUF file counts for nothing, as only its header is read.
    pub fn text_bytes(&self) -> usize {
        (match &self.format {
            TokenizerFormat::Gguf => 0,
            TokenizerFormat::Bpe(merges) => self.file.length + merges.length,
            _ => self.file.length,
        }) as usize
    }

    pub(crate) fn find(folder: &Folder) -> Result<Option<Self>> {
        let with = |has: fn(&[&str], &Folder) -> bool| DEFINITION_FILES.iter().find(|names| has(names, folder));
        let whole = with(|names, folder| names.iter().all(|name| folder.has(name)));
        // An incomplete set of files is an error, so that GPT-2's tokenizer is not silently used instead.
        let names = whole.or_else(|| with(|names, folder| names.iter().any(|name| folder.has(name))));
        names.map(|names| Self::open(folder, names)).transpose()
    }

    /// The tokenizer that one file belongs to.
    pub(crate) fn with_file(folder: &Folder, name: &str) -> Result<Option<Self>> {
        match DEFINITION_FILES.iter().find(|names| names.contains(&name)) {
            Some(names) => Self::open(folder, names).map(Some),
            None if SETTINGS_FILES.contains(&name) => Self::find(folder),
            None if name.ends_with(".gguf") => {
                let file = folder.require(name, "check the path")?;
                Ok(Self::in_gguf(&file, &Header::read(&file)?))
            }
            None => Self::open(folder, &[name]).map(Some),
        }
    }

    pub(crate) fn in_gguf(file: &Blob, header: &Header) -> Option<Self> {
        (!header.list("tokenizer.ggml.tokens").is_empty()).then(|| Self {
            file: file.clone(),
            format: TokenizerFormat::Gguf,
            settings: Value::Null,
            added: Vec::new(),
            chat_template: header.text("tokenizer.chat_template").map(str::to_owned),
            class: None,
            is_class_stated: false,
        })
    }

    fn open(folder: &Folder, names: &[&str]) -> Result<Self> {
        let remedy = format!("this tokenizer needs {}", names.join(" and "));
        let file = folder.require(names[0], &remedy)?;
        let format = match names {
            [_, merges] => TokenizerFormat::Bpe(folder.require(merges, &remedy)?),
            [name] if name.ends_with(".txt") => TokenizerFormat::WordPiece,
            [name] if name.ends_with(".pkl") => TokenizerFormat::Characters,
            [name] if name.ends_with(".model") => TokenizerFormat::SentencePiece,
            _ => TokenizerFormat::Json,
        };
        let mut settings: serde_json::Map<String, Value> = folder.json(TOKENIZER_CONFIG)?;
        // transformers reads the older files only when the settings do not list the added tokens.
        let mut older_tokens = BTreeMap::<String, u32>::new();
        if !settings.contains_key("added_tokens_decoder") {
            settings.extend(folder.json::<serde_json::Map<_, _>>(SPECIAL_TOKENS)?);
            older_tokens = folder.json(ADDED_TOKENS)?;
        }
        let settings = Value::Object(settings);
        let inline_template = match &settings["chat_template"] {
            Value::Array(named) => {
                named.iter().find(|entry| entry["name"] == "default").map(|entry| &entry["template"])
            }
            template => Some(template),
        };
        let template = folder.file(CHAT_TEMPLATE)?.map(|file| file.settings_text()).transpose()?;
        let chat_template = template.or(inline_template.and_then(Value::as_str).map(str::to_owned));
        let class = settings["tokenizer_class"].as_str().map(str::to_owned);
        let (added, is_class_stated) = (added_tokens(&settings, older_tokens), class.is_some());
        Ok(Self { file, format, added, settings, chat_template, class, is_class_stated })
    }
}

fn added_tokens(settings: &Value, older: BTreeMap<String, u32>) -> Vec<AddedToken> {
    let token = |id: Option<u32>, saved: &Value| {
        let text = token_text(saved)?.to_owned();
        Some(AddedToken { text, id, special: id.is_none() || saved["special"] == true, matching: saved.clone() })
    };
    let roles = ["bos", "eos", "unk", "sep", "pad", "cls", "mask"].map(|role| &settings[format!("{role}_token")]);
    let others = ["additional_special_tokens", "extra_special_tokens"].map(|key| settings[key].as_array());
    let own_roles = settings["extra_special_tokens"].as_object().into_iter().flat_map(|roles| roles.values());
    let named = roles.into_iter().chain(others.into_iter().flatten().flatten()).chain(own_roles);
    let named: Vec<AddedToken> = named.filter_map(|saved| token(None, saved)).collect();

    let listed = settings["added_tokens_decoder"].as_object().into_iter().flatten();
    let mut added: Vec<_> = listed.filter_map(|(id, saved)| token(Some(id.parse().ok()?), saved)).collect();
    added.extend(older.into_iter().map(|(text, id)| AddedToken { text, id: Some(id), ..AddedToken::default() }));
    added.sort_by_key(|token| token.id);
    added.extend(named);
    added
}
