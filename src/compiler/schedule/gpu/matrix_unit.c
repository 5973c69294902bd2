// Reads lane layouts, and describes plain threads as one more matrix unit.
#include "compiler/schedule/gpu/matrix_unit.h"

static const ey_tile_shape_t plain_tiles[] = {
    {128, 256, 256, EY_LINE_BYTES}, {128, 128, 256, EY_LINE_BYTES},
    {128, 64, 256, EY_LINE_BYTES},  {64, 128, 256, EY_LINE_BYTES},
    {64, 64, 256, EY_LINE_BYTES},   {32, 64, 256, EY_LINE_BYTES},
    {256, 32, 256, EY_LINE_BYTES},  {128, 32, 256, EY_LINE_BYTES},
    {32, 32, 256, EY_LINE_BYTES},   {0},
};

// Thread t has row t / 16 of A and row t % 16 of B, one chunk of each, and their dot product.
const ey_matrix_unit_t ey_plain_threads = {
    .kind = EY_UNIT_THREADS,
    .m = 16,
    .n = 16,
    .k = 4,
    .lanes = 256,
    .a = {{{16}, {16, .row_step = 1}}, {{4, .column_step = 1}}},
    .b = {{{16, .row_step = 1}, {16}}, {{4, .column_step = 1}}},
    .c = {{{16, .column_step = 1}, {16, .row_step = 1}}},
    .tiles = plain_tiles,
};

ey_position_t ey_layout_position(const ey_layout_digit_t digits[EY_LAYOUT_DIGITS], int number) {
  ey_position_t position = {0, 0};
  for (int i = 0; i < EY_LAYOUT_DIGITS && digits[i].count; number /= digits[i++].count) {
    position.row += number % digits[i].count * digits[i].row_step;
    position.column += number % digits[i].count * digits[i].column_step;
  }
  return position;
}

ey_position_t ey_layout_spread(const ey_layout_digit_t digits[EY_LAYOUT_DIGITS]) {
  ey_position_t spread = {1, 1};
  for (int i = 0; i < EY_LAYOUT_DIGITS; i++) {
    if (digits[i].row_step) spread.row *= digits[i].count;
    if (digits[i].column_step) spread.column *= digits[i].count;
  }
  return spread;
}

int ey_fragment_size(const ey_lane_layout_t *layout) {
  ey_position_t spread = ey_layout_spread(layout->element);
  return spread.row * spread.column;
}

int ey_fragment_run(const ey_lane_layout_t *layout) {
  return layout->element[0].column_step == 1 ? layout->element[0].count : 1;
}
