//! Checks, at every allocation, that each shape of request uses no more heap than it has been charged for.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use serde_json::{Map, Value, json};

use super::{LONG, start};
use crate::memory::TOKENIZER_SCRATCH_BYTES;
use crate::testing::heap;

const COMPLETIONS: &str = "/v1/completions";
const CHAT: &str = "/v1/chat/completions";
const RESPONSES: &str = "/v1/responses";
const SURPRISAL: &str = "/v1/surprisal";

/// Heap for the connection and the reply chunk being written. The memory plan's overhead covers both.
const CONNECTION_BYTES: usize = 128 * 1024;
/// Adds the scratch memory that the tokenizer uses on ordinary text.
const PROSE_BYTES: usize = CONNECTION_BYTES + 768 * 1024;

struct Shape {
    name: &'static str,
    path: &'static str,
    body: String,
    status: u16,
    /// The heap that the request may use without being charged.
    overhead_bytes: usize,
}

fn shape(name: &'static str, path: &'static str, status: u16, body: Value) -> Shape {
    Shape { name, path, body: body.to_string(), status, overhead_bytes: CONNECTION_BYTES }
}

/// Makes a shape whose texts are longer than a few words.
fn prose(name: &'static str, path: &'static str, status: u16, body: Value) -> Shape {
    Shape { overhead_bytes: PROSE_BYTES, ..shape(name, path, status, body) }
}

fn messages(count: usize, content: &str) -> Vec<Value> {
    (0..count).map(|index| json!({"role": (["user", "assistant"][index % 2]), "content": content})).collect()
}

fn parsing_shapes() -> Vec<Shape> {
    let biases: Map<_, _> = (0..65_536).map(|id| (id.to_string(), json!(1))).collect();
    let metadata: Map<_, _> = (0..1400).map(|key| (key.to_string(), json!("a"))).collect();
    let nested = (0..20).fold(json!([]), |inner, _| json!([inner]));
    let parts = vec![json!({"type": "text", "text": "a"}); 70_000];
    vec![
        shape("ids", COMPLETIONS, 400, json!({"prompt": vec![1; (1 << 19) + 1]})),
        shape("lists of ids", COMPLETIONS, 400, json!({"prompt": vec![vec![1; 129]; 4096], "n": 0})),
        shape(
            "every list full",
            COMPLETIONS,
            400,
            json!({"prompt": vec!["a"; 4096], "stop": vec!["a"; 4096], "stop_strings": vec!["a"; 4096], "bad_words": vec!["a"; 4096], "bad_words_ids": vec![[1]; 4096], "guided_choice": vec!["a"; 1024]}),
        ),
        shape("escapes", COMPLETIONS, 400, json!({"prompt": "\na".repeat(600_000), "n": 0})),
        shape("biases", COMPLETIONS, 400, json!({"logit_bias": biases})),
        shape("content parts", CHAT, 400, json!({"messages": [{"role": "user", "content": parts}], "n": 0})),
        shape(
            "input items",
            RESPONSES,
            400,
            json!({"input": messages(4096, "a"), "instructions": "\na".repeat(600_000), "n": 0}),
        ),
        shape("metadata", RESPONSES, 200, json!({"input": "a", "metadata": metadata, "max_output_tokens": 1})),
        shape(
            "lists of parameters",
            "/",
            422,
            json!({"inputs": vec!["a"; 4096], "parameters": {"stop": vec!["a"; 4096], "bad_words": vec!["a"; 4096], "bad_words_ids": vec![[1]; 4096], "suppress_tokens": vec![1; 65_536]}}),
        ),
        shape(
            "a long wrong parameter",
            "/generate",
            422,
            json!({"inputs": "a", "parameters": {"seed": "\u{7f}".repeat(2_000_000)}}),
        ),
        shape(
            "a deep tool",
            CHAT,
            200,
            json!({"messages": messages(1, "a"), "tool_choice": "required", "tools": [{"name": "f", "parameters": {"properties": {}, "default": vec![&nested; 700]}}]}),
        ),
        shape(
            "a deep tool among others",
            CHAT,
            200,
            json!({"messages": messages(1, "a"), "tool_choice": "required", "tools": [{"name": "e"}, {"name": "f", "parameters": {"properties": {}, "default": vec![&nested; 700]}}]}),
        ),
        shape("a long key", COMPLETIONS, 200, json!({"\na".repeat(600_000): 1})),
        shape("a long wrong value", COMPLETIONS, 400, json!({"n": "\u{7f}".repeat(2_000_000)})),
        shape("a long wrong value of accents", COMPLETIONS, 400, json!({"n": "\u{300}".repeat(600_000)})),
        shape("a long wrong number", "/generate", 400, json!({"length": "\u{130}".repeat(1_000_000)})),
        shape("a long model", COMPLETIONS, 404, json!({"model": "a\n".repeat(600_000)})),
        shape("long choices", COMPLETIONS, 400, json!({"guided_choice": vec![".".repeat(2000); 1024]})),
        shape(
            "a deep schema",
            COMPLETIONS,
            200,
            json!({"guided_json": {"type": "null", "default": vec![nested; 700]}}),
        ),
        Shape {
            body: format!("length=x&prefix={}", "%ff".repeat(690_000)),
            ..shape("a form", "/generate", 400, json!({}))
        },
    ]
}

fn working_shapes() -> Vec<Shape> {
    let (words, full) = ("the river 12 é, ".repeat(110_000), vec![1; 250]);
    let sliding = |stream: bool| json!({"max_tokens": 6000, "context_overflow": "slide", "ignore_eos": true, "logprobs": 20, "stream": stream});
    let largest_piece = |name, prompt: String| Shape {
        overhead_bytes: TOKENIZER_SCRATCH_BYTES,
        ..shape(name, "/tokenize", 200, json!({"prompt": prompt}))
    };
    vec![
        prose("a long prompt", COMPLETIONS, 200, json!({"prompt": words, "truncate_prompt_tokens": 9})),
        shape(
            "many sequences",
            COMPLETIONS,
            200,
            json!({"prompt": vec!["a"; 4096], "max_tokens": 1, "stop": ["b".repeat(1024)]}),
        ),
        shape(
            "many masks",
            COMPLETIONS,
            200,
            json!({"prompt": vec!["a"; 32], "n": 64, "max_tokens": 2, "guided_regex": "[a-z]+"}),
        ),
        shape(
            "echoes",
            COMPLETIONS,
            200,
            json!({"prompt": vec![&full; 64], "echo": true, "logprobs": 20, "max_tokens": 0}),
        ),
        shape(
            "streamed echoes",
            COMPLETIONS,
            200,
            json!({"prompt": vec![&full; 64], "echo": true, "logprobs": 20, "stream": true}),
        ),
        shape(
            "many searches",
            COMPLETIONS,
            200,
            json!({"prompt": vec!["a"; 32], "num_beams": 32, "n": 4, "max_tokens": 4, "logprobs": 20}),
        ),
        shape(
            "constrained searches",
            COMPLETIONS,
            200,
            json!({"prompt": vec!["a"; 32], "num_beams": 16, "max_tokens": 2, "guided_regex": "[a-z]+"}),
        ),
        shape(
            "many bans",
            COMPLETIONS,
            200,
            json!({"bad_words": vec!["a b c"; 4096], "bad_words_ids": vec![vec![1; 65]; 4096], "suppress_tokens": vec![1; 65_536]}),
        ),
        shape(
            "healed prompts",
            COMPLETIONS,
            200,
            json!({"prompt": vec!["the rain and th"; 1024], "n": 4, "max_tokens": 1, "token_healing": true}),
        ),
        prose("suggestions", "/v1/suggestions", 200, json!({"prompt": words, "n": 10, "words": 8})),
        shape("a long reply", COMPLETIONS, 200, sliding(false)),
        shape("a long stream", COMPLETIONS, 200, sliding(true)),
        shape(
            "chat alternatives",
            CHAT,
            200,
            json!({"messages": messages(1, "a"), "n": 128, "max_tokens": 40, "logprobs": true, "top_logprobs": 20}),
        ),
        prose("many messages", CHAT, 200, json!({"messages": messages(4095, "a"), "max_tokens": 1})),
        prose(
            "long messages",
            CHAT,
            200,
            json!({"messages": messages(3, &words[..510_000]), "truncate_prompt_tokens": 9, "max_tokens": 1}),
        ),
        prose(
            "special tokens in a message",
            CHAT,
            400,
            json!({"messages": messages(1, &"<|endoftext|>".repeat(150_000))}),
        ),
        prose(
            "full texts",
            "/models/plain",
            200,
            json!({"inputs": &words[..510_000], "parameters": {"truncate": 9, "num_return_sequences": 8}}),
        ),
        prose(
            "a streamed full text",
            "/generate_stream",
            200,
            json!({"inputs": words, "parameters": {"truncate": 9, "return_full_text": true}}),
        ),
        shape(
            "candidates",
            "/generate",
            200,
            json!({"inputs": "a", "parameters": {"best_of": 128, "do_sample": true, "max_new_tokens": 30, "decoder_input_details": true, "top_n_tokens": 20}}),
        ),
        prose(
            "a conversation",
            "/models/plain",
            200,
            json!({"inputs": {"text": "a", "past_user_inputs": vec![&words[..340]; 2047], "generated_responses": vec!["a"; 2047]}}),
        ),
        shape(
            "a long streamed response",
            RESPONSES,
            200,
            json!({"input": "a", "max_output_tokens": 1200, "context_overflow": "slide", "ignore_eos": true, "top_logprobs": 20, "stream": true}),
        ),
        prose(
            "long instructions",
            RESPONSES,
            200,
            json!({"input": "a", "instructions": &words[..510_000], "truncate_prompt_tokens": 9, "stream": true}),
        ),
        shape("samples", "/generate", 200, json!({"nsamples": 128, "length": 100})),
        shape("embeddings", "/v1/embeddings", 200, json!({"input": vec!["a"; 4096]})),
        prose(
            "word vectors",
            "/v1/embeddings",
            200,
            json!({"input": &words[..34_000], "pooling": "words", "layer": [0, 1]}),
        ),
        prose(
            "a page of token vectors",
            "/v1/embeddings",
            200,
            json!({"input": &words[..340_000], "pooling": "tokens", "max_vectors": 2000, "stride": 4, "layer": 0}),
        ),
        shape(
            "distributions",
            COMPLETIONS,
            200,
            json!({"prompt": full, "echo": true, "logprobs": -1, "max_tokens": 4, "num_beams": 4}),
        ),
        shape(
            "streamed distributions",
            COMPLETIONS,
            200,
            json!({"prompt": full, "echo": true, "logprobs": -1, "max_tokens": 4, "stream": true}),
        ),
        prose("tokens", "/tokenize", 200, json!({"prompt": words})),
        shape("stray bytes", "/detokenize", 200, json!({"tokens": vec![200; 500_000]})),
        prose("scored words", SURPRISAL, 200, json!({"input": "a ".repeat(20_000), "bow_correction": true})),
        prose("entropies", SURPRISAL, 200, json!({"input": "a ".repeat(20_000), "entropy": true})),
        prose("a summary", SURPRISAL, 200, json!({"input": "a ".repeat(50_000), "summary_only": true, "stride": 255})),
        shape("many scored texts", SURPRISAL, 200, json!({"input": vec!["a"; 4096], "context": vec!["b"; 4096]})),
        prose("a long context", SURPRISAL, 200, json!({"input": vec!["a"; 512], "context": words})),
        prose(
            "a long separator",
            SURPRISAL,
            400,
            json!({"input": vec!["a"; 4096], "context": "a", "separator": words}),
        ),
        prose(
            "a table's rows",
            SURPRISAL,
            200,
            json!({"input": Vec::from_iter((0..20_000).map(|row| row.to_string())), "group_by": Vec::from_iter((0..20_000).map(|row| row / 10)), "order_by": Vec::from_iter((0..20_000).map(|row| row % 10)), "summary_only": true, "page": [0, 1]}),
        ),
        prose(
            "a table's groups",
            SURPRISAL,
            200,
            json!({"input": vec!["a"; 20_000], "group_by": Vec::from_iter(0..20_000), "order_by": vec![1; 20_000], "check_only": true}),
        ),
        prose(
            "each word afresh",
            SURPRISAL,
            200,
            json!({"input": "a b ".repeat(1000), "context_words": 1, "layer": "all", "variance": true, "alternatives": 5}),
        ),
        prose(
            "a page of a long text",
            SURPRISAL,
            200,
            json!({"input": "the é ".repeat(20_000), "page": [9, 99], "context_words": 1}),
        ),
        largest_piece("the largest piece", "!'".repeat(9200)),
        largest_piece("the largest piece of bytes", "\u{7f}".repeat(18_400)),
    ]
}

/// Allocates nothing, so that only the server is measured.
fn status_of(address: SocketAddr, request: &[u8]) -> u16 {
    let (mut stream, mut line) = (TcpStream::connect(address).unwrap(), [0; 12]);
    stream.write_all(request).unwrap();
    stream.read_exact(&mut line).unwrap();
    std::io::copy(&mut stream, &mut std::io::sink()).unwrap();
    std::str::from_utf8(&line[9..]).unwrap().parse().unwrap()
}

fn assert_charged(model: &str, shapes: Vec<Shape>) {
    let (host, address) = start(model, LONG, |backend| backend).run();
    let request = |path: &str, body: &str| {
        format!("POST {path} HTTP/1.1\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len())
    };
    // The first request builds the tokenizer's pattern.
    assert_eq!(status_of(address, request(COMPLETIONS, r#"{"prompt": "the river 12 é,\n"}"#).as_bytes()), 200);
    let mut faults = Vec::new();
    for Shape { name, path, body, status, overhead_bytes } in shapes {
        let (request, mut answered) = (request(path, &body), 0);
        let growth = heap::growth_during(&host.budget, || {
            answered = status_of(address, request.as_bytes());
            while host.budget.used() > 0 {
                std::thread::sleep(std::time::Duration::from_millis(1));
            }
        });
        println!("{name}: {answered}, {growth:?}");
        if answered != status || growth.uncharged_bytes > overhead_bytes || growth.peak_bytes < body.len() {
            faults.push(name);
        }
    }
    assert_eq!(faults, [""; 0]);
}

#[test]
fn parsing_takes_no_more_than_it_is_charged() {
    heap::run_alone(|| assert_charged("plain", parsing_shapes()));
}

#[test]
fn work_and_replies_take_no_more_than_they_are_charged() {
    heap::run_alone(|| assert_charged("plain", working_shapes()));
}

#[test]
fn a_models_own_template_takes_no_more_than_it_is_charged() {
    heap::run_alone(|| {
        assert_charged("odd", working_shapes().into_iter().filter(|shape| shape.path == CHAT).collect())
    });
}
