"""Runs the checks of gs:// and az:// in a network namespace that has only loopback, where no real cloud is in reach."""

import shutil
import subprocess

import pytest

from tests.support.commands import ROOT, program, run

ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


@pytest.mark.soak
@pytest.mark.parametrize("cloud", ["gcs", "azure"])
def test_a_cloud_works_against_its_emulator(cloud, tmp_path):
    if cloud == "azure" and not shutil.which("azurite-blob"):
        pytest.skip("needs Azurite's azurite-blob on the PATH (see docs/development.md)")
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"], check=False).returncode:
        pytest.skip("needs `unshare` and `ip`, and the right to make a network namespace")
    checks = [program("pytest"), "tests/isolated/check_clouds.py", f"--basetemp={tmp_path}", "--no-skips"]
    run(shutil.which("unshare"), *ISOLATED[1:], *checks, "--tb=short", "-pno:cacheprovider", "-k", cloud, cwd=ROOT)
