//! `generate` and `chat` on pipes. `tests/operation/test_terminal.py` has them on a terminal.

use std::io::Read;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::harness::*;

#[test]
fn each_flag_means_what_its_field_does() {
    let server = Server::tiny("plain", &[]);
    let plain = server.choice(json!({"prompt": "The gate", "temperature": 1, "seed": 5, "max_tokens": 60}));
    let stop: String = text(&plain["text"]).chars().filter(char::is_ascii_alphabetic).skip(3).take(1).collect();
    let cases: [(&[&str], Value); 12] = [
        (&["--temperature", "0"], json!({"temperature": 0})),
        (&["--top-k", "3"], json!({"top_k": 3})),
        (&["--top-p", "0.3"], json!({"top_p": 0.3})),
        (&["--min-p", "0.3"], json!({"min_p": 0.3})),
        (&["--repetition-penalty", "3"], json!({"repetition_penalty": 3})),
        (&["--presence-penalty", "-2"], json!({"presence_penalty": -2})),
        (&["--frequency-penalty", "-2"], json!({"frequency_penalty": -2})),
        (&["--logit-bias", r#"{"70": 9}"#], json!({"logit_bias": {"70": 9}})),
        (&["--stop", "zzz", "--stop", &stop], json!({"stop": ["zzz", stop]})),
        (&["--truncate-prompt-tokens", "1"], json!({"truncate_prompt_tokens": 1})),
        (&["--guided-choice", "yes", "--guided-choice", "no"], json!({"guided_choice": ["yes", "no"]})),
        (&["--echo"], json!({"echo": true})),
    ];
    for (flags, fields) in cases {
        let expected =
            server.choice(merged(json!({"prompt": "The gate", "temperature": 1, "seed": 5, "max_tokens": 60}), fields));
        assert_ne!(expected["text"], plain["text"], "{flags:?} changes nothing here");
        let got = success(local("generate", "plain", flags).args(["The gate", "--seed", "5", "--max-tokens", "60"]));
        assert_eq!(got, format!("{}\n", text(&expected["text"])), "{flags:?}");
    }
}

#[test]
fn samples_come_in_order_and_a_piped_prompt_loses_its_last_line_break() {
    let reply = Server::tiny("plain", &[])
        .post(COMPLETIONS, json!({"prompt": "One\ntwo", "n": 3, "seed": 2, "max_tokens": 128}));
    let samples: Vec<String> =
        list(&reply["choices"]).iter().map(|choice| format!("{}\n", text(&choice["text"]))).collect();
    let ended = piped(&mut local("generate", "plain", &["-n", "3", "--seed", "2"]), "\u{feff}One\r\ntwo\r\n");
    assert_eq!((ended.with(0), &*ended.errors), (&*samples.join("====================\n"), ""));
    let whole = success(&mut local("generate", "plain", &["One\ntwo", "-n", "3", "--seed", "2", "--json"]));
    assert_eq!(json_lines(&whole)[0]["choices"], reply["choices"]);
}

#[test]
fn exit_codes_tell_a_mistake_from_a_failure() {
    let run = |flags: &[&str], input: &[u8]| piped(&mut local("generate", "plain", flags), input);
    run(&["--top-p", "2"], b"a").refused(2, "--top-p: must be from 0 to 1");
    run(&["--temperature", "nan"], b"a").refused(2, "--temperature");
    run(&["-n", "0"], b"a").refused(2, "-n: must be");
    run(&[], "word ".repeat(300).as_bytes()).refused(1, "--prompt-overflow window");
    run(&[], b"caf\xe9 au lait").refused(1, "UTF-8");
    run(&["--model", "./absent"], b"a").refused(1, "./absent");
}

#[test]
fn a_closed_pipe_ends_each_command_quietly() {
    let folder = tempfile::tempdir().unwrap();
    let line = |id| {
        json!({"custom_id": format!("{id}"), "url": COMPLETIONS, "body": {}, "text": "Some words here."}).to_string()
            + "\n"
    };
    std::fs::write(folder.path().join("in.jsonl"), (0..20_000).map(line).collect::<String>()).unwrap();
    let endless = ["a", "-n", "50", "--max-tokens", "16384", "--context-overflow", "slide", "--ignore-eos"];
    let cases: [(&str, &[&str]); 4] = [
        ("generate", &endless),
        ("score", &["in.jsonl"]),
        ("score", &["in.jsonl", "--to", "jsonl"]),
        ("batch", &["in.jsonl"]),
    ];
    for (subcommand, flags) in cases {
        let mut command = local(subcommand, "plain", flags);
        let command =
            command.current_dir(&folder).env("RUST_LOG", "warn").stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = command.spawn().unwrap();
        process.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
        let output = process.wait_with_output().unwrap();
        assert_eq!((output.status.code(), &*String::from_utf8_lossy(&output.stderr)), (Some(0), ""), "{subcommand}");
    }
}

#[test]
fn chat_remembers_its_turns_until_it_is_reset() {
    let server = Server::tiny("plain", &[]);
    let answer = |turns: &[&str]| {
        let turns = ["user", "assistant"].into_iter().cycle().zip(turns.iter().copied());
        let messages = [("system", "Be brief.")].into_iter().chain(turns);
        let messages: Value = messages.map(|(role, content)| json!({"role": role, "content": content})).collect();
        let reply = server.post(CHAT, json!({"messages": messages, "seed": 3, "max_tokens": 12}));
        text(&reply["choices"][0]["message"]["content"]).to_owned()
    };
    let (first, fresh) = (answer(&["One?"]), answer(&["Two?"]));
    let second = answer(&["One?", &first, "Two?"]);
    assert_ne!(second, fresh);
    let mut command = local("chat", "plain", &["--system", "Be brief.", "--seed", "3", "--max-tokens", "12"]);
    let ended = piped(&mut command, "One?\n\nTwo?\n/reset\nTwo?\n/exit\nThree?\n");
    assert_eq!(ended.with(0), format!("{first}\n{second}\n{fresh}\n"));
}

#[cfg(unix)]
#[test]
fn bash_completes_commands_and_flags() {
    let script = success(binary().args(["completions", "bash"]));
    let complete = |words: &str| {
        let ask = r#"COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); $(complete -p gpt2-server | grep -o '_gpt2[^ ]*') gpt2-server "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
        piped(&mut std::process::Command::new("bash"), format!("{script}\nCOMP_WORDS=(gpt2-server {words})\n{ask}\n"))
            .out
    };
    assert_eq!(complete("gen"), "generate\n");
    assert_eq!(complete("generate --num-b"), "--num-beams\n");
    assert_eq!(complete("score --by t"), "tokens totals\n");
}
