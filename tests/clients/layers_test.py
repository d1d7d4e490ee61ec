"""scripts/check-layers, on small made-up projects."""

import subprocess
import tempfile
import unittest
from pathlib import Path

CHECK = Path(__file__).resolve().parents[2] / "scripts/check-layers"
HEADERS = (
    "src/util/a.hpp",
    "src/core/a.hpp",
    "src/transport/shm/a.hpp",
    "src/transport/roce/a.hpp",
    "src/api/a.hpp",
    "include/farwire/a.hpp",
)


def check(source, header):
    with tempfile.TemporaryDirectory() as root:
        for path, text in (*((path, "") for path in HEADERS), (source, f"#include {header}\n")):
            Path(root, path).parent.mkdir(parents=True, exist_ok=True)
            Path(root, path).write_text(text)
        result = subprocess.run([CHECK, root], capture_output=True, text=True)
    return result.returncode, result.stderr


class Layers(unittest.TestCase):
    def test_what_the_rules_allow_passes(self):
        for source, header in (
            ("src/core/b.cpp", '"util/a.hpp"'),
            ("src/memory/pages/b.cpp", '"memory/a.hpp"'),
            ("src/runtime/b.cpp", '"transport/roce/a.hpp"'),
            ("src/api/b.cpp", "<infiniband/verbs.h>"),
            ("src/api/b.cpp", '"a.hpp"'),
            ("src/api/b.cpp", '"util/a.hpp"'),
            ("src/gateway/b.cpp", "<farwire/a.hpp>"),
        ):
            with self.subTest(source=source, header=header):
                self.assertEqual(check(source, header), (0, ""))

    def test_a_violation_is_named_with_its_rule(self):
        for source, header, rule in (
            ("src/util/b.cpp", '"core/a.hpp"', "core comes after util"),
            ("src/util/b.cpp", "<core/a.hpp>", "core comes after util"),
            ("src/util/b.cpp", '"../core/a.hpp"', "core comes after util"),
            ("src/core/b.cpp", "<farwire/a.hpp>", "api comes after core"),
            ("src/transport/shm/b.cpp", '"transport/roce/a.hpp"', "no transport knows another"),
            ("src/api/b.cpp", '"core/a.hpp"', "public verbs and rdma_cm only"),
            ("include/farwire/b.hpp", '"api/a.hpp"', "public headers only"),
            ("src/gateway/b.cpp", '"api/a.hpp"', "the C++ API only"),
            ("src/gateway/b.cpp", "<rdma/rdma_cma.h>", "the C++ API only"),
            ("src/misc/b.cpp", "<vector>", "in no layer"),
        ):
            with self.subTest(source=source, header=header):
                status, complaint = check(source, header)
                self.assertEqual(status, 1)
                self.assertTrue(complaint.startswith(source), complaint)
                self.assertIn(rule, complaint)


if __name__ == "__main__":
    unittest.main()
