// Lists the device as a plug-in loader would: load LIBRARY SYMBOL VERSION.

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <string.h>

#include "check.h"

typedef struct ibv_device** ListDevices(int* count);
typedef struct ibv_context** ListContexts(int* count);

int main(int argc, char** argv) {
  CHECK(argc == 4);
  void* library = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
  CHECK(library != NULL);
  void* function = dlvsym(library, argv[2], argv[3]);
  CHECK(function != NULL && function == dlsym(library, argv[2]));
  CHECK(dlvsym(library, argv[2], "NO_SUCH_VERSION") == NULL);

  int count = 0;
  const struct ibv_device* device = NULL;
  if (strcmp(argv[2], "rdma_get_devices") == 0) {
    struct ibv_context** contexts = ((ListContexts*)function)(&count);
    CHECK(count == 1);
    device = contexts[0]->device;
  } else {
    struct ibv_device** devices = ((ListDevices*)function)(&count);
    CHECK(count == 1);
    device = devices[0];
  }
  Dl_info origin;
  CHECK(dladdr(function, &origin) != 0);
  printf("%s lists %s\n", origin.dli_fname, device->name);
  CHECK(dlclose(library) == 0);
  return 0;
}
