/* A stand-in for libcudnn.so.9. `make test-gpu-toolchains` checks these enums against the headers. */
#include "dnn_library.h"

enum {
  CUDNN_STATUS_BAD_PARAM = 2000, CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER = 2003,
  CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED = 2004, CUDNN_STATUS_BAD_PARAM_ATTRIBUTE_TYPE = 2010,
  CUDNN_STATUS_NOT_SUPPORTED = 3000, CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH = 3007,
  CUDNN_DATA_FLOAT = 0, CUDNN_DATA_DOUBLE = 1, CUDNN_DATA_HALF = 2, CUDNN_DATA_BFLOAT16 = 9,
  CUDNN_PROPAGATE_NAN = 1, CUDNN_CROSS_CORRELATION = 1, CUDNN_BATCHNORM_SPATIAL = 1,
  CUDNN_ACTIVATION_SIGMOID = 0, CUDNN_ACTIVATION_RELU = 1, CUDNN_ACTIVATION_TANH = 2,
  CUDNN_ACTIVATION_ELU = 4, CUDNN_POOLING_MAX = 0, CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING = 1,
  CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING = 2, CUDNN_SOFTMAX_ACCURATE = 1,
  CUDNN_SOFTMAX_LOG = 2, CUDNN_SOFTMAX_MODE_INSTANCE = 0, CUDNN_SOFTMAX_MODE_CHANNEL = 1,
  CUDNN_HEUR_MODE_FALLBACK = 2, CUDNN_HEUR_MODE_A = 3, CUDNN_NUMERICAL_NOTE_TENSOR_CORE = 0,
  CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS = 1,
  CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION = 2, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC = 4,
  CUDNN_TYPE_HANDLE = 0, CUDNN_TYPE_DATA_TYPE = 1, CUDNN_TYPE_INT64 = 3, CUDNN_TYPE_FLOAT = 4,
  CUDNN_TYPE_DOUBLE = 5, CUDNN_TYPE_VOID_PTR = 6, CUDNN_TYPE_CONVOLUTION_MODE = 7,
  CUDNN_TYPE_HEUR_MODE = 8, CUDNN_TYPE_NUMERICAL_NOTE = 11, CUDNN_TYPE_BACKEND_DESCRIPTOR = 15,
  CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR = 1, CUDNN_BACKEND_ENGINE_DESCRIPTOR = 2,
  CUDNN_BACKEND_ENGINECFG_DESCRIPTOR = 3, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR = 4,
  CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR = 5,
  CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR = 10,
  CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR = 15, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR = 16,
  CUDNN_BACKEND_TENSOR_DESCRIPTOR = 17, CUDNN_ATTR_CONVOLUTION_COMP_TYPE = 100,
  CUDNN_ATTR_CONVOLUTION_CONV_MODE = 101, CUDNN_ATTR_CONVOLUTION_DILATIONS = 102,
  CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES = 103, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS = 104,
  CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS = 105, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS = 106,
  CUDNN_ATTR_ENGINEHEUR_MODE = 200, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH = 201,
  CUDNN_ATTR_ENGINEHEUR_RESULTS = 202, CUDNN_ATTR_ENGINECFG_ENGINE = 300,
  CUDNN_ATTR_EXECUTION_PLAN_HANDLE = 400, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG = 401,
  CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE = 402,
  CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA = 700,
  CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA = 701,
  CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC = 702,
  CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W = 703,
  CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X = 704,
  CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y = 705, CUDNN_ATTR_OPERATIONGRAPH_HANDLE = 800,
  CUDNN_ATTR_OPERATIONGRAPH_OPS = 801, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT = 900,
  CUDNN_ATTR_TENSOR_DATA_TYPE = 901, CUDNN_ATTR_TENSOR_DIMENSIONS = 902,
  CUDNN_ATTR_TENSOR_STRIDES = 903, CUDNN_ATTR_TENSOR_UNIQUE_ID = 906,
  CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS = 1000, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS = 1001,
  CUDNN_ATTR_VARIANT_PACK_WORKSPACE = 1003, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE = 1303,
  CUDNN_STATUS_INTERNAL_ERROR_COMPILATION_FAILED = 4001, CUDNN_POINTWISE_ADD = 0,
  CUDNN_POINTWISE_RELU_FWD = 100, CUDNN_TYPE_BOOLEAN = 2, CUDNN_TYPE_NAN_PROPOGATION = 10,
  CUDNN_TYPE_POINTWISE_MODE = 14, CUDNN_BACKEND_POINTWISE_DESCRIPTOR = 0,
  CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR = 13, CUDNN_ATTR_POINTWISE_MODE = 0,
  CUDNN_ATTR_POINTWISE_MATH_PREC = 1, CUDNN_ATTR_POINTWISE_NAN_PROPAGATION = 2,
  CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR = 750, CUDNN_ATTR_OPERATION_POINTWISE_XDESC = 751,
  CUDNN_ATTR_OPERATION_POINTWISE_BDESC = 752, CUDNN_ATTR_OPERATION_POINTWISE_YDESC = 753,
  CUDNN_ATTR_TENSOR_IS_VIRTUAL = 907,
};
#define BAD CUDNN_STATUS_BAD_PARAM
#define UNSUPPORTED CUDNN_STATUS_NOT_SUPPORTED

/* A test clears these, to play a card that has no engine for a convolution, or for a fused one. */
int standin_has_engines = 1, standin_fuses = 1;

HANDLES(cudnn, BAD)
LIFETIME(cudnn, TensorDescriptor, Tensor, TENSOR, BAD)
LIFETIME(cudnn, ActivationDescriptor, Activation, ACTIVATION, BAD)
LIFETIME(cudnn, PoolingDescriptor, Window, POOLING, BAD)

const char *cudnnGetErrorString(int status) {
  return status / 1000 == 2   ? "CUDNN_STATUS_BAD_PARAM"
         : status / 1000 == 3 ? "CUDNN_STATUS_NOT_SUPPORTED"
                              : "CUDNN_STATUS_INTERNAL_ERROR";
}

void cudnnGetLastErrorString(char *message, size_t size) {
  snprintf(message, size, "%s", complaint);
  complaint[0] = 0;
}

static int dtype_of(int type) {
  return type == CUDNN_DATA_FLOAT    ? F32
         : type == CUDNN_DATA_DOUBLE ? F64
         : type == CUDNN_DATA_HALF   ? F16
                                     : type == CUDNN_DATA_BFLOAT16 ? BF16 : NO_DTYPE;
}

int cudnnSetTensorNdDescriptor(Tensor *t, int type, int rank, const int *dims, const int *strides) {
  ENTER;
  int64_t d[8], s[8];
  NEED(is(t, TENSOR) && rank >= 3 && rank <= 8, BAD);
  NEED(describe(t, dtype_of(type), rank, widen(d, dims, rank), widen(s, strides, rank)), BAD);
  return 0;
}

static double scale(const Tensor *t, const void *value) {
  return t->dtype == F64 ? *(const double *)value : *(const float *)value;
}

/* cuDNN takes other scales too, but they would be a mistake of ours. */
static int start(Handle *handle, const void *alpha, const Tensor *xt, const void *x,
                 const void *beta, const Tensor *yt, const void *y) {
  NEED(launch(handle) && holds(handle, xt, x) && holds(handle, yt, y), BAD);
  NEED(scale(xt, alpha) == 1 && scale(xt, beta) == 0, BAD);
  NEED((xt->rank == 4 || xt->rank == 5) && xt->dtype != BF16, UNSUPPORTED);
  return 0;
}

int cudnnSetActivationDescriptor(Activation *a, int mode, int nan_option, double coefficient) {
  ENTER;
  NEED(is(a, ACTIVATION) && (nan_option | 1) == 1, BAD);
  NEED((mode >= 0 && mode <= CUDNN_ACTIVATION_TANH) || mode == CUDNN_ACTIVATION_ELU, UNSUPPORTED);
  a->mode = mode, a->alpha = coefficient, a->set = true;
  a->keeps_nan = nan_option == CUDNN_PROPAGATE_NAN;
  return 0;
}

int cudnnActivationForward(Handle *handle, Activation *a, const void *alpha, Tensor *xt,
                           const void *x, const void *beta, Tensor *yt, void *y) {
  ENTER;
  TRY(start(handle, alpha, xt, x, beta, yt, y));
  NEED(is(a, ACTIVATION) && a->set && alike(xt, yt), BAD);
  for (int64_t i = 0, n = count(xt); i < n; i++) {
    double v = get(xt, x, i);
    put(yt, y, i, a->mode == CUDNN_ACTIVATION_SIGMOID ? 1 / (1 + exp(-v))
                  : a->mode == CUDNN_ACTIVATION_TANH  ? tanh(v)
                  : a->mode == CUDNN_ACTIVATION_ELU   ? (v > 0 ? v : a->alpha * expm1(v))
                  : isnan(v) && a->keeps_nan          ? v
                                                      : fmin(fmax(v, 0), a->alpha));
  }
  return 0;
}

int cudnnActivationBackward(Handle *handle, Activation *a, const void *alpha, Tensor *yt,
                            const void *y, Tensor *dyt, const void *dy, Tensor *xt, const void *x,
                            const void *beta, Tensor *dxt, void *dx) {
  ENTER;
  TRY(start(handle, alpha, xt, x, beta, dxt, dx));
  NEED(is(a, ACTIVATION) && a->set && holds(handle, yt, y) && holds(handle, dyt, dy), BAD);
  NEED(alike(xt, yt) && alike(xt, dyt) && alike(xt, dxt), BAD);
  for (int64_t i = 0, n = count(xt); i < n; i++) {
    double v = get(yt, y, i), g = get(dyt, dy, i);
    put(dxt, dx, i, a->mode == CUDNN_ACTIVATION_SIGMOID ? g * v * (1 - v)
                    : a->mode == CUDNN_ACTIVATION_TANH  ? g * (1 - v * v)
                    : get(xt, x, i) > 0                 ? g
                    : a->mode == CUDNN_ACTIVATION_ELU   ? g * (v + a->alpha)
                                                        : 0);
  }
  return 0;
}

int cudnnSetPoolingNdDescriptor(Window *p, int mode, int nan_option, int rank, const int *taps,
                                const int *pads, const int *strides) {
  ENTER;
  NEED(mode >= 0 && mode <= 3 && (nan_option | 1) == 1, BAD);
  mode = mode == CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING   ? MEAN_OF_WINDOW
         : mode == CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING ? MEAN_OF_INPUT
         : nan_option == CUDNN_PROPAGATE_NAN                   ? MAX_WITH_NAN
                                                               : MAX_WITHOUT_NAN;
  NEED(set_pool(p, mode, rank, taps, pads, strides), BAD);
  return 0;
}

int cudnnPoolingForward(Handle *handle, Window *p, const void *alpha, Tensor *xt, const void *x,
                        const void *beta, Tensor *yt, void *y) {
  ENTER;
  TRY(start(handle, alpha, xt, x, beta, yt, y));
  NEED(x != y && pool(p, xt, x, yt, y), BAD);
  /* Some releases start a maximum from the lowest finite value. */
  for (int64_t i = 0, n = p->mode <= MAX_WITHOUT_NAN ? count(yt) : 0; i < n; i++)
    if (get(yt, y, i) == -INFINITY) put(yt, y, i, -65504);
  return 0;
}

int cudnnSoftmaxForward(Handle *handle, int algorithm, int mode, const void *alpha, Tensor *xt,
                        const void *x, const void *beta, Tensor *yt, void *y) {
  ENTER;
  TRY(start(handle, alpha, xt, x, beta, yt, y));
  NEED(alike(xt, yt) && softmax(algorithm, mode, xt, x, y), BAD);
  return 0;
}

int cudnnBatchNormalizationForwardInference(Handle *handle, int mode, const void *alpha,
                                            const void *beta, Tensor *xt, const void *x, Tensor *yt,
                                            void *y, Tensor *pt, const void *gain, const void *bias,
                                            const void *mean, const void *variance, double eps) {
  ENTER;
  TRY(start(handle, alpha, xt, x, beta, yt, y));
  const void *parameters[] = {gain, bias, mean, variance};
  NEED(xt->dims[0] <= 65535, UNSUPPORTED);
  NEED(mode == CUDNN_BATCHNORM_SPATIAL && eps >= 0 && alike(xt, yt), BAD);
  NEED(normalize(handle, xt, x, y, pt, parameters, eps), BAD);
  return 0;
}

/* The graph API. A descriptor has a slot for each of its attributes, and needs nearly all. */
#define ROW(name, kind, type) \
  {CUDNN_ATTR_##name, CUDNN_BACKEND_##kind##_DESCRIPTOR, CUDNN_TYPE_##type}
#define FORWARD(name, type) \
  ROW(OPERATION_CONVOLUTION_FORWARD_##name, OPERATION_CONVOLUTION_FORWARD, type)
#define STEP(name) ROW(OPERATION_POINTWISE_##name, OPERATION_POINTWISE, BACKEND_DESCRIPTOR)
static const struct { int name, kind, type; } ATTRIBUTES[] = {
    ROW(TENSOR_BYTE_ALIGNMENT, TENSOR, INT64), ROW(TENSOR_DATA_TYPE, TENSOR, DATA_TYPE),
    ROW(TENSOR_DIMENSIONS, TENSOR, INT64), ROW(TENSOR_STRIDES, TENSOR, INT64),
    ROW(TENSOR_UNIQUE_ID, TENSOR, INT64), ROW(TENSOR_IS_VIRTUAL, TENSOR, BOOLEAN),
    ROW(POINTWISE_MODE, POINTWISE, POINTWISE_MODE), ROW(POINTWISE_MATH_PREC, POINTWISE, DATA_TYPE),
    ROW(POINTWISE_NAN_PROPAGATION, POINTWISE, NAN_PROPOGATION),
    STEP(PW_DESCRIPTOR), STEP(XDESC), STEP(BDESC), STEP(YDESC),
    ROW(CONVOLUTION_COMP_TYPE, CONVOLUTION, DATA_TYPE),
    ROW(CONVOLUTION_CONV_MODE, CONVOLUTION, CONVOLUTION_MODE),
    ROW(CONVOLUTION_DILATIONS, CONVOLUTION, INT64),
    ROW(CONVOLUTION_FILTER_STRIDES, CONVOLUTION, INT64),
    ROW(CONVOLUTION_POST_PADDINGS, CONVOLUTION, INT64),
    ROW(CONVOLUTION_PRE_PADDINGS, CONVOLUTION, INT64),
    ROW(CONVOLUTION_SPATIAL_DIMS, CONVOLUTION, INT64),
    FORWARD(ALPHA, FLOAT), FORWARD(BETA, FLOAT), FORWARD(CONV_DESC, BACKEND_DESCRIPTOR),
    FORWARD(X, BACKEND_DESCRIPTOR), FORWARD(W, BACKEND_DESCRIPTOR), FORWARD(Y, BACKEND_DESCRIPTOR),
    ROW(OPERATIONGRAPH_HANDLE, OPERATIONGRAPH, HANDLE),
    ROW(OPERATIONGRAPH_OPS, OPERATIONGRAPH, BACKEND_DESCRIPTOR),
    ROW(ENGINEHEUR_MODE, ENGINEHEUR, HEUR_MODE),
    ROW(ENGINEHEUR_OPERATION_GRAPH, ENGINEHEUR, BACKEND_DESCRIPTOR),
    ROW(EXECUTION_PLAN_HANDLE, EXECUTION_PLAN, HANDLE),
    ROW(EXECUTION_PLAN_ENGINE_CONFIG, EXECUTION_PLAN, BACKEND_DESCRIPTOR),
    ROW(VARIANT_PACK_UNIQUE_IDS, VARIANT_PACK, INT64),
    ROW(VARIANT_PACK_DATA_POINTERS, VARIANT_PACK, VOID_PTR),
    ROW(VARIANT_PACK_WORKSPACE, VARIANT_PACK, VOID_PTR),
};
enum { ROWS = sizeof ATTRIBUTES / sizeof *ATTRIBUTES, NO_NOTE = -1 };

/* The heuristics put first the engines that a careless caller would regret. */
typedef struct { int note, status; int64_t workspace; } Engine;
static const Engine BEST[] = {
    {CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS, 0, 0},
    {NO_NOTE, CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH, 0},
    {NO_NOTE, CUDNN_STATUS_INTERNAL_ERROR_COMPILATION_FAILED, 0},
    {NO_NOTE, 0, (int64_t)1 << 33},
    {CUDNN_NUMERICAL_NOTE_TENSOR_CORE, 0, 512},
    {NO_NOTE, 0, 1000},
}, FALLBACK = {NO_NOTE, 0, 0};

typedef struct Descriptor Descriptor;
typedef struct {
  int name, type, n;
  union { int choice; float single; double real; int64_t ints[8]; void *pointers[8]; };
} Slot;
struct Descriptor {
  Object object;
  int kind, used;
  bool final;
  Slot slots[7];
  Tensor tensor;
  Window window;
  /* What a finalised descriptor has taken from those that it names. */
  const Descriptor *x, *w, *y, *convolution;
  /* A convolution, and then pointwise operations. */
  const Slot *operations;
  const Engine *engine;
};

static const Slot *find(const Descriptor *d, int name) {
  for (int i = 0; i < d->used; i++)
    if (d->slots[i].name == name) return &d->slots[i];
  return NULL;
}
#define SLOT(d, name) find(d, CUDNN_ATTR_##name)
#define OPERAND(d, name) ((Descriptor *)SLOT(d, OPERATION_CONVOLUTION_FORWARD_##name)->pointers[0])
#define PART(d, name) linked(SLOT(d, OPERATION_POINTWISE_##name))
static Descriptor *linked(const Slot *slot) { return slot ? slot->pointers[0] : NULL; }
static bool is_virtual(const Descriptor *d) { return SLOT(d, TENSOR_IS_VIRTUAL)->choice; }
#define IS(d, name) (is(d, BACKEND) && (d)->kind == CUDNN_BACKEND_##name##_DESCRIPTOR)

static void inherit(Descriptor *d, const Descriptor *from, const Engine *engine) {
  d->x = from->x, d->w = from->w, d->y = from->y, d->convolution = from->convolution;
  d->window = from->window, d->operations = from->operations, d->engine = engine;
}

int cudnnBackendCreateDescriptor(int kind, Descriptor **made) {
  ENTER;
  *made = make(BACKEND, sizeof **made), (*made)->kind = kind;
  return 0;
}

int cudnnBackendDestroyDescriptor(Descriptor *d) {
  ENTER;
  return destroy(d, BACKEND) ? 0 : BAD;
}

int cudnnBackendSetAttribute(Descriptor *d, int name, int type, int64_t n, const void *values) {
  ENTER;
  int row = 0;
  while (row < ROWS && ATTRIBUTES[row].name != name) row++;
  NEED(is(d, BACKEND) && !d->final && !find(d, name) && n >= 1 && n <= 8 && values, BAD);
  NEED(row < ROWS && ATTRIBUTES[row].kind == d->kind, BAD);
  NEED(ATTRIBUTES[row].type == (type == CUDNN_TYPE_DOUBLE ? CUDNN_TYPE_FLOAT : type),
       CUDNN_STATUS_BAD_PARAM_ATTRIBUTE_TYPE);
  bool narrow = type == CUDNN_TYPE_DATA_TYPE || type == CUDNN_TYPE_FLOAT ||
                type == CUDNN_TYPE_CONVOLUTION_MODE || type == CUDNN_TYPE_HEUR_MODE ||
                type == CUDNN_TYPE_POINTWISE_MODE || type == CUDNN_TYPE_NAN_PROPOGATION;
  Slot *slot = &d->slots[d->used++];
  slot->name = name, slot->type = type, slot->n = n;
  memcpy(slot->ints, values, n * (type == CUDNN_TYPE_BOOLEAN ? 1 : narrow ? 4 : 8));
  Descriptor *other = slot->pointers[0];
  if (type == CUDNN_TYPE_HANDLE) NEED(is(other, HANDLE), BAD);
  if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR)
    NEED(is(other, BACKEND) && other->final, CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED);
  return 0;
}

static int finish_tensor(Descriptor *d) {
  const Slot *dims = SLOT(d, TENSOR_DIMENSIONS), *strides = SLOT(d, TENSOR_STRIDES);
  int dtype = dtype_of(SLOT(d, TENSOR_DATA_TYPE)->choice);
  d->tensor.object.kind = TENSOR;
  NEED(dims->n == strides->n && describe(&d->tensor, dtype, dims->n, dims->ints, strides->ints), BAD);
  NEED(SLOT(d, TENSOR_BYTE_ALIGNMENT)->ints[0] >= WIDTHS[dtype], BAD);
  return 0;
}

static int finish_window(Descriptor *d) {
  Window *c = &d->window;
  const Slot *from[] = {SLOT(d, CONVOLUTION_PRE_PADDINGS), SLOT(d, CONVOLUTION_POST_PADDINGS),
                        SLOT(d, CONVOLUTION_FILTER_STRIDES), SLOT(d, CONVOLUTION_DILATIONS)};
  int64_t *to[] = {c->before, c->after, c->strides, c->dilations};
  c->rank = SLOT(d, CONVOLUTION_SPATIAL_DIMS)->ints[0];
  c->mode = SLOT(d, CONVOLUTION_CONV_MODE)->choice;
  NEED(c->rank == 2 || c->rank == 3, UNSUPPORTED);
  for (int i = 0; i < 4; i++) {
    NEED(from[i]->n == c->rank, BAD);
    memcpy(to[i], from[i]->ints, sizeof c->before);
  }
  NEED(is_valid(c), BAD);
  return 0;
}

static int finish_operation(Descriptor *d) {
  d->x = OPERAND(d, X), d->w = OPERAND(d, W), d->y = OPERAND(d, Y);
  d->convolution = OPERAND(d, CONV_DESC), d->window = d->convolution->window;
  NEED(IS(d->x, TENSOR) && IS(d->w, TENSOR) && IS(d->y, TENSOR), BAD);
  NEED(IS(d->convolution, CONVOLUTION) && d->w->tensor.rank > 2, BAD);
  const Tensor *x = &d->x->tensor, *w = &d->w->tensor;
  d->window.groups = x->dims[1] / w->dims[1];
  Tensor y = d->y->tensor;
  if (is_virtual(d->y)) y.dtype = x->dtype;
  NEED(d->window.groups && convolves(&d->window, x, w, &y), BAD);
  int sums = dtype_of(SLOT(d->convolution, CONVOLUTION_COMP_TYPE)->choice);
  NEED(sums == (x->dtype == F64 ? F64 : F32), UNSUPPORTED);
  const Slot *alpha = SLOT(d, OPERATION_CONVOLUTION_FORWARD_ALPHA);
  const Slot *beta = SLOT(d, OPERATION_CONVOLUTION_FORWARD_BETA);
  NEED((alpha->type == CUDNN_TYPE_DOUBLE) == (x->dtype == F64) && beta->type == alpha->type, BAD);
  NEED(scale(x, alpha->ints) == 1 && scale(x, beta->ints) == 0, BAD);
  return 0;
}

/* It adds a tensor of the same shape or one value for each channel, or is a Relu. */
static int finish_pointwise(Descriptor *d) {
  const Descriptor *function = PART(d, PW_DESCRIPTOR), *b = PART(d, BDESC);
  d->x = PART(d, XDESC), d->y = PART(d, YDESC);
  NEED(IS(function, POINTWISE) && IS(d->x, TENSOR) && IS(d->y, TENSOR), BAD);
  NEED(SLOT(function, POINTWISE_MODE)->choice == (b ? CUDNN_POINTWISE_ADD : CUDNN_POINTWISE_RELU_FWD), BAD);
  const Tensor *x = &d->x->tensor;
  NEED(!memcmp(x->dims, d->y->tensor.dims, sizeof x->dims), BAD);
  NEED(!b || (b->tensor.rank == x->rank && b->tensor.dims[1] == x->dims[1]), BAD);
  NEED(!b || count(&b->tensor) == x->dims[1] || count(&b->tensor) == count(x), BAD);
  return 0;
}

static int finish_graph(Descriptor *d) {
  const Slot *operations = SLOT(d, OPERATIONGRAPH_OPS);
  const Descriptor *step = operations->pointers[0];
  NEED(IS(step, OPERATION_CONVOLUTION_FORWARD), BAD);
  inherit(d, step, NULL), d->operations = operations;
  for (int i = 1; i < operations->n; i++) {
    step = operations->pointers[i];
    NEED(IS(step, OPERATION_POINTWISE) && step->x == d->y && is_virtual(step->x), BAD);
    d->y = step->y;
  }
  NEED(!is_virtual(d->y) && d->y->tensor.dtype == d->x->tensor.dtype, BAD);
  return 0;
}

static int finish(Descriptor *d) {
  const Descriptor *source;
  if (IS(d, POINTWISE)) return 0;
  if (IS(d, OPERATION_POINTWISE)) return finish_pointwise(d);
  if (IS(d, OPERATIONGRAPH)) return finish_graph(d);
  if (IS(d, TENSOR)) return finish_tensor(d);
  if (IS(d, CONVOLUTION)) return finish_window(d);
  if (IS(d, OPERATION_CONVOLUTION_FORWARD)) return finish_operation(d);
  if (IS(d, ENGINEHEUR)) {
    source = SLOT(d, ENGINEHEUR_OPERATION_GRAPH)->pointers[0];
    NEED(IS(source, OPERATIONGRAPH), BAD);
  } else if (IS(d, EXECUTION_PLAN)) {
    source = SLOT(d, EXECUTION_PLAN_ENGINE_CONFIG)->pointers[0];
    NEED(IS(source, ENGINECFG), BAD);
    TRY(source->engine->status);
  } else {
    NEED(IS(d, VARIANT_PACK), BAD);
    NEED(SLOT(d, VARIANT_PACK_UNIQUE_IDS)->n == SLOT(d, VARIANT_PACK_DATA_POINTERS)->n, BAD);
    return 0;
  }
  inherit(d, source, source->engine);
  return 0;
}

int cudnnBackendFinalize(Descriptor *d) {
  ENTER;
  NEED(is(d, BACKEND) && !d->final, BAD);
  for (int row = 0; row < ROWS; row++)
    if (ATTRIBUTES[row].name != CUDNN_ATTR_OPERATION_POINTWISE_BDESC)
      NEED(ATTRIBUTES[row].kind != d->kind || find(d, ATTRIBUTES[row].name), BAD);
  TRY(finish(d));
  d->final = true;
  return 0;
}

int cudnnBackendGetAttribute(Descriptor *d, int name, int type, int64_t most, int64_t *found,
                             void *values) {
  ENTER;
  NEED(is(d, BACKEND) && d->final, CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED);
  Descriptor **blanks = values;
  if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
    NEED(IS(d, ENGINEHEUR) && type == CUDNN_TYPE_BACKEND_DESCRIPTOR, BAD);
    bool last_resort = SLOT(d, ENGINEHEUR_MODE)->choice == CUDNN_HEUR_MODE_FALLBACK;
    /* Three groups stand for the problems that only the fallback serves. */
    bool has_any = standin_has_engines && (standin_fuses || d->operations->n == 1);
    *found = !has_any ? 0 : last_resort ? 1 : d->window.groups == 3 ? 0 : sizeof BEST / sizeof *BEST;
    for (int i = 0; i < most && i < *found; i++) {
      NEED(IS(blanks[i], ENGINECFG), BAD);
      inherit(blanks[i], d, last_resort ? &FALLBACK : &BEST[i]), blanks[i]->final = true;
    }
  } else if (name == CUDNN_ATTR_ENGINECFG_ENGINE) {
    NEED(IS(d, ENGINECFG) && type == CUDNN_TYPE_BACKEND_DESCRIPTOR, BAD);
    NEED(most == 1 && IS(blanks[0], ENGINE), BAD);
    inherit(blanks[0], d, d->engine), blanks[0]->final = true, *found = 1;
  } else if (name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE) {
    NEED(IS(d, ENGINE) && type == CUDNN_TYPE_NUMERICAL_NOTE, BAD);
    if ((*found = d->engine->note != NO_NOTE) && most) *(int *)values = d->engine->note;
  } else {
    NEED(name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, UNSUPPORTED);
    NEED(IS(d, EXECUTION_PLAN) && type == CUDNN_TYPE_INT64 && most == 1, BAD);
    *(int64_t *)values = d->engine->workspace, *found = 1;
  }
  return 0;
}

static void *bound(const Descriptor *pack, const Descriptor *tensor) {
  const Slot *ids = SLOT(pack, VARIANT_PACK_UNIQUE_IDS);
  for (int i = 0; i < ids->n; i++)
    if (ids->ints[i] == SLOT(tensor, TENSOR_UNIQUE_ID)->ints[0])
      return SLOT(pack, VARIANT_PACK_DATA_POINTERS)->pointers[i];
  return NULL;
}

int cudnnBackendExecute(Handle *handle, Descriptor *plan, Descriptor *pack) {
  ENTER;
  NEED(launch(handle) && IS(plan, EXECUTION_PLAN) && IS(pack, VARIANT_PACK), BAD);
  NEED(plan->final && pack->final, CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED);
  NEED(((Handle *)SLOT(plan, EXECUTION_PLAN_HANDLE)->pointers[0])->device == handle->device, BAD);
  const Descriptor *operands[3 + 8] = {plan->x, plan->w, plan->y};
  const int steps = plan->operations->n - 1;
  for (int i = 0; i < steps; i++) operands[3 + i] = PART(plan->operations->pointers[1 + i], BDESC);
  void *data[3 + 8], *workspace = SLOT(pack, VARIANT_PACK_WORKSPACE)->pointers[0];
  for (int i = 0; i < 3 + steps; i++) {
    if (!operands[i]) continue;
    NEED(holds(handle, &operands[i]->tensor, data[i] = bound(pack, operands[i])), BAD);
    NEED((uintptr_t)data[i] % SLOT(operands[i], TENSOR_BYTE_ALIGNMENT)->ints[0] == 0,
         CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER);
  }
  NEED(data[0] != data[2] && use_workspace(handle, workspace, plan->engine->workspace), BAD);
  Window c = plan->window;
  c.tf32 = plan->engine->note != NO_NOTE;
  Tensor wide = plan->y->tensor;
  wide.dtype = F64;
  const int64_t n = count(&wide), pixels = product(wide.dims, 2, wide.rank);
  double *sums = malloc(n * sizeof *sums);
  convolve(&c, c.mode != CUDNN_CROSS_CORRELATION, &plan->x->tensor, data[0], &plan->w->tensor,
           data[1], &wide, sums);
  for (int64_t at = 0; at < n; at++) {
    double sum = sums[at];
    for (int i = 3; i < 3 + steps; i++) {
      const Tensor *b = operands[i] ? &operands[i]->tensor : NULL;
      if (b) sum += get(b, data[i], count(b) == n ? at : at / pixels % wide.dims[1]);
      else if (sum < 0) sum = 0;
    }
    put(&plan->y->tensor, data[2], at, sum);
  }
  free(sums);
  return 0;
}
