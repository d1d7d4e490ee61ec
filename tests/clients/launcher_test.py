"""farwire run and farwire env."""

import re
import shutil
import signal

from support import FARWIRE, LIBRARIES, PREFIX, RUN, TestCase, launch

LOADER_VARIABLES = ["printenv", "LD_PRELOAD", "LD_LIBRARY_PATH", "ASAN_OPTIONS"]


class Manual(TestCase):
    def test_the_man_page_has_every_command_and_option(self):
        page = (PREFIX / "share/man/man1/farwire.1").read_text().replace("\\", "")
        commands = re.findall(r"^  ([a-z][a-z-]+) ", self.output([FARWIRE, "--help"]), re.MULTILINE)
        self.assertIn("nfs-gateway", commands)
        for command in commands:
            self.assertIn(f".B {command}\n", page)
            options = re.findall(r"--[a-z-]+", self.output([FARWIRE, command, "--help"]))
            self.assertEqual([option for option in options if option not in page], [])


class Command(TestCase):
    def test_the_exit_status_is_the_commands(self):
        self.assertEqual(self.complaint([*RUN, "sh", "-c", "exit 42"], 42), "")

    def test_the_command_takes_over_the_process_and_its_signals(self):
        command = self.start([*RUN, "sh", "-c", "echo $$; read never"])
        command.wait_until(command.output)
        self.assertEqual(int(command.output()), command.process.pid)
        command.process.terminate()
        self.assertEqual(command.process.wait(), -signal.SIGTERM)

    def test_arguments_arrive_as_typed_with_or_without_the_dashes(self):
        arguments = ["[a,b]", "", "--help", "--", "--wire", "a b"]
        for launcher in (RUN, [FARWIRE, "run"], [FARWIRE, "run", "--wire", "shm", "--verbose"]):
            text = self.output([*launcher, "printf", "%s\n", *arguments])
            self.assertEqual(text.splitlines(), arguments)

    def test_a_missing_command_gives_127(self):
        self.assertIn("command not found", self.complaint([*RUN, "no-such-command"], 127))
        self.assertIn("No such file", self.complaint([*RUN, "./no-such-command"], 127))

    def test_a_closed_folder_on_the_path_does_not_turn_127_into_126(self):
        closed = self.scratch_folder()
        closed.chmod(0)
        self.complaint([*RUN, "no-such-command"], 127, PATH=f"{closed}:/usr/bin")
        closed.chmod(0o700)

    def test_a_file_that_cannot_be_executed_gives_126(self):
        self.assertIn("Permission denied", self.complaint([*RUN, __file__], 126))


class Options(TestCase):
    def test_help_and_version(self):
        self.assertRegex(self.output([FARWIRE, "--version"]), r"^farwire \d+\.\d+\.\d+\n$")
        self.assertRegex(self.output([FARWIRE, "--help"]), r"(?s)run .*env .*doctor .*stat ")
        self.assertIn("FARWIRE_SHM_TIER", self.output([FARWIRE, "run", "--help"]))

    def test_options_reach_the_device(self):
        options = ["--device-name=mlx5_0", "--vendor-id", "0x02C9", "--part-id", " 4119"]
        text = self.output([FARWIRE, "run", *options, "--", "ibv_devinfo"])
        self.assertRegex(text, r"(?s)hca_id:\s+mlx5_0\n.*vendor_id:\s+0x02c9\n.*part_id:\s+4119\n")

    def test_a_variable_serves_as_its_option_and_the_option_wins(self):
        self.assertIn("one", self.output([*RUN, "ibv_devices"], FARWIRE_DEVICE_NAME="one"))
        with_option = [FARWIRE, "run", "--device-name", "two", "ibv_devices"]
        self.assertIn("two", self.output(with_option, FARWIRE_DEVICE_NAME="not/valid"))

    def test_a_mistake_names_the_valid_choices(self):
        for arguments, choices in (
            (["rnu", "true"], "run, env, doctor, stat"),
            (["run", "--wier", "shm", "--", "true"], "--wire, --shm-tier, --interface"),
            (["run", "--shm-tier", "fast", "--", "true"], "auto, map, copy, ring"),
            (["run", "--wire", "tcp", "--", "true"], "auto, shm, roce, iwarp"),
            (["run", "--udp-port", "65536", "--", "true"], "from 1 to 65535"),
            (["run", "--link", "eth", "--", "true"], "auto, infiniband, ethernet"),
            (["run", "--interface", "eth9", "--", "true"], "lo (127.0.0.1)"),
            (["run", "--wire", "--", "true"], "auto|shm"),
            (["run", "--"], "needs a command"),
            (["stat", "--jsno"], "--json"),
            ([], "--help"),
        ):
            with self.subTest(arguments):
                self.assertIn(choices, self.complaint([FARWIRE, *arguments], 2))

    def test_a_bad_variable_is_named(self):
        self.assertIn("FARWIRE_WIRE", self.complaint([*RUN, "true"], 2, FARWIRE_WIRE="smh"))

    def test_what_the_user_typed_cannot_drive_the_terminal(self):
        for arguments, status in ((["--wire", "\x1b[2J", "true"], 2), (["\x1b[2J"], 127)):
            self.assertIn("\\x1b[2", self.complaint([FARWIRE, "run", *arguments], status))


class Environment(TestCase):
    def test_the_users_entries_are_kept(self):
        preload, search, asan = self.output(
            [*RUN, *LOADER_VARIABLES],
            LD_PRELOAD="libm.so.6 libresolv.so.2",
            LD_LIBRARY_PATH="/opt/a:/opt/b",
            ASAN_OPTIONS="detect_leaks=0",
        ).splitlines()
        self.assertTrue(preload.startswith(f"libm.so.6:libresolv.so.2:{LIBRARIES}/"), preload)
        self.assertEqual(search, f"{LIBRARIES}:/opt/a:/opt/b")
        self.assertEqual(asan, "verify_asan_link_order=0:detect_leaks=0")

    def test_nesting_piles_nothing_up(self):
        self.assertEqual(
            self.output([*RUN, *RUN, *RUN, *LOADER_VARIABLES]),
            self.output([*RUN, *LOADER_VARIABLES]),
        )

    def test_env_has_the_effect_of_run(self):
        script = 'eval "$("$0" env --device-name quoted)"; ibv_devices; exec "$@"'
        awkward = {"LD_LIBRARY_PATH": "/it's $HOME/`x`\x1b\n\\"}
        text = self.output(["sh", "-c", script, FARWIRE, *LOADER_VARIABLES], **awkward)
        self.assertIn("quoted", text)
        self.assertTrue(text.endswith(self.output([*RUN, *LOADER_VARIABLES], **awkward)), text)
        self.assertNotIn("\x1b", self.output([FARWIRE, "env"], **awkward))


class Tree(TestCase):
    def copy_to(self, name):
        return shutil.copytree(PREFIX, self.scratch_folder() / name, symlinks=True) / "bin/farwire"

    def test_a_link_to_the_launcher_works(self):
        link = self.scratch_folder() / "fw"
        link.symlink_to(FARWIRE)
        self.assertIn("farwire0", self.output([link, "run", "ibv_devices"]))

    def test_a_path_with_spaces_works_and_replaces_an_outer_tree(self):
        inner = [self.copy_to("my tools"), "run"]
        self.assertIn("farwire0", self.output([*inner, "sh", "-c", "ibv_devices"]))
        self.assertNotIn(str(PREFIX), self.output([*RUN, *inner, *LOADER_VARIABLES]))

    def test_a_path_that_the_loader_would_split_is_refused(self):
        self.assertIn("':'", self.complaint([self.copy_to("a:b"), "run", "true"], 1))

    def test_a_launcher_without_its_libraries_says_so(self):
        alone = shutil.copy(FARWIRE, self.scratch_folder())
        self.assertIn("lib/farwire", self.complaint([alone, "run", "true"], 1))
        self.assertRegex(launch([alone, "doctor"]).stdout, r"broken +installation")
