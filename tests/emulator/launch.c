
/* Run a grid: one block at a time, and in it each thread until it waits or ends. */
#include <stdlib.h>

enum { WARP = 32, MOST_THREADS = 1024 };

u32 nctaid[3], ntid[3], ctaid[3];
char shared[1 << 18] __attribute__((aligned(64)));
const char *fault;
static Thread threads[MOST_THREADS];
static u32 count;

u64 aligned(u64 address, u64 bytes) {
  if (address % bytes) fault = "misaligned address";
  return address;
}

/* `c` holds the bounds of a segment of the warp. A lane outside them stands for the thread's own. */
static u32 read_lane(Thread *t, int lane, int is_inside, u64 *predicate) {
  if (predicate) *predicate = is_inside;
  return is_inside ? t[lane - (int)t->laneid].published : t->published;
}
static int segment(Thread *t, u32 c) { return t->laneid & (c >> 8 & 31); }
static int bound(Thread *t, u32 c) { return segment(t, c) | (c & 31 & ~(c >> 8)); }

#define SHUFFLE(mode, source, compared) \
  u32 shuffle_##mode(Thread *t, u32 b, u32 c, u64 *predicate) { \
    const int own = t->laneid, by = b & 31, lane = source; \
    return read_lane(t, lane, lane compared bound(t, c), predicate); }
SHUFFLE(up, own - by, >=)
SHUFFLE(down, own + by, <=)
SHUFFLE(bfly, own ^ by, <=)
SHUFFLE(idx, segment(t, c) | (by & ~(c >> 8)), <=)

u32 ballot(Thread *t, u32 members) {
  u32 votes = 0;
  Thread *first = t - t->laneid;
  for (int i = 0; i < WARP && first + i < threads + count; i++) votes |= !!first[i].published << i;
  return votes & members;
}

static int release(enum State state) {
  int any = 0;
  for (Thread *t = threads; t < threads + count; t++) {
    if (state == AT_WARP) t->published = t->state == AT_WARP ? t->offered : 0;
    if (t->state == state) t->state = READY, any = 1;
  }
  return any;
}

static void run_block(const Kernel *kernel, void **parameters, u64 *frames) {
  for (u32 i = 0; i < count; i++)
    threads[i] = (Thread){.tid = {i % ntid[0], i / ntid[0] % ntid[1], i / ntid[0] / ntid[1]},
                          .laneid = i % WARP, .frame = frames + i * kernel->frame_words};
  do {
    for (Thread *t = threads; t < threads + count; t++)
      if (t->state == READY) t->state = DONE, kernel->run(t, parameters);
  } while (!fault && (release(AT_WARP) || release(AT_BARRIER)));
}

/* `sizes` are the grid's and then the block's. Returns what went wrong, or null. */
const char *launch(const Kernel *kernel, const u32 *sizes, void **parameters) {
  for (int i = 0; i < 3; i++) nctaid[i] = sizes[i], ntid[i] = sizes[3 + i];
  count = ntid[0] * ntid[1] * ntid[2], fault = 0;
  const u64 blocks = (u64)nctaid[0] * nctaid[1] * nctaid[2];
  if (!blocks || !count || count > MOST_THREADS || nctaid[1] > 65535 || nctaid[2] > 65535)
    return "invalid configuration";
  u64 *frames = aligned_alloc(16, count * kernel->frame_words * sizeof *frames);
  for (u64 i = 0; i < blocks && !fault; i++) {
    ctaid[0] = i % nctaid[0], ctaid[1] = i / nctaid[0] % nctaid[1], ctaid[2] = i / nctaid[0] / nctaid[1];
    run_block(kernel, parameters, frames);
  }
  free(frames);
  return fault;
}
