//! The test's own thread is the worker. A lost wake-up shows as a deadlock.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::explore;
use crate::mailbox::{Mailbox, MailboxReader};
use crate::modelled::{block_on, thread};
use crate::output::{Finish, OutputShape, SequenceOutput, TokenRecord};
use crate::sampling::Logprobs;

const TOKENS: [u32; 2] = [7, 9];

fn converse(top: Option<usize>, worker: impl FnOnce(&Mailbox), reader: fn(MailboxReader)) {
    let record_words = TokenRecord::words(top.map(|top| (top, false)));
    let output =
        OutputShape { prompt_records: 0, new_records: TOKENS.len(), layers: 1, record_words, mask_words: 1 }.allocate();
    let mailbox = Arc::new(Mailbox::new((), [output].into(), [].into(), thread::current(), Box::new(())));
    let held = MailboxReader(Arc::clone(&mailbox));
    let reading = loom::thread::spawn(move || reader(held));
    worker(&mailbox);
    reading.join().unwrap();
}

fn push(output: &SequenceOutput, token: u32, logprobs: Option<Logprobs>) {
    let index = output.len();
    output.write(index, 0, token, logprobs);
    output.publish(index + 1);
}

/// Waits in the order that `Mailbox::changed` asks for.
fn wait_until(mailbox: &Mailbox, mut is_ready: impl FnMut() -> bool) {
    loop {
        let changed = mailbox.changed();
        if is_ready() {
            return;
        }
        block_on(changed);
    }
}

#[test]
fn a_reader_sees_whole_records_and_all_of_them_once_it_sees_the_finish() {
    let worker = |mailbox: &Mailbox| {
        let output = &mailbox.outputs[0];
        output.set_cached_tokens(16);
        for token in TOKENS {
            push(
                output,
                token,
                Some(Logprobs { of_token: -1.0, of_set: -2.0, uncertainty: None, top: &[(token + 1, -0.5)] }),
            );
            mailbox.wake_readers();
        }
        assert!(output.end(Finish::Length) && !output.end(Finish::Cancelled));
        mailbox.wake_readers();
    };
    let reader = |reader: MailboxReader| {
        let (output, mut tokens) = (&reader.outputs[0], Vec::new());
        wait_until(&reader, || {
            let finish = output.finish();
            for record in (tokens.len()..output.len()).map(|index| output.record(index)) {
                let token = record.token();
                assert_eq!((record.logprob(), record.set_logprob()), (Some(-1.0), Some(-2.0)));
                assert_eq!((record.top().collect(), output.cached_tokens()), (vec![(token + 1, -0.5)], 16));
                tokens.push(token);
            }
            finish.is_some()
        });
        assert_eq!((&tokens[..], output.finish()), (&TOKENS[..], Some(Finish::Length)));
    };
    explore(3, move || converse(Some(1), worker, reader));
}

#[test]
fn each_token_is_drawn_under_its_own_mask() {
    let worker = |mailbox: &Mailbox| {
        let output = &mailbox.outputs[0];
        for generated in 0..TOKENS.len() {
            while output.mask(generated).is_none() {
                thread::park();
            }
            push(output, output.mask(generated).unwrap()[0].load(Relaxed).trailing_zeros(), None);
            mailbox.wake_readers();
        }
    };
    let reader = |reader: MailboxReader| {
        for (index, token) in TOKENS.into_iter().enumerate() {
            reader.allow(0, &[1 << token]);
            wait_until(&reader, || reader.outputs[0].len() > index);
            assert_eq!(reader.outputs[0].record(index).token(), token);
        }
    };
    explore(3, move || converse(None, worker, reader));
}

#[test]
fn a_reader_hears_of_the_start_and_its_leaving_wakes_the_worker() {
    let worker = |mailbox: &Mailbox| {
        mailbox.mark_started();
        while !mailbox.outputs[0].is_cancelled() {
            thread::park();
        }
    };
    explore(3, move || converse(None, worker, |reader| block_on(reader.until_started())));
}

#[test]
fn a_reader_that_waits_for_the_finish_gets_every_token() {
    let worker = |mailbox: &Mailbox| {
        TOKENS.into_iter().for_each(|token| push(&mailbox.outputs[0], token, None));
        mailbox.outputs[0].end(Finish::StopToken);
        mailbox.wake_readers();
    };
    let reader = |reader: MailboxReader| {
        block_on(reader.until_finished());
        assert_eq!(Vec::from_iter(reader.outputs[0].reply()), TOKENS);
    };
    explore(3, move || converse(None, worker, reader));
}
