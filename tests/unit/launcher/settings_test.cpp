#include "settings/settings.hpp"

#include <gmock/gmock.h>

#include <cstdlib>

namespace farwire {
namespace {

using testing::AllOf;
using testing::HasSubstr;

class SettingsFromEnvironment : public testing::Test {
 protected:
  void SetUp() override { clear(); }
  void TearDown() override { clear(); }

  static void clear() {
    for (const SettingOption& option : setting_options()) unsetenv(option.variable);
  }
  static Result<Settings> with(const char* variable, const std::string& value) {
    clear();
    setenv(variable, value.c_str(), 1);
    return Settings::from_environment();
  }
  static std::string complaint(const char* variable, const std::string& value) {
    const auto settings = with(variable, value);
    return settings ? "accepted" : settings.error().cause;
  }
};

TEST_F(SettingsFromEnvironment, BlankVariablesGiveTheDefaults) {
  for (const SettingOption& option : setting_options()) setenv(option.variable, " ", 1);
  const Settings settings = Settings::from_environment().value();
  EXPECT_EQ(settings.wire, Wire::automatic);
  EXPECT_EQ(settings.shm_tier, ShmTier::automatic);
  EXPECT_TRUE(settings.interfaces.empty());
  EXPECT_EQ(settings.device_name, "farwire0");
  EXPECT_FALSE(settings.verbose);
}

TEST_F(SettingsFromEnvironment, ChoicesIgnoreCaseAndSpaces) {
  EXPECT_EQ(with("FARWIRE_WIRE", " SHM\n").value().wire, Wire::shm);
  EXPECT_EQ(with("FARWIRE_SHM_TIER", "Ring").value().shm_tier, ShmTier::ring);
  EXPECT_TRUE(with("FARWIRE_VERBOSE", "Yes").value().verbose);
  EXPECT_FALSE(with("FARWIRE_VERBOSE", "0").value().verbose);
}

TEST_F(SettingsFromEnvironment, NamesKeepTheirCase) {
  EXPECT_EQ(with("FARWIRE_DEVICE_NAME", " Mlx5_0 ").value().device_name, "Mlx5_0");
  EXPECT_THAT(with("FARWIRE_INTERFACE", "enP1s0 , eth1,").value().interfaces,
              testing::ElementsAre("enP1s0", "eth1"));
}

TEST_F(SettingsFromEnvironment, AWrongListOfDevicesIsExplained) {
  EXPECT_THAT(with("FARWIRE_INTERFACE", "a,,b").error().cause, testing::HasSubstr("empty entry"));
  EXPECT_THAT(with("FARWIRE_INTERFACE", "a,b,a").error().cause,
              testing::HasSubstr("names a twice"));
  EXPECT_THAT(with("FARWIRE_INTERFACE", "a,b,c,d,e,f,g,h,i,j,k,l,m,n,o,p,q").error().cause,
              testing::HasSubstr("more than 16"));
  unsetenv("FARWIRE_INTERFACE");
  for (const char* count : {"0", "17", "two"})
    EXPECT_FALSE(with("FARWIRE_DEVICES", count)) << count;
  EXPECT_FALSE((Settings{.interfaces = {"a", "b"}, .devices = 3}.device_count()));
}

TEST_F(SettingsFromEnvironment, IdsAreDecimalOrHexadecimal) {
  EXPECT_EQ(with("FARWIRE_VENDOR_ID", "713").value().vendor_id, 713U);
  EXPECT_EQ(with("FARWIRE_VENDOR_ID", "0X02C9").value().vendor_id, 0x2c9U);
  EXPECT_EQ(with("FARWIRE_VENDOR_ID", "15b3").value().vendor_id, 0x15b3U);
  EXPECT_EQ(with("FARWIRE_PART_ID", "010").value().part_id, 10U);
}

TEST_F(SettingsFromEnvironment, ABadIdIsRefused) {
  for (const char* id : {"-1", "0x", "12 34", "0x1000000", "99999999999", "mellanox"}) {
    EXPECT_THAT(complaint("FARWIRE_VENDOR_ID", id), HasSubstr("from 0 to 0xffffff")) << id;
  }
}

TEST_F(SettingsFromEnvironment, AMistypedChoiceNamesTheVariableAndTheValidValues) {
  EXPECT_THAT(
      complaint("FARWIRE_SHM_TIER", "rign"),
      AllOf(HasSubstr("FARWIRE_SHM_TIER"), HasSubstr("rign"), HasSubstr("auto, map, copy, ring")));
}

TEST_F(SettingsFromEnvironment, TheNetworkSettings) {
  EXPECT_EQ(with("FARWIRE_WIRE", "RoCE").value().wire, Wire::roce);
  EXPECT_EQ(with("FARWIRE_WIRE", "RoCEv2").value().wire, Wire::roce);
  EXPECT_EQ(with("FARWIRE_LINK", "Ethernet").value().link, Link::ethernet);
  EXPECT_EQ(with("FARWIRE_UDP_PORT", "65535").value().udp_port, 65535);
  EXPECT_EQ(with("FARWIRE_UDP_PORT", "").value().udp_port, 4791);
}

TEST_F(SettingsFromEnvironment, TheProgressThreadsPlace) {
  EXPECT_EQ(with("FARWIRE_PROGRESS_CORE", " 0 ").value().progress.core, 0U);
  EXPECT_EQ(with("FARWIRE_PROGRESS_PRIORITY", "99").value().progress.priority, 99U);
  EXPECT_THAT(complaint("FARWIRE_PROGRESS_PRIORITY", "0"), HasSubstr("from 1 to 99"));
  EXPECT_THAT(complaint("FARWIRE_PROGRESS_CORE", "-1"), HasSubstr("from 0 to 1023"));
}

TEST_F(SettingsFromEnvironment, ABadUdpPortIsRefused) {
  for (const char* port : {"0", "-1", "65536", "4791x", "47 91", "roce"}) {
    EXPECT_THAT(complaint("FARWIRE_UDP_PORT", port), HasSubstr("from 1 to 65535")) << port;
  }
}

TEST_F(SettingsFromEnvironment, ATimeIsReadAsPeopleTypeIt) {
  for (const char* text : {"90", "90s", " 90 S ", "90000ms", "1.5min", "1.5 m", "0.025h"}) {
    setenv("FARWIRE_IWARP_TIMEOUT", text, 1);
    EXPECT_EQ(Settings::from_environment().value().iwarp_timeout, 90s) << text;
  }
  for (const char* text : {"soon", "0", "-1", "99ms", "2h", "nan", "inf", "1e99", "5 fortnights"}) {
    EXPECT_THAT(complaint("FARWIRE_IWARP_TIMEOUT", text), HasSubstr("from 100 ms to 1 h")) << text;
  }
}

TEST_F(SettingsFromEnvironment, ADeviceNameMustSuitAPathAndTheVerbsStructure) {
  EXPECT_TRUE(with("FARWIRE_DEVICE_NAME", std::string(63, 'x')));
  for (const std::string& name : {std::string(64, 'x'), {"a/b"}, {".."}, {"a b"}, {"a:1"}}) {
    EXPECT_FALSE(with("FARWIRE_DEVICE_NAME", name)) << name;
  }
}

}  // namespace
}  // namespace farwire
