// Looks for the device by each call that C programs use, from several threads at once.

#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <pthread.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "check.h"

#define CLASS "/sys/class/infiniband"
#define PORT CLASS "/farwire0/ports/1"

static int is_visible(const struct dirent* entry) { return entry->d_name[0] != '.'; }

static void list_with_a_stream(void) {
  DIR* stream = opendir(CLASS);
  CHECK(stream != NULL);
  CHECK(!is_visible(readdir(stream)) && !is_visible(readdir(stream)));
  const long position = telldir(stream);
  const struct dirent* entry = readdir(stream);
  CHECK(strcmp(entry->d_name, "farwire0") == 0 && entry->d_type == DT_DIR);
  struct stat status;
  CHECK(fstatat(dirfd(stream), entry->d_name, &status, 0) == 0 && status.st_ino == entry->d_ino);
  errno = 0;
  CHECK(readdir(stream) == NULL && errno == 0);
  seekdir(stream, position);
  CHECK(is_visible(readdir(stream)));
  rewinddir(stream);
  CHECK(strcmp(readdir(stream)->d_name, ".") == 0);
  CHECK(closedir(stream) == 0);
}

static void list_with_helpers(void) {
  struct dirent** entries = NULL;
  CHECK(scandir("/dev/infiniband", &entries, is_visible, alphasort) == 2);
  CHECK(strcmp(entries[0]->d_name, "rdma_cm") == 0 && strcmp(entries[1]->d_name, "uverbs0") == 0);
  free(entries[0]);
  free(entries[1]);
  free(entries);

  glob_t found;
  CHECK(glob(CLASS "/*/ports/*/state", 0, NULL, &found) == 0);
  CHECK(found.gl_pathc == 1 && strcmp(found.gl_pathv[0], PORT "/state") == 0);
  globfree(&found);
}

static void read_files(void) {
  char text[32] = "";
  FILE* stream = fopen(PORT "/state", "re");
  CHECK(stream != NULL && fgets(text, sizeof text, stream) != NULL);
  CHECK(strcmp(text, "4: ACTIVE\n") == 0 && fclose(stream) == 0);

  // Flags that the compiler cannot see make a fortified build call __open_2 and __openat_2.
  volatile int flags = O_RDONLY | O_CLOEXEC;
  const int port = open(PORT, flags | O_DIRECTORY);
  const int lid = openat(port, "lid", flags);
  CHECK(read(lid, text, sizeof text) == 4 && strncmp(text, "0x1\n", 4) == 0);
  CHECK(fcntl(lid, F_GETFD) == FD_CLOEXEC);
  struct stat by_name;
  struct stat by_descriptor;
  CHECK(stat(PORT, &by_name) == 0 && fstat(port, &by_descriptor) == 0);
  CHECK(S_ISDIR(by_descriptor.st_mode) && by_descriptor.st_ino == by_name.st_ino);
  CHECK(close(lid) == 0 && close(port) == 0);

  char resolved[PATH_MAX];
  CHECK(realpath(PORT "/gids/..", resolved) != NULL && strcmp(resolved, PORT) == 0);
}

// As UCX does.
static void examine_the_device_file(void) {
  struct stat status;
  CHECK(stat("/dev/infiniband/uverbs0", &status) == 0 && S_ISCHR(status.st_mode));
  CHECK(access("/dev/infiniband/uverbs0", R_OK | W_OK) == 0);
  const int device = open("/dev/infiniband/uverbs0", O_RDWR);
  CHECK(device >= 0 && close(device) == 0);
}

static void make_mistakes(void) {
  CHECK(open(CLASS "/mlx5_0", O_RDONLY) == -1 && errno == ENOENT);
  CHECK(open(PORT "/lid/", O_RDONLY) == -1 && errno == ENOTDIR);
  CHECK(opendir(PORT "/lid") == NULL && errno == ENOTDIR);
  CHECK(fopen(PORT "/lid", "w") == NULL && errno == EACCES);
  CHECK(open(PORT, O_WRONLY) == -1 && errno == EISDIR);
}

static void* browse(void* unused) {
  list_with_a_stream();
  list_with_helpers();
  read_files();
  examine_the_device_file();
  make_mistakes();
  return unused;
}

int main(void) {
  enum { thread_count = 4 };
  pthread_t threads[thread_count];
  for (int i = 0; i < thread_count; ++i)
    CHECK(pthread_create(&threads[i], NULL, browse, NULL) == 0);
  for (int i = 0; i < thread_count; ++i) CHECK(pthread_join(threads[i], NULL) == 0);
  puts("found farwire0");
  return 0;
}
