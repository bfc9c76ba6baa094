// Runs a grid on the host, with a fibre for each thread of a block. A warp runs until it reaches a
// barrier or ends, and only then does the next start, so a missing barrier gives a wrong result.
#undef _FORTIFY_SOURCE  // It forbids a jump from one stack to another.
#include <setjmp.h>
#include <stdlib.h>
#include <ucontext.h>

enum { MOST_THREADS = 1024, STACK_BYTES = 128 * 1024 };
enum State { READY, AT_SHUFFLE, AT_BARRIER, DONE };
typedef struct { unsigned x, y, z; } dim3;

dim3 threadIdx, blockIdx, blockDim, gridDim;

static struct Fibre {
  jmp_buf start, resume;
  char* stack;
  int is_fresh, distance;
  enum State state;
  float offered, received;
} fibres[MOST_THREADS], *running;
static jmp_buf scheduler;
static void (*kernel)(void**);
static void** arguments;
static const char* fault;

// _setjmp, unlike swapcontext, makes no system call.
static void yield(enum State state) {
  running->state = state;
  if (!_setjmp(running->resume)) _longjmp(scheduler, 1);
}

static void live(void) {
  if (_setjmp(running->start)) kernel(arguments);
  yield(DONE);
}

static void create(struct Fibre* fibre) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = (stack_t){.ss_sp = fibre->stack = malloc(STACK_BYTES), .ss_size = STACK_BYTES};
  makecontext(&context, live, 0);
  running = fibre;
  if (!_setjmp(scheduler)) setcontext(&context);
}

static void run_thread(unsigned index) {
  threadIdx = (dim3){index % blockDim.x, index / blockDim.x % blockDim.y,
                     index / blockDim.x / blockDim.y};
  running = fibres + index;
  if (_setjmp(scheduler)) return;
  int is_fresh = running->is_fresh;
  running->is_fresh = 0;
  _longjmp(is_fresh ? running->start : running->resume, 1);
}

static unsigned count(enum State state, unsigned first, unsigned end) {
  unsigned found = 0;
  for (unsigned i = first; i < end; ++i) found += fibres[i].state == state;
  return found;
}

static void run_warp(unsigned first, unsigned end, unsigned warp) {
  while (!fault) {
    for (unsigned i = first; i < end && !fault; ++i)
      if (fibres[i].state == READY) run_thread(i);
    unsigned shuffling = count(AT_SHUFFLE, first, end);
    if (!shuffling || fault) return;
    if (shuffling != warp) fault = "only part of a warp took part in a shuffle";
    for (unsigned i = first; i < end; ++i) {
      if ((unsigned)fibres[i].distance >= warp) fault = "a shuffle reached outside its warp";
      else fibres[i].received = fibres[i ^ fibres[i].distance].offered;
      fibres[i].state = READY;
    }
  }
}

static void run_block(unsigned threads, unsigned warp, int backwards) {
  unsigned warps = (threads + warp - 1) / warp, waiting = threads;
  for (unsigned i = 0; i < threads; ++i) fibres[i].is_fresh = 1;
  while (waiting && !fault) {
    for (unsigned i = 0; i < threads; ++i) fibres[i].state = READY;
    for (unsigned i = 0; i < warps; ++i) {
      unsigned first = (backwards ? warps - 1 - i : i) * warp;
      run_warp(first, first + warp < threads ? first + warp : threads, warp);
    }
    waiting = count(AT_BARRIER, 0, threads);
    if (waiting && waiting != threads && !fault) fault = "only part of a block reached a barrier";
  }
}

// Returns what went wrong, or null.
const char* host_launch(void (*entry)(void**), void** given, const dim3* grid, const dim3* block,
                        unsigned warp, int backwards) {
  kernel = entry, arguments = given, gridDim = *grid, blockDim = *block, fault = 0;
  unsigned threads = block->x * block->y * block->z, blocks = grid->x * grid->y * grid->z;
  for (unsigned i = 0; i < threads; ++i)
    if (!fibres[i].stack) create(fibres + i);
  for (unsigned i = 0; i < blocks && !fault; ++i) {
    unsigned index = backwards ? blocks - 1 - i : i;
    blockIdx = (dim3){index % grid->x, index / grid->x % grid->y, index / grid->x / grid->y};
    run_block(threads, warp, backwards);
  }
  return fault;
}

void __syncthreads(void) { yield(AT_BARRIER); }

float host_shuffle_xor(float x, int distance) {
  running->offered = x, running->distance = distance;
  yield(AT_SHUFFLE);
  return running->received;
}

// What -fsanitize=alignment calls. Defining it here spares us the sanitizer's library.
void __ubsan_handle_type_mismatch_v1_abort(void* where, void* address) {
  fault = "misaligned address";
  yield(DONE);
}
