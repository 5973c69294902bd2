// The host program: what the VM runs to work out sizes and to submit kernels.
//
// An instruction is a run of 32-bit words. The first holds the opcode in its low byte, and the
// instruction's length in words above that. Opcode numbers are never reused.
//
// A function has integer registers (i below; 64-bit, zero at entry) and buffer registers (b below;
// empty at entry, released on return). Other operands are numbers, strings (s), or targets (t),
// which count words from the start of the function. Buffers are dense and have no type.
#pragma once

#include <stdint.h>

#define EY_BYTECODE_HEAD(opcode, length) ((uint32_t)(opcode) | (uint32_t)(length) << 8)
#define EY_BYTECODE_OPCODE(head) ((head)&0xFFu)
#define EY_BYTECODE_LENGTH(head) ((head) >> 8)

// A range is three words: a source, i:offset and i:length, in bytes. The source is a position in
// the enclosing block's list of buffers or, with this bit set, a constant of the module.
#define EY_RANGE_CONSTANT 0x80000000u

// A tensor operand is b:buffer, dtype, rank, and then i:size for each dimension.

typedef enum {
  EY_VM_RETURN = 0,
  EY_VM_JUMP = 1,          // t
  EY_VM_JUMP_IF_ZERO = 2,  // i t

  EY_VM_INTEGER = 3,  // i:result low high
  EY_VM_MOVE = 4,     // i:result i
  // i:result i i. Overflow fails the call. DIV and MOD are ey_floor_div and ey_floor_mod.
  EY_VM_ADD = 5,
  EY_VM_MUL = 6,
  EY_VM_DIV = 7,
  EY_VM_MOD = 8,
  EY_VM_MIN = 9,
  EY_VM_MAX = 10,
  // i:x i:y s:message. Fails the call with INVALID_ARGUMENT, the message and both values.
  EY_VM_REQUIRE_EQUAL = 11,
  EY_VM_REQUIRE_AT_MOST = 12,  // x <= y

  EY_VM_INPUT = 13,       // b:result input
  EY_VM_INPUT_SIZE = 14,  // i:result input dimension
  // output b i:size... The output has its port's type. Two outputs, or an output and an input,
  // a constant or a global, may share a buffer.
  EY_VM_OUTPUT = 15,
  EY_VM_CONSTANT = 16,  // b:result constant
  EY_VM_ALLOCATE = 17,  // b:result i:bytes. The contents are undefined.
  EY_VM_SLAB = 18,      // b:result i:bytes. Memory that only the next block uses; the VM reuses it.
  EY_VM_ALIAS = 19,     // b:result b
  EY_VM_RELEASE = 20,   // b
  // b:result b:source. Empties the source, and gives a buffer with the same contents that may be
  // written: the same one if the VM allocated it and nothing else refers to it, otherwise a copy.
  EY_VM_TAKE = 21,
  // i:result b dtype. Waits for earlier work and reads the first element, an integer or a bool.
  EY_VM_READ = 22,

  // A global holds a buffer and the sizes that were stored with it.
  EY_VM_GLOBAL_LOAD = 23,   // global b:result i:result...
  EY_VM_GLOBAL_STORE = 24,  // global b i...

  // block t:after key_count i:key... b...
  // Submits, after all earlier work, the commands up to the next END_BLOCK, each ordered after the
  // one before. Only commands and integer arithmetic (INTEGER to MAX) lie between. That arithmetic
  // starts from the keys alone and its results are not read after the block, so the VM may keep
  // the recording and jump to `after` whenever the keys are the same. `block` numbers the blocks
  // of one function.
  EY_VM_BLOCK = 25,
  EY_VM_END_BLOCK = 26,
  // kernel i:workgroups i:scratch_bytes s:origin s:fault i:operations i:size... range...
  // `kernel` counts from the variant's first, and its record says how many sizes and ranges follow.
  // `origin` lists the model's node names, one to a line, and `operations` counts arithmetic; both
  // are for profiles. If the kernel reports a fault, the call fails with OUT_OF_RANGE and `fault`.
  EY_VM_DISPATCH = 27,
  EY_VM_COPY = 28,  // range:source range:target

  // s:name s:attributes input_count output_count tensor...
  // Calls the function that the application registered as `name`, in order on the queue. The
  // outputs are already allocated.
  EY_VM_HOST_CALL = 29,
  EY_VM_RANK = 30,  // i:rank i:rank_count, both results; 0 and 1 with no collective provider
  // kind reduction dtype b:send b:receive i:count group_count group_size rank...
  // Runs within the group that lists this rank, which also gives the ranks' order; no groups means
  // all ranks. The root is a group's first rank. `count` is the elements that each rank sends. For
  // SEND_RECEIVE each group is a source and a target. A rank that gets nothing receives zeros.
  EY_VM_COLLECTIVE = 31,
  EY_VM_SET_CONSTANT = 32,  // constant b. Only in a preparer, and for a derived constant.

  // With several devices, the first one's program runs the call, and its registers hold the others'
  // buffers too. Each device has a timeline of its own, and only a transfer orders one after
  // another.
  //
  // b:result b:source i:bytes from to
  // Gives the device `to` the bytes that `from` has, once the work submitted there so far is done.
  EY_VM_TRANSFER = 33,
  // device function size_count input_count i:size... b:input... b:result...
  // Runs that device's code for a part, which submits its work and does not wait for it.
  EY_VM_CALL_PART = 34,
  EY_VM_ENTER_PART = 35,  // size_count i:result... b:result... Takes the call's sizes and inputs.
  EY_VM_LEAVE_PART = 36,  // b... Gives the call its results.
} ey_vm_opcode_t;

typedef enum {
  EY_COLLECTIVE_ALL_GATHER = 0,
  EY_COLLECTIVE_ALL_REDUCE = 1,
  EY_COLLECTIVE_ALL_TO_ALL = 2,
  EY_COLLECTIVE_BROADCAST = 3,
  EY_COLLECTIVE_REDUCE = 4,
  EY_COLLECTIVE_REDUCE_SCATTER = 5,
  EY_COLLECTIVE_SEND = 6,
  EY_COLLECTIVE_RECEIVE = 7,
  EY_COLLECTIVE_SEND_RECEIVE = 8,
} ey_collective_kind_t;

typedef enum {
  EY_REDUCTION_SUM = 0,
  EY_REDUCTION_PRODUCT = 1,
  EY_REDUCTION_MINIMUM = 2,
  EY_REDUCTION_MAXIMUM = 3,
  EY_REDUCTION_AVERAGE = 4,
} ey_collective_reduction_t;
