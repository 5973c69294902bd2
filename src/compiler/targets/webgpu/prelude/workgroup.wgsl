// A workgroup's arguments, faults and state. The numbers of words are those of
// format/webgpu_executable.h.
//
// In every prelude a definition starts at the margin, and its other lines are indented.

var<private> ey_thread: u32;
fn ey_unfoldable(bits: u32) -> f32 { return bitcast<f32>(bits | ey_arguments[0][0]); }
fn ey_first_workgroup() -> u32 { return ey_arguments[0][2]; }
fn ey_workgroup_count() -> u32 { return ey_arguments[0][3]; }
fn ey_place_in_grid(group: vec3u) -> u32 { return group.y * ey_arguments[1][0] + group.x; }
fn ey_iteration_limit() -> u32 { return ey_arguments[1][1]; }

// The first kernel to fault is the one reported.
fn ey_fault_if(fails: bool) {
  if (fails && atomicLoad(&ey_status[0]) == 0u) { atomicStore(&ey_status[0], ey_arguments[0][1]); }
}

// The first thread's `x`. It borrows a word of shared memory, since the kernel may fill all of it.
fn ey_uniform(x: u32) -> u32 {
  workgroupBarrier();
  var kept = 0u;
  if (ey_thread == 0u) { kept = ey_get1_shared(0u); ey_put1_shared(0u, x); }
  let agreed = workgroupUniformLoad(&ey_shared[0][0]);
  if (ey_thread == 0u) { ey_put1_shared(0u, kept); }
  workgroupBarrier();
  return agreed;
}
fn ey_uniform_64(x: vec2u) -> vec2u { return vec2u(ey_uniform(x.x), ey_uniform(x.y)); }

// ---- For the shaders of resumable.c ----

var<private> ey_state: u32;
var<private> ey_thread_count: u32;
fn ey_find_state(place: u32, state_words: u32, threads: u32) -> u32 {
  ey_state = 2u + place * state_words;
  ey_thread_count = threads;
  return ey_state;
}
fn ey_pause() { atomicStore(&ey_status[1], 1u); }

fn ey_save1(at: u32, x: u32) { atomicStore(&ey_status[at], x); }
fn ey_save2(at: u32, x: vec2u) { ey_save1(at, x.x); ey_save1(at + 1u, x.y); }
fn ey_save4(at: u32, x: vec4u) { ey_save2(at, x.xy); ey_save2(at + 2u, x.zw); }
fn ey_restore1(at: u32) -> u32 { return atomicLoad(&ey_status[at]); }
fn ey_restore2(at: u32) -> vec2u { return vec2u(ey_restore1(at), ey_restore1(at + 1u)); }
fn ey_restore4(at: u32) -> vec4u { return vec4u(ey_restore2(at), ey_restore2(at + 2u)); }

fn ey_save_shared(chunks: u32) {
  workgroupBarrier();
  for (var i = ey_thread; i < chunks; i += ey_thread_count) {
    ey_save4(ey_state + 1u + 4u * i, ey_get4_shared(4u * i));
  }
}
fn ey_restore_shared(chunks: u32) {
  for (var i = ey_thread; i < chunks; i += ey_thread_count) {
    ey_put4_shared(4u * i, ey_restore4(ey_state + 1u + 4u * i));
  }
  workgroupBarrier();
}

// A thread at a barrier is counted, and holds its next block negated until all have arrived.
fn ey_wait_for(block: i32) -> i32 { atomicAdd(&ey_status[ey_state], 1u); return -block; }
fn ey_meet(block: i32) -> i32 {
  storageBarrier();
  let is_whole = ey_restore1(ey_state) % ey_thread_count == 0u;
  storageBarrier();
  workgroupBarrier();
  return select(block, abs(block), is_whole);
}
