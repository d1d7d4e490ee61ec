#include "settings/fault_plan.hpp"

#include <gmock/gmock.h>

namespace farwire {
namespace {

TEST(FaultPlan, ForgivesCaseSpacesAndUnits) {
  const auto plan = FaultPlan::parse(
      " LOSS = 2 % , Duplicate=0.25;reorder, delay=1.5 ms,QP_Error=7, port down=0,port-up=2s,"
      "fail = ibv_reg_mr:3,");
  ASSERT_TRUE(plan) << plan.error().cause;
  EXPECT_DOUBLE_EQ(plan->loss, 0.02);
  EXPECT_DOUBLE_EQ(plan->duplication, 0.25);
  EXPECT_DOUBLE_EQ(plan->reordering, 0.01);
  EXPECT_EQ(plan->delay, 1500us);
  EXPECT_EQ(plan->qp_error, 7U);
  EXPECT_EQ(plan->port_down, 0U);
  EXPECT_EQ(plan->port_up, 2s);
  ASSERT_EQ(plan->calls.size(), 1U);
  EXPECT_EQ(plan->calls[0].verb, "ibv_reg_mr");
  EXPECT_EQ(plan->calls[0].number, 3U);
}

TEST(FaultPlan, RefusesWhatItCannotBeSureOf) {
  for (const char* text : {"loss=2", "loss=-1%", "loss=nan", "loss=2%%", "delay=5", "delay=11s",
                           "disconnect=-1", "fail=ibv_reg_mr:0", "fail=", "port-up=1s", "=3"}) {
    EXPECT_FALSE(FaultPlan::parse(text)) << text;
  }
  EXPECT_THAT(FaultPlan::parse(std::string(5000, ',')).error().cause, testing::HasSubstr("4096"));
}

}  // namespace
}  // namespace farwire
