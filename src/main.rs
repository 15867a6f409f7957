#[allow(unsafe_code)]
fn main() -> std::process::ExitCode {
    // SAFETY: nothing has run yet that could start a thread.
    unsafe { gpt2_server::main() }
}
