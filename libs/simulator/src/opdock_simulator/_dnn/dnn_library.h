/* What the stand-ins for cuDNN and MIOpen share: book-keeping, tensors, and the arithmetic.
 * All of it is computed in double, on the host memory that the stand-in for CuPy hands out. */
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum dtype { NO_DTYPE, F16, BF16, F32, F64 };
enum kind { HANDLE = 1, TENSOR, ACTIVATION, POOLING, CONVOLUTION, BACKEND };
enum pool { MAX_WITH_NAN, MAX_WITHOUT_NAN, MEAN_OF_INPUT, MEAN_OF_WINDOW };

typedef struct { int kind, era; } Object;
typedef struct { Object object; int device, users; void *stream; } Handle;
typedef struct { Object object; int dtype, rank; int64_t dims[8]; } Tensor;
typedef struct { Object object; int mode, keeps_nan; double alpha, beta; bool set; } Activation;
typedef struct {
  Object object;
  int mode, rank, groups, tf32;
  int64_t taps[3], before[3], after[3], strides[3], dilations[3];
} Window;

/* The books, which the tests read. Objects of an earlier era belong to an earlier test. */
static pthread_mutex_t books = PTHREAD_MUTEX_INITIALIZER;
static struct { const char *name; long calls; } ledger[64];
static int era, failing_status;
static long live, misuses;
static char failing[64];
static void *last_stream;
static _Thread_local char complaint[256];
/* Gives the card that holds a range of memory, or -1; for no range, the current card. */
static int (*card_of)(const void *, size_t);

void standin_reset(int (*locate)(const void *, size_t)) {
  memset(ledger, 0, sizeof ledger);
  era++, live = misuses = 0, failing[0] = 0, last_stream = NULL, card_of = locate;
}
const char *standin_name(int i) { return ledger[i].name; }
long standin_calls(int i) { return ledger[i].calls; }
long standin_live(void) { return live; }
long standin_misuses(void) { return misuses; }
void *standin_stream(void) { return last_stream; }
void standin_fail_once(const char *name, int status) {
  snprintf(failing, sizeof failing, "%s", name), failing_status = status;
}

static int enter(const char *name) {
  int i = 0, status = 0;
  pthread_mutex_lock(&books);
  while (ledger[i].name && ledger[i].name != name) i++;
  ledger[i].name = name, ledger[i].calls++;
  if (!strcmp(name, failing)) failing[0] = 0, status = failing_status;
  pthread_mutex_unlock(&books);
  return status;
}

#define TRY(call) do { int status_ = (call); if (status_) return status_; } while (0)
#define ENTER TRY(enter(__func__))
#define NEED(condition, status) do { if (!(condition)) { \
    snprintf(complaint, sizeof complaint, "expected %s", #condition); return status; } } while (0)

static bool is(const void *object, int kind) { return object && ((Object *)object)->kind == kind; }

static void *make(int kind, size_t size) {
  Object *object = calloc(1, size);
  *object = (Object){kind, era};
  __atomic_add_fetch(&live, 1, __ATOMIC_SEQ_CST);
  return object;
}

/* The memory is never given back, so that use after destruction is refused and does not crash. */
static bool destroy(void *pointer, int kind) {
  Object *object = pointer;
  if (!is(object, kind)) return misuses++, false;
  if (object->era == era) __atomic_sub_fetch(&live, 1, __ATOMIC_SEQ_CST);
  object->kind = 0;
  return true;
}

#define LIFETIME(prefix, name, type, kind, refusal) \
  int prefix##Create##name(type **made) { ENTER; *made = make(kind, sizeof(type)); return 0; } \
  int prefix##Destroy##name(type *object) { ENTER; return destroy(object, kind) ? 0 : refusal; }

#define HANDLES(prefix, refusal) \
  int prefix##Create(Handle **made) { \
    ENTER; *made = make(HANDLE, sizeof(Handle)); (*made)->device = card_of(NULL, 0); return 0; } \
  int prefix##Destroy(Handle *handle) { ENTER; return destroy(handle, HANDLE) ? 0 : refusal; } \
  int prefix##SetStream(Handle *handle, void *stream) { \
    ENTER; NEED(is(handle, HANDLE), refusal); handle->stream = stream; return 0; }

/* A handle serves the card that it was made on, and one thread at a time. */
static bool launch(Handle *handle) {
  if (!is(handle, HANDLE)) return false;
  bool alone = __atomic_add_fetch(&handle->users, 1, __ATOMIC_SEQ_CST) == 1;
  sched_yield();
  bool current = handle->device == card_of(NULL, 0);
  last_stream = handle->stream;
  __atomic_sub_fetch(&handle->users, 1, __ATOMIC_SEQ_CST);
  return alone && current;
}

static const int WIDTHS[] = {[F16] = 2, [BF16] = 2, [F32] = 4, [F64] = 8};

static int64_t product(const int64_t *dims, int from, int to) {
  int64_t n = 1;
  while (from < to) n *= dims[from++];
  return n;
}
static int64_t count(const Tensor *t) { return product(t->dims, 0, t->rank); }

/* Only packed tensors are modelled. */
static bool describe(Tensor *t, int dtype, int rank, const int64_t *dims, const int64_t *strides) {
  if (!dtype || rank < 1 || rank > 8) return false;
  for (int i = 0; i < rank; i++)
    if (dims[i] < 1 || strides[i] != product(dims, i + 1, rank)) return false;
  t->dtype = dtype, t->rank = rank, memcpy(t->dims, dims, rank * sizeof *dims);
  return count(t) <= INT32_MAX;
}

static int64_t *widen(int64_t *to, const int *from, int n) {
  for (int i = 0; i < n; i++) to[i] = from[i];
  return to;
}

static bool alike(const Tensor *a, const Tensor *b) {
  return a->dtype == b->dtype && a->rank == b->rank &&
         !memcmp(a->dims, b->dims, a->rank * sizeof *a->dims);
}

static bool holds(const Handle *handle, const Tensor *t, const void *data) {
  return is(t, TENSOR) && t->rank && data && (uintptr_t)data % WIDTHS[t->dtype] == 0 &&
         card_of(data, count(t) * WIDTHS[t->dtype]) == handle->device;
}

static bool use_workspace(const Handle *handle, void *workspace, size_t bytes) {
  if (!bytes) return true;
  return workspace && card_of(workspace, bytes) == handle->device && memset(workspace, 1, bytes);
}

typedef union { float value; uint32_t bits; } Single;

static double get(const Tensor *t, const void *data, int64_t i) {
  switch (t->dtype) {
    case F16: return ((const _Float16 *)data)[i];
    case BF16: return (Single){.bits = (uint32_t)((const uint16_t *)data)[i] << 16}.value;
    case F32: return ((const float *)data)[i];
    default: return ((const double *)data)[i];
  }
}

static void put(const Tensor *t, void *data, int64_t i, double value) {
  uint32_t bits = (Single){.value = value}.bits;
  switch (t->dtype) {
    case F16: ((_Float16 *)data)[i] = value; break;
    case BF16: ((uint16_t *)data)[i] = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16; break;
    case F32: ((float *)data)[i] = value; break;
    default: ((double *)data)[i] = value;
  }
}

static bool is_valid(const Window *w) {
  for (int i = 0; i < w->rank; i++)
    if (w->before[i] < 0 || w->after[i] < 0 || w->strides[i] < 1 || w->dilations[i] < 1)
      return false;
  return true;
}

static bool gives(const Window *w, const int64_t *taps, const Tensor *x, const Tensor *y) {
  if (x->rank != w->rank + 2 || y->rank != x->rank || y->dtype != x->dtype) return false;
  for (int i = 0; i < w->rank; i++) {
    int64_t slack = x->dims[i + 2] + w->before[i] + w->after[i] - (taps[i] - 1) * w->dilations[i];
    if (slack < 1 || y->dims[i + 2] != (slack - 1) / w->strides[i] + 1) return false;
  }
  return y->dims[0] == x->dims[0];
}

static bool convolves(const Window *c, const Tensor *x, const Tensor *w, const Tensor *y) {
  return w->rank == x->rank && w->dtype == x->dtype && gives(c, w->dims + 2, x, y) &&
         x->dims[1] == w->dims[1] * c->groups && w->dims[0] % c->groups == 0 &&
         y->dims[1] == w->dims[0];
}

/* The place in one channel of x that a tap lies on at a step, or -1 in the padding. */
static int64_t under(const Window *w, const int64_t *taps, const Tensor *x, const Tensor *y,
                     int64_t step, int64_t tap) {
  int64_t place = 0, pitch = 1;
  for (int i = w->rank - 1; i >= 0; i--) {
    int64_t at = step % y->dims[i + 2] * w->strides[i] + tap % taps[i] * w->dilations[i];
    if ((at -= w->before[i]) < 0 || at >= x->dims[i + 2]) return -1;
    place += at * pitch, pitch *= x->dims[i + 2], step /= y->dims[i + 2], tap /= taps[i];
  }
  return place;
}

static double *doubles(const Tensor *t, const void *data, bool tf32) {
  double *values = malloc(count(t) * sizeof *values);
  for (int64_t i = 0, n = count(t); i < n; i++) {
    values[i] = get(t, data, i);
    if (tf32) values[i] = (Single){.bits = (Single){.value = values[i]}.bits & ~0x1FFFu}.value;
  }
  return values;
}

static void convolve(const Window *c, bool flip, const Tensor *xt, const void *xs, const Tensor *wt,
                     const void *ws, const Tensor *yt, void *y) {
  bool tf32 = c->tf32 && xt->dtype == F32;
  double *x = doubles(xt, xs, tf32), *w = doubles(wt, ws, tf32);
  int64_t maps = wt->dims[0], depth = wt->dims[1], taps = product(wt->dims, 2, wt->rank);
  int64_t area = product(xt->dims, 2, xt->rank), steps = product(yt->dims, 2, yt->rank);
  double *column = malloc(xt->dims[1] * taps * sizeof *column);
  for (int64_t n = 0; n < xt->dims[0]; n++)
    for (int64_t step = 0; step < steps; step++) {
      for (int64_t tap = 0; tap < taps; tap++) {
        int64_t place = under(c, wt->dims + 2, xt, yt, step, flip ? taps - 1 - tap : tap);
        for (int64_t k = 0; k < xt->dims[1]; k++)
          column[k * taps + tap] = place < 0 ? 0 : x[(n * xt->dims[1] + k) * area + place];
      }
      for (int64_t m = 0; m < maps; m++) {
        double sum = 0, *part = column + m / (maps / c->groups) * depth * taps;
        for (int64_t k = 0; k < depth * taps; k++) sum += part[k] * w[m * depth * taps + k];
        put(yt, y, (n * maps + m) * steps + step, sum);
      }
    }
  free(x), free(w), free(column);
}

static bool set_pool(Window *p, int mode, int rank, const int *taps, const int *pads,
                     const int *strides) {
  if (!is(p, POOLING) || rank < 2 || rank > 3) return false;
  p->mode = mode, p->rank = rank;
  widen(p->taps, taps, rank), widen(p->before, pads, rank), widen(p->after, pads, rank);
  widen(p->strides, strides, rank), widen(p->dilations, (int[]){1, 1, 1}, rank);
  for (int i = 0; i < rank; i++)
    if (pads[i] >= taps[i]) return false;
  return is_valid(p);
}

static bool pool(const Window *p, const Tensor *xt, const void *x, const Tensor *yt, void *y) {
  if (!is(p, POOLING) || !gives(p, p->taps, xt, yt) || xt->dims[1] != yt->dims[1]) return false;
  int64_t area = product(xt->dims, 2, xt->rank), steps = product(yt->dims, 2, yt->rank);
  int64_t taps = product(p->taps, 0, p->rank);
  for (int64_t i = 0, n = count(yt); i < n; i++) {
    double sum = 0, most = -INFINITY, seen = 0;
    for (int64_t tap = 0; tap < taps; tap++) {
      int64_t place = under(p, p->taps, xt, yt, i % steps, tap);
      if (place < 0) continue;
      double value = get(xt, x, i / steps * area + place);
      if (value > most || (isnan(value) && p->mode == MAX_WITH_NAN)) most = value;
      sum += value, seen++;
    }
    put(yt, y, i, p->mode < MEAN_OF_INPUT ? most : sum / (p->mode == MEAN_OF_INPUT ? seen : taps));
  }
  return true;
}

/* Both libraries number the algorithms (fast, accurate, log) and modes (instance, channel) so. */
static bool softmax(int algorithm, int mode, const Tensor *t, const void *x, void *y) {
  if (algorithm < 0 || algorithm > 2 || mode < 0 || mode > 1 || t->rank != 4) return false;
  int64_t inner = mode ? product(t->dims, 2, 4) : 1, n = product(t->dims, 1, 4) / inner;
  for (int64_t row = 0; row < t->dims[0] * inner; row++) {
    int64_t start = row / inner * n * inner + row % inner;
    double most = algorithm ? -INFINITY : 0, sum = 0;
    for (int64_t k = 0; algorithm && k < n; k++) most = fmax(most, get(t, x, start + k * inner));
    for (int64_t k = 0; k < n; k++) sum += exp(get(t, x, start + k * inner) - most);
    for (int64_t k = 0; k < n; k++) {
      double shifted = get(t, x, start + k * inner) - most;
      put(t, y, start + k * inner, algorithm == 2 ? shifted - log(sum) : exp(shifted) / sum);
    }
  }
  return true;
}

/* `p` holds the scale, the bias, the mean and the variance. */
static bool normalize(const Handle *handle, const Tensor *t, const void *x, void *y,
                      const Tensor *pt, const void *p[4], double epsilon) {
  for (int i = 0; i < 4; i++)
    if (!holds(handle, pt, p[i])) return false;
  if (pt->dtype != (t->dtype == F64 ? F64 : F32) || pt->rank != t->rank) return false;
  if (pt->dims[1] != t->dims[1] || count(pt) != t->dims[1]) return false;
  for (int64_t i = 0, n = count(t), area = product(t->dims, 2, t->rank); i < n; i++) {
    int64_t c = i / area % t->dims[1];
    double standard = (get(t, x, i) - get(pt, p[2], c)) / sqrt(get(pt, p[3], c) + epsilon);
    put(t, y, i, standard * get(pt, p[0], c) + get(pt, p[1], c));
  }
  return true;
}
