// Ends a pass by adding the step's number to a running sum, which the host keeps too. On Metal, wgpu does not report
// commands that failed, and without this their stale results would pass for answers.

@group(0) @binding(5) var<storage, read_write> receipt: u32;

@compute @workgroup_size(1)
fn main() {
    receipt += table[STEP_AT];
}
