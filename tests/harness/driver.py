"""Calls tests/unit/job/update_driver.c: a job's rates and updates at full size, with no data or cluster."""

import subprocess

IMAGENET_IMAGES = 1_281_167


def drive(belfry, mode, samples, flags, stdin=""):
    return subprocess.run(
        [belfry.build / "tests/update_driver", mode, str(samples), f"--data x {flags}"],
        input=stdin,
        capture_output=True,
        text=True,
        cwd=belfry.folder,
        env=belfry.environment(),
        check=False,
    )


def rates(belfry, samples, flags, steps):
    """Returns the job's length in steps, and the rate of each of `steps`, which count from 1."""
    result = drive(belfry, "rates", samples, flags, "".join(f"{step}\n" for step in steps))
    assert result.returncode == 0, result.stderr
    total, *values = result.stdout.split()
    return int(total), [float(value) for value in values]
