import os
import re
import signal
import subprocess

import psutil
import pytest

from tests.support.commands import ROOT, free_port, program

SAVE_EVERY = 4


def train(example, run_file, checkpoints, kill_after=None):
    """Each step's loss. With `kill_after`, every process is killed once that many have been printed."""
    command = [program("python")]
    if example == "torchrun":
        command = [program("torchrun"), "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    command += ["-m", f"examples.train_{example}", run_file, checkpoints, "--epochs=4", f"--save-every={SAVE_EVERY}"]
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    losses = {}
    with subprocess.Popen(command, cwd=ROOT, env=env, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout:
            if found := re.fullmatch(r"epoch (\d+) step (\d+) loss (.+)\n", line):
                losses[int(found[1]), int(found[2])] = float(found[3])
            # Reading goes on, since more steps may have been printed, and saved, before the kill lands.
            if found and len(losses) == kill_after:
                for own in [*psutil.Process(process.pid).children(recursive=True), process]:
                    own.kill()
    assert process.returncode == (-signal.SIGKILL if kill_after else 0)
    return losses


@pytest.mark.soak
@pytest.mark.parametrize("example", ["torchrun", "lightning"])
def test_training_that_is_killed_and_resumed_has_the_same_losses(example, spoken_dataset, tmp_path):
    run_file = tmp_path / "run.toml"
    run_file.write_text(f'data = "{spoken_dataset}"\nmax_frames = 900\n[recipe]\nname = "codec_lm"\nprompt_prob = 0.5')
    unbroken = train(example, run_file, tmp_path / "unbroken")
    before = train(example, run_file, tmp_path / "broken", kill_after=len(unbroken) // 3)
    after = train(example, run_file, tmp_path / "broken")
    assert 0 < len(after) < len(unbroken)
    assert before.items() <= unbroken.items()
    assert before | after == unbroken
    losses = list(unbroken.values())
    assert sum(losses[-5:]) < 0.9 * sum(losses[:5])
