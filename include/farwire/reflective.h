/* Reflective memory for C. Each call is that of the same name in farwire/reflective.hpp. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "farwire/export.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A call that returns int gives 0 or a negative errno, and farwire_rm_error() has the cause. */
/* Times are in milliseconds, and a negative one means no limit. */

typedef struct farwire_rm farwire_rm;

#define FARWIRE_RM_EVERYONE (-1)
#define FARWIRE_RM_NOBODY (-1)

/* A field after `size` that is left at 0 takes its default. */
struct farwire_rm_config {
  const char* const* members; /* "host:port" for each id. */
  int member_count;
  int id;
  size_t size;
  size_t backlog;
  int patience_ms;
  int timeout_ms;
  int each_side; /* 1 for Quorum::each_side. */
};

struct farwire_rm_notification {
  int source;
  uint32_t value;
  uint64_t dropped;
};

enum farwire_rm_event_kind {
  FARWIRE_RM_JOINED,
  FARWIRE_RM_LEFT,
  FARWIRE_RM_CONFLICT,
  FARWIRE_RM_LOCK_LOST
};

struct farwire_rm_event {
  enum farwire_rm_event_kind kind;
  int member;
  size_t offset;
  size_t size;
  uint64_t dropped;
};

FARWIRE_API int farwire_rm_join(const struct farwire_rm_config* config, farwire_rm** memory);
FARWIRE_API void farwire_rm_leave(farwire_rm* memory);
/* The cause of this thread's last failure. */
FARWIRE_API const char* farwire_rm_error(void);

/* For later calls that wait and take no time: write, publish, notify and unlock. At first, none. */
FARWIRE_API int farwire_rm_set_timeout(farwire_rm* memory, int timeout_ms);

FARWIRE_API void* farwire_rm_data(const farwire_rm* memory);
FARWIRE_API size_t farwire_rm_size(const farwire_rm* memory);
FARWIRE_API int farwire_rm_write(farwire_rm* memory, size_t offset, const void* from, size_t size);
FARWIRE_API int farwire_rm_publish(farwire_rm* memory, const void* start, size_t size);
FARWIRE_API int farwire_rm_read(const farwire_rm* memory, size_t offset, void* to, size_t size);
FARWIRE_API int farwire_rm_flush(farwire_rm* memory, int timeout_ms);

/* `member` may be FARWIRE_RM_EVERYONE. */
FARWIRE_API int farwire_rm_notify(farwire_rm* memory, int member, uint32_t value);
FARWIRE_API int farwire_rm_wait_notification(farwire_rm* memory, int timeout_ms,
                                             struct farwire_rm_notification* notification);
/* Returns the descriptor, or a negative errno. */
FARWIRE_API int farwire_rm_descriptor(farwire_rm* memory);

/* `lost_holder`, unless it is NULL, gets a member's id or FARWIRE_RM_NOBODY. */
FARWIRE_API int farwire_rm_lock(farwire_rm* memory, int timeout_ms, int* lost_holder);
FARWIRE_API int farwire_rm_unlock(farwire_rm* memory);

/* Bit N is set if member N is present. */
FARWIRE_API uint64_t farwire_rm_members(const farwire_rm* memory);
FARWIRE_API int farwire_rm_wait_for_members(farwire_rm* memory, int count, int timeout_ms);
FARWIRE_API uint64_t farwire_rm_rejoins(const farwire_rm* memory);

FARWIRE_API int farwire_rm_wait_event(farwire_rm* memory, int timeout_ms,
                                      struct farwire_rm_event* event);
FARWIRE_API int farwire_rm_event_descriptor(farwire_rm* memory);

#ifdef __cplusplus
}
#endif
