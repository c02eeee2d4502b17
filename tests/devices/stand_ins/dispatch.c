/* The host's end of a stand-in: it sends each call to the server, and does what the server asks
 * until the call has a result. host.py is the other end. */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <spawn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

struct registers { uint64_t integers[6], floats[8]; };
struct call { struct registers registers; uint64_t stack, name, name_length; };
struct request { uint64_t kind, value, size; };
enum { RETURN, READ, WRITE, ALLOCATE };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int server = -1;
static pid_t owner;

static void fail(const char *reason, const char *name) {
  fprintf(stderr, "The stand-in device stopped in %s: %s.\n", name, reason);
  _exit(70); /* MindSpore ignores some functions' error codes. */
}

/* The server ends when this process does, since its input then closes. */
static void start_server(const char *name) {
  char *command[] = {getenv("STAND_IN_PYTHON"), "-m", "tests.devices.stand_ins.server", NULL};
  int ends[2];
  pid_t child;
  posix_spawn_file_actions_t files;
  posix_spawnattr_t options;
  if (!command[0]) fail("the launcher did not start this program", name);
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)) fail(strerror(errno), name);
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, ends[1], STDIN_FILENO);
  posix_spawnattr_init(&options);
  posix_spawnattr_setflags(&options, POSIX_SPAWN_SETSID); /* Ctrl-C does not stop a device. */
  if (posix_spawn(&child, command[0], &files, &options, command, environ))
    fail("the server did not start", name);
  close(ends[1]);
  server = ends[0];
  owner = getpid();
}

static void transfer(int sending, void *data, size_t size, const char *name) {
  while (size) {
    ssize_t done = sending ? send(server, data, size, MSG_NOSIGNAL) : recv(server, data, size, 0);
    if (done < 0 && errno == EINTR) continue;
    if (done <= 0) fail(done ? strerror(errno) : "the server gave up", name);
    data = (char *)data + done;
    size -= done;
  }
}

__attribute__((visibility("hidden")))
uint64_t stand_in_dispatch(const char *name, struct registers *registers, void *stack) {
  struct call call = {*registers, (uint64_t)stack, (uint64_t)name, strlen(name)};
  struct request request;
  if (server >= 0 && owner != getpid()) fail("a forked child cannot use its parent's device", name);
  pthread_mutex_lock(&lock);
  if (server < 0) start_server(name);
  transfer(1, &call, sizeof call, name);
  do {
    transfer(0, &request, sizeof request, name);
    if (request.kind == READ || request.kind == WRITE) {
      transfer(request.kind == READ, (void *)request.value, request.size, name);
    } else if (request.kind == ALLOCATE) {
      void *block = calloc(1, request.size);
      transfer(1, &block, sizeof block, name);
    }
  } while (request.kind != RETURN);
  pthread_mutex_unlock(&lock);
  return request.value;
}

/* Every stub jumps here, with its name in r11. This lays out `struct registers` on the stack. */
__asm__(".text; .globl stand_in_enter; .hidden stand_in_enter; stand_in_enter:\n"
        "subq $120, %rsp\n"
        "movq %rdi, 0(%rsp); movq %rsi, 8(%rsp); movq %rdx, 16(%rsp)\n"
        "movq %rcx, 24(%rsp); movq %r8, 32(%rsp); movq %r9, 40(%rsp)\n"
        "movq %xmm0, 48(%rsp); movq %xmm1, 56(%rsp); movq %xmm2, 64(%rsp); movq %xmm3, 72(%rsp)\n"
        "movq %xmm4, 80(%rsp); movq %xmm5, 88(%rsp); movq %xmm6, 96(%rsp); movq %xmm7, 104(%rsp)\n"
        "movq %r11, %rdi; movq %rsp, %rsi; leaq 128(%rsp), %rdx\n"
        "call stand_in_dispatch\n"
        "addq $120, %rsp; ret\n");
