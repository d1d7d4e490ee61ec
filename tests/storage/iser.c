// Writes a disk through libiscsi in pieces of many sizes, and reads it back in others:
// iser-verify INITIATOR URL BLOCKS. Each 32-bit word of the disk then holds its own index.
#include <iscsi/iscsi.h>
#include <iscsi/scsi-lowlevel.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { block_size = 512 };
static const uint32_t piece_blocks[] = {1, 7, 16, 17, 128, 255, 512};
enum { piece_kinds = sizeof piece_blocks / sizeof *piece_blocks };

static struct iscsi_context* iscsi;

static void require(int condition, const char* step) {
  if (condition) return;
  fprintf(stderr, "%s failed: %s\n", step, iscsi_get_error(iscsi));
  exit(1);
}

static void transfer(int lun, unsigned char* disk, uint32_t blocks, int writes) {
  for (uint32_t at = 0, turn = writes ? 0 : 3; at < blocks; ++turn) {
    uint32_t count = piece_blocks[turn % piece_kinds];
    if (count > blocks - at) count = blocks - at;
    const uint32_t size = count * block_size;
    struct scsi_iovec piece = {disk + (size_t)at * block_size, size};
    struct scsi_task* task =
        writes ? iscsi_write10_iov_sync(iscsi, lun, at, NULL, size, block_size, 0, 0, 0, 0, 0,
                                        &piece, 1)
               : iscsi_read10_iov_sync(iscsi, lun, at, size, block_size, 0, 0, 0, 0, 0, &piece, 1);
    require(task != NULL && task->status == SCSI_STATUS_GOOD, writes ? "writing" : "reading");
    scsi_free_scsi_task(task);
    at += count;
  }
}

int main(int argc, char** argv) {
  if (argc != 4 || (iscsi = iscsi_create_context(argv[1])) == NULL) return 2;
  struct iscsi_url* url = iscsi_parse_full_url(iscsi, argv[2]);
  require(url != NULL, "reading the URL");
  iscsi_set_session_type(iscsi, ISCSI_SESSION_NORMAL);
  iscsi_set_noautoreconnect(iscsi, 1);
  require(iscsi_full_connect_sync(iscsi, url->portal, url->lun) == 0, "logging in");

  const uint32_t blocks = (uint32_t)atoi(argv[3]);
  uint32_t* written = calloc(blocks, block_size);
  unsigned char* read = calloc(blocks, block_size);
  require(written != NULL && read != NULL, "allocating");
  for (uint32_t index = 0; index < blocks * (block_size / 4); ++index) written[index] = index;
  transfer(url->lun, (unsigned char*)written, blocks, 1);
  transfer(url->lun, read, blocks, 0);
  require(memcmp(written, read, (size_t)blocks * block_size) == 0, "comparing");
  require(iscsi_logout_sync(iscsi) == 0, "logging out");
  iscsi_destroy_url(url);
  iscsi_destroy_context(iscsi);
  printf("verified %u blocks\n", blocks);
  return 0;
}
