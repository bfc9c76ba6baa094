/* A stand-in for libMIOpen.so.1. It checks only our reading of MIOpen's header and source,
 * and keeps the quirks that we read there. */
#include "dnn_library.h"

enum { BAD_PARM = 3, NOT_IMPLEMENTED = 6, UNKNOWN_ERROR = 7 };
enum { LOGISTIC = 1, TANH = 2, RELU = 3, ELU = 9 };
typedef struct { float time; size_t workspace_size; uint64_t solution_id; int algorithm; } Solution;
_Static_assert(sizeof(Solution) == 32, "as in miopen.h");

static const Solution SOLUTIONS[] = {
    {0.1f, (size_t)1 << 33, 0x100000007, 0}, {0.2f, 1000, 0x100000008, 5}, {0.9f, 0, 85, 1}};

/* Tests change these, to play other releases. */
int standin_version[3] = {3, 5, 1}, standin_has_tf32 = 1, standin_has_engines = 1;

HANDLES(miopen, BAD_PARM)
LIFETIME(miopen, TensorDescriptor, Tensor, TENSOR, BAD_PARM)
LIFETIME(miopen, ActivationDescriptor, Activation, ACTIVATION, BAD_PARM)
LIFETIME(miopen, PoolingDescriptor, Window, POOLING, BAD_PARM)
LIFETIME(miopen, ConvolutionDescriptor, Window, CONVOLUTION, BAD_PARM)

const char *miopenGetErrorString(int status) {
  fprintf(stderr, "MIOpen Error: %s\n", complaint);
  return status == BAD_PARM ? "miopenStatusBadParm" : "miopenStatusUnknownError";
}

int miopenGetVersion(size_t *major, size_t *minor, size_t *patch) {
  ENTER;
  *major = standin_version[0], *minor = standin_version[1], *patch = standin_version[2];
  return 0;
}

int miopenSetTensorDescriptor(Tensor *t, int type, int rank, const int *dims, const int *strides) {
  ENTER;
  int64_t d[8], s[8];
  int dtype = type == 0 ? F16 : type == 1 ? F32 : type == 5 ? BF16 : NO_DTYPE;
  NEED(is(t, TENSOR) && rank <= 5, BAD_PARM);
  NEED(describe(t, dtype, rank, widen(d, dims, rank), widen(s, strides, rank)), BAD_PARM);
  return 0;
}

static int start(Handle *handle, const float *alpha, const Tensor *xt, const void *x,
                 const float *beta, const Tensor *yt, const void *y) {
  NEED(launch(handle), BAD_PARM);
  NEED(*alpha == 1 && *beta == 0, UNKNOWN_ERROR);
  NEED(holds(handle, xt, x) && holds(handle, yt, y), BAD_PARM);
  NEED(xt->dtype == F16 || xt->dtype == F32, NOT_IMPLEMENTED);
  return 0;
}

int miopenSetActivationDescriptor(Activation *a, int mode, double alpha, double beta, double g) {
  ENTER;
  NEED(is(a, ACTIVATION), BAD_PARM);
  NEED(mode == LOGISTIC || mode == TANH || mode == RELU || mode == ELU, NOT_IMPLEMENTED);
  a->mode = mode, a->alpha = alpha, a->beta = beta, a->set = true;
  return 0;
}

int miopenActivationForward(Handle *handle, Activation *a, const float *alpha, Tensor *xt,
                            const void *x, const float *beta, Tensor *yt, void *y) {
  ENTER;
  TRY(start(handle, alpha, xt, x, beta, yt, y));
  NEED(is(a, ACTIVATION) && a->set && alike(xt, yt), BAD_PARM);
  for (int64_t i = 0, n = count(xt); i < n; i++) {
    double v = get(xt, x, i);
    put(yt, y, i, a->mode == LOGISTIC ? 1 / (1 + exp(-v))
                  : a->mode == TANH   ? a->beta * tanh(a->alpha * v)
                  : a->mode == RELU   ? v * (v > 0)
                  : v > 0             ? v
                                      : a->alpha * (exp(v) - 1));
  }
  return 0;
}

int miopenActivationBackward(Handle *handle, Activation *a, const float *alpha, Tensor *yt,
                             const void *y, Tensor *dyt, const void *dy, Tensor *xt, const void *x,
                             const float *beta, Tensor *dxt, void *dx) {
  ENTER;
  TRY(start(handle, alpha, xt, x, beta, dxt, dx));
  NEED(is(a, ACTIVATION) && a->set && holds(handle, yt, y) && holds(handle, dyt, dy), BAD_PARM);
  NEED(alike(xt, yt) && alike(xt, dyt) && alike(xt, dxt), BAD_PARM);
  for (int64_t i = 0, n = count(xt); i < n; i++) {
    double v = get(yt, y, i), positive = get(xt, x, i) > 0;
    double slope = a->mode == LOGISTIC ? v * (1 - v)
                   : a->mode == TANH   ? (a->beta ? a->alpha * (a->beta - v * v / a->beta) : 0)
                   : a->mode == RELU   ? positive
                   : positive          ? 1
                                       : v + a->alpha;
    put(dxt, dx, i, get(dyt, dy, i) * slope);
  }
  return 0;
}

int miopenSetNdPoolingDescriptor(Window *p, int mode, int rank, const int *taps, const int *pads,
                                 const int *strides) {
  ENTER;
  NEED(mode >= 0 && mode <= 2, BAD_PARM);
  mode = (int[]){MAX_WITHOUT_NAN, MEAN_OF_INPUT, MEAN_OF_WINDOW}[mode];
  NEED(set_pool(p, mode, rank, taps, pads, strides), BAD_PARM);
  return 0;
}

int miopenPoolingForward(Handle *handle, Window *p, const float *alpha, Tensor *xt, const void *x,
                         const float *beta, Tensor *yt, void *y, bool do_backward, void *workspace,
                         size_t bytes) {
  ENTER;
  TRY(start(handle, alpha, xt, x, beta, yt, y));
  NEED(!do_backward && !workspace && !bytes && x != y && pool(p, xt, x, yt, y), BAD_PARM);
  return 0;
}

int miopenSoftmaxForward_V2(Handle *handle, const float *alpha, Tensor *xt, const void *x,
                            const float *beta, Tensor *yt, void *y, int algorithm, int mode) {
  ENTER;
  TRY(start(handle, alpha, xt, x, beta, yt, y));
  NEED(alike(xt, yt) && softmax(algorithm, mode, xt, x, y), BAD_PARM);
  return 0;
}

int miopenBatchNormalizationForwardInference(Handle *handle, int mode, const float *alpha,
                                             const float *beta, Tensor *xt, const void *x,
                                             Tensor *yt, void *y, Tensor *pt, const void *scale,
                                             const void *bias, const void *mean,
                                             const void *variance, double epsilon) {
  ENTER;
  TRY(start(handle, alpha, xt, x, beta, yt, y));
  const void *parameters[] = {scale, bias, mean, variance};
  NEED(mode == 1 && xt->rank >= 3 && epsilon > 0 && alike(xt, yt), BAD_PARM);
  NEED(normalize(handle, xt, x, y, pt, parameters, epsilon), BAD_PARM);
  return 0;
}

int miopenInitConvolutionNdDescriptor(Window *c, int rank, const int *pads, const int *strides,
                                      const int *dilations, int mode) {
  ENTER;
  NEED(is(c, CONVOLUTION) && (rank == 2 || rank == 3), BAD_PARM);
  NEED(mode == 0, NOT_IMPLEMENTED);
  /* The environment can make TF32 the default, so the worst is assumed. */
  c->rank = rank, c->groups = 1, c->tf32 = standin_has_tf32;
  widen(c->before, pads, rank), widen(c->after, pads, rank);
  widen(c->strides, strides, rank), widen(c->dilations, dilations, rank);
  NEED(is_valid(c), BAD_PARM);
  return 0;
}

int miopenSetConvolutionGroupCount(Window *c, int groups) {
  ENTER;
  NEED(is(c, CONVOLUTION) && groups > 0, BAD_PARM);
  c->groups = groups;
  return 0;
}

int miopenSetConvolutionAttribute(Window *c, int attribute, int value) {
  ENTER;
  NEED(is(c, CONVOLUTION) && attribute == 3 && standin_has_tf32 && (value | 1) == 1, BAD_PARM);
  c->tf32 = value == 0;
  return 0;
}

static int ask(Handle *handle, Tensor *w, Tensor *x, Window *c, Tensor *y) {
  NEED(is(handle, HANDLE) && is(c, CONVOLUTION) && c->rank, BAD_PARM);
  NEED(is(w, TENSOR) && is(x, TENSOR) && is(y, TENSOR) && convolves(c, x, w, y), BAD_PARM);
  return 0;
}

static const Solution *solution(uint64_t id) {
  for (int i = 0; i < 3; i++)
    if (SOLUTIONS[i].solution_id == id) return &SOLUTIONS[i];
  return NULL;
}

int miopenConvolutionForwardGetSolutionCount(Handle *handle, Tensor *w, Tensor *x, Window *c,
                                             Tensor *y, size_t *found) {
  ENTER;
  *found = standin_has_engines ? 4 : 0; /* The count is only an upper bound. */
  return ask(handle, w, x, c, y);
}

int miopenConvolutionForwardGetSolution(Handle *handle, Tensor *w, Tensor *x, Window *c, Tensor *y,
                                        size_t most, size_t *found, Solution *solutions) {
  ENTER;
  NEED(most > 0, BAD_PARM);
  *found = most < 3 ? most : 3;
  memcpy(solutions, SOLUTIONS, *found * sizeof *solutions);
  return ask(handle, w, x, c, y);
}

int miopenConvolutionForwardCompileSolution(Handle *handle, Tensor *w, Tensor *x, Window *c,
                                            Tensor *y, uint64_t id) {
  ENTER;
  NEED(solution(id), BAD_PARM);
  return ask(handle, w, x, c, y);
}

int miopenConvolutionForwardImmediate(Handle *handle, Tensor *wt, const void *w, Tensor *xt,
                                      const void *x, Window *c, Tensor *yt, void *y,
                                      void *workspace, size_t bytes, uint64_t id) {
  ENTER;
  TRY(ask(handle, wt, xt, c, yt));
  NEED(launch(handle) && solution(id) && bytes >= solution(id)->workspace_size, BAD_PARM);
  NEED(holds(handle, xt, x) && holds(handle, wt, w) && holds(handle, yt, y) && x != y, BAD_PARM);
  NEED(use_workspace(handle, workspace, bytes), BAD_PARM);
  convolve(c, false, xt, x, wt, w, yt, y);
  return 0;
}
