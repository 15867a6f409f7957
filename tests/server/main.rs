//! The binary as users meet it: started as a process and spoken to over HTTP.

mod access;
mod bad_files;
mod bad_input;
mod chat;
mod command_line;
mod completions;
mod constraints;
mod formats;
mod gpt2;
mod harness;
mod hub;
mod load;
mod operation;
mod scoring;
