//! The binary as users meet it: started as a process, and spoken to over HTTP or through pipes.

mod access;
mod adapters;
mod autocomplete;
mod bad_files;
mod bad_input;
mod batch_command;
mod best_of;
#[cfg(target_os = "linux")]
mod bounds;
mod chat;
mod classifiers;
mod command_line;
mod completions;
mod constraints;
mod corpora;
mod decoding;
mod defaults;
mod draft_model;
mod embed_command;
mod fairness;
mod fields;
mod formats;
mod generate_command;
mod gpt2;
#[cfg(feature = "gpu")]
mod gpu;
mod guesses;
mod half_copied;
mod harness;
mod hub;
mod huggingface;
mod insides;
mod library;
mod load;
mod operation;
mod outliers;
mod outputs;
mod overflow;
mod platforms;
mod playground;
#[cfg_attr(unix, path = "processes/unix.rs")]
#[cfg_attr(windows, path = "processes/windows.rs")]
mod processes;
mod reload;
mod responses;
mod resuming;
mod score_command;
mod scoring;
mod several_models;
mod site;
mod studies;
mod tables;
mod tokenizers;
mod tool_calls;
mod trainers;
mod weights;
mod workbooks;
