"""Every way in which a program comes by the two libraries leads to ours."""

from support import FARWIRE, LIBRARIES, PROGRAMS, RUN, TestCase, launch, sanitized

TIERS = ("auto", "copy", "ring")


class Loading(TestCase):
    def check_dlopen(self, library, symbol, version):
        for name in (f"{library}.so", f"{library}.so.1", f"/usr/lib64/{library}.so.1"):
            with self.subTest(name):
                job = [*RUN, "env", "LD_LIBRARY_PATH=/usr/lib"]
                text = self.output([*job, PROGRAMS / "load", name, symbol, version])
                self.assertRegex(text, rf"^{LIBRARIES}/\S+ lists farwire0\n$")

    def test_dlopen_of_libibverbs(self):
        self.check_dlopen("libibverbs", "ibv_get_device_list", "IBVERBS_1.1")

    def test_dlopen_of_librdmacm(self):
        self.check_dlopen("librdmacm", "rdma_get_devices", "RDMACM_1.0")

    def test_a_program_that_sets_its_own_library_path_keeps_the_device(self):
        command = [*RUN, "env", "LD_LIBRARY_PATH=/usr/lib", PROGRAMS / "transfer"]
        self.assertEqual(self.output(command), "transferred\n")


class UsersSanitizers(TestCase):
    def check_transfer(self, program):
        for tier in TIERS:
            with self.subTest(tier):
                command = [FARWIRE, "run", "--shm-tier", tier, *sanitized(program)]
                self.assertEqual(self.output(command), "transferred\n")

    def test_address_sanitizer_finds_nothing_in_a_correct_program(self):
        self.check_transfer("transfer-asan")

    def test_thread_sanitizer_finds_nothing_in_a_correct_program(self):
        self.check_transfer("transfer-tsan")

    def test_address_sanitizer_still_finds_the_users_bug(self):
        result = launch([*RUN, *sanitized("transfer-asan"), "overflow"])
        self.assertIn("heap-buffer-overflow", result.stderr)
