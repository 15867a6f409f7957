// Ends a pass by adding the step number to a running sum, which the host checks against its own. On Metal, wgpu does
// not report failed commands, so their stale results would otherwise be taken for answers.

@group(0) @binding(5) var<storage, read_write> receipt: u32;

@compute @workgroup_size(1)
fn main() {
    receipt += table[STEP_AT];
}
