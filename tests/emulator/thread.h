/* What translated PTX sees of the card. A register is 64 raw bits. */
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef unsigned __int128 u128;
typedef signed char s8;
typedef short s16;
typedef int s32;
typedef long long s64;
typedef __int128 s128;

enum State { READY, AT_BARRIER, AT_WARP, DONE };

/* A thread keeps its registers in `frame`, so a kernel waits by returning and is called again. */
typedef struct Thread {
  u32 tid[3], laneid, offered, published;
  enum State state;
  void *resume;
  u64 *frame;
} Thread;

typedef struct { void (*run)(Thread *, void **parameters); u64 frame_words; } Kernel;

extern u32 nctaid[3], ntid[3], ctaid[3];
extern char shared[];
extern const char *fault;

#define WAIT(why, label) { t->state = why, t->resume = &&label; return; label:; }

u64 aligned(u64 address, u64 bytes);
u32 shuffle_up(Thread *, u32, u32, u64 *), shuffle_down(Thread *, u32, u32, u64 *);
u32 shuffle_bfly(Thread *, u32, u32, u64 *), shuffle_idx(Thread *, u32, u32, u64 *);
u32 ballot(Thread *, u32 members);

/* The `how` of a float instruction is the sum of one of each. */
enum { F16, BF16, F32, F64, FORMAT = 3 };
enum { RN = 0, RZ = 4, RM = 8, RP = 12, ROUNDING = 12 };
enum { FTZ = 16, SAT = 32, KEEPS_NAN = 64 };

double unpack(u64 bits, int how), to_integral(double x, int how);
u64 pack(double x, int how), pack_integer(s128 x, int how);
u64 saturated(double x, int bits, int is_signed, int how);
