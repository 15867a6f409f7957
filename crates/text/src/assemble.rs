//! Builds a `tokenizers::Tokenizer` from any [`Definition`], as transformers would.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::panic;
use std::sync::Once;

use checkpoint::{AddedToken, Algorithm, Definition, TokenizerFiles, TokenizerFormat, quoted, token_text};
use serde_json::{Value, json};
use tokenizers::models::bpe::{BPE, Vocab};
use tokenizers::models::wordpiece::WordPiece;
use tokenizers::processors::template::{SpecialToken, TemplateProcessing};
use tokenizers::{ModelWrapper, Result, Tokenizer};

use super::classes::Class;
use super::parts::{Parts, find_stage, plain};
use super::pieces::NO_SUCH_TOKEN;
use super::sentencepiece;

pub struct Assembled {
    pub tokenizer: Tokenizer,
    /// The special tokens' texts by the names of their roles, such as `eos_token`.
    pub roles: BTreeMap<String, String>,
    pub remarks: Remarks,
}

#[derive(Default)]
pub struct Remarks {
    /// Where the files disagree or say something that has no effect, and the result is still transformers'.
    pub warnings: Vec<&'static str>,
    /// Where the files have one sensible reading, which transformers does not take.
    pub notes: Vec<&'static str>,
    /// Why the tokenizer may not be the one that the model was trained with.
    pub doubt: Option<String>,
}

pub fn assemble(definition: Definition, files: &TokenizerFiles) -> Result<Assembled> {
    without_panic(|| {
        let (settings, mut added, mut remarks) = (&files.settings, files.added.clone(), Remarks::default());
        let named = files.class.as_deref().and_then(Class::named);
        if let (Some(name), None) = (&files.class, named) {
            remarks.doubt = Some(format!("its class, {}, is not known, and may change the text", quoted(name)));
        } else if settings["auto_map"].is_array() || settings["auto_map"]["AutoTokenizer"].is_array() {
            remarks.doubt = Some("auto_map names Python code of the tokenizer's own, which cannot be run here".into());
        }
        let mut roles = BTreeMap::new();
        let (mut parts, class) = match definition {
            Definition::Json(json) => {
                let unnamed = if settings["add_prefix_space"] == true { Class::Gpt2 } else { Class::Generic };
                from_json(&json, named.unwrap_or(unnamed), files, &mut remarks)?
            }
            Definition::Bpe { vocab, merges, added: own, unknown_split } => {
                if let Some(name) = unknown_split {
                    remarks.doubt = Some(format!("its pre-tokenizer, {}, is not known to be GPT-2's", quoted(&name)));
                }
                added.extend(own);
                let bpe = BPE::builder().vocab_and_merges(with_added(vocab, &added), merges).build()?;
                (Class::Gpt2.rebuild(Parts::of(bpe), settings)?, Class::Gpt2)
            }
            Definition::WordPiece(tokens) => {
                let model = WordPiece::builder().vocab(with_added(tokens.into_iter().zip(0..).collect(), &added));
                (Class::Bert.rebuild(Parts::of(model.build()?), settings)?, Class::Bert)
            }
            Definition::SentencePiece(model) => {
                let class = named.filter(|class| !matches!(class, Class::Gpt2 | Class::Bert)).unwrap_or(Class::Generic);
                let is_unigram = model.trainer.algorithm() == Algorithm::Unigram && class != Class::Llama;
                let as_unigram = is_unigram || matches!(class, Class::T5 | Class::Albert);
                if class == Class::Generic {
                    let trainer = &model.trainer;
                    let ids = [("bos", trainer.bos_id()), ("eos", trainer.eos_id()), ("unk", trainer.unk_id())];
                    let role = |(role, id)| Some((format!("{role}_token"), model.piece(id)?.to_owned()));
                    roles.extend(ids.into_iter().filter_map(role));
                }
                let parts = sentencepiece::convert(&model, as_unigram, settings["legacy"] != false)?;
                (class.rebuild(parts, settings)?, class)
            }
            Definition::Characters(characters) => {
                let vocab: Vocab = characters.into_iter().zip(0..).collect();
                let bpe = BPE::builder().vocab_and_merges(vocab, Vec::new()).build()?;
                (Parts { decoder: plain("Fuse"), ..Parts::of(bpe) }, Class::Generic)
            }
        };
        if settings["do_lower_case"] == true && class == Class::T5 {
            remarks
                .warnings
                .push("do_lower_case has no effect on a T5Tokenizer; send lower case if the model needs it");
        }
        // The word cache is per thread and bounded in entries, not bytes.
        parts.model.resize_cache(0);
        if let ModelWrapper::BPE(bpe) = &mut parts.model {
            // Even an empty cache leaves each thread an entry for every tokenizer that was ever loaded. Dropout turns
            // the cache off, and at a negative rate it drops nothing. It would turn `ignore_merges` off too.
            bpe.dropout = (!bpe.ignore_merges).then_some(-1.0);
            bpe.unk_token.get_or_insert_with(|| NO_SUCH_TOKEN.to_owned());
        }
        let mut tokenizer = parts.build()?;
        roles.extend(class.usual_roles().iter().map(|(role, text)| (format!("{role}_token"), (*text).to_owned())));
        apply_named_roles(&mut roles, settings);
        let special = |text: &String| AddedToken { text: text.clone(), special: true, ..AddedToken::default() };
        added.extend(roles.values().map(special));
        add_tokens(&mut tokenizer, &added)?;
        roles.retain(|_, text| tokenizer.token_to_id(text).is_some());

        let asked = ["bos", "eos"].map(|role| (settings[format!("add_{role}_token")] == true).then_some(role));
        let from_settings = (!matches!(files.format, TokenizerFormat::Json)).then_some(asked);
        // ALBERT's class alone lets these settings outrank its own frame.
        let is_overruled =
            class == Class::Albert && ["add_bos_token", "add_eos_token"].iter().any(|key| settings.get(key).is_some());
        if let Some(frame) = from_settings.filter(|_| is_overruled).or(class.frame()).or(from_settings) {
            set_frame(&mut tokenizer, frame.map(|role| roles.get(&format!("{}_token", role?))))?;
        }
        Ok(Assembled { tokenizer, roles, remarks })
    })
}

fn from_json(json: &str, class: Class, files: &TokenizerFiles, remarks: &mut Remarks) -> Result<(Parts, Class)> {
    let (mut parts, settings): (Parts, _) = (serde_json::from_str(json)?, &files.settings);
    let class = match class {
        _ if class.suits(&parts) => class,
        // transformers makes this exception too.
        Class::Llama if parts.is_byte_level() => Class::Generic,
        _ if files.is_class_stated => {
            remarks.doubt = Some(format!("it is not the kind of tokenizer that its class ({class:?}) is for"));
            Class::Generic
        }
        _ => {
            remarks.notes.push("tokenizer.json is not GPT-2's kind, so it is used as PreTrainedTokenizerFast uses it");
            Class::Generic
        }
    };
    let has_prefix =
        |parts: &Parts| find_stage(&parts.pre_tokenizer, "ByteLevel").map(|bytes| bytes["add_prefix_space"] == true);
    let saved = [parts.normalizer.clone(), parts.pre_tokenizer["type"].clone(), has_prefix(&parts).into()];
    parts = class.rebuild(parts, settings)?;
    let rebuilt = [parts.normalizer.clone(), parts.pre_tokenizer["type"].clone(), has_prefix(&parts).into()];
    if matches!(class, Class::Gpt2 | Class::Bert) && saved != rebuilt {
        remarks.warnings.push(
            "tokenizer.json normalises or splits text in another way than its class and tokenizer_config.json do; as \
             in transformers, those win",
        );
    }
    if settings["add_prefix_space"] == true && has_prefix(&parts) == Some(false) {
        remarks.warnings.push("add_prefix_space is set, but as in transformers, tokenizer.json wins and adds no space");
    }
    if parts.decoder.is_null() {
        parts.decoder = match &parts.model {
            _ if parts.is_byte_level() => json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true}),
            ModelWrapper::WordPiece(model) => {
                json!({"type": "WordPiece", "prefix": model.continuing_subword_prefix, "cleanup": false})
            }
            _ => return Ok((parts, class)),
        };
        remarks.notes.push("tokenizer.json has no decoder, so its kind's usual one is used; transformers uses none");
    }
    Ok((parts, class))
}

fn apply_named_roles(roles: &mut BTreeMap<String, String>, settings: &Value) {
    let tables = [settings, &settings["extra_special_tokens"], &settings["model_specific_special_tokens"]];
    for (name, saved) in tables.into_iter().filter_map(Value::as_object).flatten() {
        match token_text(saved) {
            Some(text) if name.ends_with("_token") => drop(roles.insert(name.clone(), text.to_owned())),
            None if saved.is_null() => drop(roles.remove(name)),
            _ => {}
        }
    }
}

/// Sets the tokens that `add_special_tokens` puts before and after a text.
fn set_frame(tokenizer: &mut Tokenizer, frame: [Option<&String>; 2]) -> Result<()> {
    let (mut template, mut tokens) = (vec!["$A"], Vec::new());
    for (name, text) in ["start", "end"].into_iter().zip(frame) {
        let Some((text, id)) = text.and_then(|text| Some((text, tokenizer.token_to_id(text)?))) else { continue };
        template.insert(if name == "start" { 0 } else { template.len() }, name);
        tokens.push(SpecialToken::new(name.to_owned(), vec![id], vec![text.clone()])?);
    }
    let processor = TemplateProcessing::builder().try_single(template)?.special_tokens(tokens).build()?;
    tokenizer.with_post_processor(frame.iter().any(Option::is_some).then_some(processor));
    Ok(())
}

/// Puts added tokens into the vocabulary, because `tokenizers` would renumber them if their saved ids have gaps.
fn with_added(vocab: HashMap<String, u32>, added: &[AddedToken]) -> Vocab {
    let last = vocab.values().copied().max();
    let beyond = added.iter().filter(|token| token.id > last).filter_map(|token| Some((token.text.clone(), token.id?)));
    beyond.chain(vocab).collect()
}

fn add_tokens(tokenizer: &mut Tokenizer, added: &[AddedToken]) -> Result<()> {
    let mut known: HashMap<String, tokenizers::AddedToken> =
        tokenizer.get_added_tokens_decoder().into_values().map(|token| (token.content.clone(), token)).collect();
    let mut changed = Vec::new();
    for saved in added.iter().filter(|token| token.id.is_some() || tokenizer.token_to_id(&token.text).is_some()) {
        let flag = |name: &str, default: bool| saved.matching[name].as_bool().unwrap_or(default);
        let token = match known.get(&saved.text) {
            Some(token) if token.special || !saved.special => continue,
            Some(token) => token.clone().special(true),
            None => tokenizers::AddedToken::from(&saved.text, saved.special)
                .lstrip(flag("lstrip", false))
                .rstrip(flag("rstrip", false))
                .single_word(flag("single_word", false))
                .normalized(flag("normalized", !saved.special)),
        };
        known.insert(saved.text.clone(), token.clone());
        changed.push(token);
    }
    tokenizer.add_tokens(changed)?;
    match added.iter().find(|token| token.id.is_some() && token.id != tokenizer.token_to_id(&token.text)) {
        Some(token) => Err(format!("the added token {} cannot have the id saved for it", quoted(&token.text)).into()),
        None => Ok(()),
    }
}

/// `tokenizers` panics on some files that are well formed but inconsistent.
pub fn without_panic<T>(build: impl FnOnce() -> Result<T>) -> Result<T> {
    thread_local!(static EXPECTED: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !EXPECTED.get() {
                report(panic);
            }
        }));
    });
    EXPECTED.set(true);
    let built = panic::catch_unwind(panic::AssertUnwindSafe(build));
    EXPECTED.set(false);
    built.unwrap_or_else(|_| Err("its vocabulary, merges and settings are inconsistent".into()))
}
