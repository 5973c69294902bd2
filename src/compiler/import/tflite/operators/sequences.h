// What recurrent layers share: the layouts of their inputs, states and outputs.
#pragma once

#include "compiler/import/tflite/layers.h"
#include "compiler/ops/loops.h"

// An input as [time, batch, features]. One of rank 2 is a single step.
ey_node_t *ey_tflite_time_first(const ey_tflite_call_t *call, int position, bool is_time_major);
// The inverse, for a result like input 0.
ey_node_t *ey_tflite_like_input(const ey_tflite_call_t *call, ey_node_t *y, bool is_time_major);
// A state as [batch, units].
ey_node_t *ey_tflite_state_input(const ey_tflite_call_t *call, int position, ey_index_t batch,
                                 ey_index_t units);
// Sets the outputs of a layer that runs both ways: side by side in one, or in two.
void ey_tflite_set_both_directions(ey_tflite_call_t *call, ey_node_t *outputs[2], bool are_merged);
