// The calls that end a program without running its exit handlers. An adapter has acknowledged a
// Write by the time the program sees it, and our wires may be a moment behind.

#include <alloca.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>
#include <cstdlib>

#include "abi/hook_calls.hpp"
#include "abi/interposing.hpp"

namespace farwire::hooks {
namespace {

using Strings = char* const*;

constinit abi::Next<void(int)> next_exit{"_exit"};
constinit abi::Next<int(const char*, Strings)> next_execv{"execv"};
constinit abi::Next<int(const char*, Strings)> next_execvp{"execvp"};
constinit abi::Next<int(const char*, Strings, Strings)> next_execve{"execve"};
constinit abi::Next<int(const char*, Strings, Strings)> next_execvpe{"execvpe"};
constinit abi::Next<int(int, Strings, Strings)> next_fexecve{"fexecve"};
constinit abi::Next<int(int, const char*, Strings, Strings, int)> next_execveat{"execveat"};

[[gnu::constructor]] void prepare_exits() {
  next_exit.address();
  next_execv.address();
  next_execvp.address();
  next_execve.address();
  next_execvpe.address();
  next_fexecve.address();
  next_execveat.address();
  // The first to be registered runs last.
  (void)std::at_quick_exit(farwire_before_exit);
}

template <class Next, class... Arguments>
int exec_by(Next& next, Arguments... arguments) {
  if (next.address() == nullptr) {  // glibc has execveat from 2.34.
    errno = ENOSYS;
    return -1;
  }
  farwire_before_exec();
  return next(arguments...);
}

// Gives `exec` the arguments up to the null one as an array, on the stack since a signal handler or
// a vfork's child may be the caller.
template <class Exec>
int with_array(const char* first, va_list* rest, Exec exec) {
  size_t count = 1;
  va_list counted;
  va_copy(counted, *rest);
  for (const char* next = first; next != nullptr; next = va_arg(counted, const char*)) ++count;
  va_end(counted);
  auto** array = static_cast<const char**>(alloca(count * sizeof(char*)));
  array[0] = first;
  for (size_t index = 1; index < count; ++index) array[index] = va_arg(*rest, const char*);
  return exec(const_cast<Strings>(array));
}

}  // namespace

extern "C" {

void hooks_exit(int status) {
  farwire_before_exit();
  next_exit(status);
}

int hooks_execv(const char* path, Strings arguments) {
  return exec_by(next_execv, path, arguments);
}

int hooks_execvp(const char* file, Strings arguments) {
  return exec_by(next_execvp, file, arguments);
}

int hooks_execve(const char* path, Strings arguments, Strings environment) {
  return exec_by(next_execve, path, arguments, environment);
}

int hooks_execvpe(const char* file, Strings arguments, Strings environment) {
  return exec_by(next_execvpe, file, arguments, environment);
}

int hooks_fexecve(int fd, Strings arguments, Strings environment) {
  return exec_by(next_fexecve, fd, arguments, environment);
}

int hooks_execveat(int folder, const char* path, Strings arguments, Strings environment,
                   int flags) {
  return exec_by(next_execveat, folder, path, arguments, environment, flags);
}

int hooks_execl(const char* path, const char* first, ...) {
  va_list rest;
  va_start(rest, first);
  const int result = with_array(first, &rest, [&](Strings all) { return hooks_execv(path, all); });
  va_end(rest);
  return result;
}

int hooks_execlp(const char* file, const char* first, ...) {
  va_list rest;
  va_start(rest, first);
  const int result = with_array(first, &rest, [&](Strings all) { return hooks_execvp(file, all); });
  va_end(rest);
  return result;
}

int hooks_execle(const char* path, const char* first, ...) {
  va_list rest;
  va_start(rest, first);
  const int result = with_array(
      first, &rest, [&](Strings all) { return hooks_execve(path, all, va_arg(rest, Strings)); });
  va_end(rest);
  return result;
}

}  // extern "C"

FARWIRE_EXPORT_AS(hooks_exit, _exit);
FARWIRE_EXPORT_AS(hooks_exit, _Exit);
FARWIRE_EXPORT_AS(hooks_execv, execv);
FARWIRE_EXPORT_AS(hooks_execvp, execvp);
FARWIRE_EXPORT_AS(hooks_execve, execve);
FARWIRE_EXPORT_AS(hooks_execvpe, execvpe);
FARWIRE_EXPORT_AS(hooks_fexecve, fexecve);
FARWIRE_EXPORT_AS(hooks_execveat, execveat);
FARWIRE_EXPORT_AS(hooks_execl, execl);
FARWIRE_EXPORT_AS(hooks_execlp, execlp);
FARWIRE_EXPORT_AS(hooks_execle, execle);

}  // namespace farwire::hooks
