use std::alloc::System;

use cap::Cap;

/// It has no limit, except in the sandbox for grammars and templates.
#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, usize::MAX);

#[allow(unsafe_code)]
fn main() -> std::process::ExitCode {
    // SAFETY: nothing has run yet that could start a thread.
    unsafe { gpt2_server::main(&HEAP) }
}
