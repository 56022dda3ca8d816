"""libbelfry as it is installed: programs of their own, built against it, on a chief without a job."""

import signal
import subprocess

import numpy as np
import pytest

from harness import (
    TINY_JOB,
    assert_same_tensors,
    checkpoints,
    read_metrics,
    read_safetensors,
    wait_for_step,
)
from harness.library import Chief, build_program, install
from harness.processes import ROOT, output_of

SPIRAL = {"steps": 2000, "batch": 256, "towers": 8, "optimizer": "adam", "lr": 0.02}
PROBE = {"steps": 12, "batch": 14, "towers": 7, "lr": 0.1, "schedule": "constant"}


@pytest.fixture(scope="module")
def prefix(module_belfry):
    return install(module_belfry)


@pytest.fixture(scope="module")
def spiral(prefix):
    """The example, built through the CMake package."""
    output_of("cmake", "-S", ROOT / "examples", "-B", prefix / "examples", f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", prefix / "examples")
    return prefix / "examples/spiral"


@pytest.fixture(scope="module")
def probe(prefix):
    return build_program(prefix, "probe")


def test_the_example_learns_and_has_the_same_bits_on_three_workers_with_kills(belfry, spiral):
    alone = Chief(belfry, "alone").train(spiral, **SPIRAL)
    assert read_metrics(alone, "eval")[-1]["accuracy"] > 0.95

    chief = Chief(belfry, ps=2, checkpoint_steps=100)
    server = belfry.start("ps", join=chief.address)
    workers = [chief.join(spiral, **SPIRAL) for _ in range(3)]
    wait_for_step(chief.folder, 200, chief.process)
    workers[0].kill()
    wait_for_step(chief.folder, 400, chief.process)
    server.kill()
    belfry.start("ps", join=chief.address)
    chief.process.wait()
    for worker in workers[1:]:
        worker.wait()
    assert max(line["workers"] for line in read_metrics(chief.folder, "step")) > 1
    assert_same_tensors(alone, chief.folder)


def test_a_programs_decimal_comma_changes_neither_options_nor_defaults(belfry, spiral, tmp_path):
    (tmp_path / "source").write_text(
        'LC_NUMERIC\ndecimal_point ","\nthousands_sep ""\ngrouping -1\nEND LC_NUMERIC\n'
    )
    (tmp_path / "map").write_text("<code_set_name> X\nCHARMAP\n<U0000>..<U007F> \\x00\nEND CHARMAP\n")
    # Its status is 1, for the categories that the source lacks.
    subprocess.run(["localedef", "-c", "-i", "./source", "-f", "./map", "./comma"], cwd=tmp_path, check=False)
    (tmp_path / "comma.c").write_text("""
        #include <assert.h>
        #include <locale.h>
        __attribute__((constructor)) static void begin(void) { assert(setlocale(LC_NUMERIC, "comma")); }
        __attribute__((destructor)) static void end(void) { assert(*localeconv()->decimal_point == ','); }
    """)
    output_of("cc", "-shared", "-fPIC", "comma.c", "-o", "comma.so", cwd=tmp_path)
    with_comma = ["env", f"LOCPATH={tmp_path}", f"LD_PRELOAD={tmp_path}/comma.so", spiral]
    job = {"steps": 5, "batch": 16, "lr": "2e-2"}
    assert_same_tensors(Chief(belfry, "point").train(spiral, **job), Chief(belfry).train(*with_comma, **job))


def probe_in_numpy():
    first = np.arange(40000) % 101 / 100
    big, bias, mean, target, fixed = first, first[7:12], np.zeros(5), first, first[20:25]
    velocity, bias_velocity, factors = 0, 0, np.arange(1, 8) / 3
    for step in range(12):
        velocity = 0.9 * velocity + sum(big * f - target / 7 for f in factors) / 14 + 0.01 * big
        bias_velocity = 0.9 * bias_velocity + sum(bias * f - fixed for f in factors) / 14
        big, bias = big - 0.1 * velocity, bias - 0.2 * bias_velocity
        mean = 0.75 * mean + 0.25 * (3 + step)
        target = (target + big) / 2 if step % 2 else target
    return {"big": big, "bias": bias, "mean": mean, "target": target, "fixed": fixed}


def test_every_rule_and_metric_agrees_with_numpy(belfry, probe):
    run = Chief(belfry).train(probe, "plain", **PROBE)
    tensors, expected = read_safetensors(run / "model.safetensors")[0], probe_in_numpy()
    assert set(tensors) == set(expected) and tensors["big"].shape == (200, 200)
    for name, values in expected.items():
        np.testing.assert_allclose(tensors[name].ravel(), values, rtol=1e-5, atol=1e-6, err_msg=name)
    # A pass over 100 samples has 7 steps, and the 9 for validation come in slices of 2, 2, 2, 2 and 1.
    assert [line["position"] for line in read_metrics(run, "step")] == [s % 7 * 14 + 6 for s in range(12)]
    evaluation = read_metrics(run, "eval")[-1]
    assert evaluation["position"] == pytest.approx((2 * (0 + 2 + 4 + 6) + 8) / 9)
    assert evaluation["loss"] == pytest.approx(expected["big"][1], rel=1e-5)


def bf16(values):
    fraction, exponent = np.frexp(values)
    return np.ldexp(np.rint(fraction * 256), exponent - 8)


def tree_sum(towers, group):
    if len(towers) == 1:
        return towers[0]
    half = 1 << (len(towers) - 1).bit_length() - 1
    left, right = tree_sum(towers[:half], group), tree_sum(towers[half:], group)
    return bf16(bf16(left) + bf16(right)) if len(towers) > group else left + right


@pytest.mark.parametrize("group", [1, 2, 8])
def test_bf16_sums_have_the_bits_of_numpys(belfry, probe, group):
    job = PROBE | {"steps": 1, "wire": "bf16", "wire_towers": group, "optimizer": "adam", "betas": "0,0"}
    run = Chief(belfry).train(probe, "plain", **job)
    first, scale = np.arange(40000, dtype="f4") % 101 / 100, np.float32(1) / np.float32(14)
    towers = [scale * (first * factor - first / 7) for factor in np.arange(1, 8, dtype="f4") / 3]
    expected = bf16(tree_sum(towers, group)) + np.float32(0.01) * first
    state = read_safetensors(checkpoints(run)[1])[0]
    moments = [values for name, values in state.items() if name.startswith("optimizer.") and "big" in name]
    assert any(np.array_equal(values.ravel(), expected) for values in moments)


def test_every_type_scalars_empty_tensors_and_aliases_keep_their_values_through_a_resume(belfry, prefix):
    program, job, env = build_program(prefix, "types"), PROBE | {"wire": "bf16"}, {"ALIAS": "other"}
    Chief(belfry).train(program, env=env, **job | {"steps": 6})
    run = Chief(belfry).train(program, env=env, workers=2, **job | {"steps": 14})
    tensors = read_safetensors(run)[0]
    for index, dtype in enumerate(["f4", "f8", "f2", "u2", "i8", "i4", "i2", "i1", "u1", "?"]):
        pattern = np.arange(3001 * np.dtype(dtype).itemsize) ** 2 // 7
        for name, step in {"constant": 0, "target.constant": 0, "set": 14, "target.set": 12}.items():
            tensor = tensors[f"{name}{index}"]
            assert tensor.dtype == dtype and tensor.flags.aligned
            assert list(tensor.tobytes()) == list((pattern + step) % (2 if dtype == "?" else 256))
    assert (tensors["counter"], tensors["target.counter"]) == (2**60 + 264, 2**60 + 262)
    assert tensors["scalar"].shape == () and tensors["scalar"] < 0 and tensors["empty"].shape == (3, 0, 2)
    for name in ("mask", "target.mask"):
        np.testing.assert_array_equal(tensors[name], [0, -np.inf, np.nan])
    assert tensors["tied"].tobytes() == tensors["head"].tobytes() == tensors["other"].tobytes()

    chief = Chief(belfry)
    for wrong, words in [
        ({"ALIAS": "mask"}, "called mask"),
        ({}, "a name"),
        (env | {"HALF": "1"}, "float32"),
    ]:
        assert words in chief.join(program, env=wrong, **job).wait(2).error_line()


def test_marking_leaving_and_opening_again_change_no_bit_and_leave_nothing_behind(belfry, probe):
    job = PROBE | {"steps": 200, "lr": 0.001}
    plain = Chief(belfry, "plain").train(probe, "plain", **job)
    assert_same_tensors(plain, Chief(belfry, "marks").train(probe, "marks", workers=3, **job))
    assert_same_tensors(plain, Chief(belfry, "twice").train(probe, "twice", **job))
    before, between, after = belfry.processes[-1].stdout.splitlines()
    files, rest = before.split(" ", 1)
    assert between == after == f"{int(files) + 2} {rest}"  # libuv keeps one pipe for the whole process.


@pytest.mark.parametrize("checkpoint_steps", [None, 50])
def test_a_new_chief_goes_on_from_a_checkpoint_or_from_the_first_weights(belfry, spiral, checkpoint_steps):
    alone = Chief(belfry, "alone").train(spiral, **SPIRAL)
    chief = Chief(belfry, checkpoint_steps=checkpoint_steps, keep_best=False)
    worker = chief.join(spiral, **SPIRAL)
    wait_for_step(chief.folder, 200, chief.process)
    chief.process.kill()
    chief.start()
    chief.process.wait()
    worker.wait()
    assert ("resuming after step" in chief.process.stderr) == bool(checkpoint_steps)
    assert_same_tensors(alone, chief.folder)


def test_a_finished_run_is_kept_made_longer_or_refused(belfry, probe):
    whole = Chief(belfry, "whole").train(probe, "plain", **PROBE)
    run = Chief(belfry).train(probe, "plain", **PROBE | {"steps": 5})
    model = (run / "model.safetensors").read_bytes()
    Chief(belfry).train(probe, "plain", **PROBE | {"steps": 5})
    for mode, options in [("unseeded", {}), ("other-data", {}), ("plain", {"lr": 0.2})]:
        chief = Chief(belfry)
        assert "different job" in chief.join(probe, mode, **PROBE | options).wait(1).error_line()
        chief.process.wait(2)
    assert "different job" in belfry.refused("train", dir="run", steps=9, device="cpu", **TINY_JOB)
    assert (run / "model.safetensors").read_bytes() == model
    assert_same_tensors(whole, Chief(belfry).train(probe, "plain", **PROBE))


def test_a_wrong_worker_ends_with_one_line_and_the_job_goes_on(belfry, probe):
    job = PROBE | {"steps": 10**9, "lr": 0.001}
    chief = Chief(belfry)
    for mode, status, words in [
        ("fails", 1, "the probe gives up"),
        ("unfinished", 2, "before belfry_finish_tower"),
        ("no-such-tensor", 2, "a tensor that the model lacks"),
        ("waits", 2, "without a driver"),
        ("no-push", 2, "before all its pushes"),
        ("other-group", 1, "other tensors, groups or metrics"),
        ("unseeded", 1, "other first weights"),
        ("other-data", 1, "other data"),
    ]:
        assert words in chief.join(probe, mode, **job).wait(status).error_line()
    assert "lr 0.001 -> 0.5" in chief.join(probe, "plain", **job | {"lr": 0.5}).wait(1).error_line()
    assert "--model" in chief.join(probe, "plain", **job, model="resnet8").wait(2).error_line()
    assert "no length" in chief.join(probe, "plain").wait(2).error_line()
    for role in ("worker", "feeder"):
        assert "a program's own model" in belfry.refused(role, join=chief.address)
    chief.process.wait_for_log("has failed: the probe gives up")

    worker = chief.join(probe, "plain", **job)
    wait_for_step(chief.folder, 5, chief.process, worker)
    assert belfry.run("status", chief.address).stdout.splitlines()[0].endswith(("training", "evaluating"))
    belfry.run("stop", chief.folder)
    worker.wait()


def test_what_would_spoil_a_checkpoint_a_log_or_the_schedule_is_refused(belfry, probe):
    chief = Chief(belfry)
    run = chief.train(probe, "plain", **PROBE)

    def refusal(mode="plain", env=None, **options):
        return chief.join(probe, mode, env=env, **PROBE | options).wait(2).error_line()

    for name in ["big", "", "caf\udce9", "x" * 256, "__metadata__", "optimizer.momentum_buffer.big"]:
        assert "name" in refusal(env={"PROBE_TENSOR": name})
    # A program's own metric takes the place of one like train_loss.
    logged = {key for line in read_metrics(run) for key in line if not key.startswith("train_")} - {
        "position"
    }
    for name in sorted(logged | {"branch", "a b"}):
        assert "rename" in refusal(env={"PROBE_METRIC": name})
    for options in [
        {"steps": None, "epochs": 1},
        {"warmup_epochs": 0.5},
        {"schedule": "step", "lr_drops": 2},
        {"schedule": "step", "lr_drop_every": 2},
        {"schedule": "cosine", "lr_per_epoch": True},
    ]:
        assert "has no epochs" in refusal("endless", **options)
    assert "groups" in refusal(weight_decay=0.1)
    assert "to that program" in belfry.refused("ps", dir="other", lr=0.5)
    assert "top-1" in belfry.refused("ps", dir="other", target_accuracy=0.5)


def test_a_metric_that_is_not_finite_costs_no_step(belfry, probe):
    run = Chief(belfry).train(probe, "nan-metric", **PROBE)
    assert {line["position"] for line in read_metrics(run)} == {None}
    assert f"evaluation  loss {read_metrics(run, 'eval')[-1]['loss']:.4g}" in belfry.run("status", run).stdout
    assert_same_tensors(run, Chief(belfry, "plain").train(probe, "plain", **PROBE))


def test_a_chief_with_a_job_turns_away_a_program_and_a_build_with_another_model(belfry, probe):
    chief = Chief(belfry, steps=3, **TINY_JOB)
    assert "has a job already" in chief.join(probe, "plain", **PROBE).wait(2).error_line()
    belfry.start("feeder", join=chief.address)
    assert "would compute another model" in chief.join(probe, "other-build").wait(1).error_line()
    chief.process.signal(signal.SIGTERM)
    chief.process.wait(128 + signal.SIGTERM)


def test_the_library_shows_only_its_header_and_cannot_touch_the_process(prefix):
    def symbols(kind):
        lines = output_of("nm", "-D", kind, prefix / "lib/libbelfry.so").splitlines()
        return {line.split()[-1].split("@")[0] for line in lines}

    header = (prefix / "include/belfry.h").read_text()
    assert symbols("--defined-only") and all(f"{name}(" in header for name in symbols("--defined-only"))
    owning = (
        "exit _exit signal sigaction mallopt setrlimit setenv chdir umask uv_default_loop uv_signal_start"
    )
    assert not symbols("--undefined-only") & set(owning.split())
