"""The units: checked by systemd-analyze, and run by a real systemd in a container."""

import json

import pytest
from roots import build_image, buildah, container_environment, output_of, poll, require

from harness import assert_same_tensors, wait_for_step

UNITS = ["belfry-chief", "belfry-ps", "belfry-feeder", "belfry-worker"]


@pytest.fixture(scope="module")
def image():
    require("podman")
    container = buildah("from", "--pull-never", build_image("cpu")).split()[-1]
    install = "apt-get update && apt-get install systemd man-db"
    buildah("run", "--isolation=chroot", "--user=0", container, "sh", "-c", install)
    buildah("run", "--isolation=chroot", "--user=0", container, "userdel", "belfry")
    buildah("commit", "--rm", container, "belfry:systemd")
    return "belfry:systemd"


@pytest.fixture
def shell(image, tmp_path):
    """Runs a script on a host that is set up as docs/deploy.md says, with its /var/lib/belfry in tmp_path."""

    def podman(*words, **options):
        return output_of("podman", *words, env=container_environment(), **options)

    options = [
        "--detach",
        "--network=none",
        "--user=0",
        "--systemd=always",
        "--entrypoint=/lib/systemd/systemd",
    ]
    # systemd gives each unit a view of the files of its own, and needs this to do so.
    options += ["--cap-add=SYS_ADMIN", f"--volume={tmp_path}:/var/lib/belfry"]
    container = podman("run", *options, image, "--unit=basic.target").split()[-1]

    def shell(script, **options):
        return podman("exec", container, "sh", "-ec", script, **options)

    try:
        poll(lambda: shell("systemctl is-active basic.target", status=None) == "active\n", "systemd")
        shell("""
            mount --make-shared /run  # As systemd does outside containers. Credentials arrive this way.
            systemd-sysusers
            belfry keygen /tmp/cluster.key
            install -D -m 600 /tmp/cluster.key /etc/belfry/cluster.key
            sed s/alpha/localhost/ /usr/share/doc/belfry/examples/belfry.env >/etc/belfry/belfry.env
        """)
        yield shell
    finally:
        podman("rm", "--force", "--time=0", container)


def ending(shell, unit):
    """The exit status and the number of restarts, once the unit rests."""
    poll(lambda: shell(f"systemctl is-active {unit}", status=None) in ("inactive\n", "failed\n"), unit)
    return [int(shell(f"systemctl show -P {name} {unit}")) for name in ("ExecMainStatus", "NRestarts")]


def test_the_units_verify(shell):
    assert shell("systemd-analyze verify /usr/lib/systemd/system/belfry-*.service") == ""


def test_the_units_train_through_crashes(shell, belfry, tmp_path):
    job = {"model": "resnet8", "data": "/usr/share/datasets/fashion-mnist", "batch": 16, "steps": 1000}
    job |= {"towers": 2, "eval-samples": 100}
    shell(f"echo '{json.dumps(job)}' >/etc/belfry/job.yaml; systemctl enable --now {' '.join(UNITS)}")
    run = tmp_path / "runs/resnet8-fashion-mnist"
    wait_for_step(run, 5)
    shell("systemctl kill --signal=KILL belfry-worker; systemctl restart belfry-chief")
    assert [ending(shell, unit)[0] for unit in UNITS] == [0] * len(UNITS)
    log = shell("journalctl --unit='belfry-*'")
    assert "resuming after step" in log
    assert tmp_path.stat().st_mode & 0o007 == 0
    assert "belfry-worker.service: Scheduled restart" in log
    assert_same_tensors(run, belfry.train(**job))


def test_a_refused_job_is_not_restarted(shell):
    shell("echo 'epochz: 3' >/etc/belfry/job.yaml; systemctl start belfry-chief")
    assert ending(shell, "belfry-chief") == [2, 0]
