// Moving bytes. WebGPU moves only whole words, and never within one buffer. A word that is partly
// written is read back first, and a copy within a buffer goes through another.
#include <string.h>

#include "runtime/drivers/webgpu/device.h"

#define WORD 4
// WebGPU keeps a copy of what is written until the device has taken it, so a large upload waits
// after each piece of this size.
#define LARGEST_PIECE EY_WGPU_LARGEST_READ

static ey_webgpu_place_t after(ey_webgpu_place_t place, uint64_t bytes) {
  return (ey_webgpu_place_t){place.memory, place.offset + bytes};
}

static ey_webgpu_place_t word_of(ey_webgpu_place_t place) {
  return (ey_webgpu_place_t){place.memory, place.offset / WORD * WORD};
}

// The next part of a transfer: whole words in one GPU buffer, or else some bytes of one word.
static uint64_t piece_size(const ey_webgpu_device_t *device, ey_webgpu_place_t place,
                           uint64_t size) {
  if (place.offset % WORD || size < WORD) return EY_MIN(size, WORD - place.offset % WORD);
  return ey_webgpu_window(device, place, EY_MIN(size / WORD * WORD, LARGEST_PIECE)).size;
}

static ey_status_t read_words(ey_webgpu_device_t *device, ey_webgpu_place_t source, void *data,
                              uint64_t size) {
  ey_wgpu_window_t window = ey_webgpu_window(device, source, size);
  return ey_wgpu_read(device->gpu, &window, data);
}

static void write_words(ey_webgpu_device_t *device, const void *data, ey_webgpu_place_t target,
                        uint64_t size) {
  ey_wgpu_window_t window = ey_webgpu_window(device, target, size);
  ey_wgpu_write(device->gpu, &window, data);
}

ey_status_t ey_webgpu_download(ey_webgpu_device_t *device, ey_webgpu_place_t source, void *data,
                               uint64_t size) {
  char *bytes = data, word[WORD];
  if (source.memory->host) {
    memcpy(data, (char *)source.memory->host + source.offset, (size_t)size);
    return NULL;
  }
  for (uint64_t piece; size; size -= piece, bytes += piece, source.offset += piece) {
    piece = piece_size(device, source, size);
    EY_TRY(read_words(device, word_of(source), piece < WORD ? word : bytes, EY_MAX(piece, WORD)));
    if (piece < WORD) memcpy(bytes, word + source.offset % WORD, (size_t)piece);
  }
  return NULL;
}

// Whether a word's other bytes are only the padding at the end of its buffer.
static bool ends_buffer(ey_webgpu_place_t place, uint64_t size) {
  return place.offset % WORD == 0 && place.offset + size == ey_webgpu_size_of(place.memory);
}

ey_status_t ey_webgpu_upload(ey_webgpu_device_t *device, const void *data, ey_webgpu_place_t target,
                             uint64_t size) {
  const char *bytes = data;
  if (target.memory->host) {
    memcpy((char *)target.memory->host + target.offset, data, (size_t)size);
    return NULL;
  }
  for (uint64_t piece; size; size -= piece, bytes += piece, target.offset += piece) {
    char word[WORD] = {0};
    piece = piece_size(device, target, size);
    if (piece < WORD && !ends_buffer(target, piece))
      EY_TRY(read_words(device, word_of(target), word, WORD));
    if (piece < WORD) memcpy(word + target.offset % WORD, bytes, (size_t)piece);
    write_words(device, piece < WORD ? word : bytes, word_of(target), EY_MAX(piece, WORD));
    if (piece == LARGEST_PIECE) EY_TRY(read_words(device, target, word, WORD));
  }
  return NULL;
}

ey_status_t ey_webgpu_fill(ey_webgpu_device_t *device, const void *pattern, size_t pattern_size,
                           ey_webgpu_place_t target, uint64_t size) {
  size_t piece = (size_t)EY_MIN(size, LARGEST_PIECE);
  char *bytes = ey_reallocate(device->heap, NULL, piece);
  if (!bytes) return ey_out_of_memory("a fill");
  for (size_t i = 0; i < piece; i++) bytes[i] = ((const char *)pattern)[i & (pattern_size - 1)];
  ey_status_t status = NULL;
  for (uint64_t done = 0; done < size && !status; done += piece)
    status = ey_webgpu_upload(device, bytes, after(target, done), EY_MIN(piece, size - done));
  ey_free(device->heap, bytes);
  return status;
}

static ey_status_t copy_through_host(ey_webgpu_device_t *device, ey_webgpu_place_t source,
                                     ey_webgpu_place_t target, uint64_t size) {
  void *bytes = ey_reallocate(device->heap, NULL, (size_t)EY_MIN(size, LARGEST_PIECE));
  if (!bytes) return ey_out_of_memory("a copy");
  ey_status_t status = NULL;
  for (uint64_t done = 0; done < size && !status; done += LARGEST_PIECE) {
    uint64_t piece = EY_MIN(size - done, LARGEST_PIECE);
    status = ey_webgpu_download(device, after(source, done), bytes, piece);
    if (!status) status = ey_webgpu_upload(device, bytes, after(target, done), piece);
  }
  ey_free(device->heap, bytes);
  return status;
}

static void copy_words(ey_webgpu_device_t *device, ey_webgpu_place_t source,
                       ey_webgpu_place_t target, uint64_t size) {
  for (uint64_t done = 0; done < size;) {
    ey_wgpu_window_t from = ey_webgpu_window(device, after(source, done), size - done);
    ey_wgpu_window_t to = ey_webgpu_window(device, after(target, done), from.size);
    ey_wgpu_copy(device->gpu, &from, &to);
    done += to.size;
  }
}

static ey_status_t copy_within(ey_webgpu_device_t *device, ey_webgpu_place_t source,
                               ey_webgpu_place_t target, uint64_t size) {
  ey_memory_t between;
  EY_TRY(ey_webgpu_take_memory(device, size, &between));
  copy_words(device, source, (ey_webgpu_place_t){&between}, size);
  copy_words(device, (ey_webgpu_place_t){&between}, target, size);
  ey_webgpu_return_memory(device, &between);
  return NULL;
}

ey_status_t ey_webgpu_copy(ey_webgpu_device_t *device, ey_webgpu_place_t source,
                           ey_webgpu_place_t target, uint64_t size) {
  const char *from = source.memory->host;
  char *to = target.memory->host;
  if (from) return ey_webgpu_upload(device, from + source.offset, target, size);
  if (to) return ey_webgpu_download(device, source, to + target.offset, size);
  uint64_t whole = ends_buffer(target, size) ? ey_align_up(size, WORD) : size / WORD * WORD;
  if ((source.offset | target.offset) % WORD) whole = 0;
  if (source.memory->native != target.memory->native)
    copy_words(device, source, target, whole);
  else if (whole)
    EY_TRY(copy_within(device, source, target, whole));
  if (whole >= size) return NULL;
  return copy_through_host(device, after(source, whole), after(target, whole), size - whole);
}

ey_status_t ey_webgpu_read(void *state, const ey_memory_t *memory, uint64_t offset, void *data,
                           size_t size) {
  ey_webgpu_device_t *device = state;
  ey_mutex_lock(&device->lock);
  ey_status_t status = ey_webgpu_download(device, (ey_webgpu_place_t){memory, offset}, data, size);
  ey_mutex_unlock(&device->lock);
  return status;
}

ey_status_t ey_webgpu_write(void *state, const ey_memory_t *memory, uint64_t offset,
                            const void *data, size_t size) {
  ey_webgpu_device_t *device = state;
  ey_mutex_lock(&device->lock);
  ey_status_t status = ey_webgpu_upload(device, data, (ey_webgpu_place_t){memory, offset}, size);
  if (!status) status = ey_wgpu_check(device->gpu);
  ey_mutex_unlock(&device->lock);
  return status;
}
