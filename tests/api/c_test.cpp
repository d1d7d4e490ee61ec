#include <cerrno>

#include "farwire/reflective.h"
#include "harness.hpp"

namespace api_test {
namespace {

TEST(Reflective, TheCCallsOfferTheSame) {
  start_members(2, [&](int id) {
    const std::string first = address(0), second = address(1);
    const std::array members{first.c_str(), second.c_str()};
    farwire_rm_config config{members.data(), 2, id, 0, 0, 5000};
    farwire_rm* memory = nullptr;
    EXPECT_EQ(farwire_rm_join(&config, &memory), -EINVAL);
    EXPECT_EQ(farwire_rm_flush(memory, -1), -EINVAL);
    config.size = 16;
    ASSERT_EQ(farwire_rm_join(&config, &memory), 0) << farwire_rm_error();
    EXPECT_EQ(farwire_rm_set_timeout(memory, 60'000), 0);
    EXPECT_EQ(farwire_rm_wait_for_members(memory, 2, -1), 0);
    EXPECT_EQ(farwire_rm_members(memory), 3U);
    farwire_rm_event event{};
    EXPECT_TRUE(is_readable(farwire_rm_event_descriptor(memory)));
    EXPECT_EQ(farwire_rm_wait_event(memory, 0, &event), 0);
    EXPECT_EQ(std::pair(event.kind, event.member), std::pair(FARWIRE_RM_JOINED, 1 - id));

    auto* words = static_cast<uint64_t*>(farwire_rm_data(memory));
    int lost = 9;
    EXPECT_EQ(farwire_rm_lock(memory, -1, &lost), 0);
    EXPECT_EQ(lost, FARWIRE_RM_NOBODY);
    ++words[1];
    EXPECT_EQ(farwire_rm_publish(memory, &words[1], 8), 0);
    EXPECT_EQ(farwire_rm_unlock(memory), 0);
    EXPECT_EQ(farwire_rm_unlock(memory), -EINVAL);
    EXPECT_EQ(farwire_rm_write(memory, id, "x", 1), 0);
    EXPECT_EQ(farwire_rm_write(memory, farwire_rm_size(memory), "x", 1), -ERANGE);
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "at offset 16", farwire_rm_error());
    EXPECT_EQ(farwire_rm_notify(memory, FARWIRE_RM_EVERYONE, 5), 0);

    farwire_rm_notification note{};
    EXPECT_TRUE(is_readable(farwire_rm_descriptor(memory), patience));
    EXPECT_EQ(farwire_rm_wait_notification(memory, -1, &note), 0);
    EXPECT_EQ(note.source * 10 + note.value, (1 - id) * 10 + 5U);
    EXPECT_EQ(farwire_rm_wait_notification(memory, 0, &note), -ETIMEDOUT);
    std::array<uint64_t, 2> copy{};
    EXPECT_EQ(farwire_rm_read(memory, 0, copy.data(), 16), 0);
    EXPECT_EQ(copy, (std::array<uint64_t, 2>{0x7878, 2}));
    EXPECT_EQ(farwire_rm_rejoins(memory), 0U);
    farwire_rm_leave(memory);
  });
}

}  // namespace
}  // namespace api_test
